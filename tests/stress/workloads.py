"""One large call for each kind of plan. `size` multiplies the work."""

import cupy
import numpy as np

import blasify
from blasify import backends


def workloads(size=1):
    """Yields a name, an operation, its arguments and its options."""
    rng = cupy.random.default_rng(0)

    def real(*shape):
        return rng.standard_normal(shape, np.float32)

    def waves(*shape):
        return real(*shape, 2).view(np.complex64)[..., 0]

    yield "ceil", blasify.ceil, (real(size << 24),), {}
    yield "transpose", blasify.einsum, ("ij->ji", real(size * 4096, 4096)), {}
    yield (
        "leaky_contract",
        blasify.leaky_contract,
        (real(128, size * 256, 512), real(128, 512), 0.1),
        {},
    )
    yield "long sum", blasify.einsum, ("i,i", real(size << 24), real(size << 24)), {}
    gemm = ("ik,kj->ij", real(size * 2048, 2048), real(2048, 2048))
    yield "cuBLAS", blasify.einsum, gemm, {"route": "cublas"}
    deep = ("ki,kj->ij", real(size << 18, 64), real(size << 18, 64))
    yield "cuBLAS, deep", blasify.einsum, deep, {"route": "cublas"}
    pulses = waves(size * 8192, 1024), waves(1024)
    yield "cuFFT", blasify.fft_filter, pulses, {"route": "cufft"}
    if backends.device(0).target.has_cufftdx:
        yield "fused filter", blasify.fft_filter, pulses, {"route": "fused"}
