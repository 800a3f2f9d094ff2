from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from wsoldeploy.data.samples import VerifiedSample
from wsoldeploy.evaluation.evidence import (
    HeldOutImage,
    collect_evidence,
    estimate_accuracy,
    estimate_auroc,
    estimate_rate,
    judge_evidence,
)
from wsoldeploy.evaluation.threshold import estimate_presence_offset
from wsoldeploy.inference.evidence import Estimate, Evidence
from wsoldeploy.inference.predictions import MapPrediction
from wsoldeploy.inference.spec import ModelSpec, TaskConfig
from wsoldeploy.vision.images import decode_image
from wsoldeploy.vision.multiscale import MultiscaleConfig
from wsoldeploy.vision.tiling import TilingConfig

PHOTOS, HISTOLOGY = TaskConfig(), TaskConfig(TilingConfig(64), target_type="mask")
DEFECTS = TaskConfig(background_class="ok", target_type="mask", multiscale=MultiscaleConfig())


def create_spec(task):
    return ModelSpec(["red", "ok"], 64, "map", "probability", "surest", task)


def create_rate(true_count, count, chance=None):
    return estimate_rate(np.arange(count) < true_count, chance)


def predict_redness(image):
    """Box the red pixels, and predict the class `red` if there are any."""
    pixels = np.asarray(image)
    score_map = (pixels[..., 0] > pixels[..., 1].astype(int) + 100).astype(np.float32)
    scores = np.array([0.9, 0.1] if score_map.any() else [0.1, 0.9], np.float32)
    return MapPrediction(create_spec(PHOTOS), decode_image(image), score_map, pixels, scores, 0, True)


def create_held_out_image(index, label):
    image, path = Image.new("RGB", (64, 64), "gray"), Path(f"{index}.png")
    if label == "red":
        image.paste("red", (5 * index, 20, 5 * index + 5, 30))
    image.save(path)
    sample, prediction = VerifiedSample(path.name, path, (label,), size=(64, 64), sha256=""), predict_redness(image)
    return HeldOutImage(sample, int(label == "ok"), prediction, prediction.predict_class_index(0.5), 1)


def test_estimate_rate_has_wilson_interval():
    assert create_rate(8, 10) == Estimate(value=80, low=49.0, high=94.3, count=10)


def test_estimate_accuracy_of_constant_prediction_equals_chance():
    estimate = estimate_accuracy([0] * 9 + [1], [0] * 10)
    assert (estimate.value, estimate.chance) == (90, 90)


def test_estimate_auroc_has_hanley_mcneil_interval():
    scores, is_positive = [*range(10), *np.arange(10) + 2.5], np.arange(20) >= 10
    assert estimate_auroc(scores, is_positive) == Estimate(value=72, low=49.2, high=94.8, count=20, chance=50)


def test_collect_evidence_measures_model_that_uses_its_region():
    images = [create_held_out_image(index, "red" if index < 10 else "ok") for index in range(20)]
    evidence = collect_evidence(images, 0.5, "ok", lambda _, image: predict_redness(image))
    assert evidence == Evidence(
        verdict="passed",
        accuracy=create_rate(20, 20, 0.5),
        negatives_boxed=create_rate(0, 10),
        positives_boxed=create_rate(10, 10),
        class_removed=create_rate(10, 10),
        full_frame_boxes=create_rate(0, 10),
        box_similarity=0,
    )


def test_collect_evidence_fails_model_whose_class_survives_removal():
    images = [create_held_out_image(index % 12, "red" if index < 20 else "ok") for index in range(30)]
    evidence = collect_evidence(images, 0.5, None, lambda index, _: images[index].prediction)
    assert evidence.class_removed == create_rate(0, 20)
    assert evidence.verdict == "failed"


@pytest.mark.parametrize(
    ("task", "fields", "verdict", "message"),
    [
        (PHOTOS, {}, "passed", ""),
        (PHOTOS, {"accuracy": create_rate(24, 40, 0.5)}, "failed", "its accuracy is 60.0% (45 to 74, 40 images)"),
        (PHOTOS, {"accuracy": create_rate(550, 1000, 0.5)}, "failed", "does not predict the labels"),
        (PHOTOS, {"accuracy": create_rate(2, 7, 0.5)}, "inconclusive", ""),
        (DEFECTS, {"image_auroc": create_rate(21, 40, 0.5)}, "failed", "its image AUROC is 52.5%"),
        (PHOTOS, {"negatives_boxed": create_rate(6, 20)}, "failed", "Use `preset` anomaly"),
        (PHOTOS, {"negatives_boxed": create_rate(5, 20)}, "passed", ""),
        (DEFECTS, {"negatives_boxed": create_rate(6, 20)}, "failed", "none of them has a defect"),
        (DEFECTS, {"positives_boxed": create_rate(3, 20)}, "failed", "Only 15%"),
        (PHOTOS, {"full_frame_boxes": create_rate(17, 20)}, "failed", "85% of the boxes fill the image"),
        (HISTOLOGY, {"full_frame_boxes": create_rate(20, 20)}, "passed", ""),
        (PHOTOS, {"full_frame_boxes": create_rate(0, 20), "box_similarity": 95}, "failed", "ignore the image"),
        (DEFECTS, {"class_removed": create_rate(0, 30)}, "passed", ""),
    ],
)
def test_judge_evidence_gives_verdict_and_cause(task, fields, verdict, message):
    evidence = judge_evidence(Evidence(**{"accuracy": create_rate(38, 40, 0.5)} | fields), create_spec(task), "ok")
    assert evidence.verdict == verdict
    assert len(evidence.problems) == bool(message)
    assert message in "".join(evidence.problems)


@pytest.mark.parametrize(
    ("negative_logits", "positive_logits", "expected"),
    [
        (np.arange(10) / 10, [0], 0.95),  # too few for any to exceed the limit
        (np.arange(100) / 100, [0], 0.98),  # 6 may exceed it
        ([-3, -2], [-1], 0),
        ([0.95], [5, 5], 3),
        ([], [1], 0),
    ],
)
def test_estimate_presence_offset_bounds_false_positive_rate(negative_logits, positive_logits, expected):
    scores = (1 / (1 + np.exp(-np.array(logits, float))) for logits in (negative_logits, positive_logits))
    assert estimate_presence_offset(*scores, threshold=0.2) == pytest.approx(expected + np.log(4))
