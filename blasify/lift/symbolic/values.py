"""Typed values: constants, operators, selects and reductions, and substitution in any term."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from blasify.lift.ir import POINTER
from blasify.lift.symbolic import indices
from blasify.lift.symbolic.indices import FALSE, TRUE, both, either, negation
from blasify.lift.symbolic.terms import INDEX, Term, make, volume
from blasify.problems import dtypes, operators
from blasify.problems.dtypes import BOOL, DType

REDUCERS = ("add", "multiply", "fmax", "fmin", "maximum", "minimum")


def is_float(dtype: DType) -> bool:
    return dtypes.kind(dtype) == "f"


def constant(value: Any, dtype: DType) -> Term:
    if dtype == BOOL:
        return TRUE if value else FALSE
    if not is_float(dtype):
        low = int(np.iinfo(dtype).min)
        return make("constant", dtype, (), repr((int(value) - low) % 256**dtype.itemsize + low))
    with np.errstate(all="ignore"):
        return make("constant", dtype, (), repr(float(dtype.type(value))))


def value_of(term: Term) -> Any:
    """The Python number that a constant holds, or None."""
    if term is TRUE or term is FALSE:
        return term is TRUE
    return (float if is_float(term.dtype) else int)(term.data) if term.op == "constant" else None


def typed(term: Term, dtype: DType) -> Term:
    """An exact integer as a value of `dtype`. Any other term stays as it is."""
    if term.dtype != INDEX:
        return term
    value = indices.known(term)
    return make("index", dtype, (term,)) if value is None else constant(value, dtype)


def unknown(dtype: DType, why: Exception) -> Term:
    return make("unknown", dtype, (), why)


def _holds(wide: DType, narrow: DType) -> bool:
    """Whether every value of `narrow` is a value of `wide`."""
    if is_float(wide):
        return narrow == BOOL or narrow.itemsize < wide.itemsize
    return not is_float(narrow) and bool(np.can_cast(narrow, wide))


def cast(term: Term, dtype: DType) -> Term:
    if term.dtype == dtype:
        return term
    if term.op == "unknown":
        return unknown(dtype, term.data)
    if (value := value_of(term)) is not None:
        is_narrowed = is_float(term.dtype) and dtype.kind in "iu"
        if not is_narrowed or np.iinfo(dtype).min - 1 < value < np.iinfo(dtype).max + 1:
            return constant(value, dtype)
    if term.op == "cast" and _holds(term.dtype, (inner := term.args[0]).dtype):
        # The step between counts: a NaN gives another integer from a double than from a float,
        # and a float may flush a subnormal bfloat16.
        has_edge = is_float(term.dtype) and (dtype.kind in "iu" or inner.dtype == dtypes.BFLOAT16)
        is_same_kind = is_float(term.dtype) == is_float(inner.dtype) and not has_edge
        return (
            cast(inner, dtype)
            if is_same_kind or dtype == inner.dtype
            else make("cast", dtype, (term,))
        )
    picks = term.op in ("maximum", "minimum", "fmax", "fmin") and _holds(term.dtype, dtype)
    if picks and all(a.op == "cast" and a.args[0].dtype == dtype for a in term.args):
        return apply(term.op, dtype, *(a.args[0] for a in term.args))
    return make("cast", dtype, (term,))


def _has_edge(op: str, values: Sequence[Any]) -> bool:
    """Whether NumPy's result for these numbers may not be C's."""
    return op == "power" and values[1] == 0.5 and values[0] <= 0


def apply(op: str, dtype: DType, *args: Term) -> Term:
    for argument in args:
        if argument.op == "unknown":
            return unknown(dtype, argument.data)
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
        return make("multiply", dtype, (args[0], args[0]))
    return make(op, dtype, args)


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
    if condition.op == "and" and not condition.is_index:
        data = indices.on_data(condition)
        if data is not condition:
            index = both(*(part for part in condition.args if part.is_index))
            return select(index, select(data, then, otherwise), otherwise)
    if then.op == otherwise.op == "pointer" and then.data is otherwise.data and condition.is_index:
        return pointer(then.data, indices.choice(condition, then.args[0], otherwise.args[0]))
    if (
        then.op == "select"
        and then.args[2] is otherwise
        and condition.is_index == then.args[0].is_index
    ):
        return select(both(condition, then.args[0]), then.args[1], otherwise)
    return make("select", then.dtype, (condition, then, otherwise))


def pointer(memory: Any, address: Term) -> Term:
    return make("pointer", POINTER, (address,), memory)


def identity(operator: str, dtype: DType) -> Term:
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
    if body.op == "select" and body.args[0].is_index and nothing in body.args:
        condition, then, otherwise = body.args
        if then is nothing:
            condition, then = negation(condition), otherwise
        return reduce(operator, variables, both(guard, condition), then)
    if body.op == "reduce" and body.data == operator:
        inner, body, *more = body.args
        if guard.free.isdisjoint(more) and set(variables).isdisjoint(more):
            return reduce(operator, [*variables, *more], both(guard, inner), body)
        body = make("reduce", dtype, (inner, body, *more), operator)
    if body.op == operator:
        parts = operands_of(body, operator)
        apart = [p for p in parts if (p.op, p.data) == ("reduce", operator) or p.op == "constant"]
        # A constant that stays beside its term may be what keeps the total from overflowing.
        if any(p.op == "reduce" for p in apart) or (apart and operator not in ("add", "multiply")):
            together = combine(operator, (part for part in parts if part not in apart), dtype)
            sums = (reduce(operator, variables, guard, part) for part in [*apart, together])
            return combine(operator, sums, dtype)
    used = [v for v in variables if v in guard.free or v in body.free]
    total = (
        make("reduce", dtype, (guard, body, *used), operator)
        if used
        else select(guard, body, nothing)
    )
    times = volume(v for v in variables if v not in used)
    if times > 1 and operator in ("add", "multiply"):
        repeat = "multiply" if operator == "add" else "power"
        return apply(repeat, dtype, total, constant(times, dtype))
    return total


def rebuilt(term: Term, args: Sequence[Term]) -> Term:
    """`term` with other arguments, simplified again."""
    match term.op:
        case "affine":
            return indices.linear(zip(term.data[0], args, strict=True), term.data[1])
        case "divided":
            return indices.floor(args[0], term.data)
        case "nonneg":
            return indices.nonneg(args[0])
        case "and":
            return both(*args)
        case "or":
            return either(*args)
        case "logical_not":
            return negation(args[0])
        case "select":
            return select(*args)
        case "index":
            return typed(args[0], term.dtype)
        case "cast":
            return cast(args[0], term.dtype)
        case "reduce":
            return reduce(term.data, args[2:], args[0], args[1])
    if term.data is None:
        return apply(term.op, term.dtype, *args)
    return make(term.op, term.dtype, tuple(args), term.data)


def substitution(changes: Mapping[Term, Term]) -> Callable[[Term], Term]:
    """A function that replaces free variables by affines."""
    done, keys = dict(changes), frozenset(changes)

    def change(term: Term) -> Term:
        if keys.isdisjoint(term.free):
            return term
        if term not in done:
            if term.op == "reduce" and not keys.isdisjoint(term.args[2:]):
                done[term] = substitution({v: changes[v] for v in keys & term.free})(term)
            else:
                done[term] = rebuilt(term, [change(argument) for argument in term.args])
        return done[term]

    return change


def substituted(term: Term, changes: Mapping[Term, Term]) -> Term:
    return substitution(changes)(term)


def rewriting(rule: Callable[[Term], Term | None]) -> Callable[[Term], Term]:
    """A function that replaces each outermost value for which `rule` gives a term."""
    done: dict[Term, Term] = {}

    def change(term: Term) -> Term:
        if term.is_index:
            return term
        if term not in done:
            new = rule(term)
            if new is None:
                args = tuple([change(argument) for argument in term.args])
                new = term if args == term.args else rebuilt(term, args)
            done[term] = new
        return done[term]

    return change
