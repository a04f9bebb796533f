"""Chooses a thread's tile of results. It suits the example, and is right at any size."""

from typing import NamedTuple

from blasify.lift.calls.model import Window
from blasify.lift.ir import WARP
from blasify.lift.printers.cuda import windows
from blasify.lift.printers.cuda.windows import Clipped, Nest, footprint, steps_of, volume
from blasify.lift.symbolic.assumptions import example

_THREADS = 256
_PATCH_SIDE, _LONG_FILTER = 16, 16
_MANY_THREADS = 1 << 15  # that fill a card, if each has a large tile


class Tiling(NamedTuple):
    """The arguments of `Tiles` in support/tiles.cu."""

    rank: int
    axis: int
    length: int
    gap: int = 1
    width: int = 1

    def __str__(self) -> str:
        return f"Tiles<{', '.join(map(str, self if self.width > 1 else self[:-1]))}>"


class Slide(NamedTuple):
    """The leaf at `position` moves with the index of `taps` as it does with that of `axis`, or
    else against it."""

    position: int
    axis: int
    taps: int
    step: int


def plain(nest: Nest, length: int) -> Tiling:
    """A tile runs across adjacent rows if it can, since those share a stencil's loads."""
    shape = [example(n) for n in nest.shape[: nest.kept]]
    rank, long = len(shape), [a for a, n in enumerate(shape[:-1]) if n >= 2 * length]
    if long and shape[-1] >= WARP:
        return Tiling(rank, long[-1], length)
    axis = max(reversed(range(rank)), key=shape.__getitem__)
    gaps = (gap for gap in (_THREADS, WARP) if shape[axis] >= 16 * length * gap)
    return Tiling(rank, axis, length, next(gaps, WARP if rank == 1 else 1))


def for_map(nest: Nest, nodes: int) -> tuple[str, str]:
    """Gives the part of `support/`, and the type. A large input that lies in another order than
    the result sets the tile's axis."""
    last, largest = len(nest.shape) - 1, max(map(footprint, nest.outs))
    for window in nest.inputs:
        is_large, axis = 4 * footprint(window) >= largest, nest.fastest(window)
        is_turned = axis != last and steps_of(window)[last] and windows.pace(window, axis) <= 2
        if is_large and is_turned and example(nest.shape[last]) >= _PATCH_SIDE:
            if (depth := example(nest.shape[axis])) >= 2 * _PATCH_SIDE:
                return "patches", f"Patches<{last + 1}, {axis}>"
            return "tiles", str(Tiling(last + 1, axis, min(max(depth, 1), 8)))
    has_bytes = any(x.dtype.itemsize < 4 for x in nest.outs)
    return "tiles", str(plain(nest, 1 if nodes >= 64 else 8 if has_bytes else 4))


def slides_of(nest: Nest) -> list[Slide]:
    """Gives the ways in which a window moves as a filter's samples do, the best first."""
    found = []
    for position, leaf in nest.leaves.items():
        if type(leaf) in (Window, Clipped):
            bounds = leaf.bounds if isinstance(leaf, Clipped) else ()
            rows = [steps_of(leaf), *(x.strides for x in bounds)]
            found += [
                Slide(position, axis, taps, step)
                for axis in range(nest.kept)
                for taps in range(nest.kept, len(nest.shape))
                for step in (1, -1)
                if rows[0][axis] and all(x[taps] == step * x[axis] for x in rows)
            ]
    return sorted(found, key=lambda x: (x.axis == nest.kept - 1, -example(nest.shape[x.taps])))


def for_sums(nest: Nest, has_reuse: bool, total_bytes: int) -> tuple[Tiling, Slide | None]:
    """Each result has totals that take `total_bytes` of a thread's registers."""
    shape, last = [example(n) for n in nest.shape], nest.kept - 1
    room = min(volume(nest.shape[: nest.kept]) // _MANY_THREADS, 128 // total_bytes)
    for slide in slides_of(nest):
        is_long = shape[slide.taps] >= _LONG_FILTER
        length = 16 if is_long and room >= 16 else 8
        if shape[slide.axis] >= 2 * length and slide.axis != last and shape[last] >= WARP:
            return Tiling(nest.kept, slide.axis, length), slide
        if shape[slide.axis] >= 2 * length and slide.axis == last and is_long:
            return Tiling(nest.kept, last, length - 1), slide  # an odd one spreads over the banks
    found = plain(nest, 8 if has_reuse else 4)
    rows = (steps_of(x) for x in nest.inputs)
    is_shared = any(x[found.axis] and any(x[nest.kept :]) and not x[last] for x in rows)
    width = min(room // found.length, shape[last] // (2 * WARP), 4)
    return found._replace(width=width) if is_shared and width > 1 else found, None
