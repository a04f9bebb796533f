"""The product of an operand with itself, or with its conjugate.

syrk or herk makes one triangle, in half of a GEMM's arithmetic, and a kernel mirrors it. That wins
where the triangle has enough tiles to fill the GPU. An operand that has to be packed is packed
once, for syrk or for a GEMM.
"""

from collections.abc import Iterator
from dataclasses import replace

from blasify.problems import dtypes
from blasify.problems.layout import OUT, View, by_stride, dense_strides
from blasify.problems.problem import Contraction, Map
from blasify.routes import cublas, gemm
from blasify.routes.draft import Draft, Search
from blasify.routes.roles import Roles, mirrored_axes, roles_of
from blasify.steps.products import Mirror, Syrk

_TYPES = dtypes.FLOAT32, dtypes.FLOAT64, dtypes.COMPLEX64, dtypes.COMPLEX128


def propose(work: Contraction, search: Search) -> Iterator[Draft]:
    if len({factor.buffer for factor in work.factors}) > 1 or not (pairs := mirrored_axes(work)):
        return
    method = cublas.method_for(work, search.target)
    if gemm.refusal(method):
        return
    (a, b), roles = work.factors, roles_of(work)
    roles = roles._replace(m=[*pairs], n=[*pairs.values()])
    if method.reads(a.dtype):
        yield from _triangle(Draft(search), work, roles)
    order = [*roles.batch, *roles.m, *roles.n, *by_stride(a, roles.k)]
    for by_syrk in True, False:
        draft = Draft(search)
        copy = draft.packed(a, order, method.operand)
        swapped = pairs | {n: m for m, n in pairs.items()}
        twin = copy.transpose([swapped.get(axis, axis) for axis in range(a.rank)])
        twin = twin if a.dtype == b.dtype else twin.conjugated()
        packed = replace(work, factors=(copy, twin))
        if by_syrk:
            yield from _triangle(draft, packed, roles)
        elif plan := gemm.best_plan(
            cublas.method_for(packed, search.target), draft.inner("cublas")
        ):
            draft.include(plan)
            yield draft


def _triangle(draft: Draft, work: Contraction, roles: Roles) -> Iterator[Draft]:
    if work.dtype not in _TYPES or work.tf32:
        return
    sums, summed = work.out, work.shape[work.out.rank :]
    is_free = sums.dtype == work.dtype and all(v.buffer != OUT for v in work.expression.views)
    if not (is_free and _add(draft, [*work.factors, sums.extended(summed)], roles)):
        strides = dense_strides(sums.shape, [*roles.batch, *roles.n, *roles.m])
        sums = draft.temporary(sums.shape, work.dtype, strides)
        if not _add(draft, [*work.factors, sums.extended(summed)], roles):
            return
    if sums is not work.out or not work.expression.is_identity:
        draft.add(Map(work.expression.reading(sums), work.out))
    yield draft


def _add(draft: Draft, views: list[View], roles: Roles) -> bool:
    if (step := gemm.in_place(views, roles)) is None:
        return False
    a, b = (replace(view, dtype=step.dtype) for view in step.views[:2])
    if a != b:
        return False
    is_hermitian = step.a.start.dtype != step.b.start.dtype
    matrix = step.a._replace(start=a.regroup([]))
    draft.add(Syrk(step.n, step.k, step.batch, matrix, step.c, is_hermitian))
    # herk conjugates the first factor if that is the transposed one.
    conjugates = dtypes.is_conjugated(step.a.start.dtype) != (is_hermitian and matrix.transposed)
    draft.add(Mirror(step.views[2], is_hermitian, conjugates))
    return True
