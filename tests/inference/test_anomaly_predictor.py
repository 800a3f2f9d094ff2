"""The windows and the results of an anomaly model, with a function of the pixels in place of a network."""

import numpy as np
import pytest
from PIL import Image

from wsoldeploy.inference.engine import MapOutput
from wsoldeploy.inference.predictors.factory import create_predictor
from wsoldeploy.inference.spec import ModelSpec, TaskConfig
from wsoldeploy.utils.errors import ImageError
from wsoldeploy.vision.multiscale import MultiscaleConfig, MultiscaleGrid, select_window_size

SALIENT = TaskConfig(background_class="ok")


def create_task(window_size=None):
    return TaskConfig(background_class="ok", target_type="mask", multiscale=MultiscaleConfig(window_size))


def predict(rectangles, task, size=(64, 64), presence=0.9, class_index=None):
    """Red and green pixels are defects of those classes."""
    image = Image.new("RGB", size)
    for box, color in rectangles.items():
        image.paste(color, box)
    predictor = create_predictor(ModelSpec(["red", "ok", "green"], 64, "map", "probability", "surest", task))
    prepared, outputs = predictor.preprocess(image), []
    for pixels in prepared.inputs:
        red, green, _ = pixels.max(axis=(0, 1)) / 255 * presence
        scores = np.array([red, 1 - red - green, green], np.float32)
        outputs.append(MapOutput(scores, 2 * int(green > red), pixels.max(axis=2) / np.float32(255)))
    return predictor.postprocess(prepared, outputs, class_index)


@pytest.mark.parametrize(
    ("image_size", "window_size", "window_count", "map_shape"),
    [
        ((4000, 3000), None, 1, (168, 168)),
        ((632, 232), None, 1, (168, 168)),
        ((1, 1), None, 1, (168, 168)),
        ((1600, 256), None, 3, (168, 350)),
        ((20, 1008), None, 4, (504, 168)),
        ((840, 840), 672, 1, (168, 168)),
        ((1024, 1024), 672, 4 + 1, (256, 256)),
    ],
)
def test_multiscale_grid_divides_large_and_thin_images(image_size, window_size, window_count, map_shape):
    grid = MultiscaleGrid(image_size, MultiscaleConfig(window_size), 336)
    assert len(grid.boxes) == window_count
    assert grid.map_shape == map_shape


@pytest.mark.parametrize(("size", "expected"), [((840, 840), None), ((1024, 1024), 672), ((4500, 2000), 1000)])
def test_select_window_size_bounds_downscaling_and_window_count(size, expected):
    assert select_window_size([size, size, (50, 50)], 336) == expected


def test_blend_maps_keeps_defect_that_only_whole_image_shows():
    grid = MultiscaleGrid((1024, 1024), MultiscaleConfig(672), 336)
    maps = [np.full((336, 336), value, np.float32) for value in (0, 0, 0, 0, 0.8)]
    np.testing.assert_allclose(grid.blend_maps(maps), 0.8, atol=1e-6)


def test_anomaly_predictor_finds_thin_scratch_only_with_windows():
    scratch, size = {(100, 200, 500, 204): (255, 0, 0)}, (640, 640)
    assert predict(scratch, create_task(), size).apply_threshold(0.5).boxes == []
    assert predict(scratch, create_task(64), size).apply_threshold(0.5).boxes[0].xyxy == (100, 200, 500, 204)


def test_anomaly_predictor_names_each_region_and_ranks_by_area():
    rectangles = {(12, 12, 24, 24): (255, 0, 0), (900, 12, 960, 52): (0, 255, 0)}
    boxes = predict(rectangles, create_task(), (1008, 64)).apply_threshold(0.5).boxes
    assert [(box.label, box.xyxy) for box in boxes] == [("green", (900, 12, 960, 52)), ("red", (12, 12, 24, 24))]


@pytest.mark.parametrize("task", [create_task(), SALIENT])
@pytest.mark.parametrize(
    ("threshold", "label", "score", "box_count"), [(0.5, "ok", 0.6, 0), (0.25, "green", 0.6667, 1)]
)
def test_result_has_boxes_only_if_image_score_reaches_threshold(task, threshold, label, score, box_count):
    prediction = predict({(8, 8, 40, 40): (0, 255, 0)}, task, presence=0.4)
    result = prediction.apply_threshold(threshold)
    assert (result.label, result.score, len(result.boxes)) == (label, score, box_count)
    assert result.mask.sum() == 32 * 32 * box_count
    assert prediction.spec.labels[prediction.predict_class_index(threshold)] == label


def test_anomaly_result_draws_box_and_outline():
    result = predict({(16, 32, 56, 56): (255, 0, 0)}, create_task()).apply_threshold(0.5)
    assert result.draw_regions(Image.new("RGB", (64, 64))).getpixel((30, 55)) == (255, 213, 0)
    assert len(result.outlines) == 1


def test_anomaly_predictor_rejects_too_many_windows():
    predictor = create_predictor(ModelSpec(["a", "ok"], 64, "map", "probability", "surest", create_task(64)), None, 4)
    with pytest.raises(ImageError, match="it needs 10 windows, and the limit is 4"):
        predictor.preprocess(Image.new("RGB", (128, 128)))
