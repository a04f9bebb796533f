"""Whether a rewrite and its original agree on one trial, to within what rounding can do."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from blasify.lift.calls import complex_sums
from blasify.lift.calls.model import Fft
from blasify.lift.calls.scheduling import Rewrite
from blasify.lift.check import trials
from blasify.lift.check.trials import Copies, box_in
from blasify.lift.effects.assignments import Assignment
from blasify.lift.symbolic import terms, values
from blasify.lift.symbolic.indices import count_of
from blasify.lift.symbolic.terms import Constant, FirstOrder, Load, Reduce, Scalar
from blasify.problems import dtypes
from blasify.problems.dtypes import DType

_CHUNK, _PERTURBATIONS, _SAMPLED = 1 << 24, 16, 1 << 12


def tolerance(rewrite: Rewrite, assignment: Assignment) -> float:
    """What rounding can do, relative to the result's size. For an integer, 1 or 0 outright."""
    used = {
        part.dtype for part in terms.subterms([assignment.value]) if values.is_float(part.dtype)
    }
    if not values.is_float(assignment.value.dtype):
        return float(bool(used))  # a float that is rounded to it may fall on either side
    if isinstance(assignment.value, Load | Constant | Scalar):
        return 0.0
    # The original's own sum, which is often serial, may lose a rounding at every term.
    sums = terms.find([assignment.value], Reduce)
    # The angles of its DFT are rounded, by more the longer it is.
    lengths = [count_of(x.variables) for x in sums if rewrite.calls.has(Fft)]
    running = {x.dtype for x in (*sums, *terms.find([assignment.value], FirstOrder))}
    coarsest, in_sums = (max(map(_epsilon, group), default=0.0) for group in (used, running & used))
    return (
        coarsest * ((8 if coarsest > 1e-4 else 64) + 8 * max(lengths, default=0))
        + in_sums * trials.depth([assignment.value]) / 4
    )


def _epsilon(dtype: DType) -> float:
    return float(dtypes.limits_of(dtype).eps)


class Disagreement(Exception):
    """The two runs differ by more than rounding."""


def difference(
    got: Copies,
    wanted: Copies,
    written: dict[int, Any] | None,
    perturbed: Callable[[int, float], Copies],
) -> float:
    """The largest relative difference, or Disagreement. It changes `got`.

    `written` marks the bytes of each group that the original has reached, if it ran only in part.
    `perturbed` runs the original on inputs that differ by a rounding, to show what rounding can do.
    """
    rewrite, worst = got.rewrite, 0.0
    assignments = [x for x in rewrite.effect.assignments if x.memory.group in got.groups]
    for assignment in assignments:
        size, count = assignment.value.dtype.itemsize, len(got.box(assignment))
        group = assignment.memory.group
        marks = None if written is None else box_in(written[group], assignment, f"u{size}")
        rows = max(_CHUNK * count // count_of(assignment.axes), 1)
        for part in (slice(start, start + rows) for start in range(0, count, rows)):
            pick = ... if marks is None else marks[part] != 0
            select = partial(_select, assignment, part, pick)
            worst = max(worst, _compare(got, wanted, perturbed, assignment, select))
    for assignment in assignments:
        bits, group = f"u{assignment.value.dtype.itemsize}", assignment.memory.group
        box_in(got.groups[group], assignment, bits)[...] = box_in(
            wanted.groups[group], assignment, bits
        )
    for group, content in got.groups.items():
        if not bool((content.view(np.uint64) == wanted.groups[group].view(np.uint64)).all()):
            name = rewrite.kernel.parameters[group].name
            raise Disagreement(f"only one of them changes some element of `{name}`")
    return worst


def _select(assignment: Assignment, part: slice, pick: Any, copies: Copies) -> Any:
    found = copies.box(assignment)[part][pick]
    return found.astype(np.float32) if found.dtype in dtypes.HALVES else found


def _compare(
    got: Copies,
    wanted: Copies,
    perturbed: Callable[[int, float], Copies],
    assignment: Assignment,
    select: Callable[[Copies], Any],
) -> float:
    source = _source_of_noise(got.rewrite, assignment)
    xp, allowed = got.xp, tolerance(got.rewrite, source)
    a, b = select(got), select(wanted)
    differs = (a != b) & ((a == a) | (b == b))
    if not bool(differs.any()):
        return 0.0
    is_float = values.is_float(a.dtype)
    a, b = a.astype(np.float64), b.astype(np.float64)
    gap = xp.where(differs, abs(a - b), 0)
    around = b if source is assignment else wanted.box(source)
    scale = _scale(got, around, b, differs) if is_float else 1.0
    is_near = gap <= allowed * scale
    wrong = differs & ~is_near if allowed else differs
    if allowed and is_float:
        # Libraries keep the subnormals that a kernel may flush.
        wrong &= ~(gap < dtypes.limits_of(assignment.value.dtype).smallest_normal)
        adds = any(part.op in ("add", "subtract") for part in terms.subterms([assignment.value]))
        if adds or complex_sums.NOTE in got.rewrite.notes:
            # A product that overflows gives NaN beside an infinity, and fused with it does not.
            wrong &= xp.isfinite(a) | xp.isfinite(b)
        if terms.find([assignment.value], FirstOrder):
            wrong &= xp.isfinite(b)  # a scan may bring back a state that has overflowed
    for seed in range(1, _PERTURBATIONS + 1):
        if allowed and bool(wrong.any()):
            other = select(perturbed(seed, min(allowed, 1e-2) / 8 if is_float else 1e-6))
            is_unstable = xp.isfinite(other) != xp.isfinite(b)
            wrong &= ~(is_unstable | (gap <= 4 * abs(other - b)))
    if bool(wrong.any()):
        digits = 17 if assignment.value.dtype.itemsize == 8 else 9
        ours, theirs = (f"{float(x.ravel()[int(wrong.argmax())]):.{digits}g}" for x in (a, b))
        name = assignment.memory.name
        raise Disagreement(f"`{name}` gets {ours} where the original gives {theirs}")
    return float(xp.where(is_near, gap / scale, 0).max()) if is_float else 0.0


def _source_of_noise(rewrite: Rewrite, assignment: Assignment) -> Assignment:
    """A filter's lags that meet no sample are a box of zeros, which an FFT makes with the rest."""
    if not rewrite.calls.has_fft or not isinstance(assignment.value, Constant):
        return assignment
    alike = (x for x in rewrite.effect.assignments if x.memory is assignment.memory)
    return next((x for x in alike if terms.find([x.value], Reduce)), assignment)


def _scale(got: Copies, around: Any, wanted: Any, differs: Any) -> Any:
    """What each error is measured against: its own size, and that of the results that cancel as it
    may have."""
    return _sizes(got.xp, wanted) + typical(got.rewrite, got.xp, around, differs)


def _sizes(xp: Any, results: Any) -> Any:
    return xp.where(xp.isfinite(results), abs(results), 0)


def typical(rewrite: Rewrite, xp: Any, wanted: Any, differs: Any) -> float:
    """A low quantile of the results that differ, which a mask or an outlier does not move. Only an
    FFT, as `explain` declares, has errors that go by the large results too."""
    if rewrite.calls.has_fft:
        return float(_sizes(xp, wanted).mean(dtype=np.float64)) + math.ulp(0)
    alike = wanted[differs]
    alike = xp.sort(_sizes(xp, alike[:: alike.size // _SAMPLED + 1]))
    return min(float(alike[alike.size // 2]), 8 * float(alike[alike.size // 10])) + math.ulp(0)
