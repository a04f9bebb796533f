"""Turns numbers that a kernel reads through a pointer into parameters, so that they can be sizes.

k(float *y, const int *n)        ->    k(float *y, const int *n, int n_value)
    if (i < *n) y[i] = 0;                  if (i < n_value) y[i] = 0;
"""

import dataclasses
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, TypeAlias

from blasify.errors import CannotRewrite
from blasify.lift import ir
from blasify.problems.dtypes import DType

# A number in memory: the parameter that points there, the bytes past that, and its type.
_Spot: TypeAlias = tuple[int, int, DType]
_ORDERINGS = "less", "less_equal", "greater", "greater_equal"
_MOST_BYTES = 1 << 16  # that a launch would have to fetch
_THREAD = "thread"


class Flow:
    """Follows values through variables, in any order of the statements."""

    def __init__(self, kernel: ir.Kernel) -> None:
        self.statements = list(ir.walk(kernel.body))
        self._assignments = [x for x in self.statements if isinstance(x, ir.Assign)]
        counts = Counter(x.variable for x in self._assignments)
        inputs = {field.variable for p in kernel.parameters for field in p.fields}
        self._only = {x.variable: x.value for x in self._assignments if counts[x.variable] == 1}
        self._only = {v: value for v, value in self._only.items() if v not in inputs}
        self._pointers = {
            p.fields[0].variable: n for n, p in enumerate(kernel.parameters) if p.is_pointer
        }
        self._fixed = {v: n for v, n in self._pointers.items() if not counts[v]}

    def spot(self, node: object) -> _Spot | None:
        """Gives None unless it is a load from a constant place behind a parameter."""
        if not isinstance(node, ir.Load):
            return None
        pointer, offset, seen = node.pointer, 0, set()
        while True:
            match pointer:
                case ir.Apply("offset", _, (inner, ir.Constant(step))):
                    pointer, offset = inner, offset + int(step)
                case ir.Variable() if pointer in self._fixed:
                    is_near = 0 <= offset < _MOST_BYTES and not offset % node.dtype.itemsize
                    return (self._fixed[pointer], offset, node.dtype) if is_near else None
                case ir.Variable() if pointer in self._only and pointer not in seen:
                    seen.add(pointer)
                    pointer = self._only[pointer]
                case _:
                    return None

    def tracer(self, marks: Callable[[Any], Collection[Any]]) -> Callable[[Any], set[Any]]:
        """Gives a function for the marks of all that an expression's value is computed from."""
        held: dict[ir.Variable, set[Any]] = {}

        def trace(expression: Any) -> set[Any]:
            found, pending = set[Any](), [expression]
            while pending:
                found.update(marks(node := pending.pop()))
                if isinstance(node, ir.Variable):
                    found |= held.get(node, set())
                elif not isinstance(node, ir.Load):
                    pending += ir.parts(node)
            return found

        is_growing = True
        while is_growing:
            is_growing = False
            for statement in self._assignments:
                own, new = held.setdefault(statement.variable, set()), trace(statement.value)
                is_growing |= not new <= own
                own |= new
        return trace

    def written(self) -> set[int]:
        def marks(node: Any) -> Collection[int]:
            if isinstance(node, ir.Load) and node.dtype == ir.POINTER:
                return self._pointers.values()
            is_pointer = isinstance(node, ir.Variable) and node in self._pointers
            return [self._pointers[node]] if is_pointer else ()

        trace = self.tracer(marks)
        stores = (x for x in self.statements if isinstance(x, ir.Store | ir.Atomic))
        return {number for x in stores for number in trace(x.pointer)}

    def nodes(self) -> Iterator[Any]:
        return (node for statement in self.statements for node in ir.nodes(statement))


def written(kernel: ir.Kernel) -> set[int]:
    """Gives the numbers of the pointers that it may store through."""
    return Flow(kernel).written()


