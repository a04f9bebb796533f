"""Runs a user's NumPy function on stand-ins, and records what it does as a formula.

Each array or number that the function brings in becomes a run-time operand. The function is traced
at every call, so a changed value is seen, and the formula, which holds no values, stays the same.
"""

import contextlib
import operator as python
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NoReturn, TypeAlias

import numpy as np

from blasify.errors import ArgumentTypeError
from blasify.problems import mutation, operators, reductions
from blasify.problems.formula import Formula

MOST_INSTRUCTIONS = 2000
# A "spectrum" is the epilogue of a transform.
Role: TypeAlias = Literal["epilogue", "spectrum", "elementwise", "fused"]

_NUMBERS = bool, int, float, complex
# What Python itself does where both sides are its own numbers.
_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    "add": python.add, "subtract": python.sub, "multiply": python.mul, "divide": python.truediv,
    "floor_divide": python.floordiv, "remainder": python.mod, "power": python.pow,
    "negative": python.neg, "positive": python.pos, "absolute": abs, "less": python.lt,
    "less_equal": python.le, "greater": python.gt, "greater_equal": python.ge, "equal": python.eq,
    "not_equal": python.ne, "bitwise_and": python.and_, "bitwise_or": python.or_,
    "bitwise_xor": python.xor, "left_shift": python.lshift, "right_shift": python.rshift,
    "real": python.attrgetter("real"), "imag": python.attrgetter("imag"),
    "conjugate": python.methodcaller("conjugate"),
}  # fmt: skip


class _Tape:
    def __init__(self, operands: Sequence[Any], role: Role) -> None:
        self.reduces = role == "fused"
        # The other roles keep `** 2` as a power, since stored wisdom knows their formulas so.
        self.squares = role in ("fused", "spectrum")
        self.instructions: list[tuple[Any, ...]] = []
        self.operands = list(operands)
        self.numbers: dict[int, Any] = {}  # the Python numbers among the values, by position
        self.stale: set[int] = set()  # positions that an augmented assignment has overwritten
        self.watch = mutation.Watch(Traced, _call.__code__)
        self._arrays: dict[int, int] = {}

    def record(self, *instruction: Any) -> "Traced":
        if len(self.instructions) >= MOST_INSTRUCTIONS:
            raise ArgumentTypeError(
                f"the function has more than {MOST_INSTRUCTIONS} operations; split it in several"
            )
        self.instructions.append(instruction)
        return Traced(self, len(self.instructions) - 1)

    def operand(self, number: int) -> "Traced":
        traced = self.record("operand", number)
        if type(self.operands[number]) in _NUMBERS:
            self.numbers[traced.position] = self.operands[number]
        return traced

    def traced(self, value: Any) -> "Traced":
        return Traced(self, self.position(value))

    def position(self, value: Any) -> int:
        if type(value) is Traced:
            if value.tape is not self:
                raise ArgumentTypeError("a traced value outlived its call; do not keep one")
            if value.position in self.stale:
                raise _changed_in_place()
            return value.position
        # Equal numbers are often one object, and sharing them would make the formula vary.
        if isinstance(value, int | float | complex | np.generic):
            return self.bring_in(value).position
        if self.stale and self._is_overwritten(value):
            raise _changed_in_place()
        value = self.watch.current(value)
        if id(value) not in self._arrays:
            self._arrays[id(value)] = self.bring_in(value).position
        return self._arrays[id(value)]

    def bring_in(self, value: Any) -> "Traced":
        self.operands.append(value)
        return self.operand(len(self.operands) - 1)

    def _is_overwritten(self, array: Any) -> bool:
        instructions = (self.instructions[position] for position in self.stale)
        return any(x[0] == "operand" and self.operands[x[1]] is array for x in instructions)

    def apply(self, operator: str, *arguments: Any) -> "Traced":
        return self.record(operator, *[self.position(argument) for argument in arguments])

    def operate(self, operator: str, *arguments: Any) -> "Traced":
        """One of Python's operators. Unlike a ufunc, it keeps Python's numbers weakly typed."""
        if self.numbers and operator in _ON_NUMBERS:
            known = [self.numbers.get(x.position) if type(x) is Traced else x for x in arguments]
            if all(type(number) in _NUMBERS for number in known):
                with contextlib.suppress(ArithmeticError, TypeError, ValueError):
                    return self.traced(_ON_NUMBERS[operator](*known))
        return self.apply(operator, *arguments)

    def overwrite(self, target: "Traced", value: "Traced") -> "Traced":
        """`target op= ...`. Any other name for the same memory may no longer be used."""
        if target.position in self.numbers:
            return value
        result = self.apply("like", value, target)
        written = self._memory(target.position)
        for position in range(result.position):
            pairs = zip(written, self._memory(position), strict=False)
            if all(first == second for first, second in pairs):
                self.stale.add(position)
        return result

    def _memory(self, position: int) -> tuple[object, ...]:
        """The array that a value lies in, and then which part of it."""
        name, *arguments = self.instructions[position]
        if name in ("real", "imag"):
            return *self._memory(arguments[0]), name
        return ((name, id(self.operands[arguments[0]])) if name == "operand" else position,)


