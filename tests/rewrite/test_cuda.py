"""`to_cuda`, with no GPU: its text, what it does on a toolkit of plain loops, and what nvcc says.

`python -m tests.rewrite.test_cuda` prints the files of examples/forum again.
"""

import copy
import ctypes
import os
import re
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import blasify
from blasify import commands
from blasify.commands import rewrite as command
from blasify.lift.lowered import Report
from blasify.lift.printers.cuda.syntax import comment
from blasify.lift.printers.explanation import Times
from tests.kernels.interfaces import INTERFACES
from tests.kernels.printed import PRINTED
from tests.rewrite import other_sizes
from tests.rewrite.support import assert_buffers, launched
from tests.support import toolkit

FORUM = Path(__file__).parents[2] / "examples" / "forum"
FORUM_COMMANDS = re.findall("^blasify (.*)", (FORUM / "README.md").read_text(), re.M)
OK, PRECONDITION, TOO_LARGE, NO_MEMORY = range(4)
COPY = "__global__ void f(const float *x, float *y, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) y[i] = 2 * x[i]; }"


@cache
def printed(name, route=None):
    """The kernel, its launch, and its file."""
    if name in INTERFACES:
        source, *call = INTERFACES[name]
        kernel = blasify.rewrite(source)
    else:
        case = PRINTED[name][0]
        kernel, call = blasify.rewrite(case.source, name), case.make(np.random.default_rng(0))
    return kernel, call, kernel.to_cuda(*call, route=route)


def before_test(text):
    return text.partition("#ifdef BLASIFY_TEST")[0]


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    folder = tmp_path_factory.mktemp("printed")
    return cache(lambda text: ctypes.CDLL(toolkit.on_host(text, folder)))


def run(library, name, args, *last):
    """Gives the status, and the arguments after a call on copies of them."""
    args = [np.int32(x) if type(x) is int else x for x in copy.deepcopy(args)]
    return toolkit.call(library, name, *args, None, *last), args


def counter(library, name):
    return ctypes.c_int.in_dll(library, name).value


class Dim3(ctypes.Structure):
    _fields_ = tuple((x, ctypes.c_uint) for x in "xyz")


def assert_same(library, kernel, call):
    grid, block, args = call[:3]
    has_grid = hasattr(library, name := f"{kernel.name}_blasify_grid")
    last = [Dim3(*(*np.atleast_1d(grid), 1, 1)[:3])] * has_grid
    status, got = run(library, name if has_grid else name.removesuffix("_grid"), args, *last)
    assert status == OK
    wanted = launched(kernel, grid, block, args)
    changed = {n: x for n, x in enumerate(wanted) if not np.array_equal(x, args[n])}
    assert_buffers(got, args, changed)
    assert counter(library, "live_allocations") == 0


@pytest.mark.parametrize("name", PRINTED)
def test_it_does_what_the_runner_does(name, load):
    kernel, call, text = printed(name)
    assert [word for word in PRINTED[name][1] if word not in before_test(text)] == []
    assert_same(load(text), kernel, call)


@pytest.mark.parametrize("name", ["gemm", "batched", "bytes", "centred", "column_moments"])
def test_it_serves_other_sizes(name, load, rng):
    kernel, call, text = printed(name)
    sizes = [n for n, x in enumerate(call[2]) if isinstance(x, np.int32)]
    for values in ([7, 5, 3], [1, 1, 1], [0, 4, 2], [3, 2, 0]):
        other = other_sizes.resized(kernel, (*call, 0), dict(zip(sizes, values, strict=False)), rng)
        if other and (0 not in values or name == "gemm"):
            assert_same(load(text), kernel, other)
        assert other or 0 in values


def test_each_route_gives_the_same(load):
    kernel, call, text = printed("batched", "fused")
    assert "cublas" not in text
    assert_same(load(text), kernel, call)
    with pytest.raises(ValueError, match="route is 'blas'; give None, 'cublas' or"):
        kernel.to_cuda(*call, route="blas")


def test_a_plain_gemm_is_short_and_has_the_users_names():
    text = before_test(printed("gemm")[2])
    assert len(text.splitlines()) < 60 and "__global__" not in text
    call = "cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, n, m, k, &alpha, b, n, a, k, &beta, c, n)"
    assert call in " ".join(text.split())
    assert "c[35 * i + j] = sum(a[13 * i + k_2] * b[j + 35 * k_2] for k_2 < 13)" in text


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({3: -1}, PRECONDITION),
        ({3: 1 << 20, 4: 1 << 20}, PRECONDITION),  # the kernel's own indices would overflow
        ({6: 5}, PRECONDITION),  # rows that overlap
        ({7: 5}, PRECONDITION),  # a race
        ({1: 2}, PRECONDITION),  # b is c
    ],
)
def test_an_error_comes_before_any_write(changes, error, load):
    _, (_, _, args), text = printed("scaled")
    given = [args[2] if n == 1 and n in changes else changes.get(n, x) for n, x in enumerate(args)]
    status, after = run(load(text), "scaled_blasify", given)
    assert status == error
    assert_buffers(after, given, {})


