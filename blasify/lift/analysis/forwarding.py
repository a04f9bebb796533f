"""Store-to-load forwarding across passes: what a pass reads of what the last few have stored.

y[k + 1] = y[k] + x[k];    ->    y[k] is  k >= 1 ? (y[k] + x[k]) of the pass before : y[0]
"""

from collections.abc import Sequence

from blasify.errors import CannotRewrite
from blasify.lift.analysis.dataflow import Location, Log, Write
from blasify.lift.symbolic import facts, indices, values
from blasify.lift.symbolic.assumptions import example
from blasify.lift.symbolic.indices import FALSE, both, coefficients, negation, number, of
from blasify.lift.symbolic.terms import Floor, Term, Unknown, variable

MOST_BUFFERS = 4  # that a loop may fill in turn


def before_pass(
    log: Log, k: Term, writes: Sequence[Write], place: Location, given: Term, any_thread: bool
) -> Term | None:
    """Gives None if it may have been stored longer ago. `log` ends where the loop starts."""
    layers: list[tuple[Term, Term]] = []
    size = place.dtype.itemsize
    if len(writes) == 1 and (held := _in_ring(log, k, writes[0], place, given, any_thread)):
        return held
    for distance in range(1, MOST_BUFFERS + 2):
        older = (in_pass(write, k, indices.minus(of(k), distance - 1)) for write in writes)
        if not any(log.may_touch(x, place.address, size, given, any_thread, k) for x in older):
            break
        is_cyclic = any(is_periodic(write.address, k) for write in writes)
        if distance > (MOST_BUFFERS if is_cyclic or not layers else 1):
            return None
        for write in reversed(writes):
            write = in_pass(write, k, indices.minus(of(k), distance))
            address = _align(write.address, place.address, k, distance)
            write = write._replace(address=address, epoch=-1 if any_thread else log.epoch)
            condition, value = log.match(write, place, given)
            if condition is FALSE:
                continue
            if write.operator is not None or isinstance(value, Unknown):
                return None
            layers.append((condition, value))
            given = both(given, negation(condition))
    value = log.read(place, given, log.entries) if given is not FALSE else layers[-1][1]
    for condition, newer in reversed(layers):
        value = values.select(condition, newer, value)
    return value


def _in_ring(
    log: Log, k: Term, write: Write, place: Location, given: Term, any_thread: bool
) -> Term | None:
    """Reads a ring buffer, where each pass fills the next of many slots."""
    laps = [x for x in write.address.args if isinstance(x, Floor) and x.numerator.args == (k,)]
    if len(laps) != 1 or write.operator is not None or k in write.guard.free:
        return None
    if write.value.dtype != place.dtype:
        return None
    length, step = laps[0].divisor, coefficients(laps[0].numerator)[k]
    later = values.substitute(write.address, {k: indices.plus(of(k), length)})
    if example(length) <= MOST_BUFFERS or later is not write.address or step not in (1, -1):
        return None
    slot = variable("slot", length)
    some = indices.scaled(indices.minus(of(slot), indices.offset(laps[0].numerator)), step)
    before = indices.minus(of(k), 1)
    latest = indices.minus(before, indices.remainder(indices.minus(before, some), length))
    unset = Unknown(place.dtype, CannotRewrite(""))
    # Its address comes round, so the last pass to fill a slot can take that of any other.
    filled = write._replace(
        address=values.substitute(write.address, {k: some}),
        value=values.select(
            indices.nonneg(latest), values.substitute(write.value, {k: latest}), unset
        ),
        counters=(*write.counters, slot),
        epoch=-1 if any_thread else log.epoch,
    )
    condition, value = log.match(filled, place, given)
    if isinstance(value, Unknown):
        return None
    first = log.read(place, given, log.entries)
    return facts.simplify(
        values.select(condition, values.replace(value, {unset: first}), first), given
    )


def in_pass(write: Write, k: Term, position: Term) -> Write:
    """Gives a write as one pass makes it, or not at all if there is no such pass."""
    moved = values.substitution({k: position})
    guard = both(moved(write.guard), indices.nonneg(position))
    return write._replace(address=moved(write.address), guard=guard, value=moved(write.value))


def is_periodic(address: Term, k: Term) -> bool:
    return period(address, k) is not None


def period(address: Term, k: Term) -> int | None:
    """After how many passes an address that moves comes back."""
    if not any(isinstance(atom, Floor) and k in atom.free for atom in address.args):
        return None
    counts = range(2, MOST_BUFFERS + 1)
    later = ((n, values.substitute(address, {k: indices.plus(of(k), n)})) for n in counts)
    return next((n for n, x in later if x is address), None)


def _align(address: Term, like: Term, k: Term, first: int) -> Term:
    """Spells the buffer that `address` is in as `like` does: 1 - (k - 1) % 2 is k % 2."""
    own, other = (
        indices.affine({x: a for x, a in coefficients(term).items() if k in x.free})
        for term in (address, like)
    )
    gap = indices.minus(own, other)
    if not any(isinstance(atom, Floor) for atom in gap.args):
        return address
    steady = values.substitute(gap, {k: number(first)})
    if not facts.implies(indices.at_least(of(k), first), indices.same(gap, steady)):
        return address
    return indices.plus(indices.minus(address, gap), steady)
