"""Writes a field log from a simulation, in a board's record order but faster than real time."""

from types import SimpleNamespace

from steadyedge.log.limits import LogLimits
from steadyedge.log.writer import LogWriter
from steadyedge.stabilizer import Stabilizer
from steadyedge_bridge.records import GyroSamples, OisSamples


def write_simulated_log(
    simulation, frames, parent_directory, *, stabilize=True, rig=None, first_logged_index=0,
    before_frame=None, filter_gyro=None, **writer_options,
):  # fmt: skip
    """Return the log's `directory` and final `status`, and the stabilizer's `steady_frames`.

    `before_frame(index, stabilizer, log)` may return keywords for `push_frame`, or "drop".
    `filter_gyro(index, batch)` returns the samples to push.
    """
    rig, log, steady_frames = rig or simulation.rig, None, []
    stabilizer = Stabilizer(rig, on_record=lambda record: log and log.add_record(record))
    # The monotonic clock is constant within a frame, so the wall clock must be too.
    clock = SimpleNamespace(now_ns=lambda: frame.time_ns)
    writer_options = {
        "segment_s": 1,
        "limits": LogLimits(max_queued_frames=len(frames)),
        "clock": clock,
        "utc_ns": lambda: 1_800_000_000 * 10**9 + clock.now_ns(),
    } | writer_options
    gyro, ois, stop_ns = simulation.gyro, simulation.ois, 0
    for index, frame in enumerate(frames):
        if index == first_logged_index:
            log = LogWriter(parent_directory, rig, stabilizer if stabilize else None, **writer_options)
        start_ns, stop_ns = stop_ns, frame.time_ns + 100_000_000
        gyro_slice, ois_slice = (
            slice(*samples.time_ns.searchsorted([start_ns, stop_ns])) for samples in (gyro, ois)
        )
        batch = GyroSamples(
            gyro.time_ns[gyro_slice], gyro.rate_rad_s[gyro_slice], gyro.accel_m_s2[gyro_slice]
        )
        batch = filter_gyro(index, batch) if filter_gyro else batch
        for record in filter(None, [batch, OisSamples(ois.time_ns[ois_slice], ois.position[ois_slice])]):
            (stabilizer.push_record if stabilize else log.add_record)(record)
        push_options = (before_frame and before_frame(index, stabilizer, log)) or {}
        if push_options == "drop":
            continue
        if log:
            log.add_frame(frame)
        outputs = stabilizer.push_frame(frame, **push_options) if stabilize else []
        for steady_frame in outputs + (stabilizer.flush() if frame is frames[-1] else []):
            steady_frames.append(steady_frame)
            if log:
                log.add_shot(steady_frame.shot)
    return SimpleNamespace(directory=log.directory, status=log.close(), steady_frames=steady_frames)
