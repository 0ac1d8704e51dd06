"""The demo: calibrates and stabilizes a simulated walk, and restores a simulated low-light burst."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from steadyedge.bursts.burst_data import BurstData
from steadyedge.bursts.exposures import choose_exposures
from steadyedge.bursts.restoration import restore_burst
from steadyedge.calibration.recording import calibrate
from steadyedge.geometry.lens import Lens
from steadyedge.outputs.video_file import write_video
from steadyedge.rig.schema import Rig
from steadyedge.runtime.files import atomic_output_path
from steadyedge.runtime.progress import ProgressCallback, ignore_progress
from steadyedge.stabilizer import Stabilizer, stabilize_stream
from steadyedge_bridge.cameras.driver import CameraInfo
from steadyedge_bridge.records import Frame, Plane
from steadyedge_host.metrics import ShakeMeter, ShakeMetrics
from steadyedge_host.sim import START_NS, GyroModel, generate_motion, simulate

_FRAME_SIZE = _WIDTH_PX, _HEIGHT_PX = 960, 540
_SEPARATOR_PX = 8
_LENS = Lens.create_pinhole(_FRAME_SIZE, 700)
"""The simulated lens. It is wider than the stabilizer's default lens, so calibration must estimate it."""
_GYRO_MODEL = GyroModel(camera_from_gyro=((0, -1, 0), (-1, 0, 0), (0, 0, -1)), offset_s=0.137)
"""A gyro with a phone's extrinsics and a non-zero time offset."""
_OVERLAY_FRAME_INDICES = range(30, 40)
_SLIT_X_FRACTION = 0.42
_SLIT_ROWS = slice(_HEIGHT_PX // 3, 3 * _HEIGHT_PX // 4)
_BURST_LIGHT_LEVEL = 0.002
_BURST_START_S = 1.0
_DETAIL_REGION = slice(150, 450), slice(320, 640)


def run_stabilization_demo(
    duration_s: float, video_path: Path, summary_path: Path, progress: ProgressCallback = ignore_progress
) -> list[str]:
    """Write the side-by-side video and the summary image, and return the lines of the result tables."""
    # A fixed motion length gives the same walk for any `duration_s`. Seed 9 starts without a pan, which
    # would blur both overlays.
    motion = generate_motion("walk", 60, seed=9, intensity=2)
    recording = simulate(motion, duration_s, _FRAME_SIZE, lens=_LENS, gyro=_GYRO_MODEL)
    frame_count = len(recording)

    def iter_input_frames() -> Iterator[Frame]:
        return (replace(frame, readout_ns=None) for frame in recording.frames())

    estimated_rig = calibrate(
        Rig(), lambda: progress(iter_input_frames(), "Calibrating", frame_count), recording.gyro, None
    ).rig
    steady_frames = stabilize_stream(Stabilizer(estimated_rig), iter_input_frames(), recording.gyro, None)
    input_panel, output_panel = _VideoPanel("Camera"), _VideoPanel("Stabilized")

    def iter_comparison_frames() -> Iterator[tuple[Frame, int]]:
        for steady_frame in progress(steady_frames, "Stabilizing", frame_count):
            input_frame = steady_frame.input_frame
            image = _join_side_by_side(
                input_panel.add_frame(input_frame), output_panel.add_frame(steady_frame.frame)
            )
            yield Frame.from_bgr(image, 0), input_frame.time_ns - START_NS

    write_video(video_path, iter_comparison_frames())
    summary = _join_side_by_side(input_panel.render_summary_image(), output_panel.render_summary_image())
    _write_image(summary_path, summary)
    return [
        *_format_calibration_table(estimated_rig, recording.rig),
        "",
        *_format_shake_table(input_panel.meter.result(), output_panel.meter.result()),
    ]


def run_burst_demo(image_path: Path, progress: ProgressCallback = ignore_progress) -> list[str]:
    """Write a burst's two exposures and restored still to `image_path`, and return a PSNR table's lines.

    The exposure times and gains are chosen as in `steadyedge run`.
    """
    recording = simulate(
        "hold", 3, _FRAME_SIZE, seed=9, intensity=5, lens=_LENS, light=_BURST_LIGHT_LEVEL, gyro=_GYRO_MODEL
    )
    camera, period_s, period_ns = recording.camera, 1 / recording.fps, round(1e9 / recording.fps)
    camera_info = CameraInfo(
        "demo",
        _FRAME_SIZE,
        period_ns,
        _LENS.focal_px[0],
        exposure_range_ns=(1, 4 * period_ns),
        gain_range=(1, 16),
    )
    shake_rad_s = float(np.linalg.norm(recording.motion.rate_rad_s(recording.times_s), axis=1).max())
    short_exposure, long_exposure = choose_exposures(camera_info, camera.frame(0.0, period_s), shake_rad_s)
    short_exposure_s = short_exposure.time_ns / 1e9
    short_frame = camera.frame(_BURST_START_S, short_exposure_s, short_exposure.gain)
    long_frame = camera.frame(_BURST_START_S + period_s, long_exposure.time_ns / 1e9, long_exposure.gain)
    burst = BurstData([short_frame, long_frame], recording.rig, recording.gyro)
    restored_image = restore_burst(burst, progress=progress)

    exposure_ratio = long_exposure.total_exposure / short_exposure.total_exposure
    ground_truth = (
        replace(camera, noise=0.0)
        .frame(_BURST_START_S, short_exposure_s, short_exposure.gain * exposure_ratio)
        .to_bgr()
    )
    brightened_short_image = cv2.convertScaleAbs(short_frame.to_bgr(), alpha=exposure_ratio ** (1 / 2.2))
    images = {
        f"Short, {short_exposure.time_ns / 1e6:.0f} ms": brightened_short_image,
        f"Long, {long_exposure.time_ns / 1e6:.0f} ms": long_frame.to_bgr(),
        "Restored": restored_image,
    }
    _write_image(image_path, np.hstack([_render_detail(image, name) for name, image in images.items()]))
    return [
        f"{'Low-light burst':<26}{'PSNR, dB':>10}",
        *(f"{name.lower():<26}{cv2.PSNR(image, ground_truth):>10.1f}" for name, image in images.items()),
    ]


class _VideoPanel:
    """Measures the input or the output video, and accumulates its half of the summary image."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.meter = ShakeMeter()
        self._label = _render_label(name)
        self._overlay_sum = np.zeros((_HEIGHT_PX, _WIDTH_PX, 3), np.float32)
        self._slit_columns: list[Plane] = []

    def add_frame(self, frame: Frame) -> Plane:
        """Measure `frame`, and return it as a labelled BGR image."""
        self.meter.push(frame)
        image = frame.to_bgr()
        if len(self._slit_columns) in _OVERLAY_FRAME_INDICES:
            self._overlay_sum += image
        self._slit_columns.append(image[_SLIT_ROWS, int(_SLIT_X_FRACTION * _WIDTH_PX)].copy())
        return _paste_label(image, self._label)

    def render_summary_image(self) -> Plane:
        """Return the mean of several frames above a slit scan. Shake blurs the mean and distorts the scan."""
        overlay_count = len(_OVERLAY_FRAME_INDICES)
        overlay = cv2.convertScaleAbs(self._overlay_sum, alpha=1 / overlay_count)
        slit_scan = np.stack(self._slit_columns, axis=1)
        slit_scan = cv2.resize(slit_scan, (_WIDTH_PX, len(slit_scan)), interpolation=cv2.INTER_CUBIC)
        title = f"{self.name}: {overlay_count} frames overlaid. Shake {self.meter.result().shake:.2f}"
        return np.vstack(
            [
                _paste_label(overlay, _render_label(title)),
                np.full((_SEPARATOR_PX, _WIDTH_PX, 3), 255, np.uint8),
                _paste_label(slit_scan, _render_label("One pixel column over time", 20)),
            ]
        )


def _render_label(text: str, size_px: int = 30) -> Plane:
    font, padding_px = ImageFont.load_default(size_px), size_px // 2
    label_size = int(font.getlength(text)) + 2 * padding_px, size_px + 3 * padding_px // 2
    label = Image.new("RGB", label_size, "#202020")
    ImageDraw.Draw(label).text((padding_px, padding_px // 2), text, "white", font)
    return np.asarray(label)


def _paste_label(image: Plane, label: Plane) -> Plane:
    image[: label.shape[0], : label.shape[1]] = label
    return image


def _render_detail(image: Plane, name: str) -> Plane:
    """Return `_DETAIL_REGION` of `image` at twice its size, labelled with `name`."""
    detail = cv2.resize(image[_DETAIL_REGION], None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
    return _paste_label(detail, _render_label(name))


def _join_side_by_side(left_image: Plane, right_image: Plane) -> Plane:
    """Concatenate `left_image` and `right_image` horizontally, with a white separator at the boundary."""
    image = np.hstack([left_image, right_image])
    image[:, _WIDTH_PX - _SEPARATOR_PX // 2 : _WIDTH_PX + _SEPARATOR_PX // 2] = 255
    return image


def _write_image(path: Path, bgr_image: Plane) -> None:
    with atomic_output_path(path) as temporary_path:
        Image.fromarray(bgr_image[..., ::-1]).save(temporary_path)


def _format_calibration_table(estimated_rig: Rig, true_rig: Rig) -> list[str]:
    def format_column(rig: Rig) -> list[str]:
        times_s = rig.calibration.offset_s, rig.calibration.readout_s
        values = [
            *(None if time_s is None else 1000 * time_s for time_s in times_s),
            rig.lens and rig.lens.focal_px[0],
        ]
        return ["unknown" if value is None else f"{value:.1f}" for value in values]

    names = ("gyro offset, ms", "readout, ms", "focal length, px")
    rows = [
        ("Self-calibration", "estimated", "true"),
        *zip(names, format_column(estimated_rig), format_column(true_rig), strict=True),
    ]
    return [f"{name:<26}{estimate:>10}{true_value:>10}" for name, estimate, true_value in rows]


def _format_shake_table(input_shake: ShakeMetrics, output_shake: ShakeMetrics) -> list[str]:
    return [
        f"{'Thousandths of the width':<26}{'before':>10}{'after':>10}",
        *(
            f"{name:<26}{getattr(input_shake, name):>10.2f}{getattr(output_shake, name):>10.2f}"
            for name in ("shake", "wobble", "sway")
        ),
    ]
