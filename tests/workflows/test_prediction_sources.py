import pytest

from wsoldeploy.workflows.prediction_sources import estimate_class_score


@pytest.mark.parametrize(
    ("top_classes", "expected"),
    [({"a": 0.7, "ok": 0.2}, 0.2), ({"a": 0.7, "b": 0.2}, 0.1), ({"a": 0.4, "b": 0.1}, 0.1), ({"a": 0.9, "b": 0.8}, 0)],
)
def test_estimate_class_score_bounds_unlisted_class(top_classes, expected):
    assert estimate_class_score(top_classes, "ok") == expected
