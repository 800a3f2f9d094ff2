import numpy as np
import pytest
from PIL import Image

from wsoldeploy.evaluation.threshold import (
    THRESHOLDS,
    BoxTarget,
    EpochMetrics,
    MaskTarget,
    estimate_seed_margin,
    estimate_threshold,
    score_predictions,
    select_best_epoch,
    select_threshold,
)
from wsoldeploy.inference.predictions import DetectorPrediction, MapPrediction
from wsoldeploy.inference.spec import ModelSpec, TaskConfig
from wsoldeploy.vision.images import DecodedImage
from wsoldeploy.vision.tiling import TilingConfig

SPEC = ModelSpec([], 100, "map", "probability", "surest", TaskConfig())
IMAGE = DecodedImage(Image.new("RGB", (1, 1)), (200, 100))
EMPTY_MASK = MaskTarget(np.zeros((4, 4), np.float32))


def create_map_prediction(score_map):
    return MapPrediction(SPEC, IMAGE, np.float32(score_map), None, np.ones(1), 0, is_present=True)


def create_detector_prediction(score):
    """Return one detection that covers the left half of the image."""
    return DetectorPrediction(
        SPEC, IMAGE, np.zeros((4, 4)), None, np.ones(1), 0, np.float32([[0, 0, 0.5, 1, score, 0]])
    )


def create_pyramid_prediction():
    """At a threshold of t, the region has a margin of 50 t map elements."""
    ramp = 1 - np.abs(np.arange(100) - 49.5) / 50
    return create_map_prediction(np.minimum.outer(ramp, ramp))


@pytest.mark.parametrize("margin", [15, 35])
def test_estimate_threshold_reproduces_pseudo_box(margin):
    target = BoxTarget((2 * margin, margin, 200 - 2 * margin, 100 - margin))
    estimate = estimate_threshold([create_pyramid_prediction()], [target])
    assert estimate.threshold == pytest.approx(margin / 50, abs=0.021)
    assert estimate.mean_iou == dict(estimate.curve)[estimate.threshold]
    assert estimate.mean_iou > 85


def test_select_threshold_ignores_noise_spike():
    mean_ious = [60 - abs(index - 30) for index in range(len(THRESHOLDS))]
    mean_ious[10] = 70
    estimate = select_threshold(mean_ious)
    assert estimate.threshold == 0.62
    assert estimate.mean_iou == 60


@pytest.mark.parametrize(("slope", "expected"), [(-0.1, 0.02), (0.1, 0.98)])
def test_select_threshold_reaches_ends_of_range(slope, expected):
    assert select_threshold([50 + slope * index for index in range(len(THRESHOLDS))]).threshold == expected


def test_select_threshold_respects_min_index():
    assert select_threshold([50 - index for index in range(len(THRESHOLDS))], min_index=9).threshold == 0.2


@pytest.mark.parametrize(("other_count", "expected"), [(98, 0.3), (1100, 0.8)])
def test_detector_threshold_is_highest_with_negligible_loss(other_count, expected):
    # Dropping the one weak box costs 1 point of mean IoU among 99 images, and 0.09 points among 1,101.
    predictions = [create_detector_prediction(0.31), *[create_detector_prediction(0.81)] * other_count]
    assert estimate_threshold(predictions, [BoxTarget((0, 0, 100, 100))] * len(predictions)).threshold == expected


@pytest.mark.parametrize(("noisy_count", "expected"), [(1, 0.3), (2, 0.62)])
def test_mask_threshold_keeps_95_percent_of_background_clear(noisy_count, expected):
    ramp = np.tile((np.arange(50) + 0.5) / 50, (4, 1))
    foreground_target = MaskTarget(np.float32(ramp > 0.3))
    background_maps = [np.full((4, 4), 0.61)] * noisy_count + [np.zeros((4, 4))] * (20 - noisy_count)
    predictions = [create_map_prediction(score_map) for score_map in [*[ramp] * 10, *background_maps]]
    estimate = estimate_threshold(predictions, [foreground_target] * 10 + [EMPTY_MASK] * 20)
    assert estimate.threshold == pytest.approx(expected, abs=0.021)
    assert (estimate.threshold > 0.61) is (noisy_count == 2)


