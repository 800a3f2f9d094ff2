"""Reading `train --corrections`. No other module gives training an annotation, and this one is imported only for it."""

import logging
import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from wsoldeploy.data.dataset import Dataset
from wsoldeploy.data.samples import Sample
from wsoldeploy.data.splits import UNSPLIT, find_split_word, normalize_split_name
from wsoldeploy.evaluation.ground_truth.loader import read_annotations
from wsoldeploy.evaluation.ground_truth.masks import derive_boxes, rasterize_ground_truth
from wsoldeploy.evaluation.ground_truth.matching import AmbiguousNameError
from wsoldeploy.evaluation.ground_truth.types import GroundTruth, GroundTruthBox
from wsoldeploy.evaluation.pixel_metrics import resize_mask
from wsoldeploy.outputs.markers import LocalizeMarker
from wsoldeploy.outputs.ownership import LEDGER_FILE, is_unmodified, open_ledger
from wsoldeploy.pseudo_labels.corrections import MAX_MASK_SIDE, CorrectedObject, Correction
from wsoldeploy.utils.class_names import find_class_index, sort_class_names
from wsoldeploy.utils.errors import ImageError, InputError, format_truncated_list
from wsoldeploy.utils.files import compute_sha256
from wsoldeploy.vision.images import compute_fit_size, read_image_size
from wsoldeploy.vision.types import Size

logger = logging.getLogger(__name__)

_LEARNED_SPLITS = ("train", "val", UNSPLIT)


def load_corrections(
    path: Path, dataset: Dataset, background_class: str | None
) -> tuple[Dataset, dict[Path, Correction]]:
    """Return `dataset` with the corrected images marked and relabeled, and their corrections by image path."""
    splits = {name: dataset.load_split([name]).samples for name in dataset.split_loaders}
    annotations = _read_annotations(path, splits, dataset.path)
    learned_samples = [sample for name in _LEARNED_SPLITS for sample in splits.get(name, ())]
    test_paths = {sample.path for name in splits.keys() - set(_LEARNED_SPLITS) for sample in splits[name]}
    if refused_paths := sorted(map(str, test_paths & annotations.keys())):
        raise InputError(
            f"`corrections` has {len(refused_paths)} test images, which must not inform training: "
            f"{format_truncated_list(refused_paths)}. Remove them from it, or move them to the training split."
        )
    _warn_about_test_copies(annotations.keys(), test_paths)
    classes = sort_class_names(label for sample in learned_samples for label in sample.labels or ())
    label_counts = {len(sample.labels or ()) for sample in learned_samples}
    is_multi_label = max(label_counts) > 1 or (label_counts == {0, 1} and background_class is None)
    corrections, samples_by_path = {}, {}
    for sample in learned_samples:
        if annotation := annotations.get(sample.path):
            try:
                objects = _create_objects(annotation, read_image_size(sample.path), classes)
            except ImageError as error:
                raise InputError(f"`corrections` cannot be applied to {sample.path}: {error}.") from error
            labels, objects = _resolve_labels(sample, objects, classes, background_class, is_multi_label)
            corrections[sample.path] = Correction(objects)
            samples_by_path[sample.path] = replace(sample, labels=labels, is_corrected=True)
            if set(labels or ()) != set(sample.labels or ()):
                logger.info("Its correction changes the labels of %r to %s.", sample.id, list(labels or ()))
    return dataset.replace_samples(samples_by_path), corrections


def _read_annotations(path: Path, splits: dict[str, list[Sample]], root: Path) -> dict[Path, GroundTruth]:
    """Return the annotations by image path. Test images are candidates too, so that they can be refused."""
    edited_paths, unmatched_names = _find_edited_inputs(path), list[str]()

    def read_entries(samples: Iterable[Sample]) -> dict[Path, GroundTruth]:
        candidates = [
            replace(sample, id=Path(os.path.relpath(sample.path, root)).as_posix())
            for sample in samples
            if edited_paths is None or Path(os.path.abspath(sample.path)) in edited_paths
        ]
        entries = read_annotations(path, candidates, unmatched_names=unmatched_names) if candidates else {}
        return {sample.path: entries[sample.id] for sample in candidates if sample.id in entries}

    try:
        entries = read_entries({sample.path: sample for samples in splits.values() for sample in samples}.values())
    except AmbiguousNameError:  # a name such as train.json or labels/train tells which split is meant
        if (split_name := find_split_word(path.stem) or normalize_split_name(path.parent.name)) not in splits:
            raise
        entries = read_entries(splits[split_name])
    if any(entry.is_prediction for entry in entries.values()):
        raise InputError(f"`corrections` {path} has only predictions: submit tasks in Label Studio, and export them.")
    if not (entries := {image_path: entry for image_path, entry in entries.items() if not entry.is_unlocated}):
        raise InputError(f"`corrections` {path} has no box or mask for an image of `data`.")
    if unmatched_names and edited_paths is None:
        message = f"`corrections` {path} has images that are not in `data`: {format_truncated_list(unmatched_names)}."
        if path.is_file():
            raise InputError(f"{message} Remove them from it, or add them to the training split.")
        logger.warning("%s They are ignored.", message)
    return entries


