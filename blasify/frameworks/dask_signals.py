"""Filters and transforms of Dask arrays: on whole lines, or on chunks that overlap."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from blasify.frameworks.dask_blocks import Chunks, Labels, aligned, mapped, trailing
from blasify.operations import correlation, filtering, recipes
from blasify.operations.adapters import changed, raw
from blasify.operations.request import Posed, Request
from blasify.problems.dtypes import DType
from blasify.problems.problem import Filter


class _Reach(NamedTuple):
    """Along one axis: where the first output's taps start, and the outputs of each chunk."""

    first_lag: int
    taps: int
    lengths: Chunks


def filtered(request: Request, operands: list[Any], work: Filter, device: Any) -> Any:
    x, response, *others = operands
    rank, count, taps = x.ndim, work.out.shape[-1], work.response.shape[-1]
    axis = request[2] % rank
    output: Labels = [a % rank for a in request[3] or range(rank)]
    operands[1] = whole(response, [axis if response.ndim > 1 else 0])
    lengths: Chunks = (count,)
    if len(raw(x).chunks[axis]) == 1 or work.is_spectrum or count < 2 * taps:
        operands[0] = whole(x, [axis])
    else:
        lengths = _output_chunks(raw(x).chunks[axis], count, taps)
        operands[0] = _overlapped(x, {axis: _Reach(work.first_lag, taps, lengths)}, work.circular)
        request = filtering.with_mode(request, "valid")

    def along(label: str, own_rank: int) -> Labels:
        return [label if a == axis or own_rank == 1 else a for a in range(own_rank)]

    labels = [along("sample", rank), along("tap", response.ndim)]
    if work.is_spectrum or work.window is not None:  # the scale, or the window
        labels.append([("whole", a) for a in range(getattr(others[0], "ndim", 0))])
        operands[2] = whole(others[0], range(len(labels[2])))
    return _along(request, operands, labels, output, {axis: lengths}, work.out.dtype, device)


def transformed(request: Request, operands: list[Any], posed: Posed) -> Any:
    rank, shape = operands[0].ndim, posed.shape
    assert shape is not None
    axes = [axis % rank for axis in request[2]]
    output: Labels = [a % rank for a in request[3] or range(rank)]
    labels: list[Labels] = [[("sample", a) if a in axes else a for a in range(rank)]]
    operands[0] = whole(operands[0], axes)
    for number in recipes.window_numbers(request):
        labels.append([("window", number, a) for a in range(operands[number].ndim)])
        operands[number] = whole(operands[number], range(operands[number].ndim))
    lengths: dict[int, Chunks] = {axis: (shape[output.index(axis)],) for axis in axes}
    return _along(request, operands, labels, output, lengths, posed.problem.out.dtype)


def correlated(request: Request, operands: list[Any], dtype: DType) -> Any:
    (pose, route, mode, spare, formula), (x, weights) = request, operands[:2]
    axes, reaches = range(x.ndim - weights.ndim, x.ndim), {}
    for axis, taps in zip(axes, weights.shape, strict=True):
        first, count = correlation.lags_of(x.shape[axis], taps, mode)
        reaches[axis] = _Reach(first, taps, _output_chunks(raw(x).chunks[axis], count, taps))
    if math.prod(x.shape) and any(len(reach.lengths) > 1 for reach in reaches.values()):
        operands[0], request = (
            _overlapped(x, reaches, False),
            (pose, route, "valid", spare, formula),
        )
    else:
        operands[0] = whole(x, axes)
        reaches = {a: r._replace(lengths=(sum(r.lengths),)) for a, r in reaches.items()}
    operands[1] = whole(weights, range(weights.ndim))
    labels: list[Labels] = [[("sample", a) if a in axes else a for a in range(x.ndim)]]
    labels.append([("tap", a) for a in axes])
    lengths = {axis: reach.lengths for axis, reach in reaches.items()}
    return _along(request, operands, labels, list(range(x.ndim)), lengths, dtype)


def _along(
    request: Request,
    operands: list[Any],
    labels: list[Labels],
    output: Labels,
    lengths: dict[int, Chunks],
    dtype: DType,
    device: Any = None,
) -> Any:
    """Each chunk of x gives `lengths` outputs along some axes. `labels` lacks the epilogue's."""
    labels = [*labels, *(trailing(operand, output) for operand in operands[len(labels) :])]
    operands, labels, chunks = aligned(operands, labels)
    for axis, cuts in lengths.items():
        for number, own in enumerate(labels):
            if axis in own and operands[number].shape[own.index(axis)] == sum(cuts):
                recut = partial(da.rechunk, chunks={own.index(axis): cuts})
                operands[number] = changed(operands[number], recut)
        labels[0][axis], chunks[axis] = axis, cuts
    return mapped(request, operands, labels, chunks, output, dtype, device=device)


def whole(operand: Any, axes: Sequence[int]) -> Any:
    """Joins the chunks along `axes`, and cuts the others finer to make up for it."""
    array = raw(operand)
    if all(len(array.chunks[axis]) == 1 for axis in axes):
        return operand
    line = math.prod(array.shape[axis] for axis in axes)
    limit = max(math.prod(array.chunksize), line * 2) * array.dtype.itemsize
    is_free = [a < operand.ndim and a not in axes and array.size for a in range(array.ndim)]
    cuts = tuple("auto" if free else -1 for free in is_free)
    return changed(operand, partial(da.rechunk, chunks=cuts, block_size_limit=limit))


def _output_chunks(samples: Chunks, count: int, taps: int) -> Chunks:
    """The signal's own cuts, without those that would leave a chunk shorter than the filter."""
    edges = [0]
    for edge in np.cumsum(samples[:-1]).tolist():
        if edges[-1] + taps <= edge <= count - taps:
            edges.append(edge)
    return tuple(np.diff([*edges, count]).tolist())


def _overlapped(x: Any, reaches: dict[int, _Reach], circular: bool) -> Any:
    """Gives chunks that hold just the samples which mode="valid" turns into the outputs."""
    array = raw(x)
    for axis, (first_lag, taps, lengths) in reaches.items():
        before, after = -first_lag, first_lag + sum(lengths) + taps - 1 - array.shape[axis]
        parts = [_margin(array, axis, before, circular)] if before else []
        parts += [array, _margin(array, axis, after, circular)] if after else [array]
        array = da.concatenate(parts, axis).rechunk({axis: (*lengths[:-1], lengths[-1] + taps - 1)})
    depth: dict[int, Any] = dict.fromkeys(range(array.ndim), 0)
    depth |= {a: (0, r.taps - 1) for a, r in reaches.items() if r.taps > 1 < len(r.lengths)}
    if any(depth.values()):
        array = da.overlap.overlap(array, depth, "none", allow_rechunk=False)
    return changed(x, lambda _: array)


def _margin(array: Any, axis: int, extent: int, circular: bool) -> Any:
    if circular:
        return array[(*[slice(None)] * axis, slice(extent))]
    shape, cuts = list(array.shape), list(array.chunks)
    shape[axis], cuts[axis] = extent, (extent,)
    return da.zeros_like(array, shape=tuple(shape), chunks=tuple(cuts))
