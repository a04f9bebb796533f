"""Prints the `main` that runs the original and the replacement on random data."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from blasify.lift import ir
from blasify.lift.frontends.cuda.standalone import SPACE, Standalone
from blasify.lift.launch.shape import Launch
from blasify.lift.printers.cuda.interface import Declared, Interface
from blasify.lift.printers.cuda.syntax import c_type, filled, indented, literal, support_part
from blasify.problems import dtypes
from blasify.problems.dtypes import DType


class Box(NamedTuple):
    """Elements of a group of buffers. `value` is their content, or the error that they may have."""

    group: int
    dtype: DType
    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    value: float


class Sample(NamedTuple):
    """A launch to test at, and how to draw and judge its data."""

    launch: Launch
    numbers: Mapping[tuple[int, int], Any]  # for each field of each parameter that is no pointer
    contents: Mapping[int, tuple[DType, int]]  # each group's type, and the exponent of its scale
    fixed: Sequence[Box]
    results: Sequence[Box]
    has_zeros: bool
    has_fft: bool


def title_of(parameters: Sequence[ir.Parameter], launch: Launch) -> str:
    """Gives the integers that the work depends on, as in "m = 3, n = 5"."""
    return ", ".join(
        f"{field.variable.name} = {value}"
        for parameter, given in zip(parameters, launch.arguments, strict=False)
        if type(given) is tuple
        for field, value in zip(parameter.fields, given, strict=True)
        if value is not None
    )


def dim3(sizes: Sequence[int]) -> str:
    rank = max((axis + 1 for axis, n in enumerate(sizes) if n != 1), default=1)
    return f"dim3({', '.join(map(str, sizes[:rank]))})"


def _string(text: str) -> str:
    return (
        '"'
        + "".join(x if x.isascii() and (x.isalnum() or x in " _,=.[]()-") else "_" for x in text)
        + '"'
    )


def _braced(numbers: Sequence[int]) -> str:
    return f"{{{', '.join(map(str, numbers))}}}"


def _type(dtype: DType) -> str:
    return f"type_of<{c_type(dtype)}>()"


class _Trial:
    def __init__(
        self,
        parameters: Sequence[ir.Parameter],
        interface: Interface,
        original: Standalone,
        sample: Sample,
    ) -> None:
        self._parameters, self._interface, self._original = parameters, interface, original
        self._sample, self._launch = sample, sample.launch
        self._groups = sorted(sample.contents)

    def _scalar(self, number: int, place: int, type: str) -> str:
        parameter = self._parameters[number]
        if not parameter.is_pointer:
            dtype = parameter.fields[place].variable.dtype
            value = self._sample.numbers[number, place]
            text = literal(int(value) if dtype.kind in "iub" else float(value), dtype)
            if dtypes.kind(dtype) == "f":
                return f"({type})rounded({text})"
            return text if type == c_type(dtype) else f"({type}){text}"
        if (buffer := self._launch.buffers.get(number)) is None:
            return f"({type})nullptr"
        start = f"at[{self._groups.index(buffer.group)}]"
        return f"({type})({start} + {buffer.start})" if buffer.start else f"({type}){start}"

    def _argument(self, declared: Declared) -> str:
        number, layout = declared.number, self._parameters[declared.number].layout
        if declared.members is not None:
            return f"{declared.type}{{{', '.join(self._scalar(*x[:3]) for x in declared.members)}}}"
        if layout is None:
            return self._scalar(number, 0, declared.type)
        known = {
            p.origin[1:]: int(self._sample.numbers[n, 0])
            for n, p in enumerate(self._parameters)
            if isinstance(p.origin, ir.Extent) and p.origin.parameter == number
        }
        shape = [known["shape", axis] for axis in range(layout.ndim)]
        strides = [
            known.get(
                ("stride", n), math.prod(shape[n + 1 :] if layout.order == "C" else shape[:n])
            )
            for n in range(layout.ndim)
        ]
        lists = map(_braced, (shape, strides))
        pointer = self._scalar(number, 0, self._interface.values[number][1])
        return f"{declared.type}{{{pointer}, {', '.join(lists)}}}"

    def _original_call(self) -> Iterator[str]:
        original, launch, passed, after = self._original, self._launch, list[str](), list[str]()
        result = None
        for count, declared in enumerate(self._interface.declared):
            parameter, text = self._parameters[declared.number], self._argument(declared)
            is_number = not parameter.is_pointer and declared.members is None
            if is_number and (parameter.origin or count in original.references):
                text = (
                    f"uploaded<__COUNTER__>({text}, stream)"
                    if not original.is_on_host
                    else f"new {declared.type}({text})"
                )
            if isinstance(origin := parameter.origin, ir.Global):
                buffer = launch.buffers.get(declared.number)
                nbytes = min(buffer.nbytes, origin.nbytes) if buffer else origin.nbytes * is_number
                copy = f"exchange({SPACE}::{origin.name}, (void*){text}, {nbytes}, {{}}, stream);"
                yield copy.replace("{}", "true")
                after += [copy.replace("{}", "false")] * (buffer is not None)
            elif isinstance(origin, ir.Result) and original.is_on_host:
                result = text
            else:
                passed.append(text)
        if original.is_on_host:
            head = f"{f'*{result} = ' if result else ''}call_original("
            yield from [*filled(head, [f"{SPACE}::blasify_entry", *passed], ");"), "return 0;"]
            return
        shape = [dim3(launch.grid), dim3(launch.block), str(launch.shared_bytes), "stream"]
        head = "const int error = " if after else "return "
        yield from filled(
            f"{head}launch_original(", [f"{SPACE}::blasify_entry", *shape, *passed], ");"
        )
        yield from [*after, "return error;"] if after else ()

    def _boxes(self, boxes: Sequence[Box]) -> list[str]:
        texts = [
            f"{{{self._groups.index(x.group)}, {_type(x.dtype)}, {x.start}, "
            f"{_braced(x.shape)}, {_braced(x.strides)}, {x.value:.{17 if x.value > 1 else 3}g}}}"
            for x in boxes
        ]
        return filled("{", texts, "},")

    def lines(self, function: str, last: Sequence[str]) -> list[str]:
        sample, launch, buffers = self._sample, self._launch, []
        for group in self._groups:
            dtype, exponent = sample.contents[group]
            nbytes = max(x.start + x.nbytes for x in launch.buffers.values() if x.group == group)
            buffers.append(
                f"{{{_string(self._parameters[group].name)}, {_type(dtype)}, {nbytes}, {exponent}}}"
            )
        title = title_of(self._parameters, launch) or f"grid {launch.grid}"
        flags = sample.has_zeros, sample.has_fft, self._original.is_on_host
        arguments = [*map(self._argument, self._interface.declared), "stream", *last]
        head = "[]([[maybe_unused]] char** at, [[maybe_unused]] cudaStream_t stream) {"
        parts = [
            f"{_string(title)},",
            *filled("{", buffers, "},"),
            *self._boxes(sample.fixed),
            *self._boxes(sample.results),
            f"{', '.join(map(str, flags)).lower()},",
            head, *indented(self._original_call()), "},",
            head, *indented(filled(f"return {function}(", arguments, ");")), "}",
        ]  # fmt: skip
        return ["{", *indented(parts), "},"]


def lines(
    name: str,
    space: str,
    parameters: Sequence[ir.Parameter],
    interface: Interface,
    original: Standalone | None,
    samples: Sequence[Sample],
    with_launch: Sequence[Sequence[str]],
) -> list[str]:
    """A sample with arguments in `with_launch` goes to the function that takes a launch."""
    if original is None:
        return [
            "#ifdef BLASIFY_TEST",
            '#error "The original is not C++, so this file has no test."',
            "#endif",
        ]
    includes, harness = support_part("test")
    trials = [
        line
        for sample, last in zip(samples, with_launch, strict=True)
        for line in _Trial(parameters, interface, original, sample).lines(
            name + "_grid" * bool(last), last
        )
    ]
    alone = ['std::puts("No other size that it serves was found, so it is tested at one.");'] * (
        len(samples) == 1
    )
    main = [f"using namespace {space}::test;", *alone, "return run_all({", *indented(trials), "});"]
    return [
        "#ifdef BLASIFY_TEST",
        *sorted({*includes, *original.includes}),
        f"namespace {space} {{",
        *harness,
        f"}}  // namespace {space}",
        "",
        "// The original, with what it uses.",
        *original.lines,
        "",
        "int main() {",
        *indented(main),
        "}",
        "#endif  // BLASIFY_TEST",
    ]
