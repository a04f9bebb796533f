"""Python's built-in functions, `math`, `cmath`, NumPy's ufuncs and libdevice, on numbers.

Their types are those that Numba gives them on a GPU, where `math.floor` of a float is a float.
"""

import math
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from blasify.errors import CannotRewrite
from blasify.lift import ir
from blasify.lift.frontends import arithmetic
from blasify.lift.frontends.arithmetic import apply, choose
from blasify.lift.frontends.numba import arrays, complex_numbers, operators
from blasify.lift.frontends.numba.builder import Builder
from blasify.lift.frontends.numba.operators import fitted
from blasify.lift.frontends.numba.promotion import (
    COMPLEX,
    FLOAT16,
    INT32,
    REAL,
    SIGNED,
    UINT64,
    UNSIGNED,
    alike,
    unify,
)
from blasify.lift.frontends.numba.values import (
    Array,
    Group,
    Number,
    Static,
    Value,
    as_number,
    as_passed,
    constant,
    convert,
    scalar,
)
from blasify.problems.dtypes import BOOL, FLOAT32, FLOAT64, INT64
from blasify.problems.operators import EXTREMA

_SAME = """sin cos tan sinh cosh tanh exp exp2 expm1 log log2 log10 log1p sqrt fabs ceil floor trunc
    erf erfc"""
_INVERSES = "sin cos tan sinh cosh tanh"
_UNARY = {name: name for name in _SAME.split()} | {f"a{x}": f"arc{x}" for x in _INVERSES.split()}
_BINARY = {"atan2": "arctan2", "hypot": "hypot", "copysign": "copysign", "fmod": "fmod"}
_ANGLES = {"radians": math.pi / 180, "degrees": 180 / math.pi}
_PREDICATES = ("isnan", "isinf", "isfinite")
_OPERATORS = _UNARY | _BINARY
_UFUNCS = {*_OPERATORS.values(), "rint", "cbrt", *EXTREMA, *_PREDICATES}
_LIBDEVICE = _OPERATORS | {"pow": "power"} | {x: x for x in ("cbrt", "rint", "fmax", "fmin", "fma")}


def call(builder: Builder, called: str, args: Sequence[Value]) -> Value:
    home, _, name = called.rpartition(".")
    found: Value | None
    if home == "builtins":
        found = _builtin(builder, name, args)
    else:
        lower = {"math": _math, "cmath": _cmath, "numpy": _ufunc}.get(home, _libdevice)
        found = lower(builder, name, list(map(as_number, args))) if args else None
    if found is None:
        raise CannotRewrite(
            f"this call of {called.removeprefix('builtins.')} is not understood; write it with "
            "arithmetic and math's common functions"
        )
    return as_passed(found)


def _applied(name: str, numbers: Sequence[Number]) -> Number:
    parts = tuple(number.real for number in numbers)
    return scalar(ir.Apply(name, BOOL, parts) if name in _PREDICATES else apply(name, *parts))


def _builtin(builder: Builder, name: str, args: Sequence[Value]) -> Value | None:
    match name, args:
        case "print", _:
            raise CannotRewrite("the kernel prints, which library calls cannot; remove the print")
        case "len", [Group(items)]:
            return constant(len(items))
        case "len", [Array() as array] if array.ndim:
            return arrays.shape_of(array)[0]
        case (("min" | "max"), [Group([_, *_] as items)]) | (("min" | "max"), [_, _, *_] as items):
            return _extremum(builder, name, list(map(as_number, items)), len(args) == 2)
        case "float", [Static(str(text))] if text.lower().lstrip("+-") in (
            "inf",
            "infinity",
            "nan",
        ):
            return constant(float(text), FLOAT64)
        case "float", [Number(dtype) as number]:
            return convert(number, dtype if dtype.kind == "f" else FLOAT64)
        case "int", [Number(dtype) as number]:
            return convert(number, dtype if dtype.kind in "iu" else INT64)
        case "bool", [Number() as number]:
            return convert(number, BOOL)
        case "complex", [Number(dtype) as number]:
            return convert(number, COMPLEX[dtype != FLOAT32])
        case "complex", [Number() as real, Number() as imaginary]:
            is_wide = not real.dtype == imaginary.dtype == FLOAT32
            parts = (convert(x, REAL[is_wide]).real for x in (real, imaginary))
            return Number(COMPLEX[is_wide], tuple(parts))
        case "abs", [Number() as number]:
            return _absolute(*fitted(name, alike(SIGNED + UNSIGNED + REAL + COMPLEX, 1), [number]))
        case "round", [Number() as number]:
            return convert(_applied("rint", fitted(name, alike(REAL, 1), [number])), INT64)
        case "pow", [Number() as base, Number() as exponent]:
            return operators.binary(builder, "power", base, exponent)
        case "divmod", [Number() as a, Number() as b]:
            a, b = map(builder.reusable, fitted(name, alike((INT64, UINT64, *REAL)), (a, b)))
            names = "floor_divide", "remainder"
            return Group(tuple(operators.binary(builder, one, a, b) for one in names))
    return None


