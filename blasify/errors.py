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


class UnavailableError(BlasifyError):
    """A backend cannot run one plan. The planner moves on to the next."""
