"""Lowers terms, which mean what C does, to formulas, which mean what NumPy does.

select(i - 3 >= 0, (int)x[i], 0)    ->    where(greater_equal(iota, 3), truncate(window), 0)
"""

from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np

from blasify.errors import CannotRewrite
from blasify.lift.calls.model import Argument, Formula, Node, Number, Operation
from blasify.lift.symbolic import assumptions, indices, values
from blasify.lift.symbolic.assumptions import example
from blasify.lift.symbolic.indices import coefficients
from blasify.lift.symbolic.residues import Residue
from blasify.lift.symbolic.sizes import Size
from blasify.lift.symbolic.terms import (
    INDEX,
    Affine,
    And,
    Apply,
    Current,
    Floor,
    Index,
    Load,
    Nonneg,
    Or,
    Reduce,
    Scalar,
    Select,
    Stored,
    Term,
    Variable,
    subterms,
)
from blasify.lift.symbolic.triangular import Row, Triangular
from blasify.problems import dtypes
from blasify.problems.dtypes import BOOL, DType
from blasify.problems.operators import RECURRENCE

ARRAYS = Load | Current | Stored


class Scan(Term):
    """`body`, combined by `operator` over the last axis of a pass, up to this element."""

    dtype: DType
    operator: str
    body: Term


class States(Term):
    """The states of a first-order recurrence along the last axis of a pass."""

    dtype: DType
    gain: Term
    term: Term
    initial: Term


def leaves_of(roots: Sequence[Term]) -> list[Term]:
    """The arrays and the variables whose values `roots` are computed from."""
    found: dict[Term, None] = {}

    def enter(term: Term) -> bool:
        if isinstance(term, ARRAYS | Variable):
            found[term] = None
        elif isinstance(term, Reduce):  # its variables are leaves only if their values are used
            found.update(dict.fromkeys(leaves_of([term.guard, term.body])))
        else:
            return True
        return False

    subterms(roots, enter)
    return list(found)


def index_dtype(roots: Sequence[Term]) -> DType:
    """A formula counts in 32 bits if that is enough."""
    reaches: list[Size] = []
    for part in subterms(roots, lambda x: not isinstance(x, ARRAYS) and _size_as_value(x) is None):
        if isinstance(part, Affine):
            ends = [(a * x.low, a * x.high, a) for x, a in coefficients(part).items()]
            reaches.append(sum(map(_magnitude, ends), _magnitude([part.constant])))
            if not all(
                assumptions.assume(2**63 - 1 - x)
                for x in (-part.low, part.high, *(_magnitude([a]) for a in part.factors))
            ):
                raise CannotRewrite("an integer that is computed from the indices passes 64 bits")
        elif isinstance(part, Floor):
            reaches.append(part.divisor)
    is_narrow = all(example(x) < 2**31 for x in reaches) and all(
        assumptions.assume(2**31 - 1 - x) for x in reaches
    )
    return np.dtype(np.int32 if is_narrow else np.int64)


def _magnitude(numbers: Sequence[Size]) -> Size:
    """Gives a bound of their absolute values."""
    return reduce(assumptions.upper_bound, [*numbers, *(-x for x in numbers)])


def _size_as_value(term: Term) -> Size | None:
    """Gives the size that a value is, if its type holds that."""
    size = indices.uniform(term.exact) if isinstance(term, Index) else None
    if size is None:
        return None
    low, high = int(np.iinfo(term.dtype).min), int(np.iinfo(term.dtype).max)
    return (
        size
        if low <= example(size) <= high
        and assumptions.assume(size - low)
        and assumptions.assume(high - size)
        else None
    )


def lower(
    roots: Sequence[Term], leaves: Mapping[Term, Node], whole: DType, ftz: bool = False
) -> Formula:
    """`whole` is the type of exact integers. Every one of `leaves` is kept, and they come first."""
    lowering = _Lowering(leaves, whole)
    results = tuple(map(lowering.position, roots))
    nodes = lowering.nodes
    flushes = ftz and any(
        dtypes.FLOAT32 in (node.dtype, *(nodes[x].dtype for x in node.arguments))
        for node in nodes
        if isinstance(node, Operation) and node.operator != "where"
    )
    return Formula(tuple(nodes), results, flushes)


