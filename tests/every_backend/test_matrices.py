"""Products by their special routes, conjugates, and triangular systems."""

import itertools
import pickle
import re
from functools import partial
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

import blasify
from blasify import conj, iq, reference
from blasify.operations import aliasing
from blasify.planning import planner
from blasify.routes import iq_gemm, split_precision
from tests.support.places import assert_agrees, get, poisoned, random
from tests.support.plans import each_plan, naming

MATMUL = "...ik,...kj->...ij"


def split(place, a, b, subscripts=MATMUL, **options):
    return get(blasify.einsum(subscripts, place.put(a), place.put(b), route="split", **options))


def worst_error(actual, a, b):
    a, b = (x.astype(np.result_type(x, "f8")) for x in (a, b))
    return (abs(actual - a @ b) / (abs(a) @ abs(b))).max()


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ik,kj->ij", [(21, 300), (300, 35)]),
        ("ki,jk->ji", [(67, 16), (24, 67)]),
        ("bik,jk->bij", [(3, 9, 40), (17, 40)]),
        ("kbi,bkj->ibj", [(33, 2, 5), (2, 33, 7)]),
        ("ik,k->i", [(13, 9), (9,)]),
        ("k,k->", [(19,), (19,)]),
        ("i,j->ij", [(5,), (6,)]),
    ],
)
def test_split_products_agree_in_every_layout(place, rng, dtype, subscripts, shapes):
    a, b = (random(rng, shape, dtype) for shape in shapes)
    expected = reference.einsum(subscripts, a, b)
    for actual, plan in each_plan(lambda: split(place, a, b, subscripts), 2):
        with naming(plan):
            assert plan.route == "split"
            assert_agrees(actual, expected, rtol=1e-6, atol=2e-5)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_split_products_keep_to_a_workspace_by_panels(place, rng, dtype):
    a, b = random(rng, (2, 130, 150), dtype), random(rng, (150, 70), dtype)
    bias, (x, y) = random(rng, (70,), dtype), map(place.put, (a, b))
    on_device, limit = place.put(bias), 50_000 * a.itemsize
    plan = blasify.plan(
        blasify.einsum,
        MATMUL,
        x,
        y,
        epilogue=lambda s: s + on_device,
        route="split",
        workspace_limit=limit,
    )
    assert plan.workspace_bytes <= limit
    assert_agrees(plan(x, y), reference.einsum(MATMUL, a, b) + bias)


def test_split_products_by_the_identity_and_of_small_integers_are_exact(place, rng):
    a = rng.integers(0, 2**32, (40, 48), np.uint32).view("f4")  # every exponent
    a = np.where(np.isfinite(a), a, 1)
    for values in a, np.where(abs(a) < 1e9, a, 1e-45).astype("f4"):
        assert (split(place, values, np.eye(48, dtype="f4")) == values).all()
        assert (split(place, np.eye(40, dtype="f4"), values) == values).all()
    a, b = rng.integers(-1000, 1000, (20, 300)), rng.integers(-30, 30, (300, 24))
    assert (split(place, a.astype("f4"), b.astype("f4")) == a @ b).all()


