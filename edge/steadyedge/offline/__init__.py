"""Stabilization of recorded files, as opposed to live cameras."""
