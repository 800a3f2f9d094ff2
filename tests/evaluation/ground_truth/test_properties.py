"""Seeded property tests of the annotation parsers and the rasterizer."""

import json
import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import shapely
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.annotations import IMAGE_SIZE, SAMPLES, create_mask, create_ring, load_boxes, load_mask
from tests.support.files import write_lines
from wsoldeploy import ImageError, InputError
from wsoldeploy.evaluation.ground_truth.loader import load_ground_truth
from wsoldeploy.evaluation.ground_truth.masks import rasterize_ground_truth
from wsoldeploy.evaluation.ground_truth.shapes import Transform, create_polygon

# Each example overwrites the same file in the test's directory.
SEEDED = settings(
    derandomize=True, database=None, deadline=None, max_examples=20, suppress_health_check=list(HealthCheck)
)
TOKEN_PATTERN = re.compile(r'"[^"]*"|-?\d+\.?\d*|\w+|\S')
REPLACEMENTS = ["", "null", "[]", "{}", '""', '"x"', "-1", "0", "1e999", "NaN", "[[1]]", "<a/>", ",", "\n", "9" * 400]


def render_coco(x0, y0, x1, y1):
    annotation = {"image_id": 1, "category_id": 1, "bbox": [x0, y0, x1 - x0, y1 - y0]}
    annotation["segmentation"] = [np.ravel(create_ring(x0, y0, x1, y1)).tolist()]
    images, categories = [{"id": 1, "file_name": "a/1.png", "width": 128, "height": 64}], [{"id": 1, "name": "0"}]
    return json.dumps({"images": images, "annotations": [annotation], "categories": categories})


def render_voc(x0, y0, x1, y1):
    box = f"<bndbox><xmin>{x0 + 1}</xmin><ymin>{y0 + 1}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox>"
    size = "<size><width>128</width><height>64</height></size>"
    return f"<annotation>{size}<object><name>0</name>{box}</object></annotation>"


def render_cvat(x0, y0, x1, y1):
    window = f'left="{x0}" top="{y0}" width="{x1 - x0}" height="{y1 - y0}"'
    mask = f'<mask label="0" rle="0, {(x1 - x0) * (y1 - y0)}" {window}/>'
    return f'<annotations><image name="a/1.png" width="128" height="64">{mask}</image></annotations>'


def render_asap(*box):
    points = "".join(f'<Coordinate X="{x}" Y="{y}"/>' for x, y in create_ring(*box))
    annotation = f'<Annotation PartOfGroup="0"><Coordinates>{points}</Coordinates></Annotation>'
    return f"<ASAP_Annotations><Annotations>{annotation}</Annotations></ASAP_Annotations>"


def render_geojson(*box):
    geometry = {"type": "Polygon", "coordinates": [create_ring(*box)]}
    return json.dumps({"type": "Feature", "geometry": geometry, "properties": {"classification": {"name": "0"}}})


def render_label_studio(*box):
    value = {"points": (np.divide(create_ring(*box), IMAGE_SIZE) * 100).tolist(), "polygonlabels": ["0"]}
    result = {"type": "polygonlabels", "original_width": 128, "original_height": 64, "value": value}
    return json.dumps([{"data": {"image": "a/1.png"}, "annotations": [{"result": [result]}]}])


def render_results(*box):
    return json.dumps(
        {"path": "a/1.png", "width": 128, "height": 64, "boxes": [{"xyxy": box, "label": "0", "score": 1}]}
    )


RENDERERS = {
    "coco.json": render_coco,
    "studio.json": render_label_studio,
    "cvat.xml": render_cvat,
    "results.jsonl": render_results,
    "boxes.csv": lambda *box: "path,label,x0,y0,x1,y1\na/1.png,0," + ",".join(map(str, box)),
    "metadata/localization.txt": lambda *box: "a/1.png," + ",".join(map(str, box)),
    "voc/a/1.xml": render_voc,
    "asap/a/1.xml": render_asap,
    "qupath/a/1.geojson": render_geojson,
    "labelme/a/1.json": lambda *box: json.dumps({"shapes": [{"label": "0", "points": create_ring(*box)}]}),
    "yolo/a/1.txt": lambda *box: " ".join(map(str, [0, *np.divide(create_ring(*box), IMAGE_SIZE).flat])),
}


def write_annotation(name, text):
    return Path(write_lines(name, text).parts[0])


def draw_interval(length):
    return st.lists(st.integers(0, length), min_size=2, max_size=2, unique=True).map(sorted)


@pytest.mark.parametrize("name", RENDERERS)
@settings(SEEDED, max_examples=8)
@given(draw_interval(128), draw_interval(64))
def test_reader_recovers_any_rectangle(name, columns, rows):
    box = [columns[0], rows[0], columns[1], rows[1]]
    path = write_annotation(name, RENDERERS[name](*box))
    assert [xyxy for xyxy, _ in load_boxes(path)] == [box]
    assert np.array_equal(load_mask(path), create_mask(box))


@pytest.mark.parametrize("name", RENDERERS)
@SEEDED
@given(st.randoms(use_true_random=False))
def test_reader_returns_valid_boxes_or_names_file_for_any_corruption(name, rng):
    text = RENDERERS[name](8, 16, 40, 48)
    start, end = rng.choice([match.span() for match in TOKEN_PATTERN.finditer(text)])
    path, message, boxes = write_annotation(name, text[:start] + rng.choice(REPLACEMENTS) + text[end:]), name, []
    try:
        for entry in load_ground_truth(path, SAMPLES).values():
            with suppress(ImageError):
                boxes += [box.xyxy for box in entry.scale_boxes(IMAGE_SIZE)]
                rasterize_ground_truth(entry, IMAGE_SIZE)
    except InputError as error:
        message = str(error)
    assert str(path) in message
    assert all(np.isfinite(box).all() and box[0] <= box[2] and box[1] <= box[3] for box in boxes)


@SEEDED
@given(st.integers(0, 2**32), st.integers(3, 12))
def test_polygon_covers_same_pixel_centers_as_in_shapely(seed, vertex_count):
    ring, mask = np.random.default_rng(seed).uniform(-10, 50, (vertex_count, 2)), np.zeros((30, 40), bool)
    create_polygon(ring).paint_mask(mask, Transform((1, 1)))
    rows, columns = np.indices(mask.shape) + 0.5
    assert np.array_equal(mask, shapely.contains_xy(shapely.make_valid(shapely.Polygon(ring)), columns, rows))
