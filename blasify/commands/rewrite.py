"""`blasify rewrite`: prints a kernel as a Python module, and explains it."""

import ast
import math
import operator
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import blasify
from blasify.commands.machine import why_no_gpu
from blasify.errors import ArgumentError, BlasifyError
from blasify.lift import frontend, ir

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.USub: operator.neg,
}


def _evaluated(text: str, known: dict[str, Any]) -> tuple[Any, ...]:
    """Numbers, parted by commas, that may use + - * / and the integers given before."""

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(int() | float() | complex()):
                return node.value
            case ast.Name(name) if name in known:
                return known[name]
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](value(operand))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](value(left), value(right))
        raise SyntaxError

    try:
        tree = ast.parse(text.strip(), mode="eval").body
        return tuple(map(value, tree.elts if isinstance(tree, ast.Tuple) else [tree]))
    except (SyntaxError, ArithmeticError, TypeError):
        raise ArgumentError(
            f"{text!r} cannot be worked out; write numbers, + - * /, and the names of parameters "
            "that are given as numbers"
        ) from None


def _arguments(
    parameters: Sequence[ir.Parameter], settings: Sequence[str], xp: Any
) -> tuple[list[Any], dict[str, Any]]:
    texts = dict(setting.partition("=")[::2] for setting in settings)
    names = [parameter.name for parameter in parameters]
    optional = {
        p.name for p in parameters if not p.is_pointer and p.fields[0].variable.dtype.kind == "f"
    }
    if unknown := [name for name in texts if name not in names]:
        raise ArgumentError(
            f"the kernel has no parameter {unknown[0]!r}; it has {', '.join(names)}"
        )
    if missing := [name for name in names if name not in texts and name not in optional]:
        raise ArgumentError(
            f"give {' '.join(f'{name}=...' for name in missing)}: the value of an integer, and for "
            "a pointer the number of elements that it points at"
        )
    known: dict[str, Any] = {}
    for parameter in parameters:
        if not parameter.is_pointer:
            numbers = _evaluated(
                texts.get(parameter.name, ",".join("1" * len(parameter.fields))), known
            )
            layout = [(f"f{n}", field.variable.dtype) for n, field in enumerate(parameter.fields)]
            is_plain = len(parameter.fields) == 1 or len(numbers) == 1
            known[parameter.name] = (
                numbers[0] if is_plain else np.array(numbers, np.dtype(layout, align=True))[()]
            )
    given = dict(known)
    for parameter in parameters:
        if parameter.is_pointer:
            count = math.prod(_evaluated(texts[parameter.name], known))
            if not isinstance(count, int) or count < 0:
                raise ArgumentError(
                    f"{parameter.name}={count} is no number of elements; give a whole number"
                )
            dtype = parameter.points_at or np.dtype(np.uint8)
            given[parameter.name] = xp.zeros(
                count * parameter.pointee_bytes // dtype.itemsize, dtype
            )
    return [given[name] for name in names], known


def run(options: Any) -> int:
    """The module goes to stdout or `--out`, and the explanation to stderr."""
    source = Path(options.file).read_text(encoding="utf-8-sig", errors="replace")
    name, *others = (
        [options.kernel] if options.kernel else frontend.kernels_in(source) or ["kernel"]
    )
    if others:
        raise ArgumentError(
            f"{options.file} has {', '.join([name, *others])}; choose with --kernel"
        )
    reason = "--device cpu" if options.device == "cpu" else why_no_gpu()
    if reason and options.device == "cuda":
        raise BlasifyError(reason)
    xp = np if reason else sys.modules["cupy"]
    args, known = _arguments(frontend.parse(source, name).parameters, options.arguments, xp)
    grid, block, (shared,) = (
        _evaluated(x, known) for x in (options.grid, options.block, options.shared_mem)
    )
    kernel = blasify.rewrite(source, name)
    module = kernel.to_python(grid, block, args, shared)
    if options.out:
        options.out.write_text(module, encoding="utf-8")
    else:
        print(module, end="")
    print(kernel.explain(grid, block, args, shared), file=sys.stderr)
    return 0
