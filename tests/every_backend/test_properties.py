"""Seeded draws of shapes, strides and dtypes, through many plans, against the reference."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import blasify
from blasify import reference
from blasify.problems import dtypes
from tests.support.places import assert_agrees, poisoned, random
from tests.support.plans import each_plan, naming

# Draws, and plans for each. Where kernels have to be built there is time for fewer.
EFFORT = {
    "numpy": (60, 6),
    "h100_plans": (150, 12),
    "emulated": (14, 3),
    "cupy": (30, 4),
    "torch": (8, 2),
}


def laid_out(draw, values, can_reverse, can_broadcast=False):
    """An array with the shape of `values`, whose axes are permuted, padded, stepped or reversed."""
    rank = values.ndim
    order = draw(st.permutations(range(rank)))
    steps = [draw(st.sampled_from([1, 1, 1, 1, 2, -1 if can_reverse else 1])) for _ in range(rank)]
    starts = [draw(st.sampled_from([0, 0, 0, 1, 4])) for _ in range(rank)]
    room = [
        n * abs(step) + start for n, step, start in zip(values.shape, steps, starts, strict=True)
    ]
    memory = np.zeros([room[axis] for axis in order], values.dtype).transpose(np.argsort(order))
    view = memory[(*(slice(start, None) for start in starts), ...)]
    view = view[(*(slice(None, None, step) for step in steps), ...)]
    view[...] = values
    if can_broadcast and rank and view.size and draw(st.integers(0, 7)) == 0:
        view = np.broadcast_to(view[:1], view.shape)
    return view


def check(place, data, operation, arguments, **options):
    expected = np.asarray(getattr(reference, operation)(*arguments, **options))
    layout = laid_out(data.draw, poisoned(expected.shape, expected.dtype), place.name != "torch")
    placed, out = [place.put(argument) for argument in arguments], place.put(layout)

    def call():
        out[...] = 1 if expected.dtype.kind == "b" else 77
        return getattr(blasify, operation)(*placed, out=out, **options)

    most = EFFORT[place.name][1]
    for result, plan in each_plan(call, 1 if place.is_gpu and "mode" in options else most):
        with naming(plan):
            assert_agrees(result, expected)


def small_whole_numbers(rng, shape, dtype):
    """Their sums are exact in every float, so no cancellation can hide or fake an error."""
    if dtypes.kind(dtypes.SUPPORTED[dtype]) in "biu":
        return random(rng, shape, dtype)
    return np.asarray(
        np.round(random(rng, shape, "complex64" if "complex" in dtype else "float32") * 0.7)
    ).astype(dtypes.SUPPORTED[dtype])


def test_einsum(place):
    @settings(max_examples=EFFORT[place.name][0])
    @given(st.data())
    def run(data):
        draw, rng = data.draw, np.random.default_rng(0)
        extents = {
            label: draw(
                st.sampled_from([2, 3, 4, 5, 8, 12, 1, 17, 7, 0][: 10 if label == "e" else 9])
            )
            for label in "abcde"
        }
        count = draw(st.sampled_from([2, 2, 2, 1, 3]))
        is_unique = draw(st.integers(0, 4)) > 0
        term = st.lists(
            st.sampled_from("abcde"), min_size=2 * is_unique, max_size=4, unique=is_unique
        ).map("".join)
        terms = [draw(term) for _ in range(count)]
        labels = draw(st.permutations(sorted(set("".join(terms)))))
        output = "".join(label for label in labels if draw(st.integers(0, 2)) > 0)
        names = [
            "float32",
            "float32",
            *(n for n in dtypes.SUPPORTED if n != "bfloat16" or count < 3),
        ]
        dtype = draw(st.sampled_from(names))
        operands = [
            laid_out(
                draw,
                small_whole_numbers(rng, [extents[label] for label in term], dtype),
                place.name != "torch",
                True,
            )
            for term in terms
        ]
        check(place, data, "einsum", (f"{','.join(terms)}->{output}", *operands))

    run()


def test_elementwise(place):
    @settings(max_examples=EFFORT[place.name][0] * (3 if place.name == "emulated" else 1))
    @given(st.data())
    def run(data):
        draw, rng = data.draw, np.random.default_rng(0)
        shape = [
            draw(st.sampled_from([2, 3, 4, 5, 16, 33])) for _ in range(draw(st.integers(0, 3)))
        ]
        shape.insert(
            draw(st.integers(0, len(shape))),
            17_000 // int(np.prod(shape)) + draw(st.integers(1, 8)),
        )
        names = st.sampled_from(["float32", "int8", "float16", "float64", "complex64"])
        operands = [
            laid_out(draw, random(rng, shape, draw(names)), place.name != "torch", True)
            for _ in range(draw(st.integers(1, 3)))
        ]
        check(place, data, "elementwise", (lambda *xs: sum(xs[1:], xs[0]), *operands))

    run()


def test_filters(place):
    @settings(max_examples=EFFORT[place.name][0])
    @given(st.data())
    def run(data):
        draw, rng = data.draw, np.random.default_rng(0)
        shape = [draw(st.sampled_from([2, 1, 3, 4, 8, 9])) for _ in range(draw(st.integers(1, 4)))]
        axis = draw(st.integers(-len(shape), len(shape) - 1))
        shape[axis] = length = draw(st.sampled_from([16, 1, 2, 7, 31, 64, 100, 192, 331]))
        mode = draw(st.sampled_from(["aligned", "full", "same", "valid", "circular", None]))
        taps = (
            draw(st.integers(1, length + 3 * (mode in ("aligned", "full", "same"))))
            if mode
            else length
        )
        response = [draw(st.sampled_from([1, n if n > 1 else 3])) for n in shape]
        response[axis] = taps
        response = random(rng, response if draw(st.booleans()) else taps, "complex64")
        dtype = draw(st.sampled_from(["complex64", "int16", "float32", "complex128", "int8"]))
        is_iq, can_reverse = "int" in dtype, place.name != "torch"
        x = laid_out(draw, random(rng, shape + [2] * is_iq, dtype), can_reverse)
        x = blasify.iq(x, swap=draw(st.booleans())) if is_iq else x
        options = {"axis": axis, "transpose": draw(st.permutations(range(len(shape))))}
        if mode:
            options |= {
                "mode": mode,
                "window": draw(st.sampled_from([None, "hamming"])),
                "normalize": draw(st.booleans()),
            }
        if place.is_gpu:
            options["route"] = "cufft"  # a block FFT takes seconds to build for each size
        check(
            place,
            data,
            "pulse_compress" if mode else "fft_filter",
            (x, laid_out(draw, response, can_reverse)),
            **options,
        )

    run()


@pytest.mark.parametrize("mode", ["aligned", "full", "same", "valid", "circular"])
def test_the_reference_is_the_sum_that_defines_it(rng, mode):
    x, replica = random(rng, 11, "complex128"), random(rng, 4, "complex128")
    padded = np.tile(x, 3) if mode == "circular" else np.pad(x, 11)
    sums = [np.vdot(replica, padded[11 + lag : 15 + lag]) for lag in reference.lags(11, 4, mode)]
    assert_agrees(reference.pulse_compress(x, replica, mode=mode), sums)
