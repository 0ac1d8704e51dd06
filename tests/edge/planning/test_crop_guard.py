import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from steadyedge import Lens
from steadyedge.motion.rolling_shutter import KNOT_COUNT, row_poses_from_rotation
from steadyedge.motion.wobble import create_zero_field
from steadyedge.planning.crop_guard import CropGuard
from steadyedge_host.sim.optics import create_preset_lens
from tests.support.rendered_clips import render_clip_from_angles

LENS_MODELS = ["pinhole", "radtan", "fisheye"]


def assert_mesh_inside_input(mesh, output_size, input_size):
    input_px = mesh.input_from_output(np.stack(np.meshgrid(*map(np.arange, output_size)), axis=-1))
    assert (input_px > -0.01).all()
    assert (input_px < np.array(input_size) - 0.99).all()


@settings(derandomize=True, deadline=None, max_examples=120)
@given(
    st.sampled_from(LENS_MODELS),
    st.sampled_from([0, 0.01, 0.1, 0.4]),
    st.sampled_from([(161, 91), (64, 64), (200, 113)]),
    st.sampled_from([0.01, 0.1, 0.5, 3, 1e6]),
    st.sampled_from([None, None, None, np.nan, np.inf]),
    st.integers(0, 10_000),
)
def test_build_mesh_stays_inside_input_for_any_request(
    lens_model, crop, size, sigma_rad, non_finite_value, seed
):
    rng = np.random.default_rng(seed)
    guard = CropGuard(create_preset_lens(lens_model, (161, 91)), size, crop)
    row_poses = row_poses_from_rotation(rng.normal(0, sigma_rad, 3), rng.normal(0, 3, (KNOT_COUNT, 2)))
    arguments = [rng.normal(0, sigma_rad, 3), row_poses, rng.normal(0, 2, create_zero_field().shape)]
    if non_finite_value is not None:
        arguments[seed % 3].flat[1] = non_finite_value

    with np.errstate(invalid="ignore"):
        constrained = guard.build_mesh(*arguments)

    assert_mesh_inside_input(constrained.mesh, size, (161, 91))
    assert np.isfinite(constrained.offset_rad).all()


def test_build_mesh_clamps_pose_beyond_margin_and_keeps_full_correction():
    guard = CropGuard(Lens.create_pinhole((640, 360)), (640, 360), 0.1)
    row_poses = row_poses_from_rotation(np.array([0, 0.02, 0]), np.zeros((KNOT_COUNT, 2)))

    constrained = guard.build_mesh(np.array([0, 0.15, 0]), row_poses, create_zero_field())

    assert constrained.is_pose_adjusted
    assert constrained.correction_fraction == 1
    assert 638 < constrained.mesh.input_from_output([[639, 0], [639, 359]])[:, 0].max() <= 639.01


@pytest.mark.parametrize("size", [(1920, 1080), (1280, 720), (640, 360), (320, 180)])
@pytest.mark.parametrize("lens_model", LENS_MODELS)
def test_build_mesh_matches_exact_model_within_tenth_of_pixel(lens_model, size):
    lens = create_preset_lens(lens_model, size)
    offset_rad, readout_rad = np.array([0.02, -0.04, 0.03]), np.array([0.01, 0.03, -0.01])
    guard = CropGuard(lens, size, 0.1)
    points_px = np.random.default_rng(0).uniform(0, np.array(size) - 1, (2000, 2))
    rays = Rotation.from_rotvec(offset_rad).apply(guard.output_lens.rays_from_pixels(points_px))
    expected_px = points_px
    for _ in range(20):
        middle_from_row = Rotation.from_rotvec(np.outer(expected_px[:, 1] / (size[1] - 1) - 0.5, readout_rad))
        expected_px = lens.pixels_from_rays(middle_from_row.apply(rays, inverse=True)) + np.array([2, -1])
    row_poses = row_poses_from_rotation(readout_rad, np.tile([2.0, -1.0], (KNOT_COUNT, 1)))

    constrained = guard.build_mesh(offset_rad, row_poses, create_zero_field())

    assert not constrained.is_pose_adjusted
    assert min(constrained.mesh.input_px.shape[:2]) > 12
    assert np.linalg.norm(constrained.mesh.input_from_output(points_px) - expected_px, axis=1).max() < 0.1


@pytest.mark.parametrize("lookahead", [0, 10])
def test_stabilizer_stays_inside_input_under_extreme_motion(lookahead):
    clip = render_clip_from_angles(
        lambda t: (0.3 * np.sin(23 * t), 0.5 * np.sin(17 * t), 0.4 * np.sin(13 * t)), 1.5
    )

    outputs, stabilizer = clip.stabilize(lookahead=lookahead)

    assert stabilizer.stats()["frames_with_correction_cut"] > 0
    for output in outputs:
        assert_mesh_inside_input(output.shot.mesh, (320, 180), (320, 180))
