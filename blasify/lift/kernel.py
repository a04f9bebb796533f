"""`rewrite`: a kernel that is called as cupy.RawKernel is, and runs as library calls."""

import itertools
import os
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from blasify import backends, locks
from blasify.arrays.kind import NeedsCopy
from blasify.cache import Cache
from blasify.errors import (
    ArgumentError,
    CannotRewrite,
    CaptureError,
    Malformed,
    OutOfMemoryError,
)
from blasify.lift import ir, rewrites
from blasify.lift.analysis import reach
from blasify.lift.analysis.hazards import Misaligned, OutOfBounds
from blasify.lift.calls.runner import Binder, Run, Runner
from blasify.lift.calls.scheduling import Rewrite
from blasify.lift.check import checking, trials
from blasify.lift.check.original import Original
from blasify.lift.effects.assignments import effect_of
from blasify.lift.frontends import cuda
from blasify.lift.frontends.cuda import compilers
from blasify.lift.launch import arguments, placement, slicing
from blasify.lift.launch.placement import Arguments, allocation
from blasify.lift.printers import explanation, module
from blasify.lift.printers.explanation import Times
from blasify.lift.rewrites import Proved
from blasify.lift.symbolic import terms
from blasify.measuring import limits
from blasify.measuring.turns import medians

MOST_LAUNCHES, _MOST_ARRANGEMENTS = 256, 4
_WORTH_TIMING_BYTES = 1 << 26
ANALYSING = locks.fork_safe()  # so that threads wait for one analysis, and do not each make it


@dataclass
class _Refusal:
    error: CannotRewrite
    # The bytes that the original reads of each argument, where they pass it. None if it cannot run.
    overreads: dict[int, tuple[int, int]] | None


class _Arrangement(NamedTuple):
    """How the arrays of a launch lay. Others that lie so may use its plans."""

    binder: Binder
    # Two values, and the range that the second less the first is, or is not, strictly within.
    gaps: list[tuple[int, int, int, int, bool]]
    written: Sequence[tuple[int, Callable[[Any], None]]]  # tells their library of the write

    def holds(self, values: list[Any]) -> bool:
        for first, second, low, high, is_within in self.gaps:
            if (low < values[second] - values[first] < high) is not is_within:
                return False
        return True


def _remember(table: Cache[Any, list[Any]], key: Any, entry: Any) -> None:
    if (entries := table.add(key, [entry]))[0] is not entry:
        entries[:] = [entry, *entries[: _MOST_ARRANGEMENTS - 1]]


