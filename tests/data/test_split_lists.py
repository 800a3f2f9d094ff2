from pathlib import Path

import pytest

from tests.support.datasets import create_tree, load_splits
from wsoldeploy import InputError
from wsoldeploy.data.dataset import load_dataset

VOC_FILES = [*(f"JPEGImages/{name}.jpg" for name in "abcd"), "Annotations/a.xml"]
YOLO_FILES = ["images/train/a.jpg", "images/val/b.jpg", "labels/train/a.txt", "labels/val/b.txt"]
ROBOFLOW_FILES = ["train/images/a.jpg", "valid/images/b.jpg", "train/labels/a.txt", "valid/labels/b.txt"]


def load_stems(data="d"):
    return {name: "".join(Path(path).stem for path in labels) for name, labels in load_splits(data).items()}


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        ({"train": "ab", "test": "c"}, {"train": "ab", "test": "c"}),
        ({"train": "a", "val": "b", "trainval": "ab", "cat_test": "c"}, {"train": "a", "val": "b"}),
        ({"trainval": "abc", "val": "b", "test": "xy"}, {"train": "ac", "val": "b"}),
        ({"train": "abcd", "val": "abcd"}, {"all": "abcd"}),
    ],
)
def test_voc_image_sets_define_splits(lists, expected):
    create_tree([*VOC_FILES, *((f"ImageSets/Main/{name}.txt", *stems) for name, stems in lists.items())])
    assert load_stems() == expected


def test_tables_without_labels_split_class_directories():
    create_tree(["x/a.jpg", "y/b.jpg", ("train.csv", ",file", "0,x/a.jpg"), ("test.csv", ",file", "0,y/b.jpg")])
    assert load_splits() == {"train": {"x/a.jpg": ("x",)}, "test": {"y/b.jpg": ("y",)}}


def test_split_lists_reject_training_image_in_test_list():
    create_tree([*VOC_FILES, ("ImageSets/Main/train.txt", "a", "b"), ("ImageSets/Main/test.txt", "b  1")])
    with pytest.raises(InputError, match=r"test\.txt list 'b\.jpg'"):
        load_splits()


@pytest.mark.parametrize("data", ["d", "d/data.yaml"])
@pytest.mark.parametrize(
    ("files", "lines", "annotations"),
    [
        (YOLO_FILES, ["train: images/train", "val: images/val", "test:"], "labels/val"),
        (YOLO_FILES, ["path: ../datasets/x", "train: images/train", "val: [images/val]"], "labels/val"),
        (YOLO_FILES, [r"train: C:\x\images\train", "val: /content/x/images/val"], "labels/val"),
        (ROBOFLOW_FILES, ["train: ../train/images", "val: ../valid/images", "test: ../test/images"], "valid/labels"),
        (
            [*YOLO_FILES, ("1.txt", "./images/train/a.jpg"), ("2.txt", "data/images/val/b.jpg")],
            ["train: 1.txt", "val: 2.txt"],
            "labels",
        ),
    ],
)
def test_ultralytics_yaml_defines_splits(data, files, lines, annotations):
    create_tree([*files, ("data.yaml", *lines, "names: [cat]")])
    assert load_stems(data) == {"train": "a", "val": "b"}
    assert load_dataset(data).load_split(["val"]).annotations_path == Path("d", annotations)


def test_ultralytics_yaml_with_one_directory_is_not_split():
    create_tree(["images/a.jpg", "labels/a.txt", ("data.yaml", "train: images", "val: images")])
    assert load_stems() == {"all": "a"}


@pytest.mark.parametrize(("line", "message"), [("train: [", "not valid YAML"), ("train: x", "needs the key train")])
def test_ultralytics_yaml_rejects_invalid_content(line, message):
    create_tree([("data.yaml", line)])
    with pytest.raises(InputError, match=message):
        load_dataset("d/data.yaml")
