"""The cost of the steps that solve a Fusion."""

import math

from blasify.problems.problem import least_bytes
from blasify.routes.costs.machine import (
    EINSUM_TERM_SECONDS,
    HOST_CALL_SECONDS,
    LAUNCH_SECONDS,
)
from blasify.steps.sweeps import Sweep
from blasify.target import Target


def gpu_seconds(step: Sweep, target: Target) -> float:
    work = step.work
    reads = 1 if step.resident else work.walks
    terms = math.prod(map(float, work.shape))
    return LAUNCH_SECONDS + max(
        least_bytes(work) * reads / target.bytes_per_second,
        terms * len(work.expression.nodes) / target.float32_flops,
    )


def cpu_seconds(step: Sweep, target: Target) -> float:
    terms = math.prod(map(float, step.work.shape))
    return HOST_CALL_SECONDS + terms * len(step.work.expression.nodes) * EINSUM_TERM_SECONDS
