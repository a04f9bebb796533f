import json
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pytest

import blasify
from blasify import disk
from blasify.backends.cpu.device import CpuDevice
from blasify.planning import tuning
from tests.cpu import stored_wisdom

A = np.ones((20, 30, 4), "f4")


def planned(**options):
    return blasify.plan(blasify.einsum, "abc,dbc->da", A, A, **options)


@pytest.fixture
def entry(own_cache, monkeypatch):
    """Wisdom whose winner is not the cost model's choice."""
    with monkeypatch.context() as patch:
        patch.setattr(tuning, "fastest", lambda trials, *_: len(trials) - 1)
        untuned, tuned = str(planned()), str(planned(tune=True))
    assert "measured" in tuned
    assert tuned.splitlines()[6:] != untuned.splitlines()[6:]
    assert str(planned()) == tuned
    (path,) = (own_cache / "wisdom").iterdir()
    return path


def test_wisdom_is_versioned(entry):
    stored = json.loads(entry.read_bytes()[32:])
    assert (stored["format"], set(stored["versions"])) == (1, {"numpy", "scipy"})


@pytest.mark.parametrize(
    "damage",
    [lambda b: b[:-9], lambda b: b"", lambda b: b"{}" * 40, lambda b: b.replace(b"1", b"2")],
)
def test_a_damaged_file_is_ignored(entry, damage):
    entry.write_bytes(damage(entry.read_bytes()))
    assert "cost model" in str(planned())
    assert (planned()(A, A) == 120).all()


@pytest.mark.parametrize("content", [b"[]", b'{"format": 2}', b"\xff", b'{"format": 1}'])
def test_a_foreign_entry_is_ignored(entry, monkeypatch, content):
    monkeypatch.setattr(disk, "read", lambda kind, key: content)
    assert "cost model" in str(planned())


def test_other_library_versions_or_terms_do_not_use_it(entry, monkeypatch):
    assert "cost model" in str(planned(workspace_limit=10**9))
    monkeypatch.setattr(CpuDevice, "versions", lambda self: {"numpy": "3"})
    assert "cost model" in str(planned())


def test_a_folder_that_cannot_be_written_is_no_error(own_cache, monkeypatch):
    (own_cache / "file").touch()
    monkeypatch.setenv("BLASIFY_CACHE_DIR", str(own_cache / "file" / "below"))
    assert (planned(tune=True)(A, A) == 120).all()


def write_and_read(number):
    seen = set()
    for _ in range(100):
        disk.write("race", "key", bytes([number]) * 100_000)
        seen.add(len(set(disk.read("race", "key"))))
    return seen


def test_processes_share_the_folder(own_cache):
    with ProcessPoolExecutor(3, get_context("spawn")) as pool:
        assert list(pool.map(write_and_read, range(3))) == [{1}] * 3
    assert len(list((own_cache / "race").iterdir())) == 1


def test_every_plan_that_release_0_1_0_could_have_stored_is_still_found():
    stored = json.loads((Path(__file__).parent / "stored" / "wisdom-0.1.0.json").read_text())
    now = dict(stored_wisdom.entries(list))
    lost = [len({*plans} - {*now.get(key, ())}) for key, plans in stored.items()]
    assert lost == [0] * len(stored)
