"""Prints `Calls` as a Python module that uses only blasify's public functions."""

import inspect
import itertools
from collections.abc import Collection, Iterator, Sequence
from textwrap import indent
from typing import Any

from blasify.lift.calls import functions
from blasify.lift.calls.model import (
    Argument,
    Call,
    Calls,
    Correlate,
    Einsum,
    Fft,
    Formula,
    Iota,
    Operation,
    Pass,
    Take,
    Temporary,
    Total,
    Value,
    Window,
    outs_of,
)
from blasify.lift.launch.shape import Launch
from blasify.lift.printers.formulas import Names, Printer, dtype_name
from blasify.problems import dtypes, operators
from blasify.problems.layout import dense_strides

_WIDTH = 96  # of a line of the function's body


def _call(function: str, arguments: Sequence[str]) -> list[str]:
    line = f"{function}({', '.join(arguments)})"
    return (
        [line] if len(line) <= _WIDTH else [f"{function}(", *(f"    {x}," for x in arguments), ")"]
    )


class Module:
    def __init__(self, calls: Calls) -> None:
        self.calls, self.names = calls, Names()
        self.function = self.names.fresh(calls.name)
        self.arrays = [self.names.fresh(x.name) for x in (*calls.parameters, *calls.temporaries)]
        self.fields: dict[tuple[int, int], str] = {}  # the names of those that are used
        self.body = [line for x in enumerate(calls.temporaries) for line in self._temporary(*x)]
        self.body += [line for call in calls.calls for line in self._call(call)]

    def field(self, parameter: int, place: int) -> str:
        """Gives the name that it has once it has been converted to its type."""
        value = self.calls.parameters[parameter]
        assert isinstance(value, Value)
        if (parameter, place) not in self.fields:
            own, is_struct = self.arrays[parameter], len(value.fields) > 1
            name = self.names.fresh(value.fields[place].name) if is_struct else own
            self.fields[parameter, place] = name
        return self.fields[parameter, place]

    def field_value(self, parameter: int, place: int) -> str:
        name, value = self.arrays[parameter], self.calls.parameters[parameter]
        assert isinstance(value, Value)
        dtype, offset = dtype_name(value.fields[place].dtype), value.fields[place].offset_bytes
        if len(value.fields) == 1:
            return f"{dtype}({name})"
        return f"np.frombuffer(np.asarray({name}).tobytes(), {dtype}, 1, {offset})[0]"

    def text(self, heading: str, guards: Sequence[str]) -> str:
        calls = self.calls
        scalars = [f"{name} = {self.field_value(*at)}" for at, name in self.fields.items()]
        body = indent("\n".join([*guards, *scalars, *self.body] or ["pass"]), "    ")
        formulas = [
            getattr(x, "formula", None) or getattr(x, "epilogue", None) for x in calls.calls
        ]
        nodes = [node for formula in formulas if formula for node in formula.nodes]
        used = {x.operator for x in nodes if isinstance(x, Operation)}
        own = [f"{inspect.getsource(f)}\n" for name, f in functions.OWN.items() if name in used]
        values = [f for p in calls.parameters if isinstance(p, Value) for f in p.fields]
        typed = [*nodes, *values, *calls.temporaries, *(x for c in calls.calls for x in outs_of(c))]
        imports = ["from typing import Any", ""] * bool(own)
        imports += ["import ml_dtypes"] * any(x.dtype == dtypes.BFLOAT16 for x in typed)
        imports += [
            "import numpy as np",
            *["import scipy.special"] * bool(used & operators.SPECIAL),
        ]
        definition = f"def {self.function}({', '.join(self.arrays[: len(calls.parameters)])}):"
        parts = [f'"""{heading}"""', "", *imports, "", "import blasify", "", "", *own, definition]
        return "\n".join([*parts, body, ""])

    def _temporary(self, number: int, array: Temporary) -> list[str]:
        name, like = self.arrays[len(self.calls.parameters) + number], self.calls.written[0]
        layout = [str(array.shape), dtype_name(array.dtype), f"like={self.arrays[like]}"]
        return _call(f"{name} = np.empty", layout)

    def _array(self, leaf: Window | Iota) -> str:
        dense = zip(leaf.shape, leaf.strides, dense_strides(leaf.shape), strict=True)
        is_dense = all(size == 1 or stride == wanted for size, stride, wanted in dense)
        layout = [str(leaf.shape), *[str(leaf.strides)] * (not is_dense)]
        if isinstance(leaf, Iota):
            return f"blasify.iota({', '.join(layout)}, dtype={dtype_name(leaf.dtype)})"
        name, array = (
            self.arrays[leaf.array],
            (*self.calls.parameters, *self.calls.temporaries)[leaf.array],
        )
        assert not isinstance(array, Value)
        layout += [f"start={leaf.start}"] * bool(leaf.start)
        layout += [f"dtype={dtype_name(leaf.dtype)}"] * (array.dtype != leaf.dtype)
        layout += ["padded=True"] * leaf.is_padded
        is_whole = len(layout) == 1 and isinstance(array, Temporary) and array.shape == leaf.shape
        return name if is_whole else f"blasify.view({name}, {', '.join(layout)})"

    def _name_of(self, leaf: Window | Iota) -> str:
        return "index" if isinstance(leaf, Iota) else self.arrays[leaf.array]

    def _named(self, wish: str, view: str, lines: list[str]) -> str:
        if view.isidentifier():
            return view
        lines.append(f"{(name := self.names.fresh(wish))} = {view}")
        return name

    def _scalars(self, formula: Formula) -> dict[int, str]:
        nodes = enumerate(formula.nodes)
        return {at: self.field(x.parameter, x.field) for at, x in nodes if isinstance(x, Argument)}

    def _function(
        self,
        formula: Formula,
        leaves: dict[int, str],
        given: Sequence[str],
        lines: list[str],
        reduced: int = 0,
    ) -> str:
        """Gives a function of `given`: a lambda, or one that it defines in `lines`."""
        leaves = leaves | self._scalars(formula)
        printer = Printer(formula, leaves, Names([*self.names.taken, *leaves.values()]), reduced)
        steps, result = printer.lines, ", ".join(printer.results)
        if steps and steps[-1].startswith(f"{result} = "):
            result = steps.pop().removeprefix(f"{result} = ")
        short = f"lambda {', '.join(given)}: {result}"
        if not steps and len(formula.results) == 1 and len(short) < 72 and len(given) < 4:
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
                views[at] = self._named(f"{self._name_of(node)}_view", self._array(node), lines)
            has_sum |= {at} if isinstance(node, Total) or inputs & has_sum else set()
            has_array |= {at} if inputs & {*views, *has_array} else set()
        self._scalars(formula)
        s = Names(self.names.taken).fresh("s")
        leaves = {min(has_sum): s, **views}
        if has_array <= has_sum.union(views):
            return self._function(formula, leaves, [s], lines)
        # Arithmetic among closed-over arrays would be a pass of their library's own.
        inner = self._function(formula, leaves, list(leaves.values()), lines)
        return f"lambda {s}: blasify.elementwise({', '.join([inner, *leaves.values()])})"

    def _pass(self, call: Pass) -> list[str]:
        arrays = {at: x for at, x in enumerate(call.formula.nodes) if isinstance(x, Window | Iota)}
        local, lines = Names(self._scalars(call.formula).values()), list[str]()
        leaves = {at: local.fresh(self._name_of(x)) for at, x in arrays.items()}
        function = self._function(call.formula, leaves, [*leaves.values()], lines, call.reduced)
        outs = [self._array(out) for out in call.outs]
        if len(outs) > 1 and sum(map(len, outs)) > 72:
            wishes = (f"new_{self._name_of(out)}" for out in call.outs)
            outs = [self._named(*x, lines) for x in zip(wishes, outs, strict=True)]
        out = outs[0] if len(outs) == 1 else f"({', '.join(outs)})"
        operation = "blasify.fused" if call.reduced or len(outs) > 1 else "blasify.elementwise"
        return lines + _call(
            operation, [function, *map(self._array, arrays.values()), f"out={out}"]
        )

    def _call(self, call: Call) -> list[str]:
        if isinstance(call, Pass):
            return self._pass(call)
        out, lines = self._array(call.out), list[str]()
        match call:
            case Einsum():
                arguments = [f'"{call.subscripts}"', *map(self._array, call.factors)]
                if call.epilogue is not None:
                    arguments.append(f"epilogue={self._epilogue(call.epilogue, lines)}")
                return lines + _call("blasify.einsum", [*arguments, f"out={out}"])
            case Correlate():
                arguments = [*map(self._array, (call.signal, call.taps)), 'mode="valid"']
                return _call(
                    "blasify.pulse_compress", [*arguments, "epilogue=np.real", f"out={out}"]
                )
            case Fft():
                return _call(
                    f"{out}[...] = np.fft.fft", [self._array(call.signal), str(call.out.shape[-1])]
                )
            case Take():
                return _call(
                    "np.take", [*map(self._array, (call.source, call.positions)), f"out={out}"]
                )


