import subprocess
import sys

import numpy as np
import pytest

import blasify
from blasify import reference
from tests.support.places import assert_agrees, random

jax = pytest.importorskip("jax")
jnp = jax.numpy


@pytest.fixture
def gpu(cupy):
    if jax.default_backend() != "gpu":
        pytest.skip("JAX finds no GPU")
    return jax.devices()[0]


@pytest.fixture(params=["cpu", "cuda"])
def put(request):
    device = jax.devices("cpu")[0] if request.param == "cpu" else request.getfixturevalue("gpu")
    return lambda array: jax.device_put(array, device)


def test_arrays_go_in_and_come_out(put, rng):
    a, b = random(rng, (5, 4, 6)), random(rng, (5, 6))
    raw, z = random(rng, (3, 20, 2), "int16"), random(rng, 20, "complex64")
    for call in [
        lambda on, to: on.ceil(to(random(np.random.default_rng(1), 9, "bfloat16"))),
        lambda on, to: on.add(to(a), 2),
        lambda on, to: on.abs(to(a[:0])),
        lambda on, to: on.einsum("kj,kj", to(b), to(b)),
        lambda on, to: on.einsum("kij,kl->lij", to(a), to(b), epilogue=lambda s: to(b[0]) * s),
        lambda on, to: on.leaky_contract(to(a), to(b), to(b[0, :1])),
        lambda on, to: on.fft_filter(on.iq(to(raw)), to(z), transpose=(1, 0), route="cufft"),
        lambda on, to: on.pulse_compress(to(z), to(z[:5]), window="hann", route="cufft"),
    ]:
        result = call(blasify, put)
        assert isinstance(result, jax.Array)
        assert result.devices() == put(a).devices()
        assert_agrees(np.asarray(result), call(reference, np.asarray))


def test_plans_compare_and_callbacks(put, rng):
    x = put(random(rng, (4, 4)))
    planned = blasify.plan(blasify.einsum, "ij,jk", x, x)
    assert blasify.compare(planned, lambda a, b: np.asarray(a) @ np.asarray(b), x, x)
    inside = jax.jit(lambda x: jax.pure_callback(planned, x, x, x))
    if x.device.platform == "cpu":
        assert np.array_equal(inside(x), planned(x, x))


def test_what_is_refused(put):
    x = put(np.ones(3, "f4"))
    with pytest.raises(TypeError, match="immutable"):
        blasify.add(x, x, out=x)
    assert x.tolist() == [1, 1, 1]
    for transform in (jax.jit, jax.vmap, jax.grad):
        with pytest.raises(TypeError, match=r"tracer.*outside"):
            transform(blasify.abs)(x[0] if transform is jax.grad else x)
    with pytest.raises(TypeError, match=r"float64.*jax_enable_x64"):
        blasify.add(x, x.astype("i4"))
    with jax.enable_x64():
        assert blasify.add(x, x.astype("i4")).dtype == np.float64
    x.delete()
    with pytest.raises(ValueError, match="deleted"):
        blasify.abs(x)


def test_beside_a_tensor_that_requires_a_gradient():
    weight = pytest.importorskip("torch").ones(2, requires_grad=True)
    x = jax.device_put(np.array([2, 3], "f4"), jax.devices("cpu")[0])
    blasify.multiply(x, weight).sum().backward()
    assert weight.grad.tolist() == [2, 3]


def test_a_sharded_array_is_refused():
    script = """
import jax, blasify
jax.config.update("jax_platforms", "cpu"); jax.config.update("jax_num_cpu_devices", 2)
mesh = jax.sharding.Mesh(jax.devices(), "x")
blasify.abs(jax.device_put(jax.numpy.ones(4), jax.sharding.NamedSharding(mesh, jax.P("x"))))
"""
    error = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "lies on 2 devices" in error


def test_work_is_ordered_both_ways_and_memory_is_not_reused_early(gpu, cupy):
    @jax.jit
    def slowly(x):
        for _ in range(20):
            x = x @ jnp.eye(len(x))
        return x

    device, shape = blasify.backends.device(0), (4096, 4096)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        for value in range(1, 5):
            early = blasify.add(slowly(jnp.full(shape, float(value))), 1.0)  # JAX is behind
            source = jnp.full(shape, float(value)).block_until_ready()
            device._hold(0.2, stream.ptr)  # and now blasify is
            late = blasify.add(source, 1.0)
            assert not stream.done or value == 1
            del source
            litter = [jnp.full(shape, -1.0) for _ in range(3)]
            read = slowly(late) + late
            del late
            litter += [blasify.add(litter[0], 1.0) for _ in range(3)]
            assert bool((early == value + 1).all())
            assert bool((read == 2 * value + 2).all())


def test_a_gpu_array_does_not_mix_with_the_host(gpu):
    with pytest.raises(ValueError, match="operand 0 is on GPU 0 and operand 1 is on the CPU"):
        blasify.add(jnp.ones(3), np.ones(3, "f4"))
    assert blasify.benchmark(blasify.abs, jnp.ones(3)).device != "CPU"


def test_results_can_be_donated(gpu):
    step = jax.jit(lambda x: x + 1, donate_argnums=0)
    x = jnp.zeros(1 << 20)
    for _ in range(20):
        x = step(blasify.add(x, 1.0))
    assert bool((x == 40).all())
