"""Public histology dataset layouts: the GlaS release, and the fold files of Rony et al."""

import re
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

from wsoldeploy.data.benchmark import require_image_directory
from wsoldeploy.data.files import IMAGE_SUFFIXES
from wsoldeploy.data.label_tables.labels import clean_label
from wsoldeploy.data.samples import Sample
from wsoldeploy.data.splits import Layout, Split, SplitLoaders, normalize_split_name
from wsoldeploy.data.tables import read_table
from wsoldeploy.data.text_files import normalize_image_id, read_headerless_rows
from wsoldeploy.utils.errors import InputError

GLAS_TABLE_NAME = "grade.csv"

_GLAS_SPLITS_BY_PREFIX = {"train": ("train",), "testa": ("test", "testA"), "testb": ("test", "testB")}
_FOLD_FILE_PATTERN = re.compile(r"(train|valid|test)_s_\d+_f_\d+.*\.csv", re.IGNORECASE)


class FoldRow(NamedTuple):
    image_id: str
    mask_id: str  # empty if the dataset has no masks
    label: str


def read_glas_layout(table_path: Path, image_directory: Path | None) -> Layout:
    directory, samples_by_split = image_directory or table_path.parent, defaultdict(list)
    # The released .bmp files are sorted last, so that they take precedence over converted copies.
    paths = sorted(directory.iterdir(), key=lambda path: (path.suffix.lower() == ".bmp", path.name))
    file_names = {path.stem: path.name for path in paths if path.suffix.lower() in IMAGE_SUFFIXES}
    samples_by_id: dict[str, Sample] = {}
    required_columns = {"name": ["name"], "label": ["grade (GlaS)"]}
    for line_number, cells in read_table(table_path, required_columns, {"patient": ["patient ID"]}):
        location, stem = f"{table_path}, line {line_number},", cells["name"]
        if (prefix := stem.partition("_")[0].casefold()) not in _GLAS_SPLITS_BY_PREFIX:
            raise InputError(f"{location} has the name '{stem}', which does not start with train_, testA_ or testB_.")
        image_id = file_names.get(stem, f"{stem}.bmp")
        sample = Sample(
            image_id, directory / image_id, (clean_label(cells["label"]).casefold(),), cells.get("patient") or None
        )
        for split_name in () if image_id in samples_by_id else _GLAS_SPLITS_BY_PREFIX[prefix]:
            samples_by_split[split_name].append(sample)
        if samples_by_id.setdefault(image_id, sample) != sample:
            raise InputError(f"{location} lists {stem} again with other values.")
    loaders: SplitLoaders = {
        name: partial(Split, samples, annotations_path=directory, directory=directory)
        for name, samples in samples_by_split.items()
    }
    # The challenge's own splits share patients.
    return Layout("the GlaS release", loaders, source_paths=[table_path], is_histology=True, allows_shared_groups=True)


def is_fold_file(path: Path) -> bool:
    return bool(_FOLD_FILE_PATTERN.fullmatch(path.name))


def find_fold_layout(path: Path, image_directory: Path | None) -> Layout | None:
    """Return None unless `path` is a fold file, or a directory with one fold file per split."""
    fold_files = list(filter(is_fold_file, sorted(path.iterdir()) if path.is_dir() else [path]))
    loaders: SplitLoaders = {
        normalize_split_name(file.name.partition("_")[0]) or "": partial(_read_fold_split, file, image_directory)
        for file in fold_files
    }
    if len(loaders) < len(fold_files):
        raise InputError(f"{path} contains the files of several folds: move each fold into its own directory.")
    return Layout("histology fold files", loaders, source_paths=fold_files, is_histology=True) if loaders else None


def read_fold_file(path: Path, image_directory: Path | None) -> tuple[Path, list[FoldRow]]:
    """Return the directory to which the IDs are relative, and the rows."""
    rows_by_id: dict[str, FoldRow] = {}
    for line_number, cells in read_headerless_rows(path, (2, 3)):
        is_image_path = [Path(cell).suffix.lower() in IMAGE_SUFFIXES for cell in cells]
        if len(cells) not in (2, 3) or not is_image_path[0] or is_image_path[-1]:
            raise InputError(f"{path}, line {line_number}, is not of the form image,mask,class.")
        row = FoldRow(
            normalize_image_id(cells[0]),
            normalize_image_id(cells[1]) if len(cells) == 3 else "",
            clean_label(cells[-1]),
        )
        if rows_by_id.setdefault(row.image_id, row) != row:
            raise InputError(f"{path}, line {line_number}, lists {row.image_id} again with other values.")
    if not rows_by_id:
        raise InputError(f"{path} lists no images.")
    return image_directory or require_image_directory(path.parent, list(rows_by_id)), list(rows_by_id.values())


def _read_fold_split(path: Path, image_directory: Path | None) -> Split:
    directory, rows = read_fold_file(path, image_directory)
    samples = [Sample(row.image_id, directory / row.image_id, (row.label,)) for row in rows]
    return Split(samples, annotations_path=path, directory=directory)
