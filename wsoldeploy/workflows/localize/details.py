"""The polygons, the certainty and the map of a result, which the journal stores for the outputs that need them."""

import json
from dataclasses import astuple
from typing import NamedTuple

import cv2
from PIL import Image

from wsoldeploy.inference.predictions import RawPrediction
from wsoldeploy.outputs.datasets.items import Rings
from wsoldeploy.outputs.images import encode_jpeg
from wsoldeploy.vision.boxes import Box, compute_iou_matrix
from wsoldeploy.vision.images import downscale_image
from wsoldeploy.vision.results import Result
from wsoldeploy.vision.types import FloatArray

DETAILS_KIND, MAP_KIND = "result", "map"

_THRESHOLD_SHIFT = 0.4  # as a fraction of the distance to 0, and to 1
_MAX_MAP_SIDE = 112
_CERTAINTY_DIGITS = 4


class ResultDetails(NamedTuple):
    boxes: list[Box]
    rings: list[Rings]  # per box
    certainty: float

    @classmethod
    def compute(cls, prediction: RawPrediction, result: Result, threshold: float) -> ResultDetails:
        rings = [polygon.list_rings() for polygon in result.outlines]
        certainty = result.score * _measure_stability(prediction, threshold)
        return cls(result.boxes, rings, round(certainty, _CERTAINTY_DIGITS))

    @classmethod
    def deserialize(cls, content: bytes) -> ResultDetails:
        boxes, rings, certainty = json.loads(content)
        return cls([Box(tuple(xyxy), label, score) for xyxy, label, score in boxes], rings, certainty)

    def serialize(self) -> bytes:
        return json.dumps([list(map(astuple, self.boxes)), self.rings, self.certainty]).encode()


def encode_map(score_map: FloatArray) -> bytes:
    """Return a JPEG that is good enough for a heatmap, and small enough to store for each frame."""
    return encode_jpeg(downscale_image(Image.fromarray(cv2.convertScaleAbs(score_map, alpha=255)), _MAX_MAP_SIDE))


def _measure_stability(prediction: RawPrediction, threshold: float) -> float:
    """Return the IoU of the first boxes at a lower and at a higher threshold. It is 1 if neither gives a box."""
    thresholds = threshold * (1 - _THRESHOLD_SHIFT), threshold + (1 - threshold) * _THRESHOLD_SHIFT
    loose_regions, tight_regions = map(prediction.find_regions, thresholds)
    if not (loose_regions and tight_regions):
        return float(not loose_regions)
    return float(compute_iou_matrix(loose_regions[0].xyxy, tight_regions[0].xyxy)[0, 0])
