"""`blasify rewrite` works out what it can, says what it chose, and asks for the rest."""

import numpy as np
import pytest

from blasify import commands
from tests.rewrite.test_rewrite import GATHER, GEMM

ROW_SUMS = """__global__ void f(const float *x, float *y, size_t n) {
    size_t i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < 1024) for (size_t j = 0; j < n; j++) y[i] += x[i * n + j];
}"""
ROWS = "__global__ void f(float *y, int n) { y[blockIdx.x * n + threadIdx.x] = 1; }"
LINE = "__global__ void f(const float *x, float *y, int n, int unused) {{ int i = blockIdx.x * blockDim.x + threadIdx.x; {} }}"
STRUCT = "struct Shape { float gain; int count; };\n__global__ void f(float *x, Shape shape) { if (threadIdx.x < shape.count) x[threadIdx.x] *= shape.gain; }"
TILED = """__global__ void f(const float *x, float *y, int n) {
    __shared__ float tile[32][33];
    int i = blockIdx.y * 32 + threadIdx.y, j = blockIdx.x * 32 + threadIdx.x;
    for (int k = 0; k < 32; k += 8) tile[threadIdx.y + k][threadIdx.x] = x[(i + k) * n + j];
    __syncthreads();
    i = blockIdx.x * 32 + threadIdx.y, j = blockIdx.y * 32 + threadIdx.x;
    for (int k = 0; k < 32; k += 8) y[(i + k) * n + j] = tile[threadIdx.x][threadIdx.y + k];
}"""
TREE = "{} s[threadIdx.x] = i < n ? x[i] : 0; __syncthreads(); for (int h = blockDim.x / 2; h; h /= 2) {{ if (threadIdx.x < h) s[threadIdx.x] += s[threadIdx.x + h]; __syncthreads(); }} if (!threadIdx.x) y[blockIdx.x] = s[0];"


@pytest.fixture
def command(tmp_path, capsys):
    """Gives the exit status, what was printed, and what was said."""

    def run(source, *arguments):
        path = tmp_path / "a kernel.cu"
        path.write_bytes(b"\xef\xbb\xbf// gr\xf6\xdfe\r\n" + source.replace("\n", "\r\n").encode())
        return commands.main(["rewrite", str(path), *arguments]), *capsys.readouterr()

    return run


def test_it_prints_the_module_and_explains(command, tmp_path):
    sizes = "n=32", "a=n*n", "b=n,n", "c=1024", "--grid", "(n+15)/16,2", "--block", "16,16"
    status, module, said = command(GEMM, *sizes)
    assert not status and "def gemm(a, b, c, beta, n)" in module and "Checked:" in said
    assert "Worked out" not in said
    assert command(GEMM, "--out", str(tmp_path / "kept.py"), *sizes[4:], *sizes[:4])[0] == 0
    assert (tmp_path / "kept.py").read_text() == module


@pytest.mark.parametrize(
    ("source", "arguments", "chosen"),
    [
        (GEMM, ["n=100"], "--block 16,16 --grid 7,7 a=10000 b=10000 c=10000"),
        (GEMM, ["n=100", "--block", "32,4", "c=20000"], "--grid 4,25 a=10000 b=10000"),
        (LINE.format("if (i < n) y[i] = x[2 * i + 1];"), ["n=1000001"], "--block 256 --grid 3907 x=2000002 y=1000001"),
        (LINE.format("for (; i < n; i += blockDim.x * gridDim.x) y[i] = x[i];"), ["n=1000"], "--block 256 --grid 4 x=1000 y=1000"),
        (LINE.format("if (i < n) y[i] = x[i];"), ["n=1000", "--grid", "2"], "--block 256 x=512 y=512"),
        (LINE.format("y[i] = x[i];"), ["y=1024"], "--block 256 --grid 4 x=1024"),
        (LINE.format(TREE.format("__shared__ float s[128];")), ["n=1000"], "--block 128 --grid 8 x=1000 y=8"),
        (LINE.format(TREE.format("extern __shared__ float s[];")), ["n=1000"], "--block 256 --grid 4 x=1000 y=4 --shared-mem 1024"),
        (LINE.format("i = (blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x; if (i < n) y[i] = 1;"), ["n=5000000"], "--block 256 --grid 19532 x=0 y=5000000"),
        (LINE.format("i = cooperative_groups::this_grid().thread_rank(); if (i < n) y[i] = x[i];"), ["n=1000"], "--block 256 --grid 4 x=1000 y=1000"),
        (TILED, ["n=128", "y=n*n"], "--block 32,8 --grid 4,4 x=16384"),
        (STRUCT, ["shape.count=50"], "--block 50 --grid 1 x=50"),
        (STRUCT, ["shape=2,50", "--block", "64"], "--grid 1 x=50"),
        ("void f(float *y, int n, int m) { for (int i = 0; i < m; i++) y[i] = n; }", ["m=2*n", "n=4"], "y=8"),
    ],
)  # fmt: skip
def test_it_says_what_it_chose(source, arguments, chosen, command):
    status, _, said = command(source, *arguments)
    assert (status, said.splitlines()[0]) == (0, f"Worked out from the kernel: {chosen}")


