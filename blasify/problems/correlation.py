"""A correlation over the last axes."""

from dataclasses import dataclass
from typing import Self

from blasify.problems.expression import Expression
from blasify.problems.layout import View


@dataclass(frozen=True)
class Correlation:
    x: View
    expression: Expression
    out: View

    @property
    def inputs(self) -> list[View]:
        return [self.x, *self.expression.views]

    @property
    def flops(self) -> float:
        raise NotImplementedError

    def simplified(self) -> Self:
        return self
