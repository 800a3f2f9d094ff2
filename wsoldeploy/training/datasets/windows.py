"""Cached encoder tokens of random windows, with their pseudo masks."""

from collections.abc import Sequence
from functools import cache, lru_cache

import cv2
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from wsoldeploy.data.samples import sample_class_balanced_indices
from wsoldeploy.inference.spec import ModelSpec
from wsoldeploy.nn.encoders import WindowEncoder
from wsoldeploy.nn.features import FeatureExtractor, create_feature_extractor
from wsoldeploy.pseudo_labels.cache import PseudoLabel
from wsoldeploy.training.datasets.base import CachedDataset, TrainingContext
from wsoldeploy.utils.array_cache import ArrayCache, ArrayRecord
from wsoldeploy.utils.sampling import subsample_evenly
from wsoldeploy.vision.augmentation import composite_occluder, crop_random_window
from wsoldeploy.vision.images import decode_image
from wsoldeploy.vision.types import FloatArray, Pixels

_MIN_WINDOW_COUNT, _MAX_WINDOW_COUNT = 500, 12_000
_COLOR_JITTER_PROBABILITY, _BLANK_COMPOSITE_PROBABILITY, _BACKGROUND_COMPOSITE_PROBABILITY = 0.75, 0.1, 0.3
_CALIBRATION_WINDOW_COUNT = 16
_DECODED_IMAGE_CACHE_SIZE = 16


class WindowFeatureDataset(CachedDataset):
    """Each batch has the tokens, masks, class indices, and a loss weight per cross-validation head.

    A weight is 0 if the window contains pixels of that head's fold. The other weights balance the classes.
    """

    def __init__(
        self,
        context: TrainingContext,
        encoder: WindowEncoder,
        spec: ModelSpec,
        mask_size: int,
        head_count: int,
        windows_per_image: int,
    ) -> None:
        self._spec, self._seed = spec, context.seed
        labels = context.generate_pseudo_masks()
        window_count = min(_MAX_WINDOW_COUNT, max(_MIN_WINDOW_COUNT, windows_per_image * len(labels)))
        indices = sample_class_balanced_indices([label.sample for label in labels], window_count)
        self._window_labels = [labels[index] for index in indices]
        self._background_labels = [label for label in labels if label.sample.label == spec.task.background_class]
        self._load_image_and_mask = lru_cache(_DECODED_IMAGE_CACHE_SIZE)(_load_image_and_mask)

        samples = [label.sample for label in self._window_labels]
        class_indices = np.array([spec.classes.index(sample.label or "") for sample in samples])
        counts = [np.bincount(class_indices, [sample.fold != head for sample in samples]) for head in range(head_count)]
        class_weights = len(samples) / len(spec.classes) / np.maximum(counts, 1)

        @cache
        def get_feature_extractor() -> FeatureExtractor:
            """Deferred, since later trials find all windows in the cache."""
            calibration_indices = subsample_evenly(range(len(samples)), _CALIBRATION_WINDOW_COUNT)
            windows = (self._create_window(index)[0] for index in calibration_indices)
            return create_feature_extractor(encoder, windows, context.device)

        def compute_record(index: int) -> ArrayRecord:
            pixels, mask, folds = self._create_window(index)
            weights = [0 if head in folds else class_weights[head, class_indices[index]] for head in range(head_count)]
            return {
                "tokens": get_feature_extractor()(pixels).astype(np.float16),
                "mask": cv2.resize(mask, (mask_size, mask_size), interpolation=cv2.INTER_AREA).astype(np.float16),
                "class_index": np.array(class_indices[index]),
                "weights": np.array(weights, np.float32),
            }

        self.cache = ArrayCache(context.work_directory / "scenes", len(samples), compute_record, "Encoding windows")

    def __getitem__(self, indices: Sequence[int]) -> Sequence[Tensor]:
        tokens, masks, class_indices, weights = map(torch.from_numpy, self.cache.load_batch(indices))
        return tokens.float(), masks.float(), class_indices, weights

    def _create_window(self, index: int) -> tuple[Pixels, FloatArray, list[int | None]]:
        """Return the pixels, the mask, and the folds of the source images.

        Training tiles rarely contain the boundaries that slides have, so some windows get a synthetic one.
        """
        rng, preset = np.random.default_rng((self._seed, index)), self._spec.task.preset
        source_labels = [self._window_labels[index]]
        pixels, mask = self._crop_window(source_labels[0], rng)
        if self._background_labels and rng.random() < _BACKGROUND_COMPOSITE_PROBABILITY:
            source_labels.append(self._background_labels[rng.integers(len(self._background_labels))])
            pixels, mask = composite_occluder(pixels, mask, self._crop_window(source_labels[1], rng)[0], rng)
        if rng.random() < _COLOR_JITTER_PROBABILITY:
            pixels = preset.jitter_color(pixels, rng)
        if preset.generate_blank and rng.random() < _BLANK_COMPOSITE_PROBABILITY:
            pixels, mask = composite_occluder(pixels, mask, preset.generate_blank(pixels.shape, rng), rng)
        return pixels, mask, [label.sample.fold for label in source_labels]

    def _crop_window(self, label: PseudoLabel, rng: np.random.Generator) -> tuple[Pixels, FloatArray]:
        assert self._spec.task.tiling
        image, mask = self._load_image_and_mask(label)
        return crop_random_window(image, mask, self._spec.task.tiling.window_size, self._spec.input_size, rng)


def _load_image_and_mask(label: PseudoLabel) -> tuple[Image.Image, FloatArray]:
    return decode_image(label.sample.image_source).image, label.load_mask()
