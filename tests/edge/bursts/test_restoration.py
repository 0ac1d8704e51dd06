from dataclasses import replace

import pytest

from steadyedge.bursts.burst_data import BurstData
from steadyedge.bursts.restoration import iter_bursts, read_burst, restore_burst_file
from steadyedge.log.reader import Log
from steadyedge.log.writer import LogWriter
from steadyedge.rig.schema import Rig
from steadyedge_bridge.errors import InputError
from tests.support.assertions import collect_diagnostics, expect_error
from tests.support.live import create_grey_frame
from tests.support.paths import FORMAT_V1_DIRECTORY


def test_incomplete_burst_is_skipped_by_iter_bursts_and_rejected_by_read_burst(tmp_path):
    with LogWriter(tmp_path, Rig()) as writer:
        writer.add_still(create_grey_frame(0.18, 2, 1), {"burst_ns": 7, "burst_frames": 2})

    with collect_diagnostics() as collector:
        assert list(iter_bursts(Log(writer.directory))) == []
    assert [(diagnostic.code, diagnostic.values) for diagnostic in collector.diagnostics] == [
        ("burst.incomplete", {"burst_ns": 7})
    ]
    with collect_diagnostics() as collector, expect_error(InputError, "burst.corrupt_file"):
        read_burst(writer.directory)
    assert collector.codes == []


def test_burst_without_view_scale_has_field_of_view_of_video():
    burst = read_burst(FORMAT_V1_DIRECTORY / "burst" / "still-0001.mcap")

    assert burst.view_scale == 1 and burst.compute_frame_rig() == burst.rig


@pytest.mark.slow
def test_restore_burst_file_returns_diagnostics_that_name_the_still(tmp_path):
    frame = create_grey_frame(0.18, 2, 1)
    burst_path, still_path = tmp_path / "burst.mcap", tmp_path / "still.png"
    burst_path.write_bytes(BurstData([frame, replace(frame, time_ns=10**8)], Rig()).encode_log())

    (diagnostic,) = restore_burst_file(burst_path, still_path)

    assert diagnostic.code == "deblur.identical_inputs" and str(still_path) in diagnostic.text
    assert still_path.exists()
