"""Stabilize frames from OpenCV, find the brightest spot in each, and print its bearing.

    python examples/opencv_bearings.py clip.mp4 steady.mp4 [--gyro gyro.csv --rig rig.toml]

The gyro CSV has a header, then the time in seconds and three angular rates.
`steadyedge calibrate` writes its rig file. Without them, the motion is estimated from optical flow alone.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from steadyedge import Frame, Rig, Stabilizer, SteadyEdgeError, SteadyFrame


def stabilize_capture(capture: cv2.VideoCapture, rig: Rig, gyro_path: Path | None) -> Iterator[SteadyFrame]:
    stabilizer = Stabilizer(rig, lookahead=3)
    table = np.loadtxt(gyro_path, delimiter=",", skiprows=1, ndmin=2) if gyro_path else np.empty((0, 4))
    time_ns, rate_rad_s = np.round(table[:, 0] * 1e9).astype(np.int64), table[:, 1:4]
    pushed_count = 0
    while (image := capture.read()[1]) is not None:
        frame = Frame.from_bgr(image, time_ns=round(capture.get(cv2.CAP_PROP_POS_MSEC) * 1e6))
        # Push the gyro samples before their frame. A live program would push those received so far.
        required_count = int(np.searchsorted(time_ns, stabilizer.gyro_needed_until_ns(frame))) + 1
        stabilizer.push_gyro(time_ns[pushed_count:required_count], rate_rad_s[pushed_count:required_count])
        pushed_count = max(pushed_count, required_count)
        yield from stabilizer.push_frame(frame)  # The output is delayed by the look-ahead.
    yield from stabilizer.flush()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("video", "output", "--gyro", "--rig"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    if options.gyro and not options.rig:
        parser.error("--gyro needs --rig, for the gyro's extrinsics")
    if options.output.exists():
        parser.error(f"{options.output} already exists")
    capture = cv2.VideoCapture(str(options.video))
    if not capture.isOpened():
        parser.error(f"OpenCV cannot read {options.video}")
    rig = Rig.load(options.rig) if options.rig else Rig()
    size = int(capture.get(cv2.CAP_PROP_FRAME_WIDTH)), int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT))
    codec = cv2.VideoWriter.fourcc(*"mp4v")
    writer = cv2.VideoWriter(str(options.output), codec, capture.get(cv2.CAP_PROP_FPS), size)
    if not writer.isOpened():
        parser.error(f"OpenCV cannot write {options.output}")

    print("time_s,input_x_px,input_y_px,right_deg,up_deg")
    for steady_frame in stabilize_capture(capture, rig, options.gyro):
        image = steady_frame.to_bgr()
        # Your own detector goes here.
        spot_px = cv2.minMaxLoc(cv2.GaussianBlur(steady_frame.frame.y, (0, 0), 3))[3]

        x_px, y_px = steady_frame.input_from_output([spot_px])[0]
        right, down, forward = steady_frame.world_from_virtual @ steady_frame.lens.rays_from_pixels(spot_px)
        right_deg, up_deg = np.degrees([np.arctan2(right, forward), np.arcsin(-down)])
        print(f"{steady_frame.time_ns / 1e9:.3f},{x_px:.1f},{y_px:.1f},{right_deg:.2f},{up_deg:.2f}")
        writer.write(cv2.circle(image, spot_px, 12, (0, 0, 255), 2))
    writer.release()


if __name__ == "__main__":
    try:
        main()
    except SteadyEdgeError as error:
        sys.exit(str(error))
