"""Windows that overlap, from tiles in shared memory.

A block reads its tile and halo once, where a Sweep or a Reduce reads each term through the caches.
It takes up to three axes of taps and any dtype, and sums directly, so integers are exact. It wins
for a Correlation until the filter is long enough for transforms, and for the window views of a
Fusion or a Contraction wherever there is enough work to be worth a kernel for the window's shape.
"""

import math
from collections.abc import Iterator

from blasify.problems import dtypes
from blasify.problems.correlation import Correlation
from blasify.problems.expression import Builder, Expression, Node, product
from blasify.problems.fusion import Fusion
from blasify.problems.layout import Axis, View, by_stride, merge
from blasify.problems.problem import Contraction, Map, least_bytes
from blasify.routes import costs, floors, sliding, stencil_schedule
from blasify.routes.costs.stencils import workload
from blasify.routes.draft import Draft, Search
from blasify.routes.floors import Proposal
from blasify.steps.stencils import ELEMENT, WEIGHT, Stencil
from blasify.target import Target

# With fewer terms than this, a kernel that serves windows of every shape is about as quick.
LEAST_TERMS = 1 << 22
# The float32 flops in whose time a Sweep loads one element of a window.
_SWEEP_LOAD_FLOPS = 6


def propose(problem: Correlation, search: Search) -> Iterator[Proposal]:
    builder = Builder()
    wide = dtypes.widened(problem.dtype)
    x, weight = (
        builder.add(Node(role, dtypes.value_dtype(view.dtype), source=view))
        for role, view in ((ELEMENT, problem.x), (WEIGHT, problem.weights))
    )
    is_complex = [dtypes.kind(view.dtype) == "c" for view in (problem.x, problem.weights)]
    weight = builder.apply("conjugate", wide, weight) if is_complex[1] else weight
    if is_complex[0] == is_complex[1]:
        term = builder.apply("multiply", wide, x, weight)
    else:
        value, factor = (x, weight) if is_complex[0] else (weight, x)
        term = builder.scale(builder.cast(value, wide), factor)
    expression = problem.expression.after(builder.finish(builder.apply("sum", wide, term)))
    results = (len(expression.nodes) - 1,)
    lags = dict(zip(problem.axes, zip(problem.taps, problem.starts, strict=True), strict=True))
    draft = Draft(search)
    if any(node.operator == ELEMENT for node in expression.nodes):
        step = _stencil(expression, results, (problem.out,), lags)
        draft.add(stencil_schedule.scheduled(step, search.target))
    else:  # the epilogue ignores the sum
        draft.add(Map(expression, problem.out))
    yield draft
    yield from _as_contraction(problem, search)


def _as_contraction(problem: Correlation, search: Search) -> Iterator[Draft]:
    """With fewer outputs than taps there is little to reuse, and threads should share each sum."""
    x, weights, out, axes = problem.x, problem.weights, problem.out, problem.axes
    outputs = out.shape[axes[0] :]
    reach = zip(problem.starts, outputs, problem.taps, x.shape[axes[0] :], strict=True)
    is_inside = all(0 <= start <= extent - n - taps + 1 for start, n, taps, extent in reach)
    if not is_inside or math.prod(outputs) >= math.prod(problem.taps):
        return
    draft = Draft(search)
    if dtypes.kind(weights.dtype) == "c":
        builder, compact = Builder(), weights.compact()
        conjugate = builder.apply("conjugate", problem.dtype, builder.load(compact, problem.dtype))
        copy = draft.temporary(compact.shape, problem.dtype)
        draft.add(Map(builder.finish(conjugate), copy))
        weights = copy.broadcast(weights.shape)
    batch = [Axis(axis, out.shape[axis]) for axis in problem.batch]
    taps = [Axis(axis, weights.shape[axis]) for axis in axes]
    rest = (range(s, x.shape[axis]) for axis, s in zip(axes, problem.starts, strict=True))
    x = x.cut((*map(range, out.shape[: axes[0]]), *rest))
    factors = tuple(
        view.regroup([*batch, *(Axis(axis, out.shape[axis], step) for axis in axes), *taps])
        for view, step in ((x, 1), (weights, 0))
    )
    draft.solve(Contraction(factors, problem.dtype, problem.expression, out), "fused")
    yield draft


