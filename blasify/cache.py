"""The bounded cache, which drops what was least recently used."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from blasify.locks import TABLES

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class _Entry(Generic[V]):
    """It hashes by identity, so that recording a use does not hash a long key again."""

    __slots__ = ("value", "weight")

    def __init__(self, value: V, weight: int) -> None:
        self.value, self.weight = value, weight


class Cache(Generic[K, V]):
    """Its values weigh `limit` at most in all. Without `weight`, each weighs 1.

    A value that alone passes the limit is not kept. Any thread may use it, and `get` takes no lock.
    """

    def __init__(self, limit: int, weight: Callable[[V], int] | None = None) -> None:
        self._limit, self._weight, self._total = limit, weight, 0
        self._entries: dict[K, _Entry[V]] = {}
        self._order: OrderedDict[_Entry[V], K] = OrderedDict()

    def get(self, key: K) -> V | None:
        entry = self._entries.get(key)
        if entry is None:
            return None
        try:  # noqa: SIM105 (suppress would triple the cost)
            self._order.move_to_end(entry)
        except KeyError:  # another thread is adding or dropping it
            pass
        return entry.value

    def add(self, key: K, value: V) -> V:
        """Returns `value`, or the one that `key` already has, which stays."""
        entry = _Entry(value, 1 if self._weight is None else self._weight(value))
        if entry.weight > self._limit:
            return value
        with TABLES:
            if (first := self._entries.setdefault(key, entry)) is not entry:
                self._order.move_to_end(first)
                return first.value
            self._order[entry] = key
            self._total += entry.weight
            while self._total > self._limit:
                oldest, its_key = self._order.popitem(last=False)
                self._total -= oldest.weight
                del self._entries[its_key]
        return value

    def clear(self) -> None:
        with TABLES:
            self._total = 0
            self._entries.clear()
            self._order.clear()

    def __len__(self) -> int:
        return len(self._entries)

    def values(self) -> list[V]:
        """Gives them in the order in which they were added."""
        with TABLES:
            return [entry.value for entry in list(self._entries.values())]
