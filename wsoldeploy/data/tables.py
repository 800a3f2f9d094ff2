"""Tables with a header row."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path

from wsoldeploy.data.files import has_image_suffix
from wsoldeploy.data.text_files import DELIMITERS, Row, iterate_rows, open_text
from wsoldeploy.utils.errors import InputError

ColumnHeaders = Mapping[str, Sequence[str]]  # the accepted headers of each column, in order of preference
TableRow = tuple[int, dict[str, str]]  # the line number, and the cells by column name
HeaderTest = Callable[[list[str], list[str]], bool]  # takes a row and the row after it

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
JSON_LINES_SUFFIX = ".jsonl"
PATH_HEADERS = (
    *("path", "filepath", "image_path", "filename", "file", "image", "image_id", "name", "image_name", "image_file"),
    *("image_index", "img", "img_path", "img_name", "img_id", "fname", "id", "id_code", "isic_id"),
)
LABEL_HEADERS = ("label", "class", "class_name", "category", "labels")

_MAX_ROWS_BEFORE_HEADER = 20
_TOTAL_PATTERN = re.compile(r"(grand )?(totals?|sum|count)\b[^/.]*", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    """The rows stay in the file, so that a table of any length needs constant memory."""

    path: Path
    delimiter: str
    header: Row
    first_cells: list[str]  # of the row after the header

    def find_column(self, accepted_headers: Sequence[str]) -> int | None:
        """Return the index of the first of `accepted_headers` that exists."""
        index = find_header(self.header.cells, accepted_headers)
        if index is not None and find_header(self.header.cells[index + 1 :], [self.header.cells[index]]) is not None:
            raise InputError(f"{self.path} has two columns named '{self.header.cells[index]}'.")
        return index

    def iterate_body(self) -> Iterator[Row]:
        """Yield the rows after the header, padded to its length. A final Total row is omitted."""
        header_line_number, header = self.header
        previous_row = None
        for row in _iterate_file(self.path, self.delimiter):
            if row.line_number <= header_line_number or row.cells == header:  # concatenated tables repeat it
                continue
            if previous_row:
                yield self._pad_row(previous_row)
            previous_row = row
        if previous_row is None:
            raise InputError(f"{self.path} has a header but no rows.")
        if any(map(has_image_suffix, cells := previous_row.cells)) or not _TOTAL_PATTERN.fullmatch(
            next(filter(None, cells))
        ):
            yield self._pad_row(previous_row)

    def get_cell(self, row: Row, index: int, *, is_required: bool = False) -> str:
        cell = row.cells[index]
        if "\n" in cell:
            raise InputError(
                f"{self.path} has a cell that spans several lines, up to line {row.line_number}: close its quote."
            )
        if is_required and not cell:
            raise InputError(f"{self.format_location(row)} has no '{self.header.cells[index]}'.")
        return cell

    def format_location(self, row: Row) -> str:
        return f"{self.path}, line {row.line_number},"

    def _pad_row(self, row: Row) -> Row:
        if missing_count := len(self.header.cells) - len(row.cells):
            if missing_count < 0:
                raise InputError(
                    f"{self.format_location(row)} has more cells than the header: quote text with delimiters."
                )
            row.cells.extend([""] * missing_count)
        return row


def open_table(path: Path, header_tests: Sequence[HeaderTest]) -> Table | None:
    """The header is the first row that passes the first test that any row passes, with any delimiter."""
    first_rows: dict[str, list[Row]] = {}
    for is_header in header_tests:
        for delimiter in DELIMITERS:
            if delimiter not in first_rows:
                first_rows[delimiter] = list(islice(_iterate_file(path, delimiter), _MAX_ROWS_BEFORE_HEADER + 2))
            for row, next_row in pairwise([*first_rows[delimiter], Row(0, [])]):
                if is_header(row.cells, next_row.cells):
                    return Table(path, delimiter, row, next_row.cells)
    return None


def read_table(path: Path, required: ColumnHeaders, optional: ColumnHeaders | None = None) -> list[TableRow]:
    """Return the rows after the header, which is the first row that has all `required` columns."""
    table = open_table(path, [lambda cells, _: None not in (find_header(cells, names) for names in required.values())])
    if table is None:
        expected_headers = " and ".join(f"'{headers[0]}'" for headers in required.values())
        raise InputError(f"{path} needs a header row with the columns {expected_headers}.")
    columns = {**required, **(optional or {})}
    indices = {name: index for name, headers in columns.items() if (index := table.find_column(headers)) is not None}
    return [
        (
            row.line_number,
            {name: table.get_cell(row, index, is_required=name in required) for name, index in indices.items()},
        )
        for row in table.iterate_body()
    ]


def find_header(cells: Sequence[str], accepted_headers: Sequence[str]) -> int | None:
    """Return the index of the first of `accepted_headers` in `cells`, ignoring case and punctuation."""
    normalized_cells = list(map(normalize_header, cells))
    matches = (header for header in map(normalize_header, accepted_headers) if header in normalized_cells)
    return next(map(normalized_cells.index, matches), None)


def normalize_header(header: str) -> str:
    return re.sub(r"[\W_]", "", header).casefold()


def _iterate_file(path: Path, delimiter: str) -> Iterator[Row]:
    return _iterate_json_lines(path) if path.suffix.lower() == JSON_LINES_SUFFIX else iterate_rows(path, delimiter)


def _iterate_json_lines(path: Path) -> Iterator[Row]:
    """Yield the keys of the first object as a header, and then the values of each object."""
    keys: list[str] = []
    with open_text(path) as file:
        for line_number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                cells = {key: _format_json_value(value) for key, value in json.loads(line).items()}
            except (ValueError, AttributeError) as error:
                raise InputError(f"{path}, line {line_number}, is not a JSON object.") from error
            if not keys:
                keys = list(cells)
                yield Row(0, keys)
            if any(row_cells := [cells.get(key, "") for key in keys]):
                yield Row(line_number, row_cells)


def _format_json_value(value: object) -> str:
    """An object holds annotations such as boxes, and never a label."""
    return "" if value is None or isinstance(value, dict) else str(value).strip()
