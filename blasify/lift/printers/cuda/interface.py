"""The parameters of the `extern "C"` function, and the IR's flat ones in terms of them.

k(float4 *y, Span s)    ->    k_blasify(float4* y, blasify_k::Span s, ...),  with y, s.at, s.count

A type of the user's own is not in the file, so one with the same layout stands in for it.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from blasify.errors import CannotRewrite
from blasify.lift import ir
from blasify.lift.frontends.cuda.standalone import Standalone
from blasify.lift.launch.structs import structs_in
from blasify.lift.printers.cuda.syntax import Names, c_type, filled
from blasify.lift.symbolic.assumptions import Integer, Source
from blasify.problems.layout import round_up

_SCALAR = (
    r"(?:(?:un)?signed|char|short|int|long|float|double|bool|void|size_t|u?int(?:8|16|32|64)_t)"
)
# The vectors of four 64-bit numbers are deprecated.
_VECTOR = (
    r"(?:u?(?:char|short|int)|float)[1-4]|(?:u?long(?:long)?|double)[1-3]|cu(?:Float|Double)?Complex"
    r"|(?:__)?half2?|__nv_bfloat162?"
)
_QUALIFIER = re.compile(r"\b(?:const|volatile|__restrict(?:__)?|restrict)\b")


class Member(NamedTuple):
    """A scalar of a parameter: field `place` of the flat parameter `number`."""

    number: int
    place: int
    type: str
    nbytes: int
    offset_bytes: int
    name: str


class Declared(NamedTuple):
    number: int  # of its flat parameter
    type: str
    name: str
    members: tuple[Member, ...] | None = None  # if it is a struct


def _toolkit_type(spelling: str) -> str | None:
    """Gives it without qualifiers, if a file that includes only the toolkit can name it."""
    plain = " ".join(_QUALIFIER.sub("", spelling).replace("cufft", "cu").split())
    return plain if re.fullmatch(rf"(?:{_SCALAR} ?)+|{_VECTOR}", plain) else None


def _pointer_type(parameter: ir.Parameter) -> str:
    target = re.split(r"[*&\[(]", parameter.declared)[0]
    scalar, const = parameter.points_at, "const " * bool(re.search(r"\bconst\b", target))
    is_simple = len(re.findall(r"[*&\[]", parameter.declared)) == 1
    if (name := _toolkit_type(target) if is_simple else None) is None:
        is_scalar = scalar is not None and (
            scalar.itemsize == parameter.pointee_bytes or parameter.layout
        )
        name = c_type(scalar) if scalar is not None and is_scalar else "void"
    return f"{const}{name}*"


def _scalar_type(parameter: ir.Parameter, place: int = 0) -> str:
    return (
        _pointer_type(parameter)
        if parameter.is_pointer
        else c_type(parameter.fields[place].variable.dtype)
    )


class Interface:
    """`original` is None for a kernel that is not C++."""

    def __init__(
        self, space: str, parameters: Sequence[ir.Parameter], original: Standalone | None
    ) -> None:
        self._space, self._parameters, self._original = space, parameters, original
        self.names, self._types = Names(), Names()
        self.declared: list[Declared] = []
        self.values: dict[int | Source, tuple[str, str]] = {}  # the text and type of each input
        self.definitions: list[str] = []  # of the structs
        self.prologue: list[str] = []
        self.notes: list[str] = []
        self.fetches = False
        self._holders = structs_in(parameters)
        for number, parameter in enumerate(parameters):
            if parameter.is_passed or isinstance(parameter.origin, ir.Result):
                self._declare(number, parameter)
        for number, parameter in enumerate(parameters):
            if isinstance(origin := parameter.origin, ir.Pointee):
                self._fetch(number, parameter, origin)

    def _add(self, number: int, place: int, text: str, type: str) -> None:
        self.values[number if self._parameters[number].is_pointer else Integer(number, place)] = (
            text,
            type,
        )

    def _declare(self, number: int, parameter: ir.Parameter) -> None:
        name, fields = self.names.fresh(parameter.name), parameter.fields
        if isinstance(parameter.origin, ir.Global | ir.Result):
            meaning = (
                "gets the number that the function returns"
                if isinstance(parameter.origin, ir.Result)
                else f"stands for the variable {parameter.origin.name}"
            )
            self.notes.append(
                f"The further parameter {name} {meaning}"
                + ", in the GPU's memory." * parameter.is_pointer
                + "." * (not parameter.is_pointer)
            )
        if parameter.layout and self._original:
            return self._accessor(number, parameter, name)
        if number in self._holders:
            members = [
                Member(n, 0, _scalar_type(p), p.nbytes, p.origin.offset_bytes, p.name)
                for n, p in self._holders[number].members.items()
                if isinstance(p.origin, ir.Member)
            ]
            return self._struct(number, name, members, parameter.pointee_bytes)
        is_number = (
            len(fields) == 1
            and "." not in fields[0].variable.name
            and parameter.nbytes == fields[0].variable.dtype.itemsize
        )
        if not parameter.is_pointer and not is_number:
            members = [
                Member(
                    number,
                    n,
                    _scalar_type(parameter, n),
                    x.variable.dtype.itemsize,
                    x.offset_bytes,
                    x.variable.name,
                )
                for n, x in enumerate(fields)
            ]
            return self._struct(number, name, members, parameter.nbytes)
        type = _scalar_type(parameter)
        if (
            not parameter.is_pointer
            and re.fullmatch(rf"(?:{_SCALAR} ?)+", own := _toolkit_type(parameter.declared) or "")
            and self._original
        ):
            type = own
        self.declared.append(Declared(number, type, name))
        self._add(number, 0, name, type)
        if parameter.layout:
            self._extents(number, parameter, name)
        return None

    def _derived(self, owner: int) -> Iterator[tuple[int, ir.Extent]]:
        for number, parameter in enumerate(self._parameters):
            if isinstance(origin := parameter.origin, ir.Extent) and origin.parameter == owner:
                yield number, origin

    def _extents(self, owner: int, parameter: ir.Parameter, name: str) -> None:
        """An array of Numba's is a pointer, and then its extents."""
        assert parameter.layout is not None
        for number, _ in self._derived(owner):
            self.declared.append(
                Declared(
                    number, "long long", own := self.names.fresh(self._parameters[number].name)
                )
            )
            self._add(number, 0, own, "long long")
        order = {"C": "in C order", "F": "in Fortran order"}.get(
            parameter.layout.order, "strided, in elements, from its lowest address"
        )
        self.notes += [f"{name} is {order}."] * (
            parameter.layout.ndim > 1 or parameter.layout.order == "A"
        )

    def _accessor(self, owner: int, parameter: ir.Parameter, name: str) -> None:
        assert self._original is not None and parameter.layout is not None
        index, (ndim, order) = self._original.index_dtypes[owner], parameter.layout
        type, pointer = self._types.fresh(f"Accessor{ndim}"), _scalar_type(parameter)
        self.definitions.append(
            f"struct {type} {{ {pointer} data; {c_type(index)} sizes[{ndim}], strides[{ndim}]; }};"
        )
        self.declared.append(Declared(owner, f"{self._space}::{type}", name))
        self._add(owner, 0, f"{name}.data", pointer)
        for number, (_, kind, axis) in self._derived(owner):
            self._add(
                number,
                0,
                {"shape": f"{name}.sizes[{axis}]", "stride": f"{name}.strides[{axis}]"}.get(
                    kind, "0"
                ),
                "long long",
            )
        tests = []
        for axis in range(ndim * (order != "A")):
            faster = range(axis + 1, ndim) if order == "C" else range(axis)
            stride = " * ".join(["1LL", *(f"{name}.sizes[{x}]" for x in faster)])
            tests.append(f"({name}.sizes[{axis}] > 1 && {name}.strides[{axis}] != {stride})")
        if tests:
            self.prologue += [
                *filled("if (", tests, ")", " ||"),
                f"  return {self._space}::BLASIFY_PRECONDITION;",
            ]
            self.notes.append(
                f"{name} must be contiguous, in {'C' if order == 'C' else 'Fortran'} order."
            )
        self.notes.append(
            f"{type} has the layout of the accessor, so declare the function with that."
        )

    def _struct(self, number: int, name: str, members: Sequence[Member], nbytes: int) -> None:
        spelling = self._parameters[number].declared
        own = Names()
        members = [x._replace(name=own.fresh(x.name.partition(".")[2] or "value")) for x in members]
        type = _toolkit_type(spelling) if self._original else None
        if type is None or [x.name for x in members] != list("xyzw"[: len(members)]):
            type = self._stand_in(number, members, nbytes)
        self.declared.append(Declared(number, type, name, tuple(members)))
        for member in members:
            self._add(member.number, member.place, f"{name}.{member.name}", member.type)

    def _stand_in(self, number: int, members: Sequence[Member], nbytes: int) -> str:
        """Only alignment pads it, since a further member would change how it is passed."""
        parameter, end, parts = self._parameters[number], 0, []
        natural = max((x.nbytes for x in members), default=1)
        alignment = self._original.alignments[number] if self._original else natural
        for member in members:
            fits = (
                x
                for x in (1, 2, 4, 8, 16, 32, 64)
                if x >= member.nbytes and round_up(end, x) == member.offset_bytes
            )
            own = next(fits, None) or _no_layout(parameter)
            parts.append(
                f"{f'alignas({own}) ' * (own > member.nbytes)}{member.type} {member.name};"
            )
            end, natural = member.offset_bytes + member.nbytes, max(natural, own)
        if alignment < natural or round_up(max(end, 1), alignment) != nbytes:
            _no_layout(parameter)
        words = re.findall(r"\w+", _QUALIFIER.sub("", parameter.declared.partition("<")[0]))
        type = self._types.fresh(f"{(words or ['Struct'])[-1]}_layout")
        head = f"struct {f'alignas({alignment}) ' * (alignment > natural)}{type} {{ "
        self.definitions += filled(head, parts, " };", "")
        self.notes += [
            f"{type} stands in for {parameter.declared}, so declare the function with that."
        ] * bool(self._original)
        return f"{self._space}::{type}"

    def _fetch(self, number: int, parameter: ir.Parameter, origin: ir.Pointee) -> None:
        name, type = self.names.fresh(parameter.name), _scalar_type(parameter)
        array = self.values[origin.parameter][0]
        self.prologue += [
            f"{type} {name} = 0;",
            f"if ({self._space}::fetch({name}, {array}, {origin.offset_bytes}, stream))",
            f"  return {self._space}::BLASIFY_CUDA_ERROR;",
        ]
        self._add(number, 0, name, type)
        self.notes += ["It reads sizes from the GPU's memory, and so waits for the stream."] * (
            not self.fetches
        )
        self.fetches = True


def _no_layout(parameter: ir.Parameter) -> int:
    raise CannotRewrite(
        f"`{parameter.name}` is a {parameter.declared}, which is packed or has unnamed bytes, so "
        "no plain struct is passed as it is; pass its fields as parameters, or print it as Python"
    )


def includes_for(lines: Sequence[str]) -> list[str]:
    """Gives the headers of the toolkit's types, and of C's, that some code names."""
    patterns = {
        "algorithm": r"std::max", "climits": r"\bINT_MAX\b", "cmath": r"\b(?:NAN|INFINITY)\b",
        "cstdint": r"\bu?int\d+_t\b", "cuComplex.h": r"\bcu\w*Complex\b",
        "cuda_bf16.h": r"\b__nv_bfloat16", "cuda_fp16.h": r"\b(?:__)?half2?\b",
    }  # fmt: skip
    code = re.sub(r"//.*", "", "\n".join(lines))
    return [f"#include <{name}>" for name, pattern in patterns.items() if re.search(pattern, code)]
