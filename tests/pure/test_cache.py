"""The bounded cache."""

import random
import sys
from concurrent.futures import ThreadPoolExecutor

from blasify.cache import Cache


def test_the_least_recently_used_goes():
    cache = Cache(2)
    cache.add("a", 1)
    cache.add("b", 2)
    assert cache.get("a") == 1
    cache.add("c", 3)
    assert [cache.get(key) for key in "abc"] == [1, None, 3]


def test_the_first_value_for_a_key_stays():
    cache = Cache(2)
    assert (cache.add("a", 1), cache.add("a", 2), cache.get("a"), len(cache)) == (1, 1, 1, 1)


def test_weights_are_bounded_and_start_again_when_it_is_cleared():
    cache = Cache(5, len)
    for text in ("aa", "bb", "too long", "cc"):
        assert cache.add(text, text) == text
    assert cache.values() == ["bb", "cc"]
    cache.clear()
    cache.add("whole", "whole")
    assert cache.values() == ["whole"]


def test_threads_get_their_own_values_and_keep_the_bound():
    cache = Cache(8)

    def use(seed):
        keys = random.Random(seed).choices(range(16), k=20_000)
        return all((cache.get(key) or cache.add(key, [key])) == [key] for key in keys)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert all(pool.map(use, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert len(cache) == 8
