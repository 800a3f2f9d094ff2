"""The export check, with the color model in place of both the network and its graph."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from tests.support.images import RED_BOX, create_color_image
from wsoldeploy.evaluation.threshold import BoxTarget
from wsoldeploy.inference.engine import OnnxEngine
from wsoldeploy.inference.model_file import load_model_file
from wsoldeploy.inference.predictors.factory import create_predictor
from wsoldeploy.inference.runtime import create_session
from wsoldeploy.training.export import check as export_check
from wsoldeploy.training.export.check import ExportCheckError, check_export, check_token_merging

pytestmark = pytest.mark.slow


class StubValidator:
    """Has copies of one image. In the first `changed_count`, the network's map is `transform_map` of the graph's."""

    def __init__(self, model_path, image, transform_map=None, *, count=1, changed_count=1, merges_tokens=False):
        spec, self._transform_map = load_model_file(model_path).manifest.spec, transform_map
        self.network, self._changed_count = SimpleNamespace(spec=spec, merges_tokens=merges_tokens), changed_count
        self.samples, self.targets = [image] * count, [BoxTarget(RED_BOX)] * count
        self.engine, self._predictor = OnnxEngine(create_session(model_path), spec, "stub"), create_predictor(spec)
        self.prepared_images = list(map(self._predictor.preprocess, self.samples))

    def predict_sample(self, engine, index):
        prepared = self.prepared_images[index]
        prediction = self._predictor.postprocess(prepared, engine.run_batch(prepared.inputs, 0), 0)
        if engine is not self.engine or not self._transform_map or index >= self._changed_count:
            return prediction
        return replace(prediction, score_map=self._transform_map(prediction.score_map))


def run_check(model_path, validator, threshold):
    model = onnx.load(model_path)
    return check_export(model, export_check.create_graph_engine(model, validator), validator, threshold)


def shift_right(score_map):
    return np.roll(score_map, 1, axis=1)


def test_check_export_measures_identical_graph(color_model):
    check = run_check(color_model, StubValidator(color_model, create_color_image()), 0.5)
    expected = {"float_box_error": 0, "float_mean_iou": 100, "int8_mean_iou": None, "int8_permitted": False}
    assert check.model_dump() == expected


def test_check_export_accepts_error_of_one_pixel(color_model):
    validator = StubValidator(color_model, create_color_image(("red", (8, 8, 16, 16)), size=(32, 32)), shift_right)
    assert run_check(color_model, validator, 0.5).float_box_error == 1


@pytest.mark.parametrize(
    ("transform_map", "message"),
    [(shift_right, "up to 2 pixels"), (np.zeros_like, "finds 1 boxes where its checkpoint finds 0")],
)
def test_check_export_rejects_different_boxes(color_model, transform_map, message):
    validator = StubValidator(color_model, create_color_image(("red", (16, 16, 32, 32)), size=(64, 64)), transform_map)
    with pytest.raises(ExportCheckError, match=message):
        run_check(color_model, validator, 0.5)


def test_check_export_ignores_rounding_across_threshold(color_model):
    validator = StubValidator(color_model, create_color_image(), lambda score_map: score_map - np.float32(5e-5))
    assert run_check(color_model, validator, 1.0).float_box_error == 0


@pytest.mark.parametrize(("int8_ious", "is_permitted"), [([79, 80], True), ([78.9, 80], False), ([85, 78.9], False)])
def test_check_export_permits_int8_within_one_point_for_each_weight_range(
    color_model, monkeypatch, int8_ious, is_permitted
):
    mean_ious = iter([80, *int8_ious])
    monkeypatch.setattr(export_check, "is_calibrated", lambda model, keys=(): not keys)
    monkeypatch.setattr(export_check, "create_quantized_copy", lambda model, weight_bits: model)
    monkeypatch.setattr(export_check, "get_max_weight_bits", lambda: export_check.MIN_WEIGHT_BITS + 1)
    monkeypatch.setattr(export_check, "score_predictions", lambda *arguments: next(mean_ious))
    check = run_check(color_model, StubValidator(color_model, create_color_image()), 0.5)
    assert check.int8_mean_iou == min(int8_ious)
    assert check.int8_permitted == is_permitted


@pytest.mark.parametrize(
    ("merges_tokens", "changed_count", "is_accepted"), [(False, 1, False), (True, 1, True), (True, 2, False)]
)
def test_check_export_accepts_rare_ties_only_with_token_merging(color_model, merges_tokens, changed_count, is_accepted):
    options = {"count": 20, "changed_count": changed_count, "merges_tokens": merges_tokens}
    validator = StubValidator(color_model, create_color_image(), np.zeros_like, **options)
    with nullcontext() if is_accepted else pytest.raises(ExportCheckError):
        assert run_check(color_model, validator, 0.5).merges_tokens


def test_check_export_withholds_static_int8_that_changes_classes(color_model, monkeypatch):
    validator = StubValidator(color_model, create_color_image())
    monkeypatch.setattr(export_check, "is_calibrated", lambda model, keys=(): True)
    monkeypatch.setattr(export_check, "create_quantized_copy", lambda model, weight_bits: model)
    assert run_check(color_model, validator, 0.5).int8_permitted

    predict_samples = export_check._predict_samples
    monkeypatch.setattr(
        export_check,
        "_predict_samples",
        lambda *arguments: [replace(item, scores=item.scores[::-1]) for item in predict_samples(*arguments)],
    )
    assert not run_check(color_model, validator, 0.5).int8_permitted


@pytest.mark.parametrize(("merged_iou", "is_kept"), [(79, True), (78.9, False), (85, True)])
def test_check_token_merging_keeps_it_within_one_point(merged_iou, is_kept):
    network = SimpleNamespace(merges_tokens=True)
    network.set_token_merging = partial(setattr, network, "merges_tokens")

    def validate():
        return SimpleNamespace(estimate=SimpleNamespace(mean_iou=merged_iou if network.merges_tokens else 80))

    validation = check_token_merging(SimpleNamespace(network=network, validate=validate))
    assert network.merges_tokens == is_kept
    assert validation.estimate.mean_iou == (merged_iou if is_kept else 80)
