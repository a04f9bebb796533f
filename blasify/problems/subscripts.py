"""NumPy's einsum subscripts, resolved against the operands' shapes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from blasify.errors import ArgumentError
from blasify.problems.layout import Shape, View


class Indexing(NamedTuple):
    """A label for each axis. The axes under an ellipsis are "...-1", "...-2", from its end."""

    operands: list[list[str]]
    output: list[str]
    extents: dict[str, int]

    @property
    def labels(self) -> list[str]:
        """The output's labels, then the summed ones."""
        return self.output + [label for label in self.extents if label not in self.output]

    def spread(self, view: View, number: int) -> View:
        """Operand `number` over all labels. A repeated label walks the diagonal."""
        strides = dict.fromkeys(self.labels, 0)
        for label, stride in zip(self.operands[number], view.strides, strict=True):
            strides[label] += stride
        shape = tuple(self.extents[label] for label in strides)
        return replace(view, shape=shape, strides=tuple(strides.values()))


def parse(subscripts: str, shapes: Sequence[Shape]) -> Indexing:
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if len(terms) != len(shapes):
        raise ArgumentError(
            f"subscripts {subscripts!r} have {len(terms)} terms and there are {len(shapes)} "
            "operands; give one comma-separated term for each operand"
        )
    operands = [_operand_labels(term, number, shapes[number]) for number, term in enumerate(terms)]
    extents = _extents(operands, shapes)
    hidden = _ellipsis(sum(label.startswith("...") for label in extents))
    if not arrow:
        counts = Counter(label for labels in operands for label in labels if label not in hidden)
        once = sorted(label for label, count in counts.items() if count == 1)
        return Indexing(operands, hidden + once, extents)
    return Indexing(operands, _output_labels(output, hidden, extents), extents)


def _ellipsis(rank: int) -> list[str]:
    return [f"...{axis}" for axis in range(-rank, 0)]


def _split(term: str) -> tuple[list[str], bool, list[str]]:
    before, ellipsis, after = term.partition("...")
    for character in before + after:
        # Past the 52 letters, opt_einsum names its labels with any non-ASCII character.
        if character.isascii() and not character.isalpha():
            raise ArgumentError(
                f"{character!r} in the term {term!r} is not a label; write letters, at most one "
                "'...' in each term, and at most one '->'"
            )
    return list(before), bool(ellipsis), list(after)


def _operand_labels(term: str, number: int, shape: Shape) -> list[str]:
    before, has_ellipsis, after = _split(term)
    spare = len(shape) - len(before) - len(after)
    if spare < 0 or (spare and not has_ellipsis):
        raise ArgumentError(
            f"the term {term!r} has {len(before) + len(after)} labels and operand {number}, of "
            f"shape {shape}, has {len(shape)} axes; give one label for each axis, or use '...'"
        )
    return before + _ellipsis(spare) + after


def _extents(operands: list[list[str]], shapes: Sequence[Shape]) -> dict[str, int]:
    extents: dict[str, int] = {}
    setters: dict[str, int] = {}
    for number, (labels, shape) in enumerate(zip(operands, shapes, strict=True)):
        own: dict[str, int] = {}
        for label, extent in zip(labels, shape, strict=True):
            if own.setdefault(label, extent) != extent:
                raise ArgumentError(
                    f"label {label!r} has sizes {own[label]} and {extent} within operand "
                    f"{number}; a diagonal needs equal sizes, so slice the longer axis"
                )
            if extents.get(label, 1) == 1:
                extents[label], setters[label] = extent, number
            elif extent not in (1, extents[label]):
                what = f"axis {label[3:]} of '...'" if len(label) > 1 else f"label {label!r}"
                raise ArgumentError(
                    f"{what} has size {extents[label]} in operand {setters[label]} and size "
                    f"{extent} in operand {number}; make them equal, or one of them 1"
                )
    return extents


def _output_labels(term: str, hidden: list[str], extents: dict[str, int]) -> list[str]:
    before, has_ellipsis, after = _split(term)
    if hidden and not has_ellipsis:
        raise ArgumentError(
            f"'...' stands for {len(hidden)} axes and the output {term!r} has no '...'; "
            "add it, or give those axes labels to sum over them"
        )
    for label, count in Counter(before + after).items():
        if label not in extents:
            raise ArgumentError(f"output label {label!r} is in no operand; remove or rename it")
        if count > 1:
            raise ArgumentError(f"output label {label!r} appears {count} times; write it once")
    return before + hidden + after