@pytest.mark.parametrize(
    "scales",
    [(1e-38, 1e3), (1e-19, 1e-17), (1e-41, 1e9), (1e37, 1e-37), (1e18, 1e18), (1e11, 1e11)],
)
def test_split_products_keep_their_accuracy_at_both_ends_of_the_range(place, rng, scales):
    a, b = (
        random(rng, shape) * np.float32(s)
        for shape, s in zip([(16, 256), (256, 24)], scales, strict=True)
    )
    assert worst_error(split(place, a, b), a, b) < 5e-7


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_split_products_put_infinities_and_nans_where_plain_ones_do(place, rng, dtype):
    a, b = random(rng, (2, 150, 40), dtype), random(rng, (2, 40, 70), dtype)
    a[0, 3, 5], a[0, 140, 1], a[1, 7, 39], b[1, 0, 69], b[0, 5, 2] = (
        np.inf,
        np.nan,
        -np.inf,
        np.inf,
        0,
    )
    a[1, 20, :2], b[1, :2, 30] = 3e38, 2
    actual = split(place, a, b).view("f4")
    with np.errstate(all="ignore"):
        parts = [
            np.einsum(MATMUL, x, y, dtype="f8") for x in (a.real, a.imag) for y in (b.real, b.imag)
        ]
        expected = (
            parts[0]
            if dtype == "float32"
            else np.stack([parts[0] - parts[3], parts[1] + parts[2]], -1)
        )
        expected = expected.reshape(actual.shape).astype("f4")
    is_sure = np.ones(actual.shape, bool)
    is_sure[1, 20] = False  # whether a sum overflows depends on its order
    assert_agrees(actual[is_sure], expected[is_sure], rtol=1e-5, atol=1e-4)
    assert actual[1, 20, 30 * a.itemsize // 4] == np.inf


def test_the_split_route_names_what_it_takes():
    with pytest.raises(ValueError, match="float32 and complex64, not float64"):
        blasify.einsum("ik,kj", np.ones((3, 3)), np.ones((3, 3)), route="split")


@pytest.mark.parametrize("dtype", [None, "int32", "int64"])
@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ik,jk->ij", [(8, 32), (12, 32)]),
        ("ik,kj->ij", [(21, 37), (37, 35)]),
        ("bki,kj->jbi", [(3, 9, 7), (9, 5)]),
        ("bik,bk->bi", [(3, 6, 18), (3, 18)]),
    ],
)
def test_int8_products_through_cublas_are_exact(place, rng, dtype, subscripts, shapes):
    a, b = (random(rng, shape, "int8") for shape in shapes)
    expected, operands = np.einsum(subscripts, a, b, dtype=dtype), [*map(place.put, (a, b))]
    for actual, plan in each_plan(
        lambda: blasify.einsum(subscripts, *operands, dtype=dtype, route="cublas"), 2
    ):
        with naming(plan):
            assert_agrees(actual, expected)


@pytest.mark.parametrize(
    ("k", "dtype"), [(2**17 - 1, "int32"), (262_147, "int32"), (262_147, "int64")]
)
def test_long_int8_sums_are_exact_or_wrap(place, k, dtype):
    if place.name == "emulated":
        pytest.skip("it is too large to emulate")
    a = np.full((4, k), -128, np.int8)
    a[1, :3] = 127
    actual = blasify.einsum(
        "ik,jk->ij", place.put(a), place.put(a.copy()), dtype=dtype, route="cublas"
    )
    assert_agrees(actual, np.einsum("ik,jk->ij", a, a, dtype=dtype))


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_half_types_may_give_float32(place, half):
    a, b = np.full((3, 200), 255, half), np.full((200, 5), 255, half)
    for route in "cublas", "fused":
        actual = blasify.einsum(
            "ik,kj->ij", place.put(a), place.put(b), dtype="float32", route=route
        )
        assert_agrees(actual, np.full((3, 5), 200 * 255**2, "f4"), rtol=0)


def test_dtype_is_numpys_for_every_pair_of_types(rng):
    names = [
        "bool",
        "int8",
        "uint8",
        "int32",
        "uint64",
        "float16",
        "float32",
        "float64",
        "complex64",
    ]
    for given, asked in itertools.product(names, names):
        a = (rng.integers(0, 100, (3, 4))).astype(given)
        for subscripts, operands in (
            ("ij->j", [a]),
            ("ik,jk", [a, a]),
            ("ik,jk,jl->", [a, a % 2 if a.dtype.kind in "iuf" else a, a > 90]),
        ):
            if np.can_cast(given, asked):
                expected = reference.einsum(subscripts, *operands, dtype=asked)
                assert_agrees(blasify.einsum(subscripts, *operands, dtype=asked), expected)
            else:
                with pytest.raises(TypeError, match=f"dtype={asked} cannot hold operand 0"):
                    blasify.einsum(subscripts, *operands, dtype=asked)
    assert (
        blasify.einsum("i,", np.ones(2, "i1"), 2.5, dtype=ml_dtypes.bfloat16).tolist() == [2.5] * 2
    )
    with pytest.raises(TypeError, match="not supported"):
        blasify.einsum("i", np.ones(2), dtype="text")