def module(
    calls: Calls, launch: Launch, given: Sequence[Any], may_be_longer: Collection[int]
) -> str:
    """Gives the module, which checks that its arguments are like `given`."""
    printed, guards = Module(calls), []
    if conditions := list(_conditions(printed, launch, given, may_be_longer)):
        guards = ["if not (", f"    {conditions[0]}", *(f"    and {x}" for x in conditions[1:])]
        message = f"{printed.function} holds only for the sizes above; rewrite the kernel for these"
        guards += ["):", f'    raise ValueError("{message}")']
    idle = "" if calls.calls else " It writes nothing."
    heading = f"{printed.function}, as launched with grid {launch.grid} and block {launch.block}."
    return printed.text(heading + idle, guards)


def _conditions(
    printed: Module, launch: Launch, given: Sequence[Any], may_be_longer: Collection[int]
) -> Iterator[str]:
    names, buffers, calls = printed.arrays, launch.buffers, printed.calls
    for number, (name, fixed) in enumerate(zip(names, launch.arguments, strict=False)):
        if number in buffers:
            size, dtype = given[number].size, given[number].dtype.name
            relation = ">=" if number in may_be_longer else "=="
            yield f"{name} is not None and {name}.size {relation} {size}"
            yield f'{name}.dtype.name == "{dtype}" and {name}.dtype.isnative'
        elif fixed is None:
            yield f"{name} is None"
        else:
            if len(fixed) > 1:
                yield f"np.asarray({name}).nbytes == {given[number].nbytes}"
            for place, value in enumerate(fixed):
                if value is not None:
                    field = name if len(fixed) == 1 else printed.field_value(number, place)
                    yield f"{field} == {value}"
    written = {buffers[number].group for number in calls.written}
    for first, second in itertools.combinations(sorted(buffers, key=lambda n: buffers[n].start), 2):
        a, b = buffers[first], buffers[second]
        if a.group != b.group and written & {a.group, b.group}:
            yield f"not np.may_share_memory({names[first]}, {names[second]})"
        elif a.group == b.group and (gap := b.start - a.start) < a.nbytes and b.nbytes:
            places = (names[first], gap), (names[second], 0)
            ends = (f"blasify.view({x}, (), start={at}, dtype=np.uint8)" for x, at in places)
            yield f"np.may_share_memory({', '.join(ends)})"
