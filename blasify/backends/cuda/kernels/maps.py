"""Chooses between the direct and the tiled Map kernel, and their vector widths and tiles."""

import math
import struct
from collections.abc import Callable, Hashable, Sequence
from itertools import repeat
from operator import eq
from typing import Generic, TypeVar

from blasify.backends.cuda.kernels.source import Kernel, Source, access
from blasify.cache import Cache
from blasify.problems.layout import (
    VECTOR_BYTES,
    Axis,
    Shape,
    View,
    ceil_div,
    merge,
    power_of_two_above,
    round_up,
)
from blasify.problems.problem import Map

THREADS = 256
BYTES_IN_FLIGHT = 16  # for each thread of the direct kernel
TWO_AT_ONCE_LOADS = 16  # the most with which a stencil's thread has registers for two results
TILE_BYTES = 16 << 10
# Below this many elements a launch costs more than the work, so one plain kernel serves them all.
SMALL = 1 << 14
# A contiguous run of this many bytes is read as fast as a long one.
LONG_RUN_BYTES = 256
_STATIC_SHARED_BYTES = 32 << 10
_NARROW = 1 << 30  # below this, a Source has 32-bit indices
_MOST_KERNELS = 64
# Over this many elements, a kernel with vectors wins back the time that it takes to compile.
_WORTH_COMPILING = 1 << 34

Bound = TypeVar("Bound")


def map_kernel(step: Map) -> Kernel:
    """`step` is simplified: its last axis is the output's fastest."""
    run = _shared_run(step)
    last = step.out.rank - (1 if run == 1 else 2)
    turned = [v for v in step.inputs if last in v.varying and _order(v, run)[-1] != last]
    if turned and step.out.size >= SMALL:
        return _tiled(step, max(turned, key=lambda view: view.nbytes), turned, run)
    return _Direct(step).first


def _shared_run(step: Map) -> int:
    """The extent of the last axis, if it is short and the fastest in every array."""
    last, out = step.out.rank - 1, step.out
    is_short = out.rank > 2 and out.shape[last] * out.dtype.itemsize < LONG_RUN_BYTES
    agree = all(view.varying[-1] == last for view in step.inputs if last in view.varying)
    return out.shape[last] if is_short and agree and out.shape[last] <= 64 else 1


def _order(view: View, run: int) -> list[int]:
    return [axis for axis in view.varying if run == 1 or axis != view.rank - 1]


def _most_lanes(views: Sequence[View]) -> int:
    return VECTOR_BYTES // max(view.load_bytes for view in views)


