"""Prints `Fft` through cuFFT, and a correlation through cuFFT or as direct sums.

correlate(x, h)    ->    inverse(fft(x with zeros round it) * conj(fft(h with zeros after it))) / n

cuFFT is given dense arrays. The passes that fill and empty them also convert and transpose.
"""

from dataclasses import replace

from blasify.lift.calls.model import Correlate, Fft, Filter, Number, Operation, Shape, Window
from blasify.lift.printers.cuda import passes, windows
from blasify.lift.printers.cuda.host import Host, checked
from blasify.lift.printers.cuda.windows import Bound, Clipped, Draft, Remapped, fields_of
from blasify.lift.symbolic import sizes
from blasify.lift.symbolic.assumptions import example, quotient
from blasify.lift.symbolic.sizes import Size
from blasify.operations.frame import precision
from blasify.problems import dtypes
from blasify.problems.dtypes import DType

_LETTERS = {dtypes.FLOAT32: "R", dtypes.FLOAT64: "D", dtypes.COMPLEX64: "C", dtypes.COMPLEX128: "Z"}
_LONG_LINE = 1 << 14  # as in fft_length.cu


class _Plan:
    """The transforms along the last axes of `source`, to or from `lengths` samples."""

    def __init__(self, host: Host, source: Window, result: Window, lengths: Shape) -> None:
        self._host, self._name = host, host.names.fresh("fft")
        self._kind = f"{_LETTERS[source.dtype]}2{_LETTERS[result.dtype]}"
        batch = host.size(sizes.product(source.shape[: -len(lengths)]))
        arguments = f"CUFFT_{self._kind}, {{{', '.join(map(host.size, lengths))}}}, {batch}, stream"
        host.setup += [f"Fft {self._name};", checked(f"{self._name}.plan({arguments})")]
        host.workspace.append(f"{{{self._name}.work, {self._name}.work_bytes()}}")
        host.shared.support.add("fft")
        host.shared.routines[f"cufftExec{self._kind}"] = None

    def run(self, source: Window, result: Window, is_inverse: bool = False) -> None:
        arguments = [f"cufftExec{self._kind}", *map(self._host.pointer, (source, result))]
        direction = [f"CUFFT_{'INVERSE' if is_inverse else 'FORWARD'}"] * (
            source.dtype == result.dtype
        )
        self._host.call(f"{self._name}.run", [*arguments, *direction])


def _unit(rank: int, *axes: tuple[int, Size]) -> Shape:
    """Gives strides that are 0 but along these axes."""
    return tuple(dict(axes).get(axis, 0) for axis in range(rank))


def _with_zeros(window: Window, lengths: Shape, before: Shape) -> Window:
    """Gives it with these last extents, and with so many zeros before its own elements."""
    rank, start, bounds = len(window.shape), window.start, []
    for axis, length, lead in zip(range(rank - len(lengths), rank), lengths, before, strict=True):
        start -= lead * window.strides[axis]
        if lead or length != window.shape[axis]:
            bounds.append(Bound(_unit(rank, (axis, 1)), -lead, window.shape[axis]))
    longer = replace(window, shape=(*window.shape[: -len(lengths)], *lengths), start=start)
    return Clipped(*fields_of(longer), tuple(bounds)) if bounds else longer


def _filled(host: Host, wish: str, dtype: DType, window: Window, shape: Shape) -> Window:
    array = host.temporary(wish, dtype, shape)
    passes.add(host, windows.copy_of(window, array))
    return array


