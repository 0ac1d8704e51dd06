"""Copies tags, chapters and HDR metadata from a source to an output, and reports omitted content."""

import re
import struct
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction

import av
from av.container import InputContainer, OutputContainer
from av.stream import Disposition

from steadyedge.media.recording import (
    CHROMATICITY_SCALE,
    LUMINANCE_SCALE,
    Chapter,
    HdrMetadata,
    Presentation,
    Track,
)
from steadyedge_bridge.diagnostics import emit_diagnostic

_ENCODING_KEY_PATTERN = re.compile(
    r"(major_brand|minor_version|compatible_brands|encoder|encoder_options|handler_name|vendor_id|duration"
    r"|bps|number_of_frames|number_of_bytes|variant_bitrate|_statistics_\w+)(-\w+)?",
    re.IGNORECASE,
)
"""Tags that describe the source's encoding, and would be wrong in an output."""
_QUICKTIME_KEYS = frozenset(
    ("album", "artist", "comment", "copyright", "creation_time", "date", "description", "genre", "keywords")
) | {"location", "location-eng", "timecode", "title"}
"""The container tags that FFmpeg writes to standard boxes in both MP4 and MOV."""
_UNSUPPORTED_SIDE_DATA = {
    "DYNAMIC_HDR_PLUS": "HDR10+ dynamic metadata",
    "DOVI_RPU_BUFFER": "Dolby Vision metadata",
    "DOVI_METADATA": "Dolby Vision metadata",
    "DYNAMIC_HDR_VIVID": "HDR Vivid dynamic metadata",
    "AMBIENT_VIEWING_ENVIRONMENT": "HDR ambient viewing environment",
    "A53_CC": "closed captions",
    "ICC_PROFILE": "ICC profile",
    "SPHERICAL": "spherical projection",
    "STEREO3D": "stereoscopic layout",
}
_MOV_LANGUAGE_CODES = {
    "bod": "tib", "cym": "wel", "cze": "ces", "deu": "ger", "ell": "gre", "eus": "baq", "fas": "per",
    "fre": "fra", "hye": "arm", "isl": "ice", "kat": "geo", "mkd": "mac", "msa": "may", "mya": "bur",
    "nld": "dut", "rum": "ron", "slo": "slk", "sqi": "alb", "zho": "chi",
}  # fmt: skip
"""Of a language's two ISO 639-2 codes, FFmpeg's MOV muxer stores only one."""
_CHAPTER_TIME_BASE = Fraction(1, 1000)


def select_tags(metadata: Mapping[str, str]) -> dict[str, str]:
    """Return the tags of `metadata` that remain valid after re-encoding.

    Matroska's upper-case keys are converted to lower case.
    """
    tags = {
        key.lower() if key.isupper() else key: value
        for key, value in metadata.items()
        if not _ENCODING_KEY_PATTERN.fullmatch(key) and (key, value) != ("language", "und")
    }
    if "creation_time" in tags:  # FFmpeg joins the values if an MP4 has this tag in two boxes.
        tags["creation_time"] = tags["creation_time"].partition(";")[0]
    return tags


def select_stream_tags(stream: av.stream.Stream) -> dict[str, str]:
    """Return the tags of `stream`, with `name` renamed to `title`.

    FFmpeg reads an MP4 track's title as `name`, but writes it from `title`.
    """
    return {"title" if key == "name" else key: value for key, value in select_tags(stream.metadata).items()}


def read_chapters(container: InputContainer, origin_ns: int) -> tuple[Chapter, ...]:
    chapters = []
    for chapter in container.chapters():
        tick_ns = Fraction(chapter["time_base"].numerator * 10**9, chapter["time_base"].denominator)
        start_ns = max(round(chapter["start"] * tick_ns) - origin_ns, 0)
        end_ns = max(round(chapter["end"] * tick_ns) - origin_ns, start_ns)
        chapters.append(Chapter(start_ns, end_ns, dict(chapter.get("metadata", {}))))
    return tuple(chapters)


def read_tracks(container: InputContainer, video_stream: av.VideoStream) -> tuple[Track, ...]:
    """List the streams besides `video_stream`, without MP4's tracks for chapters and the timecode tag."""
    tracks = []
    for stream in container.streams:
        codec = stream.codec_context.codec.canonical_name if stream.codec_context else stream.name
        is_chapter_track = codec == "bin_data" and 0 < stream.frames <= len(container.chapters()) + 1
        is_redundant = stream.type == "data" and (is_chapter_track or "timecode" in stream.metadata)
        if stream.index == video_stream.index or is_redundant:
            continue
        if stream.disposition & Disposition.attached_pic:
            codec = "cover art"
        elif stream.type in ("data", "attachment"):
            codec = (
                stream.metadata.get("filename") or stream.metadata.get("handler_name", "").strip() or codec
            )
        tracks.append(Track(stream.index, stream.type, codec or "unknown codec"))
    return tuple(tracks)


