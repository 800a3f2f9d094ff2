"""The histology preset, on drawn nuclei, with fewer windows than the default."""

import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image

import wsoldeploy
from tests.support.files import write_lines
from tests.support.histology import GLASS_COLOR, create_nuclei_image, write_slide, write_tile_dataset
from wsoldeploy.pseudo_labels import patch as patch_source
from wsoldeploy.training.checkpoint import Checkpoint
from wsoldeploy.training.datasets import windows
from wsoldeploy.vision.boxes import compute_iou_matrix

pytestmark = [pytest.mark.slow, pytest.mark.network, pytest.mark.usefixtures("reduce_extractor_setup")]


@pytest.fixture(scope="module", autouse=True)
def reduce_window_count():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(patch_source, "_MIN_WINDOW_COUNT", 0)
        patch.setattr(windows, "_MIN_WINDOW_COUNT", 120)
        yield


@pytest.fixture(scope="module")
def tile_dataset(tmp_path_factory):
    return write_tile_dataset(tmp_path_factory.mktemp("data") / "nodes")


@pytest.fixture(scope="module")
def train_result(tile_dataset, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("run")
    return wsoldeploy.train(tile_dataset, output_directory, preset="histology", epochs=3, mpp=0.5, device="cpu")


@pytest.fixture(scope="module")
def checkpoint(train_result):
    return Checkpoint.load(train_result.model_path.with_name("checkpoint.pt"))


@pytest.fixture
def train_tiny_encoder(get_tiny_backbone, monkeypatch):
    monkeypatch.setattr("wsoldeploy.training.methods.patch.PatchMethod.windows_per_image", 4)
    backbone = get_tiny_backbone("cam").removeprefix("local-dir:")
    return lambda *paths, **options: wsoldeploy.train(
        *paths, method="tissue", backbone=backbone, epochs=1, device="cpu", **options
    )


def test_patch_method_segments_tiles_of_test_slide(train_result, tile_dataset):
    metrics = wsoldeploy.evaluate(tile_dataset, model=train_result.model_path)
    assert metrics["images"] == 4
    assert metrics["auc"] == 100
    assert metrics["background_clear"] == 100
    assert metrics["pxap"] > 90


def test_patch_method_stores_task_in_manifest(train_result):
    entry = train_result.manifest.tissue.model_dump(exclude={"seed_margin"})
    assert (train_result.manifest.method, entry) == ("tumor", {"span": 128, "mpp": 0.5, "background": "Normal"})


def test_patch_method_reports_pseudo_masks(train_result):
    assert "pseudo mask" in train_result.report_path.read_text(encoding="utf-8")
    assert len(list(train_result.report_path.parent.glob("pseudo/masks/tiles/*.png"))) == 12


def test_patch_method_rescales_slide_to_training_mpp(train_result):
    image = Image.new("RGB", (700, 500), GLASS_COLOR)
    image.paste(create_nuclei_image(np.random.default_rng(1), (420, 320), (100, 80, 330, 240)), (100, 100))
    slide_path = write_slide("slide.tif", image.resize((1400, 1000)), 0.25)
    (box,) = wsoldeploy.Localizer(train_result.model_path)(slide_path).boxes
    assert compute_iou_matrix(box.xyxy, (400, 360, 860, 680)).item() > 0.8


def test_patch_method_assigns_one_fold_per_slide(checkpoint):
    slide_folds = {(Path(sample.id).name[0], sample.fold) for sample, _ in checkpoint.validation_samples}
    assert sorted(fold for _, fold in slide_folds) == [0, 1, 2]


def test_patch_method_trains_only_heads_with_nonzero_weight(checkpoint):
    network = checkpoint.network
    tokens = torch.randn(1, 256, network.backbone.channel_count)
    network.compute_loss(tokens, torch.ones(1, 32, 32), torch.tensor([1]), torch.eye(3)[:1]).backward()
    assert [bool(gradient.any()) for gradient in network.head.weights.grad] == [True, False, False]


def test_patch_method_ignores_ground_truth_masks_and_test_split(train_tiny_encoder, tile_dataset):
    shutil.copytree(tile_dataset, "nodes", ignore=shutil.ignore_patterns("masks", "3-*"))
    expected, actual = train_tiny_encoder(tile_dataset, "first"), train_tiny_encoder("nodes", "second")
    assert actual.model_path.read_bytes() == expected.model_path.read_bytes()


def test_patch_method_exports_encoder_once_for_all_trials(train_tiny_encoder, tile_dataset, monkeypatch):
    create_extractor, epoch_results = Mock(wraps=windows.create_feature_extractor), []
    monkeypatch.setattr(windows, "create_feature_extractor", create_extractor)
    train_tiny_encoder(tile_dataset, "run", trials=2, on_epoch_end=epoch_results.append)
    assert len(epoch_results) == 2
    assert create_extractor.call_count == 1


def test_histology_recipe_trains_on_named_backbone(tile_dataset):
    header = ("format_version = 1", 'name = "n"', 'description = "d"', 'licence = "l"', 'photos = "."')
    write_lines("recipe.toml", *header, "[histology]", "epochs = 2", 'backbone = "resnet18.a1_in1k"')
    assert wsoldeploy.export("recipe.toml", "n.onnx", calibrate=tile_dataset).manifest.backbone == "resnet18.a1_in1k"
    assert wsoldeploy.evaluate(tile_dataset, model="n.onnx")["auc"] == 100
