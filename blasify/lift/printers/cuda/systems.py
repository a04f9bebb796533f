"""Prints a `Solve` as trsm, which overwrites a copy of the right-hand sides."""

from dataclasses import replace

from blasify.lift.calls.model import Solve, Window
from blasify.lift.printers.cuda import passes, windows
from blasify.lift.printers.cuda.host import Host
from blasify.lift.printers.cuda.matrices import LETTERS, Matrix, as_matrix, has_work
from blasify.lift.printers.cuda.syntax import c_type, literal
from blasify.problems import dtypes


def add(host: Host, call: Solve) -> None:
    out, rank = call.out, len(call.out.shape)
    dtype = dtypes.widened(dtypes.promote([call.matrix.dtype, call.right.dtype]))
    matrix = windows.with_rank(call.matrix, rank)
    # Leading axes along which the matrix does not change keep a stride of 0.
    matrix = replace(
        matrix, shape=(*out.shape[:-2], *matrix.shape[-2:]), strides=windows.steps_of(matrix)
    )

    def grouped(window: Window) -> Matrix | None:
        return as_matrix(windows.merged(window, [range(rank - 2), [rank - 2], [rank - 1]]), dtype)

    def copied(window: Window, wish: str) -> tuple[Matrix, Window]:
        copy = host.temporary(wish, dtype, window.shape)
        found = grouped(copy)
        assert found is not None
        return found, copy

    if (a := grouped(matrix)) is None:
        a, copy = copied(matrix, f"packed_{host.arrays[matrix.array]}")
        passes.add(host, windows.copy_of(matrix, copy))
    b, solution = grouped(out) if a.window.is_apart else None, out
    if b is None:
        b, solution = copied(out, "solution")
    if not windows.is_same(call.right, solution):
        right = call.right if solution is out else replace(call.right, is_apart=True)
        passes.add(host, windows.pass_of(right, None, solution))
    _trsm(host, a, b, call)
    if solution is not out:
        passes.add(host, windows.pass_of(solution, None, out))


def _trsm(host: Host, a: Matrix, b: Matrix, call: Solve) -> None:
    (batch, n, sides), dtype = b.window.shape, b.window.dtype
    one = host.names.fresh("one")
    host.lines.append(f"const {c_type(dtype)} {one} = {literal(1, dtype)};")
    if b.is_transposed:
        host.note(
            "cuBLAS is column-major, so it solves X^T A^T = B^T, with the matrix on the right."
        )
    left, right = a.arguments(host), b.arguments(host)
    if batch != 1:
        host.shared.support.add("addresses")
        for matrix, arguments, const in ((a, left, "const "), (b, right, "")):
            name, type = (
                host.pointer(host.temporary("starts", dtypes.UINT64, (batch,))),
                const + c_type(dtype),
            )
            given = [f"({type}**){name}", arguments[0], host.size(matrix.window.strides[0])]
            loops = f"Tiles<1, 0, 1, 1>({{{host.size(batch)}}})"
            host.call("launch", [f"list_addresses<{type}>", loops, "stream", *given])
            arguments[0] = given[0]
    arguments = [
        f"CUBLAS_SIDE_{'RIGHT' if b.is_transposed else 'LEFT'}",
        f"CUBLAS_FILL_MODE_{'LOWER' if call.lower != a.is_transposed else 'UPPER'}",
        f"CUBLAS_OP_{'T' if a.is_transposed != b.is_transposed else 'N'}",
        f"CUBLAS_DIAG_{'UNIT' if call.unit_diagonal else 'NON_UNIT'}",
        *map(host.as_int, (sides, n) if b.is_transposed else (n, sides)),
        f"&{one}",
        *left,
        *right,
        *([host.as_int(batch)] if batch != 1 else []),
    ]
    name = f"cublas{LETTERS[dtype]}trsm{'Batched' * (batch != 1)}"
    host.blas(name, has_work(host, batch, n, sides), arguments)
