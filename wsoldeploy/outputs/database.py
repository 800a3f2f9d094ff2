"""The SQLite files in an output directory."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from wsoldeploy.utils.errors import InputError, RuntimeEnvironmentError

# With exclusive locking, the write-ahead log needs no shared memory, which network file systems lack.
_PRAGMAS = ("PRAGMA locking_mode = EXCLUSIVE", "PRAGMA journal_mode = WAL", "PRAGMA synchronous = NORMAL")


class Database:
    """A connection in autocommit mode whose errors name the file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._convert_errors():
            self._connection = sqlite3.connect(path, autocommit=True)

    def execute(self, statement: str, parameters: Sequence[object] = ()) -> list[Any]:
        with self._convert_errors():
            return self._connection.execute(statement, parameters).fetchall()

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def _convert_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise RuntimeEnvironmentError(
                f"Cannot write {self._path} ({error}). If the disk is full, free disk space and run again."
            ) from error
        except sqlite3.DatabaseError as error:
            raise InputError(f"{self._path} is corrupt: delete it and run again.") from error


@contextmanager
def open_database(path: Path, *table_definitions: str) -> Iterator[Database]:
    with closing(Database(path)) as database:
        for statement in (*_PRAGMAS, *(f"CREATE TABLE IF NOT EXISTS {table}" for table in table_definitions)):
            database.execute(statement)
        yield database
