"""Source and arguments for the FusedFilter kernel."""

import cmath
from collections.abc import Iterable

from blasify.backends.cuda.kernels.source import Kernel, Source, template
from blasify.problems.layout import ceil_div, round_up
from blasify.steps.transforms import Fft, FusedFilter

_REGISTERS = 1 << 16


def _roots(turns: Iterable[float]) -> str:
    """exp(-2 pi j t) for each t, as an initialiser."""
    roots = (cmath.exp(-2j * cmath.pi * turn) for turn in turns)
    pairs = (f"{{real_t({round(r.real, 16)}), real_t({round(r.imag, 16)})}}" for r in roots)
    return f"{{{', '.join(pairs)}}}"


def gain_callback(step: Fft) -> str:
    assert step.gain is not None
    itemsize = step.data.dtype.itemsize
    return (
        f"typedef {'float2' if itemsize == 8 else 'double2'} complex_t;\n"
        f"#define LENGTH {step.data.shape[1]}u\n"
        f"#define DISTANCE ({(step.gain.offset_bytes - step.data.offset_bytes) // itemsize})\n"
        f"{template('gain')}"
    )


def filter_kernel(step: FusedFilter) -> Kernel:
    fft, x, out = step.fft, step.x, step.out
    last, length = out.rank - 1, x.shape[-1]
    given = {"x": x, "spectrum": step.spectrum, "window": step.window}
    others = {name: view for name, view in given.items() if view is not None}
    source = Source(step.expression, out, list(others.values()))
    # A thread forms the offsets of samples that it then neither loads nor stores.
    source.count_up_to((length + 2 * fft.length) * max(abs(v.strides[last]) for v in source.arrays))
    source.count_up_to(length + fft.length)
    for number, (name, view) in enumerate(others.items(), source.first_other):
        source.name_array(name, number)
        source.define(**{f"{name.upper()}_IS_DENSE": view.strides[last] == 1})
    source.axes("bank", [0] if step.bank else [])
    lines = source.axes("lines", range(step.bank, last))
    source.axes("samples", [last])
    source.divisors(segments=step.segments, length=length)
    source.offsets(first=step.first % length if step.circular else step.first, hop=step.hop)
    source.offsets(skip=step.skip)

    stride, points = fft.size // fft.per_thread, fft.radix * fft.per_thread
    held = points * step.dtype.itemsize // 4
    registers = min(round_up(held * (2 if step.bank else 1) + (32 if held <= 32 else 56), 8), 255)
    resident = max(
        min(_REGISTERS // (registers * round_up(fft.threads, 32)), 1024 // fft.threads), 1
    )
    groups = ceil_div(lines * step.segments, fft.group)
    if fft.gathers or fft.scatters:
        groups = ceil_div(lines, fft.group) * step.segments
    source.indices(groups=groups)
    source.define(
        SIZE=fft.size,
        PER_THREAD=fft.per_thread,
        RADIX=fft.radix,
        LINES=fft.lines,
        CLUSTER=fft.cluster,
        GATHERS=fft.gathers,
        SCATTERS=fft.scatters,
        SCRATCH_OFFSET=0 if fft.cluster == 1 else fft.exchange_bytes(step.dtype),
        BLOCKS=resident,
        RADIX_ROOTS=_roots(r / fft.radix for r in range(fft.radix)),
        STEP_ROOTS=_roots(i * stride / fft.length for i in range(fft.per_thread)),
        BANK=step.bank,
        # Many blocks, each at its own place in a long transform, overflow the instruction cache.
        ROLLED=resident >= 4 and fft.per_thread >= 32 and fft.size > 1024,
        PERSISTENT=fft.persistent,
        HAS_SPECTRUM=step.spectrum is not None,
        HAS_WINDOW=step.window is not None,
        INVERSE=step.inverse,
        SHIFTS_X=step.shifts_x,
        SHIFTS_OUT=step.shifts_out,
        SKIPS=step.skip > 0,
        REAL=fft.real,
        REAL_ROOTS=_roots(i / (2 * points) for i in range(points // 2 if fft.real else 1)),
        CIRCULAR=step.circular,
        CONJUGATE=step.conjugate,
        SEGMENTED=step.segments > 1,
        LOADS_WHOLE=step.first == 0 and step.segments == 1 and length == fft.length,
        STORES_WHOLE=step.hop == out.shape[-1] == fft.length,
        OUT_IS_DENSE=out.strides[last] == 1,
    )
    accesses = ["BROADCAST"] * len(step.expression.views)
    parts = source.kernel("lines", accesses, groups * fft.cluster, (stride, fft.lines), step.dtype)
    return parts._replace(name="filter", body=parts.body + template("filter"))
