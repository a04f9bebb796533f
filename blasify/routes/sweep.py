"""A Fusion in one kernel."""

from collections.abc import Iterator
from dataclasses import replace

from blasify.planning.draft import Draft, Search
from blasify.problems.fusion import Fusion
from blasify.problems.problem import Map
from blasify.steps import Refusal, Sweep


def propose(problem: Fusion, search: Search) -> Iterator[Draft | Refusal]:
    draft = Draft(search)
    outs = [
        draft.temporary(out.shape, out.dtype) if number in problem.staged else out
        for number, out in enumerate(problem.outs)
    ]
    for part in replace(problem, outs=tuple(outs)).parts():
        guide = max(part.views, key=lambda view: view.nbytes)
        draft.add(Sweep(part.ordered_like(guide, guide)))
    for number in sorted(problem.staged):
        draft.add(Map.copy(outs[number], problem.outs[number]))
    yield draft
