"""Parses Kalibr camera chains, and the same camera description in EuRoC and OpenVINS files."""

from pathlib import Path
from typing import Any

import numpy as np

from steadyedge.inputs.lenses.documents import create_unsupported_model_error
from steadyedge_bridge.records import Float64Array

_KALIBR_MODELS = {
    "none": "pinhole",
    "radtan": "radtan",
    "radial-tangential": "radtan",
    "plumb_bob": "radtan",
    "equidistant": "fisheye",
}
_ORTHOGONALITY_TOLERANCE = 0.02


def parse_kalibr_chain(path: Path, chain: dict[str, Any]) -> dict[str, Any]:
    """Return the `Rig` tables of `cam0`."""
    camera = chain if "intrinsics" in chain else chain["cam0"]
    fields = {key.lower(): value for key, value in camera.items()}
    calibration = {"offset_s": fields.get("timeshift_cam_imu")}
    if "t_cam_imu" in fields:
        calibration["camera_from_gyro"] = extract_rotation(fields["t_cam_imu"]).tolist()
    elif "t_imu_cam" in fields:
        calibration["camera_from_gyro"] = extract_rotation(fields["t_imu_cam"]).T.tolist()
    return {"lens": parse_kalibr_lens(path, camera), "calibration": calibration}


def parse_kalibr_lens(path: Path, camera: dict[str, Any]) -> dict[str, Any]:
    """Convert a Kalibr or EuRoC camera description to `Lens` fields."""
    projection_model, distortion_model = camera["camera_model"].lower(), camera["distortion_model"].lower()
    if projection_model != "pinhole" or distortion_model not in _KALIBR_MODELS:
        raise create_unsupported_model_error(
            path, f"{projection_model}-{distortion_model}", "pinhole-radtan or pinhole-equi"
        )
    fx, fy, cx, cy = map(float, camera["intrinsics"])
    width, height = camera["resolution"]
    distortion_key = "distortion_coefficients" if "distortion_coefficients" in camera else "distortion_coeffs"
    distortion = () if distortion_model == "none" else camera[distortion_key]
    if distortion_model != "none" and len(distortion) not in (4, 5):
        raise ValueError(f"{distortion_key} must have 4 values, but is {str(distortion)[:80]}")
    return {
        "model": _KALIBR_MODELS[distortion_model],
        "width": width,
        "height": height,
        "focal_px": (fx, fy),
        "centre_px": (cx, cy),
        "distortion": distortion,
    }


def extract_rotation(transform: Any) -> Float64Array:
    """Return the rotation matrix of a 4×4 rigid transform: a list, or a mapping with `data`."""
    data = transform["data"] if isinstance(transform, dict) else transform
    rotation = np.array(data, np.float64).reshape(4, 4)[:3, :3]
    is_bounded = np.all(np.abs(rotation) < 2)  # Prevents overflow in the product below.
    if not (is_bounded and np.allclose(rotation @ rotation.T, np.eye(3), atol=_ORTHOGONALITY_TOLERANCE)):
        raise ValueError("the transform is not rigid")
    return rotation
