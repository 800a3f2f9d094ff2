"""The headers and values by which a table's columns are identified."""

import pytest

from tests.support.datasets import create_tree, load_splits
from wsoldeploy import InputError
from wsoldeploy.data.dataset import TRAINING_SPLITS, load_dataset

IMAGES = ["1.jpg", "2.jpg", "3.jpg"]
A, B = ("a",), ("b",)


def load_table(text):
    create_tree([*IMAGES, ("t.csv", *text.split("/"))])
    return load_splits("d/t.csv")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id,kind/1,a/2,b/3,b", [A, B, B]),
        (",photo,label/0,1.jpg,a/1,2.jpg,b/2,3.jpg,b", [A, B, B]),
        (",label/1.jpg,a/2.jpg,b/3.jpg,b", [A, B, B]),
        ("code,class/1.0,a/02,b/3.JPG,b/Total,3", [A, B, B]),
        ("lesion_id,image_id,dx,dx_type,age/x,1,a,h,1/x,2,b,h,2/y,3,b,h,3", [A, B, B]),
        ("image,a,b/1,1.0,0.0/2,0.0,1.0/3,0.0,0.0", [A, B, ()]),
        ("Path,Sex,a,b/1.jpg,1,1.0,/2.jpg,0,1.0,1.0/3.jpg,1,,", [A, A + B, ()]),
        ("image,a,b/1,1,-1/2,-1,1/3,-1,-1", [A, B, ()]),
        ("image;a;defect/1;TRUE;FALSE/2;FALSE;TRUE/3;TRUE;FALSE", [A, ("defect",), A]),
        ("image;a;b/1;1,0;0,0/2;0E+00;1E+00/3;0;0", [A, B, ()]),
        ("id,a/1,1/2,0/3,1", [A, (), A]),
        ("image,labels/1,a|b/2,/3,nan", [A + B, (), ()]),
        ("image,label/1,a;b/2,/3,b", [A + B, (), B]),
        ("image,label/1,a/2,b/1,b/3,b/3,b", [A + B, B, B]),
        ("ImageID,LabelName,Confidence/1,a,1/1,b,0/2,b,1/3,a,0", [A, B, ()]),
    ],
)
def test_table_defines_labels(text, expected):
    assert load_table(text) == {"all": dict(zip(IMAGES, expected, strict=True))}


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("partition", ["train", "Validation", "TEST"], ["train", "val", "test"]),
        ("Usage", ["Training", "PublicTest", "PrivateTest"], ["train", "test", "test"]),
        ("anything", ["train", "dev", "dev"], ["train", "val", "val"]),
        ("is_valid", ["False", "True", "False"], ["train", "val", "train"]),
        ("is_train", ["1", "0", "1"], ["train", "test", "train"]),
        ("status", ["valid", "invalid", "valid"], ["all"] * 3),
        ("fold", ["0", "1", "2"], ["all"] * 3),
    ],
)
def test_table_defines_splits(header, cells, expected):
    splits = load_table("/".join([f"path,label,{header}", *map("{},a,{}".format, IMAGES, cells, strict=True)]))
    assert [name for image in IMAGES for name in splits if image in splits[name]] == expected


@pytest.mark.parametrize("header", ["label", "labels"])
def test_table_test_split_without_labels_is_unlabeled(header):
    assert load_table(f"path,{header},split/1.jpg,a,train/2.jpg,,test")["test"] == {"2.jpg": None}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,color,shape/1,a,x/2,a,x", "rename whichever of 'color', 'shape' has the classes"),
        ("id,title/1,a/2,b", "rename whichever of 'title'"),
        ("id,a,b/1,1.0,-1.0/2,0.0,", "the uncertain label -1 in 'b'"),
        ("id,a,b,c/1,1,0,0/2,0,1,?", "has '[?]' in the one-hot column 'c'"),
        ("id,label/1,a/2,NA", "line 3, has no 'label'"),
        ("id;label/1;1,0/2;0,0", "'1,0', which may be a number or two labels"),
        ("id,label,partition/1,a,0", "line 2, has the split '0' in the column 'partition'"),
        ("id,label,use/1,a,train/2,a,test/3,a,tset", "line 4, has the split 'tset'"),
        ("id,label,patient/1,a,p1/1,b,p2", "line 3, lists 1 again"),
    ],
)
def test_table_rejects_ambiguous_columns(text, message):
    with pytest.raises(InputError, match=message):
        load_table(text)


def test_table_merges_equivalent_group_spellings():
    load_table("id,label,Patient ID/1,a,P7/2,a,p7/3,a,NA")
    samples = load_dataset("d/t.csv").load_split(TRAINING_SPLITS).samples
    assert [sample.group for sample in samples] == ["P7", "P7", None]


@pytest.mark.parametrize(("header", "expected"), [("slide", True), ("patient", False)])
def test_table_with_slide_column_is_histology(header, expected):
    load_table(f"id,label,{header}/1,a,x")
    assert load_dataset("d/t.csv").is_histology == expected
