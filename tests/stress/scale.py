"""Ten times the size costs at most about ten times the time and the memory."""

import cupy

import blasify
from blasify import backends
from blasify.backends import current
from tests.stress.workloads import workloads


def cost(operation, arguments, options):
    """The device's seconds, and the bytes that the call took from a pool of its own."""
    pool, device = cupy.cuda.MemoryPool(), backends.device(0)
    with cupy.cuda.using_allocator(pool.malloc), current(device):
        planned = blasify.plan(operation, *arguments, **options)
        operands = arguments[operation is blasify.einsum :]
        planned(*operands)
        nbytes = pool.total_bytes()
        times = sorted(device.device_seconds(lambda: planned(*operands), 0, 5) for _ in range(5))
    return times[2], nbytes


def run():
    worst = 0
    for (name, *usual), (_, *tenfold) in zip(workloads(), workloads(10), strict=True):
        (seconds, nbytes), (more_seconds, more_bytes) = cost(*usual), cost(*tenfold)
        ratios = more_seconds / seconds, more_bytes / nbytes
        print(
            f"{name:<15} {seconds * 1e6:7.0f} us x{ratios[0]:<5.1f} {nbytes:>12,} bytes "
            f"x{ratios[1]:.1f}"
        )
        worst = max(worst, *ratios)
    assert worst < 12
