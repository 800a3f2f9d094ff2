"""Synthesis of training scenes from photos with pseudo masks.

A pseudo mask covers one large object. Crops, mosaics and copy-paste add the missing cases: small objects, several
objects, touching objects, and no object.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageEnhance

from wsoldeploy.vision.images import resize_to_square
from wsoldeploy.vision.types import FloatArray, Pixels

PHOTO_SIZE = 280  # allows cropping without upsampling

_MIN_CUTOUT_CONFIDENCE = 0.7
_MAX_CUTOUT_COUNT = 3
_MAX_NEIGHBOR_DISTANCE = 4  # cutouts between two that are combined; similar photos are adjacent in the collection


@dataclass(frozen=True)
class MaskedPhoto:
    """A square image with soft pseudo masks of the same size: `mask` for its main object."""

    pixels: Pixels
    mask: FloatArray
    confidence: float = 1.0
    class_index: int = 0
    other_masks: Sequence[FloatArray] = ()


@dataclass(frozen=True)
class Scene:
    pixels: Pixels
    masks: list[FloatArray] = field(default_factory=list)  # of the visible part of each object
    class_indices: list[int] = field(default_factory=list)


class SceneProbabilities(NamedTuple):
    """The probability of each scene type, which sum to 1, and then the probability of conversion to grayscale."""

    crop: float
    copy_paste: float
    group: float
    zoom_out: float
    mosaic: float
    empty: float
    grayscale: float


class PhotoCollection(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> MaskedPhoto: ...


class SceneGenerator:
    def __init__(self, photos: PhotoCollection, size: int, probabilities: SceneProbabilities) -> None:
        self._photos, self._size, self._probabilities = photos, size, probabilities
        self._all_indices = range(len(photos))
        self._cutout_indices = [index for index in self._all_indices if _is_usable_as_cutout(photos[index])]

    def generate_scene(self, seed: Sequence[int]) -> Scene:
        """The same `seed` yields the same scene."""
        rng = np.random.default_rng(seed)
        scene_type = rng.choice(SceneProbabilities._fields[:-1], p=self._probabilities[:-1])
        if scene_type == "empty":
            return Scene(_generate_plain_image(rng, self._size))
        if scene_type == "mosaic":
            scene = self._create_mosaic_scene(rng)
        elif scene_type == "group" and self._cutout_indices:
            scene = self._create_group_scene(rng)
        elif scene_type == "zoom_out":
            scene = self._create_zoom_out_scene(rng)
        else:
            scene = self._create_crop_scene(rng, self._size, self._size)
        if self._cutout_indices and (scene_type == "copy_paste" or not scene.masks):
            # Copies of one cutout teach that identical objects can be separate instances.
            indices = [_choose_index(rng, self._cutout_indices)] if rng.random() < 0.4 else self._cutout_indices
            for _ in range(rng.integers(1, _MAX_CUTOUT_COUNT + 1)):
                cutout = _create_cutout(
                    rng, self._photos[_choose_index(rng, indices)], self._size, rng.uniform(0.18, 0.6)
                )
                left, top = (int(rng.integers(self._size - side + 1)) for side in cutout.masks[0].shape[::-1])
                scene = _composite_tile(scene, cutout, cutout.masks[0], left, top)
        return replace(scene, pixels=_jitter_color(rng, scene.pixels, self._probabilities.grayscale))

    def _create_crop_scene(self, rng: Generator, width: int, height: int) -> Scene:
        photo = self._photos[_choose_index(rng, self._all_indices)]
        side = len(photo.pixels)
        crop_width, crop_height = (side * rng.uniform(0.65, 1.15, 2)).clip(max=side).astype(int)
        left, top = rng.integers(side - crop_width + 1), rng.integers(side - crop_height + 1)
        slices = np.s_[top : top + crop_height, left : left + crop_width]
        masks = [mask[slices] for mask in (photo.mask, *photo.other_masks)]
        pixels, masks = _resize_and_flip(rng, photo.pixels[slices], masks, width, height)
        return Scene(pixels, masks, [photo.class_index] * len(masks))

    def _create_group_scene(self, rng: Generator) -> Scene:
        """Return a row of similar objects that touch or occlude each other, like a herd."""
        scene, count = Scene(self._crop_background(rng)), rng.choice([2, 2, 3])
        offsets = rng.integers(_MAX_NEIGHBOR_DISTANCE + 1, size=count) + rng.integers(len(self._cutout_indices))
        photos = [self._photos[self._cutout_indices[offset % len(self._cutout_indices)]] for offset in offsets]
        scale = rng.uniform(0.6, 1.1) / count**0.8
        cutouts = [_create_cutout(rng, photo, self._size, scale * rng.uniform(0.75, 1.2)) for photo in photos]
        heights, widths = np.transpose([cutout.masks[0].shape for cutout in cutouts])
        lefts = np.cumsum([0, *(widths[:-1] - np.minimum(widths[:-1], widths[1:]) * rng.uniform(0.1, 0.45, count - 1))])
        lefts += rng.random() * (self._size - lefts[-1] - widths[-1])
        tops = self._size * (rng.uniform(0.6, 1) + rng.normal(0, 0.07, count)) - heights
        for index in rng.permutation(count):
            left, top = np.clip([lefts[index], tops[index]], 0, self._size - np.array([widths[index], heights[index]]))
            scene = _composite_tile(scene, cutouts[index], cutouts[index].masks[0], int(left), int(top))
        return scene

    def _create_mosaic_scene(self, rng: Generator) -> Scene:
        column_count, row_count = [(2, 1), (1, 2), (2, 2)][rng.integers(3)]
        x_edges, y_edges = (
            [0, *[int(self._size * rng.uniform(0.4, 0.6))] * (count - 1), self._size]
            for count in (column_count, row_count)
        )
        scene = Scene(np.zeros((self._size, self._size, 3), np.uint8))
        for row in range(row_count):
            for column in range(column_count):
                tile = self._create_crop_scene(
                    rng, x_edges[column + 1] - x_edges[column], y_edges[row + 1] - y_edges[row]
                )
                scene = _composite_tile(scene, tile, np.ones_like(tile.masks[0]), x_edges[column], y_edges[row])
        return scene

    def _create_zoom_out_scene(self, rng: Generator) -> Scene:
        """Return a small photo on a plain background, or an empty background onto which cutouts will be pasted."""
        variate = rng.random()
        if variate < 0.55:
            return Scene(self._crop_background(rng))
        scene = Scene(_generate_plain_image(rng, self._size))
        if variate < 0.7:
            return scene
        width, height = (self._size * rng.uniform(0.5, 0.9) * rng.uniform(0.75, 1.4, 2)).clip(max=self._size)
        tile = self._create_crop_scene(rng, int(width), int(height))
        left, top = (int(rng.integers(self._size - int(side) + 1)) for side in (width, height))
        return _composite_tile(scene, tile, np.ones_like(tile.masks[0]), left, top)

    def _crop_background(self, rng: Generator) -> Pixels:
        """Return a large corner of a photo that does not overlap its object."""
        for _ in range(200):
            photo = self._photos[_choose_index(rng, self._cutout_indices or self._all_indices)]
            side = len(photo.pixels)
            width, height = (side * rng.uniform(0.3, 0.9, 2)).astype(int)
            left, top = rng.choice([0, side - width]), rng.choice([0, side - height])
            slices = np.s_[top : top + height, left : left + width]
            if all(mask[slices].max() < 0.2 for mask in (photo.mask, *photo.other_masks)):
                return resize_to_square(Image.fromarray(photo.pixels[slices]), self._size)
        return _generate_plain_image(rng, self._size)


def _create_cutout(rng: Generator, photo: MaskedPhoto, scene_size: int, scale: float) -> Scene:
    """Return the main object with its alpha as the mask. `scale` is its mean side, as a fraction of `scene_size`."""
    left, top, width, height = cv2.boundingRect((photo.mask > 0.3).astype(np.uint8))
    slices = np.s_[top : top + height, left : left + width]
    zoom, aspect_factor = scene_size * scale / (width * height) ** 0.5, rng.uniform(0.8, 1.25)
    sides = width * aspect_factor, height / aspect_factor
    width, height = (int(np.clip(side * zoom, 2, scene_size)) for side in sides)
    pixels, (mask,) = _resize_and_flip(rng, photo.pixels[slices], [photo.mask[slices]], width, height)
    alpha = np.asarray(cv2.GaussianBlur((mask > 0.5).astype(np.float32), (0, 0), 0.8), np.float32)
    return Scene(pixels, [alpha], [photo.class_index])


def _choose_index(rng: Generator, indices: Sequence[int]) -> int:
    return indices[int(rng.integers(len(indices)))]


def _is_usable_as_cutout(photo: MaskedPhoto) -> bool:
    mask = photo.mask > 0.5
    border = np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]])
    return bool(photo.confidence > _MIN_CUTOUT_CONFIDENCE and mask.mean() > 0.04 and border.mean() < 0.15)


def _resize_and_flip(
    rng: Generator, pixels: Pixels, masks: Sequence[FloatArray], width: int, height: int
) -> tuple[Pixels, list[FloatArray]]:
    step = rng.choice([1, -1])
    resized = np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR))
    return resized[:, ::step], [np.asarray(cv2.resize(mask, (width, height))[:, ::step], np.float32) for mask in masks]


def _composite_tile(scene: Scene, tile: Scene, alpha: FloatArray, left: int, top: int) -> Scene:
    """Blend `tile` over `scene`."""
    slices = np.s_[top : top + tile.pixels.shape[0], left : left + tile.pixels.shape[1]]
    pixels = scene.pixels.copy()
    pixels[slices] = (alpha[..., None] * tile.pixels + (1 - alpha[..., None]) * pixels[slices]).round()
    visibility = np.ones(pixels.shape[:2], np.float32)
    new_masks = np.zeros((len(tile.masks), *pixels.shape[:2]), np.float32)
    visibility[slices], new_masks[:, *slices] = 1 - alpha, tile.masks
    masks = [*(mask * visibility for mask in scene.masks), *new_masks]
    return Scene(pixels, masks, scene.class_indices + tile.class_indices)


def _generate_plain_image(rng: Generator, size: int) -> Pixels:
    """Return a solid color or a smooth gradient, sometimes with sensor noise."""
    grid_size = rng.choice([1, 1, 2, 3])
    colors = rng.uniform(-60, 315, (grid_size, grid_size, rng.choice([1, 3]))).clip(0, 255) * np.ones(3)
    noise = rng.normal(0, rng.choice([0, 0, 0, 2, 8, 60]), (size, size, 3))
    return np.asarray((cv2.resize(colors, (size, size)) + noise).clip(0, 255), dtype=np.uint8)


def _jitter_color(rng: Generator, pixels: Pixels, grayscale_probability: float) -> Pixels:
    saturation = 0 if rng.random() < grayscale_probability else rng.uniform(0.7, 1.3)
    image = ImageEnhance.Color(Image.fromarray(pixels)).enhance(saturation)
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast):
        image = enhancer(image).enhance(rng.uniform(0.75, 1.2))
    return np.asarray(image)
