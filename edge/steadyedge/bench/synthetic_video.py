"""Generates shaky video with matching gyro data, for boards that have neither a clip nor the simulator."""

from collections.abc import Iterator

import cv2
import numpy as np

from steadyedge.geometry.lens import Lens
from steadyedge.geometry.mesh import compute_cell_size_px, compute_node_positions_px
from steadyedge.rig.schema import Calibration, Rig
from steadyedge.warp.warper import Warper
from steadyedge_bridge.records import Float64Array, Frame, GyroSamples, Plane

_FRAME_PERIOD_S, _READOUT_S, _GYRO_RATE_HZ = 1 / 30, 0.02, 1000
_SCENE_SCALE = 1.4
"""Scene width relative to the frame, large enough that the view never reaches the scene's border."""
_SHAKE_COMPONENTS = (0.3, 1.0), (0.9, 0.6), (1.9, 0.5), (3.7, 0.15), (8.3, 0.04)
"""(frequency_hz, amplitude_deg) of the sinusoids that model walking: sway, footsteps and hand tremor."""
_ELLIPSE_COUNT = 40_000
_LUMA_NOISE_SIGMA = 2.0


def create_synthetic_rig(size: tuple[int, int]) -> Rig:
    identity = (1, 0, 0), (0, 1, 0), (0, 0, 1)
    calibration = Calibration(camera_from_gyro=identity, offset_s=0, readout_s=_READOUT_S)
    return Rig(lens=Lens.create_pinhole(size), calibration=calibration)


def generate_gyro_samples(frame_count: int) -> GyroSamples:
    time_s = np.arange(-0.5, frame_count * _FRAME_PERIOD_S + 0.5, 1 / _GYRO_RATE_HZ)
    start_poses, end_poses = (_world_from_camera(time_s + offset / _GYRO_RATE_HZ) for offset in (-0.5, 0.5))
    rotations = start_poses.transpose(0, 2, 1) @ end_poses
    rate_rad_s = (rotations[:, (2, 0, 1), (1, 2, 0)] - rotations[:, (1, 2, 0), (2, 0, 1)]) / 2 * _GYRO_RATE_HZ
    rate_rad_s += np.random.default_rng(0).normal(0, 0.003, rate_rad_s.shape)
    return GyroSamples(np.rint(time_s * 1e9).astype(np.int64), rate_rad_s)


def generate_frames(size: tuple[int, int], frame_count: int) -> Iterator[Frame]:
    """Render a static scene with a rolling shutter and sensor noise."""
    rng = np.random.default_rng(0)
    lens, nodes_px = Lens.create_pinhole(size), compute_node_positions_px(size)
    scene = _render_scene(round(max(size) * _SCENE_SCALE / 2) * 2, rng)
    scene_lens = Lens.create_pinhole(scene.size, lens.focal_px[0])
    rays = lens.rays_from_pixels(nodes_px)
    noise = rng.normal(0, _LUMA_NOISE_SIGMA, (size[1] + 64, size[0] + 64)).round().astype(np.int8)
    warper = Warper()
    for index in range(frame_count):
        row_time_s = index * _FRAME_PERIOD_S + _READOUT_S * nodes_px[:, 0, 1] / (size[1] - 1)
        mesh = scene_lens.pixels_from_rays(rays @ _world_from_camera(row_time_s).transpose(0, 2, 1))
        y, u, v = warper.warp_frame(scene, mesh.astype(np.float32), compute_cell_size_px(size), size)
        top, left = rng.integers(64, size=2)
        frame_noise = noise[top : top + size[1], left : left + size[0]]
        y += frame_noise.view(np.uint8)  # Limited-range luma has enough headroom to prevent wraparound.
        yield Frame(y, u, v, round(index * _FRAME_PERIOD_S * 1e9))


def _world_from_camera(time_s: Float64Array) -> Float64Array:
    phases = np.random.default_rng(1).uniform(0, 2 * np.pi, (len(_SHAKE_COMPONENTS), 3))
    rotation_vectors = np.zeros((len(time_s), 3))
    for (frequency_hz, amplitude_deg), phase in zip(_SHAKE_COMPONENTS, phases, strict=True):
        rotation_vectors += np.radians(amplitude_deg) * np.sin(
            2 * np.pi * frequency_hz * time_s[:, None] + phase
        )
    return np.array([cv2.Rodrigues(rotation_vector)[0] for rotation_vector in rotation_vectors])


def _render_scene(side_px: int, rng: np.random.Generator) -> Frame:
    """Render a dead leaves texture, whose power-law sizes give the edges and spectrum of a natural image."""
    yuv = np.full((side_px, side_px, 3), 128, np.uint8)
    min_radius, max_radius = 0.002, 0.15
    radii = rng.uniform(max_radius**-2, min_radius**-2, _ELLIPSE_COUNT) ** -0.5 * side_px
    centres = rng.integers(side_px, size=(_ELLIPSE_COUNT, 2))
    colours = rng.uniform((50, 105, 105), (200, 150, 150), (_ELLIPSE_COUNT, 3))
    shapes = rng.uniform((0.3, 0), (1, 180), (_ELLIPSE_COUNT, 2))
    for radius, centre, colour, (axis_ratio, angle_deg) in zip(
        radii, centres.tolist(), colours.tolist(), shapes, strict=True
    ):
        axes_px = round(radius * 2), round(radius * 2 * axis_ratio)
        cv2.ellipse(yuv, centre, axes_px, angle_deg, 0, 360, colour, -1)
    luma = yuv[..., 0].astype(np.float32)
    for grid_size in 8, 40, 200, 800:
        shading = rng.normal(0, 6, (grid_size, grid_size)).astype(np.float32)
        luma += cv2.resize(shading, (side_px, side_px), interpolation=cv2.INTER_CUBIC)
    y: Plane = cv2.GaussianBlur(luma, (0, 0), 1.0).clip(16, 235).astype(np.uint8)
    return Frame(y, yuv[::2, ::2, 1].copy(), yuv[::2, ::2, 2].copy(), 0)
