"""The measurements of one image, from which `MetricAccumulator` computes the metrics of a dataset."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wsoldeploy.evaluation import coco_ap, pixel_metrics, wsol_benchmark
from wsoldeploy.evaluation.metrics import MATCH_IOU, compute_top_box_iou
from wsoldeploy.evaluation.slides.detections import SlidePrediction
from wsoldeploy.evaluation.wsol_benchmark import BENCHMARK_SIZE, IOU_PERCENTAGES
from wsoldeploy.vision.boxes import Box
from wsoldeploy.vision.types import FloatXyxy, Mask, Size

Measurement = tuple[str, Any]  # a name, and a number or an array

_LOOSE_MATCH_IOU = 0.3


@dataclass(frozen=True)
class EvaluationInput:
    """The prediction for one image. The metrics that need a field which is None are omitted."""

    image_size: Size
    boxes: Sequence[FloatXyxy] | None = None
    score_map: NDArray[Any] | None = None
    mask: Mask | None = None
    is_calibrated: bool = False  # whether `score_map` is comparable across images
    is_normalized: bool = True  # whether `score_map` is from 0 to 1
    ranked_labels: Sequence[str] = ()  # by descending score
    foreground_score: float | None = None  # 1 minus the score of the background class
    box_labels: Sequence[str] = ()
    box_scores: Sequence[float] = ()
    cluster_boxes: Sequence[Box] = ()  # from a detector
    scan_origin: Sequence[float] = (0, 0)  # of a slide
    slide: SlidePrediction | None = None  # only in a dataset of whole slides

    def select_boxes(self, label: str) -> EvaluationInput:
        """Return a copy that has only the boxes of the class `label`."""
        flags = [box_label == label for box_label in self.box_labels]
        boxes, scores = list(compress(self.boxes or [], flags)), list(compress(self.box_scores, flags))
        return replace(self, boxes=boxes, box_labels=[label] * len(boxes), box_scores=scores)


def compute_presence_metrics(prediction: EvaluationInput, is_negative: bool) -> Iterator[Measurement]:
    """Score whether the prediction finds an object, against whether the ground truth has one."""
    yield "negative_count", is_negative
    if prediction.foreground_score is not None:
        score = prediction.foreground_score
    elif prediction.boxes is None and prediction.score_map is not None:
        score = float(np.nan_to_num(prediction.score_map, nan=-np.inf).max())
    else:
        score = max(prediction.box_scores, default=0)
    yield "image_auroc", [(score, not is_negative)]
    if is_negative and prediction.boxes is not None:
        yield "false_positive_rate", bool(prediction.boxes)


def compute_detection_metrics(
    prediction: EvaluationInput, target_boxes: Sequence[FloatXyxy], crowd_boxes: Sequence[FloatXyxy]
) -> Iterator[Measurement]:
    detections = list(zip(prediction.boxes or [], prediction.box_scores, strict=True))
    yield "box_matches", coco_ap.match_detections(detections, target_boxes, crowd_boxes)
    yield "target_count", len(target_boxes)


def compute_corloc_metrics(prediction: EvaluationInput, target_boxes: Sequence[FloatXyxy]) -> Iterator[Measurement]:
    """Compare the first box of a prediction that is not conditioned on a class with the boxes of all classes."""
    if prediction.boxes is not None:
        iou = compute_top_box_iou(prediction.boxes, target_boxes)
        yield from {"corloc": iou >= MATCH_IOU, "corloc_30": iou >= _LOOSE_MATCH_IOU, "corloc_mean_iou": iou}.items()


def compute_gt_known_metrics(
    prediction: EvaluationInput, target_boxes: Sequence[FloatXyxy], label: str | None
) -> Iterator[Measurement]:
    """Compare the prediction for the class `label` with that class's boxes. `label` is None without classes."""
    if prediction.boxes is not None:
        iou = compute_top_box_iou(prediction.boxes, target_boxes)
        yield "mean_iou", iou
        if label is not None:
            is_match, is_top1 = iou >= MATCH_IOU, label == prediction.ranked_labels[0]
            yield "gt_known", is_match
            yield "top1_cls", is_top1
            yield "top1_loc", is_match and is_top1
            yield "top5_loc", is_match and label in prediction.ranked_labels[:5]
    if prediction.score_map is not None:
        score_map = wsol_benchmark.resize_map_for_benchmark(prediction.score_map, normalize=True)
        row, column = divmod(int(score_map.argmax()), BENCHMARK_SIZE)
        x, y = np.array([column + 0.5, row + 0.5]) * prediction.image_size / BENCHMARK_SIZE
        yield (
            "pointing_game",
            score_map.any() and any(x0 <= x <= x1 and y0 <= y <= y1 for x0, y0, x1, y1 in target_boxes),
        )
        ious = wsol_benchmark.compute_ious_per_threshold(score_map, target_boxes, prediction.image_size)
        yield "iou_per_threshold", ious[0]
        yield "matches_per_threshold", np.stack([ious >= percentage / 100 for percentage in IOU_PERCENTAGES], axis=1)


def compute_classification_metrics(
    prediction: EvaluationInput, labels: Sequence[str], background_class: str | None
) -> Iterator[Measurement]:
    """Score the image-level prediction of a model with mask targets. Any of the image's `labels` is correct."""
    is_background = set(labels) == {background_class}
    yield "top1_cls", prediction.ranked_labels[0] in labels
    if prediction.foreground_score is not None:
        yield "auc", [(prediction.foreground_score, not is_background)]
    if is_background:
        yield "background_clear", not prediction.boxes


def compute_pixel_metrics(prediction: EvaluationInput, foreground: Mask, ignored: Mask) -> Iterator[Measurement]:
    """`foreground` and `ignored` are ground-truth masks at the benchmark's size."""
    if prediction.score_map is not None:
        score_map = wsol_benchmark.resize_map_for_benchmark(
            prediction.score_map, normalize=not prediction.is_calibrated
        )
        yield "pixel_histograms", wsol_benchmark.compute_pixel_histograms(score_map, foreground, ignored)
    if prediction.mask is not None:
        mask = wsol_benchmark.resize_mask_for_benchmark(prediction.mask) & (foreground | ~ignored)
        yield "dice_terms", np.array([2 * (mask & foreground).sum(), mask.sum() + foreground.sum()])


def compute_grid_metrics(prediction: EvaluationInput, foreground: Mask, ignored: Mask) -> Iterator[Measurement]:
    """`foreground` and `ignored` are ground-truth masks at the image's resolution."""
    if prediction.score_map is not None:
        histograms = pixel_metrics.compute_score_histograms(
            prediction.score_map, foreground, ignored, is_normalized=prediction.is_normalized
        )
        yield "quantized_histograms" if prediction.is_normalized else "float_histograms", histograms
    if prediction.mask is not None:
        mask = pixel_metrics.resize_mask(prediction.mask, (foreground.shape[1], foreground.shape[0]))
        yield "overlap_areas", pixel_metrics.count_overlap(mask, foreground, ignored)
    yield "has_background_pixels", not foreground.all()
