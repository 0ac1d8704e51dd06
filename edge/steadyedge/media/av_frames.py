"""Conversions between `Frame` and PyAV's `VideoFrame`."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

import numpy as np
from av import VideoFrame
from av.filter import Graph
from av.sidedata.sidedata import Type as SideDataType
from av.video.plane import VideoPlane

from steadyedge.media.recording import ColourTags
from steadyedge_bridge.records import Colour, Frame, Plane

_LIMITED_RANGE, _FULL_RANGE = 1, 2
_MATRIX_TAGS: dict[Literal["bt601", "bt709", "bt2020"], int] = {"bt601": 6, "bt709": 1, "bt2020": 9}
_MATRIX_NAMES = {tag: name for name, tag in _MATRIX_TAGS.items()}
_UNSPECIFIED_MATRIX_TAGS = (0, 2, 3)
"""The tags for RGB (which greyscale PNGs have), "unspecified" and "reserved"."""
_MAX_SIDE_DATA_TYPE = 48
_MIN_HD_WIDTH_PX, _MAX_SD_HEIGHT_PX = 1280, 576


def frame_from_av(av_frame: VideoFrame, time_ns: int, template: Frame | None = None) -> Frame:
    """Convert to 8- or 10-bit YUV420, or to `template`'s size, depth and range. YUV420 is not copied."""
    size = template.size if template else (av_frame.width, av_frame.height)
    is_10_bit = template.y.dtype == np.uint16 if template else av_frame.format.components[0].bits > 8
    dtype = np.dtype(np.uint16 if is_10_bit else np.uint8)
    tags = get_colour_tags(av_frame)
    is_full_range = template.colour.full_range if template else tags.range == _FULL_RANGE
    colour = Colour(_MATRIX_NAMES.get(tags.matrix, "bt601"), is_full_range)
    keeps_range = is_full_range == (tags.range == _FULL_RANGE)
    if _is_greyscale(av_frame) and keeps_range:
        y = get_plane_view(av_frame.reformat(*size, "gray10le" if is_10_bit else "gray").planes[0], dtype)
        neutral_chroma = _create_neutral_chroma(size, dtype)
        return Frame(y, neutral_chroma, neutral_chroma, time_ns, colour=colour)
    source_format = av_frame.format.name
    pixel_format = (
        "yuv420p10le"
        if is_10_bit
        else "yuvj420p"
        if source_format.startswith("yuvj") and keeps_range
        else "yuv420p"
    )
    if source_format != pixel_format or (av_frame.width, av_frame.height) != size or not keeps_range:
        output_range = tags.range if keeps_range else tags_from_colour(colour).range
        av_frame = _reformat_frame(av_frame, size, pixel_format, tags.range, output_range)
    y, u, v = (get_plane_view(plane, dtype) for plane in av_frame.planes)
    return Frame(y, u, v, time_ns, colour=colour)


def av_from_frame(frame: Frame) -> VideoFrame:
    """Copy the pixels into the format that `get_encoder_pixel_format` selects. The caller sets `pts`."""
    av_frame = VideoFrame(*frame.size, get_encoder_pixel_format(frame))
    u, v = frame.u, frame.v
    if needs_yuv444(frame):
        u, v = (plane.repeat(2, axis=0).repeat(2, axis=1) for plane in (u, v))
    for plane, pixels in zip(av_frame.planes, (frame.y, u, v), strict=True):
        get_plane_view(plane, pixels.dtype)[:] = pixels[: plane.height, : plane.width]
    return av_frame


def needs_yuv444(frame: Frame) -> bool:
    """Return whether `frame` has an odd width or height, which H.264's 4:2:0 format does not support."""
    return any(side_px % 2 for side_px in frame.size)


def get_encoder_pixel_format(frame: Frame) -> str:
    return ("yuv444p" if needs_yuv444(frame) else "yuv420p") + ("" if frame.y.dtype == np.uint8 else "10le")


