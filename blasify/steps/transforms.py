"""Steps that take Fourier transforms: through cuFFT, or through cuFFTDx inside a kernel."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeAlias

from blasify.problems.dtypes import DType
from blasify.problems.expression import Expression
from blasify.problems.layout import Shape, View, ceil_div, dense_strides
from blasify.problems.stored import hiding_defaults

MOST_CUFFT_AXES = 3


def cufft_layout(view: View) -> tuple[int, int] | None:
    """cuFFT's stride and distance for a view with one batch axis, if it has them."""
    count, *extents = view.shape
    stride = view.strides[-1] if extents[-1] > 1 else 1
    inner = tuple(stride * step for step in dense_strides(tuple(extents)))
    span = inner[0] * extents[0]
    distance = view.strides[0] if count > 1 else span
    is_even = view == view.with_layout(view.shape, (distance, *inner))
    is_apart = (stride == 1 and distance >= span) or (distance == 1 and stride >= count)
    # Real arrays too must be aligned as complex ones are.
    is_aligned = not view.residue % (view.dtype.itemsize * (1 if view.dtype.kind == "c" else 2))
    return (stride, distance) if is_even and is_apart and is_aligned else None


@hiding_defaults("out")
@dataclass(frozen=True)
class Fft:
    """Unscaled transforms over all axes but the first, through cuFFT. With no `out`, in place.

    If `data` or `out` is real, the other is half a spectrum. As `data`, that is overwritten. With
    `gain`, a dense vector in the same buffer, a callback multiplies each result by it.
    """

    data: View
    inverse: bool = False
    gain: View | None = None
    out: View | None = None

    @property
    def result(self) -> View:
        return self.out or self.data

    @property
    def signal(self) -> View:
        return self.result if self.inverse else self.data

    @property
    def lengths(self) -> Shape:
        return self.signal.shape[1:]

    @property
    def dtype(self) -> DType:
        """That of the spectrum."""
        return (self.data if self.inverse else self.result).dtype

    def __str__(self) -> str:
        gain = "" if self.gain is None else f", then * {self.gain}"
        out = "" if self.out is None else f" to {self.out}"
        direction = "inverse" if self.inverse else "forward"
        length = "x".join(map(str, self.lengths))
        sizes = f"{self.signal.dtype} length={length} batch={self.data.shape[0]}"
        return f"cuFFT Fft {direction} {sizes}: {self.data}{out}{gain}"


@hiding_defaults("real")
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
    real: bool = False  # each point is two real samples, and the result is `length + 1` frequencies

    @property
    def group(self) -> int:
        return self.lines * self.cluster

    def fills_multiprocessor(self, dtype: DType) -> bool:
        return self.lines * self.length * dtype.itemsize > 64 << 10

    def exchange_bytes(self, dtype: DType) -> int:
        """A block's share of the group's lines, with a padding of 128 bytes for each."""
        shares = self.gathers or self.scatters or self.real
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


@hiding_defaults("window", "inverse", "shifts_x", "shifts_out", "skip")
@dataclass(frozen=True)
class FusedFilter:
    """Load, transform, multiply, transform back and store in one kernel, through cuFFTDx.

    Segment j of a line takes `fft.length` samples from (x * window)[first + j * hop], repeating x
    if `circular` and else padding it with zeros. The first `hop` samples of the unscaled
    ifft(fft(segment) * spectrum) go through `expression` to out[j * hop]. With `bank`, x does
    not vary along the first axis, and is transformed once for all of it.

    With no spectrum there is one segment, and the result is its unscaled fft, or with `inverse`
    its ifft, from element `skip` on. A shift exchanges the halves of the segment or of the result.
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
    window: View | None = None
    inverse: bool = False
    shifts_x: bool = False
    shifts_out: bool = False
    skip: int = 0

    def with_views(self, change: Callable[[View], View]) -> Self:
        """With `change` applied to every view that has the batch axes."""
        return replace(
            self,
            x=change(self.x),
            spectrum=self.spectrum and change(self.spectrum),
            window=self.window and change(self.window),
            expression=self.expression.with_views(change),
            out=change(self.out),
        )

    @property
    def segments(self) -> int:
        return ceil_div(self.out.shape[-1], self.hop)

    def __str__(self) -> str:
        parts = f" in {self.segments} segments" if self.segments > 1 else ""
        spectrum = f"conj({self.spectrum})" if self.conjugate else self.spectrum
        value = f"{self.x} * {self.window}" if self.window else str(self.x)
        value = f"ifftshift({value})" if self.shifts_x else value
        value = f"{'r' * self.fft.real}{'i' * self.inverse}fft({value})"
        value = f"ifft({value} * {spectrum})" if spectrum else value
        value = f"fftshift({value})" if self.shifts_out else value
        return (
            f"cuFFTDx FusedFilter length={self.fft.length}{parts} {list(self.out.shape)}: "
            f"s = {value}; {self.out} = {self.expression}"
        )


TransformStep: TypeAlias = Fft | FusedFilter
