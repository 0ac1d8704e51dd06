import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from steadyedge.geometry.rotation import (
    compose_rotations,
    matrix_from_quaternion,
    quaternion_from_rotation_vector,
    rotate_vector,
    rotation_vector_from_quaternion,
)

ROTATION_VECTORS = st.tuples(*[st.floats(-1.7, 1.7)] * 3)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(ROTATION_VECTORS, ROTATION_VECTORS)
def test_quaternion_operations_match_scipy(first_rad, second_rad):
    expected = Rotation.from_rotvec(first_rad) * Rotation.from_rotvec(second_rad)
    first_quaternion = quaternion_from_rotation_vector(*first_rad)

    product = compose_rotations(first_quaternion, quaternion_from_rotation_vector(*second_rad))

    assert matrix_from_quaternion(product) == pytest.approx(expected.as_matrix(), abs=1e-9)
    assert rotate_vector(product, (1.0, 2.0, 3.0)) == pytest.approx(expected.apply([1, 2, 3]), abs=1e-9)
    assert rotation_vector_from_quaternion(first_quaternion) == pytest.approx(first_rad, abs=1e-9)