def _sizes(flow: Flow) -> list[_Spot]:
    """Gives the integers that an address, a loop's end or a guard on the thread depends on."""
    spots = {spot for node in flow.nodes() if (spot := flow.spot(node)) and spot[2].kind in "iu"}
    if not spots:
        return []

    def marks(node: Any) -> Collection[Any]:
        return [_THREAD] if isinstance(node, ir.Builtin) else spots & {flow.spot(node)}

    trace, used = flow.tracer(marks), set[Any]()
    for node in flow.nodes():
        if isinstance(node, ir.Load | ir.Store | ir.Atomic):
            used |= trace(node.pointer)
        elif isinstance(node, ir.While):
            used |= trace(node.condition)
        elif isinstance(node, ir.Apply) and node.operator in _ORDERINGS:
            found = trace(node) if node.arguments[0].dtype.kind in "iu" else set()
            used |= found if _THREAD in found else set()
    changed = flow.written()
    return sorted((x for x in spots & used if x[0] not in changed), key=str)


def with_sizes(kernel: ir.Kernel) -> ir.Kernel:
    """Gives `kernel` itself if it reads no size through a pointer."""
    flow, variables, added = Flow(kernel), dict[_Spot, ir.Variable](), []
    for number, offset, dtype in _sizes(flow):
        owner = kernel.parameters[number]
        if owner.layout is None:
            name = f"{owner.name}_{offset // dtype.itemsize}"
            variables[number, offset, dtype] = variable = ir.Variable(name, dtype)
            parameter = ir.Parameter(name, dtype.name, dtype.itemsize, (ir.Field(variable, 0),))
            added.append(dataclasses.replace(parameter, origin=ir.Pointee(number, offset)))
    if not added:
        return kernel
    body = _replaced(kernel.body, flow, variables)
    return dataclasses.replace(kernel, parameters=(*kernel.parameters, *added), body=body)


def as_numbers(
    parameters: tuple[ir.Parameter, ...], numbers: Collection[int]
) -> list[ir.Parameter]:
    """Those in `numbers` point at one number each, and become that number."""
    made = list(parameters)
    for number in numbers:
        dtype = (old := parameters[number]).points_at
        assert dtype is not None
        field = ir.Field(ir.Variable(old.name, dtype), 0)
        made[number] = ir.Parameter(
            old.name, old.declared, dtype.itemsize, (field,), origin=old.origin
        )
    return made


def with_numbers(kernel: ir.Kernel, numbers: Collection[int]) -> ir.Kernel:
    """As `as_numbers`, for a whole kernel."""
    if not numbers:
        return kernel
    parameters, flow = as_numbers(kernel.parameters, numbers), Flow(kernel)
    variables = {(n, 0, (v := parameters[n].fields[0].variable).dtype): v for n in numbers}
    body = _replaced(kernel.body, flow, variables)
    old = {kernel.parameters[n].fields[0].variable: n for n in numbers}
    rest = Flow(dataclasses.replace(kernel, body=body))
    trace = rest.tracer(
        lambda node: [node] if isinstance(node, ir.Variable) and node in old else ()
    )
    for statement in rest.statements:
        for node in ir.nodes(statement):
            is_copy = isinstance(node, ir.Assign) and node.variable.dtype == ir.POINTER
            is_pointer = isinstance(node, ir.Expression) and node.dtype == ir.POINTER
            if is_copy or (is_pointer and not isinstance(node, ir.Load)):
                continue
            for variable in (v for x in ir.parts(node) if x.dtype == ir.POINTER for v in trace(x)):
                raise CannotRewrite(
                    f"the kernel uses the address of `{variable.name}`, which was given as a "
                    "number; pass an array of one element",
                    statement.line,
                )
    nulls = (ir.Assign(variable, ir.Constant(0, ir.POINTER), 0) for variable in old)
    return dataclasses.replace(kernel, parameters=tuple(parameters), body=(*nulls, *body))


def _replaced(part: Any, flow: Flow, variables: Mapping[_Spot, ir.Variable]) -> Any:
    if isinstance(part, tuple):
        return tuple(_replaced(x, flow, variables) for x in part)
    if (spot := flow.spot(part)) and spot in variables:
        return variables[spot]
    if isinstance(part, ir.Variable | ir.Array) or not dataclasses.is_dataclass(part):
        return part
    kind: Any = type(part)
    return kind(*(_replaced(x, flow, variables) for x in vars(part).values()))