@pytest.mark.parametrize(
    "optimize",
    [
        False,
        "greedy",
        ("optimal", 10**6),
        ["einsum_path", (0, 1, 2, 3, 4)],
        ["einsum_path", (3,), (0, 1), (0, 2), (0, 1, 2)],
    ],
)
def test_optimize_changes_only_the_order(rng, optimize):
    a, b, c, d = (random(rng, shape, "float64") for shape in [(2, 3), (3, 4), (4, 5), (5, 6)])
    actual = blasify.einsum("ij,,jk,kl,lm", a, 2.0, b, c, d, optimize=optimize, route="cublas")
    assert_agrees(actual, 2 * a @ b @ c @ d)


def test_a_path_is_followed_or_refused():
    operands = np.ones((2, 30)), np.ones((30, 40)), np.ones((40, 50))
    for first, depth in ((0, 1), 30), ((1, 2), 40):
        path = ["einsum_path", first, (0, 1)]
        plan = blasify.plan(blasify.einsum, "ij,jk,kl", *operands, optimize=path, route="cublas")
        assert f"k={depth}" in next(line for line in str(plan).splitlines() if "Gemm" in line)
        assert (pickle.loads(pickle.dumps(plan))(*operands) == 1200).all()
    for bad in ["einsum_path", (0, 1)], ["einsum_path", (0, 3), (0, 1)], "quick":
        with pytest.raises(ValueError, match=r"does not join 3|is unknown"):
            blasify.einsum("ij,jk,kl", *operands, optimize=bad)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("subscripts", ["ik,kj->ij", "ik,jk->ij", "ki,kj->ji"])
def test_conjugates_are_factors_on_every_route(place, rng, dtype, subscripts):
    a, b = random(rng, (12, 12), dtype), random(rng, (12, 12), dtype)
    for x, y in (conj(a), b), (conj(a), conj(b)):
        expected, operands = reference.einsum(subscripts, x, y), [*map(place.put, (x, y))]
        for actual, plan in each_plan(lambda: blasify.einsum(subscripts, *operands), 4):  # noqa: B023
            with naming(plan):
                assert_agrees(actual, expected)
        if dtype == "complex64":
            assert_agrees(split(place, x, y, subscripts), expected)


def test_conjugates_serve_functions_and_epilogues(place, rng):
    x, raw = random(rng, (5, 40), "complex128"), random(rng, (40, 5, 2), "int16")
    a, b = conj(place.put(x)), conj(iq(place.put(raw), swap=True))
    samples = reference.iq(raw, swap=True)
    assert_agrees(blasify.multiply(a.T, b), (x.T * samples).conj())
    assert_agrees(blasify.fused(lambda v: v.sum(1), a), x.conj().sum(1))
    assert_agrees(blasify.einsum("ji->ij", b, epilogue=lambda s: s - a), (samples.T - x).conj())
    assert_agrees(blasify.add(conj(a), conj(b)[3, :, None]), x + samples[3, :, None])
    expected = x.conj()
    assert_agrees(blasify.elementwise(lambda v: v, a, out=conj(a)), expected)


def test_arithmetic_on_a_conjugate_is_numpys(rng):
    z = random(rng, (3, 3), "complex64")
    actual = blasify.einsum("ij", z, epilogue=lambda s: conj(z) * s + 2 * conj(z) - conj(z).imag)
    assert_agrees(actual, z.conj() * z + 2 * z.conj() + z.imag)
    assert np.asarray(iq(np.int8([[1, 2]])).conj()[0]) == 1 - 2j
    with pytest.raises(TypeError):
        np.add(z, z, out=conj(z))


def test_conj_of_what_is_not_a_complex_array():
    real = np.ones(3)
    assert conj(real) is real
    assert (conj(1 + 2j), conj(np.complex64(1j)), conj(3)) == (1 - 2j, -1j, 3)
    assert np.asarray(conj([1j])).tolist() == [-1j]
    with pytest.raises(TypeError, match="pass an array or a number"):
        conj("text")
    with pytest.raises(TypeError, match="out is a Conjugate"):
        blasify.add(1j, np.ones(2), out=conj(np.zeros(2, complex)))


def test_pytorchs_lazy_conjugate_is_read_in_place(torch_device):
    torch = pytest.importorskip("torch")
    a = torch.randn(64, 32, dtype=torch.complex64, device=torch_device)
    b = torch.randn_like(a)
    plan = blasify.plan(blasify.einsum, "ik,jk->ij", a, b.conj(), route="cublas")
    assert ("Gemm CN" in str(plan), plan.workspace_bytes) == (True, 0)
    torch.testing.assert_close(plan(a, b.conj()), a @ b.mH)
    torch.testing.assert_close(plan(a, b), a @ b.T)
    assert blasify.compare(blasify.abs, reference.abs, a.conj())
    with pytest.raises(ValueError, match="lazily conjugated"):
        blasify.add(a, a, out=b.conj())


