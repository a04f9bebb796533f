"""The text of `explain`."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from textwrap import fill, indent
from typing import NamedTuple

from blasify.errors import where
from blasify.lift.advice import literals
from blasify.lift.calls import domains, formulas, products
from blasify.lift.calls.builder import holder
from blasify.lift.calls.model import Argument
from blasify.lift.calls.scheduling import Rewrite
from blasify.lift.effects.assignments import Assignment
from blasify.lift.printers.formulas import Names, Printer
from blasify.lift.printers.python import Function
from blasify.lift.symbolic import indices, terms
from blasify.lift.symbolic.indices import count_of
from blasify.lift.symbolic.terms import (
    BINDERS,
    TRUE,
    Apply,
    Current,
    Iterate,
    Load,
    Reduce,
    Scalar,
    Select,
    Solved,
    Term,
    extent,
    in_order,
    subterms,
)
from blasify.problems import dtypes

_MOST_FORMULAS, _MOST_STEPS = 6, 24
NO_GAIN = 1.05
_NEAR_THE_LIMIT = 1.18
_SMALL_SECONDS = 1e-5  # of moving bytes, below which the launch itself takes the time


class Times(NamedTuple):
    """Seconds on the GPU."""

    original: float
    rewrite: float
    floor: float
    card: str


class _Elements:
    """Prints elements and sums, where a module has whole arrays."""

    def __init__(self, rewrite: Rewrite, function: Function, assignment: Assignment) -> None:
        self._launch, self._function, self._names = (
            rewrite.launch,
            function,
            Names(function.names.taken),
        )
        binders = (x for x in subterms([assignment.value]) if isinstance(x, BINDERS))
        summed = [v for binder in binders for v in binder.variables]  # in_order keeps ties
        letters = [
            *zip(assignment.axes, itertools.cycle("ijabcdefgh")),
            *zip(in_order(summed), itertools.cycle("klmnpq")),
        ]
        self._letters = {v: self._names.fresh(letter) for v, letter in letters}
        self._leaves: dict[Term, str | None] = {}
        self.lines: list[str] = []
        self._name_shared(subterms([assignment.value]))

    def _name_shared(self, parts: Sequence[Term]) -> None:
        """A sum's body is printed apart, so no `Printer` sees all the uses of what it reads."""
        # C's division is printed with its remainder, which reads both operands again.
        uses = Counter(x for part in parts for x in part.args * (1 + (part.op == "quotient")))
        for part in parts:
            if uses[part] > 1 and isinstance(part, Apply | Reduce | Select) and not part.is_exact:
                if not (text := self.text(part)).isidentifier():
                    name = self._names.fresh(f"t{len(self.lines) + 1}")
                    self.lines.append(f"{name} = {text}")
                    text = name
                self._leaves[part] = text

    def ranges(self, variables: Sequence[Term]) -> list[str]:
        return [f"{self._letters[v]} < {extent(v)}" for v in variables]

    def text(self, term: Term, longest: int = 64) -> str:
        texts: dict[Term, str] = {}
        subterms([term], lambda x: not (leaf := self._leaf(x)) or not texts.setdefault(x, leaf))
        nodes = {x: Argument(x.dtype, number, 0) for number, x in enumerate(texts)}
        formula = formulas.lower([term], nodes, dtypes.INT64)
        printer = Printer(
            formula,
            dict(enumerate(texts.values())),
            self._names,
            self._function.size,
            longest=longest,
            lines=self.lines,
        )
        self.lines = printer.lines
        return printer.results[0]

    def _leaf(self, term: Term) -> str | None:
        if term not in self._leaves:
            self._leaves[term] = self._print_leaf(term)
        return self._leaves[term]

    def _print_leaf(self, term: Term) -> str | None:
        if isinstance(term, Load | Current):
            number = holder(self._launch, term)[0]
            place = indices.minus(term.address, self._launch.buffers[number].start)
            place = indices.floor(place, term.dtype.itemsize)
            index = self.text(place, 999) if place.args else indices.offset(place)
            return f"{self._function.arrays[number]}[{index}]"
        if isinstance(term, Reduce):
            guards = [self.text(term.guard)] if term.guard is not TRUE else []
            name = {"add": "sum", "multiply": "product"}.get(term.operator, term.operator)
            over = ", ".join([*self.ranges(term.variables), *guards])
            return f"{name.lstrip('f').removesuffix('imum')}({self.text(term.body)} for {over})"
        if isinstance(term, Solved):
            system = term.system
            name = f"solve_{'unit_' * system.is_unit}{'lower' if system.is_lower else 'upper'}"
            sides = ", ".join(map(self.text, (system.matrix, system.right)))
            over = ", ".join(self.ranges(system.variables))
            return f"{name}({sides} for {over})[{self.text(term.position)}]"
        if isinstance(term, Iterate):
            gain, added, initial = map(self.text, term.recurrence.args[:3])
            (over,) = self.ranges(term.recurrence.variables)
            step = self.text(term.position) if term.position.args else indices.offset(term.position)
            return f"recurrence({gain}, {added} for {over}; from {initial})[{step}]"
        if isinstance(term, Scalar):
            return self._function.field(term.parameter, term.field)
        return self._letters.get(term)


