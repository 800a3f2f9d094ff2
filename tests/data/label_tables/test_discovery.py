"""Finding a directory's tables, and the images that they name."""

import pytest

from tests.support.datasets import create_tree, load_splits
from wsoldeploy import InputError
from wsoldeploy.data.dataset import load_dataset

A, B = ("a",), ("b",)
SUBMISSION = ("sample_submission.csv", "id,label", "1,a")

LAYOUTS = {
    "competition": (
        {"train": {"train_images/1.jpg": A, "train_images/2.png": B}, "test": {"test_images/1.jpg": None}},
        [("train.csv", "id,label", "1,a", "2,b"), SUBMISSION],
    ),
    "competition with labels.csv": (
        {"train": {"train/1.jpg": A}, "test": {"test/1.jpg": None}},
        [("labels.csv", "id,breed", "1,a"), SUBMISSION],
    ),
    "table per split": (
        {"train": {"img/1.jpg": A, "img/2.jpg": A}, "val": {"img/3.jpg": B}, "test": {"img/4.jpg": None}},
        [("Training_set.csv", "id,kind", "1,a", "2,a"), ("valid.csv", "id,kind", "3,b"), ("test.csv", "id", "4")],
    ),
    "Roboflow": (
        {"train": {"train/1.jpg": A}, "val": {"valid/1.jpg": A + B}},
        [
            ("train/_classes.csv", "filename, a, b, Unlabeled", "1.jpg, 1, 0, 0", "2.jpg, 0, 0, 1"),
            ("valid/_classes.csv", "filename, a, b, Unlabeled", "1.jpg, 1, 1, 0"),
            "train/2.jpg",
        ],
    ),
    "imagefolder": (
        {"train": {"data/train/1.jpg": A + B}, "test": {"data/test/1.jpg": ()}},
        [
            ("data/train/metadata.jsonl", '{"file_name": "1.jpg", "labels": ["a", "b"], "objects": {"bbox": []}}'),
            ("data/test/metadata.jsonl", '{"file_name": "1.jpg", "labels": []}'),
        ],
    ),
    "metadata beside images": ({"all": {"1.jpg": A}}, [("metadata.csv", "file_name,label", "1.jpg,a")]),
    "captions": ({"all": {"1.jpg": None}}, [("metadata.csv", "file_name,text", "1.jpg,A red fox")]),
    "splits from paths": (
        {"train": {"train/1.jpg": A}, "test": {"test/1.jpg": B}},
        [("labels.csv", "path,label", "train/1.jpg,a", "test/1.jpg,b")],
    ),
    "paths of another machine": (
        {"all": {"img/x/1.jpg": A, "img/y/1.jpg": B}},
        [("labels.csv", "path,label", r"C:\me\old\x\1.jpg,a", "/home/me/y/1.jpg,b")],
    ),
    "VisA": (
        {"all": {"Data/Images/Anomaly/0.JPG": A + B, "Data/Images/Anomaly/1.JPG": A, "Data/Images/Normal/0.JPG": B}},
        [
            (
                "image_anno.csv",
                "image,label,mask",
                'candle/Data/Images/Anomaly/0.JPG,"a,b",candle/Data/Masks/Anomaly/0.png',
                "candle/Data/Images/Anomaly/1.JPG,a,candle/Data/Masks/Anomaly/1.png",
                "candle/Data/Images/Normal/0.JPG,b,",
            ),
            "Data/Masks/Anomaly/0.png",
        ],
    ),
    "ISIC": (
        {"train": {"ISIC_2019_Training_Input/I_1.jpg": A}, "test": {"ISIC_2019_Test_Input/I_2.jpg": B}},
        [
            ("ISIC_2019_Training_GroundTruth.csv", "image,a,b", "I_1,1.0,0.0"),
            ("ISIC_2019_Training_Metadata.csv", "image,age_approx,site,sex", "I_1,55,torso,female"),
            ("ISIC_2019_Test_GroundTruth.csv", "image,a,b", "I_2,0.0,1.0"),
        ],
    ),
    "ChestX-ray14": (
        {"train": {"images_001/images/1_0.png": A + B}, "test": {"images_002/images/2_0.png": ("No Finding",)}},
        [
            (
                "Data_Entry_2017.csv",
                "Image Index,Finding Labels,Follow-up #,Patient ID,OriginalImage[Width,Height],",
                "1_0.png,a|b,0,1,2682,2749,",
                "2_0.png,No Finding,0,2,2682,2749,",
            ),
            ("BBox_List_2017.csv", "Image Index,Finding Label,Bbox [x,y,w,h],,,", "1_0.png,a,1,2,3,4"),
            ("train_val_list.txt", "1_0.png"),
            ("test_list.txt", "2_0.png"),
        ],
    ),
    "CheXpert": (
        {
            "train": {"train/patient00001/study1/v.jpg": A, "train/patient00002/study1/v.jpg": ()},
            "val": {"valid/patient00003/study1/v.jpg": B},
        },
        [
            (
                "train.csv",
                "Path,Sex,Age,AP/PA,a,b",
                "CheXpert-v1.0/train/patient00001/study1/v.jpg,Male,68,AP,1.0,",
                "CheXpert-v1.0/train/patient00002/study1/v.jpg,Male,60,PA,,0.0",
            ),
            ("valid.csv", "Path,Sex,Age,AP/PA,a,b", "CheXpert-v1.0/valid/patient00003/study1/v.jpg,Male,7,AP,0.0,1.0"),
        ],
    ),
    "Roboflow class named label": (
        {"train": {"train/1.jpg": ("label",)}},
        [("train/_classes.csv", "filename, cap, label", "1.jpg, 0, 1")],
    ),
    "splits of class directories": (
        {"train": {"a/1.jpg": A}, "test": {"b/2.jpg": B}},
        [("metadata.csv", "file_name,split", "1.jpg,train", "2.jpg,test")],
    ),
    "table in annotations": ({"all": {"images/1.jpg": A}}, [("annotations/pets.csv", "image,class", "1.jpg,a")]),
    "class directories beside tables": (
        {"all": {"a/1.jpg": A, "b/2.jpg": B}},
        [("export.csv", "path,label", "a/1.jpg,x"), ("metadata.csv", "path,camera", "a/1.jpg,x", "b/2.jpg,x")],
    ),
}


