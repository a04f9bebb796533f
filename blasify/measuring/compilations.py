"""Counts the kernels that a function needs over many sizes. It plans, and compiles nothing."""

from collections.abc import Callable, Iterable
from typing import Any

from blasify import arrays
from blasify.arrays.views import untouched
from blasify.backends.cuda.kernels import kernel_for
from blasify.operations import prepared
from blasify.operations.dispatch import Intercept
from blasify.operations.fused import fused
from blasify.planning import planner
from blasify.problems.dtypes import FLOAT32
from blasify.problems.problem import Map
from blasify.steps.sweeps import Sweep
from blasify.target import H100, Target


def kernels_for_rows(
    function: Callable[[Any], Any], lengths: Iterable[int], rows: int = 4096, target: Target = H100
) -> int:
    """The distinct kernels that `fused(function, x)` compiles for float32 rows of these lengths."""
    sources = set()
    for length in lengths:
        request, operands = fused(function, untouched((rows, length), FLOAT32), out=Intercept())
        problem = prepared.problem_of(request, list(map(arrays.spec_of, operands)), [])
        steps = planner.plans_for(problem, target)[0].steps
        sources |= {kernel_for(step).body for step in steps if isinstance(step, Map | Sweep)}
    return len(sources)
