"""ACoL (Zhang et al., CVPR 2018): a second branch classifies the features that the first branch's map leaves."""

from collections.abc import Sequence

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional

from wsoldeploy.training.methods.base import ScheduleConfig
from wsoldeploy.training.methods.network import gather_class_maps, normalize_min_max
from wsoldeploy.training.methods.published.base import ClassifierOutput, ConvClassifierMethod, pool_globally
from wsoldeploy.training.methods.published.trunks import ConvOptions
from wsoldeploy.utils.schemas import UnitInterval


class AcolOptions(ConvOptions):
    erase_threshold: UnitInterval = 0.7
    freezes_batch_norms: bool = Field(default=False, alias="fixed_norms")  # otherwise the new convolutions diverge
    shared_weight: NonNegativeFloat = 0.3
    width: int = Field(default=128, ge=1, le=4096)  # the paper's 1024 costs twice as much as the ResNet


class Acol(ConvClassifierMethod[AcolOptions]):
    method_name = "acol"
    options_class = AcolOptions
    default_schedule = ScheduleConfig(epochs=6, batch_size=8, learning_rate=0.0005, optimizer="sgd", weight_decay=1e-4)
    searched_keys = ("erase_threshold",)
    has_single_map = True
    head: nn.ModuleList

    def __init__(self, classes: Sequence[str], options: AcolOptions) -> None:
        super().__init__(classes, options)
        self.head = nn.ModuleList(_build_branch(self.trunk.channel_counts[-1], len(classes), options) for _ in range(2))

    def forward_classifier(self, images: Tensor) -> ClassifierOutput:
        """The trunk's features are appended to the first branch's maps as extra channels."""
        features = self.trunk(self.trunk.normalize_images(images))
        maps = self.head[0](features)
        return ClassifierOutput(pool_globally(maps), torch.cat([maps, features.to(maps.dtype)], dim=1))

    def compute_classifier_loss(self, images: Tensor, class_indices: Tensor) -> Tensor:
        output = self.forward_classifier(images)
        second_logits = pool_globally(self.compute_complementary_maps(output, class_indices[:, None]))
        return functional.cross_entropy(output.logits, class_indices) + functional.cross_entropy(
            second_logits, class_indices
        )

    def compute_cam(self, output: ClassifierOutput, class_indices: Tensor) -> Tensor:
        branch_maps = output.maps, self.compute_complementary_maps(output, class_indices)
        return torch.maximum(
            *(normalize_min_max(gather_class_maps(maps, class_indices).float()) for maps in branch_maps)
        )

    def compute_complementary_maps(self, output: ClassifierOutput, class_indices: Tensor) -> Tensor:
        """Run the second branch on the features that are not erased."""
        first_map = normalize_min_max(gather_class_maps(output.maps, class_indices).detach().float())
        maps: Tensor = self.head[1](output.maps[:, len(self.classes) :] * (first_map < self.options.erase_threshold))
        return maps


def _build_branch(channel_count: int, class_count: int, options: AcolOptions) -> nn.Sequential:
    first, second = (
        nn.Conv2d(in_channels, options.width, 3, padding=1) for in_channels in (channel_count, options.width)
    )
    classifier = nn.Conv2d(options.width, class_count, 1)
    for layer in (first, second):
        nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    classifier.weight.data += options.shared_weight
    return nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), classifier)
