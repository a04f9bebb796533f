"""The plans that `fused` gets on an H100, at sizes too large to run here."""

import numpy as np
import pytest

import blasify
from blasify.backends.cuda.kernels import kernel_for
from blasify.steps import Sweep
from tests.support.problems import hollow, plans_of


def centred(axes):
    return lambda x, y: x * y - (x * y).mean(axes, keepdims=True)


@pytest.mark.parametrize("length", [2, 33, 1000, 8191, 32768])
def test_a_row_that_fits_is_read_once(length):
    (step,) = plans_of(blasify.fused, centred(1), hollow((1 << 14, length)), 2.0)[0].steps
    assert step.resident


def test_few_rows_are_split_unless_there_is_no_workspace():
    arguments = blasify.fused, lambda x: x.max(1), hollow((4, 1 << 24))
    assert plans_of(*arguments)[0].steps[0].splits > 100
    assert [step.splits for step in plans_of(*arguments, workspace_limit=0)[0].steps] == [1]


def test_every_schedule_can_be_launched():
    rng = np.random.default_rng(0)
    for _ in range(400):
        shape = rng.choice([1, 2, 3, 5, 8, 31, 96, 1000, 4097, 50000], rng.integers(1, 4)).tolist()
        axes = tuple(axis for axis in range(len(shape)) if rng.random() < 0.5)
        dtype = rng.choice(["uint8", "float16", "float32", "complex128"])
        x, y = (hollow([n if rng.random() < 0.8 else 1 for n in shape], dtype) for _ in range(2))
        function = centred(axes) if rng.random() < 0.5 else lambda x, y, a=axes: (x - y).sum(a)
        if np.prod(shape, dtype=float) > 2**36:
            continue
        for step in plans_of(blasify.fused, function, x, y)[0].steps:
            if isinstance(step, Sweep):
                kernel = kernel_for(step)
                assert kernel.threads[0] in range(32, 1025, 32) and 0 < kernel.blocks < 2**31
                assert 1 <= step.rows * step.unroll * step.vector <= 128
                assert (
                    step.work.shape[-1 if step.vector_along_terms else step.work.kept[-1]]
                    % (step.vector)
                    == 0
                )
