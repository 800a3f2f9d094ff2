"""The class labels, splits and groups that the inputs of `localize` have as a dataset."""

import hashlib
import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from wsoldeploy.data.dataset import load_dataset
from wsoldeploy.data.files import InputFiles
from wsoldeploy.data.preset_selection import find_negative_class
from wsoldeploy.data.samples import Sample
from wsoldeploy.data.splits import SPLIT_NAMES, normalize_split_name
from wsoldeploy.inference.localizer import Localizer
from wsoldeploy.inference.spec import ModelSpec
from wsoldeploy.utils.class_names import find_class_index, sort_class_names
from wsoldeploy.utils.errors import InputError, format_truncated_list

logger = logging.getLogger(__name__)


@dataclass
class InputLabels:
    """The mappings are by the path of a result."""

    classes: list[str]  # of the dataset's boxes
    labels: dict[str, tuple[str, ...]] = field(default_factory=dict)  # among `classes`; () for a negative
    splits: dict[str, str] = field(default_factory=dict)
    groups: dict[str, str] = field(default_factory=dict)
    unused_classes: list[str] = field(default_factory=list)  # that could name the boxes of a model without classes

    def compute_split_key(self, path: str) -> float:
        """Return a number in [0, 1) that is the same for a group, and does not change when images are added."""
        digest = hashlib.sha256(os.fsencode(self.groups.get(path, path))).digest()
        return int.from_bytes(digest[:6]) / 2**48


def read_input_labels(inputs: InputFiles, localizer: Localizer, use_labels: bool | None) -> InputLabels:
    """By default, labels are used outside of a test split, if most are the model's classes and none is requested."""
    spec, use_labels = localizer.spec, False if use_labels is None and localizer.class_name else use_labels
    result, labels_by_path = InputLabels(spec.labels), {}
    for split_name, sample in _iterate_samples(inputs, spec, use_labels):
        if split_name:
            result.splits[sample.id] = split_name
        if sample.group:
            result.groups[sample.id] = sample.group
        if sample.labels is not None and (use_labels or split_name != "test"):
            labels_by_path[sample.id] = sample.labels
    if len(set(result.groups.values())) < 2:
        result.groups = {}
    names = sort_class_names(name for labels in labels_by_path.values() for name in labels)
    background_names = {spec.task.background_class, spec.task.negative_class}
    classes = spec.classes or [name for name in names if not find_negative_class([name], None)]
    matches = {name: classes[index] for name in names if (index := find_class_index(name, classes)) is not None}
    negative_names = {
        name for name in names if (matches[name] in background_names if name in matches else _is_negative(name, spec))
    }
    if use_labels and not matches:
        found = f"only {format_truncated_list(names)}, none of which is a class of the model" if names else "none"
        raise InputError(f"`use_labels` needs class directories or a table of labels, and the input has {found}.")
    is_model_dataset = bool(spec.classes) and 2 * len(matches.keys() | negative_names) > len(names) and bool(matches)
    if not (use_labels or (use_labels is None and is_model_dataset)):
        result.unused_classes = classes if use_labels is None and not spec.classes else []
        return result
    result.classes = classes
    result.labels = {
        path: tuple(dict.fromkeys(matches[name] for name in labels if name not in negative_names))
        for path, labels in labels_by_path.items()
        if all(name in matches or name in negative_names for name in labels)
    }
    return result


def _is_negative(name: str, spec: ModelSpec) -> bool:
    return name == spec.task.negative_class or bool(find_negative_class([name], None))


def _iterate_samples(
    inputs: InputFiles, spec: ModelSpec, use_labels: bool | None
) -> Iterator[tuple[str | None, Sample]]:
    """Yield each sample with its split. Its ID is the path of its result."""
    directories = [source for source in inputs.sources if source.is_dir()]
    for directory in directories:
        directory_split = normalize_split_name(directory.name)
        # A shell expands `data/*` to the class directories.
        default_labels = (directory.name,) if len(directories) > 1 and not directory_split else None
        try:
            dataset = load_dataset(directory, include_slides=bool(spec.task.tiling))
            splits = {name: load_split() for name, load_split in dataset.split_loaders.items()}
        except InputError as error:
            if use_labels:
                raise
            if use_labels is None and spec.classes and len(inputs.video_paths) < len(inputs.paths):
                logger.warning("No labels or splits are taken from %s, which is not a dataset: %s", directory, error)
            continue
        for name, split in splits.items():
            for sample in split.samples:
                if (path := Path(os.path.abspath(sample.path))).is_relative_to(inputs.root):
                    labels = default_labels if sample.labels is None else sample.labels
                    sample = replace(sample, id=path.relative_to(inputs.root).as_posix(), labels=labels)
                    yield name if name in SPLIT_NAMES else directory_split, sample
