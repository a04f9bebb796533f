"""Every error that blasify raises on purpose."""

# A note on an error, after which a launch must not be made again.
PARTLY_DONE = "Part of the launch has been done, and some of its inputs are overwritten."


class BlasifyError(Exception):
    """The base of blasify's errors."""


class ArgumentError(BlasifyError, ValueError):
    """An argument has the right type and an unusable value, shape or device."""


class ArgumentTypeError(BlasifyError, TypeError):
    """An argument has an unusable type or dtype."""


class ScalarOverflowError(ArgumentError, OverflowError):
    """A Python integer does not fit the integer dtype that it meets."""


class MissingDependencyError(BlasifyError, ImportError):
    """An optional package is needed and is not installed."""


class OutOfMemoryError(BlasifyError, MemoryError):
    """Even the leanest plan does not fit. Nothing has been written."""


class CaptureError(BlasifyError, RuntimeError):
    """A call needs work that a CUDA graph cannot hold. Nothing has been launched."""

    def __str__(self) -> str:
        return (
            f"a CUDA graph is being captured and {self.args[0]}, which cannot happen during a "
            "capture; make the same call once beforehand, or use a plan made beforehand"
        )


class UnavailableError(BlasifyError):
    """A backend cannot run one plan. The planner moves on to the next."""


class Line(int):
    """A line's number, which also knows its file and its text. Pasted source has no file."""

    file = text = ""

    @classmethod
    def of(cls, number: int, file: str, text: str) -> "Line":
        line = cls(number)
        line.file, line.text = file, text.strip()[:200]
        return line


def where(line: int) -> str:
    file = getattr(line, "file", "")
    return f"{file}, line {line}" if file else f"line {line}"


class CannotRewrite(BlasifyError):
    """A kernel cannot be shown equal to library calls. `line` counts from 1, and 0 is none."""

    def __init__(self, reason: str, line: int = 0, text: str = "") -> None:
        super().__init__(reason, line, text)
        self.reason, self.line = reason, line
        self.file: str = getattr(line, "file", "")
        self.text: str = text or getattr(line, "text", "")

    def add_advice(self, sentences: str) -> None:
        """They become the end of the reason, so every copy and report of it has them."""
        if not self.reason.endswith(sentences):
            self.reason = f"{self.reason.rstrip('.')}. {sentences}"
            self.args = self.reason, *self.args[1:]

    def __str__(self) -> str:
        place = f"{where(self.line)}: " if self.line else ""
        return place + self.reason + (f"\n    {self.text}" if self.text else "")


class Malformed(CannotRewrite):
    """The source has a syntax error, or lacks the kernel, so no compiler is likely to take it."""
