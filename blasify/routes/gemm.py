"""A contraction of two factors as strided batched GEMMs.

Axes that run on from one another in memory fold into one of GEMM's m, n and k. The rest become
its batch, and past one batch axis, a loop on the host. Any of the two factors and the result may
instead go through a packed copy, whose layout is free. Every combination is proposed,
and one is drafted only if its copies leave it a chance of winning.

A `Method` then multiplies the matrices. It wins when there is much arithmetic for each byte.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from blasify.problems import dtypes
from blasify.problems.dtypes import DType
from blasify.problems.layout import OUT, VECTOR_BYTES, View, by_stride, merge, round_up
from blasify.problems.problem import Contraction, Map
from blasify.routes import floors
from blasify.routes.draft import Draft, Search
from blasify.routes.floors import Deferred, Proposal
from blasify.routes.roles import Roles, private_sums, roles_of
from blasify.steps import Plan, Refusal
from blasify.steps.products import Gemm, Loop, Matrix
from blasify.target import Target

_INT32_LIMIT = 2**31


class _Folding(NamedTuple):
    """The axes that make up each of GEMM's, slowest first."""

    rest: list[int]
    m: list[int]
    n: list[int]
    k: list[int]


class Method:
    """How the matrices of a contraction are multiplied. This one makes one plain call."""

    route = "cublas"
    is_plain = True  # otherwise it lays the matrices out anew, and cuBLASLt cannot add to them

    def __init__(self, work: Contraction, target: Target) -> None:
        self.work, self.target = work, target
        self.operand = work.dtype  # the type of a packed factor
        self.results: tuple[DType, ...] = work.dtype, dtypes.widened(work.dtype)  # widest last

    def refusal(self) -> str | None:
        """Says why it cannot multiply these types on this card, if it cannot."""
        if self.work.dtype in dtypes.INEXACT:
            return None
        return f"cuBLAS has no exact {self.work.dtype} product, except of two int8 operands"

    def reads(self, dtype: DType) -> bool:
        return dtypes.unconjugated(dtype) == self.operand

    def floor(self, roles: Roles, may_align: bool | None) -> float:
        """Bounds the steps of `add`. With None the bound may be looser, and is quicker to find."""
        if may_align is None:
            return floors.of_gemm(self.work, roles, self.target)
        return floors.of_ideal_gemm(self.work, roles, self.target, may_align)

    def add(self, draft: Draft, gemm: Gemm) -> bool:
        """Adds steps that do what `gemm` says, or gives False if it cannot."""
        draft.add(gemm)
        return all(matrix.transposed or matrix.operation == "N" for matrix in (gemm.a, gemm.b))


def refusal(method: Method) -> Refusal | None:
    work, reason = method.work, method.refusal()
    if not reason and len(work.factors) != 2:
        reason = f"a GEMM has two array operands, not {len(work.factors)}"
    if not reason and private_sums(work):
        reason = "a summed label is not in both operands"
    return Refusal(method.route, reason) if reason else None


def best_plan(method: Method, search: Search) -> Plan | None:
    plans = floors.finished(propose_by(method, search), search, True)
    limit = math.inf if search.workspace_limit is None else search.workspace_limit
    fitting = [plan for plan in plans if isinstance(plan, Plan) and plan.workspace_bytes <= limit]
    return min(fitting, key=lambda plan: plan.seconds, default=None)


def propose_by(method: Method, search: Search) -> Iterator[Proposal]:
    work = method.work
    if reason := refusal(method):
        yield reason
        return
    roles, target = roles_of(work), search.target
    views = (*work.factors, work.out.extended(work.shape[work.out.rank :]))
    usable = *(method.reads(x.dtype) for x in work.factors), work.out.dtype in method.results
    # None is in place; otherwise a copy is made, and the flag says which of its axes is last.
    turns: list[bool | None] = [False, True] if method.is_plain else [False]
    choices = [[None, *turns] if in_place else turns for in_place in usable]
    first, *others = itertools.product(*choices)

    def drafts(packing: tuple[bool | None, ...]) -> Iterator[Draft]:
        for folding in _foldings(views, roles, [choice is None for choice in packing]):
            if draft := _draft(method, search, views, folding, packing):
                yield draft

    def with_copies() -> Iterator[Deferred]:
        a, b, c = (floors.of_map(nbytes, target) for nbytes in _copied_bytes(method))
        always_maps = not (work.expression.is_identity or _is_addition(work))
        askew = [number for number, view in enumerate(views) if _is_askew(view, roles)]
        products = {x: method.floor(roles, x) for x in {True, not askew}}
        for packing in others:
            floor = products[not askew or None not in [packing[number] for number in askew]]
            floor += a * (packing[0] is not None) + b * (packing[1] is not None)
            floor += c * (always_maps or packing[2] is not None)
            yield Deferred(floor, partial(drafts, packing))

    fewest_copies = list(drafts(first))  # the ones to beat
    yield from fewest_copies
    if method.is_plain or not fewest_copies:
        yield Deferred(method.floor(roles, None) + floors.of_map(0, target), with_copies)


