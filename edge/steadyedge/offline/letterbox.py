"""Stabilizes the image area of a recording that has letterbox or pillarbox bars, and keeps the bars still.

The rig's lens selects the geometry. If it has the frame's aspect ratio, the bars mask part of the camera's
image, and the lens and the readout time span the whole frame. Otherwise the bars pad the camera's image.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from steadyedge.media.image_area import ImageArea, find_image_area
from steadyedge.media.recording import Recording
from steadyedge.rig.schema import Rig
from steadyedge.stabilizer import Stabilizer, SteadyFrame
from steadyedge_bridge.records import Frame, Plane


def create_stabilizer(recording: Recording, rig: Rig) -> Stabilizer:
    """Return a stabilizer for the whole frames of `recording`, which keeps their bars still."""
    area = find_image_area(recording)
    return Stabilizer(rig) if area is None else LetterboxStabilizer(rig, recording.size, area)


def iter_calibration_frames(recording: Recording, rig: Rig) -> Iterator[Frame]:
    """Yield the region of each frame that `rig.lens` describes, or the image area if `rig.lens` is None."""
    area = None if _has_frame_lens(rig, recording.size) else find_image_area(recording)
    return recording.frames() if area is None else (_crop_frame(frame, area) for frame in recording.frames())


class LetterboxStabilizer(Stabilizer):
    """Takes and returns whole frames. `rig`, and each output's `shot` and `lens`, describe the image area."""

    def __init__(self, rig: Rig, frame_size: tuple[int, int], area: ImageArea) -> None:
        self._area, self._output_size = area, rig.stabilization.size or frame_size
        self._output_area = _scale_area(area, frame_size, self._output_size)
        self._whole_frames: deque[Frame] = deque()
        self._is_masked, self._readout_s = _has_frame_lens(rig, frame_size), rig.calibration.readout_s
        if self._is_masked:
            rig = _crop_rig(rig, frame_size, _align_inward(area))
        elif rig.lens is not None and rig.lens.has_aspect_ratio(area.size):
            rig = _crop_rig(rig, area.size, _offset_area(_align_inward(area), -area.left, -area.top))
        super().__init__(rig, size=_align_outward(self._output_area).size)

    def gyro_needed_until_ns(self, frame: Frame) -> int:
        return super().gyro_needed_until_ns(self._extract_image(frame))

    def push_frame(self, frame: Frame, *, use_flow: bool = True, show: bool = True) -> list[SteadyFrame]:
        frame = frame.to_owned()
        outputs = super().push_frame(self._extract_image(frame), use_flow=use_flow, show=show)
        if show:
            self._whole_frames.append(frame)
        return self._restore_bars(outputs)

    def flush(self) -> list[SteadyFrame]:
        return self._restore_bars(super().flush())

    def _extract_image(self, frame: Frame) -> Frame:
        """Crop `frame` to the image area.

        If the bars are a mask, the area's readout starts later than the frame's and takes less time.
        """
        image, area = _crop_frame(frame, self._area), _align_inward(self._area)
        if not self._is_masked:
            return image
        height = frame.size[1]
        readout_ns = (frame.readout_ns or 0) if self._readout_s is None else self._readout_s * 1e9
        skipped_row_count = area.top if readout_ns >= 0 else height - area.bottom
        return replace(
            image,
            time_ns=frame.time_ns + round(abs(readout_ns) * skipped_row_count / (height - 1)),
            readout_ns=frame.readout_ns and round(frame.readout_ns * (area.size[1] - 1) / (height - 1)),
        )

    def _restore_bars(self, outputs: list[SteadyFrame]) -> list[SteadyFrame]:
        return [self._compose_output(output, self._whole_frames.popleft()) for output in outputs]

    def _compose_output(self, output: SteadyFrame, whole_frame: Frame) -> SteadyFrame:
        """Surround the stabilized image with the bars of its own input frame, which may hold subtitles."""
        image, (width, height) = output.frame, self._output_size
        image_area = _align_outward(self._output_area)
        y = np.empty((height, width), image.y.dtype)
        u, v = np.empty((2, (height + 1) // 2, (width + 1) // 2), y.dtype)
        _get_view(y, image_area)[:] = image.y
        _copy_bars(whole_frame.y, self._area, y, self._output_area)
        for target, source, pixels in ((u, whole_frame.u, image.u), (v, whole_frame.v, image.v)):
            _get_view(target, _get_chroma_area(image_area))[:] = pixels
            _copy_bars(source, _get_chroma_area(self._area), target, _get_chroma_area(image_area))
        frame = replace(whole_frame, y=y, u=u, v=v).as_owned()
        return SteadyFrame(frame, replace(output.shot, time_ns=frame.time_ns), whole_frame)


def _has_frame_lens(rig: Rig, frame_size: tuple[int, int]) -> bool:
    return rig.lens is not None and rig.lens.has_aspect_ratio(frame_size)


def _crop_rig(rig: Rig, size: tuple[int, int], area: ImageArea) -> Rig:
    """Convert `rig`, which describes an image of `size`, to a rig for the region `area` of that image."""
    assert rig.lens is not None
    lens, calibration, (width, height) = rig.lens.scale_to_size(size), rig.calibration, area.size
    centre_px = lens.centre_px[0] - area.left, lens.centre_px[1] - area.top
    ois_gain = calibration.ois_gain and (np.array(calibration.ois_gain) * size[0] / width).tolist()
    readout_s = calibration.readout_s and calibration.readout_s * (height - 1) / (size[1] - 1)
    lens = lens.with_values(width=width, height=height, centre_px=centre_px)
    return rig.with_lens(lens).with_calibration(readout_s=readout_s, ois_gain=ois_gain)


def _crop_frame(frame: Frame, area: ImageArea) -> Frame:
    """Return a view of the chroma-aligned part of `area`."""
    area, frame = _align_inward(area), frame.to_owned()
    u, v = (_get_view(plane, _get_chroma_area(area)) for plane in (frame.u, frame.v))
    return replace(frame, y=_get_view(frame.y, area), u=u, v=v).as_owned()


def _copy_bars(source: Plane, source_area: ImageArea, target: Plane, target_area: ImageArea) -> None:
    """Fill `target` outside `target_area` with the scaled pixels around `source_area`."""
    scale = max(target.shape[0] / source.shape[0], target.shape[1] / source.shape[1])
    # The first iteration copies the top and bottom bars. The second transposes to copy the side bars.
    for source_plane, target_plane, source_row_range, target_row_range in (
        (source, target, source_area[1::2], target_area[1::2]),
        (source.T, target.T, source_area[::2], target_area[::2]),
    ):
        margin = max(round((source_plane.shape[1] - target_plane.shape[1] / scale) / 2), 0)
        source_plane = source_plane[:, margin : source_plane.shape[1] - margin]
        first_bar, last_bar = target_plane[: target_row_range[0]], target_plane[target_row_range[1] :]
        first_count, last_count = (max(round(len(bar) / scale), 1) for bar in (first_bar, last_bar))
        _resize_into(source_plane[max(source_row_range[0] - first_count, 0) : source_row_range[0]], first_bar)
        _resize_into(source_plane[min(source_row_range[1], len(source_plane) - 1) :][:last_count], last_bar)


def _resize_into(source: Plane, target: Plane) -> None:
    if source.shape == target.shape:
        target[:] = source
    elif target.size:
        import cv2

        target[:] = cv2.resize(source, target.shape[::-1], interpolation=cv2.INTER_AREA)


def _scale_area(area: ImageArea, size: tuple[int, int], output_size: tuple[int, int]) -> ImageArea:
    """Map `area` as the stabilizer maps a frame: scaled uniformly to cover the output, and centred."""
    scale = max(output_size[0] / size[0], output_size[1] / size[1])
    return ImageArea(
        *(
            min(max(round((edge_px - side_px / 2) * scale + output_side_px / 2), 0), output_side_px)
            for edge_px, side_px, output_side_px in zip(area, size * 2, output_size * 2, strict=True)
        )
    )


def _offset_area(area: ImageArea, x_px: int, y_px: int) -> ImageArea:
    return ImageArea(area.left + x_px, area.top + y_px, area.right + x_px, area.bottom + y_px)


def _align_inward(area: ImageArea) -> ImageArea:
    return ImageArea(area.left + area.left % 2, area.top + area.top % 2, area.right, area.bottom)


def _align_outward(area: ImageArea) -> ImageArea:
    return ImageArea(area.left - area.left % 2, area.top - area.top % 2, area.right, area.bottom)


def _get_chroma_area(area: ImageArea) -> ImageArea:
    return ImageArea(area.left // 2, area.top // 2, (area.right + 1) // 2, (area.bottom + 1) // 2)


def _get_view(plane: Plane, area: ImageArea) -> Plane:
    return plane[area.top : area.bottom, area.left : area.right]
