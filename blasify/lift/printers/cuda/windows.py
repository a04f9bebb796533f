"""Windows that a printed kernel reads in ways of its own, and the loops that go through windows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, TypeVar

from blasify.lift.calls.model import Formula, Iota, Node, Operation, Pass, Shape, Total, Window
from blasify.lift.symbolic import sizes
from blasify.lift.symbolic.assumptions import example, typical
from blasify.lift.symbolic.sizes import Size
from blasify.problems import dtypes
from blasify.problems.dtypes import DType

Strided = TypeVar("Strided", bound=Window | Iota)


class Bound(NamedTuple):
    """It holds where `start + i * strides[0] + j * strides[1]` is from 0 to below `limit`."""

    strides: Shape
    start: Size
    limit: Size


@dataclass(frozen=True)
class Clipped(Window):
    """It is zero, and nothing is read, unless all of `bounds` hold."""

    bounds: tuple[Bound, ...] = ()


@dataclass(frozen=True)
class Remapped(Window):
    """Along each axis in `maps`, the subscript is a format of the index and of some sizes."""

    maps: tuple[tuple[int, str, Shape], ...] = ()


@dataclass(frozen=True)
class Gathered(Window):
    """`positions` has the subscripts of a flat array whose stride is `step`."""

    positions: Window | None = None
    step: Size = 1


def fields_of(window: Window) -> tuple[DType, int, Shape, Shape, Size, bool, bool]:
    x = window
    return x.dtype, x.array, x.shape, x.strides, x.start, x.is_padded, x.is_apart


def rearranged(leaf: Strided, axes: Sequence[int | None]) -> Strided:
    """Gives it over these of its axes. None is a new axis of extent 1."""

    def pick(numbers: Shape, new: int) -> Shape:
        return tuple(new if axis is None else numbers[axis] for axis in axes)

    found = replace(leaf, shape=pick(leaf.shape, 1), strides=pick(leaf.strides, 0))
    if isinstance(found, Clipped):
        bounds = tuple(x._replace(strides=pick(x.strides, 0)) for x in found.bounds)
        found = replace(found, bounds=bounds)
    if isinstance(found, Remapped):
        maps = tuple((axes.index(axis), *rest) for axis, *rest in found.maps if axis in axes)
        found = replace(found, maps=maps)  # type: ignore[arg-type]
    if isinstance(found, Gathered) and found.positions:
        found = replace(found, positions=rearranged(found.positions, axes))
    return found


def with_rank(leaf: Strided, rank: int, after: int = 0) -> Strided:
    """Adds axes before its own, as NumPy does, and then `after` more."""
    count = len(leaf.shape)
    return rearranged(leaf, [*[None] * (rank - count), *range(count), *[None] * after])


def steps_of(leaf: Window | Iota) -> Shape:
    """Gives its strides, with 0 along the axes that it is broadcast over."""
    return tuple(0 if n == 1 else x for n, x in zip(leaf.shape, leaf.strides, strict=True))


def volume(shape: Iterable[Size]) -> int:
    """Counts the elements in the example."""
    return example(sizes.product(shape))


def footprint(window: Window) -> int:
    """Estimates the bytes that it touches in the example."""
    axes = list(zip(window.shape, steps_of(window), strict=True))
    reach = 1 + sum(abs(example((n - 1) * step)) for n, step in axes)
    return min(reach, volume(n for n, step in axes if step)) * window.dtype.itemsize


def pace(leaf: Window | Iota, axis: int) -> float:
    """Ranks an axis: the least is the one along which its elements lie closest."""
    return abs(typical(steps_of(leaf)[axis])) or float("inf")


def is_same(a: Window, b: Window) -> bool:
    """Whether they are the same elements, in the same order."""
    a, b = (replace(x, strides=steps_of(x), is_apart=True) for x in (a, b))
    return a == b


def is_dense(window: Window) -> bool:
    axes = zip(window.shape, window.strides, strict=True)
    return all(
        n == 1 or stride == sizes.product(window.shape[axis + 1 :])
        for axis, (n, stride) in enumerate(axes)
    )


def is_plain(window: Window, dtype: DType) -> bool:
    """Whether a library can read it where it lies, as `dtype`."""
    return type(window) is Window and window.dtype == dtype and not window.is_padded


def merged(window: Window, groups: Sequence[Sequence[int]]) -> Window | None:
    """Gives it with one axis for each group of its own, if one stride serves each."""
    shape, strides = list[Size](), list[Size]()
    for group in groups:
        axes = [axis for axis in group if window.shape[axis] != 1]
        for outer, inner in pairwise(axes):
            if window.strides[outer] != window.strides[inner] * window.shape[inner]:
                return None
        shape.append(sizes.product(window.shape[axis] for axis in axes))
        strides.append(window.strides[axes[-1]] if axes else 0)
    return replace(window, shape=tuple(shape), strides=tuple(strides))


class Draft:
    """Builds a formula, which may end with an epilogue."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []

    def add(self, node: Node) -> int:
        self.nodes.append(node)
        return len(self.nodes) - 1

    def apply(self, operator: str, dtype: DType, *arguments: int) -> int:
        return self.add(Operation(dtype, operator, arguments))

    def cast(self, position: int, dtype: DType) -> int:
        is_same_type = self.nodes[position].dtype == dtype
        return position if is_same_type else self.apply("astype", dtype, position)

    def store(self, total: int, epilogue: Formula | None, out: Window, reduced: int = 0) -> Pass:
        """A total that is called a half is held as a float, and is not rounded first."""
        moved: dict[int, int] = {}
        for position, node in enumerate(epilogue.nodes if epilogue else ()):
            if isinstance(node, Total):
                moved[position] = self.cast(total, dtypes.widened(node.dtype))
                continue
            if isinstance(node, Operation):
                node = replace(node, arguments=tuple(moved[x] for x in node.arguments))
            elif isinstance(node, Window | Iota):
                node = with_rank(node, len(out.shape), reduced)
            moved[position] = self.add(node)
        result = moved[epilogue.results[0]] if epilogue else total
        outs = (with_rank(out, len(out.shape), reduced),)
        return Pass(Formula(tuple(self.nodes), (result,)), outs, reduced)


