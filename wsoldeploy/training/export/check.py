"""The export check: which optimizations a model may use, and whether its graph reproduces its network."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import onnx

from wsoldeploy.evaluation.threshold import score_predictions
from wsoldeploy.inference.engine import OnnxEngine
from wsoldeploy.inference.graph.convolutions import RANGE_KEY
from wsoldeploy.inference.graph.external_data import create_graph_session
from wsoldeploy.inference.graph.quantization import create_quantized_copy, is_calibrated
from wsoldeploy.inference.manifest import ExportCheck
from wsoldeploy.inference.predictions import DetectorPrediction, RawPrediction
from wsoldeploy.inference.runtime import MIN_WEIGHT_BITS, get_max_weight_bits
from wsoldeploy.training.validation import ValidationResult, Validator
from wsoldeploy.utils.errors import ModelError
from wsoldeploy.utils.sampling import subsample_evenly

logger = logging.getLogger(__name__)

MAX_BOX_ERROR = 1  # pixels
MAX_LOSS = 1.0  # points of mean IoU, for each optimization

_PARITY_INPUT_COUNT, _MIN_PARITY_IMAGE_COUNT = 100, 8
# A map value this close to the threshold may round to either side, and one map element is many pixels of a large photo.
_VALUE_TOLERANCE = 1e-4
_MAX_TIE_RATE = 0.03  # of the inputs, in which rounding may decide between two tokens that are equally similar
_MIN_CLASS_AGREEMENT = 0.9  # of static int8 with float


class ExportCheckError(ModelError):
    def __init__(self, difference: str) -> None:
        super().__init__(f"The export check failed, so no model was written: {difference}.")


def check_token_merging(validator: Validator) -> ValidationResult:
    """Disable token merging in the validator's network if it loses too much. Return the validation of what remains."""
    network = validator.network
    if not network.merges_tokens:
        return validator.validate()
    network.set_token_merging(False)
    unmerged_iou = validator.validate().estimate.mean_iou
    network.set_token_merging(True)
    validation = validator.validate()  # last, since it calibrates the network
    merged_iou = validation.estimate.mean_iou
    logger.info("Agreement %.1f with token merging, and %.1f without", merged_iou, unmerged_iou)
    if unmerged_iou - merged_iou <= MAX_LOSS:
        return validation
    network.set_token_merging(False)
    return validator.validate()


def check_export(
    model: onnx.ModelProto, float_engine: OnnxEngine, validator: Validator, threshold: float
) -> ExportCheck:
    """Raise `ExportCheckError` unless `float_engine` reproduces the network's boxes. Measure `model`'s loss in int8."""
    indices = range(len(validator.samples))
    expected = [validator.predict_sample(validator.engine, index) for index in indices]
    box_error = _check_parity(float_engine, validator, expected, threshold)
    float_iou, int8_ious, keeps_classes = score_predictions(expected, validator.targets, threshold), [], True
    # The file may run on any CPU, so the worse of the weight ranges counts.
    for weight_bits in range(MIN_WEIGHT_BITS, get_max_weight_bits() + 1) if is_calibrated(model) else ():
        engine = create_graph_engine(create_quantized_copy(model, weight_bits), validator)
        predictions = _predict_samples(engine, validator, indices)
        int8_ious.append(score_predictions(predictions, validator.targets, threshold))
        if is_calibrated(model, [RANGE_KEY]):  # fixed ranges can ruin the classifier and leave its maps intact
            classes = [[item.predict_class_index(threshold) for item in items] for items in (predictions, expected)]
            keeps_classes &= bool(np.equal(*classes).mean() >= _MIN_CLASS_AGREEMENT)
    return ExportCheck(
        float_box_error=box_error,
        float_mean_iou=round(float_iou, 2),
        int8_mean_iou=round(min(int8_ious), 2) if int8_ious else None,
        int8_permitted=bool(int8_ious) and keeps_classes and float_iou - min(int8_ious) <= MAX_LOSS,
        merges_tokens=validator.network.merges_tokens,
    )


def create_graph_engine(model: onnx.ModelProto, validator: Validator) -> OnnxEngine:
    return OnnxEngine(create_graph_session(model), validator.network.spec, "(exported graph)")


def _predict_samples(engine: OnnxEngine, validator: Validator, indices: Sequence[int]) -> list[RawPrediction]:
    return list(engine.map_in_order(partial(validator.predict_sample, engine), indices))


def _check_parity(engine: OnnxEngine, validator: Validator, expected: Sequence[RawPrediction], threshold: float) -> int:
    """Return the largest difference of a box coordinate, in pixels."""
    inputs_per_image = np.mean([len(prepared.inputs) for prepared in validator.prepared_images]).clip(min=1)
    image_count = max(_MIN_PARITY_IMAGE_COUNT, int(_PARITY_INPUT_COUNT / inputs_per_image))
    indices = subsample_evenly(range(len(expected)), image_count)
    predictions = _predict_samples(engine, validator, indices)
    differences = sorted(
        _compare_boxes(actual, expected[index], threshold) for actual, index in zip(predictions, indices, strict=True)
    )
    tie_count = 1 + int(_MAX_TIE_RATE * inputs_per_image * len(indices)) if validator.network.merges_tokens else 0
    box_error, message = differences[-1 - min(tie_count, len(indices) // 2)]
    if box_error > MAX_BOX_ERROR:
        raise ExportCheckError(message)
    return int(box_error)


def _compare_boxes(actual: RawPrediction, expected: RawPrediction, threshold: float) -> tuple[float, str]:
    """Return the largest difference of a box coordinate in pixels, and its description."""
    field = "detections" if isinstance(actual, DetectorPrediction) else "score_map"
    field = "class_maps" if actual.spec.task.is_multi_label else field
    values, expected_values = getattr(actual, field), getattr(expected, field)
    actual = replace(
        actual, **{field: np.where(np.abs(values - expected_values) < _VALUE_TOLERANCE, expected_values, values)}
    )
    boxes, expected_boxes = (
        [region.xyxy for region in prediction.find_regions(threshold)] for prediction in (actual, expected)
    )
    if actual.spec.task.is_multi_label:  # classes whose scores saturate may be in either order
        boxes, expected_boxes = sorted(boxes), sorted(expected_boxes)
    if len(boxes) != len(expected_boxes):
        return math.inf, f"the ONNX graph finds {len(boxes)} boxes where its checkpoint finds {len(expected_boxes)}"
    box_error = int(np.abs(np.subtract(boxes, expected_boxes)).max(initial=0))
    return box_error, f"the ONNX graph's boxes are up to {box_error} pixels from its checkpoint's"
