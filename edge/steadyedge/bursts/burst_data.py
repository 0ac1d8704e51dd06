"""A burst's frames and sensor samples, and their encoding as a field log."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from steadyedge.log import messages
from steadyedge.log.entries import SegmentHeader, Still
from steadyedge.log.schemas import Channel
from steadyedge.log.segment import SegmentBuilder
from steadyedge.log.versions import get_software_versions
from steadyedge.rig.schema import Rig
from steadyedge_bridge.records import Frame, GyroSamples, OisSamples
from steadyedge_bridge.sample_window import SampleWindow

BURST_TIME_KEY = "burst_ns"
"""The metadata key of a burst's timestamp, which groups a log's stills into bursts."""
BURST_FRAME_COUNT_KEY = "burst_frames"
"""The metadata key of the number of frames in a burst."""
VIEW_SCALE_KEY = "view_scale"
_SAMPLE_RETENTION_NS = 20_000_000_000
"""This duration covers three burst attempts with a 1 s exposure, and the subsequent video restart."""
_SAMPLE_MARGIN_NS = 500_000_000


@dataclass(frozen=True, eq=False)
class BurstData:
    """The complete input of a still's restoration."""

    frames: list[Frame]
    """The short exposure, then the long exposure if there is one."""
    rig: Rig
    """The rig, with the lens and calibration of the video mode."""
    gyro: GyroSamples | None = None
    ois: OisSamples | None = None
    view_scale: float = 1.0
    """The ratio of the sensor width covered by `frames` to that covered by the video.

    Both sensor regions are centred.
    """

    def compute_frame_rig(self) -> Rig:
        """Return `rig` with the lens, OIS gain and readout time converted from the video mode to `frames`."""
        rig, frame = self.rig, self.frames[0]
        lens, readout_s, ois_gain = rig.lens, rig.calibration.readout_s, rig.calibration.ois_gain
        if lens is None or ((lens.width, lens.height) == frame.size and self.view_scale == 1):
            return rig
        scale = frame.size[0] / lens.width / self.view_scale
        centre_px = tuple(
            (centre - (video_px - 1) / 2) * scale + (frame_px - 1) / 2
            for centre, video_px, frame_px in zip(
                lens.centre_px, (lens.width, lens.height), frame.size, strict=True
            )
        )
        lens = lens.with_focal_scale(scale).with_values(
            width=frame.size[0], height=frame.size[1], centre_px=centre_px
        )
        if readout_s and frame.readout_ns:
            readout_s = math.copysign(frame.readout_ns / 1e9, readout_s)
        if ois_gain:  # `ois_gain` is in image widths.
            ois_gain = (np.array(ois_gain) / self.view_scale).tolist()
        return rig.with_lens(lens).with_calibration(readout_s=readout_s, ois_gain=ois_gain)

    def to_stills(self) -> list[Still]:
        metadata: dict[str, float] = {
            BURST_TIME_KEY: self.frames[0].time_ns,
            BURST_FRAME_COUNT_KEY: len(self.frames),
        }
        if self.view_scale != 1:
            metadata[VIEW_SCALE_KEY] = self.view_scale
        return [Still(frame, metadata) for frame in self.frames]

    def encode_log(self) -> bytes:
        """Return a single-segment field log that contains only this burst."""
        header = SegmentHeader(self.rig, 0, False, "none", _get_cached_software_versions())
        segment = SegmentBuilder(header, self.frames[0].time_ns)
        if self.gyro:
            segment.add_samples(Channel.IMU, self.gyro.time_ns, messages.encode_gyro_samples(self.gyro), 1)
        if self.ois:
            segment.add_samples(Channel.OIS, self.ois.time_ns, messages.encode_ois_samples(self.ois), 2)
        first_chunk = segment.flush_chunk()
        for still in self.to_stills():
            message = messages.encode_still(still.frame, messages.to_json(still.metadata))
            segment.add_message(Channel.STILL, still.frame.time_ns, message)
        return first_chunk + segment.flush_chunk(finish=True)

    def format_exposures(self) -> str:
        return " and ".join(
            f"{frame.exposure_ns / 1e6:.3g} ms" + (f" at gain {frame.gain:.1f}" if frame.gain else "")
            for frame in self.frames
        ).replace("1e+03", "1000")


class BurstAssembler:
    """Retains recent sensor samples, and attaches the samples around a burst's time range to its frames."""

    def __init__(self) -> None:
        self._gyro_window = SampleWindow[GyroSamples](_SAMPLE_RETENTION_NS)
        self._ois_window = SampleWindow[OisSamples](_SAMPLE_RETENTION_NS)

    def add_samples(self, samples: GyroSamples | OisSamples) -> None:
        if isinstance(samples, GyroSamples):
            self._gyro_window.add_batch(samples)
        else:
            self._ois_window.add_batch(samples)

    def assemble_burst(self, frames: list[Frame], rig: Rig, view_scale: float = 1.0) -> BurstData:
        offset_ns = round((rig.calibration.offset_s or 0) * 1e9)
        start_ns = frames[0].time_ns + offset_ns - _SAMPLE_MARGIN_NS
        stop_ns = frames[-1].time_ns + frames[-1].exposure_ns + offset_ns + _SAMPLE_MARGIN_NS
        gyro = self._gyro_window.get_samples(start_ns, stop_ns)
        return BurstData(frames, rig, gyro, self._ois_window.get_samples(start_ns, stop_ns), view_scale)


@cache
def _get_cached_software_versions() -> dict[str, str]:
    return get_software_versions(None)
