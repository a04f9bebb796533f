"""Dask arrays and pickled plans, in this process and on a cluster of others."""

import os
import pickle
from dataclasses import replace

import numpy as np
import pytest

import blasify
from blasify import reference
from tests.support.places import assert_agrees, random

da = pytest.importorskip("dask.array")


def check(name, arguments, chunks, put=np.asarray, **options):
    """`chunks` has an entry for each array. With None, that array is not made lazy."""
    cuts = iter(chunks)

    def lazy(x):
        if isinstance(x, blasify.arrays.WRAPPERS):
            return replace(x, raw=lazy(x.raw))
        if not isinstance(x, np.ndarray):
            return x
        cut = next(cuts)
        return put(x) if cut is None else da.from_array(x, cut).map_blocks(put)

    result = getattr(blasify, name)(*map(lazy, arguments), **options)
    expected = getattr(reference, name)(*arguments, **options)
    assert (result.shape, result.dtype) == (np.shape(expected), expected.dtype)
    computed = result.compute()
    assert not result.ndim or type(computed) is type(result._meta) is type(put(np.ones(1)))
    assert_agrees(computed, expected)
    if result.ndim:
        last = result.blocks[(-1,) * result.ndim]
        assert last.compute().shape == last.shape
    return result


@pytest.fixture(autouse=True)
def one_thread(request):
    import dask

    with dask.config.set({} if "client" in request.fixturenames else {"scheduler": "sync"}):
        yield


@pytest.mark.parametrize(
    ("subscripts", "shapes", "chunks"),
    [
        ("ij,jk->ik", [(7, 9), (9, 5)], [(3, -1), (-1, 2)]),
        ("ij,jk->ki", [(7, 9), (9, 5)], [(3, 4), (5, 2)]),
        ("ij,jk", [(7, 9), (9, 5)], [4, None]),
        ("iij,j->i", [(6, 6, 4), (4,)], [(2, 3, 2), 3]),
        ("ii->", [(6, 6)], [(4, 3)]),
        ("i,i", [(6,), (6,)], [-1, -1]),
        ("...ij,...j->...i", [(4, 1, 3, 6), (5, 6)], [2, 3]),
        ("ij,ij->i", [(4, 1), (1, 6)], [2, 2]),
        ("ij,jk", [(3, 0), (0, 2)], [2, 2]),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "complex128", "int8", "bool"])
def test_einsum(rng, subscripts, shapes, chunks, dtype):
    check("einsum", [subscripts, *(random(rng, shape, dtype) for shape in shapes)], chunks)


def test_an_epilogue_gets_the_whole_sum_rounded_once(rng):
    a = np.array([[60000, 60000, -60000, -59968]] * 3, np.float16)
    b, bias = np.ones((4, 2), np.float16), random(rng, 2, "float16")
    check("einsum", ["ij,jk", a, b], [2, 2])
    check("einsum", ["ij,,jk", a, np.float16(2), b], [2, 2], epilogue=lambda s: abs(s) + bias)
    operands = [random(rng, shape) for shape in [(6, 5, 4), (6, 4), (4,)]]
    for chunks in ([2, 3, 1], [(-1, 2, 2), None, None]):
        check("leaky_contract", operands, chunks)


def test_elementwise_and_what_it_closes_over(rng):
    x, y, gain = random(rng, (6, 1, 5)), random(rng, (4, 5), "int16"), random(rng, 5)
    check("add", [x, y], [2, 3])
    check("multiply", [y, 3], [2])
    check("abs", [blasify.iq(random(rng, (7, 2), "int16"))], [(3, 1)])
    lazy_gain, before, slope = da.from_array(gain, 2), gain.copy(), 2.0
    result = blasify.elementwise(lambda v: lazy_gain * v + gain * slope, da.from_array(x, 3))
    gain[:], slope = 0, 9.0
    assert_agrees(result.compute(), before * x + before * 2)


