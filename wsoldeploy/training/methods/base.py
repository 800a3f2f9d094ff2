"""The interface between a training method and the trainer."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from wsoldeploy.pseudo_labels.registry import DEFAULT_SOURCE
from wsoldeploy.training.datasets.base import CachedDataset, TrainingContext
from wsoldeploy.training.methods.network import LocalizationNetwork
from wsoldeploy.utils.schemas import StrictModel, UnitInterval


class ScheduleConfig(StrictModel):
    """The keys and their order are part of stored cache keys."""

    epochs: int = Field(ge=1, le=1000)
    batch_size: PositiveInt
    learning_rate: PositiveFloat
    optimizer: Literal["adamw", "sgd"] = "adamw"
    weight_decay: NonNegativeFloat = 0.05
    decay_every: PositiveInt | None = None  # epochs; None selects a one-cycle schedule
    decay_factor: UnitInterval = 0.1


class MethodOptions(StrictModel):
    """A method's own settings, which a checkpoint stores. The keys and their order are part of stored cache keys."""

    derived_keys: ClassVar[tuple[str, ...]] = ()  # set from the dataset, not by a recipe


class Method[Options: MethodOptions](LocalizationNetwork):
    """A trainable network. Every subclass is constructed as `Method(classes, options)`."""

    options_class: ClassVar[type[Any]] = MethodOptions
    default_schedule: ClassVar[ScheduleConfig]
    default_source: ClassVar[str] = DEFAULT_SOURCE
    searched_keys: ClassVar[Sequence[str]] = ()  # of the options that a search samples from [0, 1]
    requires_labels: ClassVar[bool] = True
    requires_pseudo_masks: ClassVar[bool] = False  # whether it calls `TrainingContext.generate_pseudo_masks`
    head: nn.Module

    def __init__(self, classes: Sequence[str], options: Options) -> None:
        super().__init__(classes)
        self.options = options

    @abstractmethod
    def build_dataset(self, context: TrainingContext) -> CachedDataset: ...

    def initialize_weights(self, dataset: Any, context: TrainingContext) -> None:
        """Set initial weights that depend on `dataset`, which `build_dataset` returned."""

    @abstractmethod
    def compute_loss(self, *batch: Tensor) -> Tensor: ...

    def get_trainable_module(self) -> nn.Module:
        """Return the module that training modifies, and that a checkpoint stores."""
        return self.head

    def get_high_lr_modules(self) -> Sequence[nn.Module]:
        """Return the modules that use ten times the schedule's learning rate."""
        return []
