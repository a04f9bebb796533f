"""A Transform through cuFFT."""

from collections.abc import Iterator

from blasify.problems.transform import Transform
from blasify.routes.draft import Search
from blasify.routes.floors import Proposal


def propose(problem: Transform, search: Search) -> Iterator[Proposal]:
    yield from ()
