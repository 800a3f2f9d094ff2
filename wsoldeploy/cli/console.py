"""Presenting the library's log records and progress events on stderr."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wsoldeploy.utils.progress import Progress

_message_formatter: ContextVar[Callable[[str], str]] = ContextVar("message_formatter", default=str)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + format_message(record.getMessage()), file=sys.stderr)  # a progress bar replaces `sys.stderr`


class ProgressBar:
    """An `on_progress` callback that shows one bar per task."""

    def __init__(self) -> None:
        self._display: Any = None

    def __call__(self, event: Progress) -> None:
        if self._display is None:
            from rich import progress  # slow to import
            from rich.console import Console

            columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
            self._display = progress.Progress(
                event.task, *columns, "left", console=Console(stderr=True), refresh_per_second=4, redirect_stdout=False
            )
            self._task_id = self._display.add_task(event.task, total=event.total)
            self._display.start()
        self._display.update(self._task_id, completed=event.completed)
        if event.finished:
            self._display.stop()
            self._display = None


def format_message(message: str) -> str:
    """Rewrite a message of the library in terms of the CLI's options."""
    return _message_formatter.get()(message)


@contextmanager
def connect_library(message_formatter: Callable[[str], str]) -> Iterator[None]:
    """Print the library's log records, and use `message_formatter` in `format_message`."""
    logger, handler = logging.getLogger("wsoldeploy"), _StderrHandler()
    previous_level, previous_propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False  # some dependencies add a handler to the root logger
    token = _message_formatter.set(message_formatter)
    try:
        yield
    finally:
        _message_formatter.reset(token)
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
        logger.propagate = previous_propagate
