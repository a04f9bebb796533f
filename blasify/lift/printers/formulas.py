"""Prints a formula as NumPy."""

import keyword
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from blasify.lift.calls import functions
from blasify.lift.calls.model import Formula, Number, Operation
from blasify.lift.printers.sizes import SizePrinter
from blasify.problems import dtypes, operators
from blasify.problems.dtypes import DType

ATOM = 9
# Each symbol, and how tightly Python binds it.
_SYMBOLS = {
    "less": ("<", 1), "less_equal": ("<=", 1), "greater": (">", 1), "greater_equal": (">=", 1),
    "equal": ("==", 1), "not_equal": ("!=", 1), "bitwise_or": ("|", 2), "bitwise_xor": ("^", 3),
    "bitwise_and": ("&", 4), "left_shift": ("<<", 5), "right_shift": (">>", 5), "add": ("+", 6),
    "subtract": ("-", 6), "multiply": ("*", 7), "divide": ("/", 7), "floor_divide": ("//", 7),
}  # fmt: skip
_REDUCTIONS = {"add": "np.sum", "multiply": "np.prod", "maximum": "np.max", "minimum": "np.min"}
_SCANS = {"add": "np.cumsum", "multiply": "np.cumprod"}
_RESERVED = "blasify", "ml_dtypes", "np", "operator", "scipy", "ValueError"
# A module uses these too, but under an alias where the kernel or a parameter has the name.
_YIELDED = "fields_of", "int", "map", "max", "min", "reach", "range", "unstride", *functions.OWN


class Names:
    """Gives out Python names. Whatever the source called a thing, the name is only a name."""

    def __init__(self, taken: Iterable[str] = (), aliases: Mapping[str, str] = {}) -> None:
        self.aliases = dict(aliases)
        self.taken = {*_RESERVED, *_YIELDED, *taken, *aliases.values()}

    def declared(self, wishes: Sequence[str]) -> list[str]:
        """Gives the names of the kernel and its parameters, which callers may rely on."""
        self.taken -= set(_YIELDED)
        names = list(map(self.fresh, wishes))
        self.taken |= set(_YIELDED)
        self.aliases = {name: self.fresh(f"_{name}") for name in _YIELDED if name in names}
        return names

    def outer(self, name: str) -> str:
        """Says what a builtin, or one of the module's own functions, goes by."""
        return self.aliases.get(name, name)

    def fresh(self, wish: str) -> str:
        stem = re.sub(r"[^A-Za-z0-9_]", "_", wish)
        stem = stem if stem.isidentifier() and not stem.startswith("__") else f"arg{stem}"
        name, count = stem + "_" * keyword.iskeyword(stem), 1
        while name in self.taken:
            count += 1
            name = f"{stem}_{count}"
        self.taken.add(name)
        return name


def dtype_name(dtype: DType) -> str:
    return "ml_dtypes.bfloat16" if dtype == dtypes.BFLOAT16 else f"np.{dtype.name}"


def _float(value: float, dtype: DType) -> tuple[str, int]:
    dtype = dtypes.real_part(dtype)
    text = {"inf": "np.inf", "-inf": "-np.inf"}.get(repr(value), "np.nan")
    if math.isfinite(value):
        short = float(str(dtype.type(value)))
        text = repr(short if dtype.type(short) == value else value)
    return text, ATOM - text.startswith("-")


class Printer:
    """`leaves` has the text of each array and argument, by its position in the formula."""

    def __init__(
        self,
        formula: Formula,
        leaves: Mapping[int, str],
        names: Names,
        size: SizePrinter,
        reduced: int = 0,
        longest: int = 64,
        lines: Sequence[str] = (),
    ) -> None:
        self._nodes, self._names, self._longest = formula.nodes, names, longest
        self._size = size
        self._axis = -1 if reduced == 1 else tuple(range(-reduced, 0))
        self._done = {position: (text, ATOM) for position, text in leaves.items()}
        used = (x for node in formula.nodes if isinstance(node, Operation) for x in node.arguments)
        self._uses = Counter([*used, *formula.results])
        self.lines = list(lines)  # they come first, and name what is shared or long
        self.results = [self._typed(position) for position in formula.results]

    def _is_bare(self, position: int) -> bool:
        return isinstance(self._nodes[position], Number)

    def _typed(self, position: int, tightness: int = 0) -> str:
        """A bare number would take the type of what it meets, and here it meets nothing."""
        if self._is_bare(position):
            return f"{dtype_name(self._nodes[position].dtype)}({self._text(position)})"
        return self._text(position, tightness)

    def _text(self, position: int, tightness: int = 0) -> str:
        node = self._nodes[position]
        if position not in self._done and isinstance(node, Number):
            value = node.value
            self._done[position] = (
                _float(value, node.dtype) if isinstance(value, float) else self._size.bound(value)
            )
        elif position not in self._done and isinstance(node, Operation):
            text, binds = self._operation(node)
            if self._uses[position] > 1 or len(text) > self._longest:
                self.lines.append(
                    f"{(name := self._names.fresh(f't{len(self.lines) + 1}'))} = {text}"
                )
                text, binds = name, ATOM
            self._done[position] = text, binds
        text, binds = self._done[position]
        return text if binds >= tightness else f"({text})"

    def _operation(self, node: Operation) -> tuple[str, int]:
        op, args, dtype = node.operator, node.arguments, dtype_name(node.dtype)
        wide = f", dtype={dtype}" * (op in ("add", "multiply") and node.dtype.kind in "iu")
        if op == operators.RECURRENCE:
            return f"blasify.{op}({', '.join(map(self._typed, args))})", ATOM
        if node.is_scan:
            function = _SCANS.get(op, f"np.{op}.accumulate")
            return f"{function}({self._text(args[0])}, axis=-1{wide})", ATOM
        if node.is_reduction:
            function = _REDUCTIONS.get(op, f"np.{op}.reduce")
            return (
                f"{function}({self._text(args[0])}, axis={self._axis}{wide}, keepdims=True)",
                ATOM,
            )
        if (
            op == "astype"
            and self._is_bare(args[0])
            and node.dtype in (dtypes.FLOAT32, dtypes.FLOAT64)
        ):
            return f"{dtype}({self._text(args[0])})", ATOM
        if op == "astype":
            return f"{self._typed(args[0], ATOM)}.astype({dtype})", ATOM
        if op == "truncate":
            nan = functions.integer_of_nan(self._nodes[args[0]].dtype, node.dtype)
            rest = f", {nan:#x}" * bool(nan)
            return f"{self._names.outer(op)}({self._typed(args[0])}, {dtype}{rest})", ATOM
        if op in functions.OWN or op == "fma":
            function = "blasify.fma" if op == "fma" else self._names.outer(op)
            return f"{function}({', '.join(map(self._typed, args))})", ATOM
        last = self._typed if all(map(self._is_bare, args[op == "where" :])) else self._text
        if op in ("negative", "invert"):
            return f"{'-' if op == 'negative' else '~'}{last(args[0], ATOM)}", 8
        if op in _SYMBOLS:
            symbol, binds = _SYMBOLS[op]
            left = self._text(args[0], binds + (binds == 1))
            return f"{left} {symbol} {last(args[1], binds + 1)}", binds
        module = "scipy.special" if op in operators.SPECIAL else "np"
        texts = [*map(self._text, args[:-1]), last(args[-1])]
        return f"{module}.{'abs' if op == 'absolute' else op}({', '.join(texts)})", ATOM
