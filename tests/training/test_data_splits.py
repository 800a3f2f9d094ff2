import shutil

import pytest

from tests.support.files import write_lines
from tests.support.training import create_sample, write_distinct_images
from wsoldeploy import InputError
from wsoldeploy.data.dataset import load_dataset
from wsoldeploy.training.data_splits import DataSplits, load_labeled_splits, load_unlabeled_splits

TRAINING_NAMES = [f"train/{label}/{index}" for label in "ab" for index in range(3)]


def load_splits(names, **options):
    return load_labeled_splits(load_dataset(write_distinct_images("data", names)), 0.2, None, 0, **options)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a/1", "a/2", "a/3"], "only 'a'"),
        (["1", "2"], "has no labels"),
        (["a/1", "a/2", "a/3", "b/4", "b/5"], "Too few images in 'b'"),
        (["a/1", "b/2", "c/"], "no images: 'c'"),
        (["a/1", "b/2", "3"], r"in no class directory: '3\.png'"),
        (["a b/1", "A  b/2"], "differ only in case or spacing"),
        (["train/a/1", "train/b/2", "val/c/3"], "none of the training classes"),
    ],
)
def test_load_labeled_splits_rejects_invalid_labels(names, message):
    with pytest.raises(InputError, match=message):
        load_splits(names)


def test_load_labeled_splits_uses_validation_split_and_omits_test_split():
    splits = load_splits([*TRAINING_NAMES, "val/a/6", "test/a/7"])
    assert len(splits.training) == 6
    assert [sample.path.name for sample in splits.validation] == ["6.png"]
    assert splits.warnings == []


def test_load_labeled_splits_collects_failures_of_both_splits():
    paths = {write_lines(f"data/{split}/a/corrupt.png", "not an image") for split in ("train", "val")}
    assert {sample.path for sample in load_splits([*TRAINING_NAMES, "val/a/6"]).failures} == paths


def test_load_labeled_splits_warns_about_copies_in_validation_split():
    write_distinct_images("data", [*TRAINING_NAMES, "val/a/6"])
    shutil.copy("data/train/b/0.png", "data/val/a/7.png")
    assert load_splits([]).warnings == ["1 training images are copies of validation images."]


def test_load_labeled_splits_keeps_slides_from_file_names_in_one_fold():
    names = [f"{'ab'[index % 2]}/Patch_tumor_{index // 4:03}.tif_x_{index}" for index in range(24)]
    group_folds = {(sample.group, sample.fold) for sample in load_splits(names, use_folds=True).validation}
    assert len(group_folds) == 6
    assert {fold for _, fold in group_folds} == set(range(5))


def test_load_labeled_splits_ignores_inferred_slides_if_each_class_has_one():
    splits = load_splits([f"{'ab'[index % 2]}/tumor_{index % 2:03}_{index}" for index in range(10)], use_folds=True)
    assert {sample.fold for sample in splits.validation} == set(range(5))
    (warning,) = splits.warnings
    assert "too few patients or slides" in warning


def test_load_labeled_splits_never_divides_explicit_groups():
    write_distinct_images("data", map(str, range(10)))
    table_path = write_lines("data/labels.csv", "path,label,site", *(f"{n}.png,c{n % 2},s{n % 2}" for n in range(10)))
    with pytest.raises(InputError, match="each of the 2 groups"):
        load_labeled_splits(load_dataset(table_path, None, "site"), 0.2, None, 0, use_folds=True)


def test_load_unlabeled_splits_discards_labels():
    dataset = load_dataset(write_distinct_images("data", [f"{'ab'[index % 2]}/{index}" for index in range(10)]))
    splits = load_unlabeled_splits(dataset, 0.2, 0)
    assert [sample.labels for sample in splits.training] == [None] * 8
    assert [sample.labels for sample in splits.validation] == [None] * 2


def test_load_unlabeled_splits_counts_distinct_images():
    write_distinct_images("data", map(str, range(9)))
    shutil.copy("data/0.png", "data/9.png")
    with pytest.raises(InputError, match="needs 10 distinct images, and `data` has 9"):
        load_unlabeled_splits(load_dataset("data"), 0.2, 0)


@pytest.mark.parametrize(
    ("label", "readable_count", "expected"),
    [("a", 19, []), ("a", 18, ["1 of 19 images of the class 'a'"]), (None, 18, ["1 of 19 images"])],
)
def test_check_unreadable_fractions_warns_above_5_percent_of_class(label, readable_count, expected):
    failed_sample, *samples = (create_sample(index, label) for index in range(1 + readable_count))
    samples += [create_sample(100 + index, "b") for index in range(100)]
    # With cross-validation, a sample is in both splits.
    splits = DataSplits(["a", "b"], samples, samples[:5], {failed_sample: "corrupt"})
    assert [warning.split(" could not")[0] for warning in splits.check_unreadable_fractions()] == expected
