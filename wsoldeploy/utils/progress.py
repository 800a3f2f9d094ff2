"""Progress reporting through a callback."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import NamedTuple


class Progress(NamedTuple):
    """The argument of an `on_progress` callback.

    Attributes:
        task: Description of the current task, such as "Epoch 2/5".
        completed: Number of completed steps. It is 0 in a task's first event, and may be fractional.
        total: Number of steps in the task.
        finished: True in a task's last event, whether or not the task succeeded.
    """

    task: str
    completed: float
    total: int
    finished: bool = False


ProgressCallback = Callable[[Progress], None]

_current_callback: ContextVar[ProgressCallback | None] = ContextVar("progress_callback", default=None)


@contextmanager
def report_progress_to(callback: ProgressCallback | None) -> Iterator[None]:
    """Send the events of each `track_progress` block inside this block to `callback`."""
    token = _current_callback.set(callback)
    try:
        yield
    finally:
        _current_callback.reset(token)


@contextmanager
def track_progress(task: str, total: int) -> Iterator[Callable[[float], None]]:
    """Report a task of `total` steps, and yield a thread-safe function that adds completed steps."""
    callback, lock, completed = _current_callback.get() or (lambda _: None), threading.Lock(), 0.0

    def add_steps(step_count: float) -> None:
        nonlocal completed
        with lock:
            completed += step_count
            callback(Progress(task, round(completed, 6), total))

    add_steps(0)
    try:
        yield add_steps
    except BaseException:
        with suppress(Exception):  # a callback that cancels by raising must not mask the original error
            callback(Progress(task, round(completed, 6), total, finished=True))
        raise
    callback(Progress(task, round(completed, 6), total, finished=True))
