"""A float32 or complex64 product on the matrix units, as six products of bfloat16.

Each factor is exactly the sum of three parts, a = a1 + a2 + a3, each 2^-8 of the one before or
less. The terms that matter in float32 are joined along k, and added from the smallest:

    c  = [a3 a2 a1] [b1 b2 b3]'
    c += [a2 a1] [b1 b2]'
    c += a1 b1'                 in chunks of k

The matrix units truncate as they add, so their error grows with a chunk's length, where SGEMM's
grows with the root of k. The parts are scaled up, so that nothing is lost near the bottom of the
range. A row with an infinity, a NaN, or a value that could overflow is flagged, and the tiles of
the result that it reaches are made again in plain float32.

It wins on large products, on a card whose matrix units are ten times as fast as its others.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from blasify.problems import dtypes
from blasify.problems.correlation import flipped
from blasify.problems.dtypes import BFLOAT16, DType
from blasify.problems.expression import Expression
from blasify.problems.layout import (
    ALIGNMENT_BYTES,
    Axis,
    Block,
    Shape,
    View,
    blocks,
    ceil_div,
    round_up,
)
from blasify.problems.problem import Contraction, Map
from blasify.routes import gemm, tiled
from blasify.routes.costs.machine import LIBRARY_CALL_SECONDS
from blasify.routes.draft import Draft, Search
from blasify.routes.floors import Deferred, Proposal
from blasify.routes.roles import Roles, mirrored_axes, roles_of
from blasify.steps import Refusal
from blasify.steps.products import Gemm, Mirror, Product, Split
from blasify.target import Target

MOST_PANEL_BYTES = 1 << 30
# Its accuracy has been measured from this depth on, and on these cards. Elsewhere it is by request.
_LEAST_DEPTH, _MEASURED_CAPABILITIES = 256, (90,)
_EMULATING_CAPABILITIES = 100, 103
_MOST_CALLS = 1024
# SGEMM often splits k, and is the more accurate for it, above all where the result has few tiles.
# For few tiles and for many, these give a chunk's length over the root of k, and its greatest.
# They keep the error within twice SGEMM's, except for few tiles and more than so many terms.
_CHUNKS, _SHORTEST_CHUNK, _MOST_DEPTH_OF_FEW_TILES = ((8, 512), (12, 704)), 256, 24_000
_LEAST_HALVED = 4096  # a smaller Gram matrix has too few tiles to leave some out
_VECTOR, _LINE = 8, 64


def propose(work: Contraction, search: Search) -> Iterator[Proposal]:
    method, target = _Split(work, search.target), search.target
    if search.route == method.route:
        if target.capability in _EMULATING_CAPABILITIES:
            yield from gemm.propose_by(_Emulated(work, target), search)
        yield from gemm.propose_by(method, search)
        if not gemm.refusal(method):
            yield Refusal(
                "split", f"its parts would take over {_MOST_CALLS} calls in this workspace"
            )
    elif _is_measured(work, target) and not gemm.refusal(method):
        floor = method.floor(roles_of(work), None)
        yield Deferred(floor, partial(gemm.propose_by, method, search))


def _is_measured(work: Contraction, target: Target) -> bool:
    if work.tf32 or work.depth < _LEAST_DEPTH or target.capability not in _MEASURED_CAPABILITIES:
        return False
    return work.depth <= _MOST_DEPTH_OF_FEW_TILES or _has_many_tiles(work.out.size, target)


def _has_many_tiles(size: int, target: Target) -> bool:
    return size >= 7.5 * 128**2 * target.multiprocessors


class _Float32(gemm.Method):
    route, fuses = "split", False

    def refusal(self) -> str | None:
        if dtypes.real_part(self.work.dtype) != dtypes.FLOAT32:
            return f"it multiplies float32 and complex64, not {self.work.dtype}"
        return "the card has no bfloat16 units" if 0 < self.target.capability < 80 else None

    def floor(self, roles: Roles, may_align: bool | None) -> float:
        return LIBRARY_CALL_SECONDS


class _Emulated(_Float32):
    def add(self, draft: Draft, gemm: Gemm) -> bool:
        return super().add(draft, replace(gemm, emulated=True, tf32=False))


class _Split(_Float32):
    def reads(self, dtype: DType) -> bool:
        return True

    def floor(self, roles: Roles, may_align: bool | None) -> float:
        rate = self.target.gemm_flops(BFLOAT16, False)
        return 3 * LIBRARY_CALL_SECONDS + 6 * self.work.flops / rate * (
            0.7 if mirrored_axes(self.work) else 1
        )

    def add(self, draft: Draft, gemm: Gemm) -> bool:
        a, b, c = gemm.views
        width = 2 if c.dtype.kind == "c" else 1
        real = _as_real(c)
        # cuBLAS's quick kernels want every extent, and not only every stride, in whole vectors.
        is_padded = real.widest_vector(1, 4) < 4 or any(n % _VECTOR for n in real.shape[1:])
        whole, panel = (*c.shape, gemm.k), _panel(draft, gemm, width, is_padded)
        chunk = _chunk(gemm, width, self.target)
        calls = math.prod(map(ceil_div, whole, panel)) * (2 + ceil_div(width * panel[3], chunk))
        if gemm.loops or calls > _MOST_CALLS:
            return False
        left, right = _Factor(draft, a, c, panel, True), _Factor(draft, b, c, panel, False)
        room = None
        if is_padded:
            m, n = round_up(width * panel[1], _VECTOR), round_up(panel[2], _VECTOR)
            room = draft.temporary(
                (panel[0], m // width, n), c.dtype, (m // width * n, 1, m // width)
            )
        is_gram = a == replace(b, dtype=a.dtype)
        for batches, rows, columns, terms in blocks(whole, panel):
            x, y = left.parts((batches, rows, terms)), right.parts((batches, columns, terms))
            block = c.cut((batches, rows, columns))
            sums = _as_real(block if room is None else room).cut(
                tuple(map(range, (*x.shape[:2], y.shape[1])))
            )
            halves = is_gram and len(rows) == len(columns) == gemm.n >= _LEAST_HALVED
            for down, across in _lower_halves(sums, width) if halves else _all_of(sums):
                every = range(len(batches))
                pieces = (
                    x.cut((every, down)),
                    y.cut((every, across)),
                    sums.cut((every, down, across)),
                )
                _multiply(draft, *pieces, chunk, terms.start == 0)
            if room is not None and terms.stop == gemm.k:
                draft.add(Map.copy(room.cut(tuple(map(range, block.shape))), block))
        draft.add(_repair(a, b, c, left.flags, right.flags))
        if is_gram:
            draft.add(Mirror(c, a.dtype != b.dtype, False))
        return True


class _Factor:
    """Room for the parts of one panel of [batch, rows, k], and the flags of all its rows."""

    def __init__(self, draft: Draft, view: View, c: View, panel: Shape, is_a: bool) -> None:
        self._draft, self._view, self._dtype, self._is_a = draft, view, c.dtype, is_a
        self._width = 2 if c.dtype.kind == "c" else 1
        self._held: Block | None = None
        flags = draft.temporary(view.compact().shape[:2], dtypes.BOOL)
        draft.add(Map(Expression.of(0.0, dtypes.BOOL), flags))
        self.flags = flags.broadcast(view.shape[:2])
        rows, terms = self._padded(panel[1 if is_a else 2], panel[3])
        lines = round_up(3 * terms, _LINE), round_up(rows, _LINE)
        strides = (lines[0], 1) if view.strides[2] == 1 else (1, lines[1])  # as the view lies
        shape = panel[0] if view.strides[0] else 1, rows, 3 * terms
        each = max(rows * strides[0], 3 * terms * strides[1])
        self._room = draft.temporary(shape, BFLOAT16, (each, *strides))

    def _padded(self, rows: int, terms: int) -> tuple[int, int]:
        rows *= self._width if self._is_a else 1
        return round_up(rows, _VECTOR), round_up(self._width * terms, _VECTOR)

    def parts(self, block: Block) -> View:
        """Splits the block, unless it is held. Gives its parts joined along k, for A reversed."""
        source = self._view.cut(block).compact()
        batch, (rows, terms) = source.shape[0], self._padded(len(block[1]), len(block[2]))
        if block != self._held:
            self._held = block
            parts = self._room.regroup(
                [Axis(0, batch), Axis(2, 3, terms), Axis(1, rows), Axis(2, terms)]
            )
            # No sum of products of smaller values overflows, even after they are scaled.
            depth_bits = (self._width * self._view.shape[2]).bit_length()
            limit = 2.0 ** ((126 - depth_bits) // 2) / Split.SCALE
            flags, doubles_rows = (
                self.flags.cut(block[:2]).compact(),
                self._is_a and self._width == 2,
            )
            written = flipped(parts, [1]) if self._is_a else parts
            self._draft.add(Split(source, self._dtype, written, flags, limit, doubles_rows))
        shape = batch, rows, 3 * terms
        return self._room.cut(tuple(map(range, shape))).broadcast((len(block[0]), *shape[1:]))


def _all_of(sums: View) -> list[tuple[range, range]]:
    return [(range(sums.shape[1]), range(sums.shape[2]))]


def _lower_halves(sums: View, width: int) -> list[tuple[range, range]]:
    """Gives the rows and columns of two blocks that cover the lower triangle."""
    (_, m, n), half = sums.shape, round_up(sums.shape[2] // 2, 256)
    return [(range(m), range(half)), (range(width * half, m), range(half, n))]


def _panel(draft: Draft, gemm: Gemm, width: int, is_padded: bool) -> Shape:
    """The largest [batch, m, n, k] that fits. Cutting k costs least while it is long."""
    limit = draft.search.workspace_limit
    room = MOST_PANEL_BYTES if limit is None else min(limit - draft.used_bytes, MOST_PANEL_BYTES)
    room -= gemm.batch * (gemm.m + gemm.n) + 5 * ALIGNMENT_BYTES  # the flags, and the gaps
    whole, pieces = (gemm.m, gemm.n, gemm.k), [1, 1, 1, 1]
    while True:
        batch = ceil_div(gemm.batch, pieces[0])
        m, n, k = (
            min(round_up(ceil_div(size, count), _LINE), size)
            for size, count in zip(whole, pieces[1:], strict=True)
        )
        rows, columns, terms = (round_up(size, _LINE) for size in (width * m, n, width * k))
        copies = [batch if matrix.batch_stride else 1 for matrix in (gemm.a, gemm.b)]
        nbytes = 6 * terms * (rows * copies[0] + columns * copies[1])
        nbytes += 4 * batch * rows * columns * is_padded
        if nbytes <= room or (batch == 1 and max(m, n, k) <= _LINE):
            return batch, m, n, k
        axis = 0 if batch > 1 else 3 if k > min(max(m, n) - 1, 4096) else 1 if m >= n else 2
        pieces[axis] += ceil_div(pieces[axis], 4)


def _chunk(gemm: Gemm, width: int, target: Target) -> int:
    roots, longest = _CHUNKS[_has_many_tiles(gemm.batch * gemm.m * gemm.n, target)]
    return max(min(int(roots * math.sqrt(width * gemm.k)), longest), _SHORTEST_CHUNK)


def _as_real(c: View) -> View:
    if c.dtype.kind != "c":
        return c
    (batch, m, n), (batch_stride, _, ld) = c.shape, c.strides
    real = replace(c, dtype=dtypes.FLOAT32)
    return real.with_layout((batch, 2 * m, n), (2 * batch_stride, 1, 2 * ld))


def _multiply(draft: Draft, a: View, b: View, c: View, chunk: int, is_first: bool) -> None:
    """Along k, `a` holds its parts from the smallest, and `b` from the largest."""
    k = a.shape[2] // 3
    chunk = round_up(ceil_div(k, ceil_div(k, chunk)), _LINE)
    spans = [(0, 0, 3 * k), (k, 0, 2 * k)]
    spans += [(2 * k + first, first, min(chunk, k - first)) for first in range(0, k, chunk)]
    for number, (a_first, b_first, count) in enumerate(spans):
        left = a.cut_last(range(a_first, a_first + count))
        right = b.cut_last(range(b_first, b_first + count))
        draft.add(Gemm.of(left, right, c, Split.SCALE**-2, int(number > 0 or not is_first)))


def _repair(a: View, b: View, c: View, a_flags: View, b_flags: View) -> Product:
    (batch, m, n), k = c.shape, a.shape[2]
    # An axis past the last is one that the view is broadcast along.
    of_a, of_b = [Axis(0, batch), Axis(3, n), Axis(1, m)], [Axis(0, batch), Axis(1, n), Axis(3, m)]
    factors = tuple(
        x.extended((1,)).regroup([*axes, Axis(2, k)]) for x, axes in ((a, of_a), (b, of_b))
    )
    flags = tuple(
        x.extended((1, 1)).regroup(axes) for x, axes in ((a_flags, of_a), (b_flags, of_b))
    )
    work = Contraction(factors, c.dtype, Expression.value(c.dtype), c.transpose((0, 2, 1)))
    return Product(work, 1, 1, tiled.tiles(m, n, work)[0], flags)
