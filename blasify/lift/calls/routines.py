"""Lists the routines, and brings a sum into a form that one of them takes.

sum(a[i, k] * b[k, j] - c[i, k] * d[k, j] for k)    ->    two sums, each of which is a GEMM
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from blasify.lift.calls import (
    complex_sums,
    contraction,
    correlation,
    counting,
    masking,
    packed,
    products,
    scan,
    transform,
)
from blasify.lift.calls.complex_sums import ComplexSums, has_routine
from blasify.lift.calls.products import by_stride, factors_of, has_reuse, sums_in
from blasify.lift.effects.assignments import Assignment
from blasify.lift.launch.shape import Launch
from blasify.lift.symbolic import terms, values, zeros
from blasify.lift.symbolic.assumptions import example
from blasify.lift.symbolic.indices import number
from blasify.lift.symbolic.terms import TRUE, Load, Reduce, Select, Term

if TYPE_CHECKING:
    from blasify.lift.calls.scheduling import Schedule

# Each has `match(schedule, total)`, and `store(schedule, total, into)`, which adds its calls.
ROUTINES = transform, correlation, scan
_MOST_FIELDS = 4


def is_whole(launch: Launch, total: Reduce) -> bool:
    """Whether a routine takes the sum with its edges, so that they need not be cut off."""
    if total.guard is TRUE and not terms.find([total.body], Select):
        return False
    forms = ComplexSums(launch).whole(total), *sums_in([_separate(total) or total])[-1:]
    return any(x and (masking.match(x) or correlation.read(x) or scan.read(x)) for x in forms)


def is_heavy(schedule: "Schedule", total: Reduce) -> bool:
    """Whether it is worth a call of its own, and a temporary."""
    return any(routine.match(schedule, total) for routine in ROUTINES) or (
        contraction.match(schedule, total) and has_reuse(total, factors_of(total))
    )


def simplified(schedule: "Schedule", total: Reduce) -> Term | None:
    """Gives `total` a step nearer to a routine that computes it, if there is one."""
    found = packed.gathered(schedule, total) or _separate(total) or _unrolled(total)
    found = found or transform.with_twiddle(schedule, total) or counting.closed_form(total)
    if not found and not correlation.match(schedule, total) and not scan.match(schedule, total):
        found = masking.unguarded(schedule, total) or correlation.padded(schedule, total)
    return found


def as_complex(schedule: "Schedule", assignments: Sequence[Assignment]) -> list[Assignment]:
    """Real sums that are the parts of one complex sum become that, and so may their stores."""
    finder = ComplexSums(schedule.builder.launch)
    changes = finder.parts(sums_in([s.value for s in assignments]))

    def rule(term: Term) -> Term | None:
        if not isinstance(term, Reduce):
            return None
        found = changes.get(term) or transform.with_twiddle(schedule, term) or _separate(term)
        return found and change(found)

    def is_noisy(total: Reduce) -> bool:
        found = correlation.read(total)
        is_long = found is not None and found.is_long and correlation.match(schedule, total)
        return is_long or transform.match(schedule, total)

    change, changed = values.rewriting(rule), []
    for assignment in assignments:
        schedule.line = assignment.line
        changed.append(assignment._replace(value=change(assignment.value)))
        if changes.keys() & {*sums_in([assignment.value])}:
            schedule.note(complex_sums.NOTE)
    return finder.joined(changed, is_noisy)


def _unrolled(total: Reduce) -> Term | None:
    """Writes out a sum's few fields, such as the parts of a complex number, where they lie across
    its results, or where each is then a routine's."""
    guard, body, *variables = total.args
    short = [v for v in variables if isinstance(v.high, int) and v.high < _MOST_FIELDS]
    if total.operator != "add" or len(short) != 1 or has_routine(total):
        return None
    (field,), rest = short, [v for v in variables if v not in short]
    if not rest or field in guard.free or not (loads := terms.find([body], Load)):
        return None
    copies = (values.substitute(body, {field: number(n)}) for n in range(example(field.high) + 1))
    found = values.reduce("add", rest, guard, values.combine("add", copies, total.dtype))
    if not isinstance(found, Reduce):
        return None
    order = by_stride(max(loads, key=products.footprint))
    is_across = len(order) > 2 and order[-1] is field and order[-2] in total.free
    return _separate(found) or (found if is_across and not total.guard.free else None)


def _separate(total: Reduce) -> Term | None:
    """A sum of several products as several sums, if a library call then does each."""
    guard, body, *variables = total.args
    parts = products.products(body) if total.operator == "add" else []
    if not parts or len(parts) > products.MOST_PRODUCTS or parts == [(1, products.split(body))]:
        return None
    result = None
    for sign, factors in parts:
        dtype = max((x.dtype for x in [total, *factors]), key=lambda dtype: dtype.itemsize)
        product = values.combine("multiply", (values.cast(x, dtype) for x in factors), dtype)
        if len(parts) > 1 and zeros.is_zero(product):
            continue
        part = values.reduce("add", variables, guard, product)
        if not isinstance(part, Reduce) or not has_routine(part):
            return None
        part = values.cast(part, total.dtype)
        if result is None:
            result = products.with_sign(sign, part)
        else:
            result = values.apply("add" if sign > 0 else "subtract", total.dtype, result, part)
    return result
