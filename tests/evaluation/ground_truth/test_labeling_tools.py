"""The native formats of CVAT, Label Studio and LabelMe."""

import numpy as np
import pytest

from tests.support.annotations import SAMPLES, create_mask, load_boxes, load_entry, load_mask, write_json
from tests.support.files import write_lines
from wsoldeploy import InputError
from wsoldeploy.evaluation.ground_truth.loader import load_ground_truth

EXPECTED = [([32, 16, 48, 48], "cat")]
RECTANGLE = {"x": 25, "y": 25, "width": 12.5, "height": 50}
# A mask of 10 x 6 pixels, as Label Studio's SDK encodes it.
BRUSH = [0, 0, 0, 240, 57, 27, 252, 101, 24, 172, 2, 223, 254, 27, 0, 183, 255, 134, 192, 48, 223, 254, 79, 0, 143, 252]


def write_cvat(element):
    image = f'<image name="x/a/1.png" width="128" height="64"><tag label="day"/>{element}</image>'
    return write_lines("export/annotations.xml", f"<annotations><version>1.1</version>{image}</annotations>").parent


def create_annotation(result_type="rectanglelabels", value=RECTANGLE, **fields):
    result = {"id": "r", "type": result_type, "original_width": 128, "original_height": 64}
    return {"result": [result | {"value": value | {result_type: ["cat"]}}], **fields}


def write_studio_task(**fields):
    unlabeled_task = {"data": {"image": "/data/b/1.png"}, "annotations": []}
    return write_json("studio.json", [{"data": {"image": "/data/local-files/?d=a/1.png"}, **fields}, unlabeled_task])


def write_labelme(shape_type, points):
    shape = {"label": "cat", "shape_type": shape_type, "points": points}
    return write_json("truth/a/1.json", {"shapes": [shape], "imageWidth": 128, "imageHeight": 64}).parents[1]


@pytest.mark.parametrize(
    "element",
    [
        '<box label="cat" xtl="32" ytl="16" xbr="48.00" ybr="48"/>',
        '<box label="cat" xtl="24" ytl="24" xbr="56" ybr="40" rotation="90"/>',
        '<polygon label="cat" points="32,16;48,20;40,48"/>',
        '<ellipse label="cat" cx="40" cy="32" rx="8" ry="16"/>',
        '<mask label="cat" rle="0, 512" left="32" top="16" width="16" height="32"/>',
    ],
)
def test_cvat_reads_shape(element):
    assert load_boxes(write_cvat(element)) == EXPECTED


def test_cvat_decodes_mask_by_rows():
    path = write_cvat('<mask label="cat" rle="1, 3, 2" left="5" top="7" width="3" height="2"/>')
    assert np.array_equal(load_mask(path), create_mask((6, 7, 8, 8), (5, 8, 6, 9)))


def test_voc_reads_rotation_of_cvat_and_polygon_of_roboflow():
    box = "<name>cat</name><bndbox><xmin>25</xmin><ymin>25</ymin><xmax>56</xmax><ymax>40</ymax></bndbox>"
    rotation = "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"
    points = enumerate([(0, 0), (2, 0), (2, 3), (0, 3)], start=1)
    polygon = "".join(f"<x{index}>{x}</x{index}><y{index}>{y}</y{index}>" for index, (x, y) in points)
    objects = f"<object>{box}{rotation}</object><object>{box}<polygon>{polygon}</polygon></object>"
    write_lines("voc/a/1.xml", f"<annotation>{objects}</annotation>")
    assert np.array_equal(load_mask("voc"), create_mask((32, 16, 48, 48), (0, 0, 2, 3)))


@pytest.mark.parametrize(
    ("result_type", "value"),
    [
        ("rectanglelabels", RECTANGLE),
        ("rectanglelabels", {"x": 37.5, "y": 25, "width": 25, "height": 25, "rotation": 90}),
        ("polygonlabels", {"points": [[25, 25], [37.5, 30], [30, 75]]}),
        ("ellipselabels", {"x": 31.25, "y": 50, "radiusX": 6.25, "radiusY": 25}),
    ],
)
def test_label_studio_reads_shape(result_type, value):
    assert load_boxes(write_studio_task(annotations=[create_annotation(result_type, value)])) == EXPECTED


@pytest.mark.parametrize(
    "fields",
    [
        {"predictions": [create_annotation()]},
        {"annotations": [create_annotation()], "predictions": [{"result": []}, 7]},
        {"annotations": [create_annotation(), {"was_cancelled": True}]},
        {"annotations": [{"result": [*create_annotation("choices", {})["result"], *create_annotation()["result"]]}]},
        {"annotations": [create_annotation(ground_truth=True), {"result": []}]},
        {"annotations": [{"result": [create_annotation(name)["result"][0] for name in ("rectangle", "labels")]}]},
    ],
    ids=["only predictions", "both", "canceled", "choice", "ground truth", "separate labels"],
)
def test_label_studio_selects_annotation(fields, caplog):
    path = write_studio_task(**fields)
    assert load_boxes(path) == EXPECTED
    assert list(load_ground_truth(path, SAMPLES)) == ["a/1.png"]
    assert "several annotations" not in caplog.text


def test_label_studio_warns_about_several_annotations(caplog):
    assert load_boxes(write_studio_task(annotations=[{"result": []}, create_annotation()])) == EXPECTED
    assert "1 tasks with several annotations" in caplog.text


@pytest.mark.parametrize(
    ("shape_type", "points", "expected"),
    [
        ("rectangle", [[48, 16], [32, 48]], [32, 16, 48, 48]),
        ("polygon", [[32, 16], [48, 20], [40, 48]], [32, 16, 48, 48]),
        ("circle", [[20, 20], [23, 24]], [15, 15, 25, 25]),
    ],
)
def test_labelme_reads_shape(shape_type, points, expected):
    assert load_boxes(write_labelme(shape_type, points)) == [(expected, "cat")]


def test_label_studio_reads_brush_mask():
    annotation, expected = create_annotation("brushlabels", {"rle": BRUSH}), np.zeros((6, 10), bool)
    annotation["result"][0] |= {"original_width": 10, "original_height": 6}
    expected[1:4, 2:5] = expected[3, 5:9] = expected[5, 9] = True
    (box,) = load_entry(write_studio_task(annotations=[annotation])).boxes
    assert (box.xyxy, box.label) == ([2, 1, 10, 6], "cat")
    assert np.array_equal(box.shapes[0].decode_runs(), expected)


@pytest.mark.parametrize(
    ("write_file", "message"),
    [
        (lambda: write_cvat('<polyline label="cat" points="1,1;2,2"/>'), "<polyline> has no area"),
        (lambda: write_lines("video.xml", "<annotations><track/></annotations>"), "video tracks"),
        (lambda: write_studio_task(annotations=[create_annotation("keypointlabels")]), "'keypointlabels' results"),
        (lambda: write_studio_task(annotations=[create_annotation("brushlabels", {"rle": BRUSH})]), "size of 128 x 64"),
        (
            lambda: write_studio_task(annotations=[create_annotation("brushlabels", {"rle": [0, 0, 128, 0]})]),
            "truncated",
        ),
        (lambda: write_studio_task(annotations=[create_annotation(value={"x": 1})]), "non-finite"),
        (lambda: write_labelme("point", [[1, 1]]), "'point' shapes are not read"),
    ],
)
def test_reader_rejects_unsupported_shape(write_file, message):
    with pytest.raises(InputError, match=message):
        load_entry(write_file())
