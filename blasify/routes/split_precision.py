"""A float32 or complex64 product on the matrix units, as six products of bfloat16.

Each factor is exactly the sum of three parts, a = a1 + a2 + a3, each 2^-8 of the one before or
less. The products that matter in float32 are joined along k into one GEMM, the smallest first:

    c += [a3 a2 a1 a2 a1 a1] [b1 b2 b3 b1 b2 b1]'

The matrix units truncate as they add, so their error grows with k, where SGEMM's grows with its
root. So there is a GEMM for each short chunk of k. The parts are scaled up, so that nothing is lost
near the bottom of the range. A row with an infinity, a NaN, or a value that could overflow is
flagged, and the tiles of the result that it reaches are made again in plain float32.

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
from blasify.routes.roles import Roles, mirrored_axes, roles_of
from blasify.steps import Refusal
from blasify.steps.products import Gemm, Mirror, Product, Split
from blasify.target import Target

MOST_PANEL_BYTES = 512 << 20
_A_PARTS, _B_PARTS = (2, 1, 0, 1, 0, 0), (0, 1, 2, 0, 1, 0)
_PRODUCTS = len(_A_PARTS)
# Its accuracy has been measured from this depth on, and on these cards. Elsewhere it is by request.
_LEAST_DEPTH, _MEASURED_CAPABILITIES = 256, (90,)
# A chunk of so many roots of k, within two bounds, keeps the error within twice SGEMM's. The first
# rule is for a result with few tiles, where SGEMM cuts k itself and is the more accurate for it.
_CHUNK_RULES = (8, 256, 512), (12, 384, 640)
# It cuts longer sums than this so finely that no chunk would do.
_MOST_DEPTH_OF_FEW_TILES = 24_000
_EMULATING_CAPABILITIES = 100, 103
_MOST_CALLS, _LONG_CALL_FLOPS = 1024, 1e11  # there may be more if each is worth planning
_LEAST_HALVED = 4096  # a smaller Gram matrix has too few tiles to leave some out
_VECTOR, _LINE = 8, 64


def propose(work: Contraction, search: Search) -> Iterator[Proposal]:
    method, target = _Split(work, search.target), search.target
    if search.route == method.route:
        if target.capability in _EMULATING_CAPABILITIES:
            yield from gemm.propose_by(_Emulated(work, target), search)
        yield from gemm.propose_by(method, search)
        if not gemm.refusal(method):
            yield Refusal("split", f"it would take over {_MOST_CALLS} short calls")
    elif _is_measured(work, target) and not gemm.refusal(method):
        floor = method.floor(roles_of(work), None)
        yield Deferred(floor, partial(gemm.propose_by, method, search))


def _is_measured(work: Contraction, target: Target) -> bool:
    if work.tf32 or work.depth < _LEAST_DEPTH or target.capability not in _MEASURED_CAPABILITIES:
        return False
    return _has_many_tiles(work.out.size, target) or work.depth <= _MOST_DEPTH_OF_FEW_TILES


def _has_many_tiles(size: int, target: Target) -> bool:
    return size >= 7.5 * 128**2 * target.multiprocessors


class _Float32(gemm.Method):
    route, is_plain = "split", False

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
        flops = _PRODUCTS * self.work.flops * (0.7 if mirrored_axes(self.work) else 1)
        # Each element is read, and its parts are written.
        nbytes = sum(
            x.nbytes + 2 * _PRODUCTS * x.nbytes // x.dtype.itemsize for x in self.work.factors
        )
        seconds = flops / self.target.gemm_flops(BFLOAT16, False)
        return 3 * LIBRARY_CALL_SECONDS + seconds + nbytes / self.target.bytes_per_second

    def add(self, draft: Draft, gemm: Gemm) -> bool:
        a, b, c = gemm.views
        real, width = _as_real(c), _width(c.dtype)
        # cuBLAS's quick kernels want every extent, and not only every stride, in whole vectors.
        is_padded = real.widest_vector(1, 4) < 4 or any(n % _VECTOR for n in real.shape[1:])
        whole, panel = (*c.shape, gemm.k), _panel(draft, gemm, is_padded)
        chunks, chunk = _chunks(gemm, panel[3], self.target)
        calls = chunks * math.prod(map(ceil_div, whole, panel))
        if gemm.loops or calls > max(_MOST_CALLS, self.work.flops / _LONG_CALL_FLOPS):
            return False
        left = _Factor(draft, a, c.dtype, (*panel[:2], chunks, chunk), True)
        right = _Factor(draft, b, c.dtype, (panel[0], panel[2], chunks, chunk), False)
        room = None
        if is_padded:
            m, n = round_up(width * panel[1], _VECTOR) // width, round_up(panel[2], _VECTOR)
            room = draft.temporary((panel[0], m, n), c.dtype, (m * n, 1, m))
        is_gram = a == replace(b, dtype=a.dtype)
        for batches, rows, columns, terms in blocks(whole, panel):
            x, y = left.parts((batches, rows, terms)), right.parts((batches, columns, terms))
            block = c.cut((batches, rows, columns))
            sums = _as_real(room or block).cut(tuple(map(range, (*x[0].shape[:2], y[0].shape[1]))))
            is_halved = is_gram and len(rows) == len(columns) == gemm.n >= _LEAST_HALVED
            for piece in _pieces(sums, width, is_halved):
                for number, (first, second) in enumerate(zip(x, y, strict=True)):
                    views = first.cut(piece[:2]), second.cut(piece[::2]), sums.cut(piece)
                    draft.add(Gemm.of(*views, Split.SCALE**-2, int(number + terms.start > 0)))
            if room is not None and terms.stop == gemm.k:
                draft.add(Map.copy(room.cut(tuple(map(range, block.shape))), block))
        draft.add(_repair(a, b, c, left.flags, right.flags))
        if is_gram:
            draft.add(Mirror(c, a.dtype != b.dtype, False))
        return True


class _Factor:
    """Room for the parts of one panel of [batch, rows, k], and the flags of all its rows.

    `panel` is its batch, its rows, its chunks, and the real terms in a chunk.
    """

    def __init__(self, draft: Draft, view: View, dtype: DType, panel: Shape, is_a: bool) -> None:
        self._draft, self._view, self._dtype, self._is_a = draft, view, dtype, is_a
        self._held: Block | None = None
        flags = draft.temporary(view.compact().shape[:2], dtypes.BOOL)
        draft.add(Map(Expression.of(0.0, dtypes.BOOL), flags))
        self.flags = flags.broadcast(view.shape[:2])
        batch, rows, chunks, chunk = panel
        rows, terms = self._rows(rows), _PRODUCTS * chunk
        # It lies as the view does.
        inner = (round_up(terms, _LINE), 1) if view.strides[2] == 1 else (1, round_up(rows, _LINE))
        each = max(rows * inner[0], terms * inner[1])
        shape = batch if view.strides[0] else 1, chunks, rows, terms
        self._room = draft.temporary(shape, BFLOAT16, (chunks * each, each, *inner))

    def _rows(self, count: int) -> int:
        return round_up(count * (_width(self._dtype) if self._is_a else 1), _VECTOR)

    def parts(self, block: Block) -> list[View]:
        """Splits the block, unless it is held. Gives [batch, rows, joined parts] for each chunk."""
        source, width = self._view.cut(block).compact(), _width(self._dtype)
        batch, rows, terms = source.shape[0], self._rows(len(block[1])), self._room.shape[3]
        chunk = terms // _PRODUCTS
        chunks = ceil_div(width * len(block[2]), chunk)
        if block != self._held:
            self._held = block
            axes = [Axis(0, batch), Axis(1, chunks), Axis(3, _PRODUCTS, chunk), Axis(2, rows)]
            # No sum of products of smaller values overflows, even after they are scaled.
            limit = 2.0 ** ((126 - (width * self._view.shape[2]).bit_length()) // 2) / Split.SCALE
            split = Split(
                source,
                self._dtype,
                self._room.regroup([*axes, Axis(3, chunk)]),
                _A_PARTS if self._is_a else _B_PARTS,
                self.flags.cut(block[:2]).compact(),
                limit,
                self._is_a and width == 2,
            )
            self._draft.add(split)
        axes = [Axis(0, batch), Axis(2, rows), Axis(3, terms)]
        each = (self._room.cut((range(batch), range(n, n + 1))) for n in range(chunks))
        return [view.regroup(axes).broadcast((len(block[0]), rows, terms)) for view in each]


def _width(dtype: DType) -> int:
    return 2 if dtype.kind == "c" else 1


def _chunks(gemm: Gemm, terms: int, target: Target) -> tuple[int, int]:
    """Gives how many chunks so many of the GEMM's terms take, and the real terms in each."""
    width = _width(gemm.c.start.dtype)
    roots, least, most = _CHUNK_RULES[_has_many_tiles(gemm.batch * gemm.m * gemm.n, target)]
    count = ceil_div(width * terms, max(min(int(roots * math.sqrt(width * gemm.k)), most), least))
    return count, round_up(ceil_div(width * terms, count), _VECTOR)