def _formulas(rewrite: Rewrite, function: Function) -> Iterator[str]:
    assignments = rewrite.effect.assignments
    for assignment in assignments[:_MOST_FORMULAS]:
        printer = _Elements(rewrite, function, assignment)
        target, value = map(printer.text, (assignment.current, assignment.value))
        over = ", ".join(printer.ranges(assignment.axes))
        yield f"{where(assignment.line)}{', for ' + over if over else ''}:"
        for line in [*printer.lines, f"{target} = {value}"]:
            yield "  " + line.replace("np.", "").replace("blasify.", "").replace("c_pow(", "pow(")
    if len(assignments) > _MOST_FORMULAS:
        yield f"and {len(assignments) - _MOST_FORMULAS} more parts"
    if not assignments:
        yield "it changes nothing"


def least_bytes(rewrite: Rewrite) -> int:
    """Each element read once and each result written once."""
    assignments = rewrite.effect.assignments
    read: dict[int, int] = {}
    for load in terms.find((assignment.value for assignment in assignments), Load):
        group = load.memory.group
        read[group] = read.get(group, 0) + products.footprint(load) * load.dtype.itemsize
    sizes = {b.group: b.nbytes for b in rewrite.launch.buffers.values()}
    written = sum(
        count_of(assignment.axes) * assignment.value.dtype.itemsize for assignment in assignments
    )
    return written + sum(min(nbytes, sizes[group]) for group, nbytes in read.items())


class _Speed(NamedTuple):
    text: str
    verdict: str = ""  # the sentence of it that says there is nothing to gain


def _speed(rewrite: Rewrite, times: Times | None) -> _Speed:
    if not rewrite.effect.assignments:
        return _Speed("")
    promotion = literals.find(rewrite.kernel)
    if times is None:
        parts = subterms(assignment.value for assignment in rewrite.effect.assignments)
        sums = any(isinstance(x, Reduce | Iterate) for x in parts)
        if promotion and (promotion.is_costly or sums):
            return _Speed(f"Not timed on a GPU.\n{_doubles(promotion)}")
        if rewrite.effect.is_coalesced and not sums and math.prod(rewrite.launch.block) >= 32:
            verdict = (
                "The original makes one coalesced pass, so on a large array it is already at the "
                "limit of memory, and there is nothing to gain."
            )
            return _Speed(f"Not timed on a GPU. {verdict}", verdict)
        return _Speed("Not timed on a GPU.")
    before, after, floor = (f"{seconds * 1e6:,.1f} us" for seconds in times[:3])
    text = (
        f"On {times.card}: before {before}, after {after}, which is "
        f"{times.original / times.rewrite:,.2f} x as fast. Moving the bytes once takes {floor}."
    )
    if times.original <= _NEAR_THE_LIMIT * times.floor:
        return _at_the_limit(text, "memory")
    is_small = times.floor < _SMALL_SECONDS
    if promotion and (promotion.is_costly or not is_small):
        return _Speed(f"{text}\n{_doubles(promotion)}")
    if times.original <= NO_GAIN * times.rewrite:
        why = "a launch this small" if is_small else "what these library calls reach"
        return _at_the_limit(text, why)
    return _Speed(text)


