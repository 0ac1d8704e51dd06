"""`simulate`: creates a synthetic recording with its ground truth."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial.transform import Rotation

from steadyedge.geometry.lens import Lens
from steadyedge.rig.schema import Rig
from steadyedge_bridge.records import Float64Array, Frame, GyroSamples, OisSamples
from steadyedge_host.sim.camera import DAYLIGHT_EXPOSURE_S, SimCamera
from steadyedge_host.sim.motion import Motion, generate_motion
from steadyedge_host.sim.motion_profiles import MotionKind
from steadyedge_host.sim.optics import LensModel, create_preset_lens
from steadyedge_host.sim.scene import Scene, select_texture_detail, street_scene
from steadyedge_host.sim.sensors import GyroModel, OisModel


@dataclass(frozen=True, eq=False)
class SimulatedRecording:
    """The frames and sensor samples that a rig would record, with the ground truth."""

    camera: SimCamera
    times_s: Float64Array
    """Frame times in motion seconds. A frame's `time_ns` is offset from these by `START_NS`."""
    fps: float
    gyro_model: GyroModel
    ois_model: OisModel | None

    def __len__(self) -> int:
        return len(self.times_s)

    def frames(self) -> Iterator[Frame]:
        """Render the frames lazily. Every call yields identical pixels."""
        return map(self.camera.frame, self.times_s.tolist())

    @property
    def motion(self) -> Motion:
        return self.camera.motion

    @cached_property
    def gyro(self) -> GyroSamples:
        return self.gyro_model.generate_samples(self.motion, self.camera.seed)

    @cached_property
    def ois(self) -> OisSamples | None:
        if self.ois_model is None or self.camera.ois_shift is None:
            return None
        return self.ois_model.generate_samples(
            self.motion, self.camera.ois_shift, self.gyro_model, self.camera.seed
        )

    @property
    def rig(self) -> Rig:
        """The ground-truth lens and calibration."""
        rig = Rig(lens=self.camera.lens, calibration=self.gyro_model.get_true_calibration())
        ois_gain = self.ois_model and self.ois_model.gain
        return rig.with_calibration(readout_s=self.camera.readout_s, ois_gain=ois_gain)

    @property
    def world_from_camera(self) -> Rotation:
        """The ground-truth orientation of each frame, at the mid-exposure time of its middle row."""
        middle_row_px = (self.camera.lens.height - 1) / 2
        return self.motion.world_from_camera(self.camera.compute_row_times_s(self.times_s, middle_row_px))


def simulate(
    motion: MotionKind | Motion = "walk",
    seconds: float = 3.0,
    size: tuple[int, int] = (320, 180),
    fps: float = 30.0,
    seed: int = 0,
    *,
    intensity: float = 1.0,
    scene: Scene | None = None,
    lens: LensModel | Lens = "pinhole",
    readout_s: float = 0.02,
    exposure_s: float = DAYLIGHT_EXPOSURE_S,
    light: float = 1.0,
    noise: float = 0.01,
    gyro: GyroModel | None = None,
    ois: OisModel | None = None,
) -> SimulatedRecording:
    """Create a recording whose frames are rendered on demand. A `Lens` in `lens` is scaled to `size`."""
    if isinstance(motion, str):
        motion = generate_motion(motion, seconds, seed, intensity)
    lens = create_preset_lens(lens, size) if isinstance(lens, str) else lens.scale_to_size(size)
    scene = scene or street_scene(seed, detail=select_texture_detail(size[0]))
    ois_shift = ois.compute_shift(motion, lens.focal_px[0] / lens.width) if ois else None
    camera = SimCamera(scene, motion, lens, readout_s, exposure_s, ois_shift, light, noise, seed)
    times_s = np.arange(round(seconds * fps), dtype=np.float64) / fps
    return SimulatedRecording(camera, times_s, fps, gyro or GyroModel(), ois)
