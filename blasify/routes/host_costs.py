"""The cost model for the CPU backend, where NumPy and SciPy run the steps."""

import math

from blasify.problems import dtypes
from blasify.problems.problem import Map, least_bytes
from blasify.steps import Fft, FusedFilter, Gemm, Product, Reduce, Step, Sweep
from blasify.target import Target

CALL_SECONDS = 20e-6
BLAS_CALL_SECONDS = 0.15e-6
EINSUM_TERM_SECONDS = 0.3e-9
EINSUM_LOOP_SECONDS = 8e-9
FFT_FLOPS = 10e9


def seconds(step: Step, target: Target) -> float:
    match step:
        case Map():
            last = step.out.rank - 1
            turned = any(view.varying[-1:] not in ([], [last]) for view in step.inputs)
            return CALL_SECONDS + least_bytes(step) / target.bytes_per_second * (5 if turned else 2)
        case Gemm():
            m, n, k = step.m, step.n, step.k
            flops = 2 * m * n * k * (4 if step.dtype.kind == "c" else 1)
            nbytes = (m * k + k * n + m * n) * step.dtype.itemsize
            nbytes *= 8 if step.dtype in dtypes.HALVES else 1 if min(m, n) == 1 else 2
            each = flops / target.plain_flops(step.dtype) + nbytes / target.bytes_per_second
            if m == n == 1 and step.a.ld > 1 and not step.a.transposed:
                each *= 16  # a dot product that uses one element of each cache line
            return step.calls * (CALL_SECONDS + step.batch * (BLAS_CALL_SECONDS + each))
        case Reduce() | Product():
            work = step.work
            terms = math.prod(map(float, work.shape))
            largest = max(work.factors, key=lambda factor: factor.nbytes)
            inner = work.shape[largest.varying[-1]] if largest.varying else 1
            casts = any(f.dtype != dtypes.widened(work.dtype) for f in work.factors)
            unit = all(abs(f.strides[largest.varying[-1]]) <= 1 for f in work.factors if inner > 1)
            slow = (4 if casts else 1) * (1 if unit and len(work.factors) <= 2 else 5)
            slow *= 4 if work.dtype.kind == "c" else 1
            each = EINSUM_TERM_SECONDS * slow + EINSUM_LOOP_SECONDS / inner
            return CALL_SECONDS + terms * each + least_bytes(work) / target.bytes_per_second
        case Sweep():
            terms = math.prod(map(float, step.work.shape))
            return CALL_SECONDS + terms * len(step.work.expression.nodes) * EINSUM_TERM_SECONDS
        case Fft():
            return CALL_SECONDS + 5 * step.data.size * math.log2(step.data.shape[1]) / FFT_FLOPS
        case FusedFilter():
            samples = math.prod(step.out.shape[:-1]) * step.segments * step.fft.length
            # It is cuFFTDx's algorithm on SciPy, for checking: never the first choice.
            return 1 + samples * math.log2(step.fft.length) / FFT_FLOPS
