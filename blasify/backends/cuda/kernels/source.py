"""Writes the part of a kernel that depends on its step: constants, parameters and expression.

Nothing that a user wrote reaches the source: only dtypes, operator names from a fixed table, and
small integers.
"""

import math
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from blasify.problems import dtypes
from blasify.problems.dtypes import DType
from blasify.problems.expression import Expression, Node
from blasify.problems.layout import IotaView, PaddedView, Scalar, View, reach

# Below this, indices fit 32 bits even when a tile overhangs the array.
_NARROW_LIMIT = 1 << 30
# A source with this line is compiled with -ftz=true.
FTZ = "// Subnormal floats are flushed to zero."
_PARTS = {"cos": "real", "sin": "imag"}
# Operators whose result needs no rounding to be a half type again.
_EXACT = frozenset(
    (
        "where",
        "negative",
        "positive",
        "absolute",
        "fabs",
        "conjugate",
        "ceil",
        "floor",
        "trunc",
        "rint",
        "maximum",
        "minimum",
    )
)


class Kernel(NamedTuple):
    """Its one parameter holds the values of `buffers`, packed as `codes`, and then `constants`."""

    name: str
    body: str
    blocks: int
    threads: tuple[int, int]
    buffers: tuple[int, ...]
    codes: tuple[str, ...]
    constants: bytes

    @property
    def source(self) -> str:
        return template("hardware") + self.body


@cache
def template(name: str) -> str:
    return files(__package__).joinpath(f"{name}.cu").read_text(encoding="utf-8")


def c_type(dtype: DType) -> str:
    if dtype.names:
        return f"{dtype[0].name}_{''.join(dtype.names)}"
    return dtype.name


def _pair_type(dtype: DType) -> str:
    is_swapped = (dtype.names or ()).index("i")
    return f"Pair<{dtype[0].name}, {is_swapped}, {+dtypes.is_conjugated(dtype)}>"