def test_the_module_covers_the_guards_and_takes_longer_arrays(command):
    exec(command(LINE.format("if (i < n) y[i] = 2 * x[i];"), "n=1000")[1], module := {})
    x, y = np.ones(1000, np.float32), np.zeros(1024, np.float32)
    module["f"](x, y, 1000, 77)
    assert y.tolist() == [2] * 1000 + [0] * 24
    with pytest.raises(ValueError, match="only for the sizes"):
        module["f"](x[1:], y, 1000, 77)


def test_includes_and_macros(command, tmp_path):
    (tmp_path / "include").mkdir()
    (header := tmp_path / "include" / "gain.h").write_text(
        "#ifndef OFF\n#define GAIN (2 * HALF)\n#endif"
    )
    source, options = (
        "#include <gain.h>\n" + LINE.format("if (i < n) y[i] = GAIN;"),
        ("-DOFF", "-D", "HALF=21", "-UOFF"),
    )
    assert "42" in command(source, *options, "-I", str(header.parent), "n=4")[1]
    assert "gain.h" in command(source, *options, "n=4")[2]
    for out in (header, tmp_path / "include" / ".." / "a kernel.cu"):
        status, _, said = command(source, *options, f"-I{header.parent}", "n=4", "--out", str(out))
        assert status == 2 and "would replace it" in said and "GAIN" in out.read_text("latin-1")


def test_a_rewrite_that_writes_nothing_says_so(command):
    status, module, said = command(LINE.format("if (i < n) y[i] = x[i];"), "n=0")
    assert status == 0 and "writes nothing" in module and "writes nothing" in said


@pytest.mark.parametrize("n", [64, 40_000])
def test_the_library_calls_are_shown_at_any_size_with_no_gpu(n, command):
    status, _, said = command(
        GEMM.replace(" + beta * c[i * n + j]", ""), f"n={n}", "--device", "cpu"
    )
    assert status == 0 and f"cuBLAS Gemm NN float32 m={n} n={n} k={n}" in said


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        (GEMM, [], "give n=..."),
        (GEMM, ["m=3"], "no parameter 'm'"),
        (GEMM, ["n", "3"], "write n=VALUE"),
        (GEMM, ["n=open(1)"], "cannot be worked out"),
        (GEMM, ["n=1,500"], "n=1,500 has a comma"),
        (GEMM, ["n=3", "a=1,000"], "a=1,000 has a comma"),
        (GEMM, ["n=2.5"], "n is int32, which cannot be 2.5"),
        (GEMM, ["n=99999999999"], "n is int32"),
        (GEMM, ["n=3", "a=99999999999999999"], "there is no room"),
        (GEMM, ["n=3", "--shared-mem", "1,2"], "has a comma"),
        (GEMM, ["n=3", "--grid", "1.5"], "grid is"),
        (GEMM, ["n=3", "a=8", "b=9", "c=9", "--block", "3,3"], "out of bounds"),
        (STRUCT, ["x=64", "--block", "64"], "give shape.count=..."),
        (STRUCT, ["shape=2"], "one number for each of shape.gain, shape.count"),
        (LINE.format("y[i] = x[i];"), [], "give --grid, or the length"),
        (
            LINE.format(
                "for (int j = threadIdx.x; j < n; j += blockDim.x) y[(int)blockIdx.x * n + j] = 1;"
            ),
            ["n=768"],
            "give --grid",
        ),
        (ROWS, ["n=256"], "give --grid"),
        (LINE.format("if (i < n) y[0] = x[i];"), ["n=64"], "give its --grid and --block"),
        (
            LINE.format("if (i < n) y[i] = x[i * 100000000L];"),
            ["n=256", "--device", "cpu"],
            "even in one block",
        ),
        (ROWS, ["n=4096"], "give --block"),
        (GATHER, ["--block", "4"], "depends on the contents"),
        (GEMM + GATHER, [], "gemm, pick; choose with --kernel"),
        ("__global__ void f(float *y) { y[0] = 1 }", ["y=1"], "a kernel.cu, line 2: expected ';'"),
    ],
)
def test_it_says_what_is_wrong(source, arguments, message, command):
    status, module, said = command(source, *arguments)
    assert (status, module) == (2, "") and message in said


def test_a_shape_may_begin_with_one(command):
    status, _, said = command(LINE.format("y[i] = x[i];"), "y=1,512")
    assert not status and "--grid 2 x=512" in said
