"""`fft`, `ifft`, `rfft` and `irfft`."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from blasify.errors import ArgumentError, ArgumentTypeError
from blasify.operations import windows
from blasify.operations.dispatch import run
from blasify.operations.frame import Frame, integer, permutation, precision
from blasify.operations.request import Operand, Posed, traced
from blasify.problems import dtypes
from blasify.problems.expression import Builder, Expression, Node
from blasify.problems.formula import Formula
from blasify.problems.layout import Shape, View
from blasify.problems.transform import Transform

# The power of the number of points by which each norm divides the forward transform.
NORMS = {"backward": 0.0, "ortho": 0.5, "forward": 1.0}

Lengths: TypeAlias = int | Sequence[int | None] | None


def pose_transform(
    operands: Sequence[Operand],
    out: View | None,
    axes: Shape,
    transpose: Shape | None,
    formula: Formula | None,
    name: str,
    n: tuple[int | None, ...],
    norm: str,
    shift: bool,
    window_count: int,
) -> Posed:
    """The operands are x, the windows, and the epilogue's. `name` is the operation's.

    `n` has an entry for each of `axes`. There is a window for each too, or one for all, or none.
    """
    frame = Frame(operands[0], axes, transpose)
    inverse, real = name[0] == "i", "r" in name
    x, dtype = frame.given.transpose(frame.order), precision(frame.given.dtype)
    if name == "rfft" and dtypes.kind(x.dtype) == "c":
        raise ArgumentTypeError(
            f"x is {dtypes.name(x.dtype)} and rfft takes real samples; use fft, or pass x.real"
        )
    batch = x.shape[: -len(axes)]
    kept, lengths, counts, starts = list(map(range, batch)), [], [], []
    for number, (axis, size) in enumerate(zip(axes, x.shape[len(batch) :], strict=True)):
        is_half = real and number == len(axes) - 1
        length = n[number] or (2 * (size - 1) if is_half and inverse else size)
        if length < 1:
            raise ArgumentError(
                f"axis {axis} of x has {size} elements, which gives {name} no points; give n"
            )
        half = length // 2 + 1 if is_half else length
        taken, is_centred = min(size, half if inverse else length), shift and not is_half
        first = size // 2 - taken // 2 if is_centred and inverse else 0
        kept.append(range(first, first + taken))
        lengths.append(length)
        counts.append(length if inverse else half)
        starts.append(-((taken if inverse else length) // 2) if is_centred else 0)
    x = x.cut(tuple(kept))
    weights = _weights(operands[1 : 1 + window_count], x, len(axes), name)
    value = dtypes.real_part(dtype) if name == "irfft" else dtype
    epilogue, out, shape = frame.result(operands, out, formula, (*batch, *counts), value)
    problem = Transform(
        x,
        tuple(lengths),
        dtype,
        _without_roots(epilogue.expression),
        out,
        inverse,
        real,
        scale=math.pow(math.prod(lengths), NORMS[norm] - 1 if inverse else -NORMS[norm]),
        windows=weights,
        x_starts=tuple(starts) if inverse else (),
        out_starts=() if inverse else tuple(starts),
    )
    return Posed(problem, name, epilogue.bounds, shape)


def _without_roots(expression: Expression) -> Expression:
    """`abs(z) ** 2` is a sum of two squares. A careful root costs a third of what the FFT does."""
    builder, nodes = Builder(expression.ftz), expression.nodes
    places: list[int] = []
    for node in nodes:
        inner = nodes[node.arguments[0]] if node.operator == "square" else node
        is_power = node.operator == "square" and inner.operator == "absolute"
        if is_power and nodes[inner.arguments[0]].dtype.kind == "c":
            z, dtype = (places[inner.arguments[0]],), node.dtype
            real, imag = (builder.add(Node(part, dtype, z)) for part in ("real", "imag"))
            square = builder.apply("square", dtype, imag)
            places.append(builder.apply("fma", dtype, real, real, square))
        else:
            arguments = tuple(places[argument] for argument in node.arguments)
            places.append(builder.add(node._replace(arguments=arguments)))
    return builder.finish(places[-1])


def _weights(given: Sequence[Operand], x: View, rank: int, name: str) -> tuple[View, ...]:
    """The windows, checked, with the shape of `x`."""
    found = []
    for number, window in enumerate(given):
        after = rank - 1 - number if len(given) > 1 else 0
        wanted = x.shape[x.rank - rank :] if len(given) == 1 else (x.shape[-1 - after],)
        if (
            not isinstance(window, View)
            or window.rank != len(wanted)
            or any(
                own != size and (own != 1 or window.rank == 1)
                for own, size in zip(window.shape, wanted, strict=True)
            )
        ):
            raise ArgumentError(
                f"the window has shape {getattr(window, 'shape', ())} and {name} takes {wanted} "
                "elements of x, before any padding; give a window of that shape, or its name"
            )
        if name == "rfft" and dtypes.kind(window.dtype) == "c":
            raise ArgumentTypeError(
                f"the window is {dtypes.name(window.dtype)} and rfft takes real samples; use fft"
            )
        found.append(window.extended((1,) * after).broadcast(x.shape))
    return tuple(found)


def _lengths(n: Any, axes: Shape) -> tuple[int | None, ...]:
    """As in `scipy.fft.fftn`, -1 in a tuple is the default for its axis."""
    if n is None:
        return (None,) * len(axes)
    if isinstance(n, (tuple, list)):
        given = [-1 if each is None else integer(each, "a length in n") for each in n]
        lengths = tuple([None if each == -1 else each for each in given])
    else:
        lengths = (integer(n, "n"),)
    if len(lengths) != len(axes):
        raise ArgumentError(f"n={n} and axis={axes} differ in number; give a length for each axis")
    if any(length is not None and length < 1 for length in lengths):
        raise ArgumentError(f"n={n} gives no points; a length must be 1 or more")
    return lengths


def _transform(
    name: str,
    x: Any,
    n: Any,
    axis: Any,
    norm: Any,
    window: Any,
    shift: Any,
    transpose: Any,
    out: Any,
    epilogue: Any,
    route: str | None,
) -> Any:
    is_many = isinstance(axis, (tuple, list, range))
    axes = tuple([integer(a, "an axis") for a in axis]) if is_many else (integer(axis, "axis"),)
    lengths = _lengths(n, axes)
    if norm is None:
        norm = "backward"
    elif not isinstance(norm, str) or norm not in NORMS:
        raise ArgumentError(f"norm={norm!r} is unknown; use one of {', '.join(map(repr, NORMS))}")
    if not isinstance(shift, (int, np.bool_)):
        raise ArgumentTypeError(f"shift is {shift!r}; it is True or False, for all of `axis`")
    weights = []
    if windows.is_name(window) or callable(window):
        for number, (each, most) in enumerate(zip(axes, lengths, strict=True)):
            is_half = name == "irfft" and number == len(axes) - 1
            limit = most // 2 + 1 if most and is_half else most
            weights.append(windows.weights(window, x, each, limit))
    elif window is not None:
        weights.append(windows.weights(window, x, 0))
    formula, operands = traced(epilogue, (x, *weights), "spectrum")
    settings = axes, permutation(transpose), formula, name, lengths, norm, bool(shift), len(weights)
    return run((pose_transform, route, *settings), operands, out)


def fft(
    x: Any,
    n: Lengths = None,
    axis: int | Sequence[int] = -1,
    norm: str | None = None,
    *,
    window: Any = None,
    shift: bool = False,
    transpose: Sequence[int] | None = None,
    out: Any = None,
    epilogue: Callable[[Any], Any] | None = None,
    route: str | None = None,
) -> Any:
    """`epilogue(scipy.fft.fft(x * window, n, axis, norm).transpose(transpose))`.

    With a tuple for `axis`, and for any `n`, it is `fftn`. `window` is as in `pulse_compress`, and
    weights the samples that `n` keeps, before any padding. `shift` applies `fftshift` to the
    result. `route` is "cufft", "fused" or None.
    """
    return _transform("fft", x, n, axis, norm, window, shift, transpose, out, epilogue, route)


def ifft(
    x: Any,
    n: Lengths = None,
    axis: int | Sequence[int] = -1,
    norm: str | None = None,
    *,
    window: Any = None,
    shift: bool = False,
    transpose: Sequence[int] | None = None,
    out: Any = None,
    epilogue: Callable[[Any], Any] | None = None,
    route: str | None = None,
) -> Any:
    """The inverse of `fft`. `window` weights `x` too, and `shift` says that `x` is centred."""
    return _transform("ifft", x, n, axis, norm, window, shift, transpose, out, epilogue, route)


def rfft(
    x: Any,
    n: Lengths = None,
    axis: int | Sequence[int] = -1,
    norm: str | None = None,
    *,
    window: Any = None,
    shift: bool = False,
    transpose: Sequence[int] | None = None,
    out: Any = None,
    epilogue: Callable[[Any], Any] | None = None,
    route: str | None = None,
) -> Any:
    """`fft` of real samples, with `n // 2 + 1` frequencies on the last of `axis`, never shifted."""
    return _transform("rfft", x, n, axis, norm, window, shift, transpose, out, epilogue, route)


def irfft(
    x: Any,
    n: Lengths = None,
    axis: int | Sequence[int] = -1,
    norm: str | None = None,
    *,
    window: Any = None,
    shift: bool = False,
    transpose: Sequence[int] | None = None,
    out: Any = None,
    epilogue: Callable[[Any], Any] | None = None,
    route: str | None = None,
) -> Any:
    """The inverse of `rfft`. By default it gives `2 * (m - 1)` samples from `m` frequencies."""
    return _transform("irfft", x, n, axis, norm, window, shift, transpose, out, epilogue, route)
