"""Parses OpenCV FileStorage calibrations and ROS `camera_info`, as a file or as an echoed message."""

from pathlib import Path
from typing import Any

import numpy as np

from steadyedge.inputs.lenses.documents import create_unsupported_model_error, parse_flag
from steadyedge_bridge.errors import InputError
from steadyedge_bridge.records import Float64Array

# OpenCV prescribes no key names. These keys are from its samples and ROS, lowercased and without underscores.
_MATRIX_KEYS = ("cameramatrix", "intrinsicmatrix", "k", "mtx")
_DISTORTION_KEYS = ("distortioncoefficients", "distortioncoeffs", "distcoeffs", "distcoeff", "d", "dist")
_SIZE_KEYS = ("imagesize", "cameraresolution", "resolution")
_MODELS = {
    "plumb_bob": "radtan",
    "rational_polynomial": "radtan",
    "radtan": "radtan",
    "equidistant": "fisheye",
    "kannala_brandt": "fisheye",
    "fisheye": "fisheye",
}
_COEFFICIENT_COUNTS = {"radtan": (4, 5, 8, 12, 14), "fisheye": (4,)}


def has_camera_matrix(document: dict[str, Any]) -> bool:
    return _find_field(document, *_MATRIX_KEYS) is not None


def parse_opencv_calibration(path: Path, document: dict[str, Any]) -> dict[str, Any]:
    """Return `Rig` tables with the lens of the unrectified image."""
    (fx, _, cx), (_, fy, cy), last_row = _parse_matrix(_find_field(document, *_MATRIX_KEYS)).reshape(3, 3)
    if last_row.tolist() != [0, 0, 1]:
        raise ValueError(f"the camera matrix's last row is {last_row.tolist()}, but must be 0, 0, 1")
    if any(float(value) for key, value in (document.get("roi") or {}).items() if key.endswith("_offset")):
        raise ValueError("a region of interest is not supported")
    if (distortion_field := _find_field(document, *_DISTORTION_KEYS)) is None:
        raise KeyError("distortion_coefficients")
    coefficients = _parse_matrix(distortion_field).tolist()
    model = _select_model(path, document, coefficients)
    width, height = _parse_size(document)
    lens = {
        "model": model,
        "width": width,
        "height": height,
        "focal_px": (fx, fy),
        "centre_px": (cx, cy),
        "distortion": () if model == "pinhole" else coefficients[: 4 if model == "fisheye" else 8],
    }
    return {"lens": lens}


def _find_field(document: dict[str, Any], *keys: str) -> Any:
    fields = {key.lower().replace("_", ""): value for key, value in document.items()}
    return next((fields[key] for key in keys if key in fields), None)


def _parse_matrix(field: Any) -> Float64Array:
    """Flatten a list, an XML text of numbers, or a mapping with `rows`, `cols` and `data`."""
    data = field["data"] if isinstance(field, dict) else field
    values = np.array(data.split() if isinstance(data, str) else data, np.float64).ravel()
    if isinstance(field, dict) and "rows" in field and int(field["rows"]) * int(field["cols"]) != len(values):
        raise ValueError(f"a {field['rows']}×{field['cols']} matrix has {len(values)} values")
    return values


def _parse_size(document: dict[str, Any]) -> list[Any]:
    size = [_find_field(document, f"image{key}", key) for key in ("width", "height")]
    if None not in size:
        return size
    if (size_field := _find_field(document, *_SIZE_KEYS)) is None:
        raise KeyError("image_width" if size[0] is None else "image_height")
    return list(_parse_matrix(size_field))


def _select_model(path: Path, document: dict[str, Any], coefficients: list[float]) -> str:
    name = str(_find_field(document, "distortionmodel") or "").strip().lower()
    if not name and (fisheye_flag := _find_field(document, "fisheyemodel", "fisheye")) is not None:
        name = "fisheye" if parse_flag(fisheye_flag) else "radtan"
    if not any(coefficients) and _MODELS.get(name or "radtan") == "radtan":
        return "pinhole"
    if not name and len(coefficients) == 4:
        raise InputError(
            f"{path}: the 4 distortion coefficients {coefficients} may be from cv2.calibrateCamera or from "
            "cv2.fisheye. Add the key `distortion_model` with the value plumb_bob or equidistant.",
            code="lens.ambiguous_model",
        )
    model = _MODELS.get(name or "radtan")
    if model is None or any(coefficients[8:]):
        raise create_unsupported_model_error(
            path, name if model is None else "thin prism", "plumb_bob, rational_polynomial or equidistant"
        )
    # ROS pads an equidistant lens to 5 coefficients.
    is_padded = model == "fisheye" and coefficients[4:] == [0]
    if len(coefficients) not in _COEFFICIENT_COUNTS[model] and not is_padded:
        raise ValueError(f"a {model} lens cannot have {len(coefficients)} distortion coefficients")
    return model
