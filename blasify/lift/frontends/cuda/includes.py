"""Finds the file that an #include names, and knows the headers that need not be read."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from blasify.errors import CannotRewrite
from blasify.lift.frontends.cuda import limits


class Family(NamedTuple):
    """Headers that change a kernel only through what it names, which then is a stand-in or is an
    error. `macros` are those that they may define, with values that are not known here."""

    names: str
    macros: str
    is_for_nvrtc: bool = False
    is_system: bool = False


_C = """assert complex ctype errno fenv float inttypes iso646 limits locale math setjmp signal
    stdalign stdarg stdatomic stdbool stddef stdint stdio stdlib string tgmath threads time uchar
    wchar wctype"""
_CXX = """algorithm any array atomic barrier bit bitset charconv chrono codecvt compare complex
    concepts condition_variable deque exception execution filesystem format forward_list fstream
    functional future initializer_list iomanip ios iosfwd iostream istream iterator latch limits
    list locale map memory memory_resource mutex new numbers numeric optional ostream queue random
    ranges ratio regex scoped_allocator semaphore set shared_mutex source_location span sstream
    stack stdexcept streambuf string string_view system_error thread tuple type_traits typeindex
    typeinfo unordered_map unordered_set utility valarray variant vector version"""
_UNIX = """alloca byteswap dirent dlfcn endian err error execinfo fcntl features getopt glob grp
    libgen malloc memory netdb poll pthread pwd regex sched semaphore strings syslog termios unistd
    values omp [a-z]mmintrin x86intrin arm_neon cpuid"""
_WINDOWS = "[Ww]indows conio crtdbg direct intrin io process strsafe tchar winsock2?"


def _any_of(words: str, suffix: str = "") -> str:
    return f"(?:{'|'.join(words.split())}){suffix}"


_H = r"\.h"
FAMILIES = (
    Family(
        f"{_any_of(f'{_C} {_UNIX} {_WINDOWS}', _H)}|c{_any_of(_C)}|{_any_of(_CXX)}"
        r"|(?:sys|bits|arpa|netinet|linux|mach|ext|tr1|experimental)/.+",
        r"__GLIBC\w*|_GLIBCXX\w*|__USE_(?!FAST)\w*|_POSIX_\w*|__cpp_lib\w*|(?:FLT|L?DBL|FP)_[A-Z_]+"
        r"|U?INT(?:\d+|_LEAST\d+|_FAST\d+|PTR|MAX)_(?:MAX|MIN|C)|(?:PTRDIFF|SSIZE|PATH|WCHAR)_MAX"
        r"|M_(?:PI|E|LN|LOG|SQRT|[12]_)\w*[fl]|PRI[diouxX]\w+|__WORDSIZE|CLOCKS?_[A-Z_]+",
        is_system=True,
    ),
    Family(
        r"(?:cuda_(?:fp\d+|bf16|runtime|runtime_api|pipeline\w*|awbarrier\w*)|cuComplex|mma"
        r"|curand_\w+|cooperative_groups|math_(?:constants|functions)|vector_(?:types|functions)"
        r"|device_\w*(?:functions|parameters|types)|(?:builtin|driver|library|texture|surface)_types"
        r"|sm_\d+_\w+|host_defines)\.h(?:pp)?|(?:cuda|cub|thrust|cooperative_groups|cupy|nv|crt)/.+",
        r"(?:CUB|THRUST|_?CCCL|_LIBCUDACXX|_CG|CURAND|CUDART)_\w+|__CUDA_\w*(?:FP|BF)\d+\w*",
        is_for_nvrtc=True,
    ),
    Family(
        r"(?:cuda|cuda_(?:profiler_api|\w+_interop|occupancy)|cuda[A-Z]\w*|cublas\w*|cufft\w*|curand"
        r"|cusparse\w*|cusolver\w*|cudnn\w*|cutensor|cufile|cupti|nccl|npp\w*|nvml|nvrtc|nvjpeg"
        r"|nvToolsExt\w*|cutil(?:_inline\w*)?|helper_(?:cuda|functions|timer|string|image|gl))\.h"
        r"|nvtx3/.+",
        r"(?:CUBLAS|CUFFT|CUSPARSE|CUSOLVER|CUDNN|NCCL|NPP)_(?:VER|MAJOR|MINOR|PATCH)\w*",
    ),
    Family(r"(?:torch|ATen|c10|THC?|caffe2)/.+", r"(?:TORCH|AT|C10)_(?!EXTENSION_NAME)\w+"),
    Family(r"Python\.h|(?:pybind11|numpy|nanobind)/.+", r"(?:PY|Py|PYBIND11|NPY)_\w+"),
    Family(r"mpi\.h", r"O?MPI(?:CH)?_\w+|OPEN_MPI"),
    Family(r"(?:mex|cblas|lapacke|mkl|fftw3|hdf5|png|zlib)\.h|gpu/mxGPUArray\.h", r"MX_\w+"),
    Family(
        r"(?:opencv2?|boost|Eigen|gsl|gtest|glog|GL|GLFW|GLUT|OpenGL|EGL|SDL2?|X11|tbb|fmt)/.+",
        r"(?:CV|BOOST|EIGEN|GSL|GL)_\w+",
    ),
)
# A folder with one of these is the system's or the toolkit's.
_LANDMARKS = "stdio.h", "cuda_runtime.h", "Python.h"


def family_of(name: str) -> Family | None:
    return next((family for family in FAMILIES if re.fullmatch(family.names, name)), None)


@dataclass
class Files:
    """Reads each file once. `folders` are those of -I."""

    folders: tuple[str, ...]
    texts: dict[Path, str] = field(default_factory=dict)

    def find(self, name: str, beside: Path | None, after: Path | None = None) -> Path | None:
        """The file to read. `beside` is the including file's folder, for a name in quotes, or is
        the working folder, which comes last. With #include_next the search starts `after` one."""
        folders = [Path(folder) for folder in self.folders]
        if after in folders:
            folders = folders[folders.index(after) + 1 :]
        elif beside is not None:
            folders.insert(len(folders) if beside == Path() else 0, beside)
        family = family_of(name)
        if family is not None and "/" in name and not family.is_system:
            return None
        for folder in folders or [Path()] * Path(name).is_absolute():
            path = folder / name.replace("\\", "/")
            if _is_file(path) and not (family and any(_is_file(folder / x) for x in _LANDMARKS)):
                return path
        return None

    def read(self, path: Path) -> str:
        if path not in self.texts:
            self.texts[path] = read(path, limits.INCLUDED_CHARACTERS)
        return self.texts[path]


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # a name too long, or a folder that may not be searched
        return False


def read(path: Path, most: int) -> str:
    """One character more than `most` is read, for the caller to refuse."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(most + 1)
    if "\0" in text.rstrip("\0"):
        raise CannotRewrite(
            f"{path} is not UTF-8 text: it has NUL bytes, as UTF-16 and binary files do; save it "
            "with the encoding UTF-8"
        )
    return text
