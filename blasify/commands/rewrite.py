"""`blasify rewrite`: prints a kernel as a Python module or a CUDA C++ file, and explains it."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from blasify.arrays.views import untouched
from blasify.backends import why_no_gpu
from blasify.commands.settings import Settings, evaluated, one_number
from blasify.errors import ArgumentError, BlasifyError, CannotRewrite
from blasify.lift import ir, stepping
from blasify.lift.advice import advising
from blasify.lift.analysis import covering
from blasify.lift.calls import lengths
from blasify.lift.frontends import cuda, pointees, time_loops
from blasify.lift.kernel import RewrittenKernel
from blasify.lift.launch import arguments, slicing, structs
from blasify.lift.launch.shape import Buffer, Launch
from blasify.lift.lowered import Report
from blasify.lift.symbolic import terms, values
from blasify.problems import dtypes

_PLAINER = 1.5  # times as long as Python's kernels that a file's may take
# The refusals that another grid or block may lift.
_OF_THE_LAUNCH = re.compile(
    r"data race|out of bounds|misaligned|nothing has been stored|shuffle|barrier"
    r"|stores in a pattern|temporary|too large to check"
)


def run(options: Any) -> int:
    """The code goes to stdout or `--out`, and the explanation to stderr."""
    is_cuda = _language(options) == "cuda"
    words = [*options.macros, *(f"-I{folder}" for folder in options.folders)]
    words += [f"--std={options.std}"] if options.std else []
    given = cuda.Given(options.file, words)
    name = options.kernel or given.only_kernel("choose with --kernel")
    kernel = RewrittenKernel(options.file, name, False, words)
    launchable = kernel.variants.with_numbers()
    lowered = launchable.kernel
    assert isinstance(lowered, ir.Kernel)
    _check_out(options.out, [options.file, *kernel.variants.headers])
    reason = "--device cpu" if options.device == "cpu" else why_no_gpu()
    if reason and options.device == "cuda":
        raise BlasifyError(reason)
    loose = slicing.data_variables(lowered)
    variables = {field.variable for parameter in lowered.parameters for field in parameter.fields}
    needed = {
        x for x in variables - loose if x.dtype != ir.POINTER and not values.is_float(x.dtype)
    }
    settings = Settings(lowered.parameters, options.arguments, needed)
    is_guessed = lowered.is_global and not (options.grid and options.block)
    with _blaming_the_launch(is_guessed), advising(lowered), terms.scope():
        launch, chosen = _launch(lowered, settings, needed, options)
    args = [
        _array(parameter, launch.buffers[number].nbytes, reason is None)
        if number in launch.buffers
        else None
        if parameter.is_pointer
        else settings.value(parameter)
        for number, parameter in enumerate(lowered.parameters)
    ]
    said = [f"Worked out from the kernel: {' '.join(chosen.values())}"] * bool(chosen)
    call = launch.grid, launch.block, args, launch.shared_bytes
    try:
        with _blaming_the_launch(is_guessed):
            printed = launchable.to_cuda(*call, options.route) if is_cuda else None
            longer = [n for n in launch.buffers if n in chosen]
            code = printed.text if printed else launchable.to_python(*call, longer)
        report = launchable.report(*call)
        said[:0] = _warnings(report, bool(printed.routines)) if printed else []
    finally:
        print(*said, sep="\n", end="\n" * bool(said), file=sys.stderr)
    if options.out:
        options.out.write_text(code, encoding="utf-8")
    else:
        print(code, end="")
    print(report.text, file=sys.stderr)
    if is_cuda:
        print(
            "The calls and times above are Python's. The file's test times the C++.",
            file=sys.stderr,
        )
    return 0


def _language(options: Any) -> str:
    suffix = options.out.suffix.lower() if options.out else ""
    implied = {".py": "python", ".cu": "cuda", ".cuh": "cuda"}.get(suffix)
    if options.emit and implied not in (None, options.emit):
        raise ArgumentError(
            f"--emit {options.emit} does not suit --out {options.out}; change one, or drop --emit"
        )
    language = options.emit or implied or "python"
    if options.route and language != "cuda":
        raise ArgumentError(f"--route {options.route} is for C++; add --emit cuda, or drop it")
    return str(language)


def _warnings(report: Report, calls_a_library: bool) -> list[str]:
    """A printed kernel is plainer than the one that Python runs, and may be slower."""
    times = report.times
    if times and times.original < times.rewrite:
        speeds = f"{times.original * 1e6:,.1f} us, against {times.rewrite * 1e6:,.1f} us"
        return [*filter(None, [report.verdict]), f"Warning: the original is faster: {speeds}."]
    if (
        times
        and not (report.verdict or calls_a_library)
        and times.original < _PLAINER * times.rewrite
    ):
        return ["Warning: the original may be faster than this file. Its test times both."]
    return [*filter(None, [report.verdict])]


@contextmanager
def _blaming_the_launch(is_guessed: bool) -> Iterator[None]:
    """A race or a stray access may be the fault of a launch that the user did not choose."""
    try:
        yield
    except CannotRewrite as error:
        if not is_guessed or not _OF_THE_LAUNCH.search(error.reason):
            raise
        remedy = "If the launch that your program uses avoids this, give its --grid and --block."
        raise BlasifyError(f"{error}\n{remedy}") from error


def _check_out(out: Path | None, sources: list[Path]) -> None:
    if out is not None and out.exists() and any(out.samefile(source) for source in sources):
        raise ArgumentError(
            f"--out {out} is a part of the source, and would replace it; name another file"
        )


def _launch(
    kernel: ir.Kernel, settings: Settings, needed: set[ir.Variable], options: Any
) -> tuple[Launch, dict[object, str]]:
    """The launch, and each part of it that was not given, in the words that would give it."""
    fixed, whole_structs = list[Any](), structs.structs_in(kernel.parameters)
    for number, parameter in enumerate(kernel.parameters):
        if number in whole_structs:
            fixed.append(None)
        elif parameter.is_pointer:
            count, origin = settings.count(parameter), parameter.origin
            whole = origin.nbytes if isinstance(origin, ir.Global) else covering.UNKNOWN_BYTES
            nbytes = whole if count is None else count * parameter.pointee_bytes
            fixed.append(Buffer(nbytes, number, 0, parameter.points_at or dtypes.UINT8))
        else:
            pairs = zip(
                parameter.fields,
                arguments.fields(parameter, settings.value(parameter)),
                strict=True,
            )
            fixed.append(tuple(int(x) if field.variable in needed else None for field, x in pairs))
    grid, block = (evaluated(x or "1", settings.known) for x in (options.grid, options.block))
    shared = one_number("--shared-mem", options.shared_mem or "0", settings.known)
    launch = Launch(*arguments.checked_launch(grid, block, shared), shared, tuple(fixed))
    chosen: dict[object, str] = {}
    choosers = {"block": covering.block_for, "grid": covering.grid_for} if kernel.is_global else {}
    launch = launch if kernel.is_global else launch._replace(grid=(1, 1, 1), block=(1, 1, 1))
    for part, choose in choosers.items():
        if getattr(options, part) is None:
            sizes: Any = choose(kernel, launch)
            launch = launch._replace(**{part: sizes})
            rank = max((axis + 1 for axis in range(3) if sizes[axis] > 1), default=1)
            chosen[part] = f"--{part} {','.join(map(str, sizes[:rank]))}"
    unknown = [n for n, b in launch.buffers.items() if b.nbytes == covering.UNKNOWN_BYTES]
    ends, shared = _lengths(kernel, launch)
    ends = lengths.with_pointees(kernel, ends)
    for number in unknown:
        parameter, fixed[number] = (
            kernel.parameters[number],
            fixed[number]._replace(nbytes=ends[number]),
        )
        if not isinstance(parameter.origin, ir.Result):
            chosen[number] = f"{parameter.name}={ends[number] // parameter.pointee_bytes}"
    if shared and options.shared_mem is None:
        launch, chosen["shared"] = launch._replace(shared_bytes=shared), f"--shared-mem {shared}"
    return launch._replace(arguments=tuple(fixed)), chosen


def _lengths(kernel: ir.Kernel, launch: Launch) -> tuple[dict[int, int], int]:
    """Pointers that a time loop swaps can be followed only pass by pass."""
    loop = None if kernel.is_global else time_loops.find(kernel, pointees.written(kernel))
    with suppress(CannotRewrite):
        if loop and loop.is_certain:
            return stepping.lengths_for(loop, launch), 0
    return covering.lengths_for(kernel, launch)


def _array(parameter: ir.Parameter, nbytes: int, is_on_gpu: bool) -> Any:
    """Nothing reads it: the check has data of its own."""
    dtype = parameter.points_at or np.dtype(np.uint8)
    shape = (nbytes // dtype.itemsize,)
    try:
        return sys.modules["cupy"].empty(shape, dtype) if is_on_gpu else untouched(shape, dtype)
    except (MemoryError, ValueError, OverflowError):
        raise ArgumentError(
            f"`{parameter.name}` would take {nbytes:,} bytes, and there is no room; give smaller "
            f"sizes{', or --device cpu' * is_on_gpu}"
        ) from None
