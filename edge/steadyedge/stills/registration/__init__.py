"""Geometric and photometric registration of the two exposures."""
