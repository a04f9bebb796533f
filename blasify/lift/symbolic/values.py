"""Typed values: constants, operators, selects and reductions, and substitution in any term."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeGuard

import numpy as np

from blasify.errors import CannotRewrite
from blasify.lift.symbolic import assumptions, indices
from blasify.lift.symbolic.indices import FALSE, TRUE, both, either, negation
from blasify.lift.symbolic.terms import (
    BINDERS,
    INDEX,
    Affine,
    And,
    Apply,
    Constant,
    Floor,
    Index,
    Nonneg,
    Or,
    Pointer,
    Reduce,
    Select,
    Term,
    Unknown,
    volume,
)
from blasify.problems import dtypes, operators
from blasify.problems.dtypes import BOOL, DType
from blasify.problems.operators import EXTREMA

REDUCERS = ("add", "multiply", "fmax", "fmin", "maximum", "minimum")
SHORT = 2  # a reduction of so few terms is written out


def is_float(dtype: DType) -> bool:
    """Complex types count too. Only the calls stage makes terms of them."""
    return dtypes.kind(dtype) in "fc"


def constant(value: Any, dtype: DType) -> Term:
    if dtype == BOOL:
        return TRUE if value else FALSE
    if not is_float(dtype):
        low = int(np.iinfo(dtype).min)
        return Constant(dtype, repr((int(value) - low) % 256**dtype.itemsize + low))
    with np.errstate(all="ignore"):
        return Constant(dtype, repr(float(dtypes.real_part(dtype).type(value))))


def value_of(term: Term) -> Any:
    """The Python number that a constant holds, or None."""
    if term is TRUE or term is FALSE:
        return term is TRUE
    return (
        (float if is_float(term.dtype) else int)(term.text) if isinstance(term, Constant) else None
    )


def typed(term: Term, dtype: DType) -> Term:
    """An exact integer as a value of `dtype`. Any other term stays as it is."""
    if term.dtype != INDEX:
        return term
    value = indices.known(term)
    return Index(dtype, term) if value is None else constant(value, dtype)


def holds(wide: DType, narrow: DType) -> bool:
    """Whether every value of `narrow` is a value of `wide`."""
    if is_float(wide):
        return narrow == BOOL or narrow.itemsize < wide.itemsize
    return not is_float(narrow) and bool(np.can_cast(narrow, wide))


def _unknown(dtype: DType, cause: Unknown) -> Term:
    """Equal terms are one value, so each test of unknown values must be a term of its own."""
    return Unknown(dtype, copy.copy(cause.error) if dtype == BOOL else cause.error)


def cast(term: Term, dtype: DType) -> Term:
    if term.dtype == dtype:
        return term
    if isinstance(term, Unknown):
        return _unknown(dtype, term)
    if (value := value_of(term)) is not None:
        is_narrowed = is_float(term.dtype) and dtype.kind in "iu"
        if not is_narrowed or np.iinfo(dtype).min - 1 < value < np.iinfo(dtype).max + 1:
            return constant(value, dtype)
    if term.op == "cast" and holds(term.dtype, (inner := term.args[0]).dtype):
        # The step between counts: a NaN gives another integer from a double than from a float,
        # and a float may flush a subnormal bfloat16.
        has_edge = is_float(term.dtype) and (dtype.kind in "iu" or inner.dtype == dtypes.BFLOAT16)
        is_same_kind = is_float(term.dtype) == is_float(inner.dtype) and not has_edge
        return (
            cast(inner, dtype)
            if is_same_kind or dtype == inner.dtype
            else Apply(dtype, "cast", (term,))
        )
    picks = term.op in EXTREMA and holds(term.dtype, dtype)
    if picks and all(a.op == "cast" and a.args[0].dtype == dtype for a in term.args):
        return apply(term.op, dtype, *(a.args[0] for a in term.args))
    return Apply(dtype, "cast", (term,))


def _has_edge(op: str, values: Sequence[Any]) -> bool:
    """Whether NumPy's result for these numbers may not be C's."""
    return op == "power" and values[1] == 0.5 and values[0] <= 0


def apply(op: str, dtype: DType, *args: Term) -> Term:
    for argument in args:
        if isinstance(argument, Unknown):
            return _unknown(dtype, argument)
    values = [value_of(argument) for argument in args]
    if op in operators.KINDS and None not in values and not _has_edge(op, values):
        with np.errstate(all="ignore"):
            numbers = (a.dtype.type(value) for a, value in zip(args, values, strict=True))
            return constant(operators.ufunc_named(op)(*numbers), dtype)
    if op == "multiply" and 1 in values:
        return args[1 - values.index(1)]
    if op == "multiply" and -1 in values and is_float(dtype):
        return apply("negative", dtype, args[1 - values.index(-1)])
    if op == "negative" and args[0].op == op:
        return args[0].args[0]
    if op == "power" and values[1] == 2:
        return Apply(dtype, "multiply", (args[0], args[0]))
    return Apply(dtype, op, args)


def select(condition: Term, then: Term, otherwise: Term) -> Term:
    if condition is TRUE or then is otherwise:
        return then
    if condition is FALSE:
        return otherwise
    if then.dtype == INDEX:
        return indices.choice(condition, then, otherwise)
    if then.dtype == BOOL and {then, otherwise} & {TRUE, FALSE}:
        if otherwise is FALSE or then is FALSE:
            return (
                both(condition, then)
                if otherwise is FALSE
                else both(negation(condition), otherwise)
            )
        return either(condition, otherwise) if then is TRUE else either(negation(condition), then)
    if then.dtype == BOOL and (then.is_index or otherwise.is_index) and condition.is_index:
        if condition is otherwise or condition is then:  # as `a && b` and `a || b` give
            return (both if condition is otherwise else either)(then, otherwise)
        if then.is_index and otherwise.is_index:
            return either(both(condition, then), both(negation(condition), otherwise))
    if condition.op == "logical_not":
        return select(condition.args[0], otherwise, then)
    if isinstance(condition, And) and not condition.is_index:
        data = indices.on_data(condition)
        if data is not condition:
            index = both(*(part for part in condition.args if part.is_index))
            return select(index, select(data, then, otherwise), otherwise)
    if isinstance(condition, Unknown):  # it would be the same test in every thread and pass
        return Unknown(then.dtype, condition.error)
    if (
        isinstance(then, Pointer)
        and isinstance(otherwise, Pointer)
        and condition.is_index
        and then.allocation is otherwise.allocation
    ):
        return Pointer(then.allocation, indices.choice(condition, then.offset, otherwise.offset))
    if (
        isinstance(then, Select)
        and then.otherwise is otherwise
        and condition.is_index == then.condition.is_index
    ):
        return select(both(condition, then.condition), then.then, otherwise)
    return Select(then.dtype, condition, then, otherwise)


def is_reduction(term: Term, operator: str) -> TypeGuard[Reduce]:
    return isinstance(term, Reduce) and term.operator == operator


def identity(operator: str, dtype: DType) -> Term:
    if operator in ("maximum", "minimum") and is_float(dtype):
        return constant(-np.inf if operator == "maximum" else np.inf, dtype)
    if operator in ("maximum", "minimum"):
        limits = np.iinfo(dtype)
        return constant(limits.min if operator == "maximum" else limits.max, dtype)
    return constant({"add": 0, "multiply": 1}.get(operator, np.nan), dtype)


def combine(operator: str, parts: Iterable[Term], dtype: DType) -> Term:
    """The parts of one reduction, put together."""
    total = nothing = identity(operator, dtype)
    for part in parts:
        if part is not nothing:
            total = part if total is nothing else apply(operator, dtype, total, part)
    return total


def operands_of(term: Term, operator: str) -> list[Term]:
    """The terms of a sum, or the factors of a product. A part that recurs is opened only once,
    since `v = v * v` doubles their number at each pass."""
    found, pending, opened = [], [term], set()
    while pending:
        if (part := pending.pop()).op == operator and part not in opened:
            opened.add(part)
            pending += reversed(part.args)
        else:
            found.append(part)
    return found


def reduce(operator: str, variables: Sequence[Term], guard: Term, body: Term) -> Term:
    """`operator` over the values of `variables` for which `guard` holds."""
    dtype = body.dtype
    nothing = identity(operator, dtype)
    if guard is FALSE or body is nothing:
        return nothing
    if isinstance(body, Select) and body.condition.is_index and nothing in body.args:
        condition, then, otherwise = body.args
        if then is nothing:
            condition, then = negation(condition), otherwise
        return reduce(operator, variables, both(guard, condition), then)
    if is_reduction(body, operator) and guard.free.union(variables).isdisjoint(body.variables):
        return reduce(operator, [*variables, *body.variables], both(guard, body.guard), body.body)
    if body.op == operator:
        parts = operands_of(body, operator)
        apart = [p for p in parts if is_reduction(p, operator) or isinstance(p, Constant)]
        # A constant that stays beside its term may be what keeps the total from overflowing.
        if any(isinstance(p, Reduce) for p in apart) or (
            apart and operator not in ("add", "multiply")
        ):
            together = combine(operator, (part for part in parts if part not in apart), dtype)
            sums = (reduce(operator, variables, guard, part) for part in [*apart, together])
            return combine(operator, sums, dtype)
    used = [v for v in variables if v in guard.free or v in body.free]
    total = (
        Reduce(dtype, operator, guard, body, tuple(used)) if used else select(guard, body, nothing)
    )
    times = volume(v for v in variables if v not in used)
    if not assumptions.assume(times - 1):
        raise CannotRewrite("a reduction has no terms")
    if times != 1 and operator in ("add", "multiply"):
        repeat = "multiply" if operator == "add" else "power"
        return apply(repeat, dtype, total, cast(typed(indices.number(times), dtypes.INT64), dtype))
    return total


def rebuild(term: Term, args: Sequence[Term]) -> Term:
    """`term` with other arguments, simplified again."""
    match term:
        case Affine():
            return indices.linear(zip(term.factors, args, strict=True), term.constant)
        case Floor():
            return indices.floor(args[0], term.divisor)
        case Nonneg():
            return indices.nonneg(args[0])
        case And():
            return both(*args)
        case Or():
            return either(*args)
        case Select():
            return select(*args)
        case Index():
            return typed(args[0], term.dtype)
        case Reduce():
            return reduce(term.operator, args[2:], args[0], args[1])
        case Apply(op="logical_not"):
            return negation(args[0])
        case Apply(op="cast"):
            return cast(args[0], term.dtype)
        case Apply():
            return apply(term.op, term.dtype, *args)
    return term.with_args(args)


def substitution(changes: Mapping[Term, Term]) -> Callable[[Term], Term]:
    """A function that replaces free variables by affines."""
    return partial(_substituted, changes, frozenset(changes), dict(changes))


def _substituted(
    changes: Mapping[Term, Term], keys: frozenset[Term], done: dict[Term, Term], term: Term
) -> Term:
    if keys.isdisjoint(term.free):
        return term
    if term not in done:
        if isinstance(term, BINDERS) and not keys.isdisjoint(term.variables):
            done[term] = substitute(term, {v: changes[v] for v in keys & term.free})
        else:
            done[term] = rebuild(term, [_substituted(changes, keys, done, x) for x in term.args])
    return done[term]


def substitute(term: Term, changes: Mapping[Term, Term]) -> Term:
    return substitution(changes)(term)


def rewriting(rule: Callable[[Term], Term | None]) -> Callable[[Term], Term]:
    """A function that replaces each outermost value for which `rule` gives a term."""
    return partial(_rewritten, rule, {})


def _rewritten(rule: Callable[[Term], Term | None], done: dict[Term, Term], term: Term) -> Term:
    if term.is_index:
        return term
    if term not in done:
        new = rule(term)
        if new is None:
            args = tuple([_rewritten(rule, done, argument) for argument in term.args])
            new = term if args == term.args else rebuild(term, args)
        done[term] = new
    return done[term]


def replace(term: Term, changes: Mapping[Term, Term]) -> Term:
    """Gives `term` with other values in place of some."""
    return rewriting(lambda part: changes.get(part))(term)
