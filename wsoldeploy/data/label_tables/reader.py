"""Reading the samples of one or more label tables."""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cache, cached_property, lru_cache, partial
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from wsoldeploy.data.files import has_image_suffix
from wsoldeploy.data.inventory import Inventory
from wsoldeploy.data.label_tables.columns import Columns, is_true_flag
from wsoldeploy.data.label_tables.image_paths import ImageFinder, find_path_split
from wsoldeploy.data.label_tables.labels import MISSING_VALUES, get_label_key, parse_labels
from wsoldeploy.data.samples import Sample
from wsoldeploy.data.splits import UNSPLIT, Layout, Split, is_container_name, normalize_split_name
from wsoldeploy.data.text_files import Row, normalize_image_id
from wsoldeploy.utils.errors import InputError, format_truncated_list

_Cells = tuple[str, ...] | None  # an image's label cells, or the headers of its flags; None without a label column
_Labels = tuple[str, ...] | None

_EMPTY_CELLS = ("",)
_MAX_CACHED_FLAG_ROWS = 4096
_UNLABELED_HEADER = "Unlabeled"  # Roboflow's flag for an image that nobody has labeled
_CHEXPERT_PATIENT_PATTERN = re.compile(r"patient\d{5}(?=/study)")
_DECIMAL_COMMA_PATTERN = re.compile(r"[1-9]\d*,0+|0,0+")


class TableSource(NamedTuple):
    columns: Columns
    split_name: str | None = None  # from the name of the table or of its directory
    prefix: str = ""  # the table's directory within the image directory, with a trailing slash


class _Entry(NamedTuple):
    cells: _Cells
    split_name: str
    group: str | None


def read_label_tables(sources: Sequence[TableSource], inventory: Inventory) -> Layout:
    """Read the images in `inventory` that the tables list. An image may have one row per label."""
    reader = _TableReader(inventory)
    for source in sources:
        reader.read_rows(source)
    return reader.create_layout(sources)


