"""Joins the branches of a choice that are equal, so that a symmetric result is summed once.

select(i >= j, sum(x[j, k] * x[i, k]), sum(x[i, k] * x[j, k]))    ->    sum(x[j, k] * x[i, k])
"""

from blasify.lift.symbolic import facts, indices, values
from blasify.lift.symbolic.equality import equal_where
from blasify.lift.symbolic.indices import TRUE, both, either, negation
from blasify.lift.symbolic.terms import Load, Reduce, Select, Term, find, spend


def join_branches(value: Term) -> Term:
    """With one branch for those that tests of the indices choose between, and that are equal."""
    if not _is_branch(value) or len(find([value], Reduce)) < 2:
        return value
    ways: dict[Term, list[Term]] = {}
    branches = sorted(_branches(value, TRUE), key=lambda branch: branch[1].op == "negative")
    for path, leaf in branches:
        twin = next((x for x in ways if equal_where(x, leaf, TRUE)), leaf)
        ways.setdefault(twin, []).append(facts.prune(facts.as_conjunction(path, TRUE) or path))
    if len(ways) == len({leaf for _, leaf in branches}):
        return value
    *others, joined = ways
    for leaf in reversed(others):
        condition = facts.decide(either(*ways[leaf]), TRUE)
        joined = values.select(facts.as_conjunction(condition, TRUE) or condition, leaf, joined)
    return joined


def join_loads(value: Term) -> Term:
    """Drops each choice between two loads where one of them is right on both sides of the test, as
    when the first passes of a loop use registers that were filled before it."""

    def rule(term: Term) -> Term | None:
        if not _is_branch(term):
            return None
        test, a, b = map(change, term.args)
        if isinstance(a, Load) and isinstance(b, Load) and a.memory is b.memory:
            same = indices.same(a.address, b.address)
            for case, other in ((test, b), (negation(test), a)):
                if facts.implies(case, same):
                    return other
        return values.select(test, a, b)

    change = values.rewriting(rule)
    return change(value) if find([value], Reduce) else value


def _is_branch(value: Term) -> bool:
    return isinstance(value, Select) and value.condition.is_index


def _branches(value: Term, path: Term) -> list[tuple[Term, Term]]:
    if not _is_branch(value):
        return [(path, value)] if facts.possible(path) else []
    spend(1)
    test, then, otherwise = value.args
    return _branches(then, both(path, test)) + _branches(otherwise, both(path, negation(test)))
