"""The training loop. It keeps the epoch that localizes best, and resumes after an interruption."""

import logging
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, OneCycleLR, StepLR
from torch.utils.data import DataLoader

from wsoldeploy.evaluation.threshold import EpochMetrics, select_best_epoch
from wsoldeploy.training.datasets.base import CachedDataset, TrainingContext
from wsoldeploy.training.methods.base import Method, ScheduleConfig
from wsoldeploy.training.results import EpochResult
from wsoldeploy.training.state_dicts import get_stored_state, load_stored_state, serialize_with_torch
from wsoldeploy.utils.errors import ModelError
from wsoldeploy.utils.files import write_file
from wsoldeploy.utils.progress import track_progress

logger = logging.getLogger(__name__)

EpochCallback = Callable[[EpochResult], None]

_HIGH_LR_FACTOR = 10
_SGD_MOMENTUM = 0.9  # with step decay; the one-cycle schedule varies it from 0.85 to 0.95
_WARMUP_FRACTION = 0.11
_MAX_GRADIENT_NORM = 1.0  # with AdamW


class DivergenceError(ModelError):
    def __init__(self) -> None:
        super().__init__("Training diverged in its first epoch: lower the learning rate.")


class Trainer:
    """Moves `network` to the context's device, builds its dataset, and initializes its weights."""

    def __init__(self, network: Method[Any], schedule: ScheduleConfig, context: TrainingContext) -> None:
        self._network, self._schedule, self._context = network.to(context.device), schedule, context
        self._dataset: CachedDataset = network.build_dataset(context)
        network.initialize_weights(self._dataset, context)
        self._module = network.get_trainable_module()
        self._steps_per_epoch = math.ceil(len(self._dataset) / schedule.batch_size)
        self._optimizer = self._create_optimizer()
        self._scheduler = self._create_scheduler()

    def fit(
        self, validate_epoch: Callable[[int], EpochMetrics], state_path: Path, on_epoch_end: EpochCallback | None = None
    ) -> list[EpochMetrics]:
        """Train, load the weights of the best epoch, and return the history. Resume from `state_path` if it exists."""
        history, best_state = self._load_state(state_path) if state_path.is_file() else ([], {})
        for epoch in range(len(history) + 1, self._schedule.epochs + 1):
            if not self._train_epoch(epoch):
                if not history:
                    raise DivergenceError
                logger.warning("Training diverged in epoch %d, so the best earlier epoch is kept.", epoch)
                break
            history.append(metrics := validate_epoch(epoch))
            accuracy = "" if metrics.accuracy is None else f", classification accuracy {metrics.accuracy:.1f}%"
            logger.info(
                "Validation: agreement %.1f with the %s%s", metrics.mean_iou, self._network.task.target_name, accuracy
            )
            if select_best_epoch(history) == epoch:
                best_state = get_stored_state(self._module)
            self._save_state(state_path, history, best_state)
            if on_epoch_end:
                on_epoch_end(EpochResult(epoch, *metrics, self._network))
        load_stored_state(self._module.eval(), best_state)
        return history

    def _train_epoch(self, epoch: int) -> bool:
        """Return False if the loss is not finite."""
        device = self._context.device
        # Each epoch has its own seed, so that a resumed run equals an uninterrupted one.
        torch.manual_seed(int(np.random.SeedSequence([self._context.seed, epoch]).generate_state(1)[0]))
        batches = [indices.tolist() for indices in torch.randperm(len(self._dataset)).split(self._schedule.batch_size)]
        loader = DataLoader(self._dataset, batch_size=None, sampler=batches, pin_memory=device == "cuda")
        self._module.train()
        with track_progress(f"Epoch {epoch}/{self._schedule.epochs}", self._steps_per_epoch) as add_steps:
            for batch in loader:
                self._optimizer.zero_grad()
                loss = self._network.compute_loss(*(tensor.to(device, non_blocking=True) for tensor in batch))
                if not loss.isfinite():
                    return False
                loss.backward()
                if self._schedule.optimizer == "adamw":
                    torch.nn.utils.clip_grad_norm_(self._module.parameters(), _MAX_GRADIENT_NORM)
                self._optimizer.step()
                self._scheduler.step()
                add_steps(1)
        return True

    def _create_optimizer(self) -> Optimizer:
        schedule, modules = self._schedule, self._network.get_high_lr_modules()
        high_lr_parameters = {parameter for module in modules for parameter in module.parameters()}
        trainable_parameters = [parameter for parameter in self._module.parameters() if parameter.requires_grad]
        groups: list[dict[str, Any]] = [
            {"params": parameters, "lr": schedule.learning_rate * (_HIGH_LR_FACTOR if is_high_lr else 1)}
            for is_high_lr in (False, True)
            if (
                parameters := [
                    parameter for parameter in trainable_parameters if (parameter in high_lr_parameters) == is_high_lr
                ]
            )
        ]
        if schedule.optimizer == "sgd":
            return torch.optim.SGD(groups, momentum=_SGD_MOMENTUM, weight_decay=schedule.weight_decay, nesterov=True)
        return torch.optim.AdamW(groups, weight_decay=schedule.weight_decay, fused=True)

    def _create_scheduler(self) -> LRScheduler:
        schedule = self._schedule
        if schedule.decay_every:
            return StepLR(self._optimizer, schedule.decay_every * self._steps_per_epoch, schedule.decay_factor)
        max_rates = [group["lr"] for group in self._optimizer.param_groups]
        return OneCycleLR(
            self._optimizer, max_rates, schedule.epochs * self._steps_per_epoch, pct_start=_WARMUP_FRACTION
        )

    def _save_state(self, path: Path, history: list[EpochMetrics], best_state: dict[str, torch.Tensor]) -> None:
        state = {
            "history": [tuple(metrics) for metrics in history],
            "best": best_state,
            "head": get_stored_state(self._module),
            "optimizer": self._optimizer.state_dict(),
            "schedule": self._scheduler.state_dict(),
        }
        write_file(path, serialize_with_torch(state))

    def _load_state(self, path: Path) -> tuple[list[EpochMetrics], dict[str, torch.Tensor]]:
        state = torch.load(path, map_location="cpu", weights_only=True)
        load_stored_state(self._module, state["head"])
        self._optimizer.load_state_dict(state["optimizer"])
        self._scheduler.load_state_dict(state["schedule"])
        return [EpochMetrics(*metrics) for metrics in state["history"]], state["best"]
