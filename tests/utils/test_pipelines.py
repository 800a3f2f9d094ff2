"""Batching for a device, and coroutines that wait for it without a thread."""

import threading
from concurrent.futures import Future

import pytest
from joblib import cpu_count

from wsoldeploy.utils.parallel import WeightedSemaphore
from wsoldeploy.utils.pipelines import Batcher, map_steps_in_order, run_steps

pytestmark = pytest.mark.timeout(60)


def create_doubling_steps(batcher):
    def double_value(value):
        yield (future := batcher.submit(None, value))
        return future.result()

    return double_value


def double_values(key, values):
    return [2 * value for value in values]


def test_batcher_groups_queued_items_by_key_up_to_batch_size():
    batches, has_started, is_released = [], threading.Event(), threading.Event()

    def record_batch(key, values):
        has_started.set()
        is_released.wait()
        batches.append((key, values))
        return double_values(key, values)

    batcher = Batcher(record_batch, 3)
    futures = [batcher.submit("even", 0)]
    has_started.wait()
    futures += [batcher.submit(("even", "odd")[value % 2], value) for value in range(1, 8)]
    is_released.set()
    assert [future.result() for future in futures] == list(range(0, 16, 2))
    assert batches == [("even", [0]), ("odd", [1, 3, 5]), ("even", [2, 4, 6]), ("odd", [7])]


def test_batcher_fails_only_affected_batch():
    batcher = Batcher(lambda key, values: [1 / key] * len(values), 4)
    with pytest.raises(ZeroDivisionError):
        batcher.submit(0, "a").result()
    assert batcher.submit(2, "b").result() == 0.5


def test_run_steps_returns_result():
    assert run_steps(create_doubling_steps(Batcher(double_values, 4))(21)) == 42


def test_map_steps_lets_more_items_wait_than_there_are_threads():
    count, gate, started = 3 * cpu_count(), Future(), []

    def wait_for_all(value):
        started.append(value)
        if value == count - 1:
            gate.set_result(None)
        yield gate
        return len(started)

    assert list(map_steps_in_order(wait_for_all, range(count), count))[-1] == count


def test_map_steps_resumes_items_while_starters_block_on_their_resource():
    semaphore, double_value = WeightedSemaphore(1), create_doubling_steps(Batcher(double_values, 4))

    def double_exclusively(value):
        with semaphore.acquire(1):
            return (yield from double_value(value))

    assert list(map_steps_in_order(double_exclusively, range(50), 16)) == list(range(0, 100, 2))


def test_map_steps_yields_earlier_outputs_before_error():
    double_value, outputs = create_doubling_steps(Batcher(double_values, 4)), []

    def invert_doubled(value):
        return 1 / (yield from double_value(value))

    with pytest.raises(ZeroDivisionError):
        outputs.extend(map_steps_in_order(invert_doubled, [1, 2, 0, 4], 16))
    assert outputs == [0.5, 0.25]


def test_map_steps_finishes_started_items_when_closed():
    double_value, running = create_doubling_steps(Batcher(double_values, 4)), set()

    def track_value(value):
        running.add(value)
        yield from double_value(value)
        running.remove(value)

    outputs = map_steps_in_order(track_value, range(10**9), 16)
    next(outputs)
    outputs.close()
    assert running == set()
