"""The forum's triple loop and elementwise kernels."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

import cupy
import numpy as np

import blasify
from blasify.bench.harness import Case
from blasify.bench.peers import hand_source, noise, peers

_TRIPLE_SIZES = [
    (1024, 512, 256, 512),
    (64, 64, 32768, 64),
    (4099, 1021, 31, 1030),
    (300, 200, 2000, 256),
    (8192, 16, 1024, 16),
    (128, 64, 32, 64),
]
_ROWS, _COLUMNS = 8192, 16384


@cache
def _module() -> Any:
    return cupy.RawModule(code=hand_source("by_hand"))


def _by_hand(name: str, grid: Any, block: Any, result: Any, *args: Any) -> Any:
    _module().get_function(name)(
        grid, block, tuple(np.int32(a) if isinstance(a, int) else a for a in args)
    )
    return result


def triple_loop() -> Iterator[Case]:
    for sizes in _TRIPLE_SIZES:
        yield _triple_case(*sizes)


def _triple_case(sz1: int, sz2: int, sz3: int, sz4: int) -> Case:
    whole, b, slope = noise((sz3, sz4, sz1)), noise((sz3, sz1)), cupy.full(1, 0.1, np.float32)
    a, out = whole[:, :sz2], cupy.empty((sz2, sz1), np.float32)

    def by_einsum(xp: Any, whole: Any, b: Any, slope: Any) -> Any:
        sums = xp.einsum("kij,kj->ij", whole[:, :sz2], b)
        return xp.where(sums < 0, sums * slope, sums)

    def by_sum(xp: Any, whole: Any, b: Any, slope: Any) -> Any:
        sums = (whole[:, :sz2] * b[:, None]).sum(0)
        return xp.where(sums < 0, sums * slope, sums)

    contestants: dict[str, Callable[[], Any]] = {
        "blasify": partial(blasify.leaky_contract, a, b, slope),
        "blasify fused": partial(blasify.leaky_contract, a, b, slope, route="fused"),
        "blasify cublas": partial(blasify.leaky_contract, a, b, slope, route="cublas"),
    }
    args = (out, whole, b, slope, out, sz1, sz2, sz3, sz4)
    contestants["hand"] = partial(_by_hand, "triple_loop", (-(-out.size // 256),), (256,), *args)
    if a.size < 1 << 20:
        contestants["hand, one thread"] = partial(_by_hand, "triple_loop", (1,), (1,), *args)
    # The compilers do far better with the product and the sum written out.
    contestants |= peers(by_sum, whole, b, slope)
    eager = peers(by_einsum, whole, b, slope, compiled=False)
    contestants |= {name: eager[name] for name in ("cupy", "torch") if name in eager}
    return Case(
        f"{sz1}, {sz2}, {sz3}, {sz4}",
        contestants,
        lambda: by_sum(cupy, whole.astype(float), b, slope),
        4 * (a.size + b.size + out.size),
        2 * a.size,
    )


def elementwise() -> Iterator[Case]:
    for name, dtype in (("ceil", "f4"), ("add", "i4"), ("multiply", "f4"), ("abs", "c8")):
        for layout in ("aligned", "misaligned", "transposed"):
            yield _elementwise_case(name, np.dtype(dtype), layout)


def _elementwise_case(name: str, dtype: Any, layout: str) -> Case:
    size, count = _ROWS * _COLUMNS, 2 if name in ("add", "multiply") else 1
    shape = (_ROWS, _COLUMNS) if layout == "transposed" else (size + 4 * (layout == "misaligned"),)
    bases = [noise(shape, dtype) for _ in range(count)]

    def viewed(arrays: Any) -> list[Any]:
        if layout == "misaligned":
            return [array[shift : shift + size] for shift, array in enumerate(arrays, 1)]
        return [array.T for array in arrays] if layout == "transposed" else list(arrays)

    def formula(xp: Any, *arrays: Any) -> Any:
        return getattr(xp, name)(*viewed(arrays))

    operands = viewed(bases)
    out = cupy.empty(size + 3, dtype.type(0).real.dtype)
    out = (out[3:] if layout == "misaligned" else out[:size]).reshape(operands[0].shape)
    contestants: dict[str, Callable[[], Any]] = {
        "blasify": partial(getattr(blasify, name), *operands, out=out)
    }
    if layout == "aligned" and name != "multiply":
        contestants["hand"] = _elementwise_by_hand(name, bases, cupy.empty_like(out))
    contestants |= peers(formula, *bases)
    if layout == "transposed":  # straight into a C-contiguous result, which saves them a pass
        contestants["cupy"] = partial(getattr(cupy, name), *operands, out=cupy.empty_like(out))
        if "torch" in contestants:
            import torch

            tensors = viewed([torch.from_dlpack(base) for base in bases])
            contestants["torch"] = partial(
                getattr(torch, name), *tensors, out=torch.from_dlpack(cupy.empty_like(out))
            )
    wide = {"f": np.float64, "c": np.complex128, "i": dtype}[dtype.kind]
    return Case(
        f"{name} {dtype} {layout}",
        contestants,
        lambda: formula(cupy, *(base.astype(wide) for base in bases)),
        size * (count * dtype.itemsize + out.itemsize),
        tolerance=1e-5,
    )


def _elementwise_by_hand(name: str, bases: list[Any], out: Any) -> Callable[[], Any]:
    if name == "add":
        return partial(
            _by_hand, "add_by_fours", (out.size // 4096,), (256,), out, *bases, out, out.size // 4
        )
    if name == "abs":
        grid = (_COLUMNS // 16, _ROWS // 16)
        return partial(_by_hand, "magnitude_by_pixel", grid, (16, 16), out, *bases, out, _COLUMNS)
    return partial(_ceil_by_hand, bases[0], (out.size >> 14, 128, 128))


def _ceil_by_hand(x: Any, shape: tuple[int, ...]) -> Any:
    out = cupy.zeros_like(x)
    return _by_hand("ceil_by_index", (-(-x.size // 1024),), (1024,), out, x, out, *shape)


_FIRST_CALLS = """
import time, cupy, numpy, blasify
x = cupy.asarray(numpy.ones((8, 60, 60), numpy.float32))
calls = {"ceil": [x], "leaky_contract": [x, x[:, 0], 0.1], "fft_filter": [x, x[0, 0]]}
for name, args in calls.items():
    start = time.perf_counter()
    getattr(blasify, name)(*args).get()
    print(f"{name} {time.perf_counter() - start:.2f} s")
