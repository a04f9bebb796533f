"""CUDA source and launch arguments for the generated steps. Pure: no GPU package is needed.

Sizes and strides are arguments, so one compiled kernel serves every shape of its kind.
"""

from blasify.backends.cuda.kernels import contractions, filters, maps, sweeps
from blasify.backends.cuda.kernels.source import Kernel
from blasify.problems.problem import Map
from blasify.steps import FusedFilter, Product, Reduce, Sweep


def kernel_for(step: Map | Reduce | Product | FusedFilter | Sweep) -> Kernel:
    match step:
        case Map():
            return maps.map_kernel(step)
        case Reduce():
            return contractions.reduce_kernel(step)
        case Product():
            return contractions.product_kernel(step)
        case FusedFilter():
            return filters.filter_kernel(step)
        case Sweep():
            return sweeps.sweep_kernel(step)
