"""The part that each axis plays when two factors are multiplied as matrices."""

from typing import NamedTuple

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


def private_sums(work: Contraction) -> list[int]:
    """The summed axes along which at most one factor varies."""
    return [axis for axis in work.summed if sum(bool(f.strides[axis]) for f in work.factors) < 2]
