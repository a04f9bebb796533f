"""Finds the values that depend on two indices only through their sum, as a sliding window does.

select(0 <= i + k - 1 < n, x[i + k - 1], 0)    ->    select(0 <= s - 1 < n, x[s - 1], 0), s = i + k

A temporary then holds a padded copy of `x`, and not one copy for each `k`.
"""

import itertools

from blasify.lift.symbolic import assumptions, indices, sizes, terms, values
from blasify.lift.symbolic.assumptions import example
from blasify.lift.symbolic.indices import coefficients, linear
from blasify.lift.symbolic.sizes import Size
from blasify.lift.symbolic.terms import Affine, Term, in_order, place_of, variable

_LEAST_SAVING = 1.25


def compact(value: Term, saving: float = _LEAST_SAVING) -> tuple[Term, dict[Term, Term]]:
    """Gives `value` in fewer variables if that divides its elements by `saving`, and what each new
    variable stands for."""
    for pair in itertools.combinations(in_order(value.free), 2):
        if (steps := steps_of(value, *pair)) is None:
            continue
        strides = [x if example(x) > 0 else -x for x in steps]
        count = 1 + sum(x * v.high for x, v in zip(strides, pair, strict=True))
        if saving * example(count) <= example(terms.volume(pair)):
            for size in (*(v.high for v in pair), *(x - 1 for x in strides)):
                assumptions.assume(size)
            position = linear(zip(steps, pair, strict=True))
            position = indices.minus(position, position.low)
            new = variable("sample", position.high + 1, place_of(pair[0]))
            smaller, meanings = compact(along(value, position, new), saving)
            return smaller, {new: position} | {
                v: values.substitute(x, {new: position}) for v, x in meanings.items()
            }
    return value, {}


def steps_of(value: Term, first: Term, second: Term) -> tuple[Size, Size] | None:
    """Gives a and b, if the variables appear only in multiples of `a * first + b * second`."""
    rows = [
        (weights.get(first, 0), weights.get(second, 0))
        for weights in map(coefficients, terms.find([value], Affine))
        if first in weights or second in weights
    ]
    if not rows or not all(example(x) for row in rows for x in row):
        return None
    a, b = min(rows, key=lambda row: abs(example(row[0])))
    common = next((x for x in (a, b) if sizes.ratio(a, x) and sizes.ratio(b, x)), None)
    common = common or sizes.content(a, b)
    common = common if example(a * common) > 0 else -common
    a, b = (sizes.divide(x, common)[0] for x in (a, b))
    if any((times := sizes.ratio(x, a)) is None or times * b != y for x, y in rows):
        return None
    return a, b


def along(value: Term, position: Term, new: Term) -> Term:
    """Puts `new` for `position`, a sum of variables that `value` has only in that proportion."""
    (first, step), *_ = coefficients(position).items()
    gap, done = indices.minus(indices.of(new), position), dict[Term, Term]()
    for part in terms.subterms([value], lambda x: x.free & position.free):
        changed = part
        if isinstance(part, Affine):
            times = sizes.divide(coefficients(part).get(first, 0), step)[0]
            changed = indices.plus(part, gap, times)
        args = [done.get(x, x) for x in changed.args]
        done[part] = values.rebuild(changed, args) if args else changed
    return done.get(value, value)


def is_equal(a: Size, b: Size) -> bool:
    """Makes sure that two sizes are equal, if they are so in the example."""
    return example(a) == example(b) and assumptions.assume(a - b) and assumptions.assume(b - a)
