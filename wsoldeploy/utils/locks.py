"""Exclusive directory locks. The operating system releases a lock when its process dies."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from filelock import FileLock, Timeout

from wsoldeploy.utils.errors import InputError
from wsoldeploy.utils.files import TEMPORARY_FILE_PATTERN

logger = logging.getLogger(__name__)

_LOCK_FILE = ".wsoldeploy.lock"
_DIRTY_FLAG_FILE = ".wsoldeploy.busy"  # outlives a process that was killed


@contextmanager
def lock_directory(directory: Path, subdirectories: Iterable[str] = (), *, blocking: bool = False) -> Iterator[None]:
    """Lock `directory`. If the previous owner was killed, delete its temporary files, also in `subdirectories`."""
    directory.mkdir(parents=True, exist_ok=True)
    lock, dirty_flag = FileLock(directory / _LOCK_FILE), directory / _DIRTY_FLAG_FILE
    try:
        lock.acquire(blocking=False)
    except Timeout as error:
        if not blocking:
            raise InputError(
                f"Another run is writing to {directory}: wait for it, or choose another `output_directory`."
            ) from error
        logger.info("Waiting for another run that uses %s", directory)
        lock.acquire()
    try:
        if dirty_flag.exists():
            nested_files = ((directory / name).rglob(TEMPORARY_FILE_PATTERN) for name in subdirectories)
            for path in chain(directory.glob(TEMPORARY_FILE_PATTERN), *nested_files):
                path.unlink(missing_ok=True)
        dirty_flag.touch()
        yield
    finally:
        dirty_flag.unlink(missing_ok=True)
        lock.release()