def test_calls_that_differ_have_different_keys(rng):
    x = da.ones(4, chunks=2, dtype="i1")
    results = [blasify.add(x, n) for n in (1, 2, 1.0, True, np.int64(1))]
    results.append(blasify.multiply(x, 1))
    assert len({result.name for result in results}) == len(results)
    assert blasify.add(x, 1).name == results[0].name


@pytest.mark.parametrize("mode", ["aligned", "full", "same", "valid", "circular"])
@pytest.mark.parametrize("samples", [-1, 30, 3, (1, 90, 9)])
@pytest.mark.parametrize("taps", [1, 8, 70])
def test_pulse_compress_along_a_chunked_axis(rng, mode, samples, taps):
    x, replica = random(rng, (3, 100), "complex64"), random(rng, taps, "complex64")
    result = check("pulse_compress", [x, replica], [(2, samples), 5], mode=mode, window="hamming")
    if samples == 30 and taps < 70:
        assert max(result.chunks[1]) <= 30 + taps  # a line need never be in one worker's memory


def test_the_forum_layout_banks_and_epilogues(rng):
    x, spectrum = blasify.iq(random(rng, (5, 40, 3, 2), "int16")), random(rng, 40, "complex64")
    weights = random(rng, (40, 5))
    options = {"axis": 1, "transpose": (2, 1, 0), "epilogue": lambda s: s * weights}
    check("fft_filter", [x, spectrum], [(2, 16, 2, 1), 7], scale=np.array([2.0], "f4"), **options)
    check("pulse_compress", [x, spectrum[:4]], [(2, 16, 2, 1), None], normalize=True, **options)
    bank = random(rng, (4, 6, 1), "complex64")
    check("pulse_compress", [random(rng, (1, 50, 3)), bank], [(1, 20, 2), 2], axis=-2, mode="same")
    check("fft_filter", [random(rng, 40), spectrum], [None, 9])


def test_nothing_is_computed_and_errors_come_at_once():
    def explode(block):
        raise AssertionError("computed")

    x = da.ones((10**6, 10**5), "f4", chunks=(10**5, 10**4)).map_blocks(
        explode, meta=np.ones((0, 0), "f4")
    )
    y = blasify.abs(blasify.pulse_compress(x, x[0, :9], window="hann"))
    assert blasify.einsum("ij,kj->ik", y, x).shape == (10**6, 10**6)
    for error, text, call in [
        (TypeError, "store", lambda: blasify.abs(x, out=x)),
        (TypeError, "store", lambda: blasify.abs(np.ones(3), out=x)),
        (ValueError, "do not broadcast", lambda: blasify.add(x, x[:5])),
        (ValueError, "compute_chunk_sizes", lambda: blasify.abs(x[x[:, 0] > 0])),
        (TypeError, "MaskedArray", lambda: blasify.abs(da.ma.masked_array(x))),
        (TypeError, "map_blocks", lambda: blasify.plan(blasify.abs, x)),
        (TypeError, "map_blocks", lambda: blasify.plan(blasify.abs, np.ones(3))(x)),
        (OverflowError, "300", lambda: blasify.add(x.astype("i1"), 300)),
    ]:
        with pytest.raises(error, match=text):
            call()


