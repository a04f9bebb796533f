"""Dask arrays: the request becomes a blockwise layer, whose tasks run it on NumPy or CuPy chunks.

Axes have labels, as in einsum. A task holds the request and the numbers, and no user function.
"""

import itertools
import math
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, TypeAlias

import dask.array as da
import numpy as np

from blasify import arrays
from blasify.arrays.iq import IQ
from blasify.errors import ArgumentError, ArgumentTypeError
from blasify.frameworks import requests
from blasify.operations import contraction, dispatch, filtering, recipes
from blasify.operations.adapters import Run, changed, is_lazy, is_number, raw
from blasify.operations.request import Request
from blasify.problems import dtypes, subscripts
from blasify.problems.dtypes import DType
from blasify.problems.problem import Filter

Labels: TypeAlias = list[Hashable]
Chunks: TypeAlias = tuple[int, ...]


def run(plain: Run, request: Request, operands: Sequence[Any], out: Any, device: Any = None) -> Any:
    if out is not None:
        raise ArgumentTypeError(
            "out cannot be used with Dask arrays, whose result is lazy; use the result, or write "
            "it somewhere with dask.array.store"
        )
    name = requests.name_of(request)
    if name is None or plain != dispatch.run:
        raise ArgumentTypeError(
            "only einsum, leaky_contract, the filters and the elementwise operations take Dask "
            "arrays, and not through a plan; call those, or pass this to dask.array.map_blocks"
        )
    operands = [changed(operand, _lazy) for operand in operands]
    operands = [IQ(x.raw.rechunk({-1: 2}), x.swap) if isinstance(x, IQ) else x for x in operands]
    problem = requests.posed(request, operands).problem
    if isinstance(problem, Filter):
        return _filter(request, operands, problem, device)
    if name == "elementwise":
        output: Labels = list(range(problem.out.rank))
        labels = [_trailing(operand, output) for operand in operands]
        return _mapped(request, *_aligned(operands, labels), output, problem.out.dtype)
    if name == "leaky_contract":
        request = contraction.leaky_as_einsum(request[1])
    return _einsum(request, operands, problem.out.dtype)


def _lazy(operand: Any) -> Any:
    if is_lazy(operand):
        if any(math.isnan(extent) for extent in operand.shape):
            raise ArgumentError(
                f"a Dask array has shape {operand.shape}, and every size must be known; call its "
                "compute_chunk_sizes() first"
            )
        _check_chunk(operand._meta)
        return operand
    operand = arrays.addressable(operand)
    if is_number(operand):
        return operand
    _check_chunk(operand)
    is_host_number = isinstance(operand, np.ndarray) and operand.ndim == 0
    return operand[()] if is_host_number else da.from_array(operand, chunks=-1, asarray=False)


def _check_chunk(chunk: Any) -> None:
    kind = arrays.kind_of_type(type(chunk))
    is_known = kind is not None and kind.name in ("NumPy", "CuPy")
    if isinstance(chunk, np.ma.MaskedArray) or not (is_known or is_number(chunk)):
        raise ArgumentTypeError(
            f"a chunk is a {type(chunk).__name__}; with Dask, chunks and other arrays must be "
            "plain NumPy or CuPy arrays, so convert them first"
        )


def _trailing(operand: Any, output: Labels) -> Labels:
    """The labels of an operand that broadcasts to the output."""
    return output[len(output) - getattr(operand, "ndim", 0) :]


