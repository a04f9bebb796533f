"""A kernel that CuPy compiles and launches."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from blasify import arrays, backends
from blasify.adaptive.subject import Keywords, Result, Subject
from blasify.errors import ArgumentError, ArgumentTypeError, CannotRewrite

if TYPE_CHECKING:
    from blasify.lift import ir
    from blasify.lift.kernel import Rewritten
    from blasify.lift.lowered import Lowered

# CuPy keeps a module for as long as the process lasts, and with no GPU these stand for its memory.
_HOST_GLOBALS: dict[tuple["Source", str], Any] = {}


@cache
def why_no_gpu() -> str | None:
    return backends.why_no_gpu()


@cache
def _library() -> Any:
    """Where CuPy's own classes are, whatever `blasify run` has put in their place."""
    try:
        from cupy._core import raw
    except ImportError:
        return None
    return raw


class Source(NamedTuple):
    code: str | None
    file_path: str | None
    options: tuple[str, ...]
    backend: str
    translate_cucomplex: bool
    enable_cooperative_groups: bool
    jitify: bool | None
    name_expressions: tuple[str, ...] | None = None

    def _keywords(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._fields[2:-1]}

    def kernel(self, name: str) -> Any:
        """Gives CuPy's, or None without CuPy. `module` does the same."""
        return _library() and _library().RawKernel(self.code, name, **self._keywords())

    def module(self) -> Any:
        named = {
            "code": self.code,
            "path": self.file_path,
            "name_expressions": self.name_expressions,
        }
        return _library() and _library().RawModule(**named, **self._keywords())

    def on_host(self, name: str) -> Any:
        """Gives the array that a variable of the module is, where there is no GPU."""
        from blasify.adaptive.host import first_value

        if (self, name) not in _HOST_GLOBALS:
            _HOST_GLOBALS.setdefault((self, name), first_value(self.code, self.options, name))
        return _HOST_GLOBALS[self, name]


class _Handle(NamedTuple):
    """All that CuPy asks of a stream."""

    ptr: int


def _device_of(value: Any) -> int | None:
    """Gives None for what is no array, or is one that CuPy passes by value."""
    if isinstance(value, np.ndarray) and value.size == 1:
        return None
    kind = arrays.kind_of_type(type(value))
    return kind.device_of(value) if kind else 0 if _is_lent(value) else None


def _is_lent(value: Any) -> bool:
    kind = arrays.kind_of_type(type(value))
    if kind is not None:
        return kind.name == "PyTorch" and kind.device_of(value) != backends.HOST
    return hasattr(value, "__cuda_array_interface__")


