"""The method of the class-agnostic built-in models: one map of up to five instances, separated by gaps."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from wsoldeploy.nn.token_merging import OUTLINE_SCHEDULE
from wsoldeploy.nn.vit import DINOV2_MODEL, FrozenViT
from wsoldeploy.training.datasets.base import TrainingContext
from wsoldeploy.training.datasets.scenes import MASK_UPSAMPLE_FACTOR, SceneFeatureDataset, find_training_objects
from wsoldeploy.training.datasets.synthesis import SceneProbabilities
from wsoldeploy.training.methods.base import Method, MethodOptions, ScheduleConfig
from wsoldeploy.training.methods.mask_head import MaskHead, render_instances
from wsoldeploy.training.methods.network import MapBatch
from wsoldeploy.training.methods.pretrained_head import load_pretrained_head

_SCENE_PROBABILITIES = SceneProbabilities(
    crop=0.4, copy_paste=0.2, group=0.2, zoom_out=0.08, mosaic=0.08, empty=0.04, grayscale=0.07
)
_FIRST_ROUND_GAIN = 2  # thin parts have low scores


class ObjectsOptions(MethodOptions):
    backbone: str = DINOV2_MODEL
    input_size: int = 182
    out_blocks: tuple[int, ...] = (8, 12)
    scene_count: int = 20_000
    initial_model: str | None = None  # the built-in model from whose head training starts
    first_round_model: str | None = None  # the path of a model for the same tokens, which completes the pseudo masks


class ObjectsMethod(Method[ObjectsOptions]):
    method_name = "objects"
    merge_schedule = OUTLINE_SCHEDULE
    options_class = ObjectsOptions
    default_schedule = ScheduleConfig(epochs=4, batch_size=32, learning_rate=0.002)
    default_source = "consensus"
    requires_labels = False
    requires_pseudo_masks = True
    backbone: FrozenViT
    head: MaskHead

    def __init__(self, classes: Sequence[str], options: ObjectsOptions) -> None:
        super().__init__(classes, options)
        backbone = FrozenViT(options.backbone, options.input_size, options.out_blocks)
        self.attach_backbone(backbone, options.backbone, options.input_size)
        self.head = MaskHead(backbone.channel_count, backbone.grid_size)

    def build_dataset(self, context: TrainingContext) -> SceneFeatureDataset:
        labels, scene_count = find_training_objects(context), self.options.scene_count
        return SceneFeatureDataset(context, self.backbone, labels, [0] * len(labels), _SCENE_PROBABILITIES, scene_count)

    def initialize_weights(self, dataset: SceneFeatureDataset, context: TrainingContext) -> None:
        if self.options.initial_model:
            load_pretrained_head(self.head, self.backbone, self.options.initial_model)
        if self.options.first_round_model:
            first_round_head = MaskHead(self.backbone.channel_count, self.backbone.grid_size)
            load_pretrained_head(first_round_head, self.backbone, self.options.first_round_model)
            self.first_round_head = first_round_head.to(context.device).eval().requires_grad_(False)

    def compute_loss(self, *batch: Tensor) -> Tensor:
        tokens, instance_masks, _ = batch
        if self.options.first_round_model:
            foreground = self.first_round_head(tokens).foreground_logits.sigmoid()
            instance_masks = extend_instance_masks(instance_masks, (_FIRST_ROUND_GAIN * foreground).clamp(max=1))
        return self.head.compute_loss(self.head(tokens), instance_masks, include_quality=True)

    def predict(self, features: Tensor, class_index: Tensor) -> MapBatch:
        maps = self.upsample_maps(render_instances(self.head, self.head(features)))
        scores = maps.amax(dim=(2, 3))
        return MapBatch(scores, torch.zeros_like(scores, dtype=torch.int64), maps)


def extend_instance_masks(instance_masks: Tensor, foreground: Tensor) -> Tensor:
    """Add the `foreground` within three patches of an instance to the nearest one.

    Splitting and refining a mask erodes tails and legs, and a student of those masks would lose them too.
    """
    density = functional.avg_pool2d(instance_masks, MASK_UPSAMPLE_FACTOR)
    density = functional.avg_pool2d(functional.avg_pool2d(density, 3, 1, 1), 5, 1, 2)
    density = functional.interpolate(density, instance_masks.shape[2:], mode="bilinear")
    is_nearest = (density == density.amax(dim=1, keepdim=True)) & (density > 1e-3)
    missing = (foreground[:, None] - instance_masks.sum(dim=1, keepdim=True)).relu()
    return (instance_masks + is_nearest * missing).clamp(max=1)
