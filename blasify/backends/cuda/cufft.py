"""Fft steps through cuFFT, and the cache of its plans."""

import threading
import weakref
from collections import OrderedDict
from typing import Any

from nvmath.bindings import cufft

from blasify.backends import Executable
from blasify.backends.cuda.library_types import DATA_TYPES
from blasify.problems.dtypes import DType
from blasify.problems.layout import WORKSPACE, Shape
from blasify.steps import Fft

CACHE_BYTES = 256 << 20
_FORWARD, _INVERSE = -1, 1


def version() -> str:
    return str(cufft.get_version())


class _Plan:
    """Its work area is not its own: each call lends one, from the caller's allocator."""

    def __init__(self, shape: Shape, dtype: DType) -> None:
        batch, length = shape
        self.handle = cufft.create()
        weakref.finalize(self, cufft.destroy, self.handle).atexit = False
        self.lock = threading.Lock()  # the stream and the work area are a plan's state
        cufft.set_auto_allocation(self.handle, 0)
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
        self._plans: OrderedDict[tuple[Shape, DType], _Plan] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, shape: Shape, dtype: DType) -> _Plan:
        with self._lock:
            plans, key = self._plans, (shape, dtype)
            if key in plans:
                plans.move_to_end(key)
                return plans[key]
            plan = plans[key] = _Plan(shape, dtype)
            while len(plans) > 1 and sum(kept.nbytes for kept in plans.values()) > CACHE_BYTES:
                plans.popitem(last=False)
            return plan

    def clear(self) -> None:
        with self._lock:
            self._plans.clear()


def runner(step: Fft, plans: PlanCache, work_area_offset: int) -> Executable:
    data, direction = step.data, _INVERSE if step.inverse else _FORWARD

    def run(values: list[Any], stream: int) -> None:
        plan = plans.get(data.shape, data.dtype)
        address = values[data.buffer] + data.offset_bytes
        with plan.lock:
            cufft.set_stream(plan.handle, stream)
            if plan.work_area_bytes:
                cufft.set_work_area(plan.handle, values[WORKSPACE] + work_area_offset)
            cufft.xt_exec(plan.handle, address, address, direction)

    return Executable(run, plans.get(data.shape, data.dtype).work_area_bytes)
