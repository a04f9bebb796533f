"""Floors save the planner from making most drafts, and never change its choice."""

import random

import numpy as np
import pytest

import blasify
from blasify import backends
from blasify.backends.cpu.device import CpuDevice
from blasify.errors import UnavailableError
from blasify.planning import planner
from blasify.routes import floors
from blasify.routes.draft import Draft
from blasify.target import CPU, H100
from tests.support.contractions import contraction
from tests.support.problems import hollow, problem_of


def best(arguments, only_best):
    try:
        return planner.plans_for(*arguments, only_best)[0]
    except planner.NoPlanError as error:
        return str(error)


@pytest.mark.parametrize("seed", range(4))
def test_no_draft_is_below_its_floor_and_the_best_plan_is_the_same(monkeypatch, seed):
    finished, draw, slack = floors.finished, random.Random(seed), []

    def check(proposals, floor):
        for proposal in proposals:
            if isinstance(proposal, floors.Deferred):
                check(proposal.make(), max(floor, proposal.floor_seconds))
            elif isinstance(proposal, Draft) and floor:
                slack.append(proposal.finish().seconds - floor * (1 - 1e-9))

    def checking(proposals, search, only_best):
        proposals = list(proposals)
        check(proposals, 0)
        return finished(proposals, search, only_best)

    for _ in range(100):
        arguments = contraction(draw)
        chosen = best(arguments, True)
        with monkeypatch.context() as patch:
            patch.setattr(floors, "finished", checking)
            assert chosen == best(arguments, False)
        assert min(slack, default=0) >= 0, arguments
    assert len(slack) > 1000


@pytest.mark.parametrize("target", [CPU, H100])
def test_a_product_that_needs_no_copy_is_drafted_with_none(target):
    problem = problem_of(blasify.einsum, "ik,kj->ij", hollow((1024, 1024)), hollow((1024, 1024)))
    plans = planner.plans_for(problem, target, "cublas", only_best=True)
    assert [len(plan.steps) for plan in plans] == [1]
    assert len(planner.plans_for(problem, target, "cublas")) == 27


def test_the_next_best_plan_runs_where_the_best_cannot(monkeypatch):
    tried = []

    class Choosy(CpuDevice):
        def bind(self, plan, spans):
            tried.append(plan)
            if len(tried) < 3:
                raise UnavailableError("not this one")
            return super().bind(plan, spans)

    monkeypatch.setitem(backends._devices, backends.HOST, Choosy())
    a = np.ones((40, 40), "f4")
    assert (blasify.plan(blasify.einsum, "ik,kj->ij", a, a)(a, a) == 40).all()
    assert tried == planner.plans_for(problem_of(blasify.einsum, "ik,kj->ij", a, a), CPU)[:3]
