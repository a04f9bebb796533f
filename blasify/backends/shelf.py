"""A cache of things on a device, which a plan or a graph may go on holding."""

import weakref
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from blasify.cache import Cache
from blasify.locks import TABLES

Item = TypeVar("Item")


class Shelf(Generic[Item]):
    """An item that the cache has dropped is still found for as long as anything else holds it."""

    def __init__(self, capacity: int, weigh: Callable[[Item], int]) -> None:
        self.items = Cache[Hashable, Item](capacity, weigh)
        self._alive: weakref.WeakValueDictionary[Hashable, Item] = weakref.WeakValueDictionary()
        self.clear = self.items.clear

    def find(self, key: Hashable) -> Item | None:
        item = self.items.get(key)
        return self._alive.get(key) if item is None else item

    def held(self, key: Hashable) -> Item:
        """Gives the item, which the caller knows to be alive."""
        return self._alive[key]

    def add(self, key: Hashable, item: Item) -> Item:
        """Returns `item`, or the one that another thread added first."""
        with TABLES:
            return self.items.add(key, self._alive.setdefault(key, item))
