"""A contraction as a sequence of smaller ones, two factors at a time.

A label that only one factor has is summed there first. opt_einsum then orders the pairs. It wins
whenever that does less arithmetic than one pass over all labels at once.
"""

from collections.abc import Iterator
from dataclasses import replace

from blasify.problems import dtypes
from blasify.problems.dtypes import DType
from blasify.problems.expression import Expression
from blasify.problems.layout import Axis, View, dense_strides
from blasify.problems.problem import Contraction
from blasify.routes.draft import Draft, Search
from blasify.routes.roles import private_sums
from blasify.steps import Refusal


def propose(work: Contraction, search: Search) -> Iterator[Draft | Refusal]:
    private = private_sums(work)
    if len(work.factors) < (2 if private else 3):
        return
    draft = Draft(search)
    # A sum of float16 may overflow, and an early rounding of any sum may cancel the result.
    wide = dtypes.widened(work.dtype)
    factors = list(work.factors)
    unowned = [axis for axis in private if not any(f.strides[axis] for f in factors)]
    smallest = min(range(len(factors)), key=lambda number: factors[number].nbytes)
    for number, factor in enumerate(factors):
        own = [axis for axis in private if factor.strides[axis]]
        if summed := own + (unowned if number == smallest else []):
            factors[number] = _intermediate(draft, work, [factor], summed, wide, "fused")

    # bfloat16 has float32's range, so products may stay in it, and on the matrix units.
    between = work.dtype if work.dtype == dtypes.BFLOAT16 else wide
    pending = [axis for axis in work.summed if axis not in private]
    for positions in _order(work, factors)[:-1]:
        group = [factors.pop(position) for position in sorted(positions, reverse=True)]
        summed = [axis for axis in pending if not any(f.strides[axis] for f in factors)]
        pending = [axis for axis in pending if axis not in summed]
        factors.append(_intermediate(draft, work, group, summed, between, search.route))

    last = tuple(factor.transpose([*work.kept, *pending]) for factor in factors)
    rest = replace(work, factors=last, dtype=_dtype(work, factors), path="auto")
    draft.solve(rest, search.route)
    yield draft


def _dtype(work: Contraction, factors: list[View]) -> DType:
    wide = dtypes.widened(work.dtype)
    return wide if any(factor.dtype == wide for factor in factors) else work.dtype


def _order(work: Contraction, factors: list[View]) -> list[tuple[int, ...]]:
    if len(factors) == 2:
        return [(0, 1)]
    import opt_einsum.paths

    inputs = [frozenset(map(str, factor.varying)) for factor in factors]
    output = frozenset(map(str, work.kept)) & frozenset().union(*inputs)
    sizes = {str(axis): extent for axis, extent in enumerate(work.shape)}
    path = work.path
    if isinstance(path, str):
        path = opt_einsum.paths.get_path_fn(path)(inputs, output, sizes)
    pairs: list[tuple[int, ...]] = []
    # A step of the path may name one factor, or more than two, so its list and ours differ.
    theirs, ours = list(range(len(factors))), list(range(len(factors)))
    for positions in path:
        joined, *others = (theirs.pop(position) for position in sorted(positions, reverse=True))
        for other in others:
            pairs.append((ours.index(joined), ours.index(other)))
            ours = [*(x for x in ours if x not in (joined, other)), joined]
        theirs.append(joined)
    return pairs


def _intermediate(
    draft: Draft,
    work: Contraction,
    group: list[View],
    summed: list[int],
    dtype: DType,
    route: str | None,
) -> View:
    """Contracts `group` into a temporary, and gives that over all the axes of `work`."""
    kept = list(dict.fromkeys(a for factor in group for a in factor.varying if a not in summed))
    # Shared axes first, and each factor's own together: the layout that a GEMM writes.
    kept.sort(key=lambda axis: not all(factor.strides[axis] for factor in group))
    shape = tuple(work.shape[axis] for axis in kept)
    result = draft.temporary(shape, dtype, dense_strides(shape))
    factors = tuple(factor.transpose([*kept, *summed]) for factor in group)
    identity = Expression.value(dtypes.widened(work.dtype))
    draft.solve(Contraction(factors, _dtype(work, group), identity, result, work.tf32), route)
    spread = [
        Axis(kept.index(axis), extent) if axis in kept else Axis(len(kept), extent)
        for axis, extent in enumerate(work.shape)
    ]
    return result.extended((1,)).regroup(spread)
