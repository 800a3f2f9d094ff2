from pathlib import Path

import numpy as np
import pytest
import timm
import torch

import wsoldeploy
from tests.support.files import EXAMPLES, write_lines
from wsoldeploy.training.export import check
from wsoldeploy.training.methods.timm_cam import load_timm_cam
from wsoldeploy.vision.images import load_model_input

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("reduce_extractor_setup")]


def write_custom_weights(name):
    torch.manual_seed(0)
    classifier = timm.create_model(name, num_classes=2).eval()
    torch.save({"state_dict": classifier.state_dict()}, "custom.pth")
    return classifier


@pytest.fixture(scope="module")
def pretrained_model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "cam.onnx"
    return wsoldeploy.export("resnet18.a1_in1k", path, calibrate=EXAMPLES, pseudo="lost").model_path


def test_timm_cam_equals_class_activation_map():
    class_weights = write_custom_weights("resnet18").fc.weight[1].detach()
    network = load_timm_cam("resnet18", Path("custom.pth"), ["a", "b"])
    features = network.backbone(torch.tensor(load_model_input(EXAMPLES / "cat.jpg", 224)[None]))
    cam = network.upsample_maps(torch.einsum("k,nkyx->nyx", class_weights, features)[None])[0, 0]
    expected = (cam - cam.min()) / (cam.max() - cam.min())
    torch.testing.assert_close(network.predict(features, torch.tensor(1)).maps[0, 0], expected, atol=1e-4, rtol=0)


def test_load_timm_cam_rejects_checkpoint_of_deeper_architecture():
    state = timm.create_model("resnet18", num_classes=2, layers=(2, 2, 3, 2)).state_dict()
    torch.save({"state_dict": {f"model.{key}": tensor for key, tensor in state.items()}}, "custom.pth")
    with pytest.raises(wsoldeploy.InputError, match=r"must match timm's resnet18.*layer3\.2"):
        load_timm_cam("resnet18", Path("custom.pth"), ["a", "b"])


@pytest.mark.parametrize("name", ["deit_tiny_patch16_224", "mixer_s32_224"])
def test_load_timm_cam_rejects_architecture_without_feature_map(name):
    with pytest.raises(wsoldeploy.InputError, match=f"{name} cannot be converted to a CAM localizer"):
        load_timm_cam(name)


@pytest.mark.network
def test_exported_classifier_boxes_top_class(pretrained_model_path):
    result = wsoldeploy.Localizer(pretrained_model_path)(EXAMPLES / "coffee.jpg")
    assert result.label == "espresso"
    assert result.boxes


@pytest.mark.network
def test_exported_classifier_returns_no_box_for_absent_class(pretrained_model_path):
    assert wsoldeploy.Localizer(pretrained_model_path, class_name="Tench")(EXAMPLES / "coffee.jpg").boxes == []


@pytest.mark.network
def test_export_of_custom_weights_infers_classes_and_disables_inaccurate_int8(run_cli, shape_dataset, monkeypatch):
    write_custom_weights("convnext_atto_ols")
    monkeypatch.setattr(check, "is_calibrated", lambda model, keys=(): not keys)
    monkeypatch.setattr(check, "MAX_LOSS", -100)
    options = ("--weights", "custom.pth", "--calibrate", shape_dataset, "--pseudo", "tokencut", "--out", "custom.onnx")
    assert "int8 is disabled" in run_cli("export", "convnext_atto_ols", *options, expected_status=0).out
    localizer = wsoldeploy.Localizer("custom.onnx", device="cpu")
    assert localizer.classes == ["disc", "triangle"]
    assert localizer.precision == "float"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["custom.pth"], "not a checkpoint of wsoldeploy train"),
        (["resnet34", "--weights", "custom.pth", "--calibrate", EXAMPLES], "--weights must match timm's resnet34"),
        (["resnet18", "--weights", "custom.pth", "--classes", "three.txt", "--calibrate", EXAMPLES], "but 3 names"),
        (["resnet18", "--weights", "custom.pth", "--classes", "same.txt", "--calibrate", EXAMPLES], "repeated: 'a'"),
    ],
)
def test_export_rejects_mismatched_weights_or_classes(run_cli, arguments, message):
    write_custom_weights("resnet18")
    write_lines("three.txt", "a", "b", "c")
    write_lines("same.txt", "a", "a")
    assert message in run_cli("export", *arguments, "--out", "cam.onnx", expected_status=2).err
    assert not Path("cam.onnx").exists()


@pytest.mark.network
def test_imagenet_model_boxes_cat():
    result = wsoldeploy.Localizer("imagenet")(EXAMPLES / "cat.jpg")
    assert result.label in ("tabby", "tiger cat", "Egyptian cat")
    assert result.boxes


@pytest.mark.network
def test_imagenet_model_returns_no_box_for_blank_image():
    assert wsoldeploy.Localizer("imagenet")(np.full((100, 100, 3), 255, np.uint8)).boxes == []
