"""A sum of products, which becomes `einsum`, with what follows the sum as its epilogue.

c[n * i + j] = max(sum(a[l * i + k] * b[n * k + j] for k < l), 0)
->  einsum("ik,kj->ij", a, b, epilogue=lambda s: max(s, 0), out=c)
"""

from dataclasses import replace
from string import ascii_letters
from typing import TYPE_CHECKING

from blasify.lift.calls import sliding
from blasify.lift.calls.builder import Destination, result_of
from blasify.lift.calls.model import Einsum, Operation
from blasify.lift.calls.products import by_stride, factors_of, footprint, has_reuse, is_view
from blasify.lift.symbolic import assumptions, values
from blasify.lift.symbolic.assumptions import example
from blasify.lift.symbolic.terms import Reduce, Term, in_order, volume
from blasify.problems import dtypes

if TYPE_CHECKING:
    from blasify.lift.calls.scheduling import Schedule

_WIDE = dtypes.FLOAT32, dtypes.FLOAT64, dtypes.INT64
MOST_INT8_TERMS = 2**17 - 1  # so many products of int8s cannot overflow an int32
_SUMMED = "klmnpqrstuvw"
_KEPT = "ijabcdefgh" + ascii_letters[26:]


def match(schedule: "Schedule", total: Reduce) -> bool:
    builder, factors = schedule.builder, factors_of(total)
    slides = any(footprint(x) < example(volume(x.free)) for x in factors)
    if factors and all(map(is_view, factors)) and not (slides and total.free):
        return True
    return has_reuse(total, factors) and all(
        builder.has_room(volume(sliding.compact(x)[0].free) * x.dtype.itemsize)
        for x in _narrowed(total)
        if not is_view(x)
    )


def _narrowed(total: Reduce) -> list[Term]:
    """Gives the factors, in their own type where cuBLAS sums that in the type of `total`."""
    factors = factors_of(total)
    given = {x.args[0].dtype if x.op == "cast" else None for x in factors}
    is_half = total.dtype == dtypes.FLOAT32 and len(given) == 1 and given <= set(dtypes.HALVES)
    is_int8 = given == {dtypes.INT8} and (
        total.dtype == dtypes.INT32
        or (total.dtype in _WIDE and assumptions.assume(MOST_INT8_TERMS - volume(total.variables)))
    )
    return [x.args[0] for x in factors] if is_half or is_int8 else factors


def store(schedule: "Schedule", total: Reduce, into: Destination) -> None:
    builder, factors, axes = schedule.builder, _narrowed(total), in_order(total.free)
    # The sums of half types are float32 as it is.
    dtype = dtypes.INT32 if factors[0].dtype == dtypes.INT8 != total.dtype else None
    into = into.given(values.cast(result_of(dtype or factors[0].dtype), total.dtype))
    letters = dict(zip(axes, _KEPT, strict=False))
    letters |= zip(total.variables, _SUMMED + _KEPT[::-1], strict=False)
    labels, windows = [], []
    for factor in map(schedule.in_memory, factors):
        own = by_stride(factor)
        labels.append("".join(letters[v] for v in own))
        windows.append(builder.window(factor, own, [into.target]))
    if (epilogue := builder.epilogue(into, axes)) is not None:
        used = [x.operator for x in epilogue.nodes if isinstance(x, Operation)]
        if [operator for operator in used if operator != "astype"] == ["add"]:
            # cuBLAS keeps subnormals in its sums, and can add one more term itself.
            epilogue = replace(epilogue, flushes=False)
    subscripts = f"{','.join(labels)}->{''.join(letters[v] for v in axes)}"
    out = builder.target(into.target, axes)
    builder.calls.append(Einsum(subscripts, tuple(windows), epilogue, out, dtype))
