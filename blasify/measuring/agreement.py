"""`compare`: do two functions give the same answer?"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from blasify import arrays
from blasify.errors import ArgumentError
from blasify.measuring import tolerance
from blasify.problems import dtypes


class Finding(NamedTuple):
    agrees: bool
    text: str
    max_error: float = 0.0
    worst_index: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Comparison:
    """What `compare` returns. It is truthy when the two functions agree, and prints why."""

    _findings: tuple[Finding, ...]

    def __bool__(self) -> bool:
        return all(finding.agrees for finding in self._findings)

    @property
    def _worst(self) -> Finding:
        return max(self._findings, key=lambda finding: (not finding.agrees, finding.max_error))

    @property
    def max_error(self) -> float:
        """The largest absolute difference; infinite for a NaN, shape or dtype that differs."""
        return max(finding.max_error for finding in self._findings)

    @property
    def worst_index(self) -> tuple[int, ...] | None:
        """The element that is furthest beyond its tolerance, or nearest to it."""
        return self._worst.worst_index

    def __str__(self) -> str:
        return "\n".join(
            ["agree" if self else "DISAGREE", *(f"  {f.text}" for f in self._findings)]
        )

    __repr__ = __str__


def compare_arrays(
    name: str,
    actual: NDArray[Any],
    expected: NDArray[Any],
    rtol: float | None = None,
    atol: float | None = None,
) -> Finding:
    if actual.shape != expected.shape:
        return Finding(False, f"{name}: shape {actual.shape}, expected {expected.shape}", np.inf)
    kinds = [dtypes.kind(array.dtype).replace("u", "i") for array in (actual, expected)]
    if kinds[0] != kinds[1] or kinds[0] not in "bifc":
        return Finding(False, f"{name}: dtype {actual.dtype}, expected {expected.dtype}", np.inf)
    if not actual.size:
        return Finding(True, f"{name}: both are empty")
    errors, sizes = _errors(actual.ravel(), expected.ravel())
    coarser = min((actual.dtype, expected.dtype), key=lambda d: (d.itemsize, d != dtypes.BFLOAT16))
    if rtol is None and atol is None:
        policy = tolerance.default(coarser.newbyteorder("="), sizes, errors)
    else:
        policy = tolerance.Tolerance(rtol or 0.0, atol or 0.0)
    allowed = policy.atol + policy.rtol * sizes
    wrong = int(np.count_nonzero(errors > allowed))
    with np.errstate(all="ignore"):
        scores = np.where(errors > 0, errors / allowed, 0) if allowed.any() else errors
    worst = int(np.argmax(scores))
    index = tuple(int(i) for i in np.unravel_index(worst, actual.shape))
    if not errors[worst]:
        return Finding(True, f"{name}: all {actual.size:,} elements are equal", 0.0, index)
    verdict = (
        f"{wrong:,} of {actual.size:,} elements differ"
        if wrong
        else f"all {actual.size:,} elements are close"
    )
    text = (
        f"{name}: {verdict}; the worst is {list(index)}: {actual[index]!s}, expected "
        f"{expected[index]!s} (error {errors[worst]:.3g}, allowed {allowed[worst]:.3g})"
    )
    return Finding(not wrong, text, float(errors.max()), index)


def _errors(actual: NDArray[Any], expected: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Absolute errors and expected sizes. NaN matches NaN, and an infinity only itself."""
    if dtypes.kind(actual.dtype) in "biu":
        errors, unequal = np.zeros(actual.shape), actual != expected
        # Python's integers: a double would lose a difference in the last bits of an int64.
        errors[unequal] = abs(actual[unequal].astype(object) - expected[unequal].astype(object))
        return errors, np.abs(expected.astype(float))
    wide = np.complex128 if actual.dtype.kind == "c" else np.float64
    with np.errstate(all="ignore"):
        actual, expected = actual.astype(wide), expected.astype(wide)
        errors, sizes = np.abs(actual - expected), np.abs(expected)
    special = ~np.isfinite(errors)
    a, e = actual[special], expected[special]
    errors[special] = np.where((a == e) | (np.isnan(a) & np.isnan(e)), 0, np.inf)
    return errors, np.where(np.isfinite(sizes), sizes, 0)


