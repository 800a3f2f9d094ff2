import numpy as np
import pytest

from wsoldeploy.evaluation.threshold import THRESHOLDS
from wsoldeploy.workflows.study.box_table import OTSU_INDEX, BoxTable, find_top_boxes
from wsoldeploy.workflows.study.selection import (
    GROUND_TRUTH_RULE,
    LABELS_RULE,
    TEST_SWEPT_RULE,
    SelectionEvaluator,
    SplitGroundTruth,
)

TRUE_BOX, LOOSE_BOX, OTSU_BOX = (30, 30, 70, 70), (10, 10, 90, 90), (30, 30, 70, 50)


@pytest.fixture
def evaluator():
    """Boxes shrink as the threshold rises. Epoch 1 has the best validation accuracy, and epoch 2 the best boxes."""
    boxes = np.array([[50 * threshold] * 2 + [100 - 50 * threshold] * 2 for threshold in THRESHOLDS])
    table = np.stack([[*(boxes + 15), OTSU_BOX], [*boxes, LOOSE_BOX]]).round().astype(np.int32)[:, None].repeat(40, 1)
    # On the 20 test images, epoch 2 is the more accurate.
    predicted_indices = np.array([[0] * 35 + [1] * 5, [1] * 20 + [0] * 20])
    ground_truth = SplitGroundTruth(np.zeros(20, np.int64), [[TRUE_BOX]] * 20)
    return SelectionEvaluator(BoxTable(table, predicted_indices), ground_truth, ground_truth)


def test_find_top_boxes_appends_box_at_otsu_threshold():
    score_map = np.zeros((10, 10), np.float32)
    score_map[1:9, 1:9], score_map[2:6, 3:8] = 0.11, 0.91
    boxes = find_top_boxes(score_map, (100, 200), "largest").tolist()
    assert boxes[:OTSU_INDEX] == [[10, 20, 90, 180]] * 5 + [[30, 40, 80, 120]] * 40 + [[0, 0, 0, 0]] * 4
    assert boxes[OTSU_INDEX:] == [[30, 40, 80, 120]]


def test_find_top_boxes_returns_zeros_for_absent_class():
    assert find_top_boxes(None, (100, 200), "largest").tolist() == [[0, 0, 0, 0]] * 50


def test_box_table_uses_best_of_several_target_boxes():
    table = BoxTable(np.array([[[TRUE_BOX, OTSU_BOX]]]), np.zeros((1, 1)))
    assert table.compute_ious([[LOOSE_BOX, TRUE_BOX]]).tolist() == [[[1, 0.5]]]


def test_labels_rule_selects_most_accurate_epoch_and_otsu_box(evaluator):
    expected = {"epoch": 1, "threshold": None, "gt_known": 100, "mean_iou": 50, "top1_cls": 75}
    assert evaluator.evaluate_rules({})[LABELS_RULE]._asdict() == expected


@pytest.mark.parametrize(
    ("box", "expected_threshold", "expected_gt_known"), [(TRUE_BOX, 0.6, 100), (LOOSE_BOX, 0.2, 0)]
)
def test_pseudo_box_rule_selects_threshold_that_matches_its_boxes(
    evaluator, box, expected_threshold, expected_gt_known
):
    row = evaluator.evaluate_rules({"source": [[box]] * 20})["source"]
    assert row.epoch == 2
    assert row.threshold == pytest.approx(expected_threshold, abs=0.03)
    assert row.gt_known == expected_gt_known


def test_pseudo_box_rule_ignores_images_without_box(evaluator):
    rows = evaluator.evaluate_rules({"source": [[TRUE_BOX]] * 19 + [[]]})
    assert rows["source"] == rows[GROUND_TRUTH_RULE]


def test_test_swept_rule_reports_maximum_of_each_metric(evaluator):
    row = evaluator.evaluate_rules({})[TEST_SWEPT_RULE]
    assert row.gt_known == 100
    assert row.mean_iou == 100


def test_evaluate_epochs_separates_validation_and_test_images(evaluator):
    rows = evaluator.evaluate_epochs([[TRUE_BOX]] * 20)
    assert [row.validation_top1_cls for row in rows] == [100, 0]
    assert [row.test_top1_cls for row in rows] == [75, 100]
    assert [row.test_swept_gt_known for row in rows] == [0, 100]


def test_evaluate_box_noise_matches_error_levels_of_paper(evaluator):
    rows = evaluator.evaluate_box_noise([(100, 100)] * 20, 0)
    assert [row.level for row in rows] == list(range(0, 55, 5))
    assert [row.box_error for row in rows[1::3]] == pytest.approx([9.7, 30.2, 46.9, 58.9], abs=8)
    assert rows[0].mean_iou > rows[5].mean_iou > rows[-1].mean_iou
