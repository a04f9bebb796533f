"""The plans that `fused` gets on an H100, at sizes too large to run here."""

import numpy as np
import pytest

import blasify
from blasify.backends.cuda.kernels import kernel_for
from blasify.measuring.compilations import kernels_for_rows
from blasify.steps.sweeps import Sweep
from tests.support.problems import hollow, plans_of


def centred(axes):
    return lambda x, y: x * y - (x * y).mean(axes, keepdims=True)


@pytest.mark.parametrize("length", [2, 33, 1000, 8191, 32768])
def test_a_row_that_fits_is_read_once(length):
    (step,) = plans_of(blasify.fused, centred(1), hollow((1 << 14, length)), 2.0)[0].steps
    assert step.resident


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def test_a_dozen_kernels_serve_every_row_length():
    lengths = [*range(10, 140), *np.geomspace(140, 50_000, 150).astype(int)]
    assert kernels_for_rows(softmax, [n + step for n in lengths for step in (0, 1)]) <= 12


@pytest.mark.parametrize(
    ("subscripts", "most"), [("ij->j", 20), ("ij->i", 12), ("ij->ji", 20), ("ij,jk->ik", 12)]
)
def test_short_extents_share_kernels(subscripts, most):
    operands = (
        [hollow((4096, n), "int32"), hollow((n, n), "int32")][: subscripts.count(",") + 1]
        for n in range(10, 70)
    )
    plans = (plans_of(blasify.einsum, subscripts, *each)[0] for each in operands)
    assert len({kernel_for(step).body for plan in plans for step in plan.steps}) <= most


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
                assert np.prod(kernel.threads) in range(32, 1025, 32) and 0 < kernel.blocks < 2**31
                assert 1 <= step.rows * step.unroll * step.vector <= 128
                assert (
                    step.work.shape[-1 if step.vector_along_terms else step.work.kept[-1]]
                    % (step.vector)
                    == 0
                )


def test_scans_and_argmax_can_be_launched():
    rng = np.random.default_rng(1)
    for _ in range(400):
        shape = rng.choice([1, 2, 3, 7, 9, 33, 96, 200, 4097, 50000], rng.integers(1, 4)).tolist()
        axis = int(rng.integers(len(shape)))
        x = hollow(shape, rng.choice(["uint8", "float16", "float32", "complex128"]))
        functions = [
            lambda x, a=axis: x.cumsum(a),
            lambda x, a=axis: abs(x).argmax(a),
            lambda x, a=axis: x.cumsum(a) / x.sum(a, keepdims=True),
        ]
        if np.prod(shape, dtype=float) > 2**36:
            continue
        for step in plans_of(blasify.fused, functions[rng.integers(3)], x)[0].steps:
            if isinstance(step, Sweep):
                kernel = kernel_for(step)
                assert 32 <= np.prod(kernel.threads) <= 1024 and 0 < kernel.blocks < 2**31
                assert np.prod(kernel.threads) % 32 == 0 or 32 % step.kept_threads
                assert step.links is None or step.reduced_threads > 1


@pytest.mark.parametrize(
    ("shape", "axis"), [((1 << 26,), 0), ((8191, 8193), 0), ((1 << 24, 3), 0), ((16384, 4096), 1)]
)
def test_scans_and_argmax_read_their_input_once(shape, axis):
    for function in (
        lambda x: x.cumsum(axis),
        lambda x: (x.cumsum(axis) > 0).argmax(axis),
        lambda x: x.max(axis) + x.argmax(axis),
    ):
        plan = plans_of(blasify.fused, function, hollow(shape))[0]
        works = [step.work for step in plan.steps if isinstance(step, Sweep)]
        (reading,) = [work for work in works if any(view.buffer == 0 for view in work.inputs)]
        assert not reading.rereads and plan.workspace_bytes < 4 * np.prod(shape) / 20


def test_recurrences_can_be_launched_and_read_their_inputs_once():
    rng = np.random.default_rng(2)
    for _ in range(300):
        shape = rng.choice([2, 3, 7, 33, 96, 200, 4097, 50000], rng.integers(1, 4)).tolist()
        a, b = (hollow(shape, rng.choice(["float16", "float32", "float64"])) for _ in range(2))
        if np.prod(shape, dtype=float) > 2**36:
            continue
        gain, axis = (a if rng.random() < 0.5 else 0.5), int(rng.integers(len(shape)))
        *_, step = plans_of(blasify.recurrence, gain, b, axis=axis)[0].steps
        kernel = kernel_for(step)
        assert np.prod(kernel.threads) in (32, 64, 128, 256) and 0 < kernel.blocks < 2**31
        assert not step.work.rereads and 0 in [view.buffer for view in step.work.inputs]
        assert step.reduced_threads == 1 or step.unroll * step.vector * b.itemsize <= 128


def test_a_recurrence_down_many_columns_has_a_thread_for_each():
    (step,) = plans_of(blasify.recurrence, 0.5, hollow((1024, 65536)), axis=0)[0].steps
    assert (step.reduced_threads, step.threads_along_terms) == (1, False)


@pytest.mark.parametrize("capability", [75, 90, 100])
def test_scans_compile(capability):
    pytest.importorskip("cuda.bindings.nvrtc", reason="install blasify[compile]")
    from blasify.backends.cuda.compiler import compiled

    for function, x in [
        (lambda x: (np.logaddexp.accumulate(x) > 0).argmax(), hollow((1 << 33,), "bfloat16")),
        (lambda x: x.cumprod(0) * x.real.cumprod(0), hollow((1 << 20, 33), "complex128")),
        (lambda x: blasify.recurrence(np.float64(0.5), x), hollow((1 << 26,))),
        (lambda x: blasify.recurrence(x, x, axis=0).sum(0), hollow((9999, 8), "float64")),
        (lambda x: np.maximum.accumulate(x, 1) - x.std(1, keepdims=True), hollow((9, 99), "int8")),
    ]:
        for step in plans_of(blasify.fused, function, x)[0].steps:
            assert compiled(kernel_for(step).source, capability)
