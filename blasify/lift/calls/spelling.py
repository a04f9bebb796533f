"""Writes a term as NumPy, on names for its arrays."""

import keyword
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from blasify.errors import CannotRewrite
from blasify.lift.symbolic import indices, values
from blasify.lift.symbolic.terms import Term, subterms
from blasify.problems import dtypes, operators
from blasify.problems.dtypes import DType

_ATOM = 9
# Each symbol, and how tightly Python binds it.
_SYMBOLS = {
    "less": ("<", 1), "less_equal": ("<=", 1), "greater": (">", 1), "greater_equal": (">=", 1),
    "equal": ("==", 1), "not_equal": ("!=", 1), "or": ("|", 2), "bitwise_or": ("|", 2),
    "bitwise_xor": ("^", 3), "and": ("&", 4), "bitwise_and": ("&", 4), "left_shift": ("<<", 5),
    "right_shift": (">>", 5), "add": ("+", 6), "subtract": ("-", 6), "multiply": ("*", 7),
    "divide": ("/", 7),
}  # fmt: skip
_REDUCTIONS = {"add": "np.sum", "multiply": "np.prod", "maximum": "np.max", "minimum": "np.min"}
# What a module defines for itself, if it calls it.
HELPERS = {
    "truncated": '''\
def truncated(x, dtype, nan=0):
    """A float as an integer, as a GPU converts it: saturating, and with `nan` for NaN."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    whole = np.where(x == x, np.fmax(x, float(low)), 0).astype(dtype)
    return np.where(x >= high + 1.0, dtype(high), np.where(x == x, whole, dtype(nan)))
''',
    "c_pow": '''\
def c_pow(x, y):
    """NumPy takes a power of 0.5 as a root, which differs from C's at -0 and -inf."""
    return np.power(np.where((y == 0.5) & ((x == 0) | (x == -np.inf)), np.abs(x), x), y)
''',
    "sinpi": '''\
def sinpi(x):
    """sin(pi * x), with the whole turns taken off exactly."""
    rest = x - 2 * np.rint(x * 0.5)
    nearest = np.fmin(np.abs(rest), 1 - np.abs(rest))
    return np.where(nearest == 0, 0 * x, np.copysign(np.sin(np.pi * nearest), rest))
''',
    "cospi": '''\
def cospi(x):
    """cos(pi * x), with the whole turns taken off exactly."""
    return np.sin(np.pi * (0.5 - np.abs(x - 2 * np.rint(x * 0.5))))
''',
}


class Names:
    """Gives out Python names. Whatever the source called a thing, the name is only a name."""

    def __init__(self, taken: Sequence[str] = ()) -> None:
        self.taken = {"blasify", "ml_dtypes", "np", "scipy", "ValueError", *HELPERS, *taken}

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


def literal(term: Term) -> str:
    value = values.value_of(term)
    if not values.is_float(term.dtype):
        return repr(value)
    if not math.isfinite(value):
        return {"inf": "np.inf", "-inf": "-np.inf"}.get(repr(value), "np.nan")
    short = float(str(term.dtype.type(value)))
    return repr(short if term.dtype.type(short) == value else value)


