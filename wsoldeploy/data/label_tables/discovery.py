"""Finding the label tables of a dataset."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from posixpath import dirname

from wsoldeploy.data.directories import has_class_directories, read_split_directories
from wsoldeploy.data.inventory import Inventory
from wsoldeploy.data.label_tables.columns import Columns, find_columns
from wsoldeploy.data.label_tables.image_paths import ImageFinder
from wsoldeploy.data.label_tables.reader import TableSource, read_label_tables
from wsoldeploy.data.splits import UNSPLIT, Layout, find_split_word, normalize_split_name, split_words
from wsoldeploy.data.text_files import normalize_image_id
from wsoldeploy.utils.errors import InputError, format_truncated_list

PRIMARY_TABLE_NAMES = ("labels.csv", "tiles.csv")

_CONVENTIONAL_WORDS = frozenset(["labels", "label", "metadata", "classes", "anno", "truth", "groundtruth"])
_PREDICTION_WORDS = frozenset(["submission", "prediction", "predictions", "results"])
_TABLE_DIRECTORY_NAMES = ("annotations", "labels", "metadata", "meta", "csv", "splits")
_PROBED_ROW_COUNT, _MAX_TABLE_COUNT = 200, 30


def read_table_layout(path: Path, images: Inventory | None, group_header: str | None) -> Layout:
    """Read the table `path`. Without `images`, its paths are relative to its directory, or else to the one above."""
    columns = find_columns(path, group_header)
    if not columns.has_labels:
        raise InputError(f"{path} needs a header row with the columns 'path' and 'label'.")
    if images is None:
        names, directories = _read_first_names(columns), (path.parent, path.absolute().parent.parent)
        matches = (parent for parent in directories if any((parent / name).is_file() for name in names))
        images = Inventory(next(matches, path.parent))
    return _read_sources([TableSource(columns)], images, group_header)


def find_table_layout(
    inventory: Inventory, images: Inventory | None, group_header: str | None, ignored_paths: dict[Path, str]
) -> Layout | None:
    """Read the tables that label the images of a directory. Add the others to `ignored_paths`, with the reason."""
    primary_paths = {path.name.lower(): path for path in inventory.list_own_files(".csv")}
    if primary_path := next((primary_paths[name] for name in PRIMARY_TABLE_NAMES if name in primary_paths), None):
        layout = read_table_layout(primary_path, images or (inventory if inventory.image_paths else None), group_header)
    elif sources := _select_sources(list(_find_sources(inventory, images, group_header, ignored_paths)), ignored_paths):
        layout = _read_sources(sources, images or inventory, group_header)
    else:
        return None
    if images is None:
        _add_test_directory(layout, inventory)
    return layout


def _read_sources(sources: Sequence[TableSource], images: Inventory, group_header: str | None) -> Layout:
    if group_header and sources[0].columns.group is None:
        raise InputError(f"`group` is '{group_header}', but {sources[0].columns.table.path} has no such column.")
    return read_label_tables(sources, images)


def _list_table_paths(inventory: Inventory) -> list[str]:
    """Return the tables in the root, in a split's or an annotation directory, or named `metadata`, training first."""
    paths = [
        path
        for path in inventory.listing.other_paths
        if path.lower().endswith((".csv", ".tsv", "metadata.jsonl"))
        if "/" not in path
        or (
            path.count("/") == 1 and (find_split_word(dirname(path)) or dirname(path).lower() in _TABLE_DIRECTORY_NAMES)
        )
    ]
    # More tables than this are per-image annotations.
    return sorted(paths, key=lambda path: _find_table_split(path) != "train") if len(paths) <= _MAX_TABLE_COUNT else []


def _find_table_split(path: str) -> str | None:
    return find_split_word(dirname(path)) or find_split_word(Path(path).stem)


