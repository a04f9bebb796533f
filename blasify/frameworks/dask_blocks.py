"""A request as a blockwise layer, whose tasks run it on NumPy or CuPy chunks.

Axes have labels, as in einsum. A task holds the request and the numbers, and no user function.
"""

import itertools
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, TypeAlias

import dask.array as da
import numpy as np

from blasify.arrays.iq import IQ
from blasify.frameworks import requests
from blasify.operations import filtering, recipes
from blasify.operations.adapters import changed, is_lazy, raw
from blasify.operations.request import Request
from blasify.problems.dtypes import DType

Labels: TypeAlias = list[Hashable]
Chunks: TypeAlias = tuple[int, ...]


def trailing(operand: Any, output: Labels) -> Labels:
    """The labels of an operand that broadcasts to the output."""
    return output[len(output) - getattr(operand, "ndim", 0) :]


def aligned(
    operands: Sequence[Any], labels: Sequence[Labels]
) -> tuple[list[Any], list[Labels], dict[Hashable, Chunks]]:
    """Operands cut alike along each label, their labels with one for I and Q, and those cuts."""
    labels = [
        [*own, "pair"] if isinstance(x, IQ) else own
        for x, own in zip(operands, labels, strict=True)
    ]
    edges: dict[Hashable, set[int]] = {}
    for x, own in zip(map(raw, operands), labels, strict=True):
        for label, cuts in zip(own, getattr(x, "chunks", ()), strict=True):
            ends = edges.setdefault(label, set())
            if sum(cuts) != 1:  # else it broadcasts
                ends.update(itertools.accumulate(cuts))
    chunks = {
        label: tuple(np.diff(sorted({0, *ends})).tolist() or [0 if ends else 1])
        for label, ends in edges.items()
    }

    def cut(own: Labels, x: Any) -> Any:
        pairs = zip(own, getattr(x, "shape", ()), strict=True)
        return x.rechunk(tuple((1,) if n == 1 else chunks[a] for a, n in pairs)) if own else x

    operands = [changed(x, partial(cut, own)) for x, own in zip(operands, labels, strict=True)]
    return operands, labels, chunks


def _task(request: Request, forms: list[Any], spare: int, device: Any, *chunks: Any) -> Any:
    """Each form is ("number", its value), ("iq", its flags) or ("array", None)."""
    pieces = iter(chunks)
    operands = [
        value if form == "number" else IQ(next(pieces), *value) if form == "iq" else next(pieces)
        for form, value in forms
    ]
    placed = recipes.with_windows_placed(request, operands)
    result = filtering.run_on(request, placed, None, device, False)
    return result[(..., *[None] * spare)] if spare else result


def mapped(
    request: Request,
    operands: Sequence[Any],
    labels: Sequence[Labels],
    chunks: dict[Hashable, Chunks],
    output: Labels,
    dtype: DType,
    partial_labels: Sequence[Hashable] = (),
    device: Any = None,
) -> Any:
    """One task for each block. `partial_labels` become last axes, with an entry for each chunk."""
    forms = [
        ("iq", (x.swap, x.conjugated))
        if isinstance(x, IQ)
        else ("array", None)
        if is_lazy(x)
        else ("number", x)
        for x in operands
    ]
    terms = [(raw(x), tuple(map(str, own))) for x, own in zip(operands, labels, strict=True)]
    terms = [term for term in terms if is_lazy(term[0])]
    cuts = {str(label): chunks[label] for label in output}
    cuts |= {str(label): (1,) * len(chunks[label]) for label in partial_labels}
    metas = [array._meta for array, _ in terms]
    like = next((m for m in metas if not isinstance(m, np.ndarray | np.generic)), np.empty(0))
    return da.blockwise(
        partial(_task, request, forms, len(partial_labels), device),
        tuple(cuts),
        *(part for term in terms for part in term),
        adjust_chunks=cuts,
        align_arrays=False,
        concatenate=True,  # the other labels have one chunk each
        meta=np.empty_like(like, dtype, shape=(0,) * len(cuts)),
        token=requests.name_of(request),
    )
