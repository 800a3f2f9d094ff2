"""The writers that render all results of a run: CSV, COCO, YOLO, VOC and the contact sheet."""

import csv
import json
import re
from xml.etree import ElementTree

import pytest

from wsoldeploy.outputs.html import ContactSheetItem, render_contact_sheet
from wsoldeploy.outputs.writers import ResultsReader, render_run_files
from wsoldeploy.vision.boxes import Box
from wsoldeploy.vision.results import ResultRecord

BOXES = [Box((10, 20, 110, 60), "dog", 0.9), Box((0, 0, 200, 100), "cat", 0.4)]
RECORDS = [
    ResultRecord("corrupt.jpg", error="not an image"),
    ResultRecord("a/1.jpg", 200, 100, "dog", 0.9, BOXES),
    ResultRecord("blank.png", 30, 40, "cat", 0.1),
]


def render_files(writer_name, records=RECORDS, labels=("cat", "dog")):
    files = render_run_files(writer_name, ResultsReader(lambda: records, list(labels)))
    return {file.name: b"".join(file.iterate_chunks()).decode() for file in files}


def create_records(*paths):
    return [ResultRecord(path, 200, 100, "dog", 0.9, BOXES) for path in paths]


def render_page(records, title="title", total_count=1):
    items = [ContactSheetItem(record, "") for record in records]
    return render_contact_sheet(items, title=title, caption="", total_count=total_count, legend={}).decode()


def test_csv_has_row_per_box_and_per_image_without_box():
    assert render_files("csv")["results.csv"].splitlines() == [
        "path,width,height,label,score,x0,y0,x1,y1,error",
        "corrupt.jpg,,,,,,,,,not an image",
        "a/1.jpg,200,100,dog,0.9,10,20,110,60,",
        "a/1.jpg,200,100,cat,0.4,0,0,200,100,",
        "blank.png,30,40,,,,,,,",
    ]


def test_csv_adds_image_columns_for_mask_model():
    records = [ResultRecord("a.png", 30, 40, "cat", 0.7, BOXES[:1], foreground=0.25)]
    assert render_files("csv", records)["results.csv"].splitlines() == [
        "path,width,height,label,score,x0,y0,x1,y1,error,image_label,image_score,foreground",
        "a.png,30,40,dog,0.9,10,20,110,60,,cat,0.7,0.25",
    ]


@pytest.mark.parametrize(
    ("path", "expected"), [*((f"{sign}1.jpg", f"'{sign}1.jpg") for sign in "=+-@"), ('é, "猫".jpg', 'é, "猫".jpg')]
)
def test_csv_keeps_names_as_text(path, expected):
    rows = csv.DictReader(render_files("csv", create_records(path))["results.csv"].splitlines())
    assert [row["path"] for row in rows] == [expected] * 2


def test_coco_omits_failed_images_and_counts_from_one():
    dataset = json.loads(render_files("coco")["coco.json"])
    assert dataset["images"] == [
        {"id": 1, "file_name": "a/1.jpg", "width": 200, "height": 100},
        {"id": 2, "file_name": "blank.png", "width": 30, "height": 40},
    ]
    assert dataset["categories"] == [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}]
    assert dataset["annotations"] == [
        {"id": 1, "image_id": 1, "category_id": 2, "bbox": [10, 20, 100, 40], "area": 4000, "iscrowd": 0, "score": 0.9},
        {"id": 2, "image_id": 1, "category_id": 1, "bbox": [0, 0, 200, 100], "area": 20000, "iscrowd": 0, "score": 0.4},
    ]


def test_yolo_writes_normalized_center_and_size():
    assert render_files("yolo") == {
        "yolo/classes.txt": "cat\ndog\n",
        "yolo/labels/a/1.txt": "1 0.300000 0.400000 0.500000 0.400000\n0 0.500000 0.500000 1.000000 1.000000\n",
        "yolo/labels/blank.txt": "",
        "yolo/train.txt": "",
        "yolo/val.txt": "",
        "yolo/data.yaml": "train: train.txt\nval: val.txt\nnames:\n  0: cat\n  1: dog\n",
    }


def test_yolo_writes_each_class_on_one_line():
    assert render_files("yolo", [], ["tabby\ncat"])["yolo/classes.txt"] == "tabby cat\n"


def test_voc_counts_pixels_from_one():
    root = ElementTree.fromstring(render_files("voc")["voc/a/1.xml"])
    assert {element.tag: element.text for element in root.find("size")} == {
        "width": "200",
        "height": "100",
        "depth": "3",
    }
    corners = {element.tag: element.text for element in root.find("object/bndbox")}
    assert corners == {"xmin": "11", "ymin": "21", "xmax": "110", "ymax": "60"}
    assert [element.text for element in root.iterfind("object/name")] == ["dog", "cat"]
    assert root.findtext("filename") == "1.jpg"


def test_voc_replaces_characters_that_xml_forbids():
    (content,) = render_files("voc", create_records("<\x01>.jpg")).values()
    assert ElementTree.fromstring(content).findtext("path") == "<\ufffd>.jpg"


@pytest.mark.parametrize(
    ("paths", "expected_stems"),
    [
        (["a/1.jpg", "b/1.jpg"], ["a/1", "b/1"]),
        (["1.jpg", "1.png", "2.png"], ["1.jpg", "1.png", "2"]),
        (["A.jpg", "a.png"], ["A.jpg", "a.png"]),
        (["1.jpg", "1.png", "1.jpg.png"], ["1.jpg", "1.png", "1.jpg.png"]),
    ],
)
def test_label_names_are_unique(paths, expected_stems):
    records = create_records(*paths)
    assert list(render_files("voc", records)) == [f"voc/{stem}.xml" for stem in expected_stems]
    assert list(render_files("yolo", records))[1:-3] == [f"yolo/labels/{stem}.txt" for stem in expected_stems]


def test_contact_sheet_escapes_text():
    page = render_page([*create_records('<b>"bold".jpg'), ResultRecord("x.jpg", error="<i>")], "<u>", 300)
    assert "&lt;b&gt;&#34;bold&#34;.jpg" in page
    assert "The first 2 of 300 images" in page
    assert not re.search("<[biu]>", page)


def test_contact_sheet_draws_best_box_last():
    assert re.findall("<rect (.*)/>", render_page(create_records("a.jpg"))) == [
        'x="0" y="0" width="200" height="100"',
        'class="first" x="10" y="20" width="100" height="40"',
    ]
