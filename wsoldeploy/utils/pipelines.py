"""Pipelines around a device that computes in batches: no thread waits while its input is queued for the device."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import islice
from typing import Any

from joblib import cpu_count

from wsoldeploy.utils.parallel import create_worker_pool, submit_ahead

# A coroutine that yields each future that it waits for. It reads the future's result itself once it is resumed.
type Steps[Output] = Generator[Future[Any], None, Output]


class Batcher[Key: Hashable, Item, Output]:
    """Runs `process_batch` in its own threads, on the items that were submitted with one key while those were busy."""

    def __init__(
        self, process_batch: Callable[[Key, list[Item]], Sequence[Output]], max_batch_size: int, thread_count: int = 1
    ) -> None:
        self._process_batch, self._max_batch_size = process_batch, max_batch_size
        self._queue: deque[tuple[Key, Item, Future[Output]]] = deque()
        self._lock, self._executor = threading.Lock(), ThreadPoolExecutor(thread_count, "wsoldeploy-device")

    def submit(self, key: Key, item: Item) -> Future[Output]:
        future: Future[Output] = Future()
        with self._lock:
            self._queue.append((key, item, future))
        self._executor.submit(self._run_next_batch)
        return future

    def _run_next_batch(self) -> None:
        with self._lock:
            if not self._queue:  # an earlier batch included the item
                return
            key = self._queue[0][0]
            batch = list(islice((request for request in self._queue if request[0] == key), self._max_batch_size))
            futures = [future for *_, future in batch]
            self._queue = deque(request for request in self._queue if request[2] not in futures)
        try:
            outputs = self._process_batch(key, [item for _, item, _ in batch])
        except Exception as error:
            for future in futures:
                future.set_exception(error)
        else:
            for future, output in zip(futures, outputs, strict=True):
                future.set_result(output)


def run_steps[Output](steps: Steps[Output]) -> Output:
    """Run `steps` to its end in the calling thread."""
    try:
        while True:
            wait([next(steps)])
    except StopIteration as stop:
        output: Output = stop.value
        return output


def map_steps_in_order[Item, Output](
    function: Callable[[Item], Steps[Output]], items: Iterable[Item], max_waiting_count: int
) -> Iterator[Output]:
    """Like `map_in_order`, but a worker takes the next item when one waits. Up to `max_waiting_count` items wait.

    Other workers resume the items, since a first step may block on a resource that a waiting item holds.
    """
    starters, resumers = create_worker_pool(cpu_count()), create_worker_pool(cpu_count())
    unfinished: set[Future[Output]] = set()

    def advance_steps(steps: Steps[Output], result: Future[Output]) -> None:
        try:
            next(steps).add_done_callback(lambda _: resumers.submit(advance_steps, steps, result))
        except StopIteration as stop:
            result.set_result(stop.value)
        except BaseException as error:
            result.set_exception(error)

    def start_item(item: Item, result: Future[Output]) -> None:
        if result.set_running_or_notify_cancel():
            advance_steps(function(item), result)

    def submit_item(item: Item) -> Future[Output]:
        unfinished.add(result := Future[Output]())
        result.add_done_callback(unfinished.discard)
        starters.submit(start_item, item, result)
        return result

    try:
        yield from map(Future.result, submit_ahead(submit_item, items, max_waiting_count))
    finally:
        wait([result for result in unfinished.copy() if not result.cancel()])
        starters.shutdown()
        resumers.shutdown()
