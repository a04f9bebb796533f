"""Prints `Calls` as a Python function that uses only blasify's public functions."""

import inspect
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from textwrap import indent
from typing import Any

import numpy as np

from blasify.lift.calls import domains, functions
from blasify.lift.calls.model import (
    Argument,
    Array,
    Call,
    Calls,
    Correlate,
    Einsum,
    Fft,
    Filter,
    Formula,
    Iota,
    Number,
    Operation,
    Pass,
    Solve,
    Take,
    Temporary,
    Total,
    Value,
    Window,
    dense_strides,
    outs_of,
)
from blasify.lift.printers.formulas import Names, Printer, dtype_name
from blasify.lift.printers.sizes import SizePrinter
from blasify.lift.symbolic.assumptions import (
    Assumptions,
    GridAxis,
    Integer,
    Length,
    Quotient,
    Source,
)
from blasify.problems import dtypes, operators

_WIDTH = 96  # of a line of the function's body


def _call(function: str, arguments: Sequence[str]) -> list[str]:
    line = f"{function}({', '.join(arguments)})"
    return (
        [line] if len(line) <= _WIDTH else [f"{function}(", *(f"    {x}," for x in arguments), ")"]
    )


def reach(x: Any) -> Any:
    """Counts the elements from the first of a pitched array to its last."""
    return int(np.dot(np.subtract(x.shape, 1), x.strides)) // x.itemsize + 1


