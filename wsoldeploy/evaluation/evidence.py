"""Evidence about a trained model that needs neither ground truth nor the pseudo labels, and the verdict from it."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from wsoldeploy.data.samples import VerifiedSample
from wsoldeploy.evaluation.metrics import compute_auroc
from wsoldeploy.inference.evidence import Estimate, Evidence
from wsoldeploy.inference.predictions import RawPrediction
from wsoldeploy.inference.spec import ModelSpec
from wsoldeploy.utils.parallel import map_in_order
from wsoldeploy.utils.sampling import subsample_evenly
from wsoldeploy.vision.boxes import compute_iou_matrix
from wsoldeploy.vision.images import decode_image
from wsoldeploy.vision.regions import Region, merge_region_masks
from wsoldeploy.vision.types import Mask

MIN_IMAGE_COUNT = 8  # for a measurement to affect the verdict

_Z_95 = 1.96
_MIN_FRACTION_ABOVE_CHANCE = 0.2  # of the distance from chance to 100
_MAX_NEGATIVES_BOXED, _MIN_POSITIVES_BOXED, _MIN_CLASS_REMOVED = 25, 20, 20  # percent
_MAX_FULL_FRAME_BOXES, _MAX_BOX_SIMILARITY = 80, 90  # percent
_FULL_FRAME_AREA_FRACTION = 0.85
_MAX_REMOVAL_INPUT_COUNT = 32  # network inputs
_REMOVAL_SIZE, _REMOVAL_MARGIN = 64, 5  # pixels per side at which regions are inpainted, and their dilation


class HeldOutImage(NamedTuple):
    sample: VerifiedSample
    class_index: int | None  # of its label; None if the model lacks that class
    prediction: RawPrediction
    predicted_index: int
    input_count: int


PredictImage = Callable[[int, Image.Image], RawPrediction]  # thread-safe; predicts a variant of the image at an index


def collect_evidence(
    images: Sequence[HeldOutImage], threshold: float, negative_class: str | None, predict_image: PredictImage
) -> Evidence:
    """`negative_class` is the label of the images that must get no box, even if the model has no background class."""
    spec, regions = images[0].prediction.spec, [image.prediction.find_regions(threshold) for image in images]
    is_negative = np.array([negative_class is not None and image.sample.label == negative_class for image in images])
    has_box = np.array(list(map(bool, regions)))
    labeled = [(image.class_index, image.predicted_index) for image in images if image.class_index is not None]
    boxed_indices = np.flatnonzero(has_box & ~is_negative).tolist()
    boxes = np.array([np.divide(regions[index][0].xyxy, images[index].sample.size * 2) for index in boxed_indices])
    removal_indices = [index for index in boxed_indices if images[index].class_index == images[index].predicted_index]
    inputs_per_image = np.mean([image.input_count for image in images])
    removal_indices = subsample_evenly(removal_indices, max(2, int(_MAX_REMOVAL_INPUT_COUNT / inputs_per_image)))

    def is_class_removed(index: int) -> bool:
        prediction = predict_image(index, remove_regions(images[index], regions[index]))
        class_index = images[index].predicted_index
        is_halved = prediction.class_scores[class_index] < images[index].prediction.class_scores[class_index] / 2
        return bool(is_halved) or prediction.predict_class_index(threshold) != class_index

    evidence = Evidence(
        image_auroc=estimate_auroc([image.prediction.foreground_score for image in images], ~is_negative)
        if spec.task.background_class and is_negative.any() and not is_negative.all()
        else None,
        accuracy=estimate_accuracy(*zip(*labeled, strict=True)) if labeled else None,
        negatives_boxed=estimate_rate(has_box[is_negative]),
        positives_boxed=estimate_rate(has_box[~is_negative]),
        class_removed=estimate_rate(list(map_in_order(is_class_removed, removal_indices))),
        full_frame_boxes=estimate_rate(
            [(x1 - x0) * (y1 - y0) >= _FULL_FRAME_AREA_FRACTION for x0, y0, x1, y1 in boxes]
        ),
        box_similarity=round(100 * float(compute_iou_matrix(boxes, boxes)[np.triu_indices(len(boxes), 1)].mean()), 1)
        if len(boxes) > 1
        else None,
    )
    return judge_evidence(evidence, spec, negative_class)


def collect_multi_label_evidence(predictions: Sequence[RawPrediction], labels: Mask, threshold: float) -> Evidence:
    """The axes of `labels` are image and class. The AUROC is over their pairs, with the scores ranked per class."""
    from scipy.stats import rankdata  # slow to import

    is_informative = labels.any(axis=0) & ~labels.all(axis=0)
    ranks = rankdata([prediction.class_scores for prediction in predictions], axis=0)[:, is_informative]
    auroc = estimate_auroc(ranks.ravel().tolist(), labels[:, is_informative].ravel()) if is_informative.any() else None
    has_box = np.array([bool(prediction.find_regions(threshold)) for prediction in predictions])
    evidence = Evidence(
        image_auroc=auroc and auroc.model_copy(update={"count": len(labels)}),
        positives_boxed=estimate_rate(has_box[labels.any(axis=1)]),
    )
    # A scene without a label often contains a similar object, so its boxes do not decide the verdict.
    negatives_boxed = estimate_rate(has_box[~labels.any(axis=1)])
    return judge_evidence(evidence, predictions[0].spec, None).model_copy(update={"negatives_boxed": negatives_boxed})


def judge_evidence(evidence: Evidence, spec: ModelSpec, negative_class: str | None) -> Evidence:
    """Return a copy with the verdict, and with the cause and the remedy of each problem."""
    problems, separation = [], _get_decisive(evidence.image_auroc or evidence.accuracy)
    if separation and not _exceeds_chance(separation):
        problems.append(
            f"The model does not predict the labels of held-out images: its "
            f"{'image AUROC' if evidence.image_auroc else 'accuracy'} is {separation.format_interval()}. The labels "
            "may be wrong or shuffled, or the images too few. Check the labels, and add images."
        )
    if (rate := _get_decisive(evidence.negatives_boxed)) and rate.value > _MAX_NEGATIVES_BOXED:
        remedy = (
            "Check that none of them has a defect, and add more."
            if spec.task.background_class
            else "This method boxes the most salient object. Use `preset` anomaly, or set `background` to none if "
            "these images do contain objects."
        )
        problems.append(f"{rate.value:.0f}% of the held-out images of the class {negative_class!r} get a box. {remedy}")
    if not problems and (rate := _get_decisive(evidence.positives_boxed)) and rate.value < _MIN_POSITIVES_BOXED:
        problems.append(
            f"Only {rate.value:.0f}% of the held-out images with an object or a defect get a box. It may be too small "
            "or too faint: crop the images, set a smaller `window`, or add images."
        )
    # Tissue may legitimately fill a tile, and its grade shows outside of the regions too.
    problems += [] if spec.task.tiling else _check_boxes(evidence, spec)
    is_measured = separation if evidence.accuracy else _get_decisive(evidence.positives_boxed)
    verdict = "failed" if problems else "passed" if is_measured else "inconclusive"
    return evidence.model_copy(update={"verdict": verdict, "problems": problems})


def estimate_rate(outcomes: Sequence[bool] | Mask, chance: float | None = None) -> Estimate | None:
    """Return the percentage of true `outcomes` with Wilson's interval, or None if there are none."""
    if not (count := len(outcomes)):
        return None
    rate, correction = float(np.mean(outcomes)), _Z_95**2 / count
    radius = math.sqrt(correction * (rate * (1 - rate) + correction / 4))
    low, high = ((rate + correction / 2 + sign * radius) / (1 + correction) for sign in (-1, 1))
    return Estimate.from_fractions(rate, low, high, count, chance)


