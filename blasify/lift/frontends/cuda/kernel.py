"""Lowers the entry function to a Kernel."""

from dataclasses import replace

from blasify.errors import CannotRewrite
from blasify.lift import ir
from blasify.lift.frontends.cuda import intrinsics, limits, statements
from blasify.lift.frontends.cuda.builder import Builder, Frame, suffix
from blasify.lift.frontends.cuda.layout import Types
from blasify.lift.frontends.cuda.signature import Signature, returns_a_value
from blasify.lift.frontends.cuda.syntax import Node
from blasify.lift.frontends.cuda.values import Escaped, Place, Slot, Storage


def lower(function: Node, types: Types, given: Signature, ftz: bool) -> ir.Kernel:
    escaped: set[Node] = set()
    steps = 0
    while True:
        builder = Builder(types, escaped, steps)
        try:
            body = _body(builder, function, given)
        except Escaped as escape:
            escaped.add(escape.origin)
            steps = builder.steps
        except CannotRewrite as error:
            raise CannotRewrite(error.reason, error.line or builder.line) from None
        except RecursionError:
            raise limits.too_deep(builder.line) from None
        else:
            return ir.Kernel(function.name, given.parameters, body, "global" in function.marks, ftz)


def _body(builder: Builder, function: Node, given: Signature) -> ir.Body:
    builder.line = function.line
    frame = Frame(function, next(builder.labels))
    builder.frames.append(frame)
    assert function.body is not None
    if returns_a_value(function):
        type = builder.types.of(function.cursor.result_type)
        if (number := ir.result_of(given.parameters)) is None:
            raise CannotRewrite(
                f"{function.name} returns {type.spelling}, and a launch can give back only a "
                "number; store it through a pointer parameter"
            )
        frame.result = Place(type, given.parameters[number].fields[0].variable)
    builder.filled = given.filled
    for node, pointer in given.pointers.items():
        builder.statics[node] = Place(builder.type_of(node), pointer)
    for node, parameter, scalars in zip(
        function.arguments, given.parameters, given.scalars, strict=False
    ):
        type, variables = builder.types.decayed(builder.type_of(node)), {}
        for at, value in scalars.items():
            if parameter.layout is not None:  # the same value may be both a size and a stride
                copy = ir.Variable(parameter.name + suffix(type, at), value.dtype)
                builder.emit(ir.Assign(copy, value, builder.line))
                value = copy
            assert isinstance(value, ir.Variable)
            variables[at] = value
        builder.inputs += variables.values()
        place = Place(type, Slot(Storage(node, variables), 0))
        if type.kind == "reference":
            place = Place(type.target, variables[0])
        elif node in builder.escaped:
            place = builder.allocate(node, type, parameter.name)
            for at, variable in variables.items():
                builder.store(builder.moved(place.address, at), variable)
        frame.places[node] = place
    with statements.block(builder, frame.label):
        statements.lower(builder, function.body)
    body = (*builder.tables, *builder.statements)
    intrinsics.check_masks(builder, body)
    if any(isinstance(statement, ir.Atomic) for statement in ir.walk(body)):
        body = _without_unread(body, _read(body))
    return body


def _read(body: ir.Body) -> set[ir.Variable]:
    """The variables whose values reach anything but other variables."""
    sources: dict[ir.Variable, list[ir.Expression]] = {}
    pending: list[ir.Expression] = []
    for statement in ir.walk(body):
        if isinstance(statement, ir.Assign) and isinstance(statement.value, ir.Variable):
            sources.setdefault(statement.variable, []).append(statement.value)
        else:
            names = ("condition", "pointer", "value", "expected", "amount", "width")
            pending += filter(None, (getattr(statement, name, None) for name in names))
    read = set()
    while pending:
        for part in ir.nodes(pending.pop()):
            if isinstance(part, ir.Variable):
                read.add(part)
                pending += sources.pop(part, ())
    return read


def _without_unread(body: ir.Body, read: set[ir.Variable]) -> ir.Body:
    """An atomic has a result only if it is used, even when a helper hands it back."""
    kept: list[ir.Statement] = []
    for statement in body:
        match statement:
            case ir.Assign(variable, ir.Variable()) if variable not in read:
                continue
            case ir.Atomic() if statement.result not in read:
                statement = replace(statement, result=None)
            case ir.If(condition, then, otherwise, line):
                sides = _without_unread(then, read), _without_unread(otherwise, read)
                statement = ir.If(condition, *sides, line)
            case ir.While() | ir.Block():
                statement = replace(statement, body=_without_unread(statement.body, read))
        kept.append(statement)
    return tuple(kept)
