"""The one table of cases. Each meets every route on every backend, and is compiled for a GPU.

A case is a function of a random generator that gives (operation's name, arguments, options).
Sizes are odd, and just large enough to reach the vector and tile code.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import blasify
from tests.support.places import random

CASES = {}


def case(name, operation, arguments, **options):
    CASES[name] = lambda rng: (operation, arguments(lambda *a: random(rng, *a)), options)


def einsum(subscripts, dtype="float32", name="", view=None, **sizes):
    """Labels have the extents in `sizes`. `view` changes the operands' layouts."""
    options = {key: sizes.pop(key) for key in ("epilogue",) if key in sizes}
    terms = subscripts.split("->")[0].split(",")
    types = dtype.split(",") * len(terms)

    def arguments(r):
        operands = [
            r([sizes[label] for label in term], t) for term, t in zip(terms, types, strict=False)
        ]
        return (subscripts, *(view(*operands) if view else operands))

    extents = "x".join(map(str, sizes.values()))
    case(f"einsum {subscripts} {dtype} {extents} {name}".strip(), "einsum", arguments, **options)


N = 20_011
for dtype in ("float16", "bfloat16", "float32", "float64"):
    case(f"ceil {dtype}", "ceil", lambda r, d=dtype: (r(N, d) * 9,))
    case(
        f"ceil {dtype} turned",
        "ceil",
        lambda r, d=dtype: (r((3, 72, 88), d).transpose(2, 0, 1)[:, ::-1],),
    )
    case(
        f"leaky {dtype}",
        "leaky_contract",
        lambda r, d=dtype: (r((9, 7, 72), d), r((9, 72), d), r(1, d)),
    )
    case(
        f"leaky {dtype} deep",
        "leaky_contract",
        lambda r, d=dtype: (r((1536, 5, 8), d), r((1536, 8), d), 0.1),
    )
case("leaky odd pitched", "leaky_contract", lambda r: (r((31, 12, 67))[:, :10], r((31, 67)), -3.0))
case("leaky one of each", "leaky_contract", lambda r: (r((1, 1, 1)), r((1, 1)), 0.5))
case("leaky slope by column", "leaky_contract", lambda r: (r((5, 6, 40)), r((5, 40)), r(40)))
for dtype in (
    "int8",
    "uint16",
    "int32",
    "int64",
    "float16",
    "float32",
    "complex64",
    "complex128",
    "bool",
):
    case(f"add {dtype} misaligned", "add", lambda r, d=dtype: (r(N + 1, d)[1:], r(N + 3, d)[3:]))
    case(f"multiply {dtype}", "multiply", lambda r, d=dtype: (r(N, d), r(N, d)))
case("add short", "add", lambda r: (r(3, "int32"), r(3, "int32")))
case("add broadcast", "add", lambda r: (r((130, 1, 8)), r((17, 8), "float16")))
case("add crossed", "add", lambda r: (r((131, 150)), r((150, 131)).T))
case(
    "add three ways",
    "elementwise",
    lambda r: (
        lambda x, y, z: x + y * z,
        r((28, 28, 28)),
        r((28, 28, 28)).transpose(2, 0, 1),
        r((28, 28, 28)).transpose(1, 2, 0),
    ),
)
case(
    "add narrow turned to wide",
    "add",
    lambda r: (r((160, 144), "int8").T, r((144, 160), "float64")),
)
case("add strided and reversed", "add", lambda r: (r(2 * N)[::2], r(N)[::-1]))
case("multiply by a number", "multiply", lambda r: (r(N, "int16"), 2.5))
case("multiply by a complex number", "multiply", lambda r: (r(100), 2 - 1j))
case("abs complex64", "abs", lambda r: (r(N + 1, "complex64")[1:],))
case("abs complex128", "abs", lambda r: (r((7, 9), "complex128"),))
case("abs I/Q", "abs", lambda r: (blasify.iq(r((N, 2), "int16")),))
case("multiply by the index", "multiply", lambda r: (r(N), blasify.iota((N,))))
for name, strides in (("shifted", (144, 1)), ("turned", (1, 160))):
    case(
        f"add padded {name}",
        "add",
        lambda r, s=strides: (
            r((160, 144)),
            blasify.view(r(N), (160, 144), s, start=-3, padded=True),
        ),
    )
