"""Datasets that are defined by their directory structure: `[<split>/]<class>/<image>`, or unlabeled images."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from wsoldeploy.data.files import list_input_entries
from wsoldeploy.data.inventory import Inventory
from wsoldeploy.data.label_tables.labels import clean_label, get_label_key, parse_labels
from wsoldeploy.data.preset_selection import find_background_class
from wsoldeploy.data.samples import Sample
from wsoldeploy.data.splits import (
    IMAGE_WORDS,
    UNSPLIT,
    Layout,
    Split,
    find_split_word,
    is_container_name,
    list_non_split_words,
    normalize_split_name,
    split_words,
)
from wsoldeploy.outputs.markers import DEFAULT_PARENT_DIRECTORY, CommandMarker, LocalizeMarker
from wsoldeploy.utils.errors import InputError, format_truncated_list
from wsoldeploy.utils.files import format_path

# The annotation directory for each image directory of a detection dataset: VOC, then YOLO.
DETECTION_LAYOUTS = {"JPEGImages": "Annotations", "images": "labels"}

_IMAGE_DIRECTORY_NAMES = ("jpegimages", "images", "imgs", "img")
_ANNOTATION_DIRECTORY_NAMES = ("annotations", "labels", "metadata", "masks", "ground_truth", "lesion_annotations")
_AUXILIARY_PATTERN = re.compile(r"unlabell?ed|extra|pred(ictions?)?|samples?|examples?|previews?|runs|holdout")


class _ImageDirectory(NamedTuple):
    inventory: Inventory
    class_names: list[str]  # its subdirectories with images, if they are classes
    annotations_path: Path | None


def read_directory_layout(inventory: Inventory, annotations_path: Path | None = None) -> Layout:
    """With `annotations_path`, the images belong to a detection dataset, whose subdirectories are not classes."""
    layout = Layout("")
    if directories_by_split := _find_split_directories(inventory, layout):
        has_classes = read_split_directories(layout, inventory, directories_by_split, annotations_path)
        layout.description = f"split directories{' with class directories' if has_classes else ', without labels'}"
    elif annotations_path is None and _has_splits_in_classes(inventory):
        _read_splits_in_classes(layout, inventory)
    else:
        has_classes = read_split_directories(layout, inventory, {UNSPLIT: [inventory]}, annotations_path)
        layout.description = "class directories" if has_classes else "images without labels"
    return layout


def read_split_directories(
    layout: Layout,
    parent: Inventory,
    inventories_by_split: Mapping[str, Sequence[Inventory]],
    annotations_path: Path | None = None,
) -> bool:
    """Add the splits to `layout`, and return whether any has class directories."""
    directories_by_split = {
        name: [_find_image_directory(inventory, parent, annotations_path) for inventory in inventories]
        for name, inventories in inventories_by_split.items()
    }
    directories = [directory for group in directories_by_split.values() for directory in group]
    labels_by_name = _parse_class_names(directories, layout)
    for name, group in directories_by_split.items():
        layout.split_loaders[name] = partial(_create_split, group, labels_by_name, parent.root)
    if any(directory.annotations_path for directory in directories):
        layout.notes.append(
            "The annotation files are ground truth, which training never reads, so there are no labels."
        )
    return bool(labels_by_name)


def find_detection_annotations(inventory: Inventory, images: Inventory) -> Path | None:
    """Return the VOC or YOLO annotation directory beside `images`. A directory of masks is not one."""
    name = DETECTION_LAYOUTS.get(images.root.name)
    if name and (inventory.root / name).is_dir() and not any(p.startswith(f"{name}/") for p in inventory.mask_paths):
        return inventory.root / name
    return None


def find_inner_directory(inventory: Inventory, *, is_root: bool = False) -> Inventory | None:
    """Return the subdirectory that holds the dataset, such as `images/` or the directory that an archive creates."""
    children = inventory.children
    image_directories = [child for name, child in children.items() if name.lower() in _IMAGE_DIRECTORY_NAMES]
    if len(image_directories) == 1:
        (images,) = image_directories
        has_more_own_images = sum("/" not in path for path in inventory.image_paths) > len(images.image_paths)
        is_primary = not has_more_own_images and not any(map(normalize_split_name, children))
        if is_primary or find_detection_annotations(inventory, images):
            return images
    if len(children) != 1 or inventory.has_own_images:
        return None
    ((name, child),) = children.items()
    if is_container_name(name) or (not is_root and find_split_word(name)):
        return child
    if not is_root or find_split_word(name) or find_background_class([name], None, is_histology=False):
        return None
    has_structure = any(find_split_word(inner) or is_container_name(inner) for inner in child.children)
    has_classes = len(child.children) > 1 and not child.has_own_images
    is_dataset = has_structure or has_classes or child.list_own_files(".csv")
    return child if is_dataset or find_inner_directory(child, is_root=True) else None


def has_class_directories(inventory: Inventory) -> bool:
    """Return whether the directories alone give two or more classes. `images_001/` is not a class."""
    splits = [child for name, child in inventory.children.items() if find_split_word(name)]
    for directory in splits or [inventory]:
        names = _find_image_directory(directory, inventory, None).class_names
        if sum(IMAGE_WORDS.isdisjoint(split_words(name)) and not name.startswith("patient") for name in names) > 1:
            return True
    return False


def list_subdirectories(directory: Path) -> list[Path]:
    paths = (directory / name for name in list_input_entries(directory))
    return [path for path in paths if path.is_dir() and not _is_output_directory(path)]


def _is_output_directory(directory: Path) -> bool:
    has_marker = (directory / CommandMarker.file_name).is_file() or LocalizeMarker.read_file(directory) is not None
    return directory.name == DEFAULT_PARENT_DIRECTORY.name or has_marker


def _find_split_directories(inventory: Inventory, layout: Layout) -> dict[str, list[Inventory]]:
    """Return {} if the subdirectories are classes, of which one may be named `train`, `valid` or `test_tube`."""
    children, splits = inventory.children, _find_split_names(list(inventory.children))
    other_names = [name for name in children if name not in splits]
    unknown_names = [name for name in other_names if not any(map(_AUXILIARY_PATTERN.fullmatch, split_words(name)))]
    inner_names = {inner for name in splits for inner in children[name].children}
    if not splits or (unknown_names and len(set(splits.values())) == 1):
        for name in unknown_names if "train" in splits.values() and len(unknown_names) == 1 else ():
            if inner_names.intersection(children[name].children):
                _raise_ambiguous_splits(inventory, list(splits), unknown_names)
        layout.notes += [f"{name}/ is a class, not a split, since {unknown_names[0]}/ is beside it." for name in splits]
        return {}
    if unknown_names and not inner_names:
        _raise_ambiguous_splits(inventory, list(splits), unknown_names)
    for name in other_names:
        layout.ignored_paths[inventory.root / name] = "beside the split directories, but not named as a split"
        layout.notes.append(f"{name}/ is not a split, so its {len(children[name].image_paths)} images are ignored.")
    directories_by_split = defaultdict(list)
    for name, split_name in splits.items():
        directories_by_split[split_name].append(children[name])
        layout.notes += [f"{name}/ is read as the {split_name} split."] if name.lower() != split_name else []
    return directories_by_split


def _find_split_names(names: Sequence[str]) -> dict[str, str]:
    """A name with other words, such as `seg_train`, is a split only beside one with the same words, or alone."""
    splits = {name: split_name for name in names if (split_name := find_split_word(name))}
    other_words = {name: tuple(list_non_split_words(name)) for name in splits}
    split_counts = Counter(words for words, _ in {(other_words[name], splits[name]) for name in splits})
    return {
        name: split_name
        for name, split_name in splits.items()
        if not other_words[name] or split_counts[other_words[name]] > 1 or len(names) == 1
    }


def _raise_ambiguous_splits(inventory: Inventory, split_names: list[str], other_names: list[str]) -> None:
    raise InputError(
        f"In {inventory.root}, {format_truncated_list(split_names)} could be splits or classes, because "
        f"of {format_truncated_list(other_names)}: name each split train, val or test, and move other "
        "directories away."
    )


def _has_splits_in_classes(inventory: Inventory) -> bool:
    """Return whether the layout is `<class>/<split>/<image>`. Reject a directory of datasets, such as MVTec's root."""
    children = inventory.children
    datasets = [
        name
        for name, child in children.items()
        if "JPEGImages" in child.children or {"train"} < set(map(normalize_split_name, child.children)) - {None}
    ]
    if not datasets or len(datasets) < len(children) / 2:
        return False
    inner_directories = [item for child in children.values() for item in child.children.items()]
    has_own_images = any(child.has_own_images for child in children.values())
    if has_own_images or any(inner.children or not normalize_split_name(name) for name, inner in inner_directories):
        raise InputError(
            f"{inventory.root} contains whole datasets, {format_truncated_list(datasets)}: pass one, such as "
            f"{inventory.root / datasets[0]}."
        )
    return True


