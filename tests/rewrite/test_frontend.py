"""The front end keeps the meaning of C and C++, and refuses what it cannot keep."""

import sys
import time

import numpy as np
import pytest

from blasify.errors import ArgumentError, CannotRewrite, MissingDependencyError
from blasify.lift import ir
from blasify.lift.frontends.cuda import parse, syntax
from tests.rewrite.test_interpreter import SHARED, run

pytest.importorskip("clang", reason="install blasify[rewrite]")


def kernel(body, before=""):
    return f"{before}\n__global__ void k(double* o, int n) {{\n{body}\n}}"


# What is declared before the kernel, its body, and what it leaves in o when n is 3.
MEANINGS = {
    "wrap": ("", "o[0] = n - 4u; o[1] = (char)(n * 100); o[2] = -n < 1u;", [2**32 - 1, 44, 0]),
    "division": (
        "",
        "o[0] = -7 / n; o[1] = -7 % n; o[2] = 7 / -n; o[3] = -n >> 1;",
        [-2, -1, -2, -2],
    ),
    "system_types": (
        "#include <sys/types.h>",
        "off_t at = -n; u_char c = at; o[0] = at, o[1] = c;",
        [-3, 253],
    ),
    "variable_templates": (
        "#include <cuda/std/type_traits>\ntemplate <class T> constexpr T third = T(1) / 3;",
        "if constexpr (cuda::std::is_same_v<int, float>) o[0] = 1; else o[0] = 2;"
        "o[1] = third<float>, o[2] = third<int>;",
        [2, np.float32(1) / 3, 0],
    ),
    "mask_of_the_block": (
        "",
        "unsigned m = (1ull << blockDim.x) - 1; __syncwarp(m); o[0] = n;",
        [3],
    ),
    "narrowing": (
        "",
        "int i = n; i *= 1.5; unsigned char c = 250; c += n * 3; short s = 1; s <<= 15L;"
        "bool b = 0.25 * n; b += 1; int q = -6; q /= 2u; o[0] = i, o[1] = c, o[2] = s, o[3] = b;"
        "o[4] = (int)(-0.9 * n); o[5] = q;",
        [4, 3, -32768, 1, -2, 2**31 - 3],
    ),
    "rounding": (
        "",
        "float f = 16777216; f += n / 3; o[0] = f; o[1] = 0.1f;",
        [2**24, np.float32(0.1)],
    ),
    "short_circuit": (
        "",
        "int i = 0; if (n > 5 && i++) {} if (n > 1 || i++) {} o[0] = i; o[1] = n && ++i;"
        "o[2] = n < 0 ? i++ : i--; o[3] = i; o[4] = n < 0 && o[-1];",
        [0, 1, 1, 0, 0],
    ),
    "order": (
        "__device__ int bump(int& x) { return ++x; }",
        "int i = 0; o[i++] += 5; o[i++] = 7; int j = (i++, i * 2); o[2] = j; int a, b;"
        "a = b = n; o[3] = a + b; o[4] = i << bump(i); o[bump(i)] = i;",
        [5, 7, 6, 6, 48, 4],
    ),
    "loops": (
        "",
        "int i = 0; for (;;) { if (++i > n) break; } o[0] = i; for (; i < 9;) i += 2; o[1] = i;"
        "do { i++; if (i < 13) continue; break; } while (n); o[2] = i; while (n--) o[3]++;"
        "for (i = 0;; i++) if (i == 2) break; o[4] = i; do o[5] = n; while (0);",
        [4, 10, 13, 3, 2, -1],
    ),
    "switch": (
        "",
        "for (int i = 0; i < 6; i++) { switch (i) { case 0: o[i] += 1; case 1: case 5: o[i] += 2;"
        "break; default: o[i] += 4; case 3: { o[i] += 8; break; } case 4: continue; "
        "} o[i] += 16; }",
        [19, 18, 28, 24, 0, 18],
    ),
    "if_heads": (
        "",
        "if (int j = n - 3) o[0] = 1; else o[0] = 2 + j; if (int j = n; j > 2) o[1] = j;"
        "bool b; if (n) b = true; else b = false; o[2] = b; int m; if (m = 4; m > n) o[3] = m;",
        [2, 3, 1, 4],
    ),
    "references": (
        "__device__ void swap(int& a, int& b) { int t = a; a = b; b = t; }"
        "__device__ double& at(double* p, int i) { if (i < 0) return p[0]; return p[i]; }"
        "__device__ int& pick(int& a, int& b) { if (a > b) return a; return b; }",
        "int a = 1, b = n; swap(a, b); int i = 1; double& r = o[i]; i++; r = a; at(o, -1) = b;"
        "const int& c = a; const int& d = +a; a = 9; o[2] = c; o[3] = d; (n ? a : b) = 5;"
        "pick(a, b)++; o[4] = a;",
        [1, 3, 9, 3, 6],
    ),
    "addresses": (
        "__device__ void two(int* p, int* q) { *p = 1; if (q) *q = 2; }",
        "int a, b; two(&a, &b); two(&a, nullptr); int* p = &a; if (n) p = &b; *p += 5; o[0] = a;"
        "o[1] = b; float4 v = {1, 2, 3, 4}; o[2] = ((float*)&v)[n]; float f = 1;"
        "o[3] = *(int*)&f; o[4] = (int&)f; o[5] = reinterpret_cast<float2&>(v).y; int* s = &n;"
        "*s = 8; o[6] = n;",
        [1, 7, 4, 0x3F800000, 0x3F800000, 2, 8],
    ),
    "pointers": (
        "__device__ double last(double a[], int n) { auto p = a + n; a++; return p[-1] + *a; }",
        "for (double* p = o; p < o + 4; p++) *p = p - o; double (*rows)[2] = (double (*)[2])o;"
        "o[4] = rows[1][1]; o[5] = last(o, n); o[6] = 2[o];",
        [0, 1, 2, 3, 3, 3, 2],
    ),
    "braces": (
        "struct P { int a; float b[2]; int c = a + 4; }; __constant__ int T[2][3] = {1, 2, 3, 4};"
        "const P G = {7};",
        "P p = {1, 2.5, 3}, q{2}, r = P(); float z[9] = {1}; int m[][2] = {{1}, {2, 3}};"
        "o[0] = p.b[0] + p.c; o[1] = q.c + q.b[1] + r.c; o[2] = z[0] + z[8]; "
        "o[3] = m[0][1] + m[1][1];"
        "o[4] = T[1][0] + T[1][2]; o[5] = G.c; o[6] = int() + float{2}; "
        "for (int x : m[1]) o[7] += x;",
        [7.5, 10, 1, 3, 4, 11, 2, 5],
    ),
    "classes": (
        "struct B { int z; __device__ B(int z) : z(z) {} };"
        "struct V : B { float x, y; __device__ V(float a, float b = 2) : y(x + b), x(a), B(7) {}"
        "__device__ V() : V(1, 1) {} __device__ V& operator+=(const V& v) { x += v.x; "
        "return *this; }"
        "__device__ operator float() const { return x * 10 + this->y; }"
        "__device__ static int one() { return 1; "
        "} __device__ float& operator[](int) { return y; } };",
        "V a(n), b, c = a, d[2]; (c += b) += c; o[0] = a; o[1] = c; b = a; b[0] = 0; o[2] = b;"
        "o[3] = a.z + a.one() + V::one(); o[4] = d[1]; V* p = &a; o[5] = p->x;",
        [35, 85, 30, 9, 12, 3],
    ),
    "struct_copies": (
        "__device__ double2 flip(double2 v) { if (v.x < 0) return v; return {v.y, v.x}; }",
        "double2* p = (double2*)o; p[0] = make_double2(1, 2); p[0] = flip(p[0]); double2 v = p[0];"
        "v = {v.y, v.x}; p[1] = v; p[2] = n > 5 ? v : p[0]; auto [a, b] = v; o[6] = a - b;",
        [2, 1, 1, 2, 2, 1, -1],
    ),
    "proxies": (
        "struct R { double* p; __device__ operator double&() { return *p; } }; const float ONE = 1;"
        "__device__ void set(double& x, double* from = nullptr) { x = from ? *from : 4; }",
        "R r{o}; set(r); double copy = r; const double& same = r; r += 1; o[1] = (float)r;"
        "o[2] = copy + same; o[3] = *(int*)&ONE;",
        [5, 5, 9, 0x3F800000],
    ),
    "unions": (
        "union U { float f; unsigned u; }; struct W { union { int a[2]; int2 v; }; };",
        "U u; u.f = n; o[0] = u.u; W w; w.v = make_int2(4, 5); o[1] = w.a[n - 2];",
        [0x40400000, 5],
    ),
    "templates": (
        "template <int N> __device__ int sum(int x) { if constexpr (N == 0) return x;"
        "else return N + sum<N - 1>(x); "
        "} constexpr int lg(int n) { return n < 2 ? 0 : 1 + lg(n / 2); }"
        "template <class T, int N> struct A { T v[N]; int s = N; static constexpr int size = N; };"
        "enum class E { a = 2, b }; "
        "template <class... T> __device__ int all(T... t) { return (t + ...); }"
        "template <class T> struct Z { __device__ T f() { return T(1); } };"
        "template <> struct Z<int> { __device__ int f() { return 2; } };",
        "o[0] = sum<3>(n); o[1] = lg(32); A<short, 3> a{}; "
        "o[2] = sizeof(a) + a.size + a.s + a.v[2];"
        "o[3] = (int)E::b; o[4] = all(1, 2, n); o[5] = Z<int>().f() + Z<float>().f();",
        [9, 5, 18, 3, 6, 3],
    ),
    "lambdas": (
        "template <class F> __device__ int twice(F f, int x) { return f(f(x)); }"
        "__device__ int inc(int x) { return x + 1; }"
        "__device__ auto adder(int a) { return [=](int x) { return x + a; }; }",
        "int a = 1, b = 1; auto r = [&](int x) { return x + a; }; "
        "auto c = [=](auto x) { return x + a; };"
        "auto m = [a, &b] { b += a; }; a = 10; m(); o[0] = r(0); o[1] = c(0); o[2] = b;"
        "o[3] = twice(r, n); o[4] = twice(inc, n); auto f = adder(1), g = adder(2); "
        "o[5] = f(0) + g(0);",
        [10, 1, 2, 23, 5, 3],
    ),
    "mathematics": (
        "#include <cmath>\nusing namespace std;",
        "o[0] = roundf(-2.5f); o[1] = min(n, 2u); o[2] = fmaxf(NAN, n); o[3] = pow(2, n);"
        "float s, c; sincosf(0, &s, &c); o[4] = c - s; o[5] = std::abs(-n) + sqrt(n * 3);"
        "o[6] = __mul24(0x1000002, -n); o[7] = numeric_limits<short>::max(); o[8] = rsqrtf(4);"
        "o[9] = __popc(n) + __clz(n) + __ffs(8); o[10] = __saturatef(n); o[11] = sizeof(exp(1.f));",
        [-3, 2, 3, 8, 1, 6, -6, 32767, 0.5, 36, 1, 4],
    ),
    "complex": (
        "#include <thrust/complex.h>",
        "thrust::complex<float> a(1, 2), b = 2.f; a *= a; b += conj(a) * 2.f; o[0] = b.real();"
        "o[1] = b.imag(); o[2] = abs(a); cuda::std::complex<double> c = a; o[3] = (c / c).real();"
        "cuComplex z = cuCdivf(make_cuComplex(0, 4), make_cuComplex(0, 2)); o[4] = z.x;"
        "complex<float> w[2] = {a, b}; o[5] = w[1].real();",
        [-4, -8, 5, 1, 2, -4],
    ),
    "halves": (
        "#include <cuda_fp16.h>",
        "half h = __float2half(2049.f); o[0] = __half2float(h + __float2half(1)); half2 p ="
        "__floats2half2_rn(1, n); o[1] = __high2float(__hfma2(p, p, p)); __nv_bfloat16 b = 257.f;"
        "o[2] = (float)b; h = 0; h += p.y; o[3] = (float)h; o[4] = h > p.x;",
        [2048, 12, 256, 3, 1],
    ),
    "groups": (
        "#include <cooperative_groups.h>\nnamespace cg = cooperative_groups;",
        "auto block = cg::this_thread_block(); block.sync(); cg::sync(block);"
        "cg::thread_block_tile<1> tile = cg::tiled_partition<1>(block); o[0] = block.size();"
        "o[1] = cg::reduce(tile, n, cg::plus<int>()); o[2] = cg::this_grid().size();"
        "o[3] = tile.shfl(n, 0);",
        [1, 3, 1, 3],
    ),
    "own_names": (
        "typedef unsigned long long uint64_t;\n#ifndef M_PI\n#define M_PI 3\n#endif\n"
        "const float FLT_MAX = 9; struct cuComplex { float r, i; }; const int half = 2;"
        "__device__ float min(float a, float b) { return 42; }"
        "__device__ float3 operator+(float3 a, float3 b) { return make_float3(a.x + b.x, 0, 0); }",
        "o[0] = M_PI; o[1] = FLT_MAX; o[2] = min(1.f, 2.f) + min(1, 2); cuComplex z = {1, 2};"
        "o[3] = z.i + half; float3 v = {1}; o[4] = (v + v).x; o[5] = (uint64_t)n; assert(n < 0);",
        [3, 9, 43, 4, 2, 3],
    ),
    "preprocessor": (
        "#if __CUDA_ARCH__ >= 700\n#define A /* two\nlines */ 1\n#else\n#error old {\n#endif\n"
        "#define B(x) \\\n  ((x) + A) // \\\n still a comment",
        "o[0] = B(n); o[1] = 1'000 + '\"'; dim3 d = blockDim; o[2] = d.y + warpSize;",
        [4, 1034, 33],
    ),
    "long_sum": ("", "o[0] = " + " + ".join(["n"] * 500) + ";", [1500]),
}


