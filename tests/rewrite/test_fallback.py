"""With fallback=True a kernel runs unless it is certain to do harm, whatever the parser makes of it."""

import os
import shutil
import signal
import threading

import numpy as np
import pytest

import blasify
from blasify import arrays
from blasify.lift.lowered import ANALYSING
from tests.rewrite.support import launched
from tests.rewrite.test_rewrite import line_kernel
from tests.support import places

INSIDE = "__device__ bool inside(int i, int n) { return i >= 0 && i < n; }\n"


@pytest.mark.parametrize(
    "guard",
    [
        "inside(i, n) && inside(j, m)", "!(!inside(i, n) || !inside(j, m))", "inside(i, n) ? inside(j, m) : false",
        "inside(i, n) + inside(j, m) == 2", "inside(i, n) == inside(j, m) && inside(i, n)", "(i < 9 ? inside(i, n) : inside(i, n - 1) || i == n - 1) && j < m",
    ],
)  # fmt: skip
def test_a_guard_in_a_helper_is_understood(guard):
    source = f"{INSIDE}__global__ void k(float *x, int n, int m) {{ int i = threadIdx.y, j = threadIdx.x; if ({guard}) x[i * m + j] *= 2; }}"
    after = launched(blasify.rewrite(source), 1, (32, 32), [np.ones(600, np.float32), 20, 30])
    assert (after[0] == 2).all()


def test_a_hazard_behind_a_guard_that_is_not_understood_is_not_certain(library):
    kernel = line_kernel("if (i * i < n) y[i] = 1;", "float *y, int n", fallback=True)
    assert launched(kernel, 1, 32, [np.zeros(4, np.float32), 16], 0, library)[0].tolist() == [1] * 4


def test_a_read_past_a_slice_and_inside_its_allocation_runs(library):
    kernel = line_kernel("y[i] = x[i - 1] + x[i + 1];", "const float *x, float *y", fallback=True)
    place = places.Host(library) if library == "numpy" else places.Gpu(library)
    whole, y = place.put(np.arange(10, dtype=np.float32)), place.put(np.zeros(8, np.float32))
    kernel(1, 8, (whole[1:9], y))
    assert arrays.to_host(y).tolist() == list(range(2, 18, 2))
    if library == "numpy":
        with pytest.raises(blasify.CannotRewrite, match="out of bounds"):
            kernel(1, 8, (whole.copy()[:9].copy()[1:], y))


@pytest.mark.parametrize("store", ["y[i + 1]", "y[i + (x[i] > 0)]"])
def test_a_store_past_a_slice_never_runs_on_the_cpu(store):
    kernel = line_kernel(f"{store} = x[i + 1];", "const float *x, float *y", fallback=True)
    x, y = np.ones(10, np.float32), np.zeros(10, np.float32)
    with pytest.raises(blasify.CannotRewrite, match="out of bounds"):
        kernel(1, 8, (x[:8], y[:8]))
    assert not y.any()


KERNEL = 'extern "C" __global__ void k(float *y, float g) {{ int i = threadIdx.x; {} }}'
# What RawKernel runs and the front end does not read or lower.
BEYOND = {
    "curand": "#include <curand_kernel.h>\n" + KERNEL.format("curandState s; curand_init(1, i, 0, &s); y[i] = g * curand_uniform(&s);"),
    "cub": "#include <cub/block/block_scan.cuh>\n" + KERNEL.format("typedef cub::BlockScan<float, 32> R; __shared__ R::TempStorage t; R(t).InclusiveSum(g * i, y[i]);"),
    "intrinsic": KERNEL.format("y[i] = g * __byte_perm(i, 7, 0x0040) + __dp4a(i, i, 1);"),
    "assembly": KERNEL.format('unsigned lane; asm("mov.u32 %0, %%laneid;" : "=r"(lane)); y[i] = g * lane;'),
    "groups": "#include <cooperative_groups.h>\n#include <cooperative_groups/scan.h>\nnamespace cg = cooperative_groups;\n" + KERNEL.format("y[i] = cg::inclusive_scan(cg::tiled_partition<32>(cg::this_thread_block()), g * i);"),
    "grid barrier": "#include <cooperative_groups.h>\n" + KERNEL.format("auto grid = cooperative_groups::this_grid(); y[i] = i; grid.sync(); float v = y[31 - i]; grid.sync(); y[i] = g * v;"),
    "cupy's complex": "#include <cupy/complex.cuh>\n" + KERNEL.format("y[i] = sinh(complex<float>(g, i)).real();"),
    "libcu++": "#include <cuda/std/array>\n" + KERNEL.format("cuda::std::array<float, 2> a{g, 1}; y[i] = a[i % 2];"),
    "too long": KERNEL.format("y[i] = g;") + " " * 300_000,
}  # fmt: skip


