"""Windows as cuBLAS's matrices, and the scalars alpha and beta in an epilogue."""

from functools import partial
from typing import NamedTuple

from blasify.lift.calls.model import Argument, Formula, Leaf, Number, Operation, Total, Window
from blasify.lift.printers.cuda import windows
from blasify.lift.printers.cuda.expressions import ATOM, Block, Context
from blasify.lift.printers.cuda.host import Host
from blasify.lift.printers.cuda.kernels import scalar
from blasify.lift.printers.cuda.syntax import c_type, literal
from blasify.lift.symbolic.assumptions import example, proves
from blasify.lift.symbolic.sizes import Size
from blasify.problems import dtypes
from blasify.problems.dtypes import DType

LETTERS = {dtypes.FLOAT32: "S", dtypes.FLOAT64: "D", dtypes.COMPLEX64: "C", dtypes.COMPLEX128: "Z"}
_ON_HOST = "add", "subtract", "multiply", "divide", "negative", "astype"


class Matrix(NamedTuple):
    """`window` has the axes batch, rows and columns. Its columns are contiguous, as cuBLAS's are,
    unless it `is_transposed`."""

    window: Window
    is_transposed: bool
    ld: Size

    @property
    def operation(self) -> str:
        is_conjugated = dtypes.is_conjugated(self.window.dtype)
        return f"CUBLAS_OP_{'C' if is_conjugated else 'T' if self.is_transposed else 'N'}"

    @property
    def run(self) -> Size:
        """The extent of its contiguous axis."""
        return self.window.shape[1 + self.is_transposed]

    def arguments(self, host: Host, is_batched: bool = False) -> list[str]:
        host.require(self.ld - self.run)
        if is_batched:
            host.require(self.window.strides[0])
        stride = [host.size(self.window.strides[0])] if is_batched else []
        return [host.pointer(self.window), host.as_int(self.ld), *stride]


def as_matrix(
    window: Window | None, dtype: DType, orders: tuple[bool, ...] = (False, True)
) -> Matrix | None:
    """Gives None unless cuBLAS takes it as it lies, in one of these values of `is_transposed`."""
    if window is None or window.is_padded or dtypes.unconjugated(window.dtype) != dtype:
        return None
    if window.shape[0] != 1 and min(range(3), key=partial(windows.pace, window)) == 0:
        return None  # a batch whose matrices are woven together is slow
    for is_transposed in orders:
        fast, slow = (2, 1) if is_transposed else (1, 2)
        ld = window.shape[fast] if window.shape[slow] == 1 else window.strides[slow]
        if (
            (window.strides[fast] == 1 or window.shape[fast] == 1)
            and example(ld - window.shape[fast]) >= 0
            and example(window.strides[0]) >= 0
            and (is_transposed or not dtypes.is_conjugated(window.dtype))
        ):
            return Matrix(window, is_transposed, ld)
    return None


def has_work(host: Host, *extents: Size) -> str:
    """Gives the test that there is work, or nothing if there always is."""
    tests = [f"{host.size(n)} > 0" for n in dict.fromkeys(extents) if not proves(n - 1)]
    return " && ".join(tests)


class Scales(NamedTuple):
    """The epilogue is `alpha * total + beta * out`. Each is a sign and a node, and None is 1."""

    formula: Formula
    alpha: tuple[int, int | None] = 1, None
    beta: tuple[int, int | None] = 0, None

    def declare(self, host: Host, dtype: DType) -> tuple[str, str]:
        """Gives their addresses."""

        def leaf(_: int, node: Leaf) -> tuple[str, str]:
            return scalar(node, host, host.symbol_name, host.size)

        block, names, parts = Block(Context(self.formula, leaf, host.names)), [], []
        for wish, (sign, position) in zip(("alpha", "beta"), self[1:], strict=True):
            text = literal(sign, dtype)
            if position is not None:
                text = "-" * (sign < 0) + block.text(position, ATOM * (sign < 0))
            is_variable = text in host.names.taken
            names.append(text if is_variable else host.names.fresh(wish))
            parts += [f"{names[-1]} = {text}"] * (not is_variable)
        host.lines += [*block.lines, *[f"const {c_type(dtype)} {', '.join(parts)};"] * bool(parts)]
        if self.alpha[1] is not None or self.beta[1] is not None:
            host.shared.notes[_ZERO_NOTE] = None
        return f"&{names[0]}", f"&{names[1]}"


_ZERO_NOTE = "where alpha or beta is 0, cuBLAS does not read what it scales, so a NaN there is lost"
PLAIN = Scales(Formula((), ()))


def scales_of(epilogue: Formula | None, out: Window, dtype: DType) -> Scales | None:
    """Gives None unless cuBLAS, which scales in `dtype`, can do all of the epilogue."""
    if epilogue is None:
        return PLAIN
    nodes, found = epilogue.nodes, dict[str, tuple[int, int | None]]()

    def is_scalar(position: int) -> bool:
        node = nodes[position]
        if isinstance(node, Operation):
            is_plain = node.operator in _ON_HOST and node.dtype in (dtypes.FLOAT32, dtypes.FLOAT64)
            return is_plain and all(map(is_scalar, node.arguments))
        return isinstance(node, Argument | Number)

    def read(position: int, sign: int, factor: int | None) -> bool:
        node = nodes[position]
        if isinstance(node, Total | Window):
            role = "alpha" if isinstance(node, Total) else "beta"
            is_own = isinstance(node, Total) or windows.is_same(
                windows.with_rank(node, len(out.shape)), out
            )
            is_new = role not in found and dtypes.widened(node.dtype) == dtype
            found[role] = sign, factor
            return is_own and is_new
        if not isinstance(node, Operation) or node.dtype != dtype:
            return False
        match node.operator, node.arguments:
            case "astype", (inner,):
                return isinstance(nodes[inner], Total | Window) and read(inner, sign, factor)
            case "negative", (inner,):
                return read(inner, -sign, factor)
            case "add" | "subtract", (a, b) if factor is None:
                return read(a, sign, None) and read(
                    b, sign if node.operator == "add" else -sign, None
                )
            case "multiply" | "fma", (a, b, *rest) if factor is None and dtype.kind == "f":
                a, b = (a, b) if is_scalar(a) else (b, a)
                return is_scalar(a) and read(b, sign, a) and all(read(x, sign, None) for x in rest)
        return False

    root = epilogue.results[0]
    if (
        isinstance(last := nodes[root], Operation)
        and last.operator == "astype"
        and last.dtype == out.dtype in dtypes.HALVES
    ):
        root = last.arguments[0]
    if not read(root, 1, None) or "alpha" not in found:
        return None
    is_served = dtype.kind != "i" or all(sign > 0 for sign, _ in found.values())
    return Scales(epilogue, **found) if is_served else None
