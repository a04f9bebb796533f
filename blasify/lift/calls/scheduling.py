"""Chooses the calls for the assignments, and an order in which none spoils another's input.

for i: y[i] = x[i] / sum(x[k] for k);  for i: x[i] = 0
->  one pass that reduces and stores y, and only then one that fills x
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import NamedTuple

from blasify.errors import CannotRewrite
from blasify.lift import ir
from blasify.lift.calls import (
    chunking,
    contraction,
    grouping,
    noise,
    products,
    recurrence,
    routines,
    sliding,
    substitution,
    swapping,
)
from blasify.lift.calls.builder import Builder, Destination, NoRoom, result_of, stored
from blasify.lift.calls.complex_sums import has_routine
from blasify.lift.calls.formulas import leaves_of
from blasify.lift.calls.model import Calls
from blasify.lift.calls.products import factors_of, sums_in
from blasify.lift.calls.recall import Results
from blasify.lift.effects.assignments import Assignment, Effect, collide, effect_of, may_meet
from blasify.lift.launch.shape import Launch
from blasify.lift.symbolic import assumptions, indices, sizes, terms, values
from blasify.lift.symbolic.assumptions import GridAxis, example, size_for
from blasify.lift.symbolic.indices import of
from blasify.lift.symbolic.terms import (
    Current,
    Iterate,
    Load,
    Place,
    Reduce,
    Solved,
    Stored,
    Term,
    extent,
    in_order,
    subterms,
    variable,
)

NOISE_NOTE = (
    "the sums are not done by FFT, whose noise a test, a root or a conversion after them could "
    "turn into other results"
)
GROUPING_NOTE = (
    "the sum is no matrix product as its factors are grouped, and to regroup them could overflow; "
    "for cuBLAS, write (s * a) * b, or scale after the loop"
)
_MOST_STEPS, _STEPS_PER_SUM = 30_000, 4
_MOST_WASTE, _NEGLIGIBLE_WORK = 4, 1 << 26


class Rewrite(NamedTuple):
    """The calls for one launch, and what the check needs to know of the analysis."""

    kernel: ir.Kernel
    launch: Launch
    effect: Effect
    calls: Calls
    notes: dict[str, int]  # hazards and ways in which its numbers may differ, and their lines
    work: int  # as `Builder.work`


def effect_for(kernel: ir.Kernel, launch: Launch) -> Effect:
    """Gives the assignments, in which the sums that a routine takes keep their edges."""
    return effect_of(kernel, launch, terms.memoised(partial(routines.is_whole, launch)))


def rewrite_for(kernel: ir.Kernel, launch: Launch) -> Rewrite:
    effect = effect_for(kernel, launch)
    found = _schedule(kernel, launch, effect, {})
    grid = [size_for(GridAxis(axis), size) for axis, size in enumerate(launch.grid)]
    passes = sum(count * sizes.product(x for _, x in nest) for nest, count in effect.work.items())
    work, own = found.builder.work, passes * sizes.product((*grid, *launch.block))
    if assumptions.is_worthwhile(work - _NEGLIGIBLE_WORK - 1, work - _MOST_WASTE * own - 1):
        raise CannotRewrite(
            f"as library calls it would take {example(work) // example(own):,} times the "
            "arithmetic",
            found.line,
        )
    return Rewrite(kernel, launch, effect, found.builder.finish(), found.notes, example(work))


def _schedule(
    kernel: ir.Kernel, launch: Launch, effect: Effect, cuts: Mapping[Assignment, chunking.Cut]
) -> "Schedule":
    """Where a temporary has no room, it starts again with that group in chunks."""
    found = Schedule(Builder(kernel, launch), effect)
    try:
        with terms.allowance(_MOST_STEPS):
            found.write(effect.assignments, cuts)
    except CannotRewrite as error:
        group = found.group
        if isinstance(error, NoRoom) and (
            cut := chunking.cut_for(error, group, cuts.get(group[0]))
        ):
            return _schedule(kernel, launch, effect, {**cuts, group[0]: cut})
        raise CannotRewrite(error.reason, error.line or found.line) from None
    return found


def _is_costly(value: Term) -> bool:
    return any(isinstance(x, Reduce | Solved | Iterate) for x in subterms([value]))


class Schedule:
    def __init__(self, builder: Builder, effect: Effect) -> None:
        self.builder, self.notes, self.line = builder, dict(effect.notes), 0
        self._shared: dict[Term, int] = {}  # temporaries, by the `_form` of what they hold
        self._results = Results()
        self.group: list[Assignment] = []  # the one being written, whole
        self._computed: dict[Term, Term] = {}
        self.sensitivity = noise.sensitivity(x.value for x in effect.assignments)

    def note(self, text: str) -> None:
        self.notes.setdefault(text, self.line)

    def bears(self, most: noise.Sensitivity) -> bool:
        """Whether the results can bear an FFT's noise."""
        if self.sensitivity > most:
            self.note(NOISE_NOTE)
        return self.sensitivity <= most

    def in_memory(self, value: Term) -> Term:
        if value.op == "conjugate":
            return products.conjugate(self.in_memory(value.args[0]))
        if products.is_view(value := self.known(value)):
            return value
        smaller, meanings = sliding.compact(value)
        return values.substitute(self._materialise(smaller), meanings)

    def write(
        self, assignments: Sequence[Assignment], cuts: Mapping[Assignment, chunking.Cut]
    ) -> None:
        """`cuts` has those for the groups that are done in chunks, by their first members."""
        pending, wholes = list[list[Assignment]](), dict[Assignment, list[Assignment]]()
        for whole in grouping.groups_of(routines.as_complex(self, assignments)):
            parts = chunking.chunks(whole, cuts[whole[0]]) if whole[0] in cuts else [whole]
            pending += parts
            wholes |= {part[0]: whole for part in parts}
        while pending:
            ready = [
                group
                for place, group in enumerate(pending)
                if not any(collide(a, b) for other in pending[:place] for a in other for b in group)
            ]
            harmless = next((g for g in ready if not self._spoilers(g, pending)), None)
            group = harmless or ready[0]
            self.line, self.group = group[0].line, wholes[group[0]]
            if harmless is None:
                self._save_inputs(group, pending)
            pending.remove(group)
            later = [s for other in pending for s in other]
            lasting = Results(
                s for s in group if _is_costly(s.value) and not any(collide(s, x) for x in later)
            )
            others = {*sums_in([*map(values.rewriting(lasting.find), (s.value for s in later))])}
            for total in sums_in([assignment.value for assignment in group]):
                if total in others and total.free <= set(group[0].axes):
                    self._materialise(total)
            with nullcontext() if group is self.group else self._scratch():
                self._store([(s.current, s.value) for s in group], group[0].axes)
            self._results.add(lasting.assignments)

    @contextmanager
    def _scratch(self) -> Iterator[None]:
        """What is put in temporaries inside is forgotten, and they are used again."""
        before = self._computed.copy(), self._shared.copy()
        with self.builder.scratch():
            yield
        self._computed, self._shared = before

    def _save_inputs(self, group: list[Assignment], pending: list[list[Assignment]]) -> None:
        """Before `group` overwrites them: as reductions, which are small, or else as copies."""
        for other in pending:
            for total in sums_in([self.known(s.value) for s in other]):
                if other is not group and total.free < set(other[0].axes):
                    self._materialise(total)
        for assignment in self._spoilers(group, pending):
            self.builder.snapshot(assignment.memory)

    def _spoilers(
        self, group: list[Assignment], pending: list[list[Assignment]]
    ) -> list[Assignment]:
        """Those of `group` that overwrite what another group has yet to read."""
        roots = [self.known(s.value) for other in pending if other is not group for s in other]
        loads = [leaf for leaf in leaves_of(roots) if isinstance(leaf, Load)]
        return [s for s in group if any(may_meet(s.current, load) for load in loads)]

    def known(self, value: Term) -> Term:
        """Gives `value`, in which what has been computed is read from where it lies."""
        return values.rewriting(lambda x: self._results.find(x) or self._computed.get(x))(value)

    def _materialise(self, value: Term) -> Term:
        """Gives a temporary that holds `value`."""
        now = self.known(value)
        if not isinstance(now, Stored | Current) and now not in self._computed:
            flat, meanings = _flattened(now)
            axes = _layout(flat)
            if (form := _form(now)) not in self._shared:
                name = {Reduce: "sums", Solved: "solution", Iterate: "states"}.get(
                    type(now), "factor"
                )
                target = self.builder.temporary(name, now.dtype, axes)
                self._store([(target, flat)], in_order(axes))
                self._shared[form] = target.array
            held = stored(self._shared[form], now.dtype, axes)
            self._computed[now] = values.substitute(held, meanings)
        self._computed[value] = self.known(now)
        return self._computed[value]

    def _store(self, results: Sequence[tuple[Term, Term]], axes: Sequence[Term]) -> None:
        targets, roots = [target for target, _ in results], [value for _, value in results]
        while True:
            if (known := [self.known(root) for root in roots]) != roots:
                roots = known
                continue
            if solutions := terms.find(roots, Solved):
                if roots == solutions[-1:] and substitution.is_whole(solutions[-1], targets[0]):
                    return substitution.store(self, solutions[-1], targets[0])
                self._computed[solutions[-1]] = substitution.stored(self, solutions[-1])
                continue
            if terms.find(roots, Iterate):
                simpler = recurrence.store(self, list(zip(targets, roots, strict=True)), axes)
                if not simpler:
                    return None
                terms.spend(_STEPS_PER_SUM)
                roots = [values.replace(root, simpler) for root in roots]
                continue
            sums = sums_in(roots)
            terms.spend(_STEPS_PER_SUM * len(sums))  # each round looks at them all again
            if any(map(self._simplify, sums)):
                continue
            if held := [x for x in sums if self._shared and _form(x) in self._shared]:
                self._materialise(held[0])
                continue
            is_single = len(roots) == len(sums) == 1 and sums[0].free == set(axes)
            for routine in (*routines.ROUTINES, contraction) if is_single else ():
                if routine.match(self, total := sums[0]):
                    value = result_of(total.dtype)
                    root = values.replace(roots[0], {total: value})
                    routine.store(self, total, Destination(targets[0], root, value))
                    return None
            heavy = [total for total in sums if routines.is_heavy(self, total)]
            if any(map(products.needs_regrouping, sums)):
                self.note(GROUPING_NOTE)
            is_broadcast = any(t.free != root.free for t, root in zip(targets, roots, strict=True))
            order, summed, left = (
                (list(axes), [], sums) if is_broadcast else grouping.rows(sums, axes, targets)
            )
            if heavy or left:
                self._materialise(_as_factor(sums_in((heavy or left)[:1])[0], heavy, roots))
            elif not sums and len({t.free for t in targets}) > 1:
                for target, root in zip(targets, roots, strict=True):
                    self.builder.compute([(target, root)], [v for v in axes if v in target.free])
                return None
            else:
                results = list(zip(targets, map(grouping.along(summed), roots), strict=True))
                if not sums:
                    return self.builder.compute(*swapping.in_pairs(results, order))
                return self.builder.compute(results, order, summed)

    def _simplify(self, total: Reduce) -> bool:
        if (found := routines.simplified(self, total)) is not None:
            self._computed[total] = found
        return found is not None


