"""Rolling-shutter camera model: renders frames with motion blur, OIS shift and sensor noise."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from numpy.typing import ArrayLike

from steadyedge.geometry.lens import Lens
from steadyedge_bridge.records import Float64Array, Frame, Plane
from steadyedge_host.sim.motion import Motion
from steadyedge_host.sim.optics import unproject_pixels
from steadyedge_host.sim.raycast import (
    BLOCK_PX,
    ENCODE_TABLE_LENGTH,
    Array,
    apply_sensor_response,
    encode_srgb,
    render_rows,
)
from steadyedge_host.sim.scene import Scene
from steadyedge_host.sim.sensors import START_NS
from steadyedge_host.sim.spline import Spline

DAYLIGHT_EXPOSURE_S = 0.002
"""The product of exposure time and gain that gives a correct exposure at `light` = 1."""
MAX_AUTO_GAIN = 16.0
_BLUR_STEP_PX = 1.0
_MAX_BLUR_SAMPLE_COUNT = 256
_BAND_PIXEL_COUNT = 1 << 17
"""Pixels per rendered band, chosen so that a band fits in the CPU cache."""
_NOISE_TABLE_LENGTH = 1 << 18
_READ_NOISE_RATIO = 0.012
"""Read noise at gain 1, relative to the shot noise at white: 1 electron for a 7,000-electron full well."""
_MIN_HIGHLIGHT_LEVEL, _MAX_HIGHLIGHT_INTENSITY = 250, 8.0


@cache
def _build_srgb_tables() -> tuple[Array, Array]:
    """Return the sRGB decoding and encoding lookup tables.

    Levels from `_MIN_HIGHLIGHT_LEVEL` up represent clipped highlights, and decode to intensities above 1.
    """
    levels = np.arange(256) / 255
    decode_table = np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)
    encode_table = np.round(np.interp(np.linspace(0, 1, ENCODE_TABLE_LENGTH), decode_table, np.arange(256)))
    decode_table[_MIN_HIGHLIGHT_LEVEL:] = np.geomspace(
        decode_table[_MIN_HIGHLIGHT_LEVEL], _MAX_HIGHLIGHT_INTENSITY, 256 - _MIN_HIGHLIGHT_LEVEL
    )
    return decode_table.astype(np.float32), encode_table.astype(np.uint8)


@cache
def _build_noise_table(row_length: int) -> Array:
    """Return a table of standard normal samples. Slicing it is ten times faster than sampling per row."""
    return np.random.default_rng(0).standard_normal(_NOISE_TABLE_LENGTH + row_length, np.float32)


@dataclass(frozen=True, eq=False)
class SimCamera:
    """A moving camera. Times are in motion seconds; a frame's time is the exposure start of its first row."""

    scene: Scene
    motion: Motion
    lens: Lens
    readout_s: float = 0.02
    """Time from the first row to the last. Negative if the readout starts at the bottom row."""
    exposure_s: float = DAYLIGHT_EXPOSURE_S
    ois_shift: Spline | None = None
    """Principal point shift in image widths, from `OisModel.compute_shift`."""
    light: float = 1.0
    """Scene illumination: 1 is daylight, 0.02 indoor light and 0.001 night."""
    noise: float = 0.01
    """Standard deviation of shot noise at white and gain 1, relative to white. About 0.01 for Pi sensors."""
    seed: int = 0

    def compute_row_times_s(
        self, time_s: ArrayLike, rows_px: ArrayLike, exposure_s: float | None = None
    ) -> Float64Array:
        """Return the mid-exposure times of rows `rows_px` in the frame that starts at `time_s`."""
        readout_fraction = np.asarray(rows_px) / max(self.lens.height - 1, 1) - (self.readout_s < 0)
        exposure_s = self.exposure_s if exposure_s is None else exposure_s
        return np.asarray(np.asarray(time_s) + exposure_s / 2 + self.readout_s * readout_fraction)

    def compute_ois_shift_px(self, t_s: ArrayLike) -> Float64Array:
        """Return the OIS shift of the principal point at times `t_s`."""
        if self.ois_shift is None:
            return np.zeros((*np.shape(t_s), 2))
        return self.ois_shift(t_s) * self.lens.width

    def frame(self, time_s: float, exposure_s: float | None = None, gain: float | None = None) -> Frame:
        """Render a YUV420 frame. If `gain` is None, it is set automatically, up to `MAX_AUTO_GAIN`."""
        exposure_s = self.exposure_s if exposure_s is None else exposure_s
        time_ns, exposure_ns = START_NS + round(time_s * 1e9), round(exposure_s * 1e9)
        frame = Frame.from_bgr(self.bgr(time_s, exposure_s, gain), time_ns, exposure_ns)
        return replace(
            frame,
            readout_ns=round(self.readout_s * 1e9),
            gain=self._compute_gain_and_brightness(exposure_s, gain)[0],
        )

    def bgr(self, time_s: float, exposure_s: float | None = None, gain: float | None = None) -> Plane:
        """Render the same image as `frame`, as 8-bit sRGB."""
        image = np.empty((self.lens.height, self.lens.width, 3), np.uint8)
        for rows, intensity in self._render_bands(time_s, exposure_s, gain):
            encode_srgb(intensity, _build_srgb_tables()[1], image[rows])
        return image

    def linear(self, time_s: float, exposure_s: float | None = None, gain: float | None = None) -> Plane:
        """Render the same image as `frame`, as float32 BGR linear intensity, clipped to [0, 1]."""
        return np.concatenate([intensity for _, intensity in self._render_bands(time_s, exposure_s, gain)])

    def _compute_gain_and_brightness(self, exposure_s: float, gain: float | None) -> tuple[float, float]:
        """Return the gain, and the image brightness relative to a correct exposure."""
        relative_exposure = self.light * (exposure_s or DAYLIGHT_EXPOSURE_S) / DAYLIGHT_EXPOSURE_S
        if gain is not None:
            return gain, relative_exposure * gain
        gain = 1 / min(max(relative_exposure, 1 / MAX_AUTO_GAIN), 1)
        return gain, min(relative_exposure * gain, 1)

    @cached_property
    def _ray_grid(self) -> tuple[Array, int]:
        """Rays at the block corners, shape (3, rows, columns), and the grid's margin around the image."""
        max_shift_px = 0 if self.ois_shift is None else np.abs(self.ois_shift.knots).max() * self.lens.width
        margin_px = int(max_shift_px) + 1
        grid_x_px, grid_y_px = (
            np.arange(-margin_px, side_px + margin_px + 3 * BLOCK_PX, BLOCK_PX)
            for side_px in (self.lens.width, self.lens.height)
        )
        rays = unproject_pixels(self.lens, np.stack(np.meshgrid(grid_x_px, grid_y_px), -1))
        return np.ascontiguousarray(np.moveaxis(rays, -1, 0), np.float32), margin_px

    def _compute_blur_offsets_s(self, time_s: float, exposure_s: float) -> Float64Array:
        """Return time offsets from mid-exposure, spaced so that the motion blur is continuous."""
        t_s = time_s + np.linspace(0, exposure_s + abs(self.readout_s), 16)
        # Add translation and subject motion to the angular rate, at an assumed depth of 10 m.
        speed_m_s = np.linalg.norm(self.motion.positions_m(t_s, 1), axis=1)
        speed_m_s += np.abs(self.scene.layers["velocity_m_s"]).max(initial=0)
        rate_rad_s = np.linalg.norm(self.motion.rate_rad_s(t_s), axis=1) + speed_m_s / 10
        blur_px = rate_rad_s.mean() * exposure_s * self.lens.focal_px[0]
        sample_count = min(int(blur_px / _BLUR_STEP_PX) + 1, _MAX_BLUR_SAMPLE_COUNT)
        return ((np.arange(sample_count, dtype=np.float64) + 0.5) / sample_count - 0.5) * exposure_s

    def _render_bands(
        self, time_s: float, exposure_s: float | None, gain: float | None
    ) -> Iterator[tuple[slice, Plane]]:
        exposure_s = self.exposure_s if exposure_s is None else exposure_s
        width, height = self.lens.width, self.lens.height
        gain, brightness = self._compute_gain_and_brightness(exposure_s, gain)
        blur_offsets_s = self._compute_blur_offsets_s(time_s, exposure_s)
        scene = self.scene.sort_for_viewpoint(self.motion.position_m(time_s), time_s)
        grid, margin_px = self._ray_grid
        rng = np.random.default_rng([self.seed, abs(round(time_s * 1e9)), round(exposure_s * 1e9)])
        response_parameters = (
            brightness / len(blur_offsets_s),
            self.noise**2 * gain,
            self.noise * _READ_NOISE_RATIO * gain,
        )
        band_height = max(_BAND_PIXEL_COUNT // width, 1)
        for first_row in range(0, height, band_height):
            rows = np.arange(first_row, min(first_row + band_height, height))
            t_s = self.compute_row_times_s(time_s, rows, exposure_s)[:, None] + blur_offsets_s
            rotations = self.motion.world_from_camera(t_s.ravel()).as_matrix().reshape(*t_s.shape, 3, 3)
            grid_origins_px = margin_px - self.compute_ois_shift_px(t_s)
            grid_origins_px[..., 1] += rows[:, None]
            poses = (t_s, rotations, self.motion.position_m(t_s), grid_origins_px)
            intensity = np.empty((len(rows), width, 3), np.float32)
            render_rows(scene, grid, 1 / self.lens.focal_px[0], poses, _build_srgb_tables()[0], intensity)
            apply_sensor_response(
                intensity,
                *response_parameters,
                _build_noise_table(3 * width),
                rng.integers(0, _NOISE_TABLE_LENGTH, len(rows)),
            )
            yield slice(first_row, first_row + band_height), intensity
