"""Runs an H100's plans on the CPU, with the generated kernels compiled by g++.

This checks the kernels' indexing, barriers, alignment and bounds where there is no GPU. It is no
GPU test: cuBLAS and cuFFT steps go to the CPU backend, and a plain FFT stands in for cuFFTDx.
"""

import ctypes
import hashlib
import os
import struct
import subprocess
from functools import cache
from pathlib import Path

from blasify import disk
from blasify.backends import Executable
from blasify.backends.cpu.device import CpuDevice
from blasify.backends.cuda.kernels import kernel_for, maps
from blasify.problems.layout import WORKSPACE
from blasify.steps import LibraryStep, Plan
from blasify.steps.transforms import FusedFilter
from blasify.target import H100

HERE = Path(__file__).parent
KERNEL_FLAGS = (
    "-O0 -fsanitize=kernel-address,alignment,bounds --param=asan-instrumentation-with-call-"
    "threshold=0 --param=asan-stack=0 --param=asan-globals=0 -fno-sanitize-address-use-after-scope"
)


def _built(source, flags):
    folder = disk.folder() / "emulator"
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{hashlib.sha256((source + flags).encode()).hexdigest()}.so"
    if not path.exists():
        partial = path.with_suffix(f".{os.getpid()}")
        command = ["g++", "-std=c++17", "-w", "-fPIC", "-ffp-contract=off", *flags.split()]
        done = subprocess.run(
            [*command, "-x", "c++", "-", "-c", "-o", f"{partial}.o"],
            input=source,
            text=True,
            capture_output=True,
        )
        assert done.returncode == 0, done.stderr[:4000]
        subprocess.run(
            ["gcc", "-shared", f"{partial}.o", "-lm", "-lstdc++", "-o", partial], check=True
        )
        os.remove(f"{partial}.o")
        partial.replace(path)
    return str(path)


@cache
def _runtime():
    return ctypes.CDLL(_built((HERE / "emulator.cpp").read_text(), "-O2"), ctypes.RTLD_GLOBAL)


@cache
def _library(name, body, is_filter):
    _runtime()
    source = (HERE / "emulator.h").read_text() + body
    source += f"""
        extern "C" void entry(const void* p) {{ {name}(*static_cast<const Parameters*>(p)); }}
        extern "C" char __ehdr_start[] __attribute__((visibility("hidden")));
        extern "C" char _end[] __attribute__((visibility("hidden")));
        extern "C" {{ const char* image[] = {{__ehdr_start, _end}}; }}
        extern "C" {{ int nbytes = sizeof(Parameters); }}
    """
    if is_filter:
        source += """extern "C" void block_fft(value_t* points, void*) {
            emulated_fft(points, SIZE, PER_THREAD, sizeof(value_t) == 16); }"""
    return ctypes.CDLL(_built(source, KERNEL_FLAGS + " -fno-gnu-unique"))


def _launcher(step, spans, kernel=None):
    kernel = kernel or kernel_for(step)
    library = _library(kernel.name, kernel.body, isinstance(step, FusedFilter))
    is_filter = isinstance(step, FusedFilter)
    cluster = (step.fft.cluster, step.fft.exchange_bytes(step.dtype)) if is_filter else (1, 0)

    def run(values, stream):
        packed = b""
        for buffer, code in zip(kernel.buffers, kernel.codes, strict=True):
            value = values[buffer]
            packed += (
                struct.pack("dd", value.real, value.imag)
                if code == "D"
                else struct.pack(code, value)
            )
        packed += kernel.constants
        assert len(packed) == ctypes.c_int.in_dll(library, "nbytes").value
        bounds = list((ctypes.c_uint64 * 2).in_dll(library, "image"))
        bounds += [values[buffer] + end for buffer, span in spans.items() for end in span]
        table = (ctypes.c_uint64 * len(bounds))(*bounds)
        faults = _runtime().launch(
            library.entry,
            packed,
            len(packed),
            min(kernel.blocks, 2 * cluster[0])
            if is_filter and step.fft.persistent
            else kernel.blocks,
            *kernel.threads,
            *cluster,
            table,
            len(bounds) // 2,
        )
        assert not faults, f"faults {faults} (1 and 4: out of bounds, 2: misaligned) in {step}"

    return run


class _Rebinder(maps.Rebinder):
    def bind(self, shape, columns, residues, make_step, may_borrow):
        """A kernel that is not borrowed must be the one that planning would give."""
        kernel, is_borrowed = super().bind(shape, columns, residues, make_step, may_borrow)
        if kernel is None:
            return None, False
        step = make_step()
        assert is_borrowed or kernel == kernel_for(step)
        spans = {view.buffer: view.span for view in (*step.inputs, step.out)}
        return Executable(_launcher(step, spans, kernel), 0), is_borrowed


class H100Plans(CpuDevice):
    """The CPU backend, given the very steps that an H100 would get."""

    target = H100


class EmulatedH100(H100Plans):
    def map_rebinder(self):
        return _Rebinder(lambda first: lambda n, c: first._replace(blocks=n, constants=c))

    def bind(self, plan, spans):
        limits = {**spans, WORKSPACE: (0, plan.workspace_bytes)}
        runners = [
            CpuDevice.bind(self, Plan("", (step,), plan.workspace_bytes, 0), spans).run
            if isinstance(step, LibraryStep)
            else _launcher(step, limits)
            for step in plan.steps
        ]

        def run(values, stream):
            for runner in runners:
                runner(values, stream)

        return Executable(run, plan.workspace_bytes)
