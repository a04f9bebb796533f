"""Prints a module to keep for a time loop: all the tests of its passes, and then their calls."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

from blasify.lift import ir
from blasify.lift.calls import domains
from blasify.lift.calls.model import Calls, outs_of
from blasify.lift.launch.shape import Launch
from blasify.lift.printers import module
from blasify.lift.printers.kept_sizes import KeptSizes
from blasify.lift.printers.prologue import Prologue
from blasify.lift.printers.python import Function
from blasify.lift.symbolic import assumptions, sizes, terms
from blasify.lift.symbolic.assumptions import Assumptions, Integer, Length
from blasify.lift.symbolic.sizes import Size


class When(NamedTuple):
    """The steps at which some calls are made, unless earlier ones are. A period of 0 never ends."""

    first: int
    period: int

    def holds(self, step: int) -> bool:
        return (step % self.period if self.period else step) == self.first


# For each pass: whether it is before the loop, inside it or after it, and the lines of each phase.
_Lines: TypeAlias = list[tuple[str, dict[When, list[str]]]]


def count_of(counting: Calls) -> Any:
    """Gives the number of steps, which is that of the marks that `TimeLoop.counting` stores."""
    outs = (x for call in counting.calls for x in outs_of(call))
    return sum(sizes.product(x.shape) for x in outs if x.array == len(counting.parameters) - 1)


def _last(calls: Calls) -> set[int]:
    """Gives the symbol of the last parameter, if it has one: a pass's step, or the marks."""
    sources = Integer(len(calls.parameters) - 1, 0), Length(len(calls.parameters) - 1)
    return {x.number for x in calls.domain.symbols if x.source in sources}


def uses_step(calls: Calls) -> bool:
    used = domains.sizes_in((calls.calls, calls.temporaries))
    return not _last(calls).isdisjoint(Assumptions(calls.domain.symbols).closure(*used))


def text(
    counting: Calls,
    passes: Sequence[tuple[str, dict[When, Calls]]],
    parameters: Sequence[ir.Parameter],
    launch: Launch,
    given: Sequence[Any],
    may_be_longer: Collection[int],
) -> str:
    pitched, every = (
        module.pitched(parameters, launch, given),
        [x for _, y in passes for x in y.values()],
    )
    if any(any(domains.sizes_in(x.calls)) for x in every):  # a pass with none then sets an edge
        may_be_longer = launch.buffers
    whole, tests = Function(counting, pitched), list[str]()
    prologue, step = Prologue(whole, parameters, given), whole.arrays[len(parameters)]

    def test(function: Function, may_be_longer: Collection[int]) -> list[str]:
        """Adds the tests that are made once, and gives those that each step needs."""
        with terms.scope(), assumptions.using(function.known):
            last = _last(function.calls)
            conditions = KeptSizes(function.calls, may_be_longer).conditions
            once = [x for x in conditions if last.isdisjoint(function.known.closure(x))]
            each = [x for x in conditions if x not in (*once, *map(sizes.symbol, last))]
            if function is whole:
                once = [x for x in once if _is_about_integers(function, x)]
                tests.extend(module.size_tests(function, once))
                return []
            tests.extend(module.tests_of(function, prologue, launch, once))
            return module.guard(function.name, list(module.size_tests(function, each)))

    trial, bodies = _Lines(), _Lines()
    for place, phases in passes:
        functions = {when: Function(calls, pitched) for when, calls in phases.items()}
        trial.append((place, {when: test(x, may_be_longer) for when, x in functions.items()}))
        bodies.append((place, {when: x.body for when, x in functions.items()}))
        for function in functions.values():
            whole.fields |= function.fields
            for symbol in function.calls.domain.symbols:
                if isinstance(symbol.source, Integer) and symbol.source.parameter < len(parameters):
                    whole.symbol_name(symbol.source)
    test(whole, may_be_longer)
    loop = step, whole.size(count_of(counting)), whole.names.outer("range")
    guards = [*module.guard(whole.name, list(prologue.tests())), *prologue.lines()]
    guards += whole.integers(prologue.integers)
    guards += [*module.guard(whole.name, [*dict.fromkeys(tests)]), *_laid_out(trial, *loop)]
    whole.body = [*_laid_out(bodies, *loop), *prologue.ending()]
    whole.calls = replace(
        counting,
        calls=tuple(call for x in every for call in x.calls),
        temporaries=tuple(array for x in every for array in x.temporaries),
    )
    heading = f"{whole.name}, with each pass of its time loop as library calls."
    return whole.module(heading, prologue.declared, guards, prologue.helpers)


def _is_about_integers(function: Function, condition: Size) -> bool:
    sources = (function.known.symbols[n].source for n in function.known.closure(condition))
    return not any(isinstance(source, Length) for source in sources)


def _laid_out(passes: _Lines, step: str, count: str, counter: str) -> Iterator[str]:
    before, inside, after = (
        [line for place, phases in passes if place == wanted for line in _by_phase(phases, step)]
        for wanted in ("before", "inside", "after")
    )
    yield from before
    yield from [f"for {step} in {counter}({count}):", *_indented(inside)] if inside else ()
    yield from [f"{step} = {count}"] * any(re.search(rf"\b{step}\b", line) for line in after)
    yield from after


def _by_phase(phases: dict[When, list[str]], step: str) -> Iterator[str]:
    *others, last = phases.values()
    if all(lines == last for lines in others):
        yield from last
        return
    for number, (when, lines) in enumerate(zip(phases, others, strict=False)):
        phase = f"{step} % {when.period}" if when.period else step
        yield f"{'elif' if number else 'if'} {phase} == {when.first}:"
        yield from _indented(lines or ["pass"])
    yield from ["else:", *_indented(last)] if last else ()


def _indented(lines: list[str]) -> Iterator[str]:
    return (line and f"    {line}" for line in lines)