case("abs planar I/Q", "abs", lambda r: (blasify.iq(r((2, 50), "int8").T, swap=True),))

for dtype in ("float32", "float16", "int8", "complex128"):
    einsum("ij->ji", dtype, i=144, j=160)
    einsum("abc->bac", dtype, a=70, b=66, c=4)
einsum("ij->ji", i=131, j=157)
einsum("nhc->nch", n=2, h=3001, c=3)
einsum("nch->nhc", n=2, h=3000, c=3)
einsum("abc->bac", a=50, b=66, c=5)
einsum("abc->bac", a=21, b=22, c=48)
einsum("abcdef->fbdace", a=5, b=6, c=4, d=7, e=3, f=8)
einsum("abcdef->fedcba", a=4, b=6, c=5, d=7, e=3, f=8)
einsum("ii->i", i=9)
einsum("ii->", i=9)
einsum("iij,jk->ik", i=5, j=6, k=7)
einsum("ij->", i=301, j=100)
einsum("ij->i", i=33, j=1031)
einsum("ij->j", i=3001, j=3)
einsum("ijk->j", i=12, j=9, k=40)
einsum("ijk->ki", i=12, j=9, k=40)
einsum("i,i->", i=70_000)
einsum("i,i->i", i=100)
einsum("i,j->ij", i=130, j=132)
einsum("nc,nc->n", n=1001, c=2)
einsum("nc,nc->n", n=1001, c=3)
einsum("bic,bicf->bif", b=3, i=5, c=1, f=7)
einsum("ij,j->i", i=67, j=520)
einsum("ij,i->j", i=1100, j=36)
einsum("ij,i->j", i=5000, j=37)
einsum("ij,ji->", i=140, j=150)
einsum("ij,k->i", i=6, j=7, k=8)
einsum("i,i,i->", i=999)
einsum("ij,jk,kl->il", i=9, j=20, k=3, l=11)
einsum("ab,bc,cd,da,e->e", "float16", a=3, b=4, c=5, d=6, e=2)
einsum(
    "bi,ij,bj->b",
    "bfloat16",
    b=9,
    i=12,
    j=10,
    name="exact",
    view=lambda *xs: [np.sign(x) for x in xs],
)
for dtype in (
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "complex64",
    "complex128",
    "int32",
    "uint8",
    "int64",
    "bool",
):
    einsum("ik,kj->ij", dtype, i=70, k=3 if dtype == "bool" else 37, j=44)
