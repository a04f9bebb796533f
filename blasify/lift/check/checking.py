"""Runs a rewrite and its original side by side on random copies, at a cost that stays bounded."""

import dataclasses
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
from blasify.lift.analysis import reach
from blasify.lift.analysis.hazards import Misaligned, OutOfBounds, Race
from blasify.lift.calls.runner import Binder, Runner
from blasify.lift.calls.scheduling import Rewrite, effect_for, rewrite_for
from blasify.lift.check import differences, other_sizes, screening, trials
from blasify.lift.check.original import Original
from blasify.lift.check.trials import Copies, Trial
from blasify.lift.launch.arguments import values_of
from blasify.lift.launch.placement import Arguments
from blasify.lift.launch.shape import Dim3, Launch
from blasify.lift.symbolic import terms
from blasify.lift.symbolic.assumptions import example
from blasify.lift.symbolic.indices import count_of
from blasify.lift.symbolic.terms import Reduce
from blasify.problems import dtypes
from blasify.problems.layout import round_up

# All are estimated from counts of statements, so the same launch always gets the same check.
_GPU_SECONDS, _WHOLE_SECONDS, _PART_SECONDS = 3.0, 0.4, 0.2
_MOST_SECONDS = 30.0  # whatever the estimate
_SAMPLED_BLOCKS, _OTHER_SIZES = 12, 3
_MOST_TERMS, _MOST_PRODUCTS = 1 << 28, 1 << 31  # that a rewrite may work through on a CPU
_MOST_HOST_BYTES = 1 << 30  # of buffers, for copies of them to be made whole
_MOST_PART_BYTES = 1 << 32  # that the smallest check may span


def check(
    rewrite: Rewrite, original: Original, arguments: Arguments, may_leave: bool = True
) -> str:
    """Says what was compared. Raises CannotRewrite unless the two agree.

    With `may_leave`, a GPU that has no room for the copies leaves the check to the host.
    """
    launch = rewrite.launch
    on_host = arguments._replace(device=backends.HOST, kind=numpy_kind.KIND)
    blocks = math.prod(launch.grid)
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

    def interpreted(kernel: Rewrite, chosen: Sequence[Dim3] | None, what: str) -> str:
        run = partial(_interpret, original, kernel, chosen)
        return _compare(kernel, on_host, run, f"{what}, against the interpreted original")

    fits = _bytes(launch) <= _MOST_HOST_BYTES
    if fits and _interpreter_seconds(rewrite, blocks) <= _WHOLE_SECONDS:
        return interpreted(rewrite, None, "the whole launch")
    if fits and rewrite.effect.blocks_are_independent and _is_affordable(rewrite):
        for count in (_SAMPLED_BLOCKS, 2):
            if _interpreter_seconds(rewrite, count) <= _PART_SECONDS:
                chosen = _sample_blocks(launch.grid, count)
                return interpreted(
                    rewrite, chosen, f"what {len(chosen)} of the {blocks:,} blocks write"
                )
    grid = min(launch.grid[0], 3), min(launch.grid[1], 2), min(launch.grid[2], 2)
    most = next(
        (1 << bits) + 1
        for bits in range(20, -1, -1)
        if not bits or _interpreter_seconds(rewrite, math.prod(grid), 1 << bits) <= _PART_SECONDS
    )
    long = {loop for nest in rewrite.effect.work for loop, passes in nest if example(passes) > most}
    kernel = dataclasses.replace(rewrite.kernel, body=_shorten(rewrite.kernel.body, long, most))
    try:
        part = _trim(kernel, launch._replace(grid=grid))
        if _bytes(part) > _MOST_HOST_BYTES:
            part = _trim(kernel, launch._replace(grid=(1, 1, 1)))
        if _bytes(part) > _MOST_PART_BYTES:
            raise CannotRewrite(
                f"one block spans {_bytes(part):,} bytes, where the limit is 4 GiB; use smaller "
                "sizes or a smaller block"
            )
        smaller = rewrite_for(kernel, part)
    except CannotRewrite as error:
        raise CannotRewrite(
            f"the launch is too large to check whole, and in a part of it {error.reason}",
            error.line,
        ) from None
    loops = f" and loops cut to {most} passes" if long else ""
    return interpreted(
        smaller, None, f"a rewrite for the same sizes with the grid cut to {part.grid}{loops}"
    )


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
            and _interpreter_seconds(small, math.prod(launch.grid)) <= _PART_SECONDS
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


def _bytes(launch: Launch) -> int:
    return sum(buffer.nbytes for buffer in launch.buffers.values())


def _trim(kernel: ir.Kernel, launch: Launch) -> Launch:
    """With each buffer no longer than the launch needs."""
    accesses, _, refusal = reach.trace(kernel, launch)
    arguments = list(launch.arguments)
    for number, end in () if refusal else reach.ends(kernel, accesses).items():
        if (buffer := launch.buffers.get(number)) is not None:
            nbytes = min(buffer.nbytes, round_up(end, buffer.dtype.itemsize))
            arguments[number] = buffer._replace(nbytes=nbytes)
    return launch._replace(arguments=tuple(arguments))


def suits_gpu(rewrite: Rewrite, original: Original, device: int) -> bool:
    """Whether the original can be launched there, and will soon be done."""
    threads = math.prod((*rewrite.launch.grid, *rewrite.launch.block))
    is_quick = rewrite.effect.steps() * (1e-7 + threads * 1e-12) <= _GPU_SECONDS
    return device != backends.HOST and is_quick and original.compiled(device).takes(rewrite.launch)


def _interpreter_seconds(rewrite: Rewrite, blocks: int, most_passes: float = math.inf) -> float:
    threads = blocks * math.prod(rewrite.launch.block)
    return rewrite.effect.steps(most_passes) * (2e-6 if threads == 1 else 1e-5 + threads * 1e-8)


def _is_affordable(rewrite: Rewrite) -> bool:
    sums = terms.find((statement.value for statement in rewrite.effect.assignments), Reduce)
    products = sum(count_of(total.free) * count_of(total.variables) for total in sums)
    return rewrite.work <= _MOST_TERMS and products <= _MOST_PRODUCTS


def _sample_blocks(grid: Dim3, count: int) -> list[Dim3]:
    """The first block, the last, and others at random."""
    last = math.prod(grid) - 1
    ranks = {0, last, *map(int, np.random.default_rng(0).integers(0, last + 1, count - 2))}
    return [(r % grid[0], r // grid[0] % grid[1], r // grid[0] // grid[1]) for r in sorted(ranks)]


def _shorten(body: ir.Body, loops: set[int], most: int) -> ir.Body:
    result: list[ir.Statement] = []
    for statement in body:
        is_long = id(statement) in loops
        for part in ("body", "then", "otherwise"):
            if hasattr(statement, part):
                inner: Any = {part: _shorten(getattr(statement, part), loops, most)}
                statement = dataclasses.replace(statement, **inner)
        if is_long and isinstance(statement, ir.While):
            count, line = ir.Variable("passes", dtypes.INT64), statement.line
            zero, one, limit = (ir.Constant(n, dtypes.INT64) for n in (0, 1, most))
            has_room = ir.Apply("less", dtypes.BOOL, (count, limit))
            condition = ir.Choose(
                has_room, statement.condition, ir.Constant(False, dtypes.BOOL), dtypes.BOOL
            )
            step = ir.Assign(count, ir.Apply("add", dtypes.INT64, (count, one)), line)
            result.append(ir.Assign(count, zero, line))
            statement = ir.While(condition, (step, *statement.body), line)
        result.append(statement)
    return tuple(result)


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
