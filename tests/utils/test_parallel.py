import itertools
import threading
import time
from concurrent.futures import Future

import pytest

from wsoldeploy.utils import parallel
from wsoldeploy.utils.parallel import WeightedSemaphore, map_in_order

TIMEOUT = 10  # seconds
BLOCKED_INTERVAL = 0.1  # seconds for which a blocked thread must make no progress

pytestmark = pytest.mark.timeout(60)


@pytest.fixture(autouse=True)
def set_core_count(monkeypatch):
    monkeypatch.setattr(parallel, "cpu_count", lambda: 2)


def start_acquiring(semaphore, weight):
    """Acquire and release `weight` in a daemon thread. The returned future completes once it was admitted."""
    future = Future()

    def acquire_weight():
        with semaphore.acquire(weight):
            future.set_result(True)

    threading.Thread(target=acquire_weight, daemon=True).start()
    return future


def assert_blocked(future):
    with pytest.raises(TimeoutError):
        future.result(BLOCKED_INTERVAL)


def test_map_in_order_keeps_order_if_early_items_are_slow():
    def negate_with_delay(index):
        time.sleep(0.02 * (index % 3 == 0))
        return -index

    assert list(map_in_order(negate_with_delay, range(20))) == [-index for index in range(20)]


def test_map_in_order_bounds_queue_behind_slow_item():
    items = iter(range(1000))

    def delay_first_item(index):
        time.sleep(0.2 * (index == 0))
        return index

    assert next(map_in_order(delay_first_item, items)) == 0
    assert next(items) <= 9  # four items per core, and the one that exceeds the limit


@pytest.mark.parametrize("extra_thread_count", [0, 3])
def test_map_in_order_runs_one_thread_per_core_and_extra_threads(extra_thread_count):
    thread_count = 2 + extra_thread_count
    barrier = threading.Barrier(thread_count, timeout=TIMEOUT)
    arrival_indices = map_in_order(lambda _: barrier.wait(), range(thread_count), extra_thread_count)
    assert sorted(arrival_indices) == list(range(thread_count))


def test_map_in_order_yields_earlier_outputs_before_function_error():
    outputs = map_in_order(lambda divisor: 6 // divisor, [1, 2, 0, 3])
    assert list(itertools.islice(outputs, 2)) == [6, 3]
    with pytest.raises(ZeroDivisionError):
        next(outputs)


def test_map_in_order_runs_nested_call_in_worker_thread():
    def count_threads(_):
        return len({threading.get_ident(), *map_in_order(lambda _: threading.get_ident(), range(8))})

    assert list(map_in_order(count_threads, range(3))) == [1, 1, 1]


def test_semaphore_admits_weights_up_to_capacity():
    semaphore = WeightedSemaphore(10)
    with semaphore.acquire(6):
        assert start_acquiring(semaphore, 4).result(TIMEOUT)


@pytest.mark.parametrize(("held_weight", "weight"), [(6, 5), (1, 50), (50, 1), (float("inf"), 1)])
def test_semaphore_blocks_excess_weight_until_release(held_weight, weight):
    semaphore = WeightedSemaphore(10)
    with semaphore.acquire(held_weight):
        future = start_acquiring(semaphore, weight)
        assert_blocked(future)
    assert future.result(TIMEOUT)


def test_semaphore_queues_small_weight_behind_large_weight():
    semaphore = WeightedSemaphore(10)
    with semaphore.acquire(1):
        large = start_acquiring(semaphore, 10)
        assert_blocked(large)
        small = start_acquiring(semaphore, 1)
        assert_blocked(small)
    assert small.result(TIMEOUT)
    assert large.done()


def test_semaphore_releases_weight_after_exception():
    semaphore = WeightedSemaphore(10)
    with pytest.raises(KeyError), semaphore.acquire(10):
        raise KeyError
    assert start_acquiring(semaphore, 10).result(TIMEOUT)
