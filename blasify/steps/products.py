"""Steps that multiply: through cuBLAS, or in a generated kernel."""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, TypeAlias

from blasify.problems import dtypes
from blasify.problems.dtypes import DType
from blasify.problems.layout import View
from blasify.problems.problem import Contraction
from blasify.problems.stored import hiding_defaults


def accumulator(dtype: DType) -> DType:
    """The type in which cuBLAS sums products of `dtype`."""
    return dtypes.INT32 if dtype == dtypes.INT8 else dtypes.widened(dtype)


class Matrix(NamedTuple):
    """An operand as cuBLAS takes it: column-major, from the first element of `start`.

    One that is transposed may have a conjugated dtype.
    """

    start: View
    ld: int
    batch_stride: int
    transposed: bool = False

    @staticmethod
    def of(view: View) -> "Matrix":
        """Takes [batch, rows, columns], with a unit stride along the rows or the columns."""
        (_, rows, columns), (batch_stride, down, across) = view.shape, view.strides
        is_transposed = down != 1 and (rows > 1 or across == 1)
        ld = down or columns if is_transposed else across or rows
        return Matrix(view.regroup([]), ld, batch_stride, is_transposed)

    def view(self, batch: int, rows: int, columns: int) -> View:
        inner = (self.ld, 1) if self.transposed else (1, self.ld)
        return self.start.with_layout((batch, rows, columns), (self.batch_stride, *inner))

    @property
    def operation(self) -> str:
        """BLAS's letter for it."""
        return "C" if dtypes.is_conjugated(self.start.dtype) else "NT"[self.transposed]


class Loop(NamedTuple):
    """A batch axis that the host loops over, with its stride in A, B and C."""

    extent: int
    strides: tuple[int, int, int]


