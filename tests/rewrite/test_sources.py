"""The program that is read is the one that the compiler reads: headers, options and macros."""

import pickle
import re
import shutil
import subprocess

import numpy as np
import pytest

import blasify
from blasify.lift.frontends.cuda import compilers, parse
from tests.rewrite.support import launched

HEAD = "__global__ void k(double *y) "


def value(source, library="numpy", options=(), dtype=np.float64):
    kernel = blasify.rewrite(source, "k", options=options)
    return launched(kernel, 1, 1, [np.zeros(1, dtype)], 0, library)[0][0]


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Writes files into a new working folder, and gives the path of the first."""
    monkeypatch.chdir(tmp_path)

    def write(texts):
        for name, text in texts.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / next(iter(texts))

    return write


USES_V = HEAD + "{ *y = V; }\n"
PROJECTS = {
    "beside before -I": ({"src/k.cu": '#include "v.h"\n' + USES_V, "src/v.h": "#define V 1", "inc/v.h": "#define V 2"}, 1),
    "angles skip beside": ({"src/k.cu": "#include <v.h>\n" + USES_V, "src/v.h": "#define V 1", "inc/v.h": "#define V 2"}, 2),
    "beside the header": ({"src/k.cu": '#include "a/w.h"\n' + USES_V, "inc/a/w.h": '#include "v.h"', "inc/a/v.h": "#define V 3", "src/v.h": "#define V 1"}, 3),
    "up a folder": ({"src/k.cu": '#include <stdio.h>\n#include "../lib/v.h"\n' + USES_V, "lib/v.h": "#define V 4"}, 4),
    "once": ({"k.cu": '#include "v.h"\n#include "./v.h"\n' + USES_V, "v.h": "#pragma once\nconstexpr int V = 5;\n"}, 5),
    "a guarded cycle": ({"k.cu": '#include "a.h"\n' + USES_V, "a.h": '#ifndef A\n#define A\n#include "b.h"\n#define V (W + 1)\n#endif', "b.h": '#include "a.h"\n#define W 5'}, 6),
    "twice, each its own way": ({"k.cu": HEAD + '{\n#include "s.inc"\n#define AGAIN\n#include "s.inc"\n}', "s.inc": "#ifdef AGAIN\n*y += 4;\n#else\n*y = 3;\n#endif"}, 7),
    "named by a macro": ({"k.cu": '#include "pick.h"\n#include WHICH\n' + USES_V, "pick.h": '#define WHICH "v.h"', "v.h": "#define V 8"}, 8),
    "chosen by an earlier one": ({"k.cu": '#include "on.h"\n#ifdef ON\n#include "v.h"\n#else\n#include "absent.h"\n#error off\n#endif\n' + USES_V, "on.h": "#define ON", "v.h": "#define V 9"}, 9),
    "has_include": ({"k.cu": '#if __has_include("v.h") && !__has_include(<absent.h>)\n#include "v.h"\n#else\n#define V 0\n#endif\n' + USES_V, "v.h": "#define V 10"}, 10),
    "a table": ({"k.cu": '__constant__ float c[] = {\n#include "c.inc"\n};\n' + HEAD + "{ *y = c[1]; }", "c.inc": "1, 11"}, 11),
    "the kernel in a header": ({"k.cu": '#include <iostream>\n#include "k.cuh"\nint main() { k<<<1, 1>>>(0); std::cout << V; }', "k.cuh": "#define V 12\n" + USES_V}, 12),
    "its own limits.h": ({"k.cu": '#include "limits.h"\n' + USES_V, "limits.h": "#define V 13"}, 13),
    "odd names": ({"a b/$(k).cu": '#include <math.h>\n#include "gr\xf6\xdfe.h"\n' + USES_V, "a b/gr\xf6\xdfe.h": "\ufeff#define V 14\r\n"}, 14),
    "__LINE__": ({"k.cu": '#include "v.h"\n' + HEAD + "{ *y = V + __LINE__; }", "v.h": "\n\nconst int V = 10 + __LINE__;"}, 15),
}  # fmt: skip


@pytest.mark.parametrize("name", PROJECTS)
@pytest.mark.parametrize("library", ["numpy", "cupy"], indirect=True)
def test_includes_are_followed_as_nvcc_follows_them(name, library, files):
    texts, expected = PROJECTS[name]
    assert value(files(texts), library, ("-Iinc",)) == expected


def test_text_finds_headers_by_option_and_then_in_the_working_folder(files, library):
    files({"v.h": "#define V 1", "inc/v.h": "#define V 2"})
    source = '#include "v.h"\n' + USES_V
    assert (value(source, library), value(source, library, ("-I", "inc"))) == (1, 2)
    files({"v.h": "#define V 3"})
    assert value(source, library) == 3, "a compiler's cache has hidden the change"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (("-DV=5",), 5), (("-D", "V=5"), 5), (("-D V=2+3",), 5), (["--define-macro=V=5"], 5), (("-DV",), 1),
        (("-DV=5", "-UV"), 7), (("-DF(x)=x*x", "-DV=F(3)"), 9), (("--std=c++20", "-DV=__cplusplus"), 202002),
        (("--use_fast_math", "--fmad=false", "-maxrregcount=64", "-DV=5"), 5), (("--pre-include=v.h",), 4),
    ],
)  # fmt: skip
def test_options(options, expected, library, files):
    files({"v.h": "#define V 4"})
    assert value("#ifndef V\n#define V 7\n#endif\n" + USES_V, library, options) == expected


def test_options_may_come_third_as_for_raw_kernel(files):
    kernel = blasify.rewrite(files({"k.cu": USES_V}), "k", ("-DV=5",))
    assert launched(pickle.loads(pickle.dumps(kernel)), 1, 1, [np.zeros(1)])[0] == 5
    gather = HEAD + "{ *y = y[(int)*y]; }"
    with pytest.raises(blasify.CannotRewrite):
        blasify.rewrite(gather, "k", ("-DV=5",))(1, 1, [np.zeros(1)])
    assert launched(blasify.rewrite(gather, "k", True), 1, 1, [np.array([1.0, 6])])[0][0] == 6


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"options": "-DV=5"}, "a tuple of strings"), ({"fallback": "-DV=5"}, "pass True or False"),
        ({"fallback": ("-DV=1",), "options": ("-DV=2",)}, "one tuple"), ({"options": ("V=5",)}, "not one of NVRTC"),
        ({"options": ("-DV=1\n#define W",)}, "more than one line"), ({"options": ("-D5",)}, "names no macro"),
        ({"options": ("-I",)}, "has no value"), ({"options": ("-funsigned-char",)}, "not one of NVRTC"),
        ({"options": ("--std=$(x)",)}, "not a standard"),
    ],
)  # fmt: skip
def test_bad_options(given, message):
    with pytest.raises(blasify.BlasifyError, match=message):
        blasify.rewrite(USES_V, "k", **given)


def test_the_name_may_be_left_out_and_a_file_must_be_text(files, tmp_path):
    assert blasify.rewrite(HEAD + "{}").name == "k"
    with pytest.raises(ValueError, match="has k, j; pass the name"):
        blasify.rewrite(HEAD + "{} __global__ void j() {}")
    with pytest.raises(ValueError, match=r"absent\.cu cannot be read"):
        blasify.rewrite(tmp_path / "absent.cu")
    (tmp_path / "wide.h").write_text("#define V 1", encoding="utf-16")
    for source in (tmp_path / "wide.h", '#include "wide.h"\n' + USES_V):
        with pytest.raises(blasify.CannotRewrite, match=r"wide\.h is not UTF-8 text"):
            blasify.rewrite(source, "k")


ABSENT = '#include "absent.h"\n'


@pytest.mark.parametrize(
    "source",
    [
        ABSENT + USES_V,
        ABSENT + HEAD + "{ *y = 1;\n#ifdef BIAS\n*y += 1;\n#endif\n}",
        ABSENT + "#ifndef V\n#define V 1\n#endif\n" + USES_V,
        ABSENT + "#if WIDE\ntypedef double real;\n#else\ntypedef float real;\n#endif\n" + HEAD + "{ *y = real(.1); }",
        ABSENT + "#ifdef FAST\n#define STEP\n#endif\n#ifdef STEP\n#define V 1\n#else\n#define V 2\n#endif\n" + USES_V,
        ABSENT + "#ifdef FAST\n#define exp(x) 1\n#endif\n" + HEAD + "{ *y = exp(*y); }",
        ABSENT + "#ifdef OWN\n__device__ double exp(int) { return 1; }\n#endif\n" + HEAD + "{ *y = exp(1); }",
        "#define V 1\n" + ABSENT + USES_V,
        "__constant__ float c[2] = {\n" + ABSENT + "};\n" + HEAD + "{ *y = c[1]; }",
        HEAD + "{ *y = 1;\n" + ABSENT + "}",
    ],
)  # fmt: skip
def test_a_missing_header_that_could_change_the_kernel_is_named(source):
    with pytest.raises(
        blasify.CannotRewrite, match=r"absent\.h \(line \d\) is not found; give its folder with -I"
    ):
        blasify.rewrite(source, "k")


@pytest.mark.parametrize(
    "source",
    [
        ABSENT + "#define V 1\n" + USES_V,
        "#ifndef V\n#define V 1\n#endif\n" + USES_V + ABSENT,
        ABSENT + "#ifndef K_CUH\n#define K_CUH\n#if __CUDA_ARCH__ > 300\n#define V 1\n#endif\n" + USES_V + "#endif",
        ABSENT + "#define V 1\n" + USES_V + "#ifdef TIMING\nvoid report() {}\n#endif",
    ],
)  # fmt: skip
def test_one_that_cannot_is_passed_over_and_explain_says_so(source, library):
    assert value(source, library) == 1
    assert "passed over since the kernel needs no more: absent.h" in blasify.rewrite(
        source
    ).explain(1, 1, [np.zeros(1)])


def test_a_library_s_header_is_passed_over_unless_its_macros_are_tested():
    choice = "#if {}\n#define V 1\n#else\n#define V 2\n#endif\n" + USES_V.replace(
        "{", "{{"
    ).replace("}", "}}")
    assert value("#include <torch/extension.h>\n#include <cudnn.h>\n" + choice.format("MINE")) == 2
    with pytest.raises(blasify.CannotRewrite, match=r"depends on CUDNN_MAJOR.*cudnn\.h"):
        value("#include <cudnn.h>\n" + choice.format("CUDNN_MAJOR >= 8"))


@pytest.mark.parametrize(
    ("texts", "file", "line", "quoted"),
    [
        ({"k.cu": '\n#include "f.h"\n' + HEAD + "{ *y = f(); }", "f.h": "/* a\nb */\n__device__ int f() { return oops; }"}, "f.h", 3, "oops"),
        ({"k.cu": '#include "f.h"\n' + HEAD + "{\n*y = oops; }", "f.h": "\n" * 40}, "k.cu", 3, "oops"),
        ({"k.cu": '#line 70 "made.py"\n' + HEAD + "{\n*y = oops; }"}, "made.py", 71, "oops"),
        ({"k.cu": '# 9 "a.cu" 2\n#line 20\n' + HEAD + "{ goto oops; oops:; }"}, "a.cu", 20, "goto"),
        ({"k.cu": '#include "f.h"\n' + HEAD + "{ f(y); }", "f.h": "\n__device__ void f(double *y) { y[1] = 0; }"}, "f.h", 2, "y[1]"),
        ({"k.cu": '#include "f.h"\n' + USES_V, "f.h": "\n#error set V"}, "f.h", 2, "set V"),
        ({"k.cu": '#include "f.h"\n' + USES_V, "f.h": '#include "f.h"'}, "f.h", 1, "include"),
    ],
)  # fmt: skip
def test_an_error_has_its_file_and_line(texts, file, line, quoted, files):
    with pytest.raises(blasify.CannotRewrite) as caught:
        value(files(texts))
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.file.endswith(file), error.line, quoted in error.text) == (True, line, True)
    assert f"{file}, line {line}: " in str(error)


def test_headers_that_multiply_are_refused(files, monkeypatch):
    monkeypatch.setattr("blasify.lift.frontends.cuda.limits.INCLUDED_CHARACTERS", 100_000)
    with pytest.raises(blasify.CannotRewrite, match="pass the limit of 100,000"):
        value(files({"k.cu": '#include "k.cu"\n' * 3 + USES_V}))


MACROS = """__CUDACC__ __CUDACC_RTC__ __NVCC__ __CUDA_ARCH__ __CUDA_ARCH_LIST__ __CUDA_FTZ __LP64__
    _LP64 __linux__ __x86_64__ __aarch64__ __GNUC__ __clang__ _WIN32 __cplusplus __CHAR_UNSIGNED__
    __SIZEOF_LONG__ __cpp_if_constexpr __USE_FAST_MATH__ __CUDACC_RDC__ __device__ CUDART_VERSION
    CUDA_VERSION M_PI INFINITY FLT_MAX INT_MAX INT32_MAX BYTE_ORDER NULL assert linux"""
PROBE = "".join(f"#ifdef {name}\nhas_{name}\n#endif\n" for name in MACROS.split())


def defined_by_ours(head):
    source = parse(head + HEAD + "{\nint\n" + re.sub(r"(has_\w+)", r"\1,", PROBE) + "end; }", "k")
    return set(re.findall(r"has_(\w+)", source.used_code))


def test_the_predefined_macros_are_nvrtc_s():
    pytest.importorskip("cuda.bindings.nvrtc", reason="install blasify[compile]")
    from blasify.backends.cuda import compiler

    with pytest.raises(blasify.BlasifyError) as caught:
        compiler.run(
            re.sub(r"(has_\w+)", r"int \1 = ;", PROBE), 90, ["-ftz=true", "-default-device"]
        )
    assert defined_by_ours("") == set(re.findall(r"has_(\w+)", str(caught.value)))
    major, minor = map(int, compiler.version().split("."))
    assert value(USES_V, options=["-DV=CUDART_VERSION"]) == 1000 * major + 10 * minor


@pytest.mark.skipif(shutil.which("nvcc") is None, reason="nvcc is not installed")
@pytest.mark.parametrize("head", ["#include <stdio.h>\n", "#include <cfloat>\n#include <cuda.h>\n"])
def test_with_a_host_s_header_they_are_nvcc_s(head, files):
    command = ["nvcc", "-E", "-arch=sm_90", files({"k.cu": head + PROBE})]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert defined_by_ours(head) == set(re.findall(r"^has_(\w+)$", printed, re.MULTILINE))


@pytest.mark.parametrize(("head", "expected"), [("", 3), ("#include <math.h>\n", np.pi)])
def test_a_default_for_a_macro_of_math_h(head, expected, library):
    assert (
        value(head + "#ifndef M_PI\n#define M_PI 3\n#endif\n" + HEAD + "{ *y = M_PI; }", library)
        == expected
    )


@pytest.mark.parametrize(
    ("head", "expected"), [("", [np.inf, np.inf, 0]), ("#include <cmath>\n", [1e60, 2.0**200, 1])]
)
def test_overloads_and_subnormals_are_the_compiler_s(head, expected, library):
    source = (
        head
        + "__global__ void k(float *x, double *y) { y[0] = pow(x[0], 2); y[1] = pow(2, x[1]); y[2] = x[2] > 0; }"
    )
    args = [np.float32([1e30, 200, 1e-40]), np.zeros(3)]
    np.testing.assert_allclose(
        launched(blasify.rewrite(source), 1, 1, args, 0, library)[1], expected, 1e-6
    )


def test_the_architecture_is_the_card_s(monkeypatch):
    monkeypatch.setattr(compilers, "current_capability", lambda: 75)
    assert value("#if __CUDA_ARCH__ < 800\n#define V __CUDA_ARCH__\n#endif\n" + USES_V) == 750


def test_a_kernel_read_for_another_card_is_read_again(cupy, monkeypatch):
    monkeypatch.setattr(compilers, "current_capability", lambda: 52)
    assert value(HEAD + "{ *y = __CUDA_ARCH__; }", "cupy") == 10 * int(
        cupy.cuda.Device().compute_capability
    )


@pytest.mark.parametrize(
    ("platform", "expected"),
    [
        (("linux", "x86_64", 8), 8 - 56),
        (("linux", "aarch64", 8), 8 + 200),
        (("win32", "amd64", 4), 4 - 56),
    ],
)
def test_long_and_char_are_the_platform_s(platform, expected, monkeypatch):
    monkeypatch.setattr(compilers, "HOST", compilers.Platform(*platform))
    body = "{ char c = 200; static_assert(sizeof(size_t) + sizeof(int64_t) == 16); *y = c + (int)sizeof(long) + (CHAR_MIN < 0) - (c < 0); }"
    assert value(HEAD + body) == expected
    assert (
        value("#ifdef __LP64__\n#define V 8\n#else\n#define V 4\n#endif\n" + USES_V) == platform[2]
    )


C_FUNCTION = "#include <math.h>\n#include <stdlib.h>\n#define ROOT sqrt\nvoid k(const float *x, double *y) {{ float new = x[0]; y[0] = {}; }}\n"


@pytest.mark.parametrize(
    ("expression", "x", "expected"),
    [
        ("exp(new)", 100, np.exp(100.0)), ("pow(new, new)", 64, 64.0**64), ("ROOT(new)", 2, 2**0.5),
        ("abs(new)", -2.5, 2), ("sizeof('a') + sizeof fabs(new)", 0, 12), ("sqrtf(new)", 2, np.sqrt(np.float32(2))),
    ],
)  # fmt: skip
def test_a_c_file_is_c(expression, x, expected, files, library):
    kernel = blasify.rewrite(files({"k.c": C_FUNCTION.format(expression)}))
    after = launched(kernel, 1, 1, [np.float32([x]), np.zeros(1)], 0, library)
    assert after[1][0] == pytest.approx(float(expected), rel=1e-14)


def test_a_pasted_function_is_c_unless_it_shows_that_it_is_not(files):
    function = "void k(double *y) { float x = 100; *y = exp(x); }"
    assert value(function) == pytest.approx(np.exp(100.0))
    assert value("#include <cmath>\n" + function) == value(files({"k.cpp": function})) == np.inf
    assert value("#include <tgmath.h>\n" + function) == np.inf
    assert (
        value(
            "#if !defined(__cplusplus) && !defined(__CUDACC__)\n#define V 1\n#endif\nvoid k(double *y) { *y = V; }"
        )
        == 1
    )
    with pytest.raises(blasify.CannotRewrite, match="truncates in C"):
        value("void k(double *y) { *y = abs(*y); }")


CLEAN = """#include "v.h"
__device__ float twice(float x) { return 2 * x; }
__global__ void k(double *y) {
    __shared__ float s[2];
    for (int i = 1; i >= 0 && i < 2; i--) s[i] = twice(i - V);
    __syncthreads();
    *y = s[0] + 'a';
}
"""
PASTES = {
    "underscores": re.sub(r"__(\w+)__", r"\1", CLEAN),
    "their underscores": re.sub(r"__(\w+)__", r"**\1**", CLEAN).replace("__sync", "sync"),
    "curly quotes": CLEAN.replace('"v.h"', "\u201cv.h\u201d").replace("'a'", "\u2018a\u2019"),
    "dashes": CLEAN.replace("i--", "i\u2013").replace(" - ", " \u2212 "),
    "odd spaces": CLEAN.replace("    ", "\u202f\xa0\u200b").replace("float ", "float\u2007"),
    "HTML entities": CLEAN.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&#62;").replace('"', "&quot;"),
    "Markdown fences": f"Why is this {{ slow?\n```cuda\n{CLEAN}```\n#define V isn't it\n",
    "colour codes": CLEAN.replace("float", "\x1b[1;32mfloat\x1b[0m"),
    "fences": f"```c++\n{CLEAN}",
    "[code] tags": f"It's here: [code]{CLEAN}[/code] Thanks",
    "prose": f"Hi, this is slow:\n{CLEAN}\n2\n\nlong time no see. Try it again:\n{CLEAN[CLEAN.index('__global__'):]}".replace("__global__", "global"),
}  # fmt: skip


@pytest.mark.parametrize("name", PASTES)
@pytest.mark.parametrize("library", ["numpy", "cupy"], indirect=True)
def test_a_paste_is_read_as_meant_and_explain_says_so(name, library, files):
    files({"v.h": "#define V 3"})
    assert value(PASTES[name], library) == 91
    assert re.search(
        f"read as meant: .*{re.escape(name)}",
        blasify.rewrite(PASTES[name]).explain(1, 1, [np.zeros(1)]),
    )


def test_a_program_that_only_looks_pasted_is_left_alone():
    source = (
        "/*\n```\n\u201cx\u201d\n```\n*/\n" + HEAD + "{ int lt = 6, shared = 3; *y = shared &lt; }"
    )
    assert value(source) == 2 and "pasted" not in blasify.rewrite(source).explain(
        1, 1, [np.zeros(1)]
    )
