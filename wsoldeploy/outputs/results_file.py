"""`results.jsonl`, which grows during a run and is rewritten in input order at its end."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from wsoldeploy.outputs.directory import OutputDirectory
from wsoldeploy.outputs.journal import Journal, JournalEntry
from wsoldeploy.outputs.markers import RESULTS_FILE
from wsoldeploy.outputs.ownership import FileRecord, OutputFile, is_unmodified
from wsoldeploy.vision.results import ResultRecord


def read_results_file(path: Path) -> Iterator[ResultRecord]:
    """Yield the records, or raise `ValueError` at an invalid line."""
    with path.open(encoding="utf-8-sig") as file:
        yield from (ResultRecord.from_json(line) for line in file if line.strip())


class ResultsFile:
    """`has_all_lines` states that no line was deleted from a file that has no record, which may then be adopted."""

    def __init__(self, directory: OutputDirectory, journal: Journal, *, has_all_lines: bool) -> None:
        self._directory, self._journal, self._path = directory, journal, directory.path / RESULTS_FILE
        self._has_all_lines = has_all_lines

    def write_entries(self, entries: Iterable[JournalEntry]) -> bool:
        """Replace the content, unless the user edited the file. Return whether it has the requested content."""
        self._adopt_appended_lines()
        return self._directory.write_file(OutputFile(RESULTS_FILE, map(_encode_entry, entries)))

    @contextmanager
    def open_for_append(self, initial_entries: Iterable[JournalEntry]) -> Iterator[Callable[[JournalEntry], None]]:
        """Write `initial_entries`, and yield a function that appends an entry which is already in the journal."""
        self._adopt_appended_lines()
        # An edited file may equal `initial_entries`, for example if the user deleted the lines of failed images.
        is_edited = self._path.exists() and not is_unmodified(self._path, self._get_record())
        if is_edited or not self.write_entries(initial_entries):
            yield lambda entry: None
            return
        with self._path.open("ab") as file:

            def append_entry(entry: JournalEntry) -> None:
                file.write(_encode_entry(entry))
                file.flush()

            yield append_entry

    def _get_record(self) -> FileRecord | None:
        return self._directory.ledger.get_record(RESULTS_FILE)

    def _adopt_appended_lines(self) -> None:
        """Adopt the file if it consists of its recorded content, if any, and then lines from the journal."""
        record = self._get_record()
        is_verifiable = bool(record.file_signature) if record else self._has_all_lines
        if not is_verifiable or not self._path.is_file() or is_unmodified(self._path, record):
            return
        with self._path.open("rb") as file:
            if record:
                recorded_size = int(record.file_signature.split()[0])
                if hashlib.sha256(file.read(recorded_size)).hexdigest() != record.sha256:
                    return
            if not all(self._is_generated_line(line, is_legacy=record is None) for line in file):
                return
        self._directory.adopt_file(RESULTS_FILE)

    def _is_generated_line(self, line: bytes, *, is_legacy: bool) -> bool:
        try:
            record = ResultRecord.from_json(line)
        except ValueError:  # a full disk may truncate the last line
            return any(_encode_entry(entry).startswith(line) for entry in self._journal.list_latest_entries())
        entry = self._journal.get_entry(str(record.path), record.frame if isinstance(record.frame, int) else None)
        # The journal has no entry for an unreadable directory.
        return entry.line.encode() == line.rstrip(b"\r\n") if entry else is_legacy and _is_directory_error(record)


def _encode_entry(entry: JournalEntry) -> bytes:
    return f"{entry.line}\n".encode()


def _is_directory_error(record: ResultRecord) -> bool:
    return "not readable" in str(record.error)
