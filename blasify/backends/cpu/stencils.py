"""The steps that read tiles many times, through NumPy."""

from blasify.backends.cpu.memory import Memory
from blasify.steps.stencils import StencilStep


def run(step: StencilStep, memory: Memory) -> None:
    raise NotImplementedError
