"""A kernel that Numba compiles and launches."""

import hashlib
import sys
import types
from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from blasify import arrays, backends
from blasify.adaptive.subject import Keywords, Result, Subject
from blasify.errors import PARTLY_DONE, ArgumentError, CannotRewrite

if TYPE_CHECKING:
    from blasify.lift.kernel import Rewritten
    from blasify.lift.lowered import Lowered


@cache
def has_gpu() -> bool:
    from numba import config, cuda

    return not config.ENABLE_CUDASIM and bool(cuda.is_available())


def _meaning(function: Any, seen: set[int]) -> Iterator[Any]:
    """Gives its code, and the values that Numba freezes when it compiles that."""
    code = function.__code__
    yield code.co_code, [x for x in code.co_consts if not isinstance(x, types.CodeType)]
    pending = [function.__globals__.get(name) for name in code.co_names]
    for cell in function.__closure__ or ():
        pending += [cell.cell_contents] if cell != types.CellType() else []
    while pending:
        value = pending.pop()
        if isinstance(value, int | float | complex | np.generic | type):
            yield value
        elif isinstance(value, np.ndarray):
            yield value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        elif isinstance(value, tuple):
            pending += value
        elif id(value) not in seen:
            seen.add(id(value))
            if not isinstance(value, types.ModuleType):
                inner = getattr(value, "py_func", None)
                yield from _meaning(inner, seen) if isinstance(inner, types.FunctionType) else ()
            elif value.__name__.partition(".")[0] not in ("numba", "numba_cuda", "numpy"):
                pending += [vars(value).get(name) for name in code.co_names]


class NumbaSubject(Subject):
    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher
        self._is_simulated = not hasattr(dispatcher, "overloads")
        # As it was when Numba first compiled it, which explicit signatures have made it do.
        self._frozen = self._digest() if getattr(dispatcher, "overloads", None) else None
        self._blocks: dict[Any, int] = {}

    def _digest(self) -> str:
        meaning = repr(list(_meaning(self._dispatcher.py_func, set())))
        return hashlib.sha256(meaning.encode()).hexdigest()

    def configure(self, configuration: Any) -> Any:
        """Gives Numba's own launcher."""
        return self._dispatcher[configuration] if has_gpu() or self._is_simulated else None

    def block_for_all(self, own: Any, args: tuple[Any, ...], shared_bytes: int) -> int:
        """The block that Numba's `forall` would choose."""
        if not has_gpu():
            from blasify.lift.numba_kernel import HOST_BLOCK

            return HOST_BLOCK
        dispatcher = self._dispatcher
        special = dispatcher if dispatcher.specialized else dispatcher.specialize(*args)
        if (key := (special, shared_bytes)) not in self._blocks:
            self._blocks[key] = own._compute_thread_per_block(special)
        return self._blocks[key]

    def key(self) -> str:
        options = self._dispatcher.targetoptions
        return f"{self._dispatcher.py_func.__qualname__} {options.get('fastmath')} {self._frozen}"

    def open(self) -> None:
        from numba import cuda

        cuda.current_context()
        self._frozen = self._frozen or self._digest()

    def is_for_host(self, args: Any) -> bool:
        return not has_gpu()

    def original(self, grid: Any, block: Any, args: Any, keywords: Keywords) -> bool:
        compiled = len(self._dispatcher.overloads)
        keywords["own"](*args)
        return len(self._dispatcher.overloads) == compiled

    def simulate(self, args: Any, keywords: Keywords) -> bool:
        if self._is_simulated:
            keywords["own"](*args)
        return self._is_simulated

    def stream(self, keywords: Keywords) -> int:
        stream = keywords["stream"] or 0
        return int(stream.__cuda_stream__()[1] if hasattr(stream, "__cuda_stream__") else stream)

    def rewrite(self, fallback: bool) -> "Rewritten":
        from blasify.lift.numba_kernel import RewrittenNumba

        if has_gpu() and (reason := backends.why_no_gpu()):
            raise ArgumentError(reason)
        options = getattr(self._dispatcher, "targetoptions", {})
        if options.get("debug") or options.get("extensions"):
            raise CannotRewrite("it is compiled with `debug` or with `extensions`")
        return RewrittenNumba(self._dispatcher, fallback)

    def lend(
        self, action: Callable[[Any], Result], rewritten: Any, args: Any, keywords: Keywords
    ) -> Result:
        if not has_gpu():
            return action([getattr(x, "_ary", x) for x in args] if self._is_simulated else args)
        handle, current = self.stream(keywords), sys.modules["cupy"].cuda.get_current_stream()
        is_foreign = not _PLAIN.issuperset(map(type, args)) and any(map(_is_foreign, args))
        if handle == current.ptr:
            return self._copying(action, args, keywords) if is_foreign else action(args)
        from blasify.lift.launch.placement import on_stream

        if any(arrays.kind_of_type(type(x)) and not isinstance(x, np.ndarray) for x in args):
            current.synchronize()  # as Numba does for CuPy's arrays
        with on_stream(handle):
            return self._copying(action, args, keywords) if is_foreign else action(args)

    def _copying(self, action: Callable[[Any], Result], args: Any, keywords: Keywords) -> Result:
        """Host arrays go to the GPU and back, as Numba sends them. Tensors are lent through it,
        so that they are used on the launch's stream."""
        from numba import cuda

        stream = keywords["stream"]
        moved = [
            x
            if not _is_foreign(x)
            else cuda.to_device(x, stream)
            if isinstance(x, np.ndarray)
            else cuda.as_cuda_array(x)
            for x in args
        ]
        if (result := action(tuple(moved))) is True:
            try:
                for host, device in zip(args, moved, strict=True):
                    if isinstance(host, np.ndarray) and host is not device and host.flags.writeable:
                        device.copy_to_host(host, stream)
            except Exception as error:
                error.add_note(PARTLY_DONE)
                raise
        return result

    def vet(self, lowered: "Lowered", device: int, args: tuple[Any, ...]) -> None:
        if self._digest() != self._frozen:
            raise ArgumentError("a constant that it uses has changed since Numba compiled it")
        if device != sys.modules["numba.cuda"].current_context().device.id:
            raise ArgumentError(f"its arrays are on {backends.device_name(device)}, and it is not")


_PLAIN: set[type] = set()  # the types that the rewrite takes as they are


def _is_foreign(value: Any) -> bool:
    kind = arrays.kind_of_type(type(value))
    if kind is None or kind.name == "CuPy":
        _PLAIN.add(type(value))
        return False
    return not hasattr(value, "__cuda_ndarray__")  # which mapped and managed arrays have
