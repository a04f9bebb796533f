"""The lines of a generated function, and the arrays that they name."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from blasify.errors import CannotRewrite
from blasify.lift import ir
from blasify.lift.calls.spelling import Names, Speller, dtype_name
from blasify.lift.launch.shape import Launch, Memory
from blasify.lift.symbolic import indices, values
from blasify.lift.symbolic.indices import coefficients, of
from blasify.lift.symbolic.terms import Term, extent, extents, make, subterms, volume
from blasify.problems import dtypes
from blasify.problems.dtypes import DType
from blasify.problems.layout import dense_strides

_LEAST_ROOM = 1 << 30
_ARRAYS = ("load", "current", "stored")


def stored(name: str, dtype: DType, axes: Sequence[Term]) -> Term:
    """The elements of a temporary array."""
    return make("stored", dtype, tuple(map(of, axes)), name)


def axes_of(temporary: Term) -> list[Term]:
    return [argument.args[0] for argument in temporary.args]


def in_order(variables: frozenset[Term]) -> list[Term]:
    """A statement's axes, then those of its sums from the outermost in."""

    def place(v: Term) -> tuple[int, int, int]:
        serial = v.data[2]
        return (1, -serial[0], serial[1]) if isinstance(serial, tuple) else (0, 0, serial)

    return sorted(variables, key=place)


def leaves_of(roots: Sequence[Term]) -> list[Term]:
    """The arrays and the variables whose values `roots` are computed from."""
    found: dict[Term, None] = {}

    def enter(term: Term) -> bool:
        if term.op in (*_ARRAYS, "variable", "scalar"):
            found[term] = None
        elif term.op == "reduce":  # its variables are leaves only if their values are used
            found.update(dict.fromkeys(leaves_of(term.args[:2])))
        else:
            return True
        return False

    subterms(roots, enter)
    return list(found)


class Step(NamedTuple):
    """Lines of code. If it ends in a `call` of blasify, they serve that call alone."""

    lines: list[str]
    call: list[str]


