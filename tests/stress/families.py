"""Calls at awkward sizes that reach each family of generated kernels."""

import numpy as np

import blasify
from tests.support.cases import CASES
from tests.support.places import random


def _softmax(axis):
    def function(x):
        e = np.exp(x - x.max(axis, keepdims=True))
        return e / e.sum(axis, keepdims=True)

    return function


def _sweep(shape, function):
    return lambda rng: ("fused", (function, random(rng, shape)), {})


def _cube(shape):
    def case(rng):
        x = blasify.iq(random(rng, (*shape, 2), "int16"))
        options = {"axis": 1, "transpose": (2, 1, 0), "route": "fused"}
        return "fft_filter", (x, random(rng, shape[1], "complex64")), options

    return case


def _table(*names):
    return [CASES[name] for name in names]


FAMILIES = {
    "map_direct": _table(
        "add int8 misaligned",
        "add short",
        "add broadcast",
        "add strided and reversed",
        "abs I/Q",
        "ceil bfloat16",
    ),
    "map_tiled": _table(
        "add crossed",
        "add three ways",
        "ceil float16 turned",
        "einsum ij->ji float32 131x157",
        "einsum nhc->nch float32 2x3001x3",
        "einsum abcdef->fbdace float32 5x6x4x7x3x8",
    ),
    "reduce": _table(
        "leaky odd pitched",
        "leaky float16 deep",
        "einsum ij->i float32 33x1031",
        "einsum ij->j float32 3001x3",
        "einsum i,i-> float32 70000",
        "einsum nc,nc->n float32 1001x3",
    ),
    "product": _table(
        "einsum ik,kj->ij int32 70x37x44",
        "einsum ik,kj->ij complex128 70x37x44",
        "einsum bik,bkj->bij float32 3x17x9x12",
        "einsum acd,db->cba float32 20x15x36x24",
    ),
    "sweep": [
        _sweep((37, 3), _softmax(-1)),
        _sweep((5, 1031), _softmax(-1)),
        _sweep((2, 70_001), _softmax(-1)),
        _sweep((1031, 37), _softmax(0)),
        _sweep((300_007,), np.sum),
    ],
    "filter": [_cube((20, 1024, 9))],
    "filter of 3000": [_cube((9, 3000, 5))],
    "filter of 16384": [_cube((11, 16384, 13))],
}
