"""torch.compile, and PyTorch's other ways of recording a program."""

import sys
import threading
import types

import numpy as np
import pytest

import blasify

torch = pytest.importorskip("torch")


@pytest.fixture
def noise(torch_device):
    torch.compiler.reset()
    torch.manual_seed(5)
    return lambda *shape, **options: torch.randn(shape, device=torch_device, **options)


@pytest.fixture
def backend(torch_device):
    """Inductor needs a C++ compiler and a minute on the CPU. The other traces just as it does."""
    return "inductor" if torch_device == "cuda" else "aot_eager"


def contractions(a, b, slope):
    s = blasify.leaky_contract(a * 2, b, slope) + blasify.leaky_contract(a, b, 0.5)
    s = blasify.add(blasify.multiply(blasify.abs(s.T), 3), blasify.ceil(s.T))
    return blasify.einsum("ji,kj->ik", s, b).sin()


def filters(x, replica):
    y = blasify.pulse_compress(
        x, replica, mode="full", window=("kaiser", 4), normalize=True, route="cufft"
    )
    y = blasify.fft_filter(y, y[0].conj(), scale=0.5, transpose=(1, 0), route="cufft")
    return blasify.abs(y)


def assert_same(compiled, function, *inputs):
    results = [f(*inputs) for f in (compiled, function)]
    gradients = [torch.autograd.grad(result.square().sum(), inputs) for result in results]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*gradients)


def test_contractions_and_their_gradients_in_one_graph(noise, backend):
    options = {"dtype": torch.float64, "requires_grad": True}
    inputs = noise(3, 4, 5, **options), noise(3, 5, **options), noise(1, **options)
    assert_same(torch.compile(contractions, fullgraph=True, backend=backend), contractions, *inputs)


def test_filters_and_their_gradients_in_one_graph(noise, backend):
    options = {"dtype": torch.complex128, "requires_grad": True}
    compiled = torch.compile(filters, fullgraph=True, backend=backend)
    assert_same(compiled, filters, noise(3, 9, **options), noise(4, **options))


def test_sizes_stay_symbolic(noise):
    def both(a, b, slope):
        return filters(contractions(a, b, slope), b[0])

    compiled = torch.compile(both, fullgraph=True, dynamic=True, backend="aot_eager")
    options = {"dtype": torch.float64, "requires_grad": True}
    for number, (k, i, j) in enumerate([(7, 4, 5), (8, 6, 3), (9, 3, 4)]):
        inputs = noise(k, i, j, **options), noise(k, j, **options), noise(j, **options)
        with torch._dynamo.config.patch(error_on_recompile=number > 0):
            assert_same(compiled, both, *inputs)


def test_iq_out_and_changing_numbers(noise, backend):
    def function(raw, replica, out, gain):
        y = blasify.pulse_compress(blasify.iq(raw, swap=True), replica, axis=0, route="cufft")
        return blasify.multiply(blasify.abs(y), gain, out=out)

    compiled = torch.compile(function, fullgraph=True, backend=backend)
    raw, replica, out = (noise(9, 3, 2) * 99).short(), noise(4), noise(9, 3)
    for gain in (2.0, 0.5, 3.0):
        assert compiled(raw, replica, out, gain) is out
        assert torch.equal(out, function(raw, replica, torch.empty_like(out), gain))


def test_functions_and_plans_run_outside_the_graph(noise):
    x, bias = noise(4, 4), noise(4)
    planned = blasify.plan(blasify.add, x, x, out=torch.empty_like(x))

    def function(x):
        y = blasify.elementwise(lambda v: np.where(v < 0, v * 0.5, v), x + 1)
        y = blasify.einsum("ij,jk", y, y, epilogue=lambda s: np.maximum(s, 0) + bias)
        y = blasify.fused(lambda v: v - v.max(-1, keepdims=True), y)
        return planned(planned(y, x), x, out=torch.empty_like(x)) * 2

    compiled = torch.compile(function, backend="aot_eager")
    for _ in range(2):
        x = noise(4, 4)
        assert torch.equal(compiled(x), function(x))
    with pytest.raises(ValueError, match="gradient"):
        compiled(x.requires_grad_())


def test_another_thread_may_import_while_it_is_traced(noise):
    done, names, interval = threading.Event(), [], sys.getswitchinterval()

    def keep_importing():
        while not done.wait(0.001):
            names.append(name := f"imported_meanwhile_{len(names)}")
            sys.modules[name] = types.ModuleType(name)

    def both(a, b, slope):
        return filters(contractions(a, b, slope), b[0])

    inputs = noise(7, 4, 5), noise(7, 5), noise(5)
    compiled = torch.compile(both, fullgraph=True, backend="eager")
    sys.setswitchinterval(1e-4)
    (thread := threading.Thread(target=keep_importing)).start()
    try:
        result = compiled(*inputs)
    finally:
        done.set()
        thread.join()
        sys.setswitchinterval(interval)
        for name in names:
            del sys.modules[name]
    torch.testing.assert_close(result, both(*inputs))


def test_export_records_the_call_and_jit_trace_is_refused(noise):
    class Model(torch.nn.Module):
        def forward(self, x):
            return blasify.einsum("ij,kj->ik", x, blasify.abs(x)) + 1

    model, example, x = Model(), noise(3, 4), noise(3, 4)
    expected = model(x)
    assert torch.equal(torch.export.export(model, (example,)).module()(x), expected)
    for argument in (x, x[0, 0]):
        blasify.abs(argument)
        with pytest.raises(ValueError, match=r"jit\.trace"):
            torch.jit.trace(lambda x: blasify.abs(x), argument)


def signals(x, weights):
    y = blasify.correlate(x, weights, "same")
    y = blasify.rfft(y, axis=(0, 1), window="hamming", shift=True)
    y = blasify.irfft(blasify.conj(y), transpose=(1, 0))
    y = blasify.ifft(blasify.fft(y, 3, 0), norm="ortho")
    a = blasify.einsum("ik,jk->ij", y, y, dtype="complex128") + 1e3 * torch.eye(3).to(y)
    return blasify.solve_triangular(a, y, "T").abs()


@pytest.mark.parametrize("dynamic", [False, True])
def test_signals_and_their_gradients_in_one_graph(noise, dynamic):
    options = {"dtype": torch.float64, "requires_grad": True}
    compiled = torch.compile(signals, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    assert_same(compiled, signals, noise(5, 9, **options), noise(2, 4, **options))
