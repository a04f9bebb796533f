"""GEMMs over parts of the sum, as a batch, and then a sum of the parts.

It wins when the result is small beside the factors, and either the summed axes do not fold into
one without a copy, or a batch of small results cannot fill the GPU.
"""

from collections.abc import Iterator
from dataclasses import replace

from blasify.problems import dtypes
from blasify.problems.expression import Expression
from blasify.problems.layout import Axis, dense_strides
from blasify.problems.problem import Contraction
from blasify.routes import cublas, gemm
from blasify.routes.draft import Draft, Search
from blasify.routes.roles import roles_of
from blasify.steps import Refusal

_SHORTEST_PART = 256
_PART_COUNTS = (8, 32, 128)


def propose(work: Contraction, search: Search) -> Iterator[Draft | Refusal]:
    if work.depth < 4 * _SHORTEST_PART or gemm.refusal(cublas.method_for(work, search.target)):
        return
    room = max(factor.nbytes for factor in work.factors) // work.out.nbytes
    if room < 2:
        return
    for part, summed in _splits(work, search.target.is_gpu):
        if part.extent <= room:
            yield from _in_parts(work, search, part, summed)


def _splits(work: Contraction, is_gpu: bool) -> Iterator[tuple[Axis, list[Axis]]]:
    """An axis to keep for now, with the axes that are then left to sum."""
    axes = [Axis(axis, work.shape[axis]) for axis in work.summed]
    if len(axes) > 1:
        for part in axes:
            yield part, [axis for axis in axes if axis != part]
    if not is_gpu:
        return
    source, extent, _ = axes[0]
    most = min(extent // 2, work.depth // _SHORTEST_PART)
    divisors = [count for count in range(2, min(most, 256) + 1) if extent % count == 0]
    for count in {min(divisors, key=lambda d: abs(d - aim)) for aim in _PART_COUNTS if divisors}:
        yield Axis(source, count, extent // count), [Axis(source, extent // count), *axes[1:]]


def _in_parts(work: Contraction, search: Search, part: Axis, summed: list[Axis]) -> Iterator[Draft]:
    draft = Draft(search)
    rank, wide = work.out.rank, dtypes.widened(work.dtype)
    roles = roles_of(work)
    shape = (*work.out.shape, part.extent)
    strides = dense_strides(shape, [*roles.batch, rank, *roles.m, *roles.n])
    parts = draft.temporary(shape, wide, strides)
    kept = [Axis(axis, work.shape[axis]) for axis in work.kept]
    factors = tuple(factor.regroup([*kept, part, *summed]) for factor in work.factors)
    first = replace(work, factors=factors, expression=Expression.value(wide), out=parts)
    method = cublas.method_for(first.simplified(), search.target)
    if plan := gemm.best_plan(method, draft.inner("cublas")):
        draft.include(plan)
        draft.solve(replace(work, factors=(parts,), dtype=wide), "fused")
        yield draft
