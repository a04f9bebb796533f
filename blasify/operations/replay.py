"""The shortest path: a plan of one kernel, called again on memory that it has seen before."""

from collections.abc import Callable, Sequence
from typing import Any

from blasify import arrays
from blasify.arrays.kind import Spec
from blasify.cache import Cache
from blasify.operations.call import Call
from blasify.problems.layout import VECTOR_BYTES

_MOST_LAUNCHES = 64


def shortened(
    general: Callable[..., Any], call: Call, operands: Sequence[Any], out: Any
) -> Callable[..., Any]:
    """A function like `general`, which it falls back on for all but arrays like these."""
    examples, kind = [*operands, out], call.kind
    if any(arrays.kind_of_type(type(example)) is not kind for example in examples):
        return general
    guard = kind.guard(examples)
    if guard is None or call.solution.executable.freeze is None:
        return general
    (is_alike, address_of, mode), count = guard, len(operands)
    residues = [spec.residue for spec in map(arrays.spec_of, examples) if isinstance(spec, Spec)]
    stream, written = call.stream, kind.written
    launches = Cache[tuple[int, ...], Callable[[], int]](_MOST_LAUNCHES)

    def prepare(key: tuple[int, ...]) -> Callable[[], int] | None:
        addresses = list(key[:-1])
        if [address % VECTOR_BYTES for address in addresses] != residues:
            return None
        executable = call.solution_for(addresses).executable
        if executable.freeze is None or executable.workspace_bytes:
            return None
        return launches.add(key, executable.freeze([*addresses, 0], key[-1]))

    def replay(*args: Any, out: Any = None) -> Any:
        if len(args) == count and is_alike(*args, out) and mode() < 0:
            key: tuple[int, ...]
            if count == 1:
                key = (address_of(args[0]), address_of(out), stream())
            else:
                key = (*map(address_of, args), address_of(out), stream())
            launch = launches.get(key) or prepare(key)
            # The driver refuses the launch if another device is current.
            if launch is not None and not launch():
                written(out)
                return out
        return general(*args, out=out)

    return replay
