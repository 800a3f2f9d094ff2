"""The validation of a multi-label model: a threshold per class from the labels, and agreement per class."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from wsoldeploy.evaluation.metrics import compute_top_box_iou
from wsoldeploy.inference.predictions import RawPrediction
from wsoldeploy.inference.predictors.multi_label import MultiLabelPrediction
from wsoldeploy.vision.types import FloatArray, Mask, Xyxy

_CANDIDATE_THRESHOLDS = np.arange(1, 100) / 100
_SMOOTHING_KERNEL = np.bartlett(21) / np.bartlett(21).sum()
_PRIOR_POSITIVE_COUNT = 20  # a class with this many positives gets the mean of its own threshold and the shared one


class ClassBoxTarget(NamedTuple):
    """The pseudo boxes of each of an image's labels, in image pixels. A negative image has none."""

    boxes_by_class: Mapping[str, Sequence[Xyxy]]

    def compute_ious(self, prediction: RawPrediction, thresholds: Sequence[float]) -> list[float]:
        """Return the mean over the classes at each threshold."""
        rows = [
            [self.compute_class_iou(prediction, name, value) for value in thresholds] for name in self.boxes_by_class
        ]
        ious: list[float] = np.mean(rows, axis=0).tolist()
        return ious

    def compute_class_iou(self, prediction: RawPrediction, class_name: str, threshold: float) -> float:
        """Return the best IoU of the class's first box, whether or not the model finds the class present."""
        assert isinstance(prediction, MultiLabelPrediction)
        regions = prediction.find_class_regions(prediction.spec.classes.index(class_name), threshold)
        return compute_top_box_iou([region.xyxy for region in regions], self.boxes_by_class[class_name])


def estimate_class_thresholds(scores: FloatArray, labels: Mask) -> FloatArray:
    """Return the score from which each class is present. The axes of both arguments are image and class.

    It maximizes the F1 score. That of a rare class is noise, so it is shrunk toward the one for all classes.
    """
    shared_threshold = _maximize_f1(scores.ravel(), labels.ravel())
    own_thresholds = np.array([_maximize_f1(*columns) for columns in zip(scores.T, labels.T, strict=True)])
    counts = np.minimum(labels.sum(axis=0), (~labels).sum(axis=0))
    weights = counts / (counts + _PRIOR_POSITIVE_COUNT)
    return np.asarray((weights * own_thresholds + (1 - weights) * shared_threshold).round(4), np.float32)


def _maximize_f1(scores: FloatArray, labels: Mask) -> float:
    true_positives, false_positives = (
        len(values) - np.searchsorted(np.sort(values), _CANDIDATE_THRESHOLDS)
        for values in (scores[labels], scores[~labels])
    )
    f1_scores = 2 * true_positives / np.maximum(true_positives + false_positives + labels.sum(), 1)
    smoothed = np.convolve(f1_scores, _SMOOTHING_KERNEL, mode="same")
    return float(np.median(_CANDIDATE_THRESHOLDS[smoothed >= smoothed.max() - 1e-9]))
