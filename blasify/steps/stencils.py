"""Steps that read each element many times, from tiles held in shared memory."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from blasify.problems import dtypes
from blasify.problems.expression import Expression
from blasify.problems.layout import (
    VECTOR_BYTES,
    Shape,
    View,
    ceil_div,
    power_of_two_above,
    round_up,
)
from blasify.problems.operators import REDUCTIONS

# What a node depends on. The first two are also the operators of the nodes that read them.
ELEMENT, WEIGHT, OUTPUT = "element", "weight", "output"
# The most that a kernel can declare.
SHARED_BYTES = 48 << 10
_REGISTERS = 1 << 16


class Sizes(NamedTuple):
    """The bytes that a kernel keeps for one element, for one tap, and for one output."""

    element: int
    weight: int
    total: int


class Tiling(NamedTuple):
    """How a block takes its part of the last three axes.

    Each of `threads` makes `run` neighbouring outputs along `axis`, and holds `chunk` of that
    axis's weights in registers. Shared memory holds what `stage` taps need.
    """

    axis: int = 2
    run: int = 1
    threads: Shape = (1, 1, 1)
    stage: Shape = (1, 1, 1)
    chunk: int = 1

    @property
    def tile(self) -> Shape:
        """The outputs of a block."""
        return tuple([n * self.run if a == self.axis else n for a, n in enumerate(self.threads)])

    @property
    def box(self) -> Shape:
        """The elements that they read in one stage: the tile and its halo."""
        return tuple([n + taps - 1 for n, taps in zip(self.tile, self.stage, strict=True)])

    @property
    def exchanges(self) -> bool:
        """Whether the totals pass through shared memory, so that a warp stores neighbours."""
        return self.axis == 2 and self.run > 1

    def tiles(self, shape: Shape) -> Shape:
        return tuple(map(ceil_div, shape, self.tile))

    def weight_pitch(self, sizes: Sizes) -> int:
        """The room for a line of weights, which is whole vectors."""
        return round_up(self.stage[self.axis], VECTOR_BYTES // max(sizes.weight, 1))

    def weight_bytes(self, sizes: Sizes) -> int:
        lines = math.prod(self.stage) // self.stage[self.axis]
        return lines * self.weight_pitch(sizes) * sizes.weight

    def blocks(self, sizes: Sizes, taps: Shape) -> int:
        """How many blocks a multiprocessor has registers for."""
        held = self.run * sizes.total * (1 if self.stage == taps else 2)
        held += self.chunk * sizes.weight or (self.run + self.chunk) * sizes.total
        each = max(held // 4 + 32, 64) * round_up(math.prod(self.threads), 32)
        return max(min(_REGISTERS // each, 16), 1)

    def shared_bytes(self, sizes: Sizes, elements: int | None = None) -> int:
        """`elements` is the room that the box takes, if it is padded."""
        box = (elements or math.prod(self.box)) * sizes.element
        exchange = math.prod(self.tile) * sizes.total * self.exchanges
        return round_up(max(box, exchange), VECTOR_BYTES) + self.weight_bytes(sizes)


_UNTILED = Tiling()


@dataclass(frozen=True)
class Stencil:
    """Each of `outs` = the node of `expression` at its place in `results`.

    Every view has the same batch axes and then three more, over whose `taps` the reductions run.
    For output i and tap m, an "element" node reads its view at `starts + i + m`, or is zero if that
    is outside it, a "weight" node reads at m, and a "load" node at i. No term depends on a load.
    """

    expression: Expression
    results: tuple[int, ...]
    outs: tuple[View, ...]
    taps: Shape
    starts: Shape
    tiling: Tiling = _UNTILED

    @property
    def out(self) -> View:
        return self.outs[-1]

    @property
    def batch(self) -> range:
        return range(self.out.rank - 3)

    def views(self, operator: str) -> list[View]:
        sources = (node.source for node in self.expression.nodes if node.operator == operator)
        return [source for source in sources if isinstance(source, View)]

    @cached_property
    def totals(self) -> list[int]:
        return [p for p, node in enumerate(self.expression.nodes) if node.operator in REDUCTIONS]

    @cached_property
    def depends(self) -> list[frozenset[str]]:
        """For each node, which of ELEMENT, WEIGHT and OUTPUT it varies with."""
        found: list[frozenset[str]] = []
        for node in self.expression.nodes:
            if node.operator in (ELEMENT, WEIGHT):
                found.append(frozenset([node.operator]))
            elif node.operator in REDUCTIONS or isinstance(node.source, View):
                found.append(frozenset([OUTPUT]))
            else:
                found.append(frozenset().union(*(found[a] for a in node.arguments)))
        return found

    def staged(self, role: str) -> list[int]:
        """The last nodes that depend on `role` alone. They are computed once, not for each term."""
        nodes = zip(self.expression.nodes, self.depends, strict=True)
        used = {a for node, own in nodes if own != {role} for a in node.arguments}
        return sorted(position for position in used if self.depends[position] == {role})

    def needed(self, roots: list[int], known: list[int]) -> list[int]:
        """The nodes to compute for the sake of `roots`, in order, given those in `known`."""
        found = set(roots)
        for position in range(len(self.expression.nodes) - 1, -1, -1):
            if position in found and position not in known:
                found.update(self.expression.nodes[position].arguments)
        return sorted(found.difference(known))

    @cached_property
    def sizes(self) -> Sizes:
        def nbytes(positions: list[int]) -> int:
            each = [dtypes.widened(self.expression.nodes[p].dtype).itemsize for p in positions]
            return power_of_two_above(sum(each)) if each else 0

        return Sizes(*map(nbytes, (self.staged(ELEMENT), self.staged(WEIGHT), self.totals)))

    def __str__(self) -> str:
        texts = self.expression.texts()
        pairs = zip(self.outs, self.results, strict=True)
        assignments = "; ".join(f"{out} = {texts[result]}" for out, result in pairs)
        shape, taps = ([n for n in each if n > 1] or [1] for each in (self.out.shape, self.taps))
        return f"Stencil {shape} over {taps}: {assignments}"
