"""Rendered simulations with ground truth, for tests of the stabilizer and of calibration."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.spatial.transform import Rotation

from steadyedge.stabilizer import Stabilizer, stabilize_stream
from steadyedge_bridge.records import Frame, GyroSamples
from steadyedge_host.sim.motion import Motion, generate_motion
from steadyedge_host.sim.scene import street_scene
from steadyedge_host.sim.simulation import SimulatedRecording, simulate

_AXIS_WEIGHTS = [1, 1, 0.3]
"""The image displacement that pitch, yaw and roll cause, in focal lengths per radian."""


@dataclass(frozen=True)
class RenderedClip:
    """A rendered simulation. Use `with_values` to inject faults into its frames or gyro samples."""

    simulation: SimulatedRecording
    frames: list[Frame]
    gyro: GyroSamples | None

    def with_values(self, **changes):
        return replace(self, **changes)

    def stabilize(self, rig=None, **settings):
        """Return the output frames and the stabilizer."""
        stabilizer = Stabilizer(rig or self.simulation.rig, **settings)
        return list(stabilize_stream(stabilizer, self.frames, self.gyro, self.simulation.ois)), stabilizer

    def compute_output_path_px(self, outputs, frame_indices=slice(None)):
        """Return the true path of the virtual camera, based on the simulator's poses of the real camera."""
        real_from_virtual = Rotation.from_matrix(
            [output.world_from_real.T @ output.world_from_virtual for output in outputs]
        )
        poses = self.simulation.world_from_camera[frame_indices] * real_from_virtual
        return (poses[0].inv() * poses).as_rotvec() * outputs[0].lens.focal_px[0] * _AXIS_WEIGHTS

    def compute_output_accelerations_px(self, outputs):
        return np.linalg.norm(np.diff(self.compute_output_path_px(outputs), 2, axis=0), axis=1)

    @property
    def input_accelerations_px(self):
        poses, focal_px = self.simulation.world_from_camera, self.simulation.camera.lens.focal_px[0]
        path_px = (poses[0].inv() * poses).as_rotvec() * focal_px * _AXIS_WEIGHTS
        return np.linalg.norm(np.diff(path_px, 2, axis=0), axis=1)


def render_clip(motion, seconds=3, **options):
    simulation = simulate(motion, seconds, **options)
    return RenderedClip(simulation, list(simulation.frames()), simulation.gyro)


@cache
def render_rotation_clip():
    """Render the rotation of a walk without its translation, so that the pose determines the image."""
    walk = generate_motion("walk", 4, seed=1, intensity=1.5)
    return render_clip(Motion(4, walk.quaternions, generate_motion("still", 4, intensity=0).positions_m), 4)


def render_clip_from_angles(angles_rad, seconds=4, subjects=0, **options):
    """Render a camera at a fixed position. `angles_rad(time_s)` returns its pitch, yaw and roll."""
    time_s = np.arange(-1, seconds + 1, 1 / 500)
    sampled_rad = np.column_stack([angle_rad + 0 * time_s for angle_rad in angles_rad(time_s)])
    motion = Motion.from_angles(-1, 500, sampled_rad, np.tile([0.0, -1.5, 0.0], (len(time_s), 1)))
    return render_clip(motion, seconds, scene=street_scene(subjects=subjects), **options)
