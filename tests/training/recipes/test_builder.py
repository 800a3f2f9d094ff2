"""A small recipe for a class-agnostic model, with the real pseudo-label source and backbone on the example photos."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import wsoldeploy
from tests.support.files import EXAMPLES, ROOT
from tests.support.training import ProgressRecorder, write_distinct_images
from wsoldeploy.nn.features import create_torch_feature_extractor
from wsoldeploy.training.recipes import builder, distillation
from wsoldeploy.utils.cache import get_cache_directory

pytestmark = [pytest.mark.slow, pytest.mark.network, pytest.mark.usefixtures("reduce_extractor_setup")]

RECIPE = f"""
format_version = 1
name = "small"
description = "A test."
licence = "None."
photos = "{EXAMPLES.as_posix()}"
pseudo_labels = {{ scales = [160, 224], min_agreement = 0.3, held_out = 0.3 }}
backbone = {{ name = "vit_small_patch14_reg4_dinov2.lvd142m", size = 84, taps = [2, 3], embed = false }}
training = {{ scenes = 240, epochs = 3, batch_size = 8, learning_rate = 0.002, seed = 0 }}
"""


@pytest.fixture(scope="module")
def recipe_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("build") / "small.toml"
    path.write_text(RECIPE)
    return path


@pytest.fixture(scope="module")
def export_result(recipe_path):
    return wsoldeploy.export(recipe_path, recipe_path.with_suffix(".onnx"))


def test_build_recipe_selects_best_epoch(export_result):
    manifest = export_result.manifest
    mean_ious = dict(manifest.curves.selection)
    assert mean_ious[manifest.epoch] == max(mean_ious.values())
    assert manifest.threshold.mean_iou == max(mean_ious.values())
    assert manifest.threshold.mean_iou > 30
    assert manifest.export_check.float_mean_iou == pytest.approx(manifest.threshold.mean_iou, abs=0.5)


def test_build_recipe_copies_metadata_to_manifest(export_result):
    expected = {"name": "small", "description": "A test.", "licence": "None.", "classes": []}
    assert export_result.manifest.model_dump(include={"name", "description", "license", "classes"}) == expected


def test_build_recipe_stores_threshold_as_graph_default(export_result):
    initializers = {tensor.name: tensor for tensor in onnx.load(export_result.model_path).graph.initializer}
    assert onnx.numpy_helper.to_array(initializers["threshold"]) == np.float32(export_result.manifest.threshold.value)


def test_build_recipe_omits_backbone_that_localizer_downloads(export_result):
    assert export_result.manifest.hub_weights.repository == "timm/vit_small_patch14_reg4_dinov2.lvd142m"
    assert wsoldeploy.Localizer(export_result.model_path)(EXAMPLES / "hibiscus.jpg").boxes


def test_build_recipe_deletes_work_directory(export_result):
    assert list((get_cache_directory() / "builds").iterdir()) == []


def test_build_recipe_resumes_to_identical_model(recipe_path, export_result):
    with pytest.raises(KeyboardInterrupt):
        wsoldeploy.export(recipe_path, "resumed.onnx", on_progress=ProgressRecorder(interrupt_at=3))
    Path("resumed.onnx").write_text("another model")
    wsoldeploy.export(recipe_path, "resumed.onnx", force=True, on_progress=(recorder := ProgressRecorder()))
    assert recorder.list_epochs() == ["Epoch 3/3"]
    assert Path("resumed.onnx").read_bytes() == export_result.model_path.read_bytes()


def test_build_recipe_rejects_too_few_photos(recipe_path):
    with pytest.raises(wsoldeploy.InputError, match="too few for a training and a validation split"):
        wsoldeploy.export(recipe_path, "model.onnx", calibrate=write_distinct_images("data", ["1"]))


def create_torch_extractor(backbone, images, device):
    return create_torch_feature_extractor(backbone, device)


def test_build_recipe_distills_head_on_merged_tokens(export_result, monkeypatch, tmp_path):
    monkeypatch.setenv("WSOLDEPLOY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(builder, "_build_objects_model", lambda *_: SimpleNamespace(content=teacher_content))
    monkeypatch.setattr(distillation, "create_feature_extractor", create_torch_extractor)  # saves three exports
    teacher_content = export_result.model_path.read_bytes()
    table = "distillation = { scenes = 32, epochs = 2, batch_size = 8, learning_rate = 0.0003, images = 8 }"
    Path("distilled.toml").write_text(RECIPE + table)
    result = wsoldeploy.export("distilled.toml", "distilled.onnx")
    assert len(result.manifest.curves.selection) == 2
    actual, expected = (
        wsoldeploy.Localizer(path, precision="float")(EXAMPLES / "hibiscus.jpg").model_map
        for path in (result.model_path, export_result.model_path)
    )
    assert 0 < np.abs(actual - expected).mean() < 0.1


def test_build_recipe_rejects_head_of_other_method():
    Path("head.toml").write_text((ROOT / "export/objects-fast.toml").read_text().replace('"objects"', '"glas"'))
    with pytest.raises(wsoldeploy.InputError, match="has the method tissue, not objects"):
        wsoldeploy.export("head.toml", "model.onnx", calibrate=EXAMPLES)
