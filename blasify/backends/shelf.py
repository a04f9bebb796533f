"""A bounded cache of things on a device, which a plan or a graph may go on holding."""

import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from blasify.locks import TABLES

Item = TypeVar("Item")


class Shelf(Generic[Item]):
    """The least recently used items go when their weights pass `capacity`.

    One that passes it alone is never kept. One that has gone is still found for as long as
    anything else holds it.
    """

    def __init__(self, capacity: int, weigh: Callable[[Item], int]) -> None:
        self.items: OrderedDict[Hashable, Item] = OrderedDict()
        self._capacity, self._weigh = capacity, weigh
        self._alive: weakref.WeakValueDictionary[Hashable, Item] = weakref.WeakValueDictionary()

    def find(self, key: Hashable) -> Item | None:
        with TABLES:
            item = self.items.get(key)
            if item is None:
                return self._alive.get(key)
            self.items.move_to_end(key)
            return item

    def held(self, key: Hashable) -> Item:
        """The item, which the caller knows to be alive."""
        return self._alive[key]

    def add(self, key: Hashable, item: Item) -> Item:
        """Returns `item`, or the one that another thread added first."""
        with TABLES:
            items = self.items
            item = self._alive.setdefault(key, item)
            if self._weigh(item) <= self._capacity:
                items[key] = item
            while sum(map(self._weigh, items.values())) > self._capacity:
                items.popitem(last=False)
            return item

    def clear(self) -> None:
        with TABLES:
            self.items.clear()
