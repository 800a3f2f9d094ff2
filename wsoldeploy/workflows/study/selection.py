"""The rules that select an epoch and a threshold, and the test metrics of each selection."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsoldeploy.evaluation.metrics import MATCH_IOU
from wsoldeploy.evaluation.threshold import THRESHOLDS, EpochMetrics, select_best_epoch
from wsoldeploy.vision.boxes import compute_iou_matrix
from wsoldeploy.vision.types import FloatXyxy, Size
from wsoldeploy.workflows.study.box_table import OTSU_INDEX, BoxesPerImage, BoxTable

# These are stored in rules.csv, and the field names of the row types below are the CSV headers.
LABELS_RULE, GROUND_TRUTH_RULE, TEST_SWEPT_RULE = (
    "labels + Otsu",
    "true validation boxes (oracle)",
    "test-swept (oracle)",
)

NOISE_LEVELS = range(5, 55, 5)
NOISE_REPETITION_COUNT = 10


class SplitGroundTruth(NamedTuple):
    class_indices: NDArray[np.int64]
    boxes: BoxesPerImage


class SelectionRow(NamedTuple):
    """A selection, and its test metrics in percent."""

    epoch: int
    threshold: float | None  # None for Otsu's
    gt_known: float
    mean_iou: float
    top1_cls: float


class EpochRow(NamedTuple):
    validation_top1_cls: float
    validation_pseudo_iou: float
    test_top1_cls: float
    test_swept_gt_known: float
    test_swept_mean_iou: float


class NoiseRow(NamedTuple):
    """Means over the repetitions, in percent."""

    level: int
    box_error: float  # 100 minus the IoU with the ground-truth box
    same_epoch: float  # as selected with the ground-truth boxes
    gt_known: float
    mean_iou: float


class SelectionEvaluator:
    """Evaluates selection rules on one training run. In `table`, the validation images precede the test images."""

    def __init__(self, table: BoxTable, validation: SplitGroundTruth, test: SplitGroundTruth) -> None:
        validation_count = len(validation.class_indices)
        self._validation_table, test_table = (
            table.select_images(slice(validation_count)),
            table.select_images(slice(validation_count, None)),
        )
        self._validation_boxes = validation.boxes
        self._validation_accuracies = self._validation_table.compute_accuracies(validation.class_indices)
        self._test_accuracies, ious = (
            test_table.compute_accuracies(test.class_indices),
            test_table.compute_ious(test.boxes),
        )
        self._gt_known, self._mean_ious = 100 * (ious >= MATCH_IOU).mean(axis=1), 100 * ious.mean(axis=1)

    def evaluate_rules(self, pseudo_boxes_by_source: Mapping[str, BoxesPerImage]) -> dict[str, SelectionRow]:
        test_swept = self._create_row(*divmod(int(self._gt_known[:, :OTSU_INDEX].argmax()), OTSU_INDEX))
        return {
            LABELS_RULE: self._create_row(int(self._validation_accuracies.argmax()), OTSU_INDEX),
            **{source: self.select_by_boxes(boxes) for source, boxes in pseudo_boxes_by_source.items()},
            GROUND_TRUTH_RULE: self.select_by_boxes(self._validation_boxes),
            # Each metric is at its own best epoch and threshold.
            TEST_SWEPT_RULE: test_swept._replace(mean_iou=float(self._mean_ious[:, :OTSU_INDEX].max())),
        }

    def select_by_boxes(self, validation_boxes: BoxesPerImage) -> SelectionRow:
        estimates = self._validation_table.estimate_thresholds(validation_boxes)
        epoch_index = select_best_epoch([EpochMetrics(estimate.mean_iou, None) for estimate in estimates]) - 1
        return self._create_row(epoch_index, THRESHOLDS.index(estimates[epoch_index].threshold))

    def evaluate_epochs(self, pseudo_boxes: BoxesPerImage) -> list[EpochRow]:
        pseudo_ious = [estimate.mean_iou for estimate in self._validation_table.estimate_thresholds(pseudo_boxes)]
        swept_metrics = (metrics[:, :OTSU_INDEX].max(axis=1) for metrics in (self._gt_known, self._mean_ious))
        columns = np.array([self._validation_accuracies, pseudo_ious, self._test_accuracies, *swept_metrics])
        return [EpochRow(*row) for row in columns.T.tolist()]

    def evaluate_box_noise(self, image_sizes: Sequence[Size], seed: int) -> list[NoiseRow]:
        """Select with perturbed ground-truth boxes. Level 0 has no noise, and all methods get the same noise."""
        rng, baseline = np.random.default_rng(seed), self.select_by_boxes(self._validation_boxes)

        def run_repetition(level: int) -> tuple[float, ...]:
            noisy_boxes, ious = [], []
            for boxes, image_size in zip(self._validation_boxes, image_sizes, strict=True):
                noisy_boxes.append([perturb_box(box, image_size, level, rng) for box in boxes])
                ious += compute_iou_matrix(boxes, noisy_boxes[-1]).diagonal().tolist()
            row = self.select_by_boxes(noisy_boxes)
            return 100 * (1 - float(np.mean(ious))), 100 * (row.epoch == baseline.epoch), row.gt_known, row.mean_iou

        rows = [NoiseRow(0, 0.0, 100.0, baseline.gt_known, baseline.mean_iou)]
        for level in NOISE_LEVELS:
            rows.append(
                NoiseRow(
                    level, *np.mean([run_repetition(level) for _ in range(NOISE_REPETITION_COUNT)], axis=0).tolist()
                )
            )
        return rows

    def _create_row(self, epoch_index: int, threshold_index: int) -> SelectionRow:
        index, threshold = (
            (epoch_index, threshold_index),
            None if threshold_index == OTSU_INDEX else THRESHOLDS[threshold_index],
        )
        metrics = self._gt_known[index], self._mean_ious[index], self._test_accuracies[epoch_index]
        return SelectionRow(epoch_index + 1, threshold, *map(float, metrics))


def perturb_box(box: FloatXyxy, image_size: Size, level: int, rng: np.random.Generator) -> FloatXyxy:
    """Change the scale, aspect ratio and position by up to `level` percent each. The paper's noise is unpublished."""
    scale, aspect, *shift = rng.uniform(-level / 100, level / 100, 4)
    sides = np.subtract(box[2:], box[:2])
    center = box[:2] + sides * (0.5 + np.array(shift))
    half_sides = sides * (1 + scale) * np.array([1 + aspect, 1 / (1 + aspect)]) / 2
    return list(np.concatenate([center - half_sides, center + half_sides]).clip(0, image_size * 2))
