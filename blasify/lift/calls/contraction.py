"""A sum of products, which becomes `einsum`, with what follows the sum as its epilogue.

c[n * i + j] = max(sum(a[l * i + k] * b[n * k + j] for k < l), 0)
->  einsum("ik,kj->ij", a, b, epilogue=lambda s: max(s, 0), out=c)
"""

from collections.abc import Sequence
from dataclasses import replace
from string import ascii_letters
from typing import TYPE_CHECKING

from blasify.lift.calls.builder import Builder
from blasify.lift.calls.model import Einsum, Operation
from blasify.lift.calls.products import factors_of, footprint, has_reuse, is_view
from blasify.lift.symbolic import indices, values
from blasify.lift.symbolic.assumptions import example
from blasify.lift.symbolic.indices import number
from blasify.lift.symbolic.terms import Reduce, Stored, Term, volume
from blasify.problems import dtypes

if TYPE_CHECKING:
    from blasify.lift.calls.scheduling import Schedule

_SUMMED = "klmnpqrstuvw"
_KEPT = "ijabcdefgh" + ascii_letters[26:]


def match(total: Reduce, builder: Builder) -> bool:
    factors = factors_of(total)
    slides = any(footprint(x) < example(volume(x.free)) for x in factors)
    if factors and all(map(is_view, factors)) and not (slides and total.free):
        return True
    computed = (volume(x.free) * x.dtype.itemsize for x in factors if not is_view(x))
    return has_reuse(total, factors) and all(map(builder.has_room, computed))


def store(
    schedule: "Schedule", total: Reduce, target: Term, root: Term, axes: Sequence[Term]
) -> None:
    """Adds the call that stores `root`, in which `total` is the only reduction."""
    builder, factors = schedule.builder, factors_of(total)
    halves = {x.args[0].dtype if x.op == "cast" else None for x in factors}
    if total.dtype == dtypes.FLOAT32 and len(halves) == 1 and halves <= set(dtypes.HALVES):
        factors = [factor.args[0] for factor in factors]  # their sums are float32 as it is
    value = Stored(factors[0].dtype, -1, number(0))
    root = values.rewriting(lambda x: values.cast(value, x.dtype) if x is total else None)(root)
    letters = dict(zip(axes, _KEPT, strict=False))
    letters |= zip(total.variables, _SUMMED + _KEPT[::-1], strict=False)
    labels, windows = [], []
    for factor in map(schedule.in_memory, factors):
        weights = indices.weights_of(factor.args[0])
        own = sorted(weights, key=lambda v: -abs(weights[v]))
        labels.append("".join(letters[v] for v in own))
        windows.append(builder.window(factor, own, [target]))
    epilogue = None if root is value else builder.formula([(target, root)], axes, total=value)
    if epilogue is not None:
        used = [x.operator for x in epilogue.nodes if isinstance(x, Operation)]
        if [operator for operator in used if operator != "astype"] == ["add"]:
            # cuBLAS keeps subnormals in its sums, and can add one more term itself.
            epilogue = replace(epilogue, flushes=False)
    subscripts = f"{','.join(labels)}->{''.join(letters[v] for v in axes)}"
    builder.calls.append(Einsum(subscripts, tuple(windows), epilogue, builder.target(target, axes)))
