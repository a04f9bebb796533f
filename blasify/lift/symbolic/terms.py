"""Symbolic terms. Equal terms are one object, so `is` compares them and shared work is found free.

These classes only hold their fields. `indices` and `values` build them, and simplify as they do.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import Any, ClassVar, NamedTuple, ParamSpec, Self, TypeVar, dataclass_transform

import numpy as np

from blasify.errors import CannotRewrite
from blasify.lift.ir import POINTER
from blasify.lift.symbolic import sizes
from blasify.lift.symbolic.sizes import Polynomial, Size
from blasify.problems.dtypes import BOOL, DType

INDEX: DType = np.dtype("V16")  # no C type: an integer that never wraps
_MOST_DEPTH = 200

Kind = TypeVar("Kind", bound="Term")
Given = ParamSpec("Given")
Result = TypeVar("Result")

_serials = itertools.count()
_table: ContextVar[dict[Any, Any]] = ContextVar("table")
_allowance: ContextVar[list[int] | None] = ContextVar("allowance", default=None)


class TooComplex(CannotRewrite):
    """The analysis has passed one of its limits."""


@dataclass_transform(eq_default=False)
class _Interned(type):
    def __init__(cls, *definition: Any) -> None:
        super().__init__(*definition)
        cls.names = tuple(cls.__annotations__)

    def __call__(cls, *fields: Any) -> Any:
        table, key = _table.get(), (cls, *fields)
        term = table.get(key)
        if term is None:
            spend(1)
            term = table[key] = super().__call__(*fields)
        return term


class Term(metaclass=_Interned):
    """A subclass lists its fields. Those that are terms, or tuples of terms, are its `args`."""

    op = ""  # the operator of an `Apply`
    dtype = INDEX
    is_exact: ClassVar = False  # it is arithmetic or logic on exact integers, if its `args` are
    is_choice: ClassVar = False

    def __init__(self, *fields: Any) -> None:
        vars(self).update(zip(type(self).names, fields, strict=True))
        args, has_sizes = [], False
        for field in fields:
            for part in field if type(field) is tuple else (field,):
                if isinstance(part, Term):
                    args.append(part)
                elif type(part) is Polynomial:
                    has_sizes = True
        self.args: tuple[Term, ...] = tuple(args)
        self.serial = next(_serials)
        self.low: Size = 0  # with `high`, its bounds, if it is an integer of type INDEX
        self.high: Size = 0
        free: frozenset[Term] = frozenset((self,) if isinstance(self, Variable) else ())
        is_index, has_choice, depth = self.is_exact, self.is_choice, 0
        for argument in self.args:
            free = free | argument.free if free else argument.free
            is_index &= argument.is_index
            has_choice |= argument.has_choice
            has_sizes |= argument.has_sizes
            depth = max(depth, argument.depth)
        bound = self.variables if isinstance(self, BINDERS) else ()
        self.free: frozenset[Term] = free.difference(bound) if bound else free
        self.is_index: bool = is_index  # it depends on no data
        self.has_choice: bool = has_choice  # a known condition might simplify it
        self.has_sizes: bool = has_sizes
        self.depth: int = depth + 1
        if depth > _MOST_DEPTH:
            raise TooComplex(f"a value is more than {_MOST_DEPTH} operations deep")

    @property
    def fields(self) -> list[Any]:
        return [getattr(self, name) for name in type(self).names]

    @property
    def label(self) -> tuple[Any, ...]:
        """What sets it apart from other terms with the same `args`."""
        return type(self), *(x for x in self.fields if not _terms_in(x))

    def with_args(self, args: Sequence["Term"]) -> Self:
        """The same with other `args`, and not simplified."""
        new = iter(args)

        def replace(field: Any) -> Any:
            found = tuple(next(new) for _ in _terms_in(field))
            return found[0] if isinstance(field, Term) else found or field

        return type(self)(*map(replace, self.fields))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.fields))})"


def _terms_in(field: Any) -> tuple[Term, ...]:
    each = field if type(field) is tuple else (field,)
    return each if each and isinstance(each[0], Term) else ()


@dataclass(frozen=True, eq=False)
class Memory:
    """Bytes that addresses count from: a declared array, or a group of arguments."""

    name: str
    space: str  # "global", "shared" or "local"
    group: int = -1


@dataclass(frozen=True, eq=False)
class Allocation:
    """What a pointer may reach: the part of a memory that is one array or argument."""

    name: str
    memory: Memory
    start: int
    nbytes: Size


class Place(NamedTuple):
    """Which variable is meant. One of a reduction has the `height` of that in its nest, from 1."""

    number: int
    height: int = 0


class Variable(Term):
    """An integer from 0 to `extent` - 1. An extent that has symbols may be 0."""

    name: str
    extent: Size
    place: Place
    is_exact = True


class Affine(Term):
    """The exact sum of `constant` and multiples of variables, floors, and selects of affines."""

    atoms: tuple[Term, ...]
    factors: tuple[Size, ...]
    constant: Size
    is_exact = True


class Floor(Term):
    numerator: Term
    divisor: Size
    is_exact = is_choice = True


class Nonneg(Term):
    """Whether an affine is at least 0. Every comparison of exact integers is this."""

    gap: Term
    dtype = BOOL
    is_exact = is_choice = True


class And(Term):
    parts: tuple[Term, ...]
    dtype = BOOL
    is_exact = True


class Or(Term):
    parts: tuple[Term, ...]
    dtype = BOOL
    is_exact = True


class Select(Term):
    dtype: DType
    condition: Term
    then: Term
    otherwise: Term
    is_exact = is_choice = True


class Constant(Term):
    dtype: DType
    text: str  # the number's repr, so that NaN and -0.0 keep apart


class Index(Term):
    """An exact integer, as a value of a C type."""

    dtype: DType
    exact: Term


class Scalar(Term):
    """A number that is known only at run time: one field of one parameter."""

    dtype: DType
    parameter: int
    field: int


class Pointer(Term):
    allocation: Allocation | None  # None for the null pointer
    offset: Term  # in bytes
    dtype = POINTER


class Load(Term):
    """What memory held before the launch. The address counts bytes."""

    dtype: DType
    memory: Memory
    address: Term


class Current(Term):
    """What earlier assignments have left at an address."""

    dtype: DType
    memory: Memory
    address: Term


class Stored(Term):
    """An element of a temporary array, by its number."""

    dtype: DType
    array: int
    element: Term


class Reduce(Term):
    """`body`, combined by `operator` over the values of `variables` for which `guard` holds."""

    dtype: DType
    operator: str
    guard: Term
    body: Term
    variables: tuple[Term, ...]


class System(Term):
    """The equations sum(`matrix` * x[column] for column) = `right`, one for each row.

    Only one triangle of `matrix` has a meaning, and with `is_unit` its diagonal is taken as 1.
    """

    dtype: DType
    is_lower: bool
    is_unit: bool
    matrix: Term
    right: Term
    variables: tuple[Term, ...]  # the row and the column, which have one extent


class Solved(Term):
    """An element of the solution x of a system."""

    dtype: DType
    system: System
    position: Term


class FirstOrder(Term):
    """The recurrence state = `gain` * state + `term`, for each value of its one variable in turn.

    The gain may have a type of its own.
    """

    dtype: DType
    gain: Term
    term: Term
    initial: Term
    variables: tuple[Term, ...]


class Iterate(Term):
    """The state of a recurrence after the step at `position`."""

    dtype: DType
    recurrence: FirstOrder
    position: Term


BINDERS = Reduce, System, FirstOrder  # their `variables` are their own


class Apply(Term):
    """An operator of `ir.Apply`, on values."""

    dtype: DType
    op: str
    operands: tuple[Term, ...]


class Unknown(Term):
    dtype: DType
    error: CannotRewrite  # raised if a result depends on it


@contextmanager
def scope() -> Iterator[None]:
    """Terms are made inside one. What comes of them then depends on no earlier analysis."""
    token = _table.set({(And, ()): TRUE, (Or, ()): FALSE})
    try:
        yield
    finally:
        _table.reset(token)


def memoised(function: Callable[Given, Result]) -> Callable[Given, Result]:
    """Remembers its results until the scope ends."""

    @wraps(function)
    def remembering(*args: Given.args, **options: Given.kwargs) -> Result:
        table, key = _table.get(), (function, *args, *options.items())
        if key not in table:
            table[key] = function(*args, **options)
        result: Result = table[key]
        return result

    return remembering


def spend(steps: int) -> None:
    if (left := _allowance.get()) is not None:
        left[0] -= steps
        if left[0] < 0:
            raise TooComplex("its index arithmetic takes more steps to analyse than the limit")


def is_spent() -> bool:
    return (left := _allowance.get()) is not None and left[0] < 0


@contextmanager
def allowance(steps: int) -> Iterator[None]:
    """Bounds the work inside by a count, so that the outcome does not depend on the machine.
    Inside another allowance, that one holds."""
    token = _allowance.set(_allowance.get() or [steps])
    try:
        yield
    finally:
        _allowance.reset(token)


def variable(name: str, extent: Size, place: Place | None = None) -> Term:
    """A new variable from 0 to `extent` - 1, or the one that has this `place`."""
    term = Variable(name, extent, place or Place(next(_serials)))
    term.high = extent - 1
    return term


def place_of(term: Term) -> Place:
    assert isinstance(term, Variable)
    return term.place


def in_order(variables: Iterable[Term]) -> list[Term]:
    """An assignment's axes, then the variables of its reductions from the outermost in."""
    places = {v: place_of(v) for v in variables}
    return sorted(places, key=lambda v: (places[v].height > 0, -places[v].height, places[v].number))


