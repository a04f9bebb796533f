"""Cuts the indices of a store or a sum into boxes, on each of which the conditions are decided.

Whatever is left stays as a mask or a computed index, which is slower and no less right.

    x[max(i - 1, 0)] for i < n    ->    x[0], and x[i] for i < n - 1
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from blasify.lift.symbolic import assumptions, facts, indices, skews, values
from blasify.lift.symbolic.assumptions import example, proves
from blasify.lift.symbolic.frames import frame, is_strided, without_gathers
from blasify.lift.symbolic.indices import coefficients, conjuncts, count_of, has_only_variables
from blasify.lift.symbolic.regions import MOST_PHASES, Region, normalise
from blasify.lift.symbolic.sizes import Size
from blasify.lift.symbolic.terms import (
    Floor,
    Load,
    Nonneg,
    Reduce,
    Term,
    extent,
    find,
    subterms,
)

_MOST_PIECES = 100  # counting those on the way, and those of sums
_MOST_ALONG = 3  # the boxes along an axis, and in two axes, before they give way to a frame
_MOST_TERMS, _MOST_STRIDE = 128, 4  # of a sum over patches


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
        pending, pieces, has_frame = [region], list[Region](), False
        while pending:
            piece = self._plain(pending.pop())
            if piece is None:
                continue
            self._room -= 1
            if not is_store and self._room > 0 and (straight := skews.straighten(piece)):
                pending.append(straight)
                continue
            cuts = [] if is_whole else list(_cuts(piece, is_store, self._is_whole))
            cut = min(cuts, key=lambda cut: cut.rank, default=None)
            if is_store and cut and (parts := _framed(piece, cut, cuts, has_frame)):
                (middle, edges), has_frame = parts, True
                is_short = without_gathers(edges.terms[-1]) is not None
                pieces += filter(None, [self._plain(edges)] if is_short else [])
                pending += [middle] if is_short else [edges, middle]
                continue
            if self._room <= len(pending) and cut and not (cut.is_guard and is_store):
                cut = None  # only a store's own guard is worth cutting by now
            if cut is None and (upright := skews.unskew(piece)):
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


def _framed(
    region: Region, first: _Cut, cuts: list[_Cut], has_frame: bool
) -> tuple[Region, Region] | None:
    """Gives a middle and its edges, where cuts would leave many boxes, or some with gathers."""
    zones: dict[int, dict[tuple[Size, Size], None]] = {}
    for cut in cuts:
        zones.setdefault(cut.position, {})[cut.start, cut.stop] = None
    counts, own = [len(x) + 1 for x in zones.values()], [*zones[first.position]]
    is_open = any(start != stop for start, stop in own) and not is_strided(region.terms[-1])
    is_many = max(counts) > _MOST_ALONG or math.prod(counts) > _MOST_ALONG**2
    if first.is_guard or not (has_frame or is_open or is_many):
        return None
    is_plain = has_only_variables(region.terms[0])
    return frame(region, region.variables[first.position], own) if is_plain else None


def _clamp(edge: Size, size: Size) -> Size:
    """Gives what `edge` will be once it has been put within 0 to `size`, and assumes nothing."""
    if example(edge) < 0 or proves(-edge):
        return 0
    return size if example(edge - size) > 0 or proves(edge - size) else edge


def _are_apart(tests: Iterable[Term]) -> bool:
    """Whether they bound two axes or more, so that cuts would leave edges and corners."""
    return any(a.free.isdisjoint(b.free) for a, b in itertools.combinations(tests, 2))


def _patch_edges(region: Region) -> set[Term]:
    """Gives the tests that keep patches inside an image, where each patch is stored, as by im2col.

    Each place in a patch has edges of its own, so cuts would leave dozens of thin boxes.
    """
    value = region.terms[-1]
    tests = [x for x in find([value], Nonneg) if len(x.free) > 1 and not x.gap.has_choice]
    is_copy = _are_apart(tests) and not find([value], Reduce) and is_strided(value)
    return set[Term](tests).difference(subterms([region.guard])) if is_copy else set()


def _sums_patches(total: Reduce) -> bool:
    """Whether it gathers from the patches that cover a pixel, as col2im does. Each term is then
    read once, or else the pixel's place within a stride decides which patches there are."""
    tests = [x for x in conjuncts(total.guard) if x.free & total.free]
    if not (_are_apart(tests) and is_strided(total) and count_of(total.variables) <= _MOST_TERMS):
        return False
    has_phase = any(example(extent(v)) <= _MOST_STRIDE for v in total.guard.free & total.free)
    return has_phase or all(
        2 * example(x.address.high - x.address.low) >= x.dtype.itemsize * count_of(x.free)
        for x in find([total], Load)
    )


def _tests(term: Term) -> list[Term]:
    """Gives the affines on whose signs a comparison, or a quotient with few values, depends."""
    if not (isinstance(term, Floor) and proves(term.low + 2 - term.high)):
        return [term.gap] if isinstance(term, Nonneg) else []
    steps = [term.high, term.high - 1] if term.high - term.low == 2 else [term.high]
    return [indices.minus(term.numerator, step * term.divisor) for step in steps]


def _cuts(region: Region, is_store: bool, is_whole: Callable[[Reduce], bool]) -> Iterator[_Cut]:
    """Ways to cut one variable so that a condition is decided on most of the box."""
    own, guarding = frozenset(region.variables), set(subterms([region.guard]))
    strides = coefficients(region.terms[0]) if is_store else {}
    roots = region.guard, *region.terms
    kept = _patch_edges(region) if is_store else set()

    def is_open(term: Term) -> bool:
        is_left = isinstance(term, Reduce) and (is_whole(term) or _sums_patches(term))
        return bool(term.free & own) and not is_left and term not in kept

    parts = subterms(roots, is_open)
    for term in parts if is_store and not is_strided(region.terms[-1]) else ():
        if isinstance(term, Floor) and not _tests(term) and len(term.free) == 1:  # as 5 * i / 3
            (phase,) = term.free
            if isinstance(phase.high, int) and phase.high < MOST_PHASES:
                yield _Cut(False, 0, region.variables.index(phase), 1, 1)
    for term, test in ((x, gap) for x in parts for gap in _tests(x)):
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
