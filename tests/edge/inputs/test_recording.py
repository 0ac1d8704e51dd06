import av
import cv2
import numpy as np
import pytest
from mcap.writer import Writer

from steadyedge.geometry.lens import Lens
from steadyedge.inputs.recording import open_recording
from steadyedge.rig.schema import Calibration, Rig
from steadyedge_bridge.errors import ConfigError, InputError
from tests.support.assertions import collect_diagnostics, expect_error
from tests.support.input_files import create_video, write_file

FRAGMENTED_OPTIONS = {"movflags": "empty_moov", "frag_duration": "300000"}
FASTSTART_OPTIONS = {"movflags": "faststart"}


@pytest.fixture
def video_path(tmp_path):
    return create_video(tmp_path / "in.mp4")


def format_sensor_table(start_s):
    """Return a CSV table with one second of samples at 100 Hz, starting at `start_s`."""
    return "t_s,x,y,z\n" + "".join(f"{start_s + index / 100:.2f},1,2,3\n" for index in range(100))


def write_sensor_table(path, start_s):
    return write_file(path, format_sensor_table(start_s))


def write_frame_table(directory, row_count):
    rows_text = "".join(f"{50 + index / 25}\n" for index in range(row_count))
    return write_file(directory / "frames.csv", "t_s\n" + rows_text)


