"""A kernel, for one launch, as a Python function. What runs is what `to_python` shows."""

import itertools
import math
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from blasify.arrays.views import untouched
from blasify.errors import CannotRewrite
from blasify.lift import ir
from blasify.lift.calls.scheduling import FILTER_NOTE, TRANSFORM_NOTE, Schedule
from blasify.lift.calls.script import NewArray, Script
from blasify.lift.calls.sites import Site, problem_of
from blasify.lift.calls.spelling import HELPERS, dtype_name
from blasify.lift.effects import assignments
from blasify.lift.launch.shape import Launch
from blasify.lift.symbolic import terms
from blasify.planning import planner
from blasify.problems.dtypes import DType
from blasify.target import Target

_MOST_STEPS = 30_000
_MOST_WASTE, _NEGLIGIBLE_WORK = 4, 1 << 26
_IMPORTS = {"ml_dtypes": "ml_dtypes", "np": "numpy as np", "scipy": "scipy.special"}


class Program:
    def __init__(self, kernel: ir.Kernel, launch: Launch, dtypes: Sequence[DType | None]) -> None:
        self.kernel, self.launch, self.dtypes = kernel, launch, dtypes
        self.effect = assignments.effect_of(kernel, launch)
        self.notes = dict(self.effect.notes)
        self.script = script = Script(kernel, launch, dtypes)
        schedule = Schedule(script, self.notes.setdefault)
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
        self.has_fft = FILTER_NOTE in self.notes or TRANSFORM_NOTE in self.notes
        self.has_temporaries = len(self.script.arrays) > len(launch.buffers)
        self.run = np.errstate(all="ignore")(self._compiled([Site() for _ in script.steps]))

    def steps(self, most_passes: float = math.inf) -> int:
        """The statements that one thread of the original runs, at most."""
        return sum(
            count * math.prod(int(min(passes, most_passes)) for _, passes in nest)
            for nest, count in self.effect.work.items()
        )

    def library_steps(self, given: Sequence[Any], target: Target) -> list[str]:
        """What its calls are planned as on `target`. It touches no memory, whatever the sizes."""
        found: list[str] = []

        def site(code: Callable[[Any], Any], *_: Any) -> None:
            plan = planner.plans_for(problem_of(code), target)[0]
            found.extend(f"{plan.route}: {step}" for step in plan.steps)

        def make(array: NewArray) -> Any:
            found.extend([array.routine] * bool(array.routine))
            return untouched(array.shape, array.dtype)

        new, count = self.script.new_arrays, len(self.script.steps)
        sites: list[Any] = [partial(make, new[n]) if n in new else site for n in range(count)]
        buffers = self.launch.buffers
        ends = sorted((b.start + b.nbytes, b.group) for b in buffers.values())
        groups = {group: untouched((end,), np.dtype(np.uint8)) for end, group in ends}
        values = list(given)
        for number, (nbytes, group, start) in buffers.items():
            values[number] = groups[group][start : start + nbytes].view(self.dtypes[number])
        with np.errstate(all="ignore"):
            self._compiled(sites, is_dry=True)(*values)
        return found

    def _compiled(
        self, each: Sequence[Callable[..., Any]], is_dry: bool = False
    ) -> Callable[..., None]:
        """The function, with `each` step's call inside a site. If it `is_dry`, sites also make its
        arrays. It takes arguments that have been checked."""
        script, lines = self.script, []
        sites, code = script.names.fresh("sites"), script.names.fresh("code")
        for number, step in enumerate(script.steps):
            if is_dry and number in script.new_arrays:
                lines.append(f"{script.new_arrays[number].name} = {sites}[{number}]()")
                continue
            if not step.call:
                lines += step.lines
                continue
            words = set(re.findall(r"\w+", "\n".join(step.lines + step.call)))
            arrays = "".join(f"{name}, " for name in script.arrays if name in words)
            numbers = [f"{name}.tobytes()" for name in script.scalars.values() if name in words]
            body = [*step.lines, f"return {step.call[0]}", *step.call[1:]]
            lines += [f"def {code}(blasify):", *(f"    {line}" for line in body)]
            key = " + ".join(numbers) or "b''"
            lines.append(f"{sites}[{number}]({code}, ({arrays}), {key})")
        namespace: dict[str, Any] = {sites: each}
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
        helpers = [f"{text}\n" for name, text in HELPERS.items() if re.search(rf"\b{name}\(", body)]
        code = "".join([*helpers, body])
        used = [f"import {full}" for name, full in _IMPORTS.items() if f"{name}." in code]
        definition = f"def {script.function}({', '.join(script.parameters)}):"
        return "\n".join([*used, "", "import blasify", "", "", *helpers, definition, body, ""])

    def text(self, given: Sequence[Any], may_be_longer: Collection[int] = ()) -> str:
        """The module, which checks that its arguments are like `given`."""
        name, launch, guards = self.script.function, self.launch, []
        if conditions := list(self._conditions(given, may_be_longer)):
            guards = ["if not (", f"    {conditions[0]}", *(f"    and {x}" for x in conditions[1:])]
            message = f"{name} holds only for the sizes above; rewrite the kernel for these"
            guards += ["):", f'    raise ValueError("{message}")']
        idle = "" if self.effect.statements else " It writes nothing."
        heading = f"{name}, as launched with grid {launch.grid} and block {launch.block}.{idle}"
        return f'"""{heading}"""\n\n' + self._module(guards, self.script.lines).lstrip("\n")

    def _conditions(self, given: Sequence[Any], may_be_longer: Collection[int]) -> Iterator[str]:
        names, buffers = self.script.parameters, self.launch.buffers
        for number, (name, fixed) in enumerate(zip(names, self.launch.arguments, strict=True)):
            if number in buffers:
                size, dtype = given[number].size, given[number].dtype.name
                relation = ">=" if number in may_be_longer else "=="
                yield f"{name} is not None and {name}.size {relation} {size}"
                yield f'{name}.dtype.name == "{dtype}" and {name}.dtype.isnative'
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
