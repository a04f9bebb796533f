"""Prints `Calls` as a host function: its tests, then all that may fail, and then its calls."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from blasify.lift import ir
from blasify.lift.calls.model import (
    Call,
    Calls,
    Correlate,
    Einsum,
    Fft,
    Filter,
    Pass,
    Solve,
    Take,
    Value,
)
from blasify.lift.launch.shape import Launch
from blasify.lift.printers.cuda import passes, products, systems, transforms, windows
from blasify.lift.printers.cuda.host import Host, Shared
from blasify.lift.printers.cuda.preconditions import Preconditions
from blasify.lift.printers.cuda.syntax import c_type, filled, indented
from blasify.lift.symbolic import assumptions, sizes, terms
from blasify.lift.symbolic.assumptions import Assumptions, Integer, Source
from blasify.lift.symbolic.sizes import Size


class Input(NamedTuple):
    """A parameter of the function. It is a pointer parameter's number, or else a size's source."""

    origin: int | Source
    type: str
    name: str


class Function:
    """With `has_trial` it takes one more pointer. Unless that is null, it stops before its first
    write, and raises each number there to the bytes that it needs of that parameter. `result` is a
    size that it gives back through a reference."""

    def __init__(
        self,
        name: str,
        calls: Calls,
        parameters: Sequence[ir.Parameter],
        launch: Launch,
        shared: Shared,
        has_trial: bool = False,
        result: Size | None = None,
    ) -> None:
        self.name, self.calls, self.launch = name, calls, launch
        self.known = Assumptions(calls.domain.symbols)
        with terms.scope(), assumptions.using(self.known):
            self.host = host = Host(calls, shared)
            self.preconditions = Preconditions(host, parameters, launch)
            for call in calls.calls:
                _add(host, call)
                host.end_call()
            last = ["cudaStream_t stream" if calls.calls else "cudaStream_t"]
            preparation = [*host.setup, *self._workspace()]
            if has_trial:
                last.append(f"long long* {(trial := host.names.fresh('trial'))}")
                spans = self.preconditions.spans().items()
                notes = [f"{trial}[{n}] = std::max({trial}[{n}], {x});" for n, x in spans]
                preparation += [f"if ({trial}) {{", *indented([*notes, "return BLASIFY_OK;"]), "}"]
            if result is not None:
                last.append(f"long long& {(count := host.names.fresh('count'))}")
                preparation.append(f"{count} = {host.size(result)};")
            tests = self.preconditions.lines(tests_overlaps=not has_trial)
            body = [*tests, *preparation, *host.lines, "return BLASIFY_OK;"]
        self.inputs = list(self._inputs())
        head = filled(
            f"inline int {name}(", [*(f"{x.type} {x.name}" for x in self.inputs), *last], ") {"
        )
        self.lines = [*head, *indented(body), "}"]

    def _workspace(self) -> list[str]:
        host, lines, parts = self.host, list[str](), list[str]()
        for number, array in enumerate(host.temporaries, len(host.calls.parameters)):
            if number in host.pointers:
                lines.append(f"{c_type(array.dtype)}* {host.arrays[number]} = nullptr;")
                parts.append(f"{{{host.arrays[number]}, {host.size(sizes.product(array.shape))}}}")
        if not (parts := parts + host.workspace):
            return []
        host.shared.support.add("workspace")
        name = host.names.fresh("workspace")
        taking = filled(f"if (int error = {name}.allocate({{", parts, "})) return error;")
        return [*lines, f"Workspace {name}(stream);", *taking]

    def _inputs(self) -> Iterator[Input]:
        host = self.host
        for number, parameter in enumerate(self.calls.parameters):
            if number in host.pointers:
                const = "const " * (number not in self.calls.written)
                yield Input(number, f"{const}{c_type(host.element(number))}*", host.arrays[number])
            for place in range(len(parameter.fields) if isinstance(parameter, Value) else 0):
                if (source := Integer(number, place)) in host.symbols:
                    yield Input(source, host.field_type(source), host.symbols[source])
        for symbol in self.preconditions.options:
            yield Input(symbol.source, "long long", host.symbol_name(symbol.source))

    def serves(self, launch: Launch) -> bool:
        """Whether the printed tests pass for such a launch, given its grid."""
        with terms.scope(), assumptions.using(self.known):
            return self.preconditions.hold(launch)

    def called(self, values: Mapping[int | Source, tuple[str, str]], *last: str) -> list[str]:
        """Gives its arguments. `values` has the text and the type of each input."""
        found = []
        for origin, type, _ in self.inputs:
            text, given = values[origin]
            is_cast = type.endswith("*") and given not in (type, type.removeprefix("const "))
            found.append(f"({type}){text}" if is_cast else text)
        return [*found, "stream", *last]


def _add(host: Host, call: Call) -> None:
    match call:
        case Pass():
            passes.add(host, call)
        case Einsum():
            products.add(host, call)
        case Filter() | Correlate():
            transforms.add_correlation(host, call)
        case Fft():
            transforms.add_fft(host, call)
        case Solve():
            systems.add(host, call)
        case Take(source, positions, out):
            like = replace(source, shape=positions.shape, strides=positions.strides)
            gathered = windows.Gathered(*windows.fields_of(like), positions, source.strides[0])
            passes.add(host, windows.pass_of(gathered, None, out))