class _TableReader:
    def __init__(self, inventory: Inventory) -> None:
        self._root, self._inventory = inventory.root, inventory
        self._finder = ImageFinder(inventory.root, lambda: inventory.image_paths)
        self._entries: dict[str, _Entry] = {}
        self._shared_cells: dict[_Cells, _Cells] = {}  # one tuple for all equal rows
        self._groups: dict[str, str | None] = dict.fromkeys(MISSING_VALUES)  # by cell
        self._group_spellings: dict[str, str] = {}  # by key
        self._foreign_directories: dict[str, str] = {}  # by image ID, if its row has another directory
        self._empty_rows: dict[str, tuple[Columns, Row]] = {}  # by image ID
        self._missing_ids: dict[str, None] = {}
        self._search_count, self._search_example = 0, ""

    def read_rows(self, source: TableSource) -> None:
        columns, table = source.columns, source.columns.table
        read_label_cells = _create_cell_reader(columns)
        for row in table.iterate_body():
            name = normalize_image_id(table.get_cell(row, columns.path, is_required=True))
            split_name = _read_split_name(columns, row) if columns.split is not None else source.split_name or UNSPLIT
            cells = read_label_cells(row)
            if columns.flags and cells == (_UNLABELED_HEADER,):
                continue
            listed_id = self._find_file(source.prefix + name) if has_image_suffix(name) else None
            image_id = listed_id or self._search_image(source, row, name, split_name)
            if columns.uses_class_directories:
                cells = _find_class_directory(image_id)
            if cells == _EMPTY_CELLS and not columns.is_plural:
                self._empty_rows.setdefault(image_id, (columns, row))
            entry = _Entry(
                self._shared_cells.setdefault(cells, cells), split_name, self._read_group(columns, row, name)
            )
            if (previous := self._entries.setdefault(image_id, entry)) is not entry:
                if image_id == name and self._foreign_directories.get(image_id):
                    raise InputError(
                        f"{table.format_location(row)} names '{name}', which also matches a row in the directory "
                        f"'{self._foreign_directories[image_id]}' was also matched: correct or remove that row."
                    )
                if (previous.split_name, previous.group) != (split_name, entry.group):
                    raise InputError(f"{table.format_location(row)} lists {name} again, with another split or group.")
                self._entries[image_id] = entry._replace(cells=_merge_cells(previous.cells, cells))

    def create_layout(self, sources: Sequence[TableSource]) -> Layout:
        table_paths = [source.columns.table.path for source in sources]
        names = [f"{source.prefix}{path.name}" for source, path in zip(sources, table_paths, strict=True)]
        layout = Layout("a label table" if len(sources) == 1 else "a label table per split", source_paths=table_paths)
        layout.notes += [
            f"{name}: {source.columns.describe_columns()}" for name, source in zip(names, sources, strict=True)
        ]
        if sources[0].columns.has_slides:
            layout.is_histology = True
            layout.notes.append("The table has a slide column, so the images are histology tiles.")
        if not self._entries:
            raise InputError(f"{table_paths[0]} lists no labeled images.")
        if self._search_count:
            layout.notes.append(f"{self._search_count} rows were matched to files by name, as {self._search_example}.")
        if self._missing_ids:
            layout.notes.append(
                f"{len(self._missing_ids)} of the listed images do not exist in {self._root}: "
                f"{format_truncated_list(list(self._missing_ids))}."
            )
        labels_by_cells = self._parse_labels([source.columns for source in sources], layout)
        tables_by_split = {source.split_name: source.columns.table.path for source in sources}
        is_multi_label = any(len(labels or ()) > 1 for labels in labels_by_cells.values())
        for split_name, entries in self._group_by_split(layout).items():
            split_labels = labels_by_cells
            if split_name == "test" and {entry.cells for entry in entries.values()} == {_EMPTY_CELLS}:
                split_labels = {_EMPTY_CELLS: None}
            elif not is_multi_label and (empty_ids := [key for key in self._empty_rows if key in entries]):
                if split_name != "test":
                    _raise_empty_label(*self._empty_rows[empty_ids[0]])
                split_labels = labels_by_cells | {_EMPTY_CELLS: None}
            table_path = tables_by_split.get(split_name, table_paths[0])
            layout.split_loaders[split_name] = cache(
                partial(_create_split, entries, split_labels, self._root, table_path)
            )
        return layout

    @cached_property
    def _listed_paths(self) -> dict[str, str]:
        """Each path by itself: using the listing saves a system call and a string per row."""
        return {path: path for path in self._inventory.listing.paths} if self._inventory.is_listed else {}

    def _find_file(self, path: str) -> str | None:
        return self._listed_paths.get(path) or (path if self._finder.is_file(path) else None)

    def _search_image(self, source: TableSource, row: Row, name: str, split_name: str) -> str:
        location = partial(source.columns.table.format_location, row)
        path = self._finder.find_image(name, split_name, location)
        directory = name.rpartition("/")[0]
        if path and directory and not f"/{path}".lower().rpartition("/")[0].endswith(f"/{directory}".lower()):
            # The row's directory does not exist. Two such directories must not lead to one file.
            if path in self._entries and self._foreign_directories.get(path) != directory:
                path = None
            else:
                self._foreign_directories[path] = sys.intern(directory)
        # Nor may a missing image be replaced by one of the same name from the other side of the test split.
        if path and not (source.split_name and {source.split_name, find_path_split(path)} == {"train", "test"}):
            self._search_count += 1
            self._search_example = self._search_example or f"'{name}' to {path}"
            return path
        image_id = name if name.startswith(("/", source.prefix)) else source.prefix + name
        if not self._finder.is_file(image_id):
            self._missing_ids[image_id] = None
        return image_id

    def _read_group(self, columns: Columns, row: Row, name: str) -> str | None:
        if columns.group is None:
            return match[0] if "/" in name and (match := _CHEXPERT_PATIENT_PATTERN.search(name)) else None
        if (cell := columns.table.get_cell(row, columns.group)) not in self._groups:
            self._groups[cell] = self._group_spellings.setdefault(get_label_key(cell), cell)
        return self._groups[cell]

    def _parse_labels(self, all_columns: Sequence[Columns], layout: Layout) -> dict[_Cells, _Labels]:
        cells_counts, cell_counts = Counter(entry.cells for entry in self._entries.values()), Counter[str]()
        for cells, count in cells_counts.items():
            cell_counts.update(dict.fromkeys(cells or (), count))
        if (
            all_columns[0].table.delimiter != ","
            and (comma_cells := [cell for cell in cell_counts if "," in cell])
            and all(map(_DECIMAL_COMMA_PATTERN.fullmatch, comma_cells))
        ):
            raise InputError(
                f"{all_columns[0].table.path} has the label '{comma_cells[0]}', which may be a number or two labels: "
                "write an integer, or separate the labels with '|'."
            )
        labels_by_cell, notes = parse_labels(
            cell_counts,
            is_plural=any(columns.is_plural for columns in all_columns),
            single_labels={columns.table.header.cells[index] for columns in all_columns for index in columns.flags},
        )
        layout.notes += notes
        return {
            cells: None if cells is None else tuple(sorted({label for cell in cells for label in labels_by_cell[cell]}))
            for cells in cells_counts
        }

    def _group_by_split(self, layout: Layout) -> dict[str, dict[str, _Entry]]:
        """Without a split in the tables, use the images' directories if each is a split and there are several."""
        directory_splits: set[str | None] = set()
        if all(entry.split_name == UNSPLIT for entry in self._entries.values()):
            directory_splits = set(map(find_path_split, self._entries))
        if uses_directories := len(directory_splits) > 1 and None not in directory_splits:
            layout.notes.append("The table has no split column, so each image's directory is its split.")
        entries_by_split: dict[str, dict[str, _Entry]] = defaultdict(dict)
        for image_id, entry in self._entries.items():
            entries_by_split[(uses_directories and find_path_split(image_id)) or entry.split_name][image_id] = entry
        return entries_by_split


