"""Trials: training each method once or with several sampled settings, and keeping the best checkpoint."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, TypeAdapter, ValidationError

from wsoldeploy.evaluation.threshold import select_best_epoch
from wsoldeploy.outputs.directory import OutputDirectory
from wsoldeploy.outputs.ownership import OutputFile
from wsoldeploy.training.checkpoint import CHECKPOINT_FILE, Checkpoint
from wsoldeploy.training.config import MethodConfig
from wsoldeploy.training.datasets.base import TrainingContext
from wsoldeploy.training.export.model import ModelMetadata
from wsoldeploy.training.methods.base import Method
from wsoldeploy.training.trainer import DivergenceError, EpochCallback, Trainer
from wsoldeploy.training.validation import ValidationSample, Validator
from wsoldeploy.utils.errors import InputError

logger = logging.getLogger(__name__)

TRIALS_FILE = "trials.json"

_RANDOM_TRIAL_COUNT = 5  # before TPE starts
_DECAY_EPOCH_FRACTIONS = (0.1, 0.9)  # the paper's 5 to 45 of 50 epochs


class Trial(BaseModel):
    """An entry of `trials.json`. The field names are stored keys."""

    method: str
    settings: dict[str, Any]
    mean_iou: float | None = None  # with the pseudo labels, at the best epoch; None if the first epoch diverged
    epoch: int | None = None
    accuracy: float | None = None


_TRIAL_LIST = TypeAdapter(list[Trial])


def select_best_trial(trials: Sequence[Trial]) -> Trial:
    """The earliest wins a tie."""
    return max(trials, key=lambda trial: -1 if trial.mean_iou is None else trial.mean_iou)


def suggest_config(config: MethodConfig, previous_trials: Sequence[Trial], seed: int) -> MethodConfig:
    """Sample from the search space of Murtaza et al. (WACV 2025), deterministically. The first trial uses `config`."""
    if not previous_trials:
        return config
    import optuna  # slow to import, and most runs do not search
    from optuna.distributions import FloatDistribution, IntDistribution

    min_epoch, max_epoch = (max(1, round(fraction * config.schedule.epochs)) for fraction in _DECAY_EPOCH_FRACTIONS)
    distributions = {
        **{key: FloatDistribution(1e-5, 1, log=True) for key in ("learning_rate", "weight_decay", "decay_factor")},
        "decay_every": IntDistribution(min_epoch, max_epoch),
        **{key: FloatDistribution(0, 1) for key in config.method_class.searched_keys},
    }
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    # This seed must not change, so that an interrupted search of an earlier release resumes with the same settings.
    sampler = optuna.samplers.TPESampler(
        n_startup_trials=_RANDOM_TRIAL_COUNT, seed=hash((seed, len(previous_trials))) % 2**32
    )
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for trial in previous_trials[1:]:
        parameters = {key: trial.settings[key] for key in distributions}
        study.add_trial(
            optuna.trial.create_trial(params=parameters, distributions=distributions, value=trial.mean_iou or 0)
        )
    return config.apply_overrides({"optimizer": "sgd", **study.ask(distributions).params})


@dataclass
class TrialRunner:
    """Stores the finished trials and the best checkpoint in `directory`, so that a search can resume."""

    build_method: Callable[[MethodConfig], Method[Any]]
    context: TrainingContext
    validation_samples: list[ValidationSample]
    metadata: ModelMetadata
    directory: OutputDirectory
    on_epoch_end: EpochCallback | None = None
    _best: tuple[Checkpoint, Validator] | None = None

    def run_trials(
        self, configs: Sequence[MethodConfig], trial_count: int
    ) -> tuple[Checkpoint, Validator, list[Trial]]:
        """Run `trial_count` trials per config. Return the best checkpoint, its validator, and all trials."""
        trials, total_count = self._read_trials(), len(configs) * trial_count
        for trial_index in range(len(trials), total_count):
            config_index = trial_index // trial_count
            if total_count > 1:
                logger.info("Trial %d of %d: %s", trial_index + 1, total_count, configs[config_index].name)
            config = suggest_config(configs[config_index], trials[config_index * trial_count :], self.context.seed)
            # The trials of one method share its cached dataset.
            context = replace(self.context, work_directory=self.context.work_directory / str(config_index))
            state_path = context.work_directory / f"state-{trial_index}.pt"
            trials.append(self._run_trial(config, context, state_path, trials))
            self.directory.write_file(OutputFile(TRIALS_FILE, _TRIAL_LIST.dump_json(trials, indent=2) + b"\n"))
            state_path.unlink(missing_ok=True)
        if select_best_trial(trials).mean_iou is None:
            raise DivergenceError
        if not self._best:
            checkpoint = Checkpoint.load(self.directory.path / CHECKPOINT_FILE)
            self._best = checkpoint, Validator(checkpoint.network, self.validation_samples)
        return *self._best, trials

    def _read_trials(self) -> list[Trial]:
        path = self.directory.path / TRIALS_FILE
        if not (path.is_file() and (self.directory.path / CHECKPOINT_FILE).is_file()):
            return []
        try:
            return _TRIAL_LIST.validate_json(path.read_bytes())
        except ValidationError as error:
            raise InputError(f"{path} is corrupt: delete it to run the trials again.") from error

    def _run_trial(
        self, config: MethodConfig, context: TrainingContext, state_path: Path, previous_trials: Sequence[Trial]
    ) -> Trial:
        torch.manual_seed(context.seed)
        network, trial = self.build_method(config), Trial(method=config.name, settings=config.get_settings())
        trainer, validator = Trainer(network, config.schedule, context), Validator(network, self.validation_samples)
        try:
            history = trainer.fit(lambda epoch: validator.validate().metrics, state_path, self.on_epoch_end)
        except DivergenceError:
            logger.info("The trial diverged in its first epoch.")
            return trial
        trial.epoch = select_best_epoch(history)
        trial.mean_iou, trial.accuracy = history[trial.epoch - 1]
        if select_best_trial([*previous_trials, trial]) is trial:
            checkpoint = Checkpoint(network, self.metadata._replace(history=history), self.validation_samples)
            self.directory.write_file(OutputFile(CHECKPOINT_FILE, checkpoint.serialize()))
            self._best = checkpoint, validator
        return trial
