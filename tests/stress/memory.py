"""Out of GPU memory, under a limit on CuPy's pool: a leaner plan, then an error, then all well."""

import warnings

import cupy
import numpy as np

import blasify
from blasify import reference
from tests.support.places import assert_agrees, get, random


def run():
    rng, pool = np.random.default_rng(0), cupy.cuda.MemoryPool()
    x, replica = random(rng, (2048, 4000), "complex64"), random(rng, 100, "complex64")
    expected = reference.pulse_compress(x[::97], replica)
    arguments, out = (cupy.asarray(x), cupy.asarray(replica)), cupy.empty(x.shape, x.dtype)
    wanted = blasify.plan(blasify.pulse_compress, *arguments, route="cufft").workspace_bytes
    print(f"the quickest plan takes {wanted:,} bytes of workspace")
    outcomes = []
    for limit in (wanted // 10, 512, 0):
        out.fill(7)
        pool.set_limit(limit)
        try:
            with (
                cupy.cuda.using_allocator(pool.malloc),
                warnings.catch_warnings(record=True) as caught,
            ):
                warnings.simplefilter("always", RuntimeWarning)
                blasify.pulse_compress(*arguments, out=out, route="cufft")
        except blasify.BlasifyError as error:
            assert bool((out == 7).all())
            outcomes.append("error")
            print(f"limit {limit:,}: out untouched; {error}")
        else:
            assert_agrees(get(out[::97]), expected)
            outcomes.append("leaner" if caught else "quickest")
            print(
                f"limit {f'{limit:,}' if limit else 'lifted'}: right;", *(w.message for w in caught)
            )
        pool.free_all_blocks()
    assert outcomes == ["leaner", "error", "quickest"]