def test_sizes_past_64_bits_or_past_cublas_are_too_large(load):
    source = PRINTED["gemm"][0].source.replace("int m, int n, int k", "long m, long n, long k")
    source = source.replace("int i = ", "long i = ").replace("int l", "long l")
    grid, block, args = printed("gemm")[1]
    library = load(blasify.rewrite(source).to_cuda(grid, block, args))
    far = [ctypes.c_void_p(n << 44) for n in (1, 2, 3)]
    for sizes in ((1 << 32, 1 << 32, 1), (1, 1, 1 << 31)):
        assert toolkit.call(library, "gemm_blasify", *far, *map(np.int64, sizes), None) == TOO_LARGE


def test_no_memory_comes_before_any_write(load):
    _, (_, _, args), text = printed("every_other")
    limit = ctypes.c_longlong.in_dll(load(text), "memory_limit")
    before, limit.value = limit.value, 100
    status, after = run(load(text), "every_other_blasify", args)
    limit.value = before
    assert status == NO_MEMORY
    assert_buffers(after, args, {})


def test_handles_and_plans_are_kept_within_a_bound(load):
    (_, _, args), text = printed("gemm")[1:]
    for _ in range(5):
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(run, load(text), "gemm_blasify", args).result()[0] == OK
    assert counter(load(text), "handles_made") <= 3  # a thread may be slow to end
    (_, _, args), text = printed("centred")[1:]
    library, x = load(text), np.zeros(200, np.complex64)
    before = counter(library, "plans_made")
    for n in [*[101] * 3, *range(41, 81, 2)]:
        assert run(library, "centred_blasify", [x, x.real.copy(), 1, n])[0] == OK
    assert counter(library, "plans_made") - before == 21
    assert counter(library, "live_plans") == 16


def test_a_grid_that_sets_an_extent_is_not_guessed(load):
    kernel, (_, block, (x, w, y, n, m)), text = printed("rows_by_grid")
    assert "rows_by_grid_blasify_grid" in text.partition("#include")[0]
    assert run(load(text), "rows_by_grid_blasify", [x, w, y, n, m])[0] == OK
    assert run(load(text), "rows_by_grid_blasify", [x, w, y, n, m - 1])[0] == PRECONDITION
    assert_same(load(text), kernel, ((2, 5), block, [x, w, y, n - 1, m - 1]))


def test_a_time_loop_tests_all_its_steps_and_passes_first(load):
    source = """void f(float *a, float *b, const float *c, int n, int steps) {
        const float gain = c[0];
        for (int t = 0; t < steps; t++) {
            for (int i = 1; i < n; i++) b[i] = gain * a[i] + a[i - 1];
            for (int i = 0; i < n; i++) a[i] = 0.5f * b[n - 1 - i];
        }
    }"""
    kernel, (a, b, c) = blasify.rewrite(source), np.ones((3, 20), np.float32)
    args = [a.copy(), b.copy(), c.copy(), 20, 70]
    text = kernel.to_cuda(1, 1, args)
    assert "pass_2" in text
    assert_same(load(text), kernel, (1, 1, [*args[:3], 17, 5]))
    status, after = run(load(text), "f_blasify", given := [a, b, a, 20, 70])
    assert status == PRECONDITION
    assert_buffers(after, given, {})


def test_a_rewrite_for_one_size_says_so_and_refuses_others(load):
    source = "__global__ void f(const float *x, float *y, int n) { float s = 1; for (int k = 0; k < n; k++) s = sinf(s) + x[threadIdx.x]; y[threadIdx.x] = s; }"
    args = [np.ones(32, np.float32), np.ones(32, np.float32), 3]
    text = blasify.rewrite(source).to_cuda(1, 32, args)
    assert "for one size only" in text.replace("\n//", "")
    assert [run(load(text), "f_blasify", [*args[:2], n])[0] for n in (3, 4)] == [OK, PRECONDITION]


@pytest.mark.parametrize("name", ["structs", "variables", "accessor", "returned", "stepped"])
def test_its_own_test_passes(name, tmp_path):
    program = toolkit.on_host(printed(name)[2], tmp_path, "-DBLASIFY_TEST")
    said = subprocess.run([program], capture_output=True, text=True, check=True).stdout
    assert len(re.findall(r": the same\. The original takes", said)) == 2


@pytest.mark.parametrize(
    ("old", "new"), [("alpha = 1.0f", "alpha = 1.001f"), ("n, m, k, &", "n, m - (m != 21), k, &")]
)
def test_its_own_test_fails_on_a_difference_at_either_size(old, new, tmp_path):
    text = printed("gemm")[2]
    assert old in text
    program = toolkit.on_host(text.replace(old, new), tmp_path, "-DBLASIFY_TEST")
    done = subprocess.run([program], capture_output=True, text=True)
    assert done.returncode == 1 and "DIFFERS" in done.stdout


