import numpy as np
import pytest

from steadyedge.log import samples
from steadyedge.log.samples import SampleCursor, SampleSorter
from steadyedge_bridge.records import OisSamples


@pytest.fixture(autouse=True)
def _use_small_blocks(monkeypatch):
    monkeypatch.setattr(samples, "BLOCK_SAMPLE_COUNT", 10)


def sort_into_blocks(sorter, time_ns):
    batches = (OisSamples(batch, np.zeros((len(batch), 2))) for batch in np.array_split(time_ns, 25))
    return [block for batch in batches for block in sorter.add_batch(batch)] + sorter.flush()


def test_sorter_sorts_across_batches_and_survives_timestamp_outliers():
    time_ns, sorter = np.arange(100), SampleSorter(OisSamples)
    time_ns[[18, 23]], time_ns[5], time_ns[40], time_ns[90] = (23, 18), 10**15, 39, -1

    blocks = sort_into_blocks(sorter, time_ns)

    expected_times_ns = [*np.delete(np.arange(100), [5, 40, 90]), 10**15]
    assert np.concatenate([block.time_ns for block in blocks]).tolist() == expected_times_ns
    assert sorter.late_sample_count == 1


def test_cursor_windows_cover_overlapping_intervals_without_earlier_blocks():
    cursor = SampleCursor(OisSamples, iter(sort_into_blocks(SampleSorter(OisSamples), np.arange(100))))

    for start_ns, stop_ns in [(0, 30), (25, 50), (80, 99)]:
        time_ns = cursor.read_window(start_ns, stop_ns).time_ns
        assert set(range(start_ns, stop_ns + 1)) <= set(time_ns) and time_ns[0] > start_ns - 20
    assert not len(cursor.read_window(200, 300).time_ns)
