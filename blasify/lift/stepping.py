"""A time loop at one launch: its number of steps, and for each pass one rewrite for them all."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from blasify import backends
from blasify.arrays import numpy_kind
from blasify.errors import PARTLY_DONE, CannotRewrite
from blasify.lift import ir, rewrites
from blasify.lift.analysis import covering
from blasify.lift.calls import domains
from blasify.lift.calls.model import Calls
from blasify.lift.calls.runner import Binder, Run
from blasify.lift.calls.scheduling import Rewrite, effect_for, rewrite_for
from blasify.lift.check.original import Original
from blasify.lift.frontends.time_loops import Pass, TimeLoop
from blasify.lift.launch.placement import Arguments
from blasify.lift.launch.shape import Buffer, Launch
from blasify.lift.printers import explanation, time_loop
from blasify.lift.printers.cuda.file import Phases
from blasify.lift.printers.cuda.subject import Sample
from blasify.lift.printers.time_loop import When
from blasify.lift.rewrites import Proved
from blasify.lift.samples import plain_sample
from blasify.lift.symbolic import terms
from blasify.problems.dtypes import UINT8
from blasify.problems.layout import VECTOR_BYTES, round_up

_Runs: TypeAlias = list[tuple[When, Run]]


class _Phase(NamedTuple):
    kernel: ir.Kernel
    launch: Launch  # at one of the steps that it serves
    proved: Proved
    when: When


def _counting(loop: TimeLoop, launch: Launch) -> Rewrite:
    marks = Buffer(covering.UNKNOWN_BYTES, len(launch.arguments) + 1, 0, UINT8)
    arguments = *launch.arguments, (None,), marks
    return rewrite_for(loop.counting, launch._replace(arguments=arguments))


def _steps(one: Pass, phase: int, count: int) -> Sequence[int]:
    """Gives those at which a phase runs, or else the nearest at which it would."""
    period, done = len(one.kernels), count * (one.when == "after")
    if one.when == "inside":
        return range(phase, max(count, period), period)
    return [done - done % period + phase]


def _launches(kernel: ir.Kernel, launch: Launch) -> Callable[[int], Launch]:
    """Gives a pass's launch at any step. An integer that it does not name is no part of that."""
    nodes = ir.every_node(kernel.body)
    named = {node for node in nodes if isinstance(node, ir.Variable)}

    def at(step: int) -> Launch:
        arguments: list[Any] = [*launch.arguments, (step,)]
        for number, parameter in enumerate(kernel.parameters):
            if not parameter.is_pointer:
                pairs = zip(parameter.fields, arguments[number], strict=True)
                arguments[number] = tuple(x if f.variable in named else None for f, x in pairs)
        return launch._replace(arguments=tuple(arguments))

    return at


def lengths_for(loop: TimeLoop, launch: Launch) -> dict[int, int]:
    """Gives the bytes of each pointer parameter that the first steps and the last reach."""
    count, found = time_loop.count_of(_counting(loop, launch).calls), Counter[int]()
    for one in loop.passes:
        for phase, kernel in enumerate(one.kernels):
            steps, at = _steps(one, phase, count), _launches(kernel, launch)
            for each in {at(steps[0]), at(steps[-1])}:
                found |= Counter(covering.lengths_for(kernel, each)[0])
    return {number: found[number] for number in launch.buffers}


