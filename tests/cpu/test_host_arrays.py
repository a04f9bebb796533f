"""The odd forms that arrays take on the host."""

import numpy as np
import pytest

import blasify
from tests.support.places import assert_agrees, random


def test_lists_byte_orders_and_fields(rng):
    records = np.zeros(9, [("flag", "u1"), ("value", "f4")])
    records["value"] = x = random(rng, 9)
    assert_agrees(blasify.add(records["value"], x.astype(">f4")), 2 * x)
    assert_agrees(blasify.multiply([1, 2], (3, 4)), np.array([3, 8]))
    blasify.ceil(x, out=records["value"])
    assert_agrees(records["value"], np.ceil(x))
    assert not records["flag"].any()


@pytest.mark.parametrize("dtype", [">i2", "<i2"])
def test_iq_from_a_fortran_ordered_memory_map(rng, tmp_path, dtype):
    raw = np.memmap(tmp_path / "capture", dtype, "w+", shape=(5, 16, 2), order="F")
    raw[...] = random(rng, raw.shape, "int16")
    replica = random(rng, 3, "complex64")
    expected = blasify.reference.pulse_compress(blasify.reference.iq(raw), replica)
    assert_agrees(blasify.pulse_compress(blasify.iq(raw), replica), expected)


def test_a_result_with_no_axes_is_a_numpy_scalar():
    assert type(blasify.einsum("i,i", np.ones(3, "f4"), np.ones(3, "f4"))) is np.float32
    assert blasify.add(1, 2.5) == 3.5


def test_pytorch_on_the_cpu():
    torch = pytest.importorskip("torch")
    z = torch.tensor([1 + 2j, 3 - 4j])
    assert torch.equal(blasify.multiply(z.conj(), z.conj().imag), z.conj() * z.conj().imag)
    assert blasify.ceil(torch.tensor([1.5], dtype=torch.bfloat16)).dtype == torch.bfloat16
    with pytest.raises(ValueError, match="conjugated"):
        blasify.add(z, z, out=z.conj())
    weight = torch.ones(2, requires_grad=True)
    with pytest.raises(ValueError, match="gradient"):
        blasify.abs(weight, out=torch.ones(2))
    saved = torch.ones(2)
    loss = (weight * saved).sum()
    blasify.add(saved, 1, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
