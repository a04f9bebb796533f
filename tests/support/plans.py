"""Runs a call through each of the plans that the routes propose for it, not only the best."""

import contextlib
from unittest import mock

import blasify
from blasify.planning import planner
from blasify.steps.products import Gemm, Product
from blasify.steps.transforms import Fft, FusedFilter


def _character(plan):
    def of(step):
        if isinstance(step, Gemm):
            return "gemm", step.batch > 1, bool(step.loops), step.has_epilogue
        if isinstance(step, FusedFilter):
            return (
                "filter",
                step.fft.gathers,
                step.fft.scatters,
                step.fft.cluster > 1,
                step.fft.persistent,
                step.segments > 1,
            )
        if isinstance(step, Fft):
            return "fft", step.gain is None
        return (type(step), step.tile.m) if isinstance(step, Product) else type(step)

    return frozenset(map(of, plan.steps)), min(len(plan.steps), 4)


def varied(plans, most):
    """Up to `most` plans, of as many different kinds as there are."""
    plans = [plan for plan in plans if sum(getattr(s, "calls", 1) for s in plan.steps) < 3000]
    firsts = {_character(plan): plan for plan in reversed(plans)}
    distinct = [plan for plan in plans if firsts[_character(plan)] is plan]
    return list(dict.fromkeys(distinct + plans))[:most]


def each_plan(call, most):
    """Yields `call()` and the plan that it ran, for each of `varied` plans."""
    propose, chosen, number, first = planner.plans_for, [], 0, []

    def only_one(*args):
        if not chosen:
            first.extend(args[:5])
            chosen.extend(varied(propose(*args[:5]), most))
        return [chosen[number]] if first == [*args[:5]] else propose(*args)

    while number == 0 or number < len(chosen):
        blasify.operations.dispatch.DEFAULT.clear()
        with mock.patch.object(planner, "plans_for", only_one):
            result = call()
        blasify.operations.dispatch.DEFAULT.clear()
        yield result, chosen[number]
        number += 1


@contextlib.contextmanager
def naming(plan):
    try:
        yield
    except AssertionError as error:
        error.add_note("\n".join(map(str, plan.steps)))
        raise