def test_nvcc_has_no_warning_and_files_link_into_one_program(tmp_path):
    """Between them they hold every part of `support/`, and names that are the file's own."""
    names = "backward", "long_filter", "turned", "running", "whole_numbers", "variables", "structs"
    (tmp_path / "one.cu").write_text("".join(printed(name)[2] for name in names))
    (tmp_path / "two.cu").write_text(printed("original")[2])
    toolkit.nvcc(tmp_path, "-c", "one.cu")
    toolkit.nvcc(tmp_path, "-DBLASIFY_TEST", "two.cu", "one.o")
    assert (tmp_path / "a.out").exists()


@pytest.mark.parametrize(
    "text", ["a \\", "a ??/", "a\n#error", "*/ /*", "\u2028é\r", "x" * 94 + "\\y"]
)
def test_text_stays_in_its_comment(text):
    for line in comment(text):
        assert re.fullmatch(r"// [ -~]*[^\\]", line) and not re.search(r"\?\?|\*/|/\*", line)


def test_a_packed_struct_is_refused():
    source = "struct __attribute__((packed)) P { char c; float x; };\n__global__ void f(float *y, P p) { y[threadIdx.x] = p.x; }"
    args = np.ones(32, np.float32), np.zeros((), "i1,f4")[()]
    with pytest.raises(blasify.CannotRewrite, match="packed"):
        blasify.rewrite(source).to_cuda(1, 32, args)


def test_a_numba_kernel_takes_its_shapes_as_parameters(load):
    cuda = pytest.importorskip("numba.cuda")

    @cuda.jit
    def product(a, b, c):
        i, j = cuda.grid(2)
        if i < c.shape[0] and j < c.shape[1]:
            total = 0.0
            for k in range(a.shape[1]):
                total += a[i, k] * b[k, j]
            c[i, j] = total

    a, b, c = np.arange(12.0).reshape(3, 4), np.arange(20.0).reshape(4, 5), np.zeros((3, 5))
    text = blasify.rewrite(product).to_cuda((1, 1), (8, 8), (a, b, c))
    assert "cublasDgemm" in text and "#error" in text
    flat = [x for array in (a, b, c) for x in (array, *map(np.int64, array.shape))]
    status, after = run(load(text), "product_blasify", flat)
    assert status == OK and (after[6] == a @ b).all()


def test_pythons_own_divisions(load):
    cuda = pytest.importorskip("numba.cuda")

    @cuda.jit
    def divided(x, y, whole, real):
        i = cuda.grid(1)
        if i < x.shape[0]:
            whole[i] = x[i] // y[i] + 100 * (x[i] % y[i])
            real[i] = (0.5 * x[i]) // (0.75 * y[i]) + (0.5 * x[i]) % (0.75 * y[i])

    x, y = np.arange(-20, 20), np.resize([3, -4, 7], 40)
    args = x, y, np.zeros(40, np.int64), np.zeros(40)
    text = blasify.rewrite(divided).to_cuda(2, 32, args)
    status, after = run(load(text), "divided_blasify", [z for a in args for z in (a, np.int64(40))])
    assert status == OK and (after[4] == x // y + 100 * (x % y)).all()
    assert (after[6] == sum(np.divmod(0.5 * x, 0.75 * y))).all()


def test_the_command_chooses_the_language_and_says_first_that_nothing_is_gained(tmp_path, capsys):
    (path := tmp_path / "f.cu").write_text(COPY)
    words = ["rewrite", str(path), "n=1000", "--device", "cpu"]
    assert commands.main([*words, "--emit", "cuda"]) == 0
    text, said = capsys.readouterr()
    assert "nothing to gain" in said.splitlines()[0] and text.startswith("// The original makes")
    assert commands.main([*words, "--out", str(tmp_path / "kept.cu")]) == 0
    assert (tmp_path / "kept.cu").read_text() == text
    x, y = np.ones((2, 1000), np.float32)
    assert blasify.rewrite(path).to_cuda(4, 256, (x.copy(), y.copy(), 1000)) == text
    for wrong in (["--emit", "cuda", "--out", "x.py"], ["--route", "fused"], ["--out", str(path)]):
        assert commands.main([*words, *wrong]) == 2
    assert path.read_text() == COPY


@pytest.mark.parametrize(
    ("original", "calls_a_library", "words"),
    [(0.9, True, "is faster"), (1.2, False, "may be faster"), (1.2, True, ""), (2, False, "")],
)
def test_the_command_warns_where_the_original_is_faster(original, calls_a_library, words):
    said = command._warnings(Report("", "", Times(original, 1, 0.5, "")), calls_a_library)
    assert [words in x for x in said] == [True] * bool(words)


@pytest.mark.parametrize("line", FORUM_COMMANDS)
def test_the_forums_files_are_as_the_command_prints_them(line, tmp_path, monkeypatch):
    words = shlex.split(line)
    shutil.copy(FORUM / words[1], tmp_path)
    monkeypatch.chdir(tmp_path)
    assert commands.main(words) == 0
    assert (tmp_path / words[-1]).read_text() == (FORUM / words[-1]).read_text()


if __name__ == "__main__":
    os.chdir(FORUM)
    for line in FORUM_COMMANDS:
        commands.main(shlex.split(line))
