"""What blasify needs from an array library."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from blasify.errors import ArgumentError, OutOfMemoryError
from blasify.problems import dtypes
from blasify.problems.dtypes import DType
from blasify.problems.layout import PaddedView, Shape, View, reach

# Everything about an operand that a plan depends on, in its library's own terms, and so cheap to
# read. The first item is what can describe the rest.
Signature: TypeAlias = tuple[Any, ...]


class NeedsCopy(Exception):
    """The operand cannot be addressed as it stands; `addressable` gives one that can."""


class RecordedError(ArgumentError):
    """The operand's library is recording what is done to it, so only an adapter may read it."""


class Guard(NamedTuple):
    is_alike: Callable[..., bool]  # are its arguments like the examples, but for their addresses?
    address_of: Callable[[Any], int]
    mode: Callable[[], int]  # negative unless arrays may carry more than `is_alike` can see


class Padding(NamedTuple):
    """A window begins at element `start` of a buffer of `length`, and is zero outside it."""

    start: int
    length: int


class Spec(NamedTuple):
    kind: "Kind"
    device: int
    dtype: DType
    shape: Shape
    strides: Shape
    residue: int
    writeable: bool = True
    padding: Padding | None = None

    @property
    def span(self) -> tuple[int, int]:
        """The half-open range of its bytes, from its first element, if it has no padding."""
        low, high = reach(self.shape, self.strides)
        return low * self.dtype.itemsize, high * self.dtype.itemsize

    def view(self, buffer: int) -> View:
        layout = buffer, self.dtype, self.shape, self.strides
        if self.padding is None:
            return View(*layout, 0, self.residue)
        start_bytes, buffer_bytes = (count * self.dtype.itemsize for count in self.padding)
        return PaddedView(*layout, start_bytes, self.residue, buffer_bytes)


class Conjugated:
    """Leads the signature of an array that is read as its conjugate. The array's own follows."""

    @staticmethod
    def describe(signature: Signature) -> Spec:
        spec: Spec = signature[1][0].describe(signature[1])
        return spec._replace(dtype=dtypes.conjugated(spec.dtype), writeable=False)


class Kind(ABC):
    name: str
    allocation_errors: tuple[type[Exception], ...] = (MemoryError,)
    shortage: type[OutOfMemoryError] = OutOfMemoryError
    # Whether its allocator keeps memory that is freed during a capture for the graph.
    knows_graphs = False

    def __reduce__(self) -> str:
        return "KIND"

    @abstractmethod
    def read(self, array: Any) -> tuple[Signature, int]:
        """The signature and the address. This runs for every operand of every call."""

    def reader(self, cls: type) -> Callable[[Any], tuple[Signature, int]]:
        """What reads arrays of this class."""
        return self.read

    @abstractmethod
    def describe(self, signature: Signature) -> Spec: ...

    @abstractmethod
    def addressable(self, array: Any) -> Any:
        """`array`, or a copy of it for which `read` does not raise NeedsCopy."""

    @abstractmethod
    def allocator(
        self, device: int, dtype: DType, shape: Shape, strides: Shape
    ) -> Callable[[], tuple[Any, int]]:
        """A function that gives an uninitialised, gapless array and its address."""

    @abstractmethod
    def stream_getter(self, device: int) -> Callable[[], int]:
        """A function that gives the library's current stream."""

    @abstractmethod
    def strided(self, flat: Any, shape: Shape, strides: Shape) -> Any:
        """A view from the start of a 1-D array, with strides that count its elements."""

    @abstractmethod
    def to_host(self, array: Any) -> NDArray[Any]:
        """A copy."""

    @abstractmethod
    def from_host(self, array: NDArray[Any], device: int) -> Any:
        """A copy, which is complete on return."""

    def copy(self, source: Any, target: Any) -> None:
        """The library's own copy, which for like contiguous arrays is the device's memcpy."""
        target[...] = source

    def assign(self, array: Any, values: NDArray[Any]) -> None:
        self.copy(self.from_host(values, self.device_of(array)), array)

    @abstractmethod
    def device_of(self, array: Any) -> int: ...

    def unwrap(self, array: Any) -> NDArray[Any]:
        """A NumPy array over the memory of an array on the host."""
        return np.asarray(array)

    def wrap(self, array: NDArray[Any]) -> Any:
        """The reverse of `unwrap`."""
        return array

    def guard(self, arrays: Sequence[Any]) -> Guard | None:
        """A quick test for arrays like these, if the library has one quicker than `read`."""
        return None

    def is_recorded(self, array: Any) -> bool:
        """Whether the library has to know of operations on `array`, as for a gradient."""
        return False

    def release_unused(self, device: int) -> None:  # noqa: B027
        """Gives the memory that its allocator has cached back to the driver."""

    def is_contiguous(self, array: Any) -> bool:
        return bool(array.flags.c_contiguous)

    def written(self, array: Any) -> None:  # noqa: B027
        """Tells the library that blasify has changed `array`."""

    def as_result(self, array: Any) -> Any:
        return array
