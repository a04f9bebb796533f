"""What only plain functions have: results, and arrays whose sizes are arguments."""

import sys

import numpy as np
import pytest

import blasify
from blasify.commands import main
from blasify.lift.calls.scheduling import rewrite_for
from blasify.lift.check import checking
from blasify.lift.frontends import cuda
from blasify.lift.symbolic import terms
from tests.rewrite.support import kept, launched

RESULTS = {
    "sum": (
        "float f(const float *x, int n) { float s = 0; while (n--) s += *x++; return s / 2; }",
        lambda x: x.sum() / 2,
    ),
    "wider": (
        """double f(const float *x, int n) {
            double result = 0;
            for (int i = 0; i < n; i++) result += x[i] * x[i];
            return sqrt(result);
        }""",
        lambda x: np.sqrt((x * x).sum(dtype=np.float64)),
    ),
    "count": (
        """int f(const float *result, int n) {
            int count = 0;
            for (int i = 0; i < n; i++) if (result[i] > 0) count++;
            return count;
        }""",
        lambda x: np.int32((x > 0).sum()),
    ),
    "early": (
        """float f(const float *x, int n) {
            if (n < 1) return -1;
            float top = x[0];
            for (int i = 1; i < n; i++) top = fmaxf(top, x[i]);
            return top;
        }""",
        np.max,
    ),
}
# Each leaves y[i][j] = 2 * x[j][i], where x has m rows of n.
SIZED = {
    "both": """void f(int m, int n, const float x[m][n], float y[restrict static n][m]) {
        for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) y[i][j] = 2 * x[j][i];
    }""",
    "pointers": """void f(int m, int n, const float (*restrict x)[n], float y[][m]) {
        for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) (*(y + i))[j] = 2 * x[j][i];
    }""",
    "flat": """void f(int m, int n, const float x[m * n], float y[n * m]) {
        for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) y[i * m + j] = 2 * x[j * n + i];
    }""",
    "cast": """void f(int m, int n, const float *x, void *out) {
        const float (*from)[n] = (const float (*)[n])x;
        float (*y)[m] = out;
        for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) y[i][j] = 2 * from[j][i];
    }""",
    "three axes": """void f(int m, int n, const float x[m][1][n], float y[1][n][m]) {
        for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) y[0][i][j] = 2 * x[j][0][i];
    }""",
    "helper": """static float twice(int, const float[*][*], int, int);
    static float twice(int n, const float x[][n], int i, int j) { return 2 * x[j][i]; }
    void f(int m, int n, const float x[m][n], float y[n][m]) {
        for (int i = 0; i < n; i++) {
            float *row = y[i];
            for (int j = 0; j < m; j++) row[j] = twice(n, x, i, j);
        }
    }""",
    "size changes": """void f(int m, int n, const float x[m][n], float y[n][m]) {
        while (n-- > 0) for (int j = 0; j < m; j++) y[n][j] = 2 * x[j][n];
    }""",
}
LOCAL = {
    "local": """void f(int m, int n, const float *x, float *y) {
        const int count = m * n;
        double unused[3], whole[count];
        float rows[m][n];
        for (int k = 0; k < count; k++) whole[k] = x[k];
        for (int j = 0; j < m; j++) for (int i = 0; i < n; i++) rows[j][i] = 2 * whole[j * n + i];
        for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) y[i * m + j] = rows[j][i];
    }""",
    "local to a loop": """static float last(const float *x, int n) { return x[n]; }
    void f(int m, int n, const float x[m][n], float y[n][m]) {
        for (int i = 0; i < n; i++) {
            float column[m];
            for (int j = 0; j < m; j++) column[j] = x[j][i];
            for (int j = 0; j < m; j++) y[i][j] = 2 * last(column, j);
        }
    }""",
}


def floats(*shape):
    return np.random.default_rng(shape).integers(-9, 9, shape).astype(np.float32)


@pytest.mark.parametrize("name", RESULTS)
def test_a_function_gives_its_result(name):
    source, expect = RESULTS[name]
    kernel = blasify.rewrite(source)
    function = kept(kernel, 1, 1, (floats(100), 100))
    inputs = [floats(100), floats(100) + 1, floats(77)]
    results = [kernel(1, 1, (x, x.size)) for x in inputs]
    for x, got in zip(inputs, results, strict=True):
        assert got == function(x, x.size) == expect(x) and got.dtype == expect(x).dtype


def test_a_result_beside_stores_and_one_that_is_always_zero():
    source = """float f(float *x, int n) {
        float s = 0;
        for (int i = 0; i < n; i++) s += x[i];
        for (int i = 0; i < n; i++) x[i] -= s;
        return s;
    }
    int g(float *x, int n) { x[n] = 0; return 0; }"""
    x = floats(70)
    assert blasify.rewrite(source, "f")[1, 1](x, 70) == floats(70).sum()
    assert (x == floats(70) - floats(70).sum()).all()
    assert blasify.rewrite(source, "g")(1, 1, (x, 3)) is None


def test_the_fallback_gives_the_result_too():
    source = "float f(const float *x, const int *at) { return x[at[at[0]]]; }"
    x, at = floats(4), np.array([1, 3], np.int32)
    assert blasify.rewrite(source, fallback=True)(1, 1, (x, at)) == x[3]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux takes addresses on the CPU")
