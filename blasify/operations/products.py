"""A matrix product whose sizes keep changing runs as one plain GEMM, and then its epilogue.

Planning a product takes a millisecond or more, and may compile a kernel. Products that differ only
in layout, and whose extents have as many bits, are a class. Its first few layouts are planned in
full, so a program with fixed shapes loses nothing. The rest go straight to the library, if the cost
model finds that nearly as quick at the first. A layout keeps its route, and so its rounding.
"""

from collections.abc import Hashable
from operator import itemgetter
from typing import Any, TypeAlias

from blasify.arrays.kind import Spec
from blasify.backends import Executable, current
from blasify.cache import Cache
from blasify.errors import OutOfMemoryError, UnavailableError
from blasify.operations.aliasing import DISJOINT, UNKNOWN
from blasify.operations.call import Call, Options, posed
from blasify.operations.maps import pose_map
from blasify.operations.request import Request
from blasify.operations.resizing import MOST_CLASSES, ResizedCall, Resizer, type_of
from blasify.problems import dtypes, subscripts
from blasify.problems.layout import OUT, WORKSPACE, Shape, View, by_stride, dense_strides
from blasify.problems.problem import Contraction, Map
from blasify.routes import costs, gemm
from blasify.routes.costs import machine
from blasify.routes.roles import Roles
from blasify.steps import Plan, Step
from blasify.steps.products import Gemm

Specs: TypeAlias = tuple[Any, ...]

PLANNED_LAYOUTS = 4
# The plain steps may take this many times the best plan's seconds, and one library call more.
_MOST_SLOWDOWN = 1.1
_TYPES = frozenset(dtypes.INEXACT) - frozenset(dtypes.HALVES)
# A label's place in `Roles`, by whether each factor and the out have it.
_ROLES: dict[tuple[bool, ...], int] = {
    (True, True, True): 0,
    (True, False, True): 1,
    (False, True, True): 2,
    (True, True, False): 3,
}


class Products:
    """Its methods take a request of `pose_einsum`, and relations as `prepared` has them."""

    def __init__(self, resizer: Resizer) -> None:
        self._resizer = resizer
        self.classes = Cache[Hashable, ProductClass](MOST_CLASSES)

    def call(self, request: Request, specs: Specs, out: Spec, relations: Shape) -> Call:
        key = _class_of(request, specs, out, relations)
        known = self.classes.get(key)
        if known is not None and (call := known.call(specs, out)):
            return call
        call = Call(request, specs, (out,), [0] * (len(specs) + 1), Options(), relations=relations)
        if key is not None and known is None:
            self.classes.add(key, ProductClass(self._resizer, request, call, out, relations))
        return call

    def plan(self, request: Request, specs: Specs, out: Spec, relations: Shape) -> Plan | None:
        """Gives what `call` would run, unless it would ask the planner."""
        known = self.classes.get(_class_of(request, specs, out, relations))
        return known.plan(specs, out) if known and known.is_plain(specs, out) else None


def _class_of(request: Request, specs: Specs, out: Spec, relations: Shape) -> Hashable | None:
    _, route, _, count, _, *settings = request
    if (route, count, *settings, *relations[:2]) != (None, 2, "highest", DISJOINT, DISJOINT):
        return None
    a, b = specs[:2]
    types = [type_of(spec) for spec in (*specs, out)]
    if type(a) is not Spec or type(b) is not Spec or None in types or UNKNOWN in relations:
        return None
    bits = [extent.bit_length() for extent in a.shape + b.shape]
    return request, relations, len(a.shape), len(out.shape), *types, *bits


