"""Operands that are more than memory: lazy, differentiated, or lent by another library.

A reader refuses them, so they cost plain arrays nothing. An adapter then turns the request into
calls on plain arrays.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from blasify import arrays
from blasify.arrays.conjugate import Conjugate, conj

Result = TypeVar("Result")
# Takes a request, its operands and `out`.
Run: TypeAlias = Callable[[Any, Sequence[Any], Any], Any]


class Hooks(NamedTuple):
    """What `frameworks` lends to the operations, which lie below it and do not import it."""

    # Gives the adapter that some operands need, or None. It takes a Run, then a Run's arguments.
    adapter_for: Callable[[Sequence[Any]], Any]
    for_planning: Callable[[Any], Any]  # gives a plain array with an operand's layout
    compiler: Callable[[], Any]  # gives the module that stands in while torch.compile traces


hooks = cast(Hooks, None)  # until `frameworks` is imported, as `blasify` does


class _Imported:
    """`sys.modules`, as attributes. torch.compile copies a whole dictionary that it traces, which
    fails if another thread is importing."""

    torch: Any = None


_imported = _Imported()
_imported.__dict__ = sys.modules


def is_compiling() -> bool:
    """Whether torch.compile is tracing this very code."""
    try:
        return (torch := _imported.torch) is not None and torch.compiler.is_dynamo_compiling()
    except AttributeError:  # another thread is still importing it
        return False


def outside_graph(function: Callable[..., Result], *args: Any) -> Result:
    """`function(*args)`, which torch.compile leaves alone by breaking its graph."""
    if is_compiling():
        return cast(Result, hooks.compiler().eagerly(function, *args))
    return function(*args)


def raw(operand: Any) -> Any:
    return operand.raw if isinstance(operand, arrays.WRAPPERS) else operand


def changed(operand: Any, change: Callable[[Any], Any]) -> Any:
    """`change(operand)`, or the same wrapper round the changed array."""
    if isinstance(operand, arrays.WRAPPERS):
        return replace(operand, raw=change(operand.raw))
    return change(operand)


def lazily_conjugated(operand: Any) -> Any:
    """For a Conjugate whose array has become a tensor, a Dask array or a number."""
    return conj(operand.raw) if isinstance(operand, Conjugate) else operand


def _is_a(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(getattr(_imported, module, None), name, ()))


def is_number(operand: Any) -> bool:
    return isinstance(operand, int | float | complex | np.generic)


def is_lazy(value: Any) -> bool:
    return _is_a(value, "dask.array", "Array")


def is_jax(value: Any) -> bool:
    return _is_a(value, "jax", "Array") or _is_a(value, "jax.core", "Tracer")


def is_lent(value: Any) -> bool:
    """Whether it is an array that only DLPack or the CUDA array interface can read."""
    return arrays.kind_of_type(type(value)) is None and (
        is_jax(value) or hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__")
    )
