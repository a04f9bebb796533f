"""Random contractions, as arguments of `planner.plans_for`, with no memory behind them."""

from dataclasses import replace

from blasify.operations.contraction import pose_einsum
from blasify.problems import dtypes
from blasify.problems.layout import OUT, Scalar, View, dense_strides
from blasify.target import CPU, H100

SMALL_CARD = replace(
    H100, capability=75, multiprocessors=40, float64_slowdown=32, bytes_per_second=3e11
)
SUBSCRIPTS = ["ik,kj->ij"] * 8 + ["bik,bkj->bij"] * 3
SUBSCRIPTS += ["ik,k->i", "k,k->", "i,j->ij", "kij,kj->ij", "bik,kj->bij", "ikl,lkj->ij"]
SUBSCRIPTS += ["aik,kjb->bjia", "ik,kj->i", "ik,kl,lj->ij", "ik->i", "ij,ij->ij"]
EXTENTS = [1, 2, 3, 8, 17, 32, 64, 100, 128, 255, 256, 512, 1000, 1024, 2048, 4096, 8192]
_SUM, _ADDED, _NUMBER = ("value",), ("operand", -2), ("operand", -1)
EPILOGUES = [None] * 4 + [
    (_SUM, _ADDED, ("add", 0, 1)),
    (_SUM, _ADDED, ("add", 0, 1)),
    (_SUM, _NUMBER, ("multiply", 0, 1), _ADDED, ("add", 2, 3)),
    (_SUM, ("negative", 0)),
    (_SUM, ("astype", 0, dtypes.COMPLEX64)),
    (_SUM, _ADDED),
]


def _view(draw, buffer, dtype, shape):
    order = list(range(len(shape)))
    if draw.random() < 0.4:
        draw.shuffle(order)
    pitches = [n + draw.choice([0] * 6 + [1, 8]) for n in shape]
    scales = [1] * 40 + [-1] + [0] * (buffer != OUT)
    step = draw.choice([1] * 20 + [2])
    strides = tuple(s * step * draw.choice(scales) for s in dense_strides(pitches, order))
    return View(buffer, dtype, shape, strides, 0, draw.choice([0] * 7 + [dtype.itemsize % 16]))


def contraction(draw):
    """Gives a problem, a target, a route, a workspace limit, and whether `out` overlaps."""
    text = draw.choice(SUBSCRIPTS)
    inputs, output = text.split("->")
    size = draw.choice(EXTENTS)
    sizes = {
        label: draw.choice([size, size, draw.choice(EXTENTS), draw.randrange(1, 3000)])
        for label in "abijkl"
    }
    sizes["a"], sizes["b"] = sizes["a"] % 50 + 1, sizes["b"] % 100 + 1
    dtype = draw.choice([dtypes.FLOAT32] * 5 + [*dtypes.INEXACT, dtypes.INT64, dtypes.INT8])
    operands = [
        _view(draw, n, draw.choice([dtype] * 15 + [dtypes.UINT8]), tuple(map(sizes.get, term)))
        for n, term in enumerate(inputs.split(","))
    ]
    count, shape = len(operands), tuple(map(sizes.get, output))
    operands += [_view(draw, count, dtype, draw.choice([shape, shape[-1:]]))]
    operands += [Scalar(count + 1, dtypes.FLOAT64, float)]
    settings = text, count, draw.choice(EPILOGUES), draw.choice(["highest"] * 4 + ["tf32"])
    problem = pose_einsum(operands, None, *settings).problem
    if draw.random() < 0.5:
        problem = replace(problem, out=_view(draw, OUT, problem.out.dtype, shape))
    return (
        problem,
        draw.choice([H100, H100, H100, CPU, SMALL_CARD]),
        draw.choice([None] * 6 + ["cublas", "fused", "split"]),
        draw.choice([None] * 8 + [0, 1 << 20]),
        draw.random() < 0.05,
    )
