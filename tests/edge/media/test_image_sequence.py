import cv2
import numpy as np
import pytest

from steadyedge.media.image_sequence import find_image_sequence
from steadyedge.offline.stabilization import stabilize_file
from steadyedge_bridge.errors import InputError
from tests.support.assertions import collect_diagnostics, expect_error
from tests.support.input_files import create_video, write_file
from tests.support.live import decode_video


def write_images(directory, name_format, numbers, size=(96, 64)):
    """Write a uniform image with grey level `10 * number` to `directory` for each number in `numbers`."""
    directory.mkdir(exist_ok=True)
    for number in numbers:
        cv2.imwrite(str(directory / (name_format % number)), np.full(size[::-1], 10 * number % 256, np.uint8))
    return directory


def read_numbers(path):
    return [round(frame.y.mean() / 10) for frame in find_image_sequence(path).frames()]


@pytest.mark.parametrize("name_format", ["frame%d.png", "%05d.JPG", "cam2_%d.tif"])
def test_directory_is_read_in_natural_order_at_the_default_rate(tmp_path, name_format):
    write_images(tmp_path, name_format, range(7, 13))
    write_file(tmp_path / "notes1.txt", "text")
    write_file(tmp_path / "thumbnail.png", "not an image")

    with collect_diagnostics() as collector:
        frames = list(find_image_sequence(tmp_path).frames())

    assert read_numbers(tmp_path) == list(range(7, 13))
    assert (frames[0].time_ns, frames[3].time_ns) == (0, 10**8)
    assert collector.codes == ["image_sequence.default_rate"]


def test_pattern_selects_one_of_several_sequences(tmp_path):
    write_images(tmp_path, "left[a]_%01d.png", range(8, 12))
    write_images(tmp_path, "right_%03d.png", range(3))

    assert read_numbers(tmp_path / "left[a]_%d.png") == [8, 9, 10, 11]
    assert read_numbers(tmp_path / "right_%03d.png") == [0, 1, 2]
    with expect_error(InputError, "image_sequence.ambiguous", tmp_path, "right_000.png"):
        find_image_sequence(tmp_path)
    with expect_error(InputError, "image_sequence.no_match", "right_%04d.png"):
        find_image_sequence(tmp_path / "right_%04d.png")


def test_video_is_not_taken_for_a_sequence(tmp_path):
    write_images(tmp_path, "%d.png", range(3))

    assert find_image_sequence(create_video(tmp_path / "100%d.mp4")) is None
    assert find_image_sequence(tmp_path) is None


def test_missing_numbers_are_reported(tmp_path):
    write_images(tmp_path, "%d.png", [1, 2, 3, 6, 7])

    with collect_diagnostics() as collector:
        assert read_numbers(tmp_path) == [1, 2, 3, 6, 7]

    assert collector.diagnostics[0].values["missing_count"] == 2


def test_mixed_sizes_are_an_error(tmp_path):
    write_images(write_images(tmp_path, "%d.png", range(3)), "%d.png", [3], size=(64, 96))

    with expect_error(InputError, "image_sequence.mixed_sizes", tmp_path / "3.png", "64x96", "96x64"):
        read_numbers(tmp_path)


@pytest.mark.parametrize("is_truncated", [False, True])
@pytest.mark.parametrize("name", ["0.png", "2.png", "1.jpg"])
def test_unreadable_image_is_an_error(tmp_path, name, is_truncated):
    noise = np.random.default_rng(0).integers(0, 256, (64, 96), np.uint8)
    path = write_images(tmp_path, "%d" + name[1:], range(3)) / name
    image_bytes = cv2.imencode(path.suffix, noise)[1].tobytes()
    write_file(path, image_bytes[: len(image_bytes) // 2] if is_truncated else b"not an image")

    with expect_error(InputError, "image.undecodable", path):
        read_numbers(tmp_path)


def test_grey_image_among_colour_images_keeps_its_brightness(tmp_path):
    cv2.imwrite(str(tmp_path / "0.png"), np.full((64, 96, 3), 250, np.uint8))
    cv2.imwrite(str(tmp_path / "1.png"), np.full((64, 96), 250, np.uint8))

    first, second = find_image_sequence(tmp_path).frames()

    assert first.colour == second.colour
    assert first.y.mean() == pytest.approx(second.y.mean(), abs=1)


@pytest.mark.slow
@pytest.mark.parametrize("input_name", ["images", "images/%d.png"])
def test_stabilize_times_images_by_the_frame_table(tmp_path, input_name):
    write_images(tmp_path / "images", "%d.png", range(5))
    times_s = [0, 0.05, 0.1, 0.2, 0.25]
    table_path = write_file(tmp_path / "times.csv", "t_s\n" + "".join(f"{100 + t}\n" for t in times_s))

    with collect_diagnostics() as collector:
        stabilize_file(tmp_path / input_name, tmp_path / "out.mp4", frames=table_path)

    assert [av_frame.time for av_frame in decode_video(tmp_path / "out.mp4")] == pytest.approx(times_s)
    assert "image_sequence.default_rate" not in collector.codes
