"""Which images are scored, which of them are negatives, and which annotated regions are foreground."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from wsoldeploy.data.preset_selection import find_background_class
from wsoldeploy.data.samples import Sample
from wsoldeploy.evaluation.ground_truth.types import GroundTruth
from wsoldeploy.inference.spec import TaskConfig
from wsoldeploy.utils.class_names import match_labels_to_classes
from wsoldeploy.utils.errors import InputError, format_truncated_list

logger = logging.getLogger(__name__)


class TruthSelection(NamedTuple):
    entries: dict[str, GroundTruth]  # by the IDs of the samples to score
    background_labels: set[str]


def select_ground_truth(
    samples: Sequence[Sample], ground_truth: Mapping[str, GroundTruth], classes: Sequence[str], task: TaskConfig
) -> TruthSelection:
    """An image without an annotation is scored only if its labels say that it is a negative."""
    background_labels = _find_background_labels(
        {label for sample in samples for label in sample.labels or ()}, classes, task
    )
    entries = {}
    for sample in samples:
        if (entry := ground_truth.get(sample.id)) and not entry.is_unlocated:
            entries[sample.id] = entry
        elif sample.labels is not None and background_labels.issuperset(sample.labels):
            entries[sample.id] = GroundTruth()
    if not entries:
        raise InputError("None of the images has a ground-truth box or mask.")
    if other_ids := [sample.id for sample in samples if sample.id not in entries]:
        logger.warning(
            "No ground-truth box or mask was found for %s. To score a negative, give it an empty annotation.",
            format_truncated_list(other_ids),
        )
    _warn_about_labeled_negatives([sample for sample in samples if sample.id in entries], entries, background_labels)
    if task.target_type == "mask":
        entries = _remove_background_regions(entries, classes, task)
        if any(not box.shapes for entry in entries.values() if not entry.has_mask for box in entry.boxes):
            logger.warning("The ground truth has boxes without masks. The pixel metrics count them as filled.")
    return TruthSelection(entries, background_labels)


def _find_background_labels(labels: Collection[str], classes: Sequence[str], task: TaskConfig) -> set[str]:
    """A model with mask targets decides for its own classes. Other labels are recognized by name, such as `good`."""
    indices = match_labels_to_classes(labels, classes) if task.target_type == "mask" else {}
    return {
        label
        for label in labels
        if (
            classes[indices[label]] == task.background_class
            if label in indices
            else find_background_class([label], None, is_histology=False)
        )
    }


def _warn_about_labeled_negatives(
    samples: Sequence[Sample], entries: Mapping[str, GroundTruth], background_labels: set[str]
) -> None:
    empty_ids = {sample_id for sample_id, entry in entries.items() if not entry.boxes and not entry.mask_paths}
    object_labels = {label for sample in samples if sample.id not in empty_ids for label in sample.labels or ()}
    object_labels -= background_labels
    if conflicts := [s.id for s in samples if s.id in empty_ids and not object_labels.isdisjoint(s.labels or ())]:
        names = format_truncated_list(conflicts)
        logger.warning("The ground truth has no object in %s, although their class has objects in other images.", names)


def _remove_background_regions(
    entries: dict[str, GroundTruth], classes: Sequence[str], task: TaskConfig
) -> dict[str, GroundTruth]:
    """Remove the background class. A slide viewer's file may also outline other tissue, such as stroma beside tumor."""
    labels = {box.label for entry in entries.values() for box in entry.boxes if box.label}
    known_labels = {label: classes[index] for label, index in match_labels_to_classes(labels, classes).items()}
    removed_labels = {label for label, name in known_labels.items() if name == task.background_class}
    is_outline_format = any(entry.is_outline_format for entry in entries.values())
    if is_outline_format and (foreground_labels := set(known_labels) - removed_labels):
        removed_labels = labels - foreground_labels
    if not removed_labels:
        return entries
    names = format_truncated_list(sorted(removed_labels))
    logger.warning("The regions named %s count as background, since the model does not localize them.", names)
    return {
        sample_id: replace(entry, boxes=[box for box in entry.boxes if box.label not in removed_labels])
        for sample_id, entry in entries.items()
    }
