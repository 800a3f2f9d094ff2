"""Assignment of samples to a validation split or to cross-validation folds. Groups and duplicates stay together."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from wsoldeploy.data.samples import Sample, VerifiedSample
from wsoldeploy.utils.errors import InputError

_Labels = tuple[str, ...] | None

_MAX_FOLD_COUNT = 10
# How the tile names of Camelyon16, Camelyon17 and TCGA identify a slide or a patient.
_SLIDE_ID_PATTERN = re.compile(r"(?:normal|tumor|test|patient)_\d{3}(?=[_.-].*\d)|TCGA-\w{2}-\w{4}", re.IGNORECASE)


class TooFewGroupsError(InputError):
    def __init__(self, group_count: int) -> None:
        super().__init__(
            f"Cannot create a validation split: each of the {group_count} groups (see `group`) contains all samples "
            "of a class. Add groups, so that the classes occur in two or more."
        )


def assign_strata(label_set_counts: Mapping[_Labels, int]) -> dict[_Labels, _Labels]:
    """Stratify an image with several labels by its rarest one, since most combinations occur only once."""
    class_sizes = Counter[str]()
    for labels, count in label_set_counts.items():
        class_sizes.update(dict.fromkeys(labels or (), count))
    return {
        labels: labels and (min(labels, key=lambda name: (class_sizes[name], name)),) for labels in label_set_counts
    }


def split_train_validation(
    samples: Sequence[VerifiedSample], validation_fraction: float, seed: int
) -> tuple[list[VerifiedSample], list[VerifiedSample]]:
    """Return the training samples and the validation samples, stratified by class."""
    strata = assign_strata(Counter(sample.labels for sample in samples))
    class_sizes = Counter(strata[sample.labels] for sample in samples)
    quotas = {label: _compute_quota(size, validation_fraction) for label, size in class_sizes.items()}
    groups, validation_counts, validation_samples = _shuffle_groups(samples, seed), Counter[_Labels](), set[Sample]()
    # The second pass gives each class that is still missing its smallest group, even if that exceeds the quota.
    for is_first_pass, candidates in ((True, groups), (False, sorted(groups, key=len))):
        for group in candidates:
            counts = Counter(strata[sample.labels] for sample in group)
            empties_class = any(
                validation_counts[label] + count == class_sizes[label] for label, count in counts.items()
            )
            if group[0] in validation_samples or empties_class:
                continue
            deficits = {label: quotas[label] - validation_counts[label] for label in counts}
            reduces_error = (
                sum(abs(deficits[label]) - abs(deficits[label] - count) for label, count in counts.items()) > 0
            )
            if reduces_error if is_first_pass else any(not validation_counts[label] for label in counts):
                validation_samples.update(group)
                validation_counts += counts
    if not validation_samples:
        raise TooFewGroupsError(len(groups))
    training_samples = [sample for sample in samples if sample not in validation_samples]
    return training_samples, [sample for sample in samples if sample in validation_samples]


def estimate_validation_count(class_sizes: Iterable[int], validation_fraction: float) -> int:
    """Return the size of the split that `split_train_validation` creates if there are no groups or duplicates."""
    return sum(min(size - 1, _compute_quota(size, validation_fraction)) for size in class_sizes)


def assign_folds(samples: Sequence[VerifiedSample], fold_fraction: float, seed: int) -> list[VerifiedSample]:
    """Set each sample's `fold`. No fold gets all samples of a class, so a group that fits no fold gets None."""
    class_sizes, groups = Counter(sample.labels for sample in samples), _shuffle_groups(samples, seed)
    fold_counts = [Counter[_Labels]() for _ in range(min(_MAX_FOLD_COUNT, max(2, round(1 / fold_fraction))))]
    folds_by_sample: dict[VerifiedSample, int] = {}
    for group in sorted(groups, key=len, reverse=True):
        counts = Counter(sample.labels for sample in group)
        fold_loads = [
            (sum(fold[label] * count for label, count in counts.items()), fold.total(), fold_index)
            for fold_index, fold in enumerate(fold_counts)
            if all(fold[label] + count < class_sizes[label] for label, count in counts.items())
        ]
        if fold_loads:
            *_, fold_index = min(fold_loads)
            fold_counts[fold_index] += counts
            folds_by_sample |= dict.fromkeys(group, fold_index)
    if len({sample.labels for sample in folds_by_sample}) < min(2, len(class_sizes)):
        raise TooFewGroupsError(len(groups))
    return [replace(sample, fold=folds_by_sample.get(sample)) for sample in samples]


def infer_slide_group(sample: VerifiedSample) -> VerifiedSample:
    """If `sample` has no group, use the slide or patient ID in its file name."""
    match = _SLIDE_ID_PATTERN.search(sample.path.name)
    return replace(sample, group=match[0].casefold()) if match and not sample.group else sample


def limit_samples_per_class(samples: Sequence[Sample], max_count: int | None, seed: int) -> list[Sample]:
    """Return a random subset, in the original order. Corrected samples are selected first."""
    strata, indices_by_label = assign_strata(Counter(sample.labels for sample in samples)), defaultdict(list)
    indices = np.random.default_rng(seed).permutation(len(samples)).tolist()
    for index in sorted(indices, key=lambda index: not samples[index].is_corrected):
        indices_by_label[strata[samples[index].labels]].append(index)
    selected_indices = sorted(index for indices in indices_by_label.values() for index in indices[:max_count])
    return [samples[index] for index in selected_indices]


def _compute_quota(class_size: int, validation_fraction: float) -> int:
    return max(1, round(validation_fraction * class_size))


def _shuffle_groups(samples: Sequence[VerifiedSample], seed: int) -> list[list[VerifiedSample]]:
    """Identical files merge their groups. The order depends on the files' content, not on their names."""
    from scipy.cluster.hierarchy import DisjointSet  # slow to import, and a dry run does not need it

    sorted_samples = sorted(samples, key=lambda sample: sample.sha256)
    components = DisjointSet(sample.sha256 for sample in sorted_samples)
    for sample in sorted_samples:
        if sample.group:
            components.add(("group", sample.group))
            components.merge(sample.sha256, ("group", sample.group))
    samples_by_root = defaultdict(list)
    for sample in sorted_samples:
        samples_by_root[components[sample.sha256]].append(sample)
    groups = list(samples_by_root.values())
    return [groups[index] for index in np.random.default_rng(seed).permutation(len(groups))]
