"""The CPU as a device."""

import time
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import numpy as np

from blasify.backends import Executable, Spans
from blasify.backends.cpu import contractions, expressions, fusions, matrices, stencils
from blasify.backends.cpu.memory import Memory
from blasify.problems.layout import WORKSPACE
from blasify.problems.problem import Map
from blasify.steps import Plan, Step
from blasify.steps.products import Gemm, Mirror, Product, Reduce, Split, Syrk, Trsm
from blasify.steps.stencils import Stencil
from blasify.steps.sweeps import Sweep
from blasify.steps.transforms import TransformStep
from blasify.target import CPU


class CpuDevice:
    target = CPU

    def bind(self, plan: Plan, spans: Spans) -> Executable:
        spans = {**spans, WORKSPACE: (0, plan.workspace_bytes)}
        steps = [(_runner(step), step) for step in plan.steps]

        def run(values: list[Any], stream: int) -> None:
            memory = Memory(values, spans)
            with np.errstate(all="ignore"):  # as on the GPU, infinities and NaNs come silently
                for runner, step in steps:
                    runner(step, memory)

        return Executable(run, plan.workspace_bytes)

    def enter(self) -> bool:
        return False

    def leave(self) -> None:
        """The CPU is always current."""

    def synchronize(self) -> None:
        """Work on the CPU is done when the call returns."""

    def device_seconds(self, work: Callable[[], object], stream: int, repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        return (time.perf_counter() - start) / repeats

    def waits(self, work: Callable[[], object], stream: int) -> bool:
        return False

    def versions(self) -> dict[str, str]:
        return {name: version(name) for name in ("numpy", "scipy")}

    def clear_caches(self) -> None:
        """It holds nothing between calls."""

    def capture(self, stream: int) -> None:
        """The CPU has no graphs."""

    def retire(self, thing: object) -> None:
        """No work is ever queued."""

    def sweep(self) -> None:
        """Nothing is retired."""


def _runner(step: Step) -> Callable[[Any, Memory], None]:
    if isinstance(step, TransformStep):
        from blasify.backends.cpu import filters  # SciPy is slow to import

        return filters.run
    runners: dict[type, Callable[[Any, Memory], None]] = {
        Map: expressions.run_map,
        Gemm: contractions.run_gemm,
        Reduce: contractions.run_reduce,
        Product: contractions.run_product,
        Syrk: matrices.run_syrk,
        Mirror: matrices.run_mirror,
        Trsm: matrices.run_trsm,
        Split: matrices.run_split,
        Sweep: fusions.run_sweep,
        Stencil: stencils.run,
    }
    return runners[type(step)]
