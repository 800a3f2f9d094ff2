"""Loading and checking the training and validation samples of a dataset. Its test split is never read."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from wsoldeploy.data.dataset import TRAINING_SPLITS, Dataset, reject_multi_label
from wsoldeploy.data.samples import Sample, VerifiedSample
from wsoldeploy.data.splits import Split
from wsoldeploy.data.verification import Failures, set_intensity_range, verify_samples
from wsoldeploy.training import splitting
from wsoldeploy.training.methods.registry import DETECTOR_METHOD, MULTI_LABEL_METHOD
from wsoldeploy.utils.class_names import sort_class_names
from wsoldeploy.utils.errors import InputError, format_truncated_list
from wsoldeploy.utils.sampling import subsample_evenly
from wsoldeploy.vision.bit_depth import IntensityRange

MAX_VALIDATION_COUNT = 1000  # enough to select one threshold, and their maps fit in memory

_MIN_IMAGES_PER_CLASS, _MIN_UNLABELED_IMAGES = 3, 10
_MIN_POSITIVE_COUNT, _MIN_NEGATIVE_COUNT = 10, 10  # for the anomaly preset
_MAX_UNREADABLE_FRACTION = 0.05


@dataclass(frozen=True)
class DataSplits:
    """With cross-validation, `validation` is the subset of `training` that has a fold."""

    classes: list[str]  # empty without labels
    training: list[VerifiedSample]
    validation: list[VerifiedSample]
    failures: Failures = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    unused_samples: list[VerifiedSample] = field(default_factory=list)  # readable, but beyond a limit
    slides: list[VerifiedSample] = field(default_factory=list)  # from which the samples were cut, if they were
    critical_warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        """A validation split that was verified separately must be scaled like the training images."""
        object.__setattr__(self, "validation", set_intensity_range(self.validation, self.intensity_range))

    @property
    def intensity_range(self) -> IntensityRange | None:
        return self.training[0].intensity_range if self.training else None

    @property
    def all_samples(self) -> list[VerifiedSample]:
        return list(dict.fromkeys([*self.training, *self.validation]))

    def check_unreadable_fractions(self) -> list[str]:
        """Return a warning for each class of which more than 5% of the images could not be read."""
        failed_counts, readable_counts = (
            Counter(label for sample in samples for label in sample.labels or [None])
            for samples in (self.failures, self.slides or [*self.all_samples, *self.unused_samples])
        )
        total_counts = failed_counts + readable_counts
        return [
            f"{failed_count} of {total_counts[label]} images{f' of the class {label!r}' if label else ''} could not be "
            f"read, which is over {_MAX_UNREADABLE_FRACTION:.0%}. Repair or remove them, and train again."
            for label, failed_count in failed_counts.items()
            if failed_count > _MAX_UNREADABLE_FRACTION * total_counts[label]
        ]


def load_labeled_splits(
    dataset: Dataset,
    validation_fraction: float,
    max_per_class: int | None,
    seed: int,
    *,
    use_folds: bool = False,
    background_class: str | None = None,
    is_anomaly: bool = False,
    is_multi_label: bool = False,
    min_class_count: int = 2,
) -> DataSplits:
    """Use the dataset's validation split if it has one, and otherwise create one, or folds if `use_folds` is set.

    An image with an empty tuple of labels gets `background_class`. With `is_multi_label`, that class is removed.
    """

    def load_split(names: Sequence[str]) -> Split:
        return load_training_split(dataset, names, background_class, is_multi_label=is_multi_label)

    training_split = load_split(TRAINING_SPLITS)
    classes = validate_labels(training_split, min_class_count, allows_negatives=is_multi_label)
    validation_samples = load_split(["val"]).samples if "val" in dataset.split_loaders else []
    if is_anomaly and classes == [background_class]:  # real defects that training never saw cannot be classified
        validation_samples = [sample for sample in validation_samples if sample.label == background_class]
    if is_anomaly and validation_samples and all(sample.label != background_class for sample in validation_samples):
        raise InputError(
            f"The validation split has no image of the background class {background_class!r}, which calibrates the "
            "false alarms. Add some, or remove that split."
        )
    validate_known_classes(validation_samples, classes, allows_negatives=is_multi_label)
    training, failures = verify_samples(splitting.limit_samples_per_class(training_split.samples, max_per_class, seed))
    if is_anomaly:
        _validate_anomaly_counts(training, background_class)
    validate_class_sizes(training, classes, 1 if is_multi_label else _MIN_IMAGES_PER_CLASS)
    if is_multi_label and len(training) < _MIN_UNLABELED_IMAGES:
        raise InputError(f"Multi-label training needs {_MIN_UNLABELED_IMAGES} images, and `data` has {len(training)}.")
    if validation_samples:
        validation, validation_failures = verify_samples(subsample_evenly(validation_samples, MAX_VALIDATION_COUNT))
        return DataSplits(
            classes, training, validation, failures | validation_failures, check_duplicates(training, validation)
        )
    if use_folds:
        training, warnings = create_folds(training, validation_fraction, seed, dataset.has_explicit_groups)
        return DataSplits(
            classes, training, [sample for sample in training if sample.fold is not None], failures, warnings
        )
    return DataSplits(classes, *_create_validation_split(training, validation_fraction, seed), failures)


def load_unlabeled_splits(dataset: Dataset, validation_fraction: float, seed: int) -> DataSplits:
    """Any labels are discarded."""

    def verify_split(names: Sequence[str]) -> tuple[list[VerifiedSample], Failures]:
        return verify_samples([replace(sample, labels=None) for sample in dataset.load_split(names).samples])

    training, failures = verify_split(TRAINING_SPLITS)
    if (image_count := len({sample.sha256 for sample in training})) < _MIN_UNLABELED_IMAGES:
        raise InputError(
            f"Training without labels needs {_MIN_UNLABELED_IMAGES} distinct images, and `data` has {image_count}."
        )
    if "val" not in dataset.split_loaders:
        return DataSplits([], *_create_validation_split(training, validation_fraction, seed), failures)
    validation, validation_failures = verify_split(["val"])
    return DataSplits([], training, subsample_evenly(validation, MAX_VALIDATION_COUNT), failures | validation_failures)


def load_training_split(
    dataset: Dataset, names: Sequence[str], background_class: str | None, *, is_multi_label: bool = False
) -> Split:
    split = dataset.load_split(names)
    if not is_multi_label:
        reject_multi_label(split, f"Every method but {MULTI_LABEL_METHOD}")
    if background_class is None:
        return split

    def convert_labels(labels: tuple[str, ...]) -> tuple[str, ...]:
        return (
            tuple(name for name in labels if name != background_class)
            if is_multi_label
            else labels or (background_class,)
        )

    samples = [
        sample if sample.labels is None else replace(sample, labels=convert_labels(sample.labels))
        for sample in split.samples
    ]
    return replace(split, samples=samples)


def validate_known_classes(
    samples: Sequence[Sample], classes: Sequence[str], *, allows_negatives: bool = False
) -> None:
    def is_known(labels: tuple[str, ...] | None) -> bool:
        return set(labels) <= set(classes) if labels else allows_negatives and labels is not None

    if unknown_ids := [sample.id for sample in samples if not is_known(sample.labels)]:
        raise InputError(
            f"These validation images are in none of the training classes: {format_truncated_list(unknown_ids)}."
        )


def validate_labels(split: Split, min_class_count: int = 2, *, allows_negatives: bool = False) -> list[str]:
    """Return the class names, or raise `InputError` if the labels cannot train a classifier."""
    classes = sort_class_names(label for sample in split.samples for label in sample.labels or ())
    if split.empty_classes and classes:
        names = format_truncated_list(split.empty_classes)
        raise InputError(f"These classes have no images: {names}. Fill or remove their directories.")
    if len(classes) < min_class_count:
        raise InputError(
            f"This method needs two or more classes, as directories or in a table, but `data` has "
            f"{f'only {classes[0]!r}' if classes else 'no labels'}. `method` {DETECTOR_METHOD} needs no labels."
        )
    names_by_key: dict[str, str] = {}
    for name in classes:
        if (other_name := names_by_key.setdefault(" ".join(name.casefold().split()), name)) != name:
            raise InputError(f"The labels {other_name!r} and {name!r} differ only in case or spacing: rename one.")
    if unlabeled_ids := [sample.id for sample in split.samples if sample.labels is None]:
        names = format_truncated_list(unlabeled_ids)
        raise InputError(f"These images are in no class directory: {names}. Move them into one, or out of the dataset.")
    if not allows_negatives and (negative_ids := [sample.id for sample in split.samples if not sample.labels]):
        raise InputError(
            f"These images have an empty label, which needs `preset` anomaly or `method` {MULTI_LABEL_METHOD}: "
            f"{format_truncated_list(negative_ids)}."
        )
    return classes


def _validate_anomaly_counts(samples: Sequence[VerifiedSample], background_class: str | None) -> None:
    negative_count = len({sample.sha256 for sample in samples if sample.label == background_class})
    positive_count = len({sample.sha256 for sample in samples if sample.label != background_class})
    if negative_count < _MIN_NEGATIVE_COUNT:
        raise InputError(
            f"The anomaly preset needs {_MIN_NEGATIVE_COUNT} distinct, readable images of the background class "
            f"{background_class!r}, and `data` has {negative_count}."
        )
    if 0 < positive_count < _MIN_POSITIVE_COUNT:
        raise InputError(
            f"The anomaly preset needs {_MIN_POSITIVE_COUNT} distinct, readable images with a defect, and `data` has "
            f"{positive_count}. Add {_MIN_POSITIVE_COUNT - positive_count}, or remove them all to train from the "
            f"class {background_class!r} alone."
        )


def validate_class_sizes(
    samples: Sequence[VerifiedSample], classes: Sequence[str], min_count: int = _MIN_IMAGES_PER_CLASS
) -> None:
    counts = Counter(
        label for label, _ in {(name, sample.sha256) for sample in samples for name in sample.labels or ()}
    )
    if small_classes := [name for name in classes if counts[name] < min_count]:
        raise InputError(
            f"Too few images in {format_truncated_list(small_classes)}: each class needs {min_count} "
            f"distinct, readable images, and {small_classes[0]!r} has {counts[small_classes[0]]}."
        )


def check_duplicates(training: Sequence[VerifiedSample], validation: Sequence[VerifiedSample]) -> list[str]:
    validation_checksums = {sample.sha256 for sample in validation}
    duplicate_count = sum(sample.sha256 in validation_checksums for sample in training)
    return [f"{duplicate_count} training images are copies of validation images."] if duplicate_count else []


def _create_validation_split(
    samples: Sequence[VerifiedSample], fraction: float, seed: int
) -> tuple[list[VerifiedSample], list[VerifiedSample]]:
    training, validation = splitting.split_train_validation(
        samples, min(fraction, MAX_VALIDATION_COUNT / len(samples)), seed
    )
    return training, subsample_evenly(validation, MAX_VALIDATION_COUNT)


def create_folds(
    samples: Sequence[VerifiedSample], fraction: float, seed: int, has_explicit_groups: bool
) -> tuple[list[VerifiedSample], list[str]]:
    """Return the samples with their folds, and any warnings."""
    grouped_samples = list(map(splitting.infer_slide_group, samples))
    try:
        return splitting.assign_folds(grouped_samples, fraction, seed), []
    except splitting.TooFewGroupsError:
        if has_explicit_groups or not any(sample.group for sample in grouped_samples):
            raise
    warning = "There are too few patients or slides to hold any out, so validation shares them with training."
    return splitting.assign_folds([replace(sample, group=None) for sample in samples], fraction, seed), [warning]
