"""Steps that multiply: through cuBLAS, or in a generated kernel."""

import math
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from blasify.problems import dtypes
from blasify.problems.dtypes import DType
from blasify.problems.layout import View
from blasify.problems.problem import Contraction


class Matrix(NamedTuple):
    """A GEMM operand as cuBLAS takes it: column-major, from the first element of `start`."""

    start: View
    ld: int
    batch_stride: int
    transposed: bool = False


class Loop(NamedTuple):
    """A batch axis that the host loops over, with its stride in A, B and C."""

    extent: int
    strides: tuple[int, int, int]


@dataclass(frozen=True)
class Gemm:
    """C = op(A) op(B) for each batch, through cuBLAS.

    With `bias` (one value for each row of C) or `addend` (laid out as C is), cuBLASLt adds it.
    """

    m: int
    n: int
    k: int
    batch: int
    a: Matrix
    b: Matrix
    c: Matrix
    loops: tuple[Loop, ...] = ()
    tf32: bool = False
    bias: View | None = None
    addend: View | None = None

    @property
    def dtype(self) -> DType:
        return self.a.start.dtype

    @property
    def calls(self) -> int:
        return math.prod(loop.extent for loop in self.loops)

    @property
    def has_epilogue(self) -> bool:
        return self.bias is not None or self.addend is not None

    def __str__(self) -> str:
        flags = "".join("T" if matrix.transposed else "N" for matrix in (self.a, self.b))
        added = "".join(f" + {view}" for view in (self.bias, self.addend) if view is not None)
        return (
            f"{'cuBLASLt' if self.has_epilogue else 'cuBLAS'} Gemm {flags} "
            f"{'tf32' if self.tf32 else self.dtype.name} m={self.m} n={self.n} k={self.k} "
            f"batch={self.batch} lda={self.a.ld} ldb={self.b.ld} ldc={self.c.ld}"
            f"{f', {self.calls} calls' if self.loops else ''}: "
            f"{self.c.start} = {self.a.start} @ {self.b.start}{added}"
        )


@dataclass(frozen=True)
class Reduce:
    """A contraction in one pass, in which threads stream their own terms from memory.

    A block is `kept_threads` by `summed_threads`. Neighbouring threads, and the `vector` elements
    of each load, lie along the last summed axis if `along_sum`, else along the last kept axis. A
    thread makes `rows` outputs at once; with `row_axis` they lie along the first axis. With
    `splits` above 1, part i of each sum is stored `i * split_stride` elements further on.
    """

    work: Contraction
    along_sum: bool
    vector: int
    kept_threads: int
    summed_threads: int
    rows: int = 1
    row_axis: bool = False
    unroll: int = 1
    splits: int = 1
    split_stride: int = 0

    def __str__(self) -> str:
        parts = f" in {self.splits} parts" if self.splits > 1 else ""
        return f"Reduce{parts} {_describe(self.work)}"


class Tile(NamedTuple):
    """The block's tile of a Product, and each thread's share of it."""

    m: int
    n: int
    k: int
    thread_m: int
    thread_n: int

    @property
    def threads(self) -> int:
        return (self.m // self.thread_m) * (self.n // self.thread_n)


@dataclass(frozen=True)
class Product:
    """A contraction of two factors in one pass, by tiles held in shared memory.

    The kept axes are `batch_rank` batch axes, then the second factor's, then `m_rank` of the
    first factor's.
    """

    work: Contraction
    batch_rank: int
    m_rank: int
    tile: Tile

    @property
    def groups(self) -> tuple[range, range, range]:
        """The batch, n and m axes."""
        rank = self.work.out.rank
        split = rank - self.m_rank
        return range(self.batch_rank), range(self.batch_rank, split), range(split, rank)

    @property
    def spreads(self) -> bool:
        """Whether threads take turns at rows, because they cannot store whole vectors."""
        out = self.work.out
        return abs(out.strides[-1]) == 1 and out.widest_vector(out.rank - 1, 4) < 4

    def __str__(self) -> str:
        return f"Product in {self.tile.m}x{self.tile.n}x{self.tile.k} tiles {_describe(self.work)}"


BlasStep: TypeAlias = Gemm
ProductStep: TypeAlias = BlasStep | Reduce | Product


def _describe(work: Contraction) -> str:
    terms = " * ".join(map(str, work.factors))
    return (
        f"{dtypes.widened(work.dtype)} {list(work.out.shape)} over "
        f"{list(work.shape[work.out.rank :])}: s = sum({terms}); {work.out} = {work.expression}"
    )