def _as_factor(total: Reduce, heavy: Sequence[Reduce], roots: Sequence[Term]) -> Term:
    """Gives the factor of another sum through which alone `total` is used, or else `total`. That
    factor has to be stored anyway, and can be made by the epilogue."""
    for factor in (x for outer in heavy for x in factors_of(outer)):
        if factor.free == total.free and sums_in([factor]) == [total]:
            rest = [values.replace(root, {factor: result_of(factor.dtype)}) for root in roots]
            if total not in sums_in(rest):
                return factor
    return total


@terms.memoised
def _flattened(value: Term) -> tuple[Term, dict[Term, Term]]:
    """A sum that is used by block and by thread is the same as one that has their flat index."""
    return sliding.compact(value, 1) if isinstance(value, Reduce) else (value, {})


def _layout(value: Term) -> list[Term]:
    """Gives a temporary's axes, slowest first. Those of a sum that is no routine's lie as the
    largest input's do, so that a thread can load vectors of it."""
    axes, loads = in_order(value.free), terms.find([value], Load)
    if not (loads and isinstance(value, Reduce)) or has_routine(value):
        return axes
    largest = max(loads, key=products.footprint)
    steps = indices.coefficients(largest.address)
    return sorted(axes, key=lambda v: steps.get(v) == largest.dtype.itemsize)


@terms.memoised
def _form(value: Term) -> Term:
    """Two loops over one array have counters of their own, and may share a temporary."""
    value = _flattened(value)[0]
    axes = enumerate(in_order(value.free))
    return values.substitute(
        value, {v: of(variable("place", extent(v), Place(n))) for n, v in axes}
    )
