"""Frame timestamps for export. A log stores the start of exposure; other tools expect mid-exposure."""

import numpy as np

from steadyedge.media.recording import Recording
from steadyedge.rig.schema import Rig
from steadyedge_bridge.records import TimestampArray


def get_readout_s(recording: Recording, rig: Rig) -> float | None:
    """Return the calibrated readout time of `rig`, or else the median readout time in `recording`."""
    frame_times = recording.frame_times
    if rig.calibration.readout_s is None and frame_times and frame_times.readout_ns is not None:
        return float(np.median(frame_times.readout_ns)) / 1e9 or None
    return rig.calibration.readout_s


def compute_mid_exposures_ns(recording: Recording, rig: Rig) -> TimestampArray:
    """Return the mid-exposure time of each frame's middle row, adjusted to increase strictly."""
    frame_times = recording.frame_times
    assert frame_times is not None and frame_times.exposure_ns is not None
    half_readout_ns = round(abs(get_readout_s(recording, rig) or 0) * 5e8)
    mid_exposures_ns = frame_times.time_ns + frame_times.exposure_ns // 2 + half_readout_ns
    indices = np.arange(len(mid_exposures_ns))
    return np.asarray(np.maximum.accumulate(mid_exposures_ns - indices) + indices)
