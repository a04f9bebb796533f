"""Every kernel of the corpus by name, and those of the shared folder in the same form."""

import runpy
from pathlib import Path

from . import (
    cuda_samples,
    darknet,
    forums,
    kernelbench,
    layouts,
    llm,
    maps,
    norms,
    polybench,
    products,
    radar,
    reductions,
    rodinia,
    sgemm_ladder,
    signals,
    traps,
)
from .build import Case

__all__ = ["CASES", "Case", "shared_cases"]

FAMILIES = (
    maps,
    layouts,
    products,
    reductions,
    norms,
    signals,
    cuda_samples,
    polybench,
    rodinia,
    sgemm_ladder,
    llm,
    kernelbench,
    darknet,
    radar,
    forums,
    traps,
)
CASES: dict[str, Case] = {case.name: case for family in FAMILIES for case in family.KERNELS}
assert len(CASES) == sum(len(family.KERNELS) for family in FAMILIES), "two kernels share a name"

SHARED = Path(__file__).resolve().parents[3] / "shared" / "kernels"


def shared_cases() -> dict[str, Case]:
    """The cases in `../shared/kernels`, or none where that folder is absent."""
    cases = {}
    for path in sorted(SHARED.glob("*/case.py")):
        module = runpy.run_path(str(path))
        (source,) = path.parent.glob("kernel.*")
        cases[path.parent.name] = Case(
            name=path.parent.name,
            source=source.read_text(encoding="utf-8"),
            kernel=module["KERNEL"],
            make=module["make"],
            expect=module["expect"],
            shared_bytes=module.get("SHARED_BYTES", 0),
            must_lift=module["MUST_LIFT"],
        )
    return cases