@hiding_defaults("alpha", "beta", "emulated")
@dataclass(frozen=True)
class Gemm:
    """C = alpha op(A) op(B) + beta C for each batch, through cuBLAS.

    With `bias` (one value for each row of C) or `addend` (laid out as C is), cuBLASLt adds it.
    With `emulated`, cuBLAS splits float32 into bfloat16 itself.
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
    alpha: float = 1
    beta: float = 0
    emulated: bool = False

    @staticmethod
    def of(a: View, b: View, c: View, alpha: float = 1, beta: float = 0) -> "Gemm":
        """Is the reverse of `views`."""
        (batch, m, k), n = a.shape, b.shape[1]
        matrices = Matrix.of(a), Matrix.of(b.transpose((0, 2, 1))), Matrix.of(c)
        result = matrices[2]
        if result.transposed:  # it has one row
            result = result._replace(ld=1, transposed=False)
        return Gemm(m, n, k, batch, *matrices[:2], result, alpha=alpha, beta=beta)

    @property
    def views(self) -> tuple[View, View, View]:
        """A as [batch, m, k], B as [batch, n, k] and C as [batch, m, n], in the first call."""
        m, n, k, batch = self.m, self.n, self.k, self.batch
        b = self.b.view(batch, k, n).transpose((0, 2, 1))
        return self.a.view(batch, m, k), b, self.c.view(batch, m, n)

    @property
    def dtype(self) -> DType:
        return dtypes.value_dtype(self.a.start.dtype)

    @property
    def calls(self) -> int:
        return math.prod(loop.extent for loop in self.loops)

    @property
    def has_epilogue(self) -> bool:
        return self.bias is not None or self.addend is not None

    def __str__(self) -> str:
        flags = self.a.operation + self.b.operation + " emulated" * self.emulated
        added = "".join(f" + {view}" for view in (self.bias, self.addend) if view is not None)
        return (
            f"{'cuBLASLt' if self.has_epilogue else 'cuBLAS'} Gemm {flags} "
            f"{'tf32' if self.tf32 else self.dtype.name} m={self.m} n={self.n} k={self.k} "
            f"batch={self.batch} lda={self.a.ld} ldb={self.b.ld} ldc={self.c.ld}"
            f"{f', {self.calls} calls' if self.loops else ''}: "
            f"{self.c.start} {'+=' if self.beta else '='} {self.a.start} @ {self.b.start}{added}"
        )


@dataclass(frozen=True)
class Syrk:
    """The lower triangle of C = op(A) op(A)', through cuBLAS, with a call for each batch.

    If `hermitian` it is herk, and the factor that is transposed is conjugated too.
    """

    n: int
    k: int
    batch: int
    a: Matrix
    c: Matrix
    hermitian: bool

    def __str__(self) -> str:
        return (
            f"cuBLAS {'herk' if self.hermitian else 'syrk'} {self.a.operation} "
            f"{self.c.start.dtype} n={self.n} k={self.k} batch={self.batch} lda={self.a.ld} "
            f"ldc={self.c.ld}: {self.c.start} = {self.a.start} @ {self.a.start}"
        )


@dataclass(frozen=True)
class Mirror:
    """Fills the upper triangle of [batch, n, n] from the lower one.

    If `hermitian`, the diagonal becomes real. With `conjugates`, the whole is conjugated too.
    """

    data: View
    hermitian: bool
    conjugates: bool

    def __str__(self) -> str:
        return f"Mirror {list(self.data.shape)}: {self.data}"


@dataclass(frozen=True)
class Trsm:
    """Overwrites B, of m by n, with inv(op(A)) B, or on the `right` with B inv(op(A)).

    `lower` is the triangle of A as it is stored. Each matrix's `start` has the batch axes. With
    `pointers`, which hold the addresses of A's and of B's matrices, the batch is one call.
    """

    m: int
    n: int
    a: Matrix
    b: Matrix
    right: bool
    lower: bool
    unit_diagonal: bool
    pointers: tuple[View, View] | None = None

    def __str__(self) -> str:
        return (
            f"cuBLAS trsm{'Batched' if self.pointers else ''} {'LR'[self.right]}"
            f"{'UL'[self.lower]}{self.a.operation}{'NU'[self.unit_diagonal]} {self.b.start.dtype} "
            f"m={self.m} n={self.n} batch={self.b.start.size} lda={self.a.ld} ldb={self.b.ld}: "
            f"{self.b.start} = solve({self.a.start}, {self.b.start})"
        )


@dataclass(frozen=True)
class Split:
    """Writes `SCALE` times [batch, rows, terms] as the sum of three bfloat16 parts.

    `parts` is [batch, chunk, place, rows, terms of the chunk], and is zero past the source's edges.
    `order` says which part each place gets, from 0 for the largest. The axis of unit stride holds
    whole aligned vectors. A row that has a NaN, or a magnitude above `limit`, sets its place in
    `flags`, [batch, rows].

    A complex term x + iy becomes the two terms [x, y]. With `doubles_rows` it becomes the two rows
    [x, -y] and [y, x], so that a real product of the two forms is the complex one.
    """

    SCALE: ClassVar[float] = 2.0**16  # which lifts the last bit of a subnormal into bfloat16

    source: View
    dtype: DType
    parts: View
    order: tuple[int, ...]
    flags: View
    limit: float
    doubles_rows: bool = False

    def __str__(self) -> str:
        return f"Split {list(self.source.shape)}: {self.parts} = {self.source} as 3 bfloat16 parts"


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


@hiding_defaults("flags")
@dataclass(frozen=True)
class Product:
    """A contraction of two factors in one pass, by tiles held in shared memory.

    The kept axes are `batch_rank` batch axes, then the second factor's, then `m_rank` of the
    first factor's. With `flags`, one for the first factor's rows and one for the second's, only
    the tiles in which some flag is set are made.
    """

    work: Contraction
    batch_rank: int
    m_rank: int
    tile: Tile
    flags: tuple[View, ...] = ()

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
        tiles = (
            f"{self.tile.m}x{self.tile.n}x{self.tile.k} tiles{', if flagged,' * bool(self.flags)}"
        )
        return f"Product in {tiles} {_describe(self.work)}"


BlasStep: TypeAlias = Gemm | Syrk | Trsm
ProductKernelStep: TypeAlias = Reduce | Product | Split | Mirror
ProductStep: TypeAlias = BlasStep | ProductKernelStep


def _describe(work: Contraction) -> str:
    terms = " * ".join(map(str, work.factors))
    return (
        f"{dtypes.widened(work.dtype)} {list(work.out.shape)} over "
        f"{list(work.shape[work.out.rank :])}: s = sum({terms}); {work.out} = {work.expression}"
    )
