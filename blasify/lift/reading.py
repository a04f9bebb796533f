"""Reads a launch's arguments, with what only the kernel can say of them: the lengths behind bare
addresses, and whether it may overwrite a size that was fetched."""

from collections.abc import Sequence
from typing import Any

from blasify import backends, locks
from blasify.cache import Cache
from blasify.errors import CannotRewrite
from blasify.lift import ir
from blasify.lift.advice import advising
from blasify.lift.calls import lengths
from blasify.lift.calls.runner import Runner
from blasify.lift.frontends import pointees
from blasify.lift.launch import addresses, arguments, slicing
from blasify.lift.launch.placement import Arguments
from blasify.lift.rewrites import Rewrites
from blasify.lift.symbolic import terms

MOST_LAUNCHES, _MOST_RECENT = 256, 4
ANALYSING = locks.fork_safe()  # so that threads wait for one analysis, and do not each make it


def remember(table: Cache[Any, list[Any]], key: Any, entry: Any) -> None:
    """Puts it first among the few that `key` has."""
    if (entries := table.add(key, [entry]))[0] is not entry:
        entries[:] = [entry, *entries[: _MOST_RECENT - 1]]


class Reading:
    """`parameters` is None where the front end could not read them."""

    def __init__(
        self,
        kernel: ir.Kernel | CannotRewrite,
        parameters: Sequence[ir.Parameter] | None,
        is_global: bool,
        rewrites: Rewrites,
    ) -> None:
        self._kernel, self._parameters, self._rewrites = kernel, parameters or (), rewrites
        self._fetched = {p.origin[0] for p in self._parameters if isinstance(p.origin, ir.Pointee)}
        loose, self._stored = frozenset[ir.Variable](), set[int]()
        if isinstance(kernel, ir.Kernel):
            loose = slicing.data_variables(kernel)
            self._stored = pointees.written(kernel) if self._fetched else set()
        self.reader = None if parameters is None else arguments.Reader(parameters, is_global, loose)
        # For bare addresses: the lengths for each launch, and what the last rewrites need.
        self._lengths = Cache[Any, dict[int, int] | CannotRewrite](MOST_LAUNCHES)
        self._needs = Cache[Any, list[tuple[Runner, lengths.Needs]]](MOST_LAUNCHES)

    def bare(self, given: Arguments, args: Any) -> list[int]:
        """Gives the numbers of the pointers that were passed as addresses."""
        return [n for n in given.launch.buffers if addresses.is_address_type(type(args[n]))]

    def read(self, *call: Any) -> tuple[Arguments, CannotRewrite | None]:
        """Gives a refusal too, if no rewrite can be sought for them."""
        if self.reader is None:
            return arguments.undeclared(*call), None
        given = self.reader.read(*call)
        if bare := self.bare(given, call[2]):
            if isinstance(found := self._measure(call, given, bare), CannotRewrite):
                return given, found
            given = found
        buffers = given.launch.buffers
        for number in self._fetched:
            for other in self._stored & buffers.keys():
                if buffers[other].group == buffers[number].group:
                    return given, CannotRewrite(
                        f"the kernel reads a size from `{self._parameters[number].name}`, which "
                        f"overlaps `{self._parameters[other].name}`, and may write that; pass "
                        "arrays that do not overlap"
                    )
        return given, None

    def _measure(self, call: Any, first: Arguments, bare: list[int]) -> Arguments | CannotRewrite:
        """Reads the launch again, with a length for each bare address."""
        assert self.reader is not None
        if isinstance(kernel := self._kernel, CannotRewrite):
            return kernel
        launch = lengths.apart(first.launch, bare)
        if (found := self._lengths.get(launch)) is None:
            for _, needs in self._needs.get((launch.block, *launch.buffers)) or ():
                wanted = lengths.with_pointees(kernel, needs.lengths(first.launch, bare))
                given = self.reader.read(*call, wanted)  # type: ignore[call-arg]
                if _has_lengths(given, wanted) and self._rewrites.find(given):
                    return given
            with ANALYSING, terms.scope():
                try:
                    with advising(kernel):
                        found = lengths.traced(kernel, launch, bare)
                except CannotRewrite as error:
                    found = error.with_traceback(None)
            if not terms.is_spent():  # a caller's own allowance says nothing of the launch
                self._lengths.add(launch, found)
        if isinstance(found, CannotRewrite):
            return found
        given = self.reader.read(*call, found)  # type: ignore[call-arg]
        if given.device == backends.HOST and not _has_lengths(given, found):
            return CannotRewrite(
                "out of bounds: it passes the memory that is mapped behind an address; pass arrays"
            )
        return given

    def learn(self, runner: Runner, given: Arguments) -> None:
        """Later launches at bare addresses may take their lengths from this rewrite."""
        family = given.launch.block, *given.launch.buffers
        if all(runner is not other for other, _ in self._needs.get(family) or ()):
            remember(self._needs, family, (runner, lengths.Needs(runner.calls.domain)))


def _has_lengths(given: Arguments, wanted: dict[int, int]) -> bool:
    """Whether no allocation has cut one short."""
    return all(given.launch.buffers[number].nbytes >= nbytes for number, nbytes in wanted.items())
