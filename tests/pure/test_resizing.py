"""A map that takes over the plan of its class gets what planning it would give."""

import random

import numpy as np
import pytest

import blasify
from blasify import backends
from blasify.arrays.computed import IotaSpec
from blasify.arrays.kind import Spec
from blasify.arrays.numpy_kind import KIND
from blasify.arrays.scalars import ScalarSpec
from blasify.backends import HOST, Executable
from blasify.backends.cuda.kernels import kernel_for, maps
from blasify.errors import ArgumentError
from blasify.operations.call import Call, Options
from blasify.operations.prepared import DISJOINT, UNKNOWN, pose_map, prepare
from blasify.operations.resizing import ResizedCall, Resizer
from blasify.problems.layout import dense_strides
from tests.support.emulator import H100Plans

FORMULA = (*(("operand", n) for n in range(4)), ("add", 0, 1), ("multiply", 4, 3))
EXTENTS = [1, 2, 3, 4, 16, 31, 64, 65, 66, 68, 72, 128, 131, 1000, 16384, 20001, 40000]


class Describing(H100Plans):
    """Its executables do not run: in place of a runner, each has the kernels it would launch."""

    def bind(self, plan, spans):
        return Executable(list(map(kernel_for, plan.steps)), plan.workspace_bytes)

    def map_rebinder(self):
        return maps.Rebinder(
            lambda first: lambda n, c: Executable([first._replace(blocks=n, constants=c)], 0)
        )


def layout(draw, shape, broadcasts):
    if broadcasts and draw.random() < 0.4:
        shape = tuple(draw.choice([1, n]) for n in shape[draw.randrange(len(shape) + 1) :])
    if draw.random() < 0.03:
        shape = tuple(draw.choice([n, n + 1, 0]) for n in shape)
    order = list(range(len(shape)))
    if draw.random() < 0.2:
        draw.shuffle(order)
    pitches = [n + draw.choice([0, 0, 0, 1, 4, 16]) for n in shape]
    step = draw.choice([1] * 15 + [2])
    scales = [step * draw.choice([1] * 30 + [-1, 0]) for _ in shape]
    return shape, tuple(s * k for s, k in zip(dense_strides(pitches, order), scales, strict=True))


def outcome(make):
    try:
        call = make()
    except ArgumentError as error:
        return str(error)
    return call.solution.executable.run, call._pairs if call._out_specs else None


@pytest.mark.parametrize("seed", range(16))
def test_the_kernel_and_its_launch_are_the_same(monkeypatch, seed):
    monkeypatch.setitem(backends._devices, HOST, Describing())
    draw, resizer, resized = random.Random(seed), Resizer(), 0
    dtype = np.dtype(draw.choice(["i1", "f2", "f4", "i8"]))
    relations = [None, None, [0, *[DISJOINT] * 3], [UNKNOWN, *[DISJOINT] * 3]][seed % 4]
    for _ in range(300):
        shape = tuple(draw.choices(EXTENTS, k=draw.choice([0, 1, 1, 2, 2, 2, 2, 3, 3])))
        residues = [draw.choice([0, 0, 0, dtype.itemsize, 8]) for _ in range(4)]
        *specs, out = (
            Spec(KIND, HOST, dtype, *layout(draw, shape, n in (1, 2)), residue)
            for n, residue in enumerate(residues)
        )
        specs.append(ScalarSpec(dtype, None))
        if dtype == np.int64:
            specs[1] = IotaSpec(dtype, specs[1].shape, specs[1].strides)
        if seed % 4 == 2:
            specs[0] = out if draw.random() < 0.9 else specs[0]._replace(residue=out.residue)
        call = (pose_map, None, FORMULA), specs, [out] * (seed % 4 > 0)
        values = [0] * 5
        expected = outcome(lambda: Call(*call, values, Options(), relations=relations))  # noqa: B023
        assert outcome(lambda: resizer.call(*call, values, relations)) == expected  # noqa: B023
        if not isinstance(expected, str):
            resized += isinstance(resizer.call(*call, values, relations), ResizedCall)
    assert resized > 100


def test_sizes_that_are_used_once_share_a_kernel_and_repeated_ones_get_their_own(monkeypatch):
    launched, loaded, graphs = [], [], []

    class Recording(H100Plans):
        def capture(self, stream):
            return graphs[0] if graphs else None

        def bind(self, plan, spans):
            return Executable(lambda *_: launched.append(kernel_for(*plan.steps).body), 0)

        def map_rebinder(self):
            def load(first):
                loaded.append(first)
                return lambda *_: Executable(lambda *_: launched.append(first.body), 0)

            return maps.Rebinder(load)

    monkeypatch.setitem(backends._devices, HOST, Recording())
    blasify.clear_caches()

    def window(k):
        spec = Spec(KIND, HOST, np.dtype("f4"), (300 - k, 300 - k), (300, 1), k * 4 % 16)
        return prepare((pose_map, None, (("operand", 0), ("negative", 0))), [spec], [spec], [0])

    for k in range(1, 300):
        window(k)([0, 0])
    assert len(launched) == 299 and len(set(launched)) == 1
    aligned = window(4)
    aligned([0, 0])
    graphs.append("a capture")
    loaded.clear()
    aligned([0, 0])
    assert not loaded
    graphs.clear()
    aligned([0, 0])
    blasify.clear_caches()
    assert ["#define VECTOR 4" in body for body in launched[-3:]] == [False, False, True]
