"""Sparse optical flow: converts luma planes to `Flow` records."""
