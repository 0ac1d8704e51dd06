"""Loads or compiles the kernels before the sensors start.

Both operations hold the GIL long enough to overflow the sensor FIFOs.
"""

from dataclasses import replace

import numpy as np

from steadyedge.rig.schema import Calibration, Rig
from steadyedge.stabilizer import Stabilizer
from steadyedge_bridge.records import Frame, GyroSamples, OisSamples

_PERIOD_NS = 33_333_333
_FRAME_COUNT = 6
_BLOCK_SIZE_PX = 24


def warm_up_kernels(rig: Rig, size: tuple[int, int]) -> None:
    """Run a temporary stabilizer with optical flow only, then a calibration change, then the gyro and OIS."""
    width, height = size
    blocks = np.random.default_rng(0).integers(
        16, 235, (height // _BLOCK_SIZE_PX + 2, width // _BLOCK_SIZE_PX + 2), np.uint8
    )
    scene = blocks.repeat(_BLOCK_SIZE_PX, axis=0).repeat(_BLOCK_SIZE_PX, axis=1)
    chroma = np.full(((height + 1) // 2, (width + 1) // 2), 128, np.uint8)
    frame = Frame(scene, chroma, chroma, 0, readout_ns=_PERIOD_NS // 2)
    calibration = Calibration(camera_from_gyro=((1, 0, 0), (0, 1, 0), (0, 0, 1)), ois_gain=((1, 0), (0, 1)))
    stabilizer = Stabilizer(rig.with_values(calibration=Calibration()))
    time_ns = np.arange(-5 * _PERIOD_NS, (_FRAME_COUNT + 5) * _PERIOD_NS, 1_000_000)
    stabilizer.push_record(GyroSamples(time_ns, np.zeros((len(time_ns), 3))))
    stabilizer.push_record(OisSamples(time_ns, np.zeros((len(time_ns), 2))))
    for frame_index in range(_FRAME_COUNT):
        if frame_index == _FRAME_COUNT // 2:
            stabilizer.push_record(Rig(lens=rig.lens, calibration=calibration))
        luma = scene[frame_index : frame_index + height, frame_index : frame_index + width]
        stabilizer.push_frame(replace(frame, y=luma, time_ns=frame_index * _PERIOD_NS))
    stabilizer.flush()
