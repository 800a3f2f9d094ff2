"""The networks and the loss that the teacher and the student of the anomaly preset share."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from wsoldeploy.nn.vit import DINOV2_MODEL, FrozenViT
from wsoldeploy.utils.constants import ANOMALY_INPUT_SIZE

UPSAMPLE_FACTOR = 2  # map elements per patch side

# In later blocks, every patch encodes whether there is a defect anywhere in the image.
_OUT_BLOCKS = (3, 6, 9)
_MAX_COMPONENT_COUNT = 256
_HIDDEN_SIZE = 48
_CONTEXT_STRIDE = 3  # patches
_CHANNEL_DROPOUT = 0.2
_INITIAL_LOGIT = -3.0
_PEAK_ELEMENT_COUNT, _SEED_ELEMENT_COUNT = 8, 4
_CROSS_ENTROPY_WEIGHT, _HARD_NEGATIVE_WEIGHT = 2.0, 0.25


class AnomalyEncoder(nn.Module):
    """Encodes uint8 RGB windows as maps of whitened principal components, channels first."""

    def __init__(self, name: str | None) -> None:
        super().__init__()
        self.vit = FrozenViT(name or DINOV2_MODEL, ANOMALY_INPUT_SIZE, _OUT_BLOCKS)
        self.channel_count = min(_MAX_COMPONENT_COUNT, self.vit.channel_count // 2)
        self.map_size = UPSAMPLE_FACTOR * self.vit.grid_size
        # A convolution stays in float when the graph is quantized. Whitening would amplify the rounding errors.
        self.projection = nn.Conv2d(self.vit.channel_count, self.channel_count, 1).requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        return self.project_tokens(self.vit(images))

    def project_tokens(self, tokens: Tensor) -> Tensor:
        features: Tensor = self.projection(tokens[:, 1:].unflatten(1, (self.vit.grid_size, -1)).permute(0, 3, 1, 2))
        return features

    def compute_whitening(self, patch_tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return the weight and the bias of `projection` for `patch_tokens`, which has one row per patch."""
        mean, std = patch_tokens.mean(dim=0), patch_tokens.std(dim=0) + 1e-6
        standardized = (patch_tokens - mean) / std
        variances, axes = torch.linalg.eigh(standardized.T @ standardized / len(standardized))
        variances, axes = variances[-self.channel_count :], axes[:, -self.channel_count :]
        weight = (axes / std[:, None] / variances.clamp(min=1e-3).sqrt()).T
        return weight[..., None, None], -weight @ mean


class AnomalyHeads(nn.Module):
    """Independent convolutional heads, computed together as groups of channels. Each outputs one map of logits.

    A head subtracts the fraction `centering` of a window's mean feature. This removes the lighting, by which a head
    could otherwise memorize the training images.
    """

    def __init__(self, channel_count: int, centering: Sequence[float]) -> None:
        super().__init__()
        self.head_count, width = len(centering), len(centering) * _HIDDEN_SIZE
        self.centering = nn.Parameter(torch.tensor(centering).repeat_interleave(_HIDDEN_SIZE)[:, None, None])
        self.stem = nn.Conv2d(channel_count, width, 1, bias=False)
        self.stem_bias = nn.Parameter(torch.zeros(width, 1, 1))
        self.local_blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(width, width, 3, padding=1, groups=width),
                nn.Conv2d(width, width, 1, groups=self.head_count),
                nn.ReLU(),
            )
            for _ in range(2)
        )
        self.context_block = nn.Sequential(
            nn.AvgPool2d(_CONTEXT_STRIDE),
            nn.Conv2d(width, width, 3, padding=1, groups=self.head_count),
            nn.ReLU(),
            nn.Conv2d(width, width, 3, padding=1, groups=self.head_count),
        )
        self.output = nn.Conv2d(width, self.head_count * UPSAMPLE_FACTOR**2, 1, groups=self.head_count)

    def forward(self, features: Tensor) -> Tensor:
        """The axes of the result are image, head, row and column."""
        hidden = self.stem(functional.dropout2d(features, _CHANNEL_DROPOUT, self.training))
        hidden = (hidden + (self.stem_bias - self.centering * hidden.mean(dim=(2, 3), keepdim=True))).relu()
        # Random flips make the spatial filters symmetric, so that they cannot memorize positions.
        flipped_axes = [axis for axis in (2, 3) if self.training and torch.rand(()) < 0.5]
        hidden = hidden.flip(flipped_axes) if flipped_axes else hidden
        hidden = hidden + self.local_blocks[0](hidden)
        hidden = hidden + functional.interpolate(self.context_block(hidden), hidden.shape[2:], mode="bilinear")
        outputs = self.output(hidden + self.local_blocks[1](hidden))
        subpixels = functional.pixel_shuffle((outputs.flip(flipped_axes) if flipped_axes else outputs), UPSAMPLE_FACTOR)
        # Interpolating each patch's mean avoids a checkerboard pattern.
        means = functional.avg_pool2d(subpixels, UPSAMPLE_FACTOR)
        smooth, blocky = (
            functional.interpolate(means, scale_factor=UPSAMPLE_FACTOR, mode=mode) for mode in ("bilinear", "nearest")
        )
        logits: Tensor = subpixels - blocky + smooth + _INITIAL_LOGIT
        return logits


def compute_peak_logits(logits: Tensor, element_count: int = _PEAK_ELEMENT_COUNT) -> Tensor:
    """Return the mean of the highest elements of each map."""
    return logits.flatten(-2).topk(element_count).values.mean(dim=-1)


def compute_presence_losses(logits: Tensor) -> Tensor:
    """Return the multiple-instance loss of each map, which is low if the map has a defect anywhere."""
    patch_logits = functional.avg_pool2d(logits, UPSAMPLE_FACTOR, stride=1).flatten(2)
    return functional.softplus(-patch_logits.topk(_SEED_ELEMENT_COUNT).values).mean(dim=2)


def compute_mask_losses(logits: Tensor, masks: Tensor, is_known: Tensor | None = None) -> Tensor:
    """Return the loss of each map against its image's mask. Elements where `is_known` is 0 are ignored."""
    logits, targets = logits.flatten(2), masks.flatten(1)[:, None]
    weights = torch.ones_like(targets) if is_known is None else is_known.flatten(1)[:, None]
    cross_entropy = (functional.softplus(logits) - logits * targets) * weights
    probabilities = logits.sigmoid() * weights
    dice = (2 * (probabilities * targets).sum(dim=2) + 1) / ((probabilities + targets * weights).sum(dim=2) + 1)
    # One wrong patch gives a negative image a box, so the worst ones count more than their area.
    hard_negatives = (cross_entropy * (targets == 0)).topk(_PEAK_ELEMENT_COUNT).values.mean(dim=2)
    dice_losses = (1 - dice) * targets.any(dim=2)
    return _CROSS_ENTROPY_WEIGHT * cross_entropy.mean(dim=2) + dice_losses + _HARD_NEGATIVE_WEIGHT * hard_negatives
