"""What `rewrite` returns: a kernel that is launched as its original is."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from blasify import backends
from blasify.errors import ArgumentError, CannotRewrite
from blasify.lift import ir
from blasify.lift.frontends import cuda
from blasify.lift.frontends.cuda import compilers
from blasify.lift.launch import arguments, placement
from blasify.lift.lowered import ANALYSING, Lowered
from blasify.lift.printers.cuda.file import ROUTES
from blasify.lift.rewrites import Proved
from blasify.lift.variants import Variants, type_name_of
from blasify.problems.dtypes import UINT8, DType


class Rewritten(ABC):
    name: str
    only: Lowered | None = None  # if it serves every launch, with the arguments as they are

    @abstractmethod
    def specialise(self, args: Any) -> tuple[Lowered, Any]:
        """Gives the kernel for such arguments, and an argument for each of its parameters."""

    def __call__(self, grid: Any, block: Any, args: Any, shared_mem: int = 0) -> Any:
        """Does what the kernel would do to the buffers in `args`. A plain function's result is a
        NumPy scalar, or else an array with no axes, for which nothing has waited."""
        if (lowered := self.only) is None:
            if self._launches_unfetched(grid, block, args, shared_mem):
                return None
            lowered, args = self.specialise(args)
        if not lowered.replay(grid, block, args, shared_mem):
            lowered.launch(grid, block, args, shared_mem)
        return None if lowered.result is None else args[lowered.result][0]

    def _launches_unfetched(self, grid: Any, block: Any, args: Any, shared_mem: int) -> bool:
        return False

    def __getitem__(self, configuration: Any) -> Callable[..., Any]:
        """Numba's spelling: `kernel[grid, block, stream, shared_mem](*args)`."""
        if not isinstance(configuration, tuple) or not 2 <= len(configuration) <= 4:
            raise ArgumentError(
                f"the launch is [{configuration!r}]; give [grid, block], and after them a stream "
                "and the shared bytes if there are any"
            )
        grid, block, stream, shared_mem = (*configuration, 0, 0)[:4]

        def launch(*args: Any) -> Any:
            with placement.on_stream(stream):
                return self(grid, block, args, shared_mem)

        return launch if stream else lambda *args: self(grid, block, args, shared_mem)

    def explain(self, grid: Any, block: Any, args: Any, shared_mem: int = 0) -> str:
        """The formula, the library calls, any hazard, what was checked, and on a GPU the times."""
        lowered, args = self.specialise(args)
        return lowered.explain(grid, block, args, shared_mem)

    def to_python(self, grid: Any, block: Any, args: Any, shared_mem: int = 0) -> str:
        """A module that defines the kernel as a function of NumPy or CuPy arrays."""
        lowered, args = self.specialise(args)
        return lowered.to_python(grid, block, args, shared_mem)

    def to_cuda(
        self, grid: Any, block: Any, args: Any, shared_mem: int = 0, *, route: str | None = None
    ) -> str:
        """A CUDA C++ file that defines `extern "C" int NAME_blasify(..., cudaStream_t)`.

        With `route="cublas"` every product that cuBLAS can take goes to it, even where one pass
        is faster. With `route="fused"` products and filters are generated kernels.
        """
        if route is not None and route not in ROUTES:
            raise ArgumentError(f"route is {route!r}; give None, {' or '.join(map(repr, ROUTES))}")
        lowered, args = self.specialise(args)
        return lowered.to_cuda(grid, block, args, shared_mem, route).text


class RewrittenKernel(Rewritten):
    """A kernel in CUDA C++ or C. `filled` names variables outside it that the host writes, so that
    they are arguments even if they have initializers."""

    def __init__(
        self,
        source: Any,
        name: str | None,
        fallback: bool,
        options: Any = (),
        *,
        filled: Collection[str] = (),
    ) -> None:
        given = cuda.Given(source, options, filled=filled)
        place = Path(source).absolute() if isinstance(source, os.PathLike) else source
        with ANALYSING:
            self.name = given.only_kernel("pass the name of one") if name is None else name
            # The accessor whose array gives the template argument, if the name leaves that out.
            self._typed_by = given.typed_by(self.name)
        self._arguments = place, self.name, fallback, given.options.words
        self._filled = given.filled
        self._default_type = "" if self._typed_by is None else "float"
        self.variants = self._lower(given, self._default_type)
        self._first = self.variants.first
        # Where the source asks for the card, each other kind of card has a kernel of its own.
        self._is_single = self.variants.capability is None and self._typed_by is None
        self.only = self._first if self._is_single and self.variants.is_plain else None
        self._others = {(backends.HOST, self._default_type): self.variants}

    def _lower(self, given: cuda.Given, type_name: str) -> Variants:
        place, name, fallback, _ = self._arguments
        name = f"{name.strip()}<{type_name}>" if type_name else name
        return Variants(given, name, fallback, [place if given.path else ""])

    @cached_property
    def globals(self) -> tuple[tuple[str, DType, int], ...]:
        """The name, dtype and bytes of each variable that a launch passes after the kernel's own
        arguments. The dtype is uint8 for a struct of several types."""
        return tuple(
            (p.origin.name, p.points_at or UINT8, p.origin.nbytes)
            for p in self.variants.passed
            if isinstance(p.origin, ir.Global)
        )

    def specialise(self, args: Any) -> tuple[Lowered, Any]:
        if self._is_single:
            return self.variants.specialise(args)
        own = self.variants.capability
        device = backends.HOST if own is None else arguments.device_of(args)
        if (key := (device, self._type_name(args))) not in self._others:
            capability = own if device == backends.HOST else compilers.capability_of(device)
            if (capability, key[1]) == (own, self._default_type):
                self._others[key] = self.variants
            else:
                place, _, _, words = self._arguments
                given = cuda.Given(place, words, capability, self._filled)
                self._others[key] = self._lower(given, key[1])
        return self._others[key].specialise(args)

    def _launches_unfetched(self, grid: Any, block: Any, args: Any, shared_mem: int) -> bool:
        """A size behind a pointer may only mask threads that would stay in bounds anyway. The
        host then need not wait for it, and a graph can hold the launch."""
        if not (self.variants.may_skip_fetch and self._is_single):
            return False
        lowered, flat = self.variants.specialise(args, fetches=False)
        if lowered.replay(grid, block, flat, shared_mem):
            return True
        with suppress(CannotRewrite):
            if isinstance(lowered.find(lowered.read(grid, block, flat, shared_mem), flat), Proved):
                lowered.launch(grid, block, flat, shared_mem)
                return True
        self.variants.may_skip_fetch = False
        return False

    def _type_name(self, args: Any) -> str:
        if self._typed_by is None:
            return ""
        arguments.check_count(self.variants.passed, args)
        return type_name_of(self.variants.passed[self._typed_by], args[self._typed_by])

    def __reduce__(self) -> tuple[Any, ...]:
        place, name, fallback, words = self._arguments
        if self._filled:
            return partial(RewrittenKernel, filled=sorted(self._filled)), self._arguments
        return partial(resolve_name("blasify:rewrite"), options=words), (place, name, fallback)

    def __repr__(self) -> str:
        names = [p.name for p in self.variants.passed] or ["..."]
        return f"<rewritten {self.name}({', '.join(names)})>"
