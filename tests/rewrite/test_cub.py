"""CUB's reductions. On a GPU the check compares our stand-ins with the real ones."""

import numpy as np
import pytest

import blasify
from tests.rewrite.support import assert_buffers, launched

SOURCE = """#include <cub/block/block_reduce.cuh>
#include <cub/warp/warp_reduce.cuh>
struct Larger { __device__ float operator()(float a, float b) const { return fmaxf(a, b); } };
typedef cub::BlockReduce<float, 64> Block;
typedef cub::WarpReduce<float, 16> Warp;
extern "C" __global__ void k(const float *x, float *y) {
    __shared__ Block::TempStorage room;
    __shared__ Warp::TempStorage rooms[4];
    int t = threadIdx.x, i = blockIdx.x * 64 + t;
    %s
}"""
FIRST = "if (t == 0) y[blockIdx.x] = s;"
RIGHT = {
    f"float s = Block(room).Sum(x[i]); {FIRST}": lambda x: x[:192].reshape(3, 64).sum(1),
    f"float s = Block(room).Sum(x[i], 50); {FIRST}": lambda x: x[:192].reshape(3, 64)[:, :50].sum(1),
    f"float s = Block(room).Reduce(x[i], Larger()); {FIRST}": lambda x: x[:192].reshape(3, 64).max(1),
    f"float v[2] = {{x[2 * i], x[2 * i + 1]}}, s = Block(room).Sum(v); {FIRST}": lambda x: x.reshape(3, 128).sum(1),
    "float s = Warp(rooms[t / 16]).Sum(x[i]); if (t % 16 == 0) y[i / 16] = s;": lambda x: x[:192].reshape(12, 16).sum(1),
}  # fmt: skip


@pytest.mark.parametrize("body", RIGHT)
@pytest.mark.parametrize("library", ["numpy", "cupy"], indirect=True)
def test_a_reduction(body, library, rng):
    x = rng.standard_normal(384, np.float32)
    wanted = RIGHT[body](x)
    args = x, np.zeros_like(wanted)
    after = launched(blasify.rewrite(SOURCE % body), (3,), (64,), args, 0, library)
    assert_buffers(after, args, {1: wanted})


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("y[i] = Block(room).Sum(x[i]);", "total"),
        ("y[i] = Warp(rooms[t / 16]).Sum(x[i]);", "total"),
        (f"float s = Block(room).Sum(x[i]); s += Block(room).Sum(-x[i]); {FIRST}", "race"),
    ],
)
def test_what_cub_leaves_undefined_is_refused(body, reason):
    with pytest.raises(blasify.CannotRewrite, match=reason):
        blasify.rewrite(SOURCE % body)(3, 64, (*np.zeros((2, 384), np.float32),))
