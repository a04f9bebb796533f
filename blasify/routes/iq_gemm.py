"""A product of two int8 I/Q operands through the integer GEMM, as in a radio correlator.

I and Q become one more axis of each factor, so one real product gives the four exact sums II, IQ,
QI and QQ. A last pass forms (II - QQ) + i (IQ + QI), with the signs that conjugates ask for. It
wins where the sums are long, since nothing is widened to complex64 before it is multiplied.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from operator import methodcaller

from blasify.problems import dtypes
from blasify.problems.expression import Builder, Expression
from blasify.problems.layout import View, block_shape, blocks, ceil_div, dense_strides
from blasify.problems.problem import Contraction, Map
from blasify.routes import spectra
from blasify.routes.cublas import INT32_DEPTH
from blasify.routes.draft import Draft, Search
from blasify.routes.roles import private_sums, roles_of

_CHUNK_BYTES, _MOST_CHUNKS = 1 << 30, 256


def propose(work: Contraction, search: Search) -> Iterator[Draft]:
    is_int8 = [bool(x.dtype.names) and x.dtype[0] == dtypes.INT8 for x in work.factors]
    if is_int8 != [True, True] or work.dtype != dtypes.COMPLEX64 or private_sums(work):
        return
    draft, batch = Draft(search), roles_of(work).batch
    count = math.prod(work.shape[axis] for axis in batch)
    # For each member of the batch: four sums for a result, and a packed copy of each factor.
    nbytes = 4 * work.out.size * dtypes.INT64.itemsize + 2 * sum(x.nbytes for x in work.factors)
    most = spectra.lines_within(draft, count, ceil_div(nbytes, count), _CHUNK_BYTES)
    if count > _MOST_CHUNKS * most:
        return
    for part in blocks(work.out.shape, block_shape(work.factors, batch, most)[: work.out.rank]):
        cut = methodcaller("cut", part)
        factors, expression = tuple(map(cut, work.factors)), work.expression.with_views(cut)
        with draft.scope():
            _add(draft, replace(work, factors=factors, expression=expression, out=cut(work.out)))
    yield draft


def _add(draft: Draft, work: Contraction) -> None:
    rank, roles = work.out.rank, roles_of(work)
    wide = dtypes.INT32 if work.depth < INT32_DEPTH else dtypes.INT64
    shape = (*work.out.shape, 2, 2)
    order = [*roles.batch, *roles.m, rank, *roles.n, rank + 1]
    sums = draft.temporary(shape, wide, dense_strides(shape, order))

    def components(factor: View, steps: tuple[int, int]) -> View:
        strides = [2 * stride for stride in factor.strides]
        whole = (*shape, *work.shape[rank:]), (*strides[:rank], *steps, *strides[rank:])
        return replace(factor, dtype=dtypes.INT8).with_layout(*whole)

    a, b = work.factors
    factors = components(a, (1, 0)), components(b, (0, 1))
    draft.solve(Contraction(factors, wide, Expression.value(wide), sums), "cublas")

    def pairs(component: int, is_swapped: bool, is_conjugated: bool) -> View:
        """The two sums with one component of `a`, as a complex number."""
        dtype = dtypes.iq_pair(wide, is_swapped)
        first = sums.cut((*map(range, work.out.shape), range(component, component + 1)))
        stored = replace(first, dtype=dtypes.conjugated(dtype) if is_conjugated else dtype)
        return stored.with_layout(work.out.shape, tuple(s // 2 for s in sums.strides[:rank]))

    a_swaps, b_swaps = (bool((x.dtype.names or ()).index("i")) for x in (a, b))
    a_negates, b_negates = (dtypes.is_conjugated(x.dtype) for x in (a, b))
    # i (QI + i QQ) is -(QQ - i QI), and i (QI - i QQ) is QQ + i QI.
    of_i, of_q = pairs(a_swaps, b_swaps, b_negates), pairs(not a_swaps, not b_swaps, not b_negates)
    builder = Builder()
    terms = (builder.load(view, work.dtype) for view in (of_i, of_q))
    value = builder.apply("subtract" if a_negates == b_negates else "add", work.dtype, *terms)
    draft.add(Map(work.expression.after(builder.finish(value)), work.out))