def _aligned(
    operands: Sequence[Any], labels: Sequence[Labels]
) -> tuple[list[Any], list[Labels], dict[Hashable, Chunks]]:
    """Operands cut alike along each label, their labels with one for I and Q, and those cuts."""
    labels = [
        [*own, "pair"] if isinstance(x, IQ) else own
        for x, own in zip(operands, labels, strict=True)
    ]
    edges: dict[Hashable, set[int]] = {}
    for x, own in zip(map(raw, operands), labels, strict=True):
        for label, cuts in zip(own, getattr(x, "chunks", ()), strict=True):
            ends = edges.setdefault(label, set())
            if sum(cuts) != 1:  # else it broadcasts
                ends.update(itertools.accumulate(cuts))
    chunks = {
        label: tuple(np.diff(sorted({0, *ends})).tolist() or [0 if ends else 1])
        for label, ends in edges.items()
    }

    def cut(own: Labels, x: Any) -> Any:
        pairs = zip(own, getattr(x, "shape", ()), strict=True)
        return x.rechunk(tuple((1,) if n == 1 else chunks[a] for a, n in pairs)) if own else x

    operands = [changed(x, partial(cut, own)) for x, own in zip(operands, labels, strict=True)]
    return operands, labels, chunks


def _task(request: Request, forms: list[Any], spare: int, device: Any, *chunks: Any) -> Any:
    """Each form is ("number", its value), ("iq", swap) or ("array", None)."""
    pieces = iter(chunks)
    operands = [
        value if form == "number" else IQ(next(pieces), value) if form == "iq" else next(pieces)
        for form, value in forms
    ]
    placed = recipes.with_windows_placed(request, operands)
    result = filtering.run_on(request, placed, None, device, False)
    return result[(..., *[None] * spare)] if spare else result


def _mapped(
    request: Request,
    operands: Sequence[Any],
    labels: Sequence[Labels],
    chunks: dict[Hashable, Chunks],
    output: Labels,
    dtype: DType,
    partial_labels: Sequence[Hashable] = (),
    device: Any = None,
) -> Any:
    """One task for each block. `partial_labels` become last axes, with an entry for each chunk."""
    forms = [
        ("iq", x.swap) if isinstance(x, IQ) else ("array", None) if is_lazy(x) else ("number", x)
        for x in operands
    ]
    terms = [(raw(x), tuple(map(str, own))) for x, own in zip(operands, labels, strict=True)]
    terms = [term for term in terms if is_lazy(term[0])]
    cuts = {str(label): chunks[label] for label in output}
    cuts |= {str(label): (1,) * len(chunks[label]) for label in partial_labels}
    metas = [array._meta for array, _ in terms]
    like = next((m for m in metas if not isinstance(m, np.ndarray | np.generic)), np.empty(0))
    return da.blockwise(
        partial(_task, request, forms, len(partial_labels), device),
        tuple(cuts),
        *(part for term in terms for part in term),
        adjust_chunks=cuts,
        align_arrays=False,
        concatenate=True,  # the other labels have one chunk each
        meta=np.empty_like(like, dtype, shape=(0,) * len(cuts)),
        token=requests.name_of(request),
    )


def _einsum(request: Request, operands: list[Any], dtype: DType) -> Any:
    pose, route, text, count, formula, precision = request
    factors = operands[:count]
    indexing = subscripts.parse(text, [getattr(factor, "shape", ()) for factor in factors])
    output: Labels = list(indexing.output)
    summed = indexing.labels[len(output) :]
    labels: list[Labels] = [list(own) for own in indexing.operands]
    labels += [_trailing(operand, output) for operand in operands[count:]]
    cut, labels, chunks = _aligned(operands, labels)
    if all(len(chunks[label]) == 1 for label in summed):
        whole = _mapped(request, cut, labels, chunks, output, dtype, summed)
        return whole[(..., *[0] * len(summed))] if summed else whole

    # Partial sums stay in the type that a whole sum has, so that a half type rounds only once.
    bare = (pose, route, text, count, None, precision)
    wide = dtypes.widened(requests.posed(bare, factors).problem.out.dtype)
    widening = (pose, route, text, count, (("value",), ("astype", 0, wide)), precision)
    parts = _mapped(widening, cut[:count], labels[:count], chunks, output, wide, summed)
    axes = tuple(range(len(output), parts.ndim))
    total = parts.any(axes) if wide == dtypes.BOOL else parts.sum(axes, dtype=wide)
    if formula is None and wide == dtype:
        return total
    formula = formula or (("value",),)
    finish = (pose, None, "...", 1, (*formula, ("astype", len(formula) - 1, dtype)), "highest")
    rest = [total, *[0] * (count - 1), *cut[count:]]  # the epilogue knows operands by number
    return _mapped(finish, *_aligned(rest, [_trailing(x, output) for x in rest]), output, dtype)


