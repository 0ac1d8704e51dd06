import os

import pytest
import tomlkit

from steadyedge import Rig
from steadyedge.rig.file import save_rig
from steadyedge.rig.schema import Calibration
from steadyedge_bridge.errors import ConfigError, InputError
from tests.support.assertions import expect_error
from tests.support.paths import FORMAT_V1_DIRECTORY


@pytest.mark.parametrize("file_name", ["rig.toml", "calibrated.toml"])
def test_load_reads_every_value_of_version_1_rig(file_name):
    path = FORMAT_V1_DIRECTORY / file_name
    expected_tables = tomlkit.parse(path.read_text(encoding="utf-8")).unwrap()

    assert Rig.load(path).model_dump(mode="json", exclude_unset=True) == expected_tables


@pytest.mark.parametrize(
    ("content", "error_type", "code"),
    [
        (None, ConfigError, "rig.unreadable"),
        (b"# No keys\n", ConfigError, "rig.empty"),
        (b"", ConfigError, "rig.empty"),
        (bytes(512), ConfigError, "rig.invalid_toml"),
        (b"[camera", ConfigError, "rig.invalid_toml"),
        (b"# 5 \xb5s\n[camera]\n", InputError, "file.not_utf8"),
    ],
)
def test_load_rejects_invalid_file(tmp_path, content, error_type, code):
    path = tmp_path / "rig.toml"
    if content is not None:
        path.write_bytes(content)

    with expect_error(error_type, code, path):
        Rig.load(path)


def test_save_rig_without_source_reproduces_version_1_file(tmp_path):
    fixture_path, path = FORMAT_V1_DIRECTORY / "calibrated.toml", tmp_path / "rig.toml"

    save_rig(Rig.load(fixture_path), path)

    assert path.read_bytes() == fixture_path.read_bytes()


@pytest.mark.parametrize(
    "text",
    [
        "calibration.offset_s = 0.5 # Comment.\ncalibration.readout_s = 0.01\n",
        "calibration = { offset_s = 0.5, readout_s = 0.01 } # Comment.\n",
        "\ufeff[calibration]\r\noffset_s = 0.5 # Comment.\r\nreadout_s = 0.01\r\n[camera]\r\n",
        "[hall]\n[calibration]\noffset_s = 0.5 # Comment.\n[gyro]\nrate_hz = 500\n",
    ],
)
def test_save_rig_preserves_comments_in_any_toml_style(tmp_path, text):
    path, link_path = tmp_path / "target.toml", tmp_path / "link.toml"
    path.write_bytes(text.encode())
    link_path.symlink_to(path)
    calibration = Calibration(offset_s=0.5, gyro_bias_rad_s=(1, 2, 3))
    rig = Rig.load(path).with_values(calibration=calibration).with_stabilization(lookahead=3)

    save_rig(rig, link_path, link_path)

    assert Rig.load(path) == rig
    assert "# Comment." in path.read_text()


def test_save_rig_syncs_data_before_it_replaces_file(tmp_path, monkeypatch):
    path, contents_at_sync = tmp_path / "rig.toml", []
    path.write_text(original_text := "[camera]\nfps = 25\n")
    monkeypatch.setattr(os, "fsync", lambda descriptor: contents_at_sync.append(path.read_text()))

    save_rig(Rig.load(path).with_calibration(offset_s=0.5), path, path)

    assert contents_at_sync[0] == original_text
    assert contents_at_sync[-1] == path.read_text() != original_text
