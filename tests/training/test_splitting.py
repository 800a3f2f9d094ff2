from collections import Counter
from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest

from tests.support.training import create_sample
from wsoldeploy.training.splitting import (
    TooFewGroupsError,
    assign_folds,
    infer_slide_group,
    limit_samples_per_class,
    split_train_validation,
)

SAMPLES = [create_sample(index, label) for index, label in enumerate("a" * 50 + "b" * 10 + "c" * 2)]
# The last sample is a copy of one of patient 0, so patients 0 and 2 must stay together.
GROUPED_SAMPLES = [
    *(create_sample(index, "ab"[index // 30], f"patient {index // 6}") for index in range(60)),
    create_sample(60, "a", "patient 2", sha256="0001"),
]
ONE_GROUP_PER_CLASS = [create_sample(index, label, label) for index, label in enumerate("aaabbb")]


def count_labels(samples):
    return Counter(sample.label for sample in samples)


@pytest.mark.parametrize(
    ("fraction", "expected"), [(0.2, {"a": 10, "b": 2, "c": 1}), (0.278, {"a": 14, "b": 3, "c": 1})]
)
def test_split_train_validation_is_stratified(fraction, expected):
    training, validation = split_train_validation(SAMPLES, fraction, 0)
    assert count_labels(validation) == expected
    assert Counter(training + validation) == Counter(SAMPLES)


@pytest.mark.parametrize(("seed", "is_equal"), [(0, True), (1, False)])
def test_split_train_validation_depends_on_seed_but_not_on_order(seed, is_equal):
    _, expected = split_train_validation(SAMPLES, 0.2, 0)
    assert (set(split_train_validation(SAMPLES[::-1], 0.2, seed)[1]) == set(expected)) == is_equal


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("attribute", ["group", "sha256"])
def test_split_train_validation_keeps_groups_and_duplicates_together(attribute, seed):
    training, validation = split_train_validation(GROUPED_SAMPLES, 0.2, seed)
    assert set(count_labels(training)) == {"a", "b"}
    assert set(count_labels(validation)) == {"a", "b"}
    assert {getattr(sample, attribute) for sample in training}.isdisjoint(
        getattr(sample, attribute) for sample in validation
    )


def test_split_train_validation_uses_smallest_group_if_all_exceed_quota():
    groups = "p" * 9 + "q" * 7 + "r" * 8
    _, validation = split_train_validation(
        [create_sample(index, "a", group) for index, group in enumerate(groups)], 0.1, 0
    )
    assert [sample.group for sample in validation] == ["q"] * 7


@pytest.mark.parametrize("split_samples", [split_train_validation, assign_folds])
def test_splitting_rejects_one_group_per_class(split_samples):
    with pytest.raises(TooFewGroupsError, match="each of the 2 groups"):
        split_samples(ONE_GROUP_PER_CLASS, 0.2, 0)


@pytest.mark.parametrize(("fraction", "fold_count"), [(0.2, 5), (0.9, 2), (0.01, 10)])
def test_assign_folds_balances_each_class(fraction, fold_count):
    counts = Counter((sample.label, sample.fold) for sample in assign_folds(SAMPLES[:60], fraction, 0))
    assert counts == {
        (label, fold): size // fold_count for label, size in (("a", 50), ("b", 10)) for fold in range(fold_count)
    }


def test_assign_folds_balances_groups_of_unequal_size():
    samples = [
        create_sample(index, label, label + group) for index, (label, group) in enumerate(product("ab", "ppppqrst"))
    ]
    counts = Counter((sample.label, sample.fold) for sample in assign_folds(samples, 0.5, 0))
    assert counts == dict.fromkeys(product("ab", (0, 1)), 4)


def test_assign_folds_keeps_groups_and_duplicates_together():
    group_folds = {(sample.group, sample.fold) for sample in assign_folds(GROUPED_SAMPLES, 0.2, 0)}
    assert len(group_folds) == 10
    assert dict(group_folds)["patient 0"] == dict(group_folds)["patient 2"]


def test_assign_folds_omits_group_that_holds_whole_class():
    samples = assign_folds([*SAMPLES[:60], create_sample(60, "c", "p"), create_sample(61, "c", "p")], 0.2, 0)
    assert [sample.id for sample in samples if sample.fold is None] == ["60", "61"]


@pytest.mark.parametrize(
    ("file_name", "group", "expected"),
    [
        ("Patch_Tumor_012.tif_x_3.png", None, "tumor_012"),
        ("TCGA-A1-B2C3-01Z_7.png", None, "tcga-a1-b2c3"),
        ("tumor_012.png", None, None),
        ("Patch_Tumor_012.tif_x_3.png", "explicit", "explicit"),
    ],
)
def test_infer_slide_group_parses_file_name(file_name, group, expected):
    assert infer_slide_group(replace(create_sample(0, "a", group), path=Path(file_name))).group == expected


def test_limit_samples_per_class_keeps_order():
    samples = limit_samples_per_class(SAMPLES, 3, 0)
    assert count_labels(samples) == {"a": 3, "b": 3, "c": 2}
    assert samples == sorted(samples, key=SAMPLES.index)


@pytest.mark.parametrize(("seed", "is_equal"), [(0, True), (1, False)])
def test_limit_samples_per_class_depends_on_seed(seed, is_equal):
    assert (limit_samples_per_class(SAMPLES, 3, seed) == limit_samples_per_class(SAMPLES, 3, 0)) == is_equal


def test_split_train_validation_stratifies_label_combinations():
    samples = [replace(create_sample(index, "a"), labels=[(), ("a",), ("a", "b")][index % 3]) for index in range(30)]
    _, validation = split_train_validation(samples, 0.2, 0)
    assert Counter(sample.labels for sample in validation) == {(): 2, ("a",): 2, ("a", "b"): 2}


def test_split_train_validation_stratifies_multi_label_images_by_rarest_label():
    label_sets = [(f"rare{index % 3}", *(f"c{other}" for other in range(30) if other != index)) for index in range(30)]
    samples = [replace(create_sample(index), labels=labels) for index, labels in enumerate(label_sets)]
    _, validation = split_train_validation(samples, 0.2, seed=0)
    assert sorted(sample.labels[0] for sample in validation) == sorted(["rare0", "rare1", "rare2"] * 2)
