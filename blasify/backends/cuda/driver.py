"""The CUDA driver: error checking, and what a card can do."""

from importlib.metadata import distributions
from typing import Any

from cuda.bindings import driver

from blasify.errors import BlasifyError, OutOfMemoryError
from blasify.target import Target

# The share of its pins' bandwidth that a card sustains in a copy.
_COPY_EFFICIENCY = 0.9
# Some drivers report a clock of 0. Only ratios reach a plan, so typical rates serve.
_TYPICAL_KILOHERTZ, _TYPICAL_FLOPS_PER_BYTE = 1_500_000, 30


def checked(reply: tuple[Any, ...]) -> Any:
    """The value in a binding's (status, value) reply."""
    status, *values = reply
    if status:
        if status is driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise exhausted("the driver")
        raise BlasifyError(f"CUDA failed with {status.name}")
    return values[0] if len(values) == 1 else values


def exhausted(who: str) -> OutOfMemoryError:
    """Libraries do not say how much they wanted."""
    return OutOfMemoryError(
        f"the GPU is out of memory: {who} needs more for itself than the {free_bytes():,} bytes "
        "that are free; free other arrays"
    )


def device_count() -> int:
    return int(checked(driver.cuDeviceGetCount()))


def free_bytes() -> int:
    return int(driver.cuMemGetInfo()[1] or 0)


def describe(device: Any) -> Target:
    def attribute(name: str) -> int:
        key = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(checked(driver.cuDeviceGetAttribute(key, device)))

    capability = 10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR")
    multiprocessors = attribute("MULTIPROCESSOR_COUNT")
    lanes = 64 if capability <= 80 else 128
    flops = 2e3 * (attribute("CLOCK_RATE") or _TYPICAL_KILOHERTZ) * lanes * multiprocessors
    pins = 2e3 * attribute("MEMORY_CLOCK_RATE") * attribute("GLOBAL_MEMORY_BUS_WIDTH") / 8
    return Target(
        name=checked(driver.cuDeviceGetName(256, device)).split(b"\0")[0].decode(),
        bytes_per_second=pins * _COPY_EFFICIENCY or flops / _TYPICAL_FLOPS_PER_BYTE,
        float32_flops=flops,
        capability=capability,
        multiprocessors=multiprocessors,
        float64_slowdown=attribute("SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO"),
        shared_bytes=attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        cache_bytes=attribute("L2_CACHE_SIZE"),
        has_cufftdx=has_cufftdx(),
    )


def has_cufftdx() -> bool:
    return bool(list(distributions(name="nvidia-libmathdx-cu13")))
