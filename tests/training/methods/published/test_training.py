"""Every published method through `train`."""

import pytest
import timm
import torch

import wsoldeploy
from tests.support.networks import assert_model_equals_checkpoint
from wsoldeploy.training.checkpoint import Checkpoint
from wsoldeploy.training.methods.registry import DEFAULT_METHOD, STUDY_METHOD_NAMES

pytestmark = [pytest.mark.slow, pytest.mark.network, pytest.mark.usefixtures("reduce_extractor_setup")]


@pytest.fixture(scope="module", params=[name for name in STUDY_METHOD_NAMES if name != DEFAULT_METHOD])
def method(request):
    return request.param


@pytest.fixture(scope="module")
def train_result(method, shape_dataset, get_tiny_backbone, tmp_path_factory):
    options = {"method": method, "backbone": get_tiny_backbone(method), "pseudo": "tokencut", "per_class": 5}
    return wsoldeploy.train(shape_dataset, tmp_path_factory.mktemp("run"), epochs=2, device="cpu", **options)


def test_published_method_model_equals_checkpoint(train_result):
    assert_model_equals_checkpoint(train_result.model_path.parent)


def test_published_method_returns_normalized_map_of_requested_class(method, train_result, shape_dataset):
    assert train_result.manifest.method == method
    assert train_result.manifest.map_scale == "min-max"
    result = wsoldeploy.Localizer(train_result.model_path)(shape_dataset / "test/disc/0.png", "triangle")
    assert result.label == "triangle"
    assert result.model_map.min() == 0
    assert result.model_map.max() == pytest.approx(1)


def test_published_method_fine_tunes_backbone_unless_frozen(method, train_result, get_tiny_backbone):
    trained = list(Checkpoint.load(train_result.model_path.with_name("checkpoint.pt")).network.parameters())
    pretrained = timm.create_model(get_tiny_backbone(method), pretrained=True).parameters()
    is_unchanged = [any(torch.equal(old, new) for new in trained) for old in pretrained if old.ndim > 1]
    if method == "dips":
        assert all(is_unchanged)
    else:
        assert is_unchanged[-3:-1] == [False, False]  # the last is the pretrained classifier, which is dropped


def test_cam_localizes_test_images_with_pretrained_backbone(shape_dataset):
    options = {"method": "cam", "backbone": "resnet18.a1_in1k", "pseudo": "tokencut"}
    result = wsoldeploy.train(shape_dataset, "run", epochs=1, device="cpu", **options)
    metrics = wsoldeploy.evaluate(shape_dataset, model=result.model_path)
    assert metrics["top1_cls"] >= 90
    # A random peak and a box around the whole image both score about 14.
    assert metrics["pointing_game"] >= 90
    assert metrics["mean_iou"] > 35
