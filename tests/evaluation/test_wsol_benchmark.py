import cv2
import numpy as np
import pytest

from wsoldeploy.evaluation.accumulator import MetricAccumulator
from wsoldeploy.evaluation.measurements import EvaluationInput, compute_gt_known_metrics
from wsoldeploy.evaluation.wsol_benchmark import (
    compute_ious_per_threshold,
    compute_pixel_histograms,
    compute_pxap,
    resize_map_for_benchmark,
    resize_mask_for_benchmark,
)


def compute_reference_ious(score_map, target_box, threshold):
    """Apply the benchmark's definition to one threshold. Return the IoU of the largest and of the best contour."""
    quantized = (255 * score_map).astype(np.uint8)
    mask = (quantized > int(threshold * quantized.max())).astype(np.uint8)
    contours = cv2.findContours(mask, cv2.RETR_TREE, cv2.CHAIN_APPROX_SIMPLE)[0]

    def compute_contour_iou(contour):
        x, y, width, height = cv2.boundingRect(contour)
        predicted, target = np.zeros((2, 225, 225), bool)
        predicted[y : min(y + height, 223) + 1, x : min(x + width, 223) + 1] = True
        target[target_box[1] : target_box[3] + 1, target_box[0] : target_box[2] + 1] = True
        return (predicted & target).sum() / (predicted | target).sum()

    return compute_contour_iou(max(contours, key=cv2.contourArea)), max(map(compute_contour_iou, contours))


def create_score_map(*scored_boxes):
    score_map = np.zeros((224, 224))
    for (x0, y0, x1, y1), score in scored_boxes:
        score_map[y0:y1, x0:x1] = score
    return score_map


@pytest.mark.parametrize("is_smooth", [True, False])
def test_ious_per_threshold_match_reference_implementation(is_smooth):
    grid = np.random.default_rng(0).integers(4, size=(7, 7))
    score_map = resize_map_for_benchmark(grid if is_smooth else np.kron(grid, np.ones((32, 32))), normalize=True)
    ious = compute_ious_per_threshold(score_map, [(60, 40, 301, 180)], (448, 224))
    for index, threshold in list(enumerate(np.arange(0, 1, 0.001)))[::9]:
        assert ious[:, index] == pytest.approx(compute_reference_ious(score_map, (30, 40, 150, 180), threshold))


def test_ious_per_threshold_use_best_target():
    score_map = create_score_map(((50, 50, 150, 150), 1))
    ious = compute_ious_per_threshold(score_map, [(0, 0, 10, 10), (50, 50, 150, 150)], (224, 224))
    np.testing.assert_array_equal(ious, np.ones((2, 1000)))


def test_ious_per_threshold_include_contours_of_holes():
    score_map = create_score_map(((10, 10, 200, 200), 1), ((50, 50, 100, 100), 0))
    ious = compute_ious_per_threshold(score_map, [(49, 49, 101, 101)], (224, 224))
    assert ious[:, 0] == pytest.approx([53**2 / 191**2, 1])


@pytest.mark.parametrize("score_map", [np.full((5, 5), 0.3), np.array([[0, 1], [np.nan, 2]])])
def test_ious_per_threshold_are_zero_for_constant_or_nan_map(score_map):
    normalized = resize_map_for_benchmark(score_map, normalize=True)
    assert not compute_ious_per_threshold(normalized, [(10, 10, 200, 200)], (224, 224)).any()


def test_resize_map_interpolates_cubically():
    # Halfway between two samples, OpenCV's cubic kernel has the weights -3/32, 19/32, 19/32 and -3/32.
    score_map = np.tile([0.25, 0.5, 0.5, 0.25], (448, 112))
    assert resize_map_for_benchmark(np.roll(score_map, -1), normalize=False)[5, 4] == pytest.approx(0.5 + 3 / 64)


