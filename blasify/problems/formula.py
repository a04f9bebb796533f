"""Gives a traced formula the dtypes that NumPy would give it."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from blasify.errors import ArgumentTypeError
from blasify.problems import dtypes, operators
from blasify.problems.dtypes import DType, Promotable
from blasify.problems.expression import Builder, Expression, Node
from blasify.problems.layout import Scalar, View

# Instructions in order, the last being the result: ("operand", number), ("value",),
# ("astype", position, dtype), ("reduce", position, name, axis, keepdims, dtype's name) with ddof
# after it for var and std, ("scan", position, name, axis, dtype's name), ("recurrence", three
# positions, axis), or an operator's name and the positions of its arguments.
Formula: TypeAlias = tuple[tuple[Any, ...], ...]


class Bound(NamedTuple):
    """The Python integer in operand `buffer` has to fit `dtype`."""

    buffer: int
    dtype: DType
    low: int
    high: int


class Typed(NamedTuple):
    expression: Expression
    dtype: DType
    bounds: tuple[Bound, ...]


def type_formula(
    formula: Formula, operands: Sequence[View | Scalar], value: DType | None = None
) -> Typed:
    """Types `formula`. With `value` it is an epilogue, and rounds to a half type only once."""
    typer = Typer(operands, value)
    for instruction in formula:
        typer.terms.append(typer.term(*instruction))
    last = typer.terms[-1]
    dtype = dtypes.promote([last.type])
    result = typer.convert(last, dtype)
    return Typed(typer.builder.finish(result), dtype, tuple(typer.bounds))


class Term(NamedTuple):
    position: int
    type: Promotable


class Typer:
    def __init__(self, operands: Sequence[View | Scalar], value: DType | None) -> None:
        self.operands = operands
        self.value = value
        self.builder = Builder()
        self.terms: list[Term] = []
        self.bounds: list[Bound] = []

    def held_as(self, dtype: DType) -> DType:
        return dtype if self.value is None else dtypes.widened(dtype)

    def convert(self, term: Term, dtype: DType) -> int:
        source = self.builder.nodes[term.position].source
        if term.type is int and dtype.kind in "iu" and isinstance(source, Scalar):
            limits = np.iinfo(dtype)
            self.bounds.append(Bound(source.buffer, dtype, limits.min, limits.max))
        return self.builder.cast(term.position, self.held_as(dtype))

    def emit(self, operator: str, dtype: DType, *arguments: int) -> Term:
        return Term(self.builder.add(Node(operator, self.held_as(dtype), arguments)), dtype)

    def term(self, operator: str, *arguments: Any) -> Term:
        if operator == "value":
            assert self.value is not None
            return self.emit("value", self.value)
        if operator == "operand":
            source = self.operands[arguments[0]]
            dtype = dtypes.value_dtype(source.dtype)
            weak = source.weak if isinstance(source, Scalar) else None
            return Term(self.builder.load(source, dtype), weak or dtype)
        if operator == "astype":
            dtype = dtypes.checked(arguments[1])
            return Term(self.builder.cast(self.terms[arguments[0]].position, dtype), dtype)
        terms: list[Term] = [self.terms[position] for position in arguments]
        if operator == "where":
            dtype = dtypes.promote([term.type for term in terms[1:]])
            condition = self.builder.cast(terms[0].position, dtypes.BOOL)
            return self.emit(
                "where", dtype, condition, *(self.convert(t, dtype) for t in terms[1:])
            )
        if operator == "ftz":
            self.builder.ftz = True
            return terms[0]
        if operator == "like":  # the result of an augmented assignment, and its target
            return self.assigned(*terms)
        if operator == "fma":
            dtype = dtypes.promote([term.type for term in terms])
            if dtypes.kind(dtype) != "f":
                raise ArgumentTypeError(f"fma is not supported on {dtype}; pass real floats")
            return self.emit("fma", dtype, *(self.convert(term, dtype) for term in terms))
        if operator in ("real", "imag"):
            return self.part(operator, terms[0])
        if operator == "inverse":  # 1 / x, which for integers is not NumPy's reciprocal
            dtype = self.loop("divide", [float, terms[0].type])[-1]
            if dtype.kind == "c":
                return self.emit("divide", dtype, self.builder.load(1.0, dtype), terms[0].position)
            return self.emit("reciprocal", dtype, self.convert(terms[0], dtype))
        if operator == "round":
            is_whole = dtypes.promote([terms[0].type]) in dtypes.INTEGERS
            return terms[0] if is_whole else self.ufunc("rint", terms)
        return self.ufunc(operator, terms)

    def assigned(self, result: Term, target: Term) -> Term:
        """An array keeps its dtype under `+=`, by NumPy's rule for casting."""
        new, old = (dtypes.promote([term.type]) for term in (result, target))
        if "buifc".index(dtypes.kind(new)) > "buifc".index(dtypes.kind(old)):
            raise ArgumentTypeError(
                f"an operator such as += would store {new} in a {old} value, which NumPy refuses; "
                "write x = x + y"
            )
        return Term(self.convert(result, old), old)

    def part(self, operator: str, term: Term) -> Term:
        dtype = dtypes.promote([term.type])
        if dtype.kind == "c":
            return self.emit(operator, dtypes.real_part(dtype), term.position)
        return term if operator == "real" else Term(self.builder.load(0.0, dtype), dtype)

    def ufunc(self, operator: str, terms: list[Term]) -> Term:
        if operator in operators.LOGICAL:
            truths = (self.builder.cast(term.position, dtypes.BOOL) for term in terms)
            return self.emit(operator, dtypes.BOOL, *truths)
        kinds = {dtypes.kind(dtypes.promote([term.type])) for term in terms}
        if operator in operators.COMPARISONS and kinds <= set("biu"):
            return self.integer_comparison(operator, terms)
        *inputs, output = self.loop(operator, [term.type for term in terms])
        return self.emit(operator, output, *map(self.convert, terms, inputs))

    def integer_comparison(self, operator: str, terms: list[Term]) -> Term:
        """NumPy compares integers exactly, whatever their types: uint8(1) < 1000 is true."""
        held = [self.builder.nodes[term.position].dtype for term in terms]
        wide = [d if d == dtypes.UINT64 or held[0] == held[1] else dtypes.INT64 for d in held]
        for term, dtype in zip(terms, held, strict=True):
            source = self.builder.nodes[term.position].source
            if dtype.kind == "f" and isinstance(source, Scalar):  # past 64 bits
                wide = [dtypes.FLOAT64] * 2
        positions = (self.builder.cast(t.position, d) for t, d in zip(terms, wide, strict=True))
        return self.emit(operator, dtypes.BOOL, *positions)

    def loop(self, operator: str, types: list[Promotable]) -> tuple[DType, ...]:
        names = ", ".join(t.__name__ if isinstance(t, type) else t.name for t in types)
        problem = ArgumentTypeError(
            f"{operator} is not supported on ({names}); convert with .astype() first"
        )
        if all(isinstance(t, type) for t in types):
            types = [np.dtype(t) for t in types]
        try:
            loop = dtypes.resolve(operators.ufunc_named(operator), types)
        except TypeError as error:
            raise problem from error
        if any(d.name not in dtypes.SUPPORTED for d in loop):
            raise problem
        if dtypes.kind(loop[0]) not in operators.KINDS[operator]:
            raise problem
        return tuple(map(dtypes.checked, loop))
