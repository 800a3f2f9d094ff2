"""The writers that render one result: overlays, maps, masks, crops and polygons."""

import io
import json
from xml.etree import ElementTree

import numpy as np
import pytest
import shapely
from PIL import Image

from tests.support.images import create_color_image
from wsoldeploy import ImageError, Localizer
from wsoldeploy.outputs.images import encode_jpeg
from wsoldeploy.outputs.writers import load_result_writer

BEST_BOX, SECOND_BOX = (125, 250, 500, 750), (625, 500, 875, 750)


@pytest.fixture(scope="module")
def result(color_model):
    image = create_color_image(("red", BEST_BOX), ((204, 0, 0), SECOND_BOX), size=(1000, 1000))
    return Localizer(color_model, device="cpu")(image)


def render_images(writer_name, result):
    return {suffix: Image.open(io.BytesIO(content)) for suffix, content in load_result_writer(writer_name)(result)}


@pytest.mark.parametrize(
    ("position", "expected"),
    [
        ((20, 20), (0, 0, 2)),  # 60% of black, and 40% of the colormap's minimum
        ((300, 500), (254, 102, 66)),  # 60% of red, and 40% of the colormap's maximum (252, 255, 164)
    ],
)
def test_overlay_blends_heatmap(result, position, expected):
    overlay = render_images("overlays", result)[".jpg"]
    assert overlay.size == (1000, 1000)
    assert overlay.getpixel(position) == pytest.approx(expected, abs=4)


@pytest.mark.parametrize(("rank", "expected"), [(0, (255, 213, 0)), (1, (86, 196, 245))])
def test_overlay_draws_box_edges(result, rank, expected):
    x0, _, x1, y1 = result.boxes[rank].xyxy
    pixel = render_images("overlays", result)[".jpg"].getpixel(((x0 + x1) // 2, y1 - 2))
    assert pixel == pytest.approx(expected, abs=40)  # JPEG subsamples the color of a 4-pixel line


def test_map_scales_scores_to_255(result):
    pixels = np.asarray(render_images("maps", result)[".png"])
    assert pixels.shape == (1000, 1000)
    assert pixels[[20, 500, 625], [20, 300, 750]].tolist() == [0, 255, 204]


def test_mask_is_255_inside_regions(result):
    expected = create_color_image(("white", BEST_BOX), ("white", SECOND_BOX), size=(1000, 1000)).convert("L")
    np.testing.assert_array_equal(render_images("masks", result)[".png"], expected)


def test_crops_are_numbered_by_rank(result):
    crops = render_images("crops", result)
    assert list(crops) == [".1.jpg", ".2.jpg"]
    for crop, box, color in zip(crops.values(), result.boxes, [(255, 0, 0), (204, 0, 0)], strict=True):
        x0, y0, x1, y1 = box.xyxy
        assert crop.size == (x1 - x0, y1 - y0)
        assert crop.getpixel((100, 100)) == pytest.approx(color, abs=2)


def test_encode_jpeg_rejects_side_beyond_format_limit():
    with pytest.raises(ImageError, match="at most 65500 pixels"):
        encode_jpeg(Image.new("RGB", (65_501, 1)))


def test_geojson_has_polygon_and_score_per_box(result):
    ((suffix, content),) = load_result_writer("geojson")(result)
    features = json.loads(content)["features"]
    assert suffix == ".geojson"
    bounds = [shapely.geometry.shape(feature["geometry"]).bounds for feature in features]
    assert bounds == [pytest.approx(box, abs=1) for box in (BEST_BOX, SECOND_BOX)]
    assert [feature["properties"]["measurements"]["score"] for feature in features] == [b.score for b in result.boxes]


def test_asap_has_open_ring_per_box(result):
    ((suffix, content),) = load_result_writer("asap")(result)
    rings = [
        [(float(point.get("X")), float(point.get("Y"))) for point in coordinates]
        for coordinates in ElementTree.fromstring(content).iter("Coordinates")
    ]
    assert suffix == ".xml"
    assert [shapely.Polygon(ring).bounds for ring in rings] == [pytest.approx(b, abs=1) for b in (BEST_BOX, SECOND_BOX)]
    assert all(ring[0] != ring[-1] for ring in rings)
