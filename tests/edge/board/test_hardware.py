import pytest

from steadyedge.board import open_board
from steadyedge.board.hardware import open_devices, resolve_rig
from steadyedge.geometry.lens import Lens
from steadyedge.rig.file import get_default_rig_path
from steadyedge.rig.schema import Rig
from steadyedge_bridge.cameras.driver import CameraStalled
from steadyedge_bridge.errors import InputError
from steadyedge_host.sim.board.clock import VirtualClock
from tests.support.assertions import collect_diagnostics, expect_error
from tests.support.simulated_boards import create_simulated_board, write_simulated_rig


def list_unavailable_sensors(diagnostics):
    return [
        diagnostic.values["subject"]
        for diagnostic in diagnostics
        if diagnostic.code == "board.sensor_unavailable"
    ]


def test_resolve_rig_without_name_returns_default_path_whether_or_not_it_exists():
    path = get_default_rig_path()
    assert resolve_rig(None) == (Rig(), path)
    path.parent.mkdir(parents=True)
    path.write_text("[camera]\nfps = 25")
    assert resolve_rig(None) == (Rig(camera={"fps": 25}), path)


def test_resolve_rig_for_sim_returns_uncalibrated_720p_rig_that_round_trips():
    rig, path = resolve_rig("sim")
    assert (rig.camera.size, rig.calibration.offset_s, path) == ((1280, 720), None, None)
    assert Rig.from_toml(rig.to_toml(), "saved").simulation is not None


def test_open_board_adds_values_that_need_no_calibration(tmp_path):
    path = write_simulated_rig(tmp_path, ois=True)
    with open_board(path, clock=VirtualClock()) as board:
        assert board.rig_path == path
        assert board.rig.lens.focal_px == pytest.approx(board.hardware.truth().lens.focal_px)
        assert (board.rig.calibration.drift, board.rig.calibration.gyro_scale) == (0, 1)
        assert board.rig.calibration.camera_from_gyro is None
        assert set(board.sensors.health()) == {"gyro", "hall"}
    assert board.hardware.camera_model.active_camera is None


def test_open_devices_without_gyro_opens_camera_and_warns():
    with collect_diagnostics() as collector, open_devices(*create_simulated_board(chip="none")) as board:
        assert board.sensors is None
        assert list_unavailable_sensors(board.diagnostics) == ["gyro"]
        assert board.notices == collector.notices
        assert board.camera.read().size == (320, 180)


def test_open_devices_with_missing_hall_sensor_opens_gyro_and_warns():
    with open_devices(*create_simulated_board({"hall": {"chip": "ads1115"}})) as board:
        assert set(board.sensors.health()) == {"gyro"}
        assert list_unavailable_sensors(board.diagnostics) == ["hall"]


def test_open_devices_rejects_lens_of_other_aspect_ratio_and_closes_camera():
    rig, hardware = create_simulated_board({"lens": Lens.create_pinhole((640, 480))})
    with expect_error(InputError, "lens.aspect_ratio_mismatch", "640×480"):
        open_devices(rig, hardware)
    assert hardware.camera_model.active_camera is None


def test_board_recovers_from_injected_gyro_and_camera_faults():
    with open_devices(*create_simulated_board(chip="lsm9ds1")) as board:
        board.sensors.start()

        def is_connected_after_one_second():
            for _ in range(30):
                board.camera.read()
            return board.sensors.health()["gyro"].connected

        assert is_connected_after_one_second()
        assert board.sensors.health()["gyro"].samples_lost == 0
        board.hardware.gyro.vanish()
        assert not is_connected_after_one_second()
        board.hardware.gyro.reconnect()
        assert is_connected_after_one_second()

        board.hardware.faults.stalled = True
        with pytest.raises(CameraStalled):
            is_connected_after_one_second()
        board.camera.reopen()
        assert is_connected_after_one_second()


@pytest.mark.parametrize("camera", ["jetson", "usb"])
def test_frame_timestamps_are_consistent_after_long_warm_up(camera):
    with open_devices(*create_simulated_board(camera=camera, motion="still")) as board:
        board.clock.sleep_ns(40_000_000_000)
        frames = [board.camera.read() for _ in range(90)]
        offsets_s = [board.hardware.truth([frame]).calibration.offset_s for frame in frames]
    assert max(offsets_s) - min(offsets_s) < 0.003
