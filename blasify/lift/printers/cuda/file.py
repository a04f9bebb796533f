"""Puts a file together: its heading, the support that it uses, its functions, and its test."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from blasify.lift import ir
from blasify.lift.calls.model import Calls
from blasify.lift.frontends.cuda.standalone import Standalone
from blasify.lift.launch.shape import Launch
from blasify.lift.printers import time_loop
from blasify.lift.printers.cuda import testing
from blasify.lift.printers.cuda.function import Function
from blasify.lift.printers.cuda.host import Shared, checked
from blasify.lift.printers.cuda.interface import Interface, includes_for
from blasify.lift.printers.cuda.syntax import c_type, comment, filled, identifier, indented, support
from blasify.lift.printers.cuda.testing import Sample, dim3, title_of
from blasify.lift.printers.time_loop import When
from blasify.lift.symbolic.assumptions import GridAxis, Integer, SharedBytes, Source
from blasify.lift.symbolic.sizes import Size
from blasify.problems import dtypes

ROUTES = "cublas", "fused"
_ERRORS = "OK", "PRECONDITION", "TOO_LARGE", "NO_MEMORY", "CUDA_ERROR"
_MOST_FORMULA_LINES = 16
_ROUNDING = "the order of a sum, and where a multiply and an add round once"

# It is given a test of whether the file serves a launch, and the libraries' conditions. It
# gives the launches to test at.
Sampler: TypeAlias = Callable[[Callable[[Launch], bool], Sequence[Size]], Sequence[Sample]]
Phases: TypeAlias = Sequence[tuple[str, Mapping[When, tuple[Calls, Launch]]]]


class Subject(NamedTuple):
    """What is printed, apart from its calls."""

    kernel: ir.Kernel
    launch: Launch  # the one that was analysed
    original: Standalone | None
    sampler: Sampler
    hazards: Sequence[str]
    formula: str
    verdict: str = ""  # that there is nothing to gain, if that is so


class Printed(NamedTuple):
    text: str
    routines: tuple[str, ...]  # those of cuBLAS and cuFFT that it calls


class _File:
    def __init__(self, subject: Subject, route: str | None) -> None:
        self.subject, self.shared = subject, Shared(route)
        stem = identifier(subject.kernel.name)
        self.name, self.space = f"{stem}_blasify", f"blasify_{stem}"
        self.interface = Interface(self.space, subject.kernel.parameters, subject.original)
        self.shared.support.update(["fetch"] * self.interface.fetches)

    def entry(self, body: Sequence[str], suffix: str = "", more: Sequence[str] = ()) -> list[str]:
        declared = [*(f"{x.type} {x.name}" for x in self.interface.declared), "cudaStream_t stream"]
        head = filled(f'extern "C" int {self.name}{suffix}(', [*declared, *more], ") {")
        return [*head, *indented([*self.interface.prologue, *body]), "}"]

    def needs(self, function: Function) -> str:
        preconditions, host, lengths = function.preconditions, function.host, []
        for number, text in preconditions.lengths.items():
            dtype = function.launch.buffers[number].dtype
            unit = (
                c_type(dtype) if dtype.name in dtypes.SUPPORTED else f"{dtype.itemsize}-byte item"
            )
            text = text.replace("std::max<long long>({", "max(").replace("})", ")")
            lengths += [f"{unit} {host.arrays[number]}[{text}]"] * (
                text != "0" and number < len(self.subject.kernel.parameters)
            )
        tests = re.sub(r"\(1LL << (\d+)\)", r"2^\1", ", ".join(preconditions.tests))
        tests = f"It tests that {tests}. " * bool(tests)
        apart = "; what it writes overlaps no other" * ("overlaps" in self.shared.support)
        return tests + f"The arrays must hold {', '.join(lengths)}{apart}." * bool(lengths)

    def printed(
        self,
        opening: str,
        needs: str,
        functions: Sequence[Function],
        entries: Sequence[str],
        test: Sequence[str],
    ) -> Printed:
        parts = support(self.shared.support)
        blocks = [
            [
                f"enum {{ {', '.join(f'BLASIFY_{x}' for x in _ERRORS)} }};",
                *self.interface.definitions,
            ],
            *(lines for _, lines in parts),
            *self.shared.kernels,
            *(x.lines for x in functions),
        ]
        inside = [line for block in blocks for line in ("", *block)][1:]
        code = [
            f"namespace {self.space} {{",
            *inside,
            f"}}  // namespace {self.space}",
            "",
            *entries,
        ]
        includes = {*includes_for("\n".join(code)), *(x for own, _ in parts for x in own)}
        includes |= set() if "blas" in self.shared.support else {"#include <cuda_runtime.h>"}
        test = [test[0], *sorted({*includes_for("\n".join(test))} - includes - {*test}), *test[1:]]
        lines = [*self._heading(opening, needs), *sorted(includes), *code, *test]
        return Printed("\n".join([*lines, ""]), tuple(self.shared.routines))

    def _heading(self, opening: str, needs: str) -> Iterator[str]:
        subject, shared = self.subject, self.shared
        yield from comment(subject.verdict) if subject.verdict else ()
        sizes = title_of(subject.kernel.parameters, subject.launch)
        yield from comment(
            f"{opening} {f'At {sizes}:' if sizes else 'It computes:'}"
            if subject.formula
            else opening
        )
        formula = subject.formula.splitlines()
        for line in formula[:_MOST_FORMULA_LINES]:
            yield from comment(f"  {line[:400]}", " " * 8)
        yield from comment("  and so on") if formula[_MOST_FORMULA_LINES:] else ()
        yield from (
            x
            for text in (needs, " ".join(self.interface.notes), *shared.hints)
            if text
            for x in comment(text)
        )
        hazards = dict.fromkeys(re.sub(r"^.*?line \d+: ", "", x) for x in subject.hazards)
        yield from comment(
            f"It returns 0 or an error, which comes before any write unless it is {_ERRORS[-1]}. "
            f"What may differ: {'; '.join([_ROUNDING, *shared.notes, *hazards])}."
        )
        flags = " ".join(["nvcc -std=c++17", *(subject.original.flags if subject.original else ())])
        libraries = "".join(f" -lcu{x}" for x in ("blas", "fft") if x in shared.support)
        yield from comment(
            f"Build: {flags} -c {self.name}.cu{f', and link with{libraries}' * bool(libraries)}"
        )
        if subject.original:
            yield from comment(
                f"Test:  {flags} -DBLASIFY_TEST {self.name}.cu{libraries} && ./a.out"
            )

    def test(self, samples: Sequence[Sample], with_launch: Sequence[Sequence[str]]) -> list[str]:
        subject = self.subject
        return testing.lines(
            self.name,
            self.space,
            subject.kernel.parameters,
            self.interface,
            subject.original,
            samples,
            with_launch,
        )


def _opening(file: _File, function: Function) -> str:
    subject, preconditions = file.subject, function.preconditions
    launch, sizes = subject.launch, "for any sizes that pass its tests"
    if preconditions.is_one_size:
        sizes = "for one size only" + ", and refuses others" * bool(function.host.integers)
    if not preconditions.has_defaults:
        sizes = "at these sizes"
    if not subject.kernel.is_global:
        return (
            f"{file.name} replaces {subject.kernel.name}, on arrays in the GPU's memory, {sizes}."
        )
    covered = {x.source for x in preconditions.kept.covering}
    own = [
        preconditions.chosen.get(GridAxis(axis), "..." if GridAxis(axis) in covered else str(n))
        for axis, n in enumerate(launch.grid)
    ]
    while own[1:] and own[-1] == "1":
        own.pop()
    grid = f"dim3({', '.join(own)})".replace("std::max<long long>", "max")
    grid = "grid" if set(own) == {"..."} else grid
    text = f"{file.name} replaces {subject.kernel.name}<<<{grid}, {dim3(launch.block)}>>>"
    text += f"{', where the grid covers its guards' * ('...' in own)}, {sizes}."
    if preconditions.options:
        text += f" The launch itself sets an extent, so for any other launch call {file.name}_grid."
    return text


def of_calls(subject: Subject, calls: Calls, route: str | None) -> Printed:
    file = _File(subject, route)
    function = Function("run", calls, subject.kernel.parameters, subject.launch, file.shared)
    options, names = [x.source for x in function.preconditions.options], file.interface.names

    def entry(
        given: Mapping[Source, str], doubts: Sequence[str], suffix: str = "", *more: str
    ) -> list[str]:
        values = file.interface.values | {x: (given.get(x, "-1"), "long long") for x in options}
        test = filled("if (", doubts, f") return {file.space}::BLASIFY_PRECONDITION;", " ||")
        call = filled(f"return {file.space}::run(", function.called(values), ");")
        return file.entry([*(test if doubts else ()), *call], suffix, more)

    symbols, has_shared = calls.domain.symbols, SharedBytes() in options
    if function.preconditions.has_defaults:
        entries = entry({}, [])
    else:  # the launch is as it was, provided that the sizes are
        integers = (x for x in symbols if isinstance(x.source, Integer))
        doubts = [f"{file.interface.values[x.source][0]} != {x.example}" for x in integers]
        entries = entry({x.source: str(x.example) for x in symbols}, doubts)
    if options:
        grid, shared = names.fresh("grid"), names.fresh("shared_bytes")
        given: dict[Source, str] = {GridAxis(n): f"{grid}.{x}" for n, x in enumerate("xyz")}
        fixed = (function.known.symbols[n] for n, _ in calls.domain.equalities)
        doubts = [f"{given[x.source]} != {x.example}" for x in fixed if x.source in given]
        more = [f"dim3 {grid}", *[f"unsigned {shared}"] * has_shared]
        entries += ["", *entry(given | {SharedBytes(): shared}, doubts, "_grid", *more)]
    samples = subject.sampler(function.serves, function.host.conditions) if subject.original else []
    with_launch = [
        [dim3(x.launch.grid), *[str(x.launch.shared_bytes)] * has_shared] if options and n else []
        for n, x in enumerate(samples)
    ]
    test = file.test(samples, with_launch)
    return file.printed(_opening(file, function), file.needs(function), [function], entries, test)


def of_time_loop(
    subject: Subject, counting: tuple[Calls, Launch], passes: Phases, route: str | None
) -> Printed:
    """Every step is first made as a trial, which tests its sizes and writes nothing."""
    file, parameters = _File(subject, route), subject.kernel.parameters
    count, step, is_trial = map(file.interface.names.fresh, ("count", "step", "is_trial"))
    calls, launch = counting
    idle = Calls(calls.name, calls.parameters, (), (), calls.block, calls.domain)
    functions = [
        Function(
            "count_steps", idle, parameters, launch, file.shared, result=time_loop.count_of(calls)
        )
    ]
    parts: dict[str, list[str]] = {"before": [], "inside": [], "after": []}

    def call(function: Function, now: str, last: str) -> str:
        values = file.interface.values | {Integer(len(parameters), 0): (now, "long long")}
        return checked(f"{file.space}::{function.name}({', '.join(function.called(values, last))})")

    for place, phases in passes:
        now = {"before": "0", "inside": step, "after": count}[place]
        for number, (when, (calls, launch)) in enumerate(phases.items()):
            functions.append(
                Function(f"pass_{len(functions)}", calls, parameters, launch, file.shared, True)
            )
            line = call(functions[-1], now, is_trial)
            test = f"if ({f'{now} % {when.period}' if when.period else now} == {when.first}) " * (
                number + 1 < len(phases)
            )
            parts[place] += (
                [line]
                if len(phases) == 1
                else [f"{'else ' * bool(number)}{test}{{", f"  {line}", "}"]
            )
    loop = [
        f"for (long long {step} = 0; {step} < {count}; {step}++) {{",
        *indented(parts["inside"]),
        "}",
    ]
    body = [
        f"long long {count} = 0;",
        call(functions[0], "0", count),
        f"for (int {is_trial} = 1; {is_trial} >= 0; {is_trial}--) {{",
        *indented([*parts["before"], *loop, *parts["after"]]),
        "}",
        f"return {file.space}::BLASIFY_OK;",
    ]

    def serves(other: Launch) -> bool:
        """Each function is asked at the step at which it was analysed."""
        return all(
            x.serves(
                x.launch._replace(
                    arguments=(*other.arguments, *x.launch.arguments[len(parameters) :])
                )
            )
            for x in functions
        )

    samples = subject.sampler(serves, ()) if subject.original else []
    opening = (
        f"{file.name} replaces {subject.kernel.name}, on arrays in the GPU's memory. Its time loop "
        "stays a loop, and each pass is a function below."
    )
    needs = " ".join(f"{x.name}: {text}" for x in functions if (text := file.needs(x)))
    return file.printed(
        opening, needs, functions, file.entry(body), file.test(samples, [[]] * len(samples))
    )
