"""The default method with its real backbone, on discs and triangles, with fewer scenes than the default."""

import numpy as np
import onnx
import pytest
from PIL import Image

import wsoldeploy
from tests.support.images import create_shape_image
from tests.support.networks import assert_model_equals_checkpoint
from wsoldeploy.training.methods import frozen_vit
from wsoldeploy.vision.boxes import compute_iou_matrix

pytestmark = [pytest.mark.slow, pytest.mark.network, pytest.mark.usefixtures("reduce_extractor_setup")]


@pytest.fixture(scope="module")
def train_result(shape_dataset, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(frozen_vit, "_MIN_SCENE_COUNT", 0)
        return wsoldeploy.train(shape_dataset, tmp_path_factory.mktemp("run"), epochs=3, device="cpu")


@pytest.fixture(scope="module")
def localizer(train_result):
    return wsoldeploy.Localizer(train_result.model_path)


def test_frozen_vit_localizes_test_images(train_result, shape_dataset):
    metrics = wsoldeploy.evaluate(shape_dataset, model=train_result.model_path)
    assert metrics["images"] == 20
    assert metrics["gt_known"] >= 90
    assert metrics["top1_loc"] >= 90
    assert metrics["corloc"] >= 90


def test_frozen_vit_boxes_requested_class_beside_another_class(localizer):
    rng, hits = np.random.default_rng(1), []
    for names in [("disc", "triangle"), ("triangle", "disc")] * 5:
        image, expected_boxes = create_shape_image(rng, *names)
        for name, expected_box in zip(names, expected_boxes, strict=True):
            boxes = localizer(image, name).boxes[:1]
            hits.append(any(compute_iou_matrix(box.xyxy, expected_box).item() > 0.5 for box in boxes))
    assert np.mean(hits) >= 0.85


@pytest.mark.parametrize(("shape_name", "class_name"), [("disc", "triangle"), ("triangle", "disc")])
def test_frozen_vit_returns_no_box_for_absent_class(localizer, shape_name, class_name):
    rng = np.random.default_rng(1)
    assert [localizer(create_shape_image(rng, shape_name)[0], class_name).boxes for _ in range(5)] == [[]] * 5


def test_frozen_vit_returns_no_box_for_blank_image(localizer):
    assert localizer(Image.new("RGB", (200, 100), "white")).boxes == []


def test_frozen_vit_model_equals_checkpoint(train_result):
    assert_model_equals_checkpoint(train_result.model_path.parent)


def test_frozen_vit_manifest_has_best_epoch(train_result):
    manifest = train_result.manifest
    mean_ious = dict(manifest.curves.selection)
    assert mean_ious[manifest.epoch] == max(mean_ious.values())
    assert manifest.threshold.mean_iou == max(mean_ious.values())


def test_frozen_vit_graph_defaults_to_selected_threshold(train_result):
    initializers = {tensor.name: tensor for tensor in onnx.load(train_result.model_path).graph.initializer}
    assert onnx.numpy_helper.to_array(initializers["threshold"]) == np.float32(train_result.manifest.threshold.value)


def test_frozen_vit_export_check_measures_int8(train_result):
    assert train_result.manifest.export_check.int8_mean_iou > 50
    assert "int8 is " in train_result.report_path.read_text(encoding="utf-8")
