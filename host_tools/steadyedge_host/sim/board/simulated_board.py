"""Camera, IMU and OIS models on one simulated board, with ground truth and fault injection."""

import random
from collections.abc import Iterable

import numpy as np

from steadyedge.board.hardware import Hardware
from steadyedge.geometry.lens import Lens
from steadyedge.motion.records import FrameTiming
from steadyedge.rig.schema import Calibration, Rig, Simulation
from steadyedge_bridge.cameras.camera import Camera
from steadyedge_bridge.cameras.driver import MAX_EXPOSURE_DUTY_CYCLE
from steadyedge_bridge.cameras.settings import CameraSettings
from steadyedge_bridge.clock import Clock
from steadyedge_bridge.gyros.settings import GyroSettings
from steadyedge_bridge.hall.settings import HallSettings
from steadyedge_bridge.records import Colour, Frame
from steadyedge_bridge.service import SensorService
from steadyedge_host.sim.board.cameras import CameraFaults, SimJetsonCamera, SimPiCamera, SimUsbCamera
from steadyedge_host.sim.board.cameras.common import Size
from steadyedge_host.sim.board.chips.ads1x15 import Ads1015, Ads1115
from steadyedge_host.sim.board.chips.imu import ImuModel
from steadyedge_host.sim.board.chips.ois import OIS_SETTINGS, OisController
from steadyedge_host.sim.board.chips.registry import GYRO_MODELS
from steadyedge_host.sim.board.clock import VirtualClock
from steadyedge_host.sim.board.cooperative_clock import CooperativeClock
from steadyedge_host.sim.board.frame_source import SceneFrameSource
from steadyedge_host.sim.board.i2c import ChipModel, SimulatedBus
from steadyedge_host.sim.board.timeline import OIS_MODEL, MotionTimeline
from steadyedge_host.sim.camera import DAYLIGHT_EXPOSURE_S

CameraModel = SimPiCamera | SimJetsonCamera | SimUsbCamera
_CAMERA_MODELS: dict[str, type[CameraModel]] = {
    "pi": SimPiCamera,
    "jetson": SimJetsonCamera,
    "usb": SimUsbCamera,
}
_TIMESTAMP_DELAYS_NS = {"pi": 0, "jetson": 46_000_000, "usb": 5_000_000}
"""Approximate delay of each camera's timestamps, used only to match a frame with its exposure."""
CAMERA_FROM_GYRO = np.array([[0.0, -1, 0], [0, 0, -1], [1, 0, 0]])
"""Extrinsics of a horizontal HAT (x forward, y left, z up) below a forward-facing camera."""
_SENSE_HAT_AXIS_SIGNS = (1, -1, -1)
"""Axis signs of the Sense HAT's IMU: y points right and the native z up, so right-handed z points down."""
_BIAS_RAD_S = (0.004, -0.006, 0.003)
_VOLTS_PER_COUNT = 4.096 / 32768


