"""Kernels that call a device library, which no front end reads. They are known by its names."""

from collections.abc import Set

from blasify.errors import CannotRewrite
from blasify.lift.advice import ordering, random_numbers, scans

_CUFFTDX = (
    "The kernel uses cuFFTDx. For an FFT, a product with a spectrum and an inverse FFT, call "
    "blasify.fft_filter, or with a kernel's parameters its drop-in "
    "blasify.dropin.unpack_pulse_compress_transpose; for one transform, blasify.fft. In C++, "
    "cuFFT's cufftExecC2C"
)
_CUFFTDX_NAMES = {"cufftdx", "elements_per_thread", "ffts_per_block", "size_of"}
_ROUTINES = (
    (ordering.SORT, ("BlockRadixSort", "BlockMergeSort", "WarpMergeSort")),
    (scans.SCAN, ("BlockScan", "WarpScan")),
    (
        random_numbers.RANDOM,
        ("curand_init", "curand_uniform", "curand_normal", "xoroshiro128p_"),
    ),
)


def advise(error: CannotRewrite, words: Set[str]) -> None:
    """`words` are those of the kernel, and of what it uses."""
    if "execute" in words and words & _CUFFTDX_NAMES:
        return error.add_advice(_CUFFTDX)
    for routine, names in _ROUTINES:
        if any(word.startswith(names) for word in words):
            return error.add_advice(routine.sentences(0))
