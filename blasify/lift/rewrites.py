"""The checked rewrites of one source, which are shared in a process and kept on disk."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from blasify import backends, disk, lift
from blasify.cache import Cache
from blasify.errors import CannotRewrite, where
from blasify.lift import ir
from blasify.lift.advice import advising
from blasify.lift.calls import domains, storage
from blasify.lift.calls.runner import Runner
from blasify.lift.calls.scheduling import Rewrite, rewrite_for
from blasify.lift.check import checking
from blasify.lift.check.original import Original
from blasify.lift.launch.placement import Arguments
from blasify.lift.launch.shape import Buffer

FORMAT = 1
_MOST_SOURCES, _MOST_FAMILIES, _MOST_IN_FAMILY, _MOST_ON_DISK = 128, 256, 256, 32
_MOST_FAILURES = 2  # to generalise, after which a family's launches are analysed one by one


class Proved(NamedTuple):
    runner: Runner
    checked: str  # what was compared
    hazards: tuple[str, ...]
    is_best: bool  # no attempt at a more general one was skipped


class _Family:
    """The rewrites for one block, one set of types and one way of aliasing, the newest first."""

    def __init__(self, key: str) -> None:
        self._key, self.failures = key, 0
        self.members = self._read()

    def _read(self) -> list[Proved]:
        entries = storage.loads(disk.read("rewrites", self._key) or b"[]")
        return [Proved(Runner(calls), *rest) for calls, *rest in entries]

    def add(self, new: Proved) -> None:
        self.members = [new, *self.members[: _MOST_IN_FAMILY - 1]]
        kept = [new, *self._read()][:_MOST_ON_DISK]  # another process may have added some
        disk.write("rewrites", self._key, storage.dumps([(x.runner.calls, *x[1:]) for x in kept]))


class Candidate(NamedTuple):
    """A rewrite that has yet to be checked at its own launch."""

    rewrite: Rewrite
    checked: str  # what has been compared so far
    is_general: bool


def candidates(
    kernel: ir.Kernel, original: Original, given: Arguments, may_generalise: bool = True
) -> Iterator[Candidate]:
    """Gives one for many sizes, if it can, and then one for this launch. It needs no GPU."""
    with advising(kernel):
        rewrite = rewrite_for(kernel, given.launch)
    # A pass of a time loop that writes nothing must not tie the others to these sizes.
    is_wanted = may_generalise and (rewrite.calls.calls or not kernel.is_global)
    general = domains.generalise(rewrite) if is_wanted else None
    if general and (checked := checking.check_other_sizes(general, original, given)) is not None:
        yield Candidate(general, checked, True)
    yield Candidate(rewrite._replace(calls=domains.for_one_launch(rewrite)), "", False)


class Rewrites:
    def __init__(self, key: str) -> None:
        self._key, self._families = key, Cache[Any, _Family](_MOST_FAMILIES)

    def _family(self, given: Arguments) -> _Family:
        launch = given.launch
        key = (
            launch.block,
            *[x[1:] if isinstance(x, Buffer) else x is None for x in launch.arguments],
        )
        if (found := self._families.get((given.device, key))) is None:
            card = backends.device(given.device).target.name
            found = _Family(f"{FORMAT}\n{lift.digest()}\n{card}\n{key}\n{self._key}")
            found = self._families.add((given.device, key), found)
        return found

    def find(self, given: Arguments, is_own: bool = False) -> Proved | None:
        """With `is_own`, it must have been made for this very launch, so that what is printed
        depends on no other."""
        # The oldest first, so that a second run of a program makes the same calls as the first.
        for proved in reversed(self._family(given).members):
            domain = proved.runner.calls.domain
            values = proved.runner.values_for(given.launch)
            is_wanted = not is_own or (
                proved.is_best and all(values[x.number] == x.example for x in domain.symbols)
            )
            if is_wanted and proved.runner.serves(values):
                return proved
        return None

    def make(self, kernel: ir.Kernel, original: Original, given: Arguments, is_own: bool) -> Proved:
        """Analyses and checks, for all sizes if it can. Raises CannotRewrite."""
        family = self._family(given)
        is_best = is_own or family.failures < _MOST_FAILURES
        for rewrite, also, is_general in candidates(kernel, original, given, is_best):
            family.failures += is_best and bool(rewrite.calls.calls) and not is_general
            try:
                checked = checking.check(rewrite, original, given) + also
                break
            except CannotRewrite:
                if not is_general:
                    raise
        return self.add(rewrite, given, checked, is_best)

    def add(self, rewrite: Rewrite, given: Arguments, checked: str, is_best: bool) -> Proved:
        hazards = tuple(f"{where(line)}: {note}" for note, line in rewrite.notes.items())
        self._family(given).add(proved := Proved(Runner(rewrite.calls), checked, hazards, is_best))
        return proved


_shared = Cache[tuple[Path, str], Rewrites](_MOST_SOURCES)


def shared(key: str) -> Rewrites:
    """`key` says all that the kernel's meaning depends on."""
    return _shared.add((disk.folder(), key), Rewrites(key))
