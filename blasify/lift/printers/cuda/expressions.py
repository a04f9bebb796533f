"""Prints a formula as C++ for one element. Halves are held as floats, and rounded at each step."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import numpy as np

from blasify.errors import CannotRewrite
from blasify.lift.calls.model import Formula, Leaf, Number, Operation
from blasify.lift.printers.cuda.syntax import MATH, Names, c_type, cast, literal
from blasify.lift.symbolic.sizes import Polynomial
from blasify.problems import dtypes
from blasify.problems.dtypes import DType
from blasify.problems.operators import EXTREMA

ATOM, _UNARY, _LONGEST = 9, 8, 64
# Each symbol, and how tightly it binds. Those that C++ ranks oddly get brackets round their sides.
_SYMBOLS = {
    "logical_or": ("||", 2), "logical_and": ("&&", 2), "logical_xor": ("!=", 3),
    "less": ("<", 3), "less_equal": ("<=", 3), "greater": (">", 3), "greater_equal": (">=", 3),
    "equal": ("==", 3), "not_equal": ("!=", 3), "bitwise_or": ("|", 1), "bitwise_xor": ("^", 1),
    "bitwise_and": ("&", 1), "left_shift": ("<<", 1), "right_shift": (">>", 1), "add": ("+", 6),
    "subtract": ("-", 6), "multiply": ("*", 7), "divide": ("/", 7), "fmod": ("%", 7),
}  # fmt: skip
_FOR_BOOLS = {
    "bitwise_and": "logical_and", "multiply": "logical_and", "minimum": "logical_and",
    "bitwise_or": "logical_or", "add": "logical_or", "maximum": "logical_or",
    "bitwise_xor": "logical_xor", "invert": "logical_not",
}  # fmt: skip
_RENAMED = {"absolute": "fabs", "power": "pow", "c_pow": "pow"}
_COMPLEX = {
    "add": "cuCadd", "subtract": "cuCsub", "multiply": "cuCmul", "divide": "cuCdiv",
    "conjugate": "cuConj", "absolute": "cuCabs",
}  # fmt: skip
# The part of `support/` that has each, and its name there.
_HELPERS = {
    "floor_divide": ("floor_divide", "floor_divide"),
    "remainder": ("floor_divide", "floor_remainder"),
}
_EXACT = "where", "negative", "absolute", "fabs", "ceil", "floor", "trunc", "rint", *EXTREMA

Text = tuple[str, int]  # and how tightly it binds


def held(dtype: DType) -> DType:
    """Gives the type of a variable for such a value."""
    return dtypes.widened(dtypes.unconjugated(dtype))


def neutral(operator: str, dtype: DType) -> str:
    """Gives the total of no terms. `fmax` passes over a NaN, so there that is one."""
    is_float, is_greatest = dtypes.kind(dtype) == "f", operator.endswith(("max", "maximum"))
    value: float = operator in ("multiply", "logical_and")
    if operator.endswith(("max", "min", "imum")) and is_float:
        value = np.nan if operator.startswith("f") else -np.inf if is_greatest else np.inf
    elif operator.endswith(("max", "min", "imum", "bitwise_and")) and dtype.kind == "b":
        value = not is_greatest
    elif operator == "bitwise_and":
        value = int(~dtype.type(0))
    elif operator.endswith(("max", "min", "imum")):
        value = np.iinfo(dtype).min if is_greatest else np.iinfo(dtype).max
    return literal(value, held(dtype))


def converted(text: str, given: DType, wanted: DType) -> str:
    """A GPU's own conversion to an integer saturates, as "truncate" does."""
    if given.kind == "c" and wanted.kind != "c":
        return converted(f"({text}).x", dtypes.real_part(given), wanted)
    if wanted.kind == "c" and given.kind != "c":
        return f"make_{c_type(wanted)}({converted(text, given, dtypes.real_part(wanted))}, 0)"
    if wanted.kind == "c" and given != wanted:
        return f"cuComplex{'DoubleToFloat' if wanted.itemsize == 8 else 'FloatToDouble'}({text})"
    if wanted in dtypes.HALVES and given != wanted:
        return f"float({cast(wanted, text if dtypes.kind(given) == 'f' else f'double({text})')})"
    return text if held(given) == held(wanted) else cast(wanted, text)


