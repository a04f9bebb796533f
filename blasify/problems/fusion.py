"""Several results of one expression, which may reduce and scan along the trailing axes."""

import math
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np

from blasify.problems import dtypes
from blasify.problems.expression import Builder, Expression, Node
from blasify.problems.layout import Axis, Shape, View, by_stride, merge
from blasify.problems.operators import ARG_REDUCTIONS, RECURRENCE, RUNNING, TOTALS

# The position of a node, and where its value goes.
Result: TypeAlias = tuple[int, View]
# What a run of a recurrence does to a state: a factor, its exponent and an offset.
_AFFINE_MAP_BYTES = 24


@dataclass(frozen=True)
class Fusion:
    """Each of `outs` = the node of `expression` at its place in `results`.

    Every view has `kept_rank` kept axes and then the reduced ones, over all of which each
    reduction runs, and each scan in C order. As posed, a view has extent 1 where it is broadcast;
    in `parts` it is stretched. The outs numbered in `staged` overlap an input, and must be written
    after all else is done.
    """

    expression: Expression
    results: tuple[int, ...]
    outs: tuple[View, ...]
    kept_rank: int
    shapes: tuple[Shape, ...] = ()  # of the results, as the caller sees them
    staged: frozenset[int] = frozenset()

    @property
    def out(self) -> View:
        return self.outs[-1]

    @property
    def inputs(self) -> list[View]:
        return self.expression.views

    @property
    def views(self) -> list[View]:
        return [*self.outs, *self.inputs]

    @property
    def arrays(self) -> list[View]:
        """The views that have memory behind them."""
        return [view for view in self.views if view.load_bytes]

    @cached_property
    def shape(self) -> Shape:
        extents = zip(*(view.shape for view in self.views), strict=True)
        return tuple(next((n for n in each if n != 1), 1) for each in extents)

    @property
    def kept(self) -> range:
        return range(self.kept_rank)

    @property
    def kept_axes(self) -> list[Axis]:
        return [Axis(axis, self.shape[axis]) for axis in self.kept]

    @property
    def reduced(self) -> range:
        return range(self.kept_rank, self.out.rank)

    @property
    def rows(self) -> int:
        """The number of values that each reduction gives."""
        return math.prod(self.shape[: self.kept_rank])

    @property
    def depth(self) -> int:
        """The number of terms in each of them."""
        return math.prod(self.shape[self.kept_rank :])

    @property
    def flops(self) -> float:
        return 0.0

    @cached_property
    def scans(self) -> list[int]:
        """The positions of the scans. Each is made within the pass that needs it."""
        return [p for p, node in enumerate(self.expression.nodes) if node.operator in RUNNING]

    @property
    def recurrences(self) -> list[int]:
        """The scans that are recurrences."""
        return [p for p in self.scans if self.expression.nodes[p].operator == RECURRENCE]

    @property
    def has_wide_states(self) -> bool:
        """Whether the gains of a recurrence are wider than its results."""
        nodes = self.expression.nodes
        return any(nodes[nodes[p].arguments[0]].dtype != nodes[p].dtype for p in self.recurrences)

    @property
    def is_plain(self) -> bool:
        """Whether it has no scan, and no reductions but those of `operators.REDUCTIONS`."""
        nodes = self.expression.nodes
        return not self.scans and not any(node.operator in ARG_REDUCTIONS for node in nodes)

    @property
    def is_map(self) -> bool:
        """Whether it neither reduces nor scans."""
        return not self.passes and not self.scans

    @cached_property
    def stages(self) -> list[int]:
        """For each node, the passes over the terms that it takes to know its value."""
        stages: list[int] = []
        for node in self.expression.nodes:
            before = max((stages[a] for a in node.arguments), default=0)
            stages.append(before + (node.operator in TOTALS))
        return stages

    @cached_property
    def varies(self) -> list[bool]:
        """For each node, whether it changes along the reduced axes."""
        varies: list[bool] = []
        for node in self.expression.nodes:
            if isinstance(node.source, View):
                varies.append(self.is_long(node.source))
            elif node.operator in TOTALS or node.operator in RUNNING:
                varies.append(node.operator in RUNNING)
            else:
                varies.append(any(varies[a] for a in node.arguments))
        return varies

    @property
    def passes(self) -> int:
        """Those that reduce."""
        return max(self.stages)

    @property
    def writing_pass(self) -> int:
        """The one that writes the results that have the reduced axes. It follows those that reduce,
        but a recurrence's states are written by the pass that picks out the last of them."""
        pairs = zip(self.results, self.outs, strict=True)
        stages = [self.stages[result] for result, out in pairs if self.is_long(out)]
        is_early = bool(stages and self.recurrences) and max(stages) < self.passes
        return self.passes + (not is_early)

    @property
    def rereads(self) -> bool:
        """Whether more than one pass goes over the terms."""
        return self.walks > 1

    @property
    def walks(self) -> int:
        """The passes that go over the terms."""
        return self.writing_pass if any(map(self.is_long, self.outs)) else self.passes

    @property
    def holds(self) -> bool:
        """Whether a thread has to keep its terms while it waits for other threads."""
        return self.rereads or bool(self.scans)

    @property
    def rounds(self) -> bool:
        """Whether any reduction gathers rounding errors."""
        nodes = self.expression.nodes
        return any(n.operator == "sum" and dtypes.kind(n.dtype) in "fc" for n in nodes)

    def totals(self, stage: int) -> list[int]:
        """The reductions that pass `stage` makes, counting from 1."""
        nodes = enumerate(self.expression.nodes)
        return [p for p, node in nodes if node.operator in TOTALS and self.stages[p] == stage]

    def total_bytes(self, total: int) -> int:
        """The size of what a reduction or a scan carries along.

        That of argmax is a value and an index, and that of a float cumprod has its own exponent.
        """
        nodes = self.expression.nodes
        node = nodes[total]
        if node.operator == RECURRENCE:
            return _AFFINE_MAP_BYTES
        is_scaled = node.operator == "cumprod" and node.dtype.kind == "f"
        size = max(dtypes.widened(nodes[p].dtype).itemsize for p in (total, *node.arguments))
        return 2 * size if is_scaled or node.operator in ARG_REDUCTIONS else size

    def held_bytes(self, scan: int) -> int:
        """The size of what a scan holds for each term."""
        nodes = self.expression.nodes
        if nodes[scan].operator != RECURRENCE:
            return self.total_bytes(scan)
        gain = nodes[scan].arguments[0]
        return nodes[scan].dtype.itemsize + self.varies[gain] * nodes[gain].dtype.itemsize

    def is_long(self, view: View) -> bool:
        """Whether `view` moves along the reduced axes."""
        return any(view.strides[self.kept_rank :])

    def is_common(self, view: View) -> bool:
        """Whether many rows have the same elements of `view`."""
        return 4 * view.compact().size <= view.size

    def terms(self, roots: Sequence[int], known: Container[int] = ()) -> list[int]:
        """The varying nodes that a pass needs for the sake of `roots`, in order.

        Those in `known` need no others.
        """
        needed = set(roots)
        for position in range(len(self.varies) - 1, -1, -1):
            if position in needed and self.varies[position] and position not in known:
                needed.update(self.expression.nodes[position].arguments)
        return sorted(position for position in needed if self.varies[position])

    def with_views(self, change: Callable[[View], View]) -> Self:
        outs = tuple(map(change, self.outs))
        return replace(self, expression=self.expression.with_views(change), outs=outs)

    def regroup(self, kept: Sequence[Axis], reduced: Sequence[Axis]) -> Self:
        changed = self.with_views(lambda view: view.regroup([*kept, *reduced]))
        return replace(changed, kept_rank=len(kept))

    def ordered_like(self, kept_guide: View, reduced_guide: View) -> Self:
        """With as few axes as possible, each group in the memory order of its guide."""
        kept = merge(self.views, by_stride(kept_guide, self.kept))
        order = self.reduced if self.scans else by_stride(reduced_guide, self.reduced)
        return self.regroup(kept or [Axis(0, 1)], merge(self.views, order))

    def giving(self, pairs: Sequence[Result], known: Mapping[int, Expression]) -> "Fusion":
        """Only what these results need, with the nodes in `known` replaced."""
        builder, positions = Builder(self.expression.ftz), list[int]()
        for position, node in enumerate(self.expression.nodes):
            if position in known:
                positions.append(builder.splice(known[position]))
            else:
                arguments = tuple(positions[a] for a in node.arguments)
                positions.append(builder.add(node._replace(arguments=arguments)))
        expression, roots = builder.finish_all([positions[result] for result, _ in pairs])
        return Fusion(expression, roots, tuple(out for _, out in pairs), self.kept_rank)

    def parts(self) -> list["Fusion"]:
        """The results in groups that one kernel each can make, the largest last."""
        groups: dict[Shape, list[Result]] = {}
        wanted = [(r, out) for r, out in zip(self.results, self.outs, strict=True) if out.size]
        sweeping = {
            result
            for result, _ in wanted
            if self.stages[result] or any(p in self.scans for p in self.terms([result]))
        }
        reducing = {out.shape[: self.kept_rank] for result, out in wanted if result in sweeping}
        for result, out in wanted:
            kept, rest = out.shape[: self.kept_rank], out.shape[self.kept_rank :]
            fits = rest == self.shape[self.kept_rank :] or math.prod(rest) == 1
            joins = result in sweeping or (kept in reducing and fits)
            groups.setdefault(kept if joins else out.shape, []).append((result, out))
        if self.depth == 0:
            nodes = enumerate(self.expression.nodes)
            known = {
                p: Expression.of(float(identity(node)), node.dtype)
                for p, node in nodes
                if node.operator in TOTALS
            }
            if known and wanted:
                return self.giving(wanted, known).parts()
        parts = [self.giving(group, {}) for group in groups.values()]
        return sorted(map(Fusion._stretched, parts), key=lambda part: math.prod(part.shape))

    def _stretched(self) -> "Fusion":
        stretched = self.with_views(lambda view: view.broadcast(self.shape))
        return replace(stretched, kept_rank=len(self.shape)) if self.is_map else stretched

    def may_overwrite(self, number: int) -> bool:
        """Whether an out can be the very memory of an input: whether the last part makes it, and
        writes each element only once."""
        last, buffer = self.parts()[-1], self.outs[number].buffer
        out = next((out for out in last.outs if out.buffer == buffer), None)
        if out is None:
            return False
        axes = range(out.rank) if last.is_long(out) else last.kept
        return all(out.strides[axis] or last.shape[axis] == 1 for axis in axes)

    def __str__(self) -> str:
        texts = self.expression.texts()
        over = "" if self.is_map else f" over {list(self.shape[self.kept_rank :])}"
        pairs = zip(self.outs, self.results, strict=True)
        assignments = "; ".join(f"{out} = {texts[result]}" for out, result in pairs)
        return f"{list(self.shape[: self.kept_rank])}{over}: {assignments}"


def identity(total: Node) -> int | float:
    """The value that the reduction `total` starts from."""
    if total.operator in ("sum", "prod", *ARG_REDUCTIONS):
        return int(total.operator == "prod")
    is_max = total.operator.endswith("max")
    if dtypes.kind(total.dtype) == "f":
        return math.nan if total.operator.startswith("nan") else -math.inf if is_max else math.inf
    if total.dtype == dtypes.BOOL:
        return int(not is_max)
    limits = np.iinfo(total.dtype)
    return limits.min if is_max else limits.max
