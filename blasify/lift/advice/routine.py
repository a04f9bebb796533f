"""What a refusal tells its reader to call."""

from typing import NamedTuple, TypeAlias


class Routine(NamedTuple):
    kind: str
    in_cxx: str
    in_python: str

    def sentences(self, line: int) -> str:
        place = f" at line {line}" if line else ""
        return (
            f"The kernel has {self.kind}{place}: in C++ call {self.in_cxx}; in Python, "
            f"{self.in_python}"
        )


Finding: TypeAlias = tuple[Routine, int]  # with its line
