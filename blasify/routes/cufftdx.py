"""A filter as one kernel that holds each line in registers, through cuFFTDx.

The line is loaded, transformed, multiplied, transformed back and stored without touching memory
in between. A length that cuFFTDx lacks, or a line too long for one block, goes by overlap-save.
Where the samples of a line lie far apart, a block takes several neighbouring lines so as to use
whole sectors, or a transposing pass goes before or after. It wins on all but small batches.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from blasify.problems.layout import ceil_div
from blasify.problems.problem import Filter
from blasify.routes import block_lines, spectra
from blasify.routes.block_lines import CHUNK_BYTES, Arrangement
from blasify.routes.costs.transforms import fft_instructions
from blasify.routes.draft import Draft, Search
from blasify.routes.spectra import Framing
from blasify.steps import Refusal
from blasify.steps.transforms import BlockFft, FusedFilter


def propose(work: Filter, search: Search) -> Iterator[Draft | Refusal]:
    target = search.target
    if target.is_gpu and not target.has_cufftdx:
        yield block_lines.NO_LIBRARY
        return
    ffts = block_lines.block_ffts(work.dtype, target)
    framings = _framings(work, ffts)
    if not framings:
        what = "line" if work.is_spectrum else "replica"
        yield Refusal(
            "fused",
            f"a {what} of {work.response.shape[-1]} samples is too long for one block, which "
            f"transforms at most {max(ffts)}",
        )
    for framing in framings:
        kernel = FusedFilter(
            work.x,
            work.response,
            work.dtype,
            work.expression,
            work.out,
            ffts[framing.length],
            work.first_lag,
            framing.hop,
            work.circular,
            spectra.is_conjugated(work, framing.length),
        )
        for arrangement in block_lines.arrangements(kernel, target):
            yield _draft(work, search, kernel, arrangement)


def _framings(work: Filter, ffts: dict[int, BlockFft]) -> list[Framing]:
    """The few lengths that waste least, among those at least a quarter of which is useful."""
    count = work.out.shape[-1]
    if work.circular and work.length in ffts:
        return [Framing(work.length, count)]
    found = [framing for length in ffts if (framing := spectra.framing(work, length))]
    found = [f for f in found if f.hop == count or 4 * f.hop >= f.length]
    found.sort(key=lambda f: ceil_div(count, f.hop) * f.length * fft_instructions(ffts[f.length]))
    return found[:4]


def _draft(work: Filter, search: Search, kernel: FusedFilter, arrangement: Arrangement) -> Draft:
    draft, fft = Draft(search), arrangement.fft
    line_bytes = arrangement.line_bytes(kernel)
    spectra_bytes = math.prod(work.response.compact().shape[:-1]) * fft.length * work.dtype.itemsize
    if (
        kernel.conjugate
        and any(work.response.strides[:-1])
        and spectra_bytes > min(CHUNK_BYTES, search.workspace_limit or CHUNK_BYTES) // 8
    ):
        line_bytes += fft.length * work.dtype.itemsize
    lines = math.prod(work.out.shape[:-1])
    if line_bytes:
        lines = spectra.lines_within(draft, lines, line_bytes, CHUNK_BYTES)
    spectrum_of = partial(spectra.spectrum, draft, length=fft.length, fft=fft)
    for piece, spectrum in spectra.chunks(draft, work, lines, spectrum_of):
        epilogue = spectra.normalised(piece, fft.length)
        step = replace(kernel, x=piece.x, spectrum=spectrum, expression=epilogue, out=piece.out)
        block_lines.add_kernel(draft, step, arrangement)
    return draft
