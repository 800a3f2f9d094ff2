"""Samples. No type in this module can hold a ground-truth box or mask."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from wsoldeploy.utils.sampling import subsample_evenly
from wsoldeploy.vision.bit_depth import IntensityRange, IntensityStatistics
from wsoldeploy.vision.images import ScaledImageFile
from wsoldeploy.vision.types import Size


@dataclass(frozen=True)
class Sample:
    """An image with its image-level labels.

    Attributes:
        id: The path within the dataset, with forward slashes.
        labels: The classes in the image. () means that it contains none, and None means that it is unlabeled.
        group: A patient or slide, whose images must all be in the same split.
        is_corrected: Whether the user passed a correction for it, so that no limit on the images may omit it.
    """

    id: str
    path: Path
    labels: tuple[str, ...] | None = None
    group: str | None = None
    is_corrected: bool = False

    @property
    def label(self) -> str | None:
        """The only label, or None if there is none. For code that supports only single-label data."""
        (label,) = self.labels or (None,)
        return label

    @property
    def label_text(self) -> str | None:
        """All labels in one string, or None if there is none. For a single label, it equals `label`."""
        return "; ".join(self.labels or ()) or None


@dataclass(frozen=True, kw_only=True)
class VerifiedSample(Sample):
    """A sample whose image has been decoded successfully."""

    size: Size
    sha256: str
    fold: int | None = None  # in cross-validation, the index of the head that is not trained on it
    intensity_statistics: IntensityStatistics | None = None  # None for an 8-bit image
    intensity_range: IntensityRange | None = None  # of the dataset; None scales each deep image by its own values

    @property
    def image_source(self) -> ScaledImageFile:
        """What training passes to a decoder. `path` alone would ignore the dataset's intensity range."""
        return ScaledImageFile(self.path, self.intensity_range)

    @property
    def content_key(self) -> str:
        """Identifies the decoded pixels, for cache keys."""
        return f"{self.sha256} {self.intensity_range!r}" if self.intensity_statistics else self.sha256


def get_fingerprints(samples: Sequence[VerifiedSample]) -> list[tuple[str, str | None]]:
    """Return each sample's content key and label, for cache keys."""
    return [(sample.content_key, sample.label_text) for sample in samples]


def sample_class_balanced_indices(samples: Sequence[VerifiedSample], count: int) -> list[int]:
    """Return about `count` indices into `samples`, equally many per class. Repetitions of an index are adjacent."""
    indices_by_label = defaultdict(list)
    for index in sorted(range(len(samples)), key=lambda index: (samples[index].label, samples[index].sha256)):
        indices_by_label[samples[index].label].append(index)
    count_per_class, balanced_indices = -(-count // len(indices_by_label)), []
    for indices in indices_by_label.values():
        repeat_count = -(-count_per_class // len(indices))
        balanced_indices += subsample_evenly([index for index in indices for _ in range(repeat_count)], count_per_class)
    return balanced_indices
