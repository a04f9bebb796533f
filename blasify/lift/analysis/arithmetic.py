"""C's operators on terms.

An integer that depends only on indices is held exactly, and is wrapped into its type's range only
where the difference shows: in a comparison, a division or a conversion.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from blasify.errors import CannotRewrite
from blasify.lift.analysis import roots
from blasify.lift.analysis.dataflow import Recurrent
from blasify.lift.symbolic import (
    assumptions,
    bits,
    facts,
    indices,
    residues,
    triangular,
    values,
    zeros,
)
from blasify.lift.symbolic.assumptions import GridAxis, example, proves
from blasify.lift.symbolic.indices import both, known, minus, negation, number, plus, scaled
from blasify.lift.symbolic.sizes import Size
from blasify.lift.symbolic.terms import (
    INDEX,
    TRUE,
    Constant,
    Index,
    Load,
    Pointer,
    Scalar,
    Select,
    Term,
    Unknown,
    data_in,
    find,
    spend,
    subterms,
)
from blasify.problems import dtypes
from blasify.problems.dtypes import BOOL, FLOAT32, FLOAT64, DType

_EXACT = {FLOAT32: 1 << 24, FLOAT64: 1 << 53}  # the integers that they hold
DRIFT = "drift"  # the name of how far a variable has stepped, in scalar evolution
_SMALL, _SPARE = 1 << 22, 1 << 52
_DIVISIONS = ("quotient", "fmod", "floor_divide", "remainder")
_COMPARISONS: dict[str, Callable[..., Term]] = {
    "less": indices.below,
    "greater": lambda a, b: indices.below(b, a),
    "less_equal": lambda a, b: indices.at_least(b, a),
    "greater_equal": indices.at_least,
    "equal": indices.same,
    "not_equal": lambda a, b: negation(indices.same(a, b)),
}
_LOGICAL: dict[str, Callable[..., Term]] = {
    "logical_not": negation,
    "logical_and": both,
    "logical_or": indices.either,
    "bitwise_and": both,
    "bitwise_or": indices.either,
    "bitwise_xor": lambda a, b: values.select(a, negation(b), b),
    "not_equal": lambda a, b: values.select(a, negation(b), b),
    "equal": lambda a, b: values.select(a, b, negation(b)),
}


class Arithmetic:
    """Operators where `given` holds. Without `wraps` it takes no integer to leave its range."""

    def __init__(self, given: Term, wraps: bool, line: int) -> None:
        self.given, self.wraps, self.line = given, wraps, line

    def wrap(self, term: Term, dtype: DType) -> Term:
        if term.dtype != INDEX or not (self.wraps or known(term) is not None):
            return term
        low, size = int(np.iinfo(dtype).min), 256**dtype.itemsize
        within = both(indices.at_least(term, low), indices.below(term, low + size))
        if known(term) is None and facts.require(self.given, within):
            return term
        if facts.is_only_unproved(both(self.given, negation(within))):
            raise CannotRewrite("an index may overflow at other sizes", self.line)
        return plus(term, indices.floor(minus(term, low), size), -size)

    def apply(self, op: str, dtype: DType, given: DType, args: Sequence[Term]) -> Term:
        """`given` is the type of the arguments."""
        if op == "cast":
            return self.cast(args[0], given, dtype)
        if op in ("offset", "distance"):
            return self.on_pointers(op, dtype, *args)
        if given == BOOL and op in _LOGICAL:
            return _LOGICAL[op](*args)
        if all(argument.dtype == INDEX for argument in args):
            exact = self.exact(op, given, *args)
            if exact is not None:
                return exact
        if op in ("ceil", "floor") and (rounded := _rounded_ratio(op, args[0])) is not None:
            return rounded
        if op in ("ceil", "floor", "trunc") and (rounded := self.rounded(op, args[0])) is not None:
            # Rounding a negative number up may give -0.0, which no integer stands for.
            sign = self.rounded("floor", args[0]) or rounded
            if op == "floor" or facts.implies(self.given, indices.nonneg(sign)):
                return values.cast(values.typed(rounded, dtypes.INT64), dtype)
        if op in ("exp", "isfinite") and zeros.is_zero(args[0]):
            return values.constant(1, dtype)
        if op in _COMPARISONS and (whole := self.as_integers(args)) is not None:
            return _COMPARISONS[op](*whole)
        if op == "reinterpret":
            value = values.typed(args[0], given)
            if (fixed := values.value_of(value)) is not None:
                return as_exact(values.constant(np.array(fixed, given).view(dtype).item(), dtype))
            return as_exact(bits.reinterpret(value, dtype))
        return as_exact(values.apply(op, dtype, *(values.typed(x, given) for x in args)))

    def as_integers(self, args: Sequence[Term]) -> list[Term] | None:
        """Integers that compare as these floats do, as for `i < ceil(n / 16.0)`."""
        whole = []
        for term in args:
            value = values.value_of(term)
            if (
                term.op == "cast"
                and isinstance(index := term.args[0], Index)
                and term.dtype in _EXACT
            ):
                exact = self.wrap(index.exact, index.dtype)
                limit = _EXACT[term.dtype]
                within = both(indices.at_least(exact, -limit), indices.below(exact, limit + 1))
                if self.wraps and not facts.require(self.given, within):
                    return None
                whole.append(scaled(exact, 2))
            elif isinstance(value, float) and math.isfinite(value):
                whole.append(number(math.floor(value) + math.ceil(value)))
            else:
                return None
        return None if all(known(term) is not None for term in whole) else whole

    def whole(self, term: Term) -> Term | None:
        """Gives the integer that a float64 holds, if it has a bit to spare."""
        value = values.value_of(term)
        if term.dtype == FLOAT64 and value is not None:
            return number(int(value)) if abs(value) < _SPARE and value % 1 == 0 else None
        if term.dtype != FLOAT64 or term.op != "cast" or not isinstance(term.args[0], Index):
            return None
        exact = self.wrap(term.args[0].exact, term.args[0].dtype)
        within = both(indices.at_least(exact, -_SPARE), indices.below(exact, _SPARE))
        return exact if not self.wraps or facts.require(self.given, within) else None

    def rounded(self, op: str, term: Term) -> Term | None:
        """Takes Python's `int(i / n)` as the division of integers that it is."""
        if term.op != "divide" or term.dtype != FLOAT64:
            return self.whole(term)
        top = self.whole(term.args[0])
        bottom = None if top is None else self.whole(term.args[1])
        divisor = None if bottom is None else indices.uniform(bottom)
        # A share of the grid is left as it is, so that the grid is pinned and other sizes are not.
        if top is None or divisor is None or assumptions.depends_on(divisor, GridAxis):
            return None
        if not assumptions.assume(divisor - 1):
            return None
        if op == "trunc":
            return self.divide_toward_zero(top, divisor)
        return indices.floor(plus(top, number(divisor - 1)) if op == "ceil" else top, divisor)

    def refuse(self, dtype: DType, reason: str) -> Term:
        return Unknown(dtype, CannotRewrite(reason, self.line))

    def cast(self, term: Term, given: DType, dtype: DType) -> Term:
        is_integer = dtype.kind in "iu"
        if isinstance(term, Pointer):
            return values.constant(term.allocation is not None, BOOL)
        if given == BOOL and is_integer and term.is_index:
            return indices.choice(term, number(1), number(0))
        if is_integer and (size := _size_in(term)) is not None and _is_small(size):
            return number(size)
        if is_integer and (exact := self.rounded("trunc", term)) is not None:
            limits = np.iinfo(dtype)
            fits = both(indices.at_least(exact, limits.min), indices.below(exact, limits.max + 1))
            if not self.wraps or facts.require(self.given, fits):
                return exact
        if dtype == BOOL and term.op.startswith("bitwise"):  # as `flag |= test` gives in C
            tests = [x.args[0] for x in term.args if x.op == "cast" and x.args[0].dtype == BOOL]
            if len(tests) == 2:
                return _LOGICAL[term.op](*tests)
        if is_integer and dtype.itemsize >= 4 and (row := roots.as_row(term, self.given)):
            return row
        if term.dtype != INDEX:
            return as_exact(values.cast(term, dtype))
        if is_integer:
            return term if dtype.itemsize <= given.itemsize else self.wrap(term, given)
        if dtype == BOOL:
            return negation(indices.same(self.wrap(term, given), 0))
        return values.cast(values.typed(term, given), dtype)

    def on_pointers(self, op: str, dtype: DType, a: Term, b: Term) -> Term:
        for first, x in ((True, a), (False, b)):
            if isinstance(x, Select) and x.dtype == a.dtype:
                pairs = ((side, b) if first else (a, side) for side in x.args[1:])
                then, otherwise = (self.on_pointers(op, dtype, *pair) for pair in pairs)
                return chosen(x.condition, then, otherwise, dtype)
        if op == "offset" and _has_product(b):
            b = self.with_products(b) or b
        if isinstance(a, Pointer) and op == "offset" and b.dtype == INDEX:
            return Pointer(a.allocation, plus(a.offset, self.wrap(b, np.dtype(np.int64))))
        if isinstance(a, Pointer) and isinstance(b, Pointer) and op == "distance":
            if a.allocation is b.allocation:
                return minus(a.offset, b.offset)
            if a.allocation is None or b.allocation is None:  # any address is far above null
                return number((1 if b.allocation is None else -1) << 40)
            return self.refuse(dtype, "it compares pointers into different buffers")
        return Unknown(dtype, blame([a, b], "an address", self.line))

    def with_products(self, term: Term) -> Term | None:
        """Gives an integer exactly, if its products of indices are squares or under a remainder."""
        if (term := as_exact(term)).dtype == INDEX:
            return term
        spend(1)
        if isinstance(term, Select) and term.condition.is_index:
            then = self.with_products(term.then)
            otherwise = then and self.with_products(term.otherwise)
            return then and otherwise and indices.choice(term.condition, then, otherwise)
        if not term.op or any(x.dtype.kind not in "iu" for x in (term, *term.args)):
            return None
        exact = [x for x in map(self.with_products, term.args) if x is not None]
        if len(exact) < len(term.args):
            return residues.residue(term, self.given)
        if term.op == "multiply" and all(x.args for x in exact):
            return triangular.product(*exact)
        found = self.apply(term.op, term.dtype, term.args[0].dtype, exact)
        return found if found.dtype == INDEX else None

    def exact(self, op: str, dtype: DType, a: Term, b: Term | None = None) -> Term | None:
        if b is None:
            if op == "absolute":
                a = self.wrap(a, dtype)
                return indices.greatest(a, scaled(a, -1))
            return {"positive": a, "negative": scaled(a, -1), "invert": minus(number(-1), a)}.get(
                op
            )
        if op in ("add", "subtract"):
            return plus(a, b, 1 if op == "add" else -1)
        is_swapped = known(b) is None and (known(a) is not None or indices.uniform(b) is None)
        if op in ("multiply", "bitwise_and", "bitwise_or", "bitwise_xor") and is_swapped:
            a, b = b, a
        if op == "multiply":
            if (factor := indices.uniform(b)) is None:
                return None
            if a.args:
                assumptions.decide(factor)  # a stride has one sign
            product = scaled(a, factor)  # a hash's is better left to wrap as data does
            is_huge = (
                self.wraps
                and product.args
                and max(-example(product.low), example(product.high)) >= 1 << 62
            )
            return None if is_huge else product
        a, b = self.wrap(a, dtype), self.wrap(b, dtype)
        if op in _COMPARISONS:
            return _COMPARISONS[op](a, b)
        if op in ("minimum", "maximum"):
            return (indices.least if op == "minimum" else indices.greatest)(a, b)
        if op.startswith("bitwise"):
            shared = self.common_bits(a, b)
            times = {"bitwise_and": 0, "bitwise_or": -1, "bitwise_xor": -2}[op]
            return plus(plus(a, b), shared, times) if shared is not None and times else shared
        if op in _DIVISIONS and (divisor := indices.uniform(b)) is not None:
            sign = 1 if example(divisor) > 0 else -1
            if not assumptions.assume(sign * divisor - 1):
                return self.refuse(dtype, "it divides an integer by zero")
            if op in ("quotient", "fmod"):
                quotient = scaled(self.divide_toward_zero(a, sign * divisor), sign)
            else:
                quotient = indices.floor(scaled(a, sign), sign * divisor)
            return quotient if op in ("quotient", "floor_divide") else plus(a, quotient, -divisor)
        if (
            op.endswith("shift")
            and (amount := known(b)) is not None
            and 0 <= amount < 8 * dtype.itemsize
        ):
            return (scaled if op == "left_shift" else indices.floor)(a, 1 << amount)
        return None

    def divide_toward_zero(self, a: Term, divisor: Size) -> Term:
        if is_drifting(a):
            return indices.floor(a, divisor)  # a guess, which the real execution has to prove
        sign = indices.nonneg(a)
        sign = (
            TRUE
            if sign.has_sizes and facts.require(self.given, sign)
            else facts.decide(sign, self.given)
        )
        if sign is not TRUE:
            is_exact = facts.implies(self.given, indices.same(indices.remainder(a, divisor), 0))
            sign = TRUE if is_exact else sign
        return indices.truncate(a, divisor, sign)

    def common_bits(self, a: Term, b: Term) -> Term | None:
        mask = known(b)
        if {a.low, a.high, b.low, b.high} <= {0, 1}:
            return indices.choice(
                both(indices.at_least(a, 1), indices.at_least(b, 1)), number(1), number(0)
            )
        if mask is None:
            for upper, lower in ((a, b), (b, a)):
                low, high = facts.bounds(lower, self.given)
                if (
                    proves(low)
                    and isinstance(high, int)
                    and known(indices.remainder(upper, 1 << high.bit_length())) == 0
                ):
                    return number(0)
            return None
        total = a if mask < 0 else number(0)  # each edge of a run of ones adds or takes a remainder
        for bit in range(1, mask.bit_length() + 1):
            if edge := (mask >> (bit - 1) & 1) - (mask >> bit & 1):
                total = plus(total, indices.remainder(a, 1 << bit), edge)
        return total


