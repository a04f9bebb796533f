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
from blasify.routes.roles import Roles, roles_of
from blasify.steps import Refusal
from blasify.steps.products import Gemm, Product, Split
from blasify.target import Target

MOST_PARTS_BYTES = 1 << 30
# Its accuracy has been measured from this depth on, and on these cards. Elsewhere it is by request.
_LEAST_DEPTH, _MEASURED_CAPABILITIES = 256, (90,)
_EMULATING_CAPABILITIES = 100, 103
_MOST_CALLS = 1024
_CHUNK_ROOTS = 28  # a chunk's length, over the root of the terms that SGEMM adds in one chain
_LEAST_PANEL, _VECTOR, _LINE = 64, 8, 64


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
    """A product of an operand with itself is left to syrk, which makes it exactly symmetric."""
    is_plain = not work.tf32 and len({factor.buffer for factor in work.factors}) == 2
    return is_plain and work.depth >= _LEAST_DEPTH and target.capability in _MEASURED_CAPABILITIES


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
        return 4 * LIBRARY_CALL_SECONDS + 6 * self.work.flops / rate

    def add(self, draft: Draft, gemm: Gemm) -> bool:
        a, b, c = gemm.views
        width = 2 if c.dtype.kind == "c" else 1
        whole, panel = (gemm.batch, gemm.k, gemm.m, gemm.n), _panel(draft, gemm, width)
        chunk = _chunk(gemm, width, self.target)
        calls = math.prod(map(ceil_div, whole, panel)) * (2 + ceil_div(width * panel[1], chunk))
        if gemm.loops or calls > _MOST_CALLS:
            return False
        counts = [view.compact().shape[:2] for view in (a, b)]
        flags = draft.temporary((sum(map(math.prod, counts)),), dtypes.BOOL)
        draft.add(Map(Expression.of(0.0, dtypes.BOOL), flags))
        a_flags, b_flags = (
            flags.cut((range(first, flags.size),))
            .with_layout(own, (own[1], 1))
            .broadcast(x.shape[:2])
            for first, own, x in zip((0, math.prod(counts[0])), counts, (a, b), strict=True)
        )
        # No sum of products of smaller values overflows, even after they are scaled.
        limit = 2.0 ** ((126 - (width * gemm.k).bit_length()) // 2) / Split.SCALE
        a_room, b_room = (
            _room(draft, view, panel, rows, width)
            for view, rows in ((a, width * panel[2]), (b, panel[3]))
        )
        held: dict[bool, Block] = {}

        def split(is_a: bool, block: Block) -> View:
            view, room, marks = (a, a_room, a_flags) if is_a else (b, b_room, b_flags)
            source, doubles_rows = view.cut(block).compact(), is_a and width == 2
            rows, terms = len(block[1]) * (1 + doubles_rows), width * len(block[2])
            parts = _parts(room, source.shape[0], rows, terms)
            if held.get(is_a) != block:
                held[is_a] = block
                written = _reversed(parts) if is_a else parts
                own = marks.cut(block[:2]).compact()
                draft.add(Split(source, c.dtype, written, own, limit, doubles_rows))
            joined = [Axis(0, source.shape[0]), Axis(2, rows), Axis(3, 3 * parts.shape[3])]
            return parts.regroup(joined).broadcast((len(block[0]), rows, 3 * parts.shape[3]))

        for batches, terms, rows, columns in blocks(whole, panel):
            left, right = (
                split(True, (batches, rows, terms)),
                split(False, (batches, columns, terms)),
            )
            sums = _as_real(c.cut((batches, rows, columns)))
            _multiply(draft, left, right, sums, chunk, terms.start == 0)
        draft.add(_repair(a, b, c, a_flags, b_flags))
        return True


def _panel(draft: Draft, gemm: Gemm, width: int) -> Shape:
    """The largest [batch, k, m, n] whose parts fit. Cutting k costs least while it is long."""
    limit = draft.search.workspace_limit
    room = MOST_PARTS_BYTES if limit is None else min(limit - draft.used_bytes, MOST_PARTS_BYTES)
    room -= gemm.batch * (gemm.m + gemm.n) + 3 * ALIGNMENT_BYTES  # the flags, and the gaps
    whole, pieces = (gemm.batch, gemm.k, gemm.m, gemm.n), [1, 1, 1, 1]
    while True:
        batch = ceil_div(gemm.batch, pieces[0])
        k, m, n = (
            min(round_up(ceil_div(size, count), _LINE), size)
            for size, count in zip(whole[1:], pieces[1:], strict=True)
        )
        rows = [round_up(side, _LINE) for side in (width * m, n)]
        copies = [batch if matrix.batch_stride else 1 for matrix in (gemm.a, gemm.b)]
        nbytes = 6 * round_up(width * k, _LINE) * (rows[0] * copies[0] + rows[1] * copies[1])
        if nbytes <= room or (batch == 1 and max(k, m, n) <= _LEAST_PANEL):
            return batch, k, m, n
        axis = 0 if batch > 1 else 1 if k >= min(max(m, n), 4096) else 2 if m >= n else 3
        pieces[axis] += ceil_div(pieces[axis], 4)


def _chunk(gemm: Gemm, width: int, target: Target) -> int:
    """Where the result has few tiles SGEMM splits k, and is the more accurate for it."""
    tiles = gemm.batch * ceil_div(gemm.m, 128) * ceil_div(gemm.n, 128)
    chain = width * gemm.k / max(2 * target.multiprocessors / tiles, 1)
    return max(int(_CHUNK_ROOTS * math.sqrt(chain)), 4 * _LINE)


def _room(draft: Draft, view: View, panel: Shape, rows: int, width: int) -> View:
    """Gives [batch, rows, terms of all three parts], which lies as `view` does."""
    rows, terms = round_up(rows, _VECTOR), 3 * round_up(width * panel[1], _VECTOR)
    strides = (round_up(terms, _LINE), 1) if view.strides[2] == 1 else (1, round_up(rows, _LINE))
    whole = max(rows * strides[0], terms * strides[1])
    return draft.temporary(
        (panel[0] if view.strides[0] else 1, rows, terms), BFLOAT16, (whole, *strides)
    )


def _parts(room: View, batch: int, rows: int, terms: int) -> View:
    """Gives [batch, part, rows, terms] at the start of `room`, padded to whole vectors."""
    rows, terms = round_up(rows, _VECTOR), round_up(terms, _VECTOR)
    return room.regroup([Axis(0, batch), Axis(2, 3, terms), Axis(1, rows), Axis(2, terms)])


def _reversed(parts: View) -> View:
    last = parts.cut((range(parts.shape[0]), range(2, 3)))
    batch, part, *others = parts.strides
    return last.with_layout(parts.shape, (batch, -part, *others))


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
