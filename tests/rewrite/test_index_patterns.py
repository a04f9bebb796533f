"""Loops and addresses that are not boxes as written come out as a few plain assignments."""

import pytest

from blasify.lift.calls import domains
from blasify.lift.symbolic import terms
from tests.rewrite.index_support import Case


@pytest.fixture
def one_size(monkeypatch):
    """For kernels whose analysis for other sizes would only run to its limit."""
    monkeypatch.setattr(domains, "generalise", lambda _: None)


def sums_in(case):
    return terms.find([x.value for x in case.assignments()], terms.Reduce)


def layer(body, side, taps, stride, pad, gap=1, channels=2):
    """A thread for each pixel `(c, h, v)` of the input, or with `o` and `q` of the output."""
    outs = (side + 2 * pad - gap * (taps - 1) - 1) // stride + 1
    width, (size, row, column) = (outs, "Poq") if "OUTPUT" in body else (side, "Hhv")
    decode = f"""if (id >= C * {size} * {size}) return;
    int {column} = id % {size}, {row} = id / {size} % {size}, c = id / {size} / {size};"""
    length = channels * max(side, outs) ** 2 * taps**2
    sizes = f"int H = {side}, P = {outs}, R = {taps}, S = {stride}, G = {pad}, D = {gap};"
    blocks = -(-channels * width**2 // 32)
    return Case(sizes + decode + body.replace("OUTPUT", ""), [length] * 3, blocks, C=channels)


TAPS = "for (int r = 0; r < R; r++) for (int t = 0; t < R; t++)"
INSIDE = "int h = o * S - G + r * D, v = q * S - G + t * D;"
INSIDE += "bool in = h >= 0 && h < H && v >= 0 && v < H;"
PATCH = "(((c * R + r) * R + t) * P + o) * P + q"
TO_COLUMNS = f"OUTPUT {TAPS} {{ {INSIDE} y[{PATCH}] = in ? x[(c * H + h) * H + v] : 0; }}"
SCATTER = f"OUTPUT {TAPS} {{ {INSIDE} if (in) atomicAdd(y + (c * H + h) * H + v, x[{PATCH}]); }}"
BY_TAPS = f"""float s = 0; {TAPS} {{
    int o = h + G - r * D, q = v + G - t * D;
    if (o % S || q % S) continue;
    o /= S, q /= S;
    if (o >= 0 && o < P && q >= 0 && q < P) s += x[{PATCH}];
}} y[id] = s;"""
BY_WINDOWS = f"""float s = 0; h += G, v += G;
for (int o = h < R ? 0 : (h - R) / S + 1; o < min(h / S + 1, P); o++)
    for (int q = v < R ? 0 : (v - R) / S + 1; q < min(v / S + 1, P); q++) {{
        int r = h - o * S, t = v - q * S;
        s += x[{PATCH}];
    }}
y[id] = s;"""


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        (TO_COLUMNS, (9, 3, 1, 1)),
        (TO_COLUMNS, (11, 3, 2, 2, 2)),
        (SCATTER, (9, 3, 1, 1)),
        (SCATTER, (10, 3, 2, 1)),
        (BY_TAPS, (10, 3, 2, 1)),
        (BY_TAPS, (12, 5, 3, 2)),
        (BY_WINDOWS, (9, 3, 1, 1)),
        (BY_WINDOWS, (10, 3, 2, 1)),
    ],
    ids=lambda x: str(x) if isinstance(x, tuple) else "",
)
def test_patches_take_one_pass(body, shape, one_size):
    case = layer(body, *shape)
    case.run()
    assert len(case.assignments()) == 1 and case.has_strided_addresses()


@pytest.mark.parametrize("body", [SCATTER, BY_TAPS, BY_WINDOWS], ids=["scatter", "taps", "windows"])
def test_a_side_that_the_stride_does_not_divide(body, one_size):
    case = layer(body, 9, 3, 2, 0)
    case.run()
    assert case.has_strided_addresses()


def test_patches_that_do_not_overlap_are_still_sums():
    layer(BY_TAPS, 8, 3, 3, 0).run()  # its check has subnormals, which a sum flushes


@pytest.mark.parametrize("body", [TO_COLUMNS, BY_WINDOWS], ids=["im2col", "col2im"])
def test_a_large_layer_is_analysed_as_a_small_one_is(body):
    assert len(layer(body, 224, 7, 2, 3, channels=3).assignments()) == 1