@dataclass
class Context:
    """What the blocks of one kernel share. `leaf` gives a leaf's text, and a wish for its name.

    With `is_exact`, no product is fused with a sum: a term that is computed again after its
    maximum has been found must be the same number.
    """

    formula: Formula
    leaf: Callable[[int, Leaf], tuple[str, str]]
    names: Names
    is_exact: bool = False
    support: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        operations = [x for x in self.formula.nodes if isinstance(x, Operation)]
        self.uses = Counter(x for node in operations for x in node.arguments)
        self.uses.update(self.formula.results)
        nodes = self.formula.nodes
        terms = (x.arguments[0] for x in operations if x.is_reduction and x.operator == "add")
        # The arguments of the terms that are only summed, which may be fused whatever else is.
        self.summed = {getattr(nodes[x], "arguments", ()) for x in terms if self.uses[x] == 1}
        self.uses.subtract(x for node in operations for x in self.quotient(node) or ())

    def quotient(self, node: Operation) -> tuple[int, int] | None:
        """Gives a and b if it is C's `a / b`, which is lowered to `(a - fmod(a, b)) // b`."""
        nodes, (whole, b, *_) = self.formula.nodes, (*node.arguments, 0)
        if node.operator == "floor_divide" and getattr(nodes[whole], "operator", "") == "subtract":
            a, rest = nodes[whole].arguments  # type: ignore[union-attr]
            if nodes[rest] == Operation(node.dtype, "fmod", (a, b)):
                return a, b
        return None


