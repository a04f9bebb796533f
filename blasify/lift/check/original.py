"""Runs the user's kernel as it was written: compiled on a GPU, and otherwise by the interpreter."""

import copy
import dataclasses
import itertools
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from blasify import backends
from blasify.arrays.views import address, reach, view
from blasify.errors import ArgumentError, ArgumentTypeError, CannotRewrite, CaptureError
from blasify.lift import ir
from blasify.lift.check import interpreter
from blasify.lift.check.passing import Passing
from blasify.lift.frontends.cuda import Given, Source
from blasify.lift.frontends.cuda.standalone import Standalone
from blasify.lift.launch import arguments
from blasify.lift.launch.shape import Dim3, Launch

# The check's data is not the caller's, and a failed assert would end the process's use of the GPU.
_NO_ASSERTS = """#undef assert
#define assert(...) ((void)0)
#define __assert_fail(...) ((void)0)
#define _wassert(...) ((void)0)
"""
_GRID_BARRIER = re.compile(
    r"(\w+)\s*=\s*[\w:]*this_grid\(\)(?s:.*)(?:\b\1\.sync\(|sync\(\s*\1\s*\))"
    r"|this_grid\(\)\s*\.sync|sync\([\w:\s]*this_grid"
)


class Compiled(NamedTuple):
    function: Any
    how: str
    most_threads: int
    most_shared_bytes: int
    variables: tuple[int, ...] = ()  # the addresses of its module's, which a launch fills

    def takes(self, launch: Launch) -> bool:
        threads = math.prod(launch.block)
        return threads <= self.most_threads and launch.shared_bytes <= self.most_shared_bytes


class Original(ABC):
    """Each front end says how its kernels are compiled and launched on a GPU."""

    def __init__(self, name: str) -> None:
        self._name, self._compiled = name, dict[int, Compiled | CannotRewrite]()

    def compiled(self, device: int) -> Compiled:
        """Raises CannotRewrite if it does not compile."""
        if device not in self._compiled:
            import cupy

            if cupy.cuda.get_current_stream().is_capturing():
                raise CaptureError(f"the original of {self._name} has not been compiled")
            self._compiled[device] = self._compile(device)
        if isinstance(found := self._compiled[device], CannotRewrite):
            raise CannotRewrite(*found.args)
        return found

    def standalone(self) -> Standalone | None:
        """Gives it as text for nvcc, if it is C++."""
        return None

    @abstractmethod
    def _compile(self, device: int) -> Compiled | CannotRewrite: ...

    @abstractmethod
    def on_gpu(self, launch: Launch, device: int, values: Sequence[Any]) -> None:
        """On CuPy's current stream. A buffer among `values` may be a flat array of its bytes."""

    def interpreted(
        self,
        kernel: ir.Kernel,
        launch: Launch,
        values: Sequence[Any],
        blocks: Sequence[Dim3] | None = None,
        budget: float | None = None,
        allocations: Mapping[int, tuple[int, int]] | None = None,
    ) -> dict[int, Any]:
        """For each buffer that it writes, a mask of the bytes. It may read all of `allocations`."""
        spans = {n: (0, buffer.nbytes) for n, buffer in launch.buffers.items()} | dict(
            allocations or {}
        )
        given = [
            _bytes_around(x, *spans[n])
            if n in launch.buffers
            else x
            if p.is_pointer
            else arguments.fields(p, x)
            for n, (p, x) in enumerate(zip(kernel.parameters, values, strict=True))
        ]
        return interpreter.execute(
            kernel,
            launch.grid,
            launch.block,
            given,
            launch.shared_bytes,
            blocks=blocks,
            budget=budget,
            slices={n: (-low, launch.buffers[n].nbytes - low) for n, (low, _) in spans.items()},
        )

    def on_host(
        self,
        kernel: ir.Kernel,
        launch: Launch,
        values: Sequence[Any],
        allocations: Mapping[int, tuple[int, int]],
    ) -> None:
        """If it fails part of the way through, the buffers are put back as they were."""
        buffers = [view(values[n], (b.nbytes,), dtype=np.uint8) for n, b in launch.buffers.items()]
        saved = [(buffer, buffer.copy()) for buffer in buffers if buffer.flags.writeable]
        try:
            self.interpreted(kernel, launch, values, allocations=allocations)
        except BaseException:
            for buffer, content in saved:
                buffer[...] = content
            raise


