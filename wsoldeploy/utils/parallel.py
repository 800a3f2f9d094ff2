"""Thread-based parallelism."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from joblib import cpu_count

OrderedMap = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]

_THREAD_NAME_PREFIX = "wsoldeploy-worker"
_QUEUE_SIZE_PER_CORE = 4  # keeps the other cores busy behind one slow item


def map_in_order[Item, Output](
    function: Callable[[Item], Output], items: Iterable[Item], extra_thread_count: int = 0
) -> Iterator[Output]:
    """Like `map`, but with one thread per core and a bounded queue.

    If `items` raises, the outputs of the earlier items are yielded first. `extra_thread_count` adds threads for a
    `function` that blocks on a GPU.
    """
    if is_worker_thread():  # a nested call has no idle core
        yield from map(function, items)
        return
    executor = create_worker_pool(cpu_count() + extra_thread_count)  # respects CPU affinity and container quotas
    try:
        futures = submit_ahead(lambda item: executor.submit(function, item), items, extra_thread_count)
        yield from map(Future.result, futures)
    finally:
        executor.shutdown(cancel_futures=True)


def submit_ahead[Item, Output](
    submit: Callable[[Item], Future[Output]], items: Iterable[Item], extra_count: int
) -> Iterator[Future[Output]]:
    """Yield the future of each item, once it is done or a bounded number of later items have been submitted.

    An exception from `items` becomes a final failed future.
    """
    max_pending_count = cpu_count() * _QUEUE_SIZE_PER_CORE + extra_count
    pending: deque[Future[Output]] = deque()
    for future in _submit_all(submit, items):
        pending.append(future)
        while pending and (pending[0].done() or len(pending) > max_pending_count):
            yield pending.popleft()
    while pending:
        yield pending.popleft()


def create_worker_pool(thread_count: int) -> ThreadPoolExecutor:
    """Return an executor in whose threads `map_in_order` starts no further threads."""
    return ThreadPoolExecutor(thread_count, _THREAD_NAME_PREFIX)


def is_worker_thread() -> bool:
    return threading.current_thread().name.startswith(_THREAD_NAME_PREFIX)


def _submit_all[Item, Output](
    submit: Callable[[Item], Future[Output]], items: Iterable[Item]
) -> Iterator[Future[Output]]:
    try:
        yield from map(submit, items)
    except Exception as error:
        failed_future: Future[Output] = Future()
        failed_future.set_exception(error)
        yield failed_future


class WeightedSemaphore:
    """Admits threads while their total weight is within `capacity`. A weight above `capacity` runs exclusively."""

    def __init__(self, capacity: float) -> None:
        self._capacity, self._acquired_weight = capacity, 0.0
        self._queue_lock, self._condition = threading.Lock(), threading.Condition()

    @contextmanager
    def acquire(self, weight: float) -> Iterator[None]:
        weight = min(weight, self._capacity)
        with self._queue_lock, self._condition:  # one waiter at a time, so that small weights cannot starve a large one
            self._condition.wait_for(lambda: self._acquired_weight + weight <= self._capacity)
            self._acquired_weight += weight
        try:
            yield
        finally:
            with self._condition:
                self._acquired_weight -= weight
                self._condition.notify_all()
