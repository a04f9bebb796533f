"""`device="cuda"`: a filter of host arrays, a chunk at a time, in bounded GPU memory.

The whole problem is posed once on the arrays' shapes. Each chunk is then the same problem on
dense copies of its pieces, which keep the host's order of axes so that transfers are long runs.
"""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from blasify import arrays, backends
from blasify.arrays import numpy_kind
from blasify.arrays.iq import IQ
from blasify.backends import Link
from blasify.errors import ArgumentError, ArgumentTypeError
from blasify.operations import adapters, dispatch
from blasify.operations.call import check_bounds, operand_of
from blasify.operations.request import Operand, Posed, Request, check_distinct
from blasify.problems import dtypes
from blasify.problems.layout import (
    OUT,
    Block,
    View,
    block_shape,
    blocks,
    by_stride,
    ceil_div,
    dense_strides,
)
from blasify.problems.problem import Filter

# The input and the output of one chunk. A few chunks are in flight, each with its workspace.
CHUNK_BYTES = 128 << 20


class _Source(NamedTuple):
    """A host array, where `stand_in` is a dense view of its shape. I/Q has one more axis."""

    array: NDArray[Any]
    stand_in: View

    def arranged(self, view: View) -> NDArray[Any]:
        """The array with the axes of `view`, which is a rearrangement of `stand_in`."""
        actual = dict(zip(self.stand_in.strides, self.array.strides, strict=False)) | {0: 0}
        shape = view.shape + self.array.shape[self.stand_in.rank :]
        strides = [actual[s] for s in view.strides] + list(self.array.strides[self.stand_in.rank :])
        return np.lib.stride_tricks.as_strided(self.array, shape, strides)


def run(request: Request, operands: Sequence[Any], out: Any, device: Any, progress: bool) -> Any:
    index = _device_index(device)
    raws = list(map(adapters.raw, [*operands, out]))
    if any(map(adapters.is_lazy, raws)):
        return adapters.hooks.adapter_for(raws)(dispatch.run, request, operands, out, device)
    if any(map(adapters.is_lent, raws)):
        adapter = adapters.hooks.adapter_for(raws)
        return adapter(partial(run, device=device, progress=progress), request, operands, out)
    places = {kind.device_of(x) for x in raws if (kind := arrays.kind_of_type(type(x)))}
    if places - {backends.HOST} or index == backends.HOST:
        if index is not None and places - {index, backends.HOST}:
            raise ArgumentError(
                f"device={device!r} and the arrays are on {backends.device_name(max(places))}; "
                "leave device out, since compute follows the data"
            )
        return dispatch.run(request, operands, out)

    sources = {n: _source(n, x) for n, x in enumerate(operands) if not adapters.is_number(x)}
    numbers = [0 if n in sources else arrays.addressable(x) for n, x in enumerate(operands)]
    views = [
        sources[n].stand_in if n in sources else operand_of(n, arrays.spec_of(x))
        for n, x in enumerate(numbers)
    ]
    target = None if out is None else _checked_out(out)
    pose, route, *settings = request
    posed = pose(views, None if target is None else target.stand_in, *settings)
    check_bounds(posed.bounds, numbers)
    work = posed.problem
    assert isinstance(work, Filter) and posed.shape is not None

    is_direct = target is not None and not _would_clobber(work, sources, target)
    result = target.array if target and is_direct else np.empty(posed.shape, work.out.dtype)
    sources[OUT] = _source(OUT, result)
    with _open_link(index) as link:
        _stream(work, route, sources, numbers, link, progress)
    if target is None:
        return (arrays.kind_of_type(type(raws[0])) or numpy_kind.KIND).wrap(result)
    if not is_direct:
        target.array[...] = result
    return out


def _device_index(device: Any) -> int | None:
    """None stands for the current GPU."""
    match = re.fullmatch(r"cpu|cuda(?::(\d+))?", str(device))
    if match is None:
        raise ArgumentError(f"device={device!r} is unknown; use 'cuda', 'cuda:N', 'cpu' or None")
    return backends.HOST if match[0] == "cpu" else int(match[1]) if match[1] else None


def _open_link(index: int | None) -> AbstractContextManager[Link]:
    try:
        from blasify.backends.cuda import link
    except ModuleNotFoundError as error:
        raise backends.missing_gpu_extra(error) from error
    return link.opened(index)


def _source(buffer: int, operand: Any) -> _Source:
    raw = adapters.raw(operand)
    if type(raw) not in (np.ndarray, np.memmap):  # these may be huge, and are converted by chunk
        raw = arrays.addressable(raw)
        arrays.spec_of(raw)
    array = (arrays.kind_of_type(type(raw)) or numpy_kind.KIND).unwrap(raw)
    dtype = arrays.stored_dtype(operand, dtypes.checked(array.dtype))
    shape = array.shape[:-1] if isinstance(operand, IQ) else array.shape
    return _Source(array, View(buffer, dtype, shape, dense_strides(shape)))


