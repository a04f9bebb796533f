"""`blasify info`: what this installation can run, and how to get the rest."""

import ctypes
import os
import platform
from collections.abc import Callable, Iterator
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version

import blasify
from blasify import backends, disk
from blasify.errors import BlasifyError, MissingDependencyError

Row = tuple[str, str]


def _installed(*names: str) -> str | None:
    for name in names:
        try:
            return version(name)
        except PackageNotFoundError:
            continue
    return None


def _driver_version() -> int | None:
    """Such as 13000. It needs no package of NVIDIA's, since it says which to install."""
    try:
        library = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return None
    number = ctypes.c_int()
    return None if library.cuDriverGetVersion(ctypes.byref(number)) else number.value


def _packages(cuda_extra: str) -> Iterator[Row]:
    gpu = f"'blasify[{cuda_extra}]'"
    table = [
        ("NumPy", ["numpy"], "numpy"),
        ("SciPy", ["scipy"], "scipy"),
        ("CuPy", ["cupy-cuda13x", "cupy-cuda12x", "cupy"], gpu),
        ("cuda-bindings", ["cuda-bindings"], gpu),
        ("nvmath-python", ["nvmath-python"], gpu),
        ("cuFFTDx", ["nvidia-libmathdx-cu13"], "'blasify[cufftdx]'  (needs CUDA 13)"),
        ("libclang", ["libclang"], "'blasify[rewrite]'"),
        ("Dask", ["dask"], "'blasify[dask]'"),
        ("PyTorch", ["torch"], "torch"),
        ("JAX", ["jax"], f"'jax[cuda{cuda_extra[2:]}]'"),
    ]
    for title, names, wanted in table:
        yield title, _installed(*names) or f"missing: pip install {wanted}"


def _library_version(module: str) -> str | None:
    try:
        read: Callable[[], str] = import_module(f"blasify.backends.cuda.{module}").version
        return read()
    except (ImportError, RuntimeError):  # no bindings, or no library for them to load
        return None


def _cards(remedy: str) -> Iterator[Row]:
    try:
        backends.device(0)
        from blasify.backends.cuda.driver import device_count
    except MissingDependencyError:
        yield "GPU", remedy
        return
    except (BlasifyError, RuntimeError) as error:
        yield "GPU", f"none works ({error})"
        return
    libraries = {
        title: _library_version(module)
        for title, module in (("NVRTC", "compiler"), ("cuBLAS", "cublas"), ("cuFFT", "cufft"))
    }
    for title, found in libraries.items():
        yield title, found or remedy
    for index in range(device_count()):
        target = backends.device(index).target
        yield f"GPU {index}", f"{target.name}, sm_{target.capability}"
        routes = {
            "cublas": libraries["cuBLAS"],
            "split": libraries["cuBLAS"] and target.capability >= 80,
            "cufft": libraries["cuFFT"],
            "fused contractions": True,
            "fused filters and transforms": target.has_cufftdx,
        }
        usable = [route for route, has in routes.items() if has and libraries["NVRTC"]]
        yield "  routes", ", ".join(usable) or "none"


def _cache() -> str:
    folder = disk.folder().absolute()
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        return f"{folder} (not writeable, so every process compiles: set BLASIFY_CACHE_DIR)"
    return str(folder)


def run() -> int:
    driver = _driver_version()
    extra = "cu12" if driver and driver < 13000 else "cu13"
    rows = [("blasify", blasify.__version__), ("Python", platform.python_version())]
    rows += _packages(extra)
    if driver is None:
        rows.append(("GPU", "no NVIDIA driver; install one from nvidia.com/drivers"))
    else:
        rows.append(("driver", f"CUDA {driver // 1000}.{driver % 1000 // 10}"))
        rows += _cards(f"missing: pip install 'blasify[{extra}]'")
    rows += [("CPU", "every operation, through NumPy and SciPy"), ("cache", _cache())]
    for title, text in rows:
        print(f"{title:<14} {text}")
    return 0