EDGES = {
    "clamped": "x[min(max(i + a, 0), H - 1) * W + min(max(j + b, 0), W - 1)]",
    "wrapped": "x[(i + a + H) % H * W + (j + b + W) % W]",
    "mirrored": "x[abs(i + a) * W + (j + b < W ? abs(j + b) : 2 * W - 2 - j - b)]",
}


@pytest.mark.parametrize("edge", EDGES)
@pytest.mark.parametrize("is_unrolled", [False, True])
def test_the_edges_of_a_filter_are_a_frame(edge, is_unrolled):
    term = f"s += w[5 * a + b + 12] * {EDGES[edge]};"
    taps = f"for (int a = -2; a <= 2; a++) for (int b = -2; b <= 1; b++) {term}"
    if is_unrolled:
        places = (-2, 0), (-1, 1), (0, -2), (0, 0), (0, 2), (1, -1), (2, 0)
        taps = "".join(f"{{ int a = {a}, b = {b}; {term} }}" for a, b in places)
    body = "int H = 13, W = 17, i = id / W, j = id % W; float s = 0;"
    case = Case(f"{body} if (i < H) {{ {taps} y[id] = s; }}", (15 * 17, 25, 13 * 17), 7)
    case.run()
    assert case.has_strided_addresses() and case.calls() <= 4


def test_a_polyphase_filter():
    body = """float s = 0;
    for (int k = 0; k < 6; k++) s += x[id * 5 / 3 + k] * w[id * 5 % 3 * 6 + k];
    y[id] = s;"""
    case = Case(body, (170, 18, 96), 3)
    case.run()
    values = [x.value for x in case.assignments()]
    assert len(values) <= 3 and not any(x.has_choice for x in values)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 1, 3), (0, 1, 2, 2)])
def test_lanes_that_are_stored_one_by_one(order):
    lanes = "".join(f"s[{at} * 32 + id] = x[4 * id + {n}];" for n, at in enumerate(order))
    body = f"""__shared__ float s[128]; s[96 + id] = 0; __syncthreads(); {lanes} __syncthreads();
    float t = 0; for (int k = 0; k < 128; k++) t += s[k] * w[32 * k + id]; y[id] = t;"""
    Case(body, (128, 4096, 32)).run()


DOT = "float s = 0; for (int k = 0; k < 24; k++) s += {};"
GRAM = DOT.format("x[id * 24 + k] * x[q * 24 + k]")
DISTANCE = DOT.format("fabsf(x[id * 24 + k] - x[q * 24 + k])")
MIRROR = "y[id * n + q] = y[q * n + id] = s;"


@pytest.mark.parametrize(
    ("loop", "body", "count"),
    [
        ("q = id; q < n", GRAM + MIRROR, 1),
        ("q = 0; q <= id", GRAM + MIRROR, 1),
        ("q = id + 1; q < n", GRAM + MIRROR, 1),
        ("q = 0; q < id", DISTANCE + MIRROR, 1),
        ("q = id; q < n", GRAM + "y[id * n + q] = s;", 1),
        ("q = id; q < n", DOT.format("x[id * 24 + k] * w[q * 24 + k]") + MIRROR, 2),
        ("q = id + 1; q < n", DOT.format("x[id * 24 + k] - x[q * 24 + k]") + MIRROR, 2),
    ],
)
def test_a_mirrored_triangle_takes_one_sum_if_it_is_symmetric(loop, body, count):
    case = Case(f"if (id < n) for (int {loop}; q++) {{ {body} }}", (480, 480, 400), n=20)
    case.run()
    assert len(sums_in(case)) == count and len(case.assignments()) == 1


def test_an_unrolled_tile_with_a_tail_is_one_sum():
    lanes = "".join(f"s += k + {c} < 45 ? x[id * 45 + k + {c}] * w[k + {c}] : 0;" for c in range(8))
    body = f"float s = 0; for (int k = 0; k < 45; k += 8) {{ {lanes} }} y[id] = s;"
    case = Case(body, (32 * 45, 45, 32))
    case.run()
    assert [terms.extents(total.variables) for total in sums_in(case)] == [(45,)]


