"""Steps that read each element many times, from tiles held in shared memory."""

from dataclasses import dataclass
from typing import TypeAlias

from blasify.problems.correlation import Correlation


@dataclass(frozen=True)
class DirectCorrelation:
    work: Correlation


StencilStep: TypeAlias = DirectCorrelation
