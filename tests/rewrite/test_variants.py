"""Generated kernels: one meaning in many spellings, and hazards that enumeration confirms."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import blasify
from blasify.problems.layout import ceil_div
from tests.rewrite.support import assert_buffers, launched

NAMES = [
    "lambda",
    "np",
    "blasify",
    "from",
    "s",
    "t1",
    "formula",
    "sites",
    "code",
    "sums",
    "x",
    "größe",
    "a$b",
]


@st.composite
def loops(draw, name, size):
    """The head of a loop in which `name` takes each value below `size`, and its end."""
    return draw(
        st.sampled_from(
            [
                (f"for (int {name} = 0; {name} < {size}; {name}++) {{", "}"),
                (f"for (int {name} = {size} - 1; {name} >= 0; --{name}) {{", "}"),
                (f"for (unsigned {name} = {size}; {name}-- > 0;) {{", "}"),
                (f"for (size_t {name} = 0; {name} != {size}; {name} += 1) {{", "}"),
                (f"{{ int {name} = 0; do {{", f"}} while (++{name} <= {size} - 1); }}"),
                (f"for (int {name} = 0;; {name}++) {{ if ({name} >= {size}) break;", "}"),
                (f"for (int {name}2 = 2; {name}2 < 2 * {size} + 2; {name}2 += 2) {{ int {name} = {name}2 / 2 - 1;", "}"),
                (f"for (int {name}0 = 0; {name}0 < {size}; {name}0 += 4) for (int {name} = {name}0; {name} < min({name}0 + 4, {size}); {name}++) {{", "}"),
                (f"for (int {name}0 = 0; {name}0 < {size}; {name}0 += 3) for (int {name}1 = 0; {name}1 < 3; {name}1++) {{ int {name} = {name}0 + {name}1; if ({name} >= {size}) continue;", "}"),
            ]
        )
    )  # fmt: skip


@st.composite
def products(draw):
    m, n, k = draw(st.integers(3, 23)), draw(st.integers(5, 23)), draw(st.integers(65, 80))
    a, b, c = draw(st.permutations(NAMES))[:3]
    layouts = [draw(st.booleans()) for _ in range(3)]

    def element(name, row, column, rows, columns, is_transposed):
        major, minor, pitch = (column, row, rows) if is_transposed else (row, column, columns)
        forms = (
            "{0}[{1} * {3} + {2}]",
            "*({0} + {2} + {3} * {1})",
            "(&{0}[{3} * ({1} + 1)])[(int){2} - {3}]",
        )
        return draw(st.sampled_from(forms)).format(name, major, minor, pitch)

    term = " * ".join(
        draw(
            st.permutations(
                [
                    element(a, "i", "k", "M", "K", layouts[0]),
                    element(b, "k", "j", "K", "N", layouts[1]),
                ]
            )
        )
    )
    target = element(c, "i", "j", "M", "N", layouts[2])
    (open_k, close_k), (open_j, close_j) = draw(loops("k", "K")), draw(loops("j", "N"))
    body = draw(
        st.sampled_from(
            [
                f"float sum = 0; {open_k} sum += {term}; {close_k} {target} += sum;",
                f"{open_k} {target} = {term} + {target}; {close_k}",
                f"float sum = {target}; {open_k} sum -= -({term}); {close_k} {target} = sum;",
                f"{open_k} atomicAdd(&{target}, {term}); {close_k}",
            ]
        )
    )
    x, y = "blockIdx.x * blockDim.x + threadIdx.x", "threadIdx.y + blockDim.y * blockIdx.y"
    width, height = draw(st.integers(1, 9)), draw(st.integers(1, 5))
    square, line = (
        ((ceil_div(n, width), ceil_div(m, height) + 1), (width, height)),
        ((ceil_div(m * n, 7),), (7,)),
    )
    text, launch = draw(
        st.sampled_from(
            [
                (f"int j = {x}, i = {y}; if (i < M && j < N) {{ {body} }}", square),
                (f"int j = {x}; if (j > N - 1) return; int i = {y}; if (!(i >= M)) {{ {body} }}", square),
                (f"int id = {x}, i = id / N, j = id - i * N; if (i < M) {{ {body} }}", line),
                (f"for (int id = {x}; id < M * N; id += gridDim.x * blockDim.x) {{ int i = id % M, j = id / M; {body} }}", ((2,), (width,))),
                (f"int i = M - 1 - ({x}); if (i < 0) return; {open_j} {body} {close_j}", ((ceil_div(m, width),), (width,))),
                (f"int i = blockIdx.x; {open_k} {open_j} {target} += {term}; {close_j} {close_k}", ((m,), (1,))),
            ]
        )
    )  # fmt: skip
    source = (
        f"__global__ void f(float *{a}, float *{b}, float *{c}, int M, int N, int K) {{\n{text}\n}}"
    )
    return source, launch, (m, n, k), layouts


@settings(max_examples=60)
@given(products())
def test_every_spelling_of_a_product_is_one_einsum(drawn):
    source, launch, (m, n, k), layouts = drawn
    rng = np.random.default_rng(0)
    shapes = (m, k), (k, n), (m, n)
    a, b, c = (rng.standard_normal(shape, np.float32) for shape in shapes)
    *args, expected = (
        x.ravel("F" if flip else "C")
        for x, flip in zip((a, b, c, c + a @ b), [*layouts, layouts[2]], strict=True)
    )
    args += [m, n, k]
    kernel = blasify.rewrite(source, "f")
    assert_buffers(launched(kernel, *launch, args), args, {2: expected})
    module = kernel.to_python(*launch, args)
    assert module.count("blasify.einsum(") == 1 and "fused" not in module, module


@st.composite
def addresses(draw):
    """An index as C and as a function of the thread's number. Both stay at 0 or above."""
    text = "i"
    for _ in range(draw(st.integers(0, 3))):
        n = draw(st.integers(1, 9))
        text = draw(st.sampled_from(["({0} + {1})", "({0} * {1})", "({0} / {1})", "({0} % {1})", "({0} % {1} * 40 + {0} / {1})", "({0} ^ {1})", "({0} & {1})"])).format(text, n)  # fmt: skip
    return text, lambda i: eval(text.replace("/", "//"), {"i": i})


