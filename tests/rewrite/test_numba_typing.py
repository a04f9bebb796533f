"""The front end's types and scalar arithmetic, against Numba's own."""

import ast
import cmath
import itertools
import math
import operator
from types import SimpleNamespace

import numpy as np
import pytest

from blasify.errors import CannotRewrite
from blasify.lift import ir
from blasify.lift.check import interpreter
from blasify.lift.frontends.numba import kernel as frontend
from blasify.lift.frontends.numba import library, operators, promotion
from blasify.lift.frontends.numba.builder import Builder
from blasify.lift.frontends.numba.dispatchers import Type
from blasify.lift.frontends.numba.values import Group, Number
from blasify.problems.dtypes import real_part

numba = pytest.importorskip("numba")
cuda = pytest.importorskip("numba.cuda")

DTYPES = [x for x in promotion.NUMBERS if x != np.float16]


@pytest.fixture(scope="module")
def context():
    from numba.cuda.descriptor import cuda_target

    cuda_target.target_context.refresh()
    return cuda_target.typing_context


def builder():
    made = Builder()
    made.frames.append(SimpleNamespace(is_fast=False, is_debug=False))
    return made


def unknown(dtype):
    part = real_part(dtype)
    return Number(dtype, (ir.Variable("x", part),) * (dtype.itemsize // part.itemsize))


def disagreements(context, function, lower, count):
    """Gives the types for which we have a result that is not Numba's, and how many have one."""
    wrong, accepted = [], 0
    for dtypes in itertools.product(DTYPES, repeat=count):
        try:
            ours = lower(*map(unknown, dtypes))
        except CannotRewrite:
            continue
        accepted += 1
        try:
            given = tuple(map(numba.from_dtype, dtypes))
            theirs = context.resolve_function_type(function, given, {}).return_type
        except Exception:  # Numba refuses it, so no kernel has it
            continue
        if isinstance(ours, Group):
            ours, theirs = ours.items[0], theirs[0]
        if str(theirs) != ours.dtype.name:
            wrong.append((*map(str, dtypes), str(theirs), ours.dtype.name))
    return wrong, accepted


def test_conversions_and_unification(context):
    names = {"exact": 0, "promote": 1, "safe": 2, "unsafe": 3}
    for a, b in itertools.product(DTYPES, repeat=2):
        theirs = context.can_convert(numba.from_dtype(a), numba.from_dtype(b))
        assert promotion.conversion(a, b) == (4 if theirs is None else names[theirs.name]), (a, b)
        unified = context.unify_pairs(numba.from_dtype(a), numba.from_dtype(b))
        assert promotion.unify(a, b).name == str(unified), (a, b)


OPERATORS = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.LShift: "lshift", ast.RShift: "rshift", ast.BitAnd: "and_",
    ast.BitOr: "or_", ast.BitXor: "xor", ast.Eq: "eq", ast.Lt: "lt", ast.USub: "neg",
    ast.UAdd: "pos", ast.Invert: "invert",
}  # fmt: skip


@pytest.mark.parametrize("node", OPERATORS, ids=OPERATORS.values())
def test_operators(context, node):
    name, is_unary = operators.NAMES[node], issubclass(node, ast.unaryop)

    def lower(*given):
        return (
            operators.unary(name, *given) if is_unary else operators.binary(builder(), name, *given)
        )

    function = getattr(operator, OPERATORS[node])
    wrong, accepted = disagreements(context, function, lower, 2 - is_unary)
    assert accepted and not wrong


FUNCTIONS = [
    *((f"builtins.{x.__name__}", x, 1) for x in (abs, round, int, float, bool, complex)),
    *((f"builtins.{x.__name__}", x, 2) for x in (min, max, complex, divmod, pow)),
    *((f"math.{x}", getattr(math, x), 1) for x in ["floor", "trunc", "sqrt", "tanh", "acos", "erf", "isnan", "radians"]),
    *((f"math.{x}", getattr(math, x), 2) for x in ["pow", "atan2", "hypot", "fmod", "copysign"]),
    *((f"cmath.{x}", getattr(cmath, x), 1) for x in ["exp", "phase", "polar", "isinf"]),
    ("cmath.rect", cmath.rect, 2),
    *((f"numpy.{x.__name__}", x, x.nin) for x in (np.sqrt, np.abs, np.maximum, np.arctan2, np.floor)),
]  # fmt: skip


@pytest.mark.parametrize(("name", "function", "count"), FUNCTIONS, ids=[x[0] for x in FUNCTIONS])
def test_functions(context, name, function, count):
    if name in ("cmath.rect", "cmath.phase", "cmath.polar"):  # typing these compiles them
        context = numba.core.registry.cpu_target.typing_context
        context.refresh()
    wrong, accepted = disagreements(
        context, function, lambda *given: library.call(builder(), name, given), count
    )
    assert accepted and not wrong


def integers(a, b):
    return a // b + 7 * (a % b) + (a >> 1) - (b << 2) + (a ^ b) + ~a + a**3 + divmod(a, 3)[1]


def literals(a, b):
    return 2**-1 + 7 // -2 + (-1) ** a + 2 ** (b % 5) + a / 3 + (-2 < a <= b != 3)


def reals(a, b):
    return a // b + a % b + a**-2 + abs(b) ** a + round(a) + int(b) + min(a, 1) + max(a, b, 0)


def widens_in_a_loop(a, b):
    total = 0
    for _ in range(3):
        total += a * b
    return total / 3


def stays_narrow(a, b):
    x = 0.0
    x = a
    for _ in range(3):
        x = x * b + a
    return x / b


def widens_where_paths_meet(a, b):
    x = a
    if b > 100:
        x = 1
    return x / b + (a if b < 100 else 0.5) / b + ((a and b) or 3) / b


LIMIT = 3


def a_dead_branch_still_counts(a, b):
    x, y = a, a
    if LIMIT + 1 > 9:
        x = 0.5
    if LIMIT > 9:
        y = 0.5
    return x / b + 1000.0 * (y / b)


def leaves_loops(a, b):
    found = np.float32(1)
    for i in range(a, b, 2 if a < b else -3):
        if i % 4 == 1:
            continue
        if i == 4:
            found = i
            break
        found *= np.float32(1.1)
    else:
        found = -found
    while True:
        a += 3
        if a > b:
            return found / np.float32(3) + a


def tuples(a, b):
    a, b = b, a + b
    pair = a, b
    for k, (p, q) in enumerate(zip(pair, (2, 5))):  # noqa: B905
        a, b = b * p + k, a - q
    return pair[a % 2] + pair[-1] + (1, 2, 3)[b % 3 - 3] + len(pair) + (a in (1, 2, 3)) + a * b


def mixes_signs(a, b):
    x = np.uint64(a * a)
    if b > 0:
        x = b
    return x / 3 + (np.uint8(a) - np.uint8(b)) % 1000 + -np.uint32(b) + (np.uint32(a) + b)


def complexes(a, b):
    z = complex(a, b)
    z = z * z / complex(b, a) + 1j
    w = cmath.exp(z / 20).conjugate() - cmath.rect(a, b)
    return w * cmath.phase(z) + abs(z) + z.imag + (z == w)


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (integers, "i4"),
        (literals, "i8"),
        (reals, "f4"),
        (widens_in_a_loop, "f4"),
        (stays_narrow, "f4"),
        (widens_where_paths_meet, "f4"),
        (a_dead_branch_still_counts, "f4"),
        (leaves_loops, "i8"),
        (tuples, "i8"),
        (mixes_signs, "i8"),
        (complexes, "f8"),
    ],
)
def test_values_are_those_of_njit(function, dtype, rng):
    """The tolerance is far below float32's, so a value that is computed in the wrong type shows."""
    compiled = numba.njit(function)

    @cuda.jit
    def kernel(a, b, out):
        i = cuda.grid(1)
        out[i] = compiled(a[i], b[i])

    a, b = (rng.uniform(1, 9, (2, 64)) * rng.choice([-1, 1], (2, 64))).astype(dtype)
    out = np.zeros(64, complex)
    types = [Type(x.dtype, ir.Layout(1, "C")) for x in (a, b, out)]
    lowered = frontend.lower(kernel, frontend.declare(["a", "b", "out"], types))
    given = [x.view(np.uint8) for x in (a, b, out)] + [(np.int64(64),)] * 3
    interpreter.execute(lowered, (1, 1, 1), (64, 1, 1), given, 0)
    tolerance = 1e-6 if function is reals else 1e-13
    np.testing.assert_allclose(out, list(map(compiled, a, b)), rtol=tolerance)
