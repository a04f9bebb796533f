"""Arrays that blasify knows only through DLPack or the CUDA array interface."""

import gc

import numpy as np
import pytest

import blasify
from blasify import backends, reference
from tests.support.places import assert_agrees, get, random


class Dlpack:
    """A library that has only DLPack. With `stream`, all its work is on that CuPy stream."""

    def __init__(self, array, stream=None):
        self.array, self.stream = array, stream
        self.shape, self.dtype = array.shape, array.dtype

    def __dlpack__(self, **options):
        if self.stream is None:
            return self.array.__dlpack__(**options)
        with self.stream:
            return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class Interface:
    def __init__(self, array, stream=None, **changes):
        self.array = array
        named = {"stream": stream.ptr if stream else None}
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | named | changes


def test_on_the_host(rng):
    x, out = random(rng, (6, 8), "complex64"), np.zeros((3, 8), "c8")
    assert_agrees(blasify.add(Dlpack(x[::-2]), x[0]), x[::-2] + x[0])
    lent = Dlpack(out)
    options = {"window": "hann", "out": lent}
    assert blasify.pulse_compress(Dlpack(x[:3]), Dlpack(x[0, :4]), **options) is lent
    assert_agrees(out, reference.pulse_compress(x[:3], x[0, :4], window="hann"))
    raw = random(rng, (5, 2), "int16")
    assert_agrees(blasify.abs(blasify.iq(Dlpack(raw))), abs(reference.iq(raw)))
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        blasify.add(x[:3], 1, out=lent)


def test_another_kind_of_device_is_refused():
    lent = Dlpack(np.ones(1))
    lent.__dlpack_device__ = lambda: (10, 0)
    with pytest.raises(ValueError, match="Dlpack is on DLPack device type 10"):
        blasify.abs(lent)


@pytest.mark.parametrize("lend", [Dlpack, Interface])
def test_layouts_on_the_gpu(cupy, rng, lend):
    x = random(rng, (6, 8), "complex64")
    on = cupy.asarray(x)
    for view in (lambda a: a, lambda a: a.T[1:], lambda a: a[::-2, ::-1], lambda a: a[:0]):
        assert_agrees(blasify.add(lend(view(on)), view(on)), 2 * view(x))
    options = {"window": "hann", "route": "cufft"}
    assert_agrees(
        blasify.pulse_compress(lend(on), lend(on[0, :4]), **options),
        reference.pulse_compress(x, x[0, :4], **options),
    )
    with pytest.raises(ValueError, match="operand 1 is on the CPU"):
        blasify.add(lend(on), x)


@pytest.mark.parametrize("lend", [Dlpack, Interface])
def test_streams_are_ordered_both_ways(cupy, lend):
    device = backends.device(0)
    theirs, ours = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
    with theirs:
        x, out = cupy.zeros(1000, "f4"), cupy.zeros(1000, "f4")
        x.fill(1), out.copy()  # loading a kernel would wait for the device
    with ours:
        blasify.add(x, 1.0), blasify.add(x, 1.0, out=out)
    device.synchronize()

    with theirs:  # the owner is behind
        device._hold(0.3, theirs.ptr)
        x.fill(5)
    with ours:
        result = blasify.add(lend(x, theirs), 1.0)
        assert not theirs.done
        assert (get(result) == 6).all()

        device._hold(0.3, ours.ptr)  # blasify is behind
        blasify.add(x, 2.0, out=lend(out, theirs))
    with theirs:
        assert (get(out.copy()) == 7).all()

    with ours:  # and the owner frees its array meanwhile
        device._hold(0.3, ours.ptr)
        result = blasify.add(lend(x, theirs), 1.0)
    del x
    gc.collect()
    with theirs:
        litter = [cupy.zeros(1000, "f4") for _ in range(4)]
    device.synchronize()
    assert (get(result) == 6).all()
    assert not get(litter[0]).any()


def test_what_is_refused_on_the_gpu(cupy, torch):
    x = cupy.ones(3)
    with pytest.raises(ValueError, match="read-only"):
        blasify.add(x, x, out=Interface(x, data=(x.data.ptr, True)))
    with pytest.raises(TypeError, match="mask"):
        blasify.abs(Interface(x, mask=Interface(x > 0)))
    with pytest.raises(ValueError, match="with torch"):
        blasify.add(Dlpack(x), torch.ones(3, device="cuda"))
    assert get(x).tolist() == [1, 1, 1]
