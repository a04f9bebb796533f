"""One GPU: binds each step of a plan to a kernel or a library call."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from cuda.bindings import driver

from blasify.backends import Capture, Executable, Spans, missing_gpu_extra
from blasify.backends.cuda import compiler, graphs, launch
from blasify.backends.cuda.driver import checked, describe
from blasify.backends.cuda.kernels import kernel_for, maps
from blasify.backends.cuda.kernels.source import Kernel, template
from blasify.errors import UnavailableError
from blasify.problems.layout import ALIGNMENT_BYTES, round_up
from blasify.steps import Plan, Step
from blasify.steps.products import BlasStep
from blasify.steps.transforms import Fft, FusedFilter

if TYPE_CHECKING:  # each library is loaded by the first step that needs it
    from blasify.backends.cuda import cublas, cufft


class CudaDevice:
    def __init__(self, index: int) -> None:
        checked(driver.cuInit(0))
        self._index = index
        handle = checked(driver.cuDeviceGet(index))
        self.target = describe(handle)
        self.enter = launch.context_entry(checked(driver.cuDevicePrimaryCtxRetain(handle)))
        # Never unloaded: captured graphs refer to them, and they do not multiply with shapes.
        self._functions: dict[tuple[str, object], Any] = {}
        self._captures = graphs.Captures()
        self._retired: deque[object] = deque()

    def capture(self, stream: int) -> Capture | None:
        return self._captures.of(stream)

    def retire(self, thing: object) -> None:
        self._retired.append(thing)

    def leave(self) -> None:
        checked(driver.cuCtxPopCurrent())

    def synchronize(self) -> None:
        checked(driver.cuCtxSynchronize())

    def sweep(self) -> None:
        self._captures.sweep()
        if self._retired:
            taken = []
            with suppress(IndexError):
                while True:
                    taken.append(self._retired.popleft())
            self.synchronize()

    def bind(self, plan: Plan, spans: Spans) -> Executable:
        work_area_offset = round_up(plan.workspace_bytes, ALIGNMENT_BYTES)
        try:
            bound = [self._bind_step(step, work_area_offset) for step in plan.steps]
        except ModuleNotFoundError as error:
            raise missing_gpu_extra(error) from error
        runners = [step.run for step in bound]
        work_area_bytes = max((step.workspace_bytes for step in bound), default=0)
        nbytes = work_area_offset + work_area_bytes if work_area_bytes else plan.workspace_bytes
        getters = list(dict.fromkeys(step.resources for step in bound if step.resources))
        if len(bound) == 1 and not getters:
            return bound[0]._replace(workspace_bytes=nbytes)

        def resources(stream: int) -> object:
            return [get(stream) for get in getters]

        def run_all(values: list[Any], stream: int) -> None:
            # Whatever has to be made again may fail, so that comes before the first write.
            _held = resources(stream) if getters else None
            for runner in runners:
                runner(values, stream)

        def run_and_free(values: list[Any], stream: int) -> None:
            try:
                run_all(values, stream)
            finally:
                if self._retired and self.capture(stream) is None:
                    self.sweep()

        is_cached = all(map(_fits_cache, plan.steps))
        return Executable(run_all if is_cached else run_and_free, nbytes, None, resources)

    def _bind_step(self, step: Step, work_area_offset: int) -> Executable:
        """Its `workspace_bytes` is only the work area that its library wants."""
        if isinstance(step, BlasStep):
            from blasify.backends.cuda import blas

            return blas.bind(step, self._index, lambda: self._cublas_handles, work_area_offset)
        if isinstance(step, Fft):
            from blasify.backends.cuda import cufft

            return cufft.runner(step, self._fft_plans, work_area_offset, self.target.capability)
        kernel = kernel_for(step)
        if isinstance(step, FusedFilter):
            return self._filter_launcher(step, kernel)
        return self._launcher(kernel)

    # Threads that meet in one of these must all get the first one's result, hence `setdefault`.
    @cached_property
    def _cublas_handles(self) -> "cublas.Handles":
        from blasify.backends.cuda import cublas

        handles: cublas.Handles = vars(self).setdefault("_cublas_handles", cublas.Handles(self))
        return handles

    @cached_property
    def _fft_plans(self) -> "cufft.PlanCache":
        from blasify.backends.cuda import cufft

        plans: cufft.PlanCache = vars(self).setdefault("_fft_plans", cufft.PlanCache(self))
        return plans

    def _function(self, kernel: Kernel, variant: object, build: Callable[[], bytes]) -> Any:
        key = kernel.body, variant
        if key not in self._functions:
            module = checked(driver.cuModuleLoadData(build()))
            self._functions[key] = checked(driver.cuModuleGetFunction(module, kernel.name.encode()))
        return self._functions[key]

    def _launcher(self, kernel: Kernel) -> Executable:
        return self._binder(kernel)(kernel.blocks, kernel.constants)

    def _binder(self, kernel: Kernel) -> Callable[[int, bytes], Executable]:
        function = self._function(
            kernel, None, lambda: compiler.compiled(kernel.source, self.target.capability)
        )
        return launch.binder(kernel, function)

    def map_rebinder(self) -> maps.Rebinder[Executable]:
        return maps.Rebinder(self._binder)

    def _filter_launcher(self, step: FusedFilter, kernel: Kernel) -> Executable:
        from blasify.backends.cuda import cufftdx

        compiler.check_linkable(self.target.capability)
        transform = step.fft, step.dtype, self.target.capability
        nbytes = step.fft.shared_bytes(step.dtype, cufftdx.shared_bytes(*transform))
        if nbytes > self.target.shared_bytes:
            raise UnavailableError(
                f"the kernel needs {nbytes} bytes of shared memory and the card has "
                f"{self.target.shared_bytes}"
            )
        function = self._function(
            kernel, transform, lambda: cufftdx.cubin(kernel.name, kernel.source, *transform)
        )
        attribute = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        checked(driver.cuFuncSetAttribute(function, attribute, nbytes))
        if step.fft.persistent:
            resident = _resident_clusters(function, kernel, nbytes) * step.fft.cluster
            kernel = kernel._replace(blocks=min(kernel.blocks, resident))
        return launch.launcher(kernel, function, nbytes)

    def _hold(self, seconds: float, stream: int) -> None:
        kernel = Kernel("hold", template("hold"), 1, (1, 1), (0,), ("Q",), b"")
        self._launcher(kernel).run([int(seconds * 1e9)], stream)

    def differ(self, values: list[Any], stream: int) -> None:
        """Launches differ.cu, with a value for each field of its parameter."""
        blocks, codes = 8 * self.target.multiprocessors, tuple("QQQQddQ")
        kernel = Kernel("differ", template("differ"), blocks, (256, 1), (*range(7),), codes, b"")
        self._launcher(kernel).run(values, stream)

    @contextmanager
    def _event(self) -> Iterator[Any]:
        event = checked(driver.cuEventCreate(0))
        try:
            yield event
        finally:
            driver.cuEventDestroy(event)

    def _host_seconds(self, work: Callable[[], object], stream: int) -> float:
        checked(driver.cuStreamSynchronize(stream))
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    def device_seconds(self, work: Callable[[], object], stream: int, repeats: int) -> float:
        with self._event() as start, self._event() as stop:
            self._hold(min(1.5 * repeats * self._host_seconds(work, stream), 0.05) + 1e-4, stream)
            checked(driver.cuEventRecord(start, stream))
            for _ in range(repeats):
                work()
            checked(driver.cuEventRecord(stop, stream))
            checked(driver.cuEventSynchronize(stop))
            return float(checked(driver.cuEventElapsedTime(start, stop))) / 1e3 / repeats

    def waits(self, work: Callable[[], object], stream: int) -> bool:
        with self._event() as released:
            self._hold(3 * self._host_seconds(work, stream) + 0.02, stream)
            checked(driver.cuEventRecord(released, stream))
            work()
            (status,) = driver.cuEventQuery(released)
            self.synchronize()
            return bool(status == driver.CUresult.CUDA_SUCCESS)

    def versions(self) -> dict[str, str]:
        from blasify.backends.cuda import cublas, cufft

        return {
            "driver": str(checked(driver.cuDriverGetVersion())),
            "NVRTC": compiler.version(),
            "cuBLAS": cublas.version(),
            "cuFFT": cufft.version(),
        }

    def clear_caches(self) -> None:
        if "_fft_plans" in vars(self):
            self._fft_plans.clear()
        self.sweep()


def _fits_cache(step: Step) -> bool:
    """If not, its library plan lasts for one call, unless a `plan` or a graph holds it."""
    if not isinstance(step, Fft):
        return True
    from blasify.backends.cuda import cufft

    return cufft.plan_bytes(step.lengths, step.dtype) <= cufft.CACHE_BYTES


def _resident_clusters(function: Any, kernel: Kernel, shared_bytes: int) -> int:
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = kernel.blocks, 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = (*kernel.threads, 1)
    config.sharedMemBytes = shared_bytes
    status, count = driver.cuOccupancyMaxActiveClusters(function, config)
    if status or not count:
        raise UnavailableError("the card has no room for this cluster of blocks")
    return int(count)
