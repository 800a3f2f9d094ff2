"""The summary of how `train` reads a dataset. No image is verified, and torch is not imported."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from wsoldeploy.data.dataset import TRAINING_SPLITS, Dataset
from wsoldeploy.data.inventory import Inventory
from wsoldeploy.data.preset_selection import PresetSelection
from wsoldeploy.data.splits import UNSPLIT, Split
from wsoldeploy.training.data_splits import MAX_VALIDATION_COUNT
from wsoldeploy.training.splitting import assign_strata, estimate_validation_count
from wsoldeploy.utils.class_names import sort_class_names
from wsoldeploy.utils.constants import PresetName
from wsoldeploy.utils.errors import InputError, format_truncated_list
from wsoldeploy.utils.files import format_path
from wsoldeploy.utils.sampling import subsample_evenly

_MAX_PRINTED_CLASSES, _MAX_PRINTED_PATHS, _PROBED_IMAGE_COUNT = 40, 10, 200
_TITLE_WIDTH = 11
_ANNOTATION_SUFFIXES = (".json", ".xml", ".geojson")


@dataclass(frozen=True)
class SplitSummary:
    image_count: int
    class_counts: dict[str, int]
    negative_count: int  # images that contain no class, or only the background class
    unlabeled_count: int
    group_count: int


@dataclass(frozen=True)
class DataSummary:
    """The fields are the keys of `train --dry-run --json`."""

    layout: str
    preset: PresetName
    classes: list[str]  # of the training split
    background_class: str | None
    multi_label: bool
    train_count: int
    validation_count: int
    test_count: int
    splits: dict[str, SplitSummary]  # as the dataset defines them
    notes: list[str]
    ignored: dict[str, list[str]]  # the paths for each reason

    def format_text(self) -> str:
        background = f", with the background class {self.background_class!r}" if self.background_class else ""
        estimate = "" if "val" in self.splits else "about "
        sections = {
            "Layout": [self.layout],
            "Preset": [self.preset + background],
            "Images": [
                f"{estimate}{self.train_count} for training, {estimate}{self.validation_count} for validation, "
                f"{self.test_count} for testing"
            ],
            "Classes": [f"{len(self.classes) or 'none'}{', several per image' if self.multi_label else ''}"],
            "Counts": list(self._format_counts()),
            "Notes": self.notes,
            "Ignored": list(self._format_ignored_paths()),
        }
        return "\n".join(
            f"{'' if index else title:<{_TITLE_WIDTH}}{line}"
            for title, lines in sections.items()
            for index, line in enumerate(lines)
        )

    def _format_counts(self) -> Iterator[str]:
        splits = list(self.splits.values())
        classes = sort_class_names(name for split in splits for name in split.class_counts)
        rows = [
            (name, [split.class_counts.get(name, 0) for split in splits]) for name in classes[:_MAX_PRINTED_CLASSES]
        ]
        totals = {
            "(negatives)": [split.negative_count for split in splits],
            "(unlabeled)": [split.unlabeled_count for split in splits],
            "(images)": [split.image_count for split in splits],
            "(groups)": [split.group_count for split in splits],
        }
        rows += [(name, counts) for name, counts in totals.items() if any(counts)]
        width = max(len(name) for name, _ in rows)
        yield " " * width + "".join(f"{name:>9}" for name in self.splits)
        yield from (name.ljust(width) + "".join(f"{count:>9}" for count in counts) for name, counts in rows)
        if len(classes) > _MAX_PRINTED_CLASSES:
            yield f"and {len(classes) - _MAX_PRINTED_CLASSES} more classes"

    def _format_ignored_paths(self) -> Iterator[str]:
        for reason, paths in self.ignored.items():
            yield f"{reason} ({len(paths)})"
            yield from (f"  {path}" for path in paths[:_MAX_PRINTED_PATHS])
            if len(paths) > _MAX_PRINTED_PATHS:
                yield f"  and {len(paths) - _MAX_PRINTED_PATHS} more, which --dry-run --json lists"


def summarize_dataset(
    dataset: Dataset, selection: PresetSelection, validation_fraction: float, max_per_class: int | None
) -> DataSummary:
    """Raise `InputError` if a group is in two splits, or if the training images do not exist."""
    training, notes = dataset.load_split(TRAINING_SPLITS), []
    splits = {name: dataset.load_split([name]) for name in (UNSPLIT, "train", "val") if name in dataset.split_loaders}
    try:
        splits |= {"test": dataset.load_split(["test"])} if "test" in dataset.split_loaders else {}
    except InputError as error:  # training does not need it
        notes.append(f"The test split cannot be read: {error}")
    notes += _check_shared_groups(dataset, splits)
    if not any(sample.path.is_file() for sample in subsample_evenly(training.samples, _PROBED_IMAGE_COUNT)):
        raise InputError(
            f"The images of {dataset.path}, such as {training.samples[0].path}, were not found: pass their directory "
            "as `images`."
        )
    if training.empty_classes:
        notes.append(f"These class directories have no images: {format_truncated_list(training.empty_classes)}.")
    label_set_counts = Counter(sample.labels for sample in training.samples)
    stratum_sizes = Counter[tuple[str, ...] | None]()
    for labels, stratum in assign_strata(label_set_counts).items():
        stratum_sizes[stratum] += label_set_counts[labels]
    sizes = [min(size, max_per_class or size) for size in stratum_sizes.values()]
    train_count = sum(sizes)
    if "val" in splits:
        validation_count = len(splits["val"].samples)
    else:
        fraction = min(validation_fraction, MAX_VALIDATION_COUNT / train_count)
        validation_count = estimate_validation_count(sizes, fraction)
        train_count -= validation_count
    return DataSummary(
        layout=dataset.layout.description,
        preset=selection.preset,
        classes=sort_class_names(label for labels in label_set_counts for label in labels or ()),
        background_class=selection.background_class,
        multi_label=any(len(sample.labels or ()) > 1 for split in splits.values() for sample in split.samples),
        train_count=train_count,
        validation_count=validation_count,
        test_count=len(splits["test"].samples) if "test" in splits else 0,
        splits={name: _summarize_split(split, selection.background_class) for name, split in splits.items()},
        notes=list(map(format_path, [*dataset.layout.notes, *notes])),
        ignored=_list_ignored_paths(dataset, splits),
    )


def _summarize_split(split: Split, background_class: str | None) -> SplitSummary:
    label_set_counts, class_counts = Counter(sample.labels for sample in split.samples), Counter[str]()
    for labels, count in label_set_counts.items():
        class_counts.update(dict.fromkeys(labels or (), count))
    return SplitSummary(
        image_count=len(split.samples),
        class_counts={name: class_counts[name] for name in sort_class_names(class_counts)},
        negative_count=label_set_counts[()] + (label_set_counts[(background_class,)] if background_class else 0),
        unlabeled_count=label_set_counts[None],
        group_count=len({sample.group for sample in split.samples} - {None}),
    )


def _check_shared_groups(dataset: Dataset, splits: Mapping[str, Split]) -> list[str]:
    """Raise `InputError` for a group in two splits. For a public dataset whose splits are fixed, return a note."""
    split_names_by_group: dict[str, str] = {}
    for name, split in splits.items():
        groups = {sample.group for sample in split.samples if sample.group}
        if shared_groups := sorted(groups & split_names_by_group.keys()):
            message = (
                f"The same patient or other group is in both the {split_names_by_group[shared_groups[0]]} and the "
                f"{name} split of {dataset.path}: {format_truncated_list(shared_groups)}."
            )
            if dataset.layout.allows_shared_groups:
                return [message]
            raise InputError(
                f"{message} Move all images of each group into one split, or rename a column that is not a group."
            )
        split_names_by_group |= dict.fromkeys(groups, name)
    return []


def _list_ignored_paths(dataset: Dataset, splits: Mapping[str, Split]) -> dict[str, list[str]]:
    paths_by_reason = defaultdict(list)
    # If one directory is inside the other, only the outer one is listed.
    inventories = {os.path.join(os.path.abspath(inventory.root), ""): inventory for inventory in dataset.inventories}
    for root, inventory in inventories.items():
        if not any(root != other and root.startswith(other) for other in inventories):
            for path, reason in _find_ignored_paths(dataset, inventory, splits):
                paths_by_reason[format_path(reason)].append(format_path(path))
    return dict(paths_by_reason)


def _find_ignored_paths(
    dataset: Dataset, inventory: Inventory, splits: Mapping[str, Split]
) -> Iterator[tuple[str, str]]:
    """Yield each path relative to the directory of `inventory`, with the reason."""

    def get_relative_path(path: Path) -> str:
        return Path(os.path.relpath(path, inventory.root)).as_posix()

    unused_images = set(inventory.listing.paths)
    for split in splits.values():
        prefix = f"{get_relative_path(split.directory or inventory.root)}/".removeprefix("./")
        # Concatenation is much faster, where it gives the same path.
        unused_images.difference_update(
            get_relative_path(sample.path) if prefix[:1] == "." or sample.id[0] in "./" else prefix + sample.id
            for sample in split.samples
        )
    source_paths = set(map(get_relative_path, dataset.layout.source_paths))
    reasons = {get_relative_path(path): reason for path, reason in dataset.layout.ignored_paths.items()}
    default_reason = "images in no table or list" if source_paths else "images outside the dataset's directories"
    for path in sorted(unused_images):
        if path in inventory.mask_paths:
            yield path, "masks, which are ground truth for evaluate"
        else:
            yield path, next((reasons[key] for key in reasons if path.startswith(f"{key}/")), default_reason)
    for path in inventory.listing.other_paths:
        if path not in source_paths:
            yield path, reasons.get(path) or _describe_other_file(path)
    yield from ((path, "hidden, system or wsoldeploy's own files") for path in inventory.listing.excluded_paths)
    yield from inventory.listing.errors.items()


def _describe_other_file(path: str) -> str:
    if path.lower().endswith((".xlsx", ".xls", ".ods", ".parquet")):
        return "tables in an unsupported format: save a label table as CSV"
    if path.lower().endswith(_ANNOTATION_SUFFIXES) or "labels" in path.split("/"):
        return "annotation files, which training never reads"
    return "not in a supported image format"
