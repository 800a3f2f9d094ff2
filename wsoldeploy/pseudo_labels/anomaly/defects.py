"""Synthetic defects with known masks, drawn on square images that have none.

They teach a network where a deviating region ends, which image labels cannot. Shapes and fills are combined at random,
so that no kind of real defect is assumed.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from wsoldeploy.vision.types import FloatArray, Pixels

_MAX_ATTEMPT_COUNT = 30
# In 8-bit levels. A small defect needs more contrast than a large one to be distinguishable from noise.
_MIN_SMALL_CONTRAST, _MIN_LARGE_CONTRAST, _MIN_VISIBLE_DIFFERENCE = 20, 6, 2
_SHADING_KERNEL = (41, 41)

_Array = NDArray[Any]


def add_defects(pixels: Pixels, donor: Pixels, rng: Generator) -> tuple[Pixels, FloatArray]:
    """Return a copy of `pixels` with defects, and their mask. `donor` is another image without defects."""
    image, mask = pixels.astype(np.float32), np.zeros(pixels.shape[:2], np.float32)
    kind = _KINDS[rng.choice(len(_KINDS), p=[kind.probability for kind in _KINDS])]
    remaining_count, donor_image = rng.integers(1, kind.max_count + 1), donor.astype(np.float32)
    is_small, has_color = kind.max_count > 1, np.ptp(pixels[::8, ::8], axis=2).mean() > 2
    for _ in range(_MAX_ATTEMPT_COUNT):
        shape = kind.draw_shape(len(pixels), rng).astype(np.float32)
        create_fill = _FILLS[rng.choice(len(_FILLS), p=kind.fill_probabilities)]
        tint = np.exp(rng.normal(0, 0.25 * has_color * rng.integers(2), 3)).astype(np.float32)
        fill = (create_fill(image, donor_image, rng) * tint).clip(0, 255).astype(np.float32)
        difference, area = cv2.cvtColor(cv2.absdiff(fill, image), cv2.COLOR_RGB2GRAY), shape.sum()
        if area < 4 or (difference * shape).sum() < area * (_MIN_SMALL_CONTRAST if is_small else _MIN_LARGE_CONTRAST):
            continue
        sigma = rng.uniform(0.5, 1.2 if is_small or rng.random() < 0.5 else 1 + 0.04 * area**0.5)
        image += cv2.GaussianBlur(shape, (0, 0), sigma)[..., None] * (fill - image)
        is_visible = cv2.blur((difference > _MIN_VISIBLE_DIFFERENCE).astype(np.float32), (9, 9)) > 0.1
        mask = np.maximum(mask, shape * is_visible)
        if not (remaining_count := remaining_count - 1):
            break
    return image.round().astype(np.uint8), mask


def _sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _sample_rotation(rng: Generator, aligned_probability: float) -> _Array:
    """Machining marks tend to follow the image's axes."""
    is_aligned = rng.random() < aligned_probability
    angle = rng.integers(4) * np.pi / 2 + rng.normal(0, 0.06) if is_aligned else rng.uniform(0, 2 * np.pi)
    return np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])


def _fill_polygon(size: int, normalized_points: _Array) -> _Array:
    return cv2.fillPoly(np.zeros((size, size), np.uint8), [(size * normalized_points).round().astype(np.int32)], 1)


def _create_outline(rng: Generator) -> _Array:
    """Return the points of a stretched and perturbed unit circle."""
    angles, orders = np.linspace(0, 2 * np.pi, 96, endpoint=False), np.arange(2, 14)[:, None]
    amplitudes = rng.normal(0, rng.uniform(0.05, 0.3), orders.shape) / orders
    radii = np.exp((amplitudes * np.cos(orders * angles + rng.uniform(0, 2 * np.pi, orders.shape))).sum(axis=0))
    stretch = _sample_log_uniform(rng, 1, 1.6)
    points = radii[:, None] * np.stack([np.cos(angles) * stretch, np.sin(angles) / stretch], axis=1)
    return np.asarray(points @ _sample_rotation(rng, 0.4))


def _draw_spot(size: int, rng: Generator) -> _Array:
    return _fill_polygon(size, rng.random(2) + _sample_log_uniform(rng, 0.009, 0.04) * _create_outline(rng))


def _draw_blob(size: int, rng: Generator) -> _Array:
    center = rng.uniform(0.15, 0.85, 2)
    return _fill_polygon(size, center + _sample_log_uniform(rng, 0.05, 0.45) * _create_outline(rng))


