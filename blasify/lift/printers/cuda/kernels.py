"""Prints a pass as a kernel: the arithmetic of one element, inside loops from `support/`.

Pass(y = factor * x + y)    ->    loops.each([&](long long i) { y[i] = factor * x[i] + y[i]; });
"""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from blasify.lift.calls.model import Argument, Array, Iota, Leaf, Number, Pass, Shape, Window
from blasify.lift.printers.cuda import expressions, windows
from blasify.lift.printers.cuda.expressions import Block, Context, converted
from blasify.lift.printers.cuda.host import Host
from blasify.lift.printers.cuda.syntax import WIDTH, Names, Sizes, c_type, cast, filled, indented
from blasify.lift.printers.cuda.windows import Bound, Clipped, Gathered, Nest, Remapped, steps_of
from blasify.lift.symbolic.assumptions import Integer, Quotient, Source, example
from blasify.lift.symbolic.sizes import Size
from blasify.problems import dtypes


class Loops(NamedTuple):
    """One of the classes in `support/`, and the statements of a kernel that uses it."""

    support: str
    type: str
    arguments: Sequence[str]
    body: Sequence[str]
    has_partials: bool = False


def scalar(node: Leaf, host: Host, name: Callable[[Source], str], size: Sizes) -> tuple[str, str]:
    """Gives the text of an argument or of a size, and a wish for its name."""
    if isinstance(node, Argument):
        text = name(source := Integer(node.parameter, node.field))
        is_held = source not in host.integers and node.dtype not in dtypes.HALVES
        return text if is_held else cast(expressions.held(node.dtype), text), "value"
    assert isinstance(node, Number) and not isinstance(node.value, float)
    return converted(size(node.value), dtypes.INT64, node.dtype), "size"


