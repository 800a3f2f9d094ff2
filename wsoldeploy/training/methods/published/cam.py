"""CAM, and the two variants that only change its training: Hide-and-Seek and ADL."""

import math
from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor, nn

from wsoldeploy.nn.devices import enable_autocast
from wsoldeploy.nn.linear_probe import fit_logistic_regression
from wsoldeploy.training.datasets.base import TrainingContext
from wsoldeploy.training.datasets.crops import CropDataset
from wsoldeploy.training.methods.published.base import ClassifierOutput, ConvClassifierMethod, pool_globally
from wsoldeploy.training.methods.published.trunks import ConvOptions
from wsoldeploy.utils.schemas import UnitInterval

_MAX_PROBE_SAMPLE_COUNT, _PROBE_BATCH_SIZE, _PROBE_WEIGHT_DECAY = 10_000, 16, 0.05
_ADL_POSITIONS = ((-2, 0), (-1, 0), (-1, -1))  # the stage index and block index that each ADL layer follows


class CamOptions(ConvOptions):
    # The first epochs often localize best and are selected, so the classifier should be accurate from the start.
    starts_from_probe: bool = Field(default=True, alias="probe")


class Cam[Options: CamOptions](ConvClassifierMethod[Options]):
    """CAM (Zhou et al., CVPR 2016): the linear classifier, applied at each position instead of to their mean."""

    method_name = "cam"
    options_class = CamOptions
    head: nn.Conv2d

    def __init__(self, classes: Sequence[str], options: Options) -> None:
        super().__init__(classes, options)
        self.head = nn.Conv2d(self.trunk.channel_counts[-1], len(classes), 1)
        nn.init.constant_(self.head.weight, options.shared_weight)

    def initialize_weights(self, dataset: CropDataset, context: TrainingContext) -> None:
        if not self.options.starts_from_probe:
            return
        self.eval()
        features, labels = [], []
        for indices in torch.randperm(len(dataset))[:_MAX_PROBE_SAMPLE_COUNT].split(_PROBE_BATCH_SIZE):
            images, class_indices = dataset[indices.tolist()]
            with torch.no_grad(), enable_autocast(context.device):
                features.append(pool_globally(self.trunk(self.preprocess_images(images.to(context.device)))).cpu())
            labels.append(class_indices)
        probe = fit_logistic_regression(torch.cat(features), torch.cat(labels), len(self.classes), _PROBE_WEIGHT_DECAY)
        weight = probe.weight[..., None, None] + self.options.shared_weight
        self.head.load_state_dict({"weight": weight, "bias": probe.bias})

    def forward_classifier(self, images: Tensor) -> ClassifierOutput:
        maps = self.head(self.trunk(self.preprocess_images(images)))  # min-max normalization removes the bias
        return ClassifierOutput(pool_globally(maps), maps)

    def preprocess_images(self, images: Tensor) -> Tensor:
        return self.trunk.normalize_images(images)


class HideAndSeekOptions(CamOptions):
    drop_rate: UnitInterval = 0.25
    cell_side_fraction: UnitInterval = Field(default=1 / 7, alias="drop_area")


class HideAndSeek(Cam[HideAndSeekOptions]):
    """Hide-and-Seek (Singh and Lee, ICCV 2017): random grid cells of the training images are zeroed."""

    method_name = "has"
    options_class = HideAndSeekOptions
    searched_keys = ("drop_rate", "drop_area")

    def preprocess_images(self, images: Tensor) -> Tensor:
        pixels, size = super().preprocess_images(images), self.input_size
        if not self.training:
            return pixels
        cell_size = max(1, round(self.options.cell_side_fraction * size))
        grid_size = math.ceil(size / cell_size)
        is_visible = torch.rand(len(pixels), 1, grid_size, grid_size, device=pixels.device) >= self.options.drop_rate
        return pixels * is_visible.repeat_interleave(cell_size, 2).repeat_interleave(cell_size, 3)[..., :size, :size]


class AdlOptions(CamOptions):
    drop_rate: UnitInterval = 0.75
    drop_threshold: UnitInterval = 0.9


class AttentionDropout(nn.Module):
    def __init__(self, drop_rate: float, drop_threshold: float) -> None:
        super().__init__()
        self.drop_rate, self.drop_threshold = drop_rate, drop_threshold

    def forward(self, features: Tensor) -> Tensor:
        if not self.training:
            return features
        attention = features.mean(dim=1, keepdim=True)
        if torch.rand(()) < self.drop_rate:
            return features * (attention < self.drop_threshold * attention.amax(dim=(2, 3), keepdim=True))
        return features * attention.sigmoid()


class Adl(Cam[AdlOptions]):
    """ADL (Choe and Shim, CVPR 2019): in training, layers either drop or amplify the most active positions."""

    method_name = "adl"
    options_class = AdlOptions
    searched_keys = ("drop_rate", "drop_threshold")

    def __init__(self, classes: Sequence[str], options: AdlOptions) -> None:
        super().__init__(classes, options)
        for stage_index, block_index in _ADL_POSITIONS:
            blocks, dropout = (
                self.trunk.stages[stage_index],
                AttentionDropout(options.drop_rate, options.drop_threshold),
            )
            blocks[block_index] = nn.Sequential(blocks[block_index], dropout)
