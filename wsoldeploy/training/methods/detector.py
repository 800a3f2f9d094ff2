"""A detector that is trained on discovered boxes, as in LOST's second stage. Its classes, if any, are clusters.

Instead of the paper's Faster R-CNN, each patch of a frozen DINOv2 regresses the box of its object.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import masks_to_boxes

from wsoldeploy.nn.devices import enable_autocast
from wsoldeploy.nn.token_merging import OUTLINE_SCHEDULE
from wsoldeploy.nn.vit import DINOV2_MODEL, FrozenViT
from wsoldeploy.training.datasets.base import TrainingContext
from wsoldeploy.training.datasets.scenes import SceneFeatureDataset, find_training_objects
from wsoldeploy.training.datasets.synthesis import SceneProbabilities
from wsoldeploy.training.methods.base import Method, MethodOptions, ScheduleConfig
from wsoldeploy.training.methods.clustering import cluster_objects
from wsoldeploy.training.methods.mask_head import EPSILON, HIDDEN_SIZE, PatchHead, drop_channels
from wsoldeploy.training.methods.network import TOP1_CLASS_INDEX, DetectionBatch
from wsoldeploy.training.methods.pretrained_head import PRETRAINED_OUT_BLOCKS, load_pretrained_head
from wsoldeploy.utils.constants import DEFAULT_MODEL

_INPUT_SIZE = 224
_SCENE_PROBABILITIES = SceneProbabilities(
    crop=0.45, copy_paste=0.25, group=0, zoom_out=0.1, mosaic=0.16, empty=0.04, grayscale=0.05
)
_BASE_SCENE_COUNT, _SCENES_PER_IMAGE = 1400, 4
_MAX_DETECTION_COUNT = 10
_AREA_EXPONENT = 0.25  # of an object's area in its ranking score
_NMS_IOU = 0.4  # as in the paper
_NMS_CONTAINMENT = 0.8  # a box with this fraction of its area inside a better box is a part of that object
_VOTE_EXPONENT = 4


class _HeadOutput(NamedTuple):
    """The first axes of each tensor are image and patch."""

    objectness_logits: Tensor
    iou_logits: Tensor
    boxes: Tensor  # normalized
    class_logits: Tensor


class _Head(PatchHead):
    patch_centers: Tensor

    def __init__(self, channel_count: int, grid_size: int, class_count: int) -> None:
        super().__init__(channel_count, grid_size)
        self.regressor = nn.Linear(HIDDEN_SIZE, 6)
        self.classifier = nn.Linear(channel_count, class_count)
        nn.init.zeros_(self.classifier.weight)
        coordinates = (torch.arange(grid_size) + 0.5) / grid_size
        self.register_buffer("patch_centers", torch.cartesian_prod(coordinates, coordinates).flip(1), persistent=False)

    def forward(self, tokens: Tensor) -> _HeadOutput:
        outputs, centers = self.regressor(self.encode_patches(tokens)).float(), self.patch_centers
        # Each box edge is a fraction of the distance from the patch center to the image border.
        top_left, bottom_right = outputs[..., 2:4].sigmoid(), outputs[..., 4:].sigmoid()
        boxes = torch.cat([centers * (1 - top_left), centers + (1 - centers) * bottom_right], dim=2)
        return _HeadOutput(outputs[..., 0], outputs[..., 1], boxes, self.classifier(tokens[:, 1:]).float())


class DetectorMethod(Method[MethodOptions]):
    method_name = "detector"
    merge_schedule = OUTLINE_SCHEDULE
    kind = "detector"
    default_schedule = ScheduleConfig(epochs=6, batch_size=16, learning_rate=0.002)
    default_source = "tokencut"  # on mixed unlabeled photos, training on `auto` gives a worse detector
    requires_labels = False
    requires_pseudo_masks = True
    backbone: FrozenViT
    head: _Head

    def __init__(self, classes: Sequence[str], options: MethodOptions) -> None:
        super().__init__(classes, options)
        self.attach_backbone(FrozenViT(DINOV2_MODEL, _INPUT_SIZE, PRETRAINED_OUT_BLOCKS), DINOV2_MODEL, _INPUT_SIZE)
        self.head = _Head(self.backbone.channel_count, self.backbone.grid_size, max(1, len(classes)))

    def build_dataset(self, context: TrainingContext) -> SceneFeatureDataset:
        labels = find_training_objects(context)
        class_indices = cluster_objects(labels, len(self.classes), context) if self.classes else [0] * len(labels)
        scene_count = _BASE_SCENE_COUNT + _SCENES_PER_IMAGE * len(labels)
        return SceneFeatureDataset(context, self.backbone, labels, class_indices, _SCENE_PROBABILITIES, scene_count)

    def initialize_weights(self, dataset: SceneFeatureDataset, context: TrainingContext) -> None:
        load_pretrained_head(self.head, self.backbone, DEFAULT_MODEL)

    def compute_loss(self, *batch: Tensor) -> Tensor:
        tokens, instance_masks, class_indices = batch
        with enable_autocast(tokens.device.type):
            objectness_logits, iou_logits, boxes, class_logits = self.head(drop_channels(tokens))
        patch_masks = self.head.pool_to_patches(instance_masks)
        coverage, instance_indices = patch_masks.max(dim=1)
        target_boxes = _compute_normalized_boxes(instance_masks > 0.5).gather(
            1, instance_indices[..., None].expand(-1, -1, 4)
        )
        target_classes = class_indices.gather(1, instance_indices)
        ious, _ = _compute_overlaps(boxes, target_boxes)
        losses = 1 - ious + (boxes - target_boxes).abs().sum(dim=2)
        losses = losses + functional.binary_cross_entropy_with_logits(iou_logits, ious.detach(), reduction="none")
        losses = losses + functional.cross_entropy(class_logits.transpose(1, 2), target_classes, reduction="none")
        # Small objects have nearly the same total weight as large ones.
        weights = (coverage > 0.5) / (patch_masks.sum(dim=2).gather(1, instance_indices) + 1).sqrt()
        box_loss: Tensor = (losses * weights).sum() / weights.sum().clamp(min=EPSILON)
        return box_loss + functional.binary_cross_entropy_with_logits(objectness_logits, coverage)

    def predict(self, features: Tensor, class_index: Tensor) -> DetectionBatch:
        output = self.head(features)
        objectness = output.objectness_logits.sigmoid()
        confidence = objectness * output.iou_logits.sigmoid()
        ious, containment = _compute_overlaps(output.boxes[:, :, None], output.boxes[:, None])
        # Box voting: each patch's box and class are averaged with those of the patches that agree with it.
        vote_weights = ious**_VOTE_EXPONENT * confidence[:, None] + EPSILON**2
        support = vote_weights.sum(dim=2, keepdim=True)
        boxes, probabilities = (
            vote_weights @ values / support for values in (output.boxes, output.class_logits.softmax(dim=2))
        )
        class_indices = probabilities.argmax(dim=2)
        box_scores = confidence * support[..., 0] ** _AREA_EXPONENT
        box_scores = (
            objectness.amax(dim=1, keepdim=True) * box_scores / (box_scores.amax(dim=1, keepdim=True) + EPSILON)
        )
        scores = (box_scores[..., None] * probabilities).amax(dim=1)
        box_scores = box_scores * ((class_index == TOP1_CLASS_INDEX) | (class_indices == class_index))

        # Non-maximum suppression, unrolled so that it exports with static shapes.
        candidates = torch.cat([boxes, class_indices[..., None].float()], dim=2)
        is_distinct = ((ious < _NMS_IOU) & (containment < _NMS_CONTAINMENT)).float()
        detections = []
        for _ in range(_MAX_DETECTION_COUNT):
            score, patch_index = box_scores[..., None].max(dim=1, keepdim=True)
            candidate = candidates.gather(1, patch_index.expand(-1, -1, candidates.shape[2]))
            detections.append(torch.cat([candidate[..., :4], score, candidate[..., 4:]], dim=2))
            box_scores = box_scores * is_distinct.gather(1, patch_index.expand(-1, -1, is_distinct.shape[2]))[:, 0]
        return DetectionBatch(scores, torch.cat(detections, dim=1))


def _compute_normalized_boxes(masks: Tensor) -> Tensor:
    """Return the box of each square mask. That of an empty mask is the whole image."""
    masks = masks | ~masks.any(dim=(-2, -1), keepdim=True)
    boxes: Tensor = masks_to_boxes(masks.flatten(0, 1)).unflatten(0, masks.shape[:2])
    boxes[..., 2:] += 1  # torchvision's maxima are inclusive
    return boxes / masks.shape[-1]


def _compute_overlaps(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Return the element-wise IoU, and the fraction of each box of `second` that is inside its box of `first`."""
    width, height = (
        (first[..., axis + 2].minimum(second[..., axis + 2]) - first[..., axis].maximum(second[..., axis])).relu()
        for axis in (0, 1)
    )
    first_area, second_area = (
        (box[..., 2] - box[..., 0]) * (box[..., 3] - box[..., 1]) + EPSILON for box in (first, second)
    )
    intersection = width * height
    return intersection / (first_area + second_area - intersection), intersection / second_area
