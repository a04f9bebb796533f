"""Each error names the value, is a BlasifyError, and comes before anything is written."""

import math
import sys

import numpy as np
import pytest

import blasify
from blasify import backends, dropin

F, Z, I = np.ones((4, 6), "f4"), np.ones((4, 6), "c8"), np.ones(24, "i4")  # noqa: E741
FLAT, RAW = F.ravel(), np.ones(48, "i2")


def read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


# Each call gets `o`, a float32 (4, 6) output, and `z`, a complex64 one.
BAD = [
    (
        ValueError,
        r"\(4, 6\), \(5,\) do not broadcast",
        lambda o, z: blasify.add(F, F[0, :5], out=o),
    ),
    (ValueError, r"out has shape \(4, 6\).*\(6,\)", lambda o, z: blasify.ceil(F[0], out=o)),
    (TypeError, "out has dtype complex64.*float32", lambda o, z: blasify.ceil(F, out=z)),
    (ValueError, "read-only", lambda o, z: blasify.ceil(F, out=read_only(o))),
    (
        ValueError,
        "share memory",
        lambda o, z: blasify.ceil(F, out=np.lib.stride_tricks.as_strided(o, (4, 6), (4, 4))),
    ),
    (TypeError, "out is a list", lambda o, z: blasify.ceil(F, out=[])),
    (TypeError, r"ceil is not supported on \(complex64\)", lambda o, z: blasify.ceil(Z, out=z)),
    (TypeError, "dtype object", lambda o, z: blasify.abs(F.astype(object))),
    (TypeError, "builtins.str", lambda o, z: blasify.add(F, "1", out=o)),
    (TypeError, "mask", lambda o, z: blasify.abs(np.ma.array(F), out=o)),
    (OverflowError, "300 is outside int8", lambda o, z: blasify.add(I.astype("i1"), 300)),
    (TypeError, "numpy.where", lambda o, z: blasify.elementwise(lambda x: max(x, 0), F, out=o)),
    (TypeError, "numpy.sum cannot be fused", lambda o, z: blasify.elementwise(np.sum, F, out=o)),
    (TypeError, r"\.mean cannot be fused", lambda o, z: blasify.elementwise(lambda x: x.mean(), F)),
    (TypeError, "math module", lambda o, z: blasify.elementwise(math.exp, F, out=o)),
    (TypeError, "returned tuple", lambda o, z: blasify.elementwise(lambda x: (x, x), F, out=o)),
    (TypeError, "not a function", lambda o, z: blasify.elementwise("x + 1", F, out=o)),
    (TypeError, "more than 2000", lambda o, z: blasify.elementwise(lambda x: sum([x] * 9999), F)),
    (
        ValueError,
        "'j' has size 6 in operand 0 and size 4 in operand 1",
        lambda o, z: blasify.einsum("ij,jk", F, F, out=o),
    ),
    (ValueError, "'i' has sizes 4 and 6 within operand 0", lambda o, z: blasify.einsum("ii", F)),
    (ValueError, "2 terms and there are 1", lambda o, z: blasify.einsum("ij,jk", F, out=o)),
    (
        ValueError,
        r"3 labels and operand 0, of shape \(4, 6\)",
        lambda o, z: blasify.einsum("ijk", F),
    ),
    (ValueError, "'k' is in no operand", lambda o, z: blasify.einsum("ij->ik", F, out=o)),
    (ValueError, "'i' appears 2 times", lambda o, z: blasify.einsum("ij->ii", F, out=o)),
    (ValueError, "';' in the term", lambda o, z: blasify.einsum("i;", F, out=o)),
    (ValueError, "precision='low'", lambda o, z: blasify.einsum("ij", F, precision="low", out=o)),
    (
        ValueError,
        "route='cufft' cannot run a contraction",
        lambda o, z: blasify.einsum("ij", F, route="cufft", out=o),
    ),
    (TypeError, "wrong type", lambda o, z: blasify.einsum("ij", F, route=["fused"], out=o)),
    (
        ValueError,
        "no exact int32 product",
        lambda o, z: blasify.einsum("i,i", I, I, route="cublas"),
    ),
    (
        ValueError,
        r"epilogue has shape \(24,\)",
        lambda o, z: blasify.einsum("ij", F, epilogue=lambda s: s + FLAT, out=o),
    ),
    (ValueError, r"\(k, i, j\)", lambda o, z: blasify.leaky_contract(F, F, 0.1, out=o)),
    (ValueError, "axis=2 is outside", lambda o, z: blasify.fft_filter(Z, Z[0], axis=2, out=z)),
    (ValueError, "5 frequencies.*6 samples", lambda o, z: blasify.fft_filter(Z, Z[0, :5], out=z)),
    (ValueError, "sizes must be equal or 1", lambda o, z: blasify.fft_filter(Z, Z[:3], out=z)),
    (ValueError, "1 axis or 2", lambda o, z: blasify.fft_filter(Z, Z[None], out=z)),
    (
        ValueError,
        r"transpose=\(0, 0\)",
        lambda o, z: blasify.fft_filter(Z, Z, transpose=(0, 0), out=z),
    ),
    (ValueError, "device='tpu'", lambda o, z: blasify.fft_filter(Z, Z, device="tpu", out=z)),
    (
        ValueError,
        "read-only",
        lambda o, z: blasify.fft_filter(Z, Z, device="cuda", out=read_only(z)),
    ),
    (
        ValueError,
        "replica has 0 samples",
        lambda o, z: blasify.pulse_compress(Z, Z[0, :0], window="hann", out=z),
    ),
    (
        ValueError,
        "mode='linear'.*'aligned'",
        lambda o, z: blasify.pulse_compress(Z, Z[0], mode="linear", out=z),
    ),
    (
        ValueError,
        "24 samples and the signal 6",
        lambda o, z: blasify.pulse_compress(Z, FLAT, mode="valid"),
    ),
    (
        ValueError,
        "24 samples and the signal 6",
        lambda o, z: blasify.pulse_compress(Z, FLAT, mode="circular", out=z),
    ),
    (
        ValueError,
        "window='hamm1ng'",
        lambda o, z: blasify.pulse_compress(Z, Z[0], window="hamm1ng", out=z),
    ),
    (ValueError, "window of 6", lambda o, z: blasify.pulse_compress(Z, Z[0], window=FLAT, out=z)),
    (ValueError, r"shape \(48,\).*reshape", lambda o, z: blasify.iq(RAW)),
    (TypeError, "dtype float32", lambda o, z: blasify.iq(F[:, :2])),
    (ValueError, "length is -1", lambda o, z: blasify.lags(-1, 2)),
    (
        ValueError,
        "A has 24 elements and these sizes reach 54",
        lambda o, z: dropin.leaky_triple_loop(FLAT, FLAT, FLAT, o, 6, 4, 2, 5),
    ),
    (
        ValueError,
        "C has 0 elements",
        lambda o, z: dropin.leaky_triple_loop(FLAT, FLAT, FLAT[:0], o, 6, 4, 1, 4),
    ),
    (
        ValueError,
        "sz4 is -1",
        lambda o, z: dropin.leaky_triple_loop(FLAT, FLAT, FLAT, o, 6, 4, 1, -1),
    ),
    (
        TypeError,
        "B has dtype int32",
        lambda o, z: dropin.leaky_triple_loop(FLAT, I, FLAT, o, 6, 4, 1, 4),
    ),
    (
        ValueError,
        "read-only",
        lambda o, z: dropin.leaky_triple_loop(FLAT, FLAT, FLAT, read_only(o), 6, 4, 1, 4),
    ),
    (ValueError, "d_in has 24 elements", lambda o, z: dropin.add_ints(FLAT, FLAT, o, 25)),
    (TypeError, "N is 2.0", lambda o, z: dropin.add_ints(FLAT, FLAT, o, 2.0)),
    (ValueError, "not C-contiguous", lambda o, z: dropin.add_ints(FLAT, FLAT, o.T, 24)),
    (ValueError, "rows of width 5", lambda o, z: dropin.abs_complex(o, Z, 5)),
    (
        ValueError,
        "vector has 5 elements",
        lambda o, z: dropin.unpack_pulse_compress_transpose(RAW, z, 6, 2, 2, Z[0, :5]),
    ),
    (TypeError, "cannot be planned", lambda o, z: blasify.plan(np.add, F, F)),
    (
        ValueError,
        "workspace_limit=-1",
        lambda o, z: blasify.plan(blasify.ceil, F, workspace_limit=-1),
    ),
    (
        ValueError,
        "leanest plan needs",
        lambda o, z: blasify.plan(blasify.fft_filter, Z, Z, route="cufft", workspace_limit=8),
    ),
    (
        ValueError,
        r"float32\[6\].*made for float32\[4, 6\]",
        lambda o, z: blasify.plan(blasify.ceil, F)(F[0], out=o),
    ),
    (TypeError, "got 2 arguments and takes 1", lambda o, z: blasify.plan(blasify.ceil, F)(F, o)),
]


@pytest.mark.parametrize(("error", "text", "call"), BAD, ids=[text for _, text, _ in BAD])
def test_bad_input_is_refused_and_writes_nothing(error, text, call):
    real, complex_ = np.full((4, 6), 7, "f4"), np.full((4, 6), 7, "c8")
    with pytest.raises(error, match=text) as caught:
        call(real, complex_)
    assert isinstance(caught.value, blasify.BlasifyError)
    assert (real == 7).all()
    assert (complex_ == 7).all()


def test_an_integer_is_checked_at_every_call():
    x = np.ones(3, "u1")
    assert blasify.add(x, 200).tolist() == [201] * 3
    with pytest.raises(OverflowError, match="-1 is outside uint8"):
        blasify.add(x, -1)


def test_a_gpu_without_the_extra_gets_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    monkeypatch.delitem(sys.modules, "blasify.backends.cuda.device", raising=False)
    with pytest.raises(ImportError, match=r"pip install 'blasify\[cu13\]'"):
        backends.device(99)
