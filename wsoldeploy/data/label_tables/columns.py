"""Identification of the columns of a label table, by their headers or else by their values."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import batched
from pathlib import Path

from wsoldeploy.data.files import has_image_suffix
from wsoldeploy.data.label_tables.labels import MISSING_VALUES, clean_label
from wsoldeploy.data.splits import normalize_split_name
from wsoldeploy.data.tables import LABEL_HEADERS, PATH_HEADERS, Table, find_header, normalize_header, open_table
from wsoldeploy.utils.errors import InputError, format_truncated_list

_TRUE_VALUES = frozenset(["1", "true", "yes"])
_FALSE_VALUES = frozenset(["0", "false", "no"])
_MINUS_ONE = "-1"
_MISSING_VALUES = frozenset(map(str.casefold, MISSING_VALUES))
_FLAG_VALUES = _TRUE_VALUES | _FALSE_VALUES | {_MINUS_ONE} | _MISSING_VALUES

_PLURAL_LABEL_HEADERS = ("labels", "classes", "categories", "tags", "finding_labels", "findings", "attribute_ids")
# Each of these may also be the name of a class in one-hot columns.
_OTHER_LABEL_HEADERS = (
    *_PLURAL_LABEL_HEADERS,
    *("label_name", "class_label", "category_name", "class_id", "category_id", "label_id", "target", "diagnosis"),
    *("dx", "finding", "finding_label", "species", "breed", "defect", "defect_type", "grade", "level", "choice"),
)
_SLIDE_HEADERS = ("slide", "slide_id", "wsi")
_GROUP_HEADERS = ("patient", "patient_id", "case", "case_id", *_SLIDE_HEADERS, "subject_id", "subject", "lesion_id")
_SPLIT_HEADERS = ("split", "subset", "set", "partition")
# The split of a row whose flag is true, and of one whose flag is false.
_SPLIT_FLAGS = {
    **dict.fromkeys(("is_valid", "is_val", "is_validation"), ("val", "train")),
    **dict.fromkeys(("is_test",), ("test", "train")),
    **dict.fromkeys(("is_train", "is_training", "is_training_image"), ("train", "test")),
}
_ROBOFLOW_TABLE_NAME = "_classes.csv"
_PRESENCE_HEADERS = ("confidence", "present")
_METADATA_HEADERS = (
    *("", "unnamed0", "index", "mask", "mask_path", "fold", "kfold", "width", "height", "x", "y", "url", "date"),
    *(
        "sex",
        "gender",
        "age",
        "note",
        "notes",
        "remarks",
        "comment",
        "comments",
        "text",
        "caption",
        "prompt",
        "description",
    ),
)
_BATCH_SIZE, _MAX_CLASS_COUNT = 1000, 30_000


@dataclass
class Columns:
    """The indices of a table's columns."""

    table: Table
    path: int
    label: int | None = None
    flags: list[int] = field(default_factory=list)  # one-hot columns, whose headers are the classes
    presence: int | None = None  # in a table with a row per label, 0 means that the class is absent
    split: int | None = None
    splits_by_flag: tuple[str, str] | None = None
    group: int | None = None
    uses_class_directories: bool = False  # the table has only splits or groups

    @property
    def has_labels(self) -> bool:
        return self.label is not None or bool(self.flags) or self.uses_class_directories

    @property
    def is_plural(self) -> bool:
        """Whether an image may have any number of labels."""
        return bool(self.flags) or self.presence is not None or self._has_label_header(_PLURAL_LABEL_HEADERS)

    @property
    def has_slides(self) -> bool:
        return find_header(self.table.header.cells, _SLIDE_HEADERS) is not None

    @property
    def has_declared_labels(self) -> bool:
        """False if the labels are merely in the only remaining column."""
        return len(self.flags) > 1 or self._has_label_header((*LABEL_HEADERS, *_OTHER_LABEL_HEADERS))

    def describe_columns(self) -> str:
        header = self.table.header.cells
        indices = {"images": self.path, "labels": self.label, "splits": self.split, "groups": self.group}
        descriptions = [f"{role} from {header[index]!r}" for role, index in indices.items() if index is not None]
        if self.uses_class_directories:
            descriptions.insert(1, "labels from their directories")
        if self.flags:
            descriptions.insert(1, f"one-hot labels from {format_truncated_list([header[i] for i in self.flags])}")
        used_indices = {*indices.values(), *self.flags, self.presence}
        unused_headers = [text for index, text in enumerate(header) if text and index not in used_indices]
        unused = f" Unused columns: {format_truncated_list(unused_headers, 10)}." if unused_headers else ""
        return f"{', '.join(descriptions)}.{unused}"

    def _has_label_header(self, headers: Sequence[str]) -> bool:
        return self.label is not None and find_header([self.table.header.cells[self.label]], headers) is not None


