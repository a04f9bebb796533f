"""The text of `explain`."""

import itertools
import math
from collections.abc import Iterator, Sequence
from textwrap import indent
from typing import NamedTuple

from blasify.errors import where
from blasify.lift.calls import patterns
from blasify.lift.calls.program import Program
from blasify.lift.calls.script import in_order, leaves_of
from blasify.lift.calls.spelling import Names, Speller
from blasify.lift.effects.assignments import Statement
from blasify.lift.symbolic import indices, terms
from blasify.lift.symbolic.terms import Term, extent, volume

_MOST_FORMULAS, _MOST_STEPS = 6, 24
NO_GAIN = 1.05
_NEAR_THE_LIMIT = 1.18


class Times(NamedTuple):
    """Seconds on the GPU."""

    original: float
    rewrite: float
    floor: float
    card: str


class _Formula(Speller):
    """Spells elements and sums, where its parent spells whole arrays."""

    def __init__(self, program: Program, statement: Statement) -> None:
        script, roots = program.script, [statement.current, statement.value]
        summed = frozenset(v for total in terms.find(roots, "reduce") for v in total.args[2:])
        names = Names(list(script.names.taken))
        leaves = {
            v: names.fresh("ijabcdefgh"[place % 10]) for place, v in enumerate(statement.axes)
        }
        leaves |= {v: names.fresh("klmnpq"[place % 6]) for place, v in enumerate(in_order(summed))}
        super().__init__(leaves, names)
        self.ranges = {v: f"{name} < {extent(v)}" for v, name in leaves.items()}
        for leaf in leaves_of(roots):
            if leaf.op == "scalar":
                self.done[leaf] = script.scalar(leaf), 9
            elif leaf.op != "variable":
                number = script.holder(leaf)[0]
                place = indices.floor(
                    indices.minus(leaf.args[0], program.launch.buffers[number].start),
                    leaf.dtype.itemsize,
                )
                index = Speller(leaves, names, longest=999).text(place)
                self.done[leaf] = f"{script.parameters[number]}[{index}]", 9

    def spelled(self, term: Term) -> tuple[str, int]:
        if term.op != "reduce":
            return super().spelled(term)
        guard, body, *variables = term.args
        over = ", ".join(
            [
                *map(self.ranges.__getitem__, variables),
                *([self.text(guard)] * (guard is not indices.TRUE)),
            ]
        )
        name = {"add": "sum", "multiply": "product"}.get(
            term.data, "max" if "max" in term.data else "min"
        )
        return f"{name}({self.text(body)} for {over})", 9


def _formulas(program: Program) -> Iterator[str]:
    statements = program.effect.statements
    for statement in statements[:_MOST_FORMULAS]:
        speller = _Formula(program, statement)
        target, value = speller.results([statement.current, statement.value])
        over = ", ".join(speller.ranges[axis] for axis in statement.axes)
        yield f"{where(statement.line)}{', for ' + over if over else ''}:"
        for line in [*speller.lines, f"{target} = {value}"]:
            yield "  " + line.replace("np.", "").replace("blasify.", "").replace("c_pow(", "pow(")
    if len(statements) > _MOST_FORMULAS:
        yield f"and {len(statements) - _MOST_FORMULAS} more parts"
    if not statements:
        yield "it changes nothing"


def least_bytes(program: Program) -> int:
    """Each element read once and each result written once."""
    statements = program.effect.statements
    read: dict[int, int] = {}
    for load in terms.find((statement.value for statement in statements), "load"):
        group = load.data.group
        read[group] = read.get(group, 0) + patterns.footprint(load) * load.dtype.itemsize
    sizes = {b.group: b.nbytes for b in program.launch.buffers.values()}
    written = sum(
        volume(statement.axes) * statement.value.dtype.itemsize for statement in statements
    )
    return written + sum(min(nbytes, sizes[group]) for group, nbytes in read.items())


def _speed(program: Program, times: Times | None) -> str:
    if times is None:
        sums = terms.find((statement.value for statement in program.effect.statements), "reduce")
        if program.effect.is_coalesced and not sums and math.prod(program.launch.block) >= 32:
            return (
                "Not timed on a GPU. The original makes one coalesced pass, so on a large "
                "array it is already at the limit of memory, and there is nothing to gain."
            )
        return "Not timed on a GPU."
    before, after, floor = (f"{seconds * 1e6:,.1f} us" for seconds in times[:3])
    text = (
        f"On {times.card}: before {before}, after {after}, which is "
        f"{times.original / times.rewrite:,.2f} x as fast. Moving the bytes once takes {floor}."
    )
    if times.original <= _NEAR_THE_LIMIT * times.floor:
        return f"{text}\nThe original is already at the limit of memory: there is nothing to gain."
    if times.original <= NO_GAIN * times.rewrite:
        why = "a launch this small" if times.floor < 1e-5 else "what these library calls reach"
        return f"{text}\nThe original is already at the limit of {why}: there is nothing to gain."
    return text


def explanation(
    program: Program,
    reading: Sequence[str],
    steps: Sequence[str],
    checked: str,
    times: Times | None,
) -> str:
    """`reading` says how the source was read, and `steps` are those of the calls' plans."""
    launch = program.launch
    hazards = [f"{where(line)}: {note}" for note, line in program.notes.items()]
    listed = [
        step[:160] + (f"  (x {count})" if count > 1 else "")
        for step, run in itertools.groupby(steps)
        for count in [len(list(run))]
    ]
    if len(listed) > _MOST_STEPS:
        listed[_MOST_STEPS:] = [f"and {len(listed) - _MOST_STEPS} more steps"]
    sections = {
        "Source": "\n".join(reading),
        "Formula": "\n".join(_formulas(program)),
        "Calls": "\n".join(program.script.lines) or "none",
        "Steps": "\n".join(listed),
        "Hazards": "\n".join(["no data race, and no access outside a buffer", *hazards]),
        "Checked": checked,
        "Speed": _speed(program, times) if program.effect.statements else "",
    }
    outcome = (
        "is rewritten"
        if program.effect.statements
        else "writes nothing: check the launch and the sizes"
    )
    heading = f"{program.kernel.name}, with grid {launch.grid} and block {launch.block}, {outcome}."
    return "\n".join(
        [heading, *(f"{title}:\n{indent(text, '  ')}" for title, text in sections.items() if text)]
    )
