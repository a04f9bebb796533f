"""Poses a formula over operands that broadcast together."""

from collections.abc import Sequence

from blasify.operations.request import Operand, Posed, broadcast_shape, result, typed_over
from blasify.problems.formula import Formula
from blasify.problems.layout import View
from blasify.problems.problem import Map


def pose_map(operands: Sequence[Operand], out: View | None, formula: Formula) -> Posed:
    shape = broadcast_shape(operands)
    typed = typed_over(formula, operands, None, lambda view: view.broadcast(shape))
    views = [operand.broadcast(shape) for operand in operands if isinstance(operand, View)]
    views = [view for view in views if view.load_bytes]
    out = result(out, shape, typed.dtype, axis_order([view.strides for view in views], len(shape)))
    return Posed(Map(typed.expression, out), f"elementwise {typed.expression}", typed.bounds)


def axis_order(inputs: Sequence[Sequence[int]], rank: int) -> list[int]:
    """The inputs' order of axes in memory, slowest first. Where they disagree, C order holds."""

    def is_faster(axis: int, other: int) -> bool | None:
        both = [strides for strides in inputs if strides[axis] and strides[other]]
        return all(abs(strides[axis]) < abs(strides[other]) for strides in both) if both else None

    order: list[int] = []
    for axis in reversed(range(rank)):
        place = 0
        for position, other in enumerate(order):
            verdict = is_faster(axis, other)
            if verdict is False:
                break
            place = position + 1 if verdict else place
        order.insert(place, axis)
    return order
