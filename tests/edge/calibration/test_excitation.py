import numpy as np
import pytest

from steadyedge.calibration.excitation import AXIS_LABELS, ExcitationMeter
from steadyedge.tracking.tracker import FeatureTracker
from steadyedge_host.sim import Motion, simulate


@pytest.mark.parametrize("axis", range(3))
def test_excitation_meter_lists_stationary_axes(axis):
    time_s = np.arange(-1, 3, 0.005)
    angles_rad = np.outer(0.1 * np.sin(2 * np.pi * 1.5 * time_s), np.eye(3)[axis])
    motion = Motion.from_angles(-1, 200, angles_rad, np.tile([0, -1.5, 0], (len(time_s), 1)))
    meter, tracker = ExcitationMeter(256, 30), FeatureTracker((320, 180))

    for frame in simulate(motion, seconds=2).frames():
        meter.add_flow(tracker.track_frame(frame.y))

    assert meter.incomplete_axes == [label for label in AXIS_LABELS if label != AXIS_LABELS[axis]]
