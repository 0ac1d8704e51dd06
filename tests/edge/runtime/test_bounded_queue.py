from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from steadyedge.runtime.bounded_queue import BoundedQueue

TIMEOUT_S = 60


@pytest.mark.parametrize(("policy", "expected_items"), [("drop_oldest", [2, 3]), ("drop_newest", [0, 1])])
def test_put_when_full_drops_by_policy_and_counts(policy, expected_items):
    queue = BoundedQueue(2, policy)

    assert [queue.put(item) for item in range(4)] == [0, 0, 1, 1]
    assert (len(queue), queue.dropped_count) == (2, 2)
    assert queue.get_all() == expected_items


@pytest.mark.parametrize("policy", ["drop_oldest", "drop_newest", "block"])
def test_put_ignoring_capacity_neither_drops_nor_blocks(policy):
    queue = BoundedQueue(1, policy)

    assert [queue.put(item, ignore_capacity=True) for item in range(3)] == [0, 0, 0]
    assert queue.get_all() == [0, 1, 2]


def test_put_after_capacity_change_applies_new_capacity():
    queue = BoundedQueue(None, "drop_oldest")
    for item in range(5):
        queue.put(item)
    queue.capacity = 2

    assert queue.put(5) == 4
    assert queue.get_all() == [4, 5]


def test_blocking_queue_delivers_every_item_in_order():
    queue = BoundedQueue(2, "block")
    with ThreadPoolExecutor(1) as executor:
        consumer = executor.submit(lambda: list(iter(queue.get, None)))
        for item in range(200):
            queue.put(item)
            assert len(queue) <= 2
        queue.close()

        assert consumer.result(TIMEOUT_S) == list(range(200))


def test_close_releases_blocked_producer_and_keeps_queued_items():
    queue = BoundedQueue(1, "block")
    queue.put("queued")
    with ThreadPoolExecutor(1) as executor:
        producer = executor.submit(queue.put, "blocked")
        assert not wait([producer], 0.05).done
        queue.close()

        assert producer.result(TIMEOUT_S) == 0
    assert [queue.get(), queue.get()] == ["queued", None]


def test_close_with_discard_empties_queue():
    queue = BoundedQueue(2)
    queue.put(1)
    queue.close(discard=True)

    assert (queue.is_closed, queue.get(), queue.get_all()) == (True, None, [])


def test_empty_queue_times_out():
    queue = BoundedQueue(2)

    assert (queue.get(0.01), queue.get_all(0), queue.wait_for_item(0)) == (None, [], False)


def test_put_without_notification_is_delivered_by_consumer_timeout():
    queue = BoundedQueue(2)
    with ThreadPoolExecutor(1) as executor:
        consumer = executor.submit(lambda: queue.get(0.05) or queue.get(0.05) or queue.get(1))
        queue.put("item", notify=False)

        assert consumer.result(TIMEOUT_S) == "item"
