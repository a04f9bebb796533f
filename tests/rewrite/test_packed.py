"""Packed triangles: their stores are proved apart and in bounds, and take one product."""

import itertools

import pytest

from blasify.lift.symbolic import facts, indices, terms, triangular
from tests.rewrite.index_support import Case
from tests.rewrite.test_algebra import points_of

N, WHOLE, STRICT = 12, 78, 66
DOT = "float s = 0; for (int k = 0; k < 16; k++) s += x[id * 16 + k] * w[j * 16 + k];"


def packing(loop, place, length, store="y[{}] = s;"):
    body = f"if (id < n) for (int {loop}; j++) {{ {DOT} {store.format(place)} }}"
    return Case(body, (N * 16, N * 16, length), n=N)


@pytest.mark.parametrize(
    ("loop", "place", "length"),
    [
        ("j = 0; j <= id", "id * (id + 1) / 2 + j", WHOLE),
        ("j = 0; j < id", "(id * id - id >> 1) + j", STRICT),
        ("j = 0; j <= id", "(size_t)(id + 1) * id / 2 + j", WHOLE),
        ("j = id; j < n", "id * (2 * n - id - 1) / 2 + j", WHOLE),
        ("j = id + 1; j < n", "n * id - id * (id + 1) / 2 + j - id - 1", STRICT),
        ("j = id; j < n", "j * (j + 1) / 2 + id", WHOLE),
    ],
)
def test_a_packed_product(loop, place, length):
    case = packing(loop, place, length)
    case.run()
    assert case.kernel.to_python(*case.call).count("einsum(") == 1
    assert "out of bounds" in packing(loop, place, length - 1).refusal()


@pytest.mark.parametrize(
    "store", ["y[{}] += s;", "atomicAdd(y + {}, s);", "y[5 + {} + id - 2 * j] = s;"]
)
def test_other_stores(store):
    packing("j = 0; j <= id", "id * (id + 1) / 2 + j", WHOLE + 9, store).run()


@pytest.mark.parametrize(
    ("loop", "place", "reason"),
    [
        ("j = 0; j <= id", "id * (id - 1) / 2 + j", "data race"),
        ("j = 0; j < n", "id * (id + 1) / 2 + j", "data race"),
        ("j = 0; j < id", "id * (id + 1) / 2 + j", "stores in a pattern"),
    ],
)
def test_what_is_not_packed_is_refused(loop, place, reason):
    assert reason in packing(loop, place, N * N).refusal()


@pytest.mark.parametrize("loop", ["j = 0; j <= i", "j = 0; j < i", "j = i + 1; j < n"])
def test_a_running_place(loop):
    body = (
        f"""int at = 0; for (int i = 0; i < n; i++) for (int {loop}; j++) y[at++] = x[i] - w[j];"""
    )
    Case(body, (70, 70, 35 * 71), block=1, n=70).run()


DECODED = {
    "lower": (WHOLE, "int r = (sqrtf(8.f * id + 1) - 1) / 2, c = id - r * (r + 1) / 2;"),
    "strict": (STRICT, "int r = floor(sqrt(2.0 * id + 0.25) + 0.5), c = id - r * (r - 1) / 2;"),
    "upper": (
        STRICT,
        """int r = n - 2 - floor(sqrt(4.0 * n * (n - 1) - 8 * id - 7) / 2 - 0.5);
        int c = id + r + 1 - n * (n - 1) / 2 + (n - r) * (n - r - 1) / 2;""",
    ),
}


def decoding(count, decode, store):
    dot = "float s = 0; for (int k = 0; k < 16; k++) s += x[r * 16 + k] * x[c * 16 + k];"
    return Case(f"if (id >= {count}) return; {decode} {dot} {store}", (N * 16, 1, N * N), 3, n=N)


@pytest.mark.parametrize("store", ["y[id] = s;", "y[r * n + c] = y[c * n + r] = s;"])
@pytest.mark.parametrize("name", DECODED)
def test_a_row_that_is_found_by_a_square_root(name, store):
    case = decoding(*DECODED[name], store)
    case.run()
    assert case.kernel.to_python(*case.call).count("einsum(") == 1


@pytest.mark.parametrize("root", ["sqrtf(8.f * id) / 2", "(sqrtf(7.9f * id + 1) - 1) / 2"])
def test_another_root_is_no_row(root):
    assert "not linear" in decoding(WHOLE, f"int r = {root}, c = 0;", "y[id] = s;").refusal()


@pytest.mark.parametrize(
    ("store", "count"),
    [
        ("z[id * (id + 1) / 2 + j] = {re, im};", 1),
        ("z[id * n + j] = {re, im}; z[j * n + id] = {re, -im};", 1),
        ("z[id * n + j] = {re, im}; z[j * n + id] = {re, im};", None),
    ],
)
def test_a_hermitian_product(store, count):
    body = f"""const float2 *v = (const float2 *)x; float2 *z = (float2 *)y;
    if (id < n) for (int j = 0; j <= id; j++) {{
        float re = 0, im = 0;
        for (int k = 0; k < 16; k++) {{
            float2 a = v[id * 16 + k], b = v[j * 16 + k];
            re += a.x * b.x + a.y * b.y, im += a.y * b.x - a.x * b.y;
        }}
        {store}
    }}"""
    case = Case(body, (32 * N, 1, 2 * N * N), n=N)
    case.run()
    assert count in (None, case.kernel.to_python(*case.call).count("einsum("))


def test_a_packed_matrix_is_read():
    body = """if (id >= n) return; float s = 0;
    for (int j = 0; j < n; j++) s += x[id < j ? j * (j + 1) / 2 + id : id * (id + 1) / 2 + j] * w[j];
    y[id] = s;"""
    Case(body, (WHOLE, N, N), n=N).run()


def test_a_small_triangle_for_each_thread_needs_no_gather():
    body = """for (int r = 0; r < 3; r++) for (int c = 0; c <= r; c++)
        y[6 * id + r * (r + 1) / 2 + c] = x[3 * id + r] * x[3 * id + c];"""
    case = Case(body, (96, 1, 192))
    case.run()
    assert case.has_strided_addresses()


@terms.scope()
def test_the_lemmas_deny_no_solution():
    a, b = terms.variable("a", 7), terms.variable("b", 6)
    for scale, shift in ((1, 0), (-1, 2), (2, -5)):
        count = indices.linear([(scale, a)], shift)
        first, second = triangular.triangle(count), triangular.triangle(indices.of(b))
        points = list(points_of([a, b], indices.TRUE, [indices.of(a), indices.of(b), count, first]))
        assert all(2 * total == n * (n + 1) for *_, n, total in points)
        for x, y, _, total in itertools.islice(points, 0, None, 2):
            at = indices.same(indices.of(a), x), indices.same(indices.of(b), y)
            sums = indices.same(first, total), indices.same(second, y * (y + 1) // 2)
            assert facts.possible(indices.both(*at, *sums))
