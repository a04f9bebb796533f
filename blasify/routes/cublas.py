"""A contraction of two factors through one of cuBLAS's own GEMMs: of floats, or of int8.

The integer GEMM sums in int32. It wants both factors contiguous along k, and sizes that are
multiples of four, so a factor that is not so goes through a copy that is padded with zeros. A sum
that could overflow is cut into parts, which are added as they come.
"""

from collections.abc import Iterator

from blasify.problems import dtypes
from blasify.problems.expression import Builder, Expression
from blasify.problems.layout import VECTOR_BYTES, View, blocks, ceil_div, round_up
from blasify.problems.problem import Contraction, Map
from blasify.routes import gemm
from blasify.routes.costs.machine import LIBRARY_CALL_SECONDS
from blasify.routes.draft import Draft, Search
from blasify.routes.floors import Proposal
from blasify.routes.roles import Roles
from blasify.steps.products import Gemm
from blasify.target import Target

# No sum of fewer products of int8 overflows. cuBLAS does not say what it does with one that does.
INT32_DEPTH = 2**31 // 128**2
_FIRST_INTEGER_CAPABILITY, _LINE_BYTES = 61, 128


def method_for(work: Contraction, target: Target) -> gemm.Method:
    is_int8 = work.dtype.kind == "i" and all(x.dtype == dtypes.INT8 for x in work.factors)
    return _Integers(work, target) if is_int8 else gemm.Method(work, target)


def propose(work: Contraction, search: Search) -> Iterator[Proposal]:
    return gemm.propose_by(method_for(work, search.target), search)


class _Integers(gemm.Method):
    is_plain = False

    def __init__(self, work: Contraction, target: Target) -> None:
        super().__init__(work, target)
        is_wide = work.depth >= INT32_DEPTH and work.dtype == dtypes.INT64
        self.operand, self.results = dtypes.INT8, (dtypes.INT64 if is_wide else dtypes.INT32,)

    def refusal(self) -> str | None:
        is_old = 0 < self.target.capability < _FIRST_INTEGER_CAPABILITY
        return "the card has no int8 GEMM" if is_old else None

    def floor(self, roles: Roles, may_align: bool | None) -> float:
        rate = self.target.gemm_flops(dtypes.INT8, False)
        return LIBRARY_CALL_SECONDS + self.work.flops / rate * bool(roles.m and roles.n)

    def add(self, draft: Draft, gemm: Gemm) -> bool:
        if gemm.loops:
            return False
        a, b, c = gemm.views
        count = ceil_div(gemm.k, INT32_DEPTH - VECTOR_BYTES)
        length, m = round_up(ceil_div(gemm.k, count), VECTOR_BYTES), round_up(gemm.m, 4)
        sums = c
        if count > 1 or m != gemm.m or c.dtype != dtypes.INT32 or c.widest_vector(1, 4) < 4:
            sums = draft.temporary((gemm.batch, m, gemm.n), dtypes.INT32, (m * gemm.n, 1, m))
        for (terms,) in blocks((gemm.k,), (length,)):
            k = round_up(len(terms), VECTOR_BYTES)
            with draft.scope():
                left = _padded(draft, a.cut_last(terms), m, k)
                right = left.cut(tuple(map(range, b.shape[:2])))
                if b != a:
                    right = _padded(draft, b.cut_last(terms), gemm.n, k)
                draft.add(Gemm.of(left, right, sums))
            if sums is not c:
                builder = Builder()
                total = builder.load(sums.cut(tuple(map(range, c.shape))), c.dtype)
                if terms.start:
                    total = builder.apply("add", c.dtype, total, builder.load(c, c.dtype))
                draft.add(Map(builder.finish(total), c))
        return True


def _padded(draft: Draft, view: View, rows: int, terms: int) -> View:
    """Gives [batch, rows, terms] in aligned vectors, with zeros past the edges of `view`."""
    shape = view.shape[0], rows, terms
    if view.shape == shape and view.widest_vector(2, VECTOR_BYTES) == VECTOR_BYTES:
        return view
    batches = range(view.shape[0] if view.strides[0] else 1)
    ld = round_up(terms, _LINE_BYTES if terms > 8 * _LINE_BYTES else VECTOR_BYTES)
    copy = draft.temporary((len(batches), rows, terms), view.dtype, (rows * ld, ld, 1))
    own_rows, own_terms = map(range, view.shape[1:])
    draft.add(Map.copy(view.cut((batches,)), copy.cut((batches, own_rows, own_terms))))
    below, beside = range(len(own_rows), rows), range(len(own_terms), terms)
    for margin in copy.cut((batches, below)), copy.cut((batches, own_rows, beside)):
        if margin.size:
            draft.add(Map(Expression.of(0.0, view.dtype), margin))
    return copy.broadcast(shape)
