"""The loops of a pass that has reductions, scans or recurrences."""

from blasify.errors import CannotRewrite
from blasify.lift.calls.model import Iota, Operation, Window
from blasify.lift.ir import WARP
from blasify.lift.printers.cuda import tiling
from blasify.lift.printers.cuda.expressions import ATOM, Block, converted, held, neutral
from blasify.lift.printers.cuda.kernels import Kernel, Loops
from blasify.lift.printers.cuda.syntax import c_type, cast, indented
from blasify.lift.printers.cuda.windows import Clipped, footprint, steps_of, volume
from blasify.problems.operators import RECURRENCE

_WISHES = {"add": "sum", "multiply": "product", RECURRENCE: "state"}
_FEW_TERMS, _MOST_UNROLLED, _MANY_ROWS = 16, 128, 1 << 16


class Totals:
    """The reductions and scans of a pass. A reduction's round follows any that it reads."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._nest, self._nodes = kernel, kernel.nest, kernel.formula.nodes
        nest = kernel.nest
        self._kept, self._summed = range(nest.kept), range(nest.kept, len(nest.shape))
        self._totals: dict[int, Operation] = {}
        self._rounds: dict[int, int] = {}
        self._axes: dict[int, set[int]] = {}  # the summed ones that each node varies along
        for position, node in enumerate(self._nodes):
            leaf, given = nest.leaves.get(position), getattr(node, "arguments", ())
            own = {a for a in self._summed if leaf and (leaf.shape[a] != 1 or nest.shape[a] == 1)}
            self._axes[position] = own.union(*(self._axes[x] for x in given))
            self._rounds[position] = max((self._rounds[x] for x in given), default=0)
            if isinstance(node, Operation) and (node.is_reduction or node.is_scan):
                self._totals[position] = node
                self._rounds[position] += node.is_reduction
                self._axes[position] = set(self._summed if node.is_scan else ())
        self._varying = {position for position, axes in self._axes.items() if axes}
        self._names = {n: kernel.names.fresh(_wish(x)) for n, x in self._totals.items()}
        numbers = range(len(nest.outs))
        self._along = [
            n
            for n in numbers
            if any(nest.outs[n].shape[a] != 1 for a in self._summed)
            or kernel.formula.results[n] in self._varying
        ]
        self._after = [n for n in numbers if n not in self._along]

    def _type(self, position: int) -> str:
        return c_type(held(self._nodes[position].dtype))

    def _neutral(self, position: int) -> str:
        return neutral(self._totals[position].operator, self._totals[position].dtype)

    def _term(self, block: Block, position: int) -> str:
        node = self._totals[position]
        given = self._nodes[node.arguments[0]].dtype
        return converted(block.text(node.arguments[0]), held(given), held(node.dtype))

    def _update(self, block: Block, position: int, total: str) -> None:
        """As in NumPy, a term counts once along an axis that it lacks."""
        node = self._totals[position]
        own = self._axes[node.arguments[0]]
        shape = tuple(n if a in own else 1 for a, n in enumerate(self._nest.shape))
        once = self._kernel.once(shape, self._summed if node.is_reduction else ())
        if node.operator == "add" and node.dtype.kind not in "cb":
            line = f"{total} += {self._term(block, position)};"
        else:
            given = self._nodes[node.arguments[0]].dtype
            term = converted(block.named(node.arguments[0], "term"), held(given), held(node.dtype))
            line = f"{total} = {block.combined(node, total, term)};"
        block.lines.append(once + line)

    def _result(self, position: int, text: str) -> tuple[str, int]:
        dtype = self._nodes[position].dtype
        return converted(text, held(dtype), dtype), ATOM

    def _combiner(self, block: Block, position: int) -> str:
        type, text = self._type(position), block.combined(self._totals[position], "a", "b")
        return f"[]({type} a, {type} b) -> {type} {{ return {text}; }}"

    def _is_contiguous(self) -> bool:
        """Whether the terms of one total lie closer together than those of two."""
        nest = self._nest
        main = next((x for x in nest.inputs if any(steps_of(x)[nest.kept :])), None)
        return main is None or nest.fastest(main) >= nest.kept

    def _has_reuse(self) -> bool:
        nest = self._nest
        read = sum(footprint(x) // x.dtype.itemsize for x in nest.inputs)
        return 4 * read < volume(nest.shape) or bool(tiling.slides_of(nest))

    def is_serial(self) -> bool:
        """Whether one thread should add all the terms of a result."""
        kept, summed = self._nest.shape[: self._nest.kept], self._nest.shape[self._nest.kept :]
        is_short = all(isinstance(n, int) for n in summed) and volume(summed) <= _FEW_TERMS
        is_wide = volume(kept) >= min(_MANY_ROWS, 8 * volume(summed))
        is_simple = max(self._rounds.values()) <= 1 and not self._along
        return is_simple and (is_short or (is_wide and self._has_reuse()))

    def serial(self) -> Loops:
        """Each thread adds all the terms of a few results, which share loads."""
        kernel, nest = self._kernel, self._nest
        nbytes = sum(held(x.dtype).itemsize for x in self._totals.values())
        tiles, slide = tiling.for_sums(nest, self._has_reuse(), max(nbytes, 1))
        tile, u, sample = map(kernel.names.fresh, ("tile", "u", "sample"))
        inner, last, lines = Block(kernel.context), Block(kernel.context), list[str]()
        inner.done |= {slide.position: (sample, ATOM)} if slide else {}
        for position, name in self._names.items():
            type = self._type(position)
            lines.append(f"{type} {name}[{tiles.length * tiles.width}] = {{}};")
            if self._totals[position].operator != "add":
                lines.append(f"for ({type}& each : {name}) each = {self._neutral(position)};")
            self._update(inner, position, f"{name}[{u}]")
            last.done[position] = self._result(position, f"{name}[{u}]")
        order, terms = [a for a in self._summed if not slide or a != slide.taps], 1
        if slide:
            kernel.host.shared.support.add("slide")
            axes, extent = [*self._kept, slide.taps], nest.shape[slide.taps]
            load, is_inside = Block(kernel.context), self._inside(nest.leaves[slide.position])
            text = load.text(slide.position)
            parts = [
                *kernel.function(axes, [*load.lines, f"return {text};"], "", ","),
                *kernel.function(axes, inner.lines, "", first=f"int {u}", last=f"auto {sample}"),
            ]
            loop = [f"slide<{slide.step}>({tile}, {kernel.size(extent)},", *indented(parts)]
            terms = extent if isinstance(extent, int) else _MOST_UNROLLED
        else:
            loop = kernel.function(self._kept, inner.lines, f"{tile}.each(", first=f"int {u}")
        for axis in reversed(order):
            is_innermost, extent = axis == order[-1] and not slide, nest.shape[axis]
            terms *= extent if isinstance(extent, int) else _MOST_UNROLLED + 1
            count = "" if terms <= _MOST_UNROLLED else " 4" if is_innermost else " 1"
            loop = [f"#pragma unroll{count}", self._loop(axis), *indented(loop), "}"]
        if slide and is_inside:
            test = kernel.function(self._kept, [f"return {is_inside};"], "", ",")
            flag = f"auto {next(iter(kernel.inside.values()))}"
            loop = [
                f"by_place({tile},",
                *indented([*test, *kernel.function((), loop, "", first=flag)]),
            ]
        stores = kernel.stores(last, self._after, self._kept)
        lines += [*loop, *kernel.function(self._kept, stores, f"{tile}.each(", first=f"int {u}")]
        body = kernel.function((), lines, f"{kernel.loops}.each_tile(", first=f"auto {tile}")
        return Loops("tiles", str(tiles), [kernel.shape(self._kept)], body)

    def _inside(self, window: Window | Iota) -> str:
        """Gives the test that all of a result's terms are within a window's bounds, if any."""
        kernel, kept, tests = self._kernel, self._nest.kept, list[str]()
        if not isinstance(window, Clipped) or not window.bounds:
            return ""
        for strides, start, limit in window.bounds:
            assert all(x in (0, 1) for x in strides[kept:])
            reach = sum(
                x * (n - 1) for x, n in zip(strides[kept:], self._nest.shape[kept:], strict=True)
            )
            own = (*strides[:kept], *[0] * len(self._summed))
            tests.append(f"{kernel.offset(own, start)} >= 0")
            tests.append(f"{kernel.offset(own, start + reach)} < {kernel.size(limit)}")
        kernel.inside[window] = kernel.names.fresh("is_inside")
        kernel.host.shared.support.add("inside")
        return " && ".join(tests)

    def _loop(self, axis: int) -> str:
        index, extent = self._kernel.indices[axis], self._kernel.size(self._nest.shape[axis])
        return f"for (long long {index} = 0; {index} < {extent}; {index}++) {{"

    def rows(self) -> Loops:
        """Several threads share the terms of a result."""
        kernel, rounds = self._kernel, max(self._rounds.values())
        row, outer = kernel.names.fresh("row"), Block(kernel.context)
        for round in range(1, rounds + 1):
            own = {n: name for n, name in self._names.items() if self._rounds[n] == round}
            inner = Block(kernel.context, outer, self._varying)
            for position, name in own.items():
                self._update(inner, position, name)
            outer.lines += [f"{self._type(n)} {x} = {self._neutral(n)};" for n, x in own.items()]
            outer.lines += kernel.function(self._summed, inner.lines, f"{row}.each(")
            for position, name in own.items():
                outer.lines.append(
                    f"{name} = {row}.total({name}, {self._combiner(outer, position)});"
                )
                outer.done[position] = self._result(position, name)
            outer.lines.append(f"if ({row}.must_wait()) return;")
        if self._along:
            inner = Block(kernel.context, outer, self._varying)
            stores = kernel.stores(inner, self._along, range(len(self._nest.shape)))
            outer.lines += kernel.function(self._summed, stores, f"{row}.each(")
        if self._after:
            outer.lines.append(f"if (!{row}.is_first()) return;")
        lines = kernel.stores(outer, self._after, self._kept)
        indices = [
            f"{kernel.indices[a]} = {row}.index.at[{a}]"
            for a in self._kept
            if self._nest.shape[a] != 1
        ]
        declared = [f"[[maybe_unused]] const long long {', '.join(indices)};"] * bool(indices)
        type = f"Rows<{len(self._kept)}, {len(self._summed)}, {_bool(self._is_contiguous())}>"
        shapes = kernel.shape(self._kept), kernel.shape(self._summed)
        arguments = [*shapes, str(rounds), str(len(self._names)), _bool(bool(self._along))]
        body = [f"auto {row} = {kernel.loops}.mine();", *declared, *lines]
        return Loops("rows", type, arguments, body, True)

    def scan(self) -> Loops:
        kernel, axes = self._kernel, range(len(self._nest.shape))
        ((position, name),) = self._names.items()
        first, last, node = Block(kernel.context), Block(kernel.context), self._totals[position]
        arguments = [kernel.shape(self._kept), kernel.host.size(self._nest.shape[-1])]
        if node.operator != RECURRENCE:
            type, term = self._type(position), cast(held(node.dtype), self._term(first, position))
            head = f"{self._neutral(position)}, {self._combiner(first, position)},"
            last.done[position] = self._result(position, name)
        elif not self._is_contiguous():
            return self.sweep()
        else:
            kernel.host.shared.support.add("affine")
            gain, offset, initial = map(first.named, node.arguments)
            start = f"Affine{{0, fma(double({gain}), double({initial}), double({offset}))}}"
            type, term = "Affine", f"{kernel.indices[-1]} ? Affine{{{gain}, {offset}}} : {start}"
            head = "Affine{1, 0}, [](Affine a, Affine b) { return a.then(b); },"
            last.done[position] = cast(node.dtype, f"{name}.offset"), ATOM
            # A double holds the product of a long part's gains only as far as floats need it.
            arguments += ["false"] * (node.dtype.itemsize == 8)
        stores = kernel.stores(last, range(len(self._nest.outs)), axes)
        parts = [
            head,
            *kernel.function(axes, [*first.lines, f"return {term};"], "", ","),
            *kernel.function(axes, stores, "", last=f"{type} {name}"),
        ]
        loops = f"Lines<{len(self._kept)}, {WARP if self._is_contiguous() else 1}>"
        return Loops("lines", loops, arguments, [f"{kernel.loops}.scan(", *indented(parts)], True)

    def sweep(self) -> Loops:
        """A thread runs along each line, and carries every recurrence and total."""
        kernel, nest = self._kernel, self._nest
        reads_total = any(self._rounds[x] for n in self._totals.values() for x in n.arguments)
        if (
            len(self._summed) > 1
            or reads_total
            or any(self._rounds[kernel.formula.results[n]] for n in self._along)
        ):
            raise CannotRewrite(
                "its rewrite feeds a reduction into a pass that also has a recurrence, which the "
                "C++ printer cannot lay out; print it as Python"
            )
        outer = Block(kernel.context)
        inner = Block(kernel.context, outer, self._varying)
        for position, node in self._totals.items():
            name = self._names[position]
            if node.operator == RECURRENCE:
                gain, term, first = node.arguments
                wide = max(node.dtype, self._nodes[gain].dtype, key=lambda x: x.itemsize)
                outer.lines.append(f"{c_type(wide)} {name} = {outer.text(first)};")
                parts = [converted(inner.text(x), self._nodes[x].dtype, wide) for x in (gain, term)]
                function = "fmaf" if wide.itemsize == 4 else "fma"
                inner.lines.append(f"{name} = {function}({parts[0]}, {name}, {parts[1]});")
                inner.done[position] = converted(name, wide, node.dtype), ATOM
            else:
                outer.lines.append(f"{self._type(position)} {name} = {self._neutral(position)};")
                self._update(inner, position, name)
                (inner if node.is_scan else outer).done[position] = self._result(position, name)
        stores = kernel.stores(inner, self._along, range(len(nest.shape)))
        outer.lines += ["#pragma unroll 8", self._loop(nest.kept), *indented(stores), "}"]
        lines = kernel.stores(outer, self._after, self._kept)
        body = kernel.function(self._kept, lines, f"{kernel.loops}.each(")
        return Loops("tiles", str(tiling.plain(nest, 1)), [kernel.shape(self._kept)], body)


def _wish(node: Operation) -> str:
    extreme = "most" if "max" in node.operator else "least" if "min" in node.operator else "total"
    return _WISHES.get(node.operator, extreme)


def _bool(value: bool) -> str:
    return str(value).lower()
