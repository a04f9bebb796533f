import re

import pytest

from tests.cpu.test_package import ROOT, python


@pytest.mark.parametrize("library", ["numpy", "cupy"])
def test_the_example_finds_its_targets(request, tmp_path, library):
    if library == "cupy":
        request.getfixturevalue("cupy")
    flags = ["--cuda"] if library == "cupy" else []
    printed = python("-m", "examples.range_doppler", tmp_path / "map.png", *flags, cwd=ROOT)
    found = re.findall(r"Sample (\d+): .* at (\S+) m/s", printed)
    assert found == [("200", "29.3"), ("530", "-46.9"), ("800", "7.0")]
    assert "agree with SciPy's" in printed
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")
