"""`blasify verify`: the five forum kernels against their NumPy/SciPy definitions."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from rich.console import Console
from rich.table import Table

import blasify
from blasify import dropin, reference
from blasify.backends import why_no_gpu
from blasify.errors import BlasifyError


class _Check(NamedTuple):
    name: str
    function: Callable[..., Any]
    expected: Callable[..., Any]
    args: tuple[Any, ...]
    plan: Any  # of the named operation that does the work
    operands: tuple[Any, ...]


def _checks(xp: Any) -> Iterator[_Check]:
    """On a GPU the sizes are large enough to take the tuned paths."""
    rng = np.random.default_rng(0)
    scale = 1 if xp is np else 8

    def normal(*shape: int) -> Any:
        return xp.asarray(rng.standard_normal(shape, np.float32))

    def by_drop_in(
        name: str, args: tuple[Any, ...], operation: Any, *operands: Any, **options: Any
    ) -> _Check:
        plan = blasify.plan(operation, *operands, **options)
        return _Check(
            name, getattr(dropin, name), getattr(reference.dropin, name), args, plan, operands
        )

    def by_route(operation: Any, route: str, *operands: Any, **options: Any) -> _Check:
        plan = blasify.plan(operation, *operands, route=route, **options)
        expected = partial(getattr(reference, operation.__name__), **options)
        return _Check(f"  {operation.__name__}", plan, expected, operands, plan, operands)

    x = normal(100 * scale, 100, 100).transpose(1, 0, 2) * 10
    yield by_drop_in("ceil_tensor", (x,), blasify.ceil, x)

    sz1, sz2, sz3, sz4 = 1024, 32 * scale, 64, 33 * scale
    a, b, slope = normal(sz3, sz4, sz1), normal(sz3, sz1), normal(1)
    args: tuple[Any, ...] = (a.ravel(), b.ravel(), slope, normal(sz2 * sz1), sz1, sz2, sz3, sz4)
    yield by_drop_in("leaky_triple_loop", args, blasify.leaky_contract, a[:, :sz2], b, slope)
    yield by_route(blasify.leaky_contract, "cublas", a[:, :sz2], b, slope)

    count = scale * 2**20 + 3
    x, y, z = (xp.asarray(rng.integers(-(2**31), 2**31, count + 1, np.int32))[1:] for _ in range(3))
    yield by_drop_in("add_ints", (x, y, z, count), blasify.add, x, y)

    image = normal(1024 * scale, 2048).view(np.complex64)
    image[0, 0] = 3e20 + 4e20j
    yield by_drop_in("abs_complex", (normal(image.size), image.ravel(), 1024), blasify.abs, image)

    ny, nx, nz = 16 * scale, 1024, 64
    raw = xp.asarray(rng.integers(-(2**15), 2**15, (ny, nx, nz, 2), np.int16))
    vector, dest = normal(2 * nx).view(np.complex64), xp.zeros(raw.size // 2, np.complex64)
    options = {"axis": 1, "scale": nx, "transpose": (2, 1, 0)}
    args = (raw.ravel(), dest, nx, nz, ny, vector)
    operands = (blasify.iq(raw), vector)
    yield by_drop_in(
        "unpack_pulse_compress_transpose", args, blasify.fft_filter, *operands, **options
    )
    if xp is not np:
        yield by_route(blasify.fft_filter, "cufft", *operands, **options)


def run(device: str | None) -> int:
    console = Console(highlight=False)
    reason = None if device == "cpu" else why_no_gpu()
    xp: Any = np
    if reason and device == "cuda":
        raise BlasifyError(reason)
    if reason:
        console.print(f"Using NumPy and SciPy: {reason}.", markup=False)
    elif device != "cpu":
        import cupy

        xp = cupy
    table = Table("kernel", "route", "result", "us", "of limit", box=None)
    failures = []
    for check in _checks(xp):
        comparison = blasify.compare(check.function, check.expected, *check.args)
        timing = blasify.benchmark(check.plan, *check.operands)
        table.title = timing.device
        table.add_row(
            check.name,
            check.plan.route,
            "[green]agrees" if comparison else "[red]WRONG",
            f"{timing.device_seconds * 1e6:,.0f}",
            f"{timing.share_of_limit:.0%}",
        )
        if not comparison:
            failures.append(f"{check.name.strip()}: {comparison}")
    console.print(table)
    console.print(
        "\n".join(failures) or "All five kernels agree with NumPy and SciPy.", markup=False
    )
    return 1 if failures else 0
