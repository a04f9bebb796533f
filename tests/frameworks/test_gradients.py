"""PyTorch's autograd: every gradient is right, or the call raises."""

import numpy as np
import pytest

import blasify
from blasify import dropin

torch = pytest.importorskip("torch")
from torch.autograd import forward_ad, gradcheck, gradgradcheck  # noqa: E402

DTYPES = {"d": torch.float64, "z": torch.complex128, "f": torch.float32, "c": torch.complex64}


@pytest.fixture
def leaf(torch_device):
    """leaf("z2x3") is a random complex128 tensor of shape (2, 3) that requires a gradient."""
    generator = torch.Generator().manual_seed(5)

    def make(text):
        shape = [int(extent) for extent in text[1:].split("x") if extent]
        values = torch.randn(shape, dtype=DTYPES[text[0]], generator=generator)
        return values.to(torch_device).requires_grad_()

    return make


def check(function, inputs):
    # Every entry of the Jacobian on the CPU, and random projections of it on a GPU.
    assert gradcheck(function, inputs, fast_mode=inputs[0].is_cuda)
    assert gradgradcheck(function, inputs, fast_mode=True)


@pytest.mark.parametrize(
    ("subscripts", "operands"),
    [
        ("ij,jk->ik", "d2x3 d3x4"),
        ("ij,jk", "z2x3 z3x2"),
        ("ij,jk->ki", "d2x3 z3x2"),
        ("ii->", "z3x3"),
        ("iji,jk->ki", "z2x3x2 d3x2"),
        ("iii,i->i", "d2x2x2 d1"),
        ("ij,k->i", "z2x3 z2"),
        ("ij,ij->", "d1x3 d2x1"),
        ("ij,j->i", "d2x3 d1"),
        ("...ij,...jk", "d2x1x2x3 d3x3x2"),
        ("i...,...->...i", "z2x3 d1x1"),
        ("ij,jk,kl->li", "z2x3 d3x2 z2x2"),
        (",i->i", "z d3"),
        ("->", "d"),
    ],
)
def test_einsum(leaf, subscripts, operands):
    check(lambda *xs: blasify.einsum(subscripts, *xs), [*map(leaf, operands.split())])


def test_einsum_with_numbers_integers_and_one_tensor_twice(leaf, torch_device):
    counts = torch.arange(3, device=torch_device)
    check(lambda a: blasify.einsum("ij,,j,kj->ik", a, 2 - 1j, counts, a), [leaf("d2x3")])
    check(lambda a, b: blasify.tensordot(blasify.transpose(a), b, 1), [leaf("d3x2"), leaf("z3")])


@pytest.mark.parametrize("slope", ["d", "d1", "d4", "d3x1", "z3x4"])
def test_leaky_contract(leaf, slope):
    check(blasify.leaky_contract, [leaf("d2x3x4"), leaf("d2x4"), leaf(slope)])


@pytest.mark.parametrize("slope", [0.1, 0, -2.0, np.float64(3)])
def test_leaky_contract_with_a_number(leaf, slope):
    check(lambda a, b: blasify.leaky_contract(a, b, slope), [leaf("d2x3x4"), leaf("d2x4")])


@pytest.mark.parametrize(
    ("name", "operands"),
    [
        ("ceil", "d5"),
        ("abs", "d5"),
        ("abs", "z2x2"),
        ("add", "d2x1 z3"),
        ("multiply", "z2x1 z3"),
        ("multiply", "d2x3 z"),
    ],
)
def test_elementwise(leaf, name, operands):
    check(getattr(blasify, name), [*map(leaf, operands.split())])


def test_lazy_bits_numbers_and_zero(leaf):
    check(lambda z: blasify.multiply(z.conj(), z.conj().imag), [leaf("z3")])
    check(lambda z: blasify.add(1, blasify.multiply(z, 2j)).conj(), [leaf("z3")])
    zero = leaf("z2").detach().zero_().requires_grad_()
    assert torch.autograd.grad(blasify.abs(zero).sum(), zero)[0].tolist() == [0, 0]


