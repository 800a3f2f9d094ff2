"""Image-level metrics, and box metrics with exclusive pixel edges at the image's resolution."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wsoldeploy.vision.boxes import Box, compute_iou_matrix
from wsoldeploy.vision.types import FloatXyxy

MATCH_IOU = 0.5


class ImageDetections(NamedTuple):
    predictions: Sequence[Box]
    ground_truth: Sequence[tuple[FloatXyxy, str]]  # each box, with its class


def compute_top_box_iou(boxes: Sequence[FloatXyxy], target_boxes: Sequence[FloatXyxy]) -> float:
    """Return the highest IoU of the first of `boxes` with any target, or 0 if `boxes` is empty."""
    return float(compute_iou_matrix(boxes[0], target_boxes).max()) if boxes else 0.0


def compute_mean_iou(ious: Sequence[float]) -> float:
    """Return the mean, in percent."""
    return 100 * sum(ious) / len(ious)


def compute_corloc(ious: Sequence[float]) -> float:
    """Return the percentage of `ious` that are at least `MATCH_IOU`."""
    return 100 * sum(iou >= MATCH_IOU for iou in ious) / len(ious)


def compute_auroc(scores: ArrayLike, is_positive: ArrayLike) -> float:
    """Return the area under the ROC curve in percent, or NaN without both positives and negatives. Ties count half."""
    all_scores, positive_flags = np.asarray(scores, np.float64), np.asarray(is_positive, bool)
    positives, negatives = all_scores[positive_flags], np.sort(all_scores[~positive_flags])
    if not positives.size or not negatives.size:
        return np.nan
    ranks = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return float(50 * ranks.mean() / negatives.size)


def compute_average_precision(
    predictions: Sequence[tuple[int, Box]], target_boxes: Mapping[int, Sequence[FloatXyxy]]
) -> float:
    """Return AP50 with all-point interpolation, as in VOC since 2010. The integers are image indices."""
    matched_targets, is_true_positive = set[tuple[int, int]](), list[bool]()
    for image_index, box in sorted(predictions, key=lambda prediction: -prediction[1].score):
        targets = target_boxes.get(image_index)
        ious = compute_iou_matrix(box.xyxy, targets)[0] if targets else np.zeros(1)
        target = image_index, int(ious.argmax())
        is_true_positive.append(bool(ious.max() >= MATCH_IOU) and target not in matched_targets)
        if is_true_positive[-1]:
            matched_targets.add(target)
    precisions = np.cumsum(is_true_positive) / np.arange(1, len(is_true_positive) + 1)
    interpolated_precisions = np.maximum.accumulate(precisions[::-1])[::-1]
    return float(interpolated_precisions @ is_true_positive) / sum(map(len, target_boxes.values()))


def match_clusters_to_classes(
    images: Sequence[ImageDetections], clusters: Sequence[str]
) -> tuple[float, dict[str, str]]:
    """Find the one-to-one assignment with the highest total AP (Siméoni et al., BMVC 2021). This is an oracle metric.

    Returns:
        The mean AP50 over the classes in percent, and the class of each matched cluster.
    """
    from scipy.optimize import linear_sum_assignment  # slow to import

    targets: dict[str, dict[int, list[FloatXyxy]]] = defaultdict(dict)
    predictions: dict[str, list[tuple[int, Box]]] = defaultdict(list)
    for image_index, image in enumerate(images):
        for xyxy, class_name in image.ground_truth:
            targets[class_name].setdefault(image_index, []).append(xyxy)
        for box in image.predictions:
            predictions[box.label].append((image_index, box))
    classes = sorted(targets)
    ap_matrix = np.array(
        [[compute_average_precision(predictions[cluster], targets[name]) for name in classes] for cluster in clusters]
    )
    pairs = [pair for pair in zip(*linear_sum_assignment(ap_matrix, maximize=True), strict=True) if ap_matrix[pair]]
    mean_ap = 100 * float(sum(ap_matrix[pair] for pair in pairs)) / len(classes)
    return mean_ap, {clusters[row]: classes[column] for row, column in pairs}