class Speller:
    """`leaves` names the terms that are arrays or arguments. Reductions are along `axis`."""

    def __init__(
        self, leaves: Mapping[Term, str], names: Names, axis: str = "", longest: int = 64
    ) -> None:
        self.done = {leaf: (name, _ATOM) for leaf, name in leaves.items()}
        self.names, self.axis, self.longest = names, axis, longest
        self.lines: list[str] = []
        self.uses: Counter[Term] = Counter()

    def results(self, roots: Sequence[Term]) -> list[str]:
        """An expression for each, after `lines`, which name what is shared or long."""
        for term in subterms(roots, lambda term: term not in self.done):
            self.uses.update(term.args * (1 + (term.op == "quotient")))
        self.uses.update(roots)
        return [self.typed(root) for root in roots]

    def typed(self, term: Term, tightness: int = 0) -> str:
        """A bare number would take the type of what it meets, and here it meets nothing."""
        if values.value_of(term) is not None:
            return f"{dtype_name(term.dtype)}({literal(term)})"
        return self.text(term, tightness)

    def text(self, term: Term, tightness: int = 0) -> str:
        if term not in self.done:
            text, binds = self.spelled(term)
            if (
                term.args
                and (self.uses[term] > 1 or len(text) > self.longest)
                and not text.isidentifier()
            ):
                name = self.names.fresh(f"t{len(self.lines) + 1}")
                self.lines.append(f"{name} = {text}")
                text, binds = name, _ATOM
            self.done[term] = text, binds
        text, binds = self.done[term]
        return text if binds >= tightness else f"({text})"

    def spelled(self, term: Term) -> tuple[str, int]:
        op, args = term.op, term.args
        if values.value_of(term) is not None:
            return literal(term), 8 if literal(term).startswith("-") else _ATOM
        if op in _SYMBOLS:
            symbol, binds = _SYMBOLS[op]
            parts = [
                self.text(x, binds + (place > 0 or binds == 1)) for place, x in enumerate(args)
            ]
            return f" {symbol} ".join(parts), binds
        match op:
            case "affine":
                return self.affine(term)
            case "divided":
                return f"{self.text(args[0], 7)} // {term.data}", 7
            case "nonneg":
                sign = -1 if max(args[0].data[0]) < 0 else 1
                bound = -sign * indices.offset(args[0])
                left = indices.plus(indices.scaled(args[0], sign), bound)
                return f"{self.text(left, 2)} {'<=' if sign < 0 else '>='} {bound}", 1
            case "negative" | "invert" | "logical_not":
                return f"{'-' if op == 'negative' else '~'}{self.text(args[0], _ATOM)}", 8
            case "cast" if values.is_float(args[0].dtype) and term.dtype.kind in "iu":
                wide = np.dtype(f"{term.dtype.kind}{max(term.dtype.itemsize, 4)}")
                real = values.cast(args[0], dtypes.widened(args[0].dtype))
                narrow = "" if wide == term.dtype else f".astype({dtype_name(term.dtype)})"
                sign_bit = np.iinfo(wide).min or 1 << 8 * wide.itemsize - 1
                nan = f", {sign_bit:#x}" if 8 in (wide.itemsize, real.dtype.itemsize) else ""
                return f"truncated({self.typed(real)}, {dtype_name(wide)}{nan}){narrow}", _ATOM
            case "sinpi" | "cospi" | "fma":
                name = "blasify.fma" if op == "fma" else op
                return f"{name}({', '.join(map(self.typed, args))})", _ATOM
            case "power" if values.is_float(term.dtype) and values.value_of(args[1]) in (None, 0.5):
                return f"c_pow({', '.join(map(self.typed, args))})", _ATOM
            case "cast" | "index":
                return f"{self.typed(args[0], _ATOM)}.astype({dtype_name(term.dtype)})", _ATOM
            case "quotient":  # C's rounds toward zero
                a, b = (self.text(x, 8) for x in args)
                return f"({a} - np.fmod({a}, {b})) // {b}", 7
            case "select":
                spell = (
                    self.typed
                    if all(values.value_of(x) is not None for x in args[1:])
                    else self.text
                )
                return (
                    f"np.where({self.text(args[0])}, {spell(args[1])}, {self.text(args[2])})",
                    _ATOM,
                )
            case "reduce":
                body = self.text(
                    values.select(args[0], args[1], values.identity(term.data, term.dtype))
                )
                dtype = (
                    f", dtype={dtype_name(term.dtype)}"
                    if term.data in ("add", "multiply") and not values.is_float(term.dtype)
                    else ""
                )
                function = _REDUCTIONS.get(term.data, f"np.{term.data}.reduce")
                return f"{function}({body}, axis={self.axis}{dtype}, keepdims=True)", _ATOM
        module = "scipy.special" if op in operators.SPECIAL else "np"
        return (
            f"{module}.{'abs' if op == 'absolute' else op}({', '.join(map(self.text, args))})",
            _ATOM,
        )

    def affine(self, term: Term) -> tuple[str, int]:
        if max(-term.low, term.high, *map(abs, term.data[0])) >> 63:
            raise CannotRewrite("an integer that is computed from the indices passes 64 bits")
        if term.data == ((1,), 0):
            self.text(term.args[0])
            return self.done[term.args[0]]
        parts = sorted(zip(term.data[0], term.args, strict=True), key=lambda part: part[0] < 0)
        texts = [
            (a, f"{abs(a)} * {self.text(x, 8)}" if abs(a) > 1 else self.text(x, 8))
            for a, x in parts
        ]
        if indices.offset(term) or not texts:
            texts.append((indices.offset(term), str(abs(indices.offset(term)))))
        text = "".join(f" {'-' if a < 0 else '+'} {part}" for a, part in texts)
        return ("-" if texts[0][0] < 0 else "") + text[
            3:
        ], 6 if term.args or term.low < 0 else _ATOM
