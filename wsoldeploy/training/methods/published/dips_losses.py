"""The supervision of the DiPS decoder: sampled pixel labels, and a CRF loss."""

import torch
from torch import Tensor
from torch.nn import functional

IGNORE_INDEX = -100

_SPATIAL_SIGMA, _COLOR_SIGMA = 100, 15  # pixels, and 8-bit levels
_CRF_STRIDE = 7
_MAX_SQUARED_DISTANCE = 40  # avoids denormal numbers, which are very slow on a CPU


def sample_pixel_labels(
    attention: Tensor, box_masks: Tensor, counts: tuple[int, int], fractions: tuple[float, float]
) -> Tensor:
    """Return 1, 0 or `IGNORE_INDEX` per pixel. `counts` and `fractions` are for the foreground and the background.

    Foreground is sampled from the strongest attention within the box, and background from the weakest in the image.
    """
    scores, is_inside = attention.flatten(1), box_masks.flatten(1)
    box_scores = scores.masked_fill(~is_inside, -1)
    cutoff_rank = (fractions[0] * is_inside.sum(dim=1, keepdim=True)).long().clamp(max=scores.shape[1] - 1)
    is_strong = is_inside & (box_scores >= box_scores.sort(descending=True).values.gather(1, cutoff_rank))
    is_weak = scores <= scores.kthvalue(max(1, int(fractions[1] * scores.shape[1])), keepdim=True).values

    def sample_mask(weights: Tensor, count: int) -> Tensor:
        """Sample without replacement by the exponential trick, then dilate by one pixel."""
        top = (weights / torch.empty_like(weights).exponential_()).topk(min(count, weights.shape[1]), sorted=False)
        mask = torch.zeros_like(weights).scatter(1, top.indices, (top.values > 0).float())
        return functional.max_pool2d(mask.view_as(attention), 3, stride=1, padding=1).bool()

    foreground, background = sample_mask(scores * is_strong, counts[0]), sample_mask(is_weak.float(), counts[1])
    return foreground.long().masked_fill(foreground == background, IGNORE_INDEX)


def compute_crf_loss(probabilities: Tensor, images: Tensor) -> Tensor:
    """Return a loss that is lower if nearby pixels of similar color have the same label.

    The sum over all pixel pairs is estimated from a strided grid with a random offset.
    """
    rows, columns = (slice(int(start), None, _CRF_STRIDE) for start in torch.randint(_CRF_STRIDE, (2,)))
    colors, probabilities = images[:, rows, columns].flatten(1, 2).float(), probabilities[:, :, rows, columns]
    axes = (torch.arange(float(length)) for length in probabilities.shape[2:])
    coordinates = _CRF_STRIDE * torch.cartesian_prod(*axes).to(colors)
    features = torch.cat([coordinates.expand(len(images), -1, -1) / _SPATIAL_SIGMA, colors / _COLOR_SIGMA], dim=2)
    affinity = torch.cdist(features, features).square_().clamp_(max=_MAX_SQUARED_DISTANCE).mul_(-0.5).exp_()
    affinity.diagonal(dim1=1, dim2=2).zero_()
    probabilities = probabilities.flatten(2)
    return -(_CRF_STRIDE**4) * ((probabilities @ affinity) * probabilities).sum() / len(images)
