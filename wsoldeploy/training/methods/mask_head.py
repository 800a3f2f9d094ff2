"""A head on frozen tokens that segments the foreground and separates its instances.

A foreground map merges touching objects, so each patch also predicts the mask of its own instance, and that mask's
quality.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from wsoldeploy.nn.devices import enable_autocast
from wsoldeploy.nn.vit import compute_attention, split_heads

HIDDEN_SIZE = 128
EPSILON = 1e-6

_DECODER_SIZE, _EMBEDDING_SIZE = 32, 16
_ATTENTION_HEAD_COUNT = 4
_CHANNEL_DROPOUT = 0.3
_SEEDS_PER_IMAGE = 8
_MAX_INSTANCE_COUNT = 5
_AREA_EXPONENT = 0.25  # of an instance's area in its ranking score
_ATTENUATION_EXPONENT = 0.5  # of an instance's relative score in the map
_GAP_KERNEL_SIZE = 3  # of the dilation that separates an instance from the earlier ones


class MaskHeadOutput(NamedTuple):
    foreground_logits: Tensor  # image, row, column
    embeddings: Tensor  # image, channel, row, column; at half the resolution of the foreground
    queries: Tensor  # image, patch, channel; the product with an embedding is the logit of "same instance"
    quality_logits: Tensor  # image, patch


class PatchHead(nn.Module):
    """Two small transformer blocks over the patch tokens, gated by the CLS token."""

    def __init__(self, channel_count: int, grid_size: int) -> None:
        super().__init__()
        self.grid_size = grid_size
        self.input_projection = nn.Linear(channel_count, HIDDEN_SIZE)
        self.gate = nn.Linear(channel_count, HIDDEN_SIZE)
        self.positions = nn.Parameter(0.02 * torch.randn(grid_size**2, HIDDEN_SIZE))
        self.blocks = nn.Sequential(_Block(grid_size), _Block(grid_size), nn.LayerNorm(HIDDEN_SIZE))

    def encode_patches(self, tokens: Tensor) -> Tensor:
        patches = self.input_projection(tokens[:, 1:]) * (2 * self.gate(tokens[:, :1]).sigmoid())
        encoded: Tensor = self.blocks(patches + self.positions)
        return encoded

    def pool_to_patches(self, maps: Tensor) -> Tensor:
        """Average `maps` per patch, and flatten the patches."""
        return functional.avg_pool2d(maps, maps.shape[-1] // self.grid_size).flatten(2)


class MaskHead(PatchHead):
    def __init__(self, channel_count: int, grid_size: int) -> None:
        super().__init__(channel_count, grid_size)
        self.upsample_projection = nn.Linear(HIDDEN_SIZE, 4 * _DECODER_SIZE)
        self.mask_decoder = nn.Sequential(
            nn.PixelShuffle(2),
            nn.GELU(),
            nn.Conv2d(_DECODER_SIZE, _DECODER_SIZE, 3, padding=1),
            nn.GELU(),
            nn.Conv2d(_DECODER_SIZE, 4 + _EMBEDDING_SIZE, 1),
        )
        self.query_projection = nn.Linear(HIDDEN_SIZE, _EMBEDDING_SIZE + 1)

    def forward(self, tokens: Tensor) -> MaskHeadOutput:
        if not self.training:
            return self._compute_output(tokens)
        with enable_autocast(tokens.device.type):
            output = self._compute_output(drop_channels(tokens))
        return MaskHeadOutput(*(tensor.float() for tensor in output))

    def compute_loss(self, output: MaskHeadOutput, instance_masks: Tensor, *, include_quality: bool) -> Tensor:
        """`instance_masks` has a soft mask for each object of each image, padded with empty masks."""
        foreground = instance_masks.sum(dim=1).clamp(max=1)
        foreground_loss = functional.binary_cross_entropy_with_logits(output.foreground_logits, foreground)
        foreground_loss = foreground_loss + (1 - compute_dice(output.foreground_logits.sigmoid(), foreground)).mean()

        # Small instances get nearly as many seed patches as large ones.
        patch_masks = self.pool_to_patches(instance_masks)
        coverage, instance_indices = patch_masks.max(dim=1)
        areas = patch_masks.sum(dim=2).gather(1, instance_indices)
        seeds = torch.multinomial((coverage > 0.5) / (areas + 1).sqrt() + EPSILON, _SEEDS_PER_IMAGE, replacement=True)
        images = torch.arange(len(instance_masks), device=instance_masks.device)[:, None]
        is_on_object = (coverage[images, seeds] > 0.5).float()
        targets = instance_masks[images, instance_indices[images, seeds]]
        masks = self.decode_instance_masks(output.queries[images, seeds], output)
        dice = compute_dice(masks, targets)
        losses = 1 - dice + functional.binary_cross_entropy(masks, targets, reduction="none").mean(dim=(2, 3))
        losses = losses + 1 - compute_dice(project_to_axes(masks), project_to_axes(targets))
        if include_quality:
            quality_logits = output.quality_logits[images, seeds]
            losses = losses + functional.binary_cross_entropy_with_logits(
                quality_logits, dice.detach() ** 2, reduction="none"
            )
        return foreground_loss + (losses * is_on_object).sum() / is_on_object.sum().clamp(min=1)

    def compute_patch_masks(self, output: MaskHeadOutput) -> Tensor:
        """Return the mask of each patch's instance. The axes are image, patch and patch."""
        same_instance = (output.queries @ self.pool_to_patches(output.embeddings)).sigmoid()
        return same_instance * self.pool_to_patches(output.foreground_logits.sigmoid()[:, None])

    def decode_instance_masks(self, queries: Tensor, output: MaskHeadOutput) -> Tensor:
        logits = (queries @ output.embeddings.flatten(2)).unflatten(2, output.embeddings.shape[2:])
        same_instance = functional.interpolate(logits, scale_factor=2, mode="bilinear").sigmoid()
        return same_instance * output.foreground_logits.sigmoid()[:, None]

    def _compute_output(self, tokens: Tensor) -> MaskHeadOutput:
        patches = self.encode_patches(tokens)
        feature_map = self.upsample_projection(patches).transpose(1, 2).unflatten(2, (self.grid_size, self.grid_size))
        decoded, queries = self.mask_decoder(feature_map), self.query_projection(patches)
        foreground_logits = functional.pixel_shuffle(decoded[:, :4], 2)[:, 0]
        return MaskHeadOutput(foreground_logits, decoded[:, 4:], queries[..., 1:], queries[..., 0])


