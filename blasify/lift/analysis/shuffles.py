"""Values that pass between threads, and the trees that reduce them.

Each step of a tree combines two readings of one source a fixed distance apart. That is a reduction
over a new variable of extent 2, and the steps' variables later merge into one.
"""

from collections.abc import Callable
from typing import NamedTuple

from blasify.errors import CannotRewrite
from blasify.lift import ir
from blasify.lift.analysis.arithmetic import Arithmetic
from blasify.lift.launch.shape import Threads
from blasify.lift.symbolic import facts, indices, values
from blasify.lift.symbolic.assumptions import proves
from blasify.lift.symbolic.indices import TRUE, at_least, below, both, known, minus, plus
from blasify.lift.symbolic.terms import Term, Unknown, extent, variable


class Reading(NamedTuple):
    """A value is `at(position)` wherever `given` holds. `home` is where the thread's own lies."""

    at: Callable[[Term], Term]
    position: Term
    given: Term
    source: object
    home: Term | None
    partner: Term | None = (
        None  # in a butterfly, the two are at `home` and `position` in some order
    )


class Trees:
    def __init__(self) -> None:
        self.readings: dict[Term, Reading] = {}

    def combine(self, operator: str, a: Term, b: Term, given: Term) -> Term | None:
        """operator(a, b) as a reduction, if that is a step of a tree."""
        for own, other in ((a, b), (b, a)):
            reading, mine = self.readings.get(other), self.readings.get(own)
            if reading is None or a is b or not facts.implies(given, reading.given):
                continue
            if reading.partner is not None:
                first = reading.home if reading.partner is own else None
            elif reading.source is own or (reading.home and reading.at(reading.home) is own):
                first = reading.home
            elif (
                mine
                and mine.source == reading.source
                and mine.partner is None
                and operator != "multiply"
            ):
                first = mine.position if facts.implies(given, mine.given) else None
            else:
                continue
            if first is not None and (distance := known(minus(reading.position, first))):
                step = variable("step", 2)
                return values.reduce(
                    operator, [step], TRUE, reading.at(plus(first, step, distance))
                )
        return None

    def read_lane(
        self,
        shuffle: ir.Shuffle,
        value: Term,
        amount: Term,
        width: int,
        threads: Threads,
        given: Term,
    ) -> Term | None:
        """None if the lane that it reads is no linear function of this one."""
        rank, error = (
            threads.rank,
            CannotRewrite("it uses a shuffle from a lane that is not there", shuffle.line),
        )
        lane = indices.remainder(rank, width)
        start, home, partner = minus(rank, lane), rank, None
        if shuffle.kind == "index":
            source = plus(start, indices.remainder(amount, width))
        elif shuffle.kind == "xor":
            mask = known(amount)
            if mask is None or not 0 <= mask < width:
                return None
            bits = Arithmetic(given, False, 0).common_bits(rank, amount)
            assert bits is not None
            source = plus(plus(rank, amount), bits, -2)
            if mask.bit_count() == 1:
                home, partner = minus(rank, bits), value
        elif proves(amount.low) and proves(ir.WARP - 1 - amount.high):
            source = plus(rank, amount, 1 if shuffle.kind == "down" else -1)
        else:
            return None

        def inside(position: Term) -> Term:
            if shuffle.kind in ("index", "xor"):
                return TRUE
            return both(at_least(position, start), below(position, plus(start, width)))

        def at(position: Term) -> Term:
            digits = at_rank(threads, position)
            there = both(given, inside(position))
            simpler = facts.simplifier(there)
            moved = values.substitution({v: simpler(digit) for v, digit in digits.items()})
            takes_part = facts.decide(both(below(position, threads.count), moved(given)), there)
            missing = Unknown(value.dtype, error)
            return values.select(both(inside(position), takes_part), moved(value), missing)

        result = values.select(inside(source), at(source), value)
        position = source if partner is None else plus(home, amount)
        if result is not value:
            self.readings[result] = Reading(at, position, given, value, home, partner)
        return result


def at_rank(threads: Threads, rank: Term) -> dict[Term, Term]:
    """Gives the indices of the thread that has this rank in its block."""
    *lower, last = [v for v in threads.within if v.high] or threads.within[:1]
    digits = {}
    for v in lower:
        digits[v], rank = indices.remainder(rank, extent(v)), indices.floor(rank, extent(v))
    return digits | {last: rank}
