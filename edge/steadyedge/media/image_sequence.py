"""Reads a sequence of image files as a video."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

import av
import numpy as np

from steadyedge.media.av_frames import frame_from_av
from steadyedge.media.recording import Presentation
from steadyedge.media.video_reader import VideoFile, find_videos, read_image
from steadyedge_bridge.diagnostics import emit_diagnostic
from steadyedge_bridge.errors import InputError
from steadyedge_bridge.records import Frame, TimestampArray

DEFAULT_RATE_HZ = 30
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".pgm", ".ppm", ".webp", ".dpx")
_PRINTF_PATTERN = re.compile(r"((?:[^%]|%%)*)%(\d{0,2})d((?:[^%]|%%)*)")
_NUMBER_PATTERN = re.compile(r"[0-9]+")


class ImageSequence:
    """The `Footage` implementation for image files. Presentation timestamps start at 0.

    With `allow_truncation`, unreadable images at the end are a truncated recording, and not an error.
    """

    def __init__(self, path: Path, image_paths: Sequence[Path], allow_truncation: bool = False) -> None:
        self.path, self.image_paths, self._allow_truncation = path, list(image_paths), allow_truncation
        self.frame_count, self.start_ns = len(image_paths), 0
        # Raises an image-specific error before `VideoFile` can raise a video error.
        read_image(image_paths[0])
        first_image = VideoFile(image_paths[0])
        self.size, tags = first_image.size, first_image.presentation
        self.presentation = Presentation(
            Fraction(DEFAULT_RATE_HZ),
            rotation_deg=tags.rotation_deg,
            mirrored=tags.mirrored,
            sample_aspect=tags.sample_aspect,
            colour=tags.colour,
            hdr=tags.hdr,
            unsupported_content=tags.unsupported_content,
        )
        self._time_ns: TimestampArray = np.arange(self.frame_count, dtype=np.int64) * 10**9 // DEFAULT_RATE_HZ
        self.duration_ns = self.frame_count * 10**9 // DEFAULT_RATE_HZ
        self._must_report_default_rate = True

    def set_presentation_times(self, time_ns: TimestampArray) -> None:
        """Use `time_ns` as the frame timestamps, and extrapolate at the mean rate for any further images."""
        self.presentation = self.presentation.with_frame_times(time_ns)
        period_ns = round(10**9 / self.presentation.rate_hz)
        extra_times_ns = time_ns[-1] + period_ns * np.arange(1, self.frame_count - len(time_ns) + 1)
        self._time_ns = np.concatenate((time_ns[: self.frame_count], extra_times_ns)) - time_ns[0]
        self.duration_ns = int(self._time_ns[-1]) + period_ns
        self._must_report_default_rate = False

    def frames(self) -> Iterator[Frame]:
        if self._must_report_default_rate:
            self._must_report_default_rate = False
            emit_diagnostic(
                "image_sequence.default_rate",
                f"{self.path}: images have no timestamps, so {DEFAULT_RATE_HZ} fps is assumed. "
                "Pass --frames with the time of each image for another rate.",
                path=str(self.path),
                rate_hz=DEFAULT_RATE_HZ,
            )
        frame = None
        for index, time_ns in enumerate(self._time_ns.tolist()):
            if (av_frame := self._read_image(index)) is None:
                return
            frame = frame_from_av(av_frame, time_ns, template=frame)
            yield frame

    def _read_image(self, index: int) -> av.VideoFrame | None:
        """Return the image at `index`, or None if the sequence is truncated at `index`."""
        path = self.image_paths[index]
        try:
            av_frame = read_image(path)
        except InputError:
            if not self._allow_truncation or any(map(Path.exists, self.image_paths[index + 1 :])):
                raise
            emit_diagnostic(
                "video.truncated",
                f"{self.path}: the recording is truncated at {path.name}, after {index} frames.",
                path=str(self.path),
                frame_count=index,
            )
            return None
        if (av_frame.width, av_frame.height) != self.size:
            raise InputError(
                f"{path}: its size is {av_frame.width}x{av_frame.height}, but that of "
                f"{self.image_paths[0].name} is {self.size[0]}x{self.size[1]}. Remove or resize the image.",
                code="image_sequence.mixed_sizes",
            )
        return av_frame


def find_image_sequence(path: Path) -> ImageSequence | None:
    """Open a directory of numbered images that has no video, or a printf pattern such as `img_%04d.png`."""
    if path.is_dir():
        image_paths = [] if find_videos(path) else _list_numbered_images(path)
    elif not path.exists() and (match := _PRINTF_PATTERN.fullmatch(path.name)):
        image_paths = _expand_pattern(path, match)
    else:
        return None
    if not image_paths:
        return None
    image_paths.sort(key=lambda image_path: (_parse_numbers(image_path), image_path.name))
    _report_missing_numbers(path, image_paths)
    return ImageSequence(path, image_paths)


def _list_numbered_images(directory: Path) -> list[Path]:
    """Return the images whose names differ only in their numbers. Those without a number are ignored."""
    sequences = defaultdict(list)
    for path in directory.glob("[!.]*"):
        if path.suffix.lower() in _IMAGE_SUFFIXES and _NUMBER_PATTERN.search(path.stem):
            sequences[_NUMBER_PATTERN.sub("%d", path.name.lower())].append(path)
    if len(sequences) > 1:
        example_names = ", ".join(sorted(min(paths).name for paths in sequences.values())[:3])
        raise InputError(
            f"{directory}: contains {len(sequences)} image sequences ({example_names}). Specify one of them "
            f"with a pattern, such as {directory / 'frame_%04d.png'}.",
            code="image_sequence.ambiguous",
        )
    return next(iter(sequences.values()), [])


def _expand_pattern(path: Path, match: re.Match[str]) -> list[Path]:
    prefix, suffix = (re.escape(text.replace("%%", "%")) for text in (match[1], match[3]))
    # As in FFmpeg, a field width implies zero padding. Without a width, any padding matches.
    digit_count = int(match[2] or 0)
    number = f"(?:[0-9]{{{digit_count}}}|[1-9][0-9]{{{digit_count},}})" if digit_count else "[0-9]+"
    name_pattern = re.compile(prefix + number + suffix)
    image_paths = [
        image_path for image_path in path.parent.glob("*") if name_pattern.fullmatch(image_path.name)
    ]
    if not image_paths:
        raise InputError(
            f"{path}: no file matches the pattern. Check the directory, the name and the number of digits.",
            code="image_sequence.no_match",
        )
    return image_paths


def _parse_numbers(path: Path) -> list[int]:
    return [int(digits) for digits in _NUMBER_PATTERN.findall(path.name)]


def _report_missing_numbers(path: Path, image_paths: list[Path]) -> None:
    """Report gaps in the numbers of `image_paths` if the usual increment is 1, which excludes timestamps."""
    steps = [
        second[-1] - first[-1]
        for first, second in pairwise(map(_parse_numbers, image_paths))
        if first[:-1] == second[:-1]
    ]
    missing_count = sum(step - 1 for step in steps if step > 1)
    if missing_count and 2 * steps.count(1) >= len(steps):
        emit_diagnostic(
            "image_sequence.missing_numbers",
            f"{path}: the numbering skips {missing_count} images. The others are read consecutively.",
            path=str(path),
            missing_count=missing_count,
        )
