"""The readers recover the boxes that the writers store, for random boxes and unusual names."""

import csv
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.support.files import save_image
from tests.support.images import RED_BOX, create_color_image
from wsoldeploy import Box
from wsoldeploy.data.benchmark import render_metadata
from wsoldeploy.data.samples import Sample
from wsoldeploy.evaluation.ground_truth.loader import load_ground_truth
from wsoldeploy.outputs.writers import WRITERS, ResultsReader, render_run_files
from wsoldeploy.utils.files import write_file
from wsoldeploy.vision.results import ResultRecord

LABELS = ["cat", 'a "b" & <c>', "犬"]
IMAGE_PATHS = ["a/1.jpg", "b/1.jpg", "a/1.png", "é [x], y/猫 1.JPG"]
BOX_FORMATS = ["coco", "yolo", "voc"]


@pytest.fixture(params=range(10))
def records(request):
    rng = np.random.default_rng(request.param)

    def create_box(size):
        (x0, x1), (y0, y1) = (sorted(rng.choice(side + 1, 2, replace=False).tolist()) for side in size)
        return Box((x0, y0, x1, y1), LABELS[rng.integers(3)], round(rng.random(), 4))

    def create_record(path):
        size = [int(10 ** rng.uniform(0, 4)) for _ in range(2)]
        boxes = [create_box(size) for _ in range(rng.integers(1, 4))]
        return ResultRecord(path, *size, boxes[0].label, 0.5, boxes)

    return [create_record(path) for path in IMAGE_PATHS]


def write_output_files(files, directory):
    for file in files:
        write_file(directory / file.name, b"".join(file.iterate_chunks()))
    return directory


def write_format(name, records):
    files = render_run_files(name, ResultsReader(lambda: records, LABELS))
    return write_output_files(files, Path("output")) / WRITERS[name].output_name


def read_boxes(path, records):
    ground_truth = load_ground_truth(path, [Sample(record.path, Path(record.path)) for record in records])
    box_lists = (ground_truth[record.path].scale_boxes((record.width, record.height)) for record in records)
    return [[(tuple(map(round, box.xyxy)), box.label) for box in boxes] for boxes in box_lists]


@pytest.mark.parametrize("name", BOX_FORMATS)
def test_box_format_preserves_boxes(records, name):
    expected = [[(box.xyxy, box.label) for box in record.boxes] for record in records]
    assert read_boxes(write_format(name, records), records) == expected


def test_metadata_preserves_first_box(records):
    directory = write_output_files(render_metadata(records, LABELS), Path("metadata"))
    assert [xyxy for ((xyxy, _),) in read_boxes(directory, records)] == [record.boxes[0].xyxy for record in records]


def test_json_line_preserves_record(records):
    assert [ResultRecord.from_json(record.to_json()) for record in records] == records


def test_csv_preserves_paths_labels_and_coordinates(records):
    with write_format("csv", records).open(encoding="utf-8") as file:
        rows = [(row["path"], row["label"], int(row["x1"])) for row in csv.DictReader(file)]
    assert rows == [(record.path, box.label, box.xyxy[2]) for record in records for box in record.boxes]


def test_coco_file_is_valid_for_pycocotools(records):
    dataset = COCO(write_format("coco", records))
    evaluation = COCOeval(dataset, dataset.loadRes([dict(box) for box in dataset.dataset["annotations"]]), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert evaluation.stats[0] == pytest.approx(1)


@pytest.mark.parametrize("name", BOX_FORMATS)
def test_localize_output_is_valid_ground_truth(run_cli, color_model, name):
    expected = {"a/1.png": (RED_BOX, "red"), "b/1.png": ((8, 8, 40, 24), "blue")}
    for path, (xyxy, color) in expected.items():
        save_image(create_color_image((color, xyxy)), Path("photos", path))
    run_cli("localize", "photos", "--model", color_model, "--out", "output", "--format", name, expected_status=0)
    records = [ResultRecord(path, 128, 64) for path in expected]
    assert read_boxes(Path("output", WRITERS[name].output_name), records) == [[box] for box in expected.values()]
