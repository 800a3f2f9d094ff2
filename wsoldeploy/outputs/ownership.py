"""File ownership: an output file is replaced or deleted only if it still has the content that wsoldeploy wrote."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

from wsoldeploy.outputs.database import Database, open_database
from wsoldeploy.utils.files import compute_sha256, create_temporary_path, get_file_signature

LEDGER_FILE = ".wsoldeploy.sqlite"

_OBSOLETE = "obsolete"  # the checksum of a file that should not exist; it matches no content
_PAGE_SIZE = 1000


class OutputFile(NamedTuple):
    name: str  # relative to the output directory, with forward slashes
    content: bytes | Iterable[bytes]  # chunks keep a large table out of memory
    input_path: str | None = None  # the one input from which it was computed, if any
    link_target: Path | None = None  # a file with `content`, to link to if the file system allows it

    def iterate_chunks(self) -> Iterable[bytes]:
        return [self.content] if isinstance(self.content, bytes) else self.content


class FileRecord(NamedTuple):
    sha256: str | None  # of the content that the file should have; None if it is unknown
    file_signature: str  # when the file last had that content; empty if it never did
    input_path: str | None


def is_unmodified(path: Path, record: FileRecord | None) -> bool:
    if record is None:
        return False
    content_hash, _, target_hash = (record.sha256 or "").partition(" ")
    if target_hash and path.is_symlink():
        return target_hash == _hash_link_target(path)
    return path.is_file() and (
        get_file_signature(path) == record.file_signature or compute_sha256(path) == content_hash
    )


def write_unless_modified(
    directory: Path,
    file: OutputFile,
    previous: FileRecord | None,
    before_replace: Callable[[FileRecord], object] = lambda record: None,
) -> FileRecord:
    """Write `file` atomically, unless its path has content other than `previous`. Return its new record.

    `before_replace` receives a record that matches both the old and the new file, so a kill cannot disown either.
    """
    path = directory / file.name
    with create_temporary_path(path) as temporary_path:
        record = FileRecord(_create_file(temporary_path, file), "", file.input_path)
        if not is_unmodified(path, record):
            if os.path.lexists(path) and not is_unmodified(path, previous):
                return record
            before_replace(record._replace(file_signature=get_file_signature(path)))
            temporary_path.replace(path)
    return record._replace(file_signature=get_file_signature(path))


def delete_unless_modified(path: Path, record: FileRecord) -> FileRecord | None:
    """Delete a file that a newer result supersedes. Return None, or its new record if it is kept."""
    if is_unmodified(path, record):
        path.unlink()
    return mark_obsolete(record) if os.path.lexists(path) else None


def mark_obsolete(record: FileRecord) -> FileRecord:
    """Return the record of a superseded file that is kept. Each later run reports the file."""
    return FileRecord(_OBSOLETE, "", record.input_path)


class Ledger:
    """Maps the name of each output file to its record, on disk."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def get_record(self, name: str) -> FileRecord | None:
        rows = self._database.execute("SELECT * FROM files WHERE name = ?", [os.fsencode(name)])
        return _parse_row(*rows[0])[1] if rows else None

    def set_record(self, name: str, record: FileRecord | None) -> None:
        """None removes the record."""
        if record is None:
            self._database.execute("DELETE FROM files WHERE name = ?", [os.fsencode(name)])
            return
        input_path = None if record.input_path is None else os.fsencode(record.input_path)
        row = [os.fsencode(name), record.sha256, record.file_signature, input_path]
        self._database.execute("REPLACE INTO files VALUES (?, ?, ?, ?)", row)

    def get_input_records(self, root_name: str, input_path: str) -> dict[str, FileRecord]:
        """Return the records of the files `<root_name>/<input_path>.*` that were computed from `input_path`."""
        stem = os.fsencode(f"{root_name}/{input_path}")
        query = "SELECT * FROM files WHERE name > ? AND name < ? AND input = ?"  # "/" follows "." in ASCII
        rows = self._database.execute(query, [stem + b".", stem + b"/", os.fsencode(input_path)])
        return dict(_parse_row(*row) for row in rows)

    def iterate_records(self, root_name: str) -> Iterator[tuple[str, FileRecord]]:
        """Yield the records of `root_name` and the files below it, in name order. The caller may modify them."""
        if record := self.get_record(root_name):
            yield root_name, record
        start, end = os.fsencode(f"{root_name}/"), os.fsencode(f"{root_name}0")  # "0" follows "/" in ASCII
        query = f"SELECT * FROM files WHERE name > ? AND name < ? ORDER BY name LIMIT {_PAGE_SIZE}"
        while rows := self._database.execute(query, [start, end]):
            yield from (_parse_row(*row) for row in rows)
            start = rows[-1][0]


@contextmanager
def open_ledger(directory: Path) -> Iterator[Ledger]:
    definition = "files (name BLOB PRIMARY KEY, sha256 TEXT, signature TEXT, input BLOB) WITHOUT ROWID"
    with open_database(directory / LEDGER_FILE, definition) as database:
        yield Ledger(database)


def _create_file(path: Path, file: OutputFile) -> str:
    """Return its checksum. That of a link has the content's too, since copying a directory may replace it with that."""
    if file.link_target:
        with suppress(OSError):  # Windows needs a privilege, and FAT has no links
            path.symlink_to(file.link_target)  # a hard link would change the input's ctime, and so its signature
    content_hash, is_link = hashlib.sha256(), path.is_symlink()
    with nullcontext() if is_link else path.open("wb") as output:
        for chunk in file.iterate_chunks():
            content_hash.update(chunk)
            if output:
                output.write(chunk)
    return content_hash.hexdigest() + (f" {_hash_link_target(path)}" if is_link else "")


def _hash_link_target(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path.readlink())).hexdigest()


def _parse_row(name: bytes, sha256: str | None, signature: str, input_path: bytes | None) -> tuple[str, FileRecord]:
    return os.fsdecode(name), FileRecord(sha256, signature, None if input_path is None else os.fsdecode(input_path))
