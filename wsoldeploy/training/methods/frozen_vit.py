"""The default method: a mask head and a linear patch classifier on a frozen DINOv2.

Each patch's class logits are averaged over its instance, so an object has one class throughout, and an adjacent object
may have another. A class's map is the foreground, attenuated on the instances for which that class scores low.
"""

import math
from collections.abc import Sequence
from itertools import batched

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from wsoldeploy.inference.manifest import AnomalyEntry
from wsoldeploy.nn.affinity import compute_spatial_logits
from wsoldeploy.nn.linear_probe import create_ridge_solver
from wsoldeploy.nn.token_merging import CLASSIFICATION_SCHEDULE
from wsoldeploy.nn.vit import DINOV2_MODEL, FrozenViT
from wsoldeploy.training.datasets.base import TrainingContext
from wsoldeploy.training.datasets.scenes import SceneFeatureDataset, find_training_objects
from wsoldeploy.training.datasets.synthesis import SceneProbabilities
from wsoldeploy.training.methods.base import Method, MethodOptions, ScheduleConfig
from wsoldeploy.training.methods.mask_head import EPSILON, MaskHead, MaskHeadOutput, drop_channels, render_instances
from wsoldeploy.training.methods.network import MapBatch, gather_class_maps
from wsoldeploy.training.methods.pretrained_head import PRETRAINED_OUT_BLOCKS, load_pretrained_head
from wsoldeploy.utils.constants import DEFAULT_MODEL
from wsoldeploy.utils.sampling import subsample_evenly

_INPUT_SIZE = 224
# No scene is converted to grayscale, since color may distinguish the classes.
_SCENE_PROBABILITIES = SceneProbabilities(
    crop=0.44, copy_paste=0.12, group=0.16, zoom_out=0.06, mosaic=0.18, empty=0.04, grayscale=0
)
_BASE_SCENE_COUNT, _SCENES_PER_IMAGE, _MIN_SCENE_COUNT = 250, 2, 600
_PROBE_SCENE_COUNT, _PROBE_BATCH_SIZE, _RIDGE_PENALTY = 4000, 32, 1.0
# Logits propagate in short steps, so that they cross an object but not the gap to a similar one.
_PROPAGATION_STEPS, _PROPAGATION_SIGMA = 4, 2.0  # sigma is in patches
_LABEL_SMOOTHING = 0.1
_MAX_DEFICIT_FRACTION = 0.55  # of the target margin; a class's map is 0 where its logit is this far below the best
_SCORE_SHARPENING = 2  # compensates for the label smoothing


class FrozenVitOptions(MethodOptions):
    derived_keys = ("anomaly", "separates_instances")

    anomaly: AnomalyEntry | None = Field(default=None, exclude_if=lambda value: value is None)
    # False in a checkpoint of release 0.1.0, whose head has not learned the quality of its masks.
    separates_instances: bool = Field(default=False, exclude_if=lambda value: not value)


class _Head(nn.Module):
    def __init__(self, channel_count: int, grid_size: int, class_count: int) -> None:
        super().__init__()
        self.mask_head = MaskHead(channel_count, grid_size)
        self.classifier = nn.Linear(channel_count, class_count)
        nn.init.zeros_(self.classifier.weight)


