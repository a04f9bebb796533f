"""Operands that are more than memory: lazy, differentiated, or lent by another library.

A reader refuses them, so they cost plain arrays nothing. An adapter then turns the request into
calls on plain arrays. It is imported once its kind of operand arrives.
"""

import importlib
from collections.abc import Callable, Sequence
from sys import modules
from typing import Any, TypeAlias, TypeVar, cast

from blasify import arrays
from blasify.arrays.iq import IQ

Result = TypeVar("Result")
# Takes a request, its operands and `out`.
Run: TypeAlias = Callable[[Any, Sequence[Any], Any], Any]
# Takes the function that runs plain arrays, then that function's own arguments.
Adapter: TypeAlias = Callable[[Run, Any, Sequence[Any], Any], Any]


def is_compiling() -> bool:
    """Whether torch.compile is tracing this very code."""
    try:
        return "torch" in modules and modules["torch"].compiler.is_dynamo_compiling()
    except AttributeError:  # another thread is still importing it
        return False


def outside_graph(function: Callable[..., Result], *args: Any) -> Result:
    """`function(*args)`, which torch.compile leaves alone by breaking its graph."""
    if is_compiling():
        from blasify.frameworks import torch_compile

        return cast(Result, torch_compile.eagerly(function, *args))
    return function(*args)


def raw(operand: Any) -> Any:
    return operand.raw if isinstance(operand, IQ) else operand


def changed(operand: Any, change: Callable[[Any], Any]) -> Any:
    """`change(operand)`, or I/Q of the changed integers."""
    return IQ(change(operand.raw), operand.swap) if isinstance(operand, IQ) else change(operand)


def _is_a(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(modules.get(module), name, ()))


def is_lazy(value: Any) -> bool:
    return _is_a(value, "dask.array", "Array")


def is_jax(value: Any) -> bool:
    return _is_a(value, "jax", "Array") or _is_a(value, "jax.core", "Tracer")


def is_lent(value: Any) -> bool:
    """Whether it is an array that only DLPack or the CUDA array interface can read."""
    return arrays.kind_of_type(type(value)) is None and (
        is_jax(value) or hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__")
    )


def _is_recorded(value: Any) -> bool:
    kind = arrays.kind_of_type(type(value))
    return kind is not None and kind.is_recorded(value)


_ADAPTERS = (
    (is_lazy, "dask_arrays"),
    (is_jax, "jax_arrays"),
    (is_lent, "lent"),
    (_is_recorded, "torch_autograd"),
)


def adapter_for(operands: Sequence[Any]) -> Adapter | None:
    raws = [raw(operand) for operand in operands if operand is not None]
    for applies, name in _ADAPTERS:
        if any(map(applies, raws)):
            adapter: Adapter = importlib.import_module(f"blasify.frameworks.{name}").run
            return adapter
    return None


def for_planning(operand: Any) -> Any:
    """A plain array with the layout of `operand`."""

    def plain(value: Any) -> Any:
        if is_lent(value):
            from blasify.frameworks import jax_arrays, lent

            return jax_arrays.borrowed(value) if is_jax(value) else lent.borrowed(value)
        return value.detach() if _is_recorded(value) else value

    return changed(operand, plain)
