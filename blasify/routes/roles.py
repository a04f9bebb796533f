"""The part that each axis plays when two factors are multiplied as matrices."""

from typing import NamedTuple

from blasify.problems import dtypes
from blasify.problems.layout import by_stride
from blasify.problems.problem import Contraction


class Roles(NamedTuple):
    batch: list[int]
    m: list[int]  # kept, and the second factor is broadcast along it
    n: list[int]  # kept, and the first factor is broadcast along it
    k: list[int]


def roles_of(work: Contraction) -> Roles:
    a, b = work.factors
    roles = Roles([], [], [], list(work.summed))
    for axis in work.kept:
        in_a, in_b = bool(a.strides[axis]), bool(b.strides[axis])
        (roles.batch if in_a == in_b else roles.m if in_a else roles.n).append(axis)
    return roles


def mirrored_axes(work: Contraction) -> dict[int, int]:
    """Pairs each m axis with an n axis, if the factors would be equal but for their buffers, their
    conjugation and an exchange of those axes. Otherwise it is empty."""
    if len(work.factors) != 2:
        return {}
    a, b = work.factors
    if (dtypes.unconjugated(a.dtype), a.offset_bytes) != (
        dtypes.unconjugated(b.dtype),
        b.offset_bytes,
    ):
        return {}
    roles = roles_of(work)
    m, n = by_stride(a, roles.m), by_stride(b, roles.n)
    left, right = a.transpose(roles.batch + m + roles.k), b.transpose(roles.batch + n + roles.k)
    is_alike = (left.shape, left.strides) == (right.shape, right.strides)
    return dict(zip(m, n, strict=True)) if is_alike else {}


def private_sums(work: Contraction) -> list[int]:
    """The summed axes along which at most one factor varies."""
    return [axis for axis in work.summed if sum(bool(f.strides[axis]) for f in work.factors) < 2]
