import contextlib

import numpy as np
import pytest

import blasify
from blasify import reference
from blasify.operations import streaming
from tests.support.host_link import HostLink
from tests.support.places import assert_agrees, poisoned, random


@pytest.fixture(params=["host link", "cupy pageable", "cupy pinned"])
def host(request, monkeypatch):
    """Makes the host arrays. Chunks are small, so that every test takes many."""
    monkeypatch.setattr(streaming, "CHUNK_BYTES", 1 << 15)
    if request.param == "host link":
        monkeypatch.setattr(streaming, "_open_link", lambda _: contextlib.nullcontext(HostLink()))
    else:
        request.getfixturevalue("cupy")
    if request.param != "cupy pinned":
        return np.array

    def pinned(array):
        import cupyx

        copy = cupyx.empty_like_pinned(array)
        copy[...] = array
        return copy

    return pinned


def test_the_forum_layout(host, rng):
    x, spectrum = (
        blasify.iq(host(random(rng, (70, 12, 75, 2), "int16"))),
        random(rng, 12, "complex64"),
    )
    out = host(poisoned((75, 12, 70), np.complex64))
    options = {"axis": 1, "scale": 12, "transpose": (2, 1, 0)}
    assert blasify.fft_filter(x, spectrum, out=out, device="cuda", **options) is out
    assert_agrees(out, reference.fft_filter(x, spectrum, **options))


@pytest.mark.parametrize("mode", ["aligned", "full", "same", "valid", "circular"])
def test_lines_longer_than_a_chunk(host, rng, mode):
    x, replica = host(random(rng, (2, 7001), "complex64")), random(rng, (2, 30), "complex64")
    options = {"mode": mode, "window": "hann", "normalize": True}
    actual = blasify.pulse_compress(x, replica, device="cuda", **options)
    assert_agrees(actual, reference.pulse_compress(x, replica, **options))


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", [">i2", "<i2", "i1"])
def test_memory_maps(host, rng, tmp_path, order, dtype):
    raw = np.memmap(tmp_path / "capture", dtype, "w+", shape=(90, 100, 2), order=order)
    raw[...] = random(rng, raw.shape, "int8")
    raw = np.memmap(tmp_path / "capture", dtype, "r", shape=raw.shape, order=order)
    out = np.memmap(tmp_path / "result", np.float32, "w+", shape=(90, 100))
    x, replica = blasify.iq(raw, swap=True), random(rng, 9, "complex64")
    blasify.pulse_compress(x, replica, epilogue=np.abs, out=out, device="cuda")
    assert_agrees(out, np.abs(reference.pulse_compress(x, replica)))


def test_a_bank_an_epilogue_with_arrays_and_strided_ends(host, rng):
    x, bank = host(random(rng, (1, 40, 200)))[:, ::-1, ::2], random(rng, (5, 1, 7), "complex64")
    gain, out = random(rng, (100, 1, 1)), host(poisoned((100, 5, 80), np.float32))
    options = {"transpose": (2, 0, 1), "epilogue": lambda s: abs(s) * gain + 2}
    blasify.pulse_compress(x, bank, out=out[..., ::2], device="cuda", **options)
    assert_agrees(out[..., ::2], reference.pulse_compress(x, bank, **options))
    assert np.isnan(out[..., 1::2]).all()


@pytest.mark.parametrize(("shape", "shift"), [((100, 64), 0), ((100, 64), 1), ((1, 9000), 0)])
def test_out_overlaps_x(host, rng, shape, shift):
    memory, replica = host(random(rng, (shape[0] + 1, shape[1]), "complex64")), random(rng, 9)
    x, out = memory[:-1], memory[shift : shift + shape[0]]
    expected = reference.pulse_compress(x, replica, mode="same")
    assert_agrees(blasify.pulse_compress(x, replica, mode="same", out=out, device="cuda"), expected)


def test_progress_and_empty_arrays(host, rng, capsys):
    blasify.pulse_compress(host(random(rng, (99, 64))), [1, 2], device="cuda", progress=True)
    assert "100%" in capsys.readouterr().err
    assert blasify.pulse_compress(np.zeros((0, 5)), [1, 2], device="cuda").shape == (0, 5)


def test_a_chunk_is_bounded_whatever_the_size(monkeypatch, rng):
    link = HostLink()
    monkeypatch.setattr(streaming, "CHUNK_BYTES", 1 << 16)
    monkeypatch.setattr(streaming, "_open_link", lambda _: contextlib.nullcontext(link))
    for shape in [(3000, 50), (200_000,), (3, 70_000)]:
        blasify.pulse_compress(random(rng, shape, "complex64"), np.ones(8, "f4"), device="cuda")
    assert link.turns > 100
    assert link.most_bytes <= 1 << 16


def test_operands_that_are_broadcast_along_the_samples(host, rng):
    x = host(random(rng, (70, 64), "complex64"))
    replica, window = (np.broadcast_to(np.float32(value), 9) for value in (2, 0.5))
    actual = blasify.pulse_compress(x, replica, window=window, device="cuda")
    assert_agrees(actual, reference.pulse_compress(x, replica, window=window))


def test_conjugated_operands(host, rng):
    raw, replica = host(random(rng, (40, 300, 2), "int16")), random(rng, 9, "complex128")
    for x in (blasify.iq(raw), host(np.asarray(blasify.iq(raw)))):
        actual = blasify.pulse_compress(blasify.conj(x), blasify.conj(replica), device="cuda")
        assert_agrees(actual, reference.pulse_compress(np.conj(x), replica.conj()))


def test_lazily_conjugated_tensors(host, rng):
    torch = pytest.importorskip("torch")
    x, replica = random(rng, (40, 300), "complex64"), random(rng, 9, "complex64")
    tensor = torch.from_numpy(host(x)).conj()
    actual = blasify.pulse_compress(tensor, replica, device="cuda")
    assert_agrees(actual, reference.pulse_compress(x.conj(), replica))
    with pytest.raises(ValueError, match="lazily conjugated"):
        blasify.pulse_compress(x, replica, out=tensor, device="cuda")
