"""The short path of a rewritten kernel: each of its calls, traced once and then only launched."""

from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

import blasify
from blasify.arrays.views import address, reach
from blasify.operations import dispatch, fused
from blasify.operations.call import Call
from blasify.problems.problem import Problem


class _Prepared(NamedTuple):
    numbers: bytes
    library: type  # a rewrite for the GPU may have been checked on the host
    call: Call
    values: list[Any]
    links: list[tuple[int, int, int]]  # a place in `values`, an array, and the bytes into it
    kept: list[Any]  # numbers, some of which NumPy has made into arrays


def _intercepted(operation: Callable[..., Any], *args: Any, out: Any = None, **options: Any) -> Any:
    if out is None:  # a part of an epilogue
        return operation(*args, **options)
    request, operands = operation(*args, out=dispatch.Intercept(), **options)
    operands = dispatch.readable(operands)
    return (*dispatch.DEFAULT.prepare(request, operands, out), [*operands, out])


# As blasify, but each operation gives its planned call, that call's values, and its operands.
_PREPARING = SimpleNamespace(
    view=blasify.view,
    fma=blasify.fma,
    ftz=blasify.ftz,
    fused=fused.prepared,
    einsum=partial(_intercepted, blasify.einsum),
    elementwise=partial(_intercepted, blasify.elementwise),
    pulse_compress=partial(_intercepted, blasify.pulse_compress),
)


def problem_of(code: Callable[[Any], Any]) -> Problem:
    """What a call asks for. Nothing runs."""
    call: Call = code(_PREPARING)[0]
    return call.problem


class Site:
    """One call in a generated function. Its views lie at fixed places in the arrays it is given."""

    prepared: _Prepared | None = None

    def __call__(self, code: Callable[[Any], Any], arrays: Sequence[Any], numbers: bytes) -> None:
        prepared, addresses = self.prepared, [address(array) for array in arrays]
        if prepared is None or prepared[:2] != (numbers, type(arrays[0])):
            call, values, operands = code(_PREPARING)
            links, kept = [], []
            for place, operand in enumerate(operands):
                for number, start in enumerate(addresses) if hasattr(operand, "strides") else ():
                    if not np.isscalar(operand) and 0 <= values[place] - start < reach(
                        arrays[number]
                    ):
                        links.append((place, number, values[place] - start))
                        break
                else:
                    assert np.ndim(operand) == 0, "it would go stale"
                    kept.append(operand)
            prepared = self.prepared = _Prepared(
                numbers, type(arrays[0]), call, values, links, kept
            )
        values = prepared.values.copy()
        for place, number, offset in prepared.links:
            values[place] = addresses[number] + offset
        prepared.call.run(values, arrays[0])