class CudaOriginal(Original):
    """`source` is None for a kernel that the front end cannot read. If it `fills`, a launch
    has an array for each of the source's variables outside the kernel."""

    def __init__(
        self, given: Given, name: str, source: Source | None, has_asserts: bool, fills: bool = True
    ) -> None:
        super().__init__(name)
        self._symbols = source.symbols if source and fills else []
        self._passing = Passing(source.parameters, source.declared) if source else Passing((), ())
        self._given, self._source = given, source
        self._head = "" if has_asserts else _NO_ASSERTS
        # CuPy gives one module for one text, and this one's variables are overwritten.
        self._head += "// Each launch fills its variables.\n" * bool(self._symbols)
        self._is_cooperative = bool(
            _GRID_BARRIER.search(source.used_code if source else given.text)
        )

    def standalone(self) -> Standalone | None:
        return self._source.standalone if self._source else None

    def taking(self, passing: Passing) -> "CudaOriginal":
        """Gives the same compiled kernel, for other flat parameters."""
        other = copy.copy(self)
        other._passing = passing
        return other

    def adopt(self, device: int, function: Any) -> None:
        """Takes the caller's own CuPy function, unless the check's data could trip an assert in
        it, or would overwrite its module's variables."""
        from blasify.backends.cuda.original import limits

        text = f"{self._given.text} {self._given.files.texts}"
        if not self._symbols and not re.search(r"(?<!static_)assert", text):
            self._compiled[device] = Compiled(function, "as CuPy compiled it", *limits(function))

    def _compile(self, device: int) -> Compiled | CannotRewrite:
        """By the first way that works, of those that share the least with the front end."""
        import cupy

        errors = []
        with cupy.cuda.Device(device):
            for how, build in self._ways(backends.device(device).target.capability):
                try:
                    function, variables = build()
                except CannotRewrite as error:
                    errors.append(error)
                else:
                    from blasify.backends.cuda.original import limits

                    return Compiled(function, how, *limits(function), variables)
        return CannotRewrite(errors[-1 if self._source else 0].reason)

    def _ways(self, capability: int) -> Iterator[tuple[str, Callable[[], Any]]]:
        try:
            from blasify.backends.cuda import original
        except ModuleNotFoundError as error:
            raise backends.missing_gpu_extra(error) from error

        given, source, options = self._given, self._source, self._given.options
        entry, named = (source.entry, source.compiler.name) if source else (self._name, "")
        texts = [given.included(text) for text in ([source.text] if source else given.candidates())]
        # A compiler's cache does not see that a header has changed.
        head = f"// {given.digest}\n{self._head}"
        is_kernel = source is None or source.is_global
        variables = [symbol.name for symbol in self._symbols]
        for text, folders in texts if is_kernel and named in ("NVRTC", "") else ():
            words = dataclasses.replace(options, folders=folders).words
            whole = f"{head}#line 1\n{text}"
            build = partial(original.by_raw_module, whole, entry, words, source is None, variables)
            yield "compiled by NVRTC as for RawKernel", build
        for text, folders in texts if is_kernel and named in ("nvcc", "") and not variables else ():
            whole = "\n".join([head, *options.directives, "#line 1", text])
            yield (
                "compiled by nvcc",
                partial(original.by_nvcc, whole, entry, capability, options.for_nvcc, folders),
            )
        if source is not None:
            others = (*options.others, *["-ftz=true"] * source.compiler.flushes)
            others += ("-std=c++20",) * (source.compiler.standard == "c++20")
            build = partial(
                original.by_nvrtc, source.device_source, entry, capability, others, variables
            )
            yield "compiled by NVRTC with stand-ins for a host's headers", build

    def on_gpu(self, launch: Launch, device: int, values: Sequence[Any]) -> None:
        """A launch with no `arguments` has values as RawKernel takes them."""
        function, _, threads, shared_bytes, variables = compiled = self.compiled(device)
        if not compiled.takes(launch):
            raise ArgumentError(
                f"block is {launch.block} and shared_mem is {launch.shared_bytes}; as compiled, "
                f"{self._name} takes at most {threads} threads and {shared_bytes} bytes. Use less"
            )
        given = (
            self._passing.passed(launch, values)
            if launch.arguments
            else self._fitted(function, values)
        )
        count = len(given) - len(variables)
        with self._filled(variables, given[count:]) if variables else nullcontext():
            function(
                launch.grid,
                launch.block,
                tuple(given[:count]),
                shared_mem=launch.shared_bytes,
                enable_cooperative_groups=self._is_cooperative,
            )

    def _filled(self, variables: Sequence[int], arrays: Sequence[Any]) -> Any:
        from blasify.backends.cuda.original import Filling, filled

        fillings = []
        for place, array, symbol in zip(variables, arrays, self._symbols, strict=True):
            source, nbytes = (0, 0) if array is None else (address(array), reach(array))
            count = min(nbytes, symbol.nbytes)
            fillings.append(Filling(place, symbol.nbytes, source, count, not symbol.is_constant))
        return filled(fillings)

    def _fitted(self, function: Any, values: Sequence[Any]) -> list[Any]:
        """The compiled kernel knows the sizes of its parameters, which settles Python's floats."""
        from blasify.backends.cuda import original

        sizes = original.parameter_bytes(function)
        if sizes and len(sizes) != len(values):
            raise ArgumentTypeError(
                f"args is {len(values)} items and {self._name} has {len(sizes)} parameters; pass "
                "one for each"
            )
        narrow = {(float, 4): np.float32, (float, 2): np.float16, (complex, 8): np.complex64}
        pairs = itertools.zip_longest(values, sizes)
        return [narrow[type(x), size](x) if (type(x), size) in narrow else x for x, size in pairs]


def _bytes_around(array: Any, low: int, high: int) -> Any:
    """From `low` to `high`, counted from its first element."""
    own = view(array, (reach(array),), dtype=np.uint8)
    if not own.size or (low, high) == (0, own.size):
        return own
    first = as_strided(own, (2,), (low,))[1:]
    return as_strided(first, (high - low,), (1,))
