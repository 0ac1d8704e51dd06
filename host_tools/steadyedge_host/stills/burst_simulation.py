"""Simulated short and long exposures. The renderer casts rays and uses no geometry code from `deblur`."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from steadyedge.geometry.lens import Lens
from steadyedge.rig.schema import Calibration, Rig
from steadyedge.stills.linear_light import ImageArray, linear_from_srgb, srgb_from_linear
from steadyedge.stills.shake import Exposure, Shake
from steadyedge_bridge.records import Float64Array, GyroSamples

_SENSOR_RANGE = 65535 - 4096
"""A Pi sensor's white level minus its black level, in the 16-bit units of its noise slope."""
_WHITE_BALANCE_GAINS = np.array([1.6, 1.0, 1.8], np.float32)
_READ_NOISE_SIGMA = 12.0
"""The read noise in 16-bit units at unit gain, which is about three electrons."""
_LONG_EXPOSURE = Exposure(1_060_000_000, 200_000_000, 20_000_000)
_TREMOR_FREQUENCIES_HZ = np.array([0.7, 1.3, 2.3, 3.7, 6.0, 9.0])


@dataclass(frozen=True)
class BurstConfig:
    size: tuple[int, int] = (640, 448)
    blur_px: float = 25.0
    """The long side of the PSF's bounding box, at the image centre."""
    roll_ratio: float = 0.7
    """The roll amplitude, as a fraction of the pitch and yaw amplitudes."""
    noise_slope: float = 3.67
    """The sensor's `reference_slope` in libcamera's vc4 tuning file. The default is the IMX219's."""
    exposure_ratio: float = 50.0
    """The long exposure time (200 ms) divided by the short exposure time."""
    long_gain: float = 2.0
    short_gain: float = 12.0
    light_count: int = 3
    """The number of small light sources that saturate the sensor."""
    object_motion_px: float = 30.0
    """The moving object's displacement during the long exposure. 0 omits the object."""
    upscale_factor: int = 1
    """The factor by which rendered images are upscaled before noise is added, to reduce rendering time."""


@dataclass(frozen=True, eq=False)
class SimulatedBurst:
    """8-bit sRGB images in BGR order, with the sensor data that a board would record."""

    short_image: ImageArray
    long_image: ImageArray
    reference_image: ImageArray
    """The ground truth: the noiseless short exposure at the long exposure's brightness."""
    rig: Rig
    gyro: GyroSamples
    exposures: tuple[Exposure, Exposure]
    gain: float
    """The ratio of the long exposure's linear intensity to the short exposure's."""
    noise_parameters: tuple[ImageArray, ImageArray]
    """The slope and floor of the short exposure's noise variance, in its own linear intensity."""

    def to_shake(self) -> Shake:
        return Shake.from_sensors(self.rig, self.gyro, None, *self.exposures)


class _HandheldMotion:
    """Handheld camera rotation, as a sum of sinusoids about each axis."""

    def __init__(self, rng: np.random.Generator, config: BurstConfig, focal_px: float) -> None:
        self._amplitudes_rad = (
            rng.normal(size=(len(_TREMOR_FREQUENCIES_HZ), 3)) / _TREMOR_FREQUENCIES_HZ[:, None] ** 1.3
        )
        self._amplitudes_rad[:, 2] *= config.roll_ratio
        self._phases_rad = rng.uniform(0, 2 * np.pi, self._amplitudes_rad.shape)
        angles_rad = self._compute_angles_rad(
            _LONG_EXPOSURE.time_ns / 1e9 + np.linspace(0, _LONG_EXPOSURE.exposure_ns / 1e9, 100)
        )
        self._amplitudes_rad *= config.blur_px / focal_px / np.ptp(angles_rad[:, :2], axis=0).max()

    def _compute_angles_rad(self, time_s: Float64Array) -> Float64Array:
        sinusoids = np.sin(
            2 * np.pi * _TREMOR_FREQUENCIES_HZ[:, None] * np.r_[1.0, time_s][:, None, None] + self._phases_rad
        )
        angles_rad: Float64Array = ((sinusoids[1:] - sinusoids[0]) * self._amplitudes_rad).sum(1)
        return angles_rad

    def world_from_camera(self, time_s: Float64Array) -> Rotation:
        return Rotation.from_rotvec(self._compute_angles_rad(time_s))

    def simulate_gyro(self, rng: np.random.Generator) -> GyroSamples:
        """Return 1 kHz samples with noise and residual calibration errors in bias, scale and time offset."""
        time_s = np.arange(0.8, 1.5, 1e-3)
        rate_rad_s = (
            self.world_from_camera(time_s - 5e-4).inv() * self.world_from_camera(time_s + 5e-4)
        ).as_rotvec() * 1e3
        rate_rad_s = (
            rate_rad_s * rng.normal(1, 0.015, 3)
            + rng.normal(0, 0.002, 3)
            + rng.normal(0, 0.003, rate_rad_s.shape)
        )
        return GyroSamples(np.rint((time_s + rng.normal(0, 1e-3)) * 1e9).astype(np.int64), rate_rad_s)


