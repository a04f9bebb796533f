"""`rewrite`: a kernel that is called as cupy.RawKernel is, and runs as library calls."""

import threading
from dataclasses import dataclass
from functools import partial
from typing import Any

from blasify import backends
from blasify.bench.harness import medians
from blasify.errors import ArgumentError, CannotRewrite, CaptureError
from blasify.lift import arguments, checking, explaining, frontend, ir, steering, trials
from blasify.lift.checking import Check
from blasify.lift.explaining import Times
from blasify.lift.hazards import OutOfBounds
from blasify.lift.original import Original
from blasify.lift.placement import Arguments
from blasify.lift.program import Program
from blasify.measuring import limits

MOST_LAUNCHES = 256
_WORTH_TIMING_BYTES = 1 << 26
_ANALYSING = threading.RLock()  # all analyses share one table of terms


@dataclass
class _Rewrite:
    program: Program
    check: Check
    times: Times | None = None
    is_set_aside: bool = False  # for the original, which is faster


class RewrittenKernel:
    """What `rewrite` returns. Each new launch is analysed and checked before it first runs."""

    def __init__(self, source: str, name: str, fallback: bool) -> None:
        self._source, self._fallback = frontend.parse(source, name), fallback
        self._original = Original(self._source)
        self._kernel: ir.Kernel | CannotRewrite
        try:
            self._kernel = self._source.lower()
            loose = steering.only_converted(self._kernel)
        except CannotRewrite as error:
            if not fallback:
                raise
            self._kernel, loose = error, frozenset()
        self._reader = arguments.Reader(self._source.parameters, self._source.is_global, loose)
        self._rewrites: dict[Any, _Rewrite | CannotRewrite] = {}
        self.name = name
        self._arguments = source, name, fallback

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def __repr__(self) -> str:
        return f"<rewritten {self.name}({', '.join(p.name for p in self._source.parameters)})>"

    def __call__(self, grid: Any, block: Any, args: Any, shared_mem: int = 0) -> None:
        """Does what the kernel would do to the buffers in `args`."""
        given = self._reader.read(grid, block, args, shared_mem)
        with given.current():
            found = self._found(given)
            if isinstance(found, _Rewrite) and not found.is_set_aside:
                written = found.program.script.written
                self._check_writeable(given, written)
                self._run(found.program, given)
            else:
                declared = (p.declared.partition("*")[0].split() for p in self._source.parameters)
                written = {n for n, words in enumerate(declared) if "const" not in words}
                self._run_original(given)
        for number in written:
            if kind := arguments.kind_of(type(args[number])):
                kind.written(args[number])

    def explain(self, grid: Any, block: Any, args: Any, shared_mem: int = 0) -> str:
        """The formula, the library calls, any hazard, what was checked, and on a GPU the times."""
        given = self._reader.read(grid, block, args, shared_mem)
        with given.current(), _ANALYSING:
            found = self._found(given)
            if isinstance(found, CannotRewrite):
                return (
                    f"{self.name} is not rewritten: with fallback=True the original runs.\n{found}"
                )
            found.times = found.times or self._timed(found.program, given)
            text = explaining.explanation(found.program, found.check, found.times)
        return text + "\n  So the original runs instead (fallback=True)." * found.is_set_aside

    def to_python(self, grid: Any, block: Any, args: Any, shared_mem: int = 0) -> str:
        """A module that defines the kernel as a function of NumPy or CuPy arrays of these sizes."""
        given = self._reader.read(grid, block, args, shared_mem)
        with given.current():
            found = self._found(given)
        if isinstance(found, CannotRewrite):
            raise CannotRewrite(*found.args)
        return found.program.text(given.values)

    def _found(self, given: Arguments) -> _Rewrite | CannotRewrite:
        """A refusal is returned only if the original may run in its place."""
        key = given[:3]
        found = self._rewrites.get(key)
        if found is None:
            if given.capture() is not None:
                raise CaptureError(f"{self.name} has not been rewritten for these arguments")
            with _ANALYSING:
                found = self._rewrites.get(key) or self._rewritten(given)
                if len(self._rewrites) >= MOST_LAUNCHES:
                    del self._rewrites[next(iter(self._rewrites))]
                self._rewrites[key] = found
        if isinstance(found, CannotRewrite) and (
            isinstance(found, OutOfBounds) or not self._fallback
        ):
            raise CannotRewrite(*found.args)
        return found

    def _rewritten(self, given: Arguments) -> _Rewrite | CannotRewrite:
        if isinstance(self._kernel, CannotRewrite):
            return self._kernel
        try:
            program = Program(self._kernel, given.launch, given.dtypes)
            found = _Rewrite(program, checking.check(program, self._original, given))
        except CannotRewrite as error:
            text = "".join(self._source.lines[error.line - 1 : error.line]).strip()
            return type(error)(error.reason, error.line, text[:200])
        if self._fallback and explaining.least_bytes(program) >= _WORTH_TIMING_BYTES:
            times = found.times = self._timed(program, given)
            found.is_set_aside = (
                times is not None and times.rewrite > explaining.NO_GAIN * times.original
            )
        return found

    def _timed(self, program: Program, given: Arguments) -> Times | None:
        if given.device == backends.HOST or not checking.is_quick_on_gpu(program):
            return None
        import cupy

        from blasify.arrays.cupy_kind import KIND

        try:
            values = trials.drawn(program, cupy, given.values, 1).arguments
            floor = explaining.least_bytes(program) / limits.bytes_per_second(KIND, given.device)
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
                name = self._source.parameters[number].name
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

    def _run_original(self, given: Arguments) -> None:
        if given.device != backends.HOST:
            self._original.on_gpu(given.launch, given.device, given.values)
        elif isinstance(self._kernel, CannotRewrite):
            reason, line, text = self._kernel.args
            raise CannotRewrite(
                f"{reason}. The original can run in its place only on a GPU", line, text
            )
        else:
            self._original.on_host(self._kernel, given.launch, given.values)