class SimulatedBoard(Hardware):
    """Simulated `Hardware` with fault injection.

    At any time, `gyro.vanish()` disconnects the gyro and `faults.stalled = True` stalls the camera.
    """

    def __init__(self, rig: Rig, clock: Clock) -> None:
        settings = self.settings = rig.simulation or Simulation()
        self._hall_settings = rig.hall or (OIS_SETTINGS["short_buffer"] if settings.ois else None)
        self._camera_settings = rig.camera
        self.timeline = MotionTimeline(settings, settings.ois, clock.now_ns())
        self.frame_source = SceneFrameSource(settings, self.timeline, clock, self._get_optics)
        self.faults = CameraFaults(rng=random.Random(settings.seed))
        self._cooperative_clock = CooperativeClock(clock) if isinstance(clock, VirtualClock) else None
        self.camera_model = _CAMERA_MODELS[settings.camera](
            self.frame_source, self._cooperative_clock or clock, faults=self.faults
        )
        is_sense_hat = settings.chip == "lsm9ds1"
        self._camera_from_gyro = CAMERA_FROM_GYRO * (_SENSE_HAT_AXIS_SIGNS if is_sense_hat else 1)
        # `_BIAS_RAD_S` is in the chip's native axes.
        self._bias_rad_s = np.multiply(_BIAS_RAD_S, (1, 1, -1 if is_sense_hat else 1))
        self._gyro_settings = rig.gyro
        self.gyro = None if settings.chip == "none" else self._create_gyro_model(clock)
        self.hall = self._create_hall_model(clock, self._hall_settings) if self._hall_settings else None
        self.bus = SimulatedBus(clock, filter(None, [self.gyro, self.hall]), settings.bus_hz)
        super().__init__(clock, self.camera_model.system, lambda bus_number: self.bus, None)

    def add_declared_devices(self, rig: Rig) -> Rig:
        return rig.with_values(hall=self._hall_settings)

    def open_camera(self, settings: CameraSettings) -> Camera:
        camera = super().open_camera(settings)
        self._camera_settings, self._size = settings, camera.info.size
        period_ns = self.camera_model.period_ns
        auto_exposure_s = min(
            DAYLIGHT_EXPOSURE_S / self.settings.light, MAX_EXPOSURE_DUTY_CYCLE / settings.fps
        )
        colour = Colour("bt709") if self.settings.camera == "pi" else Colour()
        self.frame_source.prepare_video(
            self._size, period_ns, settings.exposure_s or auto_exposure_s, colour, lambda: camera.is_bursting
        )
        return camera

    def open_sensors(self, gyro: GyroSettings, hall: HallSettings | None) -> SensorService:
        sensors = super().open_sensors(gyro, hall)
        self._gyro_settings = gyro
        return self._cooperative_clock.wrap_sensors(sensors) if self._cooperative_clock else sensors

    def truth(self, frames: Iterable[Frame | FrameTiming] = ()) -> Rig:
        """Return the ground-truth lens and calibration of the open camera's video mode.

        For a camera without metadata, the time offset depends on the driver's timestamp smoothing. It is
        exact if delivered `frames` are passed, and otherwise accurate to 1 or 2 ms.
        """
        lens, readout_ns = self._get_optics(self._size)
        x_sign, y_sign = (
            -1 if is_flipped else 1
            for is_flipped in (self._camera_settings.hflip, self._camera_settings.vflip)
        )
        flip_matrix = np.diag([x_sign, y_sign, 1])
        nominal_offset_ns = -_TIMESTAMP_DELAYS_NS[self.settings.camera]
        offsets_ns = [self._compute_time_offset_ns(frame) for frame in frames] or [nominal_offset_ns]
        is_left_handed = self.settings.chip == "lsm9ds1" and self._gyro_settings.uses_native_axes
        axis_signs = np.array([1, 1, -1 if is_left_handed else 1])
        calibration = {
            "camera_from_gyro": (
                x_sign * y_sign * flip_matrix @ self._camera_from_gyro * axis_signs
            ).tolist(),
            "gyro_scale": 1.0,
            "gyro_bias_rad_s": (self._bias_rad_s * axis_signs).tolist(),
            "offset_s": np.mean(offsets_ns) / 1e9,
            "drift": 0.0,
            "readout_s": y_sign * readout_ns / 1e9,
            "ois_gain": (flip_matrix[:2, :2] @ OIS_MODEL.gain).tolist() if self.hall else None,
        }
        return Rig(lens=lens, calibration=Calibration.model_validate(calibration))

    def _compute_time_offset_ns(self, frame: Frame | FrameTiming) -> int:
        starts_ns, exposures_ns, _ = np.array(self.frame_source.exposure_history, np.int64).T
        offsets_ns = starts_ns + exposures_ns // 2 - frame.time_ns - frame.exposure_ns // 2
        return int(offsets_ns[np.abs(offsets_ns + _TIMESTAMP_DELAYS_NS[self.settings.camera]).argmin()])

    def _get_optics(self, size: Size) -> tuple[Lens, int]:
        return Lens.create_pinhole(size, self.camera_model.focal_px), self.camera_model.readout_ns

    def _create_gyro_model(self, clock: Clock) -> ImuModel:
        return GYRO_MODELS[self.settings.chip](
            clock,
            lambda time_ns: self.timeline.compute_rate_rad_s(time_ns) @ self._camera_from_gyro,
            lambda time_ns: self.timeline.compute_accel_m_s2(time_ns) @ self._camera_from_gyro,
            oscillator_error=0.012,
            bias_rad_s=tuple(self._bias_rad_s),
            seed=self.settings.seed,
        )

    def _create_hall_model(self, clock: Clock, settings: HallSettings) -> ChipModel | None:
        if not self.settings.ois:
            return None
        if settings.chip == "controller":
            return OisController(clock, self.timeline.compute_ois_counts, oscillator_error=-0.02)
        adc_class = Ads1015 if settings.chip == "ads1015" else Ads1115
        return adc_class(
            clock, lambda time_ns: 1.65 + _VOLTS_PER_COUNT * self.timeline.compute_ois_counts(time_ns)
        )
