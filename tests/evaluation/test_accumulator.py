import numpy as np
import pytest

from wsoldeploy.evaluation.accumulator import MetricAccumulator
from wsoldeploy.evaluation.measurements import (
    EvaluationInput,
    compute_classification_metrics,
    compute_corloc_metrics,
    compute_grid_metrics,
    compute_gt_known_metrics,
    compute_pixel_metrics,
    compute_presence_metrics,
)

SIZE, TARGET_BOX = (448, 224), (200, 20, 300, 120)
HALF_BOX, OTHER_BOX = (200, 20, 250, 120), (0, 0, 10, 10)


def accumulate_metrics(*measurement_lists):
    accumulator = MetricAccumulator()
    for measurements in measurement_lists:
        accumulator.add_measurements(measurements)
    return accumulator.compute_metrics()


def create_column_mask(start, stop):
    mask = np.zeros((224, 224), bool)
    mask[:, start:stop] = True
    return mask


def measure_tile(label, foreground_score, predicted_label="tumor", boxes=()):
    prediction = EvaluationInput(SIZE, boxes, ranked_labels=[predicted_label], foreground_score=foreground_score)
    return compute_classification_metrics(prediction, [label], "normal")


def test_corloc_averages_first_boxes():
    box_lists = [[TARGET_BOX], [HALF_BOX], [(200, 20, 230, 120), TARGET_BOX], []]
    measurements = (compute_corloc_metrics(EvaluationInput(SIZE, boxes), [TARGET_BOX]) for boxes in box_lists)
    assert accumulate_metrics(*measurements) == {"corloc": 50, "corloc_30": 75, "corloc_mean_iou": 45}


@pytest.mark.parametrize(
    ("box", "label", "expected"),
    [
        (HALF_BOX, "a", {"mean_iou": 50, "gt_known": 100, "top1_cls": 100, "top1_loc": 100, "top5_loc": 100}),
        (HALF_BOX, "b", {"mean_iou": 50, "gt_known": 100, "top1_cls": 0, "top1_loc": 0, "top5_loc": 100}),
        (HALF_BOX, "e", {"mean_iou": 50, "gt_known": 100, "top1_cls": 0, "top1_loc": 0, "top5_loc": 100}),
        (HALF_BOX, "f", {"mean_iou": 50, "gt_known": 100, "top1_cls": 0, "top1_loc": 0, "top5_loc": 0}),
        (OTHER_BOX, "a", {"mean_iou": 0, "gt_known": 0, "top1_cls": 100, "top1_loc": 0, "top5_loc": 0}),
        (HALF_BOX, None, {"mean_iou": 50}),
    ],
)
def test_gt_known_metrics_combine_box_and_class_rank(box, label, expected):
    prediction = EvaluationInput(SIZE, [box], ranked_labels=list("abcdef"))
    assert accumulate_metrics(compute_gt_known_metrics(prediction, [TARGET_BOX], label)) == expected


@pytest.mark.parametrize(
    ("row", "column", "expected"),
    [(20, 100, 100), (119, 149, 100), (19, 100, 0), (20, 99, 0), (120, 149, 0), (20, 150, 0)],
)
def test_pointing_game_tests_center_of_peak(row, column, expected):
    score_map = np.zeros((224, 224))
    score_map[row, column] = 1
    measurements = compute_gt_known_metrics(EvaluationInput(SIZE, score_map=score_map), [OTHER_BOX, TARGET_BOX], None)
    assert accumulate_metrics(measurements)["pointing_game"] == expected


def test_pointing_game_counts_constant_map_as_miss():
    measurements = compute_gt_known_metrics(EvaluationInput(SIZE, score_map=np.ones((4, 4))), [OTHER_BOX], None)
    assert accumulate_metrics(measurements)["pointing_game"] == 0


def test_auc_ranks_other_classes_against_background_class():
    tumor_tiles = (measure_tile("tumor", score) for score in (0.9, 0.5, 0.2))
    normal_tiles = (measure_tile("normal", score) for score in (0.5, 0.1))
    assert accumulate_metrics(*tumor_tiles, *normal_tiles)["auc"] == 75


@pytest.mark.parametrize(
    ("positive_fields", "negative_fields", "expected"),
    [
        ({"boxes": [OTHER_BOX], "box_scores": [0.6]}, {"boxes": []}, {"image_auroc": 100, "false_positive_rate": 0}),
        ({"boxes": []}, {"boxes": [OTHER_BOX], "box_scores": [0.6]}, {"image_auroc": 0, "false_positive_rate": 100}),
        ({"foreground_score": 0.2}, {"foreground_score": 0.1, "box_scores": [1]}, {"image_auroc": 100}),
        ({"score_map": np.array([[7, np.nan, 0]])}, {"score_map": np.array([[6.0, 6]])}, {"image_auroc": 100}),
    ],
)
def test_presence_metrics_use_best_available_score(positive_fields, negative_fields, expected):
    positive = compute_presence_metrics(EvaluationInput(SIZE, **positive_fields), is_negative=False)
    negative = compute_presence_metrics(EvaluationInput(SIZE, **negative_fields), is_negative=True)
    assert accumulate_metrics(positive, negative) == expected


