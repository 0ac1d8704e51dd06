"""The read-only view of the pose core."""

from collections.abc import Mapping
from dataclasses import dataclass

from steadyedge.geometry.lens import Lens


@dataclass(frozen=True)
class CoreStatus:
    """A copy of the values that the pose core's clients need, as of the last record."""

    lens: Lens
    """The input lens in use."""
    planner_name: str
    drift_origin_ns: int | None
    """The frame time at which the time offset has no clock drift applied. None before the first frame."""
    has_gyro_extrinsics: bool
    """Whether the calibration has `camera_from_gyro`, without which the gyro is not used."""
    is_gyro_valid: bool
    """False while the gyro is rejected because it disagrees with optical flow."""
    is_using_gyro: bool
    """Whether the motion estimate of the last measured frame used the gyro."""
    delta_rotation_rad: tuple[float, float, float]
    """The last measured inter-frame rotation vector, per frame period."""
    mean_delta_rotation_rad: tuple[float, float, float]
    """The exponential moving average of `delta_rotation_rad`, which is the pan rate per frame period."""
    time_offset_s: float
    """The tracked offset of the gyro clock from the camera clock."""
    gyro_bias_rad_s: tuple[float, float, float]
    """The tracked gyro bias, in camera axes."""
    buffered_gyro_sample_count: int
    rejected_gyro_sample_count: int
    pending_times_ns: tuple[int, ...]
    """The times of the frames that have been pushed and not yet output."""
    counters: Mapping[str, int]
    """Event counts of the core and the planner, under their keys in `Stabilizer.stats`."""

    @property
    def frame_size(self) -> tuple[int, int]:
        """The width and height of the input frames."""
        return self.lens.width, self.lens.height
