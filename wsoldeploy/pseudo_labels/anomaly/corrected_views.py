"""Learning from corrected defects. They are few, so every batch of the teacher and of the student has some."""

import math
from collections.abc import Sequence
from functools import lru_cache, reduce

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from wsoldeploy.data.samples import VerifiedSample
from wsoldeploy.nn.anomaly import compute_mask_losses
from wsoldeploy.pseudo_labels.anomaly.views import View
from wsoldeploy.pseudo_labels.corrections import MAX_MASK_SIDE, CorrectedObject, Corrections
from wsoldeploy.vision.images import compute_fit_size
from wsoldeploy.vision.types import FloatArray

_MAX_VIEW_COUNT, _IMAGES_PER_VIEW = 4, 4  # in a batch; one or two corrections must not dominate it
_INTERIOR_WEIGHT, _PROJECTION_DICE_WEIGHT, _PROJECTION_ENTROPY_WEIGHT = 0.5, 0.5, 0.25
_EXCLUDING_LOGIT = -30.0


class CorrectedViews:
    """The views that show a corrected defect. Each target has two channels: the extent, and the interior."""

    def __init__(self, views: Sequence[View], corrections: Corrections, map_size: int) -> None:
        @lru_cache(1)  # the views of an image are adjacent
        def render_masks(sample: VerifiedSample) -> list[FloatArray]:
            size, objects = compute_fit_size(sample.size, MAX_MASK_SIDE), corrections[sample.path].objects
            renderers = CorrectedObject.render_extent, CorrectedObject.render_interior
            return [reduce(np.maximum, (render(item, size) for item in objects)) for render in renderers]

        self._map_size, self._targets = map_size, dict[int, Tensor]()
        for index, view in enumerate(views):
            if view.sample.is_corrected and corrections[view.sample.path].objects:
                target = np.stack([view.crop_mask(mask, map_size) for mask in render_masks(view.sample)])
                if peak := target.max():  # a defect that is thinner than a map element must still reach 1
                    self._targets[index] = torch.from_numpy(target / peak)
        image_count = len({views[index].sample for index in self._targets})
        self._indices = list(self._targets)
        self._view_count = min(_MAX_VIEW_COUNT, math.ceil(image_count / _IMAGES_PER_VIEW))

    def sample_views(self) -> tuple[list[int], Tensor]:
        """Return the indices and the targets for one batch. Without corrections, no random number is drawn."""
        if not self._view_count:
            return [], torch.zeros(0, 2, self._map_size, self._map_size)
        indices = [self._indices[index] for index in torch.randint(len(self._indices), (self._view_count,)).tolist()]
        return indices, torch.stack([self._targets[index] for index in indices])


def compute_correction_loss(logits: Tensor, targets: Tensor, weights: Tensor | float = 1.0) -> Tensor:
    """`weights` is per view and head.

    Nothing outside of the extent is a defect, and each of its rows and columns has one (Tian et al. 2021, BoxInst).
    """
    extents, interiors = targets.unbind(dim=1)
    is_outside = extents == 0
    losses = compute_mask_losses(logits, torch.zeros_like(extents), is_outside.float())
    losses = losses + _INTERIOR_WEIGHT * compute_mask_losses(
        logits, interiors, (is_outside | (interiors > 0.5)).float()
    )
    inside_logits = logits + _EXCLUDING_LOGIT * is_outside[:, None]
    for axis in (2, 3):
        expected = extents[:, None].amax(dim=axis)
        is_crossed = expected > 0
        peaks = torch.where(is_crossed, inside_logits.amax(dim=axis), logits.amax(dim=axis))
        actual = peaks.sigmoid()
        dice = (2 * (actual * expected).sum(dim=2) + 0.1) / ((actual.square() + expected.square()).sum(dim=2) + 0.1)
        entropy = ((functional.softplus(peaks) - peaks * expected) * is_crossed).sum(dim=2) / is_crossed.sum(dim=2)
        losses = losses + _PROJECTION_DICE_WEIGHT * (1 - dice) + _PROJECTION_ENTROPY_WEIGHT * entropy
    return (losses * weights).mean(dim=1).sum() / _MAX_VIEW_COUNT
