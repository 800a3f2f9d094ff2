"""Multiple-instance learning of linear detectors: a bag has a label if any of its instances has it."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from wsoldeploy.utils.sampling import subsample_evenly

_COVARIANCE_BAG_COUNT, _MAX_INSTANCES_PER_BAG = 64, 512  # from which the covariance is estimated
_SHRINKAGE = 3  # of the covariance, in units of the mean variance
_ITERATION_COUNT = 3
_ATTENTION_SHARPNESS = 1.5  # per standard deviation of a bag's scores
_NEGATIVE_WEIGHT = 0.7  # below 1, since the best instances of a negative bag resemble the class


class InstanceDetectors(NamedTuple):
    mean: Tensor
    directions: Tensor  # fold, channel, class

    def score_instances(self, instances: Tensor, fold: int | None = None) -> Tensor:
        """Return a score per class, which is 0 for the mean instance. Without `fold`, the folds are averaged."""
        return (instances - self.mean) @ (self.directions.mean(dim=0) if fold is None else self.directions[fold])


def fit_instance_detectors(
    load_bag: Callable[[int], Tensor], labels: Tensor, folds: Sequence[int] | None = None
) -> InstanceDetectors:
    """Fit one detector per class. `labels` is boolean, with the axes bag and class. One bag is in memory at a time.

    Each iteration pools the highest-scoring instances of every bag, and takes the linear discriminant between the pools
    of the positive and the negative bags. With each bag's fold in `folds`, a fold's detector uses only the pools of the
    other folds. A few bags then cannot confirm their own errors.
    """
    bags = map(load_bag, subsample_evenly(range(len(labels)), _COVARIANCE_BAG_COUNT))
    instances = torch.cat([bag[:: math.ceil(len(bag) / _MAX_INSTANCES_PER_BAG)].clone() for bag in bags])
    mean, covariance = instances.mean(dim=0), instances.T.cov()
    precision = torch.linalg.inv(covariance + _SHRINKAGE * covariance.diagonal().mean() * torch.eye(len(mean)))
    folds = folds or [0] * len(labels)
    directions = torch.zeros(1 + max(folds), len(mean), labels.shape[1])
    for iteration in range(1 + _ITERATION_COUNT):
        # The first axis is positive or negative.
        sums, counts = torch.zeros(2, *directions.shape), torch.zeros(2, len(directions), 1, labels.shape[1])
        for index, fold in enumerate(folds):
            bag, sides = load_bag(index) - mean, torch.stack([labels[index], ~labels[index]])[:, None]
            scores = bag @ directions[fold]
            logits = _ATTENTION_SHARPNESS * scores / scores.std(dim=0, correction=0).clamp(min=1e-9)
            sums[:, fold] += sides * (bag.T @ logits.softmax(dim=0))
            counts[:, fold] += sides
        if len(directions) > 1:
            sums, counts = (values.sum(dim=1, keepdim=True) - values for values in (sums, counts))
        positive_pools, negative_pools = sums / counts.clamp(min=1)
        directions = precision @ (positive_pools - (_NEGATIVE_WEIGHT if iteration else 1) * negative_pools)
    return InstanceDetectors(mean, directions)
