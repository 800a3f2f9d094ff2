"""The resume database of `localize`."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from wsoldeploy.outputs.database import Database, open_database
from wsoldeploy.vision.decoding.file_types import has_video_suffix

JOURNAL_FILE = ".journal.sqlite"

# Release 0.1.0 uses only the first table.
_TABLE_DEFINITIONS = (
    "images (path BLOB PRIMARY KEY, entry TEXT)",
    "frames (path BLOB, frame INTEGER, entry TEXT, UNIQUE (path, frame))",
    "details (path BLOB, frame INTEGER, kind TEXT, signature TEXT, value BLOB, UNIQUE (path, frame, kind))",
)
_NO_FRAME = -1
_PAGE_SIZE = 1000


class JournalEntry(NamedTuple):
    """The outcome for one input or frame. It is stored as a JSON array, so the field order is part of format 1."""

    file_signature: str  # of the input when it was read; empty if it failed
    line: str  # of results.jsonl; empty for a video, whose frames have the lines
    files: dict[str, list[str]]  # by writer name, relative to the output directory
    thumbnail: str | None

    @property
    def succeeded(self) -> bool:
        return bool(self.file_signature)


class Journal:
    """Maps each input path, and each frame of a video, to its entry, on disk. Each update is atomic."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def get_entry(self, path: str, frame: int | None = None) -> JournalEntry | None:
        if frame is None:
            entries = self._select_entries("images WHERE path = ?", os.fsencode(path))
        else:
            entries = self._select_entries("frames WHERE path = ? AND frame = ?", os.fsencode(path), frame)
        return entries[0] if entries else None

    def list_latest_entries(self) -> list[JournalEntry]:
        """Return the latest entry of an input, and that of a frame."""
        clauses = (f"{table} ORDER BY rowid DESC LIMIT 1" for table in ("images", "frames"))
        return [entry for clause in clauses for entry in self._select_entries(clause)]

    def set_entry(self, path: str, entry: JournalEntry, frame: int | None = None) -> None:
        if frame is None:
            self._database.execute("REPLACE INTO images VALUES (?, ?)", [os.fsencode(path), json.dumps(entry)])
        else:
            row = [os.fsencode(path), frame, json.dumps(entry)]
            self._database.execute("REPLACE INTO frames VALUES (?, ?, ?)", row)

    def iterate_entries(self, paths: Iterable[str]) -> Iterator[JournalEntry]:
        """Yield the entries that have a line, in the order of `results.jsonl`."""
        for path in paths:
            if has_video_suffix(path):
                yield from (entry for _, entry in self.iterate_frames(path))
            if (entry := self.get_entry(path)) and entry.line:
                yield entry

    def iterate_frames(self, path: str) -> Iterator[tuple[int, JournalEntry]]:
        query = f"SELECT frame, entry FROM frames WHERE path = ? AND frame > ? ORDER BY frame LIMIT {_PAGE_SIZE}"
        last_frame = _NO_FRAME
        while rows := self._database.execute(query, [os.fsencode(path), last_frame]):
            yield from ((frame, JournalEntry(*json.loads(text))) for frame, text in rows)
            last_frame = rows[-1][0]

    def delete_other_frames(self, path: str, file_signature: str) -> None:
        """Delete the frames that failed, or are from another version of the video."""
        statement = "DELETE FROM frames WHERE path = ? AND json_extract(entry, '$[0]') != ?"
        self._database.execute(statement, [os.fsencode(path), file_signature])

    def get_detail(self, path: str, frame: int | None, kind: str) -> bytes | None:
        """Return a value that was derived from the same version of the input as its entry."""
        query = "SELECT value FROM details WHERE path = ? AND frame = ? AND kind = ? AND signature = ?"
        rows = self._database.execute(query, self._create_detail_key(path, frame, kind))
        return bytes(rows[0][0]) if rows else None

    def set_detail(self, path: str, frame: int | None, kind: str, value: bytes) -> None:
        row = [*self._create_detail_key(path, frame, kind), value]
        self._database.execute("REPLACE INTO details VALUES (?, ?, ?, ?, ?)", row)

    def list_paths(self) -> list[str]:
        return [os.fsdecode(path) for (path,) in self._database.execute("SELECT path FROM images")]

    def has_ledger_flag(self) -> bool:
        """Return whether a ledger ever accompanied this journal. Release 0.1.0 wrote none, and ignores the flag."""
        return bool(self._database.execute("PRAGMA user_version")[0][0])

    def set_ledger_flag(self) -> None:
        self._database.execute("PRAGMA user_version = 1")

    def __len__(self) -> int:
        return int(self._database.execute("SELECT count(*) FROM images")[0][0])

    def _select_entries(self, clause: str, *parameters: object) -> list[JournalEntry]:
        rows = self._database.execute(f"SELECT entry FROM {clause}", parameters)
        return [JournalEntry(*json.loads(text)) for (text,) in rows]

    def _create_detail_key(self, path: str, frame: int | None, kind: str) -> list[object]:
        entry = self.get_entry(path, frame)
        return [os.fsencode(path), _NO_FRAME if frame is None else frame, kind, entry and entry.file_signature]


@contextmanager
def open_journal(directory: Path) -> Iterator[Journal]:
    with open_database(directory / JOURNAL_FILE, *_TABLE_DEFINITIONS) as database:
        yield Journal(database)