def add_fft(host: Host, call: Fft) -> None:
    signal, out, rank = windows.with_rank(call.signal, len(call.out.shape)), call.out, call.rank
    spectral, is_real = precision(dtypes.unconjugated(signal.dtype)), call.operation == "rfft"
    dtype = dtypes.real_part(spectral) if is_real else spectral
    lengths = (signal if is_real else out).shape[-rank:]
    signal, shape = _with_zeros(signal, lengths, (0,) * rank), (*out.shape[:-rank], *lengths)
    is_dense = (
        windows.is_plain(signal, dtype) and windows.is_dense(signal) and signal.shape == shape
    )
    is_copied = not is_dense or (is_real and sizes.ratio(signal.start, 2) is None)
    if is_copied:
        signal = _filled(host, "samples", dtype, signal, shape)
    host.align(signal, spectral.itemsize)
    is_free = all(x.is_apart for x in (signal, *windows.windows_in(call.epilogue)))
    is_direct = (
        is_free and windows.is_plain(out, spectral) and windows.is_dense(out) and not call.shift
    )
    spectrum = (
        out
        if is_direct
        else signal
        if is_copied and not is_real
        else host.temporary("spectrum", spectral, out.shape)
    )
    _Plan(host, signal, spectrum, lengths).run(signal, spectrum, call.operation == "ifft")
    if call.shift:
        axes = zip(range(len(shape) - rank, len(shape)), lengths, strict=True)
        form = "{0} < {1} ? {0} + {2} : {0} - {1}"
        maps = tuple((a, form, (half := quotient(n, 2), n - half)) for a, n in axes)
        spectrum = Remapped(*fields_of(spectrum), maps)
    if call.epilogue or not is_direct:
        passes.add(
            host, windows.pass_of(replace(spectrum, is_apart=not is_direct), call.epilogue, out)
        )


def add_correlation(host: Host, call: Filter | Correlate) -> None:
    rank = 1 if isinstance(call, Filter) else len(call.taps.shape)
    signal, taps = (windows.with_rank(x, len(call.out.shape)) for x in (call.signal, call.taps))
    counts = taps.shape[-rank:]
    before = tuple(
        quotient(n, 2) if call.mode == "same" else n - 1 if call.mode == "full" else 0
        for n in counts
    )
    if host.shared.route == "fused" or (isinstance(call, Correlate) and call.is_direct):
        _by_sums(host, call, signal, taps, before)
    else:
        _by_transforms(host, call, signal, taps, before)


def _by_sums(
    host: Host, call: Filter | Correlate, signal: Window, taps: Window, before: Shape
) -> None:
    out, rank, count = call.out, len(before), len(call.out.shape)
    first, counts = count - rank, taps.shape[-rank:]
    start, bounds = signal.start, []
    for axis, lead in enumerate(before, first):
        start -= lead * signal.strides[axis]
        strides = _unit(count + rank, (axis, 1), (axis + rank, 1))
        bounds += [Bound(strides, -lead, signal.shape[axis])] * (call.mode != "valid")
    sliding = replace(
        signal,
        shape=(*signal.shape[:first], *out.shape[first:], *counts),
        strides=(*signal.strides, *signal.strides[first:]),
        start=start,
    )
    weights = windows.rearranged(taps, [*range(first), *[None] * rank, *range(first, count)])
    factors = (
        Clipped(*fields_of(sliding), tuple(bounds)),
        replace(weights, dtype=dtypes.conjugated(taps.dtype)),
    )
    draft, dtype = (
        Draft(),
        dtypes.widened(dtypes.promote([dtypes.unconjugated(x.dtype) for x in factors])),
    )
    term = draft.apply("multiply", dtype, *(draft.cast(draft.add(x), dtype) for x in factors))
    total = draft.add(Operation(dtype, "add", (term,), True))
    passes.add(host, draft.store(total, call.epilogue, out, rank))


