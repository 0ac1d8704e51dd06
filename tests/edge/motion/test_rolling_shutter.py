import numpy as np
from scipy.spatial.transform import Rotation

from steadyedge.geometry.rotation import matrix_from_quaternion
from steadyedge.motion.rolling_shutter import integrate_rates


def compute_coning_pose(time_s):
    return Rotation.from_rotvec(0.3 * np.column_stack([np.sin(9 * time_s), np.cos(9 * time_s), time_s]))


def test_integrate_rates_is_accurate_for_coning_motion():
    sample_s = np.arange(0, 1, 0.002)
    delta_rotations = compute_coning_pose(sample_s - 1e-6).inv() * compute_coning_pose(sample_s + 1e-6)
    rate_rad_s = np.ascontiguousarray(delta_rotations.as_rotvec() / 2e-6)
    query_s = np.random.default_rng(0).uniform(0, 0.99, 50)

    rotations = Rotation.from_matrix(matrix_from_quaternion(integrate_rates(sample_s, rate_rad_s, query_s)))

    errors = compute_coning_pose(query_s).inv() * compute_coning_pose(sample_s[:1]) * rotations
    assert errors.magnitude().max() < 1e-4