def is_drifting(term: Term) -> bool:
    is_exact = term.dtype == INDEX or isinstance(term, Pointer)
    return is_exact and any(getattr(v, "name", "") == DRIFT for v in term.free)


def _has_product(term: Term) -> bool:
    products = (x for x in data_in(term) if x.op == "multiply")
    return any(x.args[0].free and x.args[1].free for x in products)


def _size_in(term: Term) -> Size | None:
    """Gives the size that a float was converted from."""
    while term.op == "cast" and term.dtype in _EXACT:
        term = term.args[0]
        if isinstance(term, Index) and term.dtype.itemsize >= 4:  # a narrower one may wrap
            return indices.uniform(term.exact)
    return None


def _is_small(size: Size) -> bool:
    """Whether a float holds it, and its ratio to another integer, with bits to spare."""
    return (
        example(size) <= _SMALL and assumptions.assume(size) and assumptions.assume(_SMALL - size)
    )


def _rounded_ratio(op: str, term: Term) -> Term | None:
    """Takes `ceil(n / 16.0)` as the division of integers that it is."""
    size, divisor = (
        (_size_in(term.args[0]), values.value_of(term.args[1]))
        if term.op == "divide"
        else (None, None)
    )
    if size is None or not (
        divisor and 1 <= divisor <= _SMALL and divisor % 1 == 0 and _is_small(size)
    ):
        return None
    whole = assumptions.quotient(size + (int(divisor) - 1) * (op == "ceil"), int(divisor))
    return values.cast(values.typed(number(whole), dtypes.INT64), term.dtype)