def propose_contraction(problem: Contraction, search: Search) -> Iterator[Proposal]:
    if not _is_promising(list(problem.factors), problem.out.rank, search.target):
        return
    wide, builder = dtypes.widened(problem.dtype), Builder()
    total = builder.apply("sum", wide, builder.splice(product(list(problem.factors), wide)))
    extents = problem.shape[problem.out.rank :]
    epilogue = problem.expression.with_views(lambda view: view.extended(extents))
    expression = epilogue.after(builder.finish(total))
    results, outs = (len(expression.nodes) - 1,), (problem.out.extended(extents),)
    if step := _of_fusion(Fusion(expression, results, outs, problem.out.rank), search.target):
        draft = Draft(search)
        draft.add(step)
        yield draft


def propose_fusion(problem: Fusion, search: Search) -> Iterator[Proposal]:
    """Yields a draft only if it fits the workspace and should beat a Sweep."""
    target = search.target
    if not _is_promising(problem.inputs, problem.kept_rank, target):
        return
    draft, limit = Draft(search), search.workspace_limit
    with draft.staging(problem) as work:
        parts = work.parts()
        fits = len(parts) == 1 and (limit is None or draft.peak_bytes <= limit)
        if not fits or (step := _of_fusion(parts[0], target)) is None:
            return
        each = _SWEEP_LOAD_FLOPS * len(step.views(ELEMENT)) + 2 * workload(step, target).operations
        sweep = floors.of_map(least_bytes(problem), target)
        sweep += math.prod(parts[0].shape) * each / target.float32_flops
        if costs.plan_seconds([step], target) > sweep:
            return
        draft.add(step)
    yield draft


def _is_promising(views: list[View], kept_rank: int, target: Target) -> bool:
    """A quick test, which nearly every problem that has no window fails."""
    return target.is_gpu and any(
        view.size >= LEAST_TERMS and sliding.overlaps(view, kept_rank) for view in views
    )


def _of_fusion(work: Fusion, target: Target) -> Stencil | None:
    found = sliding.recognise(work)
    if found is None:
        return None
    step = _stencil(found.expression, work.results, found.outs, found.lags)
    is_valid = sliding.is_stencil(step) and stencil_schedule.fits(step)
    return stencil_schedule.scheduled(step, target) if is_valid else None


def _stencil(
    expression: Expression,
    results: tuple[int, ...],
    outs: tuple[View, ...],
    lags: dict[int, tuple[int, int]],
) -> Stencil:
    """`lags` has the taps and the start of each axis that has any. Batch axes make up the three."""
    out, views = outs[-1], [*outs, *expression.views]
    step = Stencil(expression, results, outs, (), ())
    others = merge(views, by_stride(out, (axis for axis in range(out.rank) if axis not in lags)))
    read = max(step.views(ELEMENT), key=lambda view: view.nbytes)

    def nearness(axis: Axis) -> int:
        return min(abs(view.strides[axis.source]) or view.size for view in (out, read))

    # A block has one set of weights.
    free = [a for a in others if not any(view.strides[a.source] for view in step.views(WEIGHT))]
    joining = sorted(free, key=nearness)[: 3 - len(lags)]
    order = by_stride(out, [*lags, *(axis.source for axis in joining)])
    batch, extents = [axis for axis in others if axis not in joining], dict(a[:2] for a in joining)
    spare = 3 - len(order)

    def arranged(view: View) -> View:
        tiled = (Axis(axis, extents.get(axis, view.shape[axis])) for axis in order)
        return view.regroup([*batch, *[Axis(0, 1)] * spare, *tiled])

    taps, starts = zip(*[(1, 0)] * spare, *(lags.get(axis, (1, 0)) for axis in order), strict=True)
    outs = tuple(map(arranged, outs))
    return Stencil(expression.with_views(arranged), results, outs, taps, starts)