class Kernel:
    """It collects its parameters as its statements come to need them."""

    def __init__(self, host: Host, call: Pass, inner: int) -> None:
        self.host, self.formula, self.nest = host, call.formula, Nest(call, inner)
        self.names, self._reserved = Names(host.names.taken), set(host.names.taken)
        self.loops = self.names.fresh("loops")
        kept, summed = self.nest.kept, len(self.nest.shape) - self.nest.kept
        letters = [
            *zip(range(kept), itertools.cycle("ijabcd")),
            *zip(range(summed), itertools.cycle("klpq")),
        ]
        self.indices = [self._letter(letter) for _, letter in letters]
        self.size = Sizes(host.known.symbols, self._symbol, (), self._quotient)
        self._pointers: dict[tuple[int, str], tuple[str, str]] = {}  # its name, and its argument
        self._numbers: dict[object, tuple[str, str, str]] = {}  # its type too
        self.inside: dict[Window, str] = {}  # the name of a flag that its bounds are known to hold
        self.context = Context(
            call.formula, self._leaf, self.names, host.is_exact, host.shared.support
        )

    def _letter(self, wish: str) -> str:
        free = (x for x in wish + "lpqrstvw" if x not in self.names.taken)
        return self.names.fresh(next(free, wish))

    def _symbol(self, source: Source) -> str:
        if source not in self._numbers:
            own = self.host.symbol_name(source)
            type = self.host.field_type(source) if isinstance(source, Integer) else "long long"
            self._numbers[source] = (
                own if own in self._reserved else self.names.fresh(own),
                own,
                type,
            )
        return self._numbers[source][0]

    def _quotient(self, source: Quotient, sign: str) -> str | None:
        """A division by a size is slow on a GPU, so the host makes it."""
        if isinstance(source.divisor, int):
            return None
        if (source, sign) not in self._numbers:
            sides = self.host.size.factor(source.numerator), self.host.size(source.divisor, 9)
            is_short = all(side.isidentifier() for side in sides)
            word = "over" if sign == "/" else "mod"
            name = self.names.fresh(f"_{word}_".join(sides) if is_short else "size")
            self._numbers[source, sign] = name, f" {sign} ".join(sides), "long long"
        return self._numbers[source, sign][0]

    def _pointer(self, window: Window) -> str:
        if (key := (window.array, c_type(window.dtype))) not in self._pointers:
            own = self.host.arrays[window.array]
            is_first = all(array != window.array for array, _ in self._pointers)
            name = own if is_first else self.names.fresh(own)
            self._pointers[key] = name, self.host.pointer(window, is_at_start=False)
        return self._pointers[key][0]

    def offset(self, strides: Shape, start: Size = 0, indices: Sequence[str] = ()) -> str:
        """Axes that have one stride share its multiplication, as in `(i + k) * width + j`."""
        alike: dict[Size, list[str]] = {}
        for stride, index in zip(strides, indices or self.indices, strict=True):
            if stride:
                alike.setdefault(stride, []).append(index)
        parts = []
        for stride, names in alike.items():
            sign, stride = ("-", -stride) if example(stride) < 0 else ("+", stride)
            total = " + ".join(names)
            total = f"({total})" if names[1:] and (stride != 1 or sign == "-") else total
            parts.append((sign, total if stride == 1 else f"{total} * {self.size(stride, 9)}"))
        if start:
            sign, start = ("-", -start) if example(start) < 0 else ("+", start)
            parts.append((sign, self.size(start, 7) if parts or sign == "-" else self.size(start)))
        text = " ".join(f"{sign} {part}" for sign, part in sorted(parts, key=lambda x: x[0]))
        return text[2:] if text.startswith("+") else f"-{text[2:]}" if text else "0"

    def element(self, window: Window) -> str:
        indices = list(self.indices)
        for axis, form, numbers in window.maps if isinstance(window, Remapped) else ():
            indices[axis] = f"({form.format(indices[axis], *(self.size(x, 9) for x in numbers))})"
        place = self.offset(steps_of(window), window.start, indices)
        if isinstance(window, Gathered) and window.positions:
            place = self.offset((window.step,), window.start, [self.element(window.positions)])
        return f"{self._pointer(window)}[{place}]"

    def _load(self, window: Window) -> str:
        text, dtype = self.element(window), expressions.held(window.dtype)
        if dtypes.is_conjugated(window.dtype):
            text = f"cuConj{'f' * (dtype == dtypes.COMPLEX64)}({text})"
        text = f"float({text})" if window.dtype in dtypes.HALVES else text

        def holds(bound: Bound) -> str:
            return f"size_t({self.offset(*bound[:2])}) < size_t({self.size(bound.limit)})"

        tests = [holds(x) for x in window.bounds] if isinstance(window, Clipped) else []
        if tests and window in self.inside:
            tests = [f"({self.inside[window]} || ({' && '.join(tests)}))"]
        if window.is_padded:
            tests.append(holds(Bound(steps_of(window), window.start, self.host.count(window))))
        zero = expressions.neutral("add", dtype)
        return f"({' && '.join(tests)} ? {text} : {zero})" if tests else text

    def _leaf(self, position: int, node: Leaf) -> tuple[str, str]:
        match self.nest.leaves.get(position, node):
            case Window() as window:
                return self._load(window), f"{self.host.arrays[window.array]}_here"
            case Iota() as iota:
                return cast(iota.dtype, self.offset(steps_of(iota))), "index"
        return scalar(node, self.host, self._symbol, self.size)

    def stores(self, block: Block, outs: Sequence[int], covered: Sequence[int]) -> list[str]:
        """Gives the block's statements, which end by storing these results. One that lacks some of
        the `covered` axes is stored where their indices are 0."""
        lines = []
        for number in outs:
            out, result = self.nest.outs[number], self.formula.results[number]
            value = self._stored(block, result, out.dtype, bool(outs[1:]))
            lines.append(f"{self.once(out.shape, covered)}{self.element(out)} = {value};")
        return [*block.lines, *lines]

    def _stored(self, block: Block, result: int, dtype: dtypes.DType, is_named: bool) -> str:
        leaf = self.nest.leaves.get(result)
        if dtype in dtypes.HALVES and isinstance(leaf, Window) and windows.is_plain(leaf, dtype):
            name = self.names.fresh("bits")  # a copy keeps those of a NaN
            block.lines.append(f"const {c_type(dtype)} {name} = {self.element(leaf)};")
            return name
        value = block.named(result, "result") if is_named else block.text(result)
        given = dtypes.unconjugated(self.formula.nodes[result].dtype)
        if dtype in dtypes.HALVES:
            return cast(dtype, value if dtypes.kind(given) == "f" else f"double({value})")
        return converted(value, given, dtype)

    def once(self, shape: Shape, axes: Sequence[int]) -> str:
        lacking = [a for a in axes if shape[a] == 1 != self.nest.shape[a]]
        return f"if ({' && '.join(f'{self.indices[a]} == 0' for a in lacking)}) " * bool(lacking)

    def function(
        self,
        axes: Sequence[int],
        lines: Sequence[str],
        head: str,
        tail: str = ");",
        first: str = "",
        last: str = "",
    ) -> list[str]:
        """Gives a lambda of the indices along `axes`, between `head` and `tail`."""
        parameters = filter(None, [first, *(f"long long {self.indices[a]}" for a in axes), last])
        opening = f"{head}[&]({', '.join(parameters)}) {{"
        if len(lines) == 1 and len(whole := f"{opening} {lines[0]} }}{tail}") < WIDTH - 6:
            return [whole]
        return [opening, *indented(lines), f"}}{tail}"]

    def shape(self, axes: Sequence[int]) -> str:
        return f"{{{', '.join(self.host.size(self.nest.shape[axis]) for axis in axes)}}}"

    def finish(self, loops: Loops) -> None:
        """Defines the kernel, and launches it."""
        host, written = self.host, {x.array for x in self.nest.outs}
        declared, passed = [f"{loops.type} {self.loops}"], list[str]()
        regions = [self._region(array) for array, _ in self._pointers]
        changed = set(map(self._region, written))
        for (array, type), (name, argument) in sorted(self._pointers.items()):
            is_alone = self._region(array) not in changed or regions.count(self._region(array)) == 1
            declared.append(
                f"{'const ' * (array not in written)}{type}* {'__restrict__ ' * is_alone}{name}"
            )
            passed.append(argument)
        for name, argument, type in self._numbers.values():
            declared.append(f"{type} {name}")
            passed.append(argument)
        host.shared.names.taken |= host.names.taken
        name = host.shared.names.fresh(f"store_{host.arrays[self.nest.outs[0].array]}")
        host.names.taken.add(name)
        head = filled(f"__global__ void {name}(", declared, ") {")
        host.shared.kernels.append([*head, *indented(loops.body), "}"])
        host.shared.support.add(loops.support)
        host.size.printed |= self.size.printed
        made = f"{loops.type}({', '.join(loops.arguments)})"
        if loops.has_partials:
            made = host.names.fresh(loops.support)
            host.setup += filled(f"{loops.type} {made}(", loops.arguments, ");")
            host.workspace.append(f"{{{made}.partials, {made}.partial_bytes}}")
        host.call("launch", [name, made, "stream", *passed])

    def _region(self, array: int) -> tuple[str, int]:
        """Arrays with different regions share no memory."""
        parameter = (
            self.host.calls.parameters[array] if array < len(self.host.calls.parameters) else None
        )
        return ("group", parameter.group) if isinstance(parameter, Array) else ("temporary", array)
