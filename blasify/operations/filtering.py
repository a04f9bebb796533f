"""`fft_filter` and `pulse_compress`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blasify.errors import ArgumentError
from blasify.operations import windows
from blasify.operations.adapters import outside_graph
from blasify.operations.dispatch import run
from blasify.operations.frame import Frame, integer, permutation, precision
from blasify.operations.request import Operand, Posed, Request, traced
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
    found = lag_range(integer(length, "length"), integer(replica_length, "replica_length"), mode)
    return np.arange(found.start, found.stop, dtype=np.int64)


class _FilterFrame(Frame):
    """The checked axes of a filter call, and its response."""

    def __init__(
        self, x: Operand, response: Operand, name: str, axis: int, transpose: Shape | None
    ) -> None:
        super().__init__(x, (axis,), transpose)
        x, (self.axis,) = self.given, self.axes
        if not isinstance(response, View) or response.rank not in (1, x.rank):
            raise ArgumentError(
                f"the {name} has shape {getattr(response, 'shape', ())} and x has shape {x.shape}; "
                f"it must have 1 axis or {x.rank}, so add axes of size 1"
            )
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
        self.dtype = dtypes.promote([precision(x.dtype), precision(response.dtype)])

    def pose(
        self, operands: Sequence[Operand], out: View | None, formula: Formula | None, count: int
    ) -> Posed:
        """The filter by a spectrum, with `count` outputs on each line."""
        epilogue, out, shape = self.result(operands, out, formula, (*self.batch, count), self.dtype)
        problem = Filter(self.x, self.response, self.dtype, epilogue.expression, out)
        return Posed(problem, "", epilogue.bounds, shape)


def pose_spectrum(
    operands: Sequence[Operand],
    out: View | None,
    axis: int,
    transpose: Shape | None,
    formula: Formula | None,
) -> Posed:
    x, spectrum, scale = operands[:3]
    frame = _FilterFrame(x, spectrum, "spectrum", axis, transpose)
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
    assert isinstance(problem, Filter)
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
    request = (pose_spectrum, route, integer(axis, "axis"), permutation(transpose), formula)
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
    frame = _FilterFrame(operands[0], operands[1], "replica", axis, transpose)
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

    `mode` chooses the lags; see `lags`. `window` weights the replica. It is an array, a function
    of the length, or anything that `scipy.signal.get_window` takes, made symmetric. `normalize`
    then gives the replica unit energy. The other arguments are those of `fft_filter`.
    """
    axis = integer(axis, "axis")
    weights = () if window is None else (windows.weights(window, replica, axis),)
    formula, operands = traced(epilogue, (x, replica, *weights))
    settings = (axis, permutation(transpose), formula, mode, window is not None, bool(normalize))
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
