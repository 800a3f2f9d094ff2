"""The sources through `annotate`, with their real networks. `rpn` is in `test_detectors.py`."""

from pathlib import Path

import cv2
import numpy as np
import pytest

import wsoldeploy
from tests.support.files import save_image, write_metadata
from tests.support.images import create_shape_image
from wsoldeploy.data.dataset import TRAINING_SPLITS, load_dataset
from wsoldeploy.data.verification import verify_samples
from wsoldeploy.inference.spec import TaskConfig
from wsoldeploy.pseudo_labels.base import create_source
from wsoldeploy.pseudo_labels.cache import generate_pseudo_labels
from wsoldeploy.pseudo_labels.config import SourceConfig
from wsoldeploy.pseudo_labels.registry import SOURCE_NAMES
from wsoldeploy.vision.boxes import compute_iou_matrix

pytestmark = [pytest.mark.slow, pytest.mark.network, pytest.mark.usefixtures("reduce_extractor_setup")]

# A box around the whole image has a mean IoU of 14.
MIN_MEAN_IOUS = {"selective-search": 40, "lost": 30, "dino-seg": 40, "clip": 40}
DEFAULT_MIN_MEAN_IOU = 50


# `anomaly` and `tumor` need a background class, and `multi-label` several labels. They are tested with their methods.
@pytest.mark.parametrize(
    "source", [name for name in SOURCE_NAMES if name not in ("rpn", "anomaly", "multi-label", "tumor")]
)
def test_source_boxes_shapes(shape_dataset, source, monkeypatch):
    monkeypatch.setattr("wsoldeploy.pseudo_labels.patch._MIN_WINDOW_COUNT", 0)
    monkeypatch.setattr("wsoldeploy.pseudo_labels.patch._WINDOWS_PER_IMAGE", 3)
    wsoldeploy.annotate(shape_dataset, "out", source=source, split="test")
    metrics = wsoldeploy.evaluate(shape_dataset, boxes="out")
    assert metrics["images"] == 20
    assert metrics["mean_iou"] > MIN_MEAN_IOUS.get(source, DEFAULT_MIN_MEAN_IOU)
    assert wsoldeploy.evaluate(shape_dataset, boxes="out", truth="out/coco.json")["mean_iou"] == 100
    assert Path("out/index.html").read_text(encoding="utf-8").count("<figure>") == 20


def test_auto_source_boxes_labeled_object_beside_distractor():
    rng, entries = np.random.default_rng(0), {}
    for index in range(16):
        name, object_index = ("disc", "triangle")[index % 2], index // 2 % 2
        image, boxes = create_shape_image(rng, name, name)
        distractor_box = np.add(boxes[1 - object_index], (0, 0, 1, 1)).tolist()
        image.paste(tuple(rng.integers(256, size=3).tolist()), distractor_box)
        save_image(image, f"data/{name}/{index}.png")
        entries[f"{name}/{index}.png"] = (index % 2, boxes[object_index])
    write_metadata(Path("data/metadata"), entries)
    wsoldeploy.annotate("data", "out")
    assert wsoldeploy.evaluate("data", boxes="out")["mean_iou"] > 65


def test_auto_source_mask_covers_only_object_in_its_box():
    rng = np.random.default_rng(0)
    for index in range(6):
        save_image(create_shape_image(rng, "disc", "disc")[0], f"data/{index}.png")
    samples, _ = verify_samples(load_dataset("data").load_split(TRAINING_SPLITS).samples)
    for label in generate_pseudo_labels(create_source(SourceConfig(), samples, TaskConfig(), "cpu"), samples):
        mask = cv2.resize(label.load_mask(), label.sample.size) > 0.5
        x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
        assert compute_iou_matrix(label.box, (x, y, x + width, y + height)).item() > 0.85
