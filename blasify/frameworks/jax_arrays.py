"""JAX arrays, in and out."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from blasify.errors import ArgumentError, ArgumentTypeError
from blasify.frameworks import lent
from blasify.operations.adapters import Run, is_jax, raw
from blasify.operations.request import Request


def _device(array: Any) -> Any:
    import jax

    if isinstance(array, jax.core.Tracer):
        raise ArgumentTypeError(
            "an operand is a JAX tracer, which has no memory: blasify cannot run inside jax.jit, "
            "jax.grad or jax.vmap. Call it outside them, or through jax.pure_callback"
        )
    if array.is_deleted():
        raise ArgumentError("a JAX array has been deleted or donated; pass one that is alive")
    if len(array.devices()) > 1:
        raise ArgumentError(
            f"a JAX array lies on {len(array.devices())} devices; gather it on one with "
            "jax.device_put, or pass each of its addressable_shards"
        )
    return next(iter(array.devices()))


def borrowed(array: Any) -> Any:
    if is_jax(array) and _device(array).platform == "cpu":
        return np.asarray(array)  # which, unlike NumPy's DLPack, knows bfloat16
    return lent.borrowed(array)


@contextmanager
def _allocating_from(device: Any) -> Iterator[None]:
    """CuPy takes its memory from JAX, which reserves most of the card.

    JAX also knows when it has finished reading a result, and CuPy's pool would not.
    """
    import jax

    loans, blocks = lent.gpu_side(), []

    def allocate(nbytes: int) -> Any:
        try:
            block = loans.borrowed(jax.numpy.empty(max(nbytes, 16), np.uint8, device=device))
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            raise MemoryError(str(error)) from error
        blocks.append(block)
        return block.data

    with loans.cupy.cuda.Device(device.local_hardware_id):
        try:
            with loans.cupy.cuda.using_allocator(allocate):
                yield
        finally:
            loans.keep_until_done(blocks)


def run(plain: Run, request: Request, operands: Sequence[Any], out: Any) -> Any:
    import jax

    if is_jax(out):
        raise ArgumentTypeError(
            "out is a JAX array, and those are immutable; leave out out, and use the result"
        )
    devices = [_device(x) for x in map(raw, operands) if is_jax(x)]
    device = min(devices, key=lambda device: device.platform == "cpu")

    def on_gpu(request: Request, operands: Sequence[Any], out: Any) -> Any:
        with _allocating_from(device):
            return plain(request, operands, out)

    is_host = device.platform == "cpu"
    result = lent.run(plain if is_host else on_gpu, request, operands, out, borrowed)
    if out is not None:
        return out
    if is_host and not isinstance(result, np.ndarray | np.generic):
        return result  # another library's array decided its kind
    if jax.dtypes.canonicalize_dtype(result.dtype) != result.dtype:
        raise ArgumentTypeError(
            f"the result has dtype {result.dtype}, by NumPy's promotion, and JAX would narrow it; "
            "convert the operands to one 32-bit type, or set jax_enable_x64"
        )
    if is_host:
        return jax.device_put(np.asarray(result), device)
    if result.size == 0:
        return jax.numpy.empty(result.shape, result.dtype, device=device)
    with result.device:
        return jax.dlpack.from_dlpack(result)
