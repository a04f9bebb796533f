"""Asks every route for plans, and ranks them by the cost model."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from blasify.errors import ArgumentError
from blasify.problems.correlation import Correlation
from blasify.problems.expression import Expression
from blasify.problems.fusion import Fusion
from blasify.problems.problem import Contraction, Filter, Map, Problem, check_in_memory
from blasify.problems.transform import Transform
from blasify.problems.triangular import TriangularSystem
from blasify.routes import (
    correlation_fft,
    cublas,
    cufft,
    cufftdx,
    floors,
    gram,
    iq_gemm,
    pairwise,
    reduce,
    split_gemm,
    split_precision,
    stencil,
    sweep,
    tiled,
    transform_cufft,
    transform_cufftdx,
    trsm,
)
from blasify.routes.draft import Draft, Search
from blasify.routes.floors import Deferred, Proposal
from blasify.steps import Plan, Refusal
from blasify.target import Target

_Routes: TypeAlias = dict[str, tuple[Callable[[Any, Search], Iterator[Proposal]], ...]]

CONTRACTION_ROUTES: _Routes = {
    "cublas": (cublas.propose, gram.propose, split_gemm.propose, iq_gemm.propose, pairwise.propose),
    "fused": (reduce.propose, tiled.propose, pairwise.propose, stencil.propose_contraction),
    "split": (split_precision.propose, pairwise.propose),
}
FILTER_ROUTES: _Routes = {"cufft": (cufft.propose,), "fused": (cufftdx.propose,)}
TRANSFORM_ROUTES: _Routes = {
    "cufft": (transform_cufft.propose,),
    "fused": (transform_cufftdx.propose,),
}
CORRELATION_ROUTES: _Routes = {"cufft": (correlation_fft.propose,), "fused": (stencil.propose,)}
_TABLES: dict[type, tuple[str, _Routes]] = {
    Contraction: ("a contraction", CONTRACTION_ROUTES),
    Filter: ("a filter", FILTER_ROUTES),
    Transform: ("a transform", TRANSFORM_ROUTES),
    Correlation: ("a correlation", CORRELATION_ROUTES),
    TriangularSystem: ("a triangular system", {"cublas": (trsm.propose,)}),
}
_FLOORS: dict[object, Callable[[Any, Target], float]] = {
    reduce.propose: floors.of_reduce,
    tiled.propose: floors.of_product,
}


class NoPlanError(ArgumentError):
    """Every route refused."""


def plans_for(
    problem: Problem,
    target: Target,
    route: str | None = None,
    workspace_limit: int | None = None,
    overlapping: bool = False,
    only_best: bool = False,
) -> list[Plan]:
    """Every plan for `problem`, best first. With `overlapping`, `out` is written last.

    With `only_best`, the first plan is the same, and most of the others are never made.
    """
    check_in_memory(problem)
    search = Search(target, _rank, route, workspace_limit)
    if not overlapping:
        return _rank(problem, search, only_best)
    if isinstance(problem, Fusion):
        return _rank(replace(problem, staged=frozenset(range(len(problem.outs)))), search)
    outer = Draft(search)
    result = outer.temporary(problem.out.shape, problem.out.dtype)
    plans = []
    for plan in _rank(replace(problem, out=result), outer.inner(route), only_best):
        draft = Draft(search)
        draft.include(plan)
        draft.add(Map.copy(result, problem.out))
        plans.append(draft.finish())
    return plans


def _rank(problem: Problem, search: Search, only_best: bool = True) -> list[Plan]:
    plans, refusals = [], []
    for proposal in floors.finished(_proposals(problem, search), search, only_best):
        if isinstance(proposal, Refusal):
            refusals.append(proposal)
        else:
            plans.append(proposal)
    limit = search.workspace_limit
    fitting = [plan for plan in plans if limit is None or plan.workspace_bytes <= limit]
    if fitting:
        return sorted(fitting, key=lambda plan: plan.seconds)
    if plans:
        least = min(plan.workspace_bytes for plan in plans)
        raise NoPlanError(
            f"workspace_limit is {limit} bytes and the leanest plan needs {least}; raise the "
            "limit, or split the arrays"
        )
    reasons = "; ".join(dict.fromkeys(f"{route}: {reason}" for route, reason in refusals))
    remedy = ". Leave route=None to let the planner choose" if search.route else ""
    raise NoPlanError(f"no route applies. {reasons}{remedy}")


def _proposals(problem: Problem, search: Search) -> list[Proposal]:
    if isinstance(problem, Fusion):
        return [*stencil.propose_fusion(problem, search)] or [*sweep.propose(problem, search)]
    what, table = _TABLES.get(type(problem), ("", {}))
    if table:
        _check_route(search.route, list(table), what)
    if isinstance(problem, Contraction) and problem.depth == 0:
        zero = Expression.of(0.0, problem.dtype)
        problem = Map(problem.expression.after(zero), problem.out)
    if problem.out.size == 0:
        return [Draft(search)]
    if isinstance(problem, Map):
        draft = Draft(search)
        draft.add(problem)
        return [draft]

    chosen = [table[search.route]] if search.route else table.values()
    simplified = problem.simplified()
    proposals: list[Proposal] = []
    proposers = dict.fromkeys(propose for family in chosen for propose in family)
    # Where a stencil applies, its cost rules out the drafts that would copy every window.
    for propose in sorted(proposers, key=lambda each: each is not stencil.propose_contraction):
        make = partial(propose, simplified, search)
        floor = _FLOORS.get(propose)
        try:
            proposals += [Deferred(floor(simplified, search.target), make)] if floor else make()
        except NoPlanError as error:  # for one of its parts
            proposals.append(Refusal("in parts", str(error)))
    return proposals


def _check_route(route: str | None, known: list[str], what: str) -> None:
    if route is not None and route not in known:
        raise ArgumentError(
            f"route={route!r} cannot run {what}; use {', '.join(map(repr, known))} or None"
        )