def extent(term: Term) -> Size:
    return term.high + 1


def extents(variables: Iterable[Term]) -> tuple[Size, ...]:
    return tuple(map(extent, variables))


def volume(variables: Iterable[Term]) -> Size:
    return sizes.product(map(extent, variables))


def subterms(roots: Iterable[Term], enter: Callable[[Term], object] = bool) -> list[Term]:
    """Each term that `enter` accepts and that is reached through such terms, arguments first."""
    seen: dict[Term, None] = {}
    _visit(roots, enter, seen)
    return list(seen)


def _visit(parts: Iterable[Term], enter: Callable[[Term], object], seen: dict[Term, None]) -> None:
    """A closure that called itself would be a cycle, and leave `seen` to the garbage collector."""
    for term in parts:
        if term not in seen and enter(term):
            if term.args:
                _visit(term.args, enter, seen)
            seen[term] = None


def data_in(*roots: Term) -> list[Term]:
    """Gives the parts that depend on data, arguments first."""
    return subterms(roots, lambda part: not part.is_index)


def find(roots: Iterable[Term], kind: type[Kind]) -> list[Kind]:
    return [term for term in subterms(roots) if isinstance(term, kind)]


_token = _table.set({})
TRUE: Term = And(())
FALSE: Term = Or(())
_table.reset(_token)