@settings(max_examples=120)
@given(
    addresses(),
    addresses(),
    st.integers(1, 4),
    st.integers(1, 9),
    st.integers(1, 30),
    st.booleans(),
)
def test_races_and_overruns_are_reported_exactly_when_they_exist(
    write, read, blocks, threads, count, in_place
):
    source = f"""__global__ void f(float *x, float *y, int n) {{
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) y[{write[0]}] = x[{read[0]}] + i;
    }}"""
    i = np.arange(min(blocks * threads, count))
    writes, reads = write[1](i), read[1](i)
    x, y = np.random.default_rng(0).standard_normal((2, 200), np.float32)
    args = [y if in_place else x, y, count]
    others = i[:, None] != i
    races = (others & ((writes[:, None] == writes) | in_place & (writes[:, None] == reads))).any()
    overruns = max(writes.max(), reads.max()) >= 200
    try:
        after = launched(blasify.rewrite(source, "f"), (blocks,), (threads,), args)
    except blasify.CannotRewrite as error:
        said = error.reason.split(":")[0]
        allowed = {"data race"} if races else set()
        allowed |= {"out of bounds"} if overruns else set()
        assert said in allowed or (not allowed and "pattern" in said), error
        return
    assert not races and not overruns
    expected = y.copy()
    expected[writes] = args[0][reads] + i
    assert_buffers(after, args, {1: expected})


TREES = {
    "halving": "s[t] = v; for (int d = T / 2; d; d >>= 1) { __syncthreads(); if (t < d) s[t] = OP(s[t], s[t + d]); } v = s[t];",
    "in a register": "s[t] = v; for (int d = T / 2; d; d /= 2) { __syncthreads(); if (t < d) s[t] = v = OP(v, s[t + d]); }",
    "interleaved": "s[t] = v; for (int d = 1; d < T; d *= 2) { __syncthreads(); if ((t & (2 * d - 1)) == 0) s[t] = OP(s[t + d], s[t]); } v = s[t];",
    "strided": "s[t] = v; for (int e = 0; (1 << e) < T; e++) { __syncthreads(); int at = t << (e + 1); if (at < T) s[at] = OP(s[at], s[at + (1 << e)]); } v = s[0 * t + (t ? T : 0)];",
    "two levels": "for (int d = 16; d; d /= 2) v = OP(v, __shfl_down_sync(~0u, v, d)); if (t % 32 == 0) s[t / 32] = v; __syncthreads(); if (t == 0) for (int w = 1; w < T / 32; w++) v = OP(v, s[w]);",
    "butterflies": "for (int d = 1; d < 32; d *= 2) v = OP(v, __shfl_xor_sync(~0u, v, d)); if (t % 32 == 7) s[t >> 5] = v; __syncthreads(); v = t < T / 32 ? s[t] : ZERO; if (t < 32) for (int d = 16; d; d /= 2) v = OP(__shfl_xor_sync(~0u, v, d), v);",
}  # fmt: skip


@pytest.mark.parametrize("tree", TREES)
@pytest.mark.parametrize("threads", [64, 1024])
@pytest.mark.parametrize("operator", ["sum", "max"])
def test_every_tree_is_one_reduction_of_each_row(tree, threads, operator, rng):
    source = f"""
    #define T {threads}
    #define ZERO {"0.f" if operator == "sum" else "-INFINITY"}
    #define OP(a, b) {"((a) + (b))" if operator == "sum" else "fmaxf(a, b)"}
    __global__ void f(const float *x, float *y, int n) {{
        __shared__ float s[T + 1];
        int t = threadIdx.x;
        float v = ZERO;
        for (int j = t; j < n; j += T) v = OP(v, x[blockIdx.x * n + j]);
        {TREES[tree]}
        if (t == 0) y[blockIdx.x] = v;
    }}"""
    x = rng.standard_normal((3, 2503), np.float32)
    args = [x.ravel(), np.zeros(3, np.float32), 2503]
    kernel = blasify.rewrite(source, "f")
    assert_buffers(launched(kernel, (3,), (threads,), args), args, {1: getattr(x, operator)(1)})
    module = kernel.to_python((3,), (threads,), args)
    if tree == "two levels":  # the first warp stands apart from the rest
        assert module.count("blasify.view(x") <= 3, module
    else:
        assert module.count("blasify.view(x") == 1 and "(grid_x, n)" in module, module
