"""The method `anomaly`: small convolutional heads on a frozen encoder, which outline and classify defects.

They learn from negatives, synthetic defects, the teacher's pseudo masks and any corrections. Each head is trained
without one fold, so that every negative can calibrate the false-positive rate. The exported model is their mean.
"""

from collections.abc import Sequence

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from wsoldeploy.evaluation.threshold import PSEUDO_MASK_THRESHOLD
from wsoldeploy.inference.manifest import AnomalyEntry
from wsoldeploy.nn import anomaly
from wsoldeploy.pseudo_labels.anomaly.corrected_views import CorrectedViews, compute_correction_loss
from wsoldeploy.pseudo_labels.anomaly.features import NEGATIVE_COUNT, POSITIVE_COUNT, SYNTHETIC_COUNT, ViewFeatures
from wsoldeploy.pseudo_labels.anomaly.teacher import UNCERTAIN_VALUE
from wsoldeploy.pseudo_labels.registry import ANOMALY_SOURCE
from wsoldeploy.training.datasets.base import CachedDataset, TrainingContext
from wsoldeploy.training.methods.base import Method, MethodOptions, ScheduleConfig
from wsoldeploy.training.methods.network import MapBatch, attenuate_by_class

_CENTERING = 0.5
_STEPS_PER_EPOCH = 600  # with shorter epochs, noise in the agreement selects one whose learning rate is still high
_KNOWN_COUNT = SYNTHETIC_COUNT + NEGATIVE_COUNT
_PSEUDO_MASK_WEIGHT, _PRESENCE_WEIGHT, _CLASS_WEIGHT = 0.25, 0.125, 0.1
_CLASS_DROPOUT, _LABEL_SMOOTHING = 0.3, 0.05
_PRESENCE_ELEMENT_COUNT = 4  # one patch, so that the smallest defect reaches the full image score
_TEMPERATURE = 2  # keeps weak responses distinct in a map of 8 bits


class AnomalyOptions(MethodOptions):
    derived_keys = ("backbone", "anomaly", "heads")

    backbone: str | None = None
    anomaly: AnomalyEntry | None = None
    heads: PositiveInt = 1


class _BatchDataset(CachedDataset):
    """Each item is a random batch with a fixed mix of views. A batch of items is their concatenation."""

    def __init__(self, features: ViewFeatures, context: TrainingContext, classes: Sequence[str], map_size: int) -> None:
        self.cache, self._features, views = features.cache, features, features.views
        labels = {label.sample: label for label in context.generate_pseudo_masks()}
        masks = (
            (index, views[index].crop_mask(labels[views[index].sample].load_mask(), map_size))
            for index in features.positive_indices
        )
        self._masks = {index: torch.tensor(mask) for index, mask in masks if mask.max() >= PSEUDO_MASK_THRESHOLD}
        self._corrected_views = CorrectedViews(views, context.corrections, map_size)
        self._class_indices = torch.tensor([classes.index(view.sample.label or "") for view in views])
        self._folds = torch.tensor([-1 if view.sample.fold is None else view.sample.fold for view in views])

    def __len__(self) -> int:
        return _STEPS_PER_EPOCH

    def __getitem__(self, items: Sequence[int]) -> Sequence[Tensor]:
        """Return the features, masks, class indices, folds and corrected targets. Their first axis is the item."""
        sampler, candidates = self._features, list(self._masks)
        index_lists = [sampler.sample_known_indices() + sampler.sample_positive_indices(candidates) for _ in items]
        corrected_lists, targets = zip(*(self._corrected_views.sample_views() for _ in items), strict=True)
        indices = np.array([first + last for first, last in zip(index_lists, corrected_lists, strict=True)])
        features, masks = sampler.load_batch(flat_indices := indices.ravel().tolist())
        masks = torch.stack([self._masks.get(index, mask) for index, mask in zip(flat_indices, masks, strict=True)])
        tensors = features, masks, self._class_indices[flat_indices], self._folds[flat_indices]
        return [*(tensor.unflatten(0, indices.shape) for tensor in tensors), torch.stack(targets)]


class _Head(nn.Module):
    def __init__(self, encoder: anomaly.AnomalyEncoder, class_count: int, head_count: int) -> None:
        super().__init__()
        self.projection = encoder.projection  # so that the checkpoint stores it
        self.map_heads = anomaly.AnomalyHeads(encoder.channel_count, [_CENTERING] * head_count)
        self.class_weights = nn.Parameter(torch.zeros(head_count, encoder.channel_count + 2, class_count))


