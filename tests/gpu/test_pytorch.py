"""PyTorch's lazy bits, types and allocator, on a GPU."""

import gc

import numpy as np
import pytest

import blasify
from blasify import backends, reference
from tests.support.places import assert_agrees, get, random


def test_lazy_bits_on_every_operand(torch, rng):
    z = random(rng, (6, 6), "complex64")
    t = torch.from_numpy(z).cuda()
    for call in [
        lambda on, z: on.multiply(z.conj(), z.conj().imag),
        lambda on, z: on.einsum("ij,jk", z.conj().T, z, route="cublas"),
        lambda on, z: on.einsum("ij", z, epilogue=lambda s, c=z.conj(): s * c),  # noqa: B008
        lambda on, z: on.fft_filter(z.conj(), z[0].conj(), scale=z[0, 0].conj(), route="cufft"),
        lambda on, z: on.pulse_compress(z, z[0].conj(), window=z[1].conj().imag, route="cufft"),
    ]:
        assert_agrees(call(blasify, t), call(reference, z))
    for x, out in ((t, t.conj()), (t.real, t.conj().imag)):
        with pytest.raises(ValueError, match="conjugated or negated"):
            blasify.add(x, 1, out=out)
    assert np.array_equal(get(t), z)


def test_bfloat16_and_a_cpu_scalar(torch):
    x = torch.arange(64, device="cuda").reshape(8, 8).remainder(5).bfloat16()
    assert torch.equal(blasify.einsum("ij,jk", x, x, route="cublas"), x @ x)
    assert torch.equal(blasify.multiply(x, torch.tensor(2, dtype=torch.bfloat16)), x * 2)


def test_a_raw_write_is_seen_by_autograd(torch):
    weight, saved = torch.ones(2, device="cuda", requires_grad=True), torch.ones(2, device="cuda")
    loss = (weight * saved).sum()
    blasify.add(saved, 1, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_results_and_workspace_come_from_its_allocator(torch, cupy):
    x, pool = torch.ones(64, 1000, dtype=torch.complex64, device="cuda"), cupy.cuda.MemoryPool()
    planned = blasify.plan(blasify.fft_filter, x, x[0], route="cufft")
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    with cupy.cuda.using_allocator(pool.malloc):
        result = planned(x, x[0])
    assert torch.cuda.memory_allocated() - before == result.nbytes
    assert torch.cuda.max_memory_allocated() - before >= result.nbytes + planned.workspace_bytes
    assert (planned.workspace_bytes > 0, pool.total_bytes()) == (True, 0)


def test_a_window_that_is_evicted_while_another_stream_reads_it(torch, rng):
    z = random(rng, (4, 50), "complex64")
    t, options = torch.from_numpy(z).cuda(), {"window": "hann", "route": "cufft"}
    replica, stream = t[0, :9], torch.cuda.Stream()
    blasify.pulse_compress(t, replica, **options)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        blasify.pulse_compress(t, replica, **options)
        backends.device(0)._hold(0.3, stream.cuda_stream)
        result = blasify.pulse_compress(t, replica, **options)
    blasify.operations.windows.clear()
    _litter = [torch.zeros(9, dtype=torch.float64, device="cuda") for _ in range(200)]
    torch.cuda.synchronize()
    assert_agrees(result, reference.pulse_compress(z, z[0, :9], **options))


def test_out_of_memory(torch):
    x = torch.ones(4096, 4096, dtype=torch.complex64, device="cuda")
    out, total = torch.zeros_like(x), torch.cuda.get_device_properties(0).total_memory
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + (5 << 20)) / total)
    try:
        with pytest.raises(
            torch.OutOfMemoryError, match="134,217,728 bytes for its result"
        ) as error:
            blasify.add(x, x)
        assert isinstance(error.value, blasify.BlasifyError)
        with pytest.warns(RuntimeWarning, match="slower plan"):
            blasify.fft_filter(x, x[0], route="cufft", out=out)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    torch.testing.assert_close(out, x)
    assert torch.equal(blasify.add(x, x), x + x)


def test_info_names_the_card_and_its_routes(torch, capsys):
    from blasify.commands import main

    assert main(["info"]) == 0
    printed = capsys.readouterr().out
    assert torch.cuda.get_device_name(0) in printed
    assert "cublas, " in printed and "cufft, fused contractions" in printed