def get_colour_tags(av_frame: VideoFrame) -> ColourTags:
    """Return the colour matrix and range that `av_frame` has after conversion by `frame_from_av`."""
    if _is_rgb(av_frame):
        return ColourTags(_MATRIX_TAGS["bt601"], _LIMITED_RANGE)
    colour_range = int(av_frame.color_range)
    if av_frame.format.name.startswith("yuvj") or (_is_greyscale(av_frame) and not colour_range):
        colour_range = _FULL_RANGE
    matrix = int(av_frame.colorspace)
    if matrix in _UNSPECIFIED_MATRIX_TAGS:
        matrix = _MATRIX_TAGS[get_conventional_matrix((av_frame.width, av_frame.height))]
    return ColourTags(matrix, colour_range)


def get_conventional_matrix(size: tuple[int, int]) -> Literal["bt601", "bt709"]:
    """Return the matrix that players assume for untagged video: BT.709 above standard definition."""
    return "bt709" if max(size) >= _MIN_HD_WIDTH_PX or min(size) > _MAX_SD_HEIGHT_PX else "bt601"


def tags_from_colour(colour: Colour) -> ColourTags:
    return ColourTags(_MATRIX_TAGS[colour.matrix], _FULL_RANGE if colour.full_range else _LIMITED_RANGE)


def get_plane_view(plane: VideoPlane, dtype: np.dtype[np.generic]) -> Plane:
    """Return an array view of `plane`. The view holds a reference to the frame's buffer."""
    samples = np.frombuffer(plane, dtype, plane.height * plane.line_size // dtype.itemsize)
    view: Plane = samples.reshape(plane.height, -1)[:, : plane.width]
    return view


def create_filter_graph(template: VideoFrame, filters: Iterable[tuple[str, str]]) -> Graph:
    """Chain FFmpeg filters, each a name and its arguments, for frames with the format of `template`."""
    graph = Graph()
    source = graph.add(
        "buffer",
        video_size=f"{template.width}x{template.height}",
        pix_fmt=template.format.name,
        time_base="1/1",
        colorspace=str(int(template.colorspace)),
        range=str(int(template.color_range)),
    )
    nodes = [graph.add(name, arguments) for name, arguments in filters]
    graph.link_nodes(source, *nodes, graph.add("buffersink")).configure()
    return graph


def remove_unknown_side_data(av_frame: VideoFrame) -> VideoFrame:
    """Return `av_frame` with readable `side_data`. PyAV 17 raises for an unknown type, such as EXIF."""
    try:
        len(av_frame.side_data)
    except ValueError:
        type_values = range(max(member.value for member in SideDataType) + 1, _MAX_SIDE_DATA_TYPE)
        filters = [("sidedata", f"mode=delete:type={value}") for value in type_values]
        graph = create_filter_graph(av_frame, filters)
        graph.vpush(av_frame)
        return graph.vpull()
    return av_frame


def _reformat_frame(
    av_frame: VideoFrame, size: tuple[int, int], pixel_format: str, input_range: int, output_range: int
) -> VideoFrame:
    if _is_rgb(av_frame):
        return av_frame.reformat(
            *size,
            pixel_format,
            dst_colorspace="ITU601",
            src_color_range=_FULL_RANGE,
            dst_color_range=output_range,
        )
    return av_frame.reformat(*size, pixel_format, src_color_range=input_range, dst_color_range=output_range)


def _is_rgb(av_frame: VideoFrame) -> bool:
    return av_frame.format.is_rgb or av_frame.format.has_palette


def _is_greyscale(av_frame: VideoFrame) -> bool:
    return len(av_frame.format.components) <= 2 and not _is_rgb(av_frame)


@lru_cache(maxsize=2)
def _create_neutral_chroma(size: tuple[int, int], dtype: np.dtype[np.generic]) -> Plane:
    return np.full(((size[1] + 1) // 2, (size[0] + 1) // 2), 128 if dtype == np.uint8 else 512, dtype)
