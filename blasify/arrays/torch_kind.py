"""PyTorch tensors, on a GPU or the CPU. Imported only once the caller has imported PyTorch."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.autograd import forward_ad

from blasify import versions
from blasify.arrays.kind import Conjugated, Guard, Kind, NeedsCopy, RecordedError, Signature, Spec
from blasify.backends import HOST
from blasify.errors import ArgumentError, ArgumentTypeError, OutOfMemoryError
from blasify.problems import dtypes
from blasify.problems.dtypes import DType
from blasify.problems.layout import Shape

versions.require("torch", torch.__version__)

# The C++ helpers that torch.compile's own wrappers call, each several times quicker than the
# public way. Importing them does not import torch._dynamo.
_compiled = torch._C._dynamo.guards


def _device(index: int) -> Any:
    return torch.device("cpu") if index == HOST else torch.device("cuda", index)


def _dtype(native: Any) -> DType:
    name = str(native).removeprefix("torch.")
    if name not in dtypes.SUPPORTED:
        raise dtypes.unsupported(native)
    return dtypes.SUPPORTED[name]


def has_tangent(tensor: Any) -> bool:
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None


def is_traced(tensor: Any) -> bool:
    """Whether it stands for memory that only PyTorch's operators reach, as a fake tensor does."""
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def _recorded() -> RecordedError:
    return RecordedError(
        "a tensor requires a gradient or is being traced, which this call does not support; pass "
        "tensor.detach(), or call under torch.no_grad()"
    )


def _refuse_jit_trace() -> None:
    if torch.jit.is_tracing():
        raise ArgumentError(
            "torch.jit.trace cannot record a blasify call; use torch.compile or torch.export"
        )


class TorchOutOfMemoryError(OutOfMemoryError, torch.OutOfMemoryError):  # type: ignore[misc]
    """Programs that shrink their batch on PyTorch's own error catch this too."""


class TorchKind(Kind):
    name = "PyTorch"
    allocation_errors = (torch.OutOfMemoryError,)
    shortage = TorchOutOfMemoryError
    knows_graphs = True

    def reader(self, cls: type) -> Callable[[Any], tuple[Signature, int]]:
        def refuse(array: Any) -> tuple[Signature, int]:
            raise _recorded()

        is_plain = getattr(cls, "__torch_dispatch__") is torch.Tensor.__torch_dispatch__  # noqa: B009
        return self.read if is_plain else refuse

    def is_recorded(self, array: Any) -> bool:
        _refuse_jit_trace()  # its sizes are tensors, so a traced call is never found in a cache
        return bool(
            (array.requires_grad and torch.is_grad_enabled())
            or has_tangent(array)
            or is_traced(array)
            or torch._C._functorch.is_functorch_wrapped_tensor(array)
        )

    def release_unused(self, device: int) -> None:
        if device != HOST:
            torch.cuda.empty_cache()

    def read(self, array: Any) -> tuple[Signature, int]:
        dtype = array.dtype
        if array.is_neg():
            raise NeedsCopy
        if (array.requires_grad or forward_ad._current_level >= 0) and self.is_recorded(array):
            raise _recorded()
        try:
            address, strides = array.data_ptr(), array.stride()
        except RuntimeError as error:
            if self.is_recorded(array):
                raise _recorded() from None
            raise ArgumentTypeError(
                f"a tensor has no strided memory ({error}); make it dense"
            ) from error
        signature = self, array.device, dtype, array.shape, strides, address & 15
        if dtype.is_complex and array.is_conj():
            return (Conjugated, signature), address
        return signature, address

    def describe(self, signature: Signature) -> Spec:
        _, device, dtype, shape, strides, residue = signature
        if device.type not in ("cpu", "cuda"):
            raise ArgumentError(f"a tensor is on {device}; move it to 'cuda' or 'cpu'")
        index = HOST if device.type == "cpu" else device.index
        return Spec(self, index, _dtype(dtype), tuple(shape), strides, residue)

    def addressable(self, array: Any) -> Any:
        return array.resolve_neg()

    def allocator(
        self, device: int, dtype: DType, shape: Shape, strides: Shape
    ) -> Callable[[], tuple[Any, int]]:
        native = getattr(torch, dtype.name)
        empty = partial(torch.empty_strided, shape, strides, dtype=native, device=_device(device))
        if device != HOST and torch.cuda.device_count() == 1:  # this one takes no device
            empty = partial(_compiled._empty_strided_cuda, shape, strides, native)

        def allocate() -> tuple[Any, int]:
            tensor = empty()
            return tensor, tensor.data_ptr()

        return allocate

    def stream_getter(self, device: int) -> Callable[[], int]:
        # The public torch.cuda.current_stream builds an object, at several times a launch's cost.
        return int if device == HOST else partial(torch._C._cuda_getCurrentRawStream, device)

    def strided(self, flat: Any, shape: Shape, strides: Shape) -> Any:
        return flat.as_strided(shape, [stride * flat.stride(0) for stride in strides])

    def device_of(self, array: Any) -> int:
        return int(array.get_device())

    def unwrap(self, array: Any) -> NDArray[Any]:
        if array.dtype == torch.bfloat16:
            return self.unwrap(array.view(torch.int16)).view(dtypes.BFLOAT16)
        return np.asarray(array.detach().resolve_conj().numpy())

    def wrap(self, array: NDArray[Any]) -> Any:
        if array.dtype == dtypes.BFLOAT16:
            return self.wrap(array.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(array)

    def to_host(self, array: Any) -> NDArray[Any]:
        return np.array(self.unwrap(self.addressable(array.detach()).cpu()))

    def from_host(self, array: NDArray[Any], device: int) -> Any:
        with torch.inference_mode(False):  # it may be cached, and later saved for a gradient
            return self.wrap(array.copy()).to(_device(device))

    def guard(self, arrays: Sequence[Any]) -> Guard | None:
        if any(array.requires_grad for array in arrays):
            return None
        # It checks type, device, dtype, sizes, strides, requires_grad and the lazy bits.
        guards = _compiled.TensorGuards(
            *arrays,
            dynamic_dims_sizes=[list(array.shape) for array in arrays],
            dynamic_dims_strides=[list(array.stride()) for array in arrays],
        )
        dual_level = partial(vars(forward_ad).__getitem__, "_current_level")
        return Guard(guards.check, torch.Tensor.data_ptr, dual_level)

    def as_result(self, array: Any) -> Any:
        _refuse_jit_trace()  # with no axes there are no sizes to give it away
        return array

    def is_contiguous(self, array: Any) -> bool:
        return bool(array.is_contiguous())

    def written(self, array: Any) -> None:
        # Autograd then refuses to use the old values, where it would give a wrong gradient.
        torch._C._increment_version((array,))


KIND = TorchKind()
