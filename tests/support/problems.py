"""Problems and plans for any target and size, with no memory behind them."""

import numpy as np

from blasify import arrays
from blasify.operations.call import operand_of
from blasify.operations.dispatch import Intercept, readable
from blasify.planning import planner
from blasify.problems import dtypes
from blasify.problems.layout import OUT, dense_strides
from blasify.target import H100

_ANCHOR = np.zeros(64, np.uint8)


def hollow(shape, dtype="float32", strides=None):
    """An array that has only a layout. It must never be read."""
    anchor = _ANCHOR[-_ANCHOR.ctypes.data % 16 :][:32].view(dtypes.SUPPORTED[dtype])
    strides = dense_strides(tuple(shape)) if strides is None else strides
    return np.lib.stride_tricks.as_strided(anchor, shape, [s * anchor.itemsize for s in strides])


def problem_of(operation, *args, out=None, **options):
    (pose, _, *settings), operands = operation(*args, out=Intercept(), **options)
    views = [operand_of(number, arrays.spec_of(x)) for number, x in enumerate(readable(operands))]
    return pose(
        views, None if out is None else operand_of(OUT, arrays.spec_of(out)), *settings
    ).problem


def plans_of(operation, *args, target=H100, route=None, workspace_limit=None, **options):
    return planner.plans_for(
        problem_of(operation, *args, **options), target, route, workspace_limit
    )