def _in_blocks(
    host: Host, signal: Window, results: Size, taps: Size, before: Size
) -> tuple[Window, Size]:
    """Gives a line as the overlapping blocks of overlap-save, and the results that each has."""
    size, last, stride = host.size, len(signal.shape) - 1, signal.strides[-1]
    guess = max(_LONG_LINE // 4, 4 * example(taps))
    length = host.variable("length", f"block_length({size(results)}, {size(taps)})", guess)
    step = host.variable("step", size(length - taps + 1), example(length - taps + 1))
    count = f"({size(results + step - 1)}) / {size(step)}"
    blocks = host.variable("blocks", count, example(results) // example(step) + 1)
    window = replace(
        signal,
        shape=(*signal.shape[:-1], blocks, length),
        strides=(*signal.strides[:-1], step * stride, stride),
        start=signal.start - before * stride,
    )
    bound = Bound(_unit(last + 2, (last, step), (last + 1, 1)), -before, signal.shape[-1])
    return Clipped(*fields_of(window), (bound,)), step


def _by_transforms(
    host: Host, call: Filter | Correlate, signal: Window, taps: Window, before: Shape
) -> None:
    out, rank, size = call.out, len(before), host.size
    given = dtypes.promote([dtypes.unconjugated(x.dtype) for x in (signal, taps)])
    dtype = precision(given) if given.kind == "c" else dtypes.real_part(precision(given))
    batch, counts = out.shape[:-rank], taps.shape[-rank:]
    needs = [n + count - 1 for n, count in zip(out.shape[-rank:], counts, strict=True)]
    size.printed[16 * sizes.product([*batch, *needs])] = None  # no array is larger
    host.shared.support.add("fft_length")
    host.note("A correlation is a product of spectra. Zeros keep the ends of a line from meeting.")
    if rank == 1 and example(needs[0]) > _LONG_LINE:
        lines, step = _in_blocks(host, signal, out.shape[-1], counts[0], before[0])
        samples = _filled(host, "samples", dtype, lines, (*batch, *lines.shape[-2:]))
        taps = windows.rearranged(taps, [*range(len(batch)), None, len(batch)])
        kept = replace(samples, shape=out.shape, strides=(*samples.strides[:-2], 1))
        subscript = len(batch), "{0} + {0} / {1} * {2}", (step, counts[0] - 1)
        kept = Remapped(*fields_of(kept), (subscript,))
    else:
        lengths = tuple(
            host.variable("length", f"fast_length({size(n)})", example(n)) for n in needs
        )
        padded = _with_zeros(signal, lengths, before)
        samples = _filled(host, "samples", dtype, padded, (*batch, *lengths))
        kept = replace(samples, shape=out.shape)
    padded = _with_zeros(taps, samples.shape[-rank:], (0,) * rank)
    _correlate_in_circles(
        host, samples, _filled(host, "weights", dtype, padded, padded.shape), rank
    )
    passes.add(host, windows.pass_of(kept, call.epilogue, out))


def _correlate_in_circles(host: Host, samples: Window, weights: Window, rank: int) -> None:
    """The result takes the place of the samples."""
    spectral, lengths = precision(samples.dtype), samples.shape[-rank:]
    spectrum, response = samples, weights
    if is_real := samples.dtype != spectral:
        half = f"{host.size(lengths[-1])} / 2 + 1"
        bins = host.variable("bins", half, example(lengths[-1]) // 2 + 1)
        spectrum = host.temporary("spectrum", spectral, (*samples.shape[:-1], bins))
        response = host.temporary("response", spectral, (*weights.shape[:-1], bins))
    _Plan(host, weights, response, lengths).run(weights, response)
    (plan := _Plan(host, samples, spectrum, lengths)).run(samples, spectrum)
    draft, real = Draft(), dtypes.real_part(spectral)
    conjugate = replace(response, dtype=dtypes.conjugated(spectral))
    factors = replace(spectrum, is_apart=False), conjugate
    one, count = (draft.add(Number(real, x)) for x in (1.0, sizes.product(lengths)))
    scale = draft.cast(draft.apply("divide", real, one, count), spectral)
    product = draft.apply("multiply", spectral, *map(draft.add, factors))
    passes.add(host, draft.store(draft.apply("multiply", spectral, product, scale), None, spectrum))
    (_Plan(host, spectrum, samples, lengths) if is_real else plan).run(spectrum, samples, True)
