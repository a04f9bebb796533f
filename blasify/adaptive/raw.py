"""`RawKernel` and `RawModule`, in place of CuPy's."""

import math
from functools import cached_property
from time import perf_counter
from typing import Any

from blasify.adaptive.cupy_subject import CupySubject, Source, why_no_gpu
from blasify.adaptive.decisions import default_pin
from blasify.adaptive.standin import StandIn
from blasify.errors import ArgumentTypeError, BlasifyError

_OF_THE_CARD = (
    "attributes binary_version cache_mode_ca const_size_bytes kernel local_size_bytes "
    "max_threads_per_block module num_regs ptx_version shared_size_bytes"
)


def _attribute(owner: Any, name: str) -> Any:
    """CuPy's object has it, or without CuPy the source does."""
    if name.startswith("_") and name != "__name__":
        raise AttributeError(name)
    if owner._raw is not None:
        return getattr(owner._raw, name)
    if name in _OF_THE_CARD.split():
        raise BlasifyError(f"`{name}` comes from a GPU, and {why_no_gpu()}")
    return getattr(owner._source, name)


def _setting(name: str) -> Any:
    """An attribute that tunes the compiled kernel. With no GPU it is only remembered."""

    def read(self: "RawKernel") -> Any:
        return vars(self).get(f"_{name}", 0) if why_no_gpu() else getattr(self._raw, name)

    def write(self: "RawKernel", value: int) -> None:
        if why_no_gpu():
            vars(self)[f"_{name}"] = value
        else:
            setattr(self._raw, name, value)

    return property(read, write)


class RawKernel(StandIn):
    """cupy.RawKernel, which runs as library calls wherever those are measured to be faster."""

    _subject: CupySubject
    max_dynamic_shared_size_bytes = _setting("max_dynamic_shared_size_bytes")
    preferred_shared_memory_carveout = _setting("preferred_shared_memory_carveout")

    def __init__(
        self,
        code: str,
        name: str,
        options: tuple[str, ...] = (),
        backend: str = "nvrtc",
        *,
        translate_cucomplex: bool = False,
        enable_cooperative_groups: bool = False,
        jitify: bool | None = None,
    ) -> None:
        flags = translate_cucomplex, enable_cooperative_groups, jitify
        self._set_up(Source(code, None, options, backend, *flags), name, False, default_pin())
        self._raw  # noqa: B018 (CuPy checks its arguments now)

    def _set_up(self, source: Source, name: str, is_from_module: bool, pin: Any) -> None:
        if not (isinstance(name, str) and isinstance(source.options, tuple)):
            raise ArgumentTypeError(
                f"name is {name!r} and options is {source.options!r}; pass a str and a tuple"
            )
        self._source, self._subject = source, CupySubject(source, name, is_from_module)
        self._attach((source, name, is_from_module), name, pin)

    @cached_property
    def _raw(self) -> Any:
        return self._subject.raw

    def __call__(self, grid: Any, block: Any, args: Any, **keywords: Any) -> None:
        meter = self._watch.recent
        if meter.skip > 0 and perf_counter() < meter.deadline:
            try:
                if (
                    grid == meter.grid
                    or meter.fewest_blocks <= math.prod(grid) <= meter.most_blocks
                ):
                    self._subject.quickest(grid, block, args, **keywords)
                    meter.skip -= 1
                    return
            except TypeError:  # CuPy has launched nothing, and may not know an argument's type
                pass
        self._watch.launch(self._subject, grid, block, args, keywords)

    def settle(self, grid: Any, block: Any, args: Any, **keywords: Any) -> None:
        """Decides now what will run for a launch of about these sizes. It writes nothing."""
        self._watch.settle(self._subject, grid, block, args, keywords)

    def compile(self, log_stream: Any = None) -> None:
        if why_no_gpu():
            self._watch.server.rewritten(self._subject)
        else:
            self._raw.compile(log_stream)
            vars(self._subject).pop("quickest", None)

    def __getattr__(self, name: str) -> Any:
        if name in ("name", "__name__") and self._raw is None:
            return self._subject.name
        return _attribute(self, name)

    def __getstate__(self) -> dict[str, Any]:
        return {
            "source": self._source._asdict(),
            "name": self._subject.name,
            "is_from_module": self._subject.is_from_module,
            "pin": self._watch.pin,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._set_up(
            Source(**state["source"]), state["name"], state["is_from_module"], state["pin"]
        )

    def __repr__(self) -> str:
        return f"<blasify.RawKernel {self._subject.name}>"


class RawModule:
    """cupy.RawModule, whose functions are blasify's RawKernels."""

    def __init__(
        self,
        *,
        code: str | None = None,
        path: str | None = None,
        options: tuple[str, ...] = (),
        backend: str = "nvrtc",
        translate_cucomplex: bool = False,
        enable_cooperative_groups: bool = False,
        name_expressions: Any = None,
        jitify: bool | None = None,
    ) -> None:
        if (code is None) == (path is None):
            raise ArgumentTypeError("Exactly one of `code` and `path` must be given")
        names = None if name_expressions is None else tuple(name_expressions)
        flags = translate_cucomplex, enable_cooperative_groups, jitify
        self._source = Source(code, path, options, backend, *flags, names)
        self._raw = self._source.module()

    def get_function(self, name: str) -> RawKernel:
        kernel = RawKernel.__new__(RawKernel)
        kernel._set_up(self._source, name, True, default_pin())
        if not why_no_gpu():
            kernel._subject.raw = self._raw.get_function(name)
        return kernel

    def get_global(self, name: str) -> Any:
        """Gives a CuPy MemoryPointer, or with no GPU a flat NumPy array."""
        if why_no_gpu():
            return self._source.on_host(name)
        return self._raw.get_global(name)

    def compile(self, log_stream: Any = None) -> None:
        if not why_no_gpu():
            self._raw.compile(log_stream)

    def __getattr__(self, name: str) -> Any:
        return _attribute(self, name)

    def __getstate__(self) -> dict[str, Any]:
        return {"source": self._source._asdict()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._source = Source(**state["source"])
        self._raw = self._source.module()
