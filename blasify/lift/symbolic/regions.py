"""Reshapes the indices of a store or a sum until they are boxes, and its addresses strided views.

Variables that occur only as digits of one number merge, as block and thread do. A variable under a
division splits into quotient and remainder. A condition that holds on one side of a box cuts it.
Whatever is left stays as a mask or a computed index, which is slower and no less right.

    x[t / n] at t = 256 * block + thread, where t < m * n    ->    x[i] for i < m, j < n
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from blasify.lift.symbolic import assumptions, facts, indices, sizes, values
from blasify.lift.symbolic.assumptions import GridAxis, example, proves
from blasify.lift.symbolic.indices import FALSE, TRUE, both, coefficients, conjuncts, linear, of
from blasify.lift.symbolic.sizes import Size
from blasify.lift.symbolic.terms import (
    Affine,
    Floor,
    Load,
    Nonneg,
    Reduce,
    Term,
    Variable,
    extent,
    spend,
    subterms,
    variable,
)

_MOST_PIECES = 100  # counting those on the way, and those of sums
_MOST_SPLITS = 24


class Region(NamedTuple):
    """`terms`, at each value of `variables` for which `guard` holds."""

    variables: tuple[Term, ...]
    guard: Term
    terms: tuple[Term, ...]
    tracked: tuple[Term, ...] = ()  # they follow each change, and have no say in it

    def changed(self, changes: Mapping[Term, Term], new: Sequence[Term] = ()) -> "Region":
        change = values.substitution(changes)
        return Region(
            (*(v for v in self.variables if v not in changes), *(v for v in new if v.high)),
            change(self.guard),
            tuple(map(change, self.terms)),
            tuple(map(change, self.tracked)),
        )

    def narrow(self, old: Term, low: Size, high: Size) -> "Region":
        new = variable("part", high - low + 1)
        return self.changed({old: linear([(1, new)], low)}, [new])

    def flip(self, old: Term) -> "Region":
        return self.changed({old: linear([(-1, old)], old.high)}, [old])

    def parts(self) -> list[Term]:
        """The terms that depend on its variables."""
        own = frozenset(self.variables)
        return subterms((self.guard, *self.terms), lambda term: term.free & own)


def normalise(region: Region) -> Region | None:
    """The same points, in as plain variables as one box allows. None if there are none."""
    region = region._replace(variables=tuple(v for v in region.variables if v.high))
    splits = 0
    while region.guard is not FALSE:
        spend(5)
        step = (
            _merge(region)
            or _tighten(region)
            or _solve(region)
            or _prune(region)
            or _settle(region)
        )
        if step is None and splits < _MOST_SPLITS:
            step, splits = _split(region), splits + 1
        if step is None:
            return region if facts.possible(region.guard) else None
        region = step
    return None


def _merge(region: Region) -> Region | None:
    uses: dict[Term, list[tuple[int, Size]]] = {v: [] for v in region.variables}
    for term in region.parts():
        if isinstance(term, Affine):
            for atom, a in coefficients(term).items():
                if atom in uses:
                    uses[atom].append((term.serial, a))
    by_use = {tuple(use): v for v, use in uses.items() if use}

    def above(digit: Term, sign: int) -> Term | None:
        return by_use.get(tuple([(form, sign * a * extent(digit)) for form, a in uses[digit]]))

    chains = []
    for first in by_use.values():
        chain = [first]
        while (upper := above(chain[-1], 1)) is not None:
            chain.append(upper)
        chains.append(chain)
    chain = max(chains, key=len, default=[])
    if len(chain) < 2:
        upside_down = next((up for v in by_use.values() if (up := above(v, -1))), None)
        return None if upside_down is None else region.flip(upside_down)
    weights: list[Size] = [1]
    for digit in chain:
        weights.append(weights[-1] * extent(digit))
    new = variable("whole", weights[-1])
    changes = {digit: indices.number(0) for digit in chain} | {chain[0]: of(new)}
    merged = region._replace(tracked=()).changed(changes, [new])
    if not region.tracked:
        return merged
    if not all(assumptions.assume(extent(digit) - 1) for digit in chain):
        return None
    digits = {
        digit: indices.remainder(indices.floor(of(new), weight), extent(digit))
        for digit, weight in zip(chain, weights, strict=False)
    }
    return merged._replace(tracked=tuple(map(values.substitution(digits), region.tracked)))


def _tighten(region: Region) -> Region | None:
    """Upper bounds come first, since they replace what the launch gives an index by a size."""
    for v in region.variables:
        tests = [x for x in conjuncts(region.guard) if isinstance(x, Nonneg) and v in x.free]
        # Under a division it is better split than shifted.
        tests = [x for x in tests if [atom for atom in x.gap.args if v in atom.free] == [v]]
        for test in sorted(tests, key=lambda x: example(coefficients(x.gap)[v]) > 0):
            if (tighter := _bound_by(region, v, test)) is not None:
                return tighter
    return None


def _bound_by(region: Region, v: Term, test: Nonneg) -> Region | None:
    """A test of `v` alone always goes, by a precondition if need be. Any other test only gives a
    smaller box, which is worth one where it replaces an extent that has symbols."""
    a, is_alone = coefficients(test.gap)[v], len(test.free) == 1
    step = a if example(a) > 0 else -a
    if not (assumptions.assume if is_alone else proves)(step - 1):
        return None
    reach = assumptions.quotient_if_signed(test.gap.high, step)
    if reach is None or proves(reach - v.high):
        return None
    gain = v.high - reach
    if is_alone and example(gain) < 0:
        assumptions.assume(-gain)
        return region._replace(guard=both(*(x for x in conjuncts(region.guard) if x is not test)))
    covers = assumptions.depends_on(v.high, GridAxis) and not assumptions.depends_on(
        reach, GridAxis
    )
    is_gain = example(gain) >= (0 if covers else 1) and (
        proves(gain) or not isinstance(v.high, int)
    )
    if not (is_alone or is_gain):
        return None
    assumptions.assume(gain)
    if reach == -1 or not assumptions.decide(reach + 1):
        return region._replace(guard=FALSE)
    return region.narrow(v, gain, v.high) if step is a else region.narrow(v, 0, reach)


def _settle(region: Region) -> Region | None:
    guard = indices.settle(region.guard)
    return None if guard is region.guard else region._replace(guard=guard)


def _solve(region: Region) -> Region | None:
    """An equality in the guard gives one variable in terms of the others."""
    sides = [part.gap for part in conjuncts(region.guard) if isinstance(part, Nonneg)]
    for side in sides:
        if indices.scaled(side, -1) not in sides or any(
            not isinstance(x, Variable) for x in side.args
        ):
            continue
        for v, a in coefficients(side).items():
            if v in region.variables and a in (1, -1):
                value = linear([(1, v), (-a, side)])
                solved = region.changed({v: value})
                within = both(indices.nonneg(value), indices.below(value, extent(v)))
                return solved._replace(guard=both(solved.guard, within))
    return None


def _prune(region: Region) -> Region | None:
    guard = facts.prune(region.guard)
    return (
        None
        if len(conjuncts(guard)) == len(conjuncts(region.guard))
        else region._replace(guard=guard)
    )


def _split(region: Region) -> Region | None:
    options = [
        (base, v)
        for term in region.parts()
        if isinstance(term, Floor)
        for v, a in coefficients(term.numerator).items()
        if v in region.variables
        and (base := sizes.ratio(term.divisor, a if example(a) > 0 else -a))
        and proves(base - 1)
        and not proves(base - extent(v))
        and (
            example(v.high - 2 * base) >= 0
            or len(term.numerator.args) > 1
            or not indices.offset(term.numerator)
        )
    ]
    if not options:
        return None
    base, old = min(options, key=lambda option: example(option[0]))
    if not isinstance(base, int):
        assumptions.make_divisible(extent(old), base)
    count = sizes.ratio(extent(old), base) or assumptions.quotient(extent(old) + base - 1, base)
    upper, lower = variable("part", count), variable("part", base)
    value = linear([(base, upper), (1, lower)])
    split = region.changed({old: value}, [upper, lower])
    return split._replace(guard=both(split.guard, indices.below(value, extent(old))))


def _unskew(region: Region) -> Region | None:
    """Counts a loop from i to n, where a box from 0 to n - i would overhang the arrays."""

    def overhang(found: Region) -> int:
        loads = [term.address for term in found.parts() if isinstance(term, Load)]
        return sum(example(x.high) for x in [*loads, *found.terms] if isinstance(x, Affine))

    for part in conjuncts(region.guard):
        for v, a in coefficients(part.gap).items() if isinstance(part, Nonneg) else ():
            skew = linear([(-1, part.args[0]), (-1, v)], v.high)
            if a == -1 and v in region.variables and skew.low == 0 and v not in skew.free:
                moved = region.changed({v: linear([(1, v), (-1, skew)])}, [v])
                if overhang(moved) < overhang(region):
                    return moved._replace(guard=both(moved.guard, indices.at_least(of(v), skew)))
    return None


class Boxes:
    """Cuts regions into boxes, and the sums inside them too. It leaves alone the edges of a sum
    that `is_whole` accepts, which some routine can handle by itself."""

    def __init__(self, is_whole: Callable[[Reduce], bool] = lambda _: False) -> None:
        self._is_whole = is_whole
        self._finished: set[Term] = set()
        self._room = _MOST_PIECES
        self.within = values.rewriting(self._reduction)

    def of_store(self, region: Region) -> list[Region]:
        return self._pieces(region, True)

    def _reduction(self, term: Term) -> Term | None:
        if not isinstance(term, Reduce):
            return None
        if term in self._finished:
            return term
        parts = []
        for piece in self._pieces(Region(term.variables, term.guard, (term.body,)), False):
            part = values.reduce(term.operator, piece.variables, piece.guard, piece.terms[0])
            if isinstance(part, Reduce) and part.body is piece.terms[0]:
                self._finished.add(part)
            parts.append(self.within(part))
        return values.combine(term.operator, parts, term.dtype)

    def _pieces(self, region: Region, is_store: bool) -> list[Region]:
        pending, pieces = [region], list[Region]()
        while pending:
            piece = self._plain(pending.pop())
            if piece is None:
                continue
            self._room -= 1
            cuts = _cuts(piece, is_store, self._is_whole)
            cut = min(cuts, key=lambda cut: cut.rank, default=None)
            if self._room <= len(pending) and cut and not (cut.is_guard and is_store):
                cut = None  # only a store's own guard is worth cutting by now
            if cut is None and (upright := _unskew(piece)):
                pending.append(upright)
            elif cut is None:
                pieces.append(piece)
            else:
                pending += reversed(list(cut.pieces(piece)))
        return pieces

    def _plain(self, region: Region) -> Region | None:
        for _ in range(6):
            found = normalise(region)
            if found is None:
                return None
            simpler = facts.simplifier(found.guard)
            region = found._replace(terms=tuple(simpler(self.within(t)) for t in found.terms))
            if region == found:
                break
        return region


class _Cut(NamedTuple):
    """A condition is open from `start` to `stop`, and decided on either side."""

    is_guard: bool
    stride: int
    position: int  # of the variable
    start: Size
    stop: Size

    @property
    def rank(self) -> tuple[int, ...]:
        return (
            not self.is_guard,
            -self.stride,
            self.position,
            example(self.start) or example(self.stop),
            example(self.stop),
        )

    def pieces(self, region: Region) -> Iterator[Region]:
        v = region.variables[self.position]
        start = assumptions.least(assumptions.greatest(self.start, 0), extent(v))
        stop = assumptions.least(assumptions.greatest(self.stop, start), extent(v))
        for low, end in itertools.pairwise([0, start, stop, extent(v)]):
            if proves(low - end):
                continue
            # A piece of at most one value, whose guard says whether there is one, needs no axis.
            only = region.narrow(v, low, low)
            is_single = proves(low + 1 - end) and facts.implies(
                only.guard, indices.nonneg(indices.number(end - low - 1))
            )
            yield only if is_single else region.narrow(v, low, end - 1)


def _clamp(edge: Size, size: Size) -> Size:
    """Gives what `edge` will be once it has been put within 0 to `size`, and assumes nothing."""
    if example(edge) < 0 or proves(-edge):
        return 0
    return size if example(edge - size) > 0 or proves(edge - size) else edge


def _cuts(region: Region, is_store: bool, is_whole: Callable[[Reduce], bool]) -> Iterator[_Cut]:
    """Ways to cut one variable so that a condition is decided on most of the box."""
    own, guarding = frozenset(region.variables), set(subterms([region.guard]))
    strides = coefficients(region.terms[0]) if is_store else {}
    roots = region.guard, *region.terms
    for term in subterms(roots, lambda x: x.free & own and not (type(x) is Reduce and is_whole(x))):
        if isinstance(term, Nonneg):
            test = term.gap
        elif isinstance(term, Floor) and proves(term.low + 2 - term.high):
            test = indices.minus(term.numerator, term.high * term.divisor)
        else:
            continue
        if not is_store and not test.free <= own:
            continue
        for v, a in coefficients(test).items():
            step = a if example(a) > 0 else -a
            if v not in own or not proves(step - 1):
                continue
            rest = indices.plus(test, v, -a)
            low, high = (assumptions.quotient_if_signed(x, step) for x in (rest.low, rest.high))
            if low is None or high is None:
                continue
            # It is false before the zone and true after it, or the reverse.
            zone = (-high, -low) if step is a else (low + 1, high + 1)
            start, stop = (_clamp(edge, extent(v)) for edge in zone)
            if {start, stop} <= {0, extent(v)}:
                continue
            is_tail = not isinstance(extent(v), int) and proves(start + 1 - stop)
            if is_tail or assumptions.is_worthwhile(extent(v) - 2 * (stop - start)):
                stride = abs(example(strides.get(v, a)))
                yield _Cut(term in guarding, stride, region.variables.index(v), *zone)


def is_one_to_one(variables: Sequence[Term], address: Term, guard: Term = TRUE) -> bool:
    """Whether no two values of `variables` give one address."""
    copies = indices.copies(variables)
    other = values.substitution(copies)
    differ = indices.either(*(indices.below(of(v), copy) for v, copy in copies.items()))
    return facts.exclude(both(guard, other(guard), indices.same(address, other(address)), differ))
