"""`einsum`, and the operations that are made from it."""

import string
from collections.abc import Callable, Sequence
from operator import index
from typing import Any, cast

import numpy as np

from blasify.errors import ArgumentError, ArgumentTypeError
from blasify.operations.dispatch import run
from blasify.operations.frame import integer
from blasify.operations.request import Operand, Posed, Request, result, traced, typed_epilogue
from blasify.problems import dtypes, subscripts, tracing
from blasify.problems.dtypes import DType
from blasify.problems.expression import product
from blasify.problems.formula import Formula
from blasify.problems.layout import Scalar, View
from blasify.problems.problem import Contraction, Map, Path

_LETTERS = string.ascii_uppercase + string.ascii_lowercase


def pose_einsum(
    operands: Sequence[Operand],
    out: View | None,
    text: str,
    count: int,
    formula: Formula | None,
    precision: str,
    asked: str | None = None,
    path: Path = "auto",
) -> Posed:
    """`asked` is the name of the dtype to compute in. Requests leave the defaults out."""
    if precision not in ("highest", "tf32"):
        raise ArgumentError(f"precision={precision!r} is unknown; use 'highest' or 'tf32'")
    terms = operands[:count]
    indexing = subscripts.parse(text, [t.shape if isinstance(t, View) else () for t in terms])
    dtype = dtypes.promote([dtypes.value_dtype(term.dtype) for term in terms])
    value = dtype if asked is None else _computed_in(terms, asked)
    # cuBLAS sums two factors of a half type in float32 as they are.
    dtype = dtype if count <= 2 and dtypes.widened(dtype) == value else value
    shape = tuple(indexing.extents[label] for label in indexing.output)
    epilogue = typed_epilogue(formula, operands, value, shape)
    out = result(out, shape, epilogue.dtype)
    title = f"einsum {text!r}"

    factors = tuple(indexing.spread(t, n) for n, t in enumerate(terms) if isinstance(t, View))
    numbers: list[Any] = [term for term in terms if isinstance(term, Scalar)]
    if 0 in indexing.extents.values():
        numbers = []  # an empty sum is zero, even of infinities
    expression = epilogue.expression
    if numbers or formula is not None or not factors:
        expression = expression.after(product(numbers, dtypes.widened(dtype), bool(factors)))
    path = _among_arrays(path, terms)
    if not factors:
        return Posed(Map(expression, out), title, epilogue.bounds)
    tf32 = precision == "tf32" and dtypes.real_part(dtype) == dtypes.FLOAT32
    work = Contraction(factors, dtype, expression, out, tf32, path)
    return Posed(work, title, epilogue.bounds)


def _computed_in(terms: Sequence[Operand], name: str) -> DType:
    dtype = dtypes.SUPPORTED[name]
    for number, term in enumerate(terms):
        own = getattr(term, "weak", None) or dtypes.value_dtype(term.dtype)
        if dtypes.promote([own, dtype]) != dtype:
            raise ArgumentTypeError(
                f"dtype={name} cannot hold operand {number}, which is {dtypes.name(term.dtype)}; "
                "give a dtype that every operand casts to safely, or convert the result with "
                f"epilogue=lambda s: s.astype({name!r})"
            )
    return dtype


def _dtype_name(dtype: Any) -> str:
    name = str(dtype).removeprefix("torch.")
    if name not in dtypes.SUPPORTED:
        try:
            name = dtypes.checked(np.dtype(dtype)).name
        except TypeError:
            raise dtypes.unsupported(dtype) from None
    return name


def _path(optimize: Any) -> Path:
    if isinstance(optimize, (bool, type(None))):  # PyTorch 2.5 cannot compile a union
        return "auto"
    first, *rest = optimize if isinstance(optimize, (list, tuple)) and optimize else [optimize]
    name = first if isinstance(first, str) else None
    if name in ("greedy", "optimal") and len(rest) <= 1:  # NumPy's memory limit may follow
        return name
    if name == "einsum_path" and all(isinstance(step, (list, tuple)) for step in rest):
        return tuple([tuple([integer(n, "a place in the path") for n in step]) for step in rest])
    raise ArgumentError(
        f"optimize={optimize!r} is unknown; use True, False, 'greedy', 'optimal', or the list that "
        "numpy.einsum_path gives"
    )


def _among_arrays(path: Path, terms: Sequence[Operand]) -> Path:
    """Checks a path, and gives it without the operands that are numbers."""
    if isinstance(path, str):
        return path
    is_array, steps = [isinstance(term, View) for term in terms], list[tuple[int, ...]]()
    for step in path:
        if not step or len(set(step).intersection(range(len(is_array)))) < len(step):
            is_array = []
            break
        steps.append(tuple(sum(is_array[:position]) for position in step if is_array[position]))
        is_array = [*(x for n, x in enumerate(is_array) if n not in step), bool(steps[-1])]
    if len(is_array) != 1:
        raise ArgumentError(
            f"the path {list(path)} does not join {len(terms)} operands into one; use "
            "numpy.einsum_path on these operands, or optimize=True"
        )
    return tuple(filter(None, steps))