def estimate_accuracy(expected: Sequence[int], predicted: Sequence[int]) -> Estimate | None:
    """Chance is the accuracy of the same predictions in random order, so that a constant prediction equals it."""
    chance = float(np.equal.outer(expected, predicted).mean())
    return estimate_rate(np.equal(expected, predicted), chance)


def estimate_auroc(scores: Sequence[float], is_positive: Mask) -> Estimate:
    """The interval is that of Hanley and McNeil (1982)."""
    area, positive_count, negative_count = (
        compute_auroc(scores, is_positive) / 100,
        is_positive.sum(),
        (~is_positive).sum(),
    )
    pair_count = positive_count * negative_count
    clipped = min(area, 1 - 0.5 / pair_count)  # a perfect result on few images is not certain
    variance = clipped * (1 - clipped) + (positive_count - 1) * (clipped / (2 - clipped) - clipped**2)
    variance += (negative_count - 1) * (2 * clipped**2 / (1 + clipped) - clipped**2)
    radius = _Z_95 * math.sqrt(variance / pair_count)
    return Estimate.from_fractions(area, max(0, area - radius), min(1, area + radius), len(scores), 0.5)


def remove_regions(image: HeldOutImage, regions: Sequence[Region]) -> Image.Image:
    """Return the image with `regions` filled smoothly from their surroundings."""
    original = decode_image(image.sample.image_source, image.prediction.spec.decode_size).image
    size, region_mask = (_REMOVAL_SIZE, _REMOVAL_SIZE), merge_region_masks(regions, image.prediction.score_map.shape)
    coverage = cv2.resize(region_mask.astype(np.float32), size, interpolation=cv2.INTER_AREA)
    mask = cv2.dilate((coverage > 0).view(np.uint8), np.ones((_REMOVAL_MARGIN,) * 2, np.uint8))
    thumbnail = np.array(original.resize(size, Image.Resampling.BOX))
    thumbnail[mask > 0] = thumbnail.mean(axis=(0, 1))  # remains if the regions cover everything
    fill, alpha = (
        Image.fromarray(array).resize(original.size, Image.Resampling.BILINEAR)
        for array in (cv2.inpaint(thumbnail, mask, 3, cv2.INPAINT_TELEA), cv2.blur(255 * mask, (3, 3)))
    )
    return Image.composite(fill, original, alpha)