class FrozenVitMethod(Method[FrozenVitOptions]):
    method_name = "frozen-vit"
    merge_schedule = CLASSIFICATION_SCHEDULE
    options_class = FrozenVitOptions
    default_schedule = ScheduleConfig(epochs=5, batch_size=16, learning_rate=0.002)
    requires_pseudo_masks = True
    backbone: FrozenViT
    head: _Head
    spatial_affinity: Tensor

    def __init__(self, classes: Sequence[str], options: FrozenVitOptions) -> None:
        super().__init__(classes, options)
        self.attach_backbone(FrozenViT(DINOV2_MODEL, _INPUT_SIZE, PRETRAINED_OUT_BLOCKS), DINOV2_MODEL, _INPUT_SIZE)
        self.head = _Head(self.backbone.channel_count, self.backbone.grid_size, len(classes))
        spatial_logits = compute_spatial_logits(self.backbone.grid_size, _PROPAGATION_SIGMA)
        self.register_buffer("spatial_affinity", spatial_logits.exp())
        # The logit margin at which the smoothed cross-entropy is minimal.
        self._target_margin = math.log(1 + len(classes) * (1 - _LABEL_SMOOTHING) / _LABEL_SMOOTHING)
        if options.anomaly:  # the objects in the negatives train the background class like any other
            self.set_anomaly_task(options.anomaly.to_task())

    def build_dataset(self, context: TrainingContext) -> SceneFeatureDataset:
        labels = find_training_objects(context)
        class_indices = [self.classes.index(label.sample.label or "") for label in labels]
        scene_count = max(_MIN_SCENE_COUNT, _BASE_SCENE_COUNT + _SCENES_PER_IMAGE * len(labels))
        return SceneFeatureDataset(context, self.backbone, labels, class_indices, _SCENE_PROBABILITIES, scene_count)

    def initialize_weights(self, dataset: SceneFeatureDataset, context: TrainingContext) -> None:
        load_pretrained_head(self.head.mask_head, self.backbone, DEFAULT_MODEL)
        self._fit_classifier(dataset)

    def compute_loss(self, *batch: Tensor) -> Tensor:
        (tokens, instance_masks, class_indices), mask_head = batch, self.head.mask_head
        output = mask_head(tokens)
        coverage, instance_indices = mask_head.pool_to_patches(instance_masks).max(dim=1)
        logits = self._compute_patch_logits(
            drop_channels(tokens), MaskHeadOutput(*(tensor.detach() for tensor in output))
        )
        class_losses = functional.cross_entropy(
            logits, class_indices.gather(1, instance_indices), reduction="none", label_smoothing=_LABEL_SMOOTHING
        )
        mask_loss = mask_head.compute_loss(output, instance_masks, include_quality=self.options.separates_instances)
        return mask_loss + (class_losses * coverage).sum() / coverage.sum().clamp(min=1)

    def predict(self, features: Tensor, class_index: Tensor) -> MapBatch:
        output = self.head.mask_head(features)
        foreground = output.foreground_logits.sigmoid()[:, None]
        patch_weights = self.head.mask_head.pool_to_patches(foreground) + EPSILON
        logits = self._compute_patch_logits(features, output)
        probabilities = ((_SCORE_SHARPENING * logits).softmax(dim=1) * patch_weights).sum(dim=2) / patch_weights.sum(
            dim=2
        )
        ranking_scores = scores = probabilities * foreground.amax(dim=(2, 3))
        if self.task.is_anomaly:
            presence = (scores.sum(dim=1) - scores[:, self.spec.background_index]).clamp(EPSILON, 1 - EPSILON)
            ranking_scores, scores = self.compute_anomaly_scores(scores, (presence / (1 - presence)).log())
        class_indices = self.select_map_classes(ranking_scores, class_index)

        grid_shape = (self.backbone.grid_size, self.backbone.grid_size)
        logit_deficit = (logits.amax(dim=1, keepdim=True) - logits).unflatten(2, grid_shape)
        logit_deficit = logit_deficit / (_MAX_DEFICIT_FRACTION * self._target_margin)
        gain = (1 - gather_class_maps(logit_deficit, class_indices).square()).clamp(min=0)
        # Background patches have no class, so the upsampling is weighted by the foreground.
        weights = patch_weights.unflatten(2, grid_shape)
        weighted_gain, weights = (
            functional.interpolate(maps, foreground.shape[2:], mode="bilinear") for maps in (gain * weights, weights)
        )
        if self.options.separates_instances:
            foreground = render_instances(self.head.mask_head, output)
        return MapBatch(scores, class_indices, self.upsample_maps(foreground * weighted_gain / weights).clamp(0, 1))

    @torch.no_grad()
    def _fit_classifier(self, dataset: SceneFeatureDataset) -> None:
        """Start as a ridge regression on each object's mean token, since the first epoch may be selected."""
        means, class_indices = [], []
        for indices in batched(
            subsample_evenly(range(len(dataset)), _PROBE_SCENE_COUNT), _PROBE_BATCH_SIZE, strict=False
        ):
            tokens, instance_masks, object_classes = dataset[indices]
            weights = self.head.mask_head.pool_to_patches(instance_masks)
            is_object = weights.sum(dim=2) >= 1
            means.append((functional.normalize(weights, p=1, dim=2) @ tokens[:, 1:])[is_object])
            class_indices.append(object_classes[is_object])
        features, targets = torch.cat(means), functional.one_hot(torch.cat(class_indices), len(self.classes))
        if len(features) < 2:
            return
        probe = create_ridge_solver(features)(self._target_margin * targets.float(), _RIDGE_PENALTY)
        self.head.classifier.weight.copy_(probe.weights.T)
        self.head.classifier.bias.copy_(probe.bias)

    def _compute_patch_logits(self, tokens: Tensor, output: MaskHeadOutput) -> Tensor:
        """The axes of the result are image, class and patch."""
        weights = (self.head.mask_head.compute_patch_masks(output).square() + EPSILON) * self.spatial_affinity
        weights = weights / weights.sum(dim=2, keepdim=True)
        logits: Tensor = self.head.classifier(tokens[:, 1:])
        for _ in range(_PROPAGATION_STEPS):
            logits = weights @ logits
        return logits.transpose(1, 2)