def find_columns(path: Path, group_header: str | None, previous: Columns | None = None) -> Columns:
    """`previous` is another table of the same dataset, whose label column this one may share."""
    table = open_table(path, _HEADER_TESTS)
    if table is None:
        raise InputError(f"{path} needs a header row with the columns 'path' and 'label'.")
    columns = Columns(table, _find_path_column(table))
    if path.name == _ROBOFLOW_TABLE_NAME:  # its classes may have any name, such as `label`
        columns.flags = [index for index in range(len(table.header.cells)) if index != columns.path]
        values_by_index, _ = _collect_values(table, columns.flags)
        _validate_flags(table, {index: set(map(_normalize_flag, values)) for index, values in values_by_index.items()})
        return columns
    columns.group = table.find_column([group_header] if group_header else _GROUP_HEADERS)
    columns.split, columns.label = table.find_column(_SPLIT_HEADERS), table.find_column(LABEL_HEADERS)
    if columns.label is None and previous and previous.label is not None:
        columns.label = table.find_column([previous.table.header.cells[previous.label]])
    if columns.split is None and (index := table.find_column(list(_SPLIT_FLAGS))) is not None:
        splits_by_header = {normalize_header(header): splits for header, splits in _SPLIT_FLAGS.items()}
        columns.split, columns.splits_by_flag = index, splits_by_header[normalize_header(table.header.cells[index])]
    if columns.label is None or columns.split is None:
        _infer_columns(columns)
    return columns


def is_true_flag(cell: str) -> bool:
    return _normalize_flag(cell) in _TRUE_VALUES


@lru_cache(256)
def _normalize_flag(cell: str) -> str:
    """Some locales write 1.0 as 1,0."""
    return clean_label(cell.replace(",", ".")).casefold()


def _has_header(cells: list[str], headers: Sequence[str]) -> bool:
    return find_header(cells, headers) is not None and not _is_image_row(cells)


_HEADER_TESTS = (
    lambda cells, _: _has_header(cells, PATH_HEADERS) and _has_header(cells, (*LABEL_HEADERS, *_OTHER_LABEL_HEADERS)),
    lambda cells, _: len(cells) > 1 and _has_header(cells, LABEL_HEADERS),
    lambda cells, next_cells: (
        1 < len(cells) >= len(next_cells) and _is_image_row(next_cells) and not _is_image_row(cells)
    ),
    lambda cells, _: len(cells) > 1 and _has_header(cells, PATH_HEADERS),
    lambda cells, _: _has_header(cells, PATH_HEADERS),
)


def _is_image_row(cells: list[str]) -> bool:
    return any(map(has_image_suffix, cells))


def _find_path_column(table: Table) -> int:
    """Prefer a column of file names to one of IDs. Without a known header or a file name, use the first column."""
    header = table.header.cells
    file_headers = [
        text
        for text, cell in zip(header, table.first_cells, strict=False)
        if has_image_suffix(cell) and "://" not in cell and "mask" not in text.casefold()
    ]
    known_file_headers = [text for text in PATH_HEADERS if find_header(file_headers, [text]) is not None]
    indices = (table.find_column(headers) for headers in (known_file_headers, file_headers, PATH_HEADERS))
    return next((index for index in indices if index is not None), 0)


