"""The accumulation of measurements into metrics. Only the scores of images and boxes are kept in memory."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from wsoldeploy.evaluation import coco_ap, wsol_benchmark
from wsoldeploy.evaluation.measurements import Measurement
from wsoldeploy.evaluation.metrics import compute_auroc
from wsoldeploy.evaluation.wsol_benchmark import IOU_PERCENTAGES
from wsoldeploy.utils.class_names import sort_class_names

_MEAN_METRICS = (
    *("gt_known", "mean_iou", "top1_loc", "top5_loc", "top1_cls", "corloc", "corloc_30", "class_corloc"),
    *("corloc_mean_iou", "pointing_game", "background_clear", "false_positive_rate"),
)
_SCORE_SERIES = ("auc", "image_auroc", "box_matches")  # rows of a score and a flag, which are concatenated
_PIXEL_AP_KEYS = {"pixel_histograms": "pxap", "quantized_histograms": "pixel_ap", "float_histograms": "pixel_ap"}
_CLASS_MEASUREMENTS = frozenset(
    [
        *("gt_known", "mean_iou", "top1_cls", "corloc", "class_corloc", "false_positive_rate"),
        *("negative_count", "box_matches", "target_count", "quantized_histograms", "overlap_areas"),
    ]
)


class MetricAccumulator:
    def __init__(self) -> None:
        self._sums: dict[str, Any] = defaultdict(float)
        self._counts: Counter[str] = Counter()
        self._series = {name: array("d") for name in _SCORE_SERIES}
        self._class_accumulators: dict[str, MetricAccumulator] = defaultdict(MetricAccumulator)

    @property
    def is_all_foreground(self) -> bool:
        """Whether there are several ground-truth masks, and none has a background pixel."""
        return self._counts["has_background_pixels"] > 1 and not self._sums["has_background_pixels"]

    def add_measurements(self, measurements: Iterable[Measurement]) -> None:
        for name, value in measurements:
            if name in self._series:
                self._series[name].extend(number for row in value for number in row)
            else:
                self._sums[name] = self._sums[name] + value
                self._counts[name] += 1

    def add_class_measurements(self, class_name: str, measurements: Iterable[Measurement]) -> None:
        """Large arrays are omitted, since there may be thousands of classes."""
        self._class_accumulators[class_name].add_measurements(
            item for item in measurements if item[0] in _CLASS_MEASUREMENTS
        )

    def compute_metrics(self) -> dict[str, Any]:
        """Return percentages. Those under "oracle" use the threshold that is best on this ground truth."""
        means = {name: 100 * total / self._counts[name] for name, total in self._sums.items()}
        values = {name: means[name] for name in _MEAN_METRICS if name in means}
        values |= self._compute_pixel_values(means) | self._compute_ranking_values()
        class_aps = [row._compute_ranking_values().get("ap50") for row in self._class_accumulators.values()]
        if defined_aps := [ap for ap in class_aps if ap is not None]:
            values["map50"] = np.mean(defined_aps)
        metrics: dict[str, Any] = {name: round_metric(value) for name, value in values.items()}
        if rows := self._compute_class_rows():
            metrics["per_class"] = rows
        if "matches_per_threshold" in means:
            largest_contour, all_contours = means["matches_per_threshold"].max(axis=2)
            metrics["oracle"] = {
                "max_box_acc": round_metric(largest_contour[IOU_PERCENTAGES.index(50)]),
                "max_box_acc_v2": round_metric(all_contours.mean()),
                "max_mean_iou": round_metric(means["iou_per_threshold"].max()),
                "largest_contour": _label_by_iou(largest_contour),
                "all_contours": _label_by_iou(all_contours),
            }
        return metrics

    def count_negatives(self) -> int:
        return int(self._sums.get("negative_count", 0))

    def _compute_pixel_values(self, means: dict[str, Any]) -> dict[str, float]:
        values = {}
        for name, key in _PIXEL_AP_KEYS.items():
            if name in means and means[name][0].any():
                values[key] = wsol_benchmark.compute_pxap(means[name])
        if "dice_terms" in means and means["dice_terms"][1]:
            values["dice"] = 100 * means["dice_terms"][0] / means["dice_terms"][1]
        if "overlap_areas" in means and means["overlap_areas"][2]:
            values["pixel_dice"] = 200 * means["overlap_areas"][0] / means["overlap_areas"][1:].sum()
        return values

    def _compute_ranking_values(self) -> dict[str, float]:
        rows = {name: np.array(series).reshape(-1, 2) for name, series in self._series.items()}
        values = {name: compute_auroc(*rows[name].T) for name in ("auc", "image_auroc")}
        if target_count := self._sums.get("target_count"):
            values["ap50"] = coco_ap.compute_coco_ap(rows["box_matches"], target_count)
        return {name: value for name, value in values.items() if not np.isnan(value)}

    def _compute_class_rows(self) -> dict[str, dict[str, Any]]:
        """A class that was only predicted, and is not in the ground truth, has no row."""
        return {
            name: {"image_count": row._counts["negative_count"], **row.compute_metrics()}
            for name in sort_class_names(self._class_accumulators)
            if (row := self._class_accumulators[name])._counts["negative_count"] or row._sums.get("target_count")
        }


def round_metric(value: float) -> float:
    return round(float(value), 3)


def _label_by_iou(accuracies: Iterable[float]) -> dict[str, float]:
    pairs = zip(IOU_PERCENTAGES, accuracies, strict=True)
    return {f"iou{percentage}": round_metric(accuracy) for percentage, accuracy in pairs}
