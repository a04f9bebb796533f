"""Finds the double literals that make a float kernel compute in double.

y[i] = exp(x[i] * 0.1);    ->    0.1 makes the product a double, and so `exp` too
"""

import re
from typing import NamedTuple

import numpy as np

from blasify.lift import ir
from blasify.problems.dtypes import FLOAT64

_LITERAL = re.compile(r"(?<![\w.])(?:\d+\.\d*|\.\d+|\d+)(?:[eE][-+]?\d+)?(?![\w.])")
_DECLARED = re.compile(r"\b(?:double|float64)\b")
_CHEAP = "add", "subtract", "multiply", "fma", "negative", "absolute", "fmax", "fmin"
_MOST_CHEAP = 8  # operations in double that a load and a store may hide


class Promotion(NamedTuple):
    literals: dict[int, list[str]]  # by line
    is_costly: bool  # whether the double arithmetic could take longer than one pass over memory


def find(kernel: ir.Kernel) -> Promotion | None:
    """Gives None for a kernel on arrays of doubles. A line that names that type is left out."""
    if any(p.points_at is not None and p.points_at == FLOAT64 for p in kernel.parameters):
        return None
    search = _Search()
    for statement in ir.walk(kernel.body):
        if not _DECLARED.search(_text(statement.line)):
            search.visit(statement)
    literals: dict[int, list[str]] = {}
    for line, name in sorted(search.named, key=lambda x: (x[0], _text(x[0]).find(x[1]), x[1])):
        literals.setdefault(line, []).append(name)
    operators = search.operators
    is_costly = len(operators) > _MOST_CHEAP or any(x not in _CHEAP for x in operators)
    return Promotion(literals, is_costly) if literals and operators else None


class _Search:
    def __init__(self) -> None:
        self.named: set[tuple[int, str]] = set()  # the literals, each after its line
        self.operators: list[str] = []  # that run in double because of a literal
        # The variables that literals made double: the literals with their lines, and whether
        # they are all that it is computed from.
        self._held: dict[ir.Variable, tuple[set[tuple[int, str]], bool]] = {}

    def visit(self, statement: ir.Statement) -> None:
        for part in ir.parts(statement):
            is_target = isinstance(statement, ir.Assign) and part is statement.variable
            found = None if is_target else self._trace(part, statement.line)
            if isinstance(statement, ir.Assign) and found and found[0]:
                self._held[statement.variable] = found

    def _trace(self, node: ir.Expression, line: int) -> tuple[set[tuple[int, str]], bool] | None:
        """Gives None unless it is a double only by literals, or by a conversion to meet them."""
        found = [self._trace(x, line) for x in ir.parts(node)]
        if node.dtype != FLOAT64:
            return None
        match node:
            case ir.Constant():
                return {(line, x) for x in _spellings(float(node.value), _text(line))}, True
            case ir.Variable():
                return self._held.get(node)
            case ir.Apply("cast"):
                return set(), False
            case ir.Apply() | ir.Choose():
                sides = found[isinstance(node, ir.Choose) :]
                known = [x for x in sides if x is not None]
                if len(known) < len(sides):
                    return None
                literals = {x for each, _ in known for x in each}
                is_constant = all(x for _, x in known)
                if literals and not is_constant and isinstance(node, ir.Apply):
                    self.operators.append(node.operator)
                    self.named |= literals
                return literals, is_constant
        return None


def _text(line: int) -> str:
    return re.split(r"//|#", getattr(line, "text", ""))[0]


def _spellings(value: float, text: str) -> list[str]:
    """Gives none for an integer or a float that was converted, and the value for a macro."""
    written = [x for x in _LITERAL.findall(text.replace("f", " f")) if float(x) == abs(value)]
    doubles = [x for x in _LITERAL.findall(text) if x in written and not x.isdigit()]
    is_plain = value.is_integer() or float(np.float32(value)) == value
    return doubles if written or is_plain else [repr(abs(value))]
