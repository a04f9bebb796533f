"""Launches one kernel of the IR as library calls, or as the original."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from blasify import backends
from blasify.arrays.kind import NeedsCopy
from blasify.cache import Cache
from blasify.errors import (
    ArgumentError,
    CannotRewrite,
    CaptureError,
    OutOfMemoryError,
)
from blasify.lift import ir, rewrites, samples
from blasify.lift.analysis import reach
from blasify.lift.analysis.hazards import Misaligned, OutOfBounds
from blasify.lift.calls.arrangement import Arrangement, AtAddresses
from blasify.lift.calls.runner import Binder, Run, Runner
from blasify.lift.calls.scheduling import Rewrite, effect_for
from blasify.lift.check import checking, trials
from blasify.lift.check.original import Original
from blasify.lift.launch import arguments, lent, placement
from blasify.lift.launch.placement import Arguments, allocation
from blasify.lift.printers import explanation, module
from blasify.lift.printers.cuda import file
from blasify.lift.printers.cuda.subject import Subject
from blasify.lift.printers.explanation import Times
from blasify.lift.reading import ANALYSING as ANALYSING
from blasify.lift.reading import MOST_LAUNCHES as MOST_LAUNCHES
from blasify.lift.reading import Reading, remember
from blasify.lift.rewrites import Proved
from blasify.lift.symbolic import terms
from blasify.measuring import limits
from blasify.measuring.turns import medians

_WORTH_TIMING_BYTES = 1 << 26


@dataclass
class Refusal:
    error: CannotRewrite
    # The bytes that the original reads of each argument, where they pass it. None if it cannot run.
    overreads: dict[int, tuple[int, int]] | None


class Report(NamedTuple):
    text: str
    verdict: str = ""  # that the original is already at the limit, if it is
    times: Times | None = None


class Lowered:
    """One analysis and one check serve all the sizes that they can.

    Its methods take an argument for each of `parameters`, which is None where the front end could
    not read them. `meaning` says all that the kernel's meaning depends on, and `notes` how it was
    read. With `fallback`, the original runs where the rewrite is refused or slower.
    """

    def __init__(
        self,
        name: str,
        kernel: ir.Kernel | CannotRewrite,
        parameters: Sequence[ir.Parameter] | None,
        original: Original,
        meaning: str,
        notes: Sequence[str],
        fallback: bool,
        is_global: bool = True,
    ) -> None:
        self.name, self.kernel, self.original = name, kernel, original
        self.parameters, self._notes, self._fallback = parameters or (), notes, fallback
        self.result = ir.result_of(self.parameters)
        self._meaning, self.rewrites = meaning, rewrites.shared(meaning)
        self._reading = Reading(kernel, parameters, is_global, self.rewrites)
        self._reader = self._reading.reader
        self._refusals = Cache[Any, Refusal](MOST_LAUNCHES)
        self._is_slower = Cache[Any, bool](MOST_LAUNCHES)  # by rewrite, and the size's magnitude
        self._arrangements = Cache[Any, list[Arrangement]](MOST_LAUNCHES)
        self._planned = Cache[Any, list[tuple[Run, Arrangement]]](MOST_LAUNCHES)

    def replay(
        self, grid: Any, block: Any, args: Any, shared_mem: Any, may_resize: bool = True
    ) -> bool:
        """The hot path. Gives False, and does nothing, unless arrays like these have plans."""
        if self._reader is None:
            return False
        try:
            signatures, integers, values = self._reader.glance(args)
            key = grid, block, shared_mem, *signatures, *integers
            planned = self._planned.get(key) or ()
        except (NeedsCopy, TypeError, ValueError):  # `read` says what is wrong
            return False
        for run, arrangement in planned:  # noqa: B007
            if arrangement.holds(values):
                break
        else:
            keys = key, (block, *signatures)
            if not may_resize or not (resized := self._resize(keys, grid, shared_mem, values)):
                return False
            run, arrangement = resized
        run(values)
        for number, tell in arrangement.written:
            tell(args[number])
        return True

    def _resize(
        self, keys: tuple[Any, Any], grid: Any, shared_mem: Any, values: list[Any]
    ) -> tuple[Run, Arrangement] | None:
        """Plans for new integers or a new grid, where the arrays are like earlier ones."""
        for arrangement in self._arrangements.get(keys[1]) or ():
            run = arrangement.holds(values) and arrangement.binder.rebind(grid, shared_mem, values)
            if run:
                run = arrangement.ordered(run)
                remember(self._planned, keys[0], (run, arrangement))
                return run, arrangement
        return None

    def read(self, grid: Any, block: Any, args: Any, shared_mem: Any) -> Arguments:
        """Checks the arguments. Raises CannotRewrite if no rewrite can be sought for them, as
        where the reach behind a bare address is not known."""
        given, refusal = self._reading.read(grid, block, args, shared_mem)
        if refusal is not None:
            raise CannotRewrite(*refusal.args)
        return given

    def _look_up(self, *call: Any) -> tuple[Arguments, Proved | Refusal]:
        given, refusal = self._reading.read(*call)
        if refusal is None:
            return given, self.find(given, call[2])
        if not self._fallback or given.device == backends.HOST:
            raise CannotRewrite(*refusal.args)
        return given, Refusal(refusal, {})

    def launch(self, grid: Any, block: Any, args: Any, shared_mem: Any) -> None:
        """What `replay` did not take. It analyses and checks if it must."""
        given, found = self._look_up(grid, block, args, shared_mem)
        if isinstance(found, Proved) and not self._is_set_aside(found, given):
            return self.run_proved(found, given, (grid, block, args, shared_mem))
        with placement.current(given.kind, given.device):
            self.run_original(given, args)
        declared = enumerate(self.parameters)
        read = {n for n, p in declared if "const" in p.declared.partition("*")[0].split()}
        return tell_written(args, set(range(len(args))) - read)

    def run_proved(self, found: Proved, given: Arguments, call: tuple[Any, Any, Any, Any]) -> None:
        """Plans and runs it, and keeps the plans for `replay`. `call` is what `given` was read
        from."""
        grid, block, args, shared_mem = call
        changed = found.runner.calls.written
        self._check_writeable(given, args, changed)
        runner, bare = found.runner, self._reading.bare(given, args)
        arrangement = (
            AtAddresses(runner, given, args, bare) if bare else Arrangement(runner, given, args)
        )
        run = arrangement.ordered(arrangement.binder.bind())
        run(arguments.values_of(self.parameters, given.values))
        tell_written(args, changed)
        if bare:
            self._reading.learn(runner, given)
        assert self._reader is not None
        with suppress(NeedsCopy, TypeError, ValueError):
            signatures, integers, _ = self._reader.glance(args)
            key = grid, block, shared_mem, *signatures, *integers
            remember(self._planned, key, (run, arrangement))
            nbytes = sum(buffer.nbytes for buffer in given.launch.buffers.values())
            if not bare and (not self._fallback or 2 * nbytes < _WORTH_TIMING_BYTES):
                remember(self._arrangements, (block, *signatures), arrangement)

    def explain(self, grid: Any, block: Any, args: Any, shared_mem: int) -> str:
        return self.report(grid, block, args, shared_mem).text

    def report(self, grid: Any, block: Any, args: Any, shared_mem: int) -> Report:
        (given, found), reading = self._look_up(grid, block, args, shared_mem), list(self._notes)
        if isinstance(found, Refusal):
            heading = f"{self.name} is not rewritten: with fallback=True the original runs."
            return Report("\n".join([heading, str(found.error), *reading[1:]]))
        with placement.current(given.kind, given.device), terms.scope():
            rewrite = self._describe(found, given)
            steps = list(Binder(found.runner, given.launch, given.kind, given.device).describe())
            times = self._time(rewrite, given)
            text = explanation.explanation(
                rewrite, reading, steps, found.checked, found.hazards, times
            )
            verdict = explanation.no_gain(rewrite, times)
        text += "\n  So the original runs instead (fallback=True)." * self._is_set_aside(
            found, given
        )
        return Report(text, verdict, times)

    def to_python(
        self, grid: Any, block: Any, args: Any, shared_mem: int, may_be_longer: Collection[int] = ()
    ) -> str:
        given, found = self._to_print(grid, block, args, shared_mem)
        longer = {*may_be_longer, *self._reading.bare(given, args)}
        return module.text(found.runner.calls, self.parameters, given.launch, given.values, longer)

    def to_cuda(
        self, grid: Any, block: Any, args: Any, shared_mem: int, route: str | None = None
    ) -> file.Printed:
        given, found = self._to_print(grid, block, args, shared_mem)
        with ANALYSING:
            with terms.scope():
                rewrite = self._describe(found, given)
                formula = explanation.sections(rewrite, (), "", ())["Formula"]
                verdict = explanation.no_gain(rewrite, None)
            kernel, calls, launch = rewrite.kernel, rewrite.calls, given.launch
            subject = Subject(
                kernel,
                launch,
                self.original.standalone(),
                partial(samples.samples_of, kernel, calls, launch, given.values),
                found.hazards,
                formula,
                verdict,
            )
            return file.of_calls(subject, calls, route)

    def _to_print(self, *call: Any) -> tuple[Arguments, Proved]:
        given = self.read(*call)
        found = self.find(given, call[2], is_own=True)
        if isinstance(found, Refusal):
            raise CannotRewrite(*found.error.args)
        return given, found

    def find(self, given: Arguments, args: Any, is_own: bool = False) -> Proved | Refusal:
        """A refusal is returned only if the original may run in its place."""
        if isinstance(self.kernel, CannotRewrite):
            return Refusal(self.kernel, {})
        found = self.rewrites.find(given, is_own) or self._refusals.get(given[:2])
        if found is None:
            if given.is_capturing():
                raise CaptureError(f"{self.name} has not been rewritten for these arguments")
            with ANALYSING, placement.current(given.kind, given.device), terms.scope():
                found = self.rewrites.find(given, is_own) or self._rewrite(
                    self.kernel, given, is_own
                )
        if isinstance(found, Refusal) and not _may_run(found, args):
            raise CannotRewrite(*found.error.args)
        return found

    def _rewrite(self, kernel: ir.Kernel, given: Arguments, is_own: bool) -> Proved | Refusal:
        try:
            return self.rewrites.make(kernel, self.original, given, is_own)
        except CannotRewrite as error:
            overreads: dict[int, tuple[int, int]] | None = None
            if self._fallback and not isinstance(error, Misaligned):
                is_outside = isinstance(error, OutOfBounds)
                overreads = reach.overreads(kernel, given.launch) if is_outside else {}
            return self._refusals.add(given[:2], Refusal(error.with_traceback(None), overreads))
        except MemoryError as error:
            raise OutOfMemoryError(
                f"there is no room to check {self.name}: {error}; free other arrays"
            ) from None

    def _describe(self, found: Proved, given: Arguments) -> Rewrite:
        """Gives its calls, with the formulas of this launch, which only people and timings need."""
        assert isinstance(self.kernel, ir.Kernel)
        effect = effect_for(self.kernel, given.launch)
        return Rewrite(self.kernel, given.launch, effect, found.runner.calls, {}, 0)

    def _is_set_aside(self, found: Proved, given: Arguments) -> bool:
        """Whether the original runs, since it is faster on large launches of about this size."""
        if not self._fallback or given.device == backends.HOST:
            return False
        nbytes = found.runner.least_bytes(given.launch)
        key = found.runner, given.device, nbytes.bit_length()
        is_slower = self._is_slower.get(key)
        if is_slower is None and nbytes >= _WORTH_TIMING_BYTES and not given.is_capturing():
            times = None
            with (
                ANALYSING,
                placement.current(given.kind, given.device),
                terms.scope(),
                suppress(CannotRewrite),
            ):
                times = self._time(self._describe(found, given), given)
            is_slower = times is not None and times.rewrite > explanation.NO_GAIN * times.original
            self._is_slower.add(key, is_slower)
        return bool(is_slower)

    def _time(self, rewrite: Rewrite, given: Arguments) -> Times | None:
        if not checking.suits_gpu(rewrite, self.original, given.device):
            return None
        import cupy

        from blasify.arrays.cupy_kind import KIND

        try:
            values = trials.draw_copies(
                rewrite, cupy, given.values, trials.Trial("positive")
            ).arguments
            floor = explanation.least_bytes(rewrite) / limits.bytes_per_second(KIND, given.device)
        except MemoryError:
            return None
        run = Binder(Runner(rewrite.calls), rewrite.launch, given.kind, given.device).bind()
        numbers = arguments.values_of(rewrite.kernel.parameters, values)
        runs: dict[str, Callable[[], object]] = {
            "original": partial(self.original.on_gpu, rewrite.launch, given.device, values),
            "rewrite": lambda: run(list(numbers)),
        }
        seconds = medians(runs)
        card = backends.device(given.device).target.name
        return Times(seconds["original"], seconds["rewrite"], floor, card)

    def _check_writeable(self, given: Arguments, args: Any, written: list[int]) -> None:
        for number in written:
            if given.device == backends.HOST:
                is_read_only = not given.values[number].flags.writeable
            else:
                loan = None if arguments.kind_of(type(args[number])) else lent.loan_of(args[number])
                is_read_only = loan is not None and loan[0].is_read_only
            if is_read_only:
                name = self.parameters[number].name
                raise ArgumentError(f"the kernel writes `{name}`, which is read-only; pass a copy")

    def run_original(self, given: Arguments, args: Any) -> None:
        if given.device != backends.HOST:
            with lent.ordered(given.streams, given.device):
                self.original.on_gpu(given.launch, given.device, given.values)
        elif isinstance(self.kernel, CannotRewrite):
            reason, line, text = self.kernel.args
            raise CannotRewrite(
                f"{reason}. The original can run in its place only on a GPU", line, text
            )
        else:
            arrays = given.launch.buffers.keys() - self._reading.bare(given, args)
            allocations = {number: allocation(args[number]) for number in arrays}
            self.original.on_host(self.kernel, given.launch, given.values, allocations)


def tell_written(args: Any, numbers: Collection[int]) -> None:
    for number in numbers:
        if kind := arguments.kind_of(type(args[number])):
            kind.written(args[number])


def _may_run(refusal: Refusal, args: Any) -> bool:
    """A read past an argument does no harm while it stays inside the argument's allocation."""
    if refusal.overreads is None:
        return False
    pairs = ((span, allocation(args[number])) for number, span in refusal.overreads.items())
    return all(room[0] <= read[0] and read[1] <= room[1] for read, room in pairs)
