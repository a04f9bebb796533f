"""A contraction in one pass, with each thread streaming its own terms.

It takes any dtype, strides and number of factors, and wins when each element of the largest factor
is used about once: dots, reductions, matrix-vector products, the forum's triple loop. When there
are too few outputs to fill the GPU, each sum is split in fixed parts that a second, small pass
adds in a fixed order, so the result repeats bit for bit.
"""

from collections.abc import Iterator
from dataclasses import replace

from blasify.problems import dtypes
from blasify.problems.expression import Expression, product
from blasify.problems.layout import (
    VECTOR_BYTES,
    Axis,
    View,
    by_stride,
    ceil_div,
    dense_strides,
    power_of_two_above,
)
from blasify.problems.problem import Contraction, Map
from blasify.routes.draft import Draft, Search
from blasify.steps import Refusal
from blasify.steps.products import Reduce
from blasify.target import Target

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
    # The sums of a vector have to fit in registers and shared memory too.
    widest = max(work.dtype.itemsize // 2, *(view.dtype.itemsize for view in work.factors))
    axis = largest.rank - 1 if along_sum else work.kept[-1]
    vector = largest.widest_vector(axis, min(VECTOR_BYTES // widest, 8))
    row_axis = None if along_sum else _row_axis(work, largest, target)

    # Narrow loads need to be many to keep as many bytes in flight.
    loads = LOADS_IN_FLIGHT * (
        1 if vector * widest > 4 else 2 if along_sum or row_axis is not None else 4
    )
    if row_axis is None:
        loads = max(loads // sum(2 * f.nbytes > largest.nbytes for f in work.factors), 1)
    wanted = target.multiprocessors * WANTED_THREADS
    if along_sum:
        step = _along_sum(work, vector, loads, wanted)
    else:
        step = _along_outputs(work, vector, loads, wanted, row_axis)
    return replace(step, splits=_splits(step, wanted, target.is_gpu))


def _unroll(loads: int, each: int) -> int:
    return min(1 << max(loads, 1).bit_length() - 1, power_of_two_above(each))


def _along_sum(work: Contraction, vector: int, loads: int, wanted: int) -> Reduce:
    terms = work.depth // vector
    # About four loads for each thread until a warp shares the sum, and from there on more loads.
    threads = max(
        min(power_of_two_above(ceil_div(terms, 4)), 32),
        min(power_of_two_above(terms), 2) if vector > 1 else 1,
        min(power_of_two_above(terms // (2 * _unroll(loads, terms))), THREADS),
    )
    each = ceil_div(terms, threads)
    unroll = _unroll(loads, each)
    is_short = each <= unroll and work.out.size * threads >= 8 * wanted
    rows = min(max(loads // unroll, 1), 4) if is_short else 1
    return Reduce(work, True, vector, THREADS // threads, threads, rows, unroll=unroll)


def _along_outputs(
    work: Contraction, vector: int, loads: int, wanted: int, row_axis: int | None
) -> Reduce:
    columns, terms = work.out.size // vector, work.depth
    if row_axis is None:
        is_short = terms < LOADS_IN_FLIGHT and columns >= 4 * wanted
        rows = 1 if not is_short else 4 if terms <= 2 else 2
    else:
        order = [row_axis, *(axis for axis in work.kept if axis != row_axis)]
        kept, summed = ([Axis(a, work.shape[a]) for a in axes] for axes in (order, work.summed))
        work, rows = work.regroup(kept, summed), 4 if vector <= 4 else 2
        columns //= work.shape[0]

    if row_axis is None and 2 < columns <= THREADS // 2 and terms >= THREADS:
        across = columns  # whole rows, so that a block reads one run and no thread idles
    else:
        across = min(power_of_two_above(columns), THREADS)
        narrowest = min(max(256 // (vector * work.factors[0].dtype.itemsize), 8), 32)
        jobs = work.out.size // (vector * rows)
        while (
            jobs * (THREADS // across) < wanted
            and terms >= 4 * (THREADS // across) * _unroll(loads // rows, terms)
            and across > narrowest
        ):
            across //= 2
    unroll = _unroll(loads // rows, ceil_div(terms, THREADS // across))
    return Reduce(
        work, False, vector, across, THREADS // across, rows, row_axis is not None, unroll
    )


def _splits(step: Reduce, wanted: int, is_gpu: bool) -> int:
    work, splits, chain = step.work, 1, step.work.depth
    if is_gpu:
        chain = ceil_div(work.depth, step.summed_threads * (step.vector if step.along_sum else 1))
        jobs = work.out.size // (step.rows * (1 if step.along_sum else step.vector))
        shortfall = wanted / max(jobs * step.summed_threads, THREADS)
        if shortfall > 1.2:
            # Several waves of short blocks end more evenly than one, and the parts cost little.
            splits = int(max(shortfall, min(4 * shortfall, work.depth / 256)))
            splits = min(splits, chain // (2 * step.unroll))
    is_rounded = dtypes.kind(work.dtype) in "fc"
    return max(splits, ceil_div(chain, LONGEST_CHAIN) if is_rounded else 1, 1)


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
