"""Finds sliding windows in the views of a Fusion.

A view slides where a reduced axis has the stride of a kept one, so that it is indexed by their sum:

    [100, 60, 13, 5] with strides (64, 1, 64, 1)  ->  elements [112, 64], and 13 x 5 taps
    [1, 1, 13, 5] with strides (0, 0, 5, 1)       ->  weights [13, 5]
"""

from dataclasses import replace
from typing import NamedTuple

from blasify.problems.expression import Expression, Node
from blasify.problems.fusion import Fusion
from blasify.problems.layout import Axis, View, merge
from blasify.steps.stencils import ELEMENT, OUTPUT, WEIGHT, Stencil


class Windows(NamedTuple):
    """Its views have only the kept axes, and its nodes are those of a Stencil."""

    expression: Expression
    outs: tuple[View, ...]
    lags: dict[int, tuple[int, int]]  # the taps and the start along each axis that slides


def overlaps(view: View, kept_rank: int) -> bool:
    """Whether a step along some reduced axis stays within the reach of a kept one."""
    kept = list(zip(view.shape[:kept_rank], view.strides, strict=False))
    return any(
        stride and step % stride == 0 and abs(step) < abs(stride) * extent
        for step in filter(None, view.strides[kept_rank:])
        for extent, stride in kept
    )


def recognise(work: Fusion) -> Windows | None:
    if work.passes != 1 or not work.is_plain or any(map(work.is_long, work.outs)):
        return None
    work = _paired(work)
    pairs = _pairs(work)
    if not 0 < len(work.reduced) == len(set(pairs.values())) <= 3:
        return None
    strides = _guide(work).strides
    backward = [reduced for reduced, kept in pairs.items() if strides[reduced] != strides[kept]]
    work = work.with_views(lambda view: view.flipped(backward))  # as in a convolution
    taps = {kept: work.shape[reduced] for reduced, kept in pairs.items()}
    axes = {kept: reduced for reduced, kept in pairs.items()}

    def short(view: View) -> View:
        return view.regroup(work.kept_axes)

    nodes: list[Node] = []
    for node in work.expression.nodes:
        view = node.source
        if not isinstance(view, View):
            nodes.append(node)
        elif not work.is_long(view):
            nodes.append(node._replace(source=short(view)))
        elif all(view.strides[reduced] == view.strides[kept] for reduced, kept in pairs.items()):
            shape = tuple(work.shape[axis] + taps.get(axis, 1) - 1 for axis in work.kept)
            elements = view.with_layout(shape, view.strides[: work.kept_rank])
            nodes.append(node._replace(operator=ELEMENT, source=elements))
        elif not any(view.strides[kept] for kept in taps):
            weights = view.transpose(axes.get(axis, axis) for axis in work.kept)
            nodes.append(node._replace(operator=WEIGHT, source=weights))
        else:
            return None
    expression = replace(work.expression, nodes=tuple(nodes))
    lags = {axis: (count, 0) for axis, count in taps.items()}
    return Windows(expression, tuple(map(short, work.outs)), lags)


def is_stencil(step: Stencil) -> bool:
    """Whether each term depends on elements or weights, and on nothing of its own output."""
    terms = [step.depends[step.expression.nodes[total].arguments[0]] for total in step.totals]
    is_short = all(step.depends[result] <= {OUTPUT} for result in step.results)
    return is_short and all(term and OUTPUT not in term for term in terms)


def _guide(work: Fusion) -> View:
    return max(work.inputs, key=lambda view: (overlaps(view, work.kept_rank), view.nbytes))


def _pairs(work: Fusion) -> dict[int, int]:
    """For each reduced axis along which the windows slide, the kept axis with its stride."""
    strides = _guide(work).strides
    kept = {abs(strides[axis]): axis for axis in work.kept if strides[axis]}
    return {a: kept[abs(strides[a])] for a in work.reduced if abs(strides[a]) in kept}


def _paired(work: Fusion) -> Fusion:
    """Without reduced axes of extent 1, and with kept axes split where taps lie far apart.

    A filter down the columns of a dense matrix has its rows and columns merged in one axis.
    """
    guide, pairs, kept = _guide(work), _pairs(work), work.kept_axes
    reduced = [axis for one in work.reduced for axis in merge(work.views, [one])]
    for axis in (each.source for each in reduced if each.source not in pairs):
        for number, (source, extent, step) in enumerate(kept):
            stride = abs(guide.strides[source]) * step
            gap, rest = divmod(abs(guide.strides[axis]), stride or 1)
            if stride and not rest and 1 < gap < extent and extent % gap == 0:
                parts = Axis(source, extent // gap, step * gap), Axis(source, gap, step)
                kept[number : number + 1] = parts
                break
    return work.regroup(kept, reduced)
