"""Captures a burst at the sensor's full resolution. Requires exclusive use of the board."""

import math
from itertools import pairwise

import cv2
import numpy as np

from steadyedge.board.hardware import Board
from steadyedge.bursts.burst_data import BurstAssembler, BurstData
from steadyedge.bursts.exposures import choose_exposures, fill_missing_gain
from steadyedge.geometry.lens import Lens
from steadyedge_bridge.records import Frame

_METERING_DURATION_S = 0.5
_THUMBNAIL_WIDTH_PX = 320
_SAMPLE_TIMEOUT_NS = 100_000_000
_SHAKE_PERCENTILE = 90


def capture_full_resolution_burst(board: Board) -> BurstData:
    """Meter the brightness and the angular rate on the video stream, then capture the burst."""
    camera, sensors, assembler = board.camera, board.sensors, BurstAssembler()

    def drain_sensors() -> None:
        gyro, ois = sensors.take() if sensors else (None, None)
        if ois:
            assembler.add_samples(ois)
        if gyro:
            assembler.add_samples(gyro)
            camera.feed_gyro(gyro)

    if sensors:
        sensors.start()
    metering_frames = []
    for _ in range(max(round(_METERING_DURATION_S * camera.info.fps), 3)):
        metering_frames.append(camera.read(1 + 5 / camera.info.fps))
        drain_sensors()
    lens = board.rig.lens or Lens.create_pinhole(camera.info.size)
    shake_rad_s = camera.shake_rad_s if sensors else _estimate_shake_rad_s(metering_frames, lens)
    metered_frame = fill_missing_gain(metering_frames[-1], camera)
    frames = camera.capture_stills(choose_exposures(camera.info, metered_frame, shake_rad_s, in_video=False))
    if sensors:
        now_ns = board.clock.now_ns()
        sensors.wait_for(now_ns, now_ns + _SAMPLE_TIMEOUT_NS)
    drain_sensors()
    return assembler.assemble_burst(frames, board.rig, view_scale=1 / camera.info.view_fraction)


def _estimate_shake_rad_s(frames: list[Frame], lens: Lens) -> float:
    """Return the near-peak angular rate, from the phase correlation of consecutive frames."""
    size = _THUMBNAIL_WIDTH_PX, max(round(_THUMBNAIL_WIDTH_PX * lens.height / lens.width), 2)
    window = cv2.createHanningWindow(size, cv2.CV_32F)
    thumbnails = [
        cv2.resize(frame.y, size, interpolation=cv2.INTER_AREA).astype(np.float32) * window
        for frame in frames
    ]
    shifts_px = [
        math.hypot(*cv2.phaseCorrelate(previous, current)[0]) for previous, current in pairwise(thumbnails)
    ]
    speeds_px_s = np.array(shifts_px) / np.diff([frame.time_ns for frame in frames]) * 1e9
    peak_speed_px_s = float(np.percentile(speeds_px_s, _SHAKE_PERCENTILE))
    return peak_speed_px_s * lens.width / _THUMBNAIL_WIDTH_PX / lens.focal_px[0]