class _Lowering:
    def __init__(self, leaves: Mapping[Term, Node], whole: DType) -> None:
        self.nodes, self._whole = list(dict.fromkeys(leaves.values())), whole
        self._positions = {leaf: self.nodes.index(node) for leaf, node in leaves.items()}
        self._added: dict[str, int] = {}

    def position(self, term: Term) -> int:
        if term not in self._positions:
            self._positions[term] = self._lower(term)
        return self._positions[term]

    def _add(self, node: Node) -> int:
        position = self._added.setdefault(repr(node), len(self.nodes))  # -0.0 is not 0.0
        self.nodes[position : position + 1] = [node]
        return position

    def _apply(self, operator: str, dtype: DType, *arguments: int) -> int:
        return self._add(Operation(dtype, operator, arguments))

    def _cast(self, position: int, dtype: DType) -> int:
        is_same = self.nodes[position].dtype == dtype
        return position if is_same else self._apply("astype", dtype, position)

    def _integer(self, value: Size) -> int:
        return self._add(Number(self._whole, value))

    def _lower(self, term: Term) -> int:
        dtype, at = self._whole if term.dtype == INDEX else term.dtype, self.position
        if (value := _size_as_value(term) or values.value_of(term)) is not None:
            return self._add(Number(dtype, value))
        match term:
            case Scalar():
                return self._add(Argument(dtype, term.parameter, term.field))
            case Affine():
                return self._affine(term)
            case Floor():
                divisor = self._integer(term.divisor)
                return self._apply("floor_divide", dtype, at(term.numerator), divisor)
            case Triangular() | Row() | Residue():
                return self._cast(at(term.as_value()), dtype)
            case Nonneg():
                sign = -1 if max(indices.weights_of(term.gap).values(), default=0) < 0 else 1
                bound = -sign * indices.offset(term.gap)
                left = at(indices.plus(indices.scaled(term.gap, sign), bound))
                operator = "less_equal" if sign < 0 else "greater_equal"
                return self._apply(operator, BOOL, left, self._integer(bound))
            case And() | Or():
                operator = "bitwise_and" if isinstance(term, And) else "bitwise_or"
                return reduce(lambda a, b: self._apply(operator, BOOL, a, b), map(at, term.args))
            case Select():
                return self._apply("where", dtype, *map(at, term.args))
            case Reduce():
                body = values.select(term.guard, term.body, values.identity(term.operator, dtype))
                return self._add(Operation(dtype, term.operator, (at(body),), True))
            case Scan():
                return self._add(Operation(dtype, term.operator, (at(term.body),), is_scan=True))
            case States():
                arguments = tuple(map(at, term.args))
                return self._add(Operation(dtype, RECURRENCE, arguments, is_scan=True))
            case Apply(op="cast") if values.is_float(term.args[0].dtype) and dtype.kind in "iu":
                wide = np.dtype(f"{dtype.kind}{max(dtype.itemsize, 4)}")
                real = values.cast(term.args[0], dtypes.widened(term.args[0].dtype))
                return self._cast(self._apply("truncate", wide, at(real)), dtype)
            case Index() | Apply(op="cast"):
                return self._cast(at(term.args[0]), dtype)
            case Apply(op="quotient"):  # C's rounds toward zero
                a, b = map(at, term.args)
                whole = self._apply("subtract", dtype, a, self._apply("fmod", dtype, a, b))
                return self._apply("floor_divide", dtype, whole, b)
        operator = "invert" if term.op == "logical_not" else term.op
        if operator == "power" and values.value_of(term.args[1]) in (None, 0.5):
            operator = "c_pow" if values.is_float(dtype) else operator
        return self._apply(operator, dtype, *map(at, term.args))

    def _affine(self, term: Affine) -> int:
        whole, total = self._whole, None
        parts = [(example(a) < 0, a, self.position(atom)) for atom, a in coefficients(term).items()]
        for is_negative, a, part in sorted(parts, key=lambda part: part[0]):
            if a not in (1, -1):
                part = self._apply("multiply", whole, self._integer(-a if is_negative else a), part)
            if total is None:
                total = self._apply("negative", whole, part) if is_negative else part
            else:
                total = self._apply("subtract" if is_negative else "add", whole, total, part)
        if total is None:
            return self._integer(term.constant)
        if not term.constant:
            return total
        operator, sign = ("subtract", -1) if example(term.constant) < 0 else ("add", 1)
        return self._apply(operator, whole, total, self._integer(sign * term.constant))
