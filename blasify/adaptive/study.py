"""Finds out whether a rewrite is faster for one launch. It never touches the caller's buffers.

read the source -> analyse and compile, in a worker -> time both -> check, if it is faster
"""

import copy
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from blasify import backends
from blasify.adaptive import worker
from blasify.adaptive.decisions import Decision
from blasify.adaptive.tallies import Meter
from blasify.adaptive.worker import Findings, Job, Worker
from blasify.lift import ir
from blasify.lift.calls.runner import Binder, Runner
from blasify.lift.calls.scheduling import Rewrite, effect_for
from blasify.lift.check import checking, trials
from blasify.lift.launch import placement
from blasify.lift.launch.arguments import values_of
from blasify.lift.launch.placement import Arguments
from blasify.lift.lowered import ANALYSING, Lowered
from blasify.lift.symbolic import terms

_WORTHWHILE = 0.97  # of the original's time
_SORTING_SECONDS = 4e-6  # that a launch spends finding its class and its plans
_LEAST_HOST_SECONDS, _MOST_HOST_SECONDS = 5e-6, 1e-4  # more than that was a copy, or a wait
_FETCHING_SECONDS = 1e-4  # that a wait for a size on the GPU costs the program
_BATCH_SECONDS, _MOST_REPEATS = 2e-3, 20
_COPIES = 3  # of the buffers, that a check may hold


class Study:
    """With no `helper`, the analysis is made in this process."""

    def __init__(self, lowered: Lowered, given: Arguments, helper: Worker | None) -> None:
        assert isinstance(lowered.kernel, ir.Kernel)
        self._lowered, self._kernel, self._helper = lowered, lowered.kernel, helper
        buffers = given.launch.buffers
        numbers = [None if n in buffers else copy.deepcopy(x) for n, x in enumerate(given.values)]
        self._given = given._replace(values=numbers)  # which keeps no array alive
        proved = lowered.rewrites.find(given)
        target, calls = backends.device(given.device).target, proved and proved.runner.calls
        self._job = Job(self._kernel, given.launch, numbers, given.device, target, calls or None)
        self._findings: Findings | Exception | None = None
        if helper is not None:
            helper.send(self._job)

    @property
    def device(self) -> int:
        return self._given.device

    def is_running(self) -> bool:
        return self._helper is not None and self._helper.is_running()

    def findings(self) -> Findings:
        """Raises what the analysis raised, each time."""
        if self._findings is None:
            try:
                self._findings = self._helper.findings() if self._helper else self._analyse()
            except Exception as error:
                self._findings = error
        if isinstance(self._findings, Exception):
            raise self._findings
        return self._findings

    def _analyse(self) -> Findings:
        with ANALYSING:
            return worker.analyse(self._job)

    def conclude(self, meter: Meter) -> Decision:
        """Raises CannotRewrite if the check fails, and MemoryError if there is no room for it."""
        found, given = self.findings(), self._given
        if found.may_strand:
            return Decision(
                "original",
                "its rewrite overwrites an input and then needs memory, so a shortage could leave "
                "a launch half done",
            )
        with placement.current(given.kind, given.device), self._own_memory():
            before, after = self._times(found, meter)
            if after > _WORTHWHILE * before:
                reason = f"its rewrite, by {found.routines}, is no faster"
                return Decision("original", reason, before, after)
            if self._job.calls is None:
                self._check(found)
        return Decision("rewrite", found.routines, before, after)

    @contextmanager
    def _own_memory(self) -> Iterator[None]:
        """The copies go back to the driver, and leave the caller's pool as it was."""
        import cupy

        needed = _COPIES * sum(trials.group_bytes(self._given.launch).values())
        theirs, room = cupy.get_default_memory_pool(), cupy.cuda.runtime.memGetInfo()[0]
        if theirs.get_limit():
            room = min(room, theirs.get_limit() - theirs.used_bytes())
        if needed > room:
            raise MemoryError(f"it needs {needed:,} bytes, and {max(room, 0):,} are free")
        pool = cupy.cuda.MemoryPool()
        try:
            with cupy.cuda.using_allocator(pool.malloc):
                yield
        finally:
            cupy.cuda.get_current_stream().synchronize()
            pool.free_all_blocks()

    def _scratch(self) -> list[Any]:
        """Gives arguments that hold varied numbers. Zeros would draw less power."""
        launch, groups = self._given.launch, {}
        for group, nbytes in trials.group_bytes(launch).items():
            dtype = self._kernel.parameters[group].points_at or np.dtype(np.float32)
            samples = np.random.default_rng(0).uniform(1, 2, trials.PERIOD).astype(dtype)
            groups[group] = trials.tiled(samples, nbytes, sys.modules["cupy"])
        return trials.arguments_in(groups, launch, self._given.values)

    def _times(self, found: Findings, meter: Meter) -> tuple[float, float]:
        """Each is that of one among many launches: the GPU's time, or the host's if more."""
        given, values = self._given, self._scratch()
        run = Binder(Runner(found.calls), given.launch, given.kind, given.device).bind()
        numbers = values_of(self._kernel.parameters, values)
        host, after = self._cost(lambda: run(list(numbers)))
        after = max(after, host + _SORTING_SECONDS)
        if any(isinstance(p.origin, ir.Pointee) for p in self._kernel.parameters):
            after += _FETCHING_SECONDS
        if meter.samples and min(meter.samples) > max(_BATCH_SECONDS, 1.5 * after):
            return min(meter.samples), after
        original = partial(self._lowered.original.on_gpu, given.launch, given.device, values)
        host = min(meter.host_seconds, _MOST_HOST_SECONDS) if meter.samples else 0.0
        return max(self._cost(original)[1], host, _LEAST_HOST_SECONDS), after

    def _cost(self, work: Callable[[], object]) -> tuple[float, float]:
        """Gives the host's seconds and the GPU's."""
        stream, host, whole = sys.modules["cupy"].cuda.get_current_stream(), 1.0, 0.0
        for turn in range(4):  # the first two may load and compile
            stream.synchronize()
            start = time.perf_counter()
            work()
            host = min(host, time.perf_counter() - start)
            stream.synchronize()
            if (whole := time.perf_counter() - start) > 10 * _BATCH_SECONDS > 10 * host and turn:
                return host, whole
        repeats = min(int(_BATCH_SECONDS / whole) + 1, _MOST_REPEATS)
        timed = partial(backends.device(self.device).device_seconds, work, stream.ptr, repeats)
        return host, min(timed(), timed())

    def _check(self, found: Findings) -> None:
        given, lowered = self._given, self._lowered
        with ANALYSING, terms.scope():
            effect = effect_for(self._kernel, given.launch)
            rewrite = Rewrite(
                self._kernel, given.launch, effect, found.calls, found.notes, found.work
            )
            checked = checking.check(rewrite, lowered.original, given, may_leave=False)
            lowered.rewrites.add(rewrite, given, checked + found.checked, True)
