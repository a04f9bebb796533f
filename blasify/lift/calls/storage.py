"""`Calls` as JSON. Reading it back makes only the frozen types that are listed here."""

import dataclasses
import json
from typing import Any

import numpy as np

from blasify.lift.calls import model
from blasify.lift.symbolic import assumptions, sizes
from blasify.problems import dtypes

_TYPES = {
    name: kind
    for module in (model, assumptions, sizes)
    for name, kind in vars(module).items()
    if isinstance(kind, type) and dataclasses.is_dataclass(kind)
}


def _plain(part: Any) -> Any:
    if isinstance(part, np.dtype):
        described = (
            part.name if part.name in dtypes.SUPPORTED else np.lib.format.dtype_to_descr(part)
        )
        return {"dtype": described}
    return {type(part).__name__: [getattr(part, x.name) for x in dataclasses.fields(part)]}


def _frozen(part: Any) -> Any:
    return tuple(map(_frozen, part)) if isinstance(part, list) else part


def _typed(entry: dict[str, Any]) -> Any:
    ((name, content),) = entry.items()
    return (
        np.lib.format.descr_to_dtype(content)
        if name == "dtype"
        else _TYPES[name](*_frozen(content))
    )


def dumps(parts: Any) -> bytes:
    return json.dumps(parts, default=_plain, separators=(",", ":")).encode()


def loads(content: bytes) -> Any:
    return _frozen(json.loads(content, object_hook=_typed))
