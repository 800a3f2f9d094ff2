"""Helpers for the tests of `train`, `annotate`, `export` and `study`. This module does not import torch."""

import inspect
import io
import logging
from contextlib import redirect_stdout
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any, NamedTuple

from tests.support.files import save_image, write_lines
from tests.support.images import create_color_image
from wsoldeploy.data.samples import VerifiedSample


class RecordedCall(NamedTuple):
    result: Any
    stdout: str
    log_messages: list[str]
    progress_events: list[Any]


class ProgressRecorder:
    """An `on_progress` callback. It raises `KeyboardInterrupt` instead of starting epoch number `interrupt_at`."""

    def __init__(self, interrupt_at=None):
        self.events, self._interrupt_at = [], interrupt_at

    def __call__(self, event):
        if _is_epoch_start(event) and len(self.list_epochs()) + 1 == self._interrupt_at:
            raise KeyboardInterrupt
        self.events.append(event)

    def list_epochs(self):
        return [event.task for event in self.events if _is_epoch_start(event)]


def _is_epoch_start(event):
    return event.task.startswith("Epoch") and event.completed == 0 and not event.finished


def record_call(function, *arguments, **keyword_arguments):
    """Call a function of the API. Unlike `capfd` and `caplog`, this works in a fixture of any scope."""
    logger, handler, recorder = logging.getLogger("wsoldeploy"), BufferingHandler(10_000), ProgressRecorder()
    previous_level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with redirect_stdout(io.StringIO()) as stdout:
            result = function(*arguments, on_progress=recorder, **keyword_arguments)
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
    return RecordedCall(result, stdout.getvalue(), [record.getMessage() for record in handler.buffer], recorder.events)


def get_parameter_defaults(function):
    """Return the default of each parameter that is not a callback."""
    parameters = inspect.signature(function).parameters
    return {name: parameter.default for name, parameter in parameters.items() if not name.startswith("on_")}


def create_sample(index, label=None, group=None, *, sha256=None, size=(100, 50)):
    labels = None if label is None else (label,)
    return VerifiedSample(str(index), Path(str(index)), labels, group, size=size, sha256=sha256 or f"{index:04}")


def write_distinct_images(directory, names):
    """Write a different PNG file for each name, or an empty directory if the name ends with a slash."""
    for index, name in enumerate(names):
        if name.endswith("/"):
            Path(directory, name).mkdir(parents=True)
        else:
            save_image(create_color_image(size=(100 + index, 64)), Path(directory, f"{name}.png"))
    return Path(directory)


def write_method_recipe(path, method, *setting_lines):
    return write_lines(path, "format_version = 1", f'method = "{method}"', "[settings]", *setting_lines)
