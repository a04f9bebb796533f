"""A kernel, for one launch, as a Python function. What runs is what `to_python` shows."""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from blasify.errors import CannotRewrite
from blasify.lift import ir, statements, terms
from blasify.lift.launch import Launch
from blasify.lift.scheduling import Schedule
from blasify.lift.script import Script
from blasify.lift.sites import Site
from blasify.lift.spelling import TRUNCATED, dtype_name
from blasify.problems.dtypes import DType

_MOST_STEPS = 30_000
_MOST_WASTE, _NEGLIGIBLE_WORK = 4, 1 << 26
_IMPORTS = {"ml_dtypes": "ml_dtypes", "np": "numpy as np", "scipy": "scipy.special"}


class Program:
    def __init__(self, kernel: ir.Kernel, launch: Launch, dtypes: Sequence[DType | None]) -> None:
        self.kernel, self.launch, self.dtypes = kernel, launch, dtypes
        self.effect = statements.effect_of(kernel, launch)
        self.notes = dict(self.effect.notes)
        self.script = Script(kernel, launch, dtypes)
        schedule = Schedule(self.script, self.notes.setdefault)
        with terms.allowance(_MOST_STEPS):
            schedule.write(self.effect.statements)
        own = self.steps() * math.prod((*launch.grid, *launch.block))
        if self.script.work > max(_MOST_WASTE * own, _NEGLIGIBLE_WORK):
            raise CannotRewrite(
                f"as library calls it would take {self.script.work // own:,} times the arithmetic, "
                "as a running sum does",
                self.script.line,
            )
        self.angle_error = schedule.angle_error
        self.sites: list[Site] = []
        self.has_temporaries = len(self.script.arrays) > len(launch.buffers)
        self.run = np.errstate(all="ignore")(self._compiled())

    def steps(self, most_passes: float = math.inf) -> int:
        """The statements that one thread of the original runs, at most."""
        return sum(
            count * math.prod(int(min(passes, most_passes)) for _, passes in nest)
            for nest, count in self.effect.work.items()
        )

    def _compiled(self) -> Callable[..., None]:
        """The function with each call inside a Site. It takes arguments that have been checked."""
        script, lines = self.script, []
        sites, code = script.names.fresh("sites"), script.names.fresh("code")
        for step in script.steps:
            if not step.call:
                lines += step.lines
                continue
            words = set(re.findall(r"\w+", "\n".join(step.lines + step.call)))
            arrays = "".join(f"{name}, " for name in script.arrays if name in words)
            numbers = [f"{name}.tobytes()" for name in script.scalars.values() if name in words]
            body = [*step.lines, f"return {step.call[0]}", *step.call[1:]]
            lines += [f"def {code}(blasify):", *(f"    {line}" for line in body)]
            key = " + ".join(numbers) or "b''"
            lines.append(f"{sites}[{len(self.sites)}]({code}, ({arrays}), {key})")
            self.sites.append(Site())
        namespace: dict[str, Any] = {sites: self.sites}
        exec(compile(self._module([], lines), "<rewritten kernel>", "exec"), namespace)
        function: Callable[..., None] = namespace[script.function]
        return function

    def _field(self, number: int, place: int) -> str:
        name, fields = self.script.parameters[number], self.kernel.parameters[number].fields
        dtype, offset = dtype_name(fields[place].variable.dtype), fields[place].offset_bytes
        if len(fields) == 1:
            return f"{dtype}({name})"
        return f"np.frombuffer(np.asarray({name}).tobytes(), {dtype}, 1, {offset})[0]"

    def _module(self, guards: list[str], lines: list[str]) -> str:
        script = self.script
        scalars = [f"{name} = {self._field(*term.data)}" for term, name in script.scalars.items()]
        body = "\n".join(f"    {line}".rstrip() for line in [*guards, *scalars, *lines] or ["pass"])
        used = [f"import {full}" for name, full in _IMPORTS.items() if f"{name}." in body]
        definition = f"def {script.function}({', '.join(script.parameters)}):"
        helpers = [TRUNCATED] if "truncated(" in body else []
        return "\n".join([*used, "", "import blasify", "", "", *helpers, definition, body, ""])

    def text(self, given: Sequence[Any]) -> str:
        """The module, which checks that its arguments are like `given`."""
        name, launch, guards = self.script.function, self.launch, []
        if conditions := list(self._conditions(given)):
            guards = ["if not (", f"    {conditions[0]}", *(f"    and {x}" for x in conditions[1:])]
            message = f"{name} holds only for the sizes above; rewrite the kernel for these"
            guards += ["):", f'    raise ValueError("{message}")']
        heading = f'"""{name}, as launched with grid {launch.grid} and block {launch.block}."""\n\n'
        return heading + self._module(guards, self.script.lines).lstrip("\n")

    def _conditions(self, given: Sequence[Any]) -> Iterator[str]:
        names, buffers = self.script.parameters, self.launch.buffers
        for number, (name, fixed) in enumerate(zip(names, self.launch.arguments, strict=True)):
            if number in buffers:
                size, dtype = given[number].size, given[number].dtype.name
                yield f"{name} is not None and {name}.size == {size}"
                yield f'{name}.dtype.name == "{dtype}"'
            elif fixed is None:
                yield f"{name} is None"
            else:
                if len(fixed) > 1:
                    yield f"np.asarray({name}).nbytes == {self.kernel.parameters[number].nbytes}"
                for place, value in enumerate(fixed):
                    if value is not None:
                        field = name if len(fixed) == 1 else self._field(number, place)
                        yield f"{field} == {value}"
        written = {buffers[number].group for number in self.script.written}
        in_memory = sorted(buffers, key=lambda number: buffers[number].start)
        for first, second in itertools.combinations(in_memory, 2):
            a, b, gap = (
                buffers[first],
                buffers[second],
                buffers[second].start - buffers[first].start,
            )
            if a.group != b.group and written & {a.group, b.group}:
                yield f"not np.may_share_memory({names[first]}, {names[second]})"
            elif a.group == b.group and gap < a.nbytes and b.nbytes:
                places = (names[first], gap), (names[second], 0)
                ends = (f"blasify.view({x}, (), start={at}, dtype=np.uint8)" for x, at in places)
                yield f"np.may_share_memory({', '.join(ends)})"
