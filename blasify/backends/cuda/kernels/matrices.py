"""Source and arguments for the kernels that go before and after a call of cuBLAS."""

import struct

from blasify.backends.cuda.kernels.source import Kernel, Source
from blasify.problems.expression import Expression
from blasify.problems.layout import VECTOR_BYTES, ceil_div
from blasify.steps.products import Mirror, Split

_THREADS, _TILE = 256, 32


def split_kernel(step: Split) -> Kernel:
    parts, vector = step.parts, VECTOR_BYTES // step.parts.dtype.itemsize
    source = Source(Expression.value(parts.dtype), parts, [step.source, step.flags])
    source.name_array("source", 1)
    along_terms = parts.strides[4] == 1
    outer, inner = (3, 4) if along_terms else (4, 3)
    vectors, lines = parts.shape[inner] // vector, parts.shape[outer]
    count = parts.shape[0] * parts.shape[1] * lines * vectors
    (limit,) = struct.unpack("I", struct.pack("f", step.limit))
    source.divisors(vectors=vectors, chunks=parts.shape[1], lines=lines)
    source.indices(chunk_terms=parts.shape[4])
    source.indices(count=count, rows=step.source.shape[1], terms=step.source.shape[2], limit=limit)
    batch, row, term = step.source.strides
    source.offsets(source_batch=batch, source_row=row, source_term=term)
    source.offsets(
        parts_batch=parts.strides[0], parts_chunk=parts.strides[1], parts_place=parts.strides[2]
    )
    source.offsets(parts_line=parts.strides[outer], flags_batch=step.flags.strides[0])
    source.define(
        THREADS=_THREADS,
        VECTOR=vector,
        ORDER=", ".join(map(str, step.order)),
        SCALE=f"{Split.SCALE}f",
        ALONG_TERMS=along_terms,
        IS_COMPLEX=step.dtype.kind == "c",
        DOUBLES_ROWS=step.doubles_rows,
    )
    return source.assemble("split", [], ceil_div(count, _THREADS), (_THREADS, 1))


def mirror_kernel(step: Mirror) -> Kernel:
    (batch, n, _), (batch_stride, _, ld) = step.data.shape, step.data.strides
    source, tiles = Source(Expression.value(step.data.dtype), step.data), ceil_div(n, _TILE)
    half = ceil_div(tiles, 2)
    source.divisors(tiles=tiles + 1, half=half)
    source.indices(n=n)
    source.offsets(batch_stride=batch_stride, ld=ld)
    source.define(TILE=_TILE, LINES=_THREADS // _TILE)
    source.define(HERMITIAN=step.hermitian, CONJUGATES=step.conjugates)
    return source.assemble("mirror", [], batch * half * (tiles + 1), (_THREADS, 1))