def _find_sources(
    inventory: Inventory, images: Inventory | None, group_header: str | None, ignored_paths: dict[Path, str]
) -> Iterator[TableSource]:
    finder = ImageFinder((images or inventory).root, lambda: (images or inventory).image_paths)
    table_paths, previous = _list_table_paths(inventory), None
    has_classes = bool(table_paths) and has_class_directories(inventory)
    errors = []
    for relative_path in table_paths:
        path, split_name = inventory.root / relative_path, _find_table_split(relative_path)
        words = split_words(path.stem)
        is_conventional = bool(find_split_word(path.stem) or _CONVENTIONAL_WORDS.intersection(words))
        if _PREDICTION_WORDS.intersection(words):
            ignored_paths[path] = "a table of predictions"
            continue
        if has_classes and not is_conventional:
            ignored_paths[path] = "the directories are the classes: to use this table instead, pass its path"
            continue
        try:
            columns = find_columns(path, group_header, previous)
            names = _read_first_names(columns)
        except InputError as error:
            ignored_paths[path] = str(error)
            if is_conventional and not has_classes:
                # The split of `val.csv` or `val/_classes.csv` must not be dropped because another table is valid.
                if split_name in ("train", "val") and (normalize_split_name(path.stem) or "/" in relative_path):
                    raise
                errors.append(error)
            continue
        if has_classes and not columns.has_declared_labels and (columns.split, columns.group) != (None, None):
            columns = replace(columns, label=None, flags=[], uses_class_directories=True)
        is_label_table = is_conventional and columns.has_declared_labels and not has_classes
        if not is_label_table and not any(finder.is_file(name) or finder.find_images(name) for name in names):
            ignored_paths[path] = "a table that names none of the images"
        elif has_classes and not (columns.has_declared_labels or columns.uses_class_directories):
            ignored_paths[path] = "a table without a column named label: the directories are the classes"
        else:
            previous = previous or (columns if columns.has_labels else None)
            is_in_split = images is None and find_split_word(dirname(relative_path))
            yield TableSource(columns, split_name, f"{dirname(relative_path)}/" if is_in_split else "")
    if errors and previous is None:
        raise errors[0]


def _select_sources(sources: list[TableSource], ignored_paths: dict[Path, str]) -> list[TableSource]:
    """Return one table per split, or else one table for the whole dataset."""
    sources_by_split = defaultdict(list)
    for source in sources:
        sources_by_split[source.split_name].append(source)
    labeled_splits = {source.split_name for source in sources if source.columns.has_labels}
    if None in labeled_splits and "train" not in labeled_splits:
        selected = [_select_source(sources_by_split[None])]
    else:
        selected = [_select_source(group) for name, group in sources_by_split.items() if name and labeled_splits]
    for source in sources:
        if source not in selected:
            reason = "another table has the labels" if selected else "a table without a label column"
            ignored_paths[source.columns.table.path] = reason
    return selected


def _select_source(sources: list[TableSource]) -> TableSource:
    def get_rank(source: TableSource) -> tuple[bool, ...]:
        columns, stem = source.columns, source.columns.table.path.stem
        words = split_words(stem)
        has_boxes = "box" in stem.lower()
        is_conventional = bool(_CONVENTIONAL_WORDS.intersection(words))
        return (
            columns.has_labels,
            columns.has_declared_labels,
            not has_boxes,
            bool(normalize_split_name(stem)),
            is_conventional,
        )

    best_rank = max(map(get_rank, sources))
    best, *ties = (source for source in sources if get_rank(source) == best_rank)
    if ties and best.columns.has_labels:
        paths = format_truncated_list([str(source.columns.table.path) for source in (best, *ties)])
        raise InputError(f"Each of {paths} could be the label table: pass one of them as `data`.")
    return best


def _read_first_names(columns: Columns) -> list[str]:
    rows = islice(columns.table.iterate_body(), _PROBED_ROW_COUNT)
    return [normalize_image_id(row.cells[columns.path]) for row in rows]


def _add_test_directory(layout: Layout, inventory: Inventory) -> None:
    """A competition's table lists only the training images, and the test images are in a directory beside them."""
    loaders = layout.split_loaders
    names = [path.name for path in inventory.root.iterdir() if normalize_split_name(path.name) == "test"]
    if "test" in loaders or not (names := [name for name in names if name in inventory.children]):
        return
    prefixes = tuple(f"{name}/" for name in names)
    if not any(sample.id.startswith(prefixes) for load_split in loaders.values() for sample in load_split().samples):
        layout.split_loaders = {"train" if name == UNSPLIT else name: loader for name, loader in loaders.items()}
        read_split_directories(layout, inventory, {"test": [inventory.children[name] for name in names]})
        layout.notes.append(f"No table lists the images in {', '.join(prefixes)}, so they are the test split.")
