"""Simulated exposure pairs, and benchmarks of `deblur`."""
