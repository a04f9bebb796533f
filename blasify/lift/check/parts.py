"""Chooses how much of a launch the host can afford to check.

It is the whole launch, or else what a few blocks write, or else a second rewrite of a smaller one.
All times are estimates, so the same launch always gets the same check.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from blasify import backends
from blasify.arrays import numpy_kind
from blasify.errors import ArgumentError, ArgumentTypeError, CannotRewrite
from blasify.lift import ir
from blasify.lift.analysis import reach
from blasify.lift.calls.model import Pass
from blasify.lift.calls.runner import Binder, Runner
from blasify.lift.calls.scheduling import Rewrite, rewrite_for
from blasify.lift.launch.shape import Buffer, Dim3, Launch
from blasify.lift.symbolic.assumptions import example
from blasify.problems import dtypes
from blasify.problems.layout import round_up

# Each is for one trial. The first three are the interpreter's, and the others those of the calls
# and the copies: as a rule, for calls that run at no other size, and where nothing else will do.
_WHOLE_SECONDS, PART_SECONDS, _UNCUT_SECONDS = 0.4, 0.2, 3.0
_USUAL_SECONDS, _ONLY_SECONDS, _LAST_SECONDS = 0.5, 1.5, 20.0
_COPIED_BYTES_PER_SECOND = 3e8  # to draw two copies and compare them
_GATHER_SECONDS, _NODE_SECONDS = 1e-8, 1e-9  # for each element
_SLOWNESS = 4  # of one core, beside the cost model's CPU
_SAMPLED_BLOCKS = 12
_LARGE, _SHRINKING = 128, 8


class Part(NamedTuple):
    rewrite: Rewrite
    blocks: Sequence[Dim3] | None  # that the original runs, if not all
    what: str


def choose(rewrite: Rewrite) -> Part:
    """Raises CannotRewrite if no part is both understood and affordable."""
    domain, found = rewrite.calls.domain, list[tuple[float, Part]]()
    is_general = len(domain.equalities) < len(domain.symbols)
    if own := _own_part(rewrite):
        found.append((_host_seconds(rewrite), own))
        if found[0][0] <= (_USUAL_SECONDS if is_general else _ONLY_SECONDS):
            return own
    errors = []
    for launch, what in _smaller_launches(rewrite.launch):
        try:
            part = _second_rewrite(rewrite, launch, what)
        except CannotRewrite as error:
            errors.append(error)
            continue
        if part.rewrite.effect.assignments or not rewrite.effect.assignments:
            slow = interpreter_seconds(part.rewrite, math.prod(part.rewrite.launch.grid))
            found.append((_host_seconds(part.rewrite) + max(slow - _WHOLE_SECONDS, 0), part))
            if found[-1][0] <= _USUAL_SECONDS:
                return part
    seconds, cheapest = min(found, key=lambda x: x[0], default=(math.inf, None))
    if cheapest and seconds <= _LAST_SECONDS:
        return cheapest
    if errors:
        reason = f"the launch is too large to check whole, and in a part of it {errors[0].reason}"
        raise CannotRewrite(reason, errors[0].line)
    raise CannotRewrite(
        "the launch is too large to check, even in one block; use smaller sizes or a smaller block"
    )


def interpreter_seconds(rewrite: Rewrite, blocks: int, most_passes: float = math.inf) -> float:
    threads = blocks * math.prod(rewrite.launch.block)
    return rewrite.effect.steps(most_passes) * (2e-6 if threads == 1 else 1e-5 + threads * 1e-8)


def _host_seconds(rewrite: Rewrite) -> float:
    nbytes = sum(buffer.nbytes for buffer in rewrite.launch.buffers.values())
    try:
        binder = Binder(Runner(rewrite.calls), rewrite.launch, numpy_kind.KIND, backends.HOST)
        planned = sum(
            plan.seconds if plan else math.prod(outs[0].shape) * _GATHER_SECONDS
            for _, plan, outs in binder.plans()
        )
    except (ArgumentError, ArgumentTypeError) as error:
        raise CannotRewrite(f"its calls cannot run: {error}") from None
    # The cost model counts a pass's bytes, and NumPy takes its formula a node at a time.
    nodes = [len(x.formula.nodes) for x in rewrite.calls.calls if isinstance(x, Pass)]
    stepwise = rewrite.work * sum(nodes) / max(len(nodes), 1) * _NODE_SECONDS
    return nbytes / _COPIED_BYTES_PER_SECOND + max(_SLOWNESS * planned, stepwise)


def _own_part(rewrite: Rewrite) -> Part | None:
    """Gives what the interpreter can run of the launch itself."""
    grid = rewrite.launch.grid
    if interpreter_seconds(rewrite, blocks := math.prod(grid)) <= _WHOLE_SECONDS:
        return Part(rewrite, None, "the whole launch")
    for count in (_SAMPLED_BLOCKS, 2) if rewrite.effect.blocks_are_independent else ():
        if interpreter_seconds(rewrite, count) <= PART_SECONDS:
            chosen = _sample_blocks(grid, count)
            return Part(rewrite, chosen, f"what {len(chosen)} of the {blocks:,} blocks write")
    return None


def _sample_blocks(grid: Dim3, count: int) -> list[Dim3]:
    """The first block, the last, and others at random."""
    last = math.prod(grid) - 1
    ranks = {0, last, *map(int, np.random.default_rng(0).integers(0, last + 1, count - 2))}
    return [(r % grid[0], r // grid[0] % grid[1], r // grid[0] // grid[1]) for r in sorted(ranks)]


def _smaller_launches(launch: Launch) -> Iterator[tuple[Launch, str]]:
    """Any launch that is analysed tests the rewriter, but the likest comes first."""
    grid = min(launch.grid[0], 3), min(launch.grid[1], 2), min(launch.grid[2], 2)
    cut = launch._replace(grid=grid)
    least = smaller = _shrink(cut)
    while (next_smaller := _shrink(least)) != least:
        least = next_smaller
    alone = (x._replace(grid=(1, 1, 1)) for x in (smaller, least, cut))
    for each in dict.fromkeys([cut, smaller, least, *alone]):
        yield each, "the same sizes" if each.arguments == launch.arguments else "smaller sizes"


def _shrink(launch: Launch) -> Launch:
    """Each large integer stays a multiple of any tile that divides it."""

    def less(n: int | None) -> int | None:
        is_large = n is not None and n > _LARGE
        return round_up(n // _SHRINKING, math.gcd(n, _LARGE)) if n and is_large else n

    arguments = (
        x if x is None or isinstance(x, Buffer) else tuple(map(less, x)) for x in launch.arguments
    )
    return launch._replace(arguments=tuple(arguments))


def _second_rewrite(rewrite: Rewrite, launch: Launch, sizes: str) -> Part:
    kernel, blocks = rewrite.kernel, math.prod(launch.grid)
    nodes = ir.every_node(kernel.body)
    if launch.arguments != rewrite.launch.arguments or any(
        isinstance(x, ir.Builtin) and x.name == "gridDim" for x in nodes
    ):  # its loops have other lengths, and a grid-stride loop is longer
        rewrite = rewrite_for(kernel, launch)
    most = next(
        (1 << bits) + 1
        for bits in range(20, -1, -1)
        if not bits or interpreter_seconds(rewrite, blocks, 1 << bits) <= PART_SECONDS
    )
    long = {loop for nest in rewrite.effect.work for loop, passes in nest if example(passes) > most}
    what = f"a rewrite for {sizes} with the grid cut to {launch.grid}"
    if long:
        short = dataclasses.replace(kernel, body=_shorten(kernel.body, long, most))
        try:
            found = rewrite_for(short, _trim(short, launch))
            return Part(found, None, f"{what} and loops cut to {most} passes")
        except CannotRewrite:  # as where the loop that fills a tile is cut
            if interpreter_seconds(rewrite, blocks) > _UNCUT_SECONDS:
                raise
    return Part(rewrite_for(kernel, _trim(kernel, launch)), None, what)


def _trim(kernel: ir.Kernel, launch: Launch) -> Launch:
    """With each buffer no longer than the launch needs."""
    accesses, _, refusal = reach.trace(kernel, launch)
    arguments = list(launch.arguments)
    for number, end in () if refusal else reach.ends(kernel, accesses).items():
        if (buffer := launch.buffers.get(number)) is not None:
            nbytes = min(buffer.nbytes, round_up(end, buffer.dtype.itemsize))
            arguments[number] = buffer._replace(nbytes=nbytes)
    return launch._replace(arguments=tuple(arguments))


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
