"""The cost of the steps that read tiles many times."""

from blasify.routes.costs.machine import EINSUM_TERM_SECONDS, HOST_CALL_SECONDS, LAUNCH_SECONDS
from blasify.steps.stencils import StencilStep
from blasify.target import Target


def gpu_seconds(step: StencilStep, target: Target) -> float:
    return LAUNCH_SECONDS + step.work.flops / target.float32_flops


def cpu_seconds(step: StencilStep, target: Target) -> float:
    return HOST_CALL_SECONDS + step.work.flops * EINSUM_TERM_SECONDS
