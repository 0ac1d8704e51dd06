"""Reads a lens calibration in any supported format, and scales a lens to a video's resolution."""

from pathlib import Path

from steadyedge.inputs.lenses.documents import read_document, translate_parse_errors
from steadyedge.inputs.lenses.gyroflow import is_gyroflow_profile, parse_gyroflow_profile
from steadyedge.inputs.lenses.kalibr import parse_kalibr_chain
from steadyedge.inputs.lenses.opencv import has_camera_matrix, parse_opencv_calibration
from steadyedge.rig.schema import Rig, validate_settings
from steadyedge_bridge.errors import InputError


def read_lens_profile(path: Path, size: tuple[int, int], rate_hz: float) -> Rig:
    """Return a `Rig` with the lens and calibration in `path`, for a video of `size` and `rate_hz`."""
    document = read_document(path)
    fields = document if isinstance(document, dict) else {}
    if is_gyroflow_profile(fields):
        with translate_parse_errors(path, "a Gyroflow lens profile"):
            rig_tables = parse_gyroflow_profile(path, fields, size, rate_hz)
    elif has_camera_matrix(fields):
        with translate_parse_errors(path, "a ROS or OpenCV calibration"):
            rig_tables = parse_opencv_calibration(path, fields)
    elif "cam0" in fields or "intrinsics" in fields:
        with translate_parse_errors(path, "a Kalibr camera chain"):
            rig_tables = parse_kalibr_chain(path, fields)
    else:
        raise InputError(
            f"{path}: not a lens calibration: it has no `fisheye_params` (Gyroflow), `cam0` (Kalibr) or "
            "`camera_matrix` (ROS, OpenCV). For a rig file, use --rig.",
            code="lens.unknown_format",
        )
    return fit_lens_to_size(validate_settings(Rig, rig_tables, str(path)), size, path)


def fit_lens_to_size(rig: Rig, size: tuple[int, int], source: Path | str) -> Rig:
    """Scale the rig's lens to `size`. Raises InputError, naming `source`, if the aspect ratio differs."""
    lens = rig.lens
    if lens is None or (lens.width, lens.height) == size:
        return rig
    if not lens.has_aspect_ratio(size):
        raise InputError(
            f"{source}: the lens is calibrated for {lens.width}×{lens.height}, whose aspect ratio differs "
            f"from the video's {size[0]}×{size[1]}. Use a lens calibrated in the same camera mode.",
            code="lens.aspect_ratio_mismatch",
        )
    return rig.with_lens(lens.scale_to_size(size))
