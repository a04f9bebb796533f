"""Undoes unrolling: copies that differ by constant steps become one term with a new variable."""

import itertools
from collections.abc import Iterator, Sequence

from blasify.lift.symbolic import indices, values
from blasify.lift.symbolic.assumptions import example
from blasify.lift.symbolic.indices import TRUE, number
from blasify.lift.symbolic.sizes import Size
from blasify.lift.symbolic.terms import Affine, Reduce, Term, subterms, variable


def reroll(
    copies: Sequence[tuple[Term, ...]],
) -> Iterator[tuple[list[int], Term | None, tuple[Term, ...]]]:
    """Runs of `copies`: their positions, the variable that counts them, and their common form."""
    families: dict[object, list[tuple[list[Size], int]]] = {}
    for position, terms in enumerate(copies):
        parts = subterms(terms)
        places = {part: place for place, part in enumerate(parts)}
        skeleton = tuple(
            (p.factors if isinstance(p, Affine) else p.label, *map(places.get, p.args))
            for p in parts
        )
        offsets = [indices.offset(part) for part in parts if isinstance(part, Affine)]
        families.setdefault((skeleton, *map(places.get, terms)), []).append((offsets, position))
    for family in families.values():
        family.sort(key=lambda copy: (*map(example, copy[0]), copy[1]))
        while family:
            length, steps = 1, list[Size]()
            for (before, _), (after, _) in itertools.pairwise(family):
                gaps = [b - a for a, b in zip(before, after, strict=True)]
                if not any(gaps) or (steps and gaps != steps):
                    break
                length, steps = length + 1, gaps
            run, family = [position for _, position in family[:length]], family[length:]
            counter = variable("copy", length) if length > 1 else None
            yield (
                run,
                counter,
                _step(copies[run[0]], counter, steps) if counter else copies[run[0]],
            )


def _step(terms: tuple[Term, ...], counter: Term, steps: list[Size]) -> tuple[Term, ...]:
    done: dict[Term, Term] = {}
    remaining = iter(steps)
    for part in subterms(terms):
        new = values.rebuild(part, [done[x] for x in part.args]) if part.args else part
        done[part] = (
            indices.plus(new, counter, next(remaining)) if isinstance(part, Affine) else new
        )
    return tuple(done[term] for term in terms)


def _extended(counter: Term, form: Term, others: list[Term]) -> tuple[Term, Term] | None:
    """Takes from `others` the copies next to a run, in which a test of the run has been decided, as
    in the first lanes of a last tile. Gives the counter and the form of the longer run."""
    ends = [0, example(counter.high)]
    for side, step in enumerate((-1, 1)):
        while (copy := values.substitute(form, {counter: number(ends[side] + step)})) in others:
            others.remove(copy)
            ends[side] += step
    if ends[1] - ends[0] == counter.high:
        return None
    new = variable("copy", ends[1] - ends[0] + 1)
    return new, values.substitute(form, {counter: indices.plus(new, ends[0])})


def reroll_reductions(term: Term) -> Term:
    """With the like terms inside a reduction, and like reductions side by side, rolled up."""

    def gathered(operator: str, parts: list[Term]) -> Term:
        while True:
            runs = list(reroll([(part,) for part in parts]))
            if len(runs) == len(parts):
                return values.combine(operator, parts, parts[0].dtype)
            for run, k, (x,) in runs:
                others = [part for place, part in enumerate(parts) if place not in run]
                if k and x.has_choice and (longer := _extended(k, x, others)):
                    parts = [values.reduce(operator, [longer[0]], TRUE, longer[1]), *others]
                    break
            else:
                parts = [values.reduce(operator, [k], TRUE, x) if k else x for _, k, (x,) in runs]

    def rule(term: Term) -> Term | None:
        if isinstance(term, Reduce):
            parts = [change(part) for part in values.operands_of(term.body, term.operator)]
            return values.reduce(
                term.operator, term.variables, term.guard, gathered(term.operator, parts)
            )
        if term.op in values.REDUCERS:
            parts = values.operands_of(term, term.op)
            sums = [part for part in parts if values.is_reduction(part, term.op)]
            if len(sums) > 1:
                rest = [change(part) for part in parts if part not in sums]
                return values.combine(
                    term.op, [*rest, gathered(term.op, [*map(change, sums)])], term.dtype
                )
        return None

    change = values.rewriting(rule)
    return change(term)
