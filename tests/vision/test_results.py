"""`Result` and its drawing, and `ResultRecord`."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.histology import STROMA_COLOR, create_tissue_image
from tests.support.images import RED_BOX, create_color_image
from wsoldeploy import Box, Localizer
from wsoldeploy.vision.drawing import dim_background, draw_boxes
from wsoldeploy.vision.results import ResultRecord

YELLOW, SKY_BLUE = (255, 213, 0), (86, 196, 245)
HEATMAP_LOW, HEATMAP_HIGH = np.array([0, 0, 4]), np.array([252, 255, 164])  # the ends of the inferno color map


@pytest.fixture(scope="module")
def localizer(color_model):
    return Localizer(color_model, device="cpu")


def test_mask_has_image_resolution(localizer):
    image = create_color_image()
    np.testing.assert_array_equal(localizer(image).mask, np.asarray(image)[..., 0] > 0, strict=True)


def test_map_has_image_resolution(localizer):
    score_map = localizer(create_color_image()).map
    assert score_map.shape == (64, 128)
    assert score_map[32, 64] == 1
    assert score_map[0, 0] == 0


@pytest.mark.parametrize(
    ("position", "expected"),
    [
        ((64, 32), 0.6 * np.array([255, 0, 0]) + 0.4 * HEATMAP_HIGH),
        ((5, 60), 0.4 * HEATMAP_LOW),
        ((32, 32), YELLOW),
        ((95, 32), YELLOW),
        ((64, 47), YELLOW),
    ],
    ids=["foreground", "background", "left edge", "right edge", "bottom edge"],
)
def test_plot_draws_heatmap_and_box(localizer, position, expected):
    assert localizer(create_color_image()).plot().getpixel(position) == tuple(np.round(expected))


def test_plot_does_not_modify_images(localizer):
    image = create_color_image()
    result = localizer(image)
    result.plot()
    assert image == create_color_image()
    assert result.image == create_color_image()


def test_draw_regions_draws_polygon_for_mask_model(stain_model):
    image = create_tissue_image((60, 40, 200, 160))
    drawing = Localizer(stain_model, device="cpu")(image).draw_regions(image)
    assert drawing.getpixel((60, 100)) == pytest.approx(YELLOW, abs=5)
    assert drawing.getpixel((70, 30)) == STROMA_COLOR  # where a box would have its caption


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
@pytest.mark.parametrize("change_file", [Path.unlink, Image.new("RGB", (30, 30)).save], ids=["deleted", "overwritten"])
def test_image_and_plot_are_independent_of_file(localizer, name, change_file):
    create_color_image().resize((1280, 640)).save(name)
    reference, result = localizer(name), localizer(name)
    expected_image, expected_plot = reference.image.tobytes(), reference.plot().tobytes()
    change_file(Path(name))
    assert result.image.size == (1280, 640)
    assert result.image.tobytes() == expected_image
    assert result.plot().tobytes() == expected_plot


@pytest.mark.parametrize("convert", [np.array, Image.Image.copy], ids=["array", "image"])
def test_image_is_independent_of_caller_buffer(localizer, convert):
    source = convert(create_color_image())
    result = localizer(source)
    if isinstance(source, np.ndarray):
        source.fill(0)
    else:
        source.paste("black", RED_BOX)
    assert result.image == create_color_image()


def test_draw_boxes_scales_boxes_and_highlights_first():
    boxes = [Box((20, 100, 100, 180), "a", 0.9), Box((200, 100, 380, 180), "b", 0.5)]
    drawing = draw_boxes(Image.new("RGB", (200, 100)), boxes, (400, 200))
    assert [drawing.getpixel((x, 70)) for x in (9, 10, 100)] == [(0, 0, 0), YELLOW, SKY_BLUE]


def test_dim_background_darkens_only_outside_mask():
    dimmed = dim_background(Image.new("RGB", (2, 1), "white"), np.array([[True, False]]))
    assert np.asarray(dimmed)[0, :, 0].tolist() == [255, 105]


def test_to_record_stores_released_keys(localizer):
    result = localizer(create_color_image())
    assert json.loads(result.to_record("a.png").to_json()) == {
        **{"path": "a.png", "width": 128, "height": 64, "label": "red", "score": 1, "error": None},
        "boxes": [{"xyxy": list(RED_BOX), "label": "red", "score": result.boxes[0].score}],
    }


def test_to_record_stores_foreground_fraction_for_mask_model(stain_model):
    result = Localizer(stain_model, device="cpu")(create_tissue_image((0, 0, 60, 200)))
    assert result.to_record("a.png").foreground == 0.2


@pytest.mark.parametrize("line", ["", "[]", "{}", '{"path": "a", "boxes": [1]}', '{"path": "a", "boxes": [], "b": 1}'])
def test_from_json_rejects_invalid_line(line):
    with pytest.raises(ValueError, match=r"not a result record|Expecting value"):
        ResultRecord.from_json(line)
