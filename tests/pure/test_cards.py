"""Cards and drivers other than the one that is measured."""

import runpy
from pathlib import Path

import pytest

import blasify
from blasify.backends.shelf import Shelf
from blasify.errors import UnavailableError

KERNEL = 'extern "C" __global__ void k(float *x) { *x = 1; }'


@pytest.mark.parametrize(
    ("driver", "cards", "major"),
    [
        ("13.0", ["9.0"], 13),
        ("13.0", ["7.0"], 12),
        ("13.2", ["12.0", "6.1"], 12),
        ("12.4", ["8.0"], 12),
        ("11.8", ["8.0"], None),
    ],
)
def test_bootstrap_picks_a_cuda_that_compiles_for_every_card(driver, cards, major, monkeypatch):
    choose = runpy.run_path(str(Path(__file__).parents[2] / "bootstrap.py"))["cuda_major"]
    replies = f"| CUDA Version: {driver} |", "\n".join(["compute_cap", *cards])
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setitem(choose.__globals__, "nvidia_smi", lambda *query: replies[bool(query)])
    assert choose() == major


@pytest.fixture
def compiler():
    pytest.importorskip("cuda.bindings.nvrtc", reason="install blasify[compile]")
    from blasify.backends.cuda import compiler

    return compiler


def test_a_card_newer_than_nvrtc_gets_ptx(compiler):
    code = compiler.compiled(KERNEL, 990)
    assert f".target sm_{max(compiler.capabilities())}".encode() in code and code.endswith(b"\0")
    with pytest.raises(UnavailableError, match="older than the card"):
        compiler.compiled(KERNEL, 990, "unlinked")


def test_a_card_older_than_nvrtc_is_told_what_to_install(compiler):
    with pytest.raises(blasify.BlasifyError, match=r"capability 3\.0, .*blasify\[cu12\]"):
        compiler.compiled(KERNEL, 30)


def test_a_cache_does_not_keep_what_alone_passes_its_bound():
    shelf, small, large = Shelf(10, len), {1}, set(range(11))
    assert (shelf.add("small", small), shelf.add("large", large)) == (small, large)
    assert shelf.items.values() == [small] and shelf.find("large") is large
    del large
    assert shelf.find("large") is None
