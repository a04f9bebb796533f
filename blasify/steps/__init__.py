"""Steps, which both backends run, and the plans that are made of them.

A field that is added to a step needs `problems.stored.hiding_defaults`.
"""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from blasify.problems.problem import Map
from blasify.steps.products import BlasStep, ProductStep
from blasify.steps.stencils import Stencil
from blasify.steps.sweeps import Sweep
from blasify.steps.transforms import Fft, TransformStep

LibraryStep: TypeAlias = BlasStep | Fft  # the others are generated kernels
Step: TypeAlias = Map | ProductStep | TransformStep | Sweep | Stencil


@dataclass(frozen=True)
class Plan:
    """Steps that solve a problem, in order, and what the cost model expects them to take."""

    route: str
    steps: tuple[Step, ...]
    workspace_bytes: int
    seconds: float


class Refusal(NamedTuple):
    route: str
    reason: str