def _check_boxes(evidence: Evidence, spec: ModelSpec) -> list[str]:
    remedy = "For defects or lesions, add a class of images without any, such as ok. For objects, try another `pseudo`."
    if spec.task.background_class:
        remedy = "The classes may differ in lighting or camera. Take their images in the same conditions."
    if (rate := _get_decisive(evidence.full_frame_boxes)) and rate.value > _MAX_FULL_FRAME_BOXES:
        return [f"{rate.value:.0f}% of the boxes fill the image. {remedy}"]
    if rate and (evidence.box_similarity or 0) > _MAX_BOX_SIMILARITY:
        return [
            f"The boxes ignore the image: those of different images overlap by {evidence.box_similarity}%. {remedy}"
        ]
    # An anomaly model may also flag the smooth fill, which a defect-free surface lacks.
    if not spec.task.multiscale and (rate := _get_decisive(evidence.class_removed)) and rate.high < _MIN_CLASS_REMOVED:
        return [f"Removing the predicted region removes the class from only {rate.value:.0f}% of the images. {remedy}"]
    return []


def _get_decisive(estimate: Estimate | None) -> Estimate | None:
    return estimate if estimate and estimate.count >= MIN_IMAGE_COUNT else None


def _exceeds_chance(estimate: Estimate) -> bool:
    chance = estimate.chance or 0
    return estimate.low > chance and estimate.value - chance >= _MIN_FRACTION_ABOVE_CHANCE * (100 - chance)
