"""The inputs and the interface of a training dataset."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from torch import Tensor
from torch.utils.data import Dataset

from wsoldeploy.data.samples import VerifiedSample
from wsoldeploy.pseudo_labels.cache import PseudoLabel
from wsoldeploy.pseudo_labels.corrections import Corrections
from wsoldeploy.utils.array_cache import ArrayCache


@dataclass(frozen=True)
class TrainingContext:
    """Everything that a method may learn from."""

    samples: Sequence[VerifiedSample]
    generate_pseudo_masks: Callable[[], list[PseudoLabel]]  # one per sample
    work_directory: Path  # persists across an interruption
    seed: int
    device: str
    source_directory: Path | None = None  # where a source that shares its features has cached them
    corrections: Corrections = field(default_factory=dict)  # `generate_pseudo_masks` has already applied them


class CachedDataset(Dataset[Sequence[Tensor]], ABC):
    """A dataset that is backed by an `ArrayCache`, and is indexed by whole batches."""

    cache: ArrayCache

    def __len__(self) -> int:
        return len(self.cache)

    @abstractmethod
    def __getitem__(self, indices: Sequence[int]) -> Sequence[Tensor]:
        """Return the arguments of the method's `compute_loss`."""
