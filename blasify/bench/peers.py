"""One formula, run by CuPy, PyTorch, torch.compile and jax.jit on the same memory."""

from collections.abc import Callable
from functools import partial
from importlib.resources import files
from importlib.util import find_spec
from typing import Any

import cupy
import numpy as np


def noise(shape: Any, dtype: Any = np.float32) -> Any:
    dtype = np.dtype(dtype)
    if dtype.kind == "i":
        return cupy.random.randint(-(2**15), 2**15, shape, np.int32).astype(dtype)
    if dtype.kind == "c":
        return cupy.random.standard_normal((*shape, 2), np.float32).view(dtype)[..., 0]
    return cupy.random.standard_normal(shape, np.float32).astype(dtype)


def hand_source(name: str) -> str:
    return files(__package__).joinpath(f"{name}.cu").read_text(encoding="utf-8")


def peers(
    formula: Callable[..., Any], *arrays: Any, compiled: bool = True
) -> dict[str, Callable[[], Any]]:
    """`formula(library, *arrays)` for each library that is installed. Results are C-contiguous."""

    def by_cupy() -> Any:
        result = formula(cupy, *arrays)
        return result if result.flags.c_contiguous else cupy.ascontiguousarray(result)

    found: dict[str, Callable[[], Any]] = {"cupy": by_cupy}
    cupy.cuda.runtime.deviceSynchronize()
    if find_spec("torch"):
        import torch

        def by_torch(*tensors: Any) -> Any:
            return formula(torch, *tensors).contiguous()

        tensors = [torch.from_dlpack(array) for array in arrays]
        found["torch"] = partial(by_torch, *tensors)
        if compiled:
            torch.compiler.reset()
            found["torch.compile"] = partial(torch.compile(by_torch, dynamic=False), *tensors)
    if find_spec("jax"):
        import jax

        jax.config.update("jax_default_matmul_precision", "highest")
        imported = [jax.numpy.from_dlpack(array) for array in arrays]
        found["jax.jit"] = partial(jax.jit(partial(formula, jax.numpy)), *imported)
    return found
