"""Average precision at an IoU of 0.5, by the conventions of pycocotools."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from wsoldeploy.evaluation.metrics import MATCH_IOU
from wsoldeploy.vision.boxes import compute_iou_matrix
from wsoldeploy.vision.types import FloatXyxy

MAX_DETECTION_COUNT = 100  # per image

_RECALL_THRESHOLDS = np.linspace(0, 1, 101)


def match_detections(
    detections: Sequence[tuple[FloatXyxy, float]], targets: Sequence[FloatXyxy], crowds: Sequence[FloatXyxy]
) -> list[tuple[float, bool]]:
    """Return the score of each of one image's `detections`, and whether it is a true positive.

    From the highest score, each takes the best unmatched target. One that instead lies on a crowd is omitted.
    """
    target_array, crowd_array = np.reshape(targets, (-1, 4)), np.reshape(crowds, (-1, 4))
    is_unmatched, matches = np.ones(len(targets), bool), []
    for box, score in sorted(detections, key=lambda detection: -detection[1])[:MAX_DETECTION_COUNT]:
        ious = compute_iou_matrix(box, target_array)[0] * is_unmatched
        if is_match := bool(ious.max(initial=0) >= MATCH_IOU):
            is_unmatched[-1 - ious[::-1].argmax()] = False  # the last of equal targets
        if is_match or not _is_on_crowd(box, crowd_array):
            matches.append((score, is_match))
    return matches


def compute_coco_ap(matches: NDArray[np.float64], target_count: float) -> float:
    """Return the mean precision at 101 recall levels, in percent. `matches` has the rows of `match_detections`."""
    true_positives = matches[np.argsort(-matches[:, 0], kind="stable"), 1].cumsum()
    precisions = np.append(true_positives / np.arange(1, len(matches) + 1), 0)
    interpolated_precisions = np.maximum.accumulate(precisions[::-1])[::-1]
    return float(
        100 * interpolated_precisions[np.searchsorted(true_positives / target_count, _RECALL_THRESHOLDS)].mean()
    )


def _is_on_crowd(box: FloatXyxy, crowds: NDArray[np.float64]) -> bool:
    overlaps = (np.minimum(box[2:], crowds[:, 2:]) - np.maximum(box[:2], crowds[:, :2])).clip(min=0).prod(axis=1)
    return bool(overlaps.max(initial=0) >= MATCH_IOU * (box[2] - box[0]) * (box[3] - box[1]) > 0)
