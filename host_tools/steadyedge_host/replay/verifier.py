"""Compares replayed poses and meshes with those that the board logged."""

from pathlib import Path
from typing import NoReturn

import numpy as np

from steadyedge.log.entries import LoggedTransform, SegmentHeader
from steadyedge.log.versions import get_numeric_environment
from steadyedge_bridge.errors import InputError

OTHER_PROCESSOR_TOLERANCE_PX = 0.1


def get_default_tolerance_px(header: SegmentHeader) -> float:
    """Return 0 if the numeric environment in `header` matches this machine's, else a non-zero tolerance."""
    is_same_environment = get_numeric_environment().items() <= header.software.items()
    return 0.0 if is_same_environment else OTHER_PROCESSOR_TOLERANCE_PX


class PoseVerifier:
    """Raises `InputError` at the first transform that differs by more than `tolerance_px`."""

    def __init__(self, log_path: Path, tolerance_px: float) -> None:
        self.verified_count = self.skipped_count = 0
        self.max_error_px = 0.0
        self._log_path, self._tolerance_px = log_path, tolerance_px
        self._first_ns: int | None = None
        self._has_matched = False

    def reset_matching(self) -> None:
        """Allow unmatched transforms until the next match, after a gap in the records."""
        self._has_matched = False

    def verify_transform(
        self, logged: LoggedTransform, replayed: LoggedTransform | None, focal_px: float
    ) -> None:
        """Compare `logged` with `replayed`, which is None if the replay has no transform at that time."""
        self._first_ns = logged.time_ns if self._first_ns is None else self._first_ns
        if replayed is None:
            if self._has_matched:
                self._raise_mismatch(logged, "the replay has no pose for that frame", "verify.pose_missing")
            self.skipped_count += 1  # The board planned `logged` before the replay's initial snapshot.
            return
        self._has_matched = True
        quaternion_error = np.abs(np.subtract(_get_quaternions(logged), _get_quaternions(replayed))).max()
        node_error_px = np.abs(logged.nodes_px - replayed.nodes_px).max()
        error_px = float(np.max([node_error_px, 2 * focal_px * quaternion_error]))
        self.max_error_px = max(self.max_error_px, error_px)
        if logged.source != replayed.source:
            cause = f"the motion source is {replayed.source}, and the logged one is {logged.source}"
            self._raise_mismatch(logged, cause, "verify.source_mismatch")
        if not error_px <= self._tolerance_px:
            cause = f"the pose error is {error_px:.3g} px, and the tolerance is {self._tolerance_px:g} px"
            self._raise_mismatch(logged, cause, "verify.pose_mismatch")
        if self._tolerance_px == 0 and logged.mesh_crc != replayed.mesh_crc:
            self._raise_mismatch(logged, "the mesh CRC differs from the logged one", "verify.mesh_mismatch")
        self.verified_count += 1

    def _raise_mismatch(self, logged: LoggedTransform, cause: str, code: str) -> NoReturn:
        elapsed_s = (logged.time_ns - (self._first_ns or 0)) / 1e9
        raise InputError(
            f"{self._log_path}: the replay differs at {elapsed_s:.3f} s (frame time {logged.time_ns} ns), "
            f"after {self.verified_count} matching poses: {cause}.",
            code=code,
        )


def _get_quaternions(transform: LoggedTransform) -> tuple[float, ...]:
    return (*transform.world_from_real, *transform.world_from_virtual)