def pass_of(source: Window, epilogue: Formula | None, out: Window) -> Pass:
    """Gives the pass that stores an epilogue of `source`, or else a copy of it."""
    draft = Draft()
    return draft.store(draft.add(source), epilogue, out)


def copy_of(source: Window, temporary: Window) -> Pass:
    return pass_of(replace(source, is_apart=True), None, temporary)


def windows_in(formula: Formula | None) -> list[Window]:
    return [x for x in formula.nodes if isinstance(x, Window)] if formula else []


class Nest:
    """The loops of a pass, slowest first. Its last `reduced` run inside the reductions.

    (rows, columns) with strides (columns, 1) in every window    ->    (rows * columns,)
    """

    def __init__(self, call: Pass, inner: int) -> None:
        """The pass's last `inner` axes stay apart from the others."""
        leaves = {n: x for n, x in enumerate(call.formula.nodes) if isinstance(x, Window | Iota)}
        rank = max(len(x.shape) for x in (*leaves.values(), *call.outs))
        every = [with_rank(x, rank) for x in (*leaves.values(), *call.outs)]
        shape = [next((x.shape[a] for x in every if x.shape[a] != 1), 1) for a in range(rank)]
        # Reductions follow what they read, and other passes what they write.
        windows = [x for x in every[0 if inner else len(leaves) :] if isinstance(x, Window)]
        windows.sort(key=footprint, reverse=True)

        def slowness(axis: int) -> list[float]:
            return [x for w in windows if (x := pace(w, axis)) != float("inf")][:1] or [0.0]

        parts = range(rank - inner), range(rank - inner, rank)
        kept, summed = (
            _joined(sorted((a for a in x if shape[a] != 1), key=slowness)[::-1], every, shape)
            for x in parts
        )
        groups = [*(kept or [[]]), *(summed or [[]] * bool(inner))]
        self.shape = tuple(sizes.product(shape[axis] for axis in group) for group in groups)
        self.kept = len(kept) or 1

        def moved(leaf: Strided) -> Strided:
            found = rearranged(leaf, [group[-1] if group else None for group in groups])
            pairs = zip(self.shape, found.shape, strict=True)
            return replace(found, shape=tuple(1 if own == 1 else n for n, own in pairs))

        self.leaves: Mapping[int, Window | Iota] = dict(
            zip(leaves, map(moved, every), strict=False)
        )
        self.outs = [x for x in map(moved, every[len(leaves) :]) if isinstance(x, Window)]
        self.inputs = [x for x in self.leaves.values() if isinstance(x, Window)]
        self.inputs.sort(key=footprint, reverse=True)

    def fastest(self, window: Window) -> int:
        axes = range(len(self.shape))
        return min(reversed(axes), key=lambda a: (example(self.shape[a]) < 2, pace(window, a)))


def _joined(
    axes: Sequence[int], leaves: Sequence[Window | Iota], shape: list[Size]
) -> list[list[int]]:
    """Groups the neighbours that one loop can run through."""
    rows = [steps_of(x) for x in leaves]
    rows += [b.strides for x in leaves if isinstance(x, Clipped) for b in x.bounds]
    rows += [steps_of(x.positions) for x in leaves if isinstance(x, Gathered) and x.positions]
    apart = {axis for x in leaves if isinstance(x, Remapped) for axis, _, _ in x.maps}
    groups: list[list[int]] = []
    for axis in axes:
        if (
            groups
            and apart.isdisjoint((outer := groups[-1][-1], axis))
            and all(row[outer] == row[axis] * shape[axis] for row in rows)
            and all((x.shape[outer] == 1) == (x.shape[axis] == 1) for x in leaves)
        ):
            groups[-1].append(axis)
        else:
            groups.append([axis])
    return groups
