"""The kernels of the IR that one CUDA kernel stands for, and which of them suits some arguments."""

import operator
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from blasify import backends
from blasify.cache import Cache
from blasify.errors import ArgumentError, ArgumentTypeError, CannotRewrite, CaptureError, Malformed
from blasify.lift import ir
from blasify.lift.advice import libraries
from blasify.lift.check.original import CudaOriginal
from blasify.lift.check.passing import Passing
from blasify.lift.frontends import cuda, pointees
from blasify.lift.frontends.cuda import compilers
from blasify.lift.launch import addresses, arguments, buffers, derived, lent, structs
from blasify.lift.lowered import ANALYSING, MOST_LAUNCHES, Lowered
from blasify.lift.plain_function import PlainFunction

# By a dtype's name, and from its first use by the dtype too.
_TYPE_NAMES: dict[Any, str] = {
    "float16": "at::Half",
    "bfloat16": "at::BFloat16",
    "float32": "float",
    "float64": "double",
    "bool": "bool",
    "uint8": "unsigned char",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "int64_t",
}


class _Choice(NamedTuple):
    orders: tuple[Any, ...]  # of the accessors' arrays
    numbers: tuple[int, ...] = ()  # the references and variables that were given as numbers
    fetches: bool = True  # whether sizes that it reads through pointers are fetched
    refusal: str = ""  # why only the original can run
    has_symbols: bool = True  # whether the variables outside the kernel were given


class _Shaped(NamedTuple):
    """What the shapes of some arguments settle."""

    choice: _Choice
    lowered: Lowered
    extents: list[int] | None  # None if an array has to be turned round as well
    structs: dict[int, structs.Struct]


class Variants:
    """`meaning` says all that the kernel's meaning depends on, besides what is found here."""

    def __init__(self, given: cuda.Given, name: str, fallback: bool, meaning: Any) -> None:
        self._given, self._name, self._fallback = given, name, fallback
        source: cuda.Source | None = None
        with ANALYSING:
            try:
                source = given.parse(name)
                self._kernel: ir.Kernel | CannotRewrite = source.lower()
            except CannotRewrite as error:
                libraries.advise(error, given.words_of(name))
                if not fallback:
                    raise
                self._kernel = error
        self._source, is_lowered = source, isinstance(self._kernel, ir.Kernel)
        self._original = CudaOriginal(given, name, source, not is_lowered)
        if isinstance(self._kernel, Malformed) and not _compiles(self._original):
            raise self._kernel
        self.capability = source.compiler.capability if source else None
        notes = source.notes if source else []
        self._meaning = given.digest, *meaning, name, given.options.words, notes, self.capability
        self._meaning += tuple(x.name for x in source.symbols) if source else ()
        self.headers = list(given.files.texts)
        self.passed = [p for p in source.parameters if p.is_passed] if source else []
        self._accessors = [n for n, p in enumerate(self.passed) if p.layout]
        either: list[Any] = [*source.declared, *source.symbols] if source else []
        self._may_be_numbers = [n for n, x in enumerate(either) if x.may_be_number]
        self._reads_strides = bool(source and re.search(r"\bstride\s*\(", source.used_code))
        self._made: dict[_Choice, Lowered] = {}
        self._shaped = Cache[Any, _Shaped](MOST_LAUNCHES)
        self.first = self._get(_Choice(("C",) * len(self._accessors)))
        # Whether `first` serves every launch, with the arguments as they are.
        self.is_plain = not self._may_be_numbers and not any(
            p.origin for p in self.first.parameters
        )
        # Whether the sizes that it reads through pointers may yet prove to be only data.
        self.may_skip_fetch = self.first.result is None and any(
            isinstance(p.origin, ir.Pointee) for p in self.first.parameters
        )

    def with_numbers(self) -> Lowered:
        """Gives the kernel for C-ordered arrays, and for a number wherever one may stand."""
        return self._get(_Choice(("C",) * len(self._accessors), tuple(self._may_be_numbers)))

    def _get(self, choice: _Choice) -> Lowered:
        if choice not in self._made:
            with ANALYSING:
                self._made.setdefault(choice, self._make(choice))
        return self._made[choice]

    def _make(self, choice: _Choice) -> Lowered:
        source, kernel, original = self._source, self._kernel, self._original
        name, meaning = self._name, repr((self._meaning, *choice))
        if source is None:
            return Lowered(name, kernel, None, original, meaning, [], self._fallback)
        orders = dict(zip(self._accessors, choice.orders, strict=True))
        stored: set[int] = set()
        try:
            if choice.refusal:
                kernel = CannotRewrite(choice.refusal)
            elif isinstance(kernel, ir.Kernel):
                kernel = source.lower(orders) if set(choice.orders) - {"C"} else kernel
                kernel = pointees.with_numbers(kernel, choice.numbers)
                if choice.fetches and (sized := pointees.with_sizes(kernel)) is not kernel:
                    kernel, stored = sized, pointees.written(sized)
        except CannotRewrite as error:
            if not self._fallback:
                raise
            kernel = error
        if isinstance(kernel, ir.Kernel):
            parameters: Sequence[ir.Parameter] = kernel.parameters
        else:
            declared = source.signature(orders, choice.has_symbols).parameters
            parameters = pointees.as_numbers(declared, choice.numbers)
        if not choice.has_symbols:
            original = self._keeping_its_variables()
        original = original.taking(Passing(parameters, source.declared, stored))
        return (Lowered if source.is_global else PlainFunction)(
            name,
            kernel,
            parameters,
            original,
            meaning,
            source.notes,
            self._fallback,
            source.is_global,
        )

    def _keeping_its_variables(self) -> CudaOriginal:
        if not hasattr(self, "_stateful"):
            self._stateful = CudaOriginal(self._given, self._name, self._source, True, fills=False)
        return self._stateful

    def specialise(self, args: Any, fetches: bool = True) -> tuple[Lowered, Any]:
        if self.is_plain:
            return self.first, args
        refusal = ""
        if type(args) not in (tuple, list) or len(args) != len(self.passed):
            refusal = self._without_symbols(args)
        flat, key = list(args), list[Any]([refusal])
        for number in self._accessors:
            flat[number] = x = _with_shape(self.passed[number], args[number])
            key += x.shape, x.stride() if hasattr(x, "stride") else (x.strides, x.dtype.itemsize)
        numbers = tuple([n for n in self._may_be_numbers if n < len(args) and _is_number(args[n])])
        if (shaped := self._shaped.get(whole := (numbers, *key))) is None:
            shaped = self._shaped.add(whole, self._shape(flat, numbers, refusal))
        choice, lowered, extents, held = shaped
        flat = derived.flatten(lowered.parameters, flat) if extents is None else flat + extents
        for number, struct in held.items():
            flat += struct.scalars(flat[number])
            flat[number] = None
        if lowered.result is not None:
            flat.append(derived.room_for(lowered.parameters[lowered.result], flat))
        if len(flat) == len(lowered.parameters):
            return lowered, flat
        try:
            sizes = derived.fetch(lowered.parameters, flat) if fetches else None
        except CaptureError as error:
            if not self._fallback:
                raise
            return self._get(choice._replace(refusal=f"in a CUDA graph, {error.args[0]}")), flat
        if sizes is None:
            return self._get(choice._replace(fetches=False)), flat
        return lowered, [*flat, *sizes]

    def _without_symbols(self, args: Any) -> str:
        """The original may keep the variables in its own module. On the host there is none, so a
        table that needs filling must be passed."""
        assert self._source is not None
        symbols = self._source.symbols
        is_short = isinstance(args, tuple | list) and len(args) == len(self._source.declared)
        is_kept = self._fallback and symbols and is_short
        if not is_kept or (any(x.is_filled for x in symbols) and not any(map(_is_on_gpu, args))):
            arguments.check_count(self.passed, args)
            return ""
        return (
            f"it keeps {', '.join(x.name for x in symbols)} outside the kernel; to have it "
            "rewritten, pass an array for each after the kernel's own arguments"
        )

    def _shape(self, args: list[Any], numbers: tuple[int, ...], refusal: str) -> _Shaped:
        orders = tuple(self._order(number, args[number]) for number in self._accessors)
        lowered = self._get(choice := _Choice(orders, numbers, True, refusal, not refusal))
        flat = derived.flatten(lowered.parameters, args)
        extents = flat[len(args) :] if all(map(operator.is_, flat, args)) else None
        return _Shaped(choice, lowered, extents, structs.structs_in(lowered.parameters))

    def _order(self, number: int, array: Any) -> str:
        assert self._source is not None
        parameter, layout = self.passed[number], derived.layout_of(array)
        wanted, index = parameter.layout, self._source.declared[number].index_dtype
        assert wanted is not None and index is not None
        if layout.ndim != wanted.ndim:
            raise ArgumentError(
                f"{buffers.declared(parameter)} and the array has shape {tuple(array.shape)}; pass "
                f"one with {wanted.ndim} axes"
            )
        if (most := max(map(abs, (*array.shape, *derived.strides_of(array))))) > np.iinfo(
            index
        ).max:
            raise ArgumentError(
                f"{buffers.declared(parameter)}, which cannot hold the size or stride {most}; "
                "declare it as PackedTensorAccessor64"
            )
        return "A" if self._reads_strides and not derived.is_exact(array, layout) else layout.order


