"""Replacing the pseudo labels of the images that a user corrected."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

from wsoldeploy.evaluation.threshold import PSEUDO_MASK_THRESHOLD
from wsoldeploy.inference.manifest import CorrectionsEntry
from wsoldeploy.inference.spec import TaskConfig
from wsoldeploy.pseudo_labels.cache import PseudoLabel
from wsoldeploy.pseudo_labels.corrections import MAX_MASK_SIDE, CorrectedObject, Corrections
from wsoldeploy.training.config import TrainConfig
from wsoldeploy.training.data_splits import DataSplits
from wsoldeploy.vision.boxes import compute_iou_matrix, denormalize_box
from wsoldeploy.vision.images import compute_fit_size
from wsoldeploy.vision.types import FloatArray, Xyxy

_MIN_SPANNING_IOU = 0.7  # of a corrected box with the part of the pseudo mask inside it


@dataclass(frozen=True)
class CorrectedLabel(PseudoLabel):
    objects: Sequence[CorrectedObject] = field(compare=False)  # largest first
    is_multi_label: bool

    def load_masks(self) -> FloatArray:
        """A box takes its shape from the pseudo mask if that spans it, and otherwise is an ellipse."""
        size = compute_fit_size(self.sample.size, MAX_MASK_SIDE // 2)
        with np.load(self.cache_path) as arrays:
            stack = np.array(arrays["mask"] / np.float32(255), ndmin=3)
        pseudo_mask = cv2.resize(stack.max(axis=0), size) if stack.size else np.zeros(size[::-1], np.float32)

        def render_object(item: CorrectedObject) -> FloatArray:
            mask = np.asarray(pseudo_mask * item.render_extent(size), np.float32)
            x, y, width, height = cv2.boundingRect((mask >= PSEUDO_MASK_THRESHOLD).view(np.uint8))
            iou = compute_iou_matrix((x, y, x + width, y + height), denormalize_box(item.box, size))[0, 0]
            return mask if item.mask is None and iou >= _MIN_SPANNING_IOU else item.render_interior(size)

        groups = [[item] for item in self.objects] or [[]]
        if self.is_multi_label:
            groups = [[item for item in self.objects if item.label == name] for name in self.sample.labels or ()]
        masks = np.zeros((len(groups), *size[::-1]), np.float32)
        for mask, group in zip(masks, groups, strict=True):
            for item in group:
                np.maximum(mask, render_object(item), out=mask)
        return masks

    def find_class_boxes(self) -> dict[str, list[Xyxy]]:
        boxes: dict[str, list[Xyxy]] = {}
        for item in self.objects:
            boxes.setdefault(str(item.label), []).append(denormalize_box(item.box, self.sample.size))
        return boxes


def apply_corrections(labels: Iterable[PseudoLabel], corrections: Corrections, task: TaskConfig) -> list[PseudoLabel]:
    def correct_label(label: PseudoLabel) -> PseudoLabel:
        sample, objects = label.sample, sorted(corrections[label.sample.path].objects, key=lambda item: -item.area)
        if task.target_type == "box" and not task.is_multi_label and sample.labels:  # every mask gets the image's class
            objects = [item for item in objects if item.label == sample.label]
        box = denormalize_box(objects[0].box, sample.size) if objects else None
        # An ellipse has background in it, so the confidence keeps a box from being pasted into other scenes.
        confidence = float(bool(objects) and objects[0].mask is not None)
        return CorrectedLabel(sample, box, confidence, label.cache_path, objects, task.is_multi_label)

    return [correct_label(label) if label.sample.is_corrected else label for label in labels]


def summarize_corrections(splits: DataSplits, config: TrainConfig) -> tuple[CorrectionsEntry | None, list[str]]:
    """Return the manifest's entry for the corrections that training uses, and a warning about any others."""
    if not config.corrections:
        return None, []
    learns_masks = any(method.method_class.requires_pseudo_masks for method in config.methods)
    samples = [sample for sample in (splits.all_samples if learns_masks else splits.validation) if sample.is_corrected]
    objects = [item for sample in samples for item in config.corrections[sample.path].objects]
    mask_count = sum(item.mask is not None for item in objects)
    entry = CorrectionsEntry(image_count=len(samples), box_count=len(objects) - mask_count, mask_count=mask_count)
    if len(samples) == len(config.corrections):
        return entry, []
    reason = (
        "the others are unreadable, or beyond a limit on the number of images"
        if learns_masks
        else f"{config.methods[0].name} learns from class labels alone, so only those of validation images count"
    )
    return entry, [f"{len(samples)} of the {len(config.corrections)} corrections are used: {reason}."]
