"""Executes a kernel once, for all threads at a time, on terms in place of numbers.

int i = blockIdx.x * 256 + threadIdx.x;        Write(y, address = 1024 * block + 4 * thread,
if (i < n) y[i] = 2 * x[i];               ->         guard = n - 1 - 256 * block - thread >= 0,
                                                     value = 2 * Load(x, the same address))
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from blasify.errors import CannotRewrite
from blasify.lift import ir
from blasify.lift.analysis import hazards, induction, loops
from blasify.lift.analysis.arithmetic import (
    Arithmetic,
    Nonlinear,
    as_exact,
    blame,
    chosen,
    is_drifting,
)
from blasify.lift.analysis.cursors import Cursors
from blasify.lift.analysis.dataflow import Location, Log, Write
from blasify.lift.analysis.hazards import Access, Race
from blasify.lift.analysis.merges import Merges
from blasify.lift.analysis.networks import Networks
from blasify.lift.analysis.races import Races
from blasify.lift.analysis.recurrences import MOST_UNROLLED, NAN_NOTE, extremum
from blasify.lift.analysis.shuffles import Reading, Trees
from blasify.lift.launch.shape import Buffer, Launch, Threads
from blasify.lift.symbolic import bits, facts, indices, terms, values
from blasify.lift.symbolic.assumptions import GridAxis, Integer, SharedBytes, example, size_for
from blasify.lift.symbolic.indices import (
    FALSE,
    TRUE,
    both,
    conjuncts,
    known,
    negation,
    number,
    of,
    on_indices,
)
from blasify.lift.symbolic.residues import Residue, restored
from blasify.lift.symbolic.sizes import Size
from blasify.lift.symbolic.terms import (
    INDEX,
    Affine,
    Allocation,
    Memory,
    Pointer,
    Scalar,
    Select,
    Term,
    Unknown,
    spend,
)
from blasify.lift.symbolic.triangular import Triangular
from blasify.problems.dtypes import BOOL, INT64, DType

_FEW_ROWS = 8  # of a packed triangle


class State(NamedTuple):
    """The threads for which `path` holds are here, with these values."""

    path: Term
    variables: dict[ir.Variable, Term]


class Execution:
    def __init__(
        self, kernel: ir.Kernel, launch: Launch, unrolled: dict[int, CannotRewrite]
    ) -> None:
        self.launch, self.unrolled = launch, unrolled
        self.grid = [size_for(GridAxis(axis), size) for axis, size in enumerate(launch.grid)]
        self.threads = Threads(self.grid, launch.block)
        self.log, self.trees = Log(self.threads), Trees()
        self.networks = Networks(self.log, self.trees, unrolled)
        self.cursors, self.merges = Cursors(self, kernel), Merges(self)
        self.notes: dict[str, int] = {}
        self.racing: dict[object, Race] = {}  # loads whose values no result may depend on
        self.races = Races(kernel, self.log, self.note)
        self.path, self.variables = TRUE, dict(_arguments(kernel, launch))
        self.exits: list[tuple[int, State]] = []
        # It is set during scalar evolution, which follows only integers and pointers.
        self.stored_to: set[Memory | None] | None = None
        self.line = 0
        self.uses = induction.uses_of(kernel.body)
        self.counters: dict[Term, ir.While] = {}
        self.passes: dict[int, int] = {}  # by loop, if all threads make as many
        self.evolving: ir.While | None = None  # the outermost loop in scalar evolution
        # The loops that are open, each with its most passes, and how many statements each nest ran.
        self.nest: tuple[tuple[int, Size], ...] = ()
        self.work: Counter[tuple[tuple[int, Size], ...]] = Counter()
        self._arrays: dict[ir.Array | None, Allocation] = {}

    def note(self, text: str, line: int = 0) -> None:
        self.notes.setdefault(text, line or self.line)

    def as_retry(self, error: CannotRewrite) -> CannotRewrite:
        """`error`, as a request to unroll a loop if that might help."""
        for counter, loop in self.counters.items() if isinstance(error, Nonlinear) else ():
            if counter in error.free and example(counter.high) < MOST_UNROLLED:  # type: ignore[attr-defined]
                return loops.Recurrence.of(loop, *error.args)
        return error

    @property
    def state(self) -> State:
        return State(self.path, self.variables)

    def restore(self, state: State) -> None:
        self.path, self.variables = state.path, dict(state.variables)

    def run(self, body: ir.Body) -> None:
        for statement in body:
            if self.path is FALSE:
                return
            spend(1)
            self.line = statement.line
            self.work[self.nest] += self.stored_to is None
            match statement:
                case ir.Assign(variable, value):
                    new = self.evaluate(value)
                    self.cursors.before_assignment(variable, value)
                    self.variables[variable] = new
                case ir.Store(pointer, value):
                    stored = values.typed(self.evaluate(value), value.dtype)
                    self.store(self.evaluate(pointer), stored, None, statement.alignment)
                case ir.Atomic():
                    self.atomic(statement)
                case ir.Shuffle():
                    self.variables[statement.result] = self.shuffle(statement)
                case ir.Barrier(scope) if self.stored_to is None:
                    self.races.barrier(scope)
                    self.networks.before_barrier()
                    self.log.epoch += 1
                case ir.If(condition, then, otherwise):
                    self.branch(
                        self.evaluate(condition),
                        partial(self.run, then),
                        partial(self.run, otherwise),
                    )
                case ir.While():
                    loops.run(self, statement)
                case ir.Block(label, inner):
                    self.block(label, inner)
                case ir.Exit(label):
                    self.exits.append((label, self.state))
                    self.path = FALSE

    def branch(
        self, condition: Term, then: Callable[[], None], otherwise: Callable[[], None]
    ) -> None:
        entry, exits, unmet = self.state, len(self.exits), self.races.open
        condition = indices.settle(condition)
        if condition.is_index:
            condition = facts.decide(condition, on_indices(entry.path))
        if condition is TRUE or condition is FALSE:
            return then() if condition is TRUE else otherwise()
        states, accesses = [], []
        for side, action in ((condition, then), (negation(condition), otherwise)):
            self.restore(State(both(entry.path, side), entry.variables))
            self.races.open = list(unmet)
            epoch = self.log.epoch
            action()
            states.append(self.state)
            if self.log.epoch != epoch:  # the other side has not passed that barrier
                unmet = hazards.skipped_when(unmet, side)
            else:
                unmet = self.races.open
            accesses += self.races.open if self.log.epoch != epoch else []
        self.races.open = list(dict.fromkeys([*unmet, *accesses]))
        self.join(states, entry.path if len(self.exits) == exits else None)

    def block(self, label: int, body: ir.Body) -> None:
        path, first = self.path, len(self.exits)
        self.run(body)
        left = [state for target, state in self.exits[first:] if target == label]
        self.exits[first:] = [exit for exit in self.exits[first:] if exit[0] != label]
        self.join([*left, self.state], path if len(self.exits) == first else None)

    def join(self, states: Sequence[State], path: Term | None) -> None:
        """Goes on with the threads of all `states`. `path` is their union, if that is known."""
        live = [state for state in states if state.path is not FALSE]
        if not live:
            self.path = FALSE
            return
        common = conjuncts(indices.common([state.path for state in live]))
        tests = [both(*(p for p in conjuncts(state.path) if p not in common)) for state in live]
        self.path = both(*common, indices.either(*tests)) if path is None else path
        self.variables = dict(live[-1].variables)
        for test, state in zip(tests[-2::-1], live[-2::-1], strict=True):
            for variable in state.variables | self.variables:
                then, otherwise = state.variables.get(variable), self.variables.get(variable)
                if then is not otherwise:
                    then, otherwise = (
                        self.unset(variable) if x is None else x for x in (then, otherwise)
                    )
                    self.variables[variable] = self.choose(test, then, otherwise, variable.dtype)

    def unset(self, variable: ir.Variable) -> Term:
        reason = f"it uses `{variable.name}` where that has been given no value"
        return Unknown(variable.dtype, CannotRewrite(reason, self.line))

    def choose(self, condition: Term, then: Term, otherwise: Term, dtype: DType) -> Term:
        picked = chosen(condition, then, otherwise, dtype)
        if picked.dtype == INDEX:
            return facts.as_extreme(picked, on_indices(self.path))
        self.networks.note_choice(picked, condition, then, otherwise)
        if isinstance(picked, Select) and (operator := extremum(*picked.args)):
            tree = self.trees.combine(
                operator, picked.then, picked.otherwise, on_indices(self.path)
            )
            if tree is not None:
                if values.is_float(dtype):
                    self.note(NAN_NOTE)
                return tree
        return picked

    def evaluate(self, expression: ir.Expression) -> Term:
        match expression:
            case ir.Variable():
                term = self.variables.get(expression)
                # Scalar evolution looks only at what a pass ends with.
                return as_exact(term) if term and is_drifting(term) else self.value(expression)
            case ir.Constant(value, dtype):
                if dtype == ir.POINTER:
                    return Pointer(None, number(0))
                return number(int(value)) if dtype.kind in "iu" else values.constant(value, dtype)
            case ir.Apply(operator, dtype, arguments):
                args, given = [self.evaluate(x) for x in arguments], on_indices(self.path)
                if step := self.networks.apply(operator, args, given):
                    return step
                if operator in values.REDUCERS and self.trees.readings:
                    tree = self.trees.combine(operator, args[0], args[1], given)
                    if tree is not None:
                        return tree
                if operator == "cast" and (tree := self.trees.narrowed(args[0], dtype, given)):
                    return tree
                arithmetic = Arithmetic(given, self.stored_to is None, self.line)
                return arithmetic.apply(operator, dtype, arguments[0].dtype, args)
            case ir.Load(pointer, dtype, line, alignment):
                self.line = line or self.line
                address = self.evaluate(pointer)
                held = None if isinstance(address, Pointer) else self.cursors.held(expression)
                return held or self.load(address, dtype, alignment)
            case ir.Choose(condition, then, otherwise, dtype):
                return self.either(self.evaluate(condition), self.evaluate, then, otherwise, dtype)
            case ir.Array():
                return Pointer(self.allocation(expression), number(0))
            case ir.Builtin(name, axis):
                if name.endswith("Dim"):
                    return number((self.grid if name == "gridDim" else self.launch.block)[axis])
                return of(
                    (self.threads.blocks if name == "blockIdx" else self.threads.within)[axis]
                )

    def value(self, variable: ir.Variable) -> Term:
        term = self.variables.get(variable) or self.unset(variable)
        given = on_indices(self.path)
        while isinstance(term, Select) and term.condition.is_index:
            verdict = facts.decide(term.condition, given)
            if verdict is term.condition:
                break
            term = term.then if verdict is TRUE else term.otherwise
        term = as_exact(term)
        address = term.offset if isinstance(term, Pointer) else term
        if isinstance(address, Affine) and any(isinstance(atom, Select) for atom in address.args):
            return facts.simplify(term, given)
        return term

    def either(
        self,
        condition: Term,
        evaluate: Callable[..., Term],
        then: object,
        otherwise: object,
        dtype: DType,
    ) -> Term:
        path, condition = self.path, indices.settle(condition)
        if condition is TRUE or condition is FALSE:
            return evaluate(then if condition is TRUE else otherwise)
        sides = []
        for side, operand in ((condition, then), (negation(condition), otherwise)):
            self.path = both(path, side)
            sides.append(evaluate(operand))
        self.path = path
        return self.choose(condition, sides[0], sides[1], dtype)

    def allocation(self, array: ir.Array) -> Allocation:
        key = None if array.nbytes is None else array
        if key not in self._arrays:
            dynamic = size_for(SharedBytes(), self.launch.shared_bytes)
            nbytes = dynamic if array.nbytes is None else array.nbytes
            self._arrays[key] = Allocation(array.name, Memory(array.name, array.space), 0, nbytes)
            self.networks.lengths[self._arrays[key].memory] = example(nbytes)
        return self._arrays[key]

    def access(
        self, pointer: Term, dtype: DType, kind: str, alignment: int, value: Term | None = None
    ) -> Location:
        if not isinstance(pointer, Pointer):
            raise blame([pointer], "an address", self.line)
        allocation, given = pointer.allocation, on_indices(self.path)
        if allocation is None:
            raise CannotRewrite("out of bounds: it uses a null pointer", self.line)
        address = indices.plus(pointer.offset, allocation.start)
        for atom in terms.subterms([address]):
            if isinstance(atom, Triangular | Residue) and self._is_better_unrolled(
                atom, pointer, kind
            ):
                raise blame([values.typed(of(atom), INT64)], "an address", self.line)
        access = Access(
            allocation, address, dtype.itemsize, given, kind, self.line, value, self.path.is_index
        )
        self.check(access, alignment)
        return Location(allocation.memory, address, dtype, self.line)

    def _is_better_unrolled(self, product: Term, pointer: Pointer, kind: str) -> bool:
        """A few passes need no gather, and dataflow cannot invert a store at a product."""
        is_short = [v in self.counters and example(v.high) < _FEW_ROWS for v in product.free]
        if isinstance(product, Residue):
            return any(is_short) or kind != "reads"
        return all(is_short) or not (
            pointer.allocation and pointer.allocation.memory.space == "global"
        )

    def check(self, access: Access, alignment: int) -> None:
        try:
            hazards.check_bounds(access, alignment)
            if access.kind != "reads" or (access.line, access.allocation.name) not in self.racing:
                self.races.record(access)
        except CannotRewrite:
            # A guard that is not understood may be what protects it.
            doubt = self.as_retry(blame([self.path], "a guard", self.line))
            if isinstance(doubt, loops.Recurrence):
                raise doubt from None
            raise

    def load(self, pointer: Term, dtype: DType, alignment: int) -> Term:
        if self.stored_to is not None or not facts.possible(on_indices(self.path)):
            reason = "the number of passes of a loop depends on the contents of an array"
            return Unknown(dtype, CannotRewrite(reason, self.line))
        if isinstance(pointer, Select):
            load = partial(self.load, dtype=dtype, alignment=alignment)
            return self.either(pointer.condition, load, pointer.then, pointer.otherwise, dtype)
        place = self.access(pointer, dtype, "reads", alignment)
        assert isinstance(pointer, Pointer) and pointer.allocation
        if race := self.racing.get((place.line, pointer.allocation.name)):
            self.note(f"a load from `{pointer.allocation.name}` races, but no result depends on it")
            return Unknown(dtype, race)
        value = self.read(place, alignment)
        value = restored(value) if terms.find([place.address], Residue) else value
        # If a short loop's counter picks an entry of a table, unrolling gives plainer addresses.
        is_short = all(v in self.counters and example(v.high) < MOST_UNROLLED for v in value.free)
        return as_exact(value) if is_short else _looked_up(value) or value

    def read(self, place: Location, alignment: int = 1) -> Term:
        given, entries = on_indices(self.path), tuple(self.log.entries)
        term = self.log.read_lane(place, given, alignment)
        if place.memory.space != "local" and self.log.epoch:
            writes = [e for e in entries if isinstance(e, Write) and e.memory is place.memory]
            if writes:
                home = None if writes[-1].counters else writes[-1].address
                self.trees.readings[term] = Reading(
                    lambda address: self.log.read(place._replace(address=address), given, entries),
                    place.address,
                    given,
                    writes[-1],
                    home,
                )
        return term

    def store(self, pointer: Term, value: Term, operator: str | None, alignment: int = 1) -> None:
        if isinstance(pointer, Select):
            sides = (
                partial(self.store, side, value, operator, alignment) for side in pointer.args[1:]
            )
            self.branch(pointer.condition, *sides)
        elif self.stored_to is not None:
            self.stored_to.add(
                pointer.allocation.memory
                if isinstance(pointer, Pointer) and pointer.allocation
                else None
            )
        elif isinstance(pointer, Pointer) and not operator and (parts := bits.unpack(value)):
            alignment = max(alignment, value.dtype.itemsize)
            for n, part in enumerate(parts):
                offset = indices.plus(pointer.offset, n * part.dtype.itemsize)
                self.store(Pointer(pointer.allocation, offset), part, None, 1 if n else alignment)
        elif facts.possible(on_indices(self.path)):
            test, dtype = indices.on_data(self.path), value.dtype
            if operator or not self.networks.may_hold(pointer):
                given = on_indices(self.path)
                value = self.merges.finish(self.networks.plain(value, given), given)
            whole = values.select(test, value, hazards.skipped(dtype))
            place = self.access(pointer, dtype, operator or "writes", alignment, whole)
            self.networks.before_store(place)
            if test is not TRUE:
                old = self.read(place) if operator is None else values.identity(operator, dtype)
                value = self.choose(test, value, old, dtype)
            guard, epoch = on_indices(self.path), self.log.epoch
            self.log.add(
                Write(place.memory, place.address, guard, value, self.line, epoch, (), operator)
            )

    def atomic(self, atomic: ir.Atomic) -> None:
        dtype, operator = atomic.value.dtype, atomic.operator
        value = values.typed(self.evaluate(atomic.value), dtype)
        if operator == "subtract":
            operator, value = "add", values.apply("negative", dtype, value)
        if operator not in values.REDUCERS:
            raise CannotRewrite(
                "of the atomics, only add, subtract, maximum and minimum are understood", self.line
            )
        if atomic.result is not None:
            reason = "it uses the value that an atomic returns, which depends on the threads' order"
            self.variables[atomic.result] = Unknown(dtype, CannotRewrite(reason, self.line))
        self.store(self.evaluate(atomic.pointer), value, operator)

    def shuffle(self, shuffle: ir.Shuffle) -> Term:
        dtype, given = shuffle.result.dtype, on_indices(self.path)
        value = values.typed(self.value(shuffle.value), dtype)
        if self.stored_to is None:
            value = self.networks.before_shuffle(shuffle.kind, value, given)
        amount, width = (
            Arithmetic(given, True, self.line).wrap(self.evaluate(x), x.dtype)
            for x in (shuffle.amount, shuffle.width)
        )
        lanes, result = known(width), None
        if (
            self.stored_to is None
            and self.path.is_index
            and amount.dtype == INDEX
            and lanes in (1, 2, 4, 8, 16, 32)
        ):
            result = self.trees.read_lane(shuffle, value, amount, lanes, self.threads, given)
        return result or Unknown(
            dtype, blame([self.path, amount, width], "the lane that a shuffle reads", self.line)
        )


@terms.memoised
def _looked_up(value: Term) -> Term | None:
    """Gives an entry of a table of integers as an exact one, if the indices say which it is."""
    if not (isinstance(value, Select) and value.condition.is_index):
        return exact if (exact := as_exact(value)).dtype == INDEX else None
    then = _looked_up(value.then) if value.dtype.kind in "iu" else None
    otherwise = then and _looked_up(value.otherwise)
    return then and otherwise and indices.choice(value.condition, then, otherwise)


def _arguments(kernel: ir.Kernel, launch: Launch) -> Iterator[tuple[ir.Variable, Term]]:
    memories: dict[int, Memory] = {}
    for position, (parameter, given) in enumerate(
        zip(kernel.parameters, launch.arguments, strict=True)
    ):
        if given is None:
            yield parameter.fields[0].variable, Pointer(None, number(0))
        elif isinstance(given, Buffer):
            memory = memories.setdefault(given.group, Memory(parameter.name, "global", given.group))
            allocation = Allocation(parameter.name, memory, given.start, launch.nbytes(position))
            yield parameter.fields[0].variable, Pointer(allocation, number(0))
        else:
            for place, (field, value) in enumerate(zip(parameter.fields, given, strict=True)):
                dtype = field.variable.dtype
                if value is None:
                    yield field.variable, Scalar(dtype, position, place)
                else:
                    yield (
                        field.variable,
                        values.constant(value, BOOL)
                        if dtype == BOOL
                        else number(size_for(Integer(position, place), value)),
                    )
