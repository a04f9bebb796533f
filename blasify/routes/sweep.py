"""A Fusion in one kernel, or in stages where there are too few rows to fill the GPU.

In stages, each pass of reductions is split in fixed parts that a second, small kernel joins in a
fixed order, so results repeat bit for bit. A small input that many rows share is first packed in
the order in which the threads read it. A scan that is split still takes one pass, in which each
block waits for the totals of those before it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from blasify.problems import dtypes
from blasify.problems.expression import Builder, Expression, Node
from blasify.problems.fusion import Fusion, Result
from blasify.problems.layout import WORKSPACE, View, dense_strides, round_up
from blasify.problems.operators import ARG_REDUCTIONS
from blasify.problems.problem import Map
from blasify.routes import recurrence_schedule, scan_schedule, sweep_schedule
from blasify.routes.draft import Draft, Search
from blasify.steps import Refusal
from blasify.steps.sweeps import TICKET_LINKS, Sweep
from blasify.target import Target

# An input is packed if each of its elements is used this often, in at least so many terms in all.
PACKING_USES = 32
PACKING_TERMS = 1 << 24
# From this many parts on, those of few rows lie side by side, so that each row's join has a block.
MANY_PARTS = 256


def propose(problem: Fusion, search: Search) -> Iterator[Draft | Refusal]:
    draft = _solved(problem, Draft(search), False)
    limit = search.workspace_limit
    fits = limit is None or draft.peak_bytes <= limit
    yield draft if fits else _solved(problem, Draft(search), True)


def _solved(problem: Fusion, draft: Draft, is_lean: bool) -> Draft:
    with draft.staging(problem) as work:
        for part in work.parts():
            with draft.scope():
                _add(draft, part, is_lean)
    return draft


def _add(draft: Draft, work: Fusion, is_lean: bool) -> None:
    target = draft.search.target
    if work.is_map and len(work.outs) == 1:
        draft.add(Map(work.expression, work.out))
        return
    if not target.is_gpu:
        guide = max(work.views, key=lambda view: view.nbytes)
        draft.add(Sweep(work.ordered_like(guide, guide)))
        return
    work = work if is_lean else _packed(draft, work)
    step = _scheduled(work, target, is_lean)
    if step.splits == 1 or (not work.passes and all(map(work.is_long, work.outs))):
        _add_step(draft, step)
    else:
        _in_stages(draft, _with_extremes(step.work), is_lean)


def _scheduled(work: Fusion, target: Target, is_lean: bool) -> Sweep:
    if work.recurrences:
        return recurrence_schedule.schedule(work, target, is_lean)
    if work.scans:
        return scan_schedule.schedule(work, target, is_lean)
    step = sweep_schedule.schedule(work, target)
    return replace(step, splits=sweep_schedule.splits(step, target, is_lean))


def _add_step(draft: Draft, step: Sweep) -> None:
    if step.splits > 1 and step.work.scans:
        count = step.tiles * step.splits * step.kept_threads * sum(step.scan_words)
        links = draft.temporary((TICKET_LINKS + count,), dtypes.UINT64)
        draft.add(Map(Expression.of(0.0, links.dtype), links))
        step = replace(step, links=links)
    draft.add(step)


def _extreme(nodes: Sequence[Node], total: Node) -> Node:
    """The maximum at which an argmax lies."""
    value = total.arguments[0]
    return Node(ARG_REDUCTIONS[total.operator], nodes[value].dtype, (value,))


def _with_extremes(work: Fusion) -> Fusion:
    """The parts of an argmax are joined by their maxima, so those are needed too."""
    nodes = work.expression.nodes
    wanted = [_extreme(nodes, node) for node in nodes if node.operator in ARG_REDUCTIONS]
    nodes += tuple(node for node in wanted if node not in nodes)
    return replace(work, expression=replace(work.expression, nodes=nodes))


def _packed(draft: Draft, work: Fusion) -> Fusion:
    terms = math.prod(work.shape)
    if not sweep_schedule.reuses(work) or terms < PACKING_TERMS:
        return work
    work = sweep_schedule.ordered(work)
    copies = {}
    for view in filter(work.is_long, work.inputs):
        # Neighbouring threads read neighbours; where they all read the same, one thread does.
        axis = work.kept[-1] if view.strides[work.kept[-1]] else view.rank - 1
        is_scattered = view.load_bytes and abs(view.strides[axis]) > 1 and view.shape[axis] >= 32
        if is_scattered and view.compact().size * PACKING_USES <= terms:
            copies[view] = draft.packed(view, [*(a for a in range(view.rank) if a != axis), axis])
    return replace(work, expression=work.expression.with_views(lambda v: copies.get(v, v)))


def _in_stages(draft: Draft, work: Fusion, is_lean: bool) -> None:
    pairs = list(zip(work.results, work.outs, strict=True))
    long = [pair for pair in pairs if work.is_long(pair[1])]
    short = [pair for pair in pairs if pair not in long]
    nodes, known = work.expression.nodes, dict[int, Expression]()
    for stage in range(1, work.passes + 1):
        totals = work.totals(stage)
        parts = dict(zip(totals, _split(draft, work, totals, known, is_lean), strict=True))
        joined = {total: _joined(nodes, total, parts) for total in totals}
        if stage == work.passes and not long:
            _join(draft, work, short, known | joined)
            return
        stored = [(t, _per_row(draft, work, nodes[t])) for t in totals]
        _join(draft, work, stored, joined)
        known |= {total: Expression.of(view, view.dtype) for total, view in stored}
    # The long results may read what the short ones overwrite.
    for group in filter(None, (long, short)):
        rest = work.giving(group, known)
        rest = rest if group is long else rest.regroup(work.kept_axes, [])
        _add(draft, replace(rest, kept_rank=rest.out.rank) if rest.is_map else rest, is_lean)


def _per_row(draft: Draft, work: Fusion, total: Node) -> View:
    kept, reduced = work.shape[: work.kept_rank], work.shape[work.kept_rank :]
    return draft.temporary(kept, total.dtype).extended(reduced)


def _split(
    draft: Draft, work: Fusion, totals: list[int], known: dict[int, Expression], is_lean: bool
) -> list[View]:
    """Adds the step that makes the parts of `totals`, and gives them with the parts' axis last."""
    kept, reduced = work.shape[: work.kept_rank], work.shape[work.kept_rank :]
    types = [work.expression.nodes[total].dtype for total in totals]
    # The parts cannot be given room until the schedule says how many there are.
    stand_ins = [View(WORKSPACE, t, kept, dense_strides(kept)).extended(reduced) for t in types]
    stage = work.giving(list(zip(totals, stand_ins, strict=True)), known)
    step = _scheduled(stage, draft.search.target, is_lean)
    splits = step.splits
    stride = round_up(work.rows, 4) if step.kept_vector > 1 else work.rows
    is_heavy = work.rows >= 16 or not work.is_plain  # a lighter join is as quick in one block
    pitch, stride = (
        (splits, 1) if is_heavy and splits >= max(work.rows, MANY_PARTS) else (1, stride)
    )
    strides = (*(pitch * each for each in dense_strides(kept)), stride)
    parts = [draft.temporary((*kept, splits), dtype, strides) for dtype in types]
    outs = tuple(
        replace(out, strides=tuple(pitch * s for s in out.strides), offset_bytes=view.offset_bytes)
        for out, view in zip(step.work.outs, parts, strict=True)
    )
    step = replace(step, work=replace(step.work, outs=outs), split_stride=stride)
    _add_step(draft, step)
    return parts


def _joined(nodes: Sequence[Node], total: int, parts: dict[int, View]) -> Expression:
    node, builder = nodes[total], Builder()
    if parts[total].shape[-1] == 1:
        return Expression.of(parts[total], node.dtype)
    values = [nodes.index(_extreme(nodes, node))] if node.operator in ARG_REDUCTIONS else []
    arguments = tuple(builder.load(parts[p], nodes[p].dtype) for p in (*values, total))
    return builder.finish(builder.add(node._replace(arguments=arguments)))


def _join(draft: Draft, work: Fusion, pairs: list[Result], known: dict[int, Expression]) -> None:
    """Adds the step that reduces the parts which `known` reads, in place of the terms."""
    joining = work.giving(pairs, known)
    rank = work.kept_rank
    splits = max(view.shape[-1] if joining.is_long(view) else 1 for view in joining.inputs)

    def over_parts(view: View) -> View:
        short = replace(view, shape=view.shape[:rank], strides=view.strides[:rank])
        return view if joining.is_long(view) else short.extended((splits,))

    draft.add(sweep_schedule.schedule(joining.with_views(over_parts), draft.search.target))