def as_exact(term: Term) -> Term:
    """An integer constant, or an index, as an exact integer again."""
    if isinstance(term, Index):
        return term.exact
    is_whole = isinstance(term, Constant) and term.dtype.kind in "iu"
    return number(values.value_of(term)) if is_whole else term


def chosen(condition: Term, then: Term, otherwise: Term, dtype: DType) -> Term:
    if then is not otherwise and (not condition.is_index or then.dtype != otherwise.dtype):
        then, otherwise = values.typed(then, dtype), values.typed(otherwise, dtype)
    return values.select(condition, then, otherwise)


class Nonlinear(CannotRewrite):
    """It may turn linear if a short loop, whose counter is among `free`, is unrolled."""

    free: frozenset[Term] = frozenset()
    sizes: tuple[Size, ...] = ()  # or if these are numbers


def blame(terms: Sequence[Term], what: str, line: int) -> CannotRewrite:
    """Why `terms`, which make up `what`, are not a plain function of the indices."""
    parts: dict[type, Any] = {type(part): part for part in subterms(terms)}
    error: CannotRewrite
    if Unknown in parts or Recurrent in parts:
        error = parts[Unknown].error if Unknown in parts else parts[Recurrent].cell.error
    elif Load in parts or Scalar in parts:
        source = "the contents of an array" if Load in parts else "a floating argument"
        error = CannotRewrite(f"{what} depends on {source}, so no fixed view describes it", line)
    else:
        error = Nonlinear(
            f"{what} is not linear in the indices, apart from division and remainder by a constant",
            line,
        )
        exact = [x.exact for x in find(terms, Index)]
        tests = [x.condition for x in find(terms, Select)]  # as where a table is looked up
        error.free = frozenset().union(*(x.free for x in (*exact, *tests)))
        error.sizes = tuple(indices.offset(x) for x in exact if not x.args)
    return error
