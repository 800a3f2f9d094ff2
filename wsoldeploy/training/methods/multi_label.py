"""The multi-label method: an independent linear patch classifier per class, on a frozen DINOv2.

A class's score is that of its best patches. It decides if the class is present, at a threshold that validation selects
per class. The model's one `threshold` then sets the extent of the regions, relative to the peak of their map.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from wsoldeploy.inference.spec import TaskConfig
from wsoldeploy.nn.vit import FrozenViT
from wsoldeploy.pseudo_labels.registry import MULTI_LABEL_SOURCE
from wsoldeploy.pseudo_labels.semantic.multi_label import create_backbone
from wsoldeploy.training.datasets.base import TrainingContext
from wsoldeploy.training.datasets.class_masks import ClassMaskDataset
from wsoldeploy.training.methods.base import Method, MethodOptions, ScheduleConfig
from wsoldeploy.training.methods.mask_head import drop_channels
from wsoldeploy.training.methods.network import MapBatch
from wsoldeploy.utils.sampling import subsample_evenly

MAX_MAP_COUNT = 16  # classes per image, which bounds the outputs

_UPSAMPLE_FACTOR = 4  # map elements per patch side
_POOLED_PATCH_COUNT = 4
_INITIAL_BIAS = -5.0  # a patch rarely has a given class
_REFERENCE_AREA = 200  # patches; a smaller mask's patches get more weight
_LABEL_LOSS_WEIGHT = 1 / 30
_MIN_PEAK = 0.3  # below this, a map is not scaled up, so that of an absent class stays weak
_CENTERING_IMAGE_COUNT = 32


class MultiLabelOptions(MethodOptions):
    derived_keys = ("negative_class",)

    negative_class: str | None = None


class _Head(nn.Module):
    feature_mean: Tensor
    class_thresholds: Tensor

    def __init__(self, channel_count: int, class_count: int) -> None:
        super().__init__()
        self.register_buffer("feature_mean", torch.zeros(channel_count))
        self.register_buffer("class_thresholds", torch.full((class_count,), 0.5))
        self.classifier = nn.Linear(channel_count, class_count)
        nn.init.zeros_(self.classifier.weight)
        nn.init.constant_(self.classifier.bias, _INITIAL_BIAS)


class MultiLabelMethod(Method[MultiLabelOptions]):
    method_name = "multi-label"
    options_class = MultiLabelOptions
    default_schedule = ScheduleConfig(epochs=8, batch_size=8, learning_rate=0.0012)
    default_source = MULTI_LABEL_SOURCE
    requires_pseudo_masks = True
    backbone: FrozenViT
    head: _Head

    def __init__(self, classes: Sequence[str], options: MultiLabelOptions) -> None:
        super().__init__(classes, options)
        self.task = TaskConfig(is_multi_label=True, negative_class=options.negative_class)
        backbone = create_backbone()
        self.attach_backbone(backbone, backbone.name, backbone.input_size)
        self.head = _Head(backbone.channel_count, len(classes))

    def build_dataset(self, context: TrainingContext) -> ClassMaskDataset:
        return ClassMaskDataset(context, self.backbone, self.classes)

    def initialize_weights(self, dataset: ClassMaskDataset, context: TrainingContext) -> None:
        indices = subsample_evenly(range(len(dataset.cache)), _CENTERING_IMAGE_COUNT)
        self.head.feature_mean.copy_(
            torch.stack([dataset[[index]][0].mean(dim=(0, 1)) for index in indices]).mean(dim=0)
        )

    def compute_loss(self, *batch: Tensor) -> Tensor:
        tokens, targets, labels = batch
        logits = self.head.classifier(drop_channels(tokens - self.head.feature_mean)).transpose(1, 2)
        weights = 1 + targets * (_REFERENCE_AREA / (targets.sum(dim=2, keepdim=True) + 4)).sqrt()
        mask_losses = functional.binary_cross_entropy_with_logits(logits, targets, weights, reduction="none")
        label_losses = functional.binary_cross_entropy_with_logits(_pool_logits(logits), labels, reduction="none")
        return (mask_losses.mean(dim=2) + _LABEL_LOSS_WEIGHT * label_losses).sum(dim=1).mean()

    def predict(self, features: Tensor, class_index: Tensor) -> MapBatch:
        """The maps are those of the requested class, of the present classes, and then of the highest-scoring others."""
        logits = self.head.classifier(features[:, 1:] - self.head.feature_mean).transpose(1, 2)
        scores = _pool_logits(logits).sigmoid()
        priorities = (scores + (scores >= self.head.class_thresholds)) / 2
        class_indices = self.select_map_classes(priorities, class_index, MAX_MAP_COUNT)
        maps = logits.gather(1, class_indices[..., None].expand(-1, -1, logits.shape[2])).sigmoid()
        maps = (maps / maps.amax(dim=2, keepdim=True).clamp(min=_MIN_PEAK)).unflatten(2, (self.backbone.grid_size, -1))
        return MapBatch(
            scores, class_indices, functional.interpolate(maps, scale_factor=_UPSAMPLE_FACTOR, mode="bilinear")
        )


def _pool_logits(logits: Tensor) -> Tensor:
    return logits.topk(_POOLED_PATCH_COUNT, dim=2).values.mean(dim=2)
