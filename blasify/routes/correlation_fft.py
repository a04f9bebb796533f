"""A Correlation as a product of spectra."""

from collections.abc import Iterator

from blasify.problems.correlation import Correlation
from blasify.routes.draft import Search
from blasify.routes.floors import Proposal


def propose(problem: Correlation, search: Search) -> Iterator[Proposal]:
    yield from ()
