"""Reads a value's bytes as another type, as when eight halves are moved in an int4.

the upper half of Load(int32, x, 4 * i)    ->    Load(float16, x, 4 * i + 2)
halves a and b, read as an int32           ->    pack(a, b), which is stored as a and b

No call can compute with a pack, so a result that holds one is refused.
"""

from collections.abc import Sequence

import numpy as np

from blasify.lift.symbolic import indices, values
from blasify.lift.symbolic.terms import Apply, Load, Select, Term, Unknown
from blasify.problems.dtypes import BOOL, DType

PACK = "pack"


def pack(dtype: DType, parts: Sequence[Term]) -> Term:
    """Gives the value whose bytes are those of `parts`, lowest first."""
    doubt = next((x for x in parts if isinstance(x, Unknown)), None)
    return Apply(dtype, PACK, tuple(parts)) if doubt is None else Unknown(dtype, doubt.error)


def unpack(value: Term) -> Sequence[Term] | None:
    if not isinstance(value, Select):
        return value.args if value.op == PACK else None
    parts = unpack(value.then) or unpack(value.otherwise)
    if parts is None:
        return None
    dtype, sides = parts[0].dtype, (value.then, value.otherwise)
    places = (indices.number(n * dtype.itemsize) for n in range(len(parts)))
    found = []
    for place in places:
        then, otherwise = (extract(side, dtype, place) for side in sides)
        if then is None or otherwise is None:
            return None
        found.append(values.select(value.condition, then, otherwise))
    return found


def reinterpret(value: Term, dtype: DType) -> Term:
    return extract(value, dtype, indices.number(0)) or pack(dtype, [value])


def extract(value: Term, dtype: DType, offset_bytes: Term) -> Term | None:
    """Gives the `dtype` at a multiple of its size within `value`, if that takes no arithmetic."""
    if value.dtype == dtype:
        return value
    if BOOL in (dtype, value.dtype):
        return None
    if isinstance(value, Unknown):
        return Unknown(dtype, value.error)
    if isinstance(value, Load):
        return Load(dtype, value.memory, indices.plus(value.address, offset_bytes))
    if isinstance(value, Select):
        then, otherwise = (extract(x, dtype, offset_bytes) for x in value.args[1:])
        return then and otherwise and values.select(value.condition, then, otherwise)
    at = indices.known(offset_bytes)
    if (number := values.value_of(value)) is not None:
        numbers = np.array([number], value.dtype).view(dtype)
        part = numbers[(at or 0) // dtype.itemsize]
        is_known = at is not None or numbers.tobytes() == part.tobytes() * len(numbers)
        is_kept = part == part and number == number  # a constant has no room for a NaN's bits
        return values.constant(part, dtype) if is_known and is_kept else None
    if value.op == PACK and at is not None:
        size = value.args[0].dtype.itemsize
        if size >= dtype.itemsize:
            return extract(value.args[at // size], dtype, indices.number(at % size))
        return pack(dtype, value.args[at // size : (at + dtype.itemsize) // size])
    kinds = {dtype.kind, value.dtype.kind}
    is_cast = dtype.itemsize == value.dtype.itemsize and kinds == {"i", "u"}
    return values.cast(value, dtype) if is_cast else None
