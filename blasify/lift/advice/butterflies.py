"""Fast Fourier transforms of radix 2, by decimation in time or in frequency."""

from collections.abc import Iterator
from itertools import permutations

from blasify.lift.advice.routine import Finding, Routine
from blasify.lift.advice.scans import gaps
from blasify.lift.advice.sketch import Sketch, changes_in
from blasify.lift.advice.values import Read, Value, arguments_of, summands

FFT = Routine(
    "the butterflies of an FFT",
    "cuFFT's cufftExecC2C, or cuFFTDx inside a kernel",
    "blasify.fft, or blasify.fft_filter for a product between two transforms",
)


def find(sketch: Sketch) -> Iterator[Finding]:
    """At a gap that doubles or halves, both parts of a number are turned. A Hadamard transform has
    no turn."""
    for loop in sketch.loops:
        doubling, halving = gaps(sketch, loop)
        writes = [
            x for x in sketch.writes_in(loop) if x.value.is_float and changes_in(loop, x.target)
        ]
        sums = [set(summands(x.value)) for x in writes[:16] if doubling or halving]
        if sum(_is_butterfly(a, b) for a, b in permutations(sums, 2)) >= 2:
            yield FFT, loop.line


def _is_butterfly(first: set[tuple[int, Value]], second: set[tuple[int, Value]]) -> bool:
    """`a + w * b` and `a - w * b`, or `a + b` and `w * (a - b)`, where a product has two terms."""
    products = [x for _, x in second if arguments_of(x, "multiply")]
    kept = [x for sign, x in first if sign > 0 and isinstance(x, Read)]
    if len(products) != 2 or not kept:
        return False
    if len(first) == 3:
        return second == {(sign if x is kept[0] else -sign, x) for sign, x in first}
    differences = (
        arguments_of(x, "subtract") for one in products for x in arguments_of(one, "multiply")
    )
    return len(first) == len(second) == 2 and any(x and set(x) == set(kept) for x in differences)
