"""A contraction of two factors through one of cuBLAS's own GEMMs: of floats, or of int8.

The integer GEMM sums in int32. It wants both factors contiguous along k, and sizes that are
multiples of four, so a factor that is not so goes through a copy that is padded with zeros.
"""

from collections.abc import Iterator

from blasify.problems import dtypes
from blasify.problems.expression import Expression
from blasify.problems.layout import VECTOR_BYTES, View, round_up
from blasify.problems.problem import Contraction, Map
from blasify.routes import gemm
from blasify.routes.costs.machine import LIBRARY_CALL_SECONDS
from blasify.routes.draft import Draft, Search
from blasify.routes.floors import Proposal
from blasify.routes.roles import Roles
from blasify.steps import Refusal
from blasify.steps.products import Gemm
from blasify.target import Target

# No sum of fewer products of int8 overflows. cuBLAS does not say what it does with one that does.
INT32_DEPTH = 2**31 // 128**2
_FIRST_INTEGER_CAPABILITY, _LINE_BYTES = 61, 128


def method_for(work: Contraction, target: Target) -> gemm.Method:
    is_int8 = work.dtype.kind == "i" and all(x.dtype == dtypes.INT8 for x in work.factors)
    return _Integers(work, target) if is_int8 else gemm.Method(work, target)


def propose(work: Contraction, search: Search) -> Iterator[Proposal]:
    method = method_for(work, search.target)
    if isinstance(method, _Integers) and work.depth >= INT32_DEPTH:
        yield Refusal("cublas", f"a sum of {INT32_DEPTH} int8 products or more may pass int32")
    else:
        yield from gemm.propose_by(method, search)


class _Integers(gemm.Method):
    is_plain = False

    def __init__(self, work: Contraction, target: Target) -> None:
        super().__init__(work, target)
        self.operand, self.results = dtypes.INT8, (dtypes.INT32,)

    def refusal(self) -> str | None:
        is_old = 0 < self.target.capability < _FIRST_INTEGER_CAPABILITY
        return "the card has no int8 GEMM" if is_old else None

    def floor(self, roles: Roles, may_align: bool | None) -> float:
        rate = self.target.gemm_flops(dtypes.INT8, False)
        return LIBRARY_CALL_SECONDS + self.work.flops / rate * bool(roles.m and roles.n)

    def add(self, draft: Draft, gemm: Gemm) -> bool:
        if gemm.loops or gemm.k >= INT32_DEPTH:
            return False
        a, b, c = gemm.views
        m, k = round_up(gemm.m, 4), round_up(gemm.k, VECTOR_BYTES)
        left = _padded(draft, a, m, k)
        right = left.cut(tuple(map(range, b.shape[:2]))) if b == a else _padded(draft, b, gemm.n, k)
        sums = c
        if m != gemm.m or c.widest_vector(1, 4) < 4:
            sums = draft.temporary((gemm.batch, m, gemm.n), c.dtype, (m * gemm.n, 1, m))
        draft.add(Gemm.of(left, right, sums))
        if sums is not c:
            draft.add(Map.copy(sums.cut(tuple(map(range, c.shape))), c))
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
