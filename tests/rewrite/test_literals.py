"""`explain` names the double literals that make a float kernel compute in double."""

import math

import numpy as np
import pytest

import blasify
from blasify.lift.advice import literals
from blasify.lift.frontends import cuda
from blasify.lift.printers import explanation


def source_of(body, type="float"):
    return f"""#define TWO_PI 6.283185307179586
__global__ void k(const {type} *x, {type} *y, int n) {{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    {body}
}}"""


def speed_of(body):
    x, y = np.ones((2, 64), np.float32)
    return blasify.rewrite(source_of(body)).explain(1, 64, (x, y, 64)).partition("Speed:")[2]


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("y[i] = pow(10.0, x[i] / 20.0) * 2.5f;", {5: ["10.0", "20.0"]}),
        ("y[i] = 1. / (1e-3 + x[i]);  // 0.25", {5: ["1.", "1e-3"]}),
        ("y[i] = sin(TWO_PI * x[i]);", {5: ["6.283185307179586"]}),
        ("auto half = .5 * x[i];\ny[i] = tanh(half) * 3;", {5: [".5"]}),
        ("y[i] = x[i] > 0 ? x[i] : expm1(0.1 * x[i]);", {5: ["0.1"]}),
    ],
)
def test_costly_literals_are_named_as_they_are_written(body, named):
    assert literals.find(cuda.parse(source_of(body), "k").lower()) == (named, True)


@pytest.mark.parametrize(
    "source",
    [
        source_of("y[i] = powf(10.0f, x[i] / 20) * 0.1f;"),
        source_of("float scale = 1.0 / 3.0; y[i] = expf(scale * x[i]);"),
        source_of("y[i] = exp((double)x[i] * 0.1);"),
        source_of("y[i] = exp(x[i] * 0.1);", "double"),
    ],
)
def test_none_are_named_where_they_cost_nothing_or_doubles_are_meant(source):
    assert literals.find(cuda.parse(source, "k").lower()) is None


def test_they_take_the_place_of_nothing_to_gain():
    text = speed_of("y[i] = exp(x[i] * 0.1);")
    assert "line 5: 0.1\n" in text and "0.1f" in text and "nothing to gain" not in text
    assert "nothing to gain" in speed_of("y[i] = x[i] * 0.1;")


@pytest.mark.parametrize(("seconds", "is_named"), [(1.05e-3, False), (3e-3, True)])
def test_times_decide_whether_cheap_ones_matter(seconds, is_named, monkeypatch):
    times = explanation.Times(seconds, seconds, 1e-3, "a card")
    monkeypatch.setattr("blasify.lift.lowered.Lowered._time", lambda *_: times)
    text = speed_of("y[i] = x[i] * 0.1;")
    assert ("Double literals" in text) == is_named != ("nothing to gain" in text)


def test_numba_s_literals_are_doubles_too():
    numba = pytest.importorskip("numba.cuda")

    @numba.jit
    def gate(x, y):
        i = numba.grid(1)
        if i < y.size:
            y[i] = 1.0 / (1.0 + math.exp(-1.702 * x[i]))

    assert ": 1.0, 1.702\n" in blasify.rewrite(gate).explain(1, 64, tuple(np.ones((2, 64), "f4")))
