"""Where a test's arrays live, and how they get there with their strides and alignment."""

from dataclasses import replace

import numpy as np
import pytest

from blasify import arrays
from blasify.arrays.computed import Padded
from blasify.measuring.agreement import compare_arrays
from blasify.problems import dtypes


def _root(array):
    while getattr(array, "base", None) is not None:
        array = array.base
    return array


class Host:
    is_gpu = False

    def __init__(self, name):
        self.name = name

    def put(self, value):
        return value


class Gpu(Host):
    """Views of one host array become views of one device array, so overlaps carry over."""

    is_gpu = True

    def __init__(self, name):
        super().__init__(name)
        self._uploaded = {}

    def put(self, value):
        if isinstance(value, arrays.WRAPPERS):
            return replace(value, raw=self.put(value.raw))
        if isinstance(value, Padded):
            if self.name == "torch":
                pytest.skip("view takes no tensors")
            return replace(value, memory=self.put(value.memory))
        if not isinstance(value, np.ndarray):
            return value
        root = _root(value)
        if id(root) not in self._uploaded:
            content = root.ravel("K").view(np.uint8).tobytes()
            self._uploaded[id(root)] = root, self._upload(np.frombuffer(content, np.uint8))
        offset = value.ctypes.data - root.ctypes.data if value.size else 0
        return self._view(self._uploaded[id(root)][1], offset, value)

    def _upload(self, content):
        if self.name == "cupy":
            import cupy

            return cupy.asarray(content)
        import torch

        return torch.from_numpy(
            np.append(content, np.zeros(16 - len(content) % 16, np.uint8))
        ).cuda()

    def _view(self, memory, offset, like):
        if self.name == "cupy":
            import cupy

            return cupy.ndarray(like.shape, like.dtype, memory.data + offset, like.strides)
        import torch

        if any(stride < 0 for stride in like.strides):
            pytest.skip("PyTorch has no negative strides")
        strides = [stride // like.itemsize for stride in like.strides]
        typed = memory.view(getattr(torch, like.dtype.name))
        return typed.as_strided(like.shape, strides, offset // like.itemsize)


get = arrays.to_host


def assert_agrees(actual, expected, **tolerances):
    """The same dtype and shape, and values within blasify's own tolerance policy."""
    actual, expected = get(actual), np.asarray(expected)
    assert actual.dtype == expected.dtype
    finding = compare_arrays("result", actual, expected, **tolerances)
    assert finding.agrees, finding.text


def random(rng, shape, dtype="float32"):
    """Floats near 1 in size, and integers over their whole range."""
    dtype = dtypes.SUPPORTED[dtype] if isinstance(dtype, str) else dtype
    if dtype == np.bool_:
        return np.asarray(rng.random(shape) < 0.3)
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    values = rng.standard_normal(shape)
    return np.asarray(
        values + 1j * rng.standard_normal(shape) if dtype.kind == "c" else values
    ).astype(dtype)


def poisoned(shape, dtype):
    """An output in which an element that was not written shows."""
    dtype = np.dtype(dtype)
    return np.full(shape, 1 if dtype.kind == "b" else 77 if dtype.kind in "iu" else np.nan, dtype)
