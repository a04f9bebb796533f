"""`benchmark`: device time apart from host time, and how near the machine's limit they are."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from blasify import arrays, backends
from blasify.arrays import numpy_kind
from blasify.arrays.kind import Spec
from blasify.backends import current
from blasify.errors import ArgumentError
from blasify.measuring import limits
from blasify.operations import adapters, dispatch
from blasify.operations.planned import PlannedOperation, is_operation, plan
from blasify.problems.layout import View

_BATCH_SECONDS = 0.02
_BATCHES = 5
_NEAR_THE_LIMIT = 0.85


@dataclass(frozen=True)
class Timing:
    """What `benchmark` returns. Times are for one call."""

    device: str
    device_seconds: float  # the device is busy; on the CPU, the whole call
    host_seconds: float  # until the call returns
    floor_seconds: float  # the least that the bytes and the flops allow
    bound: str  # "memory", "arithmetic" or "launch"
    nbytes: int
    flops: float
    synchronizes: bool  # the call waits for the GPU, as a copy to the host does

    @property
    def share_of_limit(self) -> float:
        """The floor over the device time: 1 is the limit."""
        return self.floor_seconds / self.device_seconds

    def __str__(self) -> str:
        rates = f"{self.nbytes / self.device_seconds / 1e9:,.1f} GB/s"
        rates += f", {self.flops / self.device_seconds / 1e9:,.0f} GFLOP/s" if self.flops else ""
        lines = [
            f"{self.device}: device {self.device_seconds * 1e6:,.1f} us, host "
            f"{self.host_seconds * 1e6:,.1f} us, floor {self.floor_seconds * 1e6:,.1f} us",
            f"{self.bound}-bound, at {self.share_of_limit:.0%} of this machine's limit ({rates})",
        ]
        if self.synchronizes:
            lines.append(
                "The call waits for the GPU, as a copy to the host does, and these times include "
                "that. Time the kernel without the copy."
            )
        elif self.bound == "launch":
            lines.append(
                "Starting the call costs more than its work. Batch it, or use a CUDA graph."
            )
        elif self.share_of_limit > 1.15:
            lines.append(
                "It beats the floor: the data stays in a cache, or matrix units do the sums."
            )
        elif self.share_of_limit >= _NEAR_THE_LIMIT:
            lines.append("It is already at the limit. Only doing less work can make it faster.")
        return "\n".join(lines)

    __repr__ = __str__


def _specs(values: Sequence[Any]) -> list[Spec]:
    if any(adapters.is_lazy(adapters.raw(value)) for value in values):
        raise ArgumentError("a Dask array is lazy, so a call on it does no work; time one chunk")
    plain = map(adapters.hooks.for_planning, {id(value): value for value in values}.values())
    specs = map(arrays.spec_of, dispatch.readable(list(filter(arrays.is_array, plain))))
    return [spec for spec in specs if isinstance(spec, Spec)]


def _work(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any], specs: list[Spec]
) -> tuple[int, float]:
    """Bytes and flops: from the plan if there is one, else each array moved once."""
    if is_operation(function) and kwargs.get("device") is None:
        function = plan(function, *args, **kwargs)
    if isinstance(function, PlannedOperation):
        return function._least_work
    return sum(View(0, spec.dtype, spec.shape, spec.strides).nbytes for spec in specs), 0.0


def benchmark(
    function: Callable[..., Any],
    *args: Any,
    nbytes: int | None = None,
    flops: float | None = None,
    **kwargs: Any,
) -> Timing:
    """Times `function(*args, **kwargs)`, many times, on the device of its arrays.

    `nbytes` and `flops` are the least work that the call needs. A blasify operation knows both;
    for other functions the default is each argument and result moved once, and no flops.
    """
    for name, value in (("nbytes", nbytes), ("flops", flops)):
        if value is not None and not 0 <= value < math.inf:
            raise ArgumentError(f"{name}={value!r} must be a count from 0, or None")
    call = partial(function, *args, **kwargs)
    returned = call()
    specs = _specs(
        [*args, *kwargs.values(), *(returned if isinstance(returned, tuple) else [returned])]
    )
    del returned
    place = max(specs, key=lambda spec: spec.device, default=None)
    kind, index = (place.kind, place.device) if place else (numpy_kind.KIND, backends.HOST)
    counted = _work(function, args, kwargs, [spec for spec in specs if spec.device == index])
    nbytes, flops = counted[0] if nbytes is None else nbytes, counted[1] if flops is None else flops

    device, stream = backends.device(index), kind.stream_getter(index)()
    with current(device):
        repeats = min(
            max(int(_BATCH_SECONDS / max(device.device_seconds(call, stream, 1), 1e-9)), 1), 50
        )
        device_seconds = statistics.median(
            device.device_seconds(call, stream, repeats) for _ in range(_BATCHES)
        )
        host_times = []
        for _ in range(_BATCHES):
            device.synchronize()
            start = time.perf_counter()
            for _ in range(repeats):
                call()
            host_times.append((time.perf_counter() - start) / repeats)
        host_seconds = statistics.median(host_times)
        synchronizes = device.waits(call, stream)
        floors = {
            "memory": nbytes / limits.bytes_per_second(kind, index),
            "arithmetic": flops / limits.flops(kind, index) if flops else 0.0,
        }
        launch = limits.launch_seconds(kind, index)

    bound = max(floors, key=floors.__getitem__)
    floor = floors[bound]
    starved = index != backends.HOST and not synchronizes and host_seconds > device_seconds
    if starved or (floor < launch and (index == backends.HOST or device_seconds < 3 * launch)):
        bound = "launch"
    return Timing(
        device.target.name, device_seconds, host_seconds, floor, bound, nbytes, flops, synchronizes
    )