class _SceneRenderer:
    """Renders a background image at infinity, with light sources and a moving elliptical object."""

    def __init__(self, scene_image: ImageArray, rng: np.random.Generator, config: BurstConfig) -> None:
        width, height = self._size = config.size
        scale = 1.14 * max(width / scene_image.shape[1], height / scene_image.shape[0])
        scene_image = cv2.resize(
            scene_image,
            None,
            fx=scale,
            fy=scale,
            interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC,
        )
        self._background = linear_from_srgb(scene_image.astype(np.float32) / 255) * 0.85
        self._centre_px = (np.array(scene_image.shape[1::-1], np.float32) - 1) / 2
        for _ in range(config.light_count):
            position_px = self._centre_px + rng.uniform(-0.42, 0.42, 2) * config.size
            intensity = rng.uniform(4, 30) * np.array([0.6, 0.85, 1])
            cv2.circle(
                self._background,
                (int(position_px[0]), int(position_px[1])),
                int(rng.integers(2, 7)),
                intensity.tolist(),
                -1,
            )
        self._object_bgra = np.zeros((*scene_image.shape[:2], 4), np.float32)
        position_px = self._centre_px + rng.uniform(-0.25, 0.25, 2) * config.size
        cv2.ellipse(
            self._object_bgra,
            (int(position_px[0]), int(position_px[1])),
            (width // 14, height // 5),
            0,
            0,
            360,
            (1,) * 4,
            -1,
        )
        self._object_bgra[..., :3] *= np.minimum(self._background[::-1, ::-1], 1)
        heading_rad = rng.uniform(0, 2 * np.pi)
        self._object_velocity_px_s = (
            config.object_motion_px
            / (_LONG_EXPOSURE.exposure_ns / 1e9)
            * np.array([np.cos(heading_rad), np.sin(heading_rad)])
        )

    def render_exposure(
        self, motion: _HandheldMotion, exposure: Exposure, focal_px: float, sample_count: int
    ) -> ImageArray:
        width, height = self._size
        x = ((np.arange(width) - (width - 1) / 2) / focal_px).astype(np.float32)
        y = ((np.arange(height) - (height - 1) / 2) / focal_px).astype(np.float32)[:, None, None]
        row_start_s = (exposure.time_ns + np.linspace(0, exposure.readout_ns or 0, height)) / 1e9
        intensity_sum = np.zeros((height, width, 3), np.float32)
        for exposure_fraction in (np.arange(sample_count) + 0.5) / sample_count:
            time_s = row_start_s + exposure_fraction * exposure.exposure_ns / 1e9
            rotations = motion.world_from_camera(time_s).as_matrix().astype(np.float32)
            rays = rotations[..., :1] * x + (rotations[..., 1:2] * y + rotations[..., 2:])
            map_x, map_y = (rays[:, axis] / rays[:, 2] * focal_px + self._centre_px[axis] for axis in (0, 1))
            intensity = cv2.remap(
                self._background, map_x, map_y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT
            )
            if self._object_velocity_px_s.any():
                displacement_px = np.outer(self._object_velocity_px_s, time_s - 1).astype(np.float32)[
                    ..., None
                ]
                object_bgra = cv2.remap(
                    self._object_bgra,
                    map_x - displacement_px[0],
                    map_y - displacement_px[1],
                    cv2.INTER_LINEAR,
                )
                intensity = intensity * (1 - object_bgra[..., 3:]) + object_bgra[..., :3]
            intensity_sum += intensity
        return np.maximum(intensity_sum / sample_count, 0)


def _compute_noise_parameters(config: BurstConfig, gain: float) -> tuple[ImageArray, ImageArray]:
    slope = config.noise_slope**2 * gain / _SENSOR_RANGE * _WHITE_BALANCE_GAINS
    return slope, (_READ_NOISE_SIGMA * gain / _SENSOR_RANGE * _WHITE_BALANCE_GAINS) ** 2


def encode_srgb8(intensity: ImageArray) -> ImageArray:
    """Clip linear `intensity` to [0, 1] and encode it as 8-bit sRGB."""
    return np.asarray((srgb_from_linear(np.clip(intensity, 0, 1)) * 255 + 0.5).astype(np.uint8))


def simulate_burst(scene_image: ImageArray, seed: int, config: BurstConfig | None = None) -> SimulatedBurst:
    """Simulate two exposures of the 8-bit BGR `scene_image` by a handheld rolling-shutter camera."""
    config, rng = config or BurstConfig(), np.random.default_rng(seed)
    lens = Lens.create_pinhole(config.size)
    focal_px = lens.focal_px[0]
    motion, renderer = _HandheldMotion(rng, config, focal_px), _SceneRenderer(scene_image, rng, config)

    def simulate_sensor(intensity: ImageArray, gain: float) -> ImageArray:
        slope, floor = _compute_noise_parameters(config, gain)
        return encode_srgb8(
            intensity + np.sqrt(slope * intensity + floor) * rng.standard_normal(intensity.shape, np.float32)
        )

    short_exposure = Exposure(
        1_000_000_000, round(_LONG_EXPOSURE.exposure_ns / config.exposure_ratio), _LONG_EXPOSURE.readout_ns
    )
    sharp_intensity = renderer.render_exposure(motion, short_exposure, focal_px, 3)
    blurred_intensity = renderer.render_exposure(
        motion, _LONG_EXPOSURE, focal_px, int(2.5 * max(config.blur_px, config.object_motion_px)) + 4
    )
    if config.upscale_factor > 1:
        sharp_intensity, blurred_intensity = (
            cv2.resize(intensity, None, fx=config.upscale_factor, fy=config.upscale_factor)
            for intensity in (sharp_intensity, blurred_intensity)
        )
    gain = config.exposure_ratio * config.long_gain / config.short_gain
    rig = Rig(lens=lens, calibration=Calibration(camera_from_gyro=((1, 0, 0), (0, 1, 0), (0, 0, 1))))
    return SimulatedBurst(
        simulate_sensor(sharp_intensity / gain, config.short_gain),
        simulate_sensor(blurred_intensity, config.long_gain),
        encode_srgb8(sharp_intensity),
        rig,
        motion.simulate_gyro(rng),
        (short_exposure, _LONG_EXPOSURE),
        gain,
        _compute_noise_parameters(config, config.short_gain),
    )


def simulate_paper_pair(
    image: ImageArray, psf: ImageArray, sigma: float, seed: int
) -> tuple[ImageArray, ImageArray]:
    """Return the paper experiment's short and long exposures, for a greyscale `image` with white at 1."""
    rng = np.random.default_rng(seed)
    blurred_image = cv2.filter2D(image, -1, psf[::-1, ::-1].copy(), borderType=cv2.BORDER_REFLECT)
    short_image, long_image = (
        image + rng.normal(0, sigma, image.shape),
        blurred_image + rng.normal(0, 0.01, image.shape),
    )
    return np.clip(short_image, 0, 1).astype(np.float32), np.clip(long_image, 0, 1).astype(np.float32)
