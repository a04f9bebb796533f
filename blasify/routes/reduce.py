"""A contraction in one pass, with each thread streaming its own terms.

It takes any dtype, strides and number of factors, and wins when each element of the largest factor
is used about once: dots, reductions, matrix-vector products, the forum's triple loop. When there
are too few outputs to fill the GPU, each sum is split in fixed parts that a second, small pass
adds in a fixed order, so the result repeats bit for bit.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from blasify.planning.draft import Draft, Search
from blasify.planning.target import Target
from blasify.problems import dtypes
from blasify.problems.expression import Expression, product
from blasify.problems.layout import (
    VECTOR_BYTES,
    View,
    by_stride,
    ceil_div,
    dense_strides,
    power_of_two_above,
)
from blasify.problems.problem import Contraction, Map
from blasify.steps import Reduce, Refusal

THREADS = 256
# Threads to launch for each multiprocessor before the sums stop being shared out.
WANTED_THREADS = 2048
LOADS_IN_FLIGHT = 8
# Bounds the rounding error of a running sum, which stalls altogether at 2^24 terms in float32.
LONGEST_CHAIN = 1 << 16


def propose(work: Contraction, search: Search) -> Iterator[Draft | Refusal]:
    if not work.summed:
        draft = Draft(search)
        terms = product(list(work.factors), dtypes.widened(work.dtype))
        draft.add(Map(work.expression.after(terms), work.out))
        yield draft
        return
    largest = max(work.factors, key=lambda factor: factor.nbytes)
    yield _reduced(Draft(search), work, largest)
    if len(work.factors) > 1 and any(_crosses(factor, largest) for factor in work.factors):
        draft = Draft(search)
        order = by_stride(largest, range(largest.rank))
        factors = tuple(draft.packed(f, order) if _crosses(f, largest) else f for f in work.factors)
        yield _reduced(draft, replace(work, factors=factors), largest)
    order = by_stride(largest, work.kept)
    if order != list(work.kept):
        draft = Draft(search)
        wide = dtypes.widened(work.dtype)
        sums = draft.temporary(work.out.shape, wide, dense_strides(work.out.shape, order))
        _reduced(draft, replace(work, expression=Expression.value(wide), out=sums), largest)
        draft.add(Map(work.expression.reading(sums), work.out))
        yield draft


def _crosses(factor: View, largest: View) -> bool:
    """Whether reading `largest` in order reads `factor` against its grain."""
    fastest = largest.varying[-1:]
    return bool(fastest and factor.strides[fastest[0]]) and factor.varying[-1:] != fastest


def _reduced(draft: Draft, work: Contraction, guide: View) -> Draft:
    target = draft.search.target
    step = schedule(work.ordered_like(guide, guide), target)
    work, wide = step.work, dtypes.widened(work.dtype)
    splits, limit = step.splits, draft.search.workspace_limit
    if limit is not None:
        splits = min(splits, (limit - draft.used_bytes - 256) // (work.out.size * wide.itemsize))
    if splits <= 1:
        draft.add(replace(step, splits=1))
        return draft
    parts = draft.temporary((splits, *work.out.shape), wide)
    first = replace(
        work, expression=Expression.value(wide), out=parts.transpose(range(1, parts.rank))
    )
    draft.add(replace(step, work=first, splits=splits, split_stride=parts.strides[0]))
    second = replace(work, factors=(parts.transpose([*range(1, parts.rank), 0]),), dtype=wide)
    draft.add(replace(schedule(second.simplified(), target), splits=1))
    return draft


def schedule(work: Contraction, target: Target) -> Reduce:
    """How to share `work` among threads. Its axes are in the order of its largest factor."""
    largest = max(work.factors, key=lambda factor: factor.nbytes)
    along_sum = not work.kept or largest.varying[-1:] not in ([], [work.kept[-1]])
    axis = largest.rank - 1 if along_sum else work.kept[-1]
    widest = max(view.dtype.itemsize for view in work.factors)
    vector = largest.widest_vector(axis, min(VECTOR_BYTES // widest, 8))
    sums = work.depth // vector if along_sum else work.depth
    columns = work.out.size if along_sum else work.out.size // vector
    wanted = target.multiprocessors * WANTED_THREADS

    rows, row_axis = 1, False
    if not along_sum and (shared := _row_axis(work, largest, target)) is not None:
        order = [shared, *(a for a in work.kept if a != shared)]
        work = replace(
            work,
            factors=tuple(f.transpose([*order, *work.summed]) for f in work.factors),
            expression=work.expression.with_views(lambda view: view.transpose(order)),
            out=work.out.transpose(order),
        )
        rows, row_axis = 4 if vector <= 4 else 2, True
        columns //= work.shape[0]
    elif sums < LOADS_IN_FLIGHT and columns >= 4 * wanted:
        rows = 4 if sums <= 2 else 2
    in_flight = LOADS_IN_FLIGHT * (1 if vector * widest > 4 else 2 if along_sum or row_axis else 4)
    in_flight //= 1 if row_axis else sum(2 * f.nbytes > largest.nbytes for f in work.factors)
    unroll = max(min(in_flight // rows, power_of_two_above(sums)), 1)
    unroll = 1 << unroll.bit_length() - 1
    jobs = columns * (ceil_div(work.shape[0], rows) if row_axis else 1) // (1 if row_axis else rows)

    if along_sum:
        # Enough neighbours to use whole cache lines, and then enough work for each.
        line = 128 // (vector * largest.dtype.itemsize)
        summed_threads = min(power_of_two_above(sums), line) if sums * vector > 4 else 1
        summed_threads = max(summed_threads, power_of_two_above(sums // (2 * unroll)))
        summed_threads = min(summed_threads, THREADS)
    else:
        summed_threads = THREADS // min(power_of_two_above(columns), THREADS)
        narrowest = min(max(256 // (vector * largest.dtype.itemsize), 8), 32)
        while (
            jobs * summed_threads < wanted
            and sums >= 4 * summed_threads * unroll
            and THREADS // summed_threads > narrowest
        ):
            summed_threads *= 2
    each = ceil_div(sums, summed_threads)
    unroll = min(unroll, power_of_two_above(each))
    if (
        along_sum
        and rows == 1
        and each == min(each, unroll)
        and jobs * summed_threads >= 8 * wanted
    ):
        rows = min(
            max(in_flight // unroll, 1), 4
        )  # short sums: several at once, to have loads in flight
    shortfall = wanted / max(jobs * summed_threads, THREADS)
    # Several waves of short blocks end more evenly than one, while the parts cost next to nothing.
    splits = int(max(shortfall, min(4 * shortfall, work.depth / 256))) if shortfall > 1.2 else 1
    splits = min(splits, each // (2 * unroll))
    if not target.is_gpu:
        splits, each = 1, work.depth
    if dtypes.kind(work.dtype) in "fc":
        splits = max(splits, math.ceil(each / LONGEST_CHAIN))
    return Reduce(
        work,
        along_sum,
        vector,
        THREADS // summed_threads,
        summed_threads,
        rows,
        row_axis,
        unroll,
        max(splits, 1),
    )


def _row_axis(work: Contraction, largest: View, target: Target) -> int | None:
    """A kept axis along which a thread can reuse what it loads of another factor."""
    if work.shape[work.kept[-1]] * largest.dtype.itemsize < 128:
        return None
    # Where the largest factor is read once, the caches serve the others well enough, unless the
    # elements are so small that the count of loads is the limit.
    cached = all(f is largest or f.nbytes < target.cache_bytes / 4 for f in work.factors)
    if cached and largest.dtype.itemsize > 2 and all(largest.strides[axis] for axis in work.kept):
        return None
    reusable = [
        axis
        for axis in work.kept[:-1]
        if work.shape[axis] >= 4 and any(not factor.strides[axis] for factor in work.factors)
    ]
    return min(reusable, key=lambda axis: abs(largest.strides[axis]), default=None)
