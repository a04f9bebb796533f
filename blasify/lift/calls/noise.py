"""Whether the noise of an FFT could change an answer by more than itself.

A loop gives exactly 0 for a window of zeros, and whole numbers for counts. An FFT gives them with
noise, which `s > 0`, `(int)s` or `sqrtf(s)` turn into other results.
"""

from collections.abc import Iterable
from enum import IntEnum

from blasify.lift.symbolic import values
from blasify.lift.symbolic.terms import Reduce, Select, Term, data_in

# A small change in an argument makes a small change in the result, at 0 as elsewhere.
_SMOOTH_OPERATORS = """add subtract multiply negative fma fabs fmax fmin hypot exp exp2 expm1 sin
    cos sinpi cospi tanh arctan erf erfc"""
_SMOOTH = frozenset(_SMOOTH_OPERATORS.split())


class Sensitivity(IntEnum):
    SMOOTH = 0
    DECIBELS = 1  # the logarithm of a power, which is sharp only where that is exactly 0
    SHARP = 2


def sensitivity(roots: Iterable[Term]) -> Sensitivity:
    """Of `roots`, to noise in their floating sums."""
    noisy, powers, magnitudes = set[Term](), set[Term](), set[Term]()
    worst = Sensitivity.SMOOTH
    for term in data_in(*roots):
        op, inputs = term.op, [argument for argument in term.args if argument in noisy]
        is_float, is_total = values.is_float(term.dtype), isinstance(term, Reduce)
        if inputs or (values.is_reduction(term, "add") and is_float):
            noisy.add(term)
        if not inputs:
            continue
        is_quotient = op == "divide" and term.args[1] not in noisy
        is_scaling = is_quotient or (op in ("multiply", "cast") and len(inputs) == 1 and is_float)
        for kind in (powers, magnitudes):
            if (is_scaling or is_total or op in ("add", "fmax")) and kind.issuperset(inputs):
                kind.add(term)
        if op == "multiply" and term.args[0] is term.args[1]:
            powers.add(term)
        elif op == "hypot" or (op == "sqrt" and inputs[0] in powers):
            magnitudes.add(term)
        elif op in ("log", "log2", "log10") and inputs[0] in powers | magnitudes:
            worst = Sensitivity.DECIBELS
        elif not (
            op in _SMOOTH or is_scaling or isinstance(term, Select) or (is_total and is_float)
        ):
            return Sensitivity.SHARP
    return worst
