"""A contraction of two factors in one tiled kernel that reads and writes any layout.

m, n and k may each be many axes, so nothing large is permuted: each factor is read where it lies
and the result is written once, in its final order. It wins when a permuting copy would cost more
than the arithmetic (a short k, or a narrow factor), and it is the matrix product for integers.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from blasify.problems import dtypes
from blasify.problems.layout import SECTOR_BYTES, Axis, View, by_stride, merge, round_up
from blasify.problems.problem import Contraction, least_bytes
from blasify.routes.draft import Draft, Search
from blasify.routes.roles import private_sums, roles_of
from blasify.steps import Refusal
from blasify.steps.products import Product, Tile

# A factor with less than this share of the bytes is cheap to copy into any order.
_SMALL_SHARE = 1 / 16
# A narrow side of a tile, each thread's share of it, and its share of the other side.
_NARROW_SIDES = (
    (4, 4, 4),
    (8, 4, 4),
    (16, 8, 4),
    (24, 12, 4),
    (32, 8, 4),
    (48, 12, 4),
    (96, 12, 8),
)


def propose(work: Contraction, search: Search) -> Iterator[Draft | Refusal]:
    if len(work.factors) != 2 or not work.summed or private_sums(work):
        return
    if not search.target.is_gpu:
        return  # NumPy's einsum runs this and a Reduce alike
    for factors in (work.factors, work.factors[::-1]):
        ordered = replace(work, factors=factors)
        roles = roles_of(ordered)
        if not roles.m or not roles.n:
            return
        views = [work.out, *ordered.inputs]
        batch, n = merge(views, roles.batch), merge(views, roles.n)
        summed = [Axis(axis, work.shape[axis]) for axis in work.summed]
        for m in _row_orders(ordered, roles.m):
            arranged = ordered.regroup([*batch, *n, *m], summed)
            rows, columns = (math.prod(axis.extent for axis in axes) for axes in (m, n))
            for tile in tiles(rows, columns, arranged):
                step = Product(arranged, len(batch), len(m), tile)
                yield _with_small_factors_packed(Draft(search), step)


def tiles(m: int, n: int, work: Contraction) -> list[Tile]:
    if dtypes.widened(work.dtype).itemsize > 4:
        return [Tile(64, 64, 8, 4, 4), Tile(128, 16, 8, 4, 4), Tile(16, 128, 8, 4, 4)]
    k = min((12, 8, 4), key=lambda step: round_up(work.depth, step) * (1 + 1 / step))
    found = [Tile(128, 64, k if work.depth <= 48 else 8, 8, 8), Tile(32, 32, 16, 4, 4)]
    for side, share, other_share in _NARROW_SIDES:
        if side >= n:
            found.append(Tile(128, side, 8, other_share, share))
            break
    for side, share, other_share in _NARROW_SIDES:
        if side >= m:
            found.append(Tile(side, 128, 8, share, other_share))
            break
    return found


def _row_orders(work: Contraction, axes: list[int]) -> Iterator[list[Axis]]:
    """Orders of the m axes: the result's, and a blend that suits the first factor too."""
    factor, views = work.factors[0], [work.out, *work.inputs]
    by_out = merge(views, axes)
    yield by_out
    written = by_out[-1]
    read = next((axis for axis in by_out if axis.source == factor.varying[-1]), written)
    if read == written or factor.nbytes < least_bytes(work) * _SMALL_SHARE:
        return
    rest = [axis for axis in merge(views, by_stride(factor, axes)) if axis not in (read, written)]
    if math.prod(a.extent for a in [*rest, read, written]) != math.prod(a.extent for a in by_out):
        rest = [axis for axis in by_out if axis not in (read, written)]
    sector = SECTOR_BYTES // work.out.dtype.itemsize
    low_read = math.gcd(read.extent, 16)
    low_written = math.gcd(written.extent, 2 * sector)
    if low_read > 1 and low_written > 1:
        blend = [
            *rest,
            Axis(written.source, written.extent // low_written, low_written),
            Axis(read.source, read.extent // low_read, low_read),
            Axis(written.source, low_written),
            Axis(read.source, low_read),
        ]
        yield [axis for axis in blend if axis.extent > 1]


def _with_small_factors_packed(draft: Draft, step: Product) -> Draft:
    """Every tile reads a small factor again, so it pays to put that in the tiles' own order."""
    work = step.work
    batch, n_axes, m_axes = step.groups
    total, limit = least_bytes(work), draft.search.workspace_limit

    def arranged(factor: View, axes: range) -> View:
        in_order = len(merge([factor], axes)) == 1 and factor.strides[axes[-1]] == 1
        affordable = limit is None or draft.used_bytes + factor.nbytes + 256 <= limit
        if (
            in_order
            or not affordable
            or total < 32 << 20
            or not 32 << 10 < factor.nbytes < total * _SMALL_SHARE
        ):
            return factor
        return draft.packed(factor, [*batch, *work.summed, *n_axes, *m_axes])

    factors = arranged(work.factors[0], m_axes), arranged(work.factors[1], n_axes)
    draft.add(replace(step, work=replace(work, factors=factors)))
    return draft