def _filter(request: Request, operands: list[Any], work: Filter, device: Any) -> Any:
    x, response, *others = operands
    rank, count = x.ndim, work.out.shape[-1]
    axis = request[2] % rank
    output: Labels = [a % rank for a in request[3] or range(rank)]
    taps_axis = axis if response.ndim > 1 else 0
    operands[1] = changed(response, lambda array: array.rechunk({taps_axis: -1}))
    lengths: Chunks = (count,)
    if len(raw(x).chunks[axis]) > 1:
        if work.is_spectrum or count < 2 * work.response.shape[-1]:
            operands[0] = changed(x, partial(_whole_lines, axis=axis, rank=rank))
        else:
            lengths = _output_chunks(raw(x).chunks[axis], count, work.response.shape[-1])
            operands[0] = changed(x, partial(_overlapped, axis=axis, work=work, lengths=lengths))
            request = filtering.with_mode(request, "valid")

    def along(label: str, own_rank: int) -> Labels:
        return [label if a == axis or own_rank == 1 else a for a in range(own_rank)]

    labels = [along("sample", rank), along("tap", response.ndim)]
    labels += [_trailing(operand, output) for operand in others]
    if work.is_spectrum or work.window is not None:  # the scale, or the window
        labels[2] = [("whole", a) for a in range(getattr(others[0], "ndim", 0))]
        operands[2] = changed(others[0], lambda a: a.rechunk(-1) if is_lazy(a) else a)
    operands, labels, chunks = _aligned(operands, labels)
    for number, own in enumerate(labels):
        if axis in own and operands[number].shape[own.index(axis)] == count:  # in the epilogue
            recut = partial(da.rechunk, chunks={own.index(axis): lengths})
            operands[number] = changed(operands[number], recut)
    labels[0][axis], chunks[axis] = axis, lengths
    return _mapped(request, operands, labels, chunks, output, work.out.dtype, device=device)


def _whole_lines(array: Any, axis: int, rank: int) -> Any:
    """A transform needs all of a line, so the other axes are cut finer to make up for it."""
    limit = max(math.prod(array.chunksize), array.shape[axis] * 2) * array.dtype.itemsize
    cuts = ["auto" if a < rank and a != axis and array.size else -1 for a in range(array.ndim)]
    return array.rechunk(tuple(cuts), block_size_limit=limit)


def _output_chunks(samples: Chunks, count: int, taps: int) -> Chunks:
    """The signal's own cuts, without those that would leave a chunk shorter than the replica."""
    edges = [0]
    for edge in np.cumsum(samples[:-1]).tolist():
        if edges[-1] + taps <= edge <= count - taps:
            edges.append(edge)
    return tuple(np.diff([*edges, count]).tolist())


def _overlapped(array: Any, axis: int, work: Filter, lengths: Chunks) -> Any:
    """Chunks that hold just the samples which mode="valid" turns into `lengths` outputs."""
    reach = work.response.shape[-1] - 1
    after = work.first_lag + sum(lengths) + reach - work.length

    def margin(extent: int) -> Any:
        if work.circular:
            return array[(*[slice(None)] * axis, slice(extent))]
        shape, cuts = list(array.shape), list(array.chunks)
        shape[axis], cuts[axis] = extent, (extent,)
        return da.zeros_like(array, shape=tuple(shape), chunks=tuple(cuts))

    parts = [margin(-work.first_lag)] if work.first_lag else []
    parts += [array, margin(after)] if after else [array]
    padded = da.concatenate(parts, axis).rechunk({axis: (*lengths[:-1], lengths[-1] + reach)})
    depth = dict.fromkeys(range(array.ndim), 0) | {axis: (0, reach)}
    return da.overlap.overlap(padded, depth, "none", allow_rechunk=False) if reach else padded
