"""Dask arrays: each operation cuts its operands so that every block is a call of its own."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np

from blasify import arrays
from blasify.arrays.iq import IQ
from blasify.errors import ArgumentError, ArgumentTypeError
from blasify.frameworks import dask_signals, requests
from blasify.frameworks.dask_blocks import Labels, aligned, mapped, trailing
from blasify.operations import contraction, dispatch
from blasify.operations.adapters import Run, changed, is_lazy, is_number, lazily_conjugated
from blasify.operations.request import Request
from blasify.problems import dtypes, subscripts
from blasify.problems.dtypes import DType
from blasify.problems.problem import Filter


def run(plain: Run, request: Request, operands: Sequence[Any], out: Any, device: Any = None) -> Any:
    if out is not None:
        raise ArgumentTypeError(
            "out cannot be used with Dask arrays, whose result is lazy; use the result, or write "
            "it somewhere with dask.array.store"
        )
    name = requests.name_of(request)
    if name is None or plain != dispatch.run:
        raise ArgumentTypeError(
            "fused and plans take no Dask arrays; call another operation, or pass this to "
            "dask.array.map_blocks"
        )
    operands = [lazily_conjugated(changed(operand, _lazy)) for operand in operands]
    operands = [
        replace(x, raw=x.raw.rechunk({-1: 2})) if isinstance(x, IQ) else x for x in operands
    ]
    posed = requests.posed(request, operands)
    problem = posed.problem
    if isinstance(problem, Filter):
        return dask_signals.filtered(request, operands, problem, device)
    if name == "fft":
        return dask_signals.transformed(request, operands, posed)
    if name == "correlate":
        return dask_signals.correlated(request, operands, problem.out.dtype)
    if name == "solve_triangular":
        return _triangular(request, operands, problem.out.dtype)
    if name == "elementwise":
        output: Labels = list(range(problem.out.rank))
        labels = [trailing(operand, output) for operand in operands]
        return mapped(request, *aligned(operands, labels), output, problem.out.dtype)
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


def _einsum(request: Request, operands: list[Any], dtype: DType) -> Any:
    pose, _, text, count, formula, *_ = request
    factors = operands[:count]
    indexing = subscripts.parse(text, [getattr(factor, "shape", ()) for factor in factors])
    output: Labels = list(indexing.output)
    summed = indexing.labels[len(output) :]
    labels: list[Labels] = [list(own) for own in indexing.operands]
    labels += [trailing(operand, output) for operand in operands[count:]]
    cut, labels, chunks = aligned(operands, labels)
    if all(len(chunks[label]) == 1 for label in summed):
        whole = mapped(request, cut, labels, chunks, output, dtype, summed)
        return whole[(..., *[0] * len(summed))] if summed else whole

    # Partial sums stay in the type that a whole sum has, so that a half type rounds only once.
    bare = contraction.with_epilogue(request, None)
    wide = dtypes.widened(requests.posed(bare, factors).problem.out.dtype)
    widening = contraction.with_epilogue(request, (("value",), ("astype", 0, wide)))
    parts = mapped(widening, cut[:count], labels[:count], chunks, output, wide, summed)
    axes = tuple(range(len(output), parts.ndim))
    total = parts.any(axes) if wide == dtypes.BOOL else parts.sum(axes, dtype=wide)
    if formula is None and wide == dtype:
        return total
    formula = formula or (("value",),)
    finish = (pose, None, "...", 1, (*formula, ("astype", len(formula) - 1, dtype)), "highest")
    rest = [total, *[0] * (count - 1), *cut[count:]]  # the epilogue knows operands by number
    return mapped(finish, *aligned(rest, [trailing(x, output) for x in rest]), output, dtype)


def _triangular(request: Request, operands: list[Any], dtype: DType) -> Any:
    """A task has whole triangles, and some of the right-hand sides."""
    a, b = operands
    batch: Labels = list(range(max(a.ndim, b.ndim) - 2))
    sides: Labels = ["row", "side"] if b.ndim > 1 else ["row"]
    labels = [trailing(a, [*batch, "row", "column"]), trailing(b, [*batch, *sides])]
    operands = [
        dask_signals.whole(a, [a.ndim - 2, a.ndim - 1]),
        dask_signals.whole(b, [b.ndim - len(sides)]),
    ]
    return mapped(request, *aligned(operands, labels), [*batch, *sides], dtype)
