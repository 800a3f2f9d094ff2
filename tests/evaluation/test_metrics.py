import math

import pytest

from wsoldeploy import Box
from wsoldeploy.evaluation.metrics import (
    ImageDetections,
    compute_auroc,
    compute_average_precision,
    compute_corloc,
    compute_mean_iou,
    compute_top_box_iou,
    match_clusters_to_classes,
)

LEFT, RIGHT = (0, 0, 10, 10), (20, 0, 30, 10)


@pytest.mark.parametrize(
    ("boxes", "expected"), [([RIGHT], 1), ([(50, 0, 60, 10), LEFT], 0), ([], 0), ([(0, 0, 10, 5)], 0.5)]
)
def test_top_box_iou_compares_first_box_with_best_target(boxes, expected):
    assert compute_top_box_iou(boxes, [LEFT, RIGHT]) == expected


def test_corloc_includes_iou_of_one_half():
    assert compute_corloc([1, 0.499, 0, 0.5]) == 50


@pytest.mark.parametrize(
    ("positives", "negatives", "expected"),
    [
        ([0.9, 0.5, 0.2], [0.5, 0.1], 75),  # of six pairs, four are ordered correctly and one is tied
        ([0.5], [0.5, 0.5], 50),
        ([-3], [7], 0),
        ([0.5000001], [0.5], 100),
        ([1], [], math.nan),
        ([], [1], math.nan),
    ],
)
def test_auroc_counts_tie_as_one_half(positives, negatives, expected):
    is_positive = [True] * len(positives) + [False] * len(negatives)
    assert compute_auroc(positives + negatives, is_positive) == pytest.approx(expected, nan_ok=True)


def test_mean_iou_is_percentage():
    assert compute_mean_iou([1, 0.25, 0, 0]) == 31.25


@pytest.mark.parametrize(
    ("predictions", "expected"),
    [
        ([], 0),
        ([(0, LEFT, 0.9), (0, LEFT, 0.8), (1, RIGHT, 0.7)], (1 + 2 / 3) / 4),
        ([(0, LEFT, 0.1), (3, LEFT, 0.9)], (1 / 2) / 4),
        ([(0, RIGHT, 0.9), (0, LEFT, 0.8), (1, RIGHT, 0.7)], (2 / 3 + 2 / 3) / 4),
        ([(2, LEFT, 0.9), (2, RIGHT, 0.8)], 2 / 4),
        ([(0, (0, 0, 10, 4), 0.9), (0, (0, 0, 10, 5), 0.8)], (1 / 2) / 4),
    ],
    ids=["no box", "duplicate", "sorted by score", "interpolated", "two targets", "IoU threshold"],
)
def test_average_precision_matches_voc_definition(predictions, expected):
    boxes = [(image_index, Box(xyxy, "", score)) for image_index, xyxy, score in predictions]
    assert compute_average_precision(boxes, {0: [LEFT], 1: [RIGHT], 2: [LEFT, RIGHT]}) == pytest.approx(expected)


def create_detections(pairs):
    return [
        ImageDetections([Box(LEFT, cluster, 1 - index / 10)], [(LEFT, class_name)])
        for index, (cluster, class_name) in enumerate(pairs)
    ]


def test_match_clusters_maximizes_total_average_precision():
    # A greedy assignment would give "cat" to "a", and leave no class for "b".
    images = create_detections([("a", "cat")] * 3 + [("a", "dog")] + [("b", "cat")] * 2)
    mean_ap, class_names = match_clusters_to_classes(images, ["a", "b", "c"])
    assert mean_ap == pytest.approx(32.5)
    assert class_names == {"a": "dog", "b": "cat"}


def test_match_clusters_counts_unmatched_class_as_zero():
    images = [*create_detections([("a", "cat")]), ImageDetections([], [(LEFT, "dog")])]
    mean_ap, class_names = match_clusters_to_classes(images, ["a", "b"])
    assert mean_ap == 50
    assert class_names == {"a": "cat"}
