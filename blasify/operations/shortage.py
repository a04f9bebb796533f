"""What a call does when memory runs out: it drops caches, then tries leaner plans."""

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from blasify import backends
from blasify.errors import ArgumentError, OutOfMemoryError
from blasify.operations import windows
from blasify.operations.aliasing import outs_of

if TYPE_CHECKING:
    from blasify.operations.call import Call, Solution

Result = TypeVar("Result")


def _make_room(call: "Call") -> None:
    if call.device.capture(call.stream()) is None:  # freeing memory would break a capture
        windows.clear()
        call.device.clear_caches()
        call.kind.release_unused(call.device_index)


def retried(call: "Call", attempt: Callable[[], Result]) -> Result:
    """For the libraries' own allocations, which cannot use what an array library has cached."""
    _make_room(call)
    try:
        return attempt()
    except OutOfMemoryError as error:
        raise call.kind.shortage(str(error)) from error


def _allocated(call: "Call", allocate: Callable[[], tuple[Any, int]]) -> tuple[Any, int] | None:
    try:
        return allocate()
    except call.kind.allocation_errors:
        return None


def result(call: "Call", allocate: Callable[[], tuple[Any, int]]) -> tuple[Any, int]:
    _make_room(call)
    if (allocated := _allocated(call, allocate)) is None:
        nbytes = sum(out.nbytes for out in outs_of(call.problem))
        raise _error(call, f"{nbytes:,} bytes for its result")
    return allocated


def workspace(call: "Call", solution: "Solution", values: list[Any]) -> tuple["Solution", Any, int]:
    """The quickest solution whose workspace there is room for, that workspace and its address."""
    _make_room(call)
    wanted = solution.executable.workspace_bytes
    while True:
        nbytes, allocate = solution.executable.workspace_bytes, solution.allocate_workspace
        allocated = (None, 0) if allocate is None else _allocated(call, allocate)
        if allocated is not None:
            break
        try:
            solution = call.leaner(solution, values, nbytes // 2)
        except ArgumentError:
            try:
                solution = call.leaner(solution, values, nbytes - 1)
            except ArgumentError:
                raise _error(
                    call,
                    f"{nbytes:,} bytes of workspace with its leanest plan, beside "
                    f"{call.problem.out.nbytes:,} for its result",
                ) from None
    if nbytes < wanted:
        warnings.warn(
            f"{call.title} found no room for {wanted:,} bytes of workspace, and ran a slower plan "
            f"that takes {nbytes:,}; plan it with workspace_limit to start from that",
            RuntimeWarning,
            stacklevel=2,
        )
    return solution, allocated[0], allocated[1]


def _error(call: "Call", need: str) -> OutOfMemoryError:
    return call.kind.shortage(
        f"{backends.device_name(call.device_index)} is out of memory: {call.title} needs {need}; "
        "free other arrays, or split these"
    )
