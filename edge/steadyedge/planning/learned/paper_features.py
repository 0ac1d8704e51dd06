"""Input features and output decoding of the `paper` network.

The input is 21 real and 10 virtual poses, 40 ms apart, as quaternions (x, y, z, w) relative to the real pose.
"""

import numpy as np

from steadyedge_bridge.records import Float32Array, Float64Array

FLOW_SIZE = (480, 270)
SAMPLE_TIMES_S = 0.04 * np.arange(-10, 11)
VIRTUAL_SAMPLE_COUNT = 10
FEATURE_COUNT = 4 * (len(SAMPLE_TIMES_S) + VIRTUAL_SAMPLE_COUNT)


def _sample_path(path_rad: Float64Array, frame_indices: Float64Array) -> Float64Array:
    return np.column_stack([np.interp(frame_indices, np.arange(len(path_rad)), axis) for axis in path_rad.T])


def sample_real_path_rad(real_rad: Float64Array, past_frame_count: int, period_s: float) -> Float64Array:
    """Sample `real_rad` at `SAMPLE_TIMES_S` from the current frame. The path is reflected at both ends."""
    last_index = len(real_rad) - 1
    frame_indices = last_index - np.abs(
        (past_frame_count + SAMPLE_TIMES_S / period_s) % max(2 * last_index, 1) - last_index
    )
    return np.asarray(_sample_path(real_rad, frame_indices) - real_rad[past_frame_count])


def compute_features(real_rad: Float64Array, virtual_rad: Float64Array, period_s: float) -> Float32Array:
    """Return the input row. Before the first frame, the virtual path is padded with the real path."""
    past_frame_count = len(virtual_rad)
    real_samples_rad = sample_real_path_rad(real_rad, past_frame_count, period_s)
    frame_indices, virtual_samples_rad = (
        past_frame_count + SAMPLE_TIMES_S[:VIRTUAL_SAMPLE_COUNT] / period_s,
        real_samples_rad[:VIRTUAL_SAMPLE_COUNT],
    )
    if past_frame_count:
        virtual_samples_rad = np.where(
            frame_indices[:, None] < 0,
            virtual_samples_rad,
            _sample_path(virtual_rad, frame_indices) - real_rad[past_frame_count],
        )
    rotation_vectors_rad = np.vstack([real_samples_rad, virtual_samples_rad])
    half_angles_rad = np.linalg.norm(rotation_vectors_rad, axis=1, keepdims=True) / 2
    quaternions = np.hstack(
        [rotation_vectors_rad / 2 * np.sinc(half_angles_rad / np.pi), np.cos(half_angles_rad)]
    )
    return quaternions.astype(np.float32).reshape(1, FEATURE_COUNT)


def decode_output(quaternion_offset: Float32Array) -> Float64Array:
    """Return the small rotation vector of the quaternion `identity + quaternion_offset`."""
    quaternion = quaternion_offset[0] + np.array([0.0, 0, 0, 1])
    return np.asarray(2 * quaternion[:3] / np.linalg.norm(quaternion))
