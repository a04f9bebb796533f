"""Problems whose keys, and whose tuned plans on an H100, are stored as blasify 0.1.0 knew them.

Run with that release on the path, it prints stored/wisdom-0.1.0.json.
"""

import hashlib
import json
from types import SimpleNamespace

import numpy as np

import blasify
from blasify.planning import planner, tuning, wisdom
from tests.support.problems import H100, hollow, problem_of


def problems():
    def compressed(shape, taps, **options):
        x = blasify.iq(hollow((*shape, 2), "int16"))
        return problem_of(blasify.pulse_compress, x, hollow((taps,), "complex64"), **options)

    for subscripts, shapes, dtype in [
        ("ik,kj->ij", [(4096, 4096)] * 2, "float32"),
        ("ik,jk->ij", [(1001, 515)] * 2, "complex64"),
        ("bik,bkj->bij", [(8, 300, 64), (8, 64, 100)], "float16"),
        ("ik,kj->ij", [(512, 512)] * 2, "int8"),
        ("kij,kj->ij", [(64, 64, 4096), (64, 4096)], "float64"),
        ("ij,jk,kl->il", [(100, 200), (200, 30), (30, 400)], "float32"),
    ]:
        yield problem_of(blasify.einsum, subscripts, *(hollow(shape, dtype) for shape in shapes))
    turned = {"axis": 1, "transpose": (2, 1, 0)}
    for shape in (256, 1024, 128), (64, 16384, 32), (250, 2048, 60), (128, 3000, 64):
        yield compressed(shape, shape[1], mode="circular", **turned)
    yield compressed((2048, 8192), 512, window="hann", epilogue=lambda s: abs(s) ** 2)
    yield compressed((2048, 4096), 64, mode="same", epilogue=lambda s: np.square(abs(s)))
    yield compressed((16, 100_000), 1000, mode="full", normalize=True)
    for n in 1024, 1000, 448:
        yield problem_of(
            blasify.fft_filter, hollow((8192, n), "complex64"), hollow((n,), "complex64")
        )


def entries(choose):
    for problem in problems():
        key = wisdom._key(problem, SimpleNamespace(target=H100))
        plans = choose(planner.plans_for(problem, H100))
        yield (
            hashlib.sha256(key.encode()).hexdigest()[:8],
            [wisdom._fingerprint(x)[:8] for x in plans],
        )


if __name__ == "__main__":
    print(json.dumps(dict(entries(tuning.shortlist))))
