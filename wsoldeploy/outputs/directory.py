"""An output directory: its lock, its marker, and writes that never destroy a user's data."""

import itertools
import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from posixpath import dirname

from wsoldeploy.outputs.markers import DEFAULT_PARENT_DIRECTORY, Marker
from wsoldeploy.outputs.ownership import (
    FileRecord,
    Ledger,
    OutputFile,
    delete_unless_modified,
    is_unmodified,
    mark_obsolete,
    open_ledger,
    write_unless_modified,
)
from wsoldeploy.utils.errors import InputError
from wsoldeploy.utils.files import compute_sha256, encode_text, get_file_signature, write_file
from wsoldeploy.utils.locks import lock_directory

logger = logging.getLogger(__name__)

_MISMATCH_LIST_FILE = ".wsoldeploy-mismatches.txt"
_MAX_LISTED_FILES = 20
_PAGE_TITLE_SUFFIX = " · wsoldeploy</title>".encode()


class OutputDirectory:
    def __init__(self, path: Path, marker: Marker, ledger: Ledger) -> None:
        self.path, self.ledger, self._owned_names = path, ledger, marker.list_owned_names()
        # Release 0.1.0 kept no ledger, so the ownership of its files must be inferred.
        self.has_no_records = not any(self._iterate_records())

    @classmethod
    @contextmanager
    def acquire(cls, path: Path, marker: Marker) -> Iterator[OutputDirectory]:
        """Lock `path` and write `marker`. Raise `InputError` if it holds other data under the marker's names."""
        _validate_directory(path, marker)  # before locking, so that a rejected directory gains no file
        with lock_directory(path, marker.list_owned_names()):
            _validate_directory(path, marker)
            previous = marker.read_file(path)
            # Before the marker is written, so that an interruption cannot attribute old state to the new settings.
            for cache_path in [
                match for pattern in marker.list_invalid_caches(previous) for match in path.glob(pattern)
            ]:
                shutil.rmtree(cache_path) if cache_path.is_dir() else cache_path.unlink()
            if previous != marker:
                write_file(path / marker.file_name, encode_text(marker.model_dump_json(indent=2) + "\n"))
            with open_ledger(path) as ledger:
                yield cls(path, marker, ledger)

    def write_file(self, file: OutputFile) -> bool:
        """Write `file`, unless the user created or edited it. Return whether it has the requested content."""
        if self.ledger.get_record(file.name) is None and self._is_generated_page(file.name):
            self._back_up_file(file.name)
            self.adopt_file(file.name)
        set_record = partial(self.ledger.set_record, file.name)
        record = write_unless_modified(self.path, file, self.ledger.get_record(file.name), set_record)
        set_record(record)
        return bool(record.file_signature)

    def write_files(self, root_name: str, files: Iterable[OutputFile]) -> None:
        """Write `files`, and delete the unmodified files below `root_name` that they supersede under another name.

        A file supersedes those in its directory that were computed from the same input.
        """
        outcomes = {(file.input_path, dirname(file.name)): (file.name, self.write_file(file)) for file in files}
        for name, record in self.ledger.iterate_records(root_name):
            new_name, is_written = outcomes.get((record.input_path, dirname(name)), (name, False))
            if record.input_path is not None and new_name != name:
                new_record = delete_unless_modified(self.path / name, record) if is_written else mark_obsolete(record)
                self.ledger.set_record(name, new_record)

    def adopt_file(self, name: str, input_path: str | None = None) -> None:
        """Record the current content of the file `name` as written by wsoldeploy."""
        path = self.path / name
        self.ledger.set_record(name, FileRecord(compute_sha256(path), get_file_signature(path), input_path))

    def has_content(self, file: OutputFile) -> bool:
        path = self.path / file.name
        return path.is_file() and path.read_bytes() == b"".join(file.iterate_chunks())

    def report_mismatches(
        self, has_result: Callable[[str], bool] = lambda input_path: True, *, include_unrecorded: bool = False
    ) -> list[str]:
        """Log and return warnings that name each file which may disagree with the current results.

        `include_unrecorded` adds the files that have no record, and are at or below one of the marker's names.
        """
        modified_names, stale_names = list(self._iterate_unrecorded_names()) if include_unrecorded else [], []
        for name, record in self._iterate_records():
            if not os.path.lexists(self.path / name):
                self.ledger.set_record(name, None)
            elif record.input_path is not None and not has_result(record.input_path):
                stale_names.append(name)
            elif record.sha256 is not None and not is_unmodified(self.path / name, record):
                modified_names.append(name)
        names_by_message = {
            "Kept these files, whose content this release of wsoldeploy did not write. They may disagree with the "
            "results; delete one to have it regenerated": sorted(modified_names),
            "Kept these files, whose input is missing or failed. They have no current result": stale_names,
        }
        warnings = [self._format_warning(message, names) for message, names in names_by_message.items() if names]
        list_path = self.path / _MISMATCH_LIST_FILE
        if any(len(names) > _MAX_LISTED_FILES for names in names_by_message.values()):
            lines = (line for message, names in names_by_message.items() if names for line in (f"{message}:", *names))
            write_file(list_path, encode_text("".join(f"{line}\n" for line in lines)))
        else:
            list_path.unlink(missing_ok=True)
        for warning in warnings:
            logger.warning("%s", warning)
        return warnings

    def _format_warning(self, message: str, names: list[str]) -> str:
        lines = [repr(str(self.path / name)) for name in names[:_MAX_LISTED_FILES]]
        if len(names) > len(lines):
            lines.append(f"and {len(names) - len(lines)} more, listed in {self.path / _MISMATCH_LIST_FILE}")
        return "\n  ".join([f"{message}:", *lines])

    def _iterate_records(self) -> Iterator[tuple[str, FileRecord]]:
        return itertools.chain.from_iterable(map(self.ledger.iterate_records, self._owned_names))

    def _iterate_unrecorded_names(self) -> Iterator[str]:
        for owned_name in self._owned_names:
            root = self.path / owned_name
            names: Iterable[str] = [owned_name] if root.is_file() else _iterate_visible_files(root, owned_name)
            yield from (name for name in names if self.ledger.get_record(name) is None)

    def _back_up_file(self, name: str) -> None:
        path = self.path / name
        backup_path = shutil.copy2(path, path.with_name(f".{path.name}.backup"))
        logger.info("Copied %s to %s, since it cannot be checked for edits.", path, backup_path)

    def _is_generated_page(self, name: str) -> bool:
        """Recognize an HTML page of release 0.1.0 that cannot be rendered again for a comparison."""
        path = self.path / name
        return (
            self.has_no_records
            and path.suffix == ".html"
            and path.is_file()
            and _PAGE_TITLE_SUFFIX in path.read_bytes()
        )


