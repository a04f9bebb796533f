"""`rewrite`: a kernel that is called as cupy.RawKernel is, and runs as library calls."""

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from blasify import backends, locks
from blasify.bench.harness import medians
from blasify.errors import ArgumentError, CannotRewrite, CaptureError, Malformed, OutOfMemoryError
from blasify.lift import ir
from blasify.lift.analysis import reach
from blasify.lift.analysis.hazards import Misaligned, OutOfBounds
from blasify.lift.calls.program import Program
from blasify.lift.check import checking, trials
from blasify.lift.check.original import Original
from blasify.lift.frontends import cuda
from blasify.lift.frontends.cuda import compilers
from blasify.lift.launch import arguments, slicing
from blasify.lift.launch.placement import Arguments, allocation
from blasify.lift.printers import explanation
from blasify.lift.printers.explanation import Times
from blasify.measuring import limits

MOST_LAUNCHES = 256
_WORTH_TIMING_BYTES = 1 << 26
ANALYSING = locks.fork_safe()  # all analyses share one table of terms


@dataclass
class _Rewrite:
    program: Program
    checked: str
    times: Times | None = None
    is_set_aside: bool = False  # for the original, which is faster


@dataclass
class _Refusal:
    error: CannotRewrite
    # The bytes that the original reads of each argument, where they pass it. None if it cannot run.
    overreads: dict[int, tuple[int, int]] | None


