"""Prints the `main` that runs the original and the replacement on random data."""

import math
from collections.abc import Callable, Iterator, Sequence

from blasify.lift import ir
from blasify.lift.frontends.cuda.standalone import SPACE
from blasify.lift.launch.shape import Launch
from blasify.lift.printers.cuda.interface import Declared, Interface, includes_for
from blasify.lift.printers.cuda.subject import Box, Sample, Subject
from blasify.lift.printers.cuda.syntax import c_type, dim3, filled, indented, literal, support_part
from blasify.lift.symbolic.sizes import Size
from blasify.problems import dtypes
from blasify.problems.dtypes import DType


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
    def __init__(self, subject: Subject, interface: Interface, sample: Sample) -> None:
        assert subject.original is not None
        self._subject, self._interface = subject, interface
        self._parameters, self._original = subject.kernel.parameters, subject.original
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

    def lines(self, last: Sequence[str]) -> list[str]:
        sample, launch, buffers = self._sample, self._launch, []
        for group in self._groups:
            dtype, exponent = sample.contents[group]
            nbytes = max(x.start + x.nbytes for x in launch.buffers.values() if x.group == group)
            buffers.append(
                f"{{{_string(self._parameters[group].name)}, {_type(dtype)}, {nbytes}, {exponent}}}"
            )
        title = self._subject.title(launch) or f"grid {launch.grid}"
        flags = sample.has_zeros, sample.has_fft, self._original.is_on_host
        arguments = [*map(self._argument, self._interface.declared), "stream", *last]
        function = self._subject.name + "_grid" * bool(last)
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
    subject: Subject,
    interface: Interface,
    serves: Callable[[Launch], bool],
    conditions: Sequence[Size] = (),
    launch_of: Callable[[Launch], Sequence[str]] = lambda _: (),
) -> list[str]:
    """`launch_of` gives the last arguments of the function that takes a grid, if it is needed."""
    if (original := subject.original) is None:
        return ['#error "The original is not C++, so this file has no test."']
    samples, space = subject.sampler(serves, conditions), subject.space
    trials = [x for y in samples for x in _Trial(subject, interface, y).lines(launch_of(y.launch))]
    main = [f"using namespace {space}::test;", "return run_all({", *indented(trials), "});"]
    if len(samples) == 1:
        main.insert(
            1, 'std::puts("No other size that it serves was found, so it is tested at one.");'
        )
    includes, harness = support_part("test")
    return [
        *sorted({*includes, *original.includes, *includes_for(trials)}),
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
    ]
