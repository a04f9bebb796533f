"""Prints an `Einsum` as gemm, gemv or syrk, or else as one pass.

"ik,kj->ij" on row-major arrays    ->    cublasSgemm(N, N, n, m, k, b, ldb, a, lda, c, ldc)

An operand that no leading dimension describes is first copied, and an epilogue that is more than
alpha and beta is a pass of its own.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from blasify.lift.calls.contraction import MOST_INT8_TERMS
from blasify.lift.calls.model import Einsum, Iota, Operation, Pass, Window
from blasify.lift.printers.cuda import passes, windows
from blasify.lift.printers.cuda.host import Host
from blasify.lift.printers.cuda.matrices import (
    LETTERS,
    PLAIN,
    Matrix,
    Scales,
    as_matrix,
    has_work,
    scales_of,
)
from blasify.lift.printers.cuda.windows import Draft, merged, rearranged, volume
from blasify.lift.symbolic import sizes
from blasify.lift.symbolic.assumptions import example, proves
from blasify.lift.symbolic.sizes import Size
from blasify.problems import dtypes

_DATA_TYPES = {
    "float16": "CUDA_R_16F", "bfloat16": "CUDA_R_16BF", "float32": "CUDA_R_32F",
    "int8": "CUDA_R_8I", "int32": "CUDA_R_32I",
}  # fmt: skip
_LEAST_REUSE = 8  # of each element that is copied for a GEMM
_MOST_COPIED_BYTES = 1 << 32
_LEAST_SYRK, _LARGE_SYRK = 64, 1024
_ROUTE_HINT = (
    "One pass over memory beats cuBLAS here, which would need a copy in another order or has no "
    "operand to reuse. For the cuBLAS form, print this file with --route cublas."
)


class _Roles(NamedTuple):
    """The labels, slowest first, that make up each axis of `out[batch, m, n] = a[batch, m, k] @
    b[batch, k, n]`."""

    batch: str
    m: str
    n: str
    k: str


class _Operand(NamedTuple):
    window: Window
    labels: str

    def over(self, labels: str) -> Window:
        return rearranged(
            self.window, [self.labels.index(x) if x in self.labels else None for x in labels]
        )

    def grouped(self, *groups: str) -> Window | None:
        """Gives it with an axis for each group, if it has all of that group or none."""
        edges = list(itertools.accumulate(map(len, groups), initial=0))
        return merged(self.over("".join(groups)), [range(*x) for x in itertools.pairwise(edges)])

    def order(self, labels: str) -> str:
        window = self.over(labels)
        return "".join(sorted(labels, key=lambda x: -windows.pace(window, labels.index(x))))


def add(host: Host, call: Einsum) -> None:
    product = _Product(host, call)
    if host.shared.route == "fused" or not product.by_library():
        passes.add(host, product.as_pass())


class _Product:
    def __init__(self, host: Host, call: Einsum) -> None:
        self._host, self._call = host, call
        given, kept = call.subscripts.split("->")
        self._factors = [_Operand(*x) for x in zip(call.factors, given.split(","), strict=True)]
        self._out = _Operand(call.out, kept)
        self._extents: dict[str, Size] = {}
        for window, labels in (*self._factors, self._out):
            self._extents |= {x: n for x, n in zip(labels, window.shape, strict=True) if n != 1}
        self._summed = "".join(x for x in self._extents if x not in kept)
        self._dtype = dtypes.promote([dtypes.unconjugated(x.dtype) for x in call.factors])
        self._total = call.dtype or dtypes.widened(self._dtype)

    def as_pass(self) -> Pass:
        draft, call, labels = Draft(), self._call, self._out.labels + self._summed
        terms = [draft.cast(draft.add(x.over(labels)), self._total) for x in self._factors]
        term = reduce(lambda a, b: draft.apply("multiply", self._total, a, b), terms)
        total = draft.add(Operation(self._total, "add", (term,), True)) if self._summed else term
        return draft.store(total, call.epilogue, call.out, len(self._summed))

    def _extent(self, labels: str) -> Size:
        return sizes.product(self._extents[x] for x in labels)

    def _roles(self) -> Iterator[tuple[_Roles, _Operand, _Operand]]:
        out = self._out
        for a, b in itertools.permutations(self._factors):
            where = {x: (x in a.labels, x in b.labels, x in out.labels) for x in self._extents}
            batch, m, n, k = (
                "".join(x for x in where if where[x] == places)
                for places in ((1, 1, 1), (1, 0, 1), (0, 1, 1), (1, 1, 0))
            )
            if len(batch + m + n + k) < len(where) or not k:
                return
            orders = (
                dict.fromkeys(x.order(labels) for x in owners)
                for labels, owners in (
                    (batch, (out, a, b)),
                    (m, (out, a)),
                    (n, (out, b)),
                    (k, (a, b)),
                )
            )
            for roles in itertools.starmap(_Roles, itertools.product(*orders)):
                yield roles, a, b
                if not batch and roles.m[1:]:  # then all of the batch has the same b
                    yield roles._replace(batch=roles.m[0], m=roles.m[1:]), a, b

    def _matrices(self, roles: _Roles, a: _Operand, b: _Operand) -> list[Matrix | None]:
        """Gives a, b and the out, or None for each that has to be a temporary."""
        batch, m, n, k = roles
        is_int8, out = self._dtype == dtypes.INT8, self._call.out
        found = [
            as_matrix(a.grouped(batch, m, k), self._dtype, (True,) if is_int8 else (False, True)),
            as_matrix(b.grouped(batch, k, n), self._dtype, (False,) if is_int8 else (False, True)),
        ]
        is_safe = all(x is None or x.window.is_apart for x in found)
        is_typed = out.dtype == self._total or (
            out.dtype == self._dtype in dtypes.HALVES and self._scales()
        )
        c = as_matrix(self._out.grouped(batch, m, n), out.dtype, (False,))
        return [*found, c if is_safe and is_typed and self._is_out_free() else None]

    def _scales(self) -> Scales | None:
        return scales_of(self._call.epilogue, self._call.out, self._total)

    def _is_out_free(self) -> bool:
        """Whether the library may write the out before the epilogue has read its operands."""
        read = windows.windows_in(self._call.epilogue)
        return bool(self._scales()) or all(x.is_apart for x in read)

    def _copied(self, roles: _Roles, a: _Operand, b: _Operand) -> list[int]:
        pairs = zip(self._matrices(roles, a, b), (a, b, self._out), strict=True)
        return [0 if matrix else max(volume(x.window.shape), 1) for matrix, x in pairs]

    def _cost(self, roles: _Roles, a: _Operand, b: _Operand) -> tuple[int, int, bool]:
        """A copy that keeps the order of its operand's axes is the quicker."""
        groups = (roles.m, roles.k), (roles.k, roles.n), (roles.m, roles.n)
        parts = zip(self._copied(roles, a, b), (a, b, self._out), groups, strict=True)
        moved = (n * (2 + any(x.order(y) != y for y in own)) for n, x, own in parts)
        return sum(moved), len(roles.batch), not roles.m

    def by_library(self) -> bool:
        """Says whether it has printed the product, which it does where cuBLAS is the faster."""
        wide = dtypes.INT32 if self._dtype == dtypes.INT8 else dtypes.widened(self._dtype)
        is_typed = self._total == wide and (wide in LETTERS or self._dtype == dtypes.INT8)
        options = list(self._roles()) if is_typed and len(self._factors) == 2 else []
        if not options or not volume(self._extents.values()):
            return False
        best = min(options, key=lambda x: self._cost(*x))
        roles, is_asked = best[0], self._host.shared.route == "cublas"
        if not (roles.m or roles.n):  # cuBLAS would make each dot product a matrix of its own
            return False
        if not (roles.batch or (roles.m and roles.n)) and self._gemv(*best):
            return True
        if not is_asked and not self._pays(*best):
            self._host.shared.hints[_ROUTE_HINT] = None
            return False
        self._gemm(*best)
        return True

    def _pays(self, roles: _Roles, a: _Operand, b: _Operand) -> bool:
        """Whether a GEMM uses each element often enough to repay any copy of it."""
        copied = self._copied(roles, a, b)[:2]
        reuse = [example(self._extent(x)) for x in (roles.n, roles.m)]
        return (
            bool(roles.m and roles.n)
            and all(n >= _LEAST_REUSE or not x for x, n in zip(copied, reuse, strict=True))
            and sum(copied) * self._dtype.itemsize <= _MOST_COPIED_BYTES
        )

    def _temporary(self, wish: str, dtype: dtypes.DType, labels: str) -> _Operand:
        shape = tuple(self._extents[x] for x in labels)
        return _Operand(self._host.temporary(wish, dtype, shape), labels)

    def _packed(
        self, x: _Operand, batch: str, rows: str, columns: str, is_transposed: bool
    ) -> Matrix:
        """Copies an operand, in its own order unless cuBLAS asks for the sum to be contiguous."""
        if self._dtype != dtypes.INT8 and rows and columns:
            is_transposed = (
                x.order("".join(y for y in x.labels if y in self._extents))[-1] not in rows
            )
        order = batch + (rows + columns if is_transposed else columns + rows)
        name = self._host.arrays[x.window.array]
        copy = self._temporary(
            f"packed_{name}", self._dtype, "".join(filter(x.labels.count, order))
        )
        self._host.note(
            f"No leading dimension describes {name} as cuBLAS needs it, so it is copied."
        )
        passes.add(self._host, windows.copy_of(x.over(copy.labels), copy.window))
        window = copy.grouped(batch, rows, columns)
        assert window is not None
        return Matrix(window, is_transposed, window.shape[1 + is_transposed])

    def _sums(self, batch: str, m: str, n: str) -> tuple[Matrix, _Operand]:
        sums = self._temporary("sums", self._total, batch + n + m)
        window = sums.grouped(batch, m, n)
        assert window is not None
        return Matrix(window, False, window.shape[1]), sums

    def _guard(self, c: Matrix, k: Size, scales: Scales) -> str:
        """Gives the test for making the call. cuBLAS may leave a sum of no terms unwritten."""
        host, (batch, m, n) = self._host, c.window.shape
        if k not in (batch, m, n) and not proves(k - 1) and scales.beta != (1, None):
            is_block = batch == 1 or c.window.strides[0] == c.ld * n
            if scales.beta[0] == 0 and is_block:
                size = c.window.dtype.itemsize
                layout = map(host.size, (size * c.ld, 0, size * m, n * batch))
                test = " && ".join(
                    filter(None, [f"{host.size(k)} == 0", has_work(host, m * n * batch)])
                )
                host.call(
                    f"{test} && cudaMemset2DAsync", [host.pointer(c.window), *layout, "stream"]
                )
            else:
                host.require(k - 1)
        return has_work(host, batch, m, n, k)

    def _finish(self, sums: _Operand | None, scales: Scales | None) -> None:
        call = self._call
        if sums is not None or scales is None:
            source = sums.over(self._out.labels) if sums else replace(call.out, is_apart=False)
            passes.add(self._host, windows.pass_of(source, call.epilogue, call.out))

    def _gemv(self, roles: _Roles, a: _Operand, b: _Operand) -> bool:
        host, (a, b), m, k = self._host, (a, b) if roles.m else (b, a), roles.m or roles.n, roles.k
        matrix, x, y = (
            self._matrices(_Roles("", m, "", k), a, b)[0],
            b.grouped("", "", k),
            self._out.grouped("", "", m),
        )
        vector = as_matrix(x, self._dtype, (False,))
        if self._dtype not in LETTERS or matrix is None or vector is None:
            return False
        c = (
            as_matrix(y, self._dtype, (False,))
            if self._is_out_free() and a.window.is_apart and b.window.is_apart
            else None
        )
        scales, sums = self._scales() if c else None, None
        if c is None:
            c, sums = self._sums("", "", m)
        alpha, beta = (scales or PLAIN).declare(host, self._total)
        guard = self._guard(c, self._extent(k), scales or PLAIN)
        extents = matrix.window.shape[1:][:: -1 if matrix.is_transposed else 1]
        if matrix.is_transposed:
            host.note("cuBLAS is column-major, so it sees a row-major matrix as its transpose.")
        arguments = [matrix.operation, *map(host.as_int, extents), alpha, *matrix.arguments(host)]
        arguments += [*vector.arguments(host), beta, *c.arguments(host)]
        host.blas(f"cublas{LETTERS[self._dtype]}gemv", guard, arguments)
        self._finish(sums, scales)
        return True

    def _gemm(self, roles: _Roles, left: _Operand, right: _Operand) -> None:
        host, (batch, m, n, k) = self._host, roles
        a, b, c = self._matrices(roles, left, right)
        if a and b and self._syrk(roles, a, b):
            return
        a = a or self._packed(left, batch, m, k, True)
        b = b or self._packed(right, batch, k, n, False)
        scales, sums = self._scales() if c else None, None
        if c is None:
            c, sums = self._sums(batch, m, n)
        if self._dtype != dtypes.INT8:
            self._multiply(a, b, c, scales or PLAIN, left is not self._factors[0])
            return self._finish(sums, scales)
        host.note("cuBLAS multiplies bytes only in aligned fours, and too many would overflow.")
        lengths = [
            *a.window.shape[1:],
            b.window.shape[2],
            *(x for y in (a, b, c) for x in (y.ld, y.window.strides[0])),
        ]
        tests = [
            f"{host.size.factor(x)} % 4 == 0"
            for x in dict.fromkeys(lengths)
            if sizes.ratio(x, 4) is None
        ]
        tests += [f"size_t({host.pointer(x.window)}) % 16 == 0" for x in (a, b, c)]
        depth = host.size(a.window.shape[2])
        with host.provided(" && ".join([f"{depth} > 0", f"{depth} <= {MOST_INT8_TERMS}", *tests])):
            self._multiply(
                a, b, c, scales or PLAIN, left is not self._factors[0], may_be_empty=False
            )
            self._finish(sums, scales)
        with host.provided("", otherwise=True):
            passes.add(host, self.as_pass())

    def _multiply(
        self,
        a: Matrix,
        b: Matrix,
        c: Matrix,
        scales: Scales,
        is_swapped: bool,
        may_be_empty: bool = True,
    ) -> None:
        host, (batch, m, n), k = self._host, c.window.shape, a.window.shape[2]
        alpha, beta = scales.declare(host, self._total)
        guard = self._guard(c, k, scales) if may_be_empty else has_work(host, batch, m, n)
        parts = [x.arguments(host, batch != 1) for x in (a, b, c)]
        name = f"{LETTERS.get(self._dtype, '')}gemm{'StridedBatched' * (batch != 1)}"
        last = list[str]()
        if self._dtype not in LETTERS:
            for part, matrix in zip(parts, (a, b, c), strict=True):
                part.insert(1, _DATA_TYPES[matrix.window.dtype.name])
            name = f"G{name[1:]}Ex"
            last = [f"CUBLAS_COMPUTE_32{self._total.kind.upper()}", "CUBLAS_GEMM_DEFAULT"]
        if c.window.dtype in dtypes.HALVES:
            host.call(
                "cublasSetMathMode",
                [host.handle(), "CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION"],
            )
        if is_swapped:
            host.note(
                "cuBLAS is column-major, so the operands are swapped: it computes C^T = B^T A^T."
            )
        arguments = [a.operation, b.operation, *map(host.as_int, (m, n, k)), alpha]
        arguments += [*parts[0], *parts[1], beta, *parts[2]]
        arguments += [host.as_int(batch), *last] if batch != 1 else last
        host.blas(f"cublas{name}", guard, arguments)

    def _syrk(self, roles: _Roles, a: Matrix, b: Matrix) -> bool:
        """An operand times its own transpose takes half the arithmetic."""
        host, dtype, (_, n, k) = self._host, self._dtype, a.window.shape
        plain = [replace(x.window, dtype=dtype) for x in (a, b)]
        is_twin = windows.is_same(plain[0], rearranged(plain[1], (0, 2, 1))) and dtype in LETTERS
        conjugates = sum(dtypes.is_conjugated(x.window.dtype) for x in (a, b))
        is_plain = conjugates < 2 and not roles.batch and len(roles.m) == len(roles.n) == 1
        # syrk does not split a long sum among the card's blocks.
        is_wide = example(n) >= _LARGE_SYRK or example(k - 8 * n) <= 0
        if not (is_twin and is_plain and is_wide and min(example(n), example(k)) >= _LEAST_SYRK):
            return False
        c, sums = self._sums("", roles.m, roles.n)
        one, zero = PLAIN.declare(host, dtypes.real_part(dtype) if conjugates else dtype)
        guard = self._guard(c, k, PLAIN)
        host.note("The product is symmetric, so cuBLAS makes one triangle, which serves for both.")
        arguments = ["CUBLAS_FILL_MODE_LOWER", a.operation, *map(host.as_int, (n, k)), one]
        arguments += [*a.arguments(host), zero, *c.arguments(host)]
        host.blas(f"cublas{LETTERS[dtype]}{'herk' if conjugates else 'syrk'}", guard, arguments)
        draft, labels = Draft(), self._out.labels
        lower, upper = (
            _Operand(sums.window, x).over(labels) for x in (sums.labels, sums.labels[::-1])
        )
        row, column = (
            draft.add(Iota(dtypes.INT64, lower.shape, tuple(int(x == label) for x in labels)))
            for label in (roles.m, roles.n)
        )
        upper = replace(upper, dtype=dtypes.conjugated(dtype) if conjugates else dtype)
        is_lower = draft.apply("greater_equal", dtypes.BOOL, row, column)
        total = draft.apply("where", dtype, is_lower, draft.add(lower), draft.add(upper))
        passes.add(host, draft.store(total, self._call.epilogue, self._call.out))
        return True
