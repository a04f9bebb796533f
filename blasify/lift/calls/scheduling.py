"""Chooses the calls for the statements, and an order in which none spoils another's input."""

from collections.abc import Callable, Sequence
from string import ascii_letters

import numpy as np

from blasify.lift.calls import noise, patterns
from blasify.lift.calls.patterns import Correlation, Transform
from blasify.lift.calls.script import Script, axes_of, in_order, leaves_of, stored
from blasify.lift.effects.assignments import Statement, collide, may_meet, stretched
from blasify.lift.symbolic import indices, terms, values
from blasify.lift.symbolic.terms import Term, extent, extents, make, subterms, variable, volume
from blasify.problems import dtypes

FILTER_NOTE = (
    "the correlation is done by FFT, so its rounding error goes by the largest samples nearby, and "
    "one NaN or infinity spreads beyond the taps"
)
TRANSFORM_NOTE = (
    "the DFT is done by FFT, whose angles are exact, where the original's are rounded; the "
    "rewrite is the nearer to the true transform"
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
_COUNTER = 2048
_SUMMED = "klmnpqrstuvw"
_KEPT = "ijabcdefgh" + ascii_letters[26:]


def _sums(roots: Sequence[Term]) -> list[Term]:
    """The reductions in `roots`, inner ones first."""
    return [term for term in subterms(roots, lambda term: not term.is_index) if term.op == "reduce"]


class Schedule:
    def __init__(self, script: Script, note: Callable[[str, int], object]) -> None:
        self.script, self.note = script, note
        self.computed: dict[Term, Term] = {}
        self.temporaries: dict[Term, str] = {}
        self.transforms: dict[tuple[Term, int], str] = {}
        self.angle_error = 0.0  # of the original's DFT, in units of its precision
        self._sensitivity = noise.Sensitivity.SMOOTH

    def write(self, statements: Sequence[Statement]) -> None:
        self._sensitivity = noise.sensitivity(statement.value for statement in statements)
        pending = _groups([part for whole in statements for part in _with_short_counters(whole)])
        while pending:
            ready = [
                group
                for place, group in enumerate(pending)
                if not any(collide(a, b) for other in pending[:place] for a in other for b in group)
            ]
            harmless = next((g for g in ready if not self._spoiled(g, pending)), None)
            group = harmless or ready[0]
            self.script.line = group[0].line
            if harmless is None:
                self._save_inputs(group, pending)
            pending.remove(group)
            others = {total for other in pending for total in _sums([s.value for s in other])}
            for total in _sums([statement.value for statement in group]):
                if total in others and total.free <= set(group[0].axes):
                    self._materialise(total)
            self._store([(s.current, s.value) for s in group], group[0].axes)

    def _save_inputs(self, group: list[Statement], pending: list[list[Statement]]) -> None:
        """Before `group` overwrites them: as reductions, which are small, or else as copies."""
        for other in pending:
            for total in _sums([self._known(s.value) for s in other]):
                if other is not group and total.free < set(other[0].axes):
                    self._materialise(total)
        for statement in self._spoiled(group, pending):
            self.script.snapshot(statement.memory)

    def _spoiled(self, group: list[Statement], pending: list[list[Statement]]) -> list[Statement]:
        """Those of `group` that overwrite what another group has yet to read."""
        roots = [self._known(s.value) for other in pending if other is not group for s in other]
        loads = [leaf for leaf in leaves_of(roots) if leaf.op == "load"]
        return [
            s
            for s in group
            if any(
                load.data is s.memory
                and may_meet(s.address, s.value.dtype.itemsize, load.args[0], load.dtype.itemsize)
                for load in loads
            )
        ]

    def _known(self, value: Term) -> Term:
        return values.rewriting(self.computed.get)(value)

    def _materialise(self, value: Term) -> Term:
        """A temporary that holds `value`."""
        now = self._known(value)
        if now.op != "stored" and now not in self.computed:
            axes = in_order(now.free)
            # Two loops over one array have counters of their own, and may share a temporary.
            places = {v: indices.of(variable("place", extent(v), n)) for n, v in enumerate(axes)}
            form = values.substituted(now, places)
            if form not in self.temporaries:
                wish = "sums" if now.op == "reduce" else "factor"
                target = self.script.temporary(wish, now.dtype, axes)
                self._store([(target, now)], axes)
                self.temporaries[form] = target.data
            self.computed[now] = stored(self.temporaries[form], now.dtype, axes)
        self.computed[value] = self._known(now)
        return self.computed[value]

    def _store(self, results: Sequence[tuple[Term, Term]], axes: Sequence[Term]) -> None:
        targets, roots = [target for target, _ in results], [value for _, value in results]
        while True:
            known = [self._known(root) for root in roots]
            if known != roots:
                roots = known
                continue
            sums = _sums(roots)
            is_bare = roots == sums and roots[0].free == set(axes) and len(roots) == 1
            if is_bare and (correlation := self._correlation(roots[0])):
                self._filter(roots[0], correlation, targets[0])
                return None
            if any(self._by_library(total) for total in sums):
                continue
            contractions = [total for total in sums if self._is_contraction(total)]
            if len(roots) == 1 and len(sums) == 1 and contractions and sums[0].free == set(axes):
                return self._einsum(sums[0], targets[0], roots[0], axes)
            heavy = [
                total
                for total in contractions
                if patterns.has_reuse(total, patterns.factors_of(total))
            ]
            if any(map(patterns.needs_regrouping, sums)):
                self.note(GROUPING_NOTE, self.script.line)
            is_broadcast = any(t.free != root.free for t, root in zip(targets, roots, strict=True))
            order, summed, left = (
                (list(axes), [], sums) if is_broadcast else _rows(sums, axes, targets)
            )
            if not (heavy or left):
                if not sums and len({t.free for t in targets}) > 1:
                    for target, root in zip(targets, roots, strict=True):
                        self.script.compute([(target, root)], [v for v in axes if v in target.free])
                    return None
                renamed = _along(summed)
                return self.script.compute(
                    list(zip(targets, map(renamed, roots), strict=True)), order, summed
                )
            self._materialise(_sums((heavy or left)[:1])[0])

    def _by_library(self, total: Term) -> bool:
        """Takes a step towards a transform or a filter that computes `total`, if there is one."""
        if (separated := patterns.separated(total)) is not None:
            self.computed[total] = separated
        elif (transform := self._transform(total)) is not None:
            self.computed[total] = self._fft(total, transform)
        elif (correlation := self._correlation(total)) is not None:
            self.computed[total] = self._filter(total, correlation)
        return total in self.computed

    def _correlation(self, total: Term) -> Correlation | None:
        found = patterns.correlation(total)
        return found if found and self._bears(noise.Sensitivity.SMOOTH) else None

    def _transform(self, total: Term) -> Transform | None:
        """The loop's own rounded angles make more noise than an FFT, but for the plain sum at
        frequency 0, which at a power of two stays a plain sum."""
        found = patterns.transform(total)
        is_plain = found is not None and found.length.bit_count() == 1
        most = noise.Sensitivity.DECIBELS if is_plain else noise.Sensitivity.SMOOTH
        return found if found and self._bears(most) else None

    def _bears(self, most: noise.Sensitivity) -> bool:
        if self._sensitivity > most:
            self.note(NOISE_NOTE, self.script.line)
        return self._sensitivity <= most

    def _is_contraction(self, total: Term) -> bool:
        factors = patterns.factors_of(total)
        if patterns.has_reuse(total, factors):
            sizes = (volume(x.free) * x.dtype.itemsize for x in factors if not patterns.is_view(x))
            return max(sizes, default=0) <= self.script.room
        slides = any(patterns.footprint(x) < volume(x.free) for x in factors)
        is_viewed = bool(factors) and all(map(patterns.is_view, factors))
        return is_viewed and not (slides and len(total.free) > 0)

    def _viewed(self, value: Term) -> Term:
        return value if patterns.is_view(value) else self._materialise(value)

    def _einsum(self, total: Term, target: Term, root: Term, axes: Sequence[Term]) -> None:
        script, factors, summed = self.script, patterns.factors_of(total), total.args[2:]
        value = make("stored", total.dtype, (), "s")
        root = values.rewriting({total: value}.get)(root)
        halves = {x.args[0].dtype if x.op == "cast" else None for x in factors}
        if total.dtype == dtypes.FLOAT32 and len(halves) == 1 and halves <= set(dtypes.HALVES):
            factors = [factor.args[0] for factor in factors]  # their sums are float32 as it is
            narrow = make("stored", factors[0].dtype, (), "s")
            root = values.rewriting({value: make("cast", total.dtype, (narrow,))}.get)(root)
            value = narrow
        letters = dict(zip(axes, _KEPT, strict=False)) | dict(
            zip(summed, _SUMMED + _KEPT[::-1], strict=False)
        )
        labels, operands = [], []
        for factor in map(self._viewed, factors):
            if factor.op == "stored":
                own = axes_of(factor)
            else:
                weights = indices.coefficients(factor.args[0])
                own = sorted(weights, key=lambda v: -abs(weights[v]))
            labels.append("".join(letters[v] for v in own))
            operands.append(script.array(factor, own))
        arguments = [f'"{",".join(labels)}->{"".join(letters[v] for v in axes)}"', *operands]
        lines: list[str] = []
        if root is not value:
            arguments.append(f"epilogue={script.epilogue(root, value, axes, lines)}")
        script.call("blasify.einsum", [*arguments, f"out={script.target(target, axes)}"], lines)

    def _filter(self, total: Term, found: Correlation, target: Term | None = None) -> Term:
        script, batch = self.script, in_order(total.free - {found.output})
        sample = variable("sample", extent(found.output) + found.tap.high)
        signal = values.substituted(
            found.signal, {found.output: indices.of(sample), found.tap: indices.number(0)}
        )
        taps = script.array(self._viewed(found.taps), [*batch, found.tap])
        target = target or script.temporary("filtered", total.dtype, [*batch, found.output])
        arguments = [
            script.array(signal, [*batch, sample]),
            taps,
            'mode="valid"',
            "epilogue=np.real",
        ]
        out = script.target(target, [*batch, found.output])
        script.call("blasify.pulse_compress", [*arguments, f"out={out}"], [])
        self.note(FILTER_NOTE, script.line)
        return target

    def _fft(self, total: Term, found: Transform) -> Term:
        script, batch = self.script, in_order(found.signal.free - {found.time})
        key = found.signal, found.length
        if key not in self.transforms:
            signal = script.array(self._viewed(found.signal), [*batch, found.time])
            shape = (*extents(batch), found.length)
            dtype = np.result_type(total.dtype, np.complex64)
            text, step = f"np.fft.fft({signal}, {found.length})", f"cufft: Fft {dtype}{list(shape)}"
            self.transforms[key] = script.assign("spectrum", text, shape, dtype, step)
        kept = (
            "" if extent(found.frequency) == found.length else f"[..., : {extent(found.frequency)}]"
        )
        part = f"{self.transforms[key]}{kept}.{'real' if found.wave == 'cos' else 'imag'}"
        axes = [*batch, found.frequency]
        name = script.assign(f"{found.wave}_sums", f"{part}.copy()", extents(axes), total.dtype)
        result = stored(name, total.dtype, axes)
        self.note(TRANSFORM_NOTE, script.line)
        self.angle_error = max(self.angle_error, 8.0 * extent(found.time))
        is_negated = found.wave == "sin" and found.sign > 0
        zero = values.constant(0, total.dtype)
        return values.apply("subtract", total.dtype, zero, result) if is_negated else result


def _rows(
    sums: list[Term], axes: Sequence[Term], targets: Sequence[Term]
) -> tuple[list[Term], list[Term], list[Term]]:
    """The axes of one call, with the reduced ones last; the variables that stand for those inside
    a reduction; and the reductions that do not fit that call."""
    nested = [total for total in sums if not total.free <= set(axes)]
    if nested or not sums:
        return list(axes), [], nested
    for first in reversed(sums):
        summed, across = list(first.args[2:]), [v for v in axes if v not in first.free]
        kept = [v for v in axes if v in first.free]
        fits = all(target.free in (set(kept), set(axes)) for target in targets)
        if fits and (not across or extents(across) == extents(summed)):
            left = [
                t for t in sums if t.free != first.free or extents(t.args[2:]) != extents(summed)
            ]
            return kept + (across or summed), summed, left
    return list(axes), [], sums


def _along(summed: Sequence[Term]) -> Callable[[Term], Term]:
    """Gives every reduction the variables `summed`."""

    def rule(term: Term) -> Term | None:
        if term.op != "reduce":
            return None
        rename = values.substitution(dict(zip(term.args[2:], map(indices.of, summed), strict=True)))
        return make(
            "reduce", term.dtype, (*(rename(change(x)) for x in term.args[:2]), *summed), term.data
        )

    change = values.rewriting(rule)
    return change


def _with_short_counters(statement: Statement) -> list[Statement]:
    """A value that uses a long index would read it from an array, so that index becomes two."""
    for axis in set(statement.axes).intersection(leaves_of([statement.value])):
        if extent(axis) >= max(_COUNTER**2 // 16, volume(statement.axes) // 8):
            rows, left = divmod(extent(axis), _COUNTER)
            parts = [(0, [rows, _COUNTER]), (rows * _COUNTER, [left])]
            return [stretched(statement, axis, *part) for part in parts[: 1 + bool(left)]]
    return [statement]


def _groups(statements: Sequence[Statement]) -> list[list[Statement]]:
    """Statements that one call can do, having read their inputs once. The widest comes first."""
    alone = {
        s
        for s in statements
        if s.value.free != set(s.axes) or any(o is not s and collide(o, s) for o in statements)
    }
    groups: dict[Statement, list[Statement]] = {s: [s] for s in alone}
    for statement in sorted(statements, key=lambda s: -len(s.axes)):
        if statement in alone:
            continue
        sums = set(_sums([statement.value]))
        loads = {load.data for load in terms.find([statement.value], "load")}
        for first, group in groups.items():
            roots = [member.value for member in group]
            shares_sum = set(statement.axes) <= set(first.axes) and sums.intersection(_sums(roots))
            shares_input = statement.axes == first.axes and loads.intersection(
                x.data for x in terms.find(roots, "load")
            )
            if first not in alone and len(group) < _MOST_RESULTS and (shares_sum or shares_input):
                group.append(statement)
                break
        else:
            groups[statement] = [statement]
    return [groups[statement] for statement in statements if statement in groups]
