"""Notices when a traced function changes an array that it has already used.

A formula reads its arrays after the function has returned, where NumPy would have read them at each
use. No library reports a write, so there are two guards. Code that visibly writes to some array
gets a copy at each use. Any other change raises, if the array can be compared without a wait.
"""

import dis
import sys
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

import numpy as np

from blasify.errors import ArgumentTypeError

_WRITING_METHODS = frozenset(("fill", "put", "sort", "partition"))
_WRITING_FUNCTIONS = frozenset(("copyto", "putmask", "fill_diagonal"))
_NAME_LOADS = "LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_NAME"
_MOST_SAMPLES = 512
_IMMUTABLE = int, float, complex, str, tuple, np.generic, type(None)


class Watch:
    """`stand_in` is the class of traced values, and `caller` the code that calls the function."""

    def __init__(self, stand_in: type, caller: CodeType) -> None:
        self._stand_in, self._caller = stand_in, caller
        self._seen: dict[int, tuple[Any, object]] = {}

    def current(self, array: Any) -> Any:
        """What to keep for `array`, so that its values at this moment are read."""
        if self._may_be_written():
            return _copy(array)
        mark = _fingerprint(array)
        if mark is not None and self._seen.setdefault(id(array), (array, mark))[1] != mark:
            raise _changed(array)
        return array

    def finish(self) -> None:
        for array, mark in self._seen.values():
            if _fingerprint(array) != mark:
                raise _changed(array)

    def _may_be_written(self) -> bool:
        frame: FrameType | None = sys._getframe(2)
        found = False
        while frame is not None and frame.f_code is not self._caller:
            if frame.f_globals.get("__package__") != __package__:
                found = found or self._writes(frame)
            frame = frame.f_back
        return found and frame is not None

    def _writes(self, frame: FrameType) -> bool:
        names = _written_names(frame.f_code)
        if not names:
            return names is None
        scope = frame.f_globals | dict(frame.f_locals)
        return not all(isinstance(scope.get(x), (self._stand_in, *_IMMUTABLE)) for x in names)


@lru_cache(maxsize=1024)
def _written_names(code: CodeType) -> frozenset[str] | None:
    """The variables at the root of each `x += y`, `x[i] = y` and `x.fill(y)`. None means any."""
    keywords = [x for constant in code.co_consts if type(constant) is tuple for x in constant]
    if "out" in keywords or _WRITING_FUNCTIONS.intersection(code.co_names):
        return None
    loads: dict[object, list[str]] = {}
    names: set[str] = set()
    for instruction in dis.get_instructions(code):
        name, value, place = instruction.opname, instruction.argval, instruction.positions
        start = place and (place.lineno, place.col_offset)
        if any(load in name for load in _NAME_LOADS):
            loads.setdefault(start, []).extend([value] if isinstance(value, str) else value)
        is_method = name in ("LOAD_METHOD", "LOAD_ATTR") and (
            value in _WRITING_METHODS or (value.endswith("_") and not value.startswith("_"))
        )
        is_augmented = name == "BINARY_OP" and instruction.argrepr.endswith("=")
        if is_method or is_augmented or name in ("STORE_SUBSCR", "STORE_SLICE"):
            # Where two loads are one instruction, the second has the position of the first.
            names.update(loads.get(start) or [x for each in loads.values() for x in each][-2:])
    return frozenset(names)


def _copy(array: Any) -> Any:
    if hasattr(array, "clone"):
        return array.clone()
    return array.copy() if hasattr(array, "copy") else array


def _fingerprint(array: Any) -> object:
    """PyTorch counts writes. Of a NumPy array it is a sample, and of a CuPy array nothing."""
    if isinstance(array, np.ndarray):
        step = array.size // _MOST_SAMPLES
        return (array.flat[:: step | 1] if step else array).tobytes()
    if isinstance(array, list):
        return repr(array)
    try:
        return array._version
    except (AttributeError, RuntimeError):  # an inference tensor has no counter
        return None


def _changed(array: Any) -> ArgumentTypeError:
    return ArgumentTypeError(
        f"the function changes a {type(array).__name__} of shape {tuple(np.shape(array))} after it "
        "has used it; make a new array, as in c = c * 2"
    )