class AnomalyMethod(Method[AnomalyOptions]):
    method_name = "anomaly"
    options_class = AnomalyOptions
    default_schedule = ScheduleConfig(epochs=2, batch_size=1, learning_rate=0.005)
    default_source = ANOMALY_SOURCE
    requires_pseudo_masks = True
    backbone: anomaly.AnomalyEncoder
    head: _Head

    def __init__(self, classes: Sequence[str], options: AnomalyOptions) -> None:
        super().__init__(classes, options)
        assert options.anomaly
        encoder = anomaly.AnomalyEncoder(options.backbone)
        self.attach_backbone(encoder, encoder.vit.name, encoder.vit.input_size)
        self.head = _Head(encoder, len(classes), options.heads)
        self.set_anomaly_task(options.anomaly.to_task())

    def build_dataset(self, context: TrainingContext) -> _BatchDataset:
        assert context.source_directory
        features = ViewFeatures(context.samples, self.task, self.backbone, context.source_directory, context.device)
        return _BatchDataset(features, context, self.classes, self.backbone.map_size)

    def compute_loss(self, *batch: Tensor) -> Tensor:
        return torch.stack([self._compute_item_loss(*item) for item in zip(*batch, strict=True)]).mean()

    def predict(self, features: Tensor, class_index: Tensor) -> MapBatch:
        return self.predict_out_of_fold(features, class_index, None)

    def predict_out_of_fold(self, features: Tensor, class_index: Tensor, fold: int | None) -> MapBatch:
        """Unless a class is requested, the first map has the defects of all classes."""
        head_logits = self.head.map_heads(features)
        logits, class_logits = (
            tensor.mean(dim=1) if fold is None else tensor[:, fold]
            for tensor in (head_logits, self._classify_defects(features, head_logits))
        )
        probabilities, scores = self.compute_anomaly_scores(
            class_logits.softmax(dim=1), anomaly.compute_peak_logits(logits, _PRESENCE_ELEMENT_COUNT) / _TEMPERATURE
        )
        class_indices = self.select_map_classes(probabilities, class_index)
        maps = attenuate_by_class((logits[:, None] / _TEMPERATURE).sigmoid(), probabilities, class_indices)
        return MapBatch(scores, class_indices, self.upsample_maps(maps).clamp(0, 1))

    def _compute_item_loss(
        self, features: Tensor, masks: Tensor, class_indices: Tensor, folds: Tensor, corrected_targets: Tensor
    ) -> Tensor:
        logits = self.head.map_heads(features)
        weights = (folds[:, None] != torch.arange(self.options.heads, device=folds.device)).float()
        known_losses = anomaly.compute_mask_losses(logits[:_KNOWN_COUNT], masks[:_KNOWN_COUNT])
        loss = (known_losses * weights[:_KNOWN_COUNT]).mean()
        if corrected_count := len(corrected_targets):
            loss = loss + compute_correction_loss(
                logits[-corrected_count:], corrected_targets, weights[-corrected_count:]
            )
        if len(logits) - corrected_count == _KNOWN_COUNT:
            return loss
        features, logits, masks, class_indices, weights = (
            tensor[_KNOWN_COUNT : _KNOWN_COUNT + POSITIVE_COUNT]
            for tensor in (features, logits, masks, class_indices, weights)
        )
        is_foreground = masks >= PSEUDO_MASK_THRESHOLD
        is_known = is_foreground | (masks < UNCERTAIN_VALUE / 2)
        class_losses = functional.cross_entropy(
            self._classify_defects(features, logits.detach()).transpose(1, 2),
            class_indices[:, None].expand(-1, self.options.heads),
            reduction="none",
            label_smoothing=_LABEL_SMOOTHING,
        )
        losses = _PSEUDO_MASK_WEIGHT * anomaly.compute_mask_losses(logits, is_foreground.float(), is_known.float())
        losses = losses + _PRESENCE_WEIGHT * anomaly.compute_presence_losses(logits) + _CLASS_WEIGHT * class_losses
        return loss + (losses * weights).mean()

    def _classify_defects(self, features: Tensor, logits: Tensor) -> Tensor:
        """Classify the features under each head's map, and that map's area. The axes are image, head and class."""
        weights = functional.avg_pool2d(logits.sigmoid(), anomaly.UPSAMPLE_FACTOR).flatten(2).square() + 1e-8
        areas = weights.sum(dim=2, keepdim=True)
        pooled = (weights / areas) @ features.flatten(2).transpose(1, 2)
        pooled = functional.dropout(pooled, _CLASS_DROPOUT, self.head.training)
        inputs = torch.cat([pooled, (areas + 1).log(), torch.ones_like(areas)], dim=2)
        return (inputs[..., None] * self.head.class_weights).sum(dim=2)
