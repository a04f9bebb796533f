"""What `rewrite` returns for a Numba kernel. It is lowered once for each signature."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from pkgutil import resolve_name
from typing import Any, NamedTuple

import numpy as np

from blasify import backends
from blasify.cache import Cache
from blasify.errors import ArgumentError, ArgumentTypeError, CannotRewrite
from blasify.lift import ir
from blasify.lift.advice import libraries
from blasify.lift.check.numba_original import NumbaOriginal
from blasify.lift.frontends.numba import dispatchers, signatures, source
from blasify.lift.frontends.numba import kernel as frontend
from blasify.lift.frontends.numba.dispatchers import Argument, Signature, Type
from blasify.lift.frontends.numba.promotion import NUMBERS
from blasify.lift.frontends.numba.signatures import SCALARS, Outline, outline
from blasify.lift.kernel import Rewritten
from blasify.lift.launch import arguments, derived, lent
from blasify.lift.lowered import MOST_LAUNCHES, Lowered

HOST_BLOCK = 256  # for `forall`, where Numba has no card to choose for


class _Call(NamedTuple):
    """How arguments of some types and layouts are passed."""

    lowered: Lowered
    derived: tuple[int, ...]
    changes: tuple[tuple[int, Callable[[Any], Any]], ...]  # for the few that are not passed as is


def _glance(value: Any) -> Any:
    """Gives all that a `_Call` depends on, for an argument that is not a plain number."""
    try:
        return type(value), value.dtype, value.shape, value.strides
    except AttributeError:
        if hasattr(value, "untyped_storage"):
            return value.dtype, value.shape, value.stride()
    if isinstance(value, tuple):
        return tuple(map(type, value))
    return outline(value) or type(value)


class RewrittenNumba(Rewritten):
    """`kernel` is Numba's dispatcher, the simulator's, or any wrapper with `py_func`."""

    def __init__(self, kernel: Any, fallback: bool = False) -> None:
        function = dispatchers.function_of(kernel)
        is_for_cpu = dispatchers.is_numbas(kernel) and not hasattr(kernel, "forall")
        if function is None or is_for_cpu or dispatchers.options_of(kernel).get("device"):
            raise ArgumentTypeError(
                f"{getattr(kernel, '__name__', kernel)} is not a Numba kernel; decorate it with "
                "@numba.cuda.jit, and without device=True"
            )
        self.kernel, self.py_func, self._fallback = kernel, function, fallback
        self.name, self._declared = function.__name__, dispatchers.signatures_of(kernel)
        self._names = function.__code__.co_varnames[: function.__code__.co_argcount]
        if not fallback:
            source.definition(function)
        self._calls = Cache[Any, _Call](MOST_LAUNCHES)
        self._lowered: dict[tuple[Argument, ...], Lowered] = {}

    def specialise(self, args: Any) -> tuple[Lowered, Any]:
        if type(args) is not tuple:
            if not isinstance(args, tuple | list):
                raise ArgumentTypeError(f"args is a {type(args).__name__}; pass a tuple")
            args = tuple(args)
        key = tuple([kind if (kind := type(x)) in SCALARS else _glance(x) for x in args])
        lowered, extents, changes = self._calls.get(key) or self._calls.add(key, self._call(args))
        if not changes:
            return lowered, args + extents
        flat = [*args, *extents]
        for number, change in changes:
            flat[number] = change(flat[number])
        return lowered, flat

    def _call(self, args: Sequence[Any]) -> _Call:
        outlines = list(map(outline, args))
        try:
            signature = self._signature(args, outlines)
        except CannotRewrite as error:
            libraries.advise(error, {*self.py_func.__code__.co_names})
            if not self._fallback:
                raise
            original = NumbaOriginal(self.kernel, None, ())
            return _Call(Lowered(self.name, error, None, original, "", (), True), (), ())
        if signature not in self._lowered:
            self._lowered.setdefault(signature, self._lower(signature))
        lowered, changes = self._lowered[signature], list[tuple[int, Callable[[Any], Any]]]()
        extents = derived.flatten(lowered.parameters, [x and _Unflipped(*x) for x in outlines])
        for number, (given, array) in enumerate(zip(signature, outlines, strict=True)):
            if not isinstance(given, Type):
                changes.append((number, partial(_as_struct, frontend.struct_of(given))))
            elif array is None and given.dtype.kind == "c":
                changes.append((number, given.dtype.type))
            elif array and given.layout and given.layout.order == "A" and min(array.strides) < 0:
                changes.append((number, _ascending))
        return _Call(lowered, tuple(map(int, extents[len(args) :])), tuple(changes))

    def _signature(
        self, args: Sequence[Any], outlines: Sequence[Outline | None]
    ) -> tuple[Argument, ...]:
        code = self.py_func.__code__
        if code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS) or code.co_kwonlyargcount:
            raise CannotRewrite(f"{self.name} takes *args or keywords; name each parameter")
        if len(args) != len(self._names):
            raise ArgumentTypeError(
                f"{self.name} is given {len(args)} arguments; pass one for each of "
                f"({', '.join(self._names)})"
            )
        given = tuple(map(_type_of, self._names, args, outlines))
        if not self._declared:
            return given
        wanted = dispatchers.choose(self.name, self._declared, given).arguments
        pairs = zip(given, wanted, outlines, strict=True)
        return tuple(own if array or other is None else other for own, other, array in pairs)

    def _lower(self, signature: tuple[Argument, ...]) -> Lowered:
        declared = frontend.declare(self._names, signature)
        kernel: ir.Kernel | CannotRewrite
        try:
            kernel = frontend.lower(self.kernel, declared)
        except CannotRewrite as error:
            libraries.advise(error, {*self.py_func.__code__.co_names})
            if not self._fallback:
                raise
            kernel = error
        meaning = f"numba {frontend.digest(kernel) if isinstance(kernel, ir.Kernel) else ''}"
        types = Signature(signature, None)
        notes = [f"Read as Numba types it for {types}."]
        original = NumbaOriginal(self.kernel, signature, declared.parameters)
        return Lowered(
            self.name, kernel, declared.parameters, original, meaning, notes, self._fallback
        )

    def forall(
        self, ntasks: int, tpb: int = 0, stream: Any = 0, sharedmem: int = 0
    ) -> Callable[..., None]:
        """Numba's launch of at least `ntasks` threads, with `tpb` in a block if that is given."""
        if ntasks < 0:
            raise ArgumentError(f"forall is given {ntasks} tasks; give a number from 0")

        def launch(*args: Any) -> None:
            if ntasks:
                block = tpb or self._block_for_all(args, sharedmem)
                self[-(-ntasks // block), block, stream, sharedmem](*args)

        return launch

    def _block_for_all(self, args: Sequence[Any], shared_bytes: int) -> int:
        lowered, flat = self.specialise(args)
        assert isinstance(lowered.original, NumbaOriginal)
        device = arguments.device_of(flat)
        is_on_gpu = device != backends.HOST
        return (is_on_gpu and lowered.original.best_block(device, shared_bytes)) or HOST_BLOCK

    def __reduce__(self) -> tuple[Any, ...]:
        """Numba's own pickles lose explicit signatures, so they are the state."""
        name = f"{self.py_func.__module__}:{self.py_func.__qualname__}"
        try:
            found = resolve_name(name)
        except (AttributeError, ImportError, ValueError):
            found = None
        if found is self:
            return resolve_name, (name,)
        kernel = _Reference(name) if found is self.kernel else self.kernel
        rewrite = partial(resolve_name("blasify:rewrite"), fallback=self._fallback)
        return rewrite, (kernel,), {"_declared": self._declared}

    def __repr__(self) -> str:
        return f"<rewritten {self.name}({', '.join(self._names)})>"


class _Reference:
    """Is unpickled as what has this name."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __reduce__(self) -> tuple[Any, ...]:
        return resolve_name, (self._name,)


class _Unflipped(Outline):
    """Stands in for an array where only its derived arguments are wanted."""

    def __getitem__(self, index: Any) -> Any:
        return self


def _type_of(name: str, value: Any, array: Outline | None) -> Argument:
    if array is None and type(value) is tuple and value:
        return tuple(signatures.number_type(name, item) for item in value)
    if array is None:
        return signatures.number_type(name, value)
    if array.dtype not in NUMBERS:
        raise CannotRewrite(f"`{name}` is an array of {array.dtype}; pass an array of numbers")
    try:
        return Type(array.dtype, derived.layout_of(array))
    except ArgumentError as error:
        raise CannotRewrite(f"`{name}` cannot be addressed by elements: {error}") from None


def _as_struct(dtype: Any, items: tuple[Any, ...]) -> Any:
    return np.array(items, dtype)


def _ascending(array: Any) -> Any:
    """Gives the same elements, from the lowest address on."""
    if arguments.kind_of(type(array)) is None and (loan := lent.loan_of(array)):
        array = lent.Described(*loan, array)
    return array[tuple(slice(None, None, -1 if step < 0 else 1) for step in array.strides)]