class Stepping:
    """Raises CannotRewrite. No pass has a compiled original, so each is checked on the host."""

    def __init__(
        self, loop: TimeLoop, original: Original, meaning: str, given: Arguments, is_own: bool
    ) -> None:
        self._loop, self._original, self._given, self._is_own = loop, original, given, is_own
        with terms.scope():
            self.count: int = time_loop.count_of(_counting(loop, given.launch).calls)
        self.line = loop.line
        self._phases = [
            list(self._phases_of(one, f"{meaning}\n{place}"))
            for place, one in enumerate(loop.passes)
        ]
        every = (x.proved.runner.calls for phases in self._phases for x in phases)
        self.written = sorted({number for calls in every for number in calls.written})

    def _phases_of(self, one: Pass, meaning: str) -> Iterator[_Phase]:
        """A phase's first step may need a rewrite of its own, as a sum over earlier steps is empty
        there."""
        for phase, kernel in enumerate(one.kernels):
            steps, at = _steps(one, phase, self.count), _launches(kernel, self._given.launch)
            kept = rewrites.shared(f"{meaning}, {phase}")
            proved = self._prove(kept, kernel, launch := at(steps[len(steps) // 2]))
            for step in steps if launch.arguments[-1] != (None,) else ():
                if not proved.runner.serves(proved.runner.values_for(at(step))):
                    if step != phase:
                        raise CannotRewrite(f"step {step} differs from the others", one.line)
                    yield _Phase(
                        kernel, at(step), self._prove(kept, kernel, at(step)), When(step, 0)
                    )
            yield _Phase(kernel, launch, proved, When(phase, len(one.kernels)))

    def _prove(self, kept: rewrites.Rewrites, kernel: ir.Kernel, launch: Launch) -> Proved:
        values = [*self._given.values, np.int64(0)]  # the check takes the step from the launch
        given, is_own = Arguments(launch, backends.HOST, numpy_kind.KIND, values), self._is_own
        with terms.scope():
            return kept.find(given, is_own) or kept.make(kernel, self._original, given, is_own)

    def _binder(self, phase: _Phase) -> Binder:
        return Binder(phase.proved.runner, phase.launch, self._given.kind, self._given.device)

    def _bound(self, phase: _Phase) -> Run:
        """Calls that depend on the step are planned here for one, and again as each comes."""
        binder = self._binder(phase)
        run, launch = binder.bind(), phase.launch
        if not time_loop.uses_step(phase.proved.runner.calls):
            return run

        def replan(values: list[Any]) -> None:
            run = binder.rebind(launch.grid, launch.shared_bytes, values)
            assert run is not None
            run(values)

        return replan

    @cached_property
    def run(self) -> Callable[[list[Any]], None]:
        """It takes an address or a number for each field of the function's parameters."""
        bound: dict[str, list[_Runs]] = {"before": [], "inside": [], "after": []}
        for one, phases in zip(self._loop.passes, self._phases, strict=True):
            bound[one.when].append([(x.when, self._bound(x)) for x in phases])

        def in_order() -> Iterator[tuple[_Runs, int]]:
            yield from ((runs, 0) for runs in bound["before"])
            yield from ((runs, step) for step in range(self.count) for runs in bound["inside"])
            yield from ((runs, self.count) for runs in bound["after"])

        def run(values: list[Any]) -> None:
            for done, (runs, step) in enumerate(in_order()):
                try:
                    next(run for when, run in runs if when.holds(step))([*values, step])
                except Exception as error:
                    if done and PARTLY_DONE not in getattr(error, "__notes__", ()):
                        error.add_note(PARTLY_DONE)
                    raise

        return run

    def sections(self) -> dict[str, str]:
        """Gives `explain`'s text for each pass that writes, in the last of its phases."""
        found: dict[str, str] = {}
        for one, phases in zip(self._loop.passes, self._phases, strict=True):
            kernel, launch, (runner, checked, hazards, _), _ = phases[-1]
            if not any(x.proved.runner.calls.calls for x in phases):
                continue
            with terms.scope():
                rewrite = Rewrite(kernel, launch, effect_for(kernel, launch), runner.calls, {}, 0)
                steps = list(self._binder(phases[-1]).describe())
                parts = explanation.sections(rewrite, steps, checked, hazards)
            title = f"Pass {len(found) + 1}, {one.when} the loop"
            title += f", in the last of its {len(one.kernels)} phases" * (len(one.kernels) > 1)
            (step,) = launch.arguments[-1]  # type: ignore[misc]
            title += f", at step {step}" * (step is not None)
            found[title] = explanation.titled(parts)
        return found

    def calls(self) -> tuple[Calls, list[tuple[str, dict[When, Calls]]]]:
        """Gives those that count the steps, for any number of them, and those of each pass."""
        (counting, _), passes = self.launched_calls()
        return counting, [
            (place, {when: x[0] for when, x in each.items()}) for place, each in passes
        ]

    def launched_calls(self) -> tuple[tuple[Calls, Launch], Phases]:
        """The same, each with the launch at which it was analysed."""
        with terms.scope():
            concrete = _counting(self._loop, self._given.launch)
            general = domains.generalise(concrete)
            counting = general.calls if general else domains.for_one_launch(concrete)
        pairs = zip(self._loop.passes, self._phases, strict=True)
        return (counting, concrete.launch), [
            (one.when, {x.when: (x.proved.runner.calls, x.launch) for x in each})
            for one, each in pairs
        ]

    def summary(self) -> tuple[list[str], str]:
        """Gives the hazards of its passes, and their formulas at one step."""
        formulas = []
        for kernel, launch, proved, _ in (phases[-1] for phases in self._phases):
            with terms.scope():
                calls = proved.runner.calls
                rewrite = Rewrite(kernel, launch, effect_for(kernel, launch), calls, {}, 0)
                formulas += [explanation.sections(rewrite, (), "", ())["Formula"]] * bool(
                    calls.calls
                )
        hazards = (x for phases in self._phases for phase in phases for x in phase.proved.hazards)
        return [*dict.fromkeys(hazards)], "\n".join(formulas)

    def samples(
        self, kernel: ir.Kernel, serves: Callable[[Launch], bool], _: object
    ) -> list[Sample]:
        """Gives its launch, and one with odd sizes if `serves` takes that."""
        launch, launches = self._given.launch, [self._given.launch]

        def odd(nbytes: int) -> Launch:
            given = list[Any](launch.arguments)
            for number, x in enumerate(launch.arguments):
                if isinstance(x, Buffer):
                    given[number] = x._replace(nbytes=nbytes)
                elif x is not None:
                    given[number] = tuple(n and (n if n < 3 else min(n, 40) - 2 | 1) for n in x)
            return launch._replace(arguments=tuple(given))

        with suppress(CannotRewrite), terms.scope():
            # A pointer that is swapped reaches as far as any of them.
            nbytes = max(lengths_for(self._loop, odd(covering.UNKNOWN_BYTES)).values())
            other = odd(round_up(nbytes, VECTOR_BYTES))
            pairs = zip(other.arguments, launch.arguments, strict=True)
            is_new = any(a != b for a, b in pairs if not isinstance(a, Buffer))
            launches += [other] * (is_new and serves(other))
        return [plain_sample(kernel, x, self._given.values, self.written) for x in launches]
