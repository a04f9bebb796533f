"""Syrk, Mirror and Split through NumPy, and Trsm through SciPy's BLAS."""

import numpy as np

from blasify.backends.cpu import expressions
from blasify.backends.cpu.memory import Memory
from blasify.errors import BlasifyError
from blasify.problems import dtypes
from blasify.problems.layout import View
from blasify.steps.products import Matrix, Mirror, Split, Syrk, Trsm


def run_syrk(step: Syrk, memory: Memory) -> None:
    a = memory.array(step.a.view(step.batch, step.n, step.k))
    c = memory.array(step.c.view(step.batch, step.n, step.n))
    product = a @ (a.mT.conj() if step.hermitian else a.mT)
    product = product.conj() if step.hermitian and step.a.transposed else product
    np.copyto(c, product, where=np.tri(step.n, dtype=bool))


def run_mirror(step: Mirror, memory: Memory) -> None:
    data = memory.array(step.data)
    turned = data.mT.conj() if step.hermitian else data.mT
    np.copyto(data, turned, where=~np.tri(data.shape[1], dtype=bool))
    if step.conjugates:
        np.conjugate(data, out=data)
    if step.hermitian:
        np.einsum("bii->bi", data).imag = 0


def _stored(matrix: Matrix, rows: int, columns: int) -> View:
    start = matrix.start
    if matrix.ld < rows or (matrix.operation == "C" and not matrix.transposed):
        raise BlasifyError(f"cuBLAS would refuse {matrix}")
    return start.with_layout((*start.shape, rows, columns), (*start.strides, 1, matrix.ld))


def run_trsm(step: Trsm, memory: Memory) -> None:
    from scipy.linalg import get_blas_funcs

    order = step.n if step.right else step.m
    a = memory.array(_stored(step.a, order, order))
    b = memory.array(_stored(step.b, step.m, step.n))
    for pointers, matrices in zip(step.pointers or (), (a, b), strict=False):
        wanted = [matrices[index].ctypes.data for index in np.ndindex(b.shape[:-2])]
        if memory.array(pointers).ravel().tolist() != wanted:
            raise BlasifyError(f"cuBLAS would follow the wrong addresses in {step}")
    trsm = get_blas_funcs("trsm", dtype=b.dtype)
    flags = step.right, step.lower, "NTC".index(step.a.operation), step.unit_diagonal
    for index in np.ndindex(b.shape[:-2]):
        b[index] = trsm(1, a[index].view(b.dtype), b[index], *flags)


def run_split(step: Split, memory: Memory) -> None:
    values = expressions.loaded(memory.array(step.source)).astype(step.dtype)
    (batch, rows, _), parts = values.shape, memory.array(step.parts)
    rest = np.ascontiguousarray(values.conj() if step.doubles_rows else values).view(np.float32)
    memory.array(step.flags)[~(np.abs(rest) <= step.limit).all(2)] = True
    if step.doubles_rows:
        second = np.stack([values.imag, values.real], -1).reshape(rest.shape)
        rest = np.stack([rest, second], 2).reshape(batch, 2 * rows, -1)
    _, chunks, _, height, terms = parts.shape
    margins = (0, 0), (0, height - rest.shape[1]), (0, chunks * terms - rest.shape[2])
    rest = np.pad(rest * np.float32(Split.SCALE), margins).reshape(batch, height, chunks, terms)
    for part in range(3):
        rounded = rest.astype(dtypes.BFLOAT16)
        parts[:, :, np.equal(step.order, part)] = rounded.swapaxes(1, 2)[:, :, None]
        rest -= rounded.astype(np.float32)
