"""Writes logs with many sensor samples and few, tiny frames, much faster than real time."""

from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np

from steadyedge.log.limits import LogLimits
from steadyedge.log.writer import LogWriter
from steadyedge.stabilizer import Stabilizer
from steadyedge_bridge.records import GyroSamples
from steadyedge_host.sim import simulate

SECOND_NS = 10**9


@cache
def simulate_tiny_clip():
    simulation = simulate("walk", 1, (96, 54), seed=3)
    return simulation.rig, next(simulation.frames())


def create_gyro_samples(time_ns):
    """Return samples at `time_ns`. The x rate is a 2 Hz sine of 0.1 rad/s, and the z rate is 0.01 rad/s."""
    rate_rad_s = np.tile([0, 0, 0.01], (len(time_ns), 1))
    rate_rad_s[:, 0] = 0.1 * np.sin(4 * np.pi * time_ns / 1e9)
    return GyroSamples(time_ns, rate_rad_s, np.tile([0, -9.0, 3.0], (len(time_ns), 1)))


def write_long_log(parent_directory, sample_times_ns, duration_s, *, stabilize=False, rig=None):
    """Write a log with `duration_s` frames at 1 Hz, starting at 1 s, and return its directory.

    The log has a gyro sample at each of `sample_times_ns`.
    """
    default_rig, frame = simulate_tiny_clip()
    rig = rig or default_rig
    stabilizer = Stabilizer(rig, on_record=lambda record: log.add_record(record)) if stabilize else None
    clock, limits = SimpleNamespace(now_ns=lambda: frame.time_ns), LogLimits(max_queued_frames=duration_s)
    frame_times_ns = np.arange(1, duration_s + 1) * SECOND_NS
    batches_ns = np.split(sample_times_ns, sample_times_ns.searchsorted(frame_times_ns[:-1] + SECOND_NS // 5))
    with LogWriter(parent_directory, rig, stabilizer, clock=clock, utc_ns=clock.now_ns, limits=limits) as log:
        for time_ns, batch_ns in zip(frame_times_ns.tolist(), batches_ns, strict=True):
            frame = replace(frame, time_ns=time_ns)
            if len(batch_ns):
                (stabilizer.push_record if stabilize else log.add_record)(create_gyro_samples(batch_ns))
            log.add_frame(frame)
            for steady_frame in stabilizer.push_frame(frame) if stabilize else ():
                log.add_shot(steady_frame.shot)
    return log.directory