einsum("ik,kj->ij", "int8,float32", i=9, k=10, j=11)
einsum("ik,kj->ij", "float32,complex64", i=9, k=10, j=11)
einsum("ki,jk->ji", i=132, k=24, j=68)
einsum("bik,bkj->bij", b=3, i=17, k=9, j=12)
einsum("abik,bkj->aibj", a=2, b=3, i=8, k=9, j=12)
einsum("adb,cd->cba", a=24, d=20, b=32, c=24)
einsum("acd,db->cba", a=20, c=15, d=36, b=24)
einsum("aged,cbfg->fedcba", a=8, g=12, e=3, d=4, c=3, b=5, f=2)
einsum("dca,cbd->ba", d=40, c=30, a=6, b=5)
einsum("bik,bjk->bij", b=2, i=3, j=4, k=2048)
einsum("ik,kj->ij", name="sliced", i=24, k=30, j=22, view=lambda a, b: (a[1::2, :15], b[::2, 3:]))
einsum(
    "bik,bkj->bij", name="reversed", b=3, i=8, k=9, j=10, view=lambda a, b: (a[::-1], b[:, ::-1])
)
einsum(
    "bik,bkj->bij",
    name="broadcast",
    b=3,
    i=8,
    k=9,
    j=10,
    view=lambda a, b: (np.broadcast_to(a[0], a.shape), b),
)
einsum(
    "ik,kj->ij",
    name="both broadcast",
    i=8,
    k=9,
    j=10,
    view=lambda a, b: (np.broadcast_to(a[:, :1], a.shape), b[:1]),
)
einsum(
    "ik,kj->ij",
    name="windows",
    i=40,
    k=9,
    j=5,
    view=lambda a, b: (sliding_window_view(a.ravel()[:60], 9), b),
)
einsum("ik,kj->ij", name="to bool", i=9, k=10, j=12, epilogue=lambda s: s > 100)
einsum("ik,kj->ij", "float16", name="tanh", i=9, k=10, j=12, epilogue=lambda s: np.tanh(0.5 * s))
einsum("ik,kj->ij", "complex64", name="power", i=9, k=10, j=12, epilogue=lambda s: abs(s) ** 2)
case(
    "einsum I/Q",
    "einsum",
    lambda r: ("bc,ct->bt", r((5, 8), "complex64"), blasify.iq(r((8, 33, 2), "int16"))),
)
case("einsum numbers", "einsum", lambda r: (",ij,,j->i", 2.0, r((4, 5)), np.float32(3), r(5)))
case(
    "einsum narrow times complex",
    "einsum",
    lambda r: ("kij,kj,->ij", r((200, 8, 128), "int8"), r((200, 128), "int8"), 1j),
)
case("einsum ellipsis", "einsum", lambda r: ("...ik,...kj", r((2, 1, 4, 5)), r((3, 5, 6))))

FORUM = {"axis": 1, "transpose": (2, 1, 0)}
for nx in (64, 60, 67, 192):
    case(
        f"forum {nx}",
        "fft_filter",
        lambda r, n=nx: (blasify.iq(r((12, n, 10, 2), "int16")), r(n, "complex64")),
        scale=nx,
        **FORUM,
    )
case(
    "forum 3000",
    "fft_filter",
    lambda r: (blasify.iq(r((4, 3000, 2, 2), "int16")), r(3000, "complex64")),
    **FORUM,
)
case(
    "forum 4096",
    "fft_filter",
    lambda r: (blasify.iq(r((7, 4096, 2, 2), "uint8")), r(4096, "complex64")),
    **FORUM,
)
case(
    "filter double",
    "fft_filter",
    lambda r: (r((3, 64), "complex128"), r((3, 64), "complex64")),
    scale=1j,
)
case("filter one sample", "fft_filter", lambda r: (r((3, 1)), r(1, "complex64")))
case(
    "filter bank",
    "fft_filter",
    lambda r: (r((1, 3, 64)), r((5, 1, 64), "complex64")),
    epilogue=np.abs,
)
for mode in ("aligned", "full", "same", "valid", "circular"):
    case(
        f"pulse {mode}",
        "pulse_compress",
        lambda r: (r((3, 53), "complex64"), r(8, "complex64")),
        mode=mode,
    )
    case(
        f"pulse {mode} long",
        "pulse_compress",
        lambda r: (r(9001, "complex64"), r(13, "complex64")),
        mode=mode,
    )
case(
    "pulse long replica",
    "pulse_compress",
    lambda r: (r((2, 5), "complex64"), r(40, "complex64")),
    mode="same",
)
case(
    "pulse first axis",
    "pulse_compress",
    lambda r: (blasify.iq(r((50, 9, 2), "int8"), swap=True), r(7)),
    axis=0,
    window="hamming",
    normalize=True,
)
case(
    "pulse each its own",
    "pulse_compress",
    lambda r: (r((4, 50), "int16"), r((4, 9), "complex64")),
    normalize=True,
    transpose=(1, 0),
)
case(
    "pulse bank",
    "pulse_compress",
    lambda r: (r((1, 50), "complex64"), r((7, 9), "complex64")),
    mode="same",
    epilogue=lambda s: 20 * np.log10(abs(s) + 1),
)