class Function:
    """`pitched` are the parameters whose arrays have gaps."""

    def __init__(self, calls: Calls, pitched: Collection[int] = ()) -> None:
        self.calls, self.names, self._pitched = calls, Names(), pitched
        self.known = Assumptions(calls.domain.symbols)
        self.size = SizePrinter(self.known.symbols, self.symbol_name, calls.domain.equalities)
        self._symbols: dict[Source, str] = {}  # the names of those that are used
        self.name, *self.arrays = self.names.declared([x.name for x in (calls, *calls.parameters)])
        self.arrays += [self.names.fresh(x.name) for x in calls.temporaries]
        self.fields: dict[tuple[int, int], str] = {}  # the names of those that are used
        self.body = [line for x in enumerate(calls.temporaries) for line in self._temporary(*x)]
        self.body += [line for call in calls.calls for line in self._call(call)]

    def symbol_name(self, source: Source) -> str:
        if isinstance(source, Length):
            name = self.arrays[source.parameter]
            is_pitched = source.parameter in self._pitched
            return f"{self.names.outer('reach')}({name})" if is_pitched else f"{name}.size"
        if source not in self._symbols:
            if isinstance(source, Integer):
                self._symbols[source] = self._field_name(source.parameter, source.field)
            else:
                wish = (
                    f"grid_{'xyz'[source.axis]}" if isinstance(source, GridAxis) else "shared_mem"
                )
                self._symbols[source] = self.names.fresh(wish)
        return self._symbols[source]

    def integers(self, but: Collection[int] = ()) -> list[str]:
        """Gives the lines that make its sizes Python's integers, which do not overflow. The
        parameters in `but` are so already."""
        sources = [x.source for x in self.calls.domain.symbols if x.source in self._symbols]
        lines, plain = [], []
        for source in (x for x in sources if isinstance(x, Integer) and x.parameter not in but):
            name = self._symbols[source]
            if self._is_index(source):
                plain.append(name)
            else:
                lines.append(f"{name} = {self.field_value(source.parameter, source.field)}.item()")
        names = ", ".join(plain)
        each = self.names.outer("map")
        value = (
            f"{each}(operator.index, ({names}))" if len(plain) > 1 else f"operator.index({names})"
        )
        return [f"{names} = {value}"] * bool(plain) + lines

    def _is_index(self, source: Source) -> bool:
        """Whether it is a whole parameter that `operator.index` takes, as no NumPy bool is."""
        value = self.calls.parameters[source.parameter] if isinstance(source, Integer) else None
        if not isinstance(value, Value) or len(value.fields) > 1:
            return False
        return value.fields[0].dtype.kind in "iu" and value.fields[0].name == value.name

    def _field_name(self, parameter: int, place: int) -> str:
        value = self.calls.parameters[parameter]
        assert isinstance(value, Value)
        is_struct = len(value.fields) > 1
        return self.names.fresh(value.fields[place].name) if is_struct else self.arrays[parameter]

    def field(self, parameter: int, place: int) -> str:
        """Gives the name that it has once it has been converted to its type."""
        if (parameter, place) not in self.fields:
            self.fields[parameter, place] = self._field_name(parameter, place)
        return self.fields[parameter, place]

    def field_value(self, parameter: int, place: int) -> str:
        name, value = self.arrays[parameter], self.calls.parameters[parameter]
        assert isinstance(value, Value)
        dtype, offset = dtype_name(value.fields[place].dtype), value.fields[place].offset_bytes
        if len(value.fields) == 1:
            return f"{dtype}({name})"
        return f"np.frombuffer(np.asarray({name}).tobytes(), {dtype}, 1, {offset})[0]"

    def module(
        self, heading: str, declared: Sequence[str], guards: Sequence[str], helpers: Sequence[str]
    ) -> str:
        calls = self.calls
        scalars = [f"{name} = {self.field_value(*at)}" for at, name in self.fields.items()]
        body = indent("\n".join([*guards, *scalars, *self.body] or ["pass"]), "    ")
        formulas = [
            getattr(x, "formula", None) or getattr(x, "epilogue", None) for x in calls.calls
        ]
        nodes = [node for formula in formulas if formula for node in formula.nodes]
        used = {x.operator for x in nodes if isinstance(x, Operation)}
        own = [inspect.getsource(f) for name, f in functions.OWN.items() if name in used]
        own += [*[inspect.getsource(reach)] * bool(self._pitched), *helpers]
        values = [f for p in calls.parameters if isinstance(p, Value) for f in p.fields]
        typed = [
            *nodes,
            *values,
            *calls.temporaries,
            *(x for x in calls.parameters if isinstance(x, Array)),
            *(x for c in calls.calls for x in outs_of(c)),
        ]
        has_sizes = any("operator.index" in line for line in guards)
        imports = ["import operator"] * has_sizes + ["from typing import Any"] * bool(own)
        imports += [""] * bool(imports)
        imports += ["import ml_dtypes"] * any(x.dtype == dtypes.BFLOAT16 for x in typed)
        imports += [
            "import numpy as np",
            *["import scipy.special"] * bool(used & operators.SPECIAL),
        ]
        aliases = [f"{new} = {old}" for old, new in self.names.aliases.items() if f"{new}(" in body]
        own = [f"{part}\n" for part in ([*own, "\n".join(aliases) + "\n"] if aliases else own)]
        definition = f"def {self.name}({', '.join(declared)}):"
        parts = [f'"""{heading}"""', "", *imports, "", "import blasify", "", "", *own, definition]
        return "\n".join([*parts, body, ""])

    def _temporary(self, number: int, array: Temporary) -> list[str]:
        name, like = self.arrays[len(self.calls.parameters) + number], [*self.calls.written, 0][0]
        layout = [
            self.size.shape(array.shape),
            dtype_name(array.dtype),
            f"like={self.arrays[like]}",
        ]
        return _call(f"{name} = np.empty", layout)

    def _array(self, leaf: Window | Iota) -> str:
        if dtypes.is_conjugated(leaf.dtype):
            return (
                f"blasify.conj({self._array(replace(leaf, dtype=dtypes.conjugated(leaf.dtype)))})"
            )
        dense = zip(leaf.shape, leaf.strides, dense_strides(leaf.shape), strict=True)
        is_dense = all(size == 1 or stride == wanted for size, stride, wanted in dense)
        layout = [self.size.shape(leaf.shape), *[self.size.shape(leaf.strides)] * (not is_dense)]
        if isinstance(leaf, Iota):
            return f"blasify.iota({', '.join(layout)}, dtype={dtype_name(leaf.dtype)})"
        name, array = (
            self.arrays[leaf.array],
            (*self.calls.parameters, *self.calls.temporaries)[leaf.array],
        )
        assert not isinstance(array, Value)
        layout += [f"start={self.size(leaf.start)}"] * bool(leaf.start)
        layout += [f"dtype={dtype_name(leaf.dtype)}"] * (array.dtype != leaf.dtype)
        layout += ["padded=True"] * leaf.is_padded
        is_whole = len(layout) == 1 and isinstance(array, Temporary) and array.shape == leaf.shape
        return name if is_whole else f"blasify.view({name}, {', '.join(layout)})"

    def _name_of(self, leaf: Window | Iota) -> str:
        return "index" if isinstance(leaf, Iota) else self.arrays[leaf.array]

    def _name(self, wish: str, view: str, lines: list[str]) -> str:
        if view.isidentifier():
            return view
        lines.append(f"{(name := self.names.fresh(wish))} = {view}")
        return name

    def _scalars(self, formula: Formula) -> dict[int, str]:
        nodes = enumerate(formula.nodes)
        return {at: self.field(x.parameter, x.field) for at, x in nodes if isinstance(x, Argument)}

    def _sizes(self, formula: Formula) -> list[str]:
        """Gives the names that its numbers use, which no parameter of its function may hide."""
        numbers = tuple(x.value for x in formula.nodes if isinstance(x, Number))
        sources = [
            self.known.symbols[n].source
            for n in sorted(self.known.closure(*domains.sizes_in(numbers)))
        ]
        return [
            self.arrays[x.parameter] if isinstance(x, Length) else self.symbol_name(x)
            for x in sources
            if not isinstance(x, Quotient)
        ]

    def _function(
        self,
        formula: Formula,
        leaves: dict[int, str],
        given: Sequence[str],
        lines: list[str],
        reduced: int = 0,
        longest: int = 72,
    ) -> str:
        """Gives a function of `given`: a lambda, or one that it defines in `lines`."""
        leaves = leaves | self._scalars(formula)
        names = Names([*self.names.taken, *leaves.values()], self.names.aliases)
        printer = Printer(formula, leaves, names, self.size, reduced)
        steps, result = printer.lines, ", ".join(printer.results)
        if steps and steps[-1].startswith(f"{result} = "):
            result = steps.pop().removeprefix(f"{result} = ")
        short = f"lambda {', '.join(given)}: {result}"
        if not steps and len(formula.results) == 1 and len(short) < longest and len(given) < 4:
            return f"blasify.ftz({short})" if formula.flushes else short
        name = self.names.fresh("formula")
        lines += ["", *["@blasify.ftz"] * formula.flushes, f"def {name}({', '.join(given)}):"]
        lines += [*(f"    {line}" for line in [*steps, f"return {result}"]), ""]
        return name

    def _epilogue(self, formula: Formula, lines: list[str]) -> str:
        """Gives a function of the sum alone."""
        views, has_sum, has_array = dict[int, str](), set[int](), set[int]()
        for at, node in enumerate(formula.nodes):
            inputs = {at, *(node.arguments if isinstance(node, Operation) else ())}
            if isinstance(node, Window | Iota):
                views[at] = self._name(f"{self._name_of(node)}_view", self._array(node), lines)
            has_sum |= {at} if isinstance(node, Total) or inputs & has_sum else set()
            has_array |= {at} if inputs & {*views, *has_array} else set()
        s = Names(
            [*self._scalars(formula).values(), *self._sizes(formula), *self.names.taken]
        ).fresh("s")
        leaves = {min(has_sum): s, **views}
        if has_array <= has_sum.union(views):
            return self._function(formula, leaves, [s], lines)
        # Arithmetic among closed-over arrays would be a pass of their library's own.
        inner = self._function(formula, leaves, list(leaves.values()), lines, longest=0)
        return f"lambda {s}: blasify.elementwise({', '.join([inner, *leaves.values()])})"

    def _pass(self, call: Pass) -> list[str]:
        arrays = {at: x for at, x in enumerate(call.formula.nodes) if isinstance(x, Window | Iota)}
        captured = [*self._scalars(call.formula).values(), *self._sizes(call.formula)]
        local, lines = Names(captured, self.names.aliases), list[str]()
        leaves = {at: local.fresh(self._name_of(x)) for at, x in arrays.items()}
        function = self._function(call.formula, leaves, [*leaves.values()], lines, call.reduced)
        outs = [self._array(out) for out in call.outs]
        if len(outs) > 1 and sum(map(len, outs)) > 72:
            wishes = (f"new_{self._name_of(out)}" for out in call.outs)
            outs = [self._name(*x, lines) for x in zip(wishes, outs, strict=True)]
        out = outs[0] if len(outs) == 1 else f"({', '.join(outs)})"
        arguments = [function, *map(self._array, arrays.values()), f"out={out}"]
        return lines + _call(f"blasify.{call.operation}", arguments)

    def _call(self, call: Call) -> list[str]:
        if isinstance(call, Pass):
            return self._pass(call)
        out, lines = f"out={self._array(call.out)}", list[str]()
        arguments = [*self._arguments(call)]
        if epilogue := getattr(call, "epilogue", None):
            arguments.append(f"epilogue={self._epilogue(epilogue, lines)}")
        module = "np" if isinstance(call, Take) else "blasify"
        return lines + _call(f"{module}.{call.operation}", [*arguments, out])

    def _arguments(self, call: Call) -> Iterator[str]:
        """Gives all but the epilogue and the out."""
        match call:
            case Einsum():
                yield from (f'"{call.subscripts}"', *map(self._array, call.factors))
                yield from [] if call.dtype is None else [f"dtype={dtype_name(call.dtype)}"]
            case Filter() | Correlate():
                yield from (*map(self._array, (call.signal, call.taps)), f'mode="{call.mode}"')
                yield from ['route="fused"'] * (isinstance(call, Correlate) and call.is_direct)
            case Fft():
                yield self._array(call.signal)
                lengths = call.out.shape[-call.rank :]
                if call.operation != "rfft" and lengths != call.signal.shape[-call.rank :]:
                    yield self.size.shape(lengths) if call.rank > 1 else self.size(lengths[0])
                yield from [f"axis={tuple(range(-call.rank, 0))}"] * (call.rank > 1)
                yield from ['norm="forward"'] * (call.operation == "ifft")
                yield from ["shift=True"] * call.shift
            case Solve():
                yield from map(self._array, (call.matrix, call.right))
                yield from ["lower=True"] * call.lower + ["unit_diagonal=True"] * call.unit_diagonal
            case Take():
                yield from map(self._array, (call.source, call.positions))
