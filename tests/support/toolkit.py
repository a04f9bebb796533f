"""Builds printed C++ files: with nvcc, or with g++ and a toolkit of plain loops on the host.

The second checks a file's indexing and the arguments of its library calls where there is no GPU.
It is no GPU test.
"""

import ctypes
import hashlib
import importlib.util
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from blasify import disk

HERE = Path(__file__).parent


@cache
def wheels():
    """The folder of NVIDIA's wheels, if they have nvcc and the libraries' headers."""
    spec = importlib.util.find_spec("nvidia")
    folders = (Path(x) / "cu13" for x in (spec.submodule_search_locations if spec else ()))
    needed = "bin/nvcc", "include/cublas_v2.h", "include/cufft.h"
    return next((x for x in folders if all((x / name).exists() for name in needed)), None)


def _run(*command, cwd=None):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, cwd=cwd)
    assert done.returncode == 0, (done.stdout + done.stderr)[:4000]
    return done.stdout + done.stderr


def _require_wheels():
    if wheels() is None or not shutil.which("g++"):
        pytest.skip("it needs g++, and the extra `compile`")
    return wheels()


def nvcc(folder, *arguments):
    """Runs the wheels' nvcc, with every warning an error. Their libraries have long names."""
    root = _require_wheels()
    libraries = ["-Xlinker", "-l:libcublas.so.13,-l:libcufft.so.12", f"-L{root / 'lib'}"] * (
        "-c" not in arguments
    )
    strict = "-std=c++17", "--Werror=all-warnings", "-Xcompiler=-Wall,-Wextra,-Werror"
    return _run(root / "bin" / "nvcc", *strict, *arguments, *libraries, cwd=folder)


@cache
def _host_toolkit():
    """Gives the options that compile against it. It is built once, and kept."""
    root = _require_wheels()
    names = "host_toolkit.h", "host_toolkit.cpp"
    digest = hashlib.sha256(b"".join((HERE / x).read_bytes() for x in names) + os.fsencode(root))
    folder = disk.folder() / "toolkit" / digest.hexdigest()
    flags = "-std=c++17", "-w", "-fPIC", "-ffp-contract=off", f"-I{root / 'include'}"
    if not folder.exists():
        (partial := folder.with_suffix(f".{os.getpid()}")).mkdir(parents=True)
        shutil.copy(HERE / names[0], partial)
        _run("g++", *flags, "-x", "c++-header", partial / names[0])
        _run("g++", *flags, "-O1", "-c", HERE / names[1], "-o", partial / "toolkit.o")
        shutil.rmtree(partial) if folder.exists() else partial.rename(folder)
    return *flags, "-include", folder / names[0], folder / "toolkit.o"


def on_host(text, folder, *options):
    """Gives the path of a shared library, or with -DBLASIFY_TEST of a program."""
    path = folder / hashlib.sha256(repr((text, options)).encode()).hexdigest()[:16]
    path.with_suffix(".cpp").write_text(text)
    kind = options or ("-shared", "-Wl,-Bsymbolic", "-fno-gnu-unique")
    _run("g++", *_host_toolkit(), *kind, path.with_suffix(".cpp"), "-o", path)
    return path


def call(library, name, *args):
    """Calls a printed function on NumPy arrays and scalars, and then the default stream."""

    def passed(x):
        if isinstance(x, np.ndarray):
            return ctypes.c_void_p(x.ctypes.data)
        return np.ctypeslib.as_ctypes_type(x.dtype)(x.item()) if isinstance(x, np.generic) else x

    return getattr(library, name)(*map(passed, args))
