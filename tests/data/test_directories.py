from pathlib import Path

import pytest

from tests.support.datasets import create_tree, load_splits
from wsoldeploy import InputError
from wsoldeploy.data.dataset import TRAINING_SPLITS, load_dataset

A, B = ("a",), ("b",)


@pytest.mark.parametrize(
    ("expected", "other_files"),
    [
        ({"train": {"train/1.jpg": None}, "val": {"val/2.jpg": None}, "test": {"test/3.jpg": None}}, []),
        ({"train": {"Training Set/a/1.jpg": A}, "test": {"test_images/1.jpg": None}}, []),
        ({"train": {"train2017/1.jpg": None}, "val": {"val2017/1.jpg": None}}, ["annotations/instances.json"]),
        ({"train": {"seg_train/seg_train/a/1.jpg": A}, "test": {"seg_test/seg_test/a/1.jpg": A}}, ["seg_pred/1.jpg"]),
        ({"train": {"train/a/1.jpg": A}, "test": {"testA/a/1.jpg": A, "testB/a/1.jpg": A}}, ["other/a/1.jpg"]),
        ({"train": {"train/a/1.jpg": A}}, ["unlabeled/1.jpg", "cover.jpg"]),
        ({"train": {"archive/x/train/a/1.jpg": A}, "val": {"archive/x/val/a/1.jpg": A}}, []),
        ({"train": {"a/train/1.jpg": A, "b/train/1.jpg": B}, "test": {"a/test/1.jpg": A, "b/test/1.jpg": B}}, []),
        ({"all": {"a/1.jpg": A, "train/steam/1.jpg": ("train",), "train/diesel/1.jpg": ("train",)}}, []),
        ({"all": {"valid/1.jpg": ("valid",), "invalid/1.jpg": ("invalid",)}}, []),
        ({"all": {"test_tube/1.jpg": ("test_tube",), "toy_train/1.jpg": ("toy_train",)}}, []),
        ({"all": {"BUSI_with_GT/a/1.png": A, "BUSI_with_GT/b/1.png": B}}, ["BUSI_with_GT/a/1_mask.png"]),
        ({"all": {"1.jpg": None, "2.jpg": None, "images/1.jpg": None}}, []),
        ({"train": {"images/train/1.jpg": None}}, ["labels/train/1.txt", "test/1.jpg"]),
        ({"all": {"flowers/a/1.jpg": A, "flowers/b/1.jpg": B}}, []),
        ({"all": {"images_001/1.jpg": None, "images_002/2.jpg": None}}, []),
        ({"all": {"a/1.jpg": A, "b/1.jpg": B, "a,b/1.jpg": A + B}}, []),
        ({"all": {"a/1.jpg": A, "b/1.jpg": B, "b+a/1.jpg": A + B}}, []),
        ({"all": {"fox/1.jpg": ("fox",), "fox, red/1.jpg": ("fox, red",)}}, []),
        ({"train": {"train/a/1.jpg": A, "train/a/2.jpg": A}, "test": {"test/A/1.jpg": A}}, []),
        ({"all": {"a/1.png": A, "b/1.png": B}}, ["a/1_mask.png", "a/1_mask_1.png", "b/1_mask.png"]),
        (
            {"train": {"train/good/0.png": ("good",)}, "test": {"test/good/0.png": ("good",), "test/a/0.png": A}},
            ["ground_truth/a/0_mask.png", "license.txt"],
        ),
        ({"all": {"Data/Images/a/0.JPG": A, "Data/Images/b/0.JPG": B}}, ["Data/Masks/a/0.png"]),
        ({"all": {"images/a/0.jpg": A, "images/b/0.jpg": B}}, ["labels/a/0.png"]),
        ({"train": {"train/images/1.jpg": None}, "val": {"valid/images/1.jpg": None}}, ["train/labels/1.txt"]),
        ({"all": {"images/camera1/1.jpg": None, "images/camera2/1.jpg": None}}, ["labels/1.txt", "runs/1.jpg"]),
        ({"all": {"VOC2007/JPEGImages/1.jpg": None}}, ["VOC2007/SegmentationClass/1.png"]),
    ],
    ids=lambda value: next(iter(next(iter(value.values())))) if isinstance(value, dict) else "",
)
def test_directory_layout_defines_splits_and_labels(expected, other_files):
    create_tree([*(path for labels in expected.values() for path in labels), *other_files])
    assert load_splits() == expected


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["train/1.jpg", "test/1.jpg", "bus/1.jpg"], "could be splits or classes, because of 'bus'"),
        (["train/a/1.jpg", "check/a/1.jpg"], "could be splits or classes, because of 'check'"),
        ([f"{name}/{split}/good/1.png" for name in "ab" for split in ("train", "test")], "whole datasets, 'a', 'b'"),
        (["VOC2007/JPEGImages/1.jpg", "VOC2012/JPEGImages/1.jpg"], "whole datasets"),
        (["a b/1.jpg", "A  b/1.jpg"], "differ only in case or spacing"),
        (["1_anno.png", "notes.txt"], "no images in d; 1 files of other types were skipped; 1 files are masks"),
    ],
)
def test_directory_layout_rejects_ambiguous_structure(files, message):
    create_tree(files)
    with pytest.raises(InputError, match=message):
        load_splits()


def test_mask_and_annotation_directories_are_not_empty_classes():
    create_tree(["a/1.jpg", "b/1.jpg", "mask_dir/1.png", "annotations/1.json", "c/1.cr2"])
    assert load_dataset("d").load_split(TRAINING_SPLITS).empty_classes == ["c"]


def test_split_with_image_directory_has_annotations_beside_it():
    create_tree(["train/images/1.jpg", "train/labels/1.txt", "test/images/1.jpg"])
    assert load_dataset("d").load_split(TRAINING_SPLITS).annotations_path == Path("d/train/labels")


@pytest.mark.parametrize(("include_slides", "expected"), [(False, ["1.jpg"]), (True, ["1.jpg", "2.svs"])])
def test_load_dataset_includes_slides_on_request(include_slides, expected):
    create_tree(["1.jpg", "2.svs"])
    assert list(load_splits(include_slides=include_slides)["all"]) == expected
