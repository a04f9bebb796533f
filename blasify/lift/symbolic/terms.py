"""Symbolic terms. Equal terms are one object, so `is` compares them and shared work is found free.

| op        | arguments                | data                                            |
|-----------|--------------------------|-------------------------------------------------|
| variable  |                          | (name, extent, serial): an integer from 0       |
| affine    | atoms                    | (coefficients, constant): an exact integer      |
| divided   | affine                   | the divisor; it rounds down                     |
| nonneg    | affine                   |                                                 |
| and, or   | conditions               |                                                 |
| select    | condition, then, else    |                                                 |
| constant  |                          | its repr, so that NaN and -0.0 keep apart       |
| index     | affine                   | (it is that integer, as a value of `dtype`)     |
| scalar    |                          | (parameter, field): a run-time number           |
| pointer   | affine, in bytes         | the memory                                      |
| load      | affine, in bytes         | the memory, as it was before the launch         |
| reduce    | guard, body, *variables  | the operator                                    |
| unknown   |                          | why: an error, raised if a result depends on it |
| a ufunc   | its arguments            |                                                 |

The atoms of an affine are variables, floors, and selects between affines.
"""

import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from blasify.errors import CannotRewrite
from blasify.problems.dtypes import DType

INDEX: DType = np.dtype("V16")  # no C type: an integer that never wraps

_INDEX_OPS = frozenset(("variable", "affine", "divided", "nonneg", "and", "or", "select"))
_CHOICE_OPS = frozenset(("divided", "nonneg", "select"))
_MOST_DEPTH = 200

_serials = itertools.count()
_terms: "weakref.WeakValueDictionary[Any, Term]" = weakref.WeakValueDictionary()
_allowance: ContextVar[list[int] | None] = ContextVar("allowance", default=None)


class Term:
    __slots__ = (
        "__weakref__", "args", "data", "depth", "dtype", "free", "has_choice", "high", "is_index",
        "low", "op", "serial",
    )  # fmt: skip

    def __init__(self, op: str, dtype: DType, args: tuple["Term", ...], data: Any) -> None:
        self.op, self.dtype, self.args, self.data = op, dtype, args, data
        self.serial = next(_serials)
        self.low = self.high = 0  # bounds, if it is an integer of type INDEX
        free: frozenset[Term] = frozenset((self,) if op == "variable" else ())
        is_index, has_choice, depth = op in _INDEX_OPS, op in _CHOICE_OPS, 0
        for argument in args:
            free = free | argument.free if free else argument.free
            is_index &= argument.is_index
            has_choice |= argument.has_choice
            depth = max(depth, argument.depth)
        self.free: frozenset[Term] = free.difference(args[2:]) if op == "reduce" else free
        self.is_index: bool = is_index  # it depends on no data
        self.has_choice: bool = has_choice  # a known condition might simplify it
        self.depth: int = depth + 1
        if depth > _MOST_DEPTH:
            raise TooComplex(f"a value is more than {_MOST_DEPTH} operations deep")

    def __repr__(self) -> str:
        if self.op == "variable":
            return f"{self.data[0]}{self.serial}<{self.data[1]}>"
        if self.op == "affine":
            parts = (f"{a}*{atom}" for a, atom in zip(self.data[0], self.args, strict=True))
            return f"({' + '.join([*parts, str(self.data[1])])})"
        label = "" if self.data is None else f"[{self.data}]"
        return f"{self.op}{label}({', '.join(map(repr, self.args))})"


class TooComplex(CannotRewrite):
    """The analysis has passed one of its limits."""


def make(op: str, dtype: DType, args: tuple[Term, ...] = (), data: Any = None) -> Term:
    key = op, dtype, args, data
    term = _terms.get(key)
    if term is None:
        spend(1)
        term = _terms[key] = Term(op, dtype, args, data)
    return term


def spend(steps: int) -> None:
    if (left := _allowance.get()) is not None:
        left[0] -= steps
        if left[0] < 0:
            raise TooComplex("its index arithmetic takes more steps to analyse than the limit")


@contextmanager
def allowance(steps: int) -> Iterator[None]:
    """Bounds the work inside by a count, so that the outcome does not depend on the machine."""
    token = _allowance.set([steps])
    try:
        yield
    finally:
        _allowance.reset(token)


def variable(name: str, extent: int, serial: Any = None) -> Term:
    """A new variable from 0 to `extent` - 1, or the one that has this `serial`."""
    term = make("variable", INDEX, (), (name, extent, next(_serials) if serial is None else serial))
    term.high = extent - 1
    return term


def extent(term: Term) -> int:
    return term.high + 1


def extents(variables: Iterable[Term]) -> tuple[int, ...]:
    return tuple(map(extent, variables))


def volume(variables: Iterable[Term]) -> int:
    return math.prod(map(extent, variables))


def subterms(roots: Iterable[Term], enter: Callable[[Term], object] = bool) -> list[Term]:
    """Each term that `enter` accepts and that is reached through such terms, arguments first."""
    seen: dict[Term, None] = {}

    def visit(term: Term) -> None:
        if term not in seen and enter(term):
            for argument in term.args:
                visit(argument)
            seen[term] = None

    for root in roots:
        visit(root)
    return list(seen)


def find(roots: Iterable[Term], op: str) -> list[Term]:
    return [term for term in subterms(roots) if term.op == op]
