import numpy as np
import pytest

from wsoldeploy.evaluation.multi_label import estimate_class_thresholds


def create_column(positive_score, negative_score, positive_count):
    labels = np.arange(400) < positive_count
    return np.where(labels, positive_score, negative_score), labels


def test_estimate_class_thresholds_follows_frequent_classes_and_shares_threshold_of_rare_ones():
    columns = [create_column(0.95, 0.55, 200), create_column(0.45, 0.02, 200), create_column(0.2, 0.01, 1)]
    scores, labels = (np.stack(arrays, axis=1) for arrays in zip(*columns, create_column(0, 0, 0), strict=True))
    high, low, rare, missing = estimate_class_thresholds(scores, labels)
    assert 0.55 < high < 0.95
    assert 0.02 < low < 0.45
    assert rare == pytest.approx(missing, abs=0.02)