def test_resize_map_normalizes_to_unit_interval():
    score_map = create_score_map(((0, 0, 1, 1), 8), ((1, 0, 2, 1), 2)) - 3
    assert resize_map_for_benchmark(score_map, normalize=True)[0, :3].tolist() == [1, 0.25, 0]


def test_max_box_accuracy_uses_one_threshold_for_all_images():
    # The benchmark's box of a contour includes one more row and column than the contour.
    cases = [
        ((50, 50, 150, 150), [((50, 50, 150, 150), 1)]),  # IoU 1
        ((0, 0, 99, 99), [((0, 0, 59, 99), 1)]),  # IoU 0.6
        ((0, 0, 99, 99), [((0, 0, 39, 99), 1)]),  # IoU 0.4
        # The largest contour has IoU 0 below a threshold of 0.4, and then 1. The best contour always has IoU 1.
        ((150, 150, 200, 200), [((0, 0, 100, 100), 0.4), ((150, 150, 200, 200), 1)]),
        # The IoU is 1 below a threshold of 0.2, and then 21**2 / 101**2.
        ((20, 20, 120, 120), [((20, 20, 120, 120), 0.2), ((60, 60, 80, 80), 1)]),
    ]
    accumulator = MetricAccumulator()
    for target_box, scored_boxes in cases:
        prediction = EvaluationInput((224, 224), score_map=create_score_map(*scored_boxes))
        accumulator.add_measurements(compute_gt_known_metrics(prediction, [target_box], None))
    assert accumulator.compute_metrics()["oracle"] == {
        "largest_contour": {"iou30": 80, "iou50": 60, "iou70": 40},
        "all_contours": {"iou30": 100, "iou50": 80, "iou70": 60},
        "max_box_acc": 60,
        "max_box_acc_v2": 80,
        "max_mean_iou": round(100 * (1 + 0.6 + 0.4 + 1 + 21**2 / 101**2) / 5, 3),
    }


def test_max_box_accuracy_includes_iou_of_one_half():
    prediction = EvaluationInput((224, 224), score_map=create_score_map(((0, 0, 49, 99), 1)))
    accumulator = MetricAccumulator()
    accumulator.add_measurements(compute_gt_known_metrics(prediction, [(0, 0, 99, 99)], None))
    assert accumulator.compute_metrics()["oracle"]["max_box_acc"] == 100


@pytest.mark.parametrize(
    ("scores", "expected"),
    [([1, 0.8, 0.6, 0.9], (1 + 2 / 3) / 2), ([0.5, 0.5, 0.5, 0.5], 2 / 3), ([1, 0.9995, 1, 1], 1)],
    ids=["ranked", "tied", "separate bin for 1"],
)
def test_pxap_sums_precision_over_recall_increments(scores, expected):
    foreground, ignored = np.array([True, False, True, False]), np.array([False, False, False, True])
    assert compute_pxap(compute_pixel_histograms(np.array(scores), foreground, ignored)) == pytest.approx(
        100 * expected
    )


def test_ious_per_threshold_select_largest_contour_by_area():
    # The first two boxes form an L, which has the larger bounding box but the smaller area.
    score_map = create_score_map(((0, 0, 200, 3), 1), ((0, 0, 3, 200), 1), ((50, 50, 150, 150), 1))
    assert compute_ious_per_threshold(score_map, [(50, 50, 150, 150)], (224, 224))[0, 0] == 1


def test_ious_per_threshold_truncate_scaled_target_box():
    score_map = create_score_map(((50, 50, 150, 150), 1))
    assert compute_ious_per_threshold(score_map, [(203, 203, 603, 603)], (896, 896))[0, 0] == 1


def test_resize_map_clips_overshoot_without_normalization():
    resized = resize_map_for_benchmark(np.array([[0, 0, 1, 1]]), normalize=False)
    assert resized.min() == 0
    assert resized.max() == 1


def test_resize_mask_samples_nearest_pixel():
    mask = np.zeros((896, 896), bool)
    mask[::4, 8] = True
    assert np.count_nonzero(resize_mask_for_benchmark(mask)[:, 2]) == 224
