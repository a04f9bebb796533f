"""Buffers and arrays, and checked accesses to them.

A pointer is an int64 whose high bits number its region, so that it never strays into another.
"""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from blasify.errors import CannotRewrite
from blasify.problems.dtypes import DType

# The threads that are running, where None is all of them.
Mask: TypeAlias = NDArray[np.bool_] | None

_REGION_BITS = 44
_MIDDLE = 1 << _REGION_BITS - 1
# Above every real address, so that one loaded from a buffer is not taken for a region's.
_FIRST_REGION = 1 << 14
# The widest access that a GPU makes.
ALIGNMENT = 16


class Region:
    """Bytes that all threads share, or one copy of an array for each block or thread."""

    def __init__(self, name: str, nbytes: int, data: NDArray[np.uint8], address: int = 0) -> None:
        self.name, self.nbytes, self.address = name, nbytes, address
        self.own = 0, nbytes  # the argument itself; the bytes around it may only be read
        self.written: NDArray[np.bool_] | None = None
        self.reset(data, None)

    def reset(self, data: NDArray[np.uint8], starts: NDArray[np.int64] | None) -> None:
        """`starts` has the first byte of each thread's copy."""
        self.data, self.starts = data, starts
        self._views: dict[DType, NDArray[Any]] = {}
        self._marks: dict[int, tuple[NDArray[Any], Any]] = {}

    def _as(self, data: NDArray[Any], dtype: DType) -> NDArray[Any]:
        aligned = data[-self.address % dtype.itemsize :]
        return aligned[: aligned.size - aligned.size % dtype.itemsize].view(dtype)

    def view(self, dtype: DType) -> NDArray[Any]:
        if dtype not in self._views:
            self._views[dtype] = self._as(self.data, dtype)
        return self._views[dtype]

    def mark(self, index: Any, size: int, line: int) -> None:
        """Notes the elements of `size` bytes that are about to be written."""
        if self.own != (0, self.nbytes):
            first = -self.address % size
            low, high = first + size * np.min(index), first + size * (np.max(index) + 1)
            if low < self.own[0] or high > self.own[1]:
                raise CannotRewrite(
                    f"a store is out of bounds: it passes {self.name}, which has "
                    f"{self.own[1] - self.own[0]} bytes; check the sizes and the guards",
                    line,
                )
        if size not in self._marks:
            if not self.data.flags.writeable:
                raise CannotRewrite(f"{self.name} is written, and is read-only; pass a copy", line)
            if self.written is None or self.written.size != self.data.size:
                self.written = np.zeros(self.data.size, np.bool_)
            marks = self._as(self.written, np.dtype(f"u{size}"))
            self._marks[size] = marks, np.ones(size, np.bool_).view(marks.dtype)[0]
        marks, every_byte = self._marks[size]
        marks[index] = every_byte


class Memory:
    def __init__(self) -> None:
        self._regions: dict[int, Region] = {}

    def add(self, region: Region) -> np.int64:
        """A pointer to its start."""
        number = _FIRST_REGION + len(self._regions)
        self._regions[number] = region
        return np.int64((number << _REGION_BITS) + _MIDDLE + region.own[0])

    def distance(self, first: Any, second: Any) -> Any:
        """Buffers may overlap, so theirs are compared by where they really are."""
        return self._real(first) - self._real(second)

    def _real(self, pointer: Any) -> Any:
        real = pointer
        for number, region in self._regions.items():
            if region.address:
                shift = region.address - (number << _REGION_BITS) - _MIDDLE
                real = real + (pointer >> _REGION_BITS == number) * np.int64(shift)
        return real

    def _checked(
        self, low: int, high: int, bits: int, size: int, alignment: int, line: int
    ) -> tuple[Region, int]:
        """The region of pointers from `low` to `high`, and the pointer to its start."""
        region = self._regions.get(number := low >> _REGION_BITS)
        if region is None:
            raise CannotRewrite(
                "an access is through a null pointer, or one that points at no argument; pass "
                "each buffer as a parameter",
                line,
            )
        start = (number << _REGION_BITS) + _MIDDLE
        if low < start or high - start + size > region.nbytes:
            raise CannotRewrite(
                f"an access is out of bounds: at byte {(low if low < start else high) - start} of "
                f"{region.name}, which has {region.nbytes}; check the sizes and the guards",
                line,
            )
        if ((low + region.address) | bits) % alignment:
            raise CannotRewrite(
                f"an access to {region.name} is misaligned: it needs a multiple of {alignment} "
                "bytes; use a narrower type",
                line,
            )
        return region, start

    def accesses(
        self, pointer: Any, mask: Mask, size: int, alignment: int, line: int
    ) -> Iterator[tuple[Region, Any, Mask]]:
        """Each region that is reached, an index for each thread that reaches it, and their mask."""
        active: Any
        if type(pointer) is np.ndarray:
            active = pointer if mask is None else pointer[mask]
            low, high = int(active.min()), int(active.max())
            if low >> _REGION_BITS != high >> _REGION_BITS:
                for number in np.unique(active >> _REGION_BITS):
                    inside = pointer >> _REGION_BITS == number
                    inside = inside if mask is None else inside & mask
                    yield from self.accesses(pointer, inside, size, alignment, line)
                return
            differing = int(np.bitwise_or.reduce(active)) ^ int(np.bitwise_and.reduce(active))
        else:
            active = low = high = int(pointer)
            differing = 0
        region, start = self._checked(low, high, differing, size, alignment, line)
        offset = active - start
        if region.starts is not None:
            offset = offset + (region.starts if mask is None else region.starts[mask])
        yield region, offset >> size.bit_length() - 1, mask

    def load(self, pointer: Any, mask: Mask, dtype: DType, alignment: int, line: int) -> Any:
        result = None
        for region, index, lanes in self.accesses(pointer, mask, dtype.itemsize, alignment, line):
            values = region.view(dtype)[index]
            if lanes is None or type(index) is int:
                result = values
            else:
                result = np.zeros(lanes.size, dtype) if result is None else result
                result[lanes] = values
        return result

    def store(self, pointer: Any, value: Any, mask: Mask, alignment: int, line: int) -> None:
        dtype = value.dtype
        for region, index, lanes in self.accesses(pointer, mask, dtype.itemsize, alignment, line):
            values = among(value, lanes)
            if region.address:
                region.mark(index, dtype.itemsize, line)
            is_contended = type(index) is int and type(values) is np.ndarray
            region.view(dtype)[index] = values[-1] if is_contended else values


def among(value: Any, mask: Mask) -> Any:
    return value[mask] if mask is not None and type(value) is np.ndarray else value
