"""What a file is printed from, apart from its calls."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from blasify.lift import ir
from blasify.lift.frontends.cuda.standalone import SPACE, Standalone
from blasify.lift.launch.shape import Launch
from blasify.lift.printers.cuda.syntax import identifier
from blasify.lift.symbolic.sizes import Size
from blasify.problems.dtypes import DType


class Box(NamedTuple):
    """Elements of a group of buffers. `value` is their content, or the error that they may have."""

    group: int
    dtype: DType
    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    value: float


class Sample(NamedTuple):
    """A launch to test at, and how to draw and judge its data."""

    launch: Launch
    numbers: Mapping[tuple[int, int], Any]  # for each field of each parameter that is no pointer
    contents: Mapping[int, tuple[DType, int]]  # each group's type, and the exponent of its scale
    fixed: Sequence[Box]
    results: Sequence[Box]
    has_zeros: bool
    has_fft: bool


# It is given a test of whether the file serves a launch, and the libraries' conditions. It gives
# the launches to test at.
Sampler: TypeAlias = Callable[[Callable[[Launch], bool], Sequence[Size]], Sequence[Sample]]


class Subject(NamedTuple):
    kernel: ir.Kernel
    launch: Launch  # the one that was analysed
    original: Standalone | None  # if it is C++
    sampler: Sampler
    hazards: Sequence[str]
    formula: str
    verdict: str = ""  # that there is nothing to gain, if that is so

    @property
    def name(self) -> str:
        return f"{identifier(self.kernel.name)}_blasify"

    @property
    def space(self) -> str:
        """The namespace of all else in the file."""
        name = f"blasify_{identifier(self.kernel.name)}"
        return name + "_replaced" * (name == SPACE)

    def title(self, launch: Launch) -> str:
        """Gives the integers that the work depends on, as in "m = 3, n = 5"."""
        return ", ".join(
            f"{field.variable.name} = {value}"
            for parameter, given in zip(self.kernel.parameters, launch.arguments, strict=True)
            if type(given) is tuple
            for field, value in zip(parameter.fields, given, strict=True)
            if value is not None
        )