def _read_splits_in_classes(layout: Layout, inventory: Inventory) -> None:
    layout.description = "class directories with split directories"
    labels_by_name = _parse_class_names([_ImageDirectory(inventory, list(inventory.children), None)], layout)
    samples_by_split = defaultdict(list)
    for path in inventory.image_paths:
        if "/" in path:
            class_name, split_name, _ = path.split("/")
            sample = Sample(path, inventory.root / path, labels_by_name[class_name])
            samples_by_split[normalize_split_name(split_name) or UNSPLIT].append(sample)
    for name, samples in samples_by_split.items():
        layout.split_loaders[name] = partial(Split, samples, directory=inventory.root)


def _find_image_directory(inventory: Inventory, parent: Inventory, annotations_path: Path | None) -> _ImageDirectory:
    if annotations_path and inventory is not parent:
        annotations_path /= inventory.root.name
    while inner := find_inner_directory(inventory):
        annotations_path = find_detection_annotations(inventory, inner) or annotations_path
        inventory = inner
    has_classes = annotations_path is None and not all(map(is_container_name, inventory.children))
    return _ImageDirectory(inventory, list(inventory.children) if has_classes else [], annotations_path)


def _parse_class_names(directories: Sequence[_ImageDirectory], layout: Layout) -> dict[str, tuple[str, ...]]:
    """Return the labels of each directory name."""
    image_counts, nested_paths = Counter[str](), []
    for inventory, names, _ in directories:
        names_by_key: dict[str, str] = {}
        for name in names:
            other_name = names_by_key.setdefault(get_label_key(name), name)
            if clean_label(other_name) != clean_label(name):
                raise InputError(f"The labels {other_name!r} and {name!r} differ only in case or spacing: rename one.")
            paths = inventory.children[name].image_paths
            image_counts[format_path(name)] += len(paths)
            nested_paths += next(([f"{name}/{path.partition('/')[0]}/"] for path in paths if "/" in path), [])
    labels_by_cell, notes = parse_labels(image_counts)
    layout.notes += notes
    if nested_paths:
        layout.notes.append(f"Directories inside a class, such as {nested_paths[0]}, are part of that class.")
    names = [name for directory in directories for name in directory.class_names]
    return {name: labels_by_cell[format_path(name)] or (name,) for name in names}


def _create_split(
    directories: Sequence[_ImageDirectory], labels_by_name: Mapping[str, tuple[str, ...]], parent: Path
) -> Split:
    """The IDs of a split with several directories are relative to `parent`."""
    root = directories[0].inventory.root if len(directories) == 1 else parent
    samples, empty_classes = [], []
    for inventory, class_names, _ in directories:
        prefix = "" if inventory.root == root else f"{inventory.root.relative_to(root).as_posix()}/"
        for path in inventory.image_paths:
            labels = labels_by_name[path.partition("/")[0]] if class_names and "/" in path else None
            samples.append(Sample(prefix + path, inventory.root / path, labels))
        used_names = {path.partition("/")[0] for path in inventory.mask_paths}.union(class_names)
        names = (path.name for path in list_subdirectories(inventory.root)) if class_names else ()
        empty_classes += [
            format_path(name)
            for name in names
            if name not in used_names and name.lower() not in _ANNOTATION_DIRECTORY_NAMES
        ]
    return Split(samples, empty_classes, directories[0].annotations_path if len(directories) == 1 else None, root)
