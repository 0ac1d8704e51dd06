"""Measures the CPU time of stabilization on this machine, compared with baselines."""