class _Block(nn.Module):
    def __init__(self, grid_size: int) -> None:
        super().__init__()
        self.grid_size = grid_size
        self.qkv = nn.Sequential(nn.LayerNorm(HIDDEN_SIZE), nn.Linear(HIDDEN_SIZE, 3 * HIDDEN_SIZE))
        self.output_projection = nn.Linear(HIDDEN_SIZE, HIDDEN_SIZE)
        self.depthwise_conv = nn.Conv2d(HIDDEN_SIZE, HIDDEN_SIZE, 3, padding=1, groups=HIDDEN_SIZE)
        self.mlp = nn.Sequential(
            nn.LayerNorm(HIDDEN_SIZE),
            nn.Linear(HIDDEN_SIZE, 2 * HIDDEN_SIZE),
            nn.GELU(),
            nn.Linear(2 * HIDDEN_SIZE, HIDDEN_SIZE),
        )

    def forward(self, patches: Tensor) -> Tensor:
        attended = compute_attention(split_heads(self.qkv(patches), _ATTENTION_HEAD_COUNT))
        patches = patches + self.output_projection(attended)
        feature_map = patches.transpose(1, 2).unflatten(2, (self.grid_size, self.grid_size))
        patches = patches + self.depthwise_conv(feature_map).flatten(2).transpose(1, 2)
        output: Tensor = patches + self.mlp(patches)
        return output


def render_instances(head: MaskHead, output: MaskHeadOutput, seed_weights: Tensor | None = None) -> Tensor:
    """Select instances greedily, and return one map in [0, 1] in which each is weaker than the previous one.

    `seed_weights`, whose axes are image and patch, rank the instances by more than their quality.
    """
    foreground = output.foreground_logits.sigmoid()[:, None]
    patch_foreground = head.pool_to_patches(foreground)
    # Seeds are ranked by their masks at patch resolution. Only the selected ones are decoded at full resolution.
    patch_masks = head.compute_patch_masks(output)
    quality = output.quality_logits.sigmoid()[:, None]
    areas = patch_masks.sum(dim=2)[:, None] + EPSILON
    ranking_scores = patch_foreground * quality * areas**_AREA_EXPONENT
    if seed_weights is not None:
        ranking_scores = ranking_scores * seed_weights[:, None]
    max_score = ranking_scores.amax(dim=2, keepdim=True) + EPSILON
    # Averaging each query with those of the instance's most confident patches stabilizes the mask.
    vote_weights = (patch_masks * quality) ** 4
    queries = vote_weights @ output.queries / (vote_weights.sum(dim=2, keepdim=True) + EPSILON)

    score_map, available = torch.zeros_like(foreground), torch.ones_like(foreground)
    for _ in range(_MAX_INSTANCE_COUNT):
        available_fraction = head.pool_to_patches(available) @ patch_masks.transpose(1, 2) / areas
        seed_score, seed_index = (ranking_scores * available_fraction**2).max(dim=2, keepdim=True)
        query = queries.gather(1, seed_index.expand(-1, -1, queries.shape[2]))
        mask = head.decode_instance_masks(query, output) * available
        score_map = torch.maximum(score_map, mask * (seed_score / max_score)[..., None] ** _ATTENUATION_EXPONENT)
        dilated_mask = functional.max_pool2d(mask, _GAP_KERNEL_SIZE, stride=1, padding=_GAP_KERNEL_SIZE // 2)
        available = available * (1 - 2 * dilated_mask).clamp(min=0)
    return score_map


def drop_channels(tokens: Tensor) -> Tensor:
    """Drop the same channels in all tokens of an image, so that pooling cannot recover them."""
    return tokens * functional.dropout(torch.ones_like(tokens[:, :1]), _CHANNEL_DROPOUT)


def compute_dice(masks: Tensor, targets: Tensor) -> Tensor:
    return (2 * (masks * targets).sum(dim=(-2, -1)) + 1) / ((masks + targets).sum(dim=(-2, -1)) + 1)


def project_to_axes(masks: Tensor) -> Tensor:
    """Return the maximum per column and per row, in which a thin tail has the same weight as it has in the box."""
    return torch.stack([masks.amax(dim=-2), masks.amax(dim=-1)], dim=-2)
