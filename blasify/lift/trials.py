"""Random copies of a launch's arguments, and whether two runs on them agree."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from blasify.arrays.views import view
from blasify.lift import indices, terms, values
from blasify.lift.program import Program
from blasify.lift.statements import Statement
from blasify.lift.terms import Term, extent, volume
from blasify.problems import dtypes
from blasify.problems.dtypes import DType
from blasify.problems.layout import VECTOR_BYTES, round_up

_PERIOD = 100_003  # a prime, so that no stride meets the same value twice in a row
_CHUNK, _SHAKES = 1 << 24, 6


class Copies:
    """Each group of buffers as bytes, in NumPy or CuPy, and the numbers that go with them."""

    def __init__(
        self, program: Program, xp: Any, groups: dict[int, Any], numbers: list[Any]
    ) -> None:
        self.program, self.xp, self.groups, self.numbers = program, xp, groups, numbers

    @property
    def arguments(self) -> list[Any]:
        given = list(self.numbers)
        for number, buffer in self.program.launch.buffers.items():
            content = self.groups[buffer.group][buffer.start : buffer.start + buffer.nbytes]
            given[number] = content.view(self.program.dtypes[number])
        return given

    def twin(self) -> "Copies":
        groups = {group: content.copy() for group, content in self.groups.items()}
        return Copies(self.program, self.xp, groups, self.numbers)

    def box(self, statement: Statement) -> Any:
        return _box(self.groups[statement.memory.group], statement)


def _box(content: Any, statement: Statement, dtype: Any = None) -> Any:
    size, weights = statement.value.dtype.itemsize, indices.coefficients(statement.address)
    strides = [weights[axis] // size for axis in statement.axes]
    start = indices.offset(statement.address) // size
    return view(
        content,
        [*map(extent, statement.axes), 1],
        [*strides, 0],
        start=start,
        dtype=dtype or statement.value.dtype,
    )


def _samples(
    rng: np.random.Generator, dtype: DType, count: int, is_signed: bool, has_zeros: bool
) -> Any:
    """Floats are small multiples of a power of two, so that most sums are exact in any order."""
    if dtype == dtypes.BOOL:
        return rng.integers(0, 2, count).astype(dtype)
    top = 255 if dtype == dtypes.UINT8 else 31
    whole = rng.integers(not has_zeros, top + 1, count)
    whole *= rng.choice((-1, 1), count) if is_signed and dtype.kind != "u" else 1
    return (whole / (16 if is_signed else 32) if values.is_float(dtype) else whole).astype(dtype)


def drawn(
    program: Program, xp: Any, given: list[Any], seed: int, jitter: tuple[int, float] = (0, 0.0)
) -> Copies:
    """An even seed gives either sign, and an odd one suits logarithms and roots.

    `jitter` is another seed, and the relative size of a change that it makes to every float.
    """
    rng, shaker = np.random.default_rng(seed), np.random.default_rng(jitter[0])
    parts = terms.subterms(statement.value for statement in program.effect.statements)
    has_zeros = seed % 2 == 0 and not any(part.op in ("quotient", "fmod") for part in parts)
    read_as = {part.data.group: part.dtype for part in parts if part.op == "load"}

    def draw(dtype: DType, count: int, is_buffer: bool) -> Any:
        samples = _samples(rng, dtype, count, is_buffer and seed % 2 == 0, is_buffer and has_zeros)
        if jitter[1] and values.is_float(dtype):
            samples = (samples * (1 + jitter[1] * shaker.choice((-1, 1), count))).astype(dtype)
        return samples

    groups, numbers = {}, list(given)
    buffers = program.launch.buffers
    for group in sorted({buffer.group for buffer in buffers.values()}):
        nbytes = max(b.start + b.nbytes for b in buffers.values() if b.group == group)
        dtype = read_as.get(group) or program.kernel.parameters[group].points_at or dtypes.FLOAT32
        content = xp.empty(round_up(nbytes + 1, VECTOR_BYTES), np.uint8)
        tile = xp.asarray(
            draw(dtype, min(content.size // dtype.itemsize, _PERIOD), True).view(np.uint8)
        )
        whole = content.size // tile.size * tile.size
        content[:whole].reshape(-1, tile.size)[...] = tile
        content[whole:] = tile[: content.size - whole]
        groups[group] = content
    rng = np.random.default_rng(0)  # the same numbers each time, so that calls are replayed
    for number, parameter in enumerate(program.kernel.parameters):
        if parameter.is_pointer:
            continue
        holder = np.array(given[number])
        for field in parameter.fields:
            if values.is_float(dtype := field.variable.dtype):
                view(holder, (1,), start=field.offset_bytes // dtype.itemsize, dtype=dtype)[:] = (
                    draw(dtype, 1, False)
                )
        numbers[number] = holder[()]
    return Copies(program, xp, groups, numbers)


def _depth(term: Term) -> int:
    return sum(
        volume(total.args[2:])
        for total in terms.find([term], "reduce")
        if total.data in ("add", "multiply")
    )


def tolerance(program: Program, statement: Statement) -> float:
    """What rounding can do, relative to the result's size. For an integer, 1 or 0 outright."""
    used = {part.dtype for part in terms.subterms([statement.value]) if values.is_float(part.dtype)}
    if not values.is_float(statement.value.dtype):
        return float(bool(used))  # a float that is rounded to it may fall on either side
    if statement.value.op in ("load", "constant", "scalar"):
        return 0.0
    # The original's own sum, which is often serial, may lose a rounding at every term.
    sums = terms.find([statement.value], "reduce")
    coarsest, in_sums = (
        max(map(_epsilon, group), default=0.0) for group in (used, {x.dtype for x in sums} & used)
    )
    return (
        coarsest * ((8 if coarsest > 1e-4 else 64) + program.angle_error)
        + in_sums * _depth(statement.value) / 4
    )


