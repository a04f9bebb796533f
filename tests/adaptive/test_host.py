"""RawKernel and RawModule on NumPy arrays."""

import pickle

import numpy as np
import pytest

import blasify
from blasify.errors import ArgumentError, ArgumentTypeError
from tests.adaptive.support import SOURCE, TABLES, Product


def test_a_product_is_rewritten_and_says_so():
    kernel, work = blasify.RawKernel(SOURCE, "accumulate"), Product(np, 20)
    assert "not been launched" in kernel.explain()
    work.launch(kernel)
    assert work.is_right()
    (decision,) = kernel.decisions
    assert (decision.choice, decision.launches) == ("rewrite", 1)
    assert "einsum" in decision.reason
    assert "grid 2 x 2, block 16 x 16, [20 x 20]" in kernel.explain()


def test_a_kernel_that_is_refused_runs_as_written(rng):
    keys, counts = rng.integers(0, 5, 70).astype(np.int32), np.zeros(5, np.int32)
    kernel = blasify.RawKernel(SOURCE, "histogram")
    kernel(grid=(3,), block=(32,), args=[keys, counts, 70], stream=None)
    assert counts.tolist() == np.bincount(keys).tolist()
    assert kernel.decisions[0].choice == "original"
    assert "line 15" in kernel.decisions[0].reason


def test_a_grid_of_0_is_one_block_as_in_cupy():
    x, y = np.ones(8, np.float32), np.zeros(8, np.float32)
    blasify.RawKernel(SOURCE, "scale")((0,), (4,), (x, y, np.float32(2), 8))
    assert y.tolist() == [2] * 4 + [0] * 4


def test_a_pin_holds_for_one_object_and_survives_pickling():
    pinned = blasify.RawKernel(SOURCE, "accumulate", ("-DUNUSED",)).pin("original")
    copy, other = pickle.loads(pickle.dumps(pinned)), blasify.RawKernel(SOURCE, "accumulate")
    work = Product(np, 9)
    work.launch(copy)
    work.launch(other)
    assert work.is_right()
    assert [(x.choice, x.reason) for x in copy.decisions] == [("original", "it is pinned")]
    assert other.decisions[0].choice == "rewrite"
    assert (copy.code, copy.name, copy.options) == (SOURCE, "accumulate", ("-DUNUSED",))


def test_pickles_name_only_public_things():
    module = blasify.RawModule(code=SOURCE)
    for thing in (module, module.get_function("scale"), blasify.RawKernel(SOURCE, "scale")):
        assert b"adaptive" not in pickle.dumps(thing)
        assert pickle.loads(pickle.dumps(thing)).code == SOURCE


def test_a_bad_pin_is_named(monkeypatch):
    with pytest.raises(ArgumentError, match="'fast'; use one of 'auto'"):
        blasify.RawKernel(SOURCE, "scale").pin("fast")
    monkeypatch.setenv("BLASIFY_PIN", "on")
    with pytest.raises(ArgumentError, match="BLASIFY_PIN is 'on'"):
        blasify.RawKernel(SOURCE, "scale")


def test_objects_of_one_source_share_their_counts():
    x, y = np.ones(8, np.float32), np.zeros(8, np.float32)
    for _ in range(3):
        kernel = blasify.RawModule(code=SOURCE).get_function("scale")
        kernel((1,), (8,), (x, y, np.float32(2), 8))
    assert [x.launches for x in kernel.decisions] == [3]


def test_a_module_needs_code_or_a_path():
    with pytest.raises(ArgumentTypeError, match="Exactly one"):
        blasify.RawModule()


def test_with_no_gpu_a_modules_tables_are_numpy_arrays(no_gpu):
    module = blasify.RawModule(code=TABLES, name_expressions=["mix<float>"])
    kernel, x, y = module.get_function("mix<float>"), np.arange(9, dtype="f"), np.zeros(7, "f")
    assert module.get_global("bias").tolist() == [5, 7]
    for weights, bias in ([1, 2, 3], 7), ([0, -1, 4], 2):
        module.get_global("weights")[:] = weights
        kernel((1,), (32,), (x, y, 7))
        assert y.tolist() == (np.correlate(x, weights) + bias).tolist()
        module.get_global("bias")[1] = 2


@pytest.mark.parametrize("kind", ["__constant__ const", "const __device__", "__constant__"])
def test_with_no_gpu_a_table_has_its_initializer_even_if_const(no_gpu, kind):
    module = blasify.RawModule(code=f"{kind} float t[3] = {{1, 2, 3}}; {kind} int n = 4;")
    assert [module.get_global(name).tolist() for name in "tn"] == [[1, 2, 3], [4]]


@pytest.mark.parametrize("name", ["absent", "bias); int x = (1"])
def test_with_no_gpu_a_variable_that_is_not_there_is_named(no_gpu, name):
    with pytest.raises(blasify.BlasifyError, match=r"absent|not a name"):
        blasify.RawModule(code=TABLES).get_global(name)


def test_with_no_gpu_settings_are_kept_and_the_cards_attributes_are_refused(no_gpu):
    kernel = blasify.RawKernel(SOURCE, "scale")
    kernel.max_dynamic_shared_size_bytes = 70_000
    kernel.compile()
    assert kernel.max_dynamic_shared_size_bytes == 70_000
    assert not hasattr(kernel, "misspelt")
    with pytest.raises(blasify.BlasifyError, match="`num_regs` comes from a GPU"):
        kernel.num_regs  # noqa: B018
    with pytest.raises(blasify.CannotRewrite):
        blasify.RawKernel("__global__ void k( {", "k").compile()


def test_arguments_past_the_last_parameter_are_ignored_as_in_cupy():
    x, y = np.ones(8, np.float32), np.zeros(8, np.float32)
    blasify.RawKernel(SOURCE, "scale")((1,), (8,), (x, y, np.float32(2), 8, 99))
    assert (y == 2).all()


def test_with_no_gpu_a_kernel_reads_initializers_and_keeps_its_state(no_gpu):
    code = """__constant__ int steps[2] = {3, 4}; __device__ int total = 10;
    extern "C" __global__ void k(int *out) { total += steps[1]; out[0] = total; }"""
    kernel, out = blasify.RawKernel(code, "k"), np.zeros(1, np.int32)
    for wanted in (14, 18):
        kernel((1,), (1,), (out,))
        assert out[0] == wanted


def test_arguments_of_the_wrong_type_are_named():
    with pytest.raises(ArgumentTypeError, match=r"\['-O3'\]; pass a str and a tuple"):
        blasify.RawKernel(SOURCE, "scale", ["-O3"])
    with pytest.raises(ArgumentTypeError, match="grid is 1 "):
        blasify.RawKernel(SOURCE, "scale")(1, 8, (*np.ones((2, 8), "f"), 1.0, 8))