@pytest.mark.parametrize(
    ("operands", "options"),
    [
        ("z2x5 z5 z", {}),
        ("d4x2 d4 d1x1", {"axis": 0}),
        ("z2x3x1 z1x3x2 d", {"axis": -2, "transpose": (1, -1, 0)}),
        ("z4 z4 z1", {}),
    ],
)
def test_fft_filter(leaf, operands, options):
    def filtered(x, spectrum, scale):
        return blasify.fft_filter(x, spectrum, scale=scale, route="cufft", **options)

    check(filtered, [*map(leaf, operands.split())])


@pytest.mark.parametrize("mode", ["aligned", "full", "same", "valid", "circular"])
@pytest.mark.parametrize(
    ("operands", "options"),
    [
        ("z2x6 z4 d4", {}),
        ("d5x2 z3 z3", {"axis": 0, "normalize": True}),
        ("z1x4x2 d2x2x1 d2", {"axis": 1, "normalize": True, "transpose": (2, 0, 1)}),
    ],
)
def test_pulse_compress(leaf, mode, operands, options):
    def compressed(x, replica, window):
        return blasify.pulse_compress(
            x, replica, window=window, mode=mode, route="cufft", **options
        )

    check(compressed, [*map(leaf, operands.split())])


@pytest.mark.parametrize("window", [None, "hamming", np.arange(1.0, 7)], ids=str)
@pytest.mark.parametrize("mode", ["aligned", "full", "same"])
def test_a_long_replica_and_fixed_windows(leaf, mode, window):
    options = {"mode": mode, "window": window, "route": "cufft"}
    inputs = [leaf("z3"), leaf("z6")]
    with torch.inference_mode():  # which is where the window gets cached
        blasify.pulse_compress(*inputs, **options)
    check(lambda x, replica: blasify.pulse_compress(x, replica, **options), inputs)


def test_iq_samples(leaf, torch_device):
    raw = torch.arange(-10, 10, dtype=torch.int16, device=torch_device).reshape(2, 5, 2)
    x = blasify.iq(raw, swap=True)
    check(lambda r: blasify.pulse_compress(x, r, route="cufft"), [leaf("z3")])
    check(lambda w: blasify.einsum("ij,j->i", x, w), [leaf("z5")])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_each_gradient_has_its_operands_dtype(leaf, dtype):
    a, b = leaf("f4x3x8").detach().to(dtype).requires_grad_(), leaf("f4x8")
    slope = torch.tensor(0.25, requires_grad=True)  # on the CPU, where PyTorch takes it as a number
    ours = torch.autograd.grad(blasify.leaky_contract(a, b, slope).square().sum(), (a, b, slope))
    sums = torch.einsum("kij,kj->ij", a.float(), b)
    loss = torch.where(sums < 0, sums * slope, sums).square().sum()
    torch.testing.assert_close(ours, torch.autograd.grad(loss, (a, b, slope)))


def test_empty_operands(leaf):
    x, replica = leaf("z0x5"), leaf("z2")
    blasify.pulse_compress(x, replica).abs().sum().backward()
    assert (x.grad.shape, replica.grad.tolist()) == ((0, 5), [0, 0])
    bias = leaf("d3")
    blasify.add(leaf("d0x3"), bias).sum().backward()
    assert bias.grad.tolist() == [0, 0, 0]


def test_plans_and_the_dropin_that_returns(leaf):
    a, b = leaf("d2x3"), leaf("d3")
    planned = blasify.plan(blasify.einsum, "ij,j", a, b)
    check(planned, [a, b])
    with pytest.raises(ValueError, match="the plan was made for"):
        planned(leaf("d4x3"), b)
    assert dropin.ceil_tensor(a).grad_fn is not None


def test_torch_func_grad(leaf):
    a, b = leaf("d2x3").detach(), leaf("d3").detach()
    gradient = torch.func.grad(lambda a: blasify.einsum("ij,j", a, blasify.abs(b * 1)).sum())(a)
    torch.testing.assert_close(gradient, b.abs().expand(2, 3))