def test_mask_threshold_clears_most_background_if_95_percent_is_unreachable():
    ramp = np.tile((np.arange(50) + 0.5) / 50, (4, 1))
    predictions = [
        create_map_prediction(score_map) for score_map in [*[ramp] * 10, np.full((4, 4), 0.61), np.ones((4, 4))]
    ]
    estimate = estimate_threshold(predictions, [MaskTarget(np.float32(ramp > 0.3))] * 10 + [EMPTY_MASK] * 2)
    assert estimate.threshold == 0.62


def test_box_target_scores_only_first_box():
    score_map = np.zeros((10, 10))
    score_map[:, :2], score_map[:, 8:] = 0.5, 0.75
    prediction = create_map_prediction(score_map)
    assert BoxTarget((160, 0, 200, 50)).compute_ious(prediction, [0.25, 0.9]) == [0.5, 0]


def test_mask_target_scores_union_of_regions():
    prediction = create_map_prediction([[1, 0, 0.5, 0, 1]])
    target = MaskTarget(np.float32([[0.5, 0.49, 1, 1, 0]]))
    assert target.compute_ious(prediction, [0.25, 0.75]) == [2 / 4, 1 / 4]


@pytest.mark.parametrize(("score", "expected"), [(0, 1), (1, 0)])
def test_empty_mask_target_rewards_empty_prediction(score, expected):
    assert EMPTY_MASK.compute_ious(create_map_prediction(np.full((4, 4), score)), [0.5]) == [expected]


def test_score_predictions_averages_ious_at_threshold():
    predictions = [create_detector_prediction(score) for score in (0.9, 0.1)]
    assert score_predictions(predictions, [BoxTarget((0, 0, 200, 100))] * 2, 0.5) == 25


def test_select_best_epoch_prefers_earliest_highest_iou():
    history = [EpochMetrics(40, 99), EpochMetrics(60, 70), EpochMetrics(60, 80), EpochMetrics(50, 90)]
    assert select_best_epoch(history) == 2


@pytest.mark.parametrize(("plateau_iou", "expected"), [(18, 0.22), (19, 0.62)])
def test_select_threshold_smooths_with_triangle_of_eleven_thresholds(plateau_iou, expected):
    # The weights are 1, 2, ..., 6, ..., 1. The spike scores 6 * 110 = 660, and the plateau 36 times its value.
    mean_ious = np.zeros(len(THRESHOLDS))
    mean_ious[10], mean_ious[25:36] = 110, plateau_iou
    assert select_threshold(mean_ious.tolist()).threshold == expected


def test_mask_threshold_does_not_treat_small_foreground_as_background():
    weak_prediction = create_map_prediction([[0.21, 0.21, 0, 0]])  # its IoU is 1 only below 0.21
    small_prediction = create_map_prediction([[0.91, 0.41, 0, 0]])  # its IoU is 1 only above 0.41
    targets = [MaskTarget(np.float32(mask)) for mask in ([[1, 1, 0, 0]], [[1, 0, 0, 0]])]
    assert estimate_threshold([weak_prediction, small_prediction], targets).threshold < 0.21


@pytest.mark.parametrize(
    ("negatives", "positives", "expected"),
    [([0.5, 0.6], [0.85, 0.95], 0.725), ([0.2, 0.6], [0.9, 0.9], 0.858), ([0.6, 0.7, 0.8], [0.6, 0.7, 0.8], 0.801)],
    ids=["equal spread", "wide negatives", "overlap"],
)
def test_estimate_seed_margin_balances_errors_and_limits_false_alarms(negatives, positives, expected):
    margin = estimate_seed_margin(np.array(negatives), np.array(positives), threshold=0.4)
    assert TilingConfig(64, seed_margin=margin).compute_seed_threshold(0.4) == pytest.approx(expected, abs=1e-3)
