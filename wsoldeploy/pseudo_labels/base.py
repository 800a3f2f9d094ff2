"""The interface of pseudo-label sources. This module does not import torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from wsoldeploy.data.samples import VerifiedSample
from wsoldeploy.evaluation.threshold import PSEUDO_MASK_THRESHOLD
from wsoldeploy.inference.spec import TaskConfig
from wsoldeploy.pseudo_labels.config import SourceConfig
from wsoldeploy.pseudo_labels.corrections import Corrections
from wsoldeploy.pseudo_labels.pointing_game import ProposalSelection
from wsoldeploy.pseudo_labels.registry import load_source_class
from wsoldeploy.utils.class_names import sort_class_names
from wsoldeploy.utils.errors import InputError
from wsoldeploy.utils.sampling import subsample_evenly
from wsoldeploy.vision.images import ImageSource
from wsoldeploy.vision.regions import Region, find_regions, split_at_necks
from wsoldeploy.vision.types import FloatArray, FloatXyxy, Size, Xyxy


class SourceOutput(NamedTuple):
    normalized_box: FloatXyxy | None
    mask: FloatArray | None = None  # soft, at any resolution, or a stack of one per object; None if it only has boxes
    confidence: float = 1.0


class PseudoLabelSource(ABC):
    """Construction is cheap. `prepare` loads and fits the models, and is skipped if all outputs are cached.

    `samples` are the images on which the source may be fitted.
    """

    version: ClassVar[int] = 1  # part of the cache key: increment it when the outputs change
    min_class_count: ClassVar[int] = 0
    shares_features: ClassVar[bool] = False  # whether a method trains on the features that `prepare` caches

    def __init__(self, config: SourceConfig, samples: Sequence[VerifiedSample], task: TaskConfig, device: str) -> None:
        self.config, self.samples, self.task, self.device = config, samples, task, device
        self.classes = sort_class_names(label for sample in samples for label in sample.labels or ())
        self.corrections: Corrections = {}  # a source may learn from them; `train` sets them

    @property
    def description(self) -> str:
        """How the manifest describes the origin of the threshold."""
        return f"{self.task.target_name} of the source '{self.config.name}'"

    def get_cache_key(self) -> object:
        """Return everything that determines an output, other than the image and its label."""
        return None

    def select_fit_samples(self, max_count: int) -> list[VerifiedSample]:
        """Return a subset of `samples` that is stratified by class."""
        sorted_samples = sorted(self.samples, key=lambda sample: (sample.label_text or "", sample.sha256))
        return subsample_evenly(sorted_samples, max(max_count, 2 * len(self.classes)))

    @abstractmethod
    def prepare(self, work_directory: Path) -> None:
        """`work_directory` persists across an interruption."""

    @abstractmethod
    def annotate_sample(self, sample: VerifiedSample) -> SourceOutput:
        """Must be thread-safe."""


class ClassifierContext(NamedTuple):
    """A classifier's prediction for one image, which replaces the dataset's label."""

    class_name: str
    cam_peak: tuple[float, float]  # normalized x and y
    score_box: Callable[[FloatArray], float]  # the class score if only this normalized box is visible


class SingleImageSource(PseudoLabelSource):
    """A source that can also annotate one image without a dataset."""

    def prepare(self, work_directory: Path) -> None:
        self.load_models()

    @abstractmethod
    def load_models(self) -> None: ...

    @abstractmethod
    def annotate_image(self, image: ImageSource, context: ClassifierContext) -> ProposalSelection: ...


def create_mask_output(mask: FloatArray, regions: Sequence[Region], sample: VerifiedSample) -> SourceOutput:
    """The box is that of the largest of the mask's `regions`."""
    region = max(regions, key=lambda region: region.mask.sum(), default=None)
    return SourceOutput(np.divide(region.xyxy, sample.size * 2).tolist() if region else None, mask)


def find_mask_boxes(mask: FloatArray, image_size: Size) -> list[Xyxy]:
    """Return the box of each object in the soft `mask` of one class, best first."""
    return [region.xyxy for region in find_regions(mask, split_at_necks(mask >= PSEUDO_MASK_THRESHOLD), image_size)]


def create_source(
    config: SourceConfig, samples: Sequence[VerifiedSample], task: TaskConfig, device: str
) -> PseudoLabelSource:
    source = load_source_class(config.name)(config, samples, task, device)
    has_enough_labels = len(source.classes) >= source.min_class_count and all(sample.labels for sample in samples)
    if source.min_class_count and not has_enough_labels:
        raise InputError(
            f"The source {config.name} needs a label on every image, and at least {source.min_class_count} classes. "
            "auto, lost, tokencut and dino-seg need no labels."
        )
    return source
