"""Every error that blasify raises on purpose."""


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


class CannotRewrite(BlasifyError):
    """A kernel cannot be shown equal to library calls. `line` counts from 1, and 0 is none."""

    def __init__(self, reason: str, line: int = 0, text: str = "") -> None:
        super().__init__(reason, line, text)
        self.reason, self.line, self.text = reason, line, text

    def __str__(self) -> str:
        where = f"line {self.line}: " if self.line else ""
        return where + self.reason + (f"\n    {self.text}" if self.text else "")
