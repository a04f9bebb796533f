"""Bytes that are stored as one type and read as another."""

import numpy as np
import pytest

import blasify
from tests.rewrite.other_sizes import by_interpreter
from tests.rewrite.support import assert_buffers, kept, launched
from tests.rewrite.test_routine_variants import pick
from tests.rewrite.test_routines import CALL

SOURCE = """#include <cuda_fp16.h>
extern "C" __global__ void k(const %s *x, %s *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    %s
}"""
TYPES = {"float": np.float32, "half": np.float16, "int": np.int32, "signed char": np.int8}
TWICE = "for (int j = 0; j < %d; j++) p[j] = 2 * (float)p[j];"
RIGHT = {
    "floats in an int4": ("float", "float", f"if (i < n / 4) {{ int4 v = ((const int4 *)x)[i]; float *p = (float *)&v; {TWICE % 4} ((int4 *)y)[i] = v; }}", lambda x: 2 * x),
    "halves in a uint4": ("half", "half", f"if (i < n / 8) {{ uint4 v = ((const uint4 *)x)[i]; half *p = (half *)&v; {TWICE % 8} ((uint4 *)y)[i] = v; }}", lambda x: 2 * x),
    "halves in a float4": ("half", "half", f"if (i < n / 8) {{ __align__(16) half p[8]; *(float4 *)p = ((const float4 *)x)[i]; {TWICE % 8} ((float4 *)y)[i] = *(float4 *)p; }}", lambda x: 2 * x),
    "by memcpy": ("float", "float", f"if (i < n / 4) {{ int4 v = ((const int4 *)x)[i]; float p[4]; memcpy(p, &v, 16); {TWICE % 4} memcpy(&v, p, 16); ((int4 *)y)[i] = v; }}", lambda x: 2 * x),
    "a tile of words": ("half", "float", "__shared__ int tile[32]; if (i < n / 2) tile[threadIdx.x] = ((const int *)x)[i]; __syncthreads(); half *p = (half *)tile; if (i < n / 2) y[2 * i] = p[2 * threadIdx.x + 1], y[2 * i + 1] = p[2 * threadIdx.x];", lambda x: x.reshape(-1, 2)[:, ::-1].ravel()),
    "an exponent": ("float", "int", "if (i < n) y[i] = __float_as_int(x[i]) >> 23 & 255;", lambda x: x.view(np.int32) >> 23 & 255),
    "bytes that are packed": ("int", "signed char", "if (i < n / 4) { char4 v = make_char4(x[4 * i], x[4 * i + 1], x[4 * i + 2], -x[4 * i + 3]); ((int *)y)[i] = *(int *)&v; }", lambda x: (x.reshape(-1, 4) * [1, 1, 1, -1]).ravel()),
}  # fmt: skip


@pytest.mark.parametrize("name", RIGHT)
@pytest.mark.parametrize("library", ["numpy", "cupy"], indirect=True)
def test_it_is_one_pass(name, library, rng):
    given, wanted, body, formula = RIGHT[name]
    x = rng.uniform(-99, 99, 256).astype(TYPES[given])
    call = (8,), (32,), (x, np.zeros(256, TYPES[wanted]), 256)
    kernel = blasify.rewrite(SOURCE % (given, wanted, body))
    assert_buffers(launched(kernel, *call, 0, library), call[2], {1: formula(x)})
    if library == "numpy":
        assert len(CALL.findall(kernel.explain(*call))) == 1
        kept(kernel, *call)(*call[2])
        np.testing.assert_array_equal(call[2][1], formula(x))


