"""A map of new sizes takes over the plan of an earlier one of its class.

A map has one plan, of one step. Apart from its shape, strides and alignment, that step depends
only on the request, the operands' dtypes, and which of them are `out`: these are its class. So a
new size needs no typing, no routes and no cost model. It gets the very step and kernel that
planning would give it, and whatever is in doubt here, errors included, is left to planning.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, partial
from typing import Any

from blasify.arrays import AnySpec
from blasify.arrays.kind import Spec
from blasify.arrays.scalars import ScalarSpec
from blasify.backends import Device, Executable, Runner
from blasify.cache import Cache
from blasify.operations import aliasing
from blasify.operations.aliasing import DISJOINT, UNKNOWN, Gap
from blasify.operations.call import MOST_ARRANGEMENTS, Call, Options, Solution, posed
from blasify.operations.maps import axis_order, pose_map
from blasify.operations.request import Request, result
from blasify.problems import overlap
from blasify.problems.layout import OUT, Shape, View
from blasify.problems.problem import Map, Problem
from blasify.steps import Plan

MOST_CLASSES = 512
_OPTIONS = Options()


class Resizer:
    """Makes calls, and remembers the first of each class of maps."""

    def __init__(self) -> None:
        self.classes = Cache[Hashable, MapClass](MOST_CLASSES)

    def call(
        self,
        request: Request,
        specs: Sequence[AnySpec],
        outs: Sequence[Spec],
        values: list[Any],
        relations: Sequence[int] | None = None,
        may_borrow: bool = False,
    ) -> Call:
        """With `may_borrow`, the call may run a slower kernel in place of compiling its own."""
        key = _class_of(request, specs, outs, relations)
        known = None if key is None else self.classes.get(key)
        call = None if known is None else known.call(specs, outs, may_borrow)
        if call is None:
            call = Call(request, specs, outs, values, _OPTIONS, relations=relations)
            if key is not None and known is None and len(call.solution.plan.steps) == 1:
                self.classes.add(key, MapClass(self, request, call, relations))
        return call

    def class_of(
        self,
        request: Request,
        specs: Sequence[AnySpec],
        outs: Sequence[Spec],
        relations: Sequence[int],
    ) -> "MapClass | None":
        return self.classes.get(_class_of(request, specs, outs, relations))


def _class_of(
    request: Request,
    specs: Sequence[AnySpec],
    outs: Sequence[Spec],
    relations: Sequence[int] | None,
) -> Hashable | None:
    if request[0] is not pose_map:
        return None
    types = [type_of(spec) for spec in (*specs, *outs)]
    return None if None in types else (request, relations and tuple(relations), len(outs), *types)


def type_of(spec: AnySpec) -> Hashable | None:
    """Gives what the members of a class have in common, or None for an operand that has none."""
    if type(spec) is not Spec:
        return spec if type(spec) is ScalarSpec else (spec.dtype,)
    if spec.padding is not None:  # its guard depends on where it starts
        return None
    excess = spec.residue % spec.dtype.itemsize  # which a GPU refuses
    return spec.kind, spec.device, spec.dtype, excess, spec.writeable


class MapClass:
    """Its lists number the arrays as the operands are numbered, with `out` at -1."""

    def __init__(
        self, resizer: Resizer, request: Request, first: Call, relations: Sequence[int] | None
    ) -> None:
        step = first.solution.plan.steps[0]
        assert isinstance(step, Map)
        self.resizer, self.request, self.first, self.relations = resizer, request, first, relations
        self._step = step
        self.used = [max(view.buffer, -1) for view in (step.out, *step.inputs)]
        self._arrays = [n for n, spec in enumerate(first.specs) if type(spec) is not ScalarSpec]
        self._stored = [n for n, spec in enumerate(first.specs) if type(spec) is Spec]
        self._same = [n for n, relation in enumerate(relations or ()) if relation >= 0]
        read = {view.buffer for view in first.problem.inputs if view.load_bytes}
        self.unknown = sorted(n for n in read if relations is None or relations[n] == UNKNOWN)

    def call(self, specs: Sequence[Any], outs: Sequence[Spec], may_borrow: bool) -> Call | None:
        shape = outs[0].shape if outs else _largest([specs[n].shape for n in self._arrays])
        rows = _broadcast_strides(specs, self._arrays, shape)
        if rows is None or not shape or 0 in shape:
            return None
        if outs:
            out: Any = outs[0]
        else:
            order = axis_order([rows[n] for n in self._stored], len(shape))
            out = result(None, shape, self._step.out.dtype, order)
        rows[-1] = own = [s if n > 1 else 0 for n, s in zip(shape, out.strides, strict=True)]
        for number in self._same:
            if rows[number] != own or specs[number].residue != out.residue:
                return None
        columns = list(zip(*[rows[n] for n in self.used], strict=True))
        arrays = (*specs, out)
        residues = tuple([getattr(arrays[n], "residue", 0) for n in self.used])
        executable = self.bind(shape, columns, residues, may_borrow)
        return executable and _ResizedMap(self, specs, outs, out, executable)

    def bind(
        self, shape: Shape, columns: list[Shape], residues: Shape, may_borrow: bool
    ) -> Executable | None:
        """Takes a shape with no 0, and for each axis a column of the `used` arrays' strides."""
        axes, device = _merged(shape, columns), self.first.device
        if axes is None:
            return None
        entered = device.enter()
        try:
            if device.capture(self.first.stream()) is not None:
                return None
            return self._bind(*axes, residues, may_borrow)
        finally:
            if entered:
                device.leave()

    @cached_property
    def _rebinder(self) -> Any:
        """A device may offer a quicker way than `bind` to the kernels that it has."""
        rebinder = getattr(self.first.device, "map_rebinder", lambda: None)()
        if rebinder is not None:
            views = [self._step.out, *self._step.inputs]
            columns = list(zip(*(view.strides for view in views), strict=True))
            residues = tuple(view.residue for view in views)
            rebinder.bind(views[0].shape, columns, residues, lambda: self._step, False)
        return rebinder

    def _bind(
        self, shape: Shape, columns: list[Shape], residues: Shape, may_borrow: bool
    ) -> Executable:
        resized = partial(self._resized_step, shape, columns, residues)
        if self._rebinder is not None:
            bound: Executable | None
            bound, is_borrowed = self._rebinder.bind(shape, columns, residues, resized, may_borrow)
            if bound is not None:
                bind_own = partial(self._bind, shape, columns, residues, False)
                return _until_repeated(bound, bind_own, self.first.device) if is_borrowed else bound
        step = resized()
        spans = {view.buffer: view.span for view in (*step.inputs, step.out)}
        return self.first.device.bind(Plan("fused", (step,), 0, 0), spans)

    def _resized_step(self, shape: Shape, columns: list[Shape], residues: Shape) -> Map:
        rows = list(zip(*columns, strict=True))

        def resized(view: View) -> View:
            place = self.used.index(max(view.buffer, -1))
            return view.with_layout(shape, rows[place], base_residue=residues[place])

        return self._step.with_views(resized)


