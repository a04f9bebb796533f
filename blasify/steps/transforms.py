"""Steps that take Fourier transforms: through cuFFT, or through cuFFTDx inside a kernel."""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from blasify.problems.dtypes import DType
from blasify.problems.expression import Expression
from blasify.problems.layout import View, ceil_div


@dataclass(frozen=True)
class Fft:
    """Unscaled transforms, in place, of the rows of a dense matrix, through cuFFT.

    With `gain`, a dense vector in the same buffer, a callback multiplies each result by it.
    """

    data: View
    inverse: bool = False
    gain: View | None = None

    def __str__(self) -> str:
        batch, length = self.data.shape
        gain = "" if self.gain is None else f", then * {self.gain}"
        direction = "inverse" if self.inverse else "forward"
        sizes = f"{self.data.dtype} length={length} batch={batch}"
        return f"cuFFT Fft {direction} {sizes}: {self.data}{gain}"


class BlockFft(NamedTuple):
    """How a block holds transforms of length `radix * size`; cuFFTDx does those of `size`."""

    size: int
    per_thread: int
    radix: int = 1
    lines: int = 1
    # A block may read its lines together, through shared memory, and `cluster` blocks write theirs.
    cluster: int = 1
    gathers: bool = False
    scatters: bool = False
    persistent: bool = False  # a cluster stays for many lines, and stores each during the next

    @property
    def group(self) -> int:
        return self.lines * self.cluster

    def fills_multiprocessor(self, dtype: DType) -> bool:
        return self.lines * self.length * dtype.itemsize > 64 << 10

    def exchange_bytes(self, dtype: DType) -> int:
        """A block's share of the group's lines, with a padding of 128 bytes for each."""
        shares = self.gathers or self.scatters
        return (self.lines * self.length * dtype.itemsize + 128 * self.group) * shares

    def shared_bytes(self, dtype: DType, scratch_bytes: int) -> int:
        """Within one block the exchange can reuse the transform's scratch."""
        sizes = self.exchange_bytes(dtype), scratch_bytes
        return max(sizes) if self.cluster == 1 else sum(sizes)

    @property
    def length(self) -> int:
        return self.radix * self.size

    @property
    def threads(self) -> int:
        return self.lines * self.size // self.per_thread


@dataclass(frozen=True)
class FusedFilter:
    """Load, transform, multiply, transform back and store in one kernel, through cuFFTDx.

    Segment j of a line takes `fft.length` samples from x[first + j * hop], repeating x if
    `circular` and else padding it with zeros. The first `hop` samples of the unscaled
    ifft(fft(segment) * spectrum) go through `expression` to out[j * hop]. With `bank`, x does
    not vary along the first axis, and is transformed once for all of it. With no spectrum, the
    result is fft(segment) itself.
    """

    x: View
    spectrum: View | None
    dtype: DType
    expression: Expression
    out: View
    fft: BlockFft
    first: int
    hop: int
    circular: bool = False
    conjugate: bool = False  # of the spectrum
    bank: bool = False

    @property
    def segments(self) -> int:
        return ceil_div(self.out.shape[-1], self.hop)

    def __str__(self) -> str:
        parts = f" in {self.segments} segments" if self.segments > 1 else ""
        spectrum = f"conj({self.spectrum})" if self.conjugate else self.spectrum
        value = f"ifft(fft({self.x}) * {spectrum})" if spectrum else f"fft({self.x})"
        return (
            f"cuFFTDx FusedFilter length={self.fft.length}{parts} {list(self.out.shape)}: "
            f"s = {value}; {self.out} = {self.expression}"
        )


CufftStep: TypeAlias = Fft
CufftdxStep: TypeAlias = FusedFilter
TransformStep: TypeAlias = CufftStep | CufftdxStep
