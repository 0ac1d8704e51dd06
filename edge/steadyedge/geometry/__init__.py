"""Rotations, lens models, warp meshes and image size limits."""