class _Direct(Source):
    """The direct kernel of a step, and its launch for any other step of the same `_size_class`."""

    def __init__(self, step: Map) -> None:
        super().__init__(step.expression, step.out)
        out, last = step.out, step.out.rank - 1
        most = _most_lanes([out, *step.inputs]) if out.size >= SMALL else 1
        head = margin = 0
        # Vectors may run on from one row into the next, where only an iota tells the rows apart.
        stored = [out, *(view for view in step.inputs if view.load_bytes)]
        is_flat = out.strides[last] == 1 and most > 1 and len(merge(stored, range(out.rank))) == 1
        is_flat = is_flat and (out.rank == 1 or out.widest_vector(last, most) < most)
        if is_flat:
            # Peel off elements until the output is aligned. An input that is not then aligned is
            # read as two aligned vectors, so a further vector is left at each end.
            vector = most
            head = -(out.residue // out.dtype.itemsize) % vector
            shifts = [
                (view.residue // view.load_bytes + head) % vector if view.load_bytes else 0
                for view in step.inputs
            ]
            accesses = [
                "WRAPPED"
                if last and not view.load_bytes
                else str(shift)
                if view.strides[last] == 1
                else access(view, last, vector)
                for view, shift in zip(step.inputs, shifts, strict=True)
            ]
            margin = vector if any(shifts) else 0
            head += margin
        else:
            vector = out.widest_vector(last, most)
            accesses = [access(view, last, vector) for view in step.inputs]

        loaded = sum(view.load_bytes for view in step.inputs if view.strides[last])
        in_flight = vector * max(loaded, out.dtype.itemsize)
        least, loads = 1, sum(view.load_bytes > 0 for view in step.inputs)
        if vector == 1 and loads > 2:  # as in a stencil, where most of them hit the cache
            in_flight = ceil_div(in_flight, 4)
            least = 2 if loads <= TWO_AT_ONCE_LOADS else 1
        unroll = min(max(BYTES_IN_FLIGHT // in_flight, least), 8) if out.size >= SMALL else 1
        self._walk = vector, unroll, head, margin
        # The compiler may contract complex products differently in another kernel.
        is_real = all(node.dtype.kind != "c" for node in step.expression.nodes)
        self.is_general = vector == 1 and is_real
        blocks, vectors, tail = self._counts(out.size)
        self.define(THREADS=THREADS, VECTOR=vector, UNROLL=unroll, EDGES=is_flat)
        self.indices(vectors=vectors, head=head, tail=tail)
        self.axes("axes", range(out.rank))
        self._sized = struct.Struct(f"<{4 + 3 * out.rank}I{len(self.arrays) * out.rank}i")
        self.first = self.kernel("map_direct", accesses, blocks, (THREADS, 1))
        start, constants = 8 * (len(self.arrays) + len(self._numbers)), self.first.constants
        self._before, self._after = constants[:start], constants[start + self._sized.size :]

    def _counts(self, size: int) -> tuple[int, int, int]:
        """Gives the blocks, the vectors, and the elements that follow the last vector."""
        vector, unroll, head, margin = self._walk
        tail = (size - head) % vector + margin
        vectors = (size - head - tail) // vector
        return ceil_div(vectors, THREADS * unroll), vectors, tail

    def resized(self, shape: Shape, columns: Sequence[Shape]) -> tuple[int, bytes]:
        """Gives the blocks and the constants."""
        size = math.prod(shape)
        blocks, vectors, tail = self._counts(size)
        words = [vectors, self._walk[2], tail, size]
        for extent in shape[::-1]:
            words += self._divisor(extent)
        for column in columns[::-1]:
            words += column
        return blocks, self._before + self._sized.pack(*words) + self._after


def _size_class(shape: Shape, columns: Sequence[Shape], residues: Shape) -> Hashable | None:
    """Gives all that `_Direct` takes from a layout in choosing its kernel.

    It is None unless the kernel is sure to be the direct one, with 32-bit indices.
    """
    size, reach = math.prod(shape), 1
    for axis, column in enumerate(columns):
        reach += shape[axis] * max(map(abs, column))
    if size >= _NARROW or reach >= _NARROW:
        return None
    rank, last = len(shape), columns[-1]
    if size < SMALL:
        return rank, *map(bool, last)
    if rank == 1:
        return residues, *[stride if stride in (0, 1) else 2 for stride in last]
    if max(map(abs, last)) > 1 or (rank > 2 and shape[-1] <= 64):
        return None
    runs_on: list[bool] = []
    for axis in range(1, rank):
        runs_on += map(eq, columns[axis - 1], map(shape[axis].__mul__, columns[axis]))
    aligned = map(math.gcd, repeat(math.gcd(shape[-1], VECTOR_BYTES)), *columns[:-1])
    return rank, residues, last, *aligned, *runs_on


class Rebinder(Generic[Bound]):
    """Binds steps that differ only in shape, strides and alignment, with no source written anew.

    `load` takes a kernel, and gives what binds it to a number of blocks and its constants.
    """

    def __init__(self, load: Callable[[Kernel], Callable[[int, bytes], Bound]]) -> None:
        self._load = load
        self._kernels = Cache[Hashable, tuple[_Direct, Callable[[int, bytes], Bound]]](
            _MOST_KERNELS
        )
        self._general: tuple[_Direct, Callable[[int, bytes], Bound]] | None = None
        self._borrowed_size = 0

    def bind(
        self,
        shape: Shape,
        columns: Sequence[Shape],
        residues: Shape,
        step: Callable[[], Map],
        may_borrow: bool,
    ) -> tuple[Bound | None, bool]:
        """Gives None unless the step takes the direct kernel, and whether the kernel is borrowed.

        Each axis has a column with the strides of the step's out and inputs. `step` is called only
        for a new kernel. With `may_borrow`, one that has no vectors stands in for a new one, since
        it is right for any strides and alignment.
        """
        key = _size_class(shape, columns, residues)
        if key is None:
            return None, False
        if found := self._kernels.get(key):
            return found[1](*found[0].resized(shape, columns)), False
        if may_borrow and self._general and self._borrowed_size < _WORTH_COMPILING:
            direct, bind = self._general
            if (spare := direct.arrays[0].rank - len(shape)) >= 0:
                self._borrowed_size += math.prod(shape)
                still = [(0,) * len(residues)] * spare
                return bind(*direct.resized((1,) * spare + shape, [*still, *columns])), True
        direct = _Direct(step())
        found = self._kernels.add(key, (direct, self._load(direct.first)))
        if direct.is_general and not (
            self._general and self._general[0].arrays[0].rank > len(shape)
        ):
            self._general = found
        return found[1](direct.first.blocks, direct.first.constants), False


def _groups(step: Map, lead: View, run: int) -> tuple[list[int], list[int]]:
    """The x and y axes, slowest first: each side takes its own fastest until it is long."""
    shape = step.out.shape
    wishes = [list(range(step.out.rank)), _order(lead, run)]
    groups = [[wishes[0].pop() for _ in range(1 if run == 1 else 2)], [wishes[1].pop()]]

    def size(side: int) -> int:
        return math.prod(shape[axis] for axis in groups[side]) * (run if side else 1)

    while sides := [side for side in (0, 1) if wishes[side] and size(side) < 1024]:
        side = min(sides, key=size)
        axis = wishes[side].pop()
        if axis not in groups[0] + groups[1]:
            groups[side].append(axis)
        elif axis in groups[1 - side] and (side == 0 or size(0) * size(1) >= 4096):
            wishes[side].clear()  # the run goes on in the other group, and a further axis breaks it
    return groups[0][::-1], groups[1][::-1]


def _side(extent: int, most: int, multiple: int) -> int:
    """A tile's side. A short extent is taken whole, by the next of 8, 12, 16, 24, 32 and so on."""
    grain = power_of_two_above(extent) // 4 if extent > 8 else 1
    return round_up(round_up(extent, grain) if extent <= most * 3 // 2 else most, multiple)


def _tiled(step: Map, lead: View, turned: list[View], run: int) -> Kernel:
    out, last = step.out, step.out.rank - 1
    x_axes, y_axes = _groups(step, lead, run)
    staged = [view for view in turned if _order(view, run)[-1] == y_axes[-1]][:4]
    direct = [view for view in step.inputs if view not in staged]
    vector = out.widest_vector(last, _most_lanes([out, *direct]))
    if run > 1 and not direct:
        vector = _vector_over(out, [last - 1, last], run)
    along = [y_axes[-1], last] if run > 1 else y_axes[-1:]
    load_vector = min(min(_vector_over(view, along, run), _most_lanes(staged)) for view in staged)

    source = Source(step.expression, out)
    x_size, y_size = source.axes("x", x_axes), source.axes("y", y_axes)
    rest = source.axes("rest", [axis for axis in range(out.rank) if axis not in x_axes + y_axes])

    element_bytes = sum(view.dtype.itemsize for view in staged)
    most = TILE_BYTES // max(element_bytes, sum(view.load_bytes for view in direct), 2)
    most = min(most, 4096 if min(vector, load_vector) > 1 else 2048)
    runs = 1 << max(most // run, 1).bit_length() - 1
    longest = max(2048 // len(source.arrays) // (source.bits // 32), 64)  # bounds the offset tables
    y_multiple = load_vector // math.gcd(load_vector, run)
    x_multiple = vector // math.gcd(vector, run)
    square = 1 << (runs.bit_length() - 1) // 2
    tile_y = _side(y_size, square, y_multiple)
    x_most = min(runs // power_of_two_above(tile_y), max(longest // run, 1))
    tile_x = _side(x_size // run, 1 << max(x_most, 1).bit_length() - 1, x_multiple)
    if tile_x < square:
        y_most = min(runs // power_of_two_above(tile_x), longest)
        tile_y = _side(y_size, 1 << y_most.bit_length() - 1, y_multiple)
    while (tile_x + 1) * run * tile_y * element_bytes > _STATIC_SHARED_BYTES:
        tile_y = round_up(tile_y // 2, y_multiple) if tile_y > y_multiple else tile_y
        tile_x = round_up(tile_x // 2, x_multiple) if tile_y == y_multiple else tile_x
    tile_x *= run

    x_tiles, y_tiles = ceil_div(x_size, tile_x), ceil_div(y_size, tile_y)
    # Blocks that run together write whole rows, unless a few of them can read whole rows as well.
    source.tile_order("y_is_fast", y_tiles <= 4, y_tiles, x_tiles)
    source.define(THREADS=THREADS, TILE_X=tile_x, TILE_Y=tile_y, RUN=run)
    source.define(VECTOR=vector, LOAD_VECTOR=load_vector)
    accesses = ["STAGED" if v in staged else access(v, last, vector) for v in step.inputs]
    return source.kernel("map_tiled", accesses, x_tiles * y_tiles * rest, (THREADS, 1))


def _vector_over(view: View, axes: list[int], run: int) -> int:
    """The widest vector along the last of `axes`, running on into the one before if it can."""
    if run > 1 and view.strides[axes[0]] == run and view.strides[axes[1]] == 1:
        others = [Axis(a, view.shape[a]) for a in range(view.rank) if a not in axes]
        joined = view.regroup([*others, Axis(axes[1], view.shape[axes[0]] * run)])
        return joined.widest_vector(joined.rank - 1, VECTOR_BYTES)
    return view.widest_vector(axes[-1], VECTOR_BYTES)