def access(view: View, axis: int, vector: int, streamed: bool = False) -> str:
    """How `vector` neighbours along `axis` can be loaded."""
    if view.strides[axis] == 0:
        return "BROADCAST"
    if view.widest_vector(axis, vector) == vector or vector == 1:
        return "STREAMED" if streamed else "ALIGNED"
    if isinstance(view, PaddedView):  # its guard also covers the two vectors that these straddle
        shift_bytes = view.residue % (vector * view.dtype.itemsize)
        moved = replace(view, offset_bytes=view.offset_bytes - shift_bytes)
        if moved.widest_vector(axis, vector) == vector and not shift_bytes % view.dtype.itemsize:
            return str(shift_bytes // view.dtype.itemsize)
    return "STRIDED"


def _reach(view: View) -> int:
    """A bound on the element offsets that a kernel forms for `view`."""
    low, high = reach(view.shape, view.strides)
    return high - low + isinstance(view, IotaView) * abs(view.offset_bytes) // view.dtype.itemsize


class Source:
    """Array 0 is `out`, the expression's views follow, and then the `others`."""

    def __init__(self, expression: Expression, out: View, others: Sequence[View] = ()) -> None:
        self.expression = expression
        self.arrays = [out, *expression.views, *others]
        self.first_other = len(self.arrays) - len(others)
        most = max(*map(_reach, self.arrays), out.compact().size)
        self.bits = 32 if most < _NARROW_LIMIT else 64
        self._scalars = expression.scalars
        self._numbers = [n.source for n in expression.nodes if isinstance(n.source, float)]
        self._definitions: list[str] = []
        self._fields: list[str] = []
        self._words: list[int] = []

    def count_up_to(self, count: int) -> None:
        """Declares an index that may be larger than any array. Call it before adding fields."""
        self.bits = self.bits if count < _NARROW_LIMIT else 64

    def define(self, **constants: int | str) -> None:
        for name, value in constants.items():
            self._definitions.append(
                f"#define {name} {value if isinstance(value, str) else +value}"
            )

    def name_array(self, name: str, number: int) -> None:
        element = c_type(self.arrays[number].dtype)
        self._definitions.append(f"typedef {element} {name}_t;")
        self.define(**{f"{name.upper()}_NUMBER": number})
        self.define(**{f"{name.upper()}_ARRAY": f"ARRAY(const {element}, {number})"})

    def indices(self, **values: int) -> None:
        self._fields.append(f"index_t {', '.join(values)};")
        self._words += values.values()

    def offsets(self, **values: int) -> None:
        self._fields.append(f"offset_t {', '.join(values)};")
        self._words += values.values()

    def divisors(self, **values: int) -> None:
        self._fields.append(f"Divisor {', '.join(values)};")
        for value in values.values():
            self._words += self._divisor(value)

    def tile_order(self, flag: str, holds: bool, tiles: int, other_tiles: int) -> None:
        """Consecutive blocks walk `tiles` first if the flag holds, and else `other_tiles`."""
        fast, slow = (tiles, other_tiles) if holds else (other_tiles, tiles)
        self.divisors(fast_tiles=fast, slow_tiles=slow)
        self.indices(**{flag: holds})

    def _divisor(self, value: int) -> list[int]:
        shift = (value - 1).bit_length()
        return [value, (((1 << shift) - value) << self.bits) // value + 1, shift]

    def axes(self, name: str, axes: Sequence[int], like: int = 0) -> int:
        """Adds `axes`, given slowest first, with array `like`'s extents. Returns their size."""
        extents = [self.arrays[like].shape[axis] for axis in reversed(axes)] or [1]
        self._fields.append(f"Axes<{len(extents)}, {len(self.arrays)}> {name};")
        self._words.append(math.prod(extents))
        for extent in extents:
            self._words += self._divisor(extent)
        for axis in reversed(axes):
            self._words += [view.strides[axis] if axis < view.rank else 0 for view in self.arrays]
        if not axes:
            self._words += [0] * len(self.arrays)
        return math.prod(extents)

    def kernel(
        self,
        name: str,
        accesses: Sequence[str],
        blocks: int,
        threads: tuple[int, int],
        value: DType = dtypes.BOOL,
    ) -> Kernel:
        """`accesses` says how each of the expression's views is loaded."""
        inputs = enumerate(zip(self.expression.views, accesses, strict=True), 1)
        each_input = " ".join(
            f"X({number}, {c_type(v.dtype)}, {how})" for number, (v, how) in inputs
        )
        self.define(**{"EACH_INPUT(X)": each_input})
        return self.assemble(name, [self._function(), template("inputs")], blocks, threads, value)

    def assemble(
        self,
        name: str,
        code: Sequence[str],
        blocks: int,
        threads: tuple[int, int],
        value: DType = dtypes.BOOL,
    ) -> Kernel:
        """The kernel whose `code` stands between its parameters and its template."""
        scalars, numbers = self._scalars, self._numbers
        offsets = [self._define_first(*pair) for pair in enumerate(self.arrays)]
        count = len(self.arrays)
        fields = [f"char* address{number};" for number in range(count)]
        fields += [_scalar_field(number, scalar) for number, scalar in enumerate(scalars)]
        fields += [f"int64 offset{number};" for number in range(count)]
        fields += [f"double constant{number};" for number in range(len(numbers))]
        pairs = {c_type(v.dtype): v.dtype for v in self.arrays if v.dtype.names}
        has_shorts = any(node.dtype.name.endswith("int16") for node in self.expression.nodes)
        index, offset = (
            ("unsigned", "int") if self.bits == 32 else ("unsigned long long", "long long")
        )
        lines = [
            *[FTZ] * self.expression.ftz,
            f"typedef {index} index_t;\ntypedef {offset} offset_t;",
            template("types"),
            template("operators"),
            *([template("shorts")] if has_shorts else []),
            *(f"typedef {_pair_type(dtype)} {name};" for name, dtype in pairs.items()),
            f"typedef {c_type(self.arrays[0].dtype)} out_t;\ntypedef {c_type(value)} value_t;",
            *self._definitions,
            "struct Parameters {\n  " + "\n  ".join(fields + self._fields) + "\n};",
            *code,
            template(name),
        ]
        words = [word % (1 << self.bits) for word in self._words]
        words += [0] * (len(words) % 2 if self.bits == 32 else 0)  # the struct's own padding
        constants = struct.pack(
            f"<{count}q{len(numbers)}d{len(words)}{'I' if self.bits == 32 else 'Q'}",
            *offsets,
            *numbers,
            *words,
        )
        buffers = (*(view.buffer for view in self.arrays), *(s.buffer for s in scalars))
        codes = ("Q",) * count + tuple(_scalar_code(scalar) for scalar in scalars)
        return Kernel(name, "\n".join(lines), blocks, threads, buffers, codes, constants)

    def _define_first(self, number: int, view: View) -> int:
        """Defines what points at the array's first element, and gives its `offset` parameter."""
        element, size, (low, high) = c_type(view.dtype), view.dtype.itemsize, view.span
        first = f"ARRAY({element}, {number})"
        if type(view) is View:
            self.define(**{f"FIRST{number}": first})
            return view.offset_bytes
        is_empty = isinstance(view, PaddedView) and low == high
        self.offsets(**{f"start{number}": 0 if is_empty else (view.offset_bytes - low) // size})
        if isinstance(view, IotaView):
            first = f"Iota<{element}>{{p.start{number}}}"
        else:
            self.indices(**{f"count{number}": (high - low) // size})
            first = f"Padded<{element}>{{{first}, p.count{number}, p.start{number}}}"
        self.define(**{f"FIRST{number}": f"({first})"})
        return low

    def text(self, node: Node, names: Sequence[str]) -> str:
        """The value of a node that loads no array, from arguments called `names`."""
        arguments = ", ".join(names)
        if isinstance(node.source, Scalar):
            name = f"p.scalar{self._scalars.index(node.source)}"
            arguments = f"complex128{{{name}[0], {name}[1]}}" if node.dtype.kind == "c" else name
        elif isinstance(node.source, float):
            return f"p.constant{self._numbers.index(node.source)}"
        elif node.operator == "value":
            return "value"
        elif node.operator != "cast":
            arguments = f"op::{node.operator}({arguments})"
            if node.dtype not in dtypes.HALVES or node.operator in _EXACT:
                return arguments
        return f"held(convert<{c_type(node.dtype)}>({arguments}))"

    def statements(self, values: Mapping[int, str], name: Callable[[int], str]) -> list[str]:
        """Declares each node with its text. A sine and a cosine of one angle are made together."""
        nodes, lines, turned = self.expression.nodes, [], set[int]()
        waves = [nodes[p].arguments for p in values if nodes[p].operator in _PARTS]
        for position, value in values.items():
            node = nodes[position]
            is_twin = node.operator in _PARTS and waves.count(node.arguments) > 1
            if is_twin and node.dtype in (dtypes.FLOAT32, dtypes.FLOAT64):
                (angle,) = node.arguments
                if angle not in turned:
                    lines.append(f"const auto cis{angle} = op::cis({name(angle)});")
                turned.add(angle)
                value = f"cis{angle}.{_PARTS[node.operator]}"
            lines.append(f"const {c_type(dtypes.widened(node.dtype))} v{position} = {value};")
        return lines

    def _function(self) -> str:
        views = self.expression.views

        def text(node: Node) -> str:
            if isinstance(node.source, View):
                return f"held(x{views.index(node.source) + 1})"
            return self.text(node, [f"v{position}" for position in node.arguments])

        nodes = self.expression.nodes
        parameters = "".join(f", {c_type(v.dtype)} x{i}" for i, v in enumerate(views, 1))
        values = dict(enumerate(map(text, nodes)))
        body = [f"  {line}" for line in self.statements(values, "v{}".format)]
        source = nodes[-1].source
        if isinstance(source, View) and source.dtype == self.arrays[0].dtype:
            body = ["  return x1;"]  # a copy keeps the bits
        else:
            body.append(f"  return convert<out_t>(v{len(nodes) - 1});")
        head = f"FUNCTION out_t expression(const Parameters& p, value_t value{parameters}) {{"
        return "\n".join([head, *body, "}"])


def _scalar_code(scalar: Scalar) -> str:
    """The `struct` code of the widest type of its kind; "D" stands for two doubles."""
    return {"b": "q", "i": "q", "u": "Q", "f": "d", "c": "D"}[dtypes.kind(scalar.dtype)]


def _scalar_field(number: int, scalar: Scalar) -> str:
    declaration = {"q": "int64 {};", "Q": "uint64 {};", "d": "double {};", "D": "double {}[2];"}
    return declaration[_scalar_code(scalar)].format(f"scalar{number}")
