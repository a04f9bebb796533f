"""The NumPy/SciPy definition of each operation. It shares no code with what it checks.

Sums and transforms are computed in double precision and rounded once, to the operation's dtype.
Options that only choose how to compute, such as `route`, are accepted and ignored.
"""

from . import dropin
from .contraction import conj, einsum, leaky_contract, tensordot, transpose
from .correlation import correlate
from .dropin import (
    abs_complex,
    add_ints,
    ceil_tensor,
    leaky_triple_loop,
    unpack_pulse_compress_transpose,
)
from .filtering import fft_filter, iq, lags, pulse_compress
from .fusion import fused, recurrence
from .pointwise import abs, add, ceil, elementwise, fma, multiply
from .transforms import fft, ifft, irfft, rfft
from .triangular import solve_triangular

__all__ = [
    "abs",
    "abs_complex",
    "add",
    "add_ints",
    "ceil",
    "ceil_tensor",
    "conj",
    "correlate",
    "dropin",
    "einsum",
    "elementwise",
    "fft",
    "fft_filter",
    "fma",
    "fused",
    "ifft",
    "iq",
    "irfft",
    "lags",
    "leaky_contract",
    "leaky_triple_loop",
    "multiply",
    "pulse_compress",
    "recurrence",
    "rfft",
    "solve_triangular",
    "tensordot",
    "transpose",
    "unpack_pulse_compress_transpose",
]