class CupySubject(Subject):
    def __init__(self, source: Source, name: str, is_from_module: bool) -> None:
        self.source, self.name, self.is_from_module = source, name, is_from_module
        self._globals: dict[int, tuple[Any, ...]] = {}  # by device

    @cached_property
    def raw(self) -> Any:
        if not self.is_from_module:
            return self.source.kernel(self.name)
        return None if why_no_gpu() else self.source.module().get_function(self.name)

    @cached_property
    def quickest(self) -> Any:
        """CuPy's kernel only looks up the current GPU's function, which one GPU does not need."""
        import cupy

        is_plain = (
            cupy.cuda.runtime.getDeviceCount() == 1 and not self.source.enable_cooperative_groups
        )
        return self.raw.kernel if is_plain else self.raw

    def key(self) -> str:
        return repr((self.source, self.name, self.is_from_module))

    def open(self) -> None:
        import cupy

        cupy.cuda.runtime.setDevice(cupy.cuda.runtime.getDevice())
        self.raw.kernel  # noqa: B018 (it compiles now, and not while it is timed)

    def is_for_host(self, args: Any) -> bool:
        return bool(why_no_gpu()) or {*map(_device_of, args)} - {None} == {backends.HOST}

    def adapt(self, args: Any, keywords: Keywords) -> tuple[tuple[Any, ...], Keywords]:
        """Tensors, and other arrays that CuPy would refuse, become its own. Tensors bring their
        library's current stream."""
        import cupy

        adapted = list(args)
        for number, value in enumerate(adapted):
            if _is_lent(value):
                if kind := arrays.kind_of_type(type(value)):
                    stream = _Handle(kind.stream_getter(kind.device_of(value))())
                    keywords = {**keywords, "stream": keywords.get("stream") or stream}
                    value = value.detach()
                adapted[number] = cupy.from_dlpack(value) if kind else cupy.asarray(value)
        return tuple(adapted), keywords

    def original(self, grid: Any, block: Any, args: Any, keywords: Keywords) -> bool:
        self.quickest(grid, block, args, **keywords)
        return True

    def stream(self, keywords: Keywords) -> int:
        return int((keywords.get("stream") or self._current_stream()).ptr)

    @cached_property
    def _current_stream(self) -> Callable[[], Any]:
        import cupy

        return cupy.cuda.get_current_stream  # type: ignore[no-any-return]

    def rewrite(self, fallback: bool) -> "Rewritten":
        from blasify.lift.frontends.cuda.signature import EVERY_NAME
        from blasify.lift.kernel import RewrittenKernel

        code = self.source.code
        if code is None:
            raise CannotRewrite("it comes as a binary")
        if self.source.enable_cooperative_groups and not fallback:
            raise CannotRewrite("it is launched cooperatively")
        # The host can overwrite any table, whatever its initializer says, through any object that
        # shares CuPy's module.
        return RewrittenKernel(code, self.name, fallback, self.source.options, filled=[EVERY_NAME])

    def lend(
        self, action: Callable[[Any], Result], rewritten: Any, args: Any, keywords: Keywords
    ) -> Result:
        wanted = rewritten.globals
        args = args[: len(rewritten.variants.passed) - len(wanted) or None]  # CuPy ignores the rest
        if wanted and keywords.get("is_on_host") and not why_no_gpu():
            copies = [variable.get() for variable in self._variables(wanted)]
            result = action((*args, *copies))
            for variable, copy in zip(self._variables(wanted), copies, strict=True):
                variable.set(copy)
            return result
        if wanted:
            args = (*args, *self._variables(wanted))
        stream = keywords.get("stream")
        if stream is None or why_no_gpu() or stream.ptr == self._current_stream().ptr:
            return action(args)
        from blasify.lift.launch.placement import on_stream

        with on_stream(stream.ptr):
            return action(args)

    def direct(self, rewritten: Any, args: tuple[Any, ...]) -> "Lowered | None":
        only: Lowered | None = rewritten.only
        return only if only and len(only.parameters) == len(args) else None

    def _variables(self, wanted: Any) -> tuple[Any, ...]:
        """Arrays over the module's own memory, so that they always hold what the host wrote."""
        if why_no_gpu():
            return tuple(self.source.on_host(name) for name, _, _ in wanted)
        import cupy

        from blasify.lift.launch import lent

        if (device := cupy.cuda.runtime.getDevice()) not in self._globals:
            module, made = self.raw.kernel.module, []
            for name, dtype, nbytes in wanted:
                pointer = lent.pointer(module.get_global_var(name), nbytes, module, device)
                made.append(cupy.ndarray((nbytes // dtype.itemsize,), dtype, pointer))
            self._globals[device] = tuple(made)
        return self._globals[device]

    def vet(self, lowered: "Lowered", device: int, args: tuple[Any, ...]) -> None:
        import cupy

        from blasify.lift.check.original import CudaOriginal

        if device != cupy.cuda.runtime.getDevice():
            raise ArgumentError(f"its arrays are on {backends.device_name(device)}, and it is not")
        check_numbers(lowered.parameters, args)
        if isinstance(lowered.original, CudaOriginal):
            lowered.original.adopt(device, self.raw.kernel)


def check_numbers(parameters: Sequence["ir.Parameter"], args: Sequence[Any]) -> None:
    """CuPy passes a number's bytes as they are, where `rewrite` converts it."""
    from blasify.lift import ir

    structs = {p.origin.parameter for p in parameters if isinstance(p.origin, ir.Member)}
    for number, (parameter, value) in enumerate(zip(parameters, args, strict=False)):
        if isinstance(value, int | float | complex | np.generic | np.ndarray):
            _check_bytes(parameter, np.asarray(value), number in structs)


def _check_bytes(parameter: "ir.Parameter", passed: Any, holds_pointer: bool) -> None:
    if holds_pointer:
        wanted = np.dtype(f"V{parameter.pointee_bytes}")
    elif parameter.is_pointer:
        wanted = np.dtype(np.uint64)
    elif (
        len(parameter.fields) == 1
        and parameter.fields[0].variable.dtype.itemsize == parameter.nbytes
    ):
        wanted = parameter.fields[0].variable.dtype
    else:
        wanted = np.dtype(f"V{parameter.nbytes}")
    given = passed.dtype
    if "V" in (wanted.kind, given.kind) and not {given.name, wanted.name} & {"bfloat16"}:
        is_same = given.itemsize == wanted.itemsize
    elif {wanted.kind, given.kind} <= set("biu"):
        is_same = given.itemsize >= wanted.itemsize and (wanted.kind != "b" or passed in (0, 1))
    else:
        is_same = given == wanted
    if not (is_same and given.isnative):
        raise ArgumentTypeError(
            f"`{parameter.name}` is declared {parameter.declared} and is passed as {given}, whose "
            "bytes CuPy does not convert; pass a NumPy number of the declared type"
        )
