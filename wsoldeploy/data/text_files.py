"""Reading text files and delimited rows."""

import csv
import logging
import re
from collections.abc import Container, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple, TextIO

from wsoldeploy.data.files import has_image_suffix
from wsoldeploy.utils.errors import InputError, format_exception

logger = logging.getLogger(__name__)

DELIMITERS = ",;\t|"
NUMBER_PATTERN = re.compile(r"-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")

_MAX_FILE_BYTES = 10**9  # twice the size of COCO's largest file


class Row(NamedTuple):
    line_number: int
    cells: list[str]


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than {_MAX_FILE_BYTES // 10**9} GB, the limit for tables and annotations.")
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8.") from error


def read_text(path: Path) -> str:
    with open_text(path) as file:
        return file.read()


def read_yaml(path: Path) -> object:
    """Every scalar is a string."""
    import yaml  # slow to import, and rarely needed

    try:
        return yaml.load(read_text(path), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML ({format_exception(error)}).") from error


def read_lines(path: Path) -> list[str]:
    """Return the non-blank lines, stripped."""
    return [line.strip() for line in read_text(path).split("\n") if line.strip()]


def iterate_rows(path: Path, delimiter: str = ",") -> Iterator[Row]:
    """Yield the non-blank rows, with each cell stripped and trailing empty cells removed."""
    with open_text(path) as file:
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
        try:
            for raw_cells in reader:
                cells = list(map(str.strip, raw_cells))
                while cells and not cells[-1]:
                    cells.pop()
                if cells:
                    yield Row(reader.line_num, cells)
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}, cannot be parsed ({error}).") from error


def read_rows(path: Path, delimiter: str = ",") -> list[Row]:
    return list(iterate_rows(path, delimiter))


def read_headerless_rows(path: Path, column_counts: Container[int]) -> list[Row]:
    """Read rows that start with an image ID, without any title, header and Total rows around them.

    The delimiter is the first one that gives the first image's row one of `column_counts`, or else a comma.
    """
    # If the IDs have no suffix, nothing distinguishes them from a title.
    has_suffixes = any(has_image_suffix(cell.strip(' "')) for cell in re.split(f"[{DELIMITERS}\n]", read_text(path)))
    for delimiter in DELIMITERS:
        rows = read_rows(path, delimiter)
        indices = [index for index, row in enumerate(rows) if not has_suffixes or has_image_suffix(row.cells[0])]
        if indices and len(rows[indices[0]].cells) in column_counts:
            for line_number, cells in rows[: indices[0]] + rows[indices[-1] + 1 :]:
                _log_skipped_row(path, line_number, cells[0])
            return rows[indices[0] : indices[-1] + 1]
    return read_rows(path)


def normalize_image_id(path: str) -> str:
    """Convert backslashes, and remove a leading `./`."""
    return path.replace("\\", "/").removeprefix("./")


@cache  # a file may be read once per split
def _log_skipped_row(path: Path, line_number: int, first_cell: str) -> None:
    logger.warning("Skipped %s, line %d: %r is not the name of an image file.", path, line_number, first_cell)
