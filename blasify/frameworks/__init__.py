"""The adapters for Dask, JAX, lent arrays and PyTorch's gradients and compiler.

Importing this package gives `operations` its hooks. An adapter itself is imported once its kind of
operand arrives.
"""

import importlib
from collections.abc import Sequence
from typing import Any

from blasify import arrays
from blasify.operations import adapters
from blasify.operations.adapters import changed, is_jax, is_lazy, is_lent, raw


def _is_recorded(value: Any) -> bool:
    kind = arrays.kind_of_type(type(value))
    return kind is not None and kind.is_recorded(value)


_ADAPTERS = (
    (is_lazy, "dask_arrays"),
    (is_jax, "jax_arrays"),
    (is_lent, "lent"),
    (_is_recorded, "torch_autograd"),
)


def adapter_for(operands: Sequence[Any]) -> Any:
    raws = [raw(operand) for operand in operands if operand is not None]
    for applies, name in _ADAPTERS:
        if any(map(applies, raws)):
            return importlib.import_module(f"blasify.frameworks.{name}").run
    return None


def for_planning(operand: Any) -> Any:
    """A plain array with the layout of `operand`."""

    def plain(value: Any) -> Any:
        if is_lent(value):
            from blasify.frameworks import jax_arrays, lent

            return jax_arrays.borrowed(value) if is_jax(value) else lent.borrowed(value)
        return value.detach() if _is_recorded(value) else value

    return changed(operand, plain)


def compiler() -> Any:
    from blasify.frameworks import torch_compile  # torch.compile can trace only the statement

    return torch_compile


adapters.hooks = adapters.Hooks(adapter_for, for_planning, compiler)