def einsum(
    subscripts: Any,
    *operands: Any,
    out: Any = None,
    epilogue: Callable[[Any], Any] | None = None,
    precision: str = "highest",
    route: str | None = None,
    dtype: Any = None,
    optimize: Any = True,
) -> Any:
    """`epilogue(numpy.einsum(subscripts, *operands))`, as a new C-contiguous array or in `out`.

    `precision="tf32"` lets cuBLAS round float32 factors to 10 bits. `route` is "cublas", "split",
    "fused", or None for the one that should be fastest. `dtype` and `optimize` are NumPy's.
    """
    if not isinstance(subscripts, str):
        subscripts, operands = _from_sublists((subscripts, *operands))
    formula, captured = (None, operands) if epilogue is None else traced(epilogue, operands)
    request: Request = pose_einsum, route, subscripts, len(operands), formula, precision
    if dtype is not None or optimize is not True:
        request = *request, None if dtype is None else _dtype_name(dtype), _path(optimize)
    return run(request, captured, out)


def with_epilogue(request: Request, formula: Formula | None) -> Request:
    return cast(Request, (*request[:4], formula, *request[5:]))


def _from_sublists(arguments: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
    """NumPy's other form: einsum(a, [0, 1], b, [1, 2], [0, 2])."""

    def letter(label: Any) -> str:
        if label is Ellipsis:
            return "..."
        if not 0 <= index(label) < len(_LETTERS):
            raise ArgumentError(f"the label {label} is outside 0 to 51; renumber the labels")
        return _LETTERS[label]

    paired = len(arguments) // 2 * 2
    try:
        sublists = (*arguments[1:paired:2], *arguments[paired:])
        terms = ["".join(map(letter, sublist)) for sublist in sublists]
    except TypeError:
        terms = []
    if not terms or not paired:
        raise ArgumentTypeError(
            f"einsum got a {type(arguments[0]).__name__} first; give subscripts such as "
            "'ij,jk->ik', or follow each operand with a list of integer labels"
        )
    output = f"->{terms.pop()}" if len(arguments) > paired else ""
    return ",".join(terms) + output, arguments[:paired:2]


def _leaky() -> Formula:
    slope = object()
    return tracing.trace(lambda s: np.where(s < 0, s * slope, s), [None, None], "epilogue")[0]


_LEAKY = _leaky()  # its operands are a, b, the zero and the slope


def pose_leaky(operands: Sequence[Operand], out: View | None) -> Posed:
    a, b = (operand.shape if isinstance(operand, View) else () for operand in operands[:2])
    if len(a) != 3 or len(b) != 2 or (a[0], a[2]) != b:
        raise ArgumentError(
            f"a has shape {a} and b has shape {b}; leaky_contract takes a as (k, i, j) and b as "
            "(k, j), with the same k and j"
        )
    return pose_einsum(operands, out, "kij,kj->ij", 2, _LEAKY, "highest")


def leaky_as_einsum(route: str | None) -> Request:
    return pose_einsum, route, "kij,kj->ij", 2, _LEAKY, "highest"


def leaky_contract(a: Any, b: Any, slope: Any, *, out: Any = None, route: str | None = None) -> Any:
    """s = einsum("kij,kj->ij", a, b), times `slope` where it is negative.

    `slope` is a number, or an array that broadcasts to the result and is read on the device.
    """
    return run((pose_leaky, route), (a, b, 0, slope), out)


def _labels(count: int) -> list[str]:
    return [
        chr(0x100 + number) if count > len(_LETTERS) else _LETTERS[number]
        for number in range(count)
    ]


def _normalised(axes: Any, rank: int) -> list[int]:
    try:
        return list(np.lib.array_utils.normalize_axis_tuple(axes, rank))
    except ValueError as error:
        raise ArgumentError(
            f"axes {axes}: {error}; name each once, from 0 to {rank - 1}"
        ) from error


def tensordot(a: Any, b: Any, axes: Any = 2, *, out: Any = None) -> Any:
    """`numpy.tensordot`. opt_einsum calls it when given `backend="blasify"`."""
    ranks = np.ndim(a), np.ndim(b)
    sides = (range(-axes, 0), range(axes)) if isinstance(axes, int | np.integer) else axes
    summed_a, summed_b = (_normalised(side, rank) for side, rank in zip(sides, ranks, strict=True))
    if [np.shape(a)[axis] for axis in summed_a] != [np.shape(b)[axis] for axis in summed_b]:
        raise ArgumentError(
            f"axes {summed_a} of shape {tuple(np.shape(a))} and axes {summed_b} of shape "
            f"{tuple(np.shape(b))} differ; the summed axes must match in number and size"
        )
    labels = _labels(sum(ranks))
    left, right = labels[: ranks[0]], labels[ranks[0] :]
    for axis_a, axis_b in zip(summed_a, summed_b, strict=True):
        right[axis_b] = left[axis_a]
    kept = [label for label in left + right if (label in left) != (label in right)]
    return einsum(f"{''.join(left)},{''.join(right)}->{''.join(kept)}", a, b, out=out)


def transpose(a: Any, axes: Sequence[int] | None = None, *, out: Any = None) -> Any:
    """A C-contiguous copy of `numpy.transpose(a, axes)`. opt_einsum calls it too."""
    labels = _labels(np.ndim(a))
    order = range(len(labels))[::-1] if axes is None else _normalised(axes, len(labels))
    if len(order) != len(labels):
        raise ArgumentError(f"axes {axes} are too few for {len(labels)} axes; name each once")
    return einsum(f"{''.join(labels)}->{''.join(labels[axis] for axis in order)}", a, out=out)
