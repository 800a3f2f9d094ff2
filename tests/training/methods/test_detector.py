"""Training without labels, with the real backbones and fewer scenes than the default."""

import shutil

import numpy as np
import pytest
from PIL import Image

import wsoldeploy
from tests.support.files import read_results
from tests.support.images import create_shape_image
from tests.support.networks import assert_model_equals_checkpoint
from wsoldeploy.serving.demo.analysis import AnalysisKey, Analyzer
from wsoldeploy.serving.demo.comparison.box_sources import BoxSources
from wsoldeploy.serving.demo.comparison.boxes import render_box_comparison
from wsoldeploy.serving.model_pool import ModelPool
from wsoldeploy.training.methods import detector
from wsoldeploy.vision.boxes import compute_iou_matrix

pytestmark = [pytest.mark.slow, pytest.mark.network, pytest.mark.usefixtures("reduce_extractor_setup")]

PAIR_IMAGE, PAIR_BOXES = create_shape_image(np.random.default_rng(1), "disc", "triangle")


@pytest.fixture(scope="module")
def model_path(shape_dataset, tmp_path_factory):
    data = tmp_path_factory.mktemp("unlabeled")
    for index, path in enumerate(sorted(shape_dataset.glob("train/*/*.png"))):
        shutil.copy(path, data / f"{index}.png")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(detector, "_BASE_SCENE_COUNT", 300)
        return wsoldeploy.train(
            data, tmp_path_factory.mktemp("run"), pseudo="auto", clusters=2, device="cpu"
        ).model_path


@pytest.fixture(scope="module")
def localizer(model_path):
    return wsoldeploy.Localizer(model_path, threshold=0.3)


@pytest.fixture(scope="module")
def metrics(model_path, shape_dataset):
    return wsoldeploy.evaluate(shape_dataset, model=model_path)


def test_detector_localizes_test_images(metrics):
    assert metrics["corloc"] >= 90


def test_detector_clusters_match_classes(metrics):
    assert metrics["oracle"]["mean_ap50"] >= 80
    assert sorted(metrics["oracle"]["cluster_names"].values()) == ["disc", "triangle"]


def test_evaluate_explains_cluster_names(run_cli, model_path, shape_dataset):
    assert "the cluster names" in run_cli("evaluate", shape_dataset, "--model", model_path, expected_status=0).out


def test_detector_boxes_each_object_of_pair(localizer):
    boxes = sorted(localizer(PAIR_IMAGE).boxes, key=lambda box: box.xyxy)
    assert sorted(box.label for box in boxes) == ["cluster-1", "cluster-2"]
    assert compute_iou_matrix([box.xyxy for box in boxes], PAIR_BOXES).diagonal().min() > 0.5


def test_detector_keeps_only_requested_cluster(localizer):
    _, second_box = localizer(PAIR_IMAGE).boxes
    assert localizer(PAIR_IMAGE, second_box.label).boxes == [second_box]


def test_detector_mask_is_thresholded_map(localizer):
    result = localizer(PAIR_IMAGE)
    np.testing.assert_array_equal(result.model_mask, result.model_map >= 0.3)


def test_detector_returns_no_box_for_blank_image(model_path):
    assert wsoldeploy.Localizer(model_path)(Image.new("RGB", (200, 100), "white")).boxes == []


def test_detector_model_equals_checkpoint(model_path):
    assert_model_equals_checkpoint(model_path.parent)


def test_localize_labels_image_with_cluster_of_first_box(run_cli, model_path, shape_dataset):
    options = ("--out", "out", "--save", "overlays,maps,masks,crops", "--format", "coco,geojson")
    run_cli("localize", shape_dataset / "test/disc/0.png", "--model", model_path, *options, expected_status=0)
    (record,) = read_results("out")
    assert record["label"] == record["boxes"][0]["label"]


def test_demo_shows_detector_boxes(model_path, shape_dataset):
    pool, image_path = ModelPool([model_path]), shape_dataset / "test/disc/0.png"
    analyzer, localizer = Analyzer(pool), pool.get_localizer(pool.default_name)
    analysis = analyzer.analyze_image(AnalysisKey(image_path, pool.default_name))
    assert analysis.prediction.apply_threshold(localizer.threshold).boxes == localizer(image_path).boxes
    outcomes = BoxSources(analyzer).collect_outcomes(analysis, "", may_start=False)
    assert f"stored threshold, {localizer.threshold:g}" in render_box_comparison(analysis, outcomes, "")
