"""The training loop, on a linear regression."""

import math
from pathlib import Path

import pytest
import torch
from torch import nn

from wsoldeploy.evaluation.threshold import EpochMetrics
from wsoldeploy.training.datasets.base import TrainingContext
from wsoldeploy.training.methods.base import Method, MethodOptions, ScheduleConfig
from wsoldeploy.training.methods.network import MapBatch
from wsoldeploy.training.trainer import DivergenceError, Trainer

pytestmark = pytest.mark.slow


class RegressionMethod(Method):
    def __init__(self):
        super().__init__([], MethodOptions())
        self.head, self.loss_offset = nn.Linear(1, 1, bias=False), 0.0
        nn.init.zeros_(self.head.weight)

    def build_dataset(self, context):
        return torch.utils.data.TensorDataset(torch.linspace(1, 2, 12)[:, None])

    def compute_loss(self, inputs):
        return (self.head(nn.functional.dropout(inputs)) - 1).square().mean() + self.loss_offset

    def predict(self, features, class_index):
        return MapBatch(features, class_index, features)


def fit_network(network, mean_ious, on_epoch_end=None, seed=0, state_path="state.pt"):
    schedule = ScheduleConfig(epochs=len(mean_ious), batch_size=2, learning_rate=0.05, optimizer="sgd")
    trainer = Trainer(network, schedule, TrainingContext([], list, Path(), seed, "cpu"))
    return trainer.fit(lambda epoch: EpochMetrics(mean_ious[epoch - 1], None), Path(state_path), on_epoch_end)


def interrupt_after_epoch_2(result):
    if result.epoch == 2:
        raise KeyboardInterrupt


def test_fit_restores_weights_of_earliest_best_epoch():
    network, weights = RegressionMethod(), {}
    fit_network(network, [10, 30, 30, 20], lambda result: weights.update({result.epoch: network.head.weight.item()}))
    assert len(set(weights.values())) == 4
    assert network.head.weight.item() == weights[2]


@pytest.mark.parametrize("mean_ious", [[10, 20, 30, 40], [40, 30, 20, 10]])
def test_fit_resumes_to_identical_weights(mean_ious):
    expected_network, network, epoch_results = RegressionMethod(), RegressionMethod(), []
    expected_history = fit_network(expected_network, mean_ious, state_path="other.pt")
    with pytest.raises(KeyboardInterrupt):
        fit_network(RegressionMethod(), mean_ious, interrupt_after_epoch_2)
    assert fit_network(network, mean_ious, epoch_results.append) == expected_history
    assert [result.epoch for result in epoch_results] == [3, 4]
    assert network.head.weight.item() == expected_network.head.weight.item()


def test_fit_depends_on_seed():
    networks = [RegressionMethod(), RegressionMethod()]
    for seed, network in enumerate(networks):
        fit_network(network, [10, 20], seed=seed, state_path=f"{seed}.pt")
    assert networks[0].head.weight.item() != networks[1].head.weight.item()


def test_fit_keeps_earlier_epochs_after_divergence(caplog):
    history = fit_network(RegressionMethod(), [10, 20], lambda result: setattr(result.network, "loss_offset", math.nan))
    assert history == [EpochMetrics(10, None)]
    assert "diverged in epoch 2" in caplog.text


def test_fit_raises_on_divergence_in_first_epoch():
    network = RegressionMethod()
    network.loss_offset = math.inf
    with pytest.raises(DivergenceError):
        fit_network(network, [10, 20])