def _until_repeated(
    borrowed: Executable, bind_own: Callable[[], Executable], device: Device
) -> Executable:
    """Sizes that are used once are not worth compiling for, so only a later run gets its own
    kernel. One run is enough to prepare for a capture, so nothing is loaded during one."""
    own: Runner | None = None
    has_run = False

    def run(values: list[Any], stream: int) -> None:
        nonlocal own, has_run
        if own is None and has_run and device.capture(stream) is None:
            own = bind_own().run
        has_run = True
        (own or borrowed.run)(values, stream)

    return Executable(run, 0, borrowed.freeze)


def _largest(shapes: list[Shape]) -> Shape:
    rank = max(map(len, shapes), default=0)
    return tuple(map(max, zip(*[(1,) * (rank - len(s)) + s for s in shapes], strict=True)))


def _broadcast_strides(
    specs: Sequence[Any], arrays: list[int], shape: Shape
) -> dict[int, list[int]] | None:
    """Gives each array's strides along the axes of `shape`, if that is what they broadcast to."""
    rank, rows = len(shape), {}
    reached, least_missing = [1] * rank, rank
    for number in arrays:
        spec = specs[number]
        missing = axis = rank - len(spec.shape)
        if missing < least_missing:
            if missing < 0:
                return None
            least_missing = missing
        row = rows[number] = [0] * rank
        for extent in spec.shape:
            if extent != 1:
                if extent != shape[axis]:
                    return None
                reached[axis], row[axis] = extent, spec.strides[axis - missing]
            axis += 1
    return rows if tuple(reached) == shape and not least_missing else None


