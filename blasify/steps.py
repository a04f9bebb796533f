"""Steps, which both backends run, and the plans that are made of them."""

import math
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from blasify.problems import dtypes
from blasify.problems.dtypes import DType
from blasify.problems.expression import Expression
from blasify.problems.fusion import Fusion
from blasify.problems.layout import View, ceil_div
from blasify.problems.problem import Contraction, Map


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


@dataclass(frozen=True)
class Fft:
    """Unscaled transforms, in place, of the rows of a dense matrix, through cuFFT.

    With `gain`, a dense vector in the same buffer, a callback multiplies each result by it.
    """

    data: View
    inverse: bool = False
    gain: View | None = None

    def __str__(self) -> str:
        batch, length = self.data.shape
        gain = "" if self.gain is None else f", then * {self.gain}"
        direction = "inverse" if self.inverse else "forward"
        sizes = f"{self.data.dtype} length={length} batch={batch}"
        return f"cuFFT Fft {direction} {sizes}: {self.data}{gain}"


class BlockFft(NamedTuple):
    """How a block holds transforms of length `radix * size`; cuFFTDx does those of `size`."""

    size: int
    per_thread: int
    radix: int = 1
    lines: int = 1
    # A block may read its lines together, through shared memory, and `cluster` blocks write theirs.
    cluster: int = 1
    gathers: bool = False
    scatters: bool = False
    persistent: bool = False  # a cluster stays for many lines, and stores each during the next

    @property
    def group(self) -> int:
        return self.lines * self.cluster

    def fills_multiprocessor(self, dtype: DType) -> bool:
        return self.lines * self.length * dtype.itemsize > 64 << 10

    def exchange_bytes(self, dtype: DType) -> int:
        """A block's share of the group's lines, with a padding of 128 bytes for each."""
        shares = self.gathers or self.scatters
        return (self.lines * self.length * dtype.itemsize + 128 * self.group) * shares

    def shared_bytes(self, dtype: DType, scratch_bytes: int) -> int:
        """Within one block the exchange can reuse the transform's scratch."""
        sizes = self.exchange_bytes(dtype), scratch_bytes
        return max(sizes) if self.cluster == 1 else sum(sizes)

    @property
    def length(self) -> int:
        return self.radix * self.size

    @property
    def threads(self) -> int:
        return self.lines * self.size // self.per_thread


@dataclass(frozen=True)
class FusedFilter:
    """Load, transform, multiply, transform back and store in one kernel, through cuFFTDx.

    Segment j of a line takes `fft.length` samples from x[first + j * hop], repeating x if
    `circular` and else padding it with zeros. The first `hop` samples of the unscaled
    ifft(fft(segment) * spectrum) go through `expression` to out[j * hop]. With `bank`, x does
    not vary along the first axis, and is transformed once for all of it. With no spectrum, the
    result is fft(segment) itself.
    """

    x: View
    spectrum: View | None
    dtype: DType
    expression: Expression
    out: View
    fft: BlockFft
    first: int
    hop: int
    circular: bool = False
    conjugate: bool = False  # of the spectrum
    bank: bool = False

    @property
    def segments(self) -> int:
        return ceil_div(self.out.shape[-1], self.hop)

    def __str__(self) -> str:
        parts = f" in {self.segments} segments" if self.segments > 1 else ""
        spectrum = f"conj({self.spectrum})" if self.conjugate else self.spectrum
        value = f"ifft(fft({self.x}) * {spectrum})" if spectrum else f"fft({self.x})"
        return (
            f"cuFFTDx FusedFilter length={self.fft.length}{parts} {list(self.out.shape)}: "
            f"s = {value}; {self.out} = {self.expression}"
        )


@dataclass(frozen=True)
class Sweep:
    """A Fusion in one kernel, which passes over the terms once for each stage of reductions.

    A block is `kept_threads` by `reduced_threads`. Neighbouring threads lie along the reduced axes
    if `threads_along_terms`, and the `vector` elements of a load along the last of them if
    `vector_along_terms`; otherwise they lie along the last kept axis. A thread has `rows` rows,
    which with `row_axis` lie along the first axis, and loads `unroll` vectors of each at a time.
    If that is all of its terms, they are `resident`: later passes find them in registers. With
    `splits` above 1 each result is a bare reduction, and its part i is stored `i * split_stride`
    elements further on.

    A resident kernel also serves rows that leave its last `spare` loads empty. With `most_threads`
    it serves any `reduced_threads` up to that.
    """

    work: Fusion
    threads_along_terms: bool = False
    vector_along_terms: bool = False
    vector: int = 1
    kept_threads: int = 256
    reduced_threads: int = 1
    rows: int = 1
    row_axis: bool = False
    unroll: int = 1
    splits: int = 1
    split_stride: int = 0
    spare: int = 0
    most_threads: int = 0

    @property
    def kept_vector(self) -> int:
        return 1 if self.vector_along_terms else self.vector

    @property
    def stride(self) -> int:
        """The terms of a row that its threads take with one load each."""
        return self.reduced_threads * self.vector // self.kept_vector

    @property
    def loads(self) -> int:
        """The vectors that a thread takes of each row, in each pass."""
        return ceil_div(self.work.depth, self.stride * self.splits)

    @property
    def resident(self) -> bool:
        return self.splits == 1 and self.loads <= self.unroll

    @property
    def jobs(self) -> int:
        """The threads that it takes to cover the kept axes."""
        height = self.work.shape[0] if self.row_axis else self.work.rows // self.kept_vector
        return ceil_div(height, self.rows) * (self.work.rows // self.kept_vector // height)

    def __str__(self) -> str:
        parts = f" in {self.splits} parts" if self.splits > 1 else ""
        return f"Sweep{parts} {self.work}"


Step: TypeAlias = Map | Gemm | Reduce | Product | Fft | FusedFilter | Sweep


@dataclass(frozen=True)
class Plan:
    """Steps that solve a problem, in order, and what the cost model expects them to take."""

    route: str
    steps: tuple[Step, ...]
    workspace_bytes: int
    seconds: float


class Refusal(NamedTuple):
    route: str
    reason: str


def _describe(work: Contraction) -> str:
    terms = " * ".join(map(str, work.factors))
    return (
        f"{dtypes.widened(work.dtype)} {list(work.out.shape)} over "
        f"{list(work.shape[work.out.rank :])}: s = sum({terms}); {work.out} = {work.expression}"
    )
