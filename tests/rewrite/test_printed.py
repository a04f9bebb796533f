"""Printed code is the same in every process. `python -m tests.rewrite.test_printed` records it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import blasify
from tests.kernels.cases import CASES

GOLDEN = Path(__file__).with_name("golden")
NAMES = sorted(path.stem for path in GOLDEN.glob("*.txt"))


def printed(name):
    case = CASES[name]
    call = *case.make(np.random.default_rng(0)), case.shared_bytes
    return blasify.rewrite(case.source, case.kernel).to_python(*call)


@pytest.mark.parametrize("name", NAMES)
def test_it_is_as_recorded(name):
    assert printed(name) == (GOLDEN / f"{name}.txt").read_text()


def test_another_process_prints_the_same_in_another_order_and_from_disk(tmp_path):
    code = f"from {__name__} import *; print(json.dumps({{x: printed(x) for x in NAMES[::-1]}}))"
    for seed in "12":
        environment = os.environ | {"PYTHONHASHSEED": seed, "BLASIFY_CACHE_DIR": str(tmp_path)}
        done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, check=True, cwd=GOLDEN.parents[2])  # fmt: skip
        assert json.loads(done.stdout) == {x: (GOLDEN / f"{x}.txt").read_text() for x in NAMES}


if __name__ == "__main__":
    for name in NAMES:
        (GOLDEN / f"{name}.txt").write_text(printed(name))
