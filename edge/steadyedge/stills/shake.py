"""PSFs predicted from gyro and OIS samples."""

from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np

from steadyedge.geometry.lens import Lens
from steadyedge.rig.schema import Rig
from steadyedge.stills.linear_light import ImageArray
from steadyedge.stills.polynomial_warp import PolynomialWarp
from steadyedge_bridge.errors import InputError
from steadyedge_bridge.records import Float64Array, GyroSamples, OisSamples

_POSE_SAMPLE_COUNT = 400
_MAX_PSF_RADIUS_PX = 100


class ExposureTiming(Protocol):
    """The timing fields that `Frame` and `Exposure` have in common."""

    @property
    def time_ns(self) -> int: ...
    @property
    def exposure_ns(self) -> int: ...
    @property
    def readout_ns(self) -> int | None: ...


@dataclass(frozen=True)
class Exposure:
    """The timing of an image that is passed as an array, on the camera's clock. The fields match `Frame`."""

    time_ns: int
    exposure_ns: int
    readout_ns: int | None = None


@dataclass(frozen=True, eq=False)
class _ExposureTrajectory:
    """Uniformly sampled poses, from the start of the first row's exposure to the end of the last row's."""

    exposure_s: float
    readout_s: float
    world_from_camera: Float64Array
    ois_shift: Float64Array

    def interpolate_poses(
        self, row_fraction: float, exposure_fractions: Float64Array
    ) -> tuple[Float64Array, Float64Array]:
        """Return rotations and OIS shifts for the row at `row_fraction` of the image height."""
        row_delay_s = self.readout_s * row_fraction - min(self.readout_s, 0)
        duration_s = self.exposure_s + abs(self.readout_s)
        positions = (
            (row_delay_s + self.exposure_s * exposure_fractions) / duration_s * (_POSE_SAMPLE_COUNT - 1)
        )
        indices = np.clip(positions.astype(int), 0, _POSE_SAMPLE_COUNT - 2)
        fractions = (positions - indices)[:, None]
        rotations, shifts = self.world_from_camera, self.ois_shift
        return (
            rotations[indices] + fractions[..., None] * (rotations[indices + 1] - rotations[indices]),
            shifts[indices] + fractions * (shifts[indices + 1] - shifts[indices]),
        )


@dataclass(frozen=True, eq=False)
class Shake:
    """The camera's trajectory during both exposures, for the `shake` argument of `deblur`."""

    lens: Lens | None
    short_trajectory: _ExposureTrajectory
    long_trajectory: _ExposureTrajectory

    @classmethod
    def from_sensors(
        cls, rig: Rig, gyro: GyroSamples, ois: OisSamples | None, short: ExposureTiming, long: ExposureTiming
    ) -> "Shake":
        """Integrate `gyro` and `ois` over both exposures. `rig.lens` must have the stills' field of view."""
        from steadyedge.motion.sensor_model import compute_sensor_trajectory

        if long.exposure_ns <= 0:
            raise InputError(
                f"The long exposure has exposure_ns={long.exposure_ns}, so its PSF cannot be computed "
                "from the gyro. Set a positive exposure_ns.",
                code="shake.exposure_time_missing",
            )
        rig_readout_s = rig.calibration.readout_s
        timings_s = [
            (
                max(frame.exposure_ns, 1) / 1e9,
                (frame.readout_ns or 0) / 1e9 if rig_readout_s is None else rig_readout_s,
            )
            for frame in (short, long)
        ]
        sample_times_ns = [
            frame.time_ns
            + np.linspace(0, (exposure_s + abs(readout_s)) * 1e9, _POSE_SAMPLE_COUNT).astype(np.int64)
            for frame, (exposure_s, readout_s) in zip((short, long), timings_s, strict=True)
        ]
        rotations, shifts = compute_sensor_trajectory(rig, gyro, ois, np.concatenate(sample_times_ns))
        return cls(
            rig.lens,
            _ExposureTrajectory(*timings_s[0], rotations[:_POSE_SAMPLE_COUNT], shifts[:_POSE_SAMPLE_COUNT]),
            _ExposureTrajectory(*timings_s[1], rotations[_POSE_SAMPLE_COUNT:], shifts[_POSE_SAMPLE_COUNT:]),
        )

    def compute_paths_px(self, image_shape: tuple[int, int], points_px: Float64Array) -> Float64Array:
        """Return the paths of the short exposure's `points_px` in the long exposure: (points, samples, 2)."""
        height, width = image_shape
        lens = self.lens.scale_to_size((width, height)) if self.lens else Lens.create_pinhole((width, height))
        exposure_fractions = (np.arange(_POSE_SAMPLE_COUNT) + 0.5) / _POSE_SAMPLE_COUNT
        paths_px = []
        for point_px in points_px:
            row_fraction = point_px[1] / (height - 1)
            (rotation,), (shift,) = self.short_trajectory.interpolate_poses(row_fraction, np.array([0.5]))
            ray = rotation @ lens.rays_from_pixels(point_px - shift * width)
            # Fixed-point iteration: with a rolling shutter, the projected row determines the exposure time.
            for _ in range(2):
                rotations, shifts = self.long_trajectory.interpolate_poses(row_fraction, exposure_fractions)
                path_px = lens.pixels_from_rays(ray @ rotations) + shifts * width
                row_fraction = float(np.clip(path_px[:, 1].mean() / (height - 1), 0, 1))
            paths_px.append(path_px)
        return np.array(paths_px)

    def compute_psfs(self, image_shape: tuple[int, int], points_px: Float64Array) -> ImageArray | None:
        """Return the PSF at each of `points_px`, excluding the smooth displacement that registration removes.

        Return None if the radius exceeds `_MAX_PSF_RADIUS_PX` or the sensor data are not finite.
        """
        displacements_px = self.compute_paths_px(image_shape, points_px) - points_px[:, None]
        if not np.isfinite(displacements_px).all():
            return None
        displacements_px -= PolynomialWarp.from_displacements(
            image_shape, points_px, displacements_px.mean(1)
        ).compute_displacements_px(points_px)[:, None]
        radii_px = np.ceil(np.abs(displacements_px).max((0, 1))).astype(int) + 2
        if radii_px.max() > _MAX_PSF_RADIUS_PX:
            return None
        # Rasterize with 4× supersampling, so that each pose sample is distributed over the nearest pixels.
        psf_width, psf_height = 2 * radii_px + 1
        psfs = []
        for path in np.floor((displacements_px + radii_px + 0.5) * 4).astype(int):
            supersampled_psf = np.zeros((4 * psf_height, 4 * psf_width), np.float32)
            np.add.at(supersampled_psf, (path[:, 1], path[:, 0]), 16 / _POSE_SAMPLE_COUNT)
            psfs.append(
                cv2.resize(
                    cv2.GaussianBlur(supersampled_psf, (0, 0), 1.0),
                    (psf_width, psf_height),
                    interpolation=cv2.INTER_AREA,
                )
            )
        return np.stack(psfs)
