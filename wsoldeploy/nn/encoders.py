"""Frozen encoders of sliding windows."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from wsoldeploy.inference.spec import TaskConfig
from wsoldeploy.nn.affinity import compute_local_affinity, compute_spatial_logits
from wsoldeploy.nn.pretrained_encoder import PretrainedEncoder
from wsoldeploy.nn.vit import DINOV2_MODEL, FrozenViT

COLOR_CHANNEL_COUNT = 3
TEXTURE_OUT_BLOCKS = (4, 6, 8)

_INPUT_SIZE = 224
# Block 8 separates tumor cells from normal cells best. Discovering structures that all classes have needs block 12.
_OUT_BLOCKS_WITH_BACKGROUND, _OUT_BLOCKS_WITHOUT_BACKGROUND = (8,), (8, 12)
_AFFINITY_SIGMA = 3.5  # patches
_GRAYSCALE_MEAN, _GRAYSCALE_STD, _NOISE_STD = 140, 55, 5


class WindowEncoder(nn.Module):
    """Encodes uint8 RGB windows as one token per patch, which ends with the patch's three optical densities.

    The default encoder, for which `name` is None, uses the preset's color mode. A named encoder always receives RGB,
    which pathology encoders expect. With `is_stain_normalized`, the default encoder instead receives the colors
    relative to the window's mean, and includes early blocks, which describe the texture. `out_blocks` overrides
    the default encoder's blocks.
    """

    spatial_logits: Tensor

    def __init__(
        self, name: str | None, task: TaskConfig, *, is_stain_normalized: bool = False, out_blocks: Sequence[int] = ()
    ) -> None:
        super().__init__()
        self._is_stain_normalized = is_stain_normalized and not name
        default_blocks = _OUT_BLOCKS_WITH_BACKGROUND if task.background_class else _OUT_BLOCKS_WITHOUT_BACKGROUND
        out_blocks = out_blocks or (TEXTURE_OUT_BLOCKS if self._is_stain_normalized else default_blocks)
        self.encoder = PretrainedEncoder(name) if name else FrozenViT(DINOV2_MODEL, _INPUT_SIZE, out_blocks)
        self.name, self.input_size, self.grid_size = (
            name or DINOV2_MODEL,
            self.encoder.input_size,
            self.encoder.grid_size,
        )
        self.register_buffer("spatial_logits", compute_spatial_logits(self.grid_size, _AFFINITY_SIGMA))
        self.channel_count = self.encoder.channel_count + COLOR_CHANNEL_COUNT
        self._uses_grayscale = not (name or is_stain_normalized) and task.preset.color_mode == "grayscale"

    def forward(self, images: Tensor) -> Tensor:
        pixels = images.float()
        inputs = pixels.mean(dim=3, keepdim=True) if self._uses_grayscale else pixels
        tokens = self.encoder(
            _normalize_contrast(inputs) if self._uses_grayscale or self._is_stain_normalized else inputs
        )
        patch_tokens = tokens[:, 1:] if isinstance(self.encoder, FrozenViT) else tokens
        colors = functional.avg_pool2d(pixels.permute(0, 3, 1, 2), self.input_size // self.grid_size)
        densities = -((colors[..., : self.grid_size, : self.grid_size] + 1) / 256).log()
        return torch.cat([patch_tokens, densities.flatten(2).transpose(1, 2)], dim=-1)

    def compute_affinity(self, tokens: Tensor) -> Tensor:
        """Return the local affinity between the patches of each window, from the deepest third of the channels."""
        features = tokens[..., :-COLOR_CHANNEL_COUNT]
        return compute_local_affinity(features[..., -(features.shape[-1] // 3) :], self.spatial_logits)


def _normalize_contrast(pixels: Tensor) -> Tensor:
    """Give each channel of each image a fixed mean, and all channels together a fixed contrast."""
    centered = pixels - pixels.mean(dim=(1, 2), keepdim=True)
    std = centered.square().mean(dim=(1, 2, 3), keepdim=True).sqrt() + _NOISE_STD
    return (centered / std * _GRAYSCALE_STD + _GRAYSCALE_MEAN).clamp(0, 255)
