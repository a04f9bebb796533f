"""Runs a rewrite and its original side by side on random copies, at a cost that stays bounded."""

import itertools
import math
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from blasify import backends
from blasify.arrays import numpy_kind
from blasify.errors import ArgumentError, ArgumentTypeError, CannotRewrite
from blasify.lift import ir
from blasify.lift.analysis.hazards import Misaligned, OutOfBounds, Race
from blasify.lift.calls.runner import Binder, Runner
from blasify.lift.calls.scheduling import Rewrite, effect_for
from blasify.lift.check import differences, other_sizes, parts, screening, trials
from blasify.lift.check.original import Original
from blasify.lift.check.trials import Copies, Trial
from blasify.lift.launch.arguments import values_of
from blasify.lift.launch.placement import Arguments
from blasify.lift.launch.shape import Dim3, Launch

# Both are estimated from counts of statements, so the same launch always gets the same check.
_GPU_SECONDS, _MOST_SECONDS = 3.0, 30.0
_OTHER_SIZES, _MOST_LOCAL_BYTES = 3, 512 << 10


def check(
    rewrite: Rewrite, original: Original, arguments: Arguments, may_leave: bool = True
) -> str:
    """Says what was compared. Raises CannotRewrite unless the two agree.

    With `may_leave`, a GPU that has no room for the copies leaves the check to the host.
    """
    launch = rewrite.launch
    on_host = arguments._replace(device=backends.HOST, kind=numpy_kind.KIND)
    if suits_gpu(rewrite, original, arguments.device):
        try:
            run = partial(original.on_gpu, launch, arguments.device)
            what = (
                f"the whole launch, against the original {original.compiled(arguments.device).how}"
            )
            return _compare(rewrite, arguments, run, what)
        except MemoryError:
            if not may_leave:
                raise

    part, blocks, what = parts.choose(rewrite)
    interpret = partial(_interpret, original, part, blocks)
    return _compare(part, on_host, interpret, f"{what}, against the interpreted original")


def check_other_sizes(rewrite: Rewrite, original: Original, arguments: Arguments) -> str | None:
    """As `check`, on the host at a few small, odd sizes. Gives None if they differ at any."""
    calls, kernel, others = rewrite.calls, rewrite.kernel, dict[Launch, None]()
    on_host = arguments._replace(device=backends.HOST, kind=numpy_kind.KIND)
    for values in itertools.islice(other_sizes.draw(calls.domain), 2 * _OTHER_SIZES):
        launch = other_sizes.launch_at(rewrite.launch, calls.domain, values)
        if len(others) == _OTHER_SIZES or launch in others:
            continue
        try:
            small = rewrite._replace(launch=launch, effect=effect_for(kernel, launch))
        except CannotRewrite as error:
            if isinstance(error, OutOfBounds | Misaligned | Race):
                return None
            continue
        if (
            small.effect.assignments
            and parts.interpreter_seconds(small, math.prod(launch.grid)) <= parts.PART_SECONDS
        ):
            try:
                run = partial(_interpret, original, small, None)
                _compare(small, on_host, run, "", [Trial("signed"), Trial("positive")])
            except CannotRewrite:
                return None
            others[launch] = None
    said = f"\nand at {len(others)} other, small sizes, against the interpreted original"
    return said * bool(others)


def _interpret(
    original: Original, rewrite: Rewrite, blocks: Sequence[Dim3] | None, values: list[Any]
) -> dict[int, Any] | None:
    written = original.interpreted(rewrite.kernel, rewrite.launch, values, blocks, _MOST_SECONDS)
    return None if blocks is None else written


def suits_gpu(rewrite: Rewrite, original: Original, device: int) -> bool:
    """Whether the original can be launched there, and will soon be done."""
    threads = math.prod((*rewrite.launch.grid, *rewrite.launch.block))
    is_quick = rewrite.effect.steps() * (1e-7 + threads * 1e-12) <= _GPU_SECONDS
    if device == backends.HOST or not is_quick or _overflows_a_stack(rewrite.kernel):
        return False
    return original.compiled(device).takes(rewrite.launch)


def _overflows_a_stack(kernel: ir.Kernel) -> bool:
    """A plain function's local arrays may be larger than a GPU allows a thread."""
    nodes = ir.every_node(kernel.body)
    arrays = {x for x in nodes if isinstance(x, ir.Array) and x.space == "local"}
    return sum(x.nbytes or 0 for x in arrays) > _MOST_LOCAL_BYTES


def _compare(
    rewrite: Rewrite,
    arguments: Arguments,
    original: Callable[[list[Any]], dict[int, Any] | None],
    what: str,
    each: Sequence[Trial] = (),
) -> str:
    given = arguments.values
    try:
        planned = Binder(
            Runner(rewrite.calls), rewrite.launch, arguments.kind, arguments.device
        ).bind()
    except (ArgumentError, ArgumentTypeError) as error:  # such as too many operands for one kernel
        raise CannotRewrite(f"its calls cannot run: {error}") from None
    xp = np if arguments.device == backends.HOST else sys.modules["cupy"]

    def perturbed(trial: Trial, like: Copies, seed: int, size: float) -> Copies:
        copies = trials.draw_copies(rewrite, xp, given, trial, (seed, size))
        original(copies.arguments)
        return copies.part(like.groups, like.xp)

    each, worst = each or trials.trials_of(rewrite), 0.0
    for trial in each:
        wanted = trials.draw_copies(rewrite, xp, given, trial)
        got = wanted.twin()
        with np.errstate(all="ignore"):
            written = original(wanted.arguments)
            planned(values_of(rewrite.kernel.parameters, got.arguments))
            if xp is not np:
                got, wanted, screened = screening.screen(got, wanted, arguments.device)
                worst = max(worst, screened)
            marks = None if written is None else _by_group(wanted, written)
            again = partial(perturbed, trial, wanted)
            try:
                worst = max(worst, differences.difference(got, wanted, marks, again))
            except differences.Disagreement as error:
                statements = rewrite.effect.assignments
                raise CannotRewrite(
                    f"on random data ({trial.kind}) the rewrite differs from the original: {error}",
                    statements[0].line if statements else 0,
                ) from None
        del got, wanted, again
    verdict = f"they differ by at most {worst:.1e} of the values' size" if worst else "they agree"
    kinds = ", ".join(dict.fromkeys(trial.kind for trial in each))
    return f"{what}, on {len(each)} sets of random data ({kinds}): {verdict}"


def _by_group(copies: Copies, written: dict[int, Any]) -> dict[int, Any]:
    marks = {group: np.zeros(content.size, np.bool_) for group, content in copies.groups.items()}
    for number, mask in written.items():
        buffer = copies.rewrite.launch.buffers[number]
        marks[buffer.group][buffer.start : buffer.start + buffer.nbytes] |= mask
    return marks
