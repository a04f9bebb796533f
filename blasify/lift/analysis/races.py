"""Proves that no two threads race, or says what would cure the race that they have.

Two accesses clash if two threads can reach one element with no barrier between. A clash is harmless
if both store the same value, or if one reads what it has itself stored and all stores agree.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from blasify.errors import CannotRewrite, where
from blasify.lift import ir
from blasify.lift.analysis.dataflow import Location, Log, LoopStart, Recurrent, Write
from blasify.lift.analysis.hazards import Access, Race, is_skipped, overlap
from blasify.lift.symbolic import facts, indices, values
from blasify.lift.symbolic.assumptions import example
from blasify.lift.symbolic.boxes import Boxes
from blasify.lift.symbolic.equality import equal_where
from blasify.lift.symbolic.indices import TRUE, below, both, copies, either, negation, of, ranked
from blasify.lift.symbolic.regions import Region, is_one_to_one
from blasify.lift.symbolic.terms import Scalar, Select, Term, extent, find, spend


class Races:
    """Compares each access with those that no barrier has put before it."""

    def __init__(self, kernel: ir.Kernel, log: Log, note: Callable[[str, int], None]) -> None:
        self._kernel, self._log, self._threads, self._note = kernel, log, log.threads, note
        self.open: list[Access] = []  # since the block's last barrier
        self.in_step: list[Term] = []  # counters of loops with barriers, which all threads share
        # Inside such a loop, it gathers the accesses that come before its first barrier.
        self.heads: list[Access | str] | None = None
        self._apart: set[object] = set()  # pairs of accesses that cannot clash
        self.in_buffers: dict[Access, None] = {}  # every access to an argument

    def record(self, access: Access) -> None:
        space = access.allocation.memory.space
        if space == "local" or access in self.open:
            return
        self.open.append(access)
        if self.heads is not None:
            self.heads.append(access)
        try:
            self.compare([access], self.open, True)
        except Race:
            self._raise_incurable(access)
            raise
        self._compare_blocks(access)

    def _raise_incurable(self, access: Access) -> None:
        """A race that no barrier would cure is the one to report."""
        for check in (self._compare_blocks, lambda x: self.compare([x], [x])):
            try:
                check(access)
            except Race:
                raise
            except CannotRewrite:
                continue

    def _compare_blocks(self, access: Access) -> None:
        if access.allocation.memory.space != "global" or access in self.in_buffers:
            return
        self.in_buffers[access] = None
        blocks = self._threads.blocks
        is_fixed = all(isinstance(v.high, int) for v in blocks)
        for who in [ranked(blocks)] if is_fixed else map(of, blocks):
            for other in self.in_buffers if who.high else ():
                self._check(access, other, (), who, self.in_buffers)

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
            earlier.append(access._replace(address=address, guard=guard, value=None))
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

    def compare(
        self, later: Iterable[Access], earlier: Sequence[Access], is_in_order: bool = False
    ) -> None:
        """Raises if two threads of one block could clash. With `is_in_order`, a thread makes
        `earlier` just before it makes `later`."""
        rank, shared = self._threads.rank, (*self._threads.blocks, *self.in_step)
        for access in later if rank.high else ():
            for other in earlier:
                who = indices.floor(rank, ir.WARP) if other.warp_has_met else rank
                own = earlier if is_in_order and not other.warp_has_met else ()
                self._check(access, other, shared, who, own)

    def _check(
        self, a: Access, b: Access, shared: Sequence[Term], who: Term, own: Iterable[Access]
    ) -> None:
        """The two threads agree in `shared` and differ in `who`. That of `a` has made `own`."""
        if a.allocation.memory is not b.allocation.memory or (a.kind == b.kind != "writes"):
            return
        spend(1)
        # The copies in an unrolled loop differ by their offsets, and only the gap matters.
        gap = indices.offset(a.address) - indices.offset(b.address)
        forms = (_outline(x, who.free.union(shared)) for x in (a, b))
        if (pair := (*forms, gap, *shared, who, a is b)) in self._apart:
            return
        free = b.address.free | b.guard.free | who.free | (b.value or TRUE).free
        twin = values.substitution(indices.twins(free - set(shared)))
        differ = below(who, twin(who))
        differ = differ if a is b else either(differ, below(twin(who), who))
        meet = overlap(a.address, a.size, twin(b.address), b.size)
        clash = both(meet, a.guard, twin(b.guard), differ)
        if facts.exclude(clash):
            self._apart.add(pair)
            return
        too_hard = f"its indices are too involved to show that `{a.allocation.name}` has no race"
        if facts.is_only_unproved(clash):
            raise CannotRewrite(too_hard, a.line)
        if (a.kind, b.kind) == ("reads", "writes") and self._has_stored(a, own):
            return
        if _are_plain_stores(a, b) and _are_alternatives(a.value, twin(b.value or TRUE), clash):
            return
        if _are_plain_stores(a, b) and (
            (a is b and self._is_uniform(a, shared))
            or equal_where(a.value or TRUE, twin(b.value or TRUE), clash)
        ):
            self._note(
                f"several threads write the same value to one element of `{a.allocation.name}`",
                a.line,
            )
            return
        if not facts.possible(clash, False):
            raise CannotRewrite(too_hard, a.line)
        first, second = (x.kind if x.kind in ("reads", "writes") else "updates" for x in (a, b))
        names = " or ".join(dict.fromkeys(f"`{x.allocation.name}`" for x in (a, b)))
        warp = indices.floor(self._threads.rank, ir.WARP)
        is_in_warp = not facts.possible(both(clash, negation(indices.same(warp, twin(warp)))))
        barrier = "__syncwarp()" if is_in_warp and warp.high else "__syncthreads()"
        if narrower := self._narrower_launch(clash, twin, bool(shared)):
            remedy = narrower
        elif first == second:
            is_update = any(x.kind == "reads" and x.address is a.address for x in self.open)
            remedy = f"{'Use atomicAdd, or give' if is_update else 'Give'} each element one owner"
        elif shared:
            remedy = f"Put {barrier} between them, or write to another buffer"
        else:
            remedy = (
                "No barrier orders blocks: write to another buffer, or launch once for each step"
            )
        race = Race(
            f"data race: one thread {first} an element of {names} that another"
            f"{'' if shared else ', in another block,'} {second} on {where(b.line)}"
            f"{'' if a.is_certain and b.is_certain else ', for some data'}. {remedy}",
            a.line,
        )
        race.load = next(((x.line, x.allocation.name) for x in (a, b) if x.kind == "reads"), None)
        raise race

    def _narrower_launch(
        self, clash: Term, twin: Callable[[Term], Term], is_in_block: bool
    ) -> str | None:
        """The remedy, if the two threads must differ along an axis that the kernel ignores."""
        name, part = ("threadIdx", "block") if is_in_block else ("blockIdx", "grid")
        axes = self._threads.within if is_in_block else self._threads.blocks
        nodes = ir.every_node(self._kernel.body)
        used = {x.axis for x in nodes if isinstance(x, ir.Builtin) and x.name == name}
        idle = [n for n, v in enumerate(axes) if n not in used and example(v.high)]
        alike = (indices.same(of(axes[n]), twin(of(axes[n]))) for n in idle)
        if not idle or facts.possible(both(clash, *alike)):
            return None
        sizes = [1 if n in idle else example(extent(v)) for n, v in enumerate(axes)]
        ignored = " or ".join(f"{name}.{'xyz'[n]}" for n in idle)
        return (
            f"The kernel never reads {ignored}, so those threads repeat one another's work: "
            f"launch it with {part} {tuple(sizes[: 2 + bool(example(axes[2].high))])}"
        )

    def _has_stored(self, read: Access, earlier: Iterable[Access]) -> bool:
        """Whether the thread is sure to have stored the element that it reads."""
        memory, stored = read.allocation.memory, Scalar(np.dtype(f"S{read.size}"), -1, 0)
        fixed = {x.counter for x in self._log.entries if isinstance(x, LoopStart)}
        fixed.update(self._threads.within, self._threads.blocks)
        writes = []
        for x in earlier:
            is_sure = x.kind == "writes" and x.is_certain and not x.warp_has_met
            if is_sure and x.allocation.memory is memory and x.size == read.size:
                ended = sorted((x.address.free | x.guard.free) - fixed, key=lambda v: v.serial)
                writes.append(Write(memory, x.address, x.guard, stored, x.line, 0, tuple(ended)))
        place = Location(memory, read.address, stored.dtype, read.line)
        found = Log(self._threads).read(place, read.guard, writes)
        return equal_where(found, stored, read.guard)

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


def _outline(access: Access, named: frozenset[Term]) -> object:
    """Gives it with no offset, and with the range of each counter that nothing else mentions."""
    weights = indices.coefficients(access.address)
    named = named.union(access.guard.free, *(x.free for x in weights if x.args))
    atoms = (x if x.args or x in named else x.high for x in weights)
    return (*atoms, *weights.values(), access.size, access.guard)


def _are_alternatives(a: Term | None, b: Term, clash: Term) -> bool:
    """Whether one is stored only if a test of the data holds, and the other only if it fails."""
    if not (isinstance(a, Select) and isinstance(b, Select)):
        return False
    skipped = [[is_skipped(side) for side in x.args[1:]] for x in (a, b)]
    is_opposite = sorted(skipped) == [[False, True], [True, False]]
    return is_opposite and equal_where(a.condition, b.condition, clash)


def _are_plain_stores(a: Access, b: Access) -> bool:
    """Whether both values are known in full, which one that a loop carries is not as yet."""
    stored = [x.value for x in (a, b) if x.kind == "writes" and x.value is not None]
    return len(stored) == 2 and a.size == b.size and not find(stored, Recurrent)
