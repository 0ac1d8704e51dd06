"""numba compilation and the building blocks that kernels share."""
