"""Cached backbone tokens of synthesized scenes."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wsoldeploy.nn.features import FeatureExtractor, create_feature_extractor
from wsoldeploy.nn.vit import FrozenViT
from wsoldeploy.pseudo_labels.cache import PseudoLabel
from wsoldeploy.training.datasets.base import CachedDataset, TrainingContext
from wsoldeploy.training.datasets.synthesis import (
    PHOTO_SIZE,
    MaskedPhoto,
    SceneGenerator,
    SceneProbabilities,
)
from wsoldeploy.utils.array_cache import ArrayCache, ArrayRecord
from wsoldeploy.utils.errors import InputError
from wsoldeploy.utils.sampling import subsample_evenly
from wsoldeploy.vision.images import load_model_input
from wsoldeploy.vision.types import FloatArray

MASK_UPSAMPLE_FACTOR = 4  # mask elements per patch side

_MAX_OBJECT_COUNT, _MAX_OBJECTS_PER_PHOTO = 6, 3
_CALIBRATION_IMAGE_COUNT = 16


def find_training_objects(context: TrainingContext) -> list[PseudoLabel]:
    """Return the pseudo labels of the training images in which an object was found, in the order of their IDs."""
    if not (labels := [label for label in context.generate_pseudo_masks() if label.box]):
        raise InputError("The pseudo-label source found no object in any training image.")
    return sorted(labels, key=lambda label: label.sample.id)  # the photos of a class are then adjacent


class SceneFeatureDataset(CachedDataset):
    """Each batch has the tokens, each object's soft mask, and each object's class index. Objects are zero-padded."""

    def __init__(
        self,
        context: TrainingContext,
        backbone: FrozenViT,
        labels: Sequence[PseudoLabel],
        class_indices: Sequence[int],
        probabilities: SceneProbabilities,
        scene_count: int,
    ) -> None:
        mask_size = MASK_UPSAMPLE_FACTOR * backbone.grid_size

        @cache
        def create_pipeline() -> tuple[SceneGenerator, FeatureExtractor]:
            """Deferred, since later trials find all scenes in the cache."""
            photos = _CachedPhotos(labels, class_indices, context.work_directory / "masked-photos")
            images = [sample.image_source for sample in subsample_evenly(context.samples, _CALIBRATION_IMAGE_COUNT)]
            generator = SceneGenerator(photos, backbone.input_size, probabilities)
            return generator, create_feature_extractor(backbone, images, context.device)

        def compute_record(index: int) -> ArrayRecord:
            generator, extract_features = create_pipeline()
            scene = generator.generate_scene((context.seed, index))
            largest = np.argsort([-mask.sum() for mask in scene.masks], kind="stable")[:_MAX_OBJECT_COUNT].tolist()
            masks = _stack_masks([scene.masks[object_index] for object_index in largest], _MAX_OBJECT_COUNT, mask_size)
            padded_indices = np.zeros(_MAX_OBJECT_COUNT, np.int64)
            padded_indices[: len(largest)] = [scene.class_indices[object_index] for object_index in largest]
            tokens = extract_features(scene.pixels).astype(np.float16)
            return {"tokens": tokens, "masks": masks, "class_indices": padded_indices}

        self.cache = ArrayCache(context.work_directory / "scenes", scene_count, compute_record, "Encoding scenes")

    def __getitem__(self, indices: Sequence[int]) -> Sequence[Tensor]:
        tokens, masks, class_indices = map(torch.from_numpy, self.cache.load_batch(indices))
        return tokens.float(), masks / 255, class_indices


class _CachedPhotos:
    def __init__(self, labels: Sequence[PseudoLabel], class_indices: Sequence[int], directory: Path) -> None:
        def compute_record(index: int) -> ArrayRecord:
            masks = _stack_masks(list(labels[index].load_masks()), _MAX_OBJECTS_PER_PHOTO, PHOTO_SIZE)
            return {"pixels": load_model_input(labels[index].sample.image_source, PHOTO_SIZE), "masks": masks}

        self._labels, self._class_indices = labels, class_indices
        self._cache = ArrayCache(directory, len(labels), compute_record, "Resizing images")

    def __len__(self) -> int:
        return len(self._cache)

    def __getitem__(self, index: int) -> MaskedPhoto:
        record = self._cache[index]
        mask, *other_masks = np.divide(record["masks"], 255, dtype=np.float32)
        confidence, other_masks = self._labels[index].confidence, list(filter(np.any, other_masks))
        return MaskedPhoto(record["pixels"], mask, confidence, self._class_indices[index], other_masks)


def _stack_masks(masks: Sequence[FloatArray], count: int, size: int) -> NDArray[np.uint8]:
    """Return `count` square 8-bit masks, padded with empty ones."""
    stack = np.zeros((count, size, size), np.uint8)
    for index, mask in enumerate(masks[:count]):
        interpolation = cv2.INTER_AREA if size < len(mask) else cv2.INTER_LINEAR
        stack[index] = (255 * cv2.resize(mask, (size, size), interpolation=interpolation)).round()
    return stack
