"""Faults that need no GPU: a host allocator that is given a limit, and a damaged cache folder."""

import sys

import numpy as np
import pytest

import blasify
from blasify import reference
from blasify.arrays.numpy_kind import NumpyKind
from blasify.backends.cpu.device import CpuDevice
from blasify.backends.shelf import Shelf
from blasify.commands import info, main
from blasify.errors import OutOfMemoryError
from tests.support.places import assert_agrees, random


@pytest.fixture
def room(monkeypatch):
    """room["bytes"] is the largest array that blasify may allocate."""
    room, allocator = {"bytes": np.inf}, NumpyKind.allocator

    def limited(self, device, dtype, shape, strides):
        def allocate():
            if np.prod(shape) * dtype.itemsize > room["bytes"]:
                raise MemoryError
            return allocator(self, device, dtype, shape, strides)()

        return allocate

    monkeypatch.setattr(NumpyKind, "allocator", limited)
    blasify.clear_caches()
    yield room
    blasify.clear_caches()


@pytest.mark.parametrize("is_in_place", [False, True])
def test_a_leaner_plan_then_an_error_then_all_is_well(room, rng, is_in_place):
    x, spectrum = random(rng, (64, 100), "complex64"), random(rng, 100, "complex64")
    expected, out = reference.fft_filter(x, spectrum), x.copy()
    source, options = out if is_in_place else x, {"out": out, "route": "cufft"}
    room["bytes"] = (
        blasify.plan(blasify.fft_filter, source, spectrum, **options).workspace_bytes - 1
    )
    with pytest.warns(RuntimeWarning, match="slower plan"):
        blasify.fft_filter(source, spectrum, **options)
    assert_agrees(out, expected)

    room["bytes"], out[...] = 10, x
    with pytest.raises(MemoryError, match=r"needs [\d,]+ bytes of workspace with its leanest"):
        blasify.fft_filter(source, spectrum, **options)
    assert np.array_equal(out, x)
    with pytest.raises(blasify.BlasifyError, match="51,200 bytes for its result"):
        blasify.fft_filter(x, spectrum)

    with pytest.raises(MemoryError, match="tuning einsum"):
        blasify.plan(blasify.einsum, "ij,kj", x, x, tune=True)

    room["bytes"] = np.inf
    assert_agrees(blasify.fft_filter(source, spectrum, **options), expected)


def test_a_backend_that_runs_out_is_asked_again_once_caches_are_dropped(own_cache, monkeypatch):
    events, bind = [], CpuDevice.bind

    def bind_if_cleared(self, *arguments):
        events.append("bind")
        if "clear" not in events:
            raise OutOfMemoryError("no room")
        return bind(self, *arguments)

    monkeypatch.setattr(CpuDevice, "bind", bind_if_cleared)
    monkeypatch.setattr(CpuDevice, "clear_caches", lambda self: events.append("clear"))
    assert blasify.ceil([0.5]).tolist() == [1]
    assert events == ["bind", "clear", "bind"]


def test_a_shelf_is_bounded_and_still_finds_what_is_held():
    shelf = Shelf(2, lambda item: 1)
    held = shelf.add("held", np.ones(1))
    for key in "abc":
        shelf.add(key, np.array(key))
    assert shelf.items.values() == ["b", "c"]
    assert (shelf.find("held") is held, shelf.find("a")) == (True, None)


@pytest.mark.skipif(sys.platform != "linux", reason="it uses Linux's limits and capabilities")
def test_a_killed_writer_truncated_files_and_a_read_only_folder(capsys):
    from tests.stress import cache

    cache.run("numpy")
    assert capsys.readouterr().out.count("right") == 3


def test_a_streamed_out_whose_elements_overlap_is_refused():
    x, memory = np.ones((4, 6), "c8"), np.zeros(24, "c8")
    for strides in [(8, 8), (0, 8), (48, 4)]:
        out = np.lib.stride_tricks.as_strided(memory, (4, 6), strides)
        with pytest.raises(ValueError, match="share memory"):
            blasify.fft_filter(x, x[0], out=out, device="cuda")
    assert not memory.any()


def test_info_gives_the_cache_and_the_command_for_what_is_missing(own_cache, monkeypatch, capsys):
    assert main(["info"]) == 0
    printed = capsys.readouterr().out
    assert all(text in printed for text in (str(own_cache), np.__version__, "GPU"))
    monkeypatch.setattr(info, "_installed", lambda *names: None)
    main(["info"])
    printed = capsys.readouterr().out
    assert all(f"pip install 'blasify[{extra}" in printed for extra in ("cu1", "dask", "rewrite"))
