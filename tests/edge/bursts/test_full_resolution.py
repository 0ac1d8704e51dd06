from dataclasses import replace

import pytest

from steadyedge.board.hardware import Board
from steadyedge.bursts.full_resolution import capture_full_resolution_burst
from steadyedge.bursts.restoration import read_burst, restore_burst
from steadyedge.geometry.lens import Lens
from steadyedge.rig.schema import Rig
from steadyedge_bridge.cameras.buffers import measure_brightness
from steadyedge_bridge.cameras.pi_sensors import FOCAL_LENGTHS_SENSOR_PX
from steadyedge_host.sim.board.cameras import pi_sensor
from tests.support.assertions import collect_diagnostics
from tests.support.camera_testbed import CameraTestbed
from tests.support.live import open_low_light_board

PERIOD_NS = 33_333_333


@pytest.mark.slow
@pytest.mark.parametrize("simulation", [{}, {"chip": "none"}])
def test_full_resolution_burst_has_sensor_size_and_long_exposure(simulation, monkeypatch):
    sensor = pi_sensor.SENSORS["imx708"]
    still_mode = replace(sensor.modes[-1], size=(512, 384), crop=(0, 0, 512, 384))
    video_mode = replace(sensor.modes[1], size=(256, 144), crop=(0, 48, 512, 288))
    small_sensor = replace(sensor, modes=(video_mode, still_mode), focal_px=380)
    monkeypatch.setitem(pi_sensor.SENSORS, "imx708", small_sensor)
    monkeypatch.setitem(FOCAL_LENGTHS_SENSOR_PX, "imx708", 380)

    with open_low_light_board(motion="hold", light=0.001, **simulation) as board:
        burst = capture_full_resolution_burst(board)

    short_frame, long_frame = burst.frames
    assert short_frame.size == long_frame.size == (512, 384) and (burst.gyro is None) == bool(simulation)
    assert short_frame.exposure_ns < PERIOD_NS and 4 * PERIOD_NS < long_frame.exposure_ns <= 10**9
    assert 0.1 < measure_brightness(long_frame) < 0.3
    with collect_diagnostics() as collector:
        image = restore_burst(burst)
    assert image.shape == (384, 512, 3) and collector.codes == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("camera_type", "model_options", "settings"),
    [
        ("pi", {"model": "imx219"}, {"size": (1920, 1080)}),
        ("pi", {"model": "imx708"}, {"fps": 60}),
        ("pi", {"model": "imx708"}, {"size": (320, 240)}),
        ("jetson", {}, {"size": (1920, 1080)}),
        ("jetson", {}, {"fps": 60}),
        ("jetson", {}, {}),
        ("yuyv", {}, {"size": (640, 480)}),
    ],
)
def test_saved_burst_has_true_lens_of_still_for_cropped_video(camera_type, model_options, settings, tmp_path):
    testbed = CameraTestbed(camera_type, **model_options)
    camera, model = testbed.open_camera(**settings), testbed.model
    video_lens = Lens.create_pinhole(camera.info.size, model.focal_px)
    rig = Rig(lens=video_lens).with_calibration(readout_s=model.readout_ns / 1e9, ois_gain=((1, 0), (0, 1)))
    optics_by_size = {}

    def render_frame(*arguments):
        optics_by_size[arguments[3]] = model.focal_px, model.readout_ns
        return testbed.scene(*arguments)

    model.frame_source = render_frame
    path = tmp_path / "burst.mcap"
    path.write_bytes(
        capture_full_resolution_burst(Board(rig, None, testbed.clock, camera, None)).encode_log()
    )

    burst = read_burst(path)

    size, frame_rig = burst.frames[0].size, burst.compute_frame_rig()
    focal_px, readout_ns = optics_by_size[size]
    assert frame_rig.lens.matrix == pytest.approx(Lens.create_pinhole(size, focal_px).matrix, rel=0.002)
    assert frame_rig.calibration.readout_s == pytest.approx(readout_ns / 1e9, rel=0.01)
    # A given OIS lens position deflects the rays by the same angle in both sensor modes.
    ois_angle_rad = frame_rig.calibration.ois_gain[0][0] * size[0] / focal_px
    assert ois_angle_rad == pytest.approx(video_lens.width / video_lens.focal_px[0], rel=0.002)