def _read_split_name(columns: Columns, row: Row) -> str:
    cell = row.cells[columns.split or 0]
    if columns.splits_by_flag:
        return columns.splits_by_flag[not is_true_flag(cell)]
    if not (split_name := normalize_split_name(cell)):
        raise InputError(
            f"{columns.table.format_location(row)} has the split '{cell}' in the column "
            f"'{columns.table.header.cells[columns.split or 0]}', which is not train, val or test."
        )
    return split_name


def _create_cell_reader(columns: Columns) -> Callable[[Row], _Cells]:
    def read_label_cell(index: int, row: Row) -> _Cells:
        if columns.presence is not None and not is_true_flag(row.cells[columns.presence]):
            return ()
        cell = columns.table.get_cell(row, index)
        return _EMPTY_CELLS if cell in MISSING_VALUES else (cell,)

    @lru_cache(_MAX_CACHED_FLAG_ROWS)
    def parse_flags(cells: tuple[str, ...]) -> _Cells:
        pairs = zip(columns.flags, cells, strict=False)
        headers = tuple(columns.table.header.cells[index] for index, cell in pairs if is_true_flag(cell))
        return headers if any(cells) else _EMPTY_CELLS

    if columns.label is not None:
        return partial(read_label_cell, columns.label)
    if not columns.flags:
        return lambda _: None
    get_flags = itemgetter(*columns.flags, columns.flags[0])  # with one index, it would not return a tuple
    return lambda row: parse_flags(get_flags(row.cells))


def _find_class_directory(image_id: str) -> _Cells:
    names = image_id.split("/")[:-1]
    return next(((name,) for name in names if not (normalize_split_name(name) or is_container_name(name))), None)


def _merge_cells(first: _Cells, second: _Cells) -> _Cells:
    return first or second if first is None or second is None else tuple(sorted({*first, *second}))


def _raise_empty_label(columns: Columns, row: Row) -> None:
    header = columns.table.header.cells[columns.label or 0]
    raise InputError(
        f"{columns.table.format_location(row)} has no '{header}': fill it in, or rename the column to 'labels', in "
        "which an empty cell is a negative."
    )


def _create_split(
    entries: dict[str, _Entry], labels_by_cells: dict[_Cells, _Labels], directory: Path, table_path: Path
) -> Split:
    samples = [
        Sample(image_id, directory / image_id, labels_by_cells[entry.cells], entry.group)
        for image_id, entry in entries.items()
    ]
    return Split(samples, annotations_path=table_path, directory=directory)