def test_a_plan_pickles_as_its_recipe(place, rng):
    x, replica = random(rng, (40, 300), "complex64"), random(rng, 5, "complex64")
    placed = place.put(x), place.put(replica)
    options = {"window": "hann", "epilogue": np.abs, "route": "cufft"}
    planned = blasify.plan(blasify.pulse_compress, *placed, **options)
    content = pickle.dumps(planned)
    assert len(content) < 2000
    blasify.clear_caches()
    copy = pickle.loads(content)
    assert (str(copy), copy.route) == (str(planned), "cufft")
    assert_agrees(copy(*placed), reference.pulse_compress(x, replica, **options))
    with pytest.raises(ValueError, match="the plan was made for"):
        pickle.loads(content)(placed[0][:3], placed[1])


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=2,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.mark.parametrize("library", ["numpy", "cupy"])
def test_on_a_cluster_of_processes(request, client, rng, library):
    put = (np if library == "numpy" else request.getfixturevalue("cupy")).asarray
    assert len({*client.run(os.getpid).values(), os.getpid()}) == 3
    x, replica = random(rng, (8, 200), "complex64"), random(rng, 9, "complex64")
    slope = 0.25
    options = {"route": "cufft", "put": put}
    check("pulse_compress", [x, replica], [(4, 64), None], window="hann", mode="same", **options)
    check("fft_filter", [x, x[0]], [(4, 64), 50], **options)
    check("einsum", ["ij,kj->ik", x, x], [(4, 64), (8, 100)], put, epilogue=np.abs)
    check("elementwise", [lambda v: np.where(v < 0, slope * v, v), x.real], [(4, 100)], put)

    planned = blasify.plan(blasify.elementwise, lambda v: abs(v) * slope, put(x[:4]))
    blocks = da.from_array(x, (4, -1)).map_blocks(put)
    result = blocks.map_blocks(planned, meta=put(np.ones((0, 0), "f4")))
    assert_agrees(result.compute(), abs(x) * slope)


def test_numpy_chunks_stream_through_the_gpu(cupy, rng):
    x, replica = random(rng, (8, 200), "complex64"), random(rng, 9, "complex64")
    check("pulse_compress", [x, replica], [(4, 64), None], device="cuda", route="cufft")


def test_conjugates_and_a_dtype(rng):
    z, raw = random(rng, (6, 8), "complex64"), random(rng, (8, 5, 2), "int8")
    check("einsum", ["ik,kj->ij", blasify.conj(z), blasify.iq(raw).conj()], [None, 3])
    check("einsum", ["ik,jk->ij", raw[..., 0], raw[..., 1]], [2, 3], dtype="int32", optimize=False)
    lazy = blasify.conj(da.from_array(z, 4))
    assert_agrees(blasify.add(lazy, 0).compute(), z.conj())


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("fft", {"window": "hann", "shift": True}),
        ("ifft", {"axis": (2, 0), "n": (9, 4), "window": np.hamming, "transpose": (1, 2, 0)}),
        ("rfft", {"axis": 1, "epilogue": lambda s: abs(s) * np.arange(6, dtype="f4")}),
        ("irfft", {"axis": (0, 1), "epilogue": lambda s: s + np.arange(18, dtype="f4")[:, None]}),
    ],
)
def test_transforms_take_whole_lines(rng, name, options):
    check(name, [random(rng, (5, 10, 6))], [(2, 4, 4)], **options)
    if name != "rfft":
        check(name, [blasify.iq(random(rng, (5, 10, 6, 2), "int16"))], [3], **options)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize(
    ("shape", "taps", "chunks"),
    [
        ((3, 40), (4,), (2, 9)),
        ((20, 21), (3, 4), 6),
        ((2, 20, 3), (1, 3), 5),
        ((4, 30), (5, 31), 2),
        ((0, 9), (2,), 3),
    ],
)
def test_correlate_overlaps_its_chunks(rng, mode, shape, taps, chunks):
    x, weights = random(rng, shape, "complex64"), random(rng, taps, "complex64")
    bias = random(rng, reference.correlate(x, weights, mode).shape[-1:])
    result = check("correlate", [x, weights], [chunks, 2], mode=mode, epilogue=lambda s: s + bias)
    assert shape != (20, 21) or min(result.numblocks) > 1


@pytest.mark.parametrize(
    ("a_shape", "b_shape"), [((5, 5), (5, 9)), ((4, 5, 5), (5,)), ((3, 1, 5, 5), (4, 5, 2))]
)
def test_solve_triangular_takes_whole_triangles(rng, a_shape, b_shape):
    a = random(rng, a_shape, "float64") + 5 * np.eye(5)
    check("solve_triangular", [a, random(rng, b_shape)], [2, 3], trans="T")