def test_a_changed_operand_is_noticed_only_where_it_matters(leaf):
    x = leaf("d3") * 1
    total, product = blasify.add(x, x), blasify.multiply(x, x)
    x += 1
    total.sum().backward(retain_graph=True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


def test_what_has_no_gradient_raises(leaf):
    w, z = leaf("f4"), leaf("c4")
    x, out = w.detach().clone(), torch.full_like(w, 7)
    planned = blasify.plan(blasify.ceil, x, out=out)
    for call in [
        lambda: blasify.ceil(w, out=out),
        lambda: blasify.ceil(x, out=w),
        lambda: planned(w, out=out),
        lambda: blasify.elementwise(np.sin, w),
        lambda: blasify.elementwise(lambda v: v * w + 1, x),
        lambda: blasify.einsum("i,i", w, w, epilogue=np.tanh),
        lambda: blasify.einsum("i", x, epilogue=lambda s: s * w),
        lambda: blasify.fft_filter(z, z, epilogue=np.abs),
        lambda: blasify.fft_filter(z.cpu(), z.cpu(), device="cuda"),
        lambda: dropin.add_ints(w, x, out, 4),
        lambda: dropin.leaky_triple_loop(x, x, w, out, 4, 1, 1, 1),
    ]:
        with pytest.raises(blasify.BlasifyError, match="gradient"):
            call()
    assert out.tolist() == [7] * 4
    with torch.no_grad():
        assert torch.equal(blasify.ceil(w, out=out), w.ceil())


def test_forward_mode_and_vmap_raise(leaf):
    x = leaf("f4").detach()
    out = torch.empty_like(x)
    planned = blasify.plan(blasify.abs, x, out=out)
    planned(x, out=out)
    blasify.abs(x)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, torch.ones_like(x))
        for call in (lambda: blasify.abs(dual), lambda: planned(dual, out=out)):
            with pytest.raises(ValueError, match="forward-mode"):
                call()
        assert torch.equal(blasify.abs(x), x.abs())
    with pytest.raises(ValueError, match="forward-mode"):
        torch.func.jvp(blasify.abs, (x,), (x,))
    with pytest.raises(ValueError, match="vmap"):
        torch.vmap(blasify.abs)(x)


def test_einsum_with_conjugates_and_a_dtype(leaf, torch_device):
    samples = blasify.iq(
        torch.arange(6, dtype=torch.int8, device=torch_device).reshape(3, 2)
    ).conj()
    check(lambda a: blasify.einsum("ij,kj,j->ik", a, blasify.conj(a), samples), [leaf("z2x3")])
    check(
        lambda a: blasify.einsum("ij,kj", a, a, dtype="complex128", optimize=False), [leaf("d2x3")]
    )


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n": 7, "norm": "ortho", "shift": True},
        {"n": 2, "axis": 0, "norm": "forward", "shift": True, "transpose": (1, 0)},
        {"axis": (1, 0), "n": (3, 6), "shift": True, "window": "hamming"},
        {"axis": (0, 1), "n": (6, 5), "shift": True},
    ],
)
def test_transforms(leaf, name, options):
    x = leaf("d3x4" if name == "rfft" else "z3x4")
    check(lambda x: getattr(blasify, name)(x, **options), [x])


@pytest.mark.parametrize(
    ("name", "operands", "options"),
    [
        ("fft", "d2x5 z4", {"n": 4}),
        ("ifft", "z5x2 d3", {"n": 3, "axis": 0, "shift": True}),
        ("rfft", "d3x4 d4x1", {"axis": (1, 0)}),
        ("irfft", "z2x3 z3", {"n": 7}),
    ],
)
def test_a_transforms_window(leaf, name, operands, options):
    transform = getattr(blasify, name)
    check(lambda x, window: transform(x, window=window, **options), [*map(leaf, operands.split())])


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("operands", ["d2x6 d3", "z4x3 z2x3", "d2x3 z3x4", "d1x2x3x2 d2x2x1"])
def test_correlate(leaf, mode, operands):
    check(lambda x, w: blasify.correlate(x, w, mode), [*map(leaf, operands.split())])


@pytest.mark.parametrize("options", [(0, False, False), ("T", True, True), ("C", False, False)])
@pytest.mark.parametrize("operands", ["d3x3 d3", "z2x3x3 z3x2", "z3x3 d2x3x1", "d2x3x3 z3"])
def test_solve_triangular(leaf, options, operands):
    a, b = map(leaf, operands.split())
    check(lambda a, b: blasify.solve_triangular(a + 5 * torch.eye(3).to(a), b, *options), [a, b])
