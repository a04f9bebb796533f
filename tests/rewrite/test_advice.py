"""A refusal names the kind of kernel and its library routine, or says nothing of it."""

import pickle

import numpy as np
import pytest

import blasify
from blasify.commands import main
from blasify.lift import advice
from blasify.lift.frontends import cuda
from tests.kernels.cases import CASES
from tests.kernels.held_out import HELD_OUT
from tests.rewrite.advised import KINDS, NEAR_MISSES, source_of

GATHER = """__global__ void k(const float *x, const int *p, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[p[i]];
}"""
ADVICE = "The kernel has a gather at line 3: in C++ call thrust::gather; in Python, cupy.take"


def advice_for(kernel):
    found = advice.recognise(kernel)
    return found[0].sentences(found[1]) if found else ""


def arguments():
    return np.ones(8, np.float32), np.zeros(8, np.int32), np.ones(8, np.float32), 8


@pytest.mark.parametrize(
    ("kind", "number"), [(kind, n) for kind, bodies in KINDS.items() for n in range(len(bodies))]
)
def test_each_kind_is_named(kind, number):
    assert kind in advice_for(cuda.parse(source_of(KINDS[kind][number]), "k").lower())


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_gets_no_name(name):
    assert advice_for(cuda.parse(source_of(NEAR_MISSES[name]), "k").lower()) == ""


def test_the_corpus_has_only_these():
    named = {}
    for name, case in {**CASES, **HELD_OUT}.items():
        try:
            found = advice.recognise(cuda.parse(case.source, case.kernel).lower())
        except blasify.CannotRewrite:
            continue
        named |= {name: found[0].kind} if found else {}
    assert named.items() <= {
        ("block_scan", "a scan (prefix sum)"),
        ("crossentropy_forward", "a gather"),
        ("embedding_lookup", "a gather"),
        ("exponential_smoothing", "a recursive (IIR) filter"),
        ("histogram", "a histogram"),
        ("product_gathered_rows", "a gather"),
        ("sumWithVolatileTail", "a reduction by a tree"),
    }


def test_the_error_has_it_once_and_pickles():
    kernel = blasify.rewrite(GATHER)
    for _ in range(2):
        with pytest.raises(blasify.CannotRewrite) as caught:
            kernel(1, 8, arguments())
    error = pickle.loads(pickle.dumps(caught.value))
    assert str(error).count(ADVICE) == 1 and str(error) == str(caught.value)
    assert error.args == (error.reason, 3, error.args[2]) and "x[p[i]]" in error.text


def test_a_launch_at_addresses_has_it():
    args = arguments()
    with pytest.raises(blasify.CannotRewrite, match="a gather"):
        blasify.rewrite(GATHER)(1, 8, (*(x.ctypes.data for x in args[:3]), 8))


def test_a_fallback_and_a_drop_in_have_it():
    assert ADVICE in blasify.rewrite(GATHER, fallback=True).explain(1, 8, arguments())
    kernel = blasify.RawKernel(f'extern "C" {GATHER}', "k")
    kernel((1,), (8,), arguments())
    assert ADVICE in kernel.decisions[0].reason


def test_plain_c_has_it():
    source = (
        "void f(int *h, const unsigned char *x, int n) { for (int i = 0; i < n; i++) h[x[i]]++; }"
    )
    with pytest.raises(blasify.CannotRewrite, match=r"a histogram.*DeviceHistogram"):
        blasify.rewrite(source)(1, 1, (np.zeros(256, np.int32), np.zeros(9, np.uint8), 9))


def test_numba_has_it():
    numba = pytest.importorskip("numba.cuda")

    @numba.jit
    def product(p, q, a, x, y):
        i = numba.grid(1)
        if i < y.size:
            for e in range(p[i], p[i + 1]):
                y[i] += a[e] * x[q[e]]

    @numba.jit
    def eliminate(a):
        u = numba.grid(1)
        for k in range(a.shape[0]):
            if u > k:
                f = a[u, k] / a[k, k]
                for v in range(k + 1, a.shape[1]):
                    a[u, v] -= f * a[k, v]
            numba.syncthreads()

    places, numbers = np.zeros(9, np.int32), np.ones(8, np.float32)
    with pytest.raises(blasify.CannotRewrite, match=r"CSR form.*cusparseSpMV"):
        blasify.rewrite(product)[1, 8](places, places, numbers, numbers, numbers.copy())
    with pytest.raises(blasify.CannotRewrite, match=r"LU factorisation.*cuSOLVER"):
        blasify.rewrite(eliminate)[1, 128](np.ones((128, 128)).T)


FILTER = """template <class Forward, class Back>
__global__ void k(typename Forward::value_type *x) {
    typename Forward::value_type own[Forward::elements_per_thread];
    extern __shared__ float2 room[];
    Forward().execute(own, room);
    Back().execute(own, room);
}
__global__ void other(float *x) { printf("%f", *x); }"""


@pytest.mark.parametrize("name", ["k", "k<A, B>"])
@pytest.mark.parametrize("head", ["", "#include <cufftdx.hpp>\n"])
def test_cufftdx_is_pointed_to_the_filter(head, name):
    with pytest.raises(blasify.CannotRewrite, match=r"blasify\.fft_filter.*dropin\.unpack_pulse"):
        blasify.rewrite(head + FILTER, name)
    with pytest.raises(blasify.CannotRewrite) as caught:
        blasify.rewrite(head + FILTER, "other")
    assert "fft_filter" not in str(caught.value)


def test_curand_is_named():
    source = """#include <curand_kernel.h>
    __global__ void k(curandState *s, float *y) { y[threadIdx.x] = curand_uniform(s + threadIdx.x); }"""
    with pytest.raises(blasify.CannotRewrite, match="curandGenerateUniform"):
        blasify.rewrite(source)


@pytest.mark.parametrize(
    ("source", "words", "has_launch_hint"),
    [
        (GATHER, "n=8", False),
        (GATHER, "n=8 x=8 p=8 y=8 --grid 1 --block 8", False),
        ("__global__ void k(float *y) { y[0] = threadIdx.x; }", "y=1 --block 8", True),
    ],
)
def test_the_command_blames_the_launch_only_where_it_may_matter(
    source, words, has_launch_hint, tmp_path, capsys
):
    (path := tmp_path / "k.cu").write_text(source)
    assert main(["rewrite", str(path), *words.split(), "--device", "cpu"]) != 0
    said = capsys.readouterr().err
    assert ("If the launch" in said) == has_launch_hint == (ADVICE not in said)
