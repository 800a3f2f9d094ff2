"""The views on which the teacher and the student train: windows of the images, some with synthetic defects."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, takewhile, zip_longest
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from wsoldeploy.data.samples import VerifiedSample
from wsoldeploy.inference.spec import TaskConfig
from wsoldeploy.pseudo_labels.anomaly.defects import add_defects
from wsoldeploy.utils.constants import ANOMALY_INPUT_SIZE
from wsoldeploy.vision.images import crop_to_square, decode_image
from wsoldeploy.vision.multiscale import MultiscaleGrid
from wsoldeploy.vision.types import FloatArray, FloatXyxy, Pixels

_SYNTHETIC_VIEW_COUNT = 600
_MIN_VIEW_COUNT = 200  # of the positives, and of the negatives; augmented copies fill the difference
_MAX_POSITIVE_VIEW_COUNT, _MAX_NEGATIVE_VIEW_COUNT = 800, 400
_MIN_IMAGE_COUNT = 40  # of the positives, and of the negatives, however many windows they have
# A defect at the border of a positive must stay in its view.
_MAX_POSITIVE_CROP_FRACTION, _MAX_NEGATIVE_CROP_FRACTION = 0.02, 0.1
_CORRECTION_VIEW_COUNT, _MAX_CORRECTION_COPY_COUNT, _MAX_CORRECTION_CROP_FRACTION = 160, 8, 0.15
_LOG_GAIN_STD = 0.15
_DECODED_IMAGE_CACHE_SIZE = 4


class View(NamedTuple):
    sample: VerifiedSample
    box: FloatXyxy  # normalized
    copy_index: int = 0  # 0 is the image as inference reads it; the others are augmented
    is_flipped: bool = False
    gain: float = 1.0
    defect_seed: tuple[int, ...] | None = None  # None for a view without synthetic defects
    is_correction_copy: bool = False  # it may have cropped its defect away, so only its correction describes it

    def crop_mask(self, mask: FloatArray, size: int) -> FloatArray:
        """Return this view of a `mask` that covers the whole image."""
        crop = np.asarray(crop_to_square(Image.fromarray(mask), self.box, size), np.float32)
        return crop[:, ::-1].copy() if self.is_flipped else crop


def create_grid(sample: VerifiedSample, task: TaskConfig) -> MultiscaleGrid:
    assert task.multiscale
    return MultiscaleGrid(sample.size, task.multiscale, ANOMALY_INPUT_SIZE)


def limit_samples(
    samples: Sequence[VerifiedSample],
    task: TaskConfig,
    max_positive_count: int = _MAX_POSITIVE_VIEW_COUNT,
    max_negative_count: int = _MAX_NEGATIVE_VIEW_COUNT,
    min_image_count: int = _MIN_IMAGE_COUNT,
) -> tuple[list[VerifiedSample], list[VerifiedSample]]:
    """Return positives and negatives with at most these numbers of windows. Large classes are reduced first."""

    def take_samples(candidates: Sequence[VerifiedSample], max_count: int) -> list[VerifiedSample]:
        totals = accumulate(len(create_grid(sample, task).boxes) if task.multiscale else 1 for sample in candidates)
        count = len(list(takewhile(lambda total: total <= max_count, totals)))
        return list(candidates[: max(min_image_count, count)])

    samples_by_label = defaultdict(list)
    for sample in sorted(samples, key=lambda sample: (not sample.is_corrected, sample.sha256)):
        samples_by_label[sample.label].append(sample)
    negatives = samples_by_label.pop(task.background_class, [])
    positives = [sample for row in zip_longest(*samples_by_label.values()) for sample in row if sample]
    positives.sort(key=lambda sample: not sample.is_corrected)
    return take_samples(positives, max_positive_count), take_samples(negatives, max_negative_count)


def plan_views(samples: Sequence[VerifiedSample], task: TaskConfig) -> list[View]:
    """Return the views in an order that decodes each image once. It depends only on the images and their labels."""
    rng, (positives, negatives) = np.random.default_rng(0), limit_samples(samples, task)
    views = []
    for group, max_crop_fraction in (
        (positives, _MAX_POSITIVE_CROP_FRACTION),
        (negatives, _MAX_NEGATIVE_CROP_FRACTION),
    ):
        originals = [View(sample, box) for sample in group for box in create_grid(sample, task).boxes]
        views += originals
        for copy_index in range(1, round(_MIN_VIEW_COUNT / len(originals)) if originals else 0):
            views += [_augment_view(view, copy_index, max_crop_fraction, rng) for view in originals]
    originals = [
        view for view in views if not view.copy_index and view.sample.is_corrected and view.sample in positives
    ]
    for _ in range(min(_MAX_CORRECTION_COPY_COUNT, _CORRECTION_VIEW_COUNT // len(originals)) if originals else 0):
        copies = (_augment_view(view, 1, _MAX_CORRECTION_CROP_FRACTION, rng) for view in originals)
        views += [view._replace(is_correction_copy=True) for view in copies]
    views += plan_synthetic_views(negatives, task, _SYNTHETIC_VIEW_COUNT, 0)
    return sorted(views, key=lambda view: view.sample.sha256)


def plan_synthetic_views(negatives: Sequence[VerifiedSample], task: TaskConfig, count: int, seed: int) -> list[View]:
    rng, views = np.random.default_rng((1, seed)), []
    for index in range(count):
        boxes = create_grid(sample := negatives[index % len(negatives)], task).boxes
        view = _augment_view(View(sample, boxes[rng.integers(len(boxes))]), 1, _MAX_NEGATIVE_CROP_FRACTION, rng)
        views.append(view._replace(defect_seed=(seed, index)))
    return views


class ViewRenderer:
    """Thread-safe. Synthetic defects take their textures from `donors`."""

    def __init__(self, donors: Sequence[View]) -> None:
        self._decode_sample = lru_cache(_DECODED_IMAGE_CACHE_SIZE)(_decode_sample)
        self._donors = [self._crop_view(view) for view in donors]

    def render_view(self, view: View) -> tuple[Pixels, FloatArray]:
        """Return the pixels, and the mask of the synthetic defects."""
        pixels = self._crop_view(view)
        if view.defect_seed is None:
            return pixels, np.zeros(pixels.shape[:2], np.float32)
        rng = np.random.default_rng(view.defect_seed)
        return add_defects(pixels, self._donors[rng.integers(len(self._donors))], rng)

    def _crop_view(self, view: View) -> Pixels:
        pixels = crop_to_square(self._decode_sample(view.sample), view.box, ANOMALY_INPUT_SIZE)
        return np.asarray(
            cv2.convertScaleAbs(pixels[:, ::-1] if view.is_flipped else pixels, alpha=view.gain), np.uint8
        )


def _decode_sample(sample: VerifiedSample) -> Image.Image:
    return decode_image(sample.image_source).image


def _augment_view(view: View, copy_index: int, max_crop_fraction: float, rng: Generator) -> View:
    x0, y0, x1, y1 = view.box
    margins = rng.uniform(0, max_crop_fraction, 4) * (x1 - x0, y1 - y0, x0 - x1, y0 - y1)
    gain = float(np.exp(rng.normal(0, _LOG_GAIN_STD)))
    return View(view.sample, (view.box + margins).tolist(), copy_index, bool(rng.integers(2)), gain)