def test_frames_restart_on_each_call_and_preserve_variable_frame_rate(tmp_path):
    recording = open_recording(create_video(tmp_path / "in.mp4", [0, 3, 6, 15, 18]))

    for _ in range(2):
        assert [frame.time_ns // 10**6 for frame in recording.frames()] == [0, 100, 200, 500, 600]
    assert (recording.size, recording.frame_count) == ((96, 64), 5)
    assert (recording.gyro, recording.rig, recording.notices) == (None, Rig(), [])


@pytest.mark.parametrize(
    ("pixel_format", "codec", "dtype"),
    [
        ("yuv420p10le", "ffv1", np.uint16),
        ("yuv444p12le", "ffv1", np.uint16),
        ("yuv422p", "ffv1", np.uint8),
        ("yuvj422p", "mjpeg", np.uint8),
        ("bgr0", "ffv1", np.uint8),
        ("gray", "ffv1", np.uint8),
        ("gray16le", "ffv1", np.uint16),
    ],
)
def test_frames_preserve_colour_for_each_pixel_format_at_odd_size(tmp_path, pixel_format, codec, dtype):
    path = create_video(tmp_path / "in.mkv", range(2), (321, 241), pixel_format, codec)
    with av.open(str(path)) as container:
        expected_bgr = next(container.decode(video=0)).to_ndarray(format="bgr24")

    frame = next(open_recording(path).frames())

    assert (frame.size, frame.u.shape, frame.y.dtype, frame.u.dtype) == ((321, 241), (121, 161), dtype, dtype)
    assert np.abs(frame.to_bgr().astype(int) - expected_bgr).mean() < 3.5


@pytest.mark.parametrize(
    ("file_name", "video_options"),
    [
        ("in.mp4", {"options": FASTSTART_OPTIONS}),
        ("in.mp4", {"options": FRAGMENTED_OPTIONS, "codec": "mpeg4"}),
        ("in.mkv", {"audio_codec": "aac"}),
        ("in.avi", {"codec": "mpeg4"}),
        ("in.ts", {}),
        ("in.y4m", {"codec": "wrapped_avframe"}),
    ],
)
def test_truncated_video_yields_complete_frames_and_one_diagnostic(tmp_path, file_name, video_options):
    path = create_video(tmp_path / file_name, range(60), (320, 240), **video_options)
    complete_recording = open_recording(path)
    assert (len(list(complete_recording.frames())), complete_recording.diagnostics) == (60, [])
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 81 // 100 | 1])

    recording = open_recording(path)
    frame_counts = [len(list(recording.frames())) for _ in range(2)]

    assert 10 < frame_counts[0] == frame_counts[1] < 60
    (diagnostic,) = recording.diagnostics
    assert diagnostic.code == "video.truncated"
    assert diagnostic.values == {"path": str(path), "frame_count": frame_counts[0]}
    assert recording.notices == [diagnostic.text]


@pytest.mark.parametrize("header_byte_count", [20, 50, 90, 110])
def test_truncation_in_fragment_header_loses_only_that_fragment(tmp_path, header_byte_count):
    path = create_video(tmp_path / "in.mp4", range(30), options=FRAGMENTED_OPTIONS, codec="mpeg4")
    file_bytes = path.read_bytes()
    path.write_bytes(file_bytes[: file_bytes.rindex(b"moof") + header_byte_count])

    recording = open_recording(path)

    assert len(list(recording.frames())) == 27
    assert recording.collector.codes == ["video.truncated"]


def test_open_recording_rejects_unreadable_inputs(video_path, tmp_path):
    (tmp_path / "empty_directory").mkdir()
    expected_codes = {
        tmp_path / "missing.mp4": "file.not_found",
        write_file(tmp_path / "empty.mp4", ""): "file.empty",
        write_file(tmp_path / "text.mp4", "not a video\n" * 99): "video.unreadable",
        write_sensor_table(tmp_path / "gyro.txt", 0): "video.no_stream",
        write_file(tmp_path / "truncated.mp4", video_path.read_bytes()[:900]): "video.index_missing",
        write_file(tmp_path / "short.y4m", "YUV4MPEG2 W64 H64 F30:1\nFRAME\nabc"): "video.no_frames",
        write_file(tmp_path / "wide.y4m", "YUV4MPEG2 W9000 H64 F30:1\nFRAME\nabc"): "image.size_out_of_range",
        tmp_path / "empty_directory": "recording.no_video",
        tmp_path: "recording.multiple_videos",
    }
    for path, expected_code in expected_codes.items():
        with expect_error(InputError, expected_code, path):
            open_recording(path)


def test_frame_table_sets_capture_times_but_not_presentation_times(video_path, tmp_path):
    recording = open_recording(video_path, frames=write_frame_table(tmp_path, 11))

    frames, presentation_times_ns = zip(*recording.shown_frames(), strict=True)

    assert [frame.time_ns for frame in frames] == [50 * 10**9 + 40_000_000 * index for index in range(12)]
    assert presentation_times_ns[3] == 10**8
    (diagnostic,) = recording.diagnostics
    assert (diagnostic.code, diagnostic.values["row_count"]) == ("frame_times.count_mismatch", 11)


@pytest.mark.parametrize("row_count", [5, 40])
def test_frame_table_with_wrong_row_count_is_rejected(tmp_path, row_count):
    table_path = write_frame_table(tmp_path, row_count)

    with expect_error(InputError, "frame_times.count_mismatch", table_path, f" {row_count} ", " 12 "):
        open_recording(create_video(tmp_path / "in.mkv"), frames=table_path)


def test_elementary_stream_gets_presentation_times_from_frame_table(tmp_path):
    table = "# timecode format v2\n" + "".join(f"{20 * index}.000\n" for index in range(12))

    recording = open_recording(
        create_video(tmp_path / "in.h264"), frames=write_file(tmp_path / "pts.txt", table)
    )

    assert [time_ns for _, time_ns in recording.shown_frames()] == [20_000_000 * index for index in range(12)]
    assert recording.footage.presentation.rate_hz == 50


def test_logs_on_unrelated_clock_are_shifted_by_same_offset(video_path, tmp_path):
    gyro_path = write_sensor_table(tmp_path / "gyro.csv", 1.7e9)
    ois_path = write_sensor_table(tmp_path / "ois.csv", 1.7e9 + 0.25)

    recording = open_recording(video_path, gyro=gyro_path, ois=ois_path)

    assert (recording.gyro.time_ns[0], recording.ois.time_ns[0]) == (0, 250_000_000)
    assert recording.collector.codes == ["gyro_log.clock_shifted"]
    with expect_error(InputError, "ois_log.no_overlap", ois_path):
        open_recording(video_path, gyro=gyro_path, ois=write_sensor_table(ois_path, 900))


@pytest.mark.parametrize(("start_s", "offset_s"), [(-0.5, None), (1.5, None), (100, 100.2)])
def test_gyro_log_within_offset_search_range_is_not_shifted(video_path, tmp_path, start_s, offset_s):
    rig = Rig(calibration=Calibration(offset_s=offset_s))

    recording = open_recording(video_path, gyro=write_sensor_table(tmp_path / "gyro.csv", start_s), rig=rig)

    assert (recording.gyro.time_ns[0], recording.diagnostics) == (start_s * 1e9, [])


def test_gyro_log_shorter_than_video_emits_diagnostic(tmp_path):
    video_path = create_video(tmp_path / "in.mp4", range(0, 150, 5))

    recording = open_recording(video_path, gyro=write_sensor_table(tmp_path / "gyro.csv", 0))

    assert recording.collector.codes == ["gyro_log.ends_early"]


def test_gcsv_sidecar_is_detected_and_overridden_by_rig_and_gyro(video_path, tmp_path):
    metadata = "GYROFLOW IMU LOG\norientation,yxz\ntscale,1\nframe_readout_time,9\n"
    sidecar_path = write_file(tmp_path / "in.gcsv", metadata + format_sensor_table(0))
    rig = Rig(lens=Lens.create_pinhole((192, 128), 200), calibration=Calibration(readout_s=0.02))

    recording = open_recording(video_path, rig=rig)

    assert recording.input_paths == [sidecar_path]
    assert np.array_equal(recording.rig.calibration.camera_from_gyro, np.eye(3))
    assert (recording.rig.calibration.readout_s, recording.rig.lens.focal_px) == (0.02, (100, 100))
    assert open_recording(video_path, gyro=write_sensor_table(tmp_path / "gyro.csv", 0)).rig == Rig()


def test_rig_with_other_aspect_ratio_is_rejected_unless_lens_is_overridden(video_path, tmp_path):
    rig_path = write_file(tmp_path / "rig.toml", Rig(lens=Lens.create_pinhole((640, 480))).to_toml())
    lens_path = write_file(
        tmp_path / "chain.yaml",
        "cam0: {camera_model: pinhole, distortion_model: none, intrinsics: [70, 70, 48, 32], "
        "resolution: [96, 64]}",
    )

    with expect_error(InputError, "lens.aspect_ratio_mismatch", rig_path, "640×480"):
        open_recording(video_path, rig=rig_path)
    assert open_recording(video_path, rig=rig_path, lens=lens_path).rig.lens.focal_px == (70, 70)


def test_open_recording_with_clip_directory_reads_video_and_tables(video_path, tmp_path):
    write_sensor_table(tmp_path / "gyro.csv", 50)
    write_frame_table(tmp_path, 12)

    recording = open_recording(video_path.parent)

    assert next(recording.frames()).time_ns == recording.gyro.time_ns[0] == 50 * 10**9


def test_one_table_provides_gyro_and_frame_times_without_notices(video_path, tmp_path):
    rows_text = "".join(f"{index},{50_000 + 40 * index},1,2,3\n" for index in range(12))
    path = write_file(tmp_path / "both.csv", "frame,timestamp_ms,gyro_x,gyro_y,gyro_z\n" + rows_text)

    with collect_diagnostics() as collector:
        recording = open_recording(video_path, gyro=path, frames=path)

    assert np.array_equal(recording.frame_times.time_ns, recording.gyro.time_ns)
    assert (collector.codes, recording.notices) == (["table.columns"] * 2, [])


def test_gyro_unit_overrides_rig(video_path, tmp_path):
    gyro_path, rig = write_sensor_table(tmp_path / "gyro.csv", 0), Rig(calibration=Calibration(gyro_scale=1))

    recording = open_recording(video_path, gyro=gyro_path, gyro_unit="mrad/s", rig=rig)

    assert recording.rig.calibration.gyro_scale == 1e-3


def test_options_that_require_gyro_are_rejected_without_it(video_path, tmp_path):
    ois_path = write_sensor_table(tmp_path / "ois.csv", 0)

    for keywords in ({"gyro_unit": "deg/s"}, {"gyro_columns": "1,2,3,4"}, {"ois": ois_path}):
        with expect_error(ConfigError, "option.requires_gyro"):
            open_recording(video_path, **keywords)


def test_invalid_sidecar_is_ignored_unless_specified(video_path):
    sidecar_path = write_file(video_path.with_suffix(".gcsv"), "GYROFLOW IMU LOG\n")

    recording = open_recording(video_path)

    assert (recording.gyro, recording.collector.codes) == (None, ["side_file.ignored"])
    with expect_error(InputError, "table.no_rows"):
        open_recording(video_path, gyro=sidecar_path)


def test_counter_that_wraps_between_gyro_start_and_first_frame_stays_aligned(video_path, tmp_path):
    gyro_rows = "".join(f"{tick % 2**32},1,2,3\n" for tick in range(-300_000, 900_000, 10_000))
    gyro_path = write_file(tmp_path / "gyro.csv", "micros,gx,gy,gz\n" + gyro_rows)
    frame_rows = "".join(f"{40_000 * index}\n" for index in range(12))

    recording = open_recording(
        video_path, gyro=gyro_path, frames=write_file(tmp_path / "t.csv", "micros\n" + frame_rows)
    )

    assert (recording.gyro.time_ns[0], recording.notices) == (-300_000_000, [])


@pytest.mark.parametrize("input_name", ["bag", "bag/bag_0.mcap"])
def test_ros_bag_is_rejected_as_unsupported(tmp_path, input_name):
    (tmp_path / "bag").mkdir()
    write_file(tmp_path / "bag/metadata.yaml", "rosbag2_bagfile_information: {}\n")
    with (tmp_path / "bag/bag_0.mcap").open("wb") as file:
        writer = Writer(file)
        writer.start("ros2", "libmcap")
        writer.finish()

    with expect_error(InputError, "recording.ros_bag_unsupported"):
        open_recording(tmp_path / input_name)


@pytest.mark.parametrize("input_name", [".", "image_%02d.png"])
def test_image_sequence_gets_presentation_times_from_frame_table(tmp_path, input_name):
    for index in range(4):
        cv2.imwrite(str(tmp_path / f"image_{index:02}.png"), np.zeros((48, 64), np.uint8))
    table_path = write_frame_table(tmp_path, 4)

    recording = open_recording(tmp_path / input_name, frames=None if input_name == "." else table_path)

    assert [time_ns for _, time_ns in recording.shown_frames()] == [40_000_000 * index for index in range(4)]
    assert recording.notices == []
