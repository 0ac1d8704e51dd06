"""The CPU kernels of the warp: SIMD, with a scalar fallback."""
