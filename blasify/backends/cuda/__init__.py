"""Runs steps with cuBLAS, cuFFT and generated kernels. `kernels` needs no GPU package."""
