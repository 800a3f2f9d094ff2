"""Cached backbone tokens of whole images, with a pseudo mask for each of their labels."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from wsoldeploy.nn.vit import FrozenViT
from wsoldeploy.pseudo_labels.semantic.multi_label import cache_patch_tokens, create_sample_encoder
from wsoldeploy.training.datasets.base import CachedDataset, TrainingContext

_MIN_EPOCH_SIZE = 256  # a small dataset is repeated, so that an epoch has enough steps


class ClassMaskDataset(CachedDataset):
    """Each batch has the patch tokens, each patch's target for every class, and the images' labels."""

    def __init__(self, context: TrainingContext, backbone: FrozenViT, classes: Sequence[str]) -> None:
        self._labels, self._grid_size = context.generate_pseudo_masks(), backbone.grid_size
        self._class_indices = {name: index for index, name in enumerate(classes)}
        encode_sample = create_sample_encoder(lambda: backbone, context.samples, context.device)
        self.cache = cache_patch_tokens(
            context.samples, context.source_directory or context.work_directory, encode_sample
        )

    def __len__(self) -> int:
        return len(self.cache) * max(1, round(_MIN_EPOCH_SIZE / len(self.cache)))

    def __getitem__(self, indices: Sequence[int]) -> Sequence[Tensor]:
        indices = [index % len(self.cache) for index in indices]
        tokens = torch.from_numpy(self.cache.load_batch(indices)[0])[:, 1:].float()
        targets = torch.zeros(len(indices), len(self._class_indices), self._grid_size**2)
        labels = torch.zeros(targets.shape[:2])
        for row, label in enumerate(self._labels[index] for index in indices):
            if columns := [self._class_indices[name] for name in label.sample.labels or ()]:
                masks = functional.adaptive_avg_pool2d(torch.from_numpy(label.load_masks()), self._grid_size)
                targets[row, columns], labels[row, columns] = masks.flatten(1), 1
        return tokens, targets, labels