def test_iq_takes_an_index_and_says_what_else_to_write(rng):
    raw = random(rng, (4, 3, 2), "int8")
    samples = reference.iq(raw)
    for index in (
        np.s_[:, 0],
        np.s_[..., 1],
        np.s_[1],
        np.s_[None, ::-1],
        np.s_[1, 2],
        samples.real > 0,
        [0, 2],
    ):
        assert_agrees(blasify.add(iq(raw)[index], 0), samples[index])
    with pytest.raises(IndexError, match="takes 3 axes"):
        iq(raw)[:, 0, 1]
    with pytest.raises(AttributeError, match="Reshape or transpose `raw`"):
        iq(raw).reshape(12)


@pytest.fixture
def small_twins(monkeypatch):
    monkeypatch.setattr(aliasing, "_LEAST_TWIN_FLOPS", 0)


@pytest.mark.parametrize("dtype", ["float32", "complex64", "complex128"])
@pytest.mark.parametrize(
    ("subscripts", "shape"),
    [
        ("ik,jk->ij", (70, 9)),
        ("ki,kj->ij", (9, 97)),
        ("bik,bjk->bji", (2, 32, 5)),
        ("ikl,jkm->iljm", (3, 4, 5)),
    ],
)
def test_an_operand_times_itself_uses_syrk(place, rng, small_twins, dtype, subscripts, shape):
    a = random(rng, shape, dtype)
    x = place.put(a)
    for first, second in itertools.product(*[[lambda v: v, conj][: 1 + (dtype != "float32")]] * 2):
        expected = reference.einsum(subscripts, first(a), second(a))
        with only_plans_with("syrk|herk"):
            out = place.put(poisoned(expected.shape, dtype))
            assert_agrees(blasify.einsum(subscripts, first(x), second(x), out=out), expected)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_a_split_gram_matrix_is_mirrored(place, rng, small_twins, monkeypatch, dtype):
    monkeypatch.setattr(split_precision, "_LEAST_HALVED", 300)
    a = random(rng, (21, 9) if place.name == "emulated" else (301, 9), dtype)
    x = place.put(a)
    with only_plans_with("Mirror"):
        actual = get(blasify.einsum("ik,jk->ij", conj(x), x, route="split"))
    assert_agrees(actual, reference.einsum("ik,jk->ij", a.conj(), a))
    assert (actual == actual.T.conj()).all()


def only_plans_with(pattern):
    """The plan for two arrays is made too, and need not match."""

    def chosen(problem, *arguments, propose=planner.plans_for):
        plans = propose(problem, *arguments[:4])
        matching = [x for x in plans if any(re.search(pattern, str(step)) for step in x.steps)]
        is_twin = len({factor.buffer for factor in problem.factors}) == 1
        return matching if is_twin or "int8" in pattern else plans

    return mock.patch.object(planner, "plans_for", chosen)


def test_two_arrays_of_one_layout_are_not_taken_for_one(place, rng, small_twins):
    a, b = random(rng, (40, 9)), random(rng, (40, 9))
    x, y = place.put(a), place.put(b)
    with only_plans_with("syrk|herk"):
        for operands, expected in ((x, x.T), a @ a.T), ((x, y.T), a @ b.T), ((y, y.T), b @ b.T):
            assert_agrees(
                blasify.einsum("ik,kj->ij", *operands, epilogue=lambda s: s + 1), expected + 1
            )


@pytest.mark.parametrize(
    ("subscripts", "shape"), [("fat,fbt->fab", (2, 5, 33)), ("tfa,tfb->fba", (20, 3, 4))]
)
def test_an_int8_correlator_is_exact_through_the_integer_gemm(
    place, rng, small_twins, subscripts, shape
):
    raw, other = (random(rng, (*shape, 2), "int8") for _ in range(2))
    plain, swapped = iq(raw), iq(other, swap=True)
    for a, b in (
        (plain, conj(plain)),
        (conj(swapped), plain),
        (plain, swapped),
        (conj(swapped), conj(swapped)),
    ):
        with only_plans_with("Gemm TN int8"):
            actual = blasify.einsum(subscripts, place.put(a), place.put(b), route="cublas")
        assert_agrees(actual, reference.einsum(subscripts, a, b), rtol=0)


