"""The training checkpoint file. Its keys are a stored format, independent of the Python names."""

import json
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from steadyedge.runtime.files import atomic_output_path
from steadyedge_bridge.errors import InputError
from steadyedge_bridge.records import Float32Array

FORMAT_VERSION = 1
CHECKPOINT_FILENAME = "checkpoint.npz"
_METADATA_KEY, _WEIGHT_PREFIX, _OPTIMIZER_PREFIX = "facts", "weight.", "descent."


@dataclass(frozen=True)
class TrainingConfig:
    """The settings that determine the trained weights."""

    preset: str
    step_count: int
    batch_size: int
    seed: int
    logs_digest: str

    def to_dict(self) -> dict[str, str | int]:
        return {
            "preset": self.preset,
            "steps": self.step_count,
            "batch": self.batch_size,
            "seed": self.seed,
            "logs_digest": self.logs_digest,
        }


@dataclass(eq=False)
class Checkpoint:
    config: TrainingConfig
    weights: list[Float32Array] = field(default_factory=list)
    """The network's weight arrays, in the order of `Network.get_weights`."""
    optimizer_state: dict[str, Float32Array] = field(default_factory=dict)
    loss_history: list[dict[str, float]] = field(default_factory=list)
    """The stage number and loss terms of each completed step."""

    @property
    def completed_step_count(self) -> int:
        return len(self.loss_history)


def write_checkpoint(checkpoint: Checkpoint, directory: Path) -> None:
    metadata = {
        "format_version": FORMAT_VERSION,
        "order": checkpoint.config.to_dict(),
        "history": checkpoint.loss_history,
    }
    arrays = {_METADATA_KEY: np.array(json.dumps(metadata).encode())}
    arrays |= {f"{_WEIGHT_PREFIX}{index}": weight for index, weight in enumerate(checkpoint.weights)}
    arrays |= {_OPTIMIZER_PREFIX + key: value for key, value in checkpoint.optimizer_state.items()}
    with atomic_output_path(directory / CHECKPOINT_FILENAME) as temporary_path:
        np.savez(temporary_path, **arrays)  # type: ignore[arg-type]


def read_checkpoint(directory: Path) -> Checkpoint:
    path = directory / CHECKPOINT_FILENAME
    if not path.is_file():
        raise InputError(
            f"{directory}: has no {CHECKPOINT_FILENAME}. Pass the output directory of `steadyedge train`.",
            code="checkpoint.not_found",
        )
    try:
        with path.open("rb") as file, np.load(file) as archive:
            arrays = dict(archive)
        metadata = json.loads(arrays[_METADATA_KEY].item())
        if metadata["format_version"] != FORMAT_VERSION:
            raise InputError(
                f"{path}: the checkpoint has format_version={metadata['format_version']}, and this version "
                f"of steadyedge reads {FORMAT_VERSION}. Upgrade steadyedge.",
                code="checkpoint.unsupported_version",
            )
        config = TrainingConfig(
            *(metadata["order"][key] for key in ("preset", "steps", "batch", "seed", "logs_digest"))
        )
        loss_history = metadata["history"]
    except (ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path}: the file is corrupt or is not a checkpoint. Train again, with --force.",
            code="checkpoint.corrupt",
        ) from error
    weights = [array for key, array in arrays.items() if key.startswith(_WEIGHT_PREFIX)]
    optimizer_state = {
        key.removeprefix(_OPTIMIZER_PREFIX): array
        for key, array in arrays.items()
        if key.startswith(_OPTIMIZER_PREFIX)
    }
    return Checkpoint(config, weights, optimizer_state, loss_history)
