"""Reference output of the pose core for fixed records, which enforces `ALGORITHM_VERSION`.

After a deliberate change of results, increment `ALGORITHM_VERSION` and regenerate the reference:

    python -m tests.support.reference_output
"""

import json
import sys

import numpy as np

from steadyedge.core.pose_core import ALGORITHM_VERSION, PoseCore
from steadyedge.core.records import FrameRecord
from steadyedge.log.entries import LoggedTransform
from steadyedge.log.reader import Log
from steadyedge.rig.schema import Rig
from steadyedge_bridge.records import GyroSamples, OisSamples
from tests.support.paths import FORMAT_V1_DIRECTORY

REFERENCE_PATH = FORMAT_V1_DIRECTORY.parent / "reference_output.json"
# The "live" log has flow-only frames, two recalibrations and a burst. The small crop engages the crop guard.
REFERENCE_CASES = {
    f"{log_name}-{planner}": (log_name, {"planner": planner, **settings})
    for log_name, settings in [("live", {"lookahead": 10}), ("segmented", {"lookahead": 0, "crop": 0.02})]
    for planner in ("learned", "optimizer")
}
_FRAME_STRIDE = 10


def compute_reference_case(case_name):
    """Return one row per sampled frame: both quaternions and nine mesh nodes, all scaled to pixels."""
    log_name, settings = REFERENCE_CASES[case_name]
    log = Log(FORMAT_V1_DIRECTORY / log_name)
    core = PoseCore(log.header.rig.with_stabilization(**settings), (320, 180))
    records = log.entries((Rig, GyroSamples, OisSamples, FrameRecord))
    transforms = [transform for record in records for transform in core.push_record(record)] + core.flush()
    reference_rows = []
    for transform in transforms[_FRAME_STRIDE - 1 :: _FRAME_STRIDE]:
        quaternions = np.array([*transform.world_from_real, *transform.world_from_virtual])
        reference_rows.append(
            [
                *2 * transform.lens.focal_px[0] * quaternions,
                *LoggedTransform.from_transform(transform).nodes_px.ravel(),
            ]
        )
    return np.array(reference_rows)


def write_reference(path):
    """Write the reference to `path`, or exit if the stored version is at least `ALGORITHM_VERSION`."""
    if (
        path.exists()
        and (stored_version := json.loads(path.read_text())["algorithm_version"]) >= ALGORITHM_VERSION
    ):
        sys.exit(
            f"{path}: has algorithm_version={stored_version}, and ALGORITHM_VERSION is {ALGORITHM_VERSION}. "
            "Increment ALGORITHM_VERSION if the change of results is intended."
        )
    cases = {case_name: compute_reference_case(case_name).round(4).tolist() for case_name in REFERENCE_CASES}
    text = json.dumps({"algorithm_version": ALGORITHM_VERSION, "cases": cases})
    path.write_text(text.replace("], ", "],\n") + "\n")


if __name__ == "__main__":
    write_reference(REFERENCE_PATH)
