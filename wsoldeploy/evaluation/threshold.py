"""Selection of the threshold and the epoch on pseudo labels (Murtaza et al., WACV 2025)."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from wsoldeploy.evaluation.metrics import compute_mean_iou
from wsoldeploy.evaluation.multi_label import ClassBoxTarget
from wsoldeploy.inference.predictions import DetectorPrediction, RawPrediction
from wsoldeploy.utils.parallel import map_in_order
from wsoldeploy.vision.boxes import compute_iou_matrix
from wsoldeploy.vision.regions import merge_region_masks
from wsoldeploy.vision.types import FloatArray, Xyxy

THRESHOLDS = [step / 50 for step in range(1, 50)]
PSEUDO_MASK_THRESHOLD = 0.5

_SMOOTHING_RADIUS = 5  # thresholds on each side
_MAX_FALSE_POSITIVE_RATE, _FALSE_POSITIVE_CONFIDENCE, _MAX_MISS_RATE = 0.1, 0.8, 0.05  # for the anomaly preset
_PRESENCE_MARGIN = 0.05  # logits; keeps the calibrating negative clear despite rounding
_MAX_SEED_FALSE_POSITIVE_RATE = 0.2
_MIN_SCORE_STD = 0.02  # keeps the limit away from a class whose scores saturate
_MAX_DETECTOR_IOU_LOSS = 0.1  # points of mean IoU
_MIN_BACKGROUND_CLEAR_FRACTION = 0.95  # of background tiles must have no region, since a slide is mostly background


class BoxTarget(NamedTuple):
    """A pseudo box, in image pixels."""

    box: Xyxy

    def compute_ious(self, prediction: RawPrediction, thresholds: Sequence[float]) -> list[float]:
        """Return the IoU of the first box at each threshold. It is 0 if there is no box."""
        region_lists = map(prediction.find_regions, thresholds)
        boxes = [regions[0].xyxy if regions else (0, 0, 0, 0) for regions in region_lists]
        ious: list[float] = compute_iou_matrix(self.box, boxes)[0].tolist()
        return ious


class MaskTarget(NamedTuple):
    """A soft pseudo mask, at any resolution."""

    soft_mask: FloatArray

    def resize_like(self, prediction: RawPrediction) -> FloatArray:
        return np.asarray(cv2.resize(self.soft_mask, prediction.score_map.shape[::-1]), np.float32)

    def compute_ious(self, prediction: RawPrediction, thresholds: Sequence[float]) -> list[float]:
        """Return the IoU of the union of all regions at each threshold. It is 1 if both masks are empty."""
        target_mask, ious = self.resize_like(prediction) >= PSEUDO_MASK_THRESHOLD, []
        for threshold in thresholds:
            mask = merge_region_masks(prediction.find_regions(threshold), target_mask.shape)
            union = np.count_nonzero(mask | target_mask)
            ious.append(float(np.count_nonzero(mask & target_mask) / union) if union else 1.0)
        return ious


Target = BoxTarget | ClassBoxTarget | MaskTarget


class ThresholdEstimate(NamedTuple):
    threshold: float
    mean_iou: float  # in percent
    curve: list[tuple[float, float]]  # the mean IoU at each threshold


class EpochMetrics(NamedTuple):
    mean_iou: float  # with the pseudo labels, at this epoch's best threshold
    accuracy: float | None  # None without labels


def select_best_epoch(history: Sequence[EpochMetrics]) -> int:
    """Return the 1-based epoch with the highest mean IoU. The earliest wins a tie."""
    return 1 + int(np.argmax([metrics.mean_iou for metrics in history]))


def score_predictions(predictions: Sequence[RawPrediction], targets: Sequence[Target], threshold: float) -> float:
    """Return the mean IoU, in percent."""
    pairs = _pair_targets(targets, predictions)
    return compute_mean_iou([target.compute_ious(prediction, [threshold])[0] for target, prediction in pairs])


def estimate_threshold(predictions: Sequence[RawPrediction], targets: Sequence[Target]) -> ThresholdEstimate:
    pairs = _pair_targets(targets, predictions)
    ious = np.array(list(map_in_order(lambda pair: pair[0].compute_ious(pair[1], THRESHOLDS), pairs)))
    mean_ious = [compute_mean_iou(column) for column in ious.T.tolist()]
    if isinstance(predictions[0], DetectorPrediction):
        # A lower threshold only adds boxes after the first, so select the highest one with a negligible loss.
        acceptable = np.flatnonzero(np.array(mean_ious) >= mean_ious[0] - _MAX_DETECTOR_IOU_LOSS)
        return _create_estimate(mean_ious, int(acceptable[-1]))
    is_background = [
        isinstance(target, MaskTarget) and target.resize_like(prediction).max() < PSEUDO_MASK_THRESHOLD
        for target, prediction in pairs
    ]
    if not any(is_background):
        return select_threshold(mean_ious)
    clear_fractions = ious[np.array(is_background)].mean(axis=0)
    is_allowed = clear_fractions >= min(_MIN_BACKGROUND_CLEAR_FRACTION, clear_fractions.max())
    return select_threshold(mean_ious, min_index=int(is_allowed.argmax()))


def estimate_presence_offset(negative_scores: ArrayLike, positive_scores: ArrayLike, threshold: float) -> float:
    """Return the offset of the foreground score's logit at which the images that should get regions reach `threshold`.

    With 80% confidence, at most 10% of new negatives reach it, if there are 16 or more `negative_scores` (a one-sided
    tolerance limit). If the positives score far higher, the limit is halfway between the classes.
    """
    from scipy.special import bdtr, logit  # slow to import

    negatives, positives = (
        logit(np.sort(np.clip(scores, 1e-9, 1 - 1e-9))) for scores in (negative_scores, positive_scores)
    )
    limit = 0.0
    if negatives.size:
        probabilities = bdtr(np.arange(negatives.size), negatives.size, _MAX_FALSE_POSITIVE_RATE)
        allowed_count = max(0, int((probabilities <= 1 - _FALSE_POSITIVE_CONFIDENCE).sum()) - 1)
        limit = negatives[-1 - allowed_count] + _PRESENCE_MARGIN
        limit = max(0, limit, (limit + np.quantile(positives, _MAX_MISS_RATE)) / 2 if positives.size else 0)
    return float(limit - logit(threshold))


def estimate_seed_margin(negative_scores: FloatArray, positive_scores: FloatArray, threshold: float) -> float:
    """Return the logits above `threshold` at which false alarms and misses are equally frequent.

    Each class's scores are modeled as a normal distribution, since a quantile of a few dozen tiles is noise. If the
    classes overlap much, the margin is raised until at most a fifth of the negatives reach it.
    """
    from scipy.special import logit  # slow to import

    if not (negative_scores.size and positive_scores.size):
        return 0
    weights = positive_scores.std() + _MIN_SCORE_STD, negative_scores.std() + _MIN_SCORE_STD
    seed_threshold = np.average([negative_scores.mean(), positive_scores.mean()], weights=weights)
    seed_threshold = max(
        seed_threshold, np.quantile(negative_scores, 1 - _MAX_SEED_FALSE_POSITIVE_RATE, method="higher") + 1e-3
    )
    return float(logit(np.clip(seed_threshold, 1e-3, 1 - 1e-3)) - logit(threshold))


def select_threshold(mean_ious: Sequence[float], min_index: int = 0) -> ThresholdEstimate:
    """Select the maximum of the smoothed curve. On a few hundred images, the maximum of the raw curve is noise."""
    kernel = np.bartlett(2 * _SMOOTHING_RADIUS + 3)[1:-1]
    smoothed = np.convolve(np.pad(mean_ious, _SMOOTHING_RADIUS, mode="edge"), kernel, mode="valid")
    return _create_estimate(mean_ious, min_index + int(smoothed[min_index:].argmax()))


def _pair_targets(
    targets: Sequence[Target], predictions: Sequence[RawPrediction]
) -> list[tuple[Target, RawPrediction]]:
    """Omit the negatives of a multi-label model, which calibrate only its class thresholds."""
    pairs = zip(targets, predictions, strict=True)
    return [pair for pair in pairs if not isinstance(pair[0], ClassBoxTarget) or pair[0].boxes_by_class]


def _create_estimate(mean_ious: Sequence[float], index: int) -> ThresholdEstimate:
    return ThresholdEstimate(THRESHOLDS[index], mean_ious[index], list(zip(THRESHOLDS, mean_ious, strict=True)))
