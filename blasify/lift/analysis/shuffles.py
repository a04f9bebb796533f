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
from blasify.problems.dtypes import DType

ABSENT_LANE = "it uses a shuffle from a lane that is not there"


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

    own_side: Term | None = None  # in a butterfly, which of the two is the thread's

    def own(self) -> Term | None:
        return self.partner or (self.home and self.at(self.home))


class Step(NamedTuple):
    """Two readings of one source: the thread's own, and another that is `distance` away."""

    own: Term
    other: Term
    reading: Reading  # of the other
    first: Term  # the position of side 0
    distance: int

    def at(self, side: Term) -> Term:
        return self.reading.at(plus(self.first, side, self.distance))


class Trees:
    def __init__(self) -> None:
        self.readings: dict[Term, Reading] = {}
        self.results: dict[Term, tuple[str, Step]] = {}
        self._totals: dict[tuple[str, frozenset[Term], Term], Term] = {}

    def combine(self, operator: str, a: Term, b: Term, given: Term) -> Term | None:
        """operator(a, b) as a reduction, if that is a step of a tree."""
        for own, other in ((a, b), (b, a)):
            reading, mine = self.readings.get(other), self.readings.get(own)
            if reading is None or a is b or not facts.implies(given, reading.given):
                continue
            if own is reading.source or own is reading.own():
                first = reading.home
            elif (
                mine
                and mine.source == reading.source
                and mine.partner is reading.partner is None
                and operator != "multiply"
            ):
                first = mine.position if facts.implies(given, mine.given) else None
            else:
                continue
            if first is not None and (distance := known(minus(reading.position, first))):
                return self.reduce(operator, Step(own, other, reading, first, distance))
        return None

    def narrowed(self, wide: Term, dtype: DType, given: Term) -> Term | None:
        """As `combine`, for bytes or shorts, which C adds as ints before it narrows the sum."""
        if wide.op != "add" or dtype.kind not in "iu" or wide.dtype.kind not in "iu":
            return None
        parts = [x.args[0] for x in wide.args if x.op == "cast" and x.args[0].dtype == dtype]
        is_widened = len(parts) == 2 and dtype.itemsize < wide.dtype.itemsize
        return self.combine("add", parts[0], parts[1], given) if is_widened else None

    def step(self, other: Term) -> Step | None:
        """Gives the step from the thread's own value to a reading."""
        reading = self.readings[other]
        own = reading.source if isinstance(reading.source, Term) else reading.own()
        distance = reading.home and known(minus(reading.position, reading.home))
        return (
            Step(own, other, reading, reading.home, distance)
            if own and reading.home and distance
            else None
        )

    def reduce(self, operator: str, step: Step) -> Term:
        """Gives one term however often the step is taken."""
        key = operator, frozenset(step[:2]), step.reading.given
        if key not in self._totals:
            side = variable("step", 2)
            self._totals[key] = values.reduce(operator, [side], TRUE, step.at(side))
            self.results[self._totals[key]] = operator, step
        return self._totals[key]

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
            CannotRewrite(ABSENT_LANE, shuffle.line),
        )
        lane = indices.remainder(rank, width)
        start, home, partner, side = minus(rank, lane), rank, None, None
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
                home, partner, side = minus(rank, bits), value, indices.floor(bits, mask)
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
            self.readings[result] = Reading(at, position, given, value, home, partner, side)
        return result


def at_rank(threads: Threads, rank: Term) -> dict[Term, Term]:
    """Gives the indices of the thread that has this rank in its block."""
    *lower, last = [v for v in threads.within if v.high] or threads.within[:1]
    digits = {}
    for v in lower:
        digits[v], rank = indices.remainder(rank, extent(v)), indices.floor(rank, extent(v))
    return digits | {last: rank}