@pytest.mark.parametrize(("expected", "other_files"), LAYOUTS.values(), ids=LAYOUTS)
def test_table_layout_defines_splits_and_labels(expected, other_files):
    create_tree([*(path for labels in expected.values() for path in labels), *other_files])
    assert load_splits() == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["x/2.jpg", "y/1.jpg", ("labels.csv", "path,label", "x/1.jpg,a")], "x/1.jpg"),
        (["2.jpg", ("train.csv", "path,label", "1.jpg,a")], "1.jpg"),
        (["y/1.jpg", ("labels.csv", "path,label", "y/1.jpg,b", "x/1.jpg,a")], "x/1.jpg"),
        (["train/2.jpg", "test/1.jpg", ("train.csv", "path,label", "1.jpg,a", "2.jpg,b")], "1.jpg"),
    ],
)
def test_missing_image_is_not_replaced_by_another_of_its_name(files, expected):
    create_tree(files)
    assert [path for split in load_splits().values() for path, labels in split.items() if labels == A] == [expected]
    assert f"1 of the listed images do not exist in d: '{expected}'." in load_dataset("d").layout.notes


def test_table_paths_may_be_relative_to_parent_directory():
    create_tree(["candle/1.jpg", ("split_csv/1cls.csv", "object,split,label,image", "candle,train,a,candle/1.jpg")])
    assert load_splits("d/split_csv/1cls.csv") == {"train": {"candle/1.jpg": A}}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["x/1.jpg", "y/1.jpg", ("labels.csv", "id,label", "1,a")], "matches both x/1.jpg and y/1.jpg"),
        (["y/1.jpg", ("labels.csv", "path,label", "x/1.jpg,a", "y/1.jpg,b")], "also matches a row in the directory"),
        (["1.jpg", ("a.csv", "id,label", "1,a"), ("b.csv", "id,label", "1,b")], "could be the label table"),
        (["1.jpg", ("train.csv", "id,label", "1,a"), ("val.csv", "1.jpg,a")], r"val\.csv needs a header row"),
        (["1.jpg", ("train.csv", "id,label", "1,a"), ("val.csv", "id,label", "1,a")], "lists 1 again"),
        (["1.jpg", ("metadata.jsonl", "[]")], "line 1, is not a JSON object"),
    ],
)
def test_table_layout_rejects_ambiguous_files(files, message):
    create_tree(files)
    with pytest.raises(InputError, match=message):
        load_splits()
