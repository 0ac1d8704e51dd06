import json
import shutil

import numpy as np
import pytest

from steadyedge.core.pose_core import ALGORITHM_VERSION
from tests.support.reference_output import (
    REFERENCE_CASES,
    REFERENCE_PATH,
    compute_reference_case,
    write_reference,
)

TOLERANCE_PX = 0.005
"""Results on x86-64 and on a Cortex-A72 differ by up to 0.0002 px."""


@pytest.mark.parametrize("case_name", REFERENCE_CASES)
def test_pose_core_matches_reference_of_its_algorithm_version(case_name):
    reference = json.loads(REFERENCE_PATH.read_text())
    hint = (
        "If this is intended, increment ALGORITHM_VERSION and run `python -m tests.support.reference_output`."
    )

    assert reference["algorithm_version"] == ALGORITHM_VERSION, hint
    assert np.abs(compute_reference_case(case_name) - reference["cases"][case_name]).max() < TOLERANCE_PX, (
        hint
    )


def test_write_reference_refuses_unchanged_algorithm_version(tmp_path):
    path = shutil.copy(REFERENCE_PATH, tmp_path / "reference.json")

    with pytest.raises(SystemExit):
        write_reference(path)

    assert path.read_bytes() == REFERENCE_PATH.read_bytes()


def test_write_reference_replaces_older_algorithm_version(tmp_path):
    path = tmp_path / "reference.json"
    path.write_text(json.dumps({"algorithm_version": ALGORITHM_VERSION - 1}))

    write_reference(path)

    reference = json.loads(path.read_text())
    assert reference["algorithm_version"] == ALGORITHM_VERSION
    assert reference["cases"].keys() == REFERENCE_CASES.keys()