@pytest.mark.parametrize("name", MEANINGS)
def test_meaning(name):
    before, body, expected = MEANINGS[name]
    out = np.zeros(len(expected))
    run(kernel(body, before), 1, 1, out, 3)
    assert out.tolist() == expected


@pytest.mark.parametrize(
    ("before", "body", "reason"),
    [
        ("", "goto end; end: ;", "goto"),
        ("", 'asm("exit;");', "assembly"),
        ("", 'printf("%d", n);', "printf"),
        ("__device__ int f(int n) { return n ? f(n - 1) : 0; }", "o[0] = f(n);", "recursive"),
        ("__device__ int f(int);", "o[0] = f(n);", "not defined"),
        ("float c[4];", "o[0] = c[n];", "pointer to it"),
        ("", "bool b; if (b = n; !b) o[0] = 1;", "begin with a statement"),
        ("", "static __device__ int count = 0; count++;", "outside the kernel"),
        ("struct S { __device__ virtual void f() {} };", "S s;", "virtual"),
        ("struct S { int* p; __device__ ~S() { *p = 1; } };", "S s;", "destructor"),
        ("struct S { int a : 3; };", "S s;", "bit field"),
        ("", "o[0] = __shfl_down_sync(0xffff, n, 1);", "mask"),
        ("", "__syncwarp(3u << (threadIdx.x & 30));", "mask"),
        ("template <class T> __device__ T shift = 1;", "o[0] = shift<int>;", "shift"),
        ("", "unsigned m = ~0u; if (n) m = 1; __syncwarp(m);", "mask"),
        ("", "o[0] = __ballot_sync(~0u, n);", "which threads"),
        ("", "o[0] = (size_t)o % 16;", "addresses are not numbers"),
        ("", "o[0] = lgamma(o[1]);", "no library counterpart"),
        ("", "o[0] = n ?: 2;", "not understood"),
        ("", "long double x = n;", "long double"),
        ("", "o = new double;", "allocates"),
        ("", "auto f = [n]() mutable { return n++; }; f();", "mutable"),
        ("", "auto f = [n = n + 1] { return n; }; o[0] = f();", "declar"),
        ("", "switch (n) { case 0: if (n) { case 1: o[0] = 1; } }", "nested"),
        ("", "switch (n) { case 0: { break; case 1: o[0] = 1; } }", "nested"),
        ("", "cooperative_groups::this_grid().sync();", "every block"),
        ("", "o[0] = " + "- " * 400 + "n;", "nested too deeply"),
    ],
)
def test_refusal_leaves_the_original_usable(before, body, reason):
    source = parse(kernel(body, before), "k")
    assert [parameter.name for parameter in source.parameters] == ["o", "n"]
    with pytest.raises(CannotRewrite, match=reason) as caught:
        source.lower()
    assert caught.value.line in (1, 3)
    assert caught.value.text == source.lines[caught.value.line - 1][:200]