def test_a_result_from_an_address_and_from_numbers_alone():
    x = floats(80)
    assert blasify.rewrite(RESULTS["sum"][0])(1, 1, (x.ctypes.data, 80)) == x.sum() / 2
    kernel = blasify.rewrite("double f(double a, int n) { return a * n; }")
    assert kernel(1, 1, (1.5, 3)) == kept(kernel, 1, 1, (1.0, 2))(1.5, 3) == 4.5


def test_only_a_number_is_given_back():
    with pytest.raises(blasify.CannotRewrite, match=r"returns float \*.*pointer parameter"):
        blasify.rewrite("float *f(float *x) { return x + 1; }")


def test_the_command_asks_for_no_result(tmp_path, capsys):
    (path := tmp_path / "f.c").write_text(RESULTS["sum"][0])
    assert main(["rewrite", str(path), "n=80", "--device", "cpu"]) == 0
    exec(capsys.readouterr().out, names := {})
    assert names["f"](floats(90), 90) == floats(90).sum() / 2


@pytest.mark.parametrize("name", SIZED | LOCAL)
def test_arrays_sized_by_arguments(name, library):
    kernel, args = (
        blasify.rewrite((SIZED | LOCAL)[name], "f"),
        (70, 80, floats(70, 80), floats(80, 70)),
    )
    assert (launched(kernel, 1, 1, args, library=library)[3] == 2 * args[2].T).all()
    x, y = floats(9, 5), floats(5, 9)
    kept(kernel, 1, 1, args)(9, 5, x, y)
    assert (y == 2 * x.T).all()


def test_a_gpu_is_not_asked_to_run_a_local_one():
    lowered = blasify.rewrite(LOCAL["local"]).only
    launch = lowered.read(1, 1, (3, 2, floats(6), floats(6)), 0).launch
    with terms.scope():
        assert not checking.suits_gpu(rewrite_for(lowered.kernel, launch), lowered.original, 0)


@pytest.mark.parametrize(
    "body", ["*(float *)(1 + x) = 0;", "(x++)[0][0] = 0;", "x[0][0] = sizeof(*x);", "x -= 1;"]
)
def test_other_uses_of_their_rows_are_refused(body):
    with pytest.raises(blasify.CannotRewrite):
        blasify.rewrite(f"void f(int n, float x[][n]) {{ {body} }}")(1, 1, (3, floats(9)))


@pytest.mark.parametrize("source", [*SIZED.values(), RESULTS["wider"][0]], ids=[*SIZED, "result"])
def test_nvrtc_compiles_the_original(source):
    pytest.importorskip("cuda.bindings.nvrtc", reason="install blasify[compile]")
    from blasify.backends.cuda import original

    parsed = cuda.parse(source, "f")
    assert original.cubin(parsed.device_source, parsed.entry, 90)[0].startswith(b"\x7fELF")


# The bodies of f(n, x, y), and what each leaves in 8 rows of n.
BYTES = {
    "memcpy(y + 1, x, 7 * n * sizeof **x);": lambda x, y: np.vstack([y[:1], x[:7]]),
    "memcpy(y[7], &x[2][0], sizeof(y[0][0]) * n);": lambda x, y: np.vstack([y[:7], x[2:3]]),
    "memset(y, 0, 8 * n * sizeof(float)); y[0][0] += 0;": lambda x, y: 0 * y,
    "memset(y, 255, 32 * n);": lambda x, y: np.full(y.shape, -1, np.int32).view(np.float32),
    """float row[2][3]; memset(row, 0, sizeof row); memcpy(row[1], x, 8);
    for (int i = 0; i < 8 * n; i++) (*y)[i] = row[1][1] + row[1][2];""": lambda x, y: (
        0 * y + x[0, 1]
    ),
}


@pytest.mark.parametrize("body", BYTES)
def test_memcpy_and_memset(body, library):
    source = f"#include <string.h>\nvoid f(int n, const float x[][n], float y[][n]) {{ {body} }}"
    args = 70, floats(8, 70), floats(8, 70) + 20
    got = launched(blasify.rewrite(source), 1, 1, args, library=library)[2]
    assert got.tobytes() == BYTES[body](*args[1:]).tobytes()


def test_bytes_that_are_left_over_are_copied_too():
    source = "__global__ void k(const int *x, int *y, int n) { memcpy(y, x, n); }"
    x, y = np.full(3, -1, np.int32), np.zeros(3, np.int32)
    blasify.rewrite(source, fallback=True)(1, 1, (x, y, 6))
    assert y.tobytes() == b"\xff" * 6 + b"\0" * 6


def test_a_copy_between_types_keeps_the_bits():
    x, y = np.arange(1 << 30, (1 << 30) + 3, dtype=np.int32), np.zeros(3, np.float32)
    blasify.rewrite("void f(const int *x, float *y) { memcpy(y, x, 8); }")(1, 1, (x, y))
    np.testing.assert_array_equal(y.view(np.int32), [*x[:2], 0])
    with pytest.raises(blasify.CannotRewrite, match="memcpy is understood only"):
        blasify.rewrite("void f(const int *x, float *y) { memcpy((void *)y, x, 4); }")
