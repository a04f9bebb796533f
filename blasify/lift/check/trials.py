"""Random copies of a launch's arguments, of the kinds that show a wrong rewrite."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from blasify.arrays.views import view
from blasify.lift.analysis.recurrences import SPECIAL_VALUE_NOTES
from blasify.lift.calls.masking import MASK_NOTE
from blasify.lift.calls.scheduling import Rewrite
from blasify.lift.check import magnitudes
from blasify.lift.effects.assignments import Assignment
from blasify.lift.launch.shape import Launch
from blasify.lift.symbolic import indices, terms, values
from blasify.lift.symbolic.assumptions import example
from blasify.lift.symbolic.indices import count_of
from blasify.lift.symbolic.terms import FirstOrder, Load, Reduce, Scalar, System, Term, extents
from blasify.problems import dtypes
from blasify.problems.dtypes import DType
from blasify.problems.layout import VECTOR_BYTES, round_up

PERIOD = 100_003  # a prime, so that no stride meets the same value twice in a row
_KINDS = "signed", "positive", "sparse", "special", "wide"
_ADDING = "add", "subtract", "fma"
_GROWING = *_ADDING, "exp", "exp2", "expm1", "cosh", "power"
_SPECIAL = np.nan, np.inf, -np.inf, -0.0
# Just past the range of each integer type up to 32 bits.
_LARGE = 300.75, -300.75, 7e4, -7e4, 3e9, -3e9, 5e9


class Copies:
    """Each group of buffers as bytes, in NumPy or CuPy, and the numbers that go with them."""

    def __init__(
        self, rewrite: Rewrite, xp: Any, groups: dict[int, Any], numbers: list[Any]
    ) -> None:
        self.rewrite, self.xp, self.groups, self.numbers = rewrite, xp, groups, numbers

    @property
    def arguments(self) -> list[Any]:
        return arguments_in(self.groups, self.rewrite.launch, self.numbers)

    def twin(self) -> "Copies":
        groups = {group: self.xp.empty_like(content) for group, content in self.groups.items()}
        for group, content in groups.items():
            self.xp.copyto(content, self.groups[group])
        return Copies(self.rewrite, self.xp, groups, self.numbers)

    def part(self, groups: Iterable[int], xp: Any) -> "Copies":
        """Only these groups, which are downloaded if `xp` is NumPy and they are not."""
        kept = {n: self.groups[n] if xp is self.xp else self.groups[n].get() for n in groups}
        return Copies(self.rewrite, xp, kept, self.numbers)

    def box(self, assignment: Assignment) -> Any:
        return box_in(self.groups[assignment.memory.group], assignment)


def arguments_in(groups: Mapping[int, Any], launch: Launch, numbers: list[Any]) -> list[Any]:
    given = list(numbers)
    for number, buffer in launch.buffers.items():
        content = groups[buffer.group][buffer.start : buffer.start + buffer.nbytes]
        given[number] = content.view(buffer.dtype)
    return given


def group_bytes(launch: Launch) -> dict[int, int]:
    """Gives the size of a copy of each group, which has a little to spare."""
    ends = sorted(
        (buffer.group, buffer.start + buffer.nbytes) for buffer in launch.buffers.values()
    )
    return {group: round_up(end + 1, VECTOR_BYTES) for group, end in ends}


def tiled(samples: Any, nbytes: int, xp: Any) -> Any:
    """Gives bytes that repeat `samples`. It only copies, so CuPy has no kernel to compile."""
    content, tile = xp.empty(nbytes, np.uint8), samples.view(np.uint8)[:nbytes]
    xp.copyto(content[: (done := tile.size)], xp.asarray(tile))
    while done < nbytes:
        xp.copyto(content[done : 2 * done], content[: min(done, nbytes - done)])
        done *= 2
    return content


def box_in(content: Any, assignment: Assignment, dtype: Any = None) -> Any:
    size, weights = assignment.value.dtype.itemsize, indices.weights_of(assignment.address)
    strides = [weights[axis] // size for axis in assignment.axes]
    start = example(indices.offset(assignment.address)) // size
    return view(
        content,
        [*map(example, extents(assignment.axes)), 1],
        [*strides, 0],
        start=start,
        dtype=dtype or assignment.value.dtype,
    )


class Trial(NamedTuple):
    """One set of random data. Floats are small multiples of a power of two, so that most sums are
    exact in any order."""

    kind: Literal["signed", "positive", "sparse", "special", "wide"]
    exponents: Mapping[object, int] = {}  # that scale each input of a wide trial


def trials_of(rewrite: Rewrite) -> list[Trial]:
    """Positive data suits logarithms and roots. Sparse whole numbers give sums of exactly 0."""
    found = [Trial("signed"), Trial("positive"), Trial("sparse")]
    # These are the differences that `explain` declares, and that special values would show.
    notes = {*SPECIAL_VALUE_NOTES, MASK_NOTE}
    is_declared = rewrite.calls.has_fft or not notes.isdisjoint(rewrite.notes)
    found += [] if is_declared else [Trial("special")]
    if any(isinstance(x, System | FirstOrder) for x in terms.subterms(rewrite.effect.as_written)):
        return found  # scaling its inputs would undo what keeps it well conditioned
    return found + [Trial("wide", each) for each in magnitudes.extremes(rewrite.effect.as_written)]


def depth(roots: Iterable[Term]) -> int:
    """How many terms their sums and products have."""
    parts = terms.subterms(roots)
    totals = [x for x in parts if isinstance(x, Reduce) and x.operator in ("add", "multiply")]
    rows = (count_of(x.variables[:1]) for x in parts if isinstance(x, System | FirstOrder))
    return sum(rows) + sum(count_of(x.variables) for x in totals)


def conditioning(parts: Iterable[Term]) -> tuple[dict[object, int], list[Load]]:
    """A random triangular system has a solution that overflows. Gives the exponents that make its
    matrix small, and the elements of its diagonal, which then have to be made large."""
    exponents, diagonals = dict[object, int](), list[Load]()
    for system in (x for x in parts if isinstance(x, System)):
        row, column = system.variables
        for load in terms.find([system.matrix], Load):
            if column in load.free:
                exponents[load.memory.group] = -count_of([row]).bit_length() - 2
        if not system.is_unit:
            diagonal = values.substitute(system.matrix, {column: indices.of(row)})
            diagonals += terms.find([diagonal], Load)
    return exponents, diagonals


def damping(parts: Iterable[Term]) -> dict[object, int]:
    """A product of random gains decays, but one of `exp(x)` or `1 + x` overflows. Gives the
    exponents that make such an x small."""
    exponents: dict[object, int] = {}
    for recurrence in (x for x in parts if isinstance(x, FirstOrder)):
        growing = [x for x in terms.data_in(recurrence.gain) if x.op in _GROWING]
        for x in terms.data_in(*growing):
            if isinstance(x, Load | Scalar) and values.is_float(x.dtype):
                exponents[magnitudes.input_of(x)] = (
                    -count_of(recurrence.variables).bit_length() // 2
                )
    return exponents


def _fill_diagonal(content: Any, load: Load, xp: Any) -> None:
    address, axes = load.address, tuple(terms.in_order(load.free))
    is_inside = example(address.low) >= 0 and example(address.high) < content.size
    if is_inside and set(address.args) == load.free and values.is_float(load.dtype):
        box = box_in(content, Assignment(load.memory, axes, address, load, 0))
        samples = 1 + np.arange(box.size).reshape(box.shape) % 7 / 8
        box[...] = xp.asarray(samples.astype(load.dtype))


class _Sampler:
    def __init__(self, rewrite: Rewrite, trial: Trial, jitter: tuple[int, float]) -> None:
        self._trial, self._jitter = trial, jitter[1]
        self._rng = np.random.default_rng(_KINDS.index(trial.kind))
        self._perturbations = np.random.default_rng(jitter[0])
        roots = [assignment.value for assignment in rewrite.effect.assignments]
        self.parts = terms.subterms(roots)
        small, self.diagonals = conditioning(self.parts)
        self._exponents = {**trial.exponents, **small, **damping(self.parts)}
        operators = {part.op for part in self.parts}
        divides = not operators.isdisjoint(("quotient", "fmod"))
        self._has_zeros = trial.kind in ("signed", "sparse", "special") and not divides
        self._terms = 2 + sum(count_of(x.variables) for x in self.parts if isinstance(x, Reduce))
        self._terms += sum(isinstance(part, Load) for part in self.parts)
        # Sums would lose their exactness, and a fast sine is not meant for a large angle.
        self._is_plain = not depth(roots) and operators.isdisjoint(("sin", "cos", "tan"))
        # Where large terms cancel, only their rounding is left. That is risked under a conversion.
        outer = terms.subterms(roots, lambda x: x.op != "cast" or values.is_float(x.dtype))
        has_large = not any(x.op in _ADDING and values.is_float(x.dtype) for x in outer)
        self._special = _SPECIAL + _LARGE * (self._is_plain and has_large)

    def buffer(self, group: int, dtype: DType, count: int) -> Any:
        rng, kind, is_float = self._rng, self._trial.kind, values.is_float(dtype)
        if dtype == dtypes.BOOL:
            return rng.integers(0, 2, count).astype(dtype)
        is_signed = kind in ("signed", "special")
        whole = rng.integers(not self._has_zeros, 256 if dtype == dtypes.UINT8 else 32, count)
        whole *= rng.choice((-1, 1), count) if is_signed and dtype.kind != "u" else 1
        if kind == "sparse" and self._has_zeros:
            whole = (whole % 3 + 1) * (rng.random(count) < self._terms**-0.5)
        if not is_float:
            return whole.astype(dtype)
        samples = whole / {"sparse": 1, "positive": 32, "wide": 32}.get(kind, 16)
        if kind == "special":
            is_special = rng.random(count) < max(1 / self._terms, 2 / count)
            # These have nearly all their bits, so they round as other numbers do.
            subnormal = [1e-38, -1e-38] * (dtype == dtypes.FLOAT32 and self._is_plain)
            samples[is_special] = rng.choice([*self._special, *subnormal], is_special.sum())
        with np.errstate(over="ignore"):
            return self._perturb(samples, group).astype(dtype)

    def number(self, place: tuple[int, int], dtype: DType) -> Any:
        """The same in every trial but a wide one, so that calls are replayed."""
        whole = np.random.default_rng(place).integers(1, 32, 1)
        return self._perturb(whole / 32, place).astype(dtype)

    def _perturb(self, samples: Any, key: object) -> Any:
        if self._jitter:
            samples = samples * (
                1 + self._jitter * self._perturbations.uniform(-2, 2, len(samples))
            )
        return np.ldexp(samples, self._exponents.get(key, 0))


def draw_copies(
    rewrite: Rewrite, xp: Any, given: list[Any], trial: Trial, jitter: tuple[int, float] = (0, 0.0)
) -> Copies:
    """`jitter` is a seed, and the usual relative size of a change that it makes to every float."""
    sampler = _Sampler(rewrite, trial, jitter)
    read_as = {part.memory.group: part.dtype for part in sampler.parts if isinstance(part, Load)}
    groups, numbers = {}, list(given)
    for group, nbytes in group_bytes(rewrite.launch).items():
        dtype = read_as.get(group) or rewrite.kernel.parameters[group].points_at or dtypes.FLOAT32
        samples = sampler.buffer(group, dtype, min(nbytes // dtype.itemsize, PERIOD))
        groups[group] = tiled(samples, nbytes, xp)
    for load in sampler.diagonals:
        _fill_diagonal(groups[load.memory.group], load, xp)
    for number, parameter in enumerate(rewrite.kernel.parameters):
        if parameter.is_pointer:
            continue
        holder = np.array(given[number]).copy()  # of a struct, np.array gives the same memory
        for place, field in enumerate(parameter.fields):
            dtype, fixed = field.variable.dtype, rewrite.launch.arguments[number]
            slot = view(holder, (1,), start=field.offset_bytes // dtype.itemsize, dtype=dtype)
            if values.is_float(dtype):
                slot[:] = sampler.number((number, place), dtype)
            elif fixed is not None and fixed[place] is not None:
                slot[:] = fixed[place]
        numbers[number] = holder[()]
    return Copies(rewrite, xp, groups, numbers)
