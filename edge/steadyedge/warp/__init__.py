"""Resamples YUV420 frames through a mesh."""
