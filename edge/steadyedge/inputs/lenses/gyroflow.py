"""Parses Gyroflow lens profiles."""

from pathlib import Path
from typing import Any

from steadyedge.inputs.lenses.documents import create_unsupported_model_error, parse_flag
from steadyedge.inputs.tables.gcsv import convert_readout_to_s
from steadyedge_bridge.diagnostics import emit_diagnostic
from steadyedge_bridge.errors import InputError

_FRAME_RATE_TOLERANCE_HZ = 0.2
_STRETCH_KEYS = ("input_horizontal_stretch", "input_vertical_stretch")
_MODE_GEOMETRY_KEYS = ("crop", "digital_lens", "distortion_coeffs", *_STRETCH_KEYS)
"""The keys with which an entry of `compatible_settings` overrides the profile's geometry."""


def is_gyroflow_profile(document: dict[str, Any]) -> bool:
    return bool({"fisheye_params", "calib_params", "calib_dimension"} & set(document))


def parse_gyroflow_profile(
    path: Path, profile: dict[str, Any], size: tuple[int, int], rate_hz: float
) -> dict[str, Any]:
    """Return the `Rig` tables for the camera mode with `size` and `rate_hz`."""
    mode = _select_mode(path, profile, size, rate_hz)
    geometry = _get_mode_geometry(profile, mode)
    if geometry["digital_lens"] or any(float(geometry[key] or 1) != 1 for key in _STRETCH_KEYS):
        raise InputError(
            f"{path}: profiles with a digital lens or an input stretch are not supported. "
            "Omit the lens profile.",
            code="lens.unsupported_stretch",
        )
    model_name, parameters = _select_parameters(profile)
    (fx, _, cx), (_, fy, cy), _ = parameters["camera_matrix"]
    width, height = profile["calib_dimension"]["w"], profile["calib_dimension"]["h"]
    crop_factor = float(geometry["crop"] or 1)
    coefficients = geometry["distortion_coeffs"] or parameters["distortion_coeffs"]
    model, distortion = _convert_distortion(
        path, model_name, [float(coefficient) for coefficient in coefficients]
    )
    lens = {
        "model": model,
        "width": width,
        "height": height,
        "focal_px": (float(fx) / crop_factor, float(fy) / crop_factor),
        "centre_px": (cx, cy)
        if parse_flag(profile.get("asymmetrical"))
        else ((float(width) - 1) / 2, (float(height) - 1) / 2),
        "distortion": distortion,
    }
    # The readout time differs between modes, so only the matching mode's `frame_readout_time` is used.
    readout_ms = float(mode.get("frame_readout_time") or 0)
    readout_s = convert_readout_to_s(readout_ms, profile.get("frame_readout_direction"))
    is_global_shutter = parse_flag(profile.get("global_shutter"))
    return {"lens": lens, "calibration": {"readout_s": 0.0 if is_global_shutter else readout_s}}


def _select_parameters(profile: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the distortion model and its parameters. Older profiles select the model with two flags."""
    if model := profile.get("distortion_model"):
        return model, profile["fisheye_params"]
    if parse_flag(profile.get("use_opencv_standard")) and not parse_flag(profile.get("use_opencv_fisheye")):
        has_own_parameters = (profile.get("calib_params") or {}).get("camera_matrix")
        return "opencv_standard", profile["calib_params" if has_own_parameters else "fisheye_params"]
    return "opencv_fisheye", profile["fisheye_params"]


def _get_mode_geometry(profile: dict[str, Any], mode: dict[str, Any]) -> dict[str, Any]:
    return {key: mode.get(key, profile.get(key)) for key in _MODE_GEOMETRY_KEYS}


def _select_mode(
    path: Path, profile: dict[str, Any], size: tuple[int, int], rate_hz: float
) -> dict[str, Any]:
    """Return the mode that matches `size` and `rate_hz`, or {} if none does.

    Modes with and without in-camera stabilization can both match; the top-level geometry is then preferred.
    """
    dimensions = profile["calib_dimension"]
    defaults = {"width": dimensions["w"], "height": dimensions["h"], "fps": profile.get("fps")}
    modes = []
    for mode in [profile | defaults, *(profile.get("compatible_settings") or [])]:
        width, height, fps = (float(mode.get(key, default) or 0) for key, default in defaults.items())
        if (width, height) == size and abs(fps - rate_hz) < _FRAME_RATE_TOLERANCE_HZ:
            modes.append(mode)
    modes.sort(key=lambda mode: _get_mode_geometry(profile, mode) != _get_mode_geometry(profile, {}))
    geometries = [_get_mode_geometry(profile, mode) for mode in modes]
    if any(geometry != geometries[0] for geometry in geometries):
        crops = [float(geometry["crop"] or 1) for geometry in geometries]
        descriptions = [
            f"{mode.get('identifier') or 'unnamed'} (crop {crop:g})"
            for mode, crop in zip(modes, crops, strict=True)
        ]
        emit_diagnostic(
            "lens.ambiguous_mode",
            f"{path}: several modes match {size[0]}×{size[1]} at {rate_hz:.4g} fps. Using {descriptions[0]}. "
            f"If the video is from {' or '.join(descriptions[1:])}, delete the other modes and copy "
            "its values to the top level.",
            path=str(path),
            crops=crops,
        )
    return modes[0] if modes else {}


def _convert_distortion(path: Path, model: str, coefficients: list[float]) -> tuple[str, list[float]]:
    if model in ("opencv_fisheye", "opencv_standard", "poly3", "poly5") and not any(coefficients):
        return "pinhole", []
    if model == "opencv_fisheye":
        if any(coefficients[4:]):
            raise ValueError(f"opencv_fisheye has 4 distortion_coeffs, but the profile has {coefficients}")
        return "fisheye", coefficients[:4]
    if model == "opencv_standard" and not any(coefficients[8:]):
        return "radtan", coefficients[:8]
    if model in ("poly3", "poly5"):
        return "radtan", coefficients[: 1 if model == "poly3" else 2]
    raise create_unsupported_model_error(
        path, model, "opencv_fisheye, or opencv_standard without prism terms"
    )
