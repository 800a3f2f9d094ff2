"""Readers of tables with a mask or a box in each row, and of `results.jsonl`."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel

from wsoldeploy.data.files import has_image_suffix
from wsoldeploy.data.histology import is_fold_file, read_fold_file
from wsoldeploy.data.tables import (
    JSON_LINES_SUFFIX,
    LABEL_HEADERS,
    PATH_HEADERS,
    find_header,
    normalize_header,
    open_table,
    read_table,
)
from wsoldeploy.data.text_files import NUMBER_PATTERN, normalize_image_id
from wsoldeploy.evaluation.ground_truth.types import GroundTruth, GroundTruthBox, convert_parse_errors
from wsoldeploy.outputs.markers import RESULTS_FILE
from wsoldeploy.outputs.results_file import read_results_file
from wsoldeploy.outputs.writers import WRITERS

_BOX_HEADERS = (("xmin", "ymin", "xmax", "ymax"), ("x0", "y0", "x1", "y1"), ("x1", "y1", "x2", "y2"))
_OPTIONAL_COLUMNS = {
    "label": LABEL_HEADERS,
    "score": ("score", "confidence"),
    **{header: (header,) for headers in (*_BOX_HEADERS, ("width", "height", "error")) for header in headers},
}
_MASK_HEADER_PATTERN = re.compile(r"masks?(paths?|files?|filename|name)?\d*")
_FORMULA_ESCAPE_PATTERN = re.compile(r"^'(?=[=+\-@])")  # as `localize` writes text that starts like a formula
_DECIMAL_COMMA_PATTERN = re.compile(r"(?<=\d),(?!\d{3}$)|(?<=^0),")  # 1,234 could be an integer


class _StoredBox(BaseModel, from_attributes=True):
    xyxy: tuple[float, float, float, float]
    label: str
    score: float


class _StoredResult(BaseModel, from_attributes=True):
    path: str
    width: float | None
    height: float | None
    boxes: list[_StoredBox]


def read_annotation_table(path: Path, image_directory: Path | None) -> dict[str, GroundTruth]:
    """Return {} for a table without mask or box columns. An image whose cells are all empty is a negative."""
    is_json_lines = path.suffix.lower() == JSON_LINES_SUFFIX
    if path.name == RESULTS_FILE or (is_json_lines and open_table(path, [lambda cells, _: "boxes" in cells])):
        return _read_results(path)
    if is_fold_file(path):
        root, fold_rows = read_fold_file(path, image_directory)
        entries = {
            row.image_id: GroundTruth(mask_paths=[root / row.mask_id] if row.mask_id else []) for row in fold_rows
        }
        return entries if any(row.mask_id for row in fold_rows) else {}
    if not (table := open_table(path, [_has_annotation_columns])):
        return {}
    box_headers, mask_headers = _find_box_headers(table.header.cells), _find_mask_headers(table.header.cells)
    columns = {**_OPTIONAL_COLUMNS, **{header: (header,) for header in mask_headers}}
    root, entries = image_directory or path.parent, defaultdict(GroundTruth)
    for line_number, cells in read_table(path, {"path": PATH_HEADERS}, columns):
        if box_headers and cells.get("error"):
            continue
        image_id, label = (_FORMULA_ESCAPE_PATTERN.sub("", cells.get(name, "")) for name in ("path", "label"))
        entry = entries[normalize_image_id(image_id)]
        if mask_headers:
            mask_paths = [path for header in mask_headers for path in _parse_mask_cell(cells[header], root)]
            entry.mask_paths = [*(entry.mask_paths or []), *mask_paths]
            entry.mask_labels |= dict.fromkeys(mask_paths, label)
        if any(cells[name] for name in box_headers):
            with convert_parse_errors(f"{path}, line {line_number}, has an invalid box"):
                _add_table_box(entry, cells, box_headers, label)
    return dict(entries)


def _find_box_headers(cells: list[str]) -> tuple[str, ...]:
    return next((names for names in _BOX_HEADERS if all(find_header(cells, [name]) is not None for name in names)), ())


def _find_mask_headers(cells: list[str]) -> list[str]:
    return [cell for cell in cells if _MASK_HEADER_PATTERN.fullmatch(normalize_header(cell))]


def _has_annotation_columns(cells: list[str], next_cells: list[str]) -> bool:
    return len(cells) > 1 and bool(_find_mask_headers(cells) or _find_box_headers(cells))


def _parse_mask_cell(cell: str, root: Path) -> list[Path]:
    """A cell may list several files."""
    names = [name.strip() for name in re.split("[;|,]", cell)]
    return [
        root / normalize_image_id(name) for name in (names if all(map(has_image_suffix, names)) else [cell]) if name
    ]


def _read_results(path: Path) -> dict[str, GroundTruth]:
    """Read the boxes of the images that did not fail, with their masks if those were saved."""
    mask_directory, entries = path.parent / WRITERS["masks"].output_name, {}
    has_masks = mask_directory.is_dir()
    with convert_parse_errors(f"{path} is corrupt"):
        for record in map(_StoredResult.model_validate, read_results_file(path)):
            if record.width and record.height:
                mask_path = mask_directory / f"{record.path}.png"
                mask_paths = [mask_path] if has_masks and mask_path.is_file() else None
                entry = entries[record.path] = GroundTruth([], (record.width, record.height), mask_paths=mask_paths)
                for box in record.boxes:
                    entry.add_box(GroundTruthBox(box.xyxy, box.label, box.score))
    return entries


def _add_table_box(entry: GroundTruth, cells: Mapping[str, str], box_headers: tuple[str, ...], label: str) -> None:
    def parse_number(name: str) -> float:
        if not NUMBER_PATTERN.fullmatch(text := _DECIMAL_COMMA_PATTERN.sub(".", cells[name])):
            raise ValueError(f"{name} is '{cells[name]}': write a number without thousands separators")
        return float(text)

    xyxy = list(map(parse_number, box_headers))
    entry.add_box(GroundTruthBox(xyxy, label, parse_number("score") if cells.get("score") else 1.0))
    if cells.get("width") and cells.get("height"):
        entry.image_size = width, height = parse_number("width"), parse_number("height")
        if width <= xyxy[0] or height <= xyxy[1] or not width.is_integer() or not height.is_integer():
            raise ValueError(f"width and height are {width:g} and {height:g}, but must be the image's size in pixels")
