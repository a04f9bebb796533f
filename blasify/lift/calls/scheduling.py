"""Chooses the calls for the assignments, and an order in which none spoils another's input.

for i: y[i] = x[i] / sum(x[k] for k);  for i: x[i] = 0
->  one pass that reduces and stores y, and only then one that fills x
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import NamedTuple

from blasify.errors import CannotRewrite
from blasify.lift import ir
from blasify.lift.calls import (
    chunking,
    complex_sums,
    contraction,
    correlation,
    counting,
    masking,
    noise,
    packed,
    products,
    scan,
    sliding,
    substitution,
    transform,
)
from blasify.lift.calls.builder import Builder, Destination, NoRoom, replaced, result_of, stored
from blasify.lift.calls.complex_sums import ComplexSums, has_routine
from blasify.lift.calls.formulas import leaves_of
from blasify.lift.calls.model import Calls
from blasify.lift.calls.products import factors_of, has_reuse
from blasify.lift.calls.recall import Results
from blasify.lift.effects.assignments import Assignment, Effect, collide, effect_of, may_meet
from blasify.lift.launch.shape import Launch
from blasify.lift.symbolic import assumptions, indices, sizes, terms, values, zeros
from blasify.lift.symbolic.assumptions import GridAxis, example, size_for
from blasify.lift.symbolic.indices import of
from blasify.lift.symbolic.terms import (
    TRUE,
    Current,
    Load,
    Place,
    Reduce,
    Select,
    Solved,
    Stored,
    Term,
    extent,
    extents,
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
_MOST_RESULTS = 8
_MOST_STEPS = 30_000
_MOST_WASTE, _NEGLIGIBLE_WORK = 4, 1 << 26
# Each has `match(schedule, total)`, and `store(schedule, total, into)`, which adds its calls.
_ROUTINES = transform, correlation, scan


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
    return effect_of(kernel, launch, terms.memoised(partial(_is_whole, launch)))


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


def _sums(roots: Sequence[Term]) -> list[Reduce]:
    """The reductions in `roots`, inner ones first."""
    return [x for x in subterms(roots, lambda term: not term.is_index) if isinstance(x, Reduce)]


def _is_costly(value: Term) -> bool:
    return any(isinstance(x, Reduce | Solved) for x in subterms([value]))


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
        for whole in _groups(self._as_complex(assignments)):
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
            others = {*_sums([*map(values.rewriting(lasting.find), (s.value for s in later))])}
            for total in _sums([assignment.value for assignment in group]):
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

    def _as_complex(self, assignments: Sequence[Assignment]) -> list[Assignment]:
        """Real sums that are the parts of one complex sum become that, and so may their stores."""
        finder = ComplexSums(self.builder.launch)
        changes = finder.parts(_sums([s.value for s in assignments]))

        def rule(term: Term) -> Term | None:
            if not isinstance(term, Reduce):
                return None
            found = changes.get(term) or transform.with_twiddle(self, term) or _separate(term)
            return found and change(found)

        def is_noisy(total: Reduce) -> bool:
            found = correlation.read(total)
            is_long = found is not None and found.is_long and correlation.match(self, total)
            return is_long or transform.match(self, total)

        change, changed = values.rewriting(rule), []
        for assignment in assignments:
            self.line = assignment.line
            changed.append(assignment._replace(value=change(assignment.value)))
            if changes.keys() & {*_sums([assignment.value])}:
                self.note(complex_sums.NOTE)
        return finder.joined(changed, is_noisy)

    def _save_inputs(self, group: list[Assignment], pending: list[list[Assignment]]) -> None:
        """Before `group` overwrites them: as reductions, which are small, or else as copies."""
        for other in pending:
            for total in _sums([self.known(s.value) for s in other]):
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
            axes = in_order(now.free)
            if (form := _form(now)) not in self._shared:
                name = {Reduce: "sums", Solved: "solution"}.get(type(now), "factor")
                target = self.builder.temporary(name, now.dtype, axes)
                self._store([(target, now)], axes)
                self._shared[form] = target.array
            self._computed[now] = stored(self._shared[form], now.dtype, axes)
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
            sums = _sums(roots)
            if any(map(self._simplify, sums)):
                continue
            if held := [x for x in sums if self._shared and _form(x) in self._shared]:
                self._materialise(held[0])
                continue
            is_single = len(roots) == len(sums) == 1 and sums[0].free == set(axes)
            for routine in (*_ROUTINES, contraction) if is_single else ():
                if routine.match(self, total := sums[0]):
                    value = result_of(total.dtype)
                    root = replaced(roots[0], total, value)
                    routine.store(self, total, Destination(targets[0], root, value))
                    return None
            heavy = [total for total in sums if self._is_heavy(total)]
            if any(map(products.needs_regrouping, sums)):
                self.note(GROUPING_NOTE)
            is_broadcast = any(t.free != root.free for t, root in zip(targets, roots, strict=True))
            order, summed, left = (
                (list(axes), [], sums) if is_broadcast else _rows(sums, axes, targets)
            )
            if heavy or left:
                self._materialise(_as_factor(_sums((heavy or left)[:1])[0], heavy, roots))
            elif not sums and len({t.free for t in targets}) > 1:
                for target, root in zip(targets, roots, strict=True):
                    self.builder.compute([(target, root)], [v for v in axes if v in target.free])
                return None
            else:
                results = list(zip(targets, map(_along(summed), roots), strict=True))
                return self.builder.compute(results, order, summed)

    def _is_heavy(self, total: Reduce) -> bool:
        """Whether it is worth a call of its own, and a temporary."""
        return any(routine.match(self, total) for routine in _ROUTINES) or (
            contraction.match(self, total) and has_reuse(total, factors_of(total))
        )

    def _simplify(self, total: Reduce) -> bool:
        """Takes a step towards a routine that computes `total`, if there is one."""
        found = packed.gathered(self, total) or _separate(total)
        found = found or transform.with_twiddle(self, total) or counting.closed_form(total)
        if not found and not correlation.match(self, total) and not scan.match(self, total):
            found = masking.unguarded(self, total) or correlation.padded(self, total)
        if found is not None:
            self._computed[total] = found
        return found is not None


def _as_factor(total: Reduce, heavy: Sequence[Reduce], roots: Sequence[Term]) -> Term:
    """Gives the factor of another sum through which alone `total` is used, or else `total`. That
    factor has to be stored anyway, and can be made by the epilogue."""
    for factor in (x for outer in heavy for x in factors_of(outer)):
        if factor.free == total.free and _sums([factor]) == [total]:
            rest = [replaced(root, factor, result_of(factor.dtype)) for root in roots]
            if total not in _sums(rest):
                return factor
    return total


def _form(value: Term) -> Term:
    """Two loops over one array have counters of their own, and may share a temporary."""
    axes = enumerate(in_order(value.free))
    return values.substitute(
        value, {v: of(variable("place", extent(v), Place(n))) for n, v in axes}
    )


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


def _is_whole(launch: Launch, total: Reduce) -> bool:
    """Whether a routine takes the sum with its edges, so that they need not be cut off."""
    if total.guard is TRUE and not terms.find([total.body], Select):
        return False
    forms = ComplexSums(launch).whole(total), *_sums([_separate(total) or total])[-1:]
    return any(x and (masking.match(x) or correlation.read(x) or scan.read(x)) for x in forms)


def _rows(
    sums: list[Reduce], axes: Sequence[Term], targets: Sequence[Term]
) -> tuple[list[Term], list[Term], list[Reduce]]:
    """The axes of one call, with the reduced ones last; the variables that stand for those inside
    a reduction; and the reductions that do not fit that call."""
    nested = [total for total in sums if not total.free <= set(axes)]
    if nested or not sums:
        return list(axes), [], nested
    for first in reversed(sums):
        summed, across = list(first.variables), [v for v in axes if v not in first.free]
        kept = [v for v in axes if v in first.free]
        fits = all(target.free in (set(kept), set(axes)) for target in targets)
        if fits and (not across or extents(across) == extents(summed)):
            left = [
                t for t in sums if t.free != first.free or extents(t.variables) != extents(summed)
            ]
            return kept + (across or summed), summed, left
    return list(axes), [], sums


def _along(summed: Sequence[Term]) -> Callable[[Term], Term]:
    """Gives every reduction the variables `summed`."""

    def rule(term: Term) -> Term | None:
        if not isinstance(term, Reduce):
            return None
        rename = values.substitution(
            dict(zip(term.variables, map(indices.of, summed), strict=True))
        )
        guard, body = (rename(change(x)) for x in (term.guard, term.body))
        return Reduce(term.dtype, term.operator, guard, body, tuple(summed))

    change = values.rewriting(rule)
    return change


def _groups(assignments: Sequence[Assignment]) -> list[list[Assignment]]:
    """Statements that one call can do, having read their inputs once. The widest comes first."""
    alone = {
        s
        for s in assignments
        if s.value.free != set(s.axes)
        or isinstance(s.value, Solved)
        or any(o is not s and collide(o, s) for o in assignments)
    }
    groups: dict[Assignment, list[Assignment]] = {s: [s] for s in alone}
    for assignment in sorted(assignments, key=lambda s: -len(s.axes)):
        if assignment in alone:
            continue
        sums = set(_sums([assignment.value]))
        loads = {load.memory for load in terms.find([assignment.value], Load)}
        for first, group in groups.items():
            roots = [member.value for member in group]
            shares_sum = set(assignment.axes) <= set(first.axes) and sums.intersection(_sums(roots))
            shares_input = assignment.axes == first.axes and loads.intersection(
                x.memory for x in terms.find(roots, Load)
            )
            if (
                first not in alone
                and len(group) < _MOST_RESULTS
                and (shares_sum or shares_input)
                # A routine writes straight to a result that is alone.
                and not any(has_routine(x) or scan.read(x) for x in sums ^ {*_sums(roots)})
            ):
                group.append(assignment)
                break
        else:
            groups[assignment] = [assignment]
    return [groups[assignment] for assignment in assignments if assignment in groups]
