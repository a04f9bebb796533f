"""A table of conversions and functions, and what cupy.RawKernel gives for special values.

`python -m tests.rewrite.special_values` records the table on a GPU, in special_values.npz. The file
in the repository is from an H100 with CUDA 13.0.
"""

import itertools
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np

RECORDED = Path(__file__).with_suffix(".npz")
TYPES = {
    "half": np.float16, "__nv_bfloat16": ml_dtypes.bfloat16, "float": np.float32, "double": np.float64,
    "bool": np.bool_, "char": np.int8, "unsigned char": np.uint8, "short": np.int16,
    "unsigned short": np.uint16, "int": np.int32, "unsigned": np.uint32, "long long": np.int64,
    "unsigned long long": np.uint64,
}  # fmt: skip
SIZES = [0, 1e-40, 1e-30, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 100.25, 200, 300.7, 4e4, 7e4, 2**23 + 1, 3e9, 5e9, 1e15, 1e19, 2e19, 3e38, np.inf]  # fmt: skip
FEW_SIZES = [0, 1e-40, 0.1, 0.5, 1, 2, 3, 1e30, np.inf]

_UNARY = """sqrt rsqrt cbrt rcbrt fabs exp exp2 exp10 expm1 log log2 log10 log1p sin cos tan asin acos
    atan sinh cosh tanh asinh acosh atanh floor ceil trunc rint nearbyint round erf erfc normcdf
    sinpi cospi"""
_BINARY = "pow atan2 hypot rhypot fmod fmin fmax copysign fdim"
_OF_ANY = [
    "x", "-x", "x + y", "x - y", "x * y", "x / y", "x > y", "x == y", "x > y ? x : y", "!x",
    "min(x, y)", "max(x, y)", "abs(x)", "isnan(x)", "isinf(x)", "isfinite(x)", "signbit(x) != 0",
    "fma(x, y, -(x * y))", "fma(x, x, y)", "pow(x, 2)", "pow(x, 3)", "ldexp(x, 100)", "1 / x",
]  # fmt: skip
_OF_FLOATS = [
    "powf(x, 0.5f)", "powf(x, 2.f)", "powf(2, x)", "fmax(x, 0)", "__saturatef(x)", "__powf(x, y)",
    "__expf(x)", "__logf(x)", "__fmul_rn(x, y)", "__fadd_rn(x, y)", "__frcp_rn(x)", "__fsqrt_rn(x)",
]  # fmt: skip
_ROUNDINGS = [
    ("float", "int", "__float2int_rn(x)"), ("float", "int", "__float2int_rd(x)"),
    ("float", "unsigned", "__float2uint_ru(x)"), ("float", "long long", "__float2ll_rn(x)"),
    ("double", "int", "__double2int_rn(x)"), ("float", "long long", "llrintf(x)"),
    ("float", "long long", "llroundf(x)"), ("double", "long long", "llround(x)"),
    ("float", "int", "(double)x"), ("half", "int", "__half2int_rn(x)"), ("half", "char", "(char)x"),
    ("half", "char", "(float)x"),
]  # fmt: skip
_OF_HALVES = ["x + y", "x * y", "__hfma(x, x, y)", "__hmax(x, y)", "hsqrt(x)", "hexp(x)", "-x"]


class Row(NamedTuple):
    given: str
    result: str
    expression: str

    def __str__(self):
        return f"{self.result} of {self.given}: {self.expression}"

    def source(self, name="k"):
        halves = {self.given, self.result} & {"half", "__nv_bfloat16"}
        return "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n" * bool(halves) + (
            f'extern "C" __global__ void {name}(const {self.given} *a, const {self.given} *b, '
            f"{self.result} *out) {{\n    {self.given} x = a[threadIdx.x], y = b[threadIdx.x];\n"
            f"    out[threadIdx.x] = {self.expression};\n}}\n"
        )

    def arguments(self):
        is_binary = "y" in self.expression.replace("nearbyint", "")
        sizes = FEW_SIZES if is_binary else SIZES
        values = [np.nan, *(sign * float(size) for size in sizes for sign in (1, -1))]
        pairs = list(itertools.product(values, values if is_binary else [1]))
        with np.errstate(over="ignore"):
            a, b = np.array(pairs).T.astype(TYPES[self.given], order="C")
        return [a, b, np.zeros(len(a), TYPES[self.result])]


def _rows():
    for given, result in itertools.product(list(TYPES)[:4], TYPES):
        if given != result and {given, result} != {"half", "__nv_bfloat16"}:
            yield Row(given, result, "x")
    for real, suffix in (("float", "f"), ("double", "")):
        yield from (Row(real, real, f"{name}{suffix}(x)") for name in _UNARY.split())
        yield from (Row(real, real, f"{name}{suffix}(x, y)") for name in _BINARY.split())
        yield from (Row(real, real, expression) for expression in _OF_ANY)
    yield from (Row("float", "float", expression) for expression in _OF_FLOATS)
    yield from (Row("half", "half", expression) for expression in _OF_HALVES)
    yield from itertools.starmap(Row, _ROUNDINGS)


ROWS = list(_rows())


def by_raw_kernel(row, function=None):
    import cupy

    args = row.arguments()
    given = [cupy.asarray(x.view(np.uint8)) for x in args]
    (function or cupy.RawKernel(row.source(), "k"))((1,), (len(args[0]),), tuple(given))
    return given[2].get().view(args[2].dtype)


if __name__ == "__main__":
    import cupy

    module = cupy.RawModule(code="".join(row.source(f"k{n}") for n, row in enumerate(ROWS)))
    results = (by_raw_kernel(row, module.get_function(f"k{n}")) for n, row in enumerate(ROWS))
    content = np.concatenate([result.view(np.uint8) for result in results])
    np.savez_compressed(RECORDED, rows=[str(row) for row in ROWS], content=content)