def _changed_in_place() -> ArgumentTypeError:
    return ArgumentTypeError(
        "the function changes a value in place, as with +=, and then uses it under another name; "
        "write x = x + y"
    )


def _unsupported(what: str) -> ArgumentTypeError:
    return ArgumentTypeError(
        f"{what} cannot be fused: the function may use only elementwise NumPy, such as operators, "
        "numpy.where and numpy.exp (docs/api.md has the list). Compute the rest outside it"
    )


def _method(operator: str, reflected: bool = False) -> Callable[..., "Traced"]:
    def method(self: "Traced", *others: Any) -> "Traced":
        return self.tape.operate(operator, *((*others, self) if reflected else (self, *others)))

    return method


def _in_place(operation: Callable[..., "Traced"]) -> Callable[..., "Traced"]:
    def method(self: "Traced", other: Any) -> "Traced":
        return self.tape.overwrite(self, operation(self, other))

    return method


class Traced:
    """Stands for one element of an array."""

    __slots__ = ("position", "tape")
    __array_priority__ = 1000

    def __init__(self, tape: _Tape, position: int) -> None:
        self.tape, self.position = tape, position

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        name = ufunc.__name__
        if self.tape.reduces and (ufunc, method) in reductions.UFUNCS:
            return _reduce(reductions.UFUNCS[ufunc, method], *inputs, **{"axis": 0, **options})
        if method != "__call__" or options:
            raise _unsupported(
                f"{name}.{method}" if not options else f"{name} with {list(options)}"
            )
        if name not in operators.KINDS or operators.ufunc_named(name) is not ufunc:
            raise _unsupported(name)
        return self.tape.apply(name, *inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if self.tape.reduces and function.__name__ in reductions.FUNCTIONS:
            return _reduce(reductions.FUNCTIONS[function.__name__], *args, **kwargs)
        if function.__name__ not in _FUNCTIONS:
            raise _unsupported(f"numpy.{function.__name__}")
        try:
            return _FUNCTIONS[function.__name__](self.tape, *args, **kwargs)
        except ArgumentTypeError:
            raise
        except TypeError as error:
            raise _unsupported(f"numpy.{function.__name__} with these arguments") from error

    def __bool__(self) -> NoReturn:
        raise ArgumentTypeError(
            "the function branches on an element, with if, and, or, min or max; use numpy.where, "
            "& and |, numpy.minimum or numpy.maximum"
        )

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise _unsupported("conversion to an array")

    def __float__(self) -> NoReturn:
        raise _unsupported("conversion to a Python number, as by the math module,")

    def __getitem__(self, index: Any) -> NoReturn:
        raise _unsupported("indexing")

    def __getattr__(self, name: str) -> Any:
        if name in reductions.METHODS and self.tape.reduces:
            return partial(_reduce, name, self)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        raise _UnsupportedAttributeError(*_unsupported(f".{name}").args)

    def astype(self, dtype: Any) -> "Traced":
        return self.tape.record("astype", self.tape.position(self), np.dtype(dtype))

    def clip(self, min: Any = None, max: Any = None) -> Any:
        return _clip(self.tape, self, min, max)

    def __pow__(self, exponent: Any) -> "Traced":
        # As in NumPy. A general power in the loop of a reduction costs more than all the rest.
        if type(exponent) is int and exponent == 2 and self.tape.squares:
            return self.tape.apply("square", self)
        return self.tape.operate("power", self, exponent)

    def __rtruediv__(self, dividend: Any) -> "Traced":
        if type(dividend) in (int, float) and dividend == 1 and self.tape.reduces:
            return self.tape.apply("inverse", self)
        return self.tape.operate("divide", dividend, self)

    real, imag = property(_method("real")), property(_method("imag"))
    conj = conjugate = _method("conjugate")
    __neg__, __pos__ = _method("negative"), _method("positive")
    __abs__, __invert__ = _method("absolute"), _method("invert")
    __lt__, __le__ = _method("less"), _method("less_equal")
    __gt__, __ge__ = _method("greater"), _method("greater_equal")
    __eq__, __ne__ = _method("equal"), _method("not_equal")  # type: ignore[assignment]
    __add__, __radd__ = _method("add"), _method("add", True)
    __sub__, __rsub__ = _method("subtract"), _method("subtract", True)
    __mul__, __rmul__ = _method("multiply"), _method("multiply", True)
    __truediv__ = _method("divide")
    __floordiv__, __rfloordiv__ = _method("floor_divide"), _method("floor_divide", True)
    __mod__, __rmod__ = _method("remainder"), _method("remainder", True)
    __rpow__ = _method("power", True)
    __and__, __rand__ = _method("bitwise_and"), _method("bitwise_and", True)
    __or__, __ror__ = _method("bitwise_or"), _method("bitwise_or", True)
    __xor__, __rxor__ = _method("bitwise_xor"), _method("bitwise_xor", True)
    __lshift__, __rlshift__ = _method("left_shift"), _method("left_shift", True)
    __rshift__, __rrshift__ = _method("right_shift"), _method("right_shift", True)
    __iadd__, __isub__, __imul__ = _in_place(__add__), _in_place(__sub__), _in_place(__mul__)
    __itruediv__, __ifloordiv__ = _in_place(__truediv__), _in_place(__floordiv__)
    __imod__, __ipow__, __iand__ = _in_place(__mod__), _in_place(__pow__), _in_place(__and__)
    __ior__, __ixor__ = _in_place(__or__), _in_place(__xor__)
    __ilshift__, __irshift__ = _in_place(__lshift__), _in_place(__rshift__)


class _UnsupportedAttributeError(ArgumentTypeError, AttributeError):
    """Also an AttributeError, so that `hasattr` works."""


def _reduce(name: str, /, a: Any, *rest: Any, **options: Any) -> Traced:
    """Records a reduction or a scan."""
    if type(a) is not Traced:
        raise ArgumentTypeError(
            f"{name} of a {type(a).__name__} cannot be fused; pass that array as an operand"
        )
    return a.tape.record(*reductions.instruction(name, a.tape.position(a), rest, options))


def recurrence(a: Any, b: Any, initial: Any, axis: int) -> Traced:
    """Records a recurrence."""
    tape = next((x.tape for x in (a, b, initial) if type(x) is Traced), None)
    if tape is None:
        raise ArgumentTypeError(
            f"recurrence needs an axis, and a={a!r} and b={b!r} are numbers; pass an array"
        )
    if not tape.reduces:
        raise ArgumentTypeError(
            "recurrence is a scan, which elementwise and epilogues do not take; call it in fused"
        )
    return tape.record(operators.RECURRENCE, *map(tape.position, (a, b, initial)), axis)


def _clip(
    tape: _Tape, a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Any:
    for operator, bounds in (("maximum", (a_min, min)), ("minimum", (a_max, max))):
        for bound in bounds:
            a = a if bound is None else tape.apply(operator, a, bound)
    return a


def _angle(tape: _Tape, z: Any, deg: bool = False) -> Traced:
    radians = tape.apply("arctan2", tape.apply("imag", z), tape.apply("real", z))
    return tape.apply("rad2deg", radians) if deg else radians


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "where": lambda tape, condition, x, y: tape.apply("where", condition, x, y),
    "real": lambda tape, val: tape.apply("real", val),
    "imag": lambda tape, val: tape.apply("imag", val),
    "astype": lambda tape, x, dtype: x.astype(dtype),
    "round": lambda tape, a: tape.apply("round", a),
    "clip": _clip,
    "angle": _angle,
}


def check_callable(function: Any) -> None:
    if not callable(function):
        raise ArgumentTypeError(
            f"{function!r} is not a function; pass one such as lambda s: numpy.maximum(s, 0)"
        )


def _call(function: Any, arguments: Sequence[Any]) -> Any:
    check_callable(function)
    return function(*arguments)


def call_flushing(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `function`, and marks the formula as one that flushes subnormals."""
    if not any(type(argument) is Traced for argument in arguments):
        raise ArgumentTypeError(
            "what ftz returns was called directly; pass it to elementwise or fused, or as an "
            "epilogue"
        )

    def marked(result: Any) -> Any:
        return result.tape.apply("ftz", result) if type(result) is Traced else result

    returned = function(*arguments)
    return tuple(map(marked, returned)) if isinstance(returned, tuple) else marked(returned)


def trace(
    function: Any, operands: Sequence[Any], role: Role
) -> tuple[Formula, list[Any], tuple[int, ...], bool]:
    """Gives the formula, its operands, the positions of its results, and whether they are a tuple.

    An epilogue is called with its one value, and any other function with all of `operands`. What
    it brings in follows them. Only a fused function may reduce or return a tuple, and Python
    numbers reach it as they are, to become operands where they are used.
    """
    is_fused = role == "fused"
    tape = _Tape(() if is_fused else operands, role)
    if is_fused:
        arguments = [x if type(x) in _NUMBERS else tape.bring_in(x) for x in operands]
    elif role in ("epilogue", "spectrum"):
        arguments = [tape.record("value")]
    else:
        arguments = [tape.operand(number) for number in range(len(operands))]
    returned = _call(function, arguments)
    tape.watch.finish()
    is_tuple = is_fused and isinstance(returned, tuple)
    results = []
    for result in returned if is_tuple and returned else (returned,):
        if result is None or isinstance(result, tuple | list):
            raise ArgumentTypeError(
                f"the function returned {type(result).__name__}{' as a result' * is_fused}; it "
                f"must return one value{', or a flat tuple of one or more' * is_fused}"
            )
        results.append(tape.position(result))
    used = tape.instructions if is_fused else tape.instructions[: results[0] + 1]
    return tuple(used), tape.operands, tuple(results), is_tuple
