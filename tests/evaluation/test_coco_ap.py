import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import wsoldeploy
from tests.support.annotations import write_json
from tests.support.files import save_image
from wsoldeploy.evaluation.coco_ap import compute_coco_ap, match_detections

LEFT, MIDDLE = (0, 0, 10, 10), (2, 0, 12, 10)
CLASSES = ["a", "b", "c"]


@pytest.mark.parametrize(
    ("boxes", "targets", "crowds", "expected"),
    [
        ([LEFT, LEFT, LEFT], [LEFT, MIDDLE], [], [True, True, False]),
        ([(0, 0, 10, 4), (0, 0, 10, 5)], [LEFT], [], [False, True]),
        ([LEFT, LEFT, (0, 11, 10, 31)], [LEFT], [(0, 0, 99, 20)], [True, False]),
        ([MIDDLE] * 101, [], [], [False] * 100),
    ],
    ids=["next best target", "IoU threshold", "crowd", "limit"],
)
def test_match_detections_follows_coco_rules(boxes, targets, crowds, expected):
    assert match_detections([(box, 0.5) for box in boxes], targets, crowds) == [(0.5, flag) for flag in expected]


def test_coco_ap_is_zero_without_detections():
    assert compute_coco_ap(np.zeros((0, 2)), 1) == 0


@pytest.mark.parametrize("seed", range(3))
def test_ap50_equals_that_of_pycocotools(seed):
    rng, images, targets, detections = np.random.default_rng(seed), [], [], []
    for image_id in range(10):
        images.append({"id": image_id, "file_name": save_image(Image.new("L", (99, 99)), f"d/{image_id}.png").name})
        for _ in range(rng.integers(6)):
            fields = {"image_id": image_id, "category_id": int(rng.integers(3))}
            box, is_crowd = rng.uniform(15, 40, 4), int(rng.random() < 0.2)
            targets.append(fields | {"id": len(targets) + 1, "bbox": box.tolist(), "iscrowd": is_crowd, "area": 1})
            for _ in range(rng.integers(4)):
                fields = fields if rng.random() < 0.8 else {"image_id": int(rng.integers(10)), "category_id": 1}
                detections.append(fields | {"bbox": (box + rng.normal(0, 3, 4)).tolist(), "score": rng.random()})
    dataset = {"info": {}, "images": images, "categories": [{"id": CLASSES.index(n), "name": n} for n in CLASSES]}
    truth_path = write_json("truth.json", dataset | {"annotations": targets})
    metrics = wsoldeploy.evaluate(
        "d", truth=truth_path, boxes=write_json("p.json", dataset | {"annotations": detections})
    )
    truth, precisions = COCO(truth_path), []
    for uses_classes in (False, True):
        evaluation = COCOeval(truth, truth.loadRes(detections), "bbox")
        evaluation.params.useCats = uses_classes
        evaluation.evaluate()
        evaluation.accumulate()
        precisions.append(100 * evaluation.eval["precision"][0, :, :, 0, -1].mean(axis=0))
    actual = [metrics["ap50"], metrics["map50"], *(metrics["per_class"][name]["ap50"] for name in CLASSES)]
    assert actual == pytest.approx([*precisions[0], precisions[1].mean(), *precisions[1]], abs=0.001)
