from typing import get_args

import pytest

from steadyedge_host.stills import benchmarks, bm3d_baseline
from steadyedge_host.stills.__main__ import BenchmarkName


@pytest.fixture(autouse=True)
def disable_bm3d(monkeypatch):
    monkeypatch.setattr(bm3d_baseline, "is_installed", lambda: False)


def test_command_choices_match_benchmark_names():
    assert set(get_args(BenchmarkName)) == set(benchmarks.BENCHMARKS)


@pytest.mark.slow
def test_triplets_mean_psnr_exceeds_long_exposure_by_4_db(shared_data):
    *rows, mean_row = benchmarks.measure_triplets(shared_data)

    assert mean_row["best"] > mean_row["Long"] + 4
    assert all(row["best"] > max(row["Long"], row["short"]) for row in rows)


@pytest.mark.soak
def test_paper_experiment_reaches_published_and_target_psnr(shared_data):
    expected_psnrs_db = [(27.7, 31.0), (26.8, 29.8), (31.5, 34.5), (29.5, 33.0)]

    psnr_rows = benchmarks.measure_paper_experiment(shared_data)

    for row, (published_db, target_db) in zip(psnr_rows, expected_psnrs_db, strict=True):
        assert row["paper"] > published_db - 1
        assert row["best"] >= target_db


@pytest.mark.soak
def test_bursts_psnr_is_no_worse_than_either_exposure(shared_data):
    for row in benchmarks.measure_bursts(shared_data):
        assert min(row["best"], row["best with gyro"]) > max(row["Long"], row["short"]) - 0.2
