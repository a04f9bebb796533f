"""What the planner knows about the hardware that it plans for."""

from dataclasses import dataclass

from blasify.problems import dtypes
from blasify.problems.dtypes import DType


@dataclass(frozen=True)
class Target:
    name: str
    bytes_per_second: float
    float32_flops: float  # the peak, without matrix units
    capability: int = 0  # 90 for compute capability 9.0; 0 for the CPU
    multiprocessors: int = 1
    float64_slowdown: float = 2.0
    shared_bytes: int = 0  # the most that one block may have
    cache_bytes: int = 32 << 20
    has_cufftdx: bool = False

    @property
    def is_gpu(self) -> bool:
        return self.capability > 0

    def plain_flops(self, dtype: DType) -> float:
        """The peak rate of multiply-adds outside the matrix units."""
        if dtypes.real_part(dtype) == dtypes.FLOAT64:
            return self.float32_flops / self.float64_slowdown
        if dtypes.kind(dtype) in "biu":
            return self.float32_flops / (8 if dtype.itemsize == 8 else 2)
        return self.float32_flops

    def gemm_flops(self, dtype: DType, tf32: bool) -> float:
        """Roughly the peak rate of the BLAS library."""
        half_speedup = 14 if self.float64_slowdown <= 2 else 3  # data-centre cards, and others
        if not self.is_gpu and dtype == dtypes.INT8:  # it is done in float64
            return self.plain_flops(dtypes.FLOAT64)
        if not self.is_gpu or (dtype == dtypes.BFLOAT16 and self.capability < 80):
            return self.plain_flops(dtype)
        if dtype == dtypes.INT8:  # before 7.5, four products to an instruction
            return self.float32_flops * (2 * half_speedup if self.capability >= 75 else 4)
        if dtype in dtypes.HALVES:
            return self.float32_flops * half_speedup
        if tf32 and self.capability >= 80:
            return self.float32_flops * half_speedup / 2
        if dtypes.real_part(dtype) == dtypes.FLOAT64 and self.float64_slowdown <= 2:
            return self.float32_flops
        return self.plain_flops(dtype)


CPU = Target("CPU", bytes_per_second=15e9, float32_flops=200e9)

# For making and testing GPU plans on any machine.
H100 = Target(
    "NVIDIA H100 80GB HBM3",
    bytes_per_second=3.0e12,
    float32_flops=67e12,
    capability=90,
    multiprocessors=132,
    shared_bytes=227 << 10,
    cache_bytes=50 << 20,
    has_cufftdx=True,
)