def _merged(shape: Shape, columns: list[Shape]) -> tuple[Shape, list[Shape]] | None:
    """Does what `Map.simplified` does, unless elements of `out` may coincide.

    A column has each array's stride along one axis, starting with that of `out`.
    """
    if len(shape) == 1 and shape[0] > 1:
        return (shape, columns) if columns[0][0] else None
    axes = []
    for axis, column in enumerate(columns):
        if shape[axis] > 1:
            axes.append((abs(column[0]), shape[axis], column))
    axes.sort()
    if not axes:
        return (1,), [(0,) * len(columns[0])]
    extents: list[int] = []
    kept: list[Shape] = []
    covered = 0
    for stride, extent, column in axes:
        if stride <= covered:
            return None
        covered += stride * (extent - 1)
        if (
            kept
            and column[0] == kept[-1][0] * extents[-1]
            and column == tuple([s * extents[-1] for s in kept[-1]])
        ):
            extents[-1] *= extent
        else:
            extents.append(extent)
            kept.append(column)
    return tuple(extents[::-1]), kept[::-1]


class ResizedCall(Call):
    """It has only what `run` reads. The plan in its solution is that of `first`."""

    def __init__(
        self,
        first: Call,
        request: Request,
        specs: Sequence[Any],
        outs: Sequence[Spec],
        relations: Sequence[int] | None,
        executable: Executable,
    ) -> None:
        self._request, self.specs, self._out_specs = request, specs, outs
        self.kind, self.device, self.device_index = first.kind, first.device, first.device_index
        self.title, self.stream, self.bounds = first.title, first.stream, first.bounds
        self._written, self._keeps_memory = first._written, first._keeps_memory
        self._is_scalar, self._pairs, self._relations = False, [], relations
        self._twins = None
        self._planned: Call | None = None
        nbytes = executable.workspace_bytes
        allocate = self._bytes_allocator(nbytes) if nbytes else None
        self.solution = Solution(
            first.solution.plan, executable, allocate, False, first.solution.task
        )

    @property
    def problem(self) -> Problem:  # type: ignore[override]
        return posed(self._request, self.specs, self._out_specs).problem

    def _in_full(self, values: list[Any]) -> Call:
        if self._planned is None:
            layouts = self._request, self.specs, self._out_specs
            self._planned = Call(*layouts, values, _OPTIONS, relations=self._relations)
        return self._planned

    def leaner(self, solution: Solution, values: list[Any], limit: int) -> Solution:
        call = self._in_full(values)
        return call.leaner(call.solution if solution is self.solution else solution, values, limit)


class _ResizedMap(ResizedCall):
    def __init__(
        self,
        known: MapClass,
        specs: Sequence[Any],
        outs: Sequence[Spec],
        out: Any,
        executable: Executable,
    ) -> None:
        super().__init__(known.first, known.request, specs, outs, known.relations, executable)
        self._resizer = known.resizer
        if not outs:
            self.allocate = self._allocator(out, None)
        elif known.unknown:
            spans = {n: specs[n].span for n in known.unknown} | {OUT: out.span}
            self._pairs = aliasing.pairs_to_test([OUT], known.unknown, spans, None)
            self._by_gaps = Cache(MOST_ARRANGEMENTS)

    def _arranged(self, gaps: Sequence[Gap], are_twins: bool, values: list[Any]) -> Solution:
        """An input that proves to be `out`, or apart from it, puts the call in another class."""
        out = self._out_specs[0].view(OUT)
        relations = [max(r, DISJOINT) for r in self._relations or [DISJOINT] * len(self.specs)]
        for _, number, gap in gaps:
            view = self.specs[number].view(number)  # type: ignore[union-attr]
            if overlap.coincide(out, view, gap):
                relations[number] = 0
            elif overlap.share_bytes(out, view, gap) is not False:
                return self._in_full(values).solution_for(values)
        layouts = self._request, self.specs, self._out_specs
        return self._resizer.call(*layouts, values, relations).solution
