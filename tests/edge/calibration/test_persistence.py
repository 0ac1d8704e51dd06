import stat

import pytest

from steadyedge import Lens, Rig
from steadyedge.calibration.persistence import CalibrationStore
from steadyedge.calibration.result import CalibrationResult
from steadyedge_bridge.errors import ConfigError
from tests.support.assertions import expect_error


def create_result(offset_s, focal_px=300):
    rig = Rig(lens=Lens.create_pinhole((320, 180), focal_px)).with_calibration(offset_s=offset_s, drift=0)
    return CalibrationResult(rig, {"offset_s": "", "lens": ""})


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "text",
    [
        "# A user's comment\n[camera]\nfps = 30  # An explicit default\n",
        "[calibration]\n# From the datasheet\nreadout_s = 0.02\n\n[camera]\nfps = 30\n",
        "calibration = { readout_s = 0.02 }\ncamera.fps = 30",
        "calibration.readout_s = 0.02\n[camera]\nfps = 30\n",
    ],
)
def test_save_result_preserves_other_lines_symlink_and_mode(tmp_path, text, newline):
    path, link_path = tmp_path / "target.toml", tmp_path / "link.toml"
    path.write_bytes(text.replace("\n", newline).encode())
    path.chmod(0o600)
    link_path.symlink_to(path)
    original_rig, store = Rig.load(path), CalibrationStore(link_path)

    store.save_result(create_result(0.01))
    store.save_result(create_result(0.02, 310))

    saved_rig = Rig.load(path)
    assert saved_rig.calibration == original_rig.with_calibration(offset_s=0.02).calibration
    assert saved_rig.lens.focal_px[0] == 310
    saved_lines = path.read_bytes().decode().split(newline)
    assert {line for line in text.splitlines() if "{" not in line} <= set(saved_lines)
    assert link_path.is_symlink() and stat.S_IMODE(path.stat().st_mode) == 0o600


def test_save_result_does_not_overwrite_concurrent_user_edits(tmp_path):
    path = tmp_path / "new" / "rig.toml"
    store = CalibrationStore(path)
    store.save_result(create_result(0.01))

    path.write_text(path.read_text().replace("offset_s = 0.01", "offset_s = 0.5"))
    store.save_result(create_result(0.02))
    assert Rig.load(path).calibration.offset_s == 0.5

    path.write_text("[truncated")
    with expect_error(ConfigError, "rig.invalid_toml", path):
        store.save_result(create_result(0.03))
    assert path.read_text() == "[truncated"
