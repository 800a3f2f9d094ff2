"""Ridge and logistic regression on frozen features."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

_CHUNK_SIZE = 8192  # tokens


class LinearProbe(NamedTuple):
    weights: Tensor
    bias: Tensor

    def __call__(self, tokens: Tensor) -> Tensor:
        return tokens @ self.weights + self.bias


def create_ridge_solver(tokens: Tensor) -> Callable[[Tensor, float], LinearProbe]:
    """One eigendecomposition serves all targets and penalties. A penalty is in units of the mean feature variance.

    The targets have one value per token, or one more axis for several outputs.
    """
    rows = tokens.flatten(0, -2)
    center = rows.mean(dim=0)
    scatter_matrix = sum((chunk - center).T @ (chunk - center) for chunk in rows.split(_CHUNK_SIZE))
    eigenvalues, eigenvectors = torch.linalg.eigh(scatter_matrix)
    mean_eigenvalue = eigenvalues.mean().clamp(min=1e-6)  # 0 if all tokens are equal

    def fit_ridge(targets: Tensor, penalty: float) -> LinearProbe:
        targets = targets.flatten(0, tokens.ndim - 2)
        target_mean = targets.mean(dim=0)
        projection = (targets - target_mean).t() @ rows @ eigenvectors
        weights = eigenvectors @ (projection / (eigenvalues + penalty * mean_eigenvalue)).t()
        return LinearProbe(weights, target_mean - center @ weights)

    return fit_ridge


def fit_logistic_regression(
    features: Tensor, labels: Tensor, class_count: int, weight_decay: float = 1e-3
) -> nn.Linear:
    linear = nn.Linear(features.shape[1], class_count)
    for parameter in linear.parameters():
        nn.init.zeros_(parameter)
    optimizer = torch.optim.LBFGS(linear.parameters(), max_iter=200, line_search_fn="strong_wolfe")

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        loss = functional.cross_entropy(linear(features), labels) + weight_decay * linear.weight.square().sum()
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    return linear.requires_grad_(False)
