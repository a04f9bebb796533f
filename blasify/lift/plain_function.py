"""Launches a plain function: as one rewrite, or as the passes of its time loop, step by step."""

from collections.abc import Collection
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from blasify.cache import Cache
from blasify.errors import CannotRewrite, CaptureError, where
from blasify.lift import ir
from blasify.lift.frontends import pointees, time_loops
from blasify.lift.launch import arguments, lent, placement
from blasify.lift.launch.placement import Arguments
from blasify.lift.lowered import ANALYSING, MOST_LAUNCHES, Lowered, Report, tell_written
from blasify.lift.printers import explanation, time_loop
from blasify.lift.printers.cuda import file
from blasify.lift.printers.cuda.subject import Subject
from blasify.lift.rewrites import Proved
from blasify.lift.stepping import Stepping

_FEW_CALLS = 8  # that a loop may be unrolled to, without a look at its passes


class PlainFunction(Lowered):
    @cached_property
    def _steppings(self) -> Cache[Any, list[Stepping]]:
        """Each list has one, or none where the function is rewritten whole."""
        return Cache(MOST_LAUNCHES)

    def _stepping(self, call: Any, is_own: bool = False) -> tuple[Arguments, Stepping] | None:
        given, refusal = self._reading.read(*call)
        if refusal is not None or not isinstance(self.kernel, ir.Kernel):
            return None
        if (found := self._steppings.get(key := (*given[:3], is_own))) is None:
            made = self._make(self.kernel, given, call[2], is_own)
            found = self._steppings.add(key, [made] if made else [])
        return (given, found[0]) if found else None

    def _make(
        self, kernel: ir.Kernel, given: Arguments, args: Any, is_own: bool
    ) -> Stepping | None:
        """Where a pass is refused, the analysis of the whole function gives the reason."""
        buffers = given.launch.buffers
        groups = {buffers[n].group for n in pointees.written(kernel) & buffers.keys()}
        changing = [n for n, buffer in buffers.items() if buffer.group in groups]
        if (loop := time_loops.find(kernel, changing)) is None:
            return None
        count = None
        with suppress(CannotRewrite):
            if not loop.is_certain and isinstance(whole := self.find(given, args, is_own), Proved):
                count = len(whole.runner.calls.calls)
        if count is not None and count <= _FEW_CALLS:
            return None
        if given.is_capturing():
            raise CaptureError(f"{self.name} has not been rewritten for these arguments")
        with ANALYSING, suppress(CannotRewrite):
            made = Stepping(loop, self.original, f"{self._meaning}\n{changing}", given, is_own)
            return made if count is None or made.count <= count else None
        return None

    def launch(self, grid: Any, block: Any, args: Any, shared_mem: Any) -> None:
        if (found := self._stepping((grid, block, args, shared_mem))) is None:
            return super().launch(grid, block, args, shared_mem)
        given, stepping = found
        self._check_writeable(given, args, stepping.written)
        with lent.ordered(given.streams, given.device):
            stepping.run(arguments.values_of(self.parameters, given.values))
        return tell_written(args, stepping.written)

    def report(self, grid: Any, block: Any, args: Any, shared_mem: int) -> Report:
        if (found := self._stepping((grid, block, args, shared_mem))) is None:
            return super().report(grid, block, args, shared_mem)
        given, stepping = found
        heading = (
            f"{self.name} is rewritten pass by pass. The loop at {where(stepping.line)} stays a "
            f"loop, of {stepping.count:,} steps."
        )
        with placement.current(given.kind, given.device):
            parts = {"Source": "\n".join(self._notes), **stepping.sections()}
        return Report(f"{heading}\n{explanation.titled(parts)}")

    def to_python(
        self, grid: Any, block: Any, args: Any, shared_mem: int, may_be_longer: Collection[int] = ()
    ) -> str:
        if (found := self._stepping((grid, block, args, shared_mem), is_own=True)) is None:
            return super().to_python(grid, block, args, shared_mem, may_be_longer)
        given, stepping = found
        longer = {*may_be_longer, *self._reading.bare(given, args)}
        return time_loop.text(
            *stepping.calls(), self.parameters, given.launch, given.values, longer
        )

    def to_cuda(
        self, grid: Any, block: Any, args: Any, shared_mem: int, route: str | None = None
    ) -> file.Printed:
        if (found := self._stepping((grid, block, args, shared_mem), is_own=True)) is None:
            return super().to_cuda(grid, block, args, shared_mem, route)
        assert isinstance(self.kernel, ir.Kernel)
        given, stepping = found
        with ANALYSING:
            sampler, original = partial(stepping.samples, self.kernel), self.original.standalone()
            subject = Subject(self.kernel, given.launch, original, sampler, *stepping.summary())
            return file.of_time_loop(subject, *stepping.launched_calls(), route)