def _at_the_limit(times: str, limit: str) -> _Speed:
    verdict = f"The original is already at the limit of {limit}: there is nothing to gain."
    return _Speed(f"{times}\n{verdict}", verdict)


def no_gain(rewrite: Rewrite, times: Times | None) -> str:
    """Gives the sentence that says so, if the original is already at the limit."""
    return _speed(rewrite, times).verdict


def _doubles(promotion: literals.Promotion) -> str:
    places = [f"  {where(line)}: {', '.join(x)}" for line, x in promotion.literals.items()]
    first = next(iter(promotion.literals.values()))[0]
    remedy = (
        f"Write each as a float: {first}f in C, with expf and its kin, or float32({first}) in "
        "Numba. The rewrite keeps them double, since the results would change."
    )
    heading = "Double literals make its arithmetic double, which can outlast moving its bytes:"
    return "\n".join([heading, *places[:_MOST_STEPS], fill(remedy, 96)])


def _sizes(function: Function) -> str:
    domain = function.calls.domain
    if len(domain.equalities) == len(domain.symbols):
        return "it serves these sizes only, and others are analysed anew"
    conditions = domains.necessary(domain.symbols, domains.conditions(domain))
    tests = [
        function.size.comparison(x, "==" if -x in conditions else ">=")
        for n, x in enumerate(conditions)
        if -x not in conditions[:n]
    ]
    return fill(
        f"it serves any for which {', '.join(map(' '.join, tests)) or 'it is launched'}", 96
    )


def explanation(
    rewrite: Rewrite,
    reading: Sequence[str],
    steps: Sequence[str],
    checked: str,
    hazards: Sequence[str],
    times: Times | None,
) -> str:
    """`reading` says how the source was read, and `steps` are those of the calls' plans."""
    outcome = (
        "is rewritten"
        if rewrite.effect.assignments
        else "writes nothing: check the launch and the sizes"
    )
    launch, parts = rewrite.launch, sections(rewrite, steps, checked, hazards)
    heading = f"{rewrite.kernel.name}, with grid {launch.grid} and block {launch.block}, {outcome}."
    speed = _speed(rewrite, times).text
    return "\n".join([heading, titled({"Source": "\n".join(reading), **parts, "Speed": speed})])


def titled(parts: Mapping[str, str]) -> str:
    return "\n".join(f"{title}:\n{indent(text, '  ')}" for title, text in parts.items() if text)


def sections(
    rewrite: Rewrite, steps: Sequence[str], checked: str, hazards: Sequence[str]
) -> dict[str, str]:
    launch, calls = rewrite.launch, rewrite.calls
    function = Function(domains.instantiate(calls, domains.values_for(calls.domain, launch)))

    listed = [
        step[:160] + (f"  (x {count})" if count > 1 else "")
        for step, run in itertools.groupby(steps)
        for count in [len(list(run))]
    ]
    if len(listed) > _MOST_STEPS:
        listed[_MOST_STEPS:] = [f"and {len(listed) - _MOST_STEPS} more steps"]
    return {
        "Formula": "\n".join(_formulas(rewrite, function)),
        "Calls": "\n".join(filter(None, function.body)) or "none",
        "Sizes": _sizes(function),
        "Steps": "\n".join(listed),
        "Hazards": "\n".join(["no data race, and no access outside a buffer", *hazards]),
        "Checked": checked,
    }
