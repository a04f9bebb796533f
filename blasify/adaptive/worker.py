"""Analyses a launch, and compiles its rewrite's kernels, in a process that uses no GPU.

A thread would not do: each launch of the program would wait for the interpreter's lock.
"""

import atexit
import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from blasify import backends
from blasify.arrays import numpy_kind
from blasify.errors import CannotRewrite
from blasify.steps import LibraryStep, Plan
from blasify.steps.products import Gemm, Syrk, Trsm
from blasify.steps.transforms import Fft, FusedFilter
from blasify.target import Target

if TYPE_CHECKING:
    from blasify.lift import ir
    from blasify.lift.calls.model import Calls
    from blasify.lift.calls.runner import Runner
    from blasify.lift.launch.placement import Arguments
    from blasify.lift.launch.shape import Launch

_COMPILERS = 4  # a split product has as many kernels, and the original runs until all are ready


class Job(NamedTuple):
    kernel: "ir.Kernel"
    launch: "Launch"
    numbers: list[Any]  # the arguments, with None for each pointer
    device: int
    target: Target
    calls: "Calls | None"  # of a rewrite that is already checked


class Findings(NamedTuple):
    calls: "Calls"
    notes: dict[str, int]
    work: int
    checked: str
    routines: str
    seconds: float  # by the cost model
    # Whether a call that needs memory follows one that overwrites an input. If there were none
    # left, the launch could neither go on nor be begun again.
    may_strand: bool


def analyse(job: Job) -> Findings:
    from blasify.lift import rewrites
    from blasify.lift.calls.runner import Binder, Runner
    from blasify.lift.check.original import Original
    from blasify.lift.launch.placement import Arguments
    from blasify.lift.symbolic import terms

    class Uncompiled(Original):
        _compile = on_gpu = NotImplemented

    calls, notes, work, checked = job.calls, dict[str, int](), 0, ""
    if calls is None:
        given = Arguments(job.launch, backends.HOST, numpy_kind.KIND, job.numbers)
        with terms.scope():
            rewrite, checked, _ = next(rewrites.candidates(job.kernel, Uncompiled(""), given))
        calls, notes, work = rewrite.calls, rewrite.notes, rewrite.work
    runner = Runner(calls)
    made = list(Binder(runner, job.launch, numpy_kind.KIND, job.device).plans())
    plans = [plan for _, plan, _ in made if plan is not None]
    if job.target.is_gpu:
        _compile(plans, job.target)
    may_strand = any(
        number > runner.first_in_place and (plan is None or plan.workspace_bytes)
        for number, plan, _ in made
    )
    seconds = sum(plan.seconds for plan in plans)
    return Findings(calls, notes, work, checked, routines(calls, plans), seconds, may_strand)


def routines(calls: "Calls", plans: Sequence[Plan]) -> str:
    """Names the operations that the calls are, and the libraries that their plans use."""
    used = [call.operation for call in calls.calls]
    libraries = dict.fromkeys((Gemm, Syrk, Trsm), "cuBLAS") | {Fft: "cuFFT", FusedFilter: "cuFFTDx"}
    steps = [step for plan in plans for step in plan.steps]
    by = dict.fromkeys(libraries[type(step)] for step in steps if type(step) in libraries)
    return (", ".join(dict.fromkeys(used)) or "no call") + f" ({', '.join(by)})" * bool(by)


def routines_of(runner: "Runner", given: "Arguments") -> str:
    from blasify.lift.calls.runner import Binder

    made = Binder(runner, given.launch, given.kind, given.device).plans()
    return routines(runner.calls, [plan for _, plan, _ in made if plan is not None])


def _compile(plans: Sequence[Plan], target: Target) -> None:
    """Into the cache folder, where the program then finds them."""
    from blasify.backends.cuda import compiler, cufftdx
    from blasify.backends.cuda.kernels import kernel_for

    sources = set[str]()
    for step in (step for plan in plans for step in plan.steps):
        if isinstance(step, FusedFilter):
            kernel = kernel_for(step)
            cufftdx.cubin(kernel.name, kernel.source, step.fft, step.dtype, target.capability)
        elif not isinstance(step, LibraryStep):
            sources.add(kernel_for(step).source)
    with ThreadPoolExecutor(_COMPILERS) as pool:
        list(pool.map(lambda source: compiler.compiled(source, target.capability), sources))


def can_start() -> bool:
    """A frozen or embedding program has no Python to start."""
    return Path(sys.executable or "").name.lower().startswith("python")


class Worker:
    """It starts at once, so that its imports overlap the reading of the source."""

    def __init__(self) -> None:
        self._answer, self._parent = tempfile.TemporaryFile(), os.getpid()  # noqa: SIM115
        settings = {
            "PYTHONPATH": os.pathsep.join(
                [str(Path(__file__).parents[2]), *filter(None, sys.path)]
            ),
            "CUDA_VISIBLE_DEVICES": "",
            "OPENBLAS_NUM_THREADS": "1",
        }
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {__name__} as worker; worker.serve()"],
            stdin=subprocess.PIPE,
            stdout=self._answer,
            stderr=subprocess.DEVNULL,
            env=os.environ | settings,
        )
        atexit.register(self.close)

    def send(self, job: Job) -> None:
        assert self._process.stdin is not None
        with self._process.stdin as pipe:
            pipe.write(pickle.dumps(job))

    def is_running(self) -> bool:
        return self._process.poll() is None

    def findings(self) -> Findings:
        """Waits for them. Raises what the analysis raised."""
        status = self._process.wait()
        self._answer.seek(0)
        content = self._answer.read()
        self.close()
        if status or not content:
            raise ChildProcessError(f"the analysis ended with status {status}")
        if isinstance(answer := pickle.loads(content), Findings):
            return answer
        raise answer

    def close(self) -> None:
        atexit.unregister(self.close)
        if os.getpid() == self._parent:
            self._process.kill()
            self._process.wait()
        assert self._process.stdin is not None
        with contextlib.suppress(OSError):  # a broken pipe
            self._process.stdin.close()
        self._answer.close()


def serve() -> None:
    import blasify.lift.rewrites  # noqa: F401 (while the job is being made)

    job: Job = pickle.load(sys.stdin.buffer)
    if job.device != backends.HOST:
        backends.describe_only(job.device, job.target)
    answer: Findings | Exception
    try:
        answer = analyse(job)
    except CannotRewrite as error:
        answer = CannotRewrite(*error.args)
    except Exception as error:
        answer = RuntimeError(f"{type(error).__name__}: {error}")
    sys.stdout.buffer.write(pickle.dumps(answer))
    sys.stdout.flush()
    os._exit(0)