class ProductClass:
    def __init__(
        self, resizer: Resizer, request: Request, first: Call, out: Spec, relations: Shape
    ) -> None:
        self._resizer, self._request, self._relations = resizer, request, relations
        specs = (*first.specs,)
        self._first, self._planned = first, {(*specs, out)}
        self._repays = self._study(specs) and self._is_quick(specs, out)

    def _study(self, specs: Specs) -> bool:
        """Finds each axis's role. Gives False if the call is no product of two matrices."""
        work, formula = self._first.problem, self._request[4]
        assert isinstance(work, Contraction)
        if not specs[0].dtype == specs[1].dtype == work.dtype or work.dtype not in _TYPES:
            return False
        indexing = subscripts.parse(self._request[2], [spec.shape for spec in specs[:2]])
        labels, terms = indexing.labels, [*indexing.operands, indexing.output]
        if 0 in work.shape or any(len(set(term)) < len(term) or not term for term in terms):
            return False
        self._roles = Roles([], [], [], [])
        for axis, label in enumerate(labels):
            role = _ROLES.get(tuple(label in term for term in terms))
            if work.shape[axis] > 1:
                if role is None:
                    return False
                self._roles[role].append(axis)
        if not self._roles.k or len(labels) < 2:
            return False
        both = terms[0] + terms[1]
        self._shape = itemgetter(*map(both.index, labels))
        self._all_extents = itemgetter(*map(labels.index, both + terms[2]))
        # Each takes an array's strides with a 0 after them, and gives those along all the labels.
        self._spreads = [
            itemgetter(*(term.index(x) if x in term else -1 for x in labels)) for term in terms
        ]
        self._order = by_stride(work.out, work.kept)
        buffers = 0, 1, OUT if formula is None else WORKSPACE
        self._views = [View(buffer, work.dtype, (), ()) for buffer in buffers]
        self._epilogue: Request | None = None
        if formula is not None:
            if ("operand", 0) in formula or ("operand", 1) in formula:
                return False
            reading = tuple(("operand", 0) if x == ("value",) else x for x in formula)
            self._epilogue = pose_map, None, reading
        return True

    def _is_quick(self, specs: Specs, out: Spec) -> bool:
        if (plan := self.plan(specs, out)) is None:
            return False
        # An epilogue rounds to a half type only once, and a map would at every step.
        last = plan.steps[-1]
        if isinstance(last, Map) and any(x.dtype in dtypes.HALVES for x in last.expression.nodes):
            return False
        best = self._first.solution.plan.seconds
        return plan.seconds <= _MOST_SLOWDOWN * best + machine.LIBRARY_CALL_SECONDS

    def is_plain(self, specs: Specs, out: Spec) -> bool:
        planned = self._planned
        return self._repays and len(planned) >= PLANNED_LAYOUTS and (*specs, out) not in planned

    def plan(self, specs: Specs, out: Spec) -> Plan | None:
        sums = self._sums(out)
        if (step := self._gemm(specs[0], specs[1], sums)) is None:
            return None
        steps, nbytes = list[Step]([step]), 0
        if self._epilogue is not None:
            finish = posed(self._epilogue, (sums, sums, *specs[2:]), [out]).problem
            assert isinstance(finish, Map)
            steps, nbytes = [step, finish.with_views(_in_workspace).simplified()], sums.span[1]
        return Plan(
            "cublas", (*steps,), nbytes, costs.plan_seconds(steps, self._first.device.target)
        )

    def _sums(self, out: Spec) -> Spec:
        if self._epilogue is None:
            return out
        strides = dense_strides(out.shape, self._order)
        return Spec(out.kind, out.device, self._views[0].dtype, out.shape, strides, 0)

    def _gemm(self, a: Spec, b: Spec, sums: Spec) -> Gemm | None:
        shape = self._shape(both := a.shape + b.shape)
        if self._all_extents(shape) != both + sums.shape:  # a broadcast, or an error
            return None
        views = [
            view.with_layout(shape, spread((*spec.strides, 0)), base_residue=spec.residue)
            for view, spread, spec in zip(self._views, self._spreads, (a, b, sums), strict=True)
        ]
        return gemm.in_place(views, self._roles)

    def call(self, specs: Specs, out: Spec) -> Call | None:
        """Gives None for a layout that is to be planned."""
        if len(self._planned) < PLANNED_LAYOUTS:
            self._planned.add((*specs, out))
        if not self.is_plain(specs, out):
            return None
        sums = self._sums(out)
        step = self._gemm(specs[0], specs[1], sums)
        if step is None or (executable := self._bind(step, specs, sums)) is None:
            return None
        if self._epilogue is not None:
            layouts, values = ((sums, sums, *specs[2:]), (out,)), [0] * (len(specs) + 1)
            finish = self._resizer.call(self._epilogue, *layouts, values, self._relations, True)
            executable = _then(executable, finish.solution.executable)
        return ResizedCall(self._first, self._request, specs, (out,), self._relations, executable)

    def _bind(self, step: Gemm, specs: Specs, sums: Spec) -> Executable | None:
        spans = {0: specs[0].span, 1: specs[1].span, step.c.start.buffer: sums.span}
        plan = Plan("cublas", (step,), spans.get(WORKSPACE, (0, 0))[1], 0)
        device = self._first.device
        with current(device):
            try:
                is_capturing = device.capture(self._first.stream()) is not None
                return None if is_capturing else device.bind(plan, spans)
            except (OutOfMemoryError, UnavailableError):  # planning knows what to do about these
                return None


def _in_workspace(view: View) -> View:
    return view.with_layout(view.shape, view.strides, buffer=WORKSPACE) if not view.buffer else view


def _then(product: Executable, epilogue: Executable) -> Executable:
    """The epilogue's first operand is the workspace, where the product leaves its sums."""

    def run(values: list[Any], stream: int) -> None:
        product.run(values, stream)
        epilogue.run([values[WORKSPACE], *values[1:]], stream)

    assert not epilogue.workspace_bytes  # each of its operands is the out, or is apart from it
    return Executable(run, product.workspace_bytes)