def test_an_int8_correlator_takes_its_batch_in_chunks(place, rng, monkeypatch):
    monkeypatch.setattr(iq_gemm, "_CHUNK_BYTES", 3000)
    a, b = (iq(random(rng, (9, 5, 4, 2), "int8")) for _ in range(2))
    with only_plans_with("Gemm TN int8"):
        actual = blasify.einsum("tfa,tfb->fab", place.put(a), place.put(b), route="cublas")
    assert_agrees(actual, reference.einsum("tfa,tfb->fab", a, b), rtol=0)


def triangles(rng, shape, dtype, lower):
    a = random(rng, shape, dtype) / shape[-1] + 2 * np.eye(shape[-1], dtype=dtype)
    unused = ~np.tri(shape[-1], dtype=bool)
    return np.where(unused if lower else unused.T, np.nan, a).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((9, 9), (9, 4)),
        ((9, 9), (9,)),
        ((1, 1), (1, 3)),
        ((3, 5, 5), (5,)),
        ((6, 6), (2, 3, 6, 2)),
        ((3, 1, 4, 4), (2, 4, 1)),
        ((2, 65, 65), (2, 65, 3)),
        ((0, 3, 3), (3, 2)),
    ],
)
def test_solve_triangular(place, rng, dtype, a_shape, b_shape):
    for trans, lower, unit, order in (
        (0, False, False, "C"),
        ("T", True, True, "F"),
        (2, True, False, "C"),
        ("C", False, False, "F"),
    ):
        a, b = triangles(rng, a_shape, dtype, lower), random(rng, b_shape, dtype)
        a = a.mT.copy().mT if order == "F" else a
        expected = reference.solve_triangular(a, b, trans, lower, unit)
        assert_agrees(
            blasify.solve_triangular(place.put(a), place.put(b), trans, lower, unit), expected
        )
        out = place.put(poisoned(expected.shape[::-1], dtype).T)
        blasify.solve_triangular(place.put(a), place.put(b), trans, lower, unit, out=out)
        assert_agrees(out, expected)


def test_every_plan_of_a_triangular_system(place, rng):
    a, b = (
        triangles(rng, (2, 1, 70, 70), "complex64", True),
        random(rng, (2, 3, 70, 5), "complex64"),
    )
    for operands in (a[0, 0], b[0, 0]), (a, b):
        expected, given = (
            reference.solve_triangular(*operands, "C", True),
            [*map(place.put, operands)],
        )
        for actual, plan in each_plan(partial(blasify.solve_triangular, *given, "C", True), 2):
            with naming(plan):
                assert_agrees(actual, expected)


def test_solve_triangular_promotes_and_may_overwrite_either_operand(place, rng):
    a, b = np.triu(rng.integers(1, 5, (6, 6), np.int16)), random(rng, (12, 6))[::2]
    assert_agrees(
        blasify.solve_triangular(place.put(a), place.put(b)), reference.solve_triangular(a, b)
    )
    for number in 0, 1:
        operands = [a.astype("f4"), b.copy()]
        expected, operands = reference.solve_triangular(*operands), [*map(place.put, operands)]
        plan = blasify.plan(blasify.solve_triangular, *operands, 0, False, out=operands[number])
        assert (plan.workspace_bytes == 0) == number
        assert_agrees(pickle.loads(pickle.dumps(plan))(*operands, out=operands[number]), expected)


@pytest.mark.parametrize(
    ("a_shape", "b_shape", "trans", "message"),
    [
        ((3, 4), (3,), 0, "square"),
        ((3, 3), (4, 3), 0, "matrices of 3 rows"),
        ((2, 3, 3), (4, 3, 3), 0, "equal or 1"),
        ((3, 3), (3, 3), "H", "trans='H'"),
    ],
)
def test_bad_systems_leave_out_untouched(a_shape, b_shape, trans, message):
    out = np.zeros(b_shape)
    with pytest.raises(ValueError, match=message):
        blasify.solve_triangular(np.ones(a_shape), np.ones(b_shape), trans, out=out)
    assert not out.any()
