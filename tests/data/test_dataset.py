"""Layout detection, and datasets that are defined by their directories."""

from pathlib import Path

import pytest

from tests.support.datasets import create_files, load_labels
from tests.support.files import write_lines
from wsoldeploy import InputError
from wsoldeploy.data.dataset import CALIBRATION_SPLITS, EVALUATION_SPLITS, TRAINING_SPLITS, load_dataset


def test_class_directories_are_recursive_and_skip_other_directories():
    create_files("d/cat/1.jpg", "d/dog/old/1.png", "d/.ipynb_checkpoints/1.jpg", "d/__MACOSX/cat/1.jpg")
    write_lines("d/run/wsoldeploy.json", "{}")
    Path("d/fox").mkdir()
    assert load_labels("d") == {"cat/1.jpg": "cat", "dog/old/1.png": "dog"}
    assert load_dataset("d").load_split(TRAINING_SPLITS).empty_classes == ["fox"]


@pytest.mark.parametrize(
    ("preferred_splits", "expected"),
    [
        (TRAINING_SPLITS, {"cat/1.jpg": "cat"}),
        (CALIBRATION_SPLITS, {"cat/2.jpg": "cat"}),
        (EVALUATION_SPLITS, {"3.jpg": None}),
    ],
)
def test_load_split_selects_first_preferred_split(preferred_splits, expected):
    create_files("d/Train/cat/1.jpg", "d/valid/cat/2.jpg", "d/test/3.jpg")
    assert load_labels("d", preferred_splits) == expected


def test_load_split_accepts_alias_of_requested_split():
    create_files("d/val/cat/2.jpg", "d/test/cat/3.jpg")
    (sample,) = load_dataset("d").load_split(EVALUATION_SPLITS, "Validation").samples
    assert sample.path == Path("d/val/cat/2.jpg")


def test_load_split_names_available_splits():
    create_files("d/train/cat/1.jpg")
    with pytest.raises(InputError, match=r"no 'test' split: it has train\. Pass `split`"):
        load_labels("d", EVALUATION_SPLITS)


def test_directory_named_train_is_class_if_it_contains_images():
    create_files("d/train/1.jpg", "d/bus/1.jpg")
    assert load_labels("d") == {"bus/1.jpg": "bus", "train/1.jpg": "train"}


@pytest.mark.parametrize(
    ("image_path", "annotation_directory"),
    [("JPEGImages/1.jpg", "Annotations"), ("images/1.jpg", "labels"), ("images/val/1.jpg", "labels/val")],
)
def test_detection_layout_is_unlabeled(image_path, annotation_directory):
    create_files(f"d/{image_path}", f"d/{annotation_directory}/1.txt")
    assert load_labels("d", EVALUATION_SPLITS) == {"1.jpg": None}
    assert load_dataset("d").load_split(EVALUATION_SPLITS).annotations_path == Path("d", annotation_directory)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ("birds.v2", "birds.v2"),
        ("birds.v2/train", "birds.v2"),
        ("birds.v2/labels.csv", "birds.v2"),
        ("birds.v2/crows.csv", "crows"),
    ],
)
def test_name_keeps_dots_of_directory(data, expected):
    create_files("birds.v2/train/crow/1.jpg")
    for name in ("labels.csv", "crows.csv"):
        write_lines(Path("birds.v2", name), "path,label", "train/crow/1.jpg,crow")
    assert load_dataset(data).name == expected


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ("missing", {}, "missing does not exist"),
        ("d/cat/1.jpg", {}, "neither a directory nor a table"),
        ("d", {"group": "patient"}, "`group` names a table's column"),
        ("d", {"images": "d"}, "`images` applies to a table"),
    ],
)
def test_load_dataset_rejects_invalid_argument(data, options, message):
    create_files("d/cat/1.jpg")
    with pytest.raises(InputError, match=message):
        load_dataset(data, **options)
