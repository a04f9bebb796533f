"""The `Case` type, and the shorthand in which the families describe launches and results."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Case:
    """A kernel, a launch of it, and what the launch must leave in its buffers.

    `make(rng)` gives `(grid, block, args)` with flat arrays. `expect(args)` gives
    `{parameter index: whole buffer after the call}` in double precision, or `None` where the
    kernel races or leaves its buffers. Where `must_lift` is false, a refusal is also right.
    """

    name: str
    source: str
    kernel: str
    make: Callable
    expect: Callable
    shared_bytes: int = 0
    must_lift: bool = True


@dataclass(frozen=True, eq=False)
class Buffer:
    """An array argument: the kernel gets it flat, and the formula gets it in this shape."""

    shape: tuple[int, ...]
    dtype: type
    draw: Callable


def real(*shape, dtype=np.float32):
    return Buffer(shape, dtype, lambda rng, n: rng.standard_normal(n))


def f64(*shape):
    return real(*shape, dtype=np.float64)


def f16(*shape):
    return real(*shape, dtype=np.float16)


def pos(*shape, low=0.1, high=0.9):
    return Buffer(shape, np.float32, lambda rng, n: rng.uniform(low, high, n))


def cplx(*shape, dtype=np.complex64):
    return Buffer(shape, dtype, lambda rng, n: rng.standard_normal(n) + 1j * rng.standard_normal(n))


def ints(*shape, low=-50, high=50, dtype=np.int32):
    return Buffer(shape, dtype, lambda rng, n: rng.integers(low, high, n))


def u8(*shape):
    return ints(*shape, low=0, high=256, dtype=np.uint8)


def case(name, source, grid, block, args, formula, *, shared_bytes=0, must_lift=True):
    """The case of the function `name` in `source`.

    In `args`, a Python int is an int32, a Python float is a float32, and a `Buffer` given twice is
    one array. `formula` takes widened copies of the arguments, and is `None` for a faulty kernel.
    """

    def make(rng):
        arrays = {
            a: a.draw(rng, int(np.prod(a.shape))).astype(a.dtype)
            for a in dict.fromkeys(a for a in args if isinstance(a, Buffer))
        }
        values = [arrays[a] if isinstance(a, Buffer) else _scalar(a) for a in args]
        return _dims(grid), _dims(block), values

    def expect(values):
        if formula is None:
            return None
        widened = [
            _wide(v).reshape(a.shape) if isinstance(a, Buffer) else v.item()
            for a, v in zip(args, values, strict=True)
        ]
        return {i: np.ravel(v) * np.float64(1) for i, v in formula(*widened).items()}

    return Case(name, source.lstrip("\n"), name, make, expect, shared_bytes, must_lift)


def _dims(dims):
    return dims if isinstance(dims, tuple) else (dims,)


def _scalar(value):
    return {int: np.int32, float: np.float32}.get(type(value), type(value))(value)


def _wide(array):
    return array.astype({"f": np.float64, "c": np.complex128}.get(array.dtype.kind, np.int64))


def put(buffer, where, values):
    """A copy of `buffer` with `values` at `where`."""
    result = buffer.copy()
    result[where] = values
    return result


def windows(x, *size):
    """Every window of `size` over the last axes of `x`, as further axes."""
    return np.lib.stride_tricks.sliding_window_view(x, size, tuple(range(-len(size), 0)))


def slide(x, taps, pad=0, mode="constant"):
    """The valid correlation of `taps` with the last axes of `x`, after padding them."""
    padded = np.pad(x, [(0, 0)] * (x.ndim - taps.ndim) + [(pad, pad)] * taps.ndim, mode)
    return np.tensordot(windows(padded, *taps.shape), taps, taps.ndim)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def standardise(x, eps, axis=-1):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + eps)


def blocks(x, size, fill=0):
    """`x` in rows of `size`, with the last row filled up."""
    return np.pad(x, (0, -x.size % size), constant_values=fill).reshape(-1, size)


def instance(arguments, template):
    """The case `template`, whose kernel is a template, with these template arguments."""
    return replace(template, kernel=f"{template.kernel}<{arguments}>")


def spread(patches, stride, pad, shape):
    """The sum of `patches[..., y, x, i, j]` at `(y, x) * stride + (i, j) - pad` of an image."""
    *lead, h, w, kh, kw = patches.shape
    image = np.zeros((*lead, h * stride + kh, w * stride + kw))
    for i, j in np.ndindex(kh, kw):
        image[..., i : i + h * stride : stride, j : j + w * stride : stride] += patches[..., i, j]
    return image[..., pad : pad + shape[0], pad : pad + shape[1]]
