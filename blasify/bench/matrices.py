"""Matrix products and triangular systems, beside cuBLAS's own routines."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import cupy
import cupy.cublas

import blasify
from blasify.bench.harness import Case
from blasify.bench.peers import noise

_MATMUL = "...ij,...jk->...ik"
_SHAPES = [((8192, 8192),) * 2, ((4096, 1024), (1024, 16384)), ((64, 1024, 1024),) * 2]
_SQUARES = {"float32": (2048, 4096, 4099, 6000, 8191), "complex64": (4096, 4099), "bfloat16": ()}


def _exact(a: Any, b: Any) -> Any:
    import torch

    wide = torch.complex128 if a.is_complex() else torch.float64
    return cupy.from_dlpack(a.to(wide) @ b.to(wide))


def gemm() -> Iterator[Case]:
    if not find_spec("torch"):
        return
    import torch

    for name, sides in _SQUARES.items():
        for pair in [*(((n, n),) * 2 for n in sides), *_SHAPES * (name != "complex64")]:
            a, b = (torch.randn(shape, device="cuda", dtype=getattr(torch, name)) for shape in pair)
            yield Case(
                f"{name} {pair[0]} @ {pair[1]}",
                {
                    "blasify": partial(blasify.einsum, _MATMUL, a, b),
                    "torch": partial(torch.matmul, a, b),
                },
                partial(_exact, a, b),
                tolerance=3e-2 if name == "bfloat16" else 2e-4,
                note=blasify.plan(blasify.einsum, _MATMUL, a, b).route,
            )


def routines() -> Iterator[Case]:
    if not find_spec("torch"):
        return
    for n in 4096, 4104, 4099:
        yield from _integers(n)
    for shape in (4096, 2048), (4099, 2047):
        yield _gram(noise(shape))
    for shapes in ((2048,) * 2, (2048, 4096)), ((2051,) * 2, (2051, 4099)), ((4096, 32, 32),) * 2:
        yield _system(*map(noise, shapes))
    yield _correlator("fat,fbt->fab", (64, 256, 8192))
    yield _correlator("tfa,tfb->fab", (8191, 63, 250))


def _int8(shape: tuple[int, ...]) -> Any:
    return cupy.random.randint(-128, 128, shape, dtype="int8")


def _integers(n: int) -> Iterator[Case]:
    """PyTorch calls cuBLAS's integer GEMM, which takes no odd sizes."""
    import torch

    a, b = _int8((n, n)), _int8((n, n))
    for title, right in ("A B", b), ("A B'", b.T):
        contestants = {"blasify": partial(blasify.einsum, _MATMUL, a, right, dtype="int32")}
        if n % 8 == 0:
            contestants["cuBLAS"] = partial(torch._int_mm, *map(torch.from_dlpack, (a, right)))
        exact = partial(lambda b: (a.astype(float) @ b.astype(float)).astype("int32"), right)
        yield Case(f"int8 into int32, {title}, {n}^3", contestants, exact)


def _gram(a: Any) -> Case:
    """cuBLAS makes one triangle, and blasify both."""
    half = cupy.zeros((len(a),) * 2, a.dtype, order="F")
    return Case(
        f"Gram matrix of {a.shape}",
        {
            "blasify": partial(blasify.einsum, "ik,jk->ij", a, a),
            "cuBLAS": partial(cupy.cublas.syrk, "T", a.T, half, lower=True),
            "cupy": partial(cupy.matmul, a, a.T),
        },
        lambda: cupy.tril(a.astype(float) @ a.T.astype(float)),
        tolerance=2e-4,
        sample=cupy.tril,
    )


def _system(a: Any, b: Any) -> Case:
    """PyTorch copies b, and calls trsm."""
    import torch

    a = cupy.tril(a / a.shape[-1] + cupy.eye(a.shape[-1], dtype=a.dtype))
    solve = partial(torch.linalg.solve_triangular, upper=False)
    tensors = [*map(torch.from_dlpack, (a, b))]
    return Case(
        f"solve_triangular {a.shape}, {b.shape}",
        {
            "blasify": partial(blasify.solve_triangular, a, b, lower=True),
            "cuBLAS": partial(solve, *tensors),
        },
        lambda: cupy.from_dlpack(solve(*(x.double() for x in tensors))),
    )


def _correlator(subscripts: str, shape: tuple[int, ...]) -> Case:
    raw = _int8((*shape, 2))

    def by_cupy(real: str, whole: str) -> Any:
        samples = raw.astype(real).view(whole)[..., 0]
        return cupy.einsum(subscripts, samples, samples.conj())

    return Case(
        f"int8 I/Q correlator {subscripts} {list(shape)}",
        {
            "blasify": partial(
                blasify.einsum, subscripts, blasify.iq(raw), blasify.conj(blasify.iq(raw))
            ),
            "cupy": partial(by_cupy, "float32", "complex64"),
        },
        partial(by_cupy, "float64", "complex128"),
        tolerance=1e-2,  # the diagonal is far above the rest, and CuPy's sums of it drift
    )