@pytest.mark.parametrize(
    ("source", "reason", "line"),
    [
        (kernel("o[0] = 1"), "expected ';'", 3),
        (kernel("o[0] = SIZE;"), "undeclared identifier 'SIZE'", 3),
        (kernel("o[0] = f(n);", "__device__ int f(int n) { return m; }"), "'m'", 1),
        (kernel("real x = 1;", "typedef Missing real;"), "Missing", 1),
        (kernel("o[0] = expf(n);", "__device__ float expf(Missing x) { return 0; }"), "Missing", 1),
        (kernel("o[0] = abs(n);", "ANYWHERE int abs(int x) { return 0; }"), "ANYWHERE", 1),
        (kernel("half x = 1;", "typedef Missing half;"), "Missing", 1),
        (kernel("o[0] = n \u2013 1;"), "typographic dash", 3),
        (kernel("o[0] = tex1Dfetch<float>(n, 0);"), "textures", 3),
        (kernel("", "#error no"), "no", 1),
        ("__global__ void a() {}\nnamespace n { __global__ void b() {} }", "it has a, n::b", 0),
        ("template <class T> __global__ void k(T* a) {}", "k<float>", 0),
    ],
)
def test_error(source, reason, line):
    with pytest.raises(CannotRewrite, match=reason) as caught:
        parse(source, "k")
    assert caught.value.line == line


