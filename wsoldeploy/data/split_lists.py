"""Splits that other files define: lists of images such as VOC's `ImageSets`, and Ultralytics' `data.yaml`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath

from wsoldeploy.data.inventory import Inventory
from wsoldeploy.data.label_tables.columns import find_columns
from wsoldeploy.data.label_tables.image_paths import ImageFinder
from wsoldeploy.data.samples import Sample
from wsoldeploy.data.splits import SPLIT_NAMES, UNSPLIT, Layout, Split, normalize_split_name
from wsoldeploy.data.text_files import normalize_image_id, read_lines, read_yaml
from wsoldeploy.utils.errors import InputError, format_truncated_list

YAML_SUFFIXES = (".yaml", ".yml")

_VOC_LIST_DIRECTORIES = ("ImageSets/Main", "ImageSets/Segmentation", "ImageSets")


def apply_split_lists(layout: Layout, root: Path) -> None:
    """Divide an unsplit dataset by the lists in VOC's `ImageSets`, or by two or more lists such as `root/test.txt`."""
    if list(layout.split_loaders) != [UNSPLIT]:
        return
    for directory in (*(root / name for name in _VOC_LIST_DIRECTORIES), root):
        list_paths = _find_list_paths(directory)
        if len(list_paths) > (directory == root):
            _divide_split(layout, layout.split_loaders[UNSPLIT](), list_paths)
            return


def read_ultralytics_layout(path: Path, *, include_slides: bool = False) -> Layout | None:
    """Return None unless the YAML file has a split whose images exist."""
    if not isinstance(config := read_yaml(path), dict):
        return None
    layout = Layout("an Ultralytics dataset, without labels", source_paths=[path])
    locations_by_split: dict[str, list[Path]] = {}
    for name in SPLIT_NAMES:
        entries = value if isinstance(value := config.get(name, ""), list) else [value]
        for entry in (entry for entry in entries if isinstance(entry, str) and entry not in ("", "null", "~")):
            if location := _find_location(path.parent, str(config.get("path", "")), entry):
                locations_by_split.setdefault(name, []).append(location)
            else:
                layout.notes.append(f"{path.name} has '{entry}' in {name}, which does not exist.")
    if locations_by_split.get("train") == locations_by_split.get("val", []):
        layout.notes.append(f"{path.name} uses the training images for validation, so there is no validation split.")
        del locations_by_split["val"]
        if locations_by_split.get("test", locations_by_split["train"]) == locations_by_split["train"]:
            locations_by_split = {UNSPLIT: locations_by_split["train"]}
    for name, locations in locations_by_split.items():
        layout.source_paths += filter(Path.is_file, locations)
        layout.split_loaders[name] = partial(_read_ultralytics_split, path.parent, locations, include_slides)
    layout.notes.append("The label files are ground truth, which training never reads.")
    return layout if locations_by_split else None


def _find_list_paths(directory: Path) -> dict[str, Path]:
    """`train.txt` takes precedence over `trainval.txt`."""
    paths = sorted([*directory.glob("*.txt"), *directory.glob("*.csv")], key=lambda path: (-len(path.name), path.name))
    return {name: path for path in paths if (name := normalize_split_name(path.stem))}


def _divide_split(layout: Layout, split: Split, list_paths: Mapping[str, Path]) -> None:
    image_ids = [sample.id for sample in split.samples]
    finder = ImageFinder(Path(), lambda: image_ids)
    ids_by_split = {name: set(_read_list(path, finder, layout.notes)) for name, path in list_paths.items()}
    ids_by_split = {name: ids for name, ids in ids_by_split.items() if ids}
    if not ids_by_split or (len(ids_by_split) > 1 and len(set(map(frozenset, ids_by_split.values()))) == 1):
        return  # some export tools write the same list for each split
    if "train" in ids_by_split and "val" in list_paths["train"].stem.lower():
        ids_by_split["train"] -= ids_by_split.get("val", set())
    for name in ids_by_split.keys() - {"train"}:
        if shared_ids := sorted(ids_by_split[name] & ids_by_split.get("train", set())):
            raise InputError(
                f"Both {list_paths['train']} and {list_paths[name]} list {format_truncated_list(shared_ids)}: remove "
                "each image from one of them."
            )
    layout.split_loaders = {
        name: partial(replace, split, samples=[sample for sample in split.samples if sample.id in ids])
        for name, ids in sorted(ids_by_split.items())
    }
    layout.source_paths += [list_paths[name] for name in ids_by_split]
    layout.notes += [f"{list_paths[name].name} lists the {name} split." for name in sorted(ids_by_split)]


def _read_list(path: Path, finder: ImageFinder, notes: list[str]) -> list[str]:
    """`path` is a table, or has an image's name in each line, which a number may follow."""
    if path.suffix == ".csv":
        columns = find_columns(path, None)
        lines = [columns.table.get_cell(row, columns.path, is_required=True) for row in columns.table.iterate_body()]
    else:
        lines = read_lines(path)
    image_ids, missing_names = [], []
    for line in map(normalize_image_id, lines):
        matches = (finder.find_image(name, None, lambda: str(path)) for name in (line, line.rsplit(maxsplit=1)[0]))
        if image_id := next(filter(None, matches), None):
            image_ids.append(image_id)
        else:
            missing_names.append(line)
    if missing_names:
        notes.append(f"These lines of {path.name} match no image: {format_truncated_list(missing_names)}.")
    return image_ids


def _find_location(directory: Path, dataset_path: str, entry: str) -> Path | None:
    """`dataset_path` is often that of another machine, and Roboflow writes `../valid/images` for `valid/images`."""
    path = PurePosixPath(normalize_image_id(dataset_path), normalize_image_id(entry))
    parts = [part for part in path.parts if part not in ("/", "..")]
    min_length = min(2, len([part for part in PurePosixPath(normalize_image_id(entry)).parts if part != ".."]))
    candidates = [directory.joinpath(*parts[start:]) for start in range(len(parts) - min_length + 1)]
    return next(filter(Path.exists, [*candidates, directory / path]), None)


def _read_ultralytics_split(root: Path, locations: Sequence[Path], include_slides: bool) -> Split:
    """Each location is a directory of images, or a list of them."""
    if len(locations) == 1 and locations[0].is_dir():
        root = locations[0]
    paths = []
    for location in locations:
        inventory = Inventory(location if location.is_dir() else location.parent, include_slides=include_slides)
        names = inventory.image_paths
        if location.is_file():
            names = _read_list(location, ImageFinder(inventory.root, partial(list, names)), [])
        paths += [inventory.root / name for name in names]
    if not paths:
        raise InputError(f"There are no images in {', '.join(map(str, locations))}.")
    samples = [Sample(path.relative_to(root, walk_up=True).as_posix(), path) for path in dict.fromkeys(paths)]
    head, separator, tail = f"/{root.as_posix()}/".rpartition("/images/")  # Ultralytics' rule for the labels
    candidates = [Path(f"{head}/labels/{tail}"[1:])] if separator else []
    annotations_path = next(filter(Path.is_dir, [*candidates, root / "labels"]), root)
    return Split(samples, annotations_path=annotations_path, directory=root)
