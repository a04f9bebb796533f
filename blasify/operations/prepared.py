"""Plans a call from layouts alone, and runs it on addresses. No array object is involved.

    formula = (("operand", 0), ("operand", 1), ("multiply", 0, 1))
    x = Spec(kind, device, FLOAT32, shape, strides, address % 16)   # strides count elements
    run = prepare((pose_map, None, formula), [x, ScalarSpec(FLOAT32, None)], [x], [0, DISJOINT])
    run([address, 2.0, address])                                    # x *= 2

A request is a pose, a route or None, and the pose's settings:

    (pose_map, None, formula)
    (pose_fused, None, formula, the positions of its results in the formula)
    (pose_einsum, route, subscripts, the number of factors, epilogue or None, "highest")
    (pose_replica, route, axis, transpose or None, epilogue or None, mode, has_window, normalize)
    (pose_spectrum, route, axis, transpose or None, epilogue or None)
    (pose_correlation, route, mode, None, epilogue or None)
    (pose_triangular, route, "N", lower, unit_diagonal)

`problems.formula` describes formulas. An epilogue's operands are numbered after those of the
operation itself.

Preparing a map whose class has been seen costs little: `resizing` says what a class is. If
it would need a kernel compiled, its first run borrows one of its class, and its second compiles,
unless a CUDA graph is being captured. Both kernels give the same bits. `products` says when a
matrix product is not planned either.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from blasify import backends
from blasify.arrays import AnySpec
from blasify.arrays.kind import Spec
from blasify.operations.aliasing import DISJOINT, UNKNOWN
from blasify.operations.call import posed
from blasify.operations.contraction import pose_einsum
from blasify.operations.correlation import pose_correlation
from blasify.operations.dispatch import DEFAULT
from blasify.operations.filtering import pose_replica, pose_spectrum
from blasify.operations.fused import pose_fused
from blasify.operations.maps import pose_map
from blasify.operations.request import Request
from blasify.operations.resizing import MapClass
from blasify.operations.transforms import pose_transform
from blasify.operations.triangular import pose_triangular
from blasify.planning import planner
from blasify.problems.problem import Problem
from blasify.steps import Plan

__all__ = [
    "DISJOINT",
    "UNKNOWN",
    "MapClass",
    "map_class",
    "plan_of",
    "pose_correlation",
    "pose_einsum",
    "pose_fused",
    "pose_map",
    "pose_replica",
    "pose_spectrum",
    "pose_transform",
    "pose_triangular",
    "prepare",
    "problem_of",
]

Runner: TypeAlias = Callable[[list[Any]], object]


def prepare(
    request: Request,
    operands: Sequence[AnySpec],
    outs: Sequence[Spec],
    relations: Sequence[int],
) -> Runner:
    """Plans and compiles the call, and gives the function that runs it, for the caller to keep.

    `relations` says what the caller has proved of each operand: that it is DISJOINT from all the
    outs, as a number is; or the number of the out that it is, element for element. Only an operand
    that is UNKNOWN is tested at each run. The outs must share no element.

    The function takes a new list, which it changes, of the operands' addresses and Python numbers
    and then the outs' addresses. Each address is that of a first element, and must have its spec's
    residue. It runs on the current stream of the specs' library, and does not tell that library of
    the write: for PyTorch, call `Kind.written`.
    """
    if request[0] is pose_einsum:
        call = DEFAULT.products.call(request, (*operands,), outs[0], (*relations,))
    else:
        values = [0] * (len(operands) + len(outs))
        call = DEFAULT.resizer.call(request, (*operands,), (*outs,), values, (*relations,), True)
    return call.on_addresses()


def plan_of(
    request: Request, operands: Sequence[AnySpec], outs: Sequence[Spec], relations: Sequence[int]
) -> Plan:
    """Gives the plan that `prepare` would choose for outs that are apart. It compiles nothing."""
    if request[0] is pose_einsum and (
        plan := DEFAULT.products.plan(request, (*operands,), outs[0], (*relations,))
    ):
        return plan
    target = backends.device(outs[0].device).target
    problem = problem_of(request, operands, outs)
    return planner.plans_for(problem, target, request[1], only_best=True)[0]


def map_class(
    request: Request, operands: Sequence[AnySpec], outs: Sequence[Spec], relations: Sequence[int]
) -> MapClass | None:
    """Gives the class of a map that has been prepared, if a run of it has nothing to test.

    A caller that knows the operands to broadcast and keep their relations at other sizes may then
    skip their specs, and pass what the class's `bind` gives to its `first.launcher`.
    """
    found = DEFAULT.resizer.class_of(request, operands, outs, relations)
    return None if found is None or found.unknown or found.first.bounds else found


def problem_of(request: Request, operands: Sequence[AnySpec], outs: Sequence[Spec]) -> Problem:
    """Gives what the call asks for, with all its checks made and nothing planned."""
    return posed(request, operands, outs).problem
