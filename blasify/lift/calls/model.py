"""`Calls`: a rewrite as a typed, frozen list of calls over windows.

It holds no term, no array and no text. The runner and each printer read it, and nothing else of
the analysis.
"""

from dataclasses import dataclass
from typing import TypeAlias

from blasify.lift.symbolic import sizes
from blasify.lift.symbolic.assumptions import Symbol
from blasify.lift.symbolic.sizes import Size
from blasify.problems.dtypes import DType

Shape: TypeAlias = tuple[Size, ...]


@dataclass(frozen=True)
class Field:
    """One scalar of a parameter that is passed by value."""

    name: str
    dtype: DType
    offset_bytes: int


@dataclass(frozen=True)
class Value:
    name: str
    nbytes: int
    fields: tuple[Field, ...]


@dataclass(frozen=True)
class Array:
    """A pointer parameter, which is null if it has no `dtype`. See `launch.shape.Buffer`."""

    name: str
    dtype: DType | None = None
    group: int = -1
    start_bytes: int = 0
    is_optional: bool = False  # the kernel tests pointers, so it may do something else for null


@dataclass(frozen=True)
class Temporary:
    name: str
    dtype: DType
    shape: Shape


@dataclass(frozen=True)
class Window:
    """Element (i, j) is number `start + i * strides[0] + j * strides[1]` of an array.

    Arrays are numbered as the parameters are, and the temporaries follow them. The dtype of a
    factor may be a conjugated one.
    """

    dtype: DType
    array: int
    shape: Shape
    strides: Shape
    start: Size = 0
    is_padded: bool = False  # it may pass the ends of the array, and is zero there
    is_apart: bool = True  # it is proved to share no byte with what its call writes


@dataclass(frozen=True)
class Iota:
    """Element (i, j) is `i * strides[0] + j * strides[1]`."""

    dtype: DType
    shape: Shape
    strides: Shape


@dataclass(frozen=True)
class Argument:
    dtype: DType
    parameter: int
    field: int


@dataclass(frozen=True)
class Number:
    dtype: DType
    value: Size | float


@dataclass(frozen=True)
class Total:
    """The sum that an epilogue is applied to."""

    dtype: DType


@dataclass(frozen=True)
class Operation:
    """A ufunc, one of `functions.OWN`, "astype", "where" or "fma". With `is_reduction` it is a
    ufunc that is repeated along the reduced axes, and with `is_scan` one that is accumulated along
    the last axis. The scan "recurrence" has the first three arguments of `blasify.recurrence`.
    `arguments` are positions in the formula."""

    dtype: DType
    operator: str
    arguments: tuple[int, ...]
    is_reduction: bool = False
    is_scan: bool = False


Leaf: TypeAlias = Window | Iota | Argument | Number | Total
Node: TypeAlias = Leaf | Operation


@dataclass(frozen=True)
class Formula:
    nodes: tuple[Node, ...]  # each after its arguments
    results: tuple[int, ...]
    flushes: bool = False  # whether its float32 arithmetic flushes subnormals to zero


@dataclass(frozen=True)
class Pass:
    """Each out gets a result of the formula, whose reductions run over its last `reduced` axes."""

    formula: Formula
    outs: tuple[Window, ...]
    reduced: int = 0

    @property
    def operation(self) -> str:
        has_scan = any(isinstance(x, Operation) and x.is_scan for x in self.formula.nodes)
        return "fused" if self.reduced or has_scan or len(self.outs) > 1 else "elementwise"


@dataclass(frozen=True)
class Einsum:
    """The sum is taken in `dtype`, if that is not the factors' own."""

    subscripts: str
    factors: tuple[Window, ...]
    epilogue: Formula | None
    out: Window
    dtype: DType | None = None
    operation = "einsum"


@dataclass(frozen=True)
class Filter:
    """The correlation along the last axis, by FFT. Each line may have taps of its own."""

    signal: Window
    taps: Window
    epilogue: Formula | None
    out: Window
    mode: str
    operation = "pulse_compress"


@dataclass(frozen=True)
class Correlate:
    """The correlation along as many last axes as `taps` has. Only by direct sums if `is_direct`."""

    signal: Window
    taps: Window
    epilogue: Formula | None
    out: Window
    mode: str
    is_direct: bool
    operation = "correlate"


@dataclass(frozen=True)
class Fft:
    """An unscaled "fft", "ifft" or "rfft" along the last `rank` axes. The first two pad the signal
    with zeros to the shape of `out`."""

    signal: Window
    epilogue: Formula | None
    out: Window
    operation: str
    rank: int
    shift: bool = False


@dataclass(frozen=True)
class Solve:
    """`matrix @ out` is `right`, where only one triangle of the matrix counts."""

    matrix: Window
    right: Window
    out: Window
    lower: bool
    unit_diagonal: bool
    operation = "solve_triangular"


@dataclass(frozen=True)
class Take:
    source: Window
    positions: Window
    out: Window
    operation = "take"


Call: TypeAlias = Pass | Einsum | Filter | Correlate | Fft | Solve | Take


def dense_strides(shape: Shape) -> Shape:
    return tuple(sizes.product(shape[axis + 1 :]) for axis in range(len(shape)))


def outs_of(call: Call) -> tuple[Window, ...]:
    return call.outs if isinstance(call, Pass) else (call.out,)


@dataclass(frozen=True)
class Domain:
    """The launches that a rewrite serves, among those with its block, types and aliasing."""

    symbols: tuple[Symbol, ...] = ()  # each after those that it is defined by
    equalities: tuple[tuple[int, Size], ...] = ()  # a symbol, and what it must equal
    preconditions: tuple[Size, ...] = ()  # each must be at least 0
    # Where all of one of these are at least 0 the calls are still right, but others may be faster.
    thresholds: tuple[tuple[Size, ...], ...] = ()


@dataclass(frozen=True)
class Calls:
    name: str
    parameters: tuple[Array | Value, ...]
    temporaries: tuple[Temporary, ...]
    calls: tuple[Call, ...]
    block: tuple[int, int, int]
    domain: Domain = Domain()

    @property
    def written(self) -> list[int]:
        """The numbers of the parameters that it writes through."""
        arrays = {out.array for call in self.calls for out in outs_of(call)}
        return sorted(number for number in arrays if number < len(self.parameters))

    def has(self, *kinds: type) -> bool:
        return any(isinstance(call, kinds) for call in self.calls)

    @property
    def has_fft(self) -> bool:
        """Whether some results may have the noise of a transform."""
        correlations = (call for call in self.calls if isinstance(call, Correlate))
        return self.has(Filter, Fft) or not all(call.is_direct for call in correlations)
