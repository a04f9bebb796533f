"""The comment at the top of a file: what it replaces, computes and needs, and how to build it."""

import re
from collections.abc import Iterator, Sequence

from blasify.lift.printers.cuda.function import Function
from blasify.lift.printers.cuda.host import Shared
from blasify.lift.printers.cuda.subject import Subject
from blasify.lift.printers.cuda.syntax import c_type, comment, dim3
from blasify.lift.symbolic.assumptions import GridAxis
from blasify.problems import dtypes

_MOST_FORMULA_LINES, _LONGEST_FORMULA = 16, 400
_ROUNDING = "the order of a sum, and where a multiply and an add round once"


def _plain(code: str) -> str:
    code = re.sub(r"std::max<long long>\(\{(.*?)\}\)", r"max(\1)", code)
    return re.sub(r"\(1LL << (\d+)\)", r"2^\1", code).replace("std::max<long long>", "max")


def opening(subject: Subject, function: Function) -> str:
    """Says which launches, and which sizes, the plain function stands for."""
    preconditions, kernel, launch = function.preconditions, subject.kernel, subject.launch
    sizes = "for any sizes that pass its tests" if preconditions.has_defaults else "at these sizes"
    if preconditions.is_one_size:
        sizes = "for one size only" + ", and refuses others" * bool(function.host.integers)
    if not kernel.is_global:
        return f"{subject.name} replaces {kernel.name}, on arrays in the GPU's memory, {sizes}."
    known = {x.source: "..." for x in preconditions.kept.covering} | preconditions.chosen
    axes = [_plain(known.get(GridAxis(axis), str(n))) for axis, n in enumerate(launch.grid)]
    while axes[1:] and axes[-1] == "1":
        axes.pop()
    grid = "grid" if set(axes) == {"..."} else f"dim3({', '.join(axes)})"
    text = f"{subject.name} replaces {kernel.name}<<<{grid}, {dim3(launch.block)}>>>"
    text += f"{', where the grid covers its guards' * ('...' in axes)}, {sizes}."
    if preconditions.options:
        text += f" The launch itself sets an extent, so for any other call {subject.name}_grid."
    return text


def needs(subject: Subject, function: Function) -> str:
    """Gives the tests that a function makes, and the lengths that it cannot test."""
    preconditions, arrays, sentences = function.preconditions, [], []
    for number, length in preconditions.lengths.items():
        dtype = function.launch.buffers[number].dtype
        unit = c_type(dtype) if dtype.name in dtypes.SUPPORTED else f"{dtype.itemsize}-byte item"
        if length != "0" and number < len(subject.kernel.parameters):
            arrays.append(f"{unit} {function.host.arrays[number]}[{length}]")
    if preconditions.tests:
        sentences.append(f"It tests that {', '.join(preconditions.tests)}.")
    if arrays:
        apart = "; what it writes overlaps no other" * ("overlaps" in function.host.shared.support)
        sentences.append(f"The arrays must hold {', '.join(arrays)}{apart}.")
    return _plain(" ".join(sentences))


def lines(subject: Subject, shared: Shared, first: str, others: Sequence[str]) -> Iterator[str]:
    """The formula follows the paragraph `first`, and the `others` follow that."""
    sizes, formula = subject.title(subject.launch), subject.formula.splitlines()
    lead = f" At {sizes}:" if sizes else " It computes:"
    hazards = dict.fromkeys(re.sub(r"^.*?line \d+: ", "", x) for x in subject.hazards)
    differences = "; ".join([_ROUNDING, *shared.notes, *hazards])
    flags = " ".join(["nvcc -std=c++17", *(subject.original.flags if subject.original else ())])
    libraries = "".join(f" -lcu{x}" for x in ("blas", "fft") if x in shared.support)
    paragraphs = [
        subject.verdict,
        first + lead * bool(formula),
        *(f"  {line[:_LONGEST_FORMULA]}" for line in formula[:_MOST_FORMULA_LINES]),
        "  and so on" * bool(formula[_MOST_FORMULA_LINES:]),
        *others,
        *shared.hints,
        "It returns 0 or an error, which comes before any write unless it is CUDA_ERROR. "
        f"What may differ: {differences}.",
        f"Build: {flags} -c {subject.name}.cu" + f", and link with{libraries}" * bool(libraries),
        f"Test:  {flags} -DBLASIFY_TEST {subject.name}.cu{libraries} && ./a.out"
        * bool(subject.original),
    ]
    for text in filter(None, paragraphs):
        yield from comment(text, " " * 8 * text.startswith(" "))
