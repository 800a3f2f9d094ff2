"""Exception types, and formatting of their messages.

A message writes each parameter's Python name in backticks. The CLI replaces these names with its options.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError

PARAMETER_PATTERN = re.compile(r"`([a-z_]+)`")

_ALLOCATION_FAILURE_PATTERN = re.compile("bad_alloc|bad allocation|Failed to allocate")  # OpenCV and ONNX Runtime


class UsageError(ValueError):
    """Base class of the errors that abort a call. The message states the cause and, if there is one, the fix."""

    @property
    def parameter(self) -> str | None:
        """The first parameter that the message names, or None."""
        match = PARAMETER_PATTERN.search(str(self))
        return match[1] if match else None


class InputError(UsageError):
    """An argument, dataset, annotation file, recipe or output directory is invalid."""


class ModelError(UsageError):
    """A model file or checkpoint is missing, corrupt or unsupported, or training produced no usable model."""


class RuntimeEnvironmentError(UsageError):
    """A dependency, the network, the disk, a GPU or a Ray cluster is unavailable."""


class ImageError(ValueError):
    """One image cannot be processed. A run over many images records the error and continues."""


class ImageLimitError(ImageError):
    """An image exceeds a limit that the caller set."""


@contextmanager
def convert_memory_errors() -> Iterator[None]:
    """Raise `ImageError` for a failed allocation, so that only the current image fails."""
    try:
        yield
    except Exception as error:
        if is_allocation_failure(error):
            raise ImageError("out of memory: downscale the image, or free memory and run again") from error
        raise


def is_allocation_failure(error: Exception) -> bool:
    return isinstance(error, MemoryError) or bool(_ALLOCATION_FAILURE_PATTERN.search(str(error)))


def format_exception(error: Exception, max_length: int = 300) -> str:
    """Return another library's error message as one line."""
    return " ".join(str(error).split())[:max_length] or type(error).__name__


def format_validation_error(error: ValidationError) -> str:
    """Return the location and message of the first validation failure."""
    failure = error.errors()[0]
    return f"{'.'.join(map(str, failure['loc'])) or 'JSON'}: {failure['msg']}"


def format_truncated_list(items: Sequence[str], max_count: int = 5) -> str:
    """Return the first `max_count` items in quotes, followed by the number of remaining items."""
    remainder = f" and {len(items) - max_count} more" if len(items) > max_count else ""
    return ", ".join(map(repr, items[:max_count])) + remainder
