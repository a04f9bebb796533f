"""Plans that are kept as pickles. With a release on the path, running this writes that release's.

python tests/cpu/stored_plans.py tests/cpu/stored/plans-0.1.0.pickle
"""

import pickle
import sys
from pathlib import Path

import numpy as np

import blasify

_RNG = np.random.default_rng(0)
A, B = _RNG.random((2, 12, 12), "f4")
X, RAW = (_RNG.random((4, 60)) + 1j).astype("c8"), _RNG.integers(-9, 9, (4, 60, 2), "i2")
# The operation, its arguments, and its options.
CALLS = {
    "einsum": ("einsum", ("ij,jk->ik", A, B), {"route": "cublas"}),
    "epilogue": ("einsum", ("ij,jk->ik", A, B), {"epilogue": np.sqrt}),
    "leaky": ("leaky_contract", (A.reshape(12, 1, 12), B - 0.5, 0.1), {}),
    "named": ("add", (A, np.float32(2)), {}),
    "function": ("elementwise", (np.multiply, A, 0.5), {}),
    "fused": ("fused", (np.sum, A), {}),
    "spectrum": ("fft_filter", (blasify.iq(RAW), X[0]), {"scale": 2.0}),
    "replica": ("pulse_compress", (X, X[0, :9]), {"window": "hann", "mode": "valid"}),
}


def plans():
    return {
        name: blasify.plan(getattr(blasify, operation), *args, workspace_limit=1 << 20, **options)
        for name, (operation, args, options) in CALLS.items()
    }


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(pickle.dumps(plans(), 4))
