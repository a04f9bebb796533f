"""Every generated kernel compiles. NVRTC, nvJitLink and libmathdx need no GPU."""

from dataclasses import replace

import numpy as np
import pytest

import blasify
from blasify.backends.cuda.kernels import kernel_for
from blasify.operations.aliasing import Task, as_twins
from blasify.planning.planner import plans_for
from blasify.problems import dtypes
from blasify.steps import LibraryStep
from blasify.steps.sweeps import Sweep
from blasify.steps.transforms import FusedFilter
from tests.every_backend.test_operators import applicable
from tests.every_backend.test_transforms import FORMS
from tests.support.cases import CASES
from tests.support.plans import varied
from tests.support.problems import H100, hollow, plans_of, problem_of

pytest.importorskip("cuda.bindings.nvrtc", reason="install blasify[compile]")
from blasify.backends.cuda import compiler


def kernels_of(name, rng):
    operation, arguments, options = CASES[name](rng)
    plans = varied(plans_of(getattr(blasify, operation), *arguments, **options), 6)
    steps = [step for plan in plans for step in plan.steps if not isinstance(step, LibraryStep)]
    return {kernel.body: kernel for kernel in map(kernel_for, steps)}.values()


def compiled(kernel, capability):
    kind = "unlinked" if kernel.name == "filter" else "kernels"
    return compiler.compiled(kernel.source, capability, kind)


@pytest.mark.parametrize("name", CASES)
def test_the_table_compiles_for_an_h100(name, rng):
    assert all(compiled(kernel, 90) for kernel in kernels_of(name, rng))


@pytest.mark.parametrize("capability", [75, 80, 89, 100])
def test_every_family_compiles_for_other_cards(capability, rng):
    names = (
        "ceil bfloat16",
        "add crossed",
        "einsum ik,kj->ij bfloat16 70x37x44",
        "forum 64",
    )
    kernels = {kernel.name: kernel for name in names for kernel in kernels_of(name, rng)}
    assert set(kernels) == {"map_direct", "map_tiled", "reduce", "product", "filter"}
    assert all(compiled(kernel, capability) for kernel in kernels.values())


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_transform_compiles(form, rng):
    name, x, options = FORMS[form](rng)
    plan = plans_of(getattr(blasify, name), x, route="fused", **options)[0]
    steps = [step for step in plan.steps if isinstance(step, FusedFilter)]
    assert steps
    assert all(compiled(kernel_for(step), 90) for step in steps)


def _reductions(x):
    top = x.max(1, keepdims=True)
    return (x / np.sqrt(top - x)).sum(1, keepdims=True) + np.fmin.reduce(x, 1, keepdims=True)


@pytest.mark.parametrize("capability", [75, 80, 89, 90, 100])
def test_sweeps_compile(capability):
    cases = [
        (_reductions, hollow((4096, 4099))),
        (_reductions, hollow((3, 1 << 31), "bfloat16")),
        (lambda x: x - x.min(0), hollow((300, 4096), "int16")),
        (lambda x: x.prod(1), hollow((1 << 20, 3), "bool")),
        (lambda x, y: (x * y).mean(2), hollow((512, 1, 600), "complex128"), hollow((512, 600))),
        (
            lambda x, i: x - (x * i).sum(1, keepdims=True),
            blasify.view(hollow((999,)), (64, 1000), start=-4, padded=True),
            blasify.iota((1000,)),
        ),
    ]
    for case in cases:
        steps = plans_of(blasify.fused, *case)[0].steps
        assert Sweep in map(type, steps)
        assert all(compiled(kernel_for(step), capability) for step in steps)


@pytest.mark.parametrize("nx", [1024, 3000, 16384])
def test_the_fused_filter_links_with_cufftdx(nx):
    pytest.importorskip("nvmath.bindings.mathdx", reason="install blasify[compile]")
    from blasify.backends.cuda import cufftdx

    x, spectrum = blasify.iq(hollow((64, nx, 32, 2), "int16")), np.ones(nx, np.complex64)
    plan = plans_of(blasify.fft_filter, x, spectrum, axis=1, transpose=(2, 1, 0), route="fused")[0]
    (step,) = (step for step in plan.steps if isinstance(step, FusedFilter))
    kernel = kernel_for(step)
    assert 0 < cufftdx.shared_bytes(step.fft, step.dtype, 90) <= 227 << 10
    assert cufftdx.cubin(kernel.name, kernel.source, step.fft, step.dtype, 90).startswith(
        b"\x7fELF"
    )


@pytest.mark.parametrize("dtype", dtypes.SUPPORTED)
def test_every_operator_compiles(dtype):
    def all_of_them(a):
        results = (ufunc(*[a] * ufunc.nin) for _, ufunc, _ in applicable(dtypes.SUPPORTED[dtype]))
        return sum(result.astype(np.complex128) for result in results).astype(
            dtypes.SUPPORTED[dtype]
        )

    (step,) = plans_of(blasify.elementwise, all_of_them, hollow((9,), dtype))[0].steps
    assert compiled(kernel_for(step), 90)


@pytest.mark.parametrize("capability", [80, 90])
def test_the_kernels_round_a_split_gram_matrix_compile(capability):
    z = hollow((4099, 515), "complex64")
    problem = problem_of(blasify.einsum, "ik,jk->ij", z, blasify.conj(z))
    steps = plans_for(as_twins(Task(problem)).problem, H100, "split")[0].steps
    kernels = [kernel_for(step) for step in steps if not isinstance(step, LibraryStep)]
    assert {"split", "product", "mirror"} <= {kernel.name for kernel in kernels}
    assert all(compiled(kernel, capability) for kernel in kernels)


@pytest.mark.parametrize("capability", [75, 100])
def test_scans_stencils_and_transforms_compile_for_other_cards(capability):
    card, image = replace(H100, capability=capability), hollow((4099, 4096))
    lines = blasify.iq(hollow((8192, 1024, 2), "int16"))
    plans = [
        plans_of(blasify.fused, lambda x: x.cumsum(0), image, target=card),
        plans_of(blasify.fused, lambda x: x.argmax(1), image, target=card),
        plans_of(blasify.correlate, image, hollow((5, 5)), target=card, route="fused"),
        plans_of(blasify.fft, lines, shift=True, target=card, route="fused"),
    ]
    steps = [step for each in plans for step in each[0].steps if not isinstance(step, LibraryStep)]
    assert all(compiled(kernel_for(step), capability) for step in steps)
