"""Cuts the indices of a store or a sum into boxes, on each of which the conditions are decided.

Whatever is left stays as a mask or a computed index, which is slower and no less right.

    x[max(i - 1, 0)] for i < n    ->    x[0], and x[i] for i < n - 1
"""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from blasify.lift.symbolic import assumptions, facts, indices, values
from blasify.lift.symbolic.assumptions import example, proves
from blasify.lift.symbolic.indices import both, coefficients, conjuncts, linear, of
from blasify.lift.symbolic.regions import Region, normalise
from blasify.lift.symbolic.sizes import Size
from blasify.lift.symbolic.terms import (
    Affine,
    Floor,
    Load,
    Nonneg,
    Reduce,
    Term,
    extent,
    subterms,
)

_MOST_PIECES = 100  # counting those on the way, and those of sums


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
        parts, is_running = [], len(term.variables) == 1 and bool(term.guard.free & term.free)
        is_scan = is_running and self._is_whole(term)
        for piece in self._pieces(Region(term.variables, term.guard, (term.body,)), False, is_scan):
            part = values.reduce(term.operator, piece.variables, piece.guard, piece.terms[0])
            if isinstance(part, Reduce) and part.body is piece.terms[0]:
                self._finished.add(part)
            parts.append(self.within(part))
        return values.combine(term.operator, parts, term.dtype)

    def _pieces(self, region: Region, is_store: bool, is_whole: bool = False) -> list[Region]:
        pending, pieces = [region], list[Region]()
        while pending:
            piece = self._plain(pending.pop())
            if piece is None:
                continue
            self._room -= 1
            cuts = () if is_whole else _cuts(piece, is_store, self._is_whole)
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