def in_place(views: Sequence[View], roles: Roles) -> Gemm | None:
    """Gives the one call that multiplies the first two views into the third, if there is one."""
    a, b, c = views
    folding = next(_foldings(views, roles, [True] * 3), None)
    if folding is None or len(folding.rest) > len(roles.batch):
        return None
    rest, m, n, k = folding
    if not (leading(a, m, k) and leading(b, k, n)):
        return None
    if not leading(c, m, n, transposable=False):  # a row-major C is B'A' by columns
        a, b, folding = b, a, _Folding(rest, n, m, k)
        if not leading(c, n, m, transposable=False):
            return None
    step = _gemm(a, b, c, folding, False)
    return None if step.loops else step


def _is_askew(view: View, roles: Roles) -> bool:
    """Whether its columns would start between vectors, if it is a matrix of just two axes."""
    ld = max([view.strides[axis] for axis in roles.m + roles.n + roles.k], default=0)
    return bool(view.residue or ld * view.dtype.itemsize % VECTOR_BYTES)


def _copied_bytes(method: Method) -> list[int]:
    """The least that is moved in packing each factor, and in making `out` from the sums."""
    work = method.work
    size, out, nodes = method.operand.itemsize, work.out, work.expression.nodes
    copies = [f.nbytes // f.dtype.itemsize * (f.dtype.itemsize + size) for f in work.factors]
    sums = out.size * size * any(node.operator == "value" for node in nodes)
    return [*copies, sums + sum(view.nbytes for view in (out, *work.expression.views))]


def _foldings(views: Sequence[View], roles: Roles, fixed: list[bool]) -> Iterator[_Folding]:
    def chains(axes: list[int], *members: int) -> list[list[int]]:
        held = [views[member] for member in members if fixed[member]]
        if len(axes) < 2:
            return [axes]
        guide = held[0] if held else max((views[i] for i in members), key=lambda v: v.nbytes)
        runs: list[list[int]] = []
        for axis in by_stride(guide, axes):
            if runs and (not held or len(merge(held, [runs[-1][-1], axis])) == 1):
                runs[-1].append(axis)
            else:
                runs.append([axis])
        return runs or [[]]

    k, *others = chains(roles.k, 0, 1)
    if others:
        return
    guide = next((view for view, held in zip(views, fixed, strict=True) if held), views[2])
    for m, n in itertools.product(chains(roles.m, 0, 2), chains(roles.n, 1, 2)):
        rest = [axis for axis in roles.batch + roles.m + roles.n if axis not in m + n]
        yield _Folding(by_stride(guide, rest), m, n, k)


def _draft(
    method: Method,
    search: Search,
    views: Sequence[View],
    folding: _Folding,
    packing: tuple[bool | None, ...],
) -> Draft | None:
    work, (rest, m, n, k) = method.work, folding
    pairs = ((m, k), (k, n), (m, n))
    for view, pair, choice in zip(views, pairs, packing, strict=True):
        if choice is None and leading(view, *pair) is None:
            return None
        if choice and not all(pair):
            return None  # a vector has only one packed form
    draft = Draft(search)
    plain = work.expression.is_identity and work.out.dtype == work.dtype
    types = method.operand, method.operand, method.results[0 if plain else -1]
    a, b, c = (
        view if choice is None else _temporary(draft, view, rest, pair, choice, dtype)
        for view, pair, choice, dtype in zip(views, pairs, packing, types, strict=True)
    )
    for factor, copy in zip(work.factors, (a, b), strict=True):
        if copy is not factor:
            draft.add(Map.copy(factor.compact(), copy.compact()))
    if leading(c, m, n, transposable=False) is None:  # a row-major C is B'A' by columns
        a, b, folding = b, a, folding._replace(m=n, n=m)
    gemm = _gemm(a, b, c, folding, work.tf32)

    result = c.transpose(work.kept)
    if packing[2] is None and not work.expression.is_identity:
        if method.is_plain and (fused := _with_epilogue(gemm, work, folding)):
            return draft if method.add(draft, fused) else None
        reads_out = any(view.buffer == OUT for view in work.expression.views)
        if reads_out or result.dtype != dtypes.widened(work.dtype):
            return None
    if not method.add(draft, gemm):
        return None
    if packing[2] is not None or not work.expression.is_identity:
        draft.add(Map(work.expression.reading(result), work.out))
    return draft


def _temporary(
    draft: Draft,
    view: View,
    rest: list[int],
    pair: tuple[list[int], list[int]],
    turned: bool,
    dtype: DType,
) -> View:
    """Room for `view` as matrices, with long rows padded to whole vectors as cuBLAS likes."""
    outer, inner = pair[::-1] if turned or not pair[1] else pair
    strides, step = [0] * view.rank, 1
    for group in (inner, outer, rest):
        for axis in reversed(group):
            if view.strides[axis]:
                strides[axis] = step
                step *= view.shape[axis]
        # Padding leaves sectors partly written, which costs more than it gains on short rows.
        if step >= (16 if dtype.itemsize == 2 else 256):
            step = round_up(step, VECTOR_BYTES // dtype.itemsize)
    return draft.temporary(view.shape, dtype, tuple(strides))


def _folded(view: View, group: list[int]) -> tuple[int, int]:
    """The extent and the stride of axes that run on from one another."""
    extent = 1
    for axis in group:
        extent *= view.shape[axis]
    return extent, view.strides[group[-1]] if group else 0


def leading(
    view: View, rows: list[int], columns: list[int], transposable: bool = True
) -> tuple[int, bool] | None:
    """The leading dimension of a matrix and whether it is transposed, if cuBLAS can take it."""
    sides = _folded(view, rows), _folded(view, columns)
    for transposed in (False, True) if transposable else (False,):
        (length, step), (count, ld) = sides[::-1] if transposed else sides
        if (length == 1 or step == 1) and (count == 1 or ld >= length):
            if transposable and length == 1 and ld == 1 and not transposed:
                continue  # a contiguous vector is better seen as one column
            return (ld if count > 1 else round_up(length, 8)), transposed
    return None


def _gemm(a: View, b: View, c: View, folding: _Folding, tf32: bool) -> Gemm:
    rest, m, n, k = folding
    loops = [
        Loop(extent, (a.strides[axis], b.strides[axis], c.strides[axis]))
        for axis, extent, _ in merge([a, b, c], rest)
    ]
    # cuBLAS promises nothing about negative batch strides.
    forward = [loop for loop in loops if min(loop.strides) >= 0]
    batch = max(forward, key=lambda loop: loop.extent, default=Loop(1, (0, 0, 0)))
    matrices = []
    for view, pair, stride in zip((a, b, c), ((m, k), (k, n), (m, n)), batch.strides, strict=True):
        found = leading(view, *pair, transposable=view is not c)
        assert found is not None
        matrices.append(Matrix(view.regroup([]), found[0], stride, found[1]))
    return Gemm(
        _folded(c, m)[0],
        _folded(c, n)[0],
        _folded(a, k)[0],
        batch.extent,
        matrices[0],
        matrices[1],
        matrices[2],
        tuple(loop for loop in loops if loop is not batch),
        tf32,
    )


def _is_addition(work: Contraction) -> bool:
    operators = [node.operator for node in work.expression.nodes if node.operator != "cast"]
    return sorted(operators) == ["add", "load", "value"]


def _with_epilogue(gemm: Gemm, work: Contraction, folding: _Folding) -> Gemm | None:
    """The GEMM with cuBLASLt's own epilogue, where that is exactly the expression.

    That means `s + bias` and `s + matrix`. Its ReLU does not promise to keep a NaN, as
    `numpy.maximum` does, and its GELU is an approximation.
    """
    nodes = work.expression.nodes
    wide = dtypes.widened(work.dtype)
    if not _is_addition(work) or not work.expression.views or gemm.loops:
        return None
    if any(node.dtype != wide for node in nodes if node.operator != "load"):
        return None
    (added,) = work.expression.views
    sizes = (gemm.m, gemm.n, gemm.k, gemm.batch, gemm.a.ld, gemm.b.ld, gemm.c.ld)
    if not added.dtype == work.out.dtype == work.dtype or max(sizes) >= _INT32_LIMIT:
        return None
    if type(added) is not View:
        return None
    if added.strides == work.out.strides:
        return replace(gemm, addend=added.regroup([]))
    is_column = sorted(added.varying) == sorted(folding.m) and len(merge([added], folding.m)) == 1
    if is_column and _folded(added, folding.m)[1] == 1 and work.dtype.kind != "c":
        return replace(gemm, bias=added.regroup([]))
    return None