def find_default_directory(name: str, marker: Marker) -> Path:
    """Return the first of `wsoldeploy-results/<name>`, `<name>-2`, ... that `marker` may use."""
    paths = (DEFAULT_PARENT_DIRECTORY / (f"{name}-{suffix}" if suffix > 1 else name) for suffix in itertools.count(1))
    return next(path for path in paths if not _find_conflict(path, marker))


def _iterate_visible_files(directory: Path, prefix: str) -> Iterator[str]:
    for parent, _, file_names in os.walk(directory):
        parent_name = Path(prefix, os.path.relpath(parent, directory)).as_posix()
        yield from (f"{parent_name}/{name}" for name in file_names if not name.startswith("."))


def _validate_directory(path: Path, marker: Marker) -> None:
    if conflict := _find_conflict(path, marker):
        raise InputError(f"{path} {conflict}: choose another `output_directory`, or move it.")


def _find_conflict(path: Path, marker: Marker) -> str | None:
    if path.is_file():
        return "is a file, not a directory"
    previous = marker.read_file(path)
    if previous and marker.is_same_command(previous):
        settings = marker.find_conflicts(previous, path)
        return f"holds the results of a run that differs in {' and '.join(settings)}" if settings else None
    if (path / marker.file_name).exists():
        return f"holds a {marker.file_name} of another command, of a newer wsoldeploy or of another program"
    existing_name = next((name for name in sorted(marker.list_owned_names()) if (path / name).exists()), None)
    return f"already contains '{existing_name}', which this run would write" if existing_name else None
