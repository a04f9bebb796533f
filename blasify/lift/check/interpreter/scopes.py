"""Finds the assignments that a variable's old value cannot outlive.

Those need not keep the values of threads that are not running, so a loop counter under a guard
stays one scalar for all threads.
"""

from blasify.lift import ir


def definitions(kernel: ir.Kernel) -> set[int]:
    """The ids of assignments that every other use of their variable follows, in the same body."""
    first: dict[ir.Variable, int | None] = {
        field.variable: None for parameter in kernel.parameters for field in parameter.fields
    }
    open_scopes: set[ir.Variable] = set()

    def visit(body: ir.Body) -> None:
        defined = []
        for statement in body:
            used = [part for part in ir.nodes(statement) if isinstance(part, ir.Variable)]
            first.update((variable, None) for variable in used if variable not in open_scopes)
            if isinstance(statement, ir.Assign) and statement.variable not in open_scopes:
                first[statement.variable] = None if statement.variable in first else id(statement)
                defined.append(statement.variable)
                open_scopes.add(statement.variable)
            elif isinstance(statement, ir.Assign) and first[statement.variable] == id(statement):
                first[statement.variable] = None  # a loop's condition has it in two places
            elif isinstance(statement, ir.If):
                visit(statement.then)
                visit(statement.otherwise)
            elif isinstance(statement, ir.While | ir.Block):
                visit(statement.body)
        open_scopes.difference_update(defined)

    visit(kernel.body)
    return {identity for identity in first.values() if identity is not None}
