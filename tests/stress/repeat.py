"""The same plan on the same input gives the same bits, on four streams that run at once."""

import cupy

import blasify
from blasify import backends
from tests.stress.workloads import workloads

REPEATS = 25


def run():
    streams, device = [cupy.cuda.Stream(non_blocking=True) for _ in range(4)], backends.device(0)
    for name, operation, arguments, options in workloads():
        planned = blasify.plan(operation, *arguments, **options)
        operands = arguments[operation is blasify.einsum :]
        first, different = planned(*operands).ravel().view("u4"), 0
        for _ in range(REPEATS):
            device.synchronize()
            results = []
            for stream in streams:
                with stream:
                    results.append(planned(*operands))
            device.synchronize()
            different += sum(bool((result.ravel().view("u4") != first).any()) for result in results)
        print(f"{name:<15} {REPEATS * len(streams)} runs, {different} different")
        assert not different
