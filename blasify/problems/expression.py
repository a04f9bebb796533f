"""Typed elementwise expressions: the body of every Map and of every epilogue.

An expression is a list of nodes, each of which refers to earlier ones; the last is the result.
Beside the ufuncs of `operators` there are "load", "constant", "cast", "where", "real", "imag",
"fma", "scale" (a complex number times a real one), and "value", which is the sum or sample that an
epilogue is applied to. The expression of a Fusion has several results, reductions and scans.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from blasify.problems import dtypes
from blasify.problems.dtypes import DType
from blasify.problems.layout import Scalar, View
from blasify.problems.operators import ARG_REDUCTIONS

_INFIX = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "scale": "*",
    "divide": "/",
    "less": "<",
    "greater": ">",
}
_LONGEST_TEXT = 200


class Node(NamedTuple):
    operator: str
    dtype: DType
    arguments: tuple[int, ...] = ()
    source: View | Scalar | float | None = None


@dataclass(frozen=True)
class Expression:
    nodes: tuple[Node, ...]
    # Whether float32 arithmetic flushes subnormals to zero. Wisdom's keys are reprs without it.
    ftz: bool = field(default=False, repr=False)

    @staticmethod
    def value(dtype: DType) -> "Expression":
        """The epilogue that changes nothing."""
        return Expression((Node("value", dtype),))

    @staticmethod
    def of(source: View | Scalar | float, dtype: DType) -> "Expression":
        builder = Builder()
        return builder.finish(builder.load(source, dtype))

    @property
    def is_identity(self) -> bool:
        return len(self.nodes) == 1 and self.nodes[0].operator == "value"

    @property
    def views(self) -> list[View]:
        return list(dict.fromkeys(n.source for n in self.nodes if isinstance(n.source, View)))

    @property
    def scalars(self) -> list[Scalar]:
        return list(dict.fromkeys(n.source for n in self.nodes if isinstance(n.source, Scalar)))

    def with_views(self, change: Callable[[View], View]) -> "Expression":
        return Expression(
            tuple(
                node._replace(source=change(node.source)) if isinstance(node.source, View) else node
                for node in self.nodes
            ),
            self.ftz,
        )

    def after(self, first: "Expression") -> "Expression":
        """This epilogue applied to the result of `first`."""
        builder = Builder()
        return builder.finish(builder.splice(self, builder.splice(first)))

    def after_scaling(self, dtype: DType, factor: float) -> "Expression":
        """This epilogue applied to its value, of `dtype`, times a real number."""
        if dtype.kind != "c":
            return self.after(product([factor], dtype, start=True))
        builder = Builder()
        value = builder.add(Node("value", dtype))
        return self.after(
            builder.finish(builder.scale(value, builder.load(factor, dtypes.FLOAT64)))
        )

    def reading(self, view: View) -> "Expression":
        """This epilogue applied to the elements of `view`."""
        return self.after(Expression.of(view, dtypes.value_dtype(view.dtype)))

    def __str__(self) -> str:
        return self.texts()[-1]

    def texts(self) -> list[str]:
        """Each node as a formula."""
        texts: list[str] = []
        for node in self.nodes:
            arguments = [texts[index] for index in node.arguments]
            if node.operator == "cast":
                text = arguments[0]
            elif node.operator in ARG_REDUCTIONS:
                text = f"{node.operator}({arguments[0]})"
            elif node.operator in _INFIX:
                text = f"({f' {_INFIX[node.operator]} '.join(arguments)})"
            elif arguments:
                text = f"{node.operator}({', '.join(arguments)})"
            else:
                text = "s" if node.source is None else str(node.source)
            texts.append(text if len(text) <= _LONGEST_TEXT else f"{node.operator}(...)")
        return texts


class Builder:
    """Collects nodes, sharing equal ones. A node is known by its position."""

    def __init__(self, ftz: bool = False) -> None:
        self.ftz = ftz
        self.nodes: list[Node] = []
        self._positions: dict[Node, int] = {}

    def add(self, node: Node) -> int:
        if node.operator == "scale" and self.nodes[node.arguments[0]].operator == "scale":
            value, first = self.nodes[node.arguments[0]].arguments  # both are blasify's own
            return self.scale(
                value, self.apply("multiply", self.nodes[first].dtype, first, node.arguments[1])
            )
        if node not in self._positions:
            self._positions[node] = len(self.nodes)
            self.nodes.append(node)
        return self._positions[node]

    def apply(self, operator: str, dtype: DType, *arguments: int) -> int:
        """An operator whose arguments and result all have `dtype`."""
        return self.add(Node(operator, dtype, tuple(self.cast(a, dtype) for a in arguments)))

    def scale(self, value: int, factor: int) -> int:
        """A complex node times a real one, in two multiplications."""
        dtype = self.nodes[value].dtype
        return self.add(Node("scale", dtype, (value, self.cast(factor, dtypes.real_part(dtype)))))

    def cast(self, position: int, dtype: DType) -> int:
        if self.nodes[position].dtype == dtype:
            return position
        return self.add(Node("cast", dtype, (position,)))

    def load(self, source: View | Scalar | float, dtype: DType) -> int:
        if isinstance(source, View | Scalar):
            loaded = self.add(Node("load", dtypes.value_dtype(source.dtype), source=source))
        else:
            loaded = self.add(Node("constant", dtypes.FLOAT64, source=float(source)))
        return self.cast(loaded, dtype)

    def splice(self, expression: Expression, value: int | None = None) -> int:
        """Adds a whole expression, with the node `value` in place of its "value"."""
        self.ftz |= expression.ftz
        positions: list[int] = []
        for node in expression.nodes:
            if node.operator == "value" and value is not None:
                positions.append(self.cast(value, node.dtype))
            else:
                arguments = tuple(positions[a] for a in node.arguments)
                positions.append(self.add(node._replace(arguments=arguments)))
        return positions[-1]

    def finish(self, result: int) -> Expression:
        """The expression for `result`, without the nodes that it does not need."""
        return self.finish_all([result])[0]

    def finish_all(self, results: Sequence[int]) -> tuple[Expression, tuple[int, ...]]:
        """The same for several results, and their positions in it."""
        needed = set(results)
        for position in range(max(results), -1, -1):
            if position in needed:
                needed.update(self.nodes[position].arguments)
        renumbered = {old: new for new, old in enumerate(sorted(needed))}
        kept = (self.nodes[old] for old in renumbered)
        nodes = (n._replace(arguments=tuple(renumbered[a] for a in n.arguments)) for n in kept)
        return Expression(tuple(nodes), self.ftz), tuple(renumbered[result] for result in results)


def product(sources: list[View | Scalar | float], dtype: DType, start: bool = False) -> Expression:
    """The product of `sources` in `dtype`; with `start`, of the epilogue's value and them."""
    builder = Builder()
    factors = [builder.add(Node("value", dtype))] if start else []
    factors += [builder.load(source, dtype) for source in sources]
    result = factors[0]
    for factor in factors[1:]:
        result = builder.apply("multiply", dtype, result, factor)
    return builder.finish(result)