def _with_shape(parameter: ir.Parameter, value: Any) -> Any:
    """Gives an array whose shape and strides can be read."""
    if buffers.kind_of(type(value)):
        return value
    if (loan := lent.loan_of(value)) is None:
        raise ArgumentTypeError(
            f"{buffers.declared(parameter)} and got a {type(value).__name__}; pass a tensor or an "
            "array"
        )
    return lent.Described(*loan, value)


def type_name_of(parameter: ir.Parameter, value: Any) -> str:
    """Gives the type of an array's elements, as a PyTorch extension spells it."""
    dtype = _with_shape(parameter, value).dtype
    if (name := _TYPE_NAMES.get(dtype)) is None:
        if (name := _TYPE_NAMES.get(str(dtype).removeprefix("torch."))) is None:
            raise ArgumentTypeError(
                f"`{parameter.name}` is {dtype}, which is no type that the template is tried with; "
                "give its argument in the kernel's name, as in 'kernel<float>'"
            )
        _TYPE_NAMES[dtype] = name
    return name


def _is_on_gpu(value: Any) -> bool:
    kind = buffers.kind_of(type(value))
    return kind.device_of(value) != backends.HOST if kind else lent.loan_of(value) is not None


def _is_number(value: Any) -> bool:
    """An integer may also be the address of one."""
    if not isinstance(value, int | float | np.generic):
        return False
    is_whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
    return not (is_whole and int(value) >= 1 << 32 and addresses.room_of(value))


def _compiles(original: CudaOriginal) -> bool:
    """Whether there is a GPU, and its compiler takes what the front end did not."""
    if (device := compilers.current_device()) is None:
        return False
    try:
        original.compiled(device)
    except CannotRewrite:
        return False
    return True