def _infer_columns(columns: Columns) -> None:
    table = columns.table
    header = table.header.cells
    known_indices = (columns.path, columns.label, columns.split, columns.group)
    values_by_index, row_count = _collect_values(table, [i for i in range(len(header)) if i not in known_indices])
    if columns.split is None:
        columns.split = next((index for index, values in values_by_index.items() if _are_split_names(values)), None)
    values_by_index = {
        index: set(map(_normalize_flag, values)) for index, values in values_by_index.items() if index != columns.split
    }
    flags = [index for index, values in values_by_index.items() if values <= _FLAG_VALUES]
    named_index = table.find_column(_OTHER_LABEL_HEADERS)
    candidates = [
        index
        for index, values in values_by_index.items()
        if values - _MISSING_VALUES or (index in flags and len(flags) > 1)
        if find_header([header[index]], (*_METADATA_HEADERS, *(set(PATH_HEADERS) - {"name"}), *_GROUP_HEADERS)) is None
    ]
    flags = [index for index in flags if index in candidates]
    is_named_flag = named_index in flags and len(flags) > 1 and normalize_header(header[named_index]) != "target"
    if columns.label is None and not is_named_flag:
        columns.label = named_index
    if columns.label is not None:
        columns.presence = next((i for i in flags if find_header([header[i]], _PRESENCE_HEADERS) is not None), None)
    elif len(flags) > 1 or (flags and flags == candidates):
        _validate_flags(table, {index: values_by_index[index] for index in candidates})
        columns.flags = flags
    elif len(candidates) == 1 and len(values_by_index[candidates[0]]) < min(row_count, _MAX_CLASS_COUNT):
        columns.label = candidates[0]
    elif candidates:
        names = format_truncated_list([header[index] for index in candidates], 10)
        raise InputError(
            f"{table.path} needs a header row with the column 'label': rename whichever of {names} has the classes."
        )


def _collect_values(table: Table, indices: list[int]) -> tuple[dict[int, set[str]], int]:
    """Return the distinct values of each column, up to about `_MAX_CLASS_COUNT`, and the row count."""
    values_by_index: dict[int, set[str]] = {index: set() for index in indices}
    row_count = 0
    for rows in batched(table.iterate_body() if indices else (), _BATCH_SIZE, strict=False):
        row_count += len(rows)
        for index, values in values_by_index.items():
            if len(values) < _MAX_CLASS_COUNT:
                values.update({row.cells[index] for row in rows})
    return values_by_index, row_count


def _are_split_names(values: set[str]) -> bool:
    """Beside two splits, other values are tolerated here, so that reading their rows reports them."""
    split_names = [normalize_split_name(value) for value in values - MISSING_VALUES] if len(values) < 10 else []
    known_names = set(filter(None, split_names))
    if None in split_names:
        return len(known_names) > 1
    return bool(known_names - {"val"})  # "valid" alone may be a status


def _validate_flags(table: Table, values_by_index: dict[int, set[str]]) -> None:
    """-1 means absent if the only other value is 1, as in CelebA. CheXpert uses it for uncertain findings."""
    flag_values = set[str]().union(*(values for values in values_by_index.values() if values <= _FLAG_VALUES))
    for index, values in values_by_index.items():
        header, other_values = table.header.cells[index], sorted(values - _FLAG_VALUES)
        if not other_values and _MINUS_ONE in values and not flag_values <= _TRUE_VALUES | {_MINUS_ONE}:
            raise InputError(
                f"{table.path} has the uncertain label -1 in '{header}': replace it with 0 or 1, or remove those rows."
            )
        if len(other_values) == 1 and not other_values[0].isdecimal() and values & {"0", "1"}:
            raise InputError(f"{table.path} has '{other_values[0]}' in the one-hot column '{header}': write 0 or 1.")