class _Outcome(NamedTuple):
    returned: dict[str, NDArray[Any]]
    written: dict[str, NDArray[Any]]


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Everything inside tuples, lists and dicts, each with the way to it."""
    if isinstance(value, dict | tuple | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, f"{path}[{key!r}]" if path else str(key))
    else:
        yield path, value


def _arrays(arguments: dict[Any, Any]) -> dict[str, Any]:
    found = {name: value for name, value in _leaves(arguments) if arrays.is_array(value)}
    return {
        name: value.raw if isinstance(value, arrays.WRAPPERS) else value
        for name, value in found.items()
    }


def _results(returned: Any) -> dict[str, NDArray[Any]]:
    """A list of numbers is one array."""
    leaves = dict(_leaves(returned))
    if isinstance(returned, list) and not any(map(arrays.is_array, leaves.values())):
        leaves = {"": returned}
    return {name: arrays.to_host(value) for name, value in leaves.items() if value is not None}


def _run(
    function: Callable[..., Any], arguments: dict[Any, Any], before: dict[str, NDArray[Any]]
) -> _Outcome:
    """Calls `function`, notes what it returned and wrote, and puts its arguments back."""
    written, given = {}, _arrays(arguments)
    try:
        positional = [value for name, value in arguments.items() if isinstance(name, int)]
        keywords = {name: value for name, value in arguments.items() if isinstance(name, str)}
        results = _results(function(*positional, **keywords))
    finally:
        for name, old in before.items():
            new = arrays.to_host(given[name])
            if new.tobytes() != old.tobytes():
                written[name] = new
        for name in written:
            kind = arrays.kind_of_type(type(given[name]))
            assert kind is not None
            kind.assign(given[name], before[name])
    return _Outcome(results, written)


def _on_host(value: Any, copies: dict[int, Any]) -> Any:
    """An array that is given twice has one copy."""
    if isinstance(value, dict):
        return {key: _on_host(item, copies) for key, item in value.items()}
    if isinstance(value, tuple | list):
        make = getattr(value, "_make", type(value))
        return make(_on_host(item, copies) for item in value)
    if isinstance(value, arrays.WRAPPERS):
        return replace(value, raw=_on_host(value.raw, copies))
    return copies.setdefault(id(value), arrays.to_host(value)) if arrays.is_array(value) else value


def compare(
    candidate: Callable[..., Any],
    expected: Callable[..., Any],
    *args: Any,
    rtol: float | None = None,
    atol: float | None = None,
    **kwargs: Any,
) -> Comparison:
    """Calls both functions on the same arguments, and compares all that they return or write.

    The arguments are left as they were. A function that refuses GPU arrays, as NumPy's do, may be
    `expected`: it is then called on host copies. Integers must be equal, and the tolerance for
    floats follows their dtype unless `rtol` or `atol` is given.
    """
    arguments: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    before = {name: arrays.to_host(array) for name, array in _arrays(arguments).items()}
    ours = _run(candidate, arguments, before)
    try:
        theirs = _run(expected, arguments, before)
    except (TypeError, AttributeError, RuntimeError):  # the last for a lazily conjugated tensor
        if all(isinstance(array, np.ndarray) for array in _arrays(arguments).values()):
            raise
        theirs = _run(expected, _on_host(arguments, {}), before)
    findings = _findings(ours, theirs, before, rtol, atol)
    if not findings:
        raise ArgumentError(
            "neither function returned anything or changed an argument, so there is nothing to "
            "compare; fill the outputs with other values first"
        )
    return Comparison(tuple(findings))


def _findings(
    ours: _Outcome,
    theirs: _Outcome,
    before: dict[str, NDArray[Any]],
    rtol: float | None,
    atol: float | None,
) -> Sequence[Finding]:
    findings = []
    counts = len(ours.returned), len(theirs.returned)
    if counts[0] == counts[1]:
        is_named = ours.returned.keys() == theirs.returned.keys()
        others = map(theirs.returned.get, ours.returned) if is_named else theirs.returned.values()
        for (name, actual), other in zip(ours.returned.items(), others, strict=True):
            title = "result" if counts[0] == 1 else f"result {name}"
            findings.append(compare_arrays(title, actual, np.asarray(other), rtol, atol))
    elif min(counts) or not (ours.written and theirs.written):
        findings.append(Finding(False, "{} results, expected {}".format(*counts), np.inf))
    for name, old in before.items():
        if name in ours.written or name in theirs.written:
            pair = ours.written.get(name, old), theirs.written.get(name, old)
            findings.append(compare_arrays(f"argument {name}", *pair, rtol, atol))
    return findings
