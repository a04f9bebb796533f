"""Proves that every access is inside its buffer, and that no two threads race."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from blasify.errors import CannotRewrite, where
from blasify.lift import ir
from blasify.lift.launch.shape import Threads
from blasify.lift.symbolic import assumptions, facts, indices, sizes, values
from blasify.lift.symbolic.assumptions import example
from blasify.lift.symbolic.indices import (
    TRUE,
    at_least,
    below,
    both,
    copies,
    either,
    negation,
    ranked,
)
from blasify.lift.symbolic.regions import Boxes, Region, is_one_to_one
from blasify.lift.symbolic.terms import Allocation, Term, spend


class OutOfBounds(CannotRewrite):
    """Whatever the data, the original leaves one of its buffers or arrays."""


class Misaligned(CannotRewrite):
    """Whatever the data, the original faults."""


class Race(CannotRewrite):
    """Two threads may touch one element in either order."""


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
                f"`{name}`, which has {example(allocation.nbytes) // size}. Guard the access, or "
                "pass a larger buffer",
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


class Races:
    """Compares each access with those that no barrier has put before it."""

    def __init__(self, threads: Threads, note: Callable[[str, int], None]) -> None:
        self._threads, self._note = threads, note
        self.open: list[Access] = []  # since the block's last barrier
        self.in_step: list[Term] = []  # counters of loops with barriers, which all threads share
        # Inside such a loop, it gathers the accesses that come before its first barrier.
        self.heads: list[Access | str] | None = None
        self.in_buffers: dict[Access, None] = {}  # every access to an argument

    def record(self, access: Access) -> None:
        space = access.allocation.memory.space
        if space == "local" or access in self.open:
            return
        self.open.append(access)
        if self.heads is not None:
            self.heads.append(access)
        self.compare([access], self.open)
        if space == "global" and access not in self.in_buffers:
            self.in_buffers[access] = None
            blocks = self._threads.blocks
            is_fixed = all(isinstance(v.high, int) for v in blocks)
            for who in [ranked(blocks)] if is_fixed else map(indices.of, blocks):
                for other in self.in_buffers if who.high else ():
                    self._check(access, other, (), who, "blocks")

    def barrier(self, scope: str) -> None:
        self.open = [a._replace(warp_has_met=True) for a in self.open] if scope == "warp" else []
        if self.heads is not None:
            self.heads.append(scope)

    def across_passes(self, k: Term, before: list[Access], heads: list[Access | str]) -> None:
        """Compares the start of each pass of a loop with what comes just before it."""
        end = heads.index("block") if "block" in heads else len(heads)
        tails, has_met = self.open, False
        previous = indices.minus(indices.of(k), 1)
        if end == len(heads):  # no barrier holds the whole block, so any two passes may meet
            previous = copies([k]).get(k, previous)
        is_first = indices.same(indices.of(k), 0) if end < len(heads) else TRUE
        earlier = [access._replace(guard=both(access.guard, is_first)) for access in before]
        for access in tails:
            address, guard = map(values.substitution({k: previous}), (access.address, access.guard))
            guard = both(guard, indices.nonneg(previous), below(previous, indices.of(k)))
            earlier.append(access._replace(address=address, guard=guard))
        for head in heads[:end]:
            if isinstance(head, str):
                has_met = True
            else:
                self.compare(
                    [head], [a._replace(warp_has_met=True) for a in earlier] if has_met else earlier
                )
        if end == len(heads):
            self.open = [a._replace(warp_has_met=a.warp_has_met or has_met) for a in before] + tails
        if self.heads is not None:
            self.heads += heads

    def compare(self, later: Iterable[Access], earlier: Sequence[Access]) -> None:
        """Raises if two threads of one block could clash."""
        rank, shared = self._threads.rank, (*self._threads.blocks, *self.in_step)
        for access in later if rank.high else ():
            for other in earlier:
                who = indices.floor(rank, ir.WARP) if other.warp_has_met else rank
                self._check(access, other, shared, who, "threads")

    def _check(self, a: Access, b: Access, shared: Sequence[Term], who: Term, whose: str) -> None:
        if a.allocation.memory is not b.allocation.memory or (a.kind == b.kind != "writes"):
            return
        spend(1)
        twin = values.substitution(copies((b.address.free | b.guard.free | who.free) - set(shared)))
        differ = below(who, twin(who))
        differ = differ if a is b else either(differ, below(twin(who), who))
        meet = overlap(a.address, a.size, twin(b.address), b.size)
        clash = both(meet, a.guard, twin(b.guard), differ)
        if facts.exclude(clash):
            return
        if a is b and self._is_uniform(a, shared):
            self._note(
                f"several threads write the same value to one element of `{a.allocation.name}`",
                a.line,
            )
            return
        if not facts.possible(clash, False):
            reason = f"its indices are too involved to show that `{a.allocation.name}` has no race"
            raise CannotRewrite(reason, a.line)
        first, second = (x.kind if x.kind in ("reads", "writes") else "updates" for x in (a, b))
        names = " or ".join(dict.fromkeys(f"`{x.allocation.name}`" for x in (a, b)))
        remedy = (
            "Use atomicAdd, or give each element one owner"
            if first == second
            else "Write to another buffer, or launch twice"
            if whose == "blocks"
            else "Put __syncthreads() between them, or write to another buffer"
        )
        raise Race(
            f"data race: one thread {first} an element of {names} that another"
            f"{', in another block,' if whose == 'blocks' else ''} {second} on {where(b.line)}"
            f"{'' if a.is_certain and b.is_certain else ', for some data'}. {remedy}",
            a.line,
        )

    def _is_uniform(self, access: Access, shared: Sequence[Term]) -> bool:
        """Whether all that write one element write the same."""
        assert access.value is not None
        terms = access.address, access.value
        free = frozenset().union(*(term.free for term in (*terms, access.guard))) - set(shared)
        own = tuple(sorted(free, key=lambda v: v.serial))
        pieces = Boxes().of_store(Region(own, access.guard, terms))
        if not access.value.free & free:
            return True
        for number, piece in enumerate(pieces):
            address, value = piece.terms
            used = [v for v in piece.variables if v in address.free | value.free]
            if not is_one_to_one(used, address, TRUE):
                return False
            for other in pieces[:number]:
                twin = values.substitution(copies(other.variables))
                if not facts.exclude(indices.same(address, twin(other.terms[0]))):
                    return False
        return True


def skipped_when(accesses: Iterable[Access], condition: Term) -> list[Access]:
    """`accesses`, for those threads that do not pass a barrier under `condition`."""
    rest = indices.on_indices(negation(condition))
    guarded = (access._replace(guard=both(access.guard, rest)) for access in accesses)
    return [access for access in guarded if facts.possible(access.guard)]
