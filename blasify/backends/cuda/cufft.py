"""Fft steps through cuFFT, and the cache of its plans."""

import threading
import weakref
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from nvmath.bindings import cufft

from blasify.backends import Device, Executable
from blasify.backends.cuda import compiler
from blasify.backends.cuda.driver import exhausted, free_bytes
from blasify.backends.cuda.kernels.filters import gain_callback
from blasify.backends.cuda.library_types import DATA_TYPES
from blasify.backends.shelf import Shelf
from blasify.errors import CaptureError, UnavailableError
from blasify.problems.dtypes import DType
from blasify.problems.layout import WORKSPACE, Shape, View
from blasify.steps.transforms import Fft, cufft_layout

CACHE_BYTES = 256 << 20
_LITTLE_BYTES = 64 << 20
_LARGEST_RADIX = 127  # a length with a larger prime factor takes Bluestein's algorithm
_FORWARD, _INVERSE = -1, 1
_CALLBACK_NAME = np.array(b"store_with_gain", "S16")


def version() -> str:
    number = cufft.get_version()
    return f"{number // 1000}.{number % 1000 // 100}.{number % 100}"


def plan_bytes(lengths: Shape, dtype: DType) -> int:
    """What a plan keeps on the GPU, which cuFFT does not say: its code, and Bluestein's tables."""
    nbytes = 4 << 20
    for length in lengths:
        rest = length
        for factor in range(2, _LARGEST_RADIX + 1):
            while rest % factor == 0:
                rest //= factor
        nbytes += 8 * length * dtype.itemsize if rest > 1 else 0
    return nbytes


class _Side(NamedTuple):
    """The layout of a plan's input or output, in the order of cuFFT's arguments."""

    extents: Shape
    stride: int
    distance: int
    data_type: int

    @staticmethod
    def of(view: View) -> "_Side":
        layout = cufft_layout(view)
        assert layout is not None
        return _Side(view.shape[1:], *layout, DATA_TYPES[view.dtype])


class _Key(NamedTuple):
    shape: Shape
    dtype: DType
    callback: bytes  # LTO-IR, or empty
    sides: tuple[_Side, _Side]


class _Handle:
    def __init__(self) -> None:
        self.pointer = cufft.create()
        weakref.finalize(self, cufft.destroy, self.pointer).atexit = False


class _Plan:
    """Its work area is not its own: each call lends one, from the caller's allocator."""

    def __init__(self, key: _Key, device: Device) -> None:
        batch, lengths, dtype, callback = key.shape[0], key.shape[1:], key.dtype, key.callback
        owner = _Handle()
        self.handle = owner.pointer
        # Destroying it wherever it is collected could break a capture, or free tables in use.
        weakref.finalize(self, device.retire, owner).atexit = False
        self.lock = threading.Lock()  # the stream and the work area are a plan's state
        cufft.set_auto_allocation(self.handle, 0)
        if callback:
            kinds = cufft.XtCallbackType
            kind = kinds.ST_COMPLEX if dtype.itemsize == 8 else kinds.ST_COMPLEX_DOUBLE
            cufft.xt_set_jit_callback(
                self.handle, _CALLBACK_NAME.ctypes.data, callback, len(callback), kind, [0]
            )
        source, target = ((list(side.extents), *side[1:]) for side in key.sides)
        self.work_area_bytes = int(
            cufft.xt_make_plan_many(
                self.handle, len(lengths), list(lengths), *source, *target, batch, DATA_TYPES[dtype]
            )
        )
        self.nbytes = plan_bytes(lengths, dtype)


class PlanCache(Shelf[_Plan]):
    """One device's plans."""

    def __init__(self, device: Device) -> None:
        super().__init__(CACHE_BYTES, lambda plan: plan.nbytes)
        self._device = device

    def get(self, key: _Key, stream: int) -> _Plan:
        plan, capture = self.find(key), self._device.capture(stream)
        if plan is None:
            if capture is not None:
                raise CaptureError(f"cuFFT has to plan transforms of shape {key.shape} again")
            self._device.sweep()
            try:
                plan = self.add(key, _Plan(key, self._device))
            except cufft.cuFFTError as error:  # a lack of memory is often an "internal error"
                if error.status == cufft.Result.ALLOC_FAILED or free_bytes() < _LITTLE_BYTES:
                    raise exhausted("cuFFT") from error
                raise
        if capture is not None:
            capture.keep(plan)
        return plan


@dataclass(frozen=True)
class _Need:
    """Gives a step's plan. Steps that share one have equal needs."""

    plans: PlanCache
    key: _Key

    def __call__(self, stream: int) -> _Plan:
        return self.plans.get(self.key, stream)


def runner(step: Fft, plans: PlanCache, work_area_offset: int, capability: int) -> Executable:
    data, out, direction = step.data, step.result, _INVERSE if step.inverse else _FORWARD
    callback = (
        b"" if step.gain is None else compiler.compiled(gain_callback(step), capability, "unlinked")
    )
    key = _Key(step.signal.shape, step.dtype, callback, (_Side.of(data), _Side.of(out)))

    def run(values: list[Any], stream: int) -> None:
        plan = plans.held(key)  # by whoever asked for the resources
        source = values[data.buffer] + data.offset_bytes
        target = values[out.buffer] + out.offset_bytes
        with plan.lock:
            cufft.set_stream(plan.handle, stream)
            if plan.work_area_bytes:
                cufft.set_work_area(plan.handle, values[WORKSPACE] + work_area_offset)
            cufft.xt_exec(plan.handle, source, target, direction)

    try:
        return Executable(run, plans.get(key, 0).work_area_bytes, None, _Need(plans, key))
    except (cufft.cuFFTError, RuntimeError) as error:  # the latter: no LTO callbacks
        raise UnavailableError(f"cuFFT cannot plan {step}: {error}") from error
