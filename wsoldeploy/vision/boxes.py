"""Boxes, IoU and coordinate conversion."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wsoldeploy.vision.types import FloatXyxy, Size, Xyxy


@dataclass(frozen=True)
class Box:
    """A labeled box. `xyxy` holds pixel edges of the upright image, so the width is x1 - x0."""

    xyxy: Xyxy
    label: str
    score: float


def compute_iou_matrix(boxes: ArrayLike, other_boxes: ArrayLike, *, inclusive: bool = False) -> NDArray[np.floating]:
    """Return the IoU of each pair of xyxy boxes, with one row per box in `boxes`.

    With `inclusive`, x1 and y1 are the indices of the last pixel instead of its far edge.
    """
    first, second, extra = np.reshape(boxes, (-1, 1, 4)), np.reshape(other_boxes, (-1, 4)), int(inclusive)
    sides = np.minimum(first[..., 2:], second[:, 2:]) - np.maximum(first[..., :2], second[:, :2]) + extra
    intersection = sides.clip(min=0).prod(axis=2)
    first_area, second_area = ((array[..., 2:] - array[..., :2] + extra).prod(axis=-1) for array in (first, second))
    return np.asarray(intersection / np.maximum(first_area + second_area - intersection, 1e-12))


def denormalize_box(normalized_box: FloatXyxy, image_size: Size) -> Xyxy:
    """Convert a box from fractions of the image's sides to pixels, clipped to the image."""
    edges = zip(normalized_box, image_size * 2, strict=True)
    x0, y0, x1, y1 = (round(min(max(edge, 0), 1) * side) for edge, side in edges)
    return x0, y0, x1, y1
