from unittest.mock import Mock

import numpy as np
import pytest

from steadyedge.board import open_board
from steadyedge.rig.schema import Rig
from steadyedge_host.sim.board import frame_cache, frame_source
from steadyedge_host.sim.board.clock import VirtualClock
from tests.support.assertions import collect_diagnostics


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    """Return an empty cache directory with no minimum loop size and with capacity for two 6 kB loops."""
    monkeypatch.setattr(frame_cache, "user_cache_path", lambda application_name: tmp_path)
    monkeypatch.setattr(frame_cache, "CACHED_SIZE_RANGE_BYTES", range(1, 14_000))
    return tmp_path / "loops"


@pytest.fixture
def render_planes():
    plane_shapes = ((32, 64), (16, 32), (16, 32))
    return Mock(side_effect=lambda index: [np.full(shape, index + 7, np.uint8) for shape in plane_shapes])


def load_last_pixel(render_planes, cache_key):
    return frame_cache.load_or_render_frames(render_planes, 2, (64, 32), cache_key)[1][2][-1, -1]


def test_frame_cache_renders_and_emits_diagnostic_only_on_miss(cache_directory, render_planes):
    with collect_diagnostics() as miss_collector:
        assert load_last_pixel(render_planes, "a") == 8
    with collect_diagnostics() as hit_collector:
        assert load_last_pixel(render_planes, "a") == 8

    assert render_planes.call_count == 2
    assert (miss_collector.codes, hit_collector.codes) == (["simulation.rendering_loop"], [])


def test_frame_cache_small_loop_is_neither_saved_nor_reported(cache_directory, render_planes, monkeypatch):
    monkeypatch.setattr(frame_cache, "CACHED_SIZE_RANGE_BYTES", range(10_000, 14_000))

    with collect_diagnostics() as collector:
        assert load_last_pixel(render_planes, "a") == 8

    assert not cache_directory.exists() and not collector.codes


def test_frame_cache_truncated_file_is_rendered_again(cache_directory, render_planes):
    load_last_pixel(render_planes, "a")
    (path,) = cache_directory.glob("*.npy")
    path.write_bytes(path.read_bytes()[:500])

    assert (load_last_pixel(render_planes, "a"), render_planes.call_count) == (8, 4)


def test_frame_cache_evicts_loops_beyond_size_limit(cache_directory, render_planes):
    assert [load_last_pixel(render_planes, cache_key) for cache_key in "abc"] == [8, 8, 8]

    assert len(list(cache_directory.glob("*.npy"))) == 2


@pytest.mark.slow
def test_frame_cache_misses_after_source_or_scene_change(cache_directory, monkeypatch):
    monkeypatch.setattr(frame_cache, "CACHED_SIZE_RANGE_BYTES", range(1, 1 << 30))

    def open_board_and_count_loops(**simulation):
        rig = Rig(camera={"size": (320, 180)}, simulation={"chip": "none", **simulation})
        open_board(rig, clock=VirtualClock()).close()
        return len(list(cache_directory.glob("*.npy")))

    assert [open_board_and_count_loops(), open_board_and_count_loops()] == [1, 1]
    assert open_board_and_count_loops(seed=1) == 2
    monkeypatch.setattr(frame_source, "compute_source_digest", lambda module_name: "modified")
    assert open_board_and_count_loops() == 3
