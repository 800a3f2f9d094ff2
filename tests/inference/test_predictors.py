"""The postprocessing of a detector's output."""

import numpy as np
import pytest

from tests.support.images import create_color_image
from wsoldeploy import Box
from wsoldeploy.inference.engine import DetectorOutput
from wsoldeploy.inference.predictors.factory import create_predictor
from wsoldeploy.inference.spec import ModelSpec, TaskConfig

DETECTIONS = np.float32([[0, 0, 0.5, 0.5, 0.75, 1], [0.5, 0.5, 1, 1, 0.25, 0]])


def predict_detections(class_index=None):
    predictor = create_predictor(ModelSpec(["first", "second"], 8, "detector", "probability", "surest", TaskConfig()))
    output = DetectorOutput(np.float32([0.25, 0.75]), DETECTIONS)
    return predictor.postprocess(predictor.preprocess(create_color_image()), [output], class_index)


@pytest.mark.parametrize(("threshold", "box_count"), [(0.25, 2), (0.5, 1), (0.9, 0)])
def test_detector_result_labels_each_box_above_threshold(threshold, box_count):
    result = predict_detections().apply_threshold(threshold)
    assert result.boxes == [Box((0, 0, 64, 32), "second", 0.75), Box((64, 32, 128, 64), "first", 0.25)][:box_count]
    assert result.foreground == box_count / 4


@pytest.mark.parametrize(("class_index", "expected"), [(None, "second"), (0, "first")])
def test_detector_result_has_label_of_first_box_or_requested_class(class_index, expected):
    assert predict_detections(class_index).apply_threshold(0.5).label == expected
