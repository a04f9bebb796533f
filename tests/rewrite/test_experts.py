"""The kernels of `blasify bench experts` reach their routines, and agree with the experts' calls."""

from importlib.resources import files

import numpy as np
import pytest

import blasify
from blasify.bench.experts import experts
from blasify.lift.calls import correlation, storage
from blasify.lift.calls.scheduling import rewrite_for
from blasify.lift.symbolic import terms

torch = pytest.importorskip("torch")

SOURCE = files("blasify.bench").joinpath("experts.cu").read_text(encoding="utf-8")
OPERATIONS = {
    "half_gemm": "einsum",
    "int8_gemm": "einsum",
    "complex_gemm": "einsum",
    "lower_gram": "einsum",
    "triangular_product": "elementwise einsum",
    "attention": "einsum fused einsum",
    "blur": "correlate",
    "matched_filter": "pulse_compress",
    "plane_dft": "fft",
    "layer": "elementwise einsum",
    "substitution": "solve_triangular",
    "nearest": "fused fused",
    "running_sums": "fused",
    "one_pole": "fused",
}


@pytest.fixture(scope="module")
def table():
    return {expert.launch.kernel: expert for expert in experts(scale=32)}


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_rewrite_is_the_experts_call(name, table, monkeypatch):
    assert table.keys() == OPERATIONS.keys()
    monkeypatch.setattr(correlation, "_LEAST_WORK", 0)
    (_, grid, block, args, result), _, call, tolerance = table[name]
    wanted = call(*(torch.tensor(x) if isinstance(x, np.ndarray) else x for x in args)).numpy()
    kernel = blasify.rewrite(SOURCE, name)
    with terms.scope():
        calls = rewrite_for(
            kernel._first.kernel, kernel._first.read(grid, block, args, 0).launch
        ).calls
    assert [x.operation for x in calls.calls] == OPERATIONS[name].split()
    assert storage.loads(storage.dumps(calls)) == calls
    kernel(grid, block, args)
    assert abs(args[result] - wanted).max() <= tolerance * abs(wanted).max() / 10