@pytest.mark.parametrize("name", BEYOND)
@pytest.mark.parametrize("library", ["cupy", "torch"], indirect=True)
def test_it_runs_what_raw_kernel_runs(name, library, cupy):
    raw = cupy.RawKernel(BEYOND[name], "k", enable_cooperative_groups=name == "grid barrier")
    raw((1,), (32,), (expected := cupy.zeros(32, np.float32), np.float32(0.5)))
    kernel = blasify.rewrite(BEYOND[name], "k", fallback=True)
    after = launched(kernel, 1, 32, [np.zeros(32, np.float32), 0.5], 0, library)
    assert after[0].tolist() == expected.tolist() and after[0].any()
    assert "the original runs" in kernel.explain(1, 32, (expected, 0.5))
    with pytest.raises(TypeError, match="for each"):
        kernel(1, 32, (expected,))


@pytest.mark.parametrize("name", BEYOND)
def test_on_the_cpu_those_say_that_they_need_a_gpu(name):
    kernel, y = blasify.rewrite(BEYOND[name], "k", fallback=True), np.zeros(32, np.float32)
    with pytest.raises(blasify.CannotRewrite, match="only on a GPU"):
        kernel(1, 32, (y, 0.5))
    assert not y.any()


def test_a_syntax_error_or_a_wrong_name_raises_at_once():
    for source, name in ((KERNEL.format("y[i] = 1"), "k"), (KERNEL.format(""), "j")):
        with pytest.raises(blasify.CannotRewrite):
            blasify.rewrite(source, name, fallback=True)


def test_textures_templates_and_structs_of_pointers(cupy):
    from cupy.cuda import runtime, texture

    x, y = cupy.arange(32, dtype=np.float32), cupy.zeros(32, np.float32)
    channel = texture.ChannelFormatDescriptor(32, 0, 0, 0, runtime.cudaChannelFormatKindFloat)
    resource = texture.ResourceDescriptor(
        runtime.cudaResourceTypeLinear, arr=x, chDesc=channel, sizeInBytes=x.nbytes
    )
    image = texture.TextureObject(
        resource, texture.TextureDescriptor(readMode=runtime.cudaReadModeElementType)
    )
    source = "template <int N> __global__ void k(float *y, cudaTextureObject_t t) { y[threadIdx.x] = N * tex1Dfetch<float>(t, threadIdx.x); }"
    blasify.rewrite(source, "k<3>", True)(1, 32, (y, image))
    assert y.tolist() == (3 * x).tolist()
    source = "struct P { float *y; long n; }; __global__ void k(P p, float *x) { p.y[threadIdx.x] = p.n * x[threadIdx.x]; }"
    blasify.rewrite(source, "k", True)(1, 32, (np.array([(y.data.ptr, 5)], "u8,i8"), x))
    assert y.tolist() == (5 * x).tolist()


