"""Runs a user's NumPy function on stand-ins, and records what it does as a formula.

Each array or number that the function brings in becomes a run-time operand. The function is traced
at every call, so a changed value is seen, and the formula, which holds no values, stays the same.
"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from blasify.errors import ArgumentTypeError
from blasify.problems import operators
from blasify.problems.formula import Formula

MOST_INSTRUCTIONS = 2000


class _Tape:
    def __init__(self, operands: Sequence[Any]) -> None:
        self.instructions: list[tuple[Any, ...]] = []
        self.operands = list(operands)
        self._arrays: dict[int, int] = {}

    def record(self, *instruction: Any) -> "Traced":
        if len(self.instructions) >= MOST_INSTRUCTIONS:
            raise ArgumentTypeError(
                f"the function has more than {MOST_INSTRUCTIONS} operations; split it in several"
            )
        self.instructions.append(instruction)
        return Traced(self, len(self.instructions) - 1)

    def position(self, value: Any) -> int:
        if type(value) is Traced:
            if value.tape is not self:
                raise ArgumentTypeError("a traced value outlived its call; do not keep one")
            return value.position
        # Equal numbers are often one object, and sharing them would make the formula vary.
        is_number = isinstance(value, int | float | complex | np.generic)
        if is_number or id(value) not in self._arrays:
            self.operands.append(value)
            self._arrays[id(value)] = self.record("operand", len(self.operands) - 1).position
        return self._arrays[id(value)]

    def apply(self, operator: str, *arguments: Any) -> "Traced":
        return self.record(operator, *[self.position(argument) for argument in arguments])


def _unsupported(what: str) -> ArgumentTypeError:
    return ArgumentTypeError(
        f"{what} cannot be fused: the function may use only elementwise NumPy, such as operators, "
        "numpy.where and numpy.exp (docs/api.md has the list). Compute the rest outside it"
    )


def _method(operator: str, reflected: bool = False) -> Callable[..., "Traced"]:
    def method(self: "Traced", *others: Any) -> "Traced":
        return self.tape.apply(operator, *((*others, self) if reflected else (self, *others)))

    return method


class Traced:
    """Stands for one element of an array."""

    __slots__ = ("position", "tape")
    __array_priority__ = 1000

    def __init__(self, tape: _Tape, position: int) -> None:
        self.tape, self.position = tape, position

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        name = ufunc.__name__
        if method != "__call__" or options:
            raise _unsupported(
                f"{name}.{method}" if not options else f"{name} with {list(options)}"
            )
        if name not in operators.KINDS or operators.ufunc_named(name) is not ufunc:
            raise _unsupported(name)
        return self.tape.apply(name, *inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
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

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        raise _UnsupportedAttributeError(*_unsupported(f".{name}").args)

    def astype(self, dtype: Any) -> "Traced":
        return self.tape.record("astype", self.position, np.dtype(dtype))

    def clip(self, min: Any = None, max: Any = None) -> Any:
        return _clip(self.tape, self, min, max)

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
    __truediv__, __rtruediv__ = _method("divide"), _method("divide", True)
    __floordiv__, __rfloordiv__ = _method("floor_divide"), _method("floor_divide", True)
    __mod__, __rmod__ = _method("remainder"), _method("remainder", True)
    __pow__, __rpow__ = _method("power"), _method("power", True)
    __and__, __rand__ = _method("bitwise_and"), _method("bitwise_and", True)
    __or__, __ror__ = _method("bitwise_or"), _method("bitwise_or", True)
    __xor__, __rxor__ = _method("bitwise_xor"), _method("bitwise_xor", True)
    __lshift__, __rlshift__ = _method("left_shift"), _method("left_shift", True)
    __rshift__, __rrshift__ = _method("right_shift"), _method("right_shift", True)


class _UnsupportedAttributeError(ArgumentTypeError, AttributeError):
    """Also an AttributeError, so that `hasattr` works."""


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


def trace(function: Any, operands: Sequence[Any], is_epilogue: bool) -> tuple[Formula, list[Any]]:
    """The formula, and `operands` followed by those that `function` brought in.

    An epilogue is called with its one value; any other function with all of `operands`.
    """
    if not callable(function):
        raise ArgumentTypeError(
            f"{function!r} is not a function; pass one such as lambda s: numpy.maximum(s, 0)"
        )
    tape = _Tape(operands)
    if is_epilogue:
        result = function(tape.record("value"))
    else:
        result = function(*[tape.record("operand", number) for number in range(len(operands))])
    if result is None or isinstance(result, tuple | list):
        raise ArgumentTypeError(
            f"the function returned {type(result).__name__}; it must return one value"
        )
    last = tape.position(result)
    return tuple(tape.instructions[: last + 1]), tape.operands
