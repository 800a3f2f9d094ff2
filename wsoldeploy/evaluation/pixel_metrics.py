"""Pixel statistics at the image's resolution, where a thin structure counts with its true area."""

import math
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from wsoldeploy.vision.types import Mask, Size

MAX_GRID_PIXELS = 2**25  # bounds the memory for a slide, whose score map is no larger
QUANTIZED_BIN_COUNT = 256

_STRIP_PIXELS = 2**20
_SIGN_BIT = 0x8000


def compute_grid_size(image_size: Size) -> Size:
    """Return the size at which pixels are compared: `image_size`, scaled down to at most `MAX_GRID_PIXELS`."""
    scale = min(1, math.sqrt(MAX_GRID_PIXELS / math.prod(image_size)))
    return max(1, int(image_size[0] * scale)), max(1, int(image_size[1] * scale))


def resize_mask(mask: Mask, size: Size) -> Mask:
    if mask.shape == size[::-1]:
        return mask
    return np.asarray(Image.fromarray(mask).resize(size, Image.Resampling.NEAREST))


def resize_score_map(score_map: NDArray[Any], size: Size) -> NDArray[np.float32]:
    interpolation = cv2.INTER_AREA if size[0] < score_map.shape[1] else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(np.asarray(score_map, np.float32), size, interpolation=interpolation), np.float32)


def compute_score_histograms(
    score_map: NDArray[Any], foreground: Mask, ignored: Mask, *, is_normalized: bool
) -> NDArray[np.int64]:
    """Return the histograms of the foreground's and of the background's scores, at the size of the masks.

    Scores from 0 to 1 have the 256 levels of a saved map. Others have a bin for each float16 value.
    """
    scores = resize_score_map(score_map, (foreground.shape[1], foreground.shape[0]))
    bin_count = QUANTIZED_BIN_COUNT if is_normalized else 2 * _SIGN_BIT
    histograms, row_count = np.zeros((2, bin_count), np.int64), max(1, _STRIP_PIXELS // scores.shape[1])
    for top in range(0, len(scores), row_count):  # in strips, since `bincount` converts its input to int64
        rows = slice(top, top + row_count)
        bins = cv2.convertScaleAbs(scores[rows], alpha=255) if is_normalized else _rank_as_float16(scores[rows])
        for histogram, mask in zip(histograms, (foreground[rows], ~foreground[rows] & ~ignored[rows]), strict=True):
            histogram += np.bincount(np.asarray(bins, np.uint16)[mask], minlength=bin_count)
    return histograms


def count_overlap(mask: Mask, foreground: Mask, ignored: Mask) -> NDArray[np.int64]:
    """Return the areas of the intersection, of the scored part of `mask`, and of `foreground`."""
    scored_mask = mask & (foreground | ~ignored)
    return np.array([np.count_nonzero(pixels) for pixels in (scored_mask & foreground, scored_mask, foreground)])


def _rank_as_float16(scores: NDArray[np.float32]) -> NDArray[np.int32]:
    """Return integers in the order of `scores`. NaN is the lowest score."""
    limit = float(np.finfo(np.float16).max)
    halves = np.nan_to_num(scores, nan=-limit).clip(-limit, limit).astype(np.float16)
    magnitudes = np.abs(halves).view(np.uint16).astype(np.int32)
    return np.asarray(_SIGN_BIT + np.where(halves < 0, -magnitudes, magnitudes), np.int32)
