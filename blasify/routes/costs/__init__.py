"""The cost model: the seconds that a step should take on a target, with no trial run.

Only the ranking matters. The GPU constants were fitted on an H100 and scale with the target's
bandwidth and arithmetic rates; `plan(..., tune=True)` measures instead.
"""

from collections.abc import Sequence

from blasify.problems.problem import Map, least_bytes
from blasify.routes.costs import products, stencils, sweeps, transforms
from blasify.routes.costs.machine import (
    HOST_CALL_SECONDS,
    LAUNCH_SECONDS,
)
from blasify.steps import Step
from blasify.steps.products import ProductStep
from blasify.steps.stencils import Stencil
from blasify.steps.sweeps import Sweep
from blasify.steps.transforms import TransformStep
from blasify.target import Target

_FAMILIES = (
    (ProductStep, products),
    (TransformStep, transforms),
    (Sweep, sweeps),
    (Stencil, stencils),
)


def plan_seconds(steps: Sequence[Step], target: Target) -> float:
    build = transforms.build_seconds(steps) if target.is_gpu else 0
    return build + sum(_seconds(step, target) for step in steps)


def _seconds(step: Step, target: Target) -> float:
    if isinstance(step, Map):
        return _map(step, target)
    family = next(module for kinds, module in _FAMILIES if isinstance(step, kinds))
    return float((family.gpu_seconds if target.is_gpu else family.cpu_seconds)(step, target))


def _map(step: Map, target: Target) -> float:
    last = step.out.rank - 1
    turned = any(view.varying[-1:] not in ([], [last]) for view in step.inputs)
    seconds = least_bytes(step) / target.bytes_per_second
    if target.is_gpu:
        return LAUNCH_SECONDS + seconds * (1.12 if turned else 1)
    return HOST_CALL_SECONDS + seconds * (5 if turned else 2)
