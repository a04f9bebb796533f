"""Printed C++ files pass their own tests on a GPU, as built by the nvcc that is on the PATH.

`BLASIFY_CORPUS=1` adds every kernel of the corpus, which takes some seconds each, and
`BLASIFY_SANITIZE=1` runs each program under compute-sanitizer.
"""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

import blasify
from tests.kernels.interfaces import INTERFACES
from tests.kernels.printed import PRINTED
from tests.kernels.routines import ROUTINES
from tests.rewrite.test_corpus import ALL, OUTCOMES
from tests.rewrite.test_cuda import FORUM, printed

CORPUS = {name: case for name, case in ALL.items() if OUTCOMES[name] != "refused"}
CORPUS |= {name: case for name, (case, _) in ROUTINES.items()}


@pytest.fixture
def passes(cupy, tmp_path):
    if shutil.which("nvcc") is None:
        pytest.skip("nvcc is not on the PATH")

    def run(text, *options):
        (tmp_path / "file.cu").write_text(text)
        build = "nvcc -std=c++17 -arch=native --Werror=all-warnings file.cu -lcublas -lcufft"
        sanitizer = ["compute-sanitizer", "--error-exitcode=3"] * ("BLASIFY_SANITIZE" in os.environ)
        for command in ([*build.split(), *options], [*sanitizer, "./a.out"]):
            done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr

    return run


@pytest.mark.parametrize("name", [*PRINTED, *INTERFACES])
def test_each_path_of_the_printer(name, passes):
    passes(printed(name)[2], "-DBLASIFY_TEST")


@pytest.mark.parametrize("name", sorted(x.name for x in FORUM.glob("*_blasify.cu")))
def test_the_forums_files(name, passes):
    passes((FORUM / name).read_text(), "-DBLASIFY_TEST")


def test_threads_streams_devices_and_graphs(passes):
    files = [printed(name)[2] for name in ("every_other", "centred", "softmax")]
    passes("".join([*files, Path(__file__).with_name("streams.cu").read_text()]))


@pytest.mark.parametrize("name", CORPUS if "BLASIFY_CORPUS" in os.environ else [*CORPUS][::40])
def test_the_corpus(name, passes, rng):
    case = CORPUS[name]
    kernel = blasify.rewrite(case.source, case.kernel)
    passes(kernel.to_cuda(*case.make(rng), case.shared_bytes), "-DBLASIFY_TEST")
