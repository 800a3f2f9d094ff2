"""NL-CCAM (Yang et al., WACV 2020): non-local blocks, and one map that combines those of all classes.

The maps of the highest-scoring classes are added. Those of the lowest-scoring classes mark background, and are
subtracted.
"""

from collections.abc import Sequence

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn

from wsoldeploy.training.methods.base import ScheduleConfig
from wsoldeploy.training.methods.published.base import ClassifierOutput
from wsoldeploy.training.methods.published.cam import Cam, CamOptions
from wsoldeploy.utils.schemas import UnitInterval

_MAX_POSITIVE_CLASS_COUNT = 100


class NlCcamOptions(CamOptions):
    backbone: str = "vgg16.tv_in1k"
    frozen_stage_count: int = Field(default=2, ge=0, le=4, alias="frozen")
    shared_weight: NonNegativeFloat = 0  # subtracting the low-scoring maps has the same purpose
    # The paper's 0.2 disrupts the pretrained weights, and a short schedule does not recover.
    negative_slope: UnitInterval = Field(default=0, alias="leak")


class NonLocalBlock(nn.Module):
    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.queries, self.keys = (nn.Conv2d(channel_count, channel_count // 8, 1) for _ in range(2))
        self.values = nn.Conv2d(channel_count, channel_count, 1)
        batch_norm = nn.BatchNorm2d(channel_count)
        nn.init.zeros_(batch_norm.weight)
        self.output_projection = nn.Sequential(nn.Conv2d(channel_count, channel_count, 1), batch_norm)

    def forward(self, features: Tensor) -> Tensor:
        queries, keys, values = (layer(features).flatten(2) for layer in (self.queries, self.keys, self.values))
        attended = (queries.transpose(1, 2) @ keys).softmax(dim=2) @ values.transpose(1, 2)
        residual: Tensor = self.output_projection(attended.transpose(1, 2).unflatten(2, features.shape[2:]))
        return features + residual


class NlCcam(Cam[NlCcamOptions]):
    method_name = "nl-ccam"
    options_class = NlCcamOptions
    default_schedule = ScheduleConfig(epochs=6, batch_size=16, learning_rate=0.0001, optimizer="sgd", weight_decay=1e-4)
    has_single_map = True
    rank_weights: Tensor

    def __init__(self, classes: Sequence[str], options: NlCcamOptions) -> None:
        super().__init__(classes, options)
        stages = self.trunk.stages
        for index in range(max(1, options.frozen_stage_count), len(stages)):
            stages[index].append(NonLocalBlock(self.trunk.channel_counts[index]))
        for parent in stages[options.frozen_stage_count :].modules() if options.negative_slope else ():
            for name, module in parent.named_children():
                if isinstance(module, nn.ReLU):
                    setattr(parent, name, nn.LeakyReLU(options.negative_slope))
        positive_count = min(_MAX_POSITIVE_CLASS_COUNT, len(classes) // 2)
        positive_weights = torch.linspace(1, 0, positive_count).square()
        negative_weights = -torch.linspace(1, 0, len(classes) - positive_count).flip(0).square()
        self.register_buffer("rank_weights", torch.cat([positive_weights, negative_weights]))

    def compute_cam(self, output: ClassifierOutput, class_indices: Tensor) -> Tensor:
        ranked_indices = output.logits.topk(len(self.classes)).indices
        weights = torch.zeros_like(output.logits).scatter(
            1, ranked_indices, self.rank_weights.expand_as(ranked_indices)
        )
        return (weights[..., None, None] * output.maps).sum(dim=1, keepdim=True)
