"""SAT (Wu et al., ICCV 2023): a spatial token learns which patches the last blocks may attend to."""

from collections.abc import Sequence

import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor, nn
from torch.nn import functional

from wsoldeploy.training.methods.base import ScheduleConfig
from wsoldeploy.training.methods.published.base import ClassifierOutput, VitClassifierMethod, pool_globally
from wsoldeploy.training.methods.published.trunks import VitOptions
from wsoldeploy.utils.schemas import UnitInterval

_GATED_BLOCK_COUNT = 3
_SMOOTHING_KERNEL = (0.0513, 0.8975, 0.0513)


class SatOptions(VitOptions):
    frozen_block_count: NonNegativeInt = Field(default=0, alias="frozen")
    foreground_fraction: UnitInterval = Field(default=0.25, alias="area")  # the target mean over a batch


class Sat(VitClassifierMethod[SatOptions]):
    method_name = "sat"
    options_class = SatOptions
    default_schedule = ScheduleConfig(epochs=8, batch_size=16, learning_rate=1e-4)
    searched_keys = ("area",)
    has_single_map = True

    def __init__(self, classes: Sequence[str], options: SatOptions) -> None:
        super().__init__(classes, options)
        # One parameter for the paper's token and its position embedding, which are only used as a sum. As a copy of
        # the CLS token, it attends to the object from the first step.
        cls_token = self.trunk.embed_images(torch.zeros(1, self.input_size, self.input_size, 3))[:, :1]
        self.spatial_token = nn.Parameter(cls_token.detach().clone())

    def get_high_lr_modules(self) -> Sequence[nn.Module]:
        return [self.head]

    def forward_classifier(self, images: Tensor) -> ClassifierOutput:
        gates = []

        def normalize_attention(block_index: int, logits: Tensor) -> Tensor:
            if block_index < self.trunk.depth - _GATED_BLOCK_COUNT:
                return logits.softmax(dim=-1)
            gates.append(logits[:, :, :1].float().mean(dim=1, keepdim=True).sigmoid())
            return logits.softmax(dim=-1) * gates[-1].to(logits.dtype)

        tokens = torch.cat([self.spatial_token.expand(images.shape[0], -1, -1), self.trunk.embed_images(images)], dim=1)
        logits = pool_globally(self.head(self.trunk(tokens, normalize_attention)))
        return ClassifierOutput(logits, self.trunk.reshape_to_grid(torch.cat(gates, dim=2).mean(dim=2)))

    def compute_cam(self, output: ClassifierOutput, class_indices: Tensor) -> Tensor:
        return output.maps

    def compute_classifier_loss(self, images: Tensor, class_indices: Tensor) -> Tensor:
        logits, foreground = self.forward_classifier(images)
        spatial_loss = compute_spatial_loss(foreground, self.options.foreground_fraction)
        return functional.cross_entropy(logits, class_indices) + spatial_loss


def compute_spatial_loss(foreground: Tensor, target_fraction: float) -> Tensor:
    """Return the sum of the batch area loss and the normalization loss, which pushes each patch toward 0 or 1."""
    kernel = foreground.new_tensor(_SMOOTHING_KERNEL)
    smoothed = functional.conv2d(foreground, kernel.outer(kernel)[None, None], padding=1).float()
    return (foreground.mean() - target_fraction).abs() + (smoothed * (1 - smoothed)).mean()