def _epsilon(dtype: DType) -> float:
    return 2.0**-7 if dtype == dtypes.BFLOAT16 else float(np.finfo(dtype).eps)


class Disagreement(Exception):
    """The two runs differ by more than rounding."""


def difference(
    got: Copies,
    wanted: Copies,
    written: dict[int, Any] | None,
    shaken: Callable[[int, float], Copies],
) -> float:
    """The largest relative difference, or Disagreement. It changes `got`.

    `written` marks the bytes of each group that the original has reached, if it ran only in part.
    `shaken` runs the rewrite on inputs that differ by a rounding, to show what rounding can do.
    """
    program, worst = got.program, 0.0
    for statement in program.effect.statements:
        size, count = statement.value.dtype.itemsize, len(got.box(statement))
        group = statement.memory.group
        marks = None if written is None else _box(written[group], statement, f"u{size}")
        rows = max(_CHUNK * count // volume(statement.axes), 1)
        for part in (slice(start, start + rows) for start in range(0, count, rows)):
            pick = ... if marks is None else marks[part] != 0
            select = partial(_selected, statement, part, pick)
            worst = max(worst, _compared(got, wanted, shaken, statement, select))
    for statement in program.effect.statements:
        bits, group = f"u{statement.value.dtype.itemsize}", statement.memory.group
        _box(got.groups[group], statement, bits)[...] = _box(wanted.groups[group], statement, bits)
    for group, content in got.groups.items():
        if not bool((content.view(np.uint64) == wanted.groups[group].view(np.uint64)).all()):
            name = program.kernel.parameters[group].name
            raise Disagreement(f"only one of them changes some element of `{name}`")
    return worst


def _selected(statement: Statement, part: slice, pick: Any, copies: Copies) -> Any:
    found = copies.box(statement)[part][pick]
    return found.astype(np.float32) if found.dtype in dtypes.HALVES else found


def _compared(
    got: Copies,
    wanted: Copies,
    shaken: Callable[[int, float], Copies],
    statement: Statement,
    select: Callable[[Copies], Any],
) -> float:
    xp, allowed = got.xp, tolerance(got.program, statement)
    a, b = select(got), select(wanted)
    differs = (a != b) & ((a == a) | (b == b))
    if not bool(differs.any()):
        return 0.0
    is_float = values.is_float(a.dtype)
    a, b = a.astype(np.float64), b.astype(np.float64)
    sizes = xp.where(xp.isfinite(b), abs(b), 0)
    scale = sizes + sizes.mean() + math.ulp(0) if is_float else 1.0
    gap = xp.where(differs, abs(a - b), 0)
    is_near = gap <= allowed * scale
    wrong = differs & ~is_near if allowed else differs
    for seed in range(1, _SHAKES + 1):
        if allowed and bool(wrong.any()):
            other = select(shaken(seed, min(allowed, 1e-2) / 8 if is_float else 1e-6))
            is_unstable = xp.isfinite(other) != xp.isfinite(a)
            wrong &= ~(is_unstable | (gap <= 2 * abs(other - a)))
    if bool(wrong.any()):
        ours, theirs = (float(x.ravel()[int(wrong.argmax())]) for x in (a, b))
        name = statement.memory.name
        raise Disagreement(f"`{name}` gets {ours:.9g} where the original gives {theirs:.9g}")
    return float(xp.where(is_near, gap / scale, 0).max()) if is_float else 0.0
