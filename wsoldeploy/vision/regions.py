"""Extraction of regions and their boxes from a score map, or from a detector's output."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from wsoldeploy.vision.boxes import denormalize_box
from wsoldeploy.vision.types import FloatArray, Mask, Ranking, Size, Xyxy

# A region below either area fraction is noise, and gets no box.
MIN_IMAGE_AREA_FRACTION = 0.001
MIN_LARGEST_AREA_FRACTION = 0.05

# A detection is a row of normalized x0, y0, x1 and y1, followed by these two columns. Rows are sorted by score.
SCORE_COLUMN, CLASS_COLUMN = 4, 5

_AREA_EXPONENT = 0.25  # of a region's relative area in its score
# Of the radius of the largest disc in a region. A neck is below the first fraction, and a lobe is above the second.
_CORE_RADIUS_FRACTION, _MIN_LOBE_RADIUS_FRACTION = 0.45, 0.7
_MIN_LOBE_RADIUS = 4  # map elements


class Region(NamedTuple):
    xyxy: Xyxy  # in image pixels
    score: float
    slices: tuple[slice, slice]  # the bounding box in the score map
    mask: Mask  # within `slices`


def find_regions(score_map: FloatArray, mask: Mask, image_size: Size, ranking: Ranking = "surest") -> list[Region]:
    """Return the 4-connected regions of `mask` that are not noise, sorted by descending score."""
    bounds = _find_bounding_slices(mask)
    cropped_mask = np.ascontiguousarray(mask[bounds])
    if not cropped_mask.size:
        return []
    # Labeling alone is several times as fast as labeling with statistics, and most masks have one region.
    label_count, labels = cv2.connectedComponents(cropped_mask.view(np.uint8), connectivity=4)
    areas: list[int] = [int(np.count_nonzero(cropped_mask))]
    if label_count > 2:
        areas = np.bincount(np.asarray(labels, np.int32)[cropped_mask])[1:].tolist()
    max_area = max(areas)
    min_area = max(MIN_IMAGE_AREA_FRACTION * mask.size, MIN_LARGEST_AREA_FRACTION * max_area)
    regions = []
    for label, area in enumerate(areas, start=1):
        if area >= min_area:
            component = cropped_mask if label_count == 2 else labels == label
            rows, columns = _find_bounding_slices(component)
            origin = bounds[0].start + rows.start, bounds[1].start + columns.start
            weight = (area / max_area) ** _AREA_EXPONENT
            regions.append(_create_region(score_map, component[rows, columns].copy(), origin, image_size, weight))
    regions = _sort_by_score(regions)  # confidence breaks ties in area
    if ranking == "largest":
        return _sort_by_score(region._replace(score=np.count_nonzero(region.mask) / max_area) for region in regions)
    return regions


def find_regions_with_min_size(
    score_map: FloatArray, threshold: float, min_region_size: int, image_size: Size, seed_threshold: float = 0
) -> list[Region]:
    """Return each region that contains a square of `min_region_size` elements per side, regardless of its area.

    That square must also reach `seed_threshold`.
    """
    mask = (score_map >= threshold).view(np.uint8)
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(mask, connectivity=4)
    seeds, regions = (score_map >= seed_threshold).view(np.uint8) if seed_threshold > threshold else mask, []
    for label in np.flatnonzero(np.bincount(labels[erode_score_map(seeds, min_region_size).view(bool)])).tolist():
        left, top, width, height, _ = statistics[label].tolist()
        component = labels[top : top + height, left : left + width] == label
        regions.append(_create_region(score_map, component, (top, left), image_size))
    return _sort_by_score(regions)


def split_at_necks(mask: Mask) -> Mask:
    """Cut each region where it is much narrower than on both sides, which is where two objects touch."""
    distances = cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    labels, radii = _label_with_maxima(mask, distances)
    is_core = mask & (distances >= _CORE_RADIUS_FRACTION * radii)
    cores, core_radii = _label_with_maxima(is_core, distances)
    is_core &= core_radii >= np.maximum(_MIN_LOBE_RADIUS_FRACTION * radii, _MIN_LOBE_RADIUS)
    result = mask.copy()
    for label in np.unique(labels[is_core]):
        is_region = labels == label
        if len(np.unique(cores[is_core & is_region])) > 1:
            is_outside = (~(is_core & is_region)).view(np.uint8)
            nearest_cores = cv2.distanceTransformWithLabels(is_outside, cv2.DIST_L2, 3)[1].astype(np.float32)
            result &= ~is_region | (
                cv2.dilate(nearest_cores, np.ones((2, 2), np.uint8)) == erode_score_map(nearest_cores, 2)
            )
    return result


def weight_scores_by_area(regions: Sequence[Region]) -> list[Region]:
    """Score and sort `regions` as `find_regions` does, so that a confident speck ranks below a large region."""
    areas = [np.count_nonzero(region.mask) for region in regions]
    weights = np.divide(areas, max(areas, default=1)) ** _AREA_EXPONENT
    return _sort_by_score(
        region._replace(score=region.score * weight) for region, weight in zip(regions, weights.tolist(), strict=True)
    )


def erode_score_map(score_map: NDArray[Any], kernel_size: int) -> NDArray[Any]:
    """Return the minimum over the square of `kernel_size` elements per side around each element."""
    return cv2.erode(score_map, np.ones((kernel_size, kernel_size), np.uint8))


def merge_region_masks(regions: Sequence[Region], map_shape: tuple[int, ...]) -> Mask:
    mask = np.zeros(map_shape, bool)
    for region in regions:
        mask[region.slices] |= region.mask
    return mask


def compute_otsu_mask(score_map: FloatArray) -> Mask:
    """Return the elements above Otsu's threshold. The mask of a constant map is empty."""
    quantized = cv2.normalize(score_map, np.empty(0), 0, 255, cv2.NORM_MINMAX).astype(np.uint8)
    return np.asarray(cv2.threshold(quantized, 0, 1, cv2.THRESH_OTSU)[1], dtype=bool)


