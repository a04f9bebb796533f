"""The host function that one `Calls` becomes: its names, sizes, workspace and statements."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from blasify.errors import CannotRewrite
from blasify.lift.calls.model import (
    Array,
    Calls,
    Formula,
    Operation,
    Shape,
    Temporary,
    Value,
    Window,
    dense_strides,
)
from blasify.lift.printers.cuda.syntax import (
    Names,
    Sizes,
    c_type,
    comment,
    filled,
    indented,
    returning,
)
from blasify.lift.printers.cuda.windows import windows_in
from blasify.lift.symbolic import assumptions, sizes
from blasify.lift.symbolic.assumptions import GridAxis, Integer, Length, Source
from blasify.lift.symbolic.sizes import Size
from blasify.problems import dtypes
from blasify.problems.dtypes import DType
from blasify.problems.operators import EXTREMA

_MOST_INT = 2**31 - 1


@dataclass
class Shared:
    """What the functions of one file have in common."""

    route: str | None = None
    support: set[str] = field(default_factory=set)
    kernels: list[list[str]] = field(default_factory=list)
    names: Names = field(default_factory=Names)  # of the kernels
    routines: dict[str, None] = field(default_factory=dict)  # the libraries' that it calls
    notes: dict[str, None] = field(default_factory=dict)  # on what may differ
    hints: dict[str, None] = field(default_factory=dict)


class Host:
    """It is made and used inside `assumptions.using`, with the symbols of `calls`."""

    def __init__(self, calls: Calls, shared: Shared) -> None:
        self.calls, self.shared, self.known = calls, shared, assumptions.current()
        self.names, self.temporaries = Names(), list(calls.temporaries)
        self.arrays = [self.names.fresh(x.name) for x in (*calls.parameters, *calls.temporaries)]
        self.integers = {x.source for x in calls.domain.symbols if isinstance(x.source, Integer)}
        own = [
            x for x in calls.domain.equalities if self.known.symbols[x[0]].source in self.integers
        ]
        self.size = Sizes(self.known.symbols, self.symbol_name, own)
        self.symbols: dict[Source, str] = {}  # the names of those that are used
        self.pointers: set[int] = set()  # the arrays that are used
        self.conditions: list[Size] = []  # that the libraries need to be at least 0
        self.ints: dict[Size, None] = {}  # that the libraries take as `int`
        self.alignments: dict[int, int] = {}
        self.variables: set[int] = set()  # the symbols that `setup` defines
        self.setup: list[str] = []  # it may fail, and writes nothing
        self.workspace: list[str] = []
        self.lines: list[str] = []
        self._handle: str | None = None
        self._spare: list[int] = []
        self._taken: list[int] = []
        formulas = list(_formulas(calls))
        windows = [x for call in calls.calls for x in _windows(vars(call).values())]
        self._types = {n: set[DType]() for n in range(len(self.arrays))}
        for window in windows:
            self._types[window.array].add(dtypes.unconjugated(window.dtype))
        self.is_exact = any(
            isinstance(x, Operation) and (x.is_reduction or x.is_scan) and x.operator in EXTREMA
            for formula in formulas
            for x in formula.nodes
        )

    def symbol_name(self, source: Source) -> str:
        if source not in self.symbols:
            match source:
                case Integer(parameter, place):
                    value = self.calls.parameters[parameter]
                    assert isinstance(value, Value)
                    is_whole = [x.name for x in value.fields] == [value.name]
                    wish = value.fields[place].name
                    self.symbols[source] = (
                        self.arrays[parameter] if is_whole else self.names.fresh(wish)
                    )
                case Length(parameter):
                    self.symbols[source] = self.names.fresh(f"{self.arrays[parameter]}_size")
                case GridAxis(axis):
                    self.symbols[source] = self.names.fresh(f"grid_{'xyz'[axis]}")
                case _:
                    self.symbols[source] = self.names.fresh("shared_bytes")
        return self.symbols[source]

    def field_type(self, source: Integer) -> str:
        value = self.calls.parameters[source.parameter]
        assert isinstance(value, Value)
        return "long long" if source in self.integers else c_type(value.fields[source.field].dtype)

    def element(self, array: int) -> DType:
        """Gives the type that an array's pointer has here."""
        if array >= (count := len(self.calls.parameters)):
            return self.temporaries[array - count].dtype
        parameter, types = self.calls.parameters[array], self._types[array]
        assert isinstance(parameter, Array)
        given = dtypes.UINT8 if parameter.dtype is None else parameter.dtype
        plain = given if given.name in dtypes.SUPPORTED else dtypes.UINT8
        return next(iter(types)) if len(types) == 1 else plain

    def pointer(self, window: Window, is_at_start: bool = True) -> str:
        """Gives the address of its first element, or else that of its array."""
        self.pointers.add(window.array)
        name, dtype = self.arrays[window.array], dtypes.unconjugated(window.dtype)
        if dtype != self.element(window.array):
            is_read_only = (
                window.array < len(self.calls.parameters) and window.array not in self.calls.written
            )
            name = f"({'const ' * is_read_only}{c_type(dtype)}*){name}"
        self.align(window, dtype.itemsize)
        return (
            f"{name} + {self.size.factor(window.start)}" if is_at_start and window.start else name
        )

    def align(self, window: Window, nbytes: int) -> None:
        if window.array < len(self.calls.parameters):
            self.alignments[window.array] = max(self.alignments.get(window.array, 1), nbytes)

    def count(self, window: Window) -> Size:
        """Gives the number of elements of its type in its array."""
        if window.array >= (first := len(self.calls.parameters)):
            array = self.temporaries[window.array - first]
            nbytes = sizes.product(array.shape) * array.dtype.itemsize
        else:
            dtype = getattr(self.calls.parameters[window.array], "dtype", dtypes.UINT8)
            nbytes = sizes.symbol(self.known.by_source[Length(window.array)]) * dtype.itemsize
        return assumptions.quotient(nbytes, window.dtype.itemsize)

    def temporary(self, wish: str, dtype: DType, shape: Shape) -> Window:
        """It lasts until the end of the call, and a later call may have the same memory."""
        first, wanted = len(self.calls.parameters), Temporary(wish, dtype, shape)
        number = next((n for n in self._spare if self.temporaries[n - first] == wanted), None)
        if number is None:
            number = len(self.arrays)
            self.temporaries.append(wanted)
            self.arrays.append(self.names.fresh(wish))
        self._spare = [n for n in self._spare if n != number]
        self._taken.append(number)
        return Window(dtype, number, shape, dense_strides(shape))

    def end_call(self) -> None:
        self._spare, self._taken = self._spare + self._taken, []

    def variable(self, wish: str, text: str, example: int) -> Size:
        """Gives a size that is no polynomial of the others."""
        source = Length(-1 - len(self.variables))
        self.symbols[source] = name = self.names.fresh(wish)
        self.setup.append(f"const long long {name} = {text};")
        symbol = self.known.define(source, example, 0, 2**56)
        self.variables |= sizes.symbols_in(symbol)
        return symbol

    def require(self, size: Size) -> None:
        """Makes `size >= 0` a precondition of the file. It must hold in the example."""
        assert assumptions.example(size) >= 0
        self.conditions += [] if assumptions.proves(size) else [size]

    def as_int(self, size: Size) -> str:
        if assumptions.example(size) > _MOST_INT:
            raise CannotRewrite(
                f"cuBLAS would be given the size {assumptions.example(size):,}, and takes at most "
                f"{_MOST_INT:,}; print it at smaller sizes, or with route='fused'"
            )
        if not assumptions.proves(_MOST_INT - size):
            self.ints[size] = None
        return self.size(size)

    def note(self, text: str) -> None:
        self.lines += comment(text)

    def call(self, function: str, arguments: Sequence[str]) -> None:
        """Adds a call that gives other than 0 if it fails."""
        self.lines += returning(filled(f"if ({function}(", arguments, "))"), "CUDA_ERROR")

    def handle(self) -> str:
        if self._handle is None:
            self._handle = name = self.names.fresh("handle")
            self.shared.support.add("blas")
            self.setup += [f"cublasHandle_t {name};", checked(f"get_handle({name}, stream)")]
        return self._handle

    def blas(self, routine: str, guard: str, arguments: Sequence[str]) -> None:
        """Adds a call of cuBLAS, which is made if `guard` is empty or holds."""
        self.shared.routines[routine] = None
        self.call(f"{guard}{' && ' * bool(guard)}{routine}", [self.handle(), *arguments])

    @contextmanager
    def provided(self, condition: str, otherwise: bool = False) -> Iterator[None]:
        """The statements that are added inside are made only if the condition holds."""
        before, self.lines = self.lines, []
        yield
        if otherwise:
            before[-1] = "} else {"
        opening = [] if otherwise else [f"if ({condition}) {{"]
        is_bare = not condition and not otherwise
        self.lines = before + (self.lines if is_bare else [*opening, *indented(self.lines), "}"])


def checked(call: str) -> str:
    """Gives the statement for a call that returns one of the file's own errors."""
    return f"if (int error = {call}) return error;"


def _formulas(calls: Calls) -> Iterator[Formula]:
    return (x for call in calls.calls for x in vars(call).values() if isinstance(x, Formula))


def _windows(parts: object) -> Iterator[Window]:
    for part in parts:  # type: ignore[attr-defined]
        if isinstance(part, Window):
            yield part
        elif isinstance(part, tuple | Formula):
            yield from _windows(part) if isinstance(part, tuple) else windows_in(part)
