import cv2
import numpy as np
import pytest

from steadyedge.inputs.recording import open_recording
from steadyedge_bridge.errors import InputError
from tests.support.assertions import expect_error

TIMES_NS = [1403715273262142977 + 50_000_000 * index for index in range(4)]


@pytest.fixture
def dataset_directory(tmp_path):
    camera_directory, imu_directory = tmp_path / "mav0/cam0", tmp_path / "mav0/imu0"
    (camera_directory / "data").mkdir(parents=True)
    imu_directory.mkdir()
    for index, time_ns in enumerate(TIMES_NS):
        cv2.imwrite(str(camera_directory / f"data/{time_ns}.png"), np.full((48, 64), 80 * index, np.uint8))
    (camera_directory / "data.csv").write_text(
        "#timestamp [ns],filename\n" + "".join(f"{time_ns},{time_ns}.png\n" for time_ns in TIMES_NS)
    )
    (imu_directory / "data.csv").write_text("".join(f"{time_ns},1,2,3,0,0,9.8\n" for time_ns in TIMES_NS))
    (camera_directory / "sensor.yaml").write_text(
        "%YAML:1.0\nT_BS: {data: [0,-1,0,0, 1,0,0,0, 0,0,1,0, 0,0,0,1]}\nresolution: [64, 48]\n"
        "camera_model: pinhole\nintrinsics: [50, 50, 32, 24]\n"
        "distortion_model: radial-tangential\ndistortion_coefficients: [-0.2, 0, 0, 0]\n"
    )
    return tmp_path


@pytest.mark.parametrize("subdirectory", [".", "mav0", "mav0/cam0"])
def test_euroc_reader_returns_exact_timestamps_lens_and_extrinsics(dataset_directory, subdirectory):
    recording = open_recording(dataset_directory / subdirectory)

    expected_frames = list(zip(TIMES_NS, [0, 80, 160, 240], strict=True))
    assert [(frame.time_ns, frame.y[0, 0]) for frame in recording.frames()] == expected_frames
    assert recording.gyro.time_ns.tolist() == TIMES_NS
    # The camera's x axis is the body's y axis.
    assert np.array_equal(np.array(recording.rig.calibration.camera_from_gyro) @ [0, 1, 0], [1, 0, 0])
    assert (recording.rig.lens.model, recording.rig.calibration.offset_s) == ("radtan", None)


def test_euroc_reader_reports_missing_last_image_but_rejects_corrupt_middle_image(dataset_directory):
    image_directory = dataset_directory / "mav0/cam0/data"
    (image_directory / f"{TIMES_NS[3]}.png").unlink()
    recording = open_recording(dataset_directory)
    assert len(list(recording.frames())) == 3
    assert recording.collector.codes == ["video.truncated"]

    (image_directory / f"{TIMES_NS[1]}.png").write_text("corrupt")
    with expect_error(InputError, "image.undecodable", f"{TIMES_NS[1]}.png"):
        list(recording.frames())


def test_euroc_reader_reads_published_clip(shared_data):
    recording = open_recording(shared_data / "clips/euroc")

    assert (len(list(recording.frames())), recording.size, recording.diagnostics) == (12, (752, 480), [])
