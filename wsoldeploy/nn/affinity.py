"""Affinities between the patches of an image. Each row sums to 1, so the product with scores averages them.

Such an average removes noise like a blur does, but it stops at the edges of objects.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

_TEMPERATURE = 0.1
_MAX_LOCAL_SIMILARITY = 0.5  # keeps a patch from outweighing all of its neighbors
_MIN_SPATIAL_LOGIT = -20  # lower values would produce denormal numbers, which are slow


def compute_global_affinity(tokens: Tensor) -> Tensor:
    """Connect similar patches at any distance. The last axes of `tokens` are patch and channel."""
    return (_compute_cosines(tokens) / _TEMPERATURE).softmax(dim=-1)


def compute_local_affinity(tokens: Tensor, spatial_logits: Tensor) -> Tensor:
    """Connect nearby patches that differ from the image's mean in the same way."""
    cosines = _compute_cosines(tokens - tokens.mean(dim=-2, keepdim=True))
    return (cosines.clamp(max=_MAX_LOCAL_SIMILARITY) / _TEMPERATURE + spatial_logits).softmax(dim=-1)


def compute_spatial_logits(grid_size: int, sigma: float) -> Tensor:
    """Return the logarithm of a Gaussian of the distance between each pair of patches. `sigma` is in patches."""
    coordinates = torch.cartesian_prod(*[torch.arange(float(grid_size))] * 2)
    return (-0.5 * (torch.cdist(coordinates, coordinates) / sigma).square()).clamp(min=_MIN_SPATIAL_LOGIT)


def resize_patch_values(values: Tensor, grid_size: int) -> Tensor:
    """Resample a square grid of patches. The axes of `values` and of the result are patch and channel."""
    grid = values.T.contiguous().unflatten(1, (math.isqrt(len(values)), -1))
    resized: Tensor = functional.interpolate(grid[None], (grid_size, grid_size), mode="bilinear")
    return resized[0].flatten(1).T


def _compute_cosines(tokens: Tensor) -> Tensor:
    unit_tokens = functional.normalize(tokens, dim=-1, eps=1e-3)
    return unit_tokens @ unit_tokens.transpose(-1, -2)
