"""Arrays of any other library, through DLPack or `__cuda_array_interface__`.

They are seen as NumPy or CuPy arrays, without a copy, and so are the results.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from blasify import arrays, backends
from blasify.errors import ArgumentError, ArgumentTypeError
from blasify.operations import recipes
from blasify.operations.adapters import Run, changed, is_lent, raw
from blasify.operations.request import Request

# DLPack's device types.
_HOST_TYPES, _CUDA_TYPES = (1, 3), (2, 13)


def gpu_side() -> Any:
    try:
        from blasify.backends.cuda import loans
    except ModuleNotFoundError as error:
        raise backends.missing_gpu_extra(error) from error
    return loans


def borrowed(array: Any) -> Any:
    name = f"{type(array).__module__}.{type(array).__name__}"
    place = int(array.__dlpack_device__()[0]) if hasattr(array, "__dlpack__") else _CUDA_TYPES[0]
    if place not in (*_HOST_TYPES, *_CUDA_TYPES):
        raise ArgumentError(
            f"a {name} is on DLPack device type {place}; move it to the CPU or a CUDA GPU"
        )
    try:
        return np.from_dlpack(array) if place in _HOST_TYPES else gpu_side().borrowed(array)
    except (BufferError, RuntimeError) as error:
        raise ArgumentTypeError(
            f"a {name} cannot be read in place ({error}); convert it to a NumPy or CuPy array"
        ) from error


def run(
    plain: Run,
    request: Request,
    operands: Sequence[Any],
    out: Any,
    borrow: Callable[[Any], Any] = borrowed,
) -> Any:
    given = [*operands, out]
    views = [changed(x, borrow) if is_lent(raw(x)) else x for x in given]
    loans = [
        (raw(x), raw(view))
        for x, view in zip(given, views, strict=True)
        if view is not x and not isinstance(raw(view), np.ndarray)
    ]
    *inputs, target = views
    if not loans:
        result = plain(request, inputs, target)
        return result if out is None else out
    for number, kind in enumerate(arrays.kind_of_type(type(raw(x))) for x in given):
        if kind is not None and kind.name == "PyTorch":
            raise ArgumentError(
                f"{'out' if number == len(operands) else f'operand {number}'} is from PyTorch and "
                f"another array is a {type(loans[0][0]).__name__}, whose streams differ; convert "
                "it with torch.from_dlpack, which does not copy"
            )
    is_written = target is not out and not isinstance(target, np.ndarray)
    with gpu_side().lending(loans, out if is_written else None):
        result = plain(request, recipes.with_windows_placed(request, inputs), target)
    return result if out is None else out