DOUBLING = "".join(f"#define M{i + 1} M{i} M{i}\n" for i in range(40))
CALLS = "".join(
    f"__device__ int f{i + 1}(int n) {{ return f{i}(n) + f{i}(n); }}" for i in range(25)
)
TREE = (
    "template <int N, long M> struct T { enum { v = T<N - 1, 2 * M>::v | T<N - "
    "1, 2 * M + 1>::v }; };"
    "template <long M> struct T<0, M> { enum { v = 1 }; };"
)
HUGE = {
    "long": (" " * 300_000, "characters"),
    "brackets": (kernel("o[0] = " + "(" * 99 + "n" + ")" * 99 + ";"), "brackets"),
    "unary": (kernel("o[0] = " + "!" * 100_000 + "n;"), "limit"),
    "macros": (kernel("M40", "#define M0 n++;\n" + DOUBLING), "limit"),
    "templates": (kernel("o[0] = T<40, 0>::v;", TREE), "limit"),
    "calls": (
        kernel("o[0] = f25(n);", "__device__ int f0(int n) { return n; }" + CALLS),
        "inlined",
    ),
}


@pytest.mark.parametrize("name", HUGE)
def test_what_is_too_large_is_refused_quickly(name, monkeypatch):
    monkeypatch.setattr("blasify.lift.frontends.cuda.limits.CLANG_SECONDS", 0.5)
    source, reason = HUGE[name]
    start = time.process_time()
    with pytest.raises(CannotRewrite, match=reason):
        parse(source, "k").lower()
    assert time.process_time() - start < 5


