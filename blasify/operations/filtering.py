"""`fft_filter` and `pulse_compress`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import index
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blasify.errors import ArgumentError, ArgumentTypeError
from blasify.operations import windows
from blasify.operations.adapters import outside_graph
from blasify.operations.dispatch import run
from blasify.operations.request import Operand, Posed, Request, result, traced, typed_epilogue
from blasify.problems import dtypes
from blasify.problems.dtypes import DType
from blasify.problems.expression import Builder, Expression, Node
from blasify.problems.formula import Formula
from blasify.problems.layout import Scalar, Shape, View
from blasify.problems.problem import Filter

MODES = ("aligned", "full", "same", "valid", "circular")


def lag_range(length: int, replica_length: int, mode: str) -> range:
    if mode not in MODES:
        raise ArgumentError(f"mode={mode!r} is unknown; use one of {', '.join(map(repr, MODES))}")
    if length < 0:
        raise ArgumentError(f"the length is {length}; it must be 0 or more")
    if replica_length < 1:
        raise ArgumentError(f"the replica has {replica_length} samples; it needs at least 1")
    if replica_length > length and mode in ("valid", "circular"):
        raise ArgumentError(
            f"the replica has {replica_length} samples and the signal {length}; mode={mode!r} "
            "needs a replica no longer than the signal, so shorten it or use 'full'"
        )
    first = {"full": 1 - replica_length, "same": -(replica_length // 2)}.get(mode, 0)
    extra = {"full": replica_length - 1, "valid": 1 - replica_length}.get(mode, 0)
    return range(first, first + (length + extra if length else 0))


def lags(length: int, replica_length: int, mode: str = "aligned") -> NDArray[np.int64]:
    """The lag of each output of `pulse_compress`: an echo from sample d peaks where it is d."""
    found = lag_range(_integer(length, "length"), _integer(replica_length, "replica_length"), mode)
    return np.arange(found.start, found.stop, dtype=np.int64)


def _integer(value: Any, name: str) -> int:
    try:
        return index(value)
    except TypeError:
        raise ArgumentTypeError(f"{name} is {value!r}; it must be an integer") from None


def _permutation(transpose: Any) -> tuple[int, ...] | None:
    if transpose is None:
        return None
    if not isinstance(transpose, (tuple, list)) and not np.iterable(transpose):
        raise ArgumentTypeError(f"transpose is {transpose!r}; give the axes, such as (2, 1, 0)")
    return tuple(_integer(axis, "an axis in transpose") for axis in transpose)


class _Frame:
    """The checked axes of a filter call. Its views have the filtered axis last."""

    def __init__(
        self, x: Operand, response: Operand, name: str, axis: int, transpose: Shape | None
    ) -> None:
        if not isinstance(x, View) or not x.rank:
            raise ArgumentError("x has no axes; pass an array with one to filter along")
        if not -x.rank <= axis < x.rank:
            raise ArgumentError(
                f"axis={axis} is outside x, of shape {x.shape}; use {-x.rank} to {x.rank - 1}"
            )
        self.axis = axis % x.rank
        self.transpose = (
            list(range(x.rank)) if transpose is None else [a + x.rank * (a < 0) for a in transpose]
        )
        if sorted(self.transpose) != list(range(x.rank)):
            raise ArgumentError(
                f"transpose={transpose} is not an order of the axes of x, of shape {x.shape}; "
                f"name each of 0 to {x.rank - 1} once"
            )
        if not isinstance(response, View) or response.rank not in (1, x.rank):
            raise ArgumentError(
                f"the {name} has shape {getattr(response, 'shape', ())} and x has shape {x.shape}; "
                f"it must have 1 axis or {x.rank}, so add axes of size 1"
            )
        self.order = [*(a for a in range(x.rank) if a != self.axis), self.axis]
        lines = x.transpose(self.order)
        taps = response if response.rank == 1 else response.transpose(self.order)
        try:
            self.batch = tuple(np.broadcast_shapes(lines.shape[:-1], taps.shape[:-1]))
        except ValueError:
            raise ArgumentError(
                f"the {name} has shape {response.shape} and x has shape {x.shape}; apart from "
                f"axis {self.axis}, their sizes must be equal or 1"
            ) from None
        self.x, self.response = (v.broadcast((*self.batch, v.shape[-1])) for v in (lines, taps))
        self.dtype = dtypes.promote([_precision(x.dtype), _precision(response.dtype)])

    def pose(
        self, operands: Sequence[Operand], out: View | None, formula: Formula | None, count: int
    ) -> Posed:
        """The filter by a spectrum, with `count` outputs on each line."""
        extents = dict(zip(self.order, (*self.batch, count), strict=True))
        shape = tuple(extents[axis] for axis in self.transpose)
        epilogue = typed_epilogue(formula, operands, self.dtype, shape)
        back = [self.transpose.index(axis) for axis in self.order]
        expression = epilogue.expression.with_views(lambda view: view.transpose(back))
        out = result(out, shape, epilogue.dtype).transpose(back)
        return Posed(
            Filter(self.x, self.response, self.dtype, expression, out), "", epilogue.bounds, shape
        )


def _precision(dtype: DType) -> DType:
    """Integers of up to 16 bits are exact in single precision."""
    return dtypes.promote([dtypes.value_dtype(dtype), dtypes.COMPLEX64])


def pose_spectrum(
    operands: Sequence[Operand],
    out: View | None,
    axis: int,
    transpose: Shape | None,
    formula: Formula | None,
) -> Posed:
    x, spectrum, scale = operands[:3]
    frame = _Frame(x, spectrum, "spectrum", axis, transpose)
    length = frame.x.shape[-1]
    if frame.response.shape[-1] != length:
        raise ArgumentError(
            f"the spectrum has {frame.response.shape[-1]} frequencies and axis {frame.axis} of x "
            f"has {length} samples; they must be equal, so use numpy.fft.fft(taps, {length})"
        )
    if isinstance(scale, View) and scale.size != 1:
        raise ArgumentError(f"scale has shape {scale.shape}; give one number, or use an epilogue")
    posed = frame.pose(operands, out, formula, length)
    problem = posed.problem
    factor = scale if isinstance(scale, Scalar) else scale.regroup([]).broadcast(problem.out.shape)
    expression = problem.expression.after(_scaled(factor, frame.dtype))
    return posed._replace(problem=replace(problem, expression=expression), title="fft_filter")


def _scaled(factor: Operand, dtype: DType) -> Expression:
    builder = Builder()
    value = builder.add(Node("value", dtype))
    if dtypes.kind(factor.dtype) == "c":
        return builder.finish(builder.apply("multiply", dtype, value, builder.load(factor, dtype)))
    return builder.finish(builder.scale(value, builder.load(factor, dtypes.real_part(dtype))))


def fft_filter(
    x: Any,
    spectrum: Any,
    *,
    axis: int = -1,
    scale: Any = 1.0,
    transpose: Sequence[int] | None = None,
    out: Any = None,
    epilogue: Callable[[Any], Any] | None = None,
    route: str | None = None,
    device: str | None = None,
    progress: bool = False,
) -> Any:
    """`epilogue((scale * ifft(fft(x, axis) * spectrum, axis)).transpose(transpose))`.

    A 1-D spectrum lies along `axis`; one with the rank of `x` broadcasts. `route` is "cufft",
    "fused" or None. `device="cuda"` streams host arrays through the GPU, with a bar if `progress`.
    """
    formula, operands = traced(epilogue, (x, spectrum, scale))
    request = (pose_spectrum, route, _integer(axis, "axis"), _permutation(transpose), formula)
    return run_on(request, operands, out, device, progress)


def pose_replica(
    operands: Sequence[Operand],
    out: View | None,
    axis: int,
    transpose: Shape | None,
    formula: Formula | None,
    mode: str,
    has_window: bool,
    normalize: bool,
) -> Posed:
    frame = _Frame(operands[0], operands[1], "replica", axis, transpose)
    taps = frame.response.shape[-1]
    found = lag_range(frame.x.shape[-1], taps, mode)
    window = operands[2] if has_window else None
    if isinstance(window, Scalar) or (window is not None and window.shape != (taps,)):
        raise ArgumentError(
            f"the window has shape {getattr(window, 'shape', ())} and the replica has {taps} "
            f"samples; give a 1-D window of {taps}"
        )
    posed = frame.pose(operands, out, formula, len(found))
    assert isinstance(posed.problem, Filter)
    problem = replace(
        posed.problem,
        is_spectrum=False,
        circular=mode == "circular",
        first_lag=found.start,
        window=window,
        normalize=normalize,
    )
    return posed._replace(problem=problem, title=f"pulse_compress {mode!r}")


def pulse_compress(
    x: Any,
    replica: Any,
    *,
    axis: int = -1,
    mode: str = "aligned",
    window: Any = None,
    normalize: bool = False,
    transpose: Sequence[int] | None = None,
    out: Any = None,
    epilogue: Callable[[Any], Any] | None = None,
    route: str | None = None,
    device: str | None = None,
    progress: bool = False,
) -> Any:
    """The matched filter: at each lag, the sum over m of `x[lag + m] * conj(replica[m])`.

    `mode` chooses the lags; see `lags`. `window` is an array, or anything that
    `scipy.signal.get_window` takes, and weights the replica symmetrically. `normalize` then gives
    the replica unit energy. The other arguments are those of `fft_filter`.
    """
    axis = _integer(axis, "axis")
    weights = () if window is None else (windows.weights(window, replica, axis),)
    formula, operands = traced(epilogue, (x, replica, *weights))
    settings = (axis, _permutation(transpose), formula, mode, window is not None, bool(normalize))
    return run_on((pose_replica, route, *settings), operands, out, device, progress)


def with_mode(request: Request, mode: str) -> Request:
    """Of `pulse_compress`."""
    pose, route, axis, transpose, formula, _, has_window, normalize = request
    return pose, route, axis, transpose, formula, mode, has_window, normalize


def run_on(
    request: Any, operands: Sequence[Any], out: Any, device: str | None, progress: bool
) -> Any:
    if device is None:
        return run(request, operands, out)
    from blasify.operations import streaming

    return outside_graph(streaming.run, request, operands, out, device, progress)
