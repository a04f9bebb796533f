"""Source and arguments for the steps that read tiles many times."""

from blasify.backends.cuda.kernels.source import Kernel
from blasify.steps.stencils import StencilStep


def stencil_kernel(step: StencilStep) -> Kernel:
    raise NotImplementedError
