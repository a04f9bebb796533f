"""What lets the split route be the default: it is within twice SGEMM's largest error."""

import pytest

import blasify


def draw(cupy, kind, m, n, k, dtype):
    rng = cupy.random.default_rng(k)

    def real(shape):
        values = rng.standard_normal(shape)
        if kind == "wide":
            values *= 2 ** rng.uniform(-20, 20, shape)
        return rng.random(shape) if kind in ("positive", "cancelling") else values

    a, b = (real(s) + 1j * real(s) if dtype == "complex64" else real(s) for s in ((m, k), (k, n)))
    if kind == "cancelling":  # the sum climbs for half of its terms, and comes back
        a[:, k // 2 :], b[k // 2 :] = -a[:, : k // 2], b[: k // 2] * (1 + 1e-4)
    left, right = {"tiny": (1e-18, 1e-17), "lopsided": (1e-33, 1e3)}.get(kind, (1, 1))
    return (a * left).astype(dtype), (b * right).astype(dtype)


def errors(cupy, a, b, routes):
    """The largest of each route in one corner, over the sum of the terms' magnitudes."""
    x, y = (factor.astype(cupy.result_type(factor, "f8")) for factor in (a[:1024], b[:, :1024]))
    exact, size = x @ y, abs(x) @ abs(y)
    products = (blasify.einsum("ik,kj->ij", a, b, route=route)[:1024, :1024] for route in routes)
    return [float((abs(product - exact) / size).max()) for product in products]


@pytest.mark.parametrize(
    ("m", "n", "k", "dtype"),
    [
        (4096, 4096, 256, "float32"),
        (4096, 4096, 384, "float32"),
        (10112, 1920, 7488, "float32"),
        (2051, 3001, 1002, "float32"),
        (4096, 4096, 4096, "float32"),
        (2048, 2048, 8192, "float32"),
        (4096, 4096, 100_000, "float32"),
        (1024, 1024, 100_000, "float32"),
        (2048, 2048, 256, "complex64"),
        (1025, 2047, 4098, "complex64"),
    ],
)
def test_the_default_is_within_twice_sgemms_error(cupy, m, n, k, dtype):
    if cupy.cuda.Device().compute_capability != "90":
        pytest.skip("the split route is the default only on compute capability 9.0")
    ratios = {}
    for kind in "normal", "positive", "wide", "cancelling", "tiny", "lopsided":
        ours, plain = errors(cupy, *draw(cupy, kind, m, n, k, dtype), (None, "cublas"))
        ratios[kind] = round(ours / plain, 2)
        cupy.get_default_memory_pool().free_all_blocks()
    print(ratios)
    assert max(ratios.values()) <= 2, ratios