def _panel(draft: Draft, gemm: Gemm, is_padded: bool) -> Shape:
    """The largest [batch, m, n, k] that fits. Cutting k costs nothing while it is long."""
    limit, width = draft.search.workspace_limit, _width(gemm.c.start.dtype)
    room = MOST_PANEL_BYTES if limit is None else min(limit - draft.used_bytes, MOST_PANEL_BYTES)
    room -= gemm.batch * (gemm.m + gemm.n) + 5 * ALIGNMENT_BYTES  # the flags, and the gaps
    whole, pieces = (gemm.m, gemm.n, gemm.k), [1, 1, 1, 1]
    while True:
        batch = ceil_div(gemm.batch, pieces[0])
        m, n, k = (
            min(round_up(ceil_div(size, count), _LINE), size)
            for size, count in zip(whole, pieces[1:], strict=True)
        )
        rows, columns = round_up(width * m, _LINE), round_up(n, _LINE)
        chunks, chunk = _chunks(gemm, k, draft.search.target)
        copies = [batch if matrix.batch_stride else 1 for matrix in (gemm.a, gemm.b)]
        nbytes = (
            2
            * chunks
            * round_up(_PRODUCTS * chunk, _LINE)
            * (rows * copies[0] + columns * copies[1])
        )
        nbytes += 4 * batch * rows * columns * is_padded
        if nbytes <= room or (batch == 1 and max(m, n, k) <= _LINE):
            return batch, m, n, k
        axis = 0 if batch > 1 else 3 if k > min(max(m, n) - 1, 1024) else 1 if m >= n else 2
        pieces[axis] += ceil_div(pieces[axis], 4)


def _pieces(sums: View, width: int, is_halved: bool) -> list[Block]:
    """Gives all of [batch, m, n], or two blocks that cover its lower triangle."""
    batches, rows, columns = map(range, sums.shape)
    if not is_halved:
        return [(batches, rows, columns)]
    half = round_up(len(columns) // 2, 256)
    return [(batches, rows, columns[:half]), (batches, rows[width * half :], columns[half:])]


def _as_real(c: View) -> View:
    if c.dtype.kind != "c":
        return c
    (batch, m, n), (batch_stride, _, ld) = c.shape, c.strides
    real = replace(c, dtype=dtypes.FLOAT32)
    return real.with_layout((batch, 2 * m, n), (2 * batch_stride, 1, 2 * ld))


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