class RewrittenKernel:
    """What `rewrite` returns. One analysis and one check serve all the sizes that they can."""

    def __init__(
        self,
        source: Any,
        name: str | None,
        fallback: bool,
        options: Any = (),
        capability: int | None = None,
    ) -> None:
        given, self._fallback = cuda.Given(source, options, capability), fallback
        self._source: cuda.Source | None = None
        self._kernel: ir.Kernel | CannotRewrite
        with ANALYSING:
            self.name = given.only_kernel("pass the name of one") if name is None else name
            try:
                self._source = given.parse(self.name)
                self._kernel = self._source.lower()
            except CannotRewrite as error:
                if not fallback:
                    raise
                self._kernel = error
        is_lowered = isinstance(self._kernel, ir.Kernel)
        self._original = Original(given, self.name, self._source, has_asserts=not is_lowered)
        if isinstance(self._kernel, Malformed) and not self._compiles():
            raise self._kernel
        self._reader = self._make_reader()
        self._read = self._reader.read if self._reader else arguments.undeclared
        self._refusals = Cache[Any, _Refusal](MOST_LAUNCHES)
        self._is_slower = Cache[Any, bool](MOST_LAUNCHES)  # by rewrite, and the size's magnitude
        self._arrangements = Cache[Any, list[_Arrangement]](MOST_LAUNCHES)
        self._planned = Cache[Any, list[tuple[Run, _Arrangement]]](MOST_LAUNCHES)
        place = Path(source).absolute() if isinstance(source, os.PathLike) else source
        self._arguments = place, self.name, fallback, given.options.words
        # Where the source asks for the card, each other kind of card has a kernel of its own.
        self._capability = self._source.compiler.capability if self._source else None
        reading = self._source.notes if self._source else ()
        meaning = (
            given.digest,
            place if given.path else "",
            self.name,
            given.options.words,
            reading,
            self._capability,
        )
        self._rewrites = rewrites.shared(repr(meaning))
        self._others: dict[int, RewrittenKernel] = {}

    def _compiles(self) -> bool:
        """Whether there is a GPU, and its compiler takes what the front end did not."""
        if (device := compilers.current_device()) is None:
            return False
        try:
            self._original.compiled(device)
        except CannotRewrite:
            return False
        return True

    def _make_reader(self) -> arguments.Reader | None:
        source, kernel = self._source, self._kernel
        if source is None:
            return None
        if self._fallback and (held := list(filter(arguments.holds_pointer, source.parameters))):
            self._kernel = CannotRewrite(f"`{held[0].name}` holds a pointer; make that a parameter")
            return None
        loose = slicing.data_variables(kernel) if isinstance(kernel, ir.Kernel) else frozenset()
        return arguments.Reader(source.parameters, source.is_global, loose)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(
            resolve_name("blasify:rewrite"), options=self._arguments[3]
        ), self._arguments[:3]

    def __repr__(self) -> str:
        names = [p.name for p in self._source.parameters] if self._source else ["..."]
        return f"<rewritten {self.name}({', '.join(names)})>"

    def _for_device(self, device: int) -> "RewrittenKernel":
        if self._capability is None or device == backends.HOST:
            return self
        if device not in self._others:
            capability = compilers.capability_of(device)
            is_same = capability == self._capability
            self._others[device] = self if is_same else type(self)(*self._arguments, capability)
        return self._others[device]

    def __call__(self, grid: Any, block: Any, args: Any, shared_mem: int = 0) -> None:
        """Does what the kernel would do to the buffers in `args`."""
        if self._reader is not None:
            try:
                signatures, integers, values = self._reader.glance(args)
                key = grid, block, shared_mem, *signatures, *integers
                planned = self._planned.get(key) or ()
            except (NeedsCopy, TypeError, ValueError):  # what is wrong is said below
                return self._launch_anew(grid, block, args, shared_mem, None)
            for run, arrangement in planned:  # noqa: B007
                if arrangement.holds(values):
                    break
            else:
                keys = key, (block, *signatures)
                if (resized := self._resize(keys, grid, shared_mem, values)) is None:
                    return self._launch_anew(grid, block, args, shared_mem, keys)
                run, arrangement = resized
            run(values)
            for number, tell in arrangement.written:
                tell(args[number])
            return None
        return self._launch_anew(grid, block, args, shared_mem, None)

    def _resize(
        self, keys: tuple[Any, Any], grid: Any, shared_mem: Any, values: list[Any]
    ) -> tuple[Run, _Arrangement] | None:
        """Plans for new integers or a new grid, where the arrays are like earlier ones."""
        for arrangement in self._arrangements.get(keys[1]) or ():
            run = arrangement.holds(values) and arrangement.binder.rebind(grid, shared_mem, values)
            if run:
                _remember(self._planned, keys[0], (run, arrangement))
                return run, arrangement
        return None

    def _launch_anew(self, grid: Any, block: Any, args: Any, shared_mem: Any, keys: Any) -> None:
        given = self._read(grid, block, args, shared_mem)
        if (kernel := self._for_device(given.device)) is not self:
            return kernel(grid, block, args, shared_mem)
        found = self._find(given, args)
        if isinstance(found, Proved) and not self._is_set_aside(found, given):
            assert self._source is not None
            changed = found.runner.calls.written
            self._check_writeable(given, changed)
            arrangement = _arrangement(found.runner, given, args)
            run = arrangement.binder.bind()
            run(arguments.values_of(self._source.parameters, given.values))
            # A null pointer that is passed as 0 looks like any other integer.
            if keys and all(
                x is None for x, y in zip(args, given.values, strict=True) if y is None
            ):
                _remember(self._planned, keys[0], (run, arrangement))
                nbytes = sum(buffer.nbytes for buffer in given.launch.buffers.values())
                if not self._fallback or 2 * nbytes < _WORTH_TIMING_BYTES:
                    _remember(self._arrangements, keys[1], arrangement)
        else:
            declared = enumerate(self._source.parameters if self._source else ())
            read = {n for n, p in declared if "const" in p.declared.partition("*")[0].split()}
            changed = [number for number in range(len(args)) if number not in read]
            with placement.current(given.kind, given.device):
                self._run_original(given, args)
        for number in changed:
            if kind := arguments.kind_of(type(args[number])):
                kind.written(args[number])

    def explain(self, grid: Any, block: Any, args: Any, shared_mem: int = 0) -> str:
        """The formula, the library calls, any hazard, what was checked, and on a GPU the times."""
        given = self._read(grid, block, args, shared_mem)
        if (kernel := self._for_device(given.device)) is not self:
            return kernel.explain(grid, block, args, shared_mem)
        reading = self._source.notes if self._source else []
        found = self._find(given, args)
        if isinstance(found, _Refusal):
            heading = f"{self.name} is not rewritten: with fallback=True the original runs."
            return "\n".join([heading, str(found.error), *reading[1:]])
        with placement.current(given.kind, given.device), terms.scope():
            rewrite = self._describe(found, given)
            steps = list(Binder(found.runner, given.launch, given.kind, given.device).describe())
            times = self._time(rewrite, given)
            text = explanation.explanation(
                rewrite, reading, steps, found.checked, found.hazards, times
            )
        return text + "\n  So the original runs instead (fallback=True)." * self._is_set_aside(
            found, given
        )

    def to_python(self, grid: Any, block: Any, args: Any, shared_mem: int = 0) -> str:
        """A module that defines the kernel as a function of NumPy or CuPy arrays."""
        return self._module(grid, block, args, shared_mem, ())

    def _module(
        self, grid: Any, block: Any, args: Any, shared_mem: int, may_be_longer: Collection[int]
    ) -> str:
        given = self._read(grid, block, args, shared_mem)
        found = self._for_device(given.device)._find(given, args, is_own=True)
        if isinstance(found, _Refusal):
            raise CannotRewrite(*found.error.args)
        return module.text(found.runner.calls, given.launch, given.values, may_be_longer)

    def _find(self, given: Arguments, args: Any, is_own: bool = False) -> Proved | _Refusal:
        """A refusal is returned only if the original may run in its place."""
        if isinstance(self._kernel, CannotRewrite):
            return _Refusal(self._kernel, {})
        found = self._rewrites.find(given, is_own) or self._refusals.get(given[:2])
        if found is None:
            if given.is_capturing():
                raise CaptureError(f"{self.name} has not been rewritten for these arguments")
            with ANALYSING, placement.current(given.kind, given.device), terms.scope():
                found = self._rewrites.find(given, is_own) or self._rewrite(
                    self._kernel, given, is_own
                )
        if isinstance(found, _Refusal) and not _may_run(found, args):
            raise CannotRewrite(*found.error.args)
        return found

    def _rewrite(self, kernel: ir.Kernel, given: Arguments, is_own: bool) -> Proved | _Refusal:
        try:
            return self._rewrites.make(kernel, self._original, given, is_own)
        except CannotRewrite as error:
            overreads: dict[int, tuple[int, int]] | None = None
            if self._fallback and not isinstance(error, Misaligned):
                is_outside = isinstance(error, OutOfBounds)
                overreads = reach.overreads(kernel, given.launch) if is_outside else {}
            return self._refusals.add(given[:2], _Refusal(error.with_traceback(None), overreads))
        except MemoryError as error:
            raise OutOfMemoryError(
                f"there is no room to check {self.name}: {error}; free other arrays"
            ) from None

    def _describe(self, found: Proved, given: Arguments) -> Rewrite:
        """Gives its calls, with the formulas of this launch, which only people and timings need."""
        assert isinstance(self._kernel, ir.Kernel)
        effect = effect_of(self._kernel, given.launch)
        return Rewrite(self._kernel, given.launch, effect, found.runner.calls, {}, 0)

    def _is_set_aside(self, found: Proved, given: Arguments) -> bool:
        """Whether the original runs, since it is faster on large launches of about this size."""
        if not self._fallback or given.device == backends.HOST:
            return False
        nbytes = found.runner.least_bytes(given.launch)
        key = found.runner, given.device, nbytes.bit_length()
        is_slower = self._is_slower.get(key)
        if is_slower is None and nbytes >= _WORTH_TIMING_BYTES and not given.is_capturing():
            times = None
            with (
                ANALYSING,
                placement.current(given.kind, given.device),
                terms.scope(),
                suppress(CannotRewrite),
            ):
                times = self._time(self._describe(found, given), given)
            is_slower = times is not None and times.rewrite > explanation.NO_GAIN * times.original
            self._is_slower.add(key, is_slower)
        return bool(is_slower)

    def _time(self, rewrite: Rewrite, given: Arguments) -> Times | None:
        if not checking.suits_gpu(rewrite, self._original, given.device):
            return None
        import cupy

        from blasify.arrays.cupy_kind import KIND

        try:
            values = trials.draw_copies(
                rewrite, cupy, given.values, trials.Trial("positive")
            ).arguments
            floor = explanation.least_bytes(rewrite) / limits.bytes_per_second(KIND, given.device)
        except MemoryError:
            return None
        run = Binder(Runner(rewrite.calls), rewrite.launch, given.kind, given.device).bind()
        numbers = arguments.values_of(rewrite.kernel.parameters, values)
        runs: dict[str, Callable[[], object]] = {
            "original": partial(self._original.on_gpu, rewrite.launch, given.device, values),
            "rewrite": lambda: run(list(numbers)),
        }
        seconds = medians(runs)
        card = backends.device(given.device).target.name
        return Times(seconds["original"], seconds["rewrite"], floor, card)

    def _check_writeable(self, given: Arguments, written: list[int]) -> None:
        for number in written if given.device == backends.HOST else ():
            if not given.values[number].flags.writeable:
                name = self._source.parameters[number].name if self._source else number
                raise ArgumentError(f"the kernel writes `{name}`, which is read-only; pass a copy")

    def _run_original(self, given: Arguments, args: Any) -> None:
        if given.device != backends.HOST:
            self._original.on_gpu(given.launch, given.device, given.values)
        elif isinstance(self._kernel, CannotRewrite):
            reason, line, text = self._kernel.args
            raise CannotRewrite(
                f"{reason}. The original can run in its place only on a GPU", line, text
            )
        else:
            allocations = {number: allocation(args[number]) for number in given.launch.buffers}
            self._original.on_host(self._kernel, given.launch, given.values, allocations)


def _arrangement(runner: Runner, given: Arguments, args: Any) -> _Arrangement:
    buffers, changed, gaps = given.launch.buffers, runner.calls.written, []
    groups = {buffers[number].group for number in changed}
    for (m, a), (n, b) in itertools.combinations(buffers.items(), 2):
        slots, gap = (runner.slots[m], runner.slots[n]), b.start - a.start
        if a.group == b.group:
            gaps.append((*slots, gap - 1, gap + 1, True))
        elif groups & {a.group, b.group}:
            gaps.append((*slots, -b.nbytes, a.nbytes, False))
    kinds = {n: kind for n in changed if (kind := arguments.kind_of(type(args[n])))}
    written = [(n, kind.written) for n, kind in kinds.items() if kind.name == "PyTorch"]
    return _Arrangement(Binder(runner, given.launch, given.kind, given.device), gaps, written)


def _may_run(refusal: _Refusal, args: Any) -> bool:
    """A read past an argument does no harm while it stays inside the argument's allocation."""
    if refusal.overreads is None:
        return False
    pairs = ((span, allocation(args[number])) for number, span in refusal.overreads.items())
    return all(room[0] <= read[0] and read[1] <= room[1] for read, room in pairs)