def _checked_out(out: Any) -> _Source:
    kind = arrays.kind_of_type(type(out))
    if kind is None:
        raise ArgumentTypeError(f"out is a {type(out).__name__}; pass an array, or none")
    if not isinstance(out, np.ndarray):
        dispatch.read_out(out)
    target = _source(OUT, out)
    array = target.array
    if not array.flags.writeable:
        raise ArgumentError("out is read-only; pass a writeable array, or none")
    # A field of a record has strides that are not whole elements, so it counts in smaller units.
    unit = math.gcd(array.itemsize, *array.strides)
    shape, strides = array.shape, tuple(stride // unit for stride in array.strides)
    if unit < array.itemsize:
        shape, strides = (*shape, array.itemsize // unit), (*strides, 1)
    check_distinct(View(OUT, dtypes.UINT8, shape, strides))
    kind.written(out)
    return target


def _would_clobber(work: Filter, sources: dict[int, _Source], target: _Source) -> bool:
    """Whether writing one chunk could change what a later chunk reads."""
    out = target.arranged(work.out)
    for view in work.inputs:
        array = sources[view.buffer].arranged(view)
        same = (array.ctypes.data, array.shape, array.strides) == (
            out.ctypes.data,
            out.shape,
            out.strides,
        )
        own_chunk = same and (view in work.expression.views or _block(work)[-1] == out.shape[-1])
        if np.may_share_memory(array, out) and not own_chunk:
            return True
    return False


def _block(work: Filter, hosts: dict[View, NDArray[Any]] | None = None) -> tuple[int, ...]:
    """The shape of a chunk of the result."""
    count, taps = work.out.shape[-1], work.response.shape[-1]
    varying = [view for view in work.inputs if any(view.strides[:-1]) or view is work.x]
    sample_bytes = work.dtype.itemsize + sum(view.dtype.itemsize for view in varying)
    most = CHUNK_BYTES // sample_bytes
    if not work.is_spectrum and max(count, work.length) > max(most, 4 * taps):
        count = min(count, max(most - taps, 3 * taps))
    lines = most // max(count + (0 if work.is_spectrum else taps), 1)
    out, x = (_layout(view, hosts[view]) if hosts else view for view in (work.out, work.x))
    # Short runs slow writes to the host far more than reads, so the input's count as longer.
    x = replace(x, strides=tuple(3 * stride for stride in x.strides))
    return (*block_shape([out, x], range(work.out.rank - 1), lines)[:-1], count)


def _layout(view: View, array: NDArray[Any]) -> View:
    """`view` with the host's strides, as nearly as whole elements can give them."""
    strides = (ceil_div(abs(stride), view.dtype.itemsize) for stride in array.strides[: view.rank])
    return replace(view, shape=array.shape[: view.rank], strides=tuple(strides))


def _signal(work: Filter, x: NDArray[Any], outputs: range) -> tuple[NDArray[Any], Filter]:
    """The samples that `outputs` depend on, and the filter that counts its lags from them."""
    if len(outputs) == work.out.shape[-1]:
        return x, work
    axis = work.x.rank - 1
    start = work.first_lag + outputs.start
    stop = start + len(outputs) + work.response.shape[-1] - 1
    before = (slice(None),) * axis
    samples = x[(*before, slice(max(start, 0), stop))]
    if work.circular and stop > work.length:
        samples = np.concatenate([samples, x[(*before, slice(stop - work.length))]], axis)
    return samples, replace(work, circular=False, first_lag=min(start, 0))


def _dense(view: View, piece: NDArray[Any]) -> tuple[View, NDArray[Any]]:
    """The view of a dense copy of `piece`, and the elements to copy in that order."""
    layout = _layout(view, piece)
    order, shape = by_stride(layout, range(view.rank)), layout.compact().shape
    dense = View(view.buffer, view.dtype, shape, dense_strides(shape, order)).broadcast(
        layout.shape
    )
    distinct = piece[tuple(slice(extent) for extent in shape)]
    return dense, distinct.transpose([*order, *range(view.rank, piece.ndim)])


def _pose_chunk(operands: Sequence[Operand], out: View | None, chunk: Filter) -> Posed:
    return Posed(chunk, "a chunk of a streamed filter")


def _stream(
    work: Filter,
    route: str | None,
    sources: dict[int, _Source],
    numbers: list[Any],
    link: Link,
    progress: bool,
) -> None:
    hosts = {view: sources[view.buffer].arranged(view) for view in [*work.inputs, work.out]}
    parts = list(blocks(work.out.shape, _block(work, hosts)))
    for part in _with_progress(parts) if progress else parts:
        index = tuple(slice(cut.start, cut.stop) for cut in part)
        pieces = {view: hosts[view][index] for view in [work.out, *work.expression.views]}
        pieces[work.response] = hosts[work.response][index[:-1]]
        pieces[work.x], chunk = _signal(work, hosts[work.x][index[:-1]], part[-1])
        if work.window is not None:
            pieces[work.window] = hosts[work.window]
        dense = {view: _dense(view, piece) for view, piece in pieces.items()}
        chunk = chunk.with_views({view: pair[0] for view, pair in dense.items()}.__getitem__)
        if work.window is not None:
            chunk = replace(chunk, window=dense[work.window][0])
        with link.turn() as slot:
            operands = list(numbers)
            for view in work.inputs:
                operands[view.buffer] = slot.upload(view.buffer, dense[view][1])
            destination = dense[work.out][1]
            dispatch.run((_pose_chunk, route, chunk), operands, slot.room(OUT, destination.nbytes))
            slot.download(OUT, destination)


def _with_progress(parts: list[Block]) -> Iterator[Block]:
    from rich.console import Console
    from rich.progress import track

    yield from track(parts, "Filtering", console=Console(stderr=True))
