"""A process killed while it writes, truncated files, a read-only folder: the next run is right."""

import ctypes
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

_CHILD = """
import os, resource, signal, sys
import numpy as np, blasify
xp, fault = __import__(sys.argv[1]), sys.argv[2]
a = np.arange(2400, dtype="f4").reshape(20, 30, 4) % 7
x = xp.asarray(a)
if fault == "killed":  # by the system, 100 bytes into its first file
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
if fault == "read-only":
    assert not os.access(os.environ["BLASIFY_CACHE_DIR"], os.W_OK, effective_ids=True)
planned = blasify.plan(blasify.einsum, "abc,dbc->da", x, x, tune=True)
assert planned(x, x).tolist() == np.einsum("abc,dbc->da", a, a).tolist()
"""


def _obey_permissions():
    """Root ignores them until it gives up CAP_DAC_OVERRIDE."""
    if os.geteuid() == 0:
        ctypes.CDLL(None).prctl(24, 1, 0, 0, 0)  # PR_CAPBSET_DROP


def _child(folder, library, fault=""):
    settings = {"BLASIFY_CACHE_DIR": str(folder), "CUDA_CACHE_DISABLE": "1"}
    return subprocess.run(
        [sys.executable, "-B", "-c", _CHILD, library, fault],
        env=os.environ | settings,
        preexec_fn=_obey_permissions if fault == "read-only" else None,
        capture_output=True,
        text=True,
    )


def _files(folder):
    return {path: path.stat().st_size for path in folder.rglob("*") if path.is_file()}


def run(library="cupy"):
    def assert_right(folder, fault=""):
        finished = _child(folder, library, fault)
        assert finished.returncode == 0, finished.stderr

    with tempfile.TemporaryDirectory() as name:
        folder, locked = Path(name, "cache"), Path(name, "locked")
        killed = _child(folder, library, "killed")
        assert killed.returncode == -signal.SIGXFSZ, killed.stderr
        ((partial, size),) = _files(folder).items()
        assert_right(folder)
        assert not partial.exists()
        print(f"killed {size} bytes into a file: the next run is right, and removes the remains")

        whole = _files(folder)
        for path, size in whole.items():
            os.truncate(path, size // 2)
        assert_right(folder)
        assert all(_files(folder)[path] > size // 2 for path, size in whole.items())
        print(f"{len(whole)} files truncated: the next run is right, and writes them again")

        locked.mkdir(0o555)
        assert_right(locked, "read-only")
        assert not _files(locked)
        print("read-only folder: right")
