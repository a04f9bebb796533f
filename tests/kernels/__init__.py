"""Model-written CUDA and C kernels in the styles of forums and public suites, with their results.

Each family module lists its kernels. `cases.CASES` gathers them by name.
"""
