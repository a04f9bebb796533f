"""Replaces hand-written CUDA kernels with cuBLAS and cuFFT calls, checked and timed."""

from blasify import dropin, reference
from blasify import frameworks as frameworks
from blasify.adaptive.numba_jit import jit
from blasify.adaptive.raw import RawKernel, RawModule
from blasify.arrays.computed import iota
from blasify.arrays.conjugate import conj
from blasify.arrays.iq import iq
from blasify.arrays.views import view
from blasify.errors import BlasifyError, CannotRewrite
from blasify.measuring.agreement import compare
from blasify.measuring.timing import benchmark
from blasify.operations.contraction import einsum, leaky_contract, tensordot, transpose
from blasify.operations.correlation import correlate
from blasify.operations.elementwise import abs, add, ceil, elementwise, fma, ftz, multiply
from blasify.operations.filtering import fft_filter, lags, pulse_compress
from blasify.operations.fused import fused, recurrence
from blasify.operations.planned import clear_caches, plan
from blasify.operations.transforms import fft, ifft, irfft, rfft
from blasify.operations.triangular import solve_triangular
from blasify.rewriting import rewrite

__version__ = "0.1.0"

__all__ = [
    "BlasifyError",
    "CannotRewrite",
    "RawKernel",
    "RawModule",
    "abs",
    "add",
    "benchmark",
    "ceil",
    "clear_caches",
    "compare",
    "conj",
    "correlate",
    "dropin",
    "einsum",
    "elementwise",
    "fft",
    "fft_filter",
    "fma",
    "ftz",
    "fused",
    "ifft",
    "iota",
    "iq",
    "irfft",
    "jit",
    "lags",
    "leaky_contract",
    "multiply",
    "plan",
    "pulse_compress",
    "recurrence",
    "reference",
    "rewrite",
    "rfft",
    "solve_triangular",
    "tensordot",
    "transpose",
    "view",
]

# Pickles name a function by its module, and only this one is public.
for _name in __all__:
    if getattr(globals()[_name], "__module__", "").startswith(
        ("blasify.adaptive.", "blasify.operations.", "blasify.rewriting")
    ):
        globals()[_name].__module__ = __name__
