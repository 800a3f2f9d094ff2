"""Reading boxes from metadata, VOC files and tables, and rejecting invalid files."""

from pathlib import Path

import pytest

from tests.support.annotations import SAMPLES, load_boxes
from tests.support.files import write_lines, write_metadata
from tests.support.images import RED_BOX
from wsoldeploy import ImageError, InputError
from wsoldeploy.evaluation.ground_truth.loader import load_ground_truth
from wsoldeploy.evaluation.ground_truth.types import GroundTruthBox, select_class_boxes


def test_voc_converts_one_based_coordinates():
    box = "<bndbox><xmin>1</xmin><ymin>11</ymin><xmax>30</xmax><ymax>40</ymax></bndbox>"
    part = f"<part><name>head</name>{box}</part>"
    write_lines("voc/Annotations/a/1.xml", f"<annotation><object>{part}<name>cat</name>{box}</object></annotation>")
    assert load_boxes("voc") == [([0, 10, 30, 40], "cat")]


def test_metadata_treats_zero_box_as_no_box():
    assert load_boxes(write_metadata(Path("m"), {"a/1.png": (0, (0, 0, 0, 0))})) == []


def test_scale_boxes_follows_resized_image():
    write_lines(write_metadata(Path("m"), {"a/1.png": (0, RED_BOX)}) / "image_sizes.txt", "a/1.png; 1.28e+02; 64")
    assert load_boxes("m", (64, 64)) == [([16, 16, 48, 48], "0")]


def test_scale_boxes_rejects_rotated_image():
    write_lines(write_metadata(Path("m"), {"a/1.png": (0, RED_BOX)}) / "image_sizes.txt", "a/1.png,128,64")
    with pytest.raises(ImageError, match="rotated image"):
        load_boxes("m", (64, 128))


@pytest.mark.parametrize("width", ["1.500", "2.000"])
def test_metadata_rejects_size_with_thousands_separator(width):
    write_lines(write_metadata(Path("m"), {"a/1.png": (0, RED_BOX)}) / "image_sizes.txt", f"a/1.png;{width};64")
    with pytest.raises(InputError, match=f"line 1, has '{width}': write an integer without separators"):
        load_boxes("m")


@pytest.mark.parametrize(
    ("path", "line", "message"),
    [
        ("t/localization.txt", "1.png,1,2,3,4", "matches a/1.png and b/1.png"),
        ("t/localization.txt", "2.png,1,2,3,4", "annotates other images"),
        ("t/localization.txt", "a/1.png,1,2,3", "line 1, is not of the form id,x0,y0,x1,y1"),
        ("t/localization.txt", "a/1.png,1.5,2.5", "line 1, is not of the form id,x0,y0,x1,y1"),
        ("t/localization.txt", "a/1.png,30,20,10,40", "negative size"),
        ("t/localization.txt", "a/1.png,10,20,30,10", "negative size"),
        ("t/val/localization.txt", "a/1.png,1,2,3,4", "contains several splits"),
        ("t/a/1.txt", "0 30 20 10 10", "above 1"),
        ("t/a/1.txt", "0 0,5 0,5 0,1 0,1", "line 1, is not of the form"),
        ("t/a/1.xml", "<annotation><object/></annotation>", "no xmin"),
        ("t/a/1.xml", "<html/>", "root element"),
        ("t/a/1.json", "{}", "not a COCO dataset file"),
        ("t/a/1.md", "", "contains no ground-truth"),
        ("t", "[1]", "COCO result lists"),
        ("t", '{"images": []', "not valid JSON"),
        ("t/a/1.xml", "<?xml version='1.0' encoding='x'?><annotation/>", "unknown encoding"),
        ("t/c/7.xml", "<annotation/>", "annotates other images: it has '7'"),
        ("t/c/7.png", "", "annotates other images: it has 'c/7'"),
    ],
)
def test_load_ground_truth_rejects_invalid_file(path, line, message):
    write_lines(path, line)
    with pytest.raises(InputError, match=message):
        load_ground_truth(Path("t"), SAMPLES)


@pytest.mark.parametrize(("label", "expected_widths"), [("Red_fox", [2]), ("heron", [1, 2]), (None, [1, 2])])
def test_select_class_boxes_falls_back_to_all_boxes(label, expected_widths):
    boxes = [GroundTruthBox((0, 0, 1, 1), "bird"), GroundTruthBox((0, 0, 2, 1), "red fox")]
    assert [xyxy[2] for xyxy in select_class_boxes(boxes, label)] == expected_widths


@pytest.mark.parametrize(
    "lines",
    [
        ["filename,width,height,class,xmin,ymin,xmax,ymax", "a/1.png,256,128,=cat,21,40,80,120"],
        ["path,width,height,label,score,x0,y0,x1,y1,error", "a/1.png,128,64,'=cat,0.5,10.5,20,40,60,"],
        ["image;x1;y1;x2;y2;label", "a/1.png;10,5;20;40;60;=cat"],
    ],
)
def test_table_reads_box_columns(lines):
    assert load_boxes(write_lines("boxes.csv", *lines)) == [([10.5, 20, 40, 60], "=cat")]


def test_table_separates_negatives_from_failed_images():
    path = write_lines("results.csv", "path,x0,y0,x1,y1,error", "a/1.png,,,,,", "b/1.png,,,,,corrupt")
    assert {image_id: entry.boxes for image_id, entry in load_ground_truth(path, SAMPLES).items()} == {"a/1.png": []}


@pytest.mark.parametrize(
    ("cells", "message"),
    [("0;0;1,234;5;;", "xmax is '1,234'"), ("0;0;;5;;", "xmax is ''"), ("5;5;9;9;1.920;64", "the image's size")],
)
def test_table_rejects_ambiguous_numbers(cells, message):
    with pytest.raises(InputError, match=f"line 2, has an invalid box .*{message}"):
        load_boxes(write_lines("boxes.csv", "path;xmin;ymin;xmax;ymax;width;height", f"a/1.png;{cells}"))
