"""Gemm through `numpy.matmul`, and Reduce and Product through `numpy.einsum`."""

from dataclasses import replace
from operator import methodcaller
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blasify.backends.cpu import expressions
from blasify.backends.cpu.memory import Memory
from blasify.errors import BlasifyError
from blasify.problems import dtypes
from blasify.problems.layout import View, block_shape, blocks, ceil_div
from blasify.problems.problem import Contraction
from blasify.steps.products import Gemm, Matrix, Product, Reduce, accumulator

_BLOCK_OUTPUTS = 1 << 16


def run_gemm(step: Gemm, memory: Memory) -> None:
    views = (
        _matrices(step, 0, step.a, step.m, step.k),
        _matrices(step, 1, step.b, step.k, step.n),
        _matrices(step, 2, step.c, step.m, step.n),
    )
    _check(step, views[2])
    a, b, c = map(memory.array, views)
    wide = accumulator(step.dtype)
    if a.dtype == b.dtype == wide and (step.has_epilogue, step.alpha, step.beta) == (False, 1, 0):
        np.matmul(b.mT, a.mT, out=c.mT)
        return
    exact = dtypes.FLOAT64 if step.dtype == dtypes.INT8 else wide  # which has a BLAS
    a, b = (_values(view.compact(), memory).astype(exact, copy=False) for view in views[:2])
    result = b.mT @ a.mT
    if step.alpha != 1:
        result *= step.alpha
    if step.beta:
        result = result + step.beta * c.mT
    if step.bias is not None:
        result = result + memory.array(replace(step.bias, shape=(step.m,), strides=(1,)))
    if step.addend is not None:
        layout = {"shape": views[2].shape, "strides": views[2].strides}
        result = result + memory.array(replace(step.addend, **layout)).mT  # type: ignore[arg-type]
    c.mT[...] = result


def _values(view: View, memory: Memory) -> NDArray[Any]:
    return expressions.loaded(memory.array(view))


def _matrices(step: Gemm, number: int, matrix: Matrix, rows: int, columns: int) -> View:
    """[loops..., batch, rows, columns], as cuBLAS would address them."""
    if matrix.ld < max(1, columns if matrix.transposed else rows):
        raise BlasifyError(f"cuBLAS would refuse the leading dimension {matrix.ld} in {step}")
    inner = (matrix.ld, 1) if matrix.transposed else (1, matrix.ld)
    shape = (*(loop.extent for loop in step.loops), step.batch, rows, columns)
    strides = (*(loop.strides[number] for loop in step.loops), matrix.batch_stride, *inner)
    return replace(matrix.start, shape=shape, strides=strides)


def _check(step: Gemm, c: View) -> None:
    rules = {
        "the type": step.dtype in (*dtypes.INEXACT, dtypes.INT8)
        and all(dtypes.unconjugated(x.start.dtype) == step.dtype for x in (step.a, step.b)),
        "the result's type": c.dtype in {step.dtype, accumulator(step.dtype)} - {dtypes.INT8},
        "a bare conjugate": all(x.transposed or x.operation == "N" for x in (step.a, step.b)),
        "this integer layout": step.dtype != dtypes.INT8 or _suits_integers(step),
        "an empty size": min(step.m, step.n, step.k, step.batch) > 0,
        "a transposed result": not step.c.transposed,
        "a negative batch stride": min(x.batch_stride for x in (step.a, step.b, step.c)) >= 0,
        "overlapping results": c.nbytes == c.size * c.dtype.itemsize,
        "a complex bias": step.bias is None or step.dtype.kind != "c",
    }
    for what, holds in rules.items():
        if not holds:
            raise BlasifyError(f"cuBLAS would refuse {what} in {step}")


def _suits_integers(step: Gemm) -> bool:
    sizes = [step.m, step.k]
    for matrix in step.a, step.b, step.c:
        sizes += matrix.ld, matrix.batch_stride, matrix.start.residue
    return step.a.transposed and not step.b.transposed and not any(size % 4 for size in sizes)


def run_product(step: Product, memory: Memory) -> None:
    if not step.flags:
        _contract(step.work, memory)
    elif (flagged := np.logical_or(*map(memory.array, step.flags))).any():
        kept = (out := memory.array(step.work.out))[~flagged]
        _contract(step.work, memory)
        out[~flagged] = kept


def run_reduce(step: Reduce, memory: Memory) -> None:
    work = step.work
    if step.splits == 1:
        _contract(work, memory)
        return
    # The parts add up to the same sum as the GPU's, though they need not be the same parts.
    block = block_shape(work.factors, work.summed, ceil_div(work.depth, step.splits))
    out = replace(
        work.out,
        shape=(step.splits, *work.out.shape),
        strides=(step.split_stride, *work.out.strides),
    )
    parts = memory.array(out)
    parts[...] = 0
    for number, part in enumerate(blocks(work.shape, block)):
        factors = [factor.cut(part) for factor in work.factors]
        parts[number % step.splits] += _sums(work, factors, memory)


def _contract(work: Contraction, memory: Memory) -> None:
    largest = max(work.factors, key=lambda factor: factor.nbytes)
    block = block_shape([largest], work.kept, _BLOCK_OUTPUTS)
    for part in blocks(work.out.shape, block[: work.out.rank]):
        sums = _sums(work, [factor.cut(part) for factor in work.factors], memory)
        epilogue = work.expression.with_views(methodcaller("cut", part))
        expressions.store(epilogue, sums, work.out.cut(part), memory)


def _sums(work: Contraction, factors: list[View], memory: Memory) -> NDArray[Any]:
    labels = list(range(len(work.shape)))
    arguments: list[Any] = []
    for factor in factors:
        array = memory.array(factor)
        if factor.dtype.names:
            array = np.broadcast_to(expressions.loaded(memory.array(factor.compact())), array.shape)
        arguments += [array, labels]
    wide = dtypes.widened(work.dtype)
    return np.asarray(np.einsum(*arguments, list(work.kept), dtype=wide, casting="unsafe"))