def _draw_scratch(size: int, rng: Generator) -> _Array:
    angles = np.cumsum(rng.normal(0, rng.uniform(0, 0.2), 16))
    steps = np.stack([np.cos(angles), np.sin(angles)], axis=1) * _sample_log_uniform(rng, 0.08, 0.9) / len(angles)
    points = np.cumsum(steps @ _sample_rotation(rng, 0.4), axis=0)
    points = (size * (rng.random(2) + points - points.mean(axis=0))).astype(np.int32)
    return cv2.polylines(np.zeros((size, size), np.uint8), [points], False, 1, int(rng.integers(1, 5)))


def _draw_border_region(size: int, rng: Generator) -> _Array:
    """Draw a band along a part of the border, or along all of one side."""
    start, stop = (-1 if rng.random() < 0.65 else rng.uniform(-0.5, -0.05) for _ in range(2))
    x = np.linspace(start, -stop, 24)
    y = rng.uniform(-0.45, 0.05) + rng.normal(0, 0.15) * x**2 + np.cumsum(rng.normal(0, rng.uniform(0, 0.01), len(x)))
    points = np.stack([[start, *x, -stop], [-1, *y, -1]], axis=1)
    return _fill_polygon(size, 0.5 + points @ _sample_rotation(rng, 0.8))


def _create_noise(size: int, cell_width: float, cell_height: float, rng: Generator) -> _Array:
    cells = rng.standard_normal((max(2, int(size / cell_height)), max(2, int(size / cell_width))), np.float32)
    return cv2.resize(cells, (size, size), interpolation=cv2.INTER_CUBIC)[..., None]


def _darken_image(image: _Array, donor: _Array, rng: Generator) -> _Array:
    cell_size = _sample_log_uniform(rng, 3, 40)
    noise = rng.uniform(0, 0.2) * _create_noise(len(image), cell_size, cell_size, rng)
    return np.asarray(image * rng.uniform(0.1, 0.85) * (1 + noise))


def _brighten_image(image: _Array, donor: _Array, rng: Generator) -> _Array:
    return np.asarray(image * _sample_log_uniform(rng, 1.1, 1.8) + rng.uniform(0, 20))


def _paint_image(image: _Array, donor: _Array, rng: Generator) -> _Array:
    """Use a color of the image itself, as missing or excess material has."""
    color = np.percentile(image[::4, ::4], rng.choice([0, 0, 100, rng.uniform(0, 100)]), axis=(0, 1))
    return np.asarray(image + min(1, rng.uniform(0.5, 1.5)) * (color.astype(np.float32) - image))


def _transplant_texture(image: _Array, donor: _Array, rng: Generator) -> _Array:
    size, angle = len(image), rng.uniform(0, 360) * int(rng.integers(2))
    center = (rng.uniform(0.3, 0.7, 2) * size).tolist()
    transform = cv2.getRotationMatrix2D(center, angle, _sample_log_uniform(rng, 0.7, 2.5))
    texture: _Array = cv2.warpAffine(donor, transform, (size, size), borderMode=cv2.BORDER_REFLECT)
    if rng.random() < 0.3:
        return texture
    detail = (texture - cv2.blur(texture, _SHADING_KERNEL)) * _sample_log_uniform(rng, 0.7, 2)
    return np.asarray(detail + cv2.blur(image, _SHADING_KERNEL) * rng.uniform(0.75, 1.25))


def _change_roughness(image: _Array, donor: _Array, rng: Generator) -> _Array:
    if rng.random() < 0.5:
        smooth = cv2.GaussianBlur(image, (0, 0), rng.uniform(1.5, 5))
        rough = smooth + (image - smooth) * float(rng.choice([rng.uniform(0, 0.3), rng.uniform(1.8, 3.5)]))
    else:
        cell_width, cell_height = rng.permutation([_sample_log_uniform(rng, 1.5, limit) for limit in (8, 150)]).tolist()
        rough = image * (1 + rng.uniform(0.03, 0.2) * _create_noise(len(image), cell_width, cell_height, rng))
    return np.asarray(rough * rng.uniform(0.8, 1.25))


class _DefectKind(NamedTuple):
    probability: float
    draw_shape: Callable[[int, Generator], _Array]
    max_count: int  # per image
    fill_probabilities: tuple[float, ...]  # of `_FILLS`


_FILLS = (_darken_image, _brighten_image, _paint_image, _transplant_texture, _change_roughness)
_KINDS = (
    _DefectKind(0.25, _draw_spot, 5, (0.35, 0.1, 0.4, 0.15, 0)),
    _DefectKind(0.15, _draw_scratch, 2, (0.45, 0.15, 0.4, 0, 0)),
    _DefectKind(0.35, _draw_blob, 1, (0.35, 0.1, 0.1, 0.2, 0.25)),
    _DefectKind(0.25, _draw_border_region, 1, (0.1, 0.15, 0.05, 0.3, 0.4)),
)
