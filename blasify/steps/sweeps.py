"""Steps that solve a Fusion."""

from dataclasses import dataclass

from blasify.problems.fusion import Fusion
from blasify.problems.layout import View, ceil_div
from blasify.problems.stored import hiding_defaults

# The links that are set aside for the count of tickets, which then has a cache line to itself.
TICKET_LINKS = 16


@hiding_defaults("links", "lookahead")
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

    A kernel with scans and `splits` makes one pass, and each part is one trip of `unroll` loads. It
    may have long results in place of the reductions. Its blocks pass on their totals through
    `links`, which are 64-bit words that have to start as zeros. With `lookahead` a trip has the
    terms of the one that many trips later brought into the cache.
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
    links: View | None = None
    lookahead: int = 0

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

    @property
    def tiles(self) -> int:
        """The blocks that it takes to cover the kept axes."""
        return ceil_div(self.jobs, self.kept_threads)

    @property
    def scan_words(self) -> list[int]:
        """For each scan, the 32-bit words that the totals of a thread's rows take."""
        sizes = map(self.work.total_bytes, self.work.scans)
        return [ceil_div(self.rows * self.kept_vector * size, 4) for size in sizes]

    def __str__(self) -> str:
        parts = f" in {self.splits} parts" if self.splits > 1 else ""
        return f"Sweep{parts} {self.work}"