def read_hdr_metadata(av_frame: av.VideoFrame) -> HdrMetadata | None:
    """Parse FFmpeg's AVMasteringDisplayMetadata and AVContentLightMetadata structures."""
    mastering_display = content_light_level = None
    if (side_data := av_frame.side_data.get("MASTERING_DISPLAY_METADATA")) is not None:
        *terms, has_primaries, has_luminance = struct.unpack_from("22i", bytes(side_data))
        if has_primaries and has_luminance and all(terms[1::2]):
            values = [Fraction(*terms[index : index + 2]) for index in range(0, len(terms), 2)]
            red_x, red_y, *green_blue, white_x, white_y = (round(v * CHROMATICITY_SCALE) for v in values[:8])
            min_luminance, max_luminance = (round(value * LUMINANCE_SCALE) for value in values[8:])
            mastering_display = (*green_blue, red_x, red_y, white_x, white_y, max_luminance, min_luminance)
    if (side_data := av_frame.side_data.get("CONTENT_LIGHT_LEVEL")) is not None:
        content_light_level = struct.unpack_from("2I", bytes(side_data))
    if mastering_display is None and content_light_level is None:
        return None
    return HdrMetadata(mastering_display, content_light_level)


def list_unsupported_side_data(av_frame: av.VideoFrame) -> tuple[str, ...]:
    names = (name for key, name in _UNSUPPORTED_SIDE_DATA.items() if av_frame.side_data.get(key) is not None)
    return tuple(dict.fromkeys(names))


def apply_presentation(
    container: OutputContainer, stream: av.VideoStream, presentation: Presentation
) -> None:
    """Set the rotation, sample aspect ratio, tags and chapters. The header must not have been written."""
    if presentation.sample_aspect:
        stream.codec_context.sample_aspect_ratio = presentation.sample_aspect
    if presentation.rotation_deg or presentation.mirrored:
        stream.set_display_rotation(presentation.rotation_deg, hflip=presentation.mirrored)
    container.metadata.update(presentation.metadata)
    set_stream_tags(stream, presentation.video_metadata)
    container.set_chapters(
        [
            {
                "id": number,
                "start": round(chapter.start_ns / 10**9 / _CHAPTER_TIME_BASE),
                "end": round(chapter.end_ns / 10**9 / _CHAPTER_TIME_BASE),
                "time_base": _CHAPTER_TIME_BASE,
                "metadata": dict(chapter.metadata),
            }
            for number, chapter in enumerate(presentation.chapters, 1)
        ]
    )


def set_stream_tags(stream: av.stream.Stream, tags: Mapping[str, str]) -> None:
    stream.metadata.update(tags)
    if stream.container.format.name == "mov" and tags.get("language") in _MOV_LANGUAGE_CODES:
        stream.metadata["language"] = _MOV_LANGUAGE_CODES[tags["language"]]


def list_missing_tags(expected_tags: Sequence[Mapping[str, str]], written: InputContainer) -> list[str]:
    """List the tags that are missing from `written`.

    `expected_tags` holds the container's tags, followed by each stream's tags.
    """
    written_tags = [select_tags(written.metadata), *map(select_stream_tags, written.streams)]
    # Muxers move these tags between the container and its streams.
    movable_keys = {"creation_time", "timecode"} & {key for tags in written_tags for key in tags}
    names = []
    for index, (expected, actual) in enumerate(zip(expected_tags, written_tags, strict=False), -1):
        stored_keys = {key.lower() for key in actual} | movable_keys
        if missing_keys := [key for key in expected if key.lower().replace(" ", "_") not in stored_keys]:
            names.append(f"tags {f'of track {index} ' if index >= 0 else ''}({', '.join(missing_keys)})")
    return names


def get_movflags(presentation: Presentation) -> str:
    """Return the MP4 muxer flag for arbitrary tags if `presentation.metadata` requires it.

    Fewer players read that tag format.
    """
    return "" if presentation.metadata.keys() <= _QUICKTIME_KEYS else "+use_metadata_tags"


def add_hdr_options(options: Mapping[str, str], hdr: HdrMetadata | None) -> dict[str, str]:
    """Return libx264's `options`, extended so that each keyframe has the SEI messages for `hdr`."""
    if hdr is None:
        return dict(options)
    parameters = [options["x264-params"]] if "x264-params" in options else []
    if hdr.mastering_display:
        template = "mastering-display=G({},{})B({},{})R({},{})WP({},{})L({},{})"
        parameters.append(template.format(*hdr.mastering_display))
    if hdr.content_light_level:
        parameters.append("cll={},{}".format(*hdr.content_light_level))
    return {**options, "x264-params": ":".join(parameters)}


def list_content(presentation: Presentation) -> dict[str, list[str]]:
    """List the non-frame content of `presentation` by kind. No output can store the kind "other"."""
    tag_keys = dict.fromkeys((*presentation.metadata, *presentation.video_metadata))
    content = {
        "audio": [],
        "subtitle": [],
        "chapters": ["chapters"] if presentation.chapters else [],
        "metadata": [f"tags ({', '.join(tag_keys)})"] if tag_keys else [],
        "hdr": ["HDR mastering and light level metadata"] if presentation.hdr else [],
        "other": list(presentation.unsupported_content),
    }
    for track in presentation.tracks:
        content.get(track.kind, content["other"]).append(track.name)
    return content


def report_omitted_content(display_name: str, names: Iterable[str]) -> None:
    """Emit one diagnostic for the parts of the source that the output `display_name` lacks, if any."""
    if names := list(names):
        emit_diagnostic(
            "output.content_omitted",
            f"{display_name}: not carried over from the input: {'; '.join(names)}.",
            names=names,
        )
