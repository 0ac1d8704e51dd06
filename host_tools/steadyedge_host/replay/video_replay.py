"""Calibrates and stabilizes a recording that has no logged optical flow: a video, or a log from `record`."""

from collections.abc import Iterator
from typing import Any

from steadyedge.core.records import FrameTransform
from steadyedge.media.recording import Recording
from steadyedge.offline.letterbox import create_stabilizer
from steadyedge.offline.stabilization import calibrate_recording
from steadyedge.rig.schema import Rig
from steadyedge.stabilizer import Stabilizer, SteadyFrame, stabilize_stream
from steadyedge_bridge.records import Frame, GyroSamples, OisSamples
from steadyedge_host.streaming.log_stream import LogStream

_SAMPLE_LEAD_NS = 1_000_000_000
"""Samples are pushed this many nanoseconds early, since the pose core may revise its time offset."""


class VideoReplay:
    def __init__(self, source: Recording | LogStream, rig: Rig) -> None:
        self.rig = (
            source.calibrate_rig(rig)
            if isinstance(source, LogStream)
            else calibrate_recording(source, rig).rig
        )
        self._source, self.stabilizer = (
            source,
            (Stabilizer(self.rig) if isinstance(source, LogStream) else create_stabilizer(source, self.rig)),
        )

    def iter_transforms(self) -> Iterator[FrameTransform]:
        return (steady_frame.shot for steady_frame in self.iter_frames())

    def iter_frames(self, start_ns: int | None = None) -> Iterator[SteadyFrame]:
        """Yield the stabilized frames from `start_ns` on. Earlier frames are stabilized but not yielded."""
        if isinstance(source := self._source, LogStream):
            steady_frames = stabilize_stream(self.stabilizer, self._iter_frames_with_samples(source))
        else:
            steady_frames = stabilize_stream(self.stabilizer, source.frames(), source.gyro, source.ois)
        for steady_frame in steady_frames:
            if start_ns is None or steady_frame.time_ns >= start_ns:
                yield steady_frame

    def get_stats(self) -> dict[str, Any]:
        return self.stabilizer.stats()

    def _iter_frames_with_samples(self, stream: LogStream) -> Iterator[Frame]:
        """Yield each frame of `stream`, after pushing the sensor samples that it needs to the stabilizer."""
        gyro_cursor, ois_cursor = stream.open_cursor(GyroSamples), stream.open_cursor(OisSamples)
        for frame in stream.recording.frames():
            stop_ns = self.stabilizer.gyro_needed_until_ns(frame) + _SAMPLE_LEAD_NS
            for gyro in gyro_cursor.read_until(stop_ns):
                self.stabilizer.push_record(gyro)
            for ois in ois_cursor.read_until(stop_ns):
                self.stabilizer.push_record(ois)
            yield frame
