"""Fft steps through cuFFT, and the cache of its plans."""

import threading
import weakref
from collections import OrderedDict
from typing import Any, NamedTuple

import numpy as np
from nvmath.bindings import cufft

from blasify.backends import Executable
from blasify.backends.cuda import compiler
from blasify.backends.cuda.kernels.filters import gain_callback
from blasify.backends.cuda.library_types import DATA_TYPES
from blasify.errors import UnavailableError
from blasify.problems.dtypes import DType
from blasify.problems.layout import WORKSPACE, Shape
from blasify.steps import Fft

CACHE_BYTES = 256 << 20
_FORWARD, _INVERSE = -1, 1
_CALLBACK_NAME = np.array(b"store_with_gain", "S16")


def version() -> str:
    return str(cufft.get_version())


class _Key(NamedTuple):
    shape: Shape
    dtype: DType
    callback: bytes  # LTO-IR, or empty


class _Plan:
    """Its work area is not its own: each call lends one, from the caller's allocator."""

    def __init__(self, key: _Key) -> None:
        (batch, length), dtype, callback = key
        self.handle = cufft.create()
        weakref.finalize(self, cufft.destroy, self.handle).atexit = False
        self.lock = threading.Lock()  # the stream and the work area are a plan's state
        cufft.set_auto_allocation(self.handle, 0)
        if callback:
            kinds = cufft.XtCallbackType
            kind = kinds.ST_COMPLEX if dtype.itemsize == 8 else kinds.ST_COMPLEX_DOUBLE
            cufft.xt_set_jit_callback(
                self.handle, _CALLBACK_NAME.ctypes.data, callback, len(callback), kind, [0]
            )
        layout = ([length], 1, length, DATA_TYPES[dtype])
        self.work_area_bytes = int(
            cufft.xt_make_plan_many(
                self.handle, 1, [length], *layout, *layout, batch, DATA_TYPES[dtype]
            )
        )
        # cuFFT does not say what it keeps. This allows for its code, and for Bluestein's tables.
        self.nbytes = (4 << 20) + 8 * length * dtype.itemsize


class PlanCache:
    """One device's plans. The least recently used go when they pass CACHE_BYTES."""

    def __init__(self) -> None:
        self._plans: OrderedDict[_Key, _Plan] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: _Key) -> _Plan:
        with self._lock:
            plans = self._plans
            if key in plans:
                plans.move_to_end(key)
                return plans[key]
            plan = plans[key] = _Plan(key)
            while len(plans) > 1 and sum(kept.nbytes for kept in plans.values()) > CACHE_BYTES:
                plans.popitem(last=False)
            return plan

    def clear(self) -> None:
        with self._lock:
            self._plans.clear()


def runner(step: Fft, plans: PlanCache, work_area_offset: int, capability: int) -> Executable:
    data, direction = step.data, _INVERSE if step.inverse else _FORWARD
    callback = b"" if step.gain is None else compiler.ltoir(gain_callback(step), capability)
    key = _Key(data.shape, data.dtype, callback)

    def run(values: list[Any], stream: int) -> None:
        plan = plans.get(key)
        address = values[data.buffer] + data.offset_bytes
        with plan.lock:
            cufft.set_stream(plan.handle, stream)
            if plan.work_area_bytes:
                cufft.set_work_area(plan.handle, values[WORKSPACE] + work_area_offset)
            cufft.xt_exec(plan.handle, address, address, direction)

    try:
        return Executable(run, plans.get(key).work_area_bytes)
    except (cufft.cuFFTError, RuntimeError) as error:  # the latter: no LTO callbacks
        raise UnavailableError(f"cuFFT cannot plan {step}: {error}") from error
