"""Collects calls and temporaries, and turns the leaves of terms into windows."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from blasify.errors import CannotRewrite
from blasify.lift import ir
from blasify.lift.calls import formulas, sliding
from blasify.lift.calls.model import (
    Array,
    Call,
    Calls,
    Field,
    Formula,
    Iota,
    Node,
    Pass,
    Shape,
    Take,
    Temporary,
    Total,
    Value,
    Window,
    dense_strides,
)
from blasify.lift.effects.assignments import may_meet
from blasify.lift.launch.shape import Launch
from blasify.lift.symbolic import assumptions, indices, sizes, values
from blasify.lift.symbolic.assumptions import example, proves, quotient
from blasify.lift.symbolic.indices import coefficients, has_only_variables, of, offset, ranked
from blasify.lift.symbolic.sizes import Size
from blasify.lift.symbolic.terms import (
    TRUE,
    And,
    Current,
    Load,
    Memory,
    Or,
    Reduce,
    Select,
    Stored,
    Term,
    Variable,
    extent,
    extents,
    find,
    in_order,
    subterms,
    volume,
)
from blasify.problems import dtypes
from blasify.problems.dtypes import DType
from blasify.problems.layout import ceil_div

_LEAST_ROOM = 1 << 30

Axes = Sequence[Term | None]  # None is an axis of extent 1


class NoRoom(CannotRewrite):
    """A temporary along `axes` is too large, and would have room in so many `parts`."""

    axes: Sequence[Term]
    parts: int


class Destination(NamedTuple):
    """`root` goes to `target`. In it, `total` stands for the result of a routine."""

    target: Term
    root: Term
    total: Term

    def given(self, value: Term) -> "Destination":
        """The same, where the total is `value`, a function of `result_of` some type."""
        root = values.replace(self.root, {self.total: value})
        return Destination(self.target, root, next(x for x in find([value], Stored) if x.array < 0))

    def flipped(self, axes: Iterable[Term]) -> "Destination":
        flip = flipping(axes)
        return Destination(flip(self.target), flip(self.root), self.total)


def result_of(dtype: DType) -> Term:
    """Stands for what a routine hands to its epilogue."""
    return Stored(dtype, -1, indices.number(0))


def flipping(variables: Iterable[Term]) -> Callable[[Term], Term]:
    """Gives a substitution that makes each variable run backwards."""
    return values.substitution({v: indices.linear([(-1, v)], v.high) for v in variables})


def holder(launch: Launch, term: Load | Current, is_masked: bool = False) -> tuple[int, bool]:
    """The argument that holds most of what `term` addresses, and whether it holds all."""
    low, high = term.address.low, term.address.high + term.dtype.itemsize
    held = {
        number: min(example(high), buffer.start + buffer.nbytes) - max(example(low), buffer.start)
        for number, buffer in launch.buffers.items()
        if buffer.group == term.memory.group
    }
    number = max(held, key=held.__getitem__)
    start, is_shared = launch.buffers[number].start, len({launch.buffers[n][:3] for n in held}) > 1
    holds = proves if is_masked and not is_shared else assumptions.assume
    is_held = holds(low - start) and holds(start + launch.nbytes(number) - high)
    if is_shared and not is_held:
        raise CannotRewrite("one view would span two arguments that partly overlap")
    for other in held if not is_held else ():  # one array that is passed twice
        assumptions.assume(launch.nbytes(number) - launch.nbytes(other))
    return number, is_held


class Builder:
    def __init__(self, kernel: ir.Kernel, launch: Launch) -> None:
        self.kernel, self.launch = kernel, launch
        self.calls, self._temporaries = list[Call](), list[Temporary]()
        self._snapshots: dict[int, int] = {}
        self._free: list[int] = []
        self._taken: list[int] | None = None
        self.work: Size = 0  # the elements that calls other than products and transforms go through

    def has_room(self, nbytes: Size) -> bool:
        return not assumptions.is_worthwhile(*(nbytes - 1 - limit for limit in self._limits()))

    def _limits(self) -> tuple[Size, Size]:
        return _LEAST_ROOM, 4 * sum(map(self.launch.nbytes, self.launch.buffers))

    @contextmanager
    def scratch(self) -> Iterator[None]:
        """The temporaries that are taken inside are free for the next such stretch of calls."""
        self._taken = taken = list[int]()
        yield
        self._free, self._taken = sorted([*self._free, *taken]), None

    def finish(self) -> Calls:
        parameters: list[Array | Value] = []
        nodes = ir.every_node(self.kernel.body)
        tests = any(
            isinstance(x, ir.Apply) and x.arguments[0].dtype == ir.POINTER != x.dtype for x in nodes
        )
        for number, p in enumerate(self.kernel.parameters):
            if not p.is_pointer:
                fields = (
                    Field(f.variable.name, f.variable.dtype, f.offset_bytes) for f in p.fields
                )
                parameters.append(Value(p.name, p.nbytes, tuple(fields)))
            elif (buffer := self.launch.buffers.get(number)) is None:
                parameters.append(Array(p.name))
            else:
                parameters.append(Array(p.name, buffer.dtype, buffer.group, buffer.start, tests))
        return Calls(
            self.kernel.name,
            tuple(parameters),
            tuple(self._temporaries),
            tuple(self.calls),
            self.launch.block,
        )

    def allocate(self, name: str, dtype: DType, shape: Shape) -> Window:
        """Gives the whole of a new temporary."""
        for number in self._free if self._taken is not None else ():
            old = self._temporaries[number]
            spare = sizes.product(old.shape) - sizes.product(shape)
            if (old.name, old.dtype) == (name, dtype) and assumptions.assume(spare):
                self._free.remove(number)
                break
        else:
            number = len(self._temporaries)
            self._temporaries.append(Temporary(name, dtype, shape))
        if self._taken is not None:
            self._taken.append(number)
        return Window(dtype, len(self.kernel.parameters) + number, shape, dense_strides(shape))

    def temporary(self, name: str, dtype: DType, axes: Sequence[Term]) -> Stored:
        if not self.has_room(nbytes := volume(axes) * dtype.itemsize):
            error = NoRoom(
                f"as library calls it would need a temporary array of {example(nbytes):,} bytes; "
                "the limit is 1 GiB, or four times the arguments"
            )
            most = max(map(example, self._limits()))
            error.axes, error.parts = axes, ceil_div(example(nbytes), most)
            raise error
        return stored(self.allocate(name, dtype, extents(axes)).array, dtype, axes)

    def snapshot(self, memory: Memory) -> None:
        """From here on, the first contents of `memory` are read from copies."""
        for number, buffer in self.launch.buffers.items():
            if buffer.group == memory.group and number not in self._snapshots:
                size = math.gcd(buffer.dtype.itemsize, 8)
                bits, name = np.dtype(f"u{size}"), self.kernel.parameters[number].name
                copy = self.allocate(
                    f"old_{name}", bits, (quotient(self.launch.nbytes(number), size),)
                )
                self.calls.append(Pass(Formula((replace(copy, array=number),), (0,)), (copy,)))
                self._snapshots[number] = copy.array

    def target(self, term: Term, axes: Axes) -> Window:
        window = self.window(term, axes)
        if window.is_padded:
            raise CannotRewrite("its stores are masked, and their box passes the buffer's end")
        return window

    def window(
        self,
        leaf: Term,
        axes: Axes,
        targets: Sequence[Term] = (),
        is_full: bool = False,
        is_masked: bool = False,
    ) -> Window:
        """`leaf` over `axes`, for a call that writes `targets`."""
        if leaf.op == "conjugate":
            plain = self.window(leaf.args[0], axes, targets)
            return replace(plain, dtype=dtypes.conjugated(plain.dtype))
        shape = _shape(leaf, axes, is_full)
        if isinstance(leaf, Stored):
            array = self._temporaries[leaf.array - len(self.kernel.parameters)]
            element = leaf.element
            if not has_only_variables(element):
                whole = Window(leaf.dtype, leaf.array, (sizes.product(array.shape),), (1,))
                return self.window(self._gather(whole, element), axes, is_full=is_full)
            margins = element.low, sizes.product(array.shape) - 1 - element.high
            is_padded = is_masked and not all(map(assumptions.assume, margins))
            layout = shape, _strides(element, axes), offset(element)
            return Window(leaf.dtype, leaf.array, *layout, is_padded)
        assert isinstance(leaf, Load | Current)
        (number, is_held), size = holder(self.launch, leaf, is_masked), leaf.dtype.itemsize
        buffer = self.launch.buffers[number]
        source = self._snapshots.get(number, number) if isinstance(leaf, Load) else number
        place = indices.floor(indices.minus(leaf.address, buffer.start), size)
        if not has_only_variables(place):
            whole = Window(leaf.dtype, source, (quotient(self.launch.nbytes(number), size),), (1,))
            smaller, meanings = sliding.compact(place)
            gathered = values.substitute(self._gather(whole, smaller), meanings)
            return self.window(gathered, axes, is_full=is_full)
        is_apart = source != number or not any(
            isinstance(x, Current)
            and x.memory is leaf.memory
            and (x.address is leaf.address or may_meet(x, leaf, False))
            for x in targets
        )
        layout = shape, _strides(place, axes), indices.offset(place)
        return Window(leaf.dtype, source, *layout, not is_held, is_apart)

    def _gather(self, source: Window, place: Term) -> Term:
        axes, (count,) = in_order(place.free), source.shape
        if not assumptions.assume(count - 1):
            raise CannotRewrite("it reads an array that has no elements")
        inside = indices.least(
            indices.greatest(place, indices.number(0)), indices.number(count - 1)
        )
        positions = self.temporary("positions", dtypes.INT64, axes)
        self.compute([(positions, values.typed(inside, dtypes.INT64))], axes)
        gathered = self.temporary("gathered", source.dtype, axes)
        self.calls.append(Take(source, self.window(positions, axes), self.window(gathered, axes)))
        return gathered

    def formula(
        self,
        results: Sequence[tuple[Term, Term]],
        axes: Sequence[Term],
        summed: Sequence[Term] = (),
        total: Term | None = None,
    ) -> Formula:
        """Computes the value of each result. `summed` stand for the last of `axes` inside its
        reductions, and `total` for the sum in an epilogue."""
        targets, roots = zip(*results, strict=True)
        whole, nodes = formulas.index_dtype(roots), dict[Term, Node]()
        is_full = total is None and any(target.free != value.free for target, value in results)
        certain = {*targets, *_always_read(roots)}
        for leaf in formulas.leaves_of(roots) or targets[:1]:  # a fill takes an operand's shape
            own = axes if leaf.free.isdisjoint(summed) else [*axes[: -len(summed)], *summed]
            if total and leaf is total:
                nodes[total] = Total(total.dtype)
            elif isinstance(leaf, Variable):
                nodes[leaf] = Iota(whole, _shape(leaf, own, is_full), _strides(of(leaf), own))
            else:
                nodes[leaf] = self.window(leaf, own, targets, is_full, leaf not in certain)
        return formulas.lower(roots, nodes, whole, self.kernel.ftz)

    def epilogue(self, into: "Destination", axes: Sequence[Term]) -> Formula | None:
        """Gives what follows a routine whose result runs along `axes`, unless that is nothing."""
        target, root, total = into
        return None if root is total else self.formula([(target, root)], axes, total=total)

    def compute(
        self,
        results: Sequence[tuple[Term, Term]],
        axes: Sequence[Term],
        summed: Sequence[Term] = (),
    ) -> None:
        """Adds one pass that stores each value in its target."""
        self.work += volume(axes)
        results = [part for result in results for part in _in_parts(*result)]
        picks = any(
            x.operator not in ("add", "multiply") for x in find((x for _, x in results), Reduce)
        )
        if picks and not assumptions.assume(volume(summed) - 1):
            raise CannotRewrite("a maximum or minimum has no terms")
        outs = (self.target(x, [v if v in x.free else None for v in axes]) for x, _ in results)
        call = Pass(self.formula(results, axes, summed), tuple(outs), len(summed))
        self.calls.append(call)


def _in_parts(target: Term, value: Term) -> list[tuple[Term, Term]]:
    """A complex temporary is made by storing its two parts."""
    if value.op != "complex":
        return [(target, value)]
    assert isinstance(target, Stored)
    return [
        (Stored(part.dtype, target.array, indices.linear([(2, target.element)], place)), part)
        for place, part in enumerate(value.args)
    ]


def _always_read(roots: Sequence[Term]) -> list[Term]:
    """Gives the terms that no condition on the indices hides."""

    def is_open(term: Term) -> bool:
        hides = (
            term.args[0]
            if isinstance(term, Select | Reduce)
            else term
            if isinstance(term, And | Or)
            else TRUE
        )
        return indices.on_indices(hides) is TRUE and not isinstance(term, Or)

    return subterms(roots, is_open)


def stored(array: int, dtype: DType, axes: Sequence[Term]) -> Stored:
    """The elements of a dense temporary."""
    return Stored(dtype, array, ranked(axes[::-1]))


def _shape(leaf: Term, axes: Axes, is_full: bool) -> Shape:
    """It is 1 along the axes that `leaf` lacks, unless it `is_full`."""
    return tuple(extent(v) if v and (is_full or v in leaf.free) else 1 for v in axes)


def _strides(place: Term, axes: Axes) -> Shape:
    weights = coefficients(place)
    return tuple(weights.get(v, 0) if v else 0 for v in axes)