def compute_otsu_threshold(score_map: FloatArray) -> float:
    """Return the threshold at which `score_map >= threshold` equals Otsu's mask."""
    return float(score_map[compute_otsu_mask(score_map)].min(initial=1))


def convert_detections_to_regions(
    detections: FloatArray, threshold: float, map_size: int, image_size: Size
) -> list[Region]:
    """Return a rectangular region on a square map for each detection with a positive score of at least `threshold`."""
    scores, regions = detections[:, SCORE_COLUMN], []
    for *box, score, _ in detections[(scores >= np.float32(threshold)) & (scores > 0)].tolist():
        x0, y0, x1, y1 = _denormalize_to_nonempty_box(box, (map_size, map_size))
        mask = np.ones((y1 - y0, x1 - x0), bool)
        regions.append(Region(_denormalize_to_nonempty_box(box, image_size), score, np.s_[y0:y1, x0:x1], mask))
    return regions


def rasterize_detections(detections: FloatArray, map_size: int) -> FloatArray:
    """Return a square map in which each element is the highest score of the boxes that cover it."""
    score_map = np.zeros((map_size, map_size), np.float32)
    for region in reversed(convert_detections_to_regions(detections, 0, map_size, (map_size, map_size))):
        score_map[region.slices] = region.score
    return score_map


def _label_with_maxima(mask: Mask, values: NDArray[Any]) -> tuple[NDArray[np.int32], FloatArray]:
    """Return the label of each element's connected component, and the maximum of `values` in that component."""
    label_count, label_matrix = cv2.connectedComponents(mask.view(np.uint8), connectivity=4)
    labels, maxima = np.asarray(label_matrix, np.int32), np.zeros(label_count, np.float32)
    np.maximum.at(maxima, labels[mask], values[mask])
    return labels, maxima[labels]


def _find_bounding_slices(mask: Mask) -> tuple[slice, slice]:
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return slice(top, top + height), slice(left, left + width)


def _create_region(
    score_map: FloatArray, mask: Mask, origin: tuple[int, int], image_size: Size, score_weight: float = 1.0
) -> Region:
    """`mask` is cropped to its bounding box, whose top-left row and column in `score_map` is `origin`."""
    rows, columns = (slice(start, start + length) for start, length in zip(origin, mask.shape, strict=True))
    x0, x1 = _scale_interval(columns, score_map.shape[1], image_size[0])
    y0, y1 = _scale_interval(rows, score_map.shape[0], image_size[1])
    return Region((x0, y0, x1, y1), float(score_map[rows, columns][mask].mean() * score_weight), (rows, columns), mask)


def _scale_interval(interval: slice, map_length: int, image_length: int) -> tuple[int, int]:
    """Return the range of pixels whose centers are within `interval` of the map. It has at least one pixel."""
    start, stop = (math.ceil(edge * image_length / map_length - 0.5) for edge in (interval.start, interval.stop))
    start = min(start, image_length - 1)
    return start, max(stop, start + 1)


def _denormalize_to_nonempty_box(normalized_box: list[float], size: Size) -> Xyxy:
    x0, y0, x1, y1 = denormalize_box(normalized_box, size)
    x0, y0 = min(x0, size[0] - 1), min(y0, size[1] - 1)
    return x0, y0, max(x1, x0 + 1), max(y1, y0 + 1)


def _sort_by_score(regions: Iterable[Region]) -> list[Region]:
    return sorted(regions, key=lambda region: -region.score)
