"""What a plan is made from, and the plain data that a pickle holds of it.

That data names only public functions and NumPy's dtypes, so the modules behind them may move.
"""

import importlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from blasify.arrays import AnySpec
from blasify.arrays.computed import IotaSpec
from blasify.arrays.kind import Padding, Spec
from blasify.arrays.scalars import ScalarSpec
from blasify.errors import ArgumentError
from blasify.operations import (
    contraction,
    correlation,
    filtering,
    fused,
    maps,
    transforms,
    triangular,
    windows,
)
from blasify.operations.adapters import is_number
from blasify.operations.request import Request

FORMAT = 1
POSES: dict[str, Any] = {
    "einsum": contraction.pose_einsum,
    "leaky_contract": contraction.pose_leaky,
    "elementwise": maps.pose_map,
    "fft_filter": filtering.pose_spectrum,
    "pulse_compress": filtering.pose_replica,
    "fft": transforms.pose_transform,
    "correlate": correlation.pose_correlation,
    "solve_triangular": triangular.pose_triangular,
    "fused": fused.pose_fused,
}


class Recipe(NamedTuple):
    operation: Callable[..., Any]
    leading: tuple[Any, ...]  # the subscripts or the function, which a call does not repeat
    kwargs: dict[str, Any]
    arity: int  # the number of arguments in a call
    is_direct: bool  # whether they are the operands, and `request` holds for every call
    workspace_limit: int | None
    request: Request
    specs: list[AnySpec]
    outs: list[Spec]


def with_windows_placed(request: Request, operands: Sequence[Any]) -> list[Any]:
    """A window follows the array that it weights, whose device is known once that is plain."""
    numbers = window_numbers(request)
    return [
        windows.weights(x, operands[numbers[0] - 1], 0) if n in numbers and not is_number(x) else x
        for n, x in enumerate(operands)
    ]


def window_numbers(request: Request) -> range:
    if request[0] is transforms.pose_transform:
        return range(1, 1 + request[9])
    return range(2, 2 + (request[0] is filtering.pose_replica and request[6]))


def to_data(recipe: Recipe) -> dict[str, Any]:
    name = next(name for name, pose in POSES.items() if pose is recipe.request[0])
    return recipe._asdict() | {
        "format": FORMAT,
        "request": (name, *recipe.request[1:]),
        "specs": list(map(_spec_to_data, recipe.specs)),
        "outs": list(map(_spec_to_data, recipe.outs)),
    }


def from_data(data: dict[str, Any]) -> Recipe:
    if data["format"] != FORMAT:
        raise ArgumentError(
            f"the plan was stored in format {data['format']} and this blasify reads {FORMAT}; "
            "upgrade it, or make the plan again"
        )
    name, *settings = data["request"]
    return Recipe(*(data[field] for field in Recipe._fields))._replace(
        request=(POSES[name], *settings),
        specs=[_spec_from_data(*spec) for spec in data["specs"]],
        outs=[_spec_from_data(*spec) for spec in data["outs"]],
    )


def _spec_to_data(spec: AnySpec) -> tuple[Any, ...]:
    if isinstance(spec, Spec):
        return spec.kind.name.lower(), *spec[1:-1], spec.padding and tuple(spec.padding)
    return "number" if isinstance(spec, ScalarSpec) else "iota", *spec


def _spec_from_data(form: str, *fields: Any) -> Any:
    if form in ("number", "iota"):
        return (ScalarSpec if form == "number" else IotaSpec)(*fields)
    # A recipe has the library's name, and PyTorch's kind is in torch_kind.
    kind = importlib.import_module(f"blasify.arrays.{form.removeprefix('py')}_kind").KIND
    return Spec._make((kind, *fields[:-1], fields[-1] and Padding(*fields[-1])))
