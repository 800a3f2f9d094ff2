"""The prediction for a whole slide as Camelyon16 defines it: a slide score, and one point for each region."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from wsoldeploy.evaluation.ground_truth.shapes import Transform
from wsoldeploy.evaluation.ground_truth.types import GroundTruth, GroundTruthBox
from wsoldeploy.vision.regions import Region
from wsoldeploy.vision.types import Mask, Size

_PEAK_TOLERANCE = 1e-5  # above the rounding error of blended windows


class Detection(NamedTuple):
    x: float  # in pixels of level 0
    y: float
    confidence: float


class SlideScore(NamedTuple):
    """Slides are ranked by `value`, and by `tiebreaker` where it is saturated or rounded."""

    value: float
    tiebreaker: float = 0


class SlidePrediction(NamedTuple):
    score: SlideScore
    detections: Sequence[Detection] | None  # None if the source has no regions
    mpp: float | None  # from the slide's metadata


def locate_regions(regions: Sequence[Region], score_map: NDArray[Any], image_size: Size) -> list[Detection]:
    """Return the peak of each region, with the region's unrounded score."""
    element_size = np.divide(image_size, score_map.shape[::-1])
    detections = []
    for region in regions:
        rows, columns = region.slices
        x, y = (
            _find_peak(score_map[rows, columns], region.mask) + np.array([columns.start, rows.start])
        ) * element_size
        detections.append(Detection(float(x), float(y), region.score))
    return detections


def locate_stored_regions(
    entry: GroundTruth, score_map: NDArray[Any] | None, image_size: Size, scan_origin: Sequence[float]
) -> list[Detection]:
    """Return the peak of each polygon or box. Without `score_map`, return the point farthest from its boundary."""
    import shapely  # slow to import

    transform, detections = entry.compute_transform(image_size, scan_origin), []
    for box in (box for box in entry.boxes if not box.is_crowd):
        point = None if score_map is None else _find_stored_peak(box, transform, score_map, image_size)
        if point is None:
            point = transform.convert_points(box.xyxy).mean(axis=0)
            polygons = [polygon.create_geometry(transform) for polygon in box.polygons]
            if (geometry := shapely.union_all(polygons)).area:  # the center of a ring's box is outside the ring
                point = shapely.get_coordinates(shapely.maximum_inscribed_circle(geometry))[0]
        detections.append(Detection(float(point[0]), float(point[1]), box.score))
    return detections


def _find_stored_peak(
    box: GroundTruthBox, transform: Transform, score_map: NDArray[Any], image_size: Size
) -> NDArray[np.float64] | None:
    """Return None if the region contains no element's center, since a stored map is coarse."""
    element_size = np.divide(image_size, score_map.shape[::-1])
    to_map = Transform((transform.scale / element_size).tolist(), transform.offset)
    (left, top), (right, bottom) = np.floor(to_map.convert_points(box.xyxy)).clip(0).astype(int).tolist()
    scores = score_map[top : bottom + 1, left : right + 1]
    mask = np.zeros(scores.shape, bool)
    to_window = Transform(to_map.scale, (to_map.offset - np.divide([left, top], to_map.scale)).tolist())
    for shape in box.list_shapes():
        shape.paint_mask(mask, to_window)
    mask &= np.isfinite(scores)
    return (_find_peak(scores, mask) + np.array([left, top])) * element_size if mask.any() else None


def _find_peak(scores: NDArray[Any], mask: Mask) -> NDArray[np.float64]:
    """Return the x and y of the maximum within `mask`. On a plateau, `argmax` alone would select a boundary element."""
    plateau = mask & (scores >= scores[mask].max() - _PEAK_TOLERANCE)
    distances = cv2.distanceTransform(np.pad(plateau, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    row, column = np.unravel_index(distances.argmax(), distances.shape)
    return np.array([column + 0.5, row + 0.5])
