"""A triangular system through cuBLAS's trsm, which overwrites a copy of the right-hand sides.

Batch axes that share one triangle become more right-hand sides. A large batch of triangles is one
call, on arrays of addresses that a kernel writes first.
"""

from collections.abc import Iterator

from blasify.problems import dtypes
from blasify.problems.dtypes import INT64
from blasify.problems.expression import Builder
from blasify.problems.layout import WORKSPACE, Axis, IotaView, Scalar, View, dense_strides, merge
from blasify.problems.problem import Map
from blasify.problems.triangular import TriangularSystem
from blasify.routes import gemm
from blasify.routes.draft import Draft, Search
from blasify.steps.products import Matrix, Trsm

# A few large systems are quicker one at a time.
_MOST_LOOPED, _LEAST_LOOPED_ORDER = 8, 64


def propose(work: TriangularSystem, search: Search) -> Iterator[Draft]:
    """The solution is made in `out`, or in a column-major temporary."""
    for is_direct in True, False:
        yield from _solved(work, Draft(search), is_direct)


def _solved(work: TriangularSystem, draft: Draft, is_direct: bool) -> Iterator[Draft]:
    rows, columns, dtype = work.out.rank - 2, work.out.rank - 1, work.out.dtype
    own = [axis for axis in range(rows) if work.a.strides[axis]]
    sides = [*(axis for axis in range(rows) if axis not in own), columns]
    x = work.out
    if not is_direct:
        x = draft.temporary(x.shape, dtype, dense_strides(x.shape, [*own, *sides, rows]))
    side, *unjoined = merge([x], sides) or [Axis(columns, 1)]
    matrices = x.regroup([*(Axis(axis, x.shape[axis]) for axis in (*own, rows)), side])
    if unjoined or (b := _matrix(matrices)) is None:
        return
    # A row-major X solves X' A' = B', by columns.
    is_right = b.transposed
    triangle = work.a.transpose([*own, *((columns, rows) if is_right else (rows, columns))])
    a = _matrix(triangle) if dtypes.unconjugated(triangle.dtype) == dtype else None
    # cuBLAS conjugates only what it transposes. Otherwise conj(A) X = B is A conj(X) = conj(B).
    conjugates = a is not None and a.operation == "C" and not a.transposed
    if a is None:
        order = [*range(len(own)), len(own) + 1, len(own)]
        copy = draft.temporary(triangle.shape, dtype, dense_strides(triangle.shape, order))
        draft.add(Map.copy(triangle, copy))
        a = _matrix(copy)
    assert a is not None
    if conjugates:
        a = a._replace(start=a.start.conjugated())
    if conjugates or x != work.b:
        draft.add(Map.copy(work.b.conjugated() if conjugates else work.b, x))

    order_of_a, count = work.a.shape[-1], b.start.size
    is_looped = count == 1 or (count <= _MOST_LOOPED and order_of_a >= _LEAST_LOOPED_ORDER)
    pointers = None if is_looped else (_addresses(draft, a.start), _addresses(draft, b.start))
    m, n = matrices.shape[-2:][:: -1 if is_right else 1]
    is_lower = work.lower ^ is_right ^ a.transposed
    b = b._replace(transposed=False)
    draft.add(Trsm(m, n, a, b, is_right, is_lower, work.unit_diagonal, pointers))
    if conjugates or x is not work.out:
        draft.add(Map.copy(x.conjugated() if conjugates else x, work.out))
    yield draft


def _matrix(view: View) -> Matrix | None:
    """Gives the last two axes as cuBLAS takes them, if it does."""
    found = gemm.leading(view, [view.rank - 2], [view.rank - 1])
    return found and Matrix(view.transpose(range(view.rank - 2)), found[0], 0, found[1])


def _addresses(draft: Draft, starts: View) -> View:
    """A buffer's value in a call is its address, which is read here as a number."""
    strides = tuple(stride * starts.dtype.itemsize for stride in starts.strides)
    offsets = IotaView(
        WORKSPACE, INT64, starts.shape, strides, starts.offset_bytes * INT64.itemsize
    )
    builder, addresses = Builder(), draft.temporary(starts.shape, INT64)
    terms = builder.load(Scalar(starts.buffer, INT64), INT64), builder.load(offsets, INT64)
    draft.add(Map(builder.finish(builder.apply("add", INT64, *terms)), addresses))
    return addresses