class Block:
    """Statements in one scope. `outer` computes, once, the nodes that are not `varying`."""

    def __init__(
        self, context: Context, outer: "Block | None" = None, varying: Collection[int] = ()
    ) -> None:
        self._context, self._outer, self._varying = context, outer, varying
        self._nodes = context.formula.nodes
        self.lines: list[str] = []
        self.done: dict[int, Text] = {}

    def text(self, position: int, tightness: int = 0) -> str:
        text, binds = self._bound(position)
        return text if binds >= tightness else f"({text})"

    def named(self, position: int, wish: str = "t") -> str:
        """Gives text that may be repeated, and that later stores do not change."""
        text, node = self.text(position), self._nodes[position]
        if not text.isidentifier() and not isinstance(node, Number):
            if not isinstance(node, Operation):
                wish = self._context.leaf(position, node)[1]
            name = self._context.names.fresh(wish)
            self.lines.append(f"const {c_type(held(node.dtype))} {name} = {text};")
            self.done[position] = name, ATOM
        return self.text(position, ATOM)

    def _bound(self, position: int) -> Text:
        node = self._nodes[position]
        if position in self.done:
            return self.done[position]
        if isinstance(node, Number) and not isinstance(node.value, Polynomial):
            text = literal(node.value, node.dtype)
            return text, _UNARY if text.startswith(("-", "(")) else ATOM
        if self._outer and position not in self._varying:
            return self._outer.named(position), ATOM
        if isinstance(node, Operation):
            self.done[position] = self._rounded(node)
        else:
            text = self._context.leaf(position, node)[0]
            self.done[position] = text, _UNARY if text.startswith("(") else ATOM
        if self._context.uses[position] > 1 or len(self.done[position][0]) > _LONGEST:
            self.named(position)
        return self.done[position]

    def combined(self, node: Operation, a: str, b: str) -> str:
        """Gives the operator of a reduction or a scan, on two variables."""
        formula = Formula((*[Number(held(node.dtype), 0)] * 2,), ())
        block = Block(Context(formula, self._context.leaf, self._context.names))
        block.done = {0: (a, ATOM), 1: (b, ATOM)}
        return block._rounded(Operation(held(node.dtype), node.operator, (0, 1)))[0]

    def _rounded(self, node: Operation) -> Text:
        given = self._nodes[node.arguments[-1]].dtype
        if node.operator in ("astype", "truncate"):
            inner = self._bound(node.arguments[0])
            text = converted(inner[0], dtypes.unconjugated(given), node.dtype)
            return inner if text == inner[0] else (text, _UNARY if text[0] == "(" else ATOM)
        text, binds = self._operation(node, held(given))
        if node.dtype in dtypes.HALVES and node.operator not in _EXACT:
            return converted(text, dtypes.FLOAT32, node.dtype), ATOM
        if node.dtype.kind in "iu" and node.dtype.itemsize < 4:
            return cast(node.dtype, text), _UNARY
        return text, binds

    def _operation(self, node: Operation, given: DType) -> Text:
        op, args, text = node.operator, node.arguments, self.text
        op = _FOR_BOOLS.get(op, op) if given.kind == "b" else op
        if op == "where":
            return f"{text(args[0], 2)} ? {text(args[1], 2)} : {text(args[2], 2)}", 0
        if op == "positive" or (op in ("conjugate", "real") and given.kind != "c"):
            return self._bound(args[0])
        if dtypes.kind(node.dtype) == "c" or given.kind == "c":
            return self._complex(node, given)
        if op in ("negative", "invert", "logical_not"):
            sign = {"negative": "-", "invert": "~", "logical_not": "!"}[op]
            return sign + text(args[0], ATOM), _UNARY
        if given.kind == "f" and (found := self._real(op, args, given)):
            return found
        if parts := self._context.quotient(node):
            op, args = "divide", parts
        if given.kind == "u":
            op = {"floor_divide": "divide", "remainder": "fmod"}.get(op, op)
        if op in _SYMBOLS:
            symbol, binds = _SYMBOLS[op]
            left, right = {1: (_UNARY, _UNARY), 2: (3, 3), 3: (4, 4)}.get(binds, (binds, binds + 1))
            return f"{text(args[0], left)} {symbol} {text(args[1], right)}", binds
        if op in _HELPERS:
            part, function = _HELPERS[op]
            self._context.support.add(part)
            return f"{function}<{c_type(given)}>({', '.join(map(text, args))})", ATOM
        if op == "reciprocal":
            return f"{literal(1, given)} / {text(args[0], _UNARY)}", 7
        if op in EXTREMA:
            a, b = map(self.named, args)
            keeps_nan = f" || {a} != {a}" * (given.kind == "f")
            return f"{a} {'>' if 'max' in op else '<'} {b}{keeps_nan} ? {a} : {b}", 0
        if op == "absolute":
            a = self.named(args[0])
            return (f"{a} < 0 ? -{a} : {a}", 0) if given.kind == "i" else (a, ATOM)
        raise _unprintable(op, given)

    def _real(self, op: str, args: tuple[int, ...], given: DType) -> Text | None:
        name = _RENAMED.get(op, op.replace("arc", "a"))
        if op == "multiply" and self._context.is_exact and args not in self._context.summed:
            name = "__fmul_rn" if given == dtypes.FLOAT32 else "__dmul_rn"
        elif name in MATH:
            name += "f" * (given == dtypes.FLOAT32)
        elif op not in ("isnan", "isinf", "isfinite", "signbit"):
            return None
        text = f"{name}({', '.join(map(self.text, args))})"
        return f"bool({text})" if op == "signbit" else text, ATOM

    def _complex(self, node: Operation, given: DType) -> Text:
        op, args, make = node.operator, node.arguments, f"make_{c_type(given)}"
        if op in ("real", "imag"):
            return f"{self.text(args[0], ATOM)}.{'x' if op == 'real' else 'y'}", ATOM
        if op == "negative":
            return f"{make}(-{(a := self.named(args[0]))}.x, -{a}.y)", ATOM
        for z, scale in {"multiply": (args, args[::-1]), "divide": (args,)}.get(op, ()):
            if (real := self._as_real(scale)) is not None:
                a, symbol = self.named(z), _SYMBOLS[op][0]
                return f"{make}({a}.x {symbol} {real}, {a}.y {symbol} {real})", ATOM
        if op not in _COMPLEX or any(held(self._nodes[x].dtype) != given for x in args):
            raise _unprintable(op, given)
        name = _COMPLEX[op] + "f" * (given == dtypes.COMPLEX64)
        return f"{name}({', '.join(map(self.text, args))})", ATOM

    def _as_real(self, position: int) -> str | None:
        """Gives the real number that a node is, or has been converted from."""
        node = self._nodes[position]
        real = dtypes.real_part(held(node.dtype))
        if position in self.done and isinstance(node, Number):  # it stands for a variable
            return None
        if isinstance(node, Number) and isinstance(node.value, int | float):
            return f"({literal(node.value, real)})"
        if isinstance(node, Operation) and node.operator == "astype":
            position = node.arguments[0]
        given = held(self._nodes[position].dtype)
        return None if given.kind == "c" else converted(self.named(position), given, real)


def _unprintable(operator: str, dtype: DType) -> CannotRewrite:
    return CannotRewrite(
        f"its rewrite takes `{operator}` of {dtype}, which the C++ printer has no function for; "
        "print it as Python"
    )