"""


def _first_calls() -> str:
    with tempfile.TemporaryDirectory() as empty:
        environment = {**os.environ, "BLASIFY_CACHE_DIR": empty, "CUDA_CACHE_DISABLE": "1"}
        printed = subprocess.check_output(
            [sys.executable, "-c", _FIRST_CALLS], env=environment, text=True
        )
    return f"first calls, cold cache: {', '.join(printed.splitlines())}"


def small_calls() -> Iterator[Case]:
    """Calls so small that the host's time is all that counts. blasify gets PyTorch's tensors."""
    if not find_spec("torch"):
        return
    import torch

    x = noise((100, 50, 100))
    tensor = torch.from_dlpack(x)
    out = torch.empty_like(tensor)
    planned = blasify.plan(blasify.ceil, tensor, out=out)
    ceilings = {
        "blasify": lambda: blasify.ceil(tensor),
        "blasify planned, out=": lambda: planned(tensor, out=out),
        "torch": lambda: torch.ceil(tensor),
        "torch, out=": lambda: torch.ceil(tensor, out=out),
        "cupy": lambda: cupy.ceil(x),
        "hand": lambda: _ceil_by_hand(x, x.shape),
    }
    yield Case(
        "ceil 100 x 50 x 100", ceilings, lambda: cupy.ceil(x), tolerance=0, note=_first_calls()
    )

    a = noise((64, 64))
    square = torch.from_dlpack(a)
    products = {
        "blasify": lambda: blasify.einsum("ij,jk->ik", square, square),
        "torch": lambda: torch.einsum("ij,jk->ik", square, square),
        "cupy": lambda: cupy.einsum("ij,jk->ik", a, a),
    }
    yield Case("einsum 64 x 64", products, lambda: a.astype(float) @ a)