def _find_edited_inputs(path: Path) -> set[Path] | None:
    """In an output directory of `localize`, a file that the user has not edited is a prediction, not a correction.

    Return the inputs of the edited files, or None if any image may have a correction.
    """
    path = Path(os.path.abspath(path))
    directory = next((parent for parent in (path, *path.parents) if (parent / LEDGER_FILE).is_file()), None)
    if not (directory and path.exists() and (marker := LocalizeMarker.read_file(directory))):
        return None
    if directory == path:
        raise InputError(f"`corrections` {path} is an output directory: pass the file or subdirectory that you edited.")
    with open_ledger(directory) as ledger:
        name = (path.parent if path.suffix == ".yaml" else path).relative_to(directory).as_posix()
        if not (records := dict(ledger.iterate_records(name))):
            return None
    edited_inputs = {
        record.input_path
        for name, record in records.items()
        if (directory / name).is_file() and not is_unmodified(directory / name, record)
    }
    if path.is_file() and edited_inputs == {None} and path.suffix != ".yaml":
        return None
    if not (edited_paths := {Path(marker.root, input_path) for input_path in filter(None, edited_inputs)}):
        raise InputError(f"`corrections` {path} has the predictions of localize, and none of them was edited.")
    return edited_paths


def _warn_about_test_copies(corrected_paths: Collection[Path], test_paths: Collection[Path]) -> None:
    sizes = {path.stat().st_size for path in corrected_paths if path.is_file()}
    checksums = {compute_sha256(path) for path in test_paths if path.is_file() and path.stat().st_size in sizes}
    if copies := [str(path) for path in corrected_paths if checksums and compute_sha256(path) in checksums]:
        logger.warning(
            "These corrected images are copies of test images, whose scores they will inflate: %s.",
            format_truncated_list(copies),
        )


def _create_objects(annotation: GroundTruth, image_size: Size, classes: Sequence[str]) -> list[CorrectedObject]:
    """An object's label is None unless it is one of `classes`."""
    mask_size, objects = compute_fit_size(image_size, MAX_MASK_SIDE), []

    def add_object(box: GroundTruthBox, outline: GroundTruth | None) -> None:
        mask = resize_mask(rasterize_ground_truth(outline, image_size).grid.foreground, mask_size) if outline else None
        x0, y0, x1, y1 = np.clip(np.divide(box.xyxy, image_size * 2), 0, 1).tolist()
        if x1 <= x0 or y1 <= y0:
            raise ImageError(f"its box {[round(edge) for edge in box.xyxy]} has no area within the image")
        index = find_class_index(box.label, classes) if box.label else None
        objects.append(CorrectedObject(None if index is None else classes[index], (x0, y0, x1, y1), mask))

    for mask_path in annotation.mask_paths or ():
        outline = replace(annotation, mask_paths=[mask_path])
        if boxes := derive_boxes(rasterize_ground_truth(outline, image_size).grid.foreground, image_size, None):
            edges = np.array([box.xyxy for box in boxes])
            xyxy = [*edges[:, :2].min(axis=0), *edges[:, 2:].max(axis=0)]
            add_object(GroundTruthBox(xyxy, annotation.mask_labels.get(mask_path)), outline)
    for box in annotation.boxes if annotation.mask_paths is None else ():
        outline = replace(annotation, boxes=[box._replace(is_crowd=False)])
        add_object(outline.scale_boxes(image_size)[0], outline if box.shapes else None)
    return objects


def _resolve_labels(
    sample: Sample,
    objects: Sequence[CorrectedObject],
    classes: Sequence[str],
    background_class: str | None,
    is_multi_label: bool,
) -> tuple[tuple[str, ...] | None, list[CorrectedObject]]:
    """Return the image's labels as the objects state them, and the objects. One without a class gets the image's."""
    objects = [item for item in objects if item.label is None or item.label != background_class]
    if not classes:
        return sample.labels, objects
    own_labels = [name for name in sample.labels or () if name != background_class]
    default_labels = own_labels or [name for name in classes if name != background_class]
    if any(item.label is None for item in objects):
        if len(default_labels) != 1:
            raise InputError(
                f"`corrections` has an object in {sample.id!r} whose class is unknown: name it after one of "
                f"{format_truncated_list(classes)}."
            )
        objects = [item._replace(label=item.label or default_labels[0]) for item in objects]
    labels = tuple(dict.fromkeys(str(item.label) for item in sorted(objects, key=lambda item: -item.area)))
    if not labels and background_class:
        return (background_class,) if background_class in classes else (), objects
    if is_multi_label:
        return labels, objects
    return sample.labels if not labels or set(own_labels) & set(labels) else labels[:1], objects
