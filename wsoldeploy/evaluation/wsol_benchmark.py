"""MaxBoxAcc and PxAP by the conventions of the WSOL benchmark (Choe et al., CVPR 2020), at 224 x 224 pixels."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from wsoldeploy.vision.boxes import compute_iou_matrix
from wsoldeploy.vision.types import FloatXyxy, Mask, Size

Float64Array = NDArray[np.float64]
IntArray = NDArray[np.int64]

BENCHMARK_SIZE = 224
IOU_PERCENTAGES = (30, 50, 70)

_MAX_BOX_PAIR_COUNT = 10**6  # in one IoU matrix, since a mask may have thousands of regions
_LEVELS_PER_STACK = 16
_THRESHOLDS = np.arange(0, 1, 0.001)
_BIN_EDGES = np.append(_THRESHOLDS, [1, 2])  # the last bin holds exactly 1


def resize_map_for_benchmark(score_map: NDArray[Any], *, normalize: bool) -> Float64Array:
    """With `normalize`, apply min-max scaling. A constant or non-finite map then becomes all zeros."""
    size = (BENCHMARK_SIZE, BENCHMARK_SIZE)
    resized = np.asarray(cv2.resize(score_map.astype(np.float64), size, interpolation=cv2.INTER_CUBIC), np.float64)
    if not normalize:
        return resized.clip(0, 1)
    if not np.isfinite(resized).all() or score_map.min() == score_map.max():
        return np.zeros_like(resized)
    resized -= resized.min()
    return np.asarray(resized / resized.max())


def resize_mask_for_benchmark(mask: Mask) -> Mask:
    size = (BENCHMARK_SIZE, BENCHMARK_SIZE)
    return np.asarray(cv2.resize(mask.astype(np.uint8), size, interpolation=cv2.INTER_NEAREST), bool)


def compute_ious_per_threshold(score_map: Float64Array, boxes: Sequence[FloatXyxy], image_size: Size) -> Float64Array:
    """Return the best IoU with `boxes` at each of 1,000 thresholds: of the largest contour, and of any contour."""
    target_boxes = (np.array(boxes) * BENCHMARK_SIZE / (image_size * 2)).astype(np.int64)
    quantized = (score_map * 255).astype(np.uint8)
    if not quantized.any():
        empty_iou = compute_iou_matrix((0, 0, 0, 0), target_boxes, inclusive=True).max()
        return np.full((2, len(_THRESHOLDS)), empty_iou)
    # The mask changes only at a level that occurs in the map, so at most 256 masks are evaluated.
    levels = np.flatnonzero(np.bincount(np.append(quantized, np.uint8(0))))
    level_indices = np.searchsorted(levels, (_THRESHOLDS * quantized.max()).astype(np.int64), side="right") - 1
    levels = levels[: level_indices[-1] + 1]
    contour_levels, contour_boxes, areas = _measure_contours(quantized, levels)
    start_indices = np.searchsorted(contour_levels, range(len(levels)))
    largest_indices = np.lexsort((-areas, contour_levels))[start_indices]  # the first wins a tie
    contour_boxes[:, 2:] = np.minimum(contour_boxes[:, :2] + contour_boxes[:, 2:], BENCHMARK_SIZE - 1)
    chunks = np.array_split(contour_boxes, 1 + len(contour_boxes) * len(target_boxes) // _MAX_BOX_PAIR_COUNT)
    ious = np.concatenate([compute_iou_matrix(chunk, target_boxes, inclusive=True).max(axis=1) for chunk in chunks])
    return np.stack([ious[largest_indices], np.maximum.reduceat(ious, start_indices)])[:, level_indices]


def compute_pixel_histograms(score_map: Float64Array, foreground: Mask, ignored: Mask) -> Float64Array:
    """Return the score histograms of the foreground pixels and of the background pixels."""
    masks = (foreground, ~foreground & ~ignored)
    return np.array([np.histogram(score_map[mask], _BIN_EDGES)[0] for mask in masks], np.float64)


def compute_pxap(histograms: Float64Array) -> float:
    """Return the pixel average precision, in percent, from the sum of the images' histograms."""
    true_positives, false_positives = histograms[:, ::-1].cumsum(axis=1)
    has_positives = true_positives + false_positives > 0
    precisions = true_positives[has_positives] / (true_positives + false_positives)[has_positives]
    return float(100 * (precisions * np.diff(true_positives, prepend=0)[has_positives]).sum() / true_positives[-1])


def _measure_contours(
    quantized: NDArray[np.uint8], levels: NDArray[np.int64]
) -> tuple[IntArray, IntArray, Float64Array]:
    """Return the level's index, the rectangle and the area of each contour, sorted by level. No mask may be empty.

    The masks of consecutive levels are stacked into one image, since a call per level would mostly wait for the GIL.
    """
    padded = cv2.copyMakeBorder(quantized, 0, 1, 0, 0, cv2.BORDER_CONSTANT, value=0)
    row_maxima, column_maxima = padded.max(axis=1), padded.max(axis=0)
    level_indices, rectangles, areas = [], [], list[float]()
    for start in range(0, len(levels), _LEVELS_PER_STACK):
        stack_levels = levels[start : start + _LEVELS_PER_STACK].astype(np.uint8)
        rows, columns = (np.flatnonzero(maxima > stack_levels[0]) for maxima in (row_maxima, column_maxima))
        crop = padded[rows[0] : rows[-1] + 2, columns[0] : columns[-1] + 1]  # an empty row separates the masks
        masks = (crop.ravel() > stack_levels[:, None]).view(np.uint8).reshape(-1, crop.shape[1])
        # The benchmark's RETR_TREE finds the same contours, with the outermost ones in the same order.
        contours = cv2.findContours(masks, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)[0]
        stack_rectangles = np.array(list(map(cv2.boundingRect, contours)))
        indices, stack_rectangles[:, 1] = np.divmod(stack_rectangles[:, 1], len(crop))
        level_indices.append(start + indices)
        rectangles.append(stack_rectangles + np.array([columns[0], rows[0], 0, 0]))
        areas += map(cv2.contourArea, contours)
    all_indices = np.concatenate(level_indices)
    order = all_indices.argsort(kind="stable")
    return all_indices[order], np.concatenate(rectangles)[order], np.array(areas)[order]