def test_the_check_compiles_the_user_s_text_and_not_our_reading(cupy):
    """NVRTC defines this macro, and the front end does not know it."""
    source = (
        "#ifdef CUDA_IPC_HANDLE_SIZE\n#define V 1\n#else\n#define V 2\n#endif\n"
        + KERNEL.format("y[i] = V;")
    )
    with pytest.raises(blasify.CannotRewrite, match="gets 2 where the original gives 1"):
        blasify.rewrite(source)(1, 1, (cupy.zeros(1, np.float32), 0.5))
    assert (
        launched(
            blasify.rewrite(source, fallback=True), 1, 1, [np.zeros(1, np.float32), 0.5], 0, "cupy"
        )[0]
        == 1
    )


PROGRAM = (
    "#include <assert.h>\n#include <vector>\n"
    + KERNEL.format("assert(y[i] == 0); y[i] += g * V;")
    + "\nint main() { std::vector<int> v; }"
)


@pytest.mark.parametrize("has_nvcc", [True, False])
def test_a_whole_program_is_checked_by_nvcc_where_there_is_one(has_nvcc, cupy, monkeypatch):
    if not has_nvcc:
        monkeypatch.setattr(shutil, "which", lambda *name, **options: None)
    elif shutil.which("nvcc") is None:
        pytest.skip("nvcc is not installed")
    kernel, y = blasify.rewrite(PROGRAM, options=("-DV=4",)), cupy.zeros(32, np.float32)
    assert ("compiled by nvcc" if has_nvcc else "with stand-ins") in kernel.explain(1, 32, (y, 0.5))
    kernel(1, 32, (y, 0.5))
    assert y.tolist() == [2] * 32


@pytest.mark.skipif(shutil.which("nvcc") is None, reason="nvcc is not installed")
def test_nothing_of_the_user_s_reaches_nvcc_s_shell(tmp_path, own_cache):
    pytest.importorskip("cuda.bindings.nvrtc", reason="install blasify[compile]")
    from blasify.backends.cuda import original

    (folder := tmp_path / 'a "b" $HOME, c').mkdir()
    (folder / "v.h").write_text("#define V 4")
    code, name = original.ptx('#include "v.h"\n' + PROGRAM, "k", 90, [], [str(folder)])
    assert name == "k" and b".entry k" in code and b"blasify_entry" not in code


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_during_an_analysis_can_analyse():
    kernel, started = line_kernel("if (i < n) y[i] = 2 * x[i];"), threading.Event()

    def analyse(n):
        return launched(kernel, 1, 8, [np.ones(8, np.float32), np.zeros(8, np.float32), n])[1].sum()

    def busy():
        with ANALYSING:
            started.set()
            for n in range(4, 8):
                analyse(n)

    thread = threading.Thread(target=busy)
    thread.start()
    started.wait()
    if not (child := os.fork()):
        signal.alarm(60)
        try:
            os._exit(int(analyse(3)))
        finally:
            os._exit(1)
    thread.join()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 6


def test_a_block_that_the_original_cannot_take_is_rewritten_or_named(library):
    source = "__global__ void __launch_bounds__(32) f(float *y) {{ y[{}] = 1; }}"
    launch = 1, 64, [np.zeros(64, np.float32)], 0, library
    assert launched(blasify.rewrite(source.format("threadIdx.x")), *launch)[0].all()
    if library != "numpy":
        with pytest.raises(ValueError, match="takes at most 32 threads"):
            launched(blasify.rewrite(source.format("(int)y[0]"), fallback=True), *launch)


@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"])
@pytest.mark.parametrize("store", [b"y[0] = 7;", b'asm("mov.f32 %0, 7.0;" : "=f"(y[0]));'])
def test_the_original_is_the_file_as_it_was_read(mark, store, cupy, tmp_path):
    path, y = tmp_path / "k.cu", cupy.zeros(1, np.float32)
    path.write_bytes(mark + b"__global__ void f(float *y) { int idle; %s } // gr\xf6\xdfe" % store)
    kernel = blasify.rewrite(path, "f", fallback=True)
    path.write_text("__global__ void f(float *y) { y[0] = 8; }")
    kernel(1, 1, (y,))
    assert y[0] == 7 and "stand-ins" not in kernel.explain(1, 1, (y,))