def _absolute(number: Number) -> Number:
    if number.dtype.kind == "c":
        return scalar(apply("hypot", *number.parts))
    if number.dtype.kind == "u":
        return number
    return _applied("fabs" if number.dtype.kind == "f" else "absolute", [number])


def conjugate(number: Number) -> Number:
    if number.dtype.kind != "c":
        return number
    return Number(number.dtype, (number.real, apply("negative", number.parts[1])))


def _extremum(builder: Builder, name: str, numbers: Sequence[Number], is_pair: bool) -> Number:
    """Two floats go to CUDA's function, which ignores a NaN. Anything else keeps the first."""
    if any(number.dtype.kind == "c" or number.dtype == FLOAT16 for number in numbers):
        raise CannotRewrite(f"{name} is given a complex number or a float16; convert it")
    is_fmax = is_pair and all(number.dtype.kind == "f" for number in numbers)

    def pick(a: Number, b: Number) -> Number:
        a, b = (convert(x, unify(a.dtype, b.dtype)) for x in (a, b))
        if is_fmax:
            return _applied(f"f{name}", (a, b))
        if a.dtype.kind != "f":
            is_natural = (any if name == "max" else all)((a.is_natural, b.is_natural))
            return scalar(apply(f"{name}imum", a.real, b.real), is_natural)
        kept, new = builder.reusable(a).real, builder.reusable(b).real
        return scalar(choose(apply("greater" if name == "max" else "less", new, kept), new, kept))

    return reduce(pick, numbers)


def _math(builder: Builder, name: str, numbers: Sequence[Number]) -> Value | None:
    count = 2 if name in _BINARY else 1
    if name == "pow":
        base, exponent = fitted(name, alike(REAL) + tuple((x, INT32) for x in REAL), numbers)
        return operators.power(builder, base, exponent)
    if name in ("copysign", "fmod"):
        return _applied(name, fitted(name, alike(REAL), numbers))
    if name not in (*_OPERATORS, *_ANGLES, *_PREDICATES):
        return None
    numbers = fitted(name, alike((INT64, UINT64, *REAL), count), numbers)
    numbers = [x if x.dtype in REAL else convert(x, FLOAT64) for x in numbers]
    if name in _ANGLES:
        return _applied("multiply", [constant(_ANGLES[name], numbers[0].dtype), *numbers])
    return _applied(_OPERATORS.get(name, name), numbers)


def _cmath(builder: Builder, name: str, numbers: Sequence[Number]) -> Value | None:
    if name == "rect" and len(numbers) == 2 and all(x.dtype in REAL for x in numbers):
        return complex_numbers.rect(builder, *numbers)
    if name not in ("exp", "phase", "polar", *_PREDICATES):
        return None
    (number,) = map(builder.reusable, fitted(name, alike(COMPLEX, 1), numbers))
    if name == "exp":
        return complex_numbers.exp(builder, number)
    if name in _PREDICATES:
        return complex_numbers.predicate(name, number)
    phase = scalar(apply("arctan2", *number.parts[::-1]))
    return phase if name == "phase" else Group((_absolute(number), phase))


def _ufunc(builder: Builder, name: str, numbers: Sequence[Number]) -> Value | None:
    dtypes = {number.dtype for number in numbers}
    if name == "conjugate" and len(numbers) == 1:
        return conjugate(*numbers)
    if name == "absolute" and len(numbers) == 1 and dtypes <= {*SIGNED, *REAL, *COMPLEX}:
        return _absolute(*numbers)
    if name not in _UFUNCS or len(numbers) != getattr(np, name).nin or not dtypes <= {*REAL}:
        return None
    return _applied(name, list(map(partial(convert, dtype=reduce(unify, dtypes)), numbers)))


def _libdevice(builder: Builder, name: str, numbers: Sequence[Number]) -> Value | None:
    """Its fast functions are approximations of the others, but for that of a power."""
    name = name if name == "fast_powf" else name.removeprefix("fast_")
    is_single = name not in _LIBDEVICE and name.endswith("f")
    name, dtype = (name[:-1], FLOAT32) if is_single else (name, FLOAT64)
    if name not in (*_LIBDEVICE, "rsqrt"):
        return None
    operator = _LIBDEVICE.get(name, "sqrt")
    count = 3 if name == "fma" else getattr(getattr(np, operator, None), "nin", 1)
    result = _applied(operator, fitted(name, alike([dtype], count), numbers))
    if name == "rsqrt":
        return scalar(apply("divide", arithmetic.constant(1, dtype), result.real))
    return result
