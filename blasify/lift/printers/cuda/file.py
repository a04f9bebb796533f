"""Puts a file together: its heading, the support that it uses, its functions, and its test."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

from blasify.lift.calls.model import Calls
from blasify.lift.launch.shape import Launch
from blasify.lift.printers import time_loop
from blasify.lift.printers.cuda import heading, testing
from blasify.lift.printers.cuda.function import Function
from blasify.lift.printers.cuda.host import Shared, checked
from blasify.lift.printers.cuda.interface import Interface, includes_for
from blasify.lift.printers.cuda.preconditions import must_be_apart
from blasify.lift.printers.cuda.subject import Subject
from blasify.lift.printers.cuda.syntax import dim3, filled, indented, support
from blasify.lift.printers.time_loop import When
from blasify.lift.symbolic.assumptions import GridAxis, Integer, SharedBytes, Source

ROUTES = "cublas", "fused"
_ERRORS = "OK", "PRECONDITION", "TOO_LARGE", "NO_MEMORY", "CUDA_ERROR"

# For each pass of a time loop: where it stands, and the calls and the launch of each phase.
Phases: TypeAlias = Sequence[tuple[str, Mapping[When, tuple[Calls, Launch]]]]


class Printed(NamedTuple):
    text: str
    routines: tuple[str, ...]  # those of cuBLAS and cuFFT that it calls


class _File:
    def __init__(self, subject: Subject, route: str | None) -> None:
        self._subject, self.shared = subject, Shared(route)
        self.interface = Interface(subject.space, subject.kernel.parameters, subject.original)
        self.shared.support.update(["fetch"] * self.interface.fetches)
        self.functions: list[Function] = []
        self._entries: list[str] = []

    def add_function(self, name: str, calls: Calls, launch: Launch, **options: Any) -> Function:
        parameters = self._subject.kernel.parameters
        self.functions.append(Function(name, calls, parameters, launch, self.shared, **options))
        return self.functions[-1]

    def add_entry(self, body: Sequence[str], suffix: str = "", *more: str) -> None:
        declared = [*(f"{x.type} {x.name}" for x in self.interface.declared), "cudaStream_t stream"]
        head = filled(f'extern "C" int {self._subject.name}{suffix}(', [*declared, *more], ") {")
        self._entries += ["", *head, *indented([*self.interface.prologue, *body]), "}"]

    def printed(self, opening: str, needs: Sequence[str], test: Sequence[str]) -> Printed:
        shared, space, parts = self.shared, self._subject.space, support(self.shared.support)
        errors = f"enum {{ {', '.join(f'BLASIFY_{x}' for x in _ERRORS)} }};"
        blocks = [*(own for _, own in parts), *shared.kernels, *(x.lines for x in self.functions)]
        code = [f"namespace {space} {{", errors, *self.interface.definitions]
        code += [line for block in blocks for line in ("", *block)][1:]
        code += [f"}}  // namespace {space}", *self._entries]
        includes = {*includes_for(code), *(x for own, _ in parts for x in own)}
        includes.update(["#include <cuda_runtime.h>"] * ("blas" not in shared.support))
        paragraphs = [*needs, " ".join(self.interface.notes)]
        lines = [
            *heading.lines(self._subject, shared, opening, paragraphs),
            *sorted(includes),
            *code,
        ]
        lines += ["#ifdef BLASIFY_TEST", *test, "#endif  // BLASIFY_TEST", ""]
        return Printed("\n".join(lines), tuple(shared.routines))


def of_calls(subject: Subject, calls: Calls, route: str | None) -> Printed:
    file = _File(subject, route)
    function, interface = file.add_function("run", calls, subject.launch), file.interface
    options, symbols = [x.source for x in function.preconditions.options], calls.domain.symbols

    def add_entry(given: Mapping[Source, str], doubts: Sequence[str], *signature: str) -> None:
        values = interface.values | {x: (given.get(x, "-1"), "long long") for x in options}
        test = filled("if (", doubts, f") return {subject.space}::BLASIFY_PRECONDITION;", " ||")
        call = filled(f"return {subject.space}::run(", function.called(values), ");")
        file.add_entry([*(test if doubts else ()), *call], *signature)

    if function.preconditions.has_defaults:
        add_entry({}, [])
    else:  # the launch is as it was, provided that the sizes are
        integers = (x for x in symbols if isinstance(x.source, Integer))
        doubts = [f"{interface.values[x.source][0]} != {x.example}" for x in integers]
        add_entry({x.source: str(x.example) for x in symbols}, doubts)
    has_shared = SharedBytes() in options
    if options:
        grid, shared = map(interface.names.fresh, ("grid", "shared_bytes"))
        given: dict[Source, str] = {GridAxis(n): f"{grid}.{x}" for n, x in enumerate("xyz")}
        fixed = (function.known.symbols[n] for n, _ in calls.domain.equalities)
        doubts = [f"{given[x.source]} != {x.example}" for x in fixed if x.source in given]
        more = [f"dim3 {grid}", *[f"unsigned {shared}"] * has_shared]
        add_entry(given | {SharedBytes(): shared}, doubts, "_grid", *more)

    def launch_of(other: Launch) -> list[str]:
        is_given = options and other != subject.launch
        return [dim3(other.grid), *[str(other.shared_bytes)] * has_shared] if is_given else []

    test = testing.lines(subject, interface, function.serves, function.host.conditions, launch_of)
    opening, needs = heading.opening(subject, function), heading.needs(subject, function)
    return file.printed(opening, [needs], test)


def of_time_loop(
    subject: Subject, counting: tuple[Calls, Launch], passes: Phases, route: str | None
) -> Printed:
    """Every step is first made as a trial, which tests its sizes and writes nothing. One pass may
    rely on what another leaves alone, so overlaps are tested over them all."""
    file, own = _File(subject, route), len(subject.kernel.parameters)
    values = file.interface.values
    wishes = "count", "step", "trial", "reach", "rounds"
    count, step, trial, reach, rounds = map(file.interface.names.fresh, wishes)

    def call(function: Function, now: str, last: str) -> str:
        arguments = ", ".join(function.called(values | {Integer(own, 0): (now, "long long")}, last))
        return checked(f"{subject.space}::{function.name}({arguments})")

    idle, steps = replace(counting[0], temporaries=(), calls=()), time_loop.count_of(counting[0])
    counter = file.add_function("count_steps", idle, counting[1], result=steps)
    parts: dict[str, list[str]] = {"before": [], "inside": [], "after": []}
    for place, phases in passes:
        now, lines = {"before": "0", "inside": step, "after": count}[place], parts[place]
        for number, (when, analysed) in enumerate(phases.items(), 1):
            function = file.add_function(f"pass_{len(file.functions)}", *analysed, has_trial=True)
            phase = f"{now} % {when.period}" if when.period else now
            test = f"if ({phase} == {when.first}) " * (number < len(phases))
            head = "else " * (number > 1) + test
            line = call(function, now, trial)
            lines += [f"{head}{{", f"  {line}", "}"] if head else [line]
    loop = f"for (long long {step} = 0; {step} < {count}; {step}++) {{"
    once = [*parts["before"], loop, *indented(parts["inside"]), "}", *parts["after"]]
    written = (number for x in file.functions for number in x.calls.written)
    tests = [
        f"{subject.space}::overlaps({', '.join(f'{values[n][0]}, {reach}[{n}]' for n in pair)})"
        for pair in must_be_apart(subject.launch, subject.launch.buffers, written)
    ]
    if tests:
        file.shared.support.add("overlaps")
        once += filled("if (", tests, f") return {subject.space}::BLASIFY_PRECONDITION;", " ||")
    body = [f"long long {count} = 0, {reach}[{own}] = {{}};", call(counter, "0", count)]
    body += [f"long long* const {rounds}[] = {{{reach}, nullptr}};"]
    body += [f"for (long long* {trial} : {rounds}) {{", *indented(once), "}"]
    file.add_entry([*body, f"return {subject.space}::BLASIFY_OK;"])

    def serves(other: Launch) -> bool:
        """Each function is asked at the step at which it was analysed."""
        return all(
            x.serves(x.launch._replace(arguments=(*other.arguments, *x.launch.arguments[own:])))
            for x in file.functions
        )

    opening = (
        f"{subject.name} replaces {subject.kernel.name}, on arrays in the GPU's memory. Its time "
        "loop stays a loop, and each pass is a function below."
    )
    needs = [f"{x.name}: {text}" for x in file.functions if (text := heading.needs(subject, x))]
    return file.printed(opening, needs, testing.lines(subject, file.interface, serves))