def test_a_sum_between_two_indices():
    body = """int i = id / n, j = id % n; if (i >= n || j > i) return;
    float s = 0; for (int k = j; k <= i; k++) s += x[i * n + k] * w[k * n + j]; y[id] = s;"""
    case = Case(body, [144] * 3, 5, n=12)
    case.run()
    assert all(x.address.low == 0 for x in terms.find(sums_in(case), terms.Load))


@pytest.mark.parametrize(
    ("at", "is_rotation"),
    [("(k + id) % 16", True), ("(id - k) & 15", True), ("(k + 3 * id + 5) % 16", True),
     ("k + id % 16 < 16 ? k + id % 16 : k + id % 16 - 16", True),
     ("(k + id) % 13", False), ("(2 * k + id) % 16", False)],
)  # fmt: skip
def test_a_rotated_sum(at, is_rotation):
    body = f"float s = 0; for (int k = 0; k < 16; k++) s += x[id * 16 + ({at})] * w[{at}];"
    case = Case(body + "y[id] = s;", (528, 32, 32))
    case.run()
    assert any(total.has_choice for total in sums_in(case)) != is_rotation


@pytest.mark.parametrize("work", [20, 333])
@pytest.mark.parametrize("body", ["y[j] = 2 * x[j];", "atomicAdd(y + j % 3, x[j] * w[j / 3]);"])
def test_proportional_shares(body, work):
    loop = "for (int j = n * id / 64; j < n * (id + 1) / 64; j++)"
    case = Case(loop + body, [400] * 3, 2, n=3 * (work // 3))
    case.run()
    assert len(case.assignments()) == 1 and case.has_strided_addresses()


def test_shares_that_overlap_race():
    loop = "for (int j = n * id / 64; j <= n * (id + 1) / 64; j++) y[j] += x[j];"
    assert "data race" in Case(loop, [400] * 3, 2, n=333).refusal()


@pytest.mark.parametrize(
    "body",
    [
        "float s = 0; for (int k = 0; k < 4; k++) s += w[k] * x[id + steps[k]]; y[id] = s;",
        "y[id] = x[id / 4 + steps[id % 4]];",
        "for (int k = 0; k < 4; k++) y[64 * steps[k] + id] = x[id] + k;",
    ],
)
def test_a_table_of_offsets(body):
    case = Case("const int steps[] = {0, 3, 1, 7};" + body, (80, 4, 512), 2)
    case.run()
    assert case.has_strided_addresses()


def test_a_table_that_leaves_the_array():
    body = "const int steps[] = {0, 3, 1, 7}; y[id] = x[id + steps[id % 4]];"
    assert "out of bounds" in Case(body, (70, 4, 64), 2).refusal()


TWIDDLES = """__shared__ float c[70], s[70];
for (int i = threadIdx.x; i < n; i += 32) sincospif(-2.0f * i / n, s + i, c + i);
__syncthreads();
for (int k = threadIdx.x; k < n; k += 32) {
    float re = 0, im = 0, *out = y + 2 * (blockIdx.x * n + k);
    for (int t = 0; t < n; t++) {
        re += x[blockIdx.x * n + t] * c[PLACE];
        im += x[blockIdx.x * n + t] * s[PLACE];
    }
    out[0] = re, out[1] = im;
}"""


@pytest.mark.parametrize(
    ("place", "n", "is_dft"),
    [("k * t % n", 70, True), ("k * t & (n - 1)", 64, True), ("(k * t + 1) % 67", 70, False)],
)
def test_a_table_of_twiddles_that_the_kernel_fills(place, n, is_dft):
    case = Case(TWIDDLES.replace("PLACE", place), (2 * n, 1, 4 * n), 2, n=n)
    case.run()
    assert ("fft(" in case.kernel.to_python(*case.call)) == is_dft


@pytest.mark.parametrize(
    ("place", "reason"),
    [("id * t % 70", None), ("id * t % 71", "stays inside"), ("(id - 1) * t % 70", "not linear")],
)
def test_a_table_that_is_read_at_a_product(place, reason):
    body = f"float s = 0; for (int t = 0; t < 70; t++) s += x[t] * w[{place}]; y[id] = s;"
    case = Case(body, (70, 70, 32))
    assert case.run() is not None if reason is None else reason in case.refusal()
