"""Windows that overlap, from tiles in shared memory."""

from collections.abc import Iterator

from blasify.problems.correlation import Correlation
from blasify.problems.fusion import Fusion
from blasify.problems.problem import Contraction
from blasify.routes.draft import Search
from blasify.routes.floors import Proposal


def propose(problem: Correlation, search: Search) -> Iterator[Proposal]:
    yield from ()


def propose_contraction(problem: Contraction, search: Search) -> Iterator[Proposal]:
    yield from ()


def propose_fusion(problem: Fusion, search: Search) -> Iterator[Proposal]:
    yield from ()
