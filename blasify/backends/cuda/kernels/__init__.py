"""CUDA source and launch arguments for the generated steps. Pure: no GPU package is needed.

Sizes and strides are arguments, so one compiled kernel serves every shape of its kind.
"""

from blasify.backends.cuda.kernels import contractions, filters, maps, matrices, stencils, sweeps
from blasify.backends.cuda.kernels.source import Kernel
from blasify.problems.problem import Map
from blasify.steps.products import Mirror, Product, ProductKernelStep, Reduce, Split
from blasify.steps.stencils import Stencil
from blasify.steps.sweeps import Sweep
from blasify.steps.transforms import FusedFilter


def kernel_for(step: Map | ProductKernelStep | FusedFilter | Sweep | Stencil) -> Kernel:
    if isinstance(step, Map):
        return maps.map_kernel(step)
    if isinstance(step, Reduce):
        return contractions.reduce_kernel(step)
    if isinstance(step, Product):
        return contractions.product_kernel(step)
    if isinstance(step, Split):
        return matrices.split_kernel(step)
    if isinstance(step, Mirror):
        return matrices.mirror_kernel(step)
    if isinstance(step, FusedFilter):
        return filters.filter_kernel(step)
    if isinstance(step, Sweep):
        return sweeps.sweep_kernel(step)
    return stencils.stencil_kernel(step)
