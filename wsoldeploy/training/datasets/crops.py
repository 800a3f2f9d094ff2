"""The augmentation of the published methods: resize to 256 pixels, crop to 224 at random, and flip at random."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from wsoldeploy.training.datasets.base import CachedDataset, TrainingContext
from wsoldeploy.utils.array_cache import ArrayCache, ArrayRecord
from wsoldeploy.vision.images import load_model_input

RESIZE_SIZE, CROP_SIZE = 256, 224


class CropDataset(CachedDataset):
    def __init__(self, context: TrainingContext, classes: list[str]) -> None:
        def compute_record(index: int) -> ArrayRecord:
            sample = context.samples[index]
            class_index = np.array(classes.index(sample.label or ""))
            return {"pixels": load_model_input(sample.image_source, RESIZE_SIZE), "class_index": class_index}

        self.cache = ArrayCache(
            context.work_directory / "crops", len(context.samples), compute_record, "Resizing images"
        )

    def __getitem__(self, indices: Sequence[int]) -> Sequence[Tensor]:
        images, class_indices = map(torch.from_numpy, self.cache.load_batch(indices))
        return crop_and_flip(images), class_indices


def crop_and_flip(images: Tensor) -> Tensor:
    """Transform each image independently. Channels are last, so a mask in an extra channel stays aligned."""
    origins = torch.randint(RESIZE_SIZE - CROP_SIZE + 1, (len(images), 2)).tolist()
    crops = (image[y : y + CROP_SIZE, x : x + CROP_SIZE] for image, (y, x) in zip(images, origins, strict=True))
    return torch.stack([crop.flip(1) if torch.rand(()) < 0.5 else crop for crop in crops])