class NewArray(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: DType
    routine: str  # of a library, if one fills it


class Script:
    def __init__(
        self, kernel: ir.Kernel, launch: Launch, buffer_dtypes: Sequence[DType | None]
    ) -> None:
        self.names, self.steps, self.launch = Names(), list[Step](), launch
        self.function = self.names.fresh(kernel.name)
        self.parameters = [
            self.names.fresh(p.name or f"arg{n}") for n, p in enumerate(kernel.parameters)
        ]
        self._kernel, self._dtypes = kernel, buffer_dtypes
        self._sources = {number: self.parameters[number] for number in launch.buffers}
        self.arrays = list(self._sources.values())  # the names of those that own their memory
        self.new_arrays: dict[int, NewArray] = {}  # by the step that makes each
        self.scalars: dict[Term, str] = {}
        self.written: set[int] = set()
        self._like = self.parameters[next(iter(launch.buffers), 0)] if kernel.parameters else ""
        self.room = max(_LEAST_ROOM, 4 * sum(buffer.nbytes for buffer in launch.buffers.values()))
        self.line = 0
        self.work = 0  # the elements that calls other than products and transforms go through
        self._counters: dict[str, str] = {}
        self._counter_type = dtypes.INT64

    def leaves(self, roots: Sequence[Term]) -> list[Term]:
        """The arrays that one function takes. It counts in 32 bits if that is enough."""
        sizes = [
            abs(indices.offset(x))
            + sum(abs(a) * max(-v.low, v.high) for v, a in coefficients(x).items())
            for x in subterms(roots, lambda term: term.op not in _ARRAYS)
            if x.op == "affine"
        ]
        self._counter_type = np.dtype(np.int32 if max(sizes, default=0) < 2**31 else np.int64)
        found = [leaf for leaf in leaves_of(roots) if leaf.op != "scalar"]
        return sorted(found, key=lambda leaf: leaf.op != "variable")  # before a gather's own

    @property
    def lines(self) -> list[str]:
        return [line for step in self.steps for line in (*step.lines, *step.call)]

    def assign(
        self, wish: str, text: str, shape: tuple[int, ...], dtype: DType, routine: str = ""
    ) -> str:
        """The name of a new array."""
        self.arrays.append(name := self.names.fresh(wish))
        self.new_arrays[len(self.steps)] = NewArray(name, shape, dtype, routine)
        self.steps.append(Step([f"{name} = {text}"], []))
        return name

    def named(self, wish: str, view: str, lines: list[str]) -> str:
        if view.isidentifier():
            return view
        lines.append(f"{(name := self.names.fresh(wish))} = {view}")
        return name

    def temporary(self, wish: str, dtype: DType, axes: Sequence[Term]) -> Term:
        self.reserve(volume(axes) * dtype.itemsize)
        text = f"np.empty({extents(axes)}, {dtype_name(dtype)}, like={self._like})"
        return stored(self.assign(wish, text, extents(axes), dtype), dtype, axes)

    def reserve(self, nbytes: int) -> None:
        if nbytes > self.room:
            raise CannotRewrite(
                f"as library calls it would need a temporary array of {nbytes:,} bytes; the limit "
                "is 1 GiB, or four times the arguments",
                self.line,
            )

    def snapshot(self, memory: Memory) -> None:
        """From here on, the first contents of `memory` are read from copies."""
        for number, buffer in self.launch.buffers.items():
            name = self.parameters[number]
            if buffer.group == memory.group and self._sources[number] == name:
                dtype = np.dtype(self._dtypes[number])
                shape = (buffer.nbytes // dtype.itemsize,)
                text = f"{_view(name, shape, [1])}.copy()"
                self._sources[number] = self.assign(f"old_{name}", text, shape, dtype)

    def scalar(self, term: Term) -> str:
        if term not in self.scalars:
            number, place = term.data
            name, fields = self.parameters[number], self._kernel.parameters[number].fields
            self.scalars[term] = (
                name if len(fields) == 1 else self.names.fresh(fields[place].variable.name)
            )
        return self.scalars[term]

    def holder(self, term: Term) -> tuple[int, bool]:
        """The argument that holds most of what `term` addresses, and whether it holds all."""
        low, high = term.args[0].low, term.args[0].high + term.dtype.itemsize
        held = {
            number: min(high, buffer.start + buffer.nbytes) - max(low, buffer.start)
            for number, buffer in self.launch.buffers.items()
            if buffer.group == term.data.group
        }
        number = max(held, key=held.__getitem__)
        if held[number] < high - low and len({self.launch.buffers[n] for n in held}) > 1:
            raise CannotRewrite("one view would span two arguments that partly overlap", self.line)
        return number, held[number] == high - low

    def name_of(self, leaf: Term) -> str:
        if leaf.op in ("load", "current"):
            return self.parameters[self.holder(leaf)[0]]
        return str(leaf.data) if leaf.op == "stored" else "index"

    def target(self, term: Term, axes: Sequence[Term | None]) -> str:
        """The view of `out`."""
        if term.op != "stored":
            number, is_held = self.holder(term)
            if not is_held:
                raise CannotRewrite(
                    "its stores are masked, and their box passes the buffer's end", self.line
                )
            self.written.add(number)
        return self.array(term, axes)

    def array(self, leaf: Term, axes: Sequence[Term | None], is_full: bool = False) -> str:
        """`leaf` as an array over `axes`, of size 1 along those it lacks unless `is_full`."""
        shape = tuple(extent(v) if v and (is_full or v in leaf.free) else 1 for v in axes)
        if leaf.op == "variable":
            whole = self._counter_type
            counter = f"np.arange({extent(leaf)}, dtype={dtype_name(whole)}, like={self._like})"
            if counter not in self._counters:
                self._counters[counter] = self.assign("count", counter, (extent(leaf),), whole)
            return _arranged(self._counters[counter], [leaf], axes, shape)
        if leaf.op == "stored":
            return _arranged(leaf.data, axes_of(leaf), axes, shape)
        number, is_held = self.holder(leaf)
        buffer, size = self.launch.buffers[number], leaf.dtype.itemsize
        name = self._sources[number] if leaf.op == "load" else self.parameters[number]
        dtype = "" if self._dtypes[number] == leaf.dtype else f", dtype={dtype_name(leaf.dtype)}"
        place = indices.floor(indices.minus(leaf.args[0], buffer.start), size)
        count = buffer.nbytes // size
        if any(atom.op != "variable" for atom in place.args):
            own = in_order(place.free)
            clipped = indices.least(
                indices.greatest(place, indices.number(0)), indices.number(count - 1)
            )
            positions = self.temporary("positions", dtypes.INT64, own)
            self.compute([(positions, values.typed(clipped, dtypes.INT64))], own)
            text = f"np.take(blasify.view({name}, ({count},){dtype}), {positions.data})"
            name = self.assign("gathered", text, extents(own), leaf.dtype)
            return _arranged(name, own, axes, shape)
        if not is_held:  # a mask hides what lies outside
            first, stop = max(place.low, 0), max(min(place.high + 1, count), place.low, 0)
            self.reserve((place.high - place.low) * size)
            source = f"blasify.view({name}, ({stop - first},), start={first}{dtype})"
            length = place.high + 1 - place.low
            text = f"np.zeros({length}, {dtype_name(leaf.dtype)}, like={self._like})"
            name = self.assign("padded", text, (length,), leaf.dtype)
            if stop > first:
                inner = _view(name, (stop - first,), [1], first - place.low)
                self.call("blasify.elementwise", ["lambda x: x", source, f"out={inner}"], [])
            place, dtype = indices.minus(place, place.low), ""
        weights = coefficients(place)
        return _view(
            name, shape, [weights.get(v, 0) if v else 0 for v in axes], indices.offset(place), dtype
        )

    def function_of(
        self,
        roots: Sequence[Term],
        leaves: dict[Term, str],
        given: Sequence[str],
        lines: list[str],
        axis: str = "",
        may_flush: bool = True,
    ) -> str:
        """A function of `given` that computes `roots`: a lambda, or one defined in `lines`."""
        leaves = leaves | {x: self.scalar(x) for x in leaves_of(roots) if x.op == "scalar"}
        speller = Speller(leaves, Names([*self.names.taken, *leaves.values()]), axis)
        result = ", ".join(speller.results(roots))
        if speller.lines and speller.lines[-1].startswith(f"{result} = "):
            result = speller.lines.pop().removeprefix(f"{result} = ")
        short = f"lambda {', '.join(given)}: {result}"
        flushes = self._kernel.ftz and may_flush and _has_float32_arithmetic(roots, leaves)
        if not speller.lines and len(roots) == 1 and len(short) < 72 and len(given) < 4:
            return f"blasify.ftz({short})" if flushes else short
        lines += ["@blasify.ftz"] * flushes
        name = self.names.fresh("formula")
        body = [*speller.lines, f"return {result}"]
        lines += [f"def {name}({', '.join(given)}):", *(f"    {line}" for line in body), ""]
        return name

    def epilogue(self, root: Term, value: Term, axes: Sequence[Term], lines: list[str]) -> str:
        """A function of `value` alone that computes `root`."""
        arrays = [leaf for leaf in self.leaves([root]) if leaf is not value]
        views = [self.named(f"{self.name_of(x)}_view", self.array(x, axes), lines) for x in arrays]
        s = Names(list(self.names.taken)).fresh("s")
        leaves = {value: s, **dict(zip(arrays, views, strict=True))}
        parts = subterms([root], lambda term: term not in leaves)
        if all(
            value in found or not set(found) & set(arrays)
            for found in (leaves_of([x]) for x in parts)
        ):
            # cuBLAS keeps subnormals in its sums, and can add one more term itself.
            is_addition = [part.op for part in parts if part.op != "cast"] == ["add"]
            return self.function_of([root], leaves, [s], lines, may_flush=not is_addition)
        # Arithmetic among closed-over arrays would be a pass of their library's own.
        inner = self.function_of([root], leaves, [s, *views], lines)
        return f"lambda {s}: blasify.elementwise({', '.join([inner, s, *views])})"

    def call(self, function: str, arguments: Sequence[str], lines: list[str]) -> None:
        line = f"{function}({', '.join(arguments)})"
        spread = [f"{function}(", *(f"    {argument}," for argument in arguments), ")"]
        self.steps.append(Step(lines, [line] if len(line) <= 92 else spread))

    def compute(
        self,
        results: Sequence[tuple[Term, Term]],
        axes: Sequence[Term],
        summed: Sequence[Term] = (),
    ) -> None:
        """One call that stores each value in its target. `summed` stand for the last of `axes`."""
        targets, roots = zip(*results, strict=True)
        self.work += volume(axes)
        arrays = self.leaves(roots) or [targets[0]]  # a fill takes its shape from an operand
        outs = [self.target(x, [v if v in x.free else None for v in axes]) for x in targets]
        is_full = any(target.free != value.free for target, value in results)
        local = Names([self.scalar(x) for x in leaves_of(roots) if x.op == "scalar"])
        by_view: dict[str, str] = {}
        leaves, lines = {}, list[str]()
        for leaf in arrays:
            is_inner = not leaf.free.isdisjoint(summed)
            view = self.array(
                leaf, [*axes[: len(axes) - len(summed)], *summed] if is_inner else axes, is_full
            )
            if view not in by_view:
                by_view[view] = local.fresh(self.name_of(leaf))
            leaves[leaf] = by_view[view]
        axis = str(-1 if len(summed) == 1 else tuple(range(-len(summed), 0)))
        function = self.function_of(roots, leaves, list(by_view.values()), lines, axis)
        if len(outs) > 1 and sum(map(len, outs)) > 72:
            outs = [
                self.named(f"new_{self.name_of(x)}", out, lines)
                for x, out in zip(targets, outs, strict=True)
            ]
        out = outs[0] if len(outs) == 1 else f"({', '.join(outs)})"
        operation = "fused" if summed or len(results) > 1 else "elementwise"
        self.call(f"blasify.{operation}", [function, *by_view, f"out={out}"], lines)


def _has_float32_arithmetic(roots: Sequence[Term], leaves: dict[Term, str]) -> bool:
    return any(
        part.op != "select" and any(x.dtype == dtypes.FLOAT32 for x in (part, *part.args))
        for part in subterms(roots, lambda term: term not in leaves and bool(term.args))
    )


def _view(
    name: str, shape: tuple[int, ...], strides: list[int], start: int = 0, dtype: str = ""
) -> str:
    text = f"blasify.view({name}, {shape}"
    dense = [
        stride if size > 1 else 0 for size, stride in zip(shape, dense_strides(shape), strict=True)
    ]
    text += "" if strides == dense else f", {tuple(strides)}"
    return text + (f", start={start}" if start else "") + f"{dtype})"


def _arranged(
    name: str, own: Sequence[Term], axes: Sequence[Term | None], shape: tuple[int, ...]
) -> str:
    """A dense array over `own`, seen over `axes`."""
    if list(own) == list(axes):
        return name
    strides = dict(zip(own, dense_strides(extents(own)), strict=True))
    return _view(name, shape, [strides.get(v, 0) if v else 0 for v in axes])
