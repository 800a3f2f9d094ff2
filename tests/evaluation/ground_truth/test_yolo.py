from pathlib import Path

import numpy as np
import pytest

from tests.support.annotations import create_mask, load_boxes, load_entry, load_mask
from tests.support.files import write_lines
from wsoldeploy import InputError
from wsoldeploy.data.samples import Sample
from wsoldeploy.evaluation.ground_truth.loader import load_ground_truth

LINE, BOX = "1 0.5 0.25 0.25 0.5", [48, 0, 80, 32]


@pytest.mark.parametrize(
    ("name", "lines", "expected"),
    [
        ("classes.txt", ["cat", "red fox"], "red fox"),
        ("labels/classes.txt", ["cat", "red fox"], "red fox"),
        ("obj.names", ["cat", "red fox"], "red fox"),
        ("data.yaml", ["names: ['cat', 'red fox']"], "red fox"),
        ("data.yaml", ["names:", "  1: no", "  0: yes"], "no"),
        ("coco8.yml", ["names:", "- cat", "- 007"], "007"),
        ("data.yaml", ["nc: 2"], "1"),
        ("args.yaml", ["{invalid"], "1"),
    ],
)
def test_yolo_finds_class_names(name, lines, expected):
    write_lines(Path("yolo", name), *lines)
    write_lines("yolo/labels/a/1.txt", "", LINE)
    assert load_boxes("yolo") == [(BOX, expected)]


@pytest.mark.parametrize(
    ("lines", "expected_score"),
    [
        ([LINE, LINE], 1),
        (["1.0\t5e-1 .25  0.25 0.5 0.75"], 0.75),
        (["1 0.375 0 0.625 0.25 0.5 0.5"], 1),
        (["1 0.375 0 0.625 0.25 0.5 0.5 0.75"], 0.75),
    ],
    ids=["duplicate", "confidence", "polygon", "polygon with confidence"],
)
def test_yolo_reads_line_formats(lines, expected_score):
    path = write_lines("yolo/a/1.txt", *lines).parents[1]
    assert load_boxes(path) == [(BOX, "1")]
    assert load_entry(path).boxes[0].score == expected_score


def test_yolo_polygon_is_rasterized_at_image_size():
    write_lines("yolo/a/1.txt", "0 0 0 0.5 0 0.5 0.25 0.25 0.25 0.25 1 0 1")
    assert np.array_equal(load_mask("yolo"), create_mask((0, 0, 64, 16), (0, 0, 32, 64)))


def test_yolo_drops_keypoints():
    write_lines("yolo/data.yaml", "names: [cat, dog]", "kpt_shape: [2, 3]")
    write_lines("yolo/labels/a/1.txt", f"{LINE} 0.1 0.1 2 0.9 0.9 1")
    assert load_boxes("yolo") == [(BOX, "dog")]


@pytest.mark.parametrize("truth", ["yolo", "yolo/data.yaml"])
def test_yolo_pairs_labels_of_each_split_with_its_images(truth):
    write_lines("yolo/data.yaml", "path: /content/missing", "names: [cat, dog]")
    write_lines("yolo/README.roboflow.txt", "Exported")
    write_lines("yolo/train/labels/1.txt", "0 0.5 0.5 1 1")
    write_lines("yolo/valid/labels/1.txt", LINE)
    ground_truth = load_ground_truth(Path(truth), [Sample("1.jpg", Path("yolo/valid/images/1.jpg"))])
    assert [box.label for box in ground_truth["1.jpg"].boxes] == ["dog"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"classes.txt": "cat"}, r"has class 1, but classes\.txt lists only 1"),
        ({"classes.txt": "cat\ndog", "data.yaml": "names: [dog, cat]"}, "list different classes"),
        ({"data.yaml": "names: [cat"}, "not valid YAML"),
        ({"data.yaml": "names: {cat: 0}"}, "must have 'names' as a list"),
        ({"data.yaml": "names: [cat, '']"}, "must have 'names' as a list"),
        ({"labels/a/1.txt": "0.5 0.5 0.5 0.1 0.1"}, "line 1, is not of the form"),
        ({"labels/a/1.txt": "0 0.5 0.5 0.1 0.1 7"}, "above 1"),
        ({"labels/a/1.txt": "0 10 10 20 10 20 20"}, "above 1"),
        ({"labels/a/1.txt": "0 0.5 0.5 -0.1 0.1"}, "negative size"),
    ],
)
def test_yolo_rejects_invalid_files(files, message):
    for name, text in ({"labels/a/1.txt": LINE} | files).items():
        write_lines(Path("yolo", name), text)
    with pytest.raises(InputError, match=message):
        load_boxes("yolo")
