"""Conversions and functions give what they do in a cupy.RawKernel, at the edges too."""

import functools

import ml_dtypes
import numpy as np
import pytest

import blasify
from blasify.problems import dtypes
from tests.rewrite.special_values import RECORDED, ROWS, by_raw_kernel
from tests.rewrite.support import launched
from tests.rewrite.test_interpreter import run

rows = pytest.mark.parametrize("row", ROWS, ids=str)


@functools.cache
def recorded():
    with np.load(RECORDED) as stored:
        assert stored["rows"].tolist() == list(map(str, ROWS)), "record the table again"
        outs = [row.arguments()[2] for row in ROWS]
        pieces = np.split(stored["content"], np.cumsum([out.nbytes for out in outs]))
    return {row: x.view(out.dtype) for row, out, x in zip(ROWS, outs, pieces, strict=False)}


def assert_same(row, got, wanted):
    """Zeros with their signs, infinities and NaNs are equal, and the rest within a few units."""
    wrong = got != wanted
    if dtypes.kind(wanted.dtype) == "f":
        units = 128 if row.expression.startswith("__") and row.result == "float" else 8
        limit = float(ml_dtypes.finfo(wanted.dtype).eps) * (units if "(" in row.expression else 0)
        with np.errstate(all="ignore"):
            a, b = got.astype(np.float64), wanted.astype(np.float64)
            is_near = np.isfinite(b) & (abs(a - b) <= limit * abs(b))
        wrong = ~(((a == b) | is_near) & (np.signbit(a) == np.signbit(b))) & ((a == a) | (b == b))
    x, y, _ = row.arguments()
    if row[:2] == ("__nv_bfloat16", "bool"):  # docs/rewrite.md has this exception
        wrong &= abs(x.astype(np.float32)) > 1e-38
    assert not wrong.any(), [
        f"at ({x[n]!s}, {y[n]!s}): {got[n]!s}, not {wanted[n]!s}" for n in np.flatnonzero(wrong)[:6]
    ]


@rows
def test_the_rewrite_and_the_interpreter_on_the_cpu(row):
    args = row.arguments()
    rewritten = launched(blasify.rewrite(row.source(), "k"), 1, len(args[0]), args)[2]
    assert_same(row, rewritten, recorded()[row])
    run(row.source(), 1, len(args[0]), *args)
    assert_same(row, args[2], recorded()[row])


@rows
def test_the_rewrite_on_a_gpu(row, cupy):
    args = row.arguments()
    after = launched(blasify.rewrite(row.source(), "k"), 1, len(args[0]), args, 0, "cupy")
    assert_same(row, after[2], by_raw_kernel(row))