HOSTED = """\ufeff// \u00dcbung \u4e2d\u6587
#include <iostream>
#include \u201cmissing.h\u201d
#include <torch/extension.h>
using namespace cv;
using std::vector;
#define CHECK(call) do { if (call) { std::cerr << "}"; exit(1); } } while (0)
std::vector<float> data;
struct Scale {
    float by;
    void print() const { std::cout << by; }
    __device__ float operator()(float x) const { return x * by; }
};
std::ostream& operator<<(std::ostream& out, Scale s) { return out << s.by; }
float sum(std::vector<float>& v) { return std::accumulate(v.begin(), v.end(), 0.f); }
k<<<1, 2>>>(data, scale);
namespace outer { namespace {
extern "C" __global__ void k(float* data, Scale scale) {
    float sum = scale(data[threadIdx.x]);
    data[threadIdx.x] = sum;
}
} }
__global__ void broken() { nothing(); }
void k(torch::Tensor x) { outer::k<<<1, 2>>>(x.data_ptr<float>(), {2}); }
int main() {
#pragma unroll
    for (float* p;;) CHECK(cudaMalloc(&p, 8));
}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("k", &k); }
#endif
""".replace("\n", "\r\n")


def test_host_code_changes_nothing():
    data = np.array([1, 2], np.float32)
    run(HOSTED, 1, 2, data, np.float32(3))
    assert data.tolist() == [3, 6]
    assert parse(HOSTED, "outer::k").lower().body[-1].line == 20


@pytest.mark.parametrize("directive", ["#include", "# /**/ include", "#inc\\\nlude", "%:import"])
def test_an_include_is_read_however_it_is_spelled(directive, tmp_path):
    (tmp_path / "size.h").write_text("#define SIZE 1\n")
    run(kernel("o[0] = SIZE;", f'{directive} "{tmp_path / "size.h"}"'), 1, 1, out := np.zeros(1), 3)
    assert out[0] == 1


