"""Fitting a linear probe that is positive on foreground patches, from image-level labels.

The probe starts as a patch classifier for the image's label. Self-training on its own sharpened predictions then
converges to a split that the features support. Tensors of scores have the axes window and patch.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from wsoldeploy.nn.linear_probe import LinearProbe, create_ridge_solver

_SHARPENING_GAIN = 3
_ITERATIONS_WITH_BACKGROUND, _ITERATIONS_WITHOUT_BACKGROUND = 12, 40
_TWO_MEANS_ITERATIONS = 12
_MIN_COHERENCE_RATIO = 1.5  # by which the two-means probe must exceed the mean probe
_WEAK_PENALTY, _STRUCTURE_PENALTY, _STRONG_PENALTY = 1.0, 10.0, 300.0  # ridge, in units of the mean feature variance


def fit_probe_with_background(tokens: Tensor, candidate_mask: Tensor, affinity: Tensor | None = None) -> LinearProbe:
    """Patches outside of `candidate_mask` are known to be background. The others may be either.

    With each window's `affinity`, the scores are smoothed within structures, and the penalty is higher. The probe then
    follows the main kinds of tissue, and not the faint signs by which the stroma near a tumor reveals the label too.
    """
    penalty = _WEAK_PENALTY if affinity is None else _STRUCTURE_PENALTY

    def compute_smooth_scores(probe: LinearProbe) -> Tensor:
        return smooth_scores(probe(tokens), 1) if affinity is None else (affinity @ probe(tokens)[..., None])[..., 0]

    fit_ridge, max_targets = create_ridge_solver(tokens), torch.where(candidate_mask, 1.0, -1.0)
    is_adjacent_background = ~candidate_mask & candidate_mask.any(dim=1, keepdim=True)

    def calibrate_probe(probe: LinearProbe) -> LinearProbe:
        """Map known background in mixed windows to -1, and the upper cluster of the candidates to 1."""
        scores = compute_smooth_scores(probe)
        background_mean, candidate_scores = scores[is_adjacent_background].mean(), scores[candidate_mask]
        foreground_mean = candidate_scores.mean()
        for _ in range(_TWO_MEANS_ITERATIONS):
            cutoff = torch.minimum((background_mean + foreground_mean) / 2, foreground_mean)
            foreground_mean = candidate_scores[candidate_scores >= cutoff].mean()
        scale = ((foreground_mean - background_mean) / 2).clamp(min=1e-6)
        return LinearProbe(probe.weights / scale, (probe.bias - background_mean) / scale - 1)

    probe = calibrate_probe(fit_ridge(max_targets, penalty))
    for _ in range(_ITERATIONS_WITH_BACKGROUND):
        targets = torch.minimum((_SHARPENING_GAIN * compute_smooth_scores(probe)).tanh(), max_targets)
        probe = calibrate_probe(fit_ridge(targets, penalty))
    return probe


def fit_probe_without_background(tokens: Tensor, class_indices: Tensor) -> LinearProbe:
    """Find the foreground as the patches that discriminate between the classes."""
    fit_ridge, evidence = create_ridge_solver(tokens), torch.zeros(tokens.shape[:2])
    for is_member in functional.one_hot(class_indices).float().T:
        evidence += fit_ridge(is_member[:, None].expand_as(evidence), _WEAK_PENALTY)(tokens) * is_member[:, None]
    evidence = (evidence - evidence.mean(dim=1, keepdim=True)) / evidence.std(dim=1, keepdim=True).clamp(min=1e-6)
    # The evidence is noisy, so a strong penalty restricts it to the main directions of within-window variance.
    initial_scores = create_ridge_solver(tokens - tokens.mean(dim=1, keepdim=True))(evidence, _STRONG_PENALTY)(tokens)

    def self_train_probe(compute_cutoff: Callable[[Tensor], Tensor]) -> LinearProbe:
        scores = initial_scores
        for _ in range(_ITERATIONS_WITHOUT_BACKGROUND):
            scores = fill_holes(reshape_to_grids(scores)).flatten(1)
            probe = fit_ridge(
                (_SHARPENING_GAIN * (scores - compute_cutoff(scores)) / scores.std()).tanh(), _WEAK_PENALTY
            )
            scores = probe(tokens)
        return probe

    # The mean is the more stable cutoff, but it pads a small foreground with whole windows or with noise.
    mean_probe, two_means_probe = self_train_probe(torch.mean), self_train_probe(_compute_two_means_cutoff)
    coherence, mean_coherence = _measure_coherence(two_means_probe(tokens)), _measure_coherence(mean_probe(tokens))
    return two_means_probe if coherence > _MIN_COHERENCE_RATIO * mean_coherence else mean_probe


def reshape_to_grids(scores: Tensor) -> Tensor:
    grid_size = round(scores.shape[1] ** 0.5)
    return scores.reshape(-1, 1, grid_size, grid_size)


def smooth_scores(scores: Tensor, pass_count: int) -> Tensor:
    grids = reshape_to_grids(scores)
    for _ in range(pass_count):
        grids = functional.avg_pool2d(grids, 3, 1, 1, count_include_pad=False)
    return grids.flatten(1)


def fill_holes(grids: Tensor) -> Tensor:
    """Apply grayscale hole filling by morphological reconstruction, so that a lumen belongs to its gland."""
    filled = grids.clone()
    filled[..., 1:-1, 1:-1] = grids.max()
    while not torch.equal(filled, eroded := torch.maximum(grids, -functional.max_pool2d(-filled, 3, 1, 1))):
        filled = eroded
    return filled


def _compute_two_means_cutoff(scores: Tensor) -> Tensor:
    cutoff = scores.mean()
    for _ in range(_TWO_MEANS_ITERATIONS):
        cutoff = (scores[scores >= cutoff].mean() + scores[scores <= cutoff].mean()) / 2
    return cutoff


def _measure_coherence(scores: Tensor) -> Tensor:
    """Return the fraction of the mask's variance at the scale of regions, between single patches and whole windows."""
    mask = (scores > 0).float()
    # Tokens encode their position, so a probe can output the same smooth mask in all windows, whatever their content.
    return smooth_scores(mask - mask.mean(dim=0), 1).var(dim=1).mean() / mask.var().clamp(min=1e-6)