@pytest.mark.parametrize("word", ["int", "char4"])
@pytest.mark.parametrize("library", ["numpy", "cupy"], indirect=True)
def test_dp4a_is_an_integer_gemm(word, library, rng):
    body = f"""const {word} *a = (const {word} *)x, *b = a + n * n / 4;
        int s = 0, j = blockIdx.y;
        if (i >= n) return;
        for (int k = 0; k < n / 4; k++) s = __dp4a(a[j * (n / 4) + k], b[i * (n / 4) + k], s);
        y[j * n + i] = s;"""
    x = rng.integers(-128, 128, (2, 48, 48), np.int8)
    call = (2, 48), (32,), (x.ravel(), np.zeros(48 * 48, np.int32), 48)
    kernel = blasify.rewrite(SOURCE % ("signed char", "int", body))
    wanted = x[0].astype(np.int32) @ x[1].T
    assert_buffers(launched(kernel, *call, 0, library), call[2], {1: wanted.ravel()})
    assert CALL.findall(kernel.explain(*call)) == ["einsum"]


@pytest.mark.parametrize(
    "body",
    [
        "y[i] = __int_as_float(__float_as_int(2 * x[i]) + 1);",
        "float v = 2 * x[i]; y[i] = ((short *)&v)[1];",
        "short v[2] = {(short)x[i], 1}; y[i] = *(int *)v;",
        "int v = x[i]; ((short *)&v)[1] = 0; y[i] = v;",
    ],
)
def test_arithmetic_on_the_bits_of_a_result_is_refused(body):
    with pytest.raises(blasify.CannotRewrite, match="another type"):
        blasify.rewrite(SOURCE % ("float", "float", body))(1, 32, (*np.ones((2, 32), "f4"), 32))


@pytest.mark.parametrize(("test", "is_race"), [("x[j] > 0", False), ("x[i] > 0", True)])
def test_threads_that_take_one_branch_and_store_one_value_do_not_race(test, is_race, rng):
    body = f"int j = threadIdx.x; if ({test}) y[j] = x[j]; else y[j] = -2 * x[j];"
    kernel = blasify.rewrite(SOURCE % ("float", "float", body))
    call = (2, 1, 1), (32, 1, 1), [*rng.standard_normal((2, 64), np.float32), 64], 0
    if is_race:
        with pytest.raises(blasify.CannotRewrite, match="race"):
            kernel(*call)
    else:
        after = launched(kernel, *call)
        assert_buffers(after, call[2], dict(enumerate(by_interpreter(kernel, call))))


SIZES = {"signed char": 1, "unsigned short": 2, "short": 2, "int": 4, "unsigned": 4, "long long": 8}


def drawn_store(rng, is_first):
    name = pick(rng, *SIZES)
    count = 16 // SIZES[name]
    place = "j" if is_first else pick(rng, "j", str(rng.integers(count)))
    load = f"(({name} *)(x + 2 * i))[{pick(rng, place, f'{count - 1} - {place}')}]"
    own = [] if is_first else [f"(({name} *)b)[{place}] + 1", f"*({pick(rng, *SIZES)} *)b"]
    test = "" if is_first else pick(rng, "", "if (i % 2)", "if (x[2 * i] > 0)")
    loop = f"for (int j = 0; j < {count}; j++)" * (place == "j")
    return f"{loop} {test} (({name} *)b)[{place}] = {pick(rng, load, load, '258', *own)};"


def test_drawn_stores_of_mixed_types_are_right_or_refused(rng):
    rewritten = 0
    for _ in range(16):
        name = pick(rng, *SIZES)
        body = f"""__shared__ long long all[64];
            long long *b = all + 2 * threadIdx.x;
            {" ".join(drawn_store(rng, not n) for n in range(3))}
            __syncthreads();
            b = all + 2 * (31 - threadIdx.x);
            for (int j = 0; j < {16 // SIZES[name]}; j++) (({name} *)(y + 2 * i))[j] = (({name} *)b)[j];"""
        kernel = blasify.rewrite(SOURCE % ("long long", "long long", body))
        call = (2, 1, 1), (32, 1, 1), [*rng.integers(-(2**62), 2**62, (2, 128)), 0], 0
        try:
            after = launched(kernel, *call)
        except blasify.CannotRewrite as error:
            assert "random data" not in error.reason, body
            continue
        np.testing.assert_array_equal(after[1], by_interpreter(kernel, call)[1], body)
        rewritten += 1
    assert rewritten >= 4