@pytest.mark.parametrize(
    ("scores", "is_normalized", "expected_ap"),
    [
        ([0.9, 0.7, 0.8, 0.1, 1], True, 83.333),
        ([0.9, 0.7, 0.69, 0.1, 1], True, 100),
        ([0.9, 0.702, 0.701, 0.1, 1], True, 83.333),  # both are 179 of 255
        ([900, -2, -1, -3, 1000], False, 83.333),
        ([1e30, -1, -2, -1e30, 0], False, 100),
    ],
)
def test_grid_metrics_exclude_ignored_pixels(scores, is_normalized, expected_ap):
    foreground, ignored, mask = np.array([[[1, 1, 0, 0, 0]], [[0, 1, 0, 0, 1]], [[0, 1, 1, 1, 1]]], bool)
    prediction = EvaluationInput((5, 1), score_map=np.array([scores]), mask=mask, is_normalized=is_normalized)
    metrics = accumulate_metrics(compute_grid_metrics(prediction, foreground, ignored))
    assert metrics == {"pixel_ap": expected_ap, "pixel_dice": 40}


def test_auc_is_omitted_without_background_images():
    assert accumulate_metrics(measure_tile("tumor", 0.9)) == {"top1_cls": 100}


def test_background_clear_counts_only_background_images():
    metrics = accumulate_metrics(
        measure_tile("normal", None, "tumor", [OTHER_BOX]),
        *(measure_tile("normal", None, "normal") for _ in range(3)),
        measure_tile("tumor", None, "normal"),
    )
    assert metrics == {"background_clear": 75, "top1_cls": 60}


def test_dice_pools_pixels_of_all_images():
    empty_mask = create_column_mask(0, 0)
    metrics = accumulate_metrics(
        compute_pixel_metrics(
            EvaluationInput(SIZE, mask=create_column_mask(0, 60)), create_column_mask(20, 100), empty_mask
        ),
        compute_pixel_metrics(EvaluationInput(SIZE, mask=create_column_mask(0, 20)), empty_mask, empty_mask),
    )
    assert metrics == {"dice": 100 * 2 * 40 / (60 + 80 + 20)}


def test_dice_excludes_ignored_background():
    prediction = EvaluationInput(SIZE, mask=create_column_mask(0, 100))
    measurements = compute_pixel_metrics(prediction, create_column_mask(0, 40), create_column_mask(20, 80))
    assert accumulate_metrics(measurements) == {"dice": 100 * 2 * 40 / (60 + 40)}


@pytest.mark.parametrize(("is_calibrated", "expected"), [(True, 100), (False, 50)])
def test_pxap_normalizes_only_uncalibrated_maps(is_calibrated, expected):
    mask, empty_mask = create_column_mask(0, 56), create_column_mask(0, 0)
    tumor, normal = (EvaluationInput(SIZE, score_map=peak * mask, is_calibrated=is_calibrated) for peak in (0.9, 0.1))
    metrics = accumulate_metrics(
        compute_pixel_metrics(tumor, mask, empty_mask), compute_pixel_metrics(normal, empty_mask, empty_mask)
    )
    assert metrics == {"pxap": expected}


def test_pixel_metrics_are_omitted_without_foreground():
    empty_mask = create_column_mask(0, 0)
    prediction = EvaluationInput(SIZE, score_map=np.eye(4), mask=empty_mask)
    assert accumulate_metrics(compute_pixel_metrics(prediction, empty_mask, empty_mask)) == {}


def test_pointing_game_uses_pixel_center_for_fractional_box():
    score_map = np.zeros((224, 224))
    score_map[20, 100] = 1  # its center is at x = 201 and y = 20.5
    measurements = compute_gt_known_metrics(
        EvaluationInput(SIZE, score_map=score_map), [(200.5, 20.25, 201.5, 20.75)], None
    )
    assert accumulate_metrics(measurements)["pointing_game"] == 100


def test_max_box_accuracy_v2_averages_three_iou_thresholds():
    prediction = EvaluationInput((224, 224), score_map=create_column_mask(0, 59))
    measurements = compute_gt_known_metrics(prediction, [(0, 0, 99, 223)], None)  # the IoU is 0.6
    assert accumulate_metrics(measurements)["oracle"]["max_box_acc_v2"] == 66.667
