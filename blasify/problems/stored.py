"""Wisdom knows problems and steps by their `repr`, which a later field must leave as it was."""

from collections.abc import Callable
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type)


def hiding_defaults(*names: str) -> Callable[[Class], Class]:
    """Leaves these fields of a dataclass or a NamedTuple out of its `repr` at their defaults."""

    def decorate(cls: Any) -> Any:
        defaults = getattr(cls, "_field_defaults", None) or vars(cls)
        hidden = {name: defaults[name] for name in names}

        def show(self: Any) -> str:
            pairs = [(name, getattr(self, name)) for name in cls.__match_args__]
            shown = [f"{n}={x!r}" for n, x in pairs if n not in hidden or x != hidden[n]]
            return f"{cls.__qualname__}({', '.join(shown)})"

        cls.__repr__ = show
        return cls

    return decorate
