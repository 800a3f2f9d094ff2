import numpy as np
import pytest
from PIL import Image

from tests.support.histology import GLASS_COLOR, create_tissue_image
from wsoldeploy import Localizer
from wsoldeploy.inference.engine import MapOutput
from wsoldeploy.inference.predictions import TiledPrediction
from wsoldeploy.inference.spec import ModelSpec, TaskConfig
from wsoldeploy.inference.window_aggregator import WindowAggregator
from wsoldeploy.vision.images import DecodedImage
from wsoldeploy.vision.tiling import TilingConfig, WindowGrid

GRADES = ["benign", "malignant"]


def create_prediction(window_outputs, classes, background_class=None, size=(1600, 64), class_index=None):
    """`window_outputs` maps a window's row and column to its class scores and the constant value of its map."""
    task = TaskConfig(TilingConfig(64), background_class, target_type="mask")
    spec = ModelSpec(classes, 16, "map", "probability", "surest", task)
    outputs = [
        (window, MapOutput(np.float32(scores), 0, np.full((16, 16), value, np.float32)))
        for window, (scores, value) in window_outputs.items()
    ]
    aggregator = WindowAggregator(WindowGrid(size, 64, 16, 1 / 4), outputs, spec)
    return TiledPrediction(
        spec, DecodedImage(Image.new("RGB", (1, 1)), size), aggregator.score_map, aggregator, class_index
    )


@pytest.mark.parametrize("size", [(1600, 64), (64, 1600)])
def test_regions_get_class_of_nearby_windows(size):
    outputs = {1: ([0.9, 0.1], 1), 15: ([0.2, 0.8], 0.9), 16: ([0.2, 0.8], 0.9), 30: ([0.7, 0.3], 0.6)}
    windows = {(0, index) if size[0] > size[1] else (index, 0): output for index, output in outputs.items()}
    result = create_prediction(windows, GRADES, size=size).apply_threshold(0.5)
    assert [box.label for box in sorted(result.boxes, key=lambda box: box.xyxy)] == ["benign", "malignant", "benign"]


def test_region_class_includes_votes_of_neighboring_windows():
    outputs = {(0, 8): ([0, 1], 0.4), (0, 10): ([0.6, 0.4], 1)}
    assert [box.label for box in create_prediction(outputs, GRADES).apply_threshold(0.5).boxes] == ["malignant"]


def test_regions_never_get_background_class():
    prediction = create_prediction({(0, 1): ([0.7, 0.1, 0.2], 1)}, ["normal", *GRADES], "normal")
    assert [box.label for box in prediction.apply_threshold(0.5).boxes] == ["malignant"]


def test_requested_class_labels_image_and_regions():
    result = create_prediction({(0, 1): ([0.9, 0.1], 1)}, GRADES, class_index=1).apply_threshold(0.5)
    assert result.label == "malignant"
    assert [box.label for box in result.boxes] == ["malignant"]


def test_scores_weight_windows_by_foreground_fraction():
    result = create_prediction({(0, 1): ([1, 0], 0.25), (0, 9): ([0, 1], 0.75)}, GRADES).apply_threshold(0.5)
    assert result.top_classes == {"malignant": 0.75, "benign": 0.25}


@pytest.mark.parametrize("side", [64, 16_000])
def test_scores_are_independent_of_skipped_windows(side):
    prediction = create_prediction({(0, 0): ([0, 1], 1)}, GRADES, size=(side, side))
    assert prediction.aggregator.compute_scores(0.5) == pytest.approx([0, 1], abs=1e-5)


@pytest.mark.parametrize(
    ("threshold", "label", "background_score", "box_count"),
    [(0.5, "malignant", 0.25, 1), (0.75, "malignant", 0.5, 1), (0.9, "normal", 0.75, 0)],
)
def test_background_score_exceeds_half_only_without_region(threshold, label, background_score, box_count):
    prediction = create_prediction({(0, 0): ([0.5, 0.2, 0.3], 0.75)}, ["normal", *GRADES], "normal", (64, 64))
    result = prediction.apply_threshold(threshold)
    assert result.label == label
    assert result.top_classes["normal"] == background_score
    assert sum(result.top_classes.values()) == pytest.approx(1)
    assert len(result.boxes) == box_count


def test_background_score_ignores_peak_below_min_region_size(stain_model):
    result = Localizer(stain_model)(create_tissue_image((100, 100, 102, 160)))
    assert result.model_map.max() > 0.5
    assert result.boxes == []
    assert result.label == "normal"


def test_blank_tile_has_remark(stain_model):
    result = Localizer(stain_model)(Image.new("RGB", (100, 100), GLASS_COLOR))
    assert result.remark == "no tissue was found"
    assert result.label == "normal"


def test_region_class_excludes_votes_of_distant_windows():
    outputs = {(0, 7): ([0, 1], 0.4), (0, 10): ([0.6, 0.4], 1)}
    assert [box.label for box in create_prediction(outputs, GRADES).apply_threshold(0.5).boxes] == ["benign"]


def test_scores_normalize_foreground_classes_per_window():
    outputs = {(0, 1): ([0.9, 0.1, 0], 1), (0, 9): ([0, 0, 1], 1)}
    scores = create_prediction(outputs, ["normal", *GRADES], "normal").aggregator.compute_scores(0.5)
    assert scores[1] == pytest.approx(scores[2], rel=1e-3)


def test_top_classes_lists_five_highest_scores():
    result = create_prediction({(0, 1): ([1, 2, 3, 4, 5, 6], 1)}, list("abcdef")).apply_threshold(0.5)
    assert list(result.top_classes) == list("fedcb")
