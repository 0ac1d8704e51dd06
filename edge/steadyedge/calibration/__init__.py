"""Estimates gyro extrinsics, time offset, readout time, lens and OIS gain from video with shake."""
