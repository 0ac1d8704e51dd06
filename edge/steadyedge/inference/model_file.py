"""The model file format: a TensorFlow Lite flatbuffer, which any tool can open, followed by a trailer.

The trailer is a line of JSON, its length, the SHA-256 of all preceding bytes, and a signature.
"""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from steadyedge_bridge.errors import InputError

FORMAT_VERSION = 1
"""The model format's version. Increment it when the meaning of a model's input or output changes."""
_SIGNATURE = b"\nsteadyedge model\n"
_CHECKSUM_BYTES, _LENGTH_BYTES = 32, 4
_MAX_FILE_BYTES = 256 << 20


@dataclass(frozen=True, eq=False)
class ModelFile:
    source: str
    """The model's path or name, for error messages."""
    content: bytes
    """The flatbuffer, without the trailer."""
    preset: str
    quantization: str
    inputs: dict[str, Any]
    """The shape of each input tensor, by name."""
    digest: str
    """A checksum prefix that identifies the model in logs, independently of its path."""


def encode_model_file(content: bytes, preset: str, quantization: str, inputs: dict[str, Any]) -> bytes:
    metadata = {
        "format_version": FORMAT_VERSION,
        "preset": preset,
        "quantization": quantization,
        "inputs": inputs,
    }
    metadata_json = json.dumps(metadata).encode()
    body = content + metadata_json + len(metadata_json).to_bytes(_LENGTH_BYTES, "little")
    return body + hashlib.sha256(body).digest() + _SIGNATURE


def decode_model_file(data: bytes, source: str) -> ModelFile:
    """Decode `data` after verifying its checksum, because a corrupt flatbuffer can crash LiteRT."""
    if not data.endswith(_SIGNATURE):
        raise InputError(
            f"{source}: not a steadyedge model, or truncated. Create it with `steadyedge convert`.",
            code="model.missing_trailer",
        )
    data = data.removesuffix(_SIGNATURE)
    body, checksum = data[:-_CHECKSUM_BYTES], data[-_CHECKSUM_BYTES:]
    if hashlib.sha256(body).digest() != checksum:
        raise InputError(
            f"{source}: the model is corrupt (checksum mismatch). Copy it again.", code="model.corrupt"
        )
    metadata_offset = len(body) - _LENGTH_BYTES - int.from_bytes(body[-_LENGTH_BYTES:], "little")
    metadata = json.loads(body[metadata_offset:-_LENGTH_BYTES])
    if metadata["format_version"] != FORMAT_VERSION:
        raise InputError(
            f"{source}: the model has format_version={metadata['format_version']}, and this version of "
            f"steadyedge reads {FORMAT_VERSION}. Upgrade steadyedge.",
            code="model.unsupported_version",
        )
    preset, quantization, inputs = metadata["preset"], metadata["quantization"], metadata["inputs"]
    return ModelFile(source, body[:metadata_offset], preset, quantization, inputs, checksum.hex()[:16])


def read_model_file(path: Path) -> ModelFile:
    try:
        with path.open("rb") as file:
            data = file.read(min(path.stat().st_size, _MAX_FILE_BYTES))
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}. Check the model's path.", code="model.unreadable"
        ) from error
    return decode_model_file(data, str(path))
