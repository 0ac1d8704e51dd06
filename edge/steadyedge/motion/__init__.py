"""Estimates the motion of the real camera from gyro samples, OIS samples and optical flow."""
