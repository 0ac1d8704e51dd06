"""The pose core: computes one warp mesh per frame from sensor and optical flow records.

It has no access to pixels, devices, files or clocks, so the same records always give the same meshes.
"""
