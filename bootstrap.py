"""Sets up .venv for this machine, and runs a command in it. It needs only Python 3.11 or later.

python3 bootstrap.py verify        any blasify command, with its arguments
python3 bootstrap.py test          the tests; further arguments go to pytest
"""

import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PYTHON = ROOT / ".venv" / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
# CUDA 13 compiles for Turing and later. Volta and Pascal need CUDA 12.
LEAST_CAPABILITY_FOR_13 = 7.5


def nvidia_smi(*arguments: str) -> str:
    return subprocess.run(["nvidia-smi", *arguments], capture_output=True, text=True).stdout


def cuda_major() -> int | None:
    """The newest CUDA that the driver, every card and blasify support, if there is a GPU."""
    if shutil.which("nvidia-smi") is None:
        return None
    found = re.search(r"CUDA (?:UMD )?Version: *(\d+)", nvidia_smi())
    cards = re.findall(r"\d+\.\d+", nvidia_smi("--query-gpu=compute_cap", "--format=csv"))
    newest = 12 if any(float(card) < LEAST_CAPABILITY_FOR_13 for card in cards) else 13
    return min(int(found[1]), newest) if found and int(found[1]) >= 12 else None


def main(arguments: list[str]) -> int:
    if not arguments:
        print(__doc__)
        return 2
    major, is_test = cuda_major(), arguments[0] == "test"
    extras = ["bench", "rewrite", *{13: ["cufftdx"], 12: ["cu12"], None: []}[major]]
    if is_test:
        extras += ["test"] if major else ["test", "compile"]
        arguments = ["pytest", "-n", "logical", *(["--gpu"] if major else []), *arguments[1:]]
    else:
        arguments = ["blasify", *arguments]
    if not PYTHON.exists():
        venv.create(ROOT / ".venv", with_pip=True)
    install = ["pip", "install", "--quiet", "--disable-pip-version-check"]
    status = subprocess.call([PYTHON, "-m", *install, "-e", f"{ROOT}[{','.join(extras)}]"])
    return status or subprocess.call([PYTHON, "-m", *arguments], cwd=ROOT if is_test else None)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
