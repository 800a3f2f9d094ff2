"""The multi-label method on pasted photos whose classes are codes, with the real backbone at a small input size."""

import json
from itertools import combinations, cycle, islice
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import wsoldeploy
from tests.support.files import EXAMPLES, save_image, write_lines
from wsoldeploy.pseudo_labels.semantic import multi_label as multi_label_source
from wsoldeploy.training.checkpoint import Checkpoint
from wsoldeploy.training.methods.multi_label import MAX_MAP_COUNT, MultiLabelMethod, MultiLabelOptions
from wsoldeploy.vision.boxes import compute_iou_matrix

pytestmark = [pytest.mark.slow, pytest.mark.network, pytest.mark.usefixtures("reduce_extractor_setup")]

PHOTOS = {"c1": "cat.jpg", "c2": "coffee.jpg", "c3": "hibiscus.jpg"}
LABEL_SETS = [labels for count in range(3) for labels in combinations(PHOTOS, count)]


def create_scene(rng, labels):
    image = Image.fromarray(rng.integers(90, 160, (5, 5, 3), np.uint8)).resize((168, 168), Image.Resampling.BICUBIC)
    boxes = {}
    for name, quadrant in zip(labels, rng.permutation(4).tolist(), strict=False):
        x, y = (84 * index + int(rng.integers(4, 20)) for index in divmod(quadrant, 2))
        boxes[name] = (x, y, x + 60, y + 60)
        image.paste(Image.open(EXAMPLES / PHOTOS[name]).resize((60, 60)), boxes[name])
    return image, boxes


@pytest.fixture(scope="module", autouse=True)
def reduce_input_size():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(multi_label_source, "_INPUT_SIZE", 168)
        yield


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    root, rng, rows = tmp_path_factory.mktemp("scenes"), np.random.default_rng(0), []
    for index, labels in enumerate(islice(cycle(LABEL_SETS), 56)):
        save_image(create_scene(rng, labels)[0], root / f"{index}.png")
        rows.append(f"{index}.png,{';'.join(labels)}")
    write_lines(root / "labels.csv", "path,labels", *rows)
    return root


@pytest.fixture(scope="module")
def train_result(dataset, tmp_path_factory):
    return wsoldeploy.train(dataset, tmp_path_factory.mktemp("run"), epochs=3, device="cpu")


def test_model_boxes_exactly_the_present_classes(train_result):
    localizer, rng, ious = wsoldeploy.Localizer(train_result.model_path), np.random.default_rng(1), []
    for labels in [*LABEL_SETS, tuple(PHOTOS)]:
        image, expected_boxes = create_scene(rng, labels)
        boxes = localizer(image).boxes
        assert sorted(box.label for box in boxes) == list(labels)
        ious += [compute_iou_matrix(box.xyxy, expected_boxes[box.label]).item() for box in boxes]
    assert min(ious) > 0.2  # without CLIP, a box may cover only a distinctive part
    assert np.mean(ious) > 0.55


def test_manifest_has_format_2_class_thresholds_and_verdict(train_result):
    manifest = train_result.manifest
    assert (manifest.format_version, manifest.method, manifest.evidence.verdict) == (2, "multi-label", "passed")
    assert len(manifest.multi_label.class_thresholds) == len(PHOTOS)


def test_report_has_ap50_and_row_per_class(train_result):
    report = train_result.report_path.read_text(encoding="utf-8")
    assert "AP50" in report
    assert all(f"<tr><td>{name}</td>" in report for name in (*PHOTOS, "Mean"))


def test_checkpoint_keeps_labels_boxes_and_thresholds(train_result):
    checkpoint = Checkpoint.load(train_result.model_path.with_name("checkpoint.pt"))
    assert {len(sample.labels) for sample, _ in checkpoint.validation_samples} == {0, 1, 2}
    assert all(tuple(target.boxes_by_class) == sample.labels for sample, target in checkpoint.validation_samples)


def test_annotate_writes_box_for_each_label(dataset):
    wsoldeploy.annotate(dataset, "out")
    document = json.loads(Path("out/coco.json").read_text())
    pairs = {(annotation["image_id"], annotation["category_id"]) for annotation in document["annotations"]}
    assert len(pairs) == 8 * sum(map(len, LABEL_SETS))


def test_maps_are_bounded_with_1000_classes():
    network = MultiLabelMethod(list(map(str, range(1000))), MultiLabelOptions()).eval()
    with torch.no_grad():
        scores, classes, maps, _ = network(torch.zeros(1, 168, 168, 3), torch.tensor(0.5), torch.tensor(999))
    assert (scores.shape[1], maps.shape[1], classes[0, 0]) == (1000, MAX_MAP_COUNT, 999)
