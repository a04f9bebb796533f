"""Accesses, the hazards that they may have, and the proof that each is inside its buffer."""

from collections.abc import Iterable
from typing import NamedTuple

from blasify.errors import CannotRewrite
from blasify.lift.symbolic import assumptions, facts, indices, sizes
from blasify.lift.symbolic.assumptions import example
from blasify.lift.symbolic.indices import (
    at_least,
    below,
    both,
    negation,
)
from blasify.lift.symbolic.terms import Allocation, Term, Unknown
from blasify.problems.dtypes import DType


class OutOfBounds(CannotRewrite):
    """Whatever the data, the original leaves one of its buffers or arrays."""


class Misaligned(CannotRewrite):
    """Whatever the data, the original faults."""


class Race(CannotRewrite):
    """Two threads may touch one element in either order."""

    load: tuple[int, str] | None = None  # the line and the array, if one of the two is a load


class Access(NamedTuple):
    allocation: Allocation
    address: Term
    size: int
    guard: Term
    kind: str  # "reads", "writes", or an atomic's operator
    line: int
    value: Term | None = None  # of a write
    is_certain: bool = True  # it does not depend on a test of the data
    warp_has_met: bool = False  # a __syncwarp has followed it


def skipped(dtype: DType) -> Term:
    """Stands for the value of a write where a test of the data prevents it."""
    return Unknown(dtype, CannotRewrite(""))


def is_skipped(value: Term) -> bool:
    return isinstance(value, Unknown) and not value.error.reason


def overlap(a: Term, a_size: int, b: Term, b_size: int) -> Term:
    """Both are multiples of their sizes."""
    gap = indices.minus(a, b)
    constant = sizes.constant_of(indices.offset(gap))
    step = sizes.content(*indices.coefficients(gap).values(), indices.offset(gap) - constant)
    if step and a_size == b_size and constant % step:
        return indices.FALSE
    if a_size == b_size:
        return indices.same(a, b)
    return both(below(gap, b_size), at_least(gap, 1 - a_size))


def check_bounds(access: Access, alignment: int) -> None:
    allocation, guard, size = access.allocation, access.guard, access.size
    place, name = indices.minus(access.address, allocation.start), allocation.name
    verb = "reads" if access.kind == "reads" else "writes"
    verb = verb if access.is_certain else f"can {verb[:-1]}"
    unless = "" if access.is_certain else ", unless its tests of the data prevent that"
    refusal = OutOfBounds if access.is_certain else CannotRewrite
    for sign, limit in ((1, allocation.nbytes - size), (-1, 0)):
        reach = indices.scaled(place, sign)
        if not facts.require(guard, below(reach, limit + 1)):
            if not facts.possible(both(guard, at_least(reach, limit + 1)), False):
                reason = f"its indices are too involved to show that it stays inside `{name}`"
                raise CannotRewrite(reason, access.line)
            furthest = facts.greatest(reach, guard)
            raise refusal(
                f"out of bounds: it {verb} element {sign * furthest // size} of "
                f"`{name}`, which has {example(allocation.nbytes) // size}{unless}. "
                "Guard the access, or pass a larger buffer",
                access.line,
            )
    step = max(alignment, size)
    for part in (*indices.coefficients(access.address).values(), indices.offset(access.address)):
        assumptions.make_divisible(part, step)
    aligned = indices.same(indices.remainder(access.address, step), 0)
    if not facts.require(guard, aligned):
        is_certain = access.is_certain and facts.possible(both(guard, negation(aligned)), False)
        raise (Misaligned if is_certain else CannotRewrite)(
            f"misaligned access: it {verb} {step} bytes of `{name}` at an address that is "
            f"no multiple of {step}, which faults on a GPU",
            access.line,
        )


def skipped_when(accesses: Iterable[Access], condition: Term) -> list[Access]:
    """`accesses`, for those threads that do not pass a barrier under `condition`."""
    rest = indices.on_indices(negation(condition))
    guarded = (access._replace(guard=both(access.guard, rest)) for access in accesses)
    return [access for access in guarded if facts.possible(access.guard)]
