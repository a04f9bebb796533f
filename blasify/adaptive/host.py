"""A drop-in's launch on NumPy arrays."""

import time
from typing import Any

import numpy as np

from blasify.adaptive.decisions import Decision, Pin, reason_for
from blasify.adaptive.subject import Keywords
from blasify.adaptive.tallies import Tally
from blasify.adaptive.worker import routines_of
from blasify.errors import ArgumentError, CannotRewrite
from blasify.lift.frontends.cuda import Given
from blasify.lift.kernel import Rewritten, RewrittenKernel
from blasify.lift.rewrites import Proved
from blasify.problems.dtypes import UINT8


def launch(
    rewritten: Rewritten,
    tally: Tally,
    pin: Pin,
    grid: Any,
    block: Any,
    keywords: Keywords,
    args: Any,
) -> None:
    lowered, flat = rewritten.specialise(args)
    call = grid, block, flat, keywords.get("shared_mem", 0)
    given = lowered.read(*call)
    found = None if pin == "original" else lowered.find(given, flat)
    start = time.perf_counter()
    if isinstance(found, Proved):
        if not lowered.replay(*call):
            lowered.run_proved(found, given, call)
        meter = tally.rewrite
        if not meter.launches:
            tally.decide(Decision("rewrite", routines_of(found.runner, given)))
    else:
        lowered.run_original(given, flat)
        meter = tally.original
        if found is not None:
            tally.decide(Decision("original", reason_for(found.error)))
    meter.samples.append(time.perf_counter() - start)
    meter.count(grid)


def first_value(code: str | None, options: tuple[str, ...], name: str) -> Any:
    """Gives a flat array that holds what a variable of the module does when that is loaded."""
    if code is None:
        raise CannotRewrite("it comes as a binary, which only a GPU can run")
    if not all(map(str.isidentifier, name.split("::"))):
        raise ArgumentError(f"{name!r} is not a name; give that of a __constant__ variable")
    source = f"""{code}
    extern "C" __global__ void blasify_copy(unsigned char *blasify_out) {{
        blasify_out[blockIdx.x] = ((const unsigned char *)&{name})[blockIdx.x];
    }}
    extern __constant__ decltype({name}) blasify_twin;  // a const one is no symbol itself
    extern "C" __global__ void blasify_name(bool *blasify_out) {{
        *blasify_out = &{name} == &blasify_twin;
    }}"""
    filled = Given(source, options, filled=[name]).parse("blasify_name")
    symbol, dtype = filled.symbols[0], filled.parameters[-1].points_at or UINT8
    value = np.zeros(symbol.nbytes // dtype.itemsize, dtype)
    copier = RewrittenKernel(source, "blasify_copy", True, options)
    if not copier.globals:
        lowered, flat = copier.specialise([value])
        lowered.run_original(lowered.read(symbol.nbytes, 1, flat, 0), flat)
    elif symbol.node.constant is not None:
        value[:] = symbol.node.constant
    elif symbol.node.initializer is not None and symbol.node.initializer.children:
        raise CannotRewrite(
            f"{name} has an initializer, which only a GPU runs; make it __constant__"
        )
    return value
