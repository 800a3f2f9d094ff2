"""The teacher. Synthetic defects teach it extent, and the labels of the positives teach it which deviations matter."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import batched

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from wsoldeploy.nn.anomaly import (
    UPSAMPLE_FACTOR,
    AnomalyHeads,
    compute_mask_losses,
    compute_peak_logits,
    compute_presence_losses,
)
from wsoldeploy.pseudo_labels.anomaly.corrected_views import CorrectedViews, compute_correction_loss
from wsoldeploy.pseudo_labels.anomaly.features import ViewFeatures
from wsoldeploy.utils.progress import track_progress
from wsoldeploy.vision.types import FloatArray

UNCERTAIN_VALUE = 0.3  # in a pseudo mask, of the elements that may or may not belong to a defect

_CENTERING = (0.0, 0.7)  # the second head finds subtle textures, and the first one finds large lesions
_STEP_COUNT, _STEPS_PER_WINDOW_SELECTION = 600, 100
_LEARNING_RATE, _WEIGHT_DECAY = 0.005, 0.05
_PRESENCE_WEIGHT = 0.125
# Without this constraint on the positives, a head marks whole images that resemble them.
_BACKGROUND_FRACTION, _BACKGROUND_WEIGHT = 0.3, 0.3
_RAMP_FRACTION = 1 / 3  # of the steps, in which the positives' weight rises from 0
_INFERENCE_BATCH_SIZE = 16

_MIN_PEAK_LOGIT = 2.0  # every positive has a defect, so lower logits are raised to this peak
_AFFINITY_TEMPERATURE, _DISTANCE_PENALTY, _PROPAGATION_STEPS = 0.1, 0.03, 2
_FOREGROUND_THRESHOLD, _BACKGROUND_THRESHOLD = 0.4, 0.15
_PEAK_CONTEXT_SIZE, _MIN_PEAK_CONTRAST = 9, 2.0  # map elements, and logits
_SECONDARY_FOREGROUND_LOGIT, _SECONDARY_BACKGROUND_LOGIT = -1.5, -5.0


def train_teacher(
    features: ViewFeatures, corrected_views: CorrectedViews, channel_count: int, device: str
) -> AnomalyHeads:
    torch.manual_seed(0)
    heads, bags = AnomalyHeads(channel_count, _CENTERING).to(device), defaultdict(list)
    for index in features.positive_indices:
        bags[features.views[index].sample, features.views[index].copy_index].append(index)
    optimizer = torch.optim.AdamW(heads.parameters(), weight_decay=_WEIGHT_DECAY, fused=True)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, _LEARNING_RATE, _STEP_COUNT, pct_start=0.1)
    with track_progress("Training the teacher", _STEP_COUNT) as add_steps:
        for step in range(_STEP_COUNT):
            if step % _STEPS_PER_WINDOW_SELECTION == 0:
                candidates = [_select_top_window(heads.eval(), features, bag, device) for bag in bags.values()]
            known_count = len(indices := features.sample_known_indices())
            indices += features.sample_positive_indices(candidates)
            corrected_indices, targets = corrected_views.sample_views()
            inputs, masks = features.load_batch(indices + corrected_indices)
            logits, corrected_logits = heads.train()(inputs.to(device)).tensor_split([len(indices)])
            loss = compute_mask_losses(logits[:known_count], masks[:known_count].to(device)).mean()
            loss = loss + min(1, step / _STEP_COUNT / _RAMP_FRACTION) * _compute_positive_loss(logits[known_count:])
            if corrected_indices:
                loss = loss + compute_correction_loss(corrected_logits, targets.to(device))
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(heads.parameters(), 1)
            optimizer.step()
            scheduler.step()
            add_steps(1)
    return heads.cpu().eval().requires_grad_(False)


def compute_window_masks(logits: Tensor, features: Tensor) -> list[FloatArray]:
    """Return a pseudo mask for each window of one positive image, from the teacher's mean logits.

    The teacher marks the most distinctive part of a defect, so its map is propagated to similar nearby patches.
    """
    peak, max_logit = compute_peak_logits(logits).max(), logits.max()
    probabilities = (logits + (_MIN_PEAK_LOGIT - peak).clamp(min=0)).sigmoid()
    propagated = torch.stack([_propagate_map(*window) for window in zip(probabilities, features, strict=True)])
    scores = torch.maximum(propagated / propagated.max().clamp(min=0.5), probabilities * (logits > peak - 2))
    is_seed, masks = logits > min(float(max_logit) - 1, _MIN_PEAK_LOGIT), []
    for window_scores, window_seeds in zip(scores.numpy(), is_seed.numpy(), strict=True):
        _, components = cv2.connectedComponents((window_scores > _FOREGROUND_THRESHOLD).view(np.uint8))
        is_foreground = np.isin(components, components[window_seeds]) & (components > 0)
        masks.append(np.maximum(is_foreground, UNCERTAIN_VALUE * (window_scores >= _BACKGROUND_THRESHOLD), dtype="f4"))
    return list(np.maximum(masks, _mark_secondary_defects(logits).numpy()))


def _mark_secondary_defects(logits: Tensor) -> Tensor:
    """Return masks of the local maxima. The labels need only one defect per image, so the others have lower logits."""
    local_means = functional.avg_pool2d(logits, _PEAK_CONTEXT_SIZE, 1, _PEAK_CONTEXT_SIZE // 2, count_include_pad=False)
    values = torch.where(
        logits > _SECONDARY_FOREGROUND_LOGIT, 1, UNCERTAIN_VALUE * (logits > _SECONDARY_BACKGROUND_LOGIT)
    )
    return values * (logits - local_means > _MIN_PEAK_CONTRAST)


def _compute_positive_loss(logits: Tensor) -> Tensor:
    elements = logits.flatten(2)
    lowest = elements.topk(int(_BACKGROUND_FRACTION * elements.shape[2]), largest=False, sorted=False).values
    background_loss = functional.softplus(lowest).mean()
    return _PRESENCE_WEIGHT * compute_presence_losses(logits).mean() + _BACKGROUND_WEIGHT * background_loss


@torch.no_grad()
def _select_top_window(heads: AnomalyHeads, features: ViewFeatures, indices: Sequence[int], device: str) -> int:
    """A label applies to an image, so only its most anomalous window is assumed to have a defect."""
    if len(indices) == 1:
        return indices[0]
    batches = (features.load_batch(batch)[0] for batch in batched(indices, _INFERENCE_BATCH_SIZE, strict=False))
    peaks = torch.cat([compute_peak_logits(heads(batch.to(device)).mean(dim=1)) for batch in batches])
    return indices[int(peaks.argmax())]


def _propagate_map(probabilities: Tensor, features: Tensor) -> Tensor:
    grid_size, patches = features.shape[1], features.flatten(1).T
    patches = functional.normalize(patches - patches.mean(dim=0))
    coordinates = torch.cartesian_prod(*[torch.arange(float(grid_size))] * 2)
    distances = torch.cdist(coordinates, coordinates)
    affinities = patches @ patches.T / _AFFINITY_TEMPERATURE - _DISTANCE_PENALTY * distances**2
    transitions = affinities.fill_diagonal_(-torch.inf).softmax(dim=1)
    values = functional.avg_pool2d(probabilities[None], UPSAMPLE_FACTOR).flatten()
    for _ in range(_PROPAGATION_STEPS):
        values = transitions @ values
    resized: Tensor = functional.interpolate(values.view(1, 1, grid_size, -1), probabilities.shape, mode="bilinear")
    return resized[0, 0]
