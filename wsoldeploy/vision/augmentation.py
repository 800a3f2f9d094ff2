"""Geometric augmentation of training windows."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from wsoldeploy.vision.types import FloatArray, Pixels

MAX_ZOOM = 1.15


def crop_random_window(
    image: Image.Image, mask: FloatArray, window_size: int, output_size: int, rng: np.random.Generator
) -> tuple[Pixels, FloatArray]:
    """Crop about `window_size` pixels per side in a random orientation, and resize to `output_size`.

    The same area is cropped from `mask`, which covers the whole image at any resolution.
    """
    side = window_size * MAX_ZOOM ** rng.uniform(-1, 1)
    if min(image.size) >= window_size / MAX_ZOOM:
        side = min(side, *image.size)
    width, height = min(side, image.width), min(side, image.height)
    left, top = rng.uniform(0, image.width - width), rng.uniform(0, image.height - height)
    normalized_box = (np.array([left, top, left + width, top + height]) / (image.size * 2)).clip(0, 1)
    crop_size = (max(1, round(output_size * width / side)), max(1, round(output_size * height / side)))
    padding = [(0, output_size - crop_size[1]), (0, output_size - crop_size[0]), (0, 0)]
    rotation_count, is_flipped = int(rng.integers(4)), rng.integers(2)

    def crop_image(source: Image.Image) -> NDArray[Any]:
        box = tuple(normalized_box * (source.size * 2))
        crop = np.asarray(source.resize(crop_size, Image.Resampling.BILINEAR, box))
        crop = np.pad(crop, padding[: crop.ndim], "symmetric")
        return np.rot90(crop[::-1] if is_flipped else crop, rotation_count).copy()

    return crop_image(image), crop_image(Image.fromarray(mask))


def composite_occluder(
    pixels: Pixels, mask: FloatArray, occluder: NDArray[Any], rng: np.random.Generator
) -> tuple[Pixels, FloatArray]:
    """Replace `pixels` with `occluder` on one side of a random curve, and set `mask` to 0 there."""
    coarse_field = cv2.resize(rng.normal(size=(2, 2)), (5, 5)) + rng.normal(0, 0.15, (5, 5))
    field = cv2.resize(coarse_field, mask.shape, interpolation=cv2.INTER_CUBIC)
    is_occluded = field < np.quantile(field[::8, ::8], rng.uniform(0.15, 0.97))
    alpha = np.asarray(cv2.blur(is_occluded.astype(np.float32), (3, 3)), np.float32)
    return (pixels + (occluder - pixels.astype(np.float32)) * alpha[..., None]).astype(np.uint8), mask * (1 - alpha)