TEMPLATE = "template <class T = short, int N = 1> __global__ void k(T* a) { *a = N; }\n"
NAMED = [
    (TEMPLATE, "k", np.int16, 1),
    (TEMPLATE, "k<unsigned char, 4>", np.uint8, 4),
    (TEMPLATE + "template __global__ void k<float, 2>(float*);", "k", np.float32, 2),
    (TEMPLATE + "template __global__ void k(double*);", "k", np.float64, 1),
    ("namespace a::b { __global__ void k(int* a) { *a = 5; } }", "a::b::k", np.int32, 5),
    (
        "#define K(T) __global__ void k_##T(T* a) { *a = 6; }\nK(int)\nK(float)",
        "k_int",
        np.int32,
        6,
    ),
    ("__global__ void exp(int* a) { *a = exp(0.f); }", "exp", np.int32, 1),
    ("int k(int* a) { *a = 2; return 0; }", "k", np.int32, 2),
    ("static int f() { return 7; } void k(int a[restrict 1]) { *a = f(); }", "k", np.int32, 7),
]


@pytest.mark.parametrize(("source", "name", "dtype", "value"), NAMED)
def test_name(source, name, dtype, value):
    assert parse(source, name).parameters[0].points_at == dtype
    out = np.zeros(1, dtype)
    run(source, 1, 1, out, name=name)
    assert out[0] == value


@pytest.mark.parametrize("name", ["", "k; int x", "k<1>, j<2>", "k<(1)>", "k<1>\n#include <a>"])
def test_bad_name(name):
    with pytest.raises(ArgumentError, match="not the name"):
        parse(TEMPLATE, name)


def test_missing_libclang(monkeypatch):
    monkeypatch.setitem(sys.modules, "clang", None)
    with pytest.raises(MissingDependencyError, match=r"blasify\[rewrite\]"):
        syntax.bindings.__wrapped__()


def test_helpers_and_structs_leave_only_variables():
    before = "__device__ void add(float2* p, float2 v) { p->x += v.x; return; }"
    body = (
        "float2 v = {0, 1}; add(&v, v); sincosf(n, &v.x, &v.y); atomicAdd(o, n && v.x ? v.y : 0);"
    )
    statements = list(ir.walk(parse(kernel(body, before), "k").lower().body))
    assert {type(one) for one in statements} == {ir.Assign, ir.Atomic}
    assert not any(isinstance(x, ir.Array) for one in statements for x in ir.nodes(one))
    assert statements[-1].result is None and statements[-1].line == 3


def test_struct_parameter():
    source = "struct S { char c; double d[2]; }; __global__ void k(S s, const float4* p) {}"
    by_value, pointer = parse(source, "k").parameters
    fields = [(field.variable.name, field.offset_bytes) for field in by_value.fields]
    assert fields == [("s.c", 0), ("s.d[0]", 8), ("s.d[1]", 16)] and by_value.nbytes == 24
    assert (pointer.declared, pointer.points_at) == ("const float4 *", np.float32)


COMPILED = {name: (case.source, case.kernel) for name, case in SHARED.items()}
COMPILED |= {name: (kernel(body, before), "k") for name, (before, body, _) in MEANINGS.items()}
COMPILED |= {f"named_{index}": named[:2] for index, named in enumerate(NAMED)}
COMPILED["hosted"] = HOSTED, "k"


@pytest.fixture
def original():
    pytest.importorskip("cuda.bindings.nvrtc", reason="install blasify[compile]")
    from blasify.backends.cuda import original

    return original


@pytest.mark.parametrize("name", COMPILED)
def test_nvrtc_compiles_the_original(name, original):
    source = parse(*COMPILED[name])
    if "#include" in source.device_source:
        pathfinder = pytest.importorskip("cuda.pathfinder")
        if not pathfinder.find_nvidia_header_directory("cudart"):
            pytest.skip("CUDA's headers are not installed")
    code, lowered_name = original.cubin(source.device_source, source.entry, 90)
    assert code.startswith(b"\x7fELF") and lowered_name.encode() in code


def test_nvrtc_failure_has_its_log(original):
    with pytest.raises(CannotRewrite, match="nothing") as caught:
        original.cubin("\n__global__ void k() { nothing(); }", "k", 90)
    assert caught.value.line == 2
