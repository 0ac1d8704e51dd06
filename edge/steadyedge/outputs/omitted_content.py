"""Reports the content of a played recording that each live output does not store."""

from typing import Literal

from steadyedge.media.metadata import list_content, report_omitted_content
from steadyedge.media.recording import ColourTags, Presentation

Destination = Literal["mp4", "stream", "y4m", "log"]
_STORED_KINDS: dict[Destination, tuple[str, ...]] = {
    "mp4": ("metadata", "chapters", "hdr", "rotation", "aspect", "colour"),
    "stream": ("hdr", "aspect", "colour"),
    "y4m": ("rotation", "aspect"),
    "log": (),
}


def report_live_omissions(display_name: str, destination: Destination, presentation: Presentation) -> None:
    content, colour, unspecified = list_content(presentation), presentation.colour, ColourTags()
    if presentation.rotation_deg or presentation.mirrored:
        content["rotation"] = ["display rotation"]
    if presentation.sample_aspect not in (None, 1):
        content["aspect"] = ["sample aspect ratio"]
    if colour and (colour.primaries, colour.transfer) != (unspecified.primaries, unspecified.transfer):
        content["colour"] = ["colour primaries and transfer function"]
    stored_kinds = _STORED_KINDS[destination]
    report_omitted_content(
        display_name, (name for kind, names in content.items() if kind not in stored_kinds for name in names)
    )
