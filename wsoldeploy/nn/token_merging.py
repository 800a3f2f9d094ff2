"""Merging of similar patch tokens inside a transformer, so that later blocks do less work.

It follows ToMe (Bolya et al., ICLR 2023), with another choice of tokens: one is redundant if a token in a denser region
of the feature space is similar to it. That keeps one token of each group, however the groups are arranged in the image.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

_REFERENCE_DEPTH, _REFERENCE_GRID_SIZE = 12, 13
_DENSITY_SHARPNESS = 4
_ATTENTION_EXPONENT = 0.5  # of a token's size in its attention weight; ToMe's 1 is less accurate on DINOv2


class MergeStep(NamedTuple):
    kept_count: int  # of the patch tokens
    salience_exponent: float = 0  # of the CLS token's attention, which protects a token from being merged


# By the block before whose MLP tokens are merged, for 12 blocks and 13 x 13 patches. Early blocks tolerate none.
MergeSchedule = Mapping[int, MergeStep]
OUTLINE_SCHEDULE: MergeSchedule = {4: MergeStep(126), 6: MergeStep(85), 8: MergeStep(58)}
# Without salience, a varied background takes most tokens, and the details that separate similar classes are lost.
CLASSIFICATION_SCHEDULE: MergeSchedule = {4: MergeStep(126), 6: MergeStep(85, 0.5), 8: MergeStep(58, 1)}
THIN_PART_SCHEDULE: MergeSchedule = {6: MergeStep(140), 9: MergeStep(60)}


class TokenGroups(NamedTuple):
    """The assignment of an image's patches to its remaining tokens. The first axis of each tensor is the image."""

    sizes: Tensor  # the number of patches per token
    token_indices: Tensor  # per patch
    residuals: Tensor  # per patch, what merging removed from it

    def compute_attention_bias(self, prefix_count: int) -> Tensor:
        return functional.pad(_ATTENTION_EXPONENT * self.sizes.log(), (prefix_count, 0))[:, None, None]

    def expand_tokens(self, tokens: Tensor) -> Tensor:
        """Return one token per patch, after the tokens that precede the merged ones."""
        prefix_count = tokens.shape[1] - self.sizes.shape[1]
        patches = _select_rows(tokens[:, prefix_count:], self.token_indices) + self.residuals
        return torch.cat([tokens[:, :prefix_count], patches], dim=1)


def scale_schedule(schedule: MergeSchedule, grid_size: int, depth: int) -> MergeSchedule:
    """Adapt `schedule` to another transformer. The counts grow only with the side of a finer grid."""
    factor = grid_size * min(grid_size, _REFERENCE_GRID_SIZE) / _REFERENCE_GRID_SIZE**2
    return {
        math.ceil(block * depth / _REFERENCE_DEPTH): step._replace(kept_count=max(1, round(factor * step.kept_count)))
        for block, step in schedule.items()
    }


def merge_tokens(
    patches: Tensor, groups: TokenGroups | None, kept_count: int, saliences: Tensor | None = None
) -> tuple[Tensor, TokenGroups]:
    """Average `patches` into `kept_count` tokens. `groups` describes `patches` if they were merged before."""
    sizes = groups.sizes if groups else torch.ones_like(patches[..., 0])
    norms = patches.norm(dim=2, keepdim=True)
    directions = patches / norms
    cosines = directions @ directions.transpose(1, 2)
    densities = (_DENSITY_SHARPNESS * cosines).exp().sum(dim=2)
    redundancies = torch.where(densities[:, None] > densities[:, :, None], cosines, -1).amax(dim=2)
    merge_costs = (1 - redundancies) * sizes.sqrt()
    kept_indices = (merge_costs if saliences is None else merge_costs * saliences).topk(kept_count).indices
    assignments = _select_rows(cosines, kept_indices).argmax(dim=1)
    weights = (torch.arange(kept_count, device=patches.device)[:, None] == assignments[:, None]) * sizes[:, None]
    merged_sizes = weights.sum(dim=2).clamp(min=1)  # of two identical tokens, one may get no member
    # A mean is shorter than its members, and the blocks are sensitive to that.
    merged = functional.normalize(weights @ patches, dim=2) * (weights @ norms / merged_sizes[..., None])
    residuals = patches - _select_rows(merged, assignments)
    if not groups:
        return merged, TokenGroups(merged_sizes, assignments, residuals)
    residuals = groups.residuals + _select_rows(residuals, groups.token_indices)
    return merged, TokenGroups(merged_sizes, assignments.gather(1, groups.token_indices), residuals)


def _select_rows(matrices: Tensor, indices: Tensor) -> Tensor:
    return matrices.gather(1, indices[..., None].expand(-1, -1, matrices.shape[2]))