class RewrittenKernel:
    """What `rewrite` returns. Each new launch is analysed and checked before it first runs."""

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
        self._read = self._reader()
        self._rewrites: dict[Any, _Rewrite | _Refusal] = {}
        place = Path(source).absolute() if isinstance(source, os.PathLike) else source
        self._arguments = place, self.name, fallback, given.options.words
        # Where the source asks for the card, each other kind of card has a kernel of its own.
        self._capability = self._source.compiler.capability if self._source else None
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

    def _reader(self) -> Callable[[Any, Any, Any, Any], Arguments]:
        source, kernel = self._source, self._kernel
        if source is None:
            return arguments.undeclared
        if self._fallback and (held := list(filter(arguments.holds_pointer, source.parameters))):
            self._kernel = CannotRewrite(f"`{held[0].name}` holds a pointer; make that a parameter")
            return arguments.undeclared
        loose = slicing.only_converted(kernel) if isinstance(kernel, ir.Kernel) else frozenset()
        return arguments.Reader(source.parameters, source.is_global, loose).read

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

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
        given = self._read(grid, block, args, shared_mem)
        if self._capability and (kernel := self._for_device(given.device)) is not self:
            return kernel(grid, block, args, shared_mem)
        with given.current():
            found = self._found(given, args)
            if isinstance(found, _Rewrite) and not found.is_set_aside:
                written = found.program.script.written
                self._check_writeable(given, written)
                self._run(found.program, given)
            else:
                declared = enumerate(self._source.parameters if self._source else ())
                read = {n for n, p in declared if "const" in p.declared.partition("*")[0].split()}
                written = set(range(len(args))) - read
                self._run_original(given, args)
        for number in written:
            if kind := arguments.kind_of(type(args[number])):
                kind.written(args[number])

    def explain(self, grid: Any, block: Any, args: Any, shared_mem: int = 0) -> str:
        """The formula, the library calls, any hazard, what was checked, and on a GPU the times."""
        given = self._read(grid, block, args, shared_mem)
        if (kernel := self._for_device(given.device)) is not self:
            return kernel.explain(grid, block, args, shared_mem)
        reading = self._source.notes if self._source else []
        with given.current(), ANALYSING:
            found = self._found(given, args)
            if isinstance(found, _Refusal):
                heading = f"{self.name} is not rewritten: with fallback=True the original runs."
                return "\n".join([heading, str(found.error), *reading[1:]])
            program = found.program
            found.times = found.times or self._timed(program, given)
            target = backends.device(given.device).target
            steps = program.library_steps(given.values, target)
            text = explanation.explanation(program, reading, steps, found.checked, found.times)
        return text + "\n  So the original runs instead (fallback=True)." * found.is_set_aside

    def to_python(self, grid: Any, block: Any, args: Any, shared_mem: int = 0) -> str:
        """A module that defines the kernel as a function of NumPy or CuPy arrays of these sizes."""
        return self._module(grid, block, args, shared_mem, ())

    def _module(
        self, grid: Any, block: Any, args: Any, shared_mem: int, may_be_longer: Collection[int]
    ) -> str:
        given = self._read(grid, block, args, shared_mem)
        with given.current():
            found = self._for_device(given.device)._found(given, args)
        if isinstance(found, _Refusal):
            raise CannotRewrite(*found.error.args)
        return found.program.text(given.values, may_be_longer)

    def _found(self, given: Arguments, args: Any) -> _Rewrite | _Refusal:
        """A refusal is returned only if the original may run in its place."""
        key = given[:3]
        found = self._rewrites.get(key)
        if found is None:
            if isinstance(self._kernel, CannotRewrite):
                return _Refusal(self._kernel, {})
            if given.capture() is not None:
                raise CaptureError(f"{self.name} has not been rewritten for these arguments")
            with ANALYSING:
                found = self._rewrites.get(key) or self._rewritten(self._kernel, given)
                if len(self._rewrites) >= MOST_LAUNCHES:
                    del self._rewrites[next(iter(self._rewrites))]
                self._rewrites[key] = found
        if isinstance(found, _Refusal) and not _may_run(found, args):
            raise CannotRewrite(*found.error.args)
        return found

    def _rewritten(self, kernel: ir.Kernel, given: Arguments) -> _Rewrite | _Refusal:
        try:
            program = Program(kernel, given.launch, given.dtypes)
            found = _Rewrite(program, checking.check(program, self._original, given))
        except CannotRewrite as error:
            if not self._fallback or isinstance(error, Misaligned):
                return _Refusal(error.with_traceback(None), None)
            overreads = (
                reach.overreads(kernel, given.launch) if isinstance(error, OutOfBounds) else {}
            )
            return _Refusal(error.with_traceback(None), overreads)
        except MemoryError as error:
            raise OutOfMemoryError(
                f"there is no room to check {self.name}: {error}; free other arrays"
            ) from None
        if self._fallback and explanation.least_bytes(program) >= _WORTH_TIMING_BYTES:
            times = found.times = self._timed(program, given)
            found.is_set_aside = (
                times is not None and times.rewrite > explanation.NO_GAIN * times.original
            )
        return found

    def _timed(self, program: Program, given: Arguments) -> Times | None:
        if not checking.suits_gpu(program, self._original, given.device):
            return None
        import cupy

        from blasify.arrays.cupy_kind import KIND

        try:
            values = trials.drawn(program, cupy, given.values, trials.Trial("positive")).arguments
            floor = explanation.least_bytes(program) / limits.bytes_per_second(KIND, given.device)
        except MemoryError:
            return None
        runs = {
            "original": partial(self._original.on_gpu, program.launch, given.device, values),
            "rewrite": partial(program.run, *values),
        }
        seconds = medians(runs)
        card = backends.device(given.device).target.name
        return Times(seconds["original"], seconds["rewrite"], floor, card)

    def _check_writeable(self, given: Arguments, written: set[int]) -> None:
        for number in written if given.device == backends.HOST else ():
            if not given.values[number].flags.writeable:
                name = self._source.parameters[number].name if self._source else number
                raise ArgumentError(f"the kernel writes `{name}`, which is read-only; pass a copy")

    def _run(self, program: Program, given: Arguments) -> None:
        capture = given.capture() if program.has_temporaries else None
        if capture is None:
            return program.run(*given.values)
        if program.angle_error:
            raise ArgumentError(
                f"{self.name} uses an FFT plan from CuPy's cache, which a CUDA graph could "
                "outlive; call it outside the capture"
            )
        with given.keeping(capture):
            program.run(*given.values)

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


def _may_run(refusal: _Refusal, args: Any) -> bool:
    """A read past an argument does no harm while it stays inside the argument's allocation."""
    if refusal.overreads is None:
        return False
    pairs = ((span, allocation(args[number])) for number, span in refusal.overreads.items())
    return all(room[0] <= read[0] and read[1] <= room[1] for read, room in pairs)
