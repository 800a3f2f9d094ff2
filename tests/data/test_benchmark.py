from pathlib import Path

import pytest

from tests.support.datasets import create_files, load_labels
from tests.support.files import write_lines, write_metadata
from tests.support.images import RED_BOX
from wsoldeploy import InputError
from wsoldeploy.data.dataset import load_dataset
from wsoldeploy.data.samples import Sample

IMAGENET_ENTRIES = {"n01440764/1.jpg": (0, RED_BOX), "n01443537/1.jpg": (1, RED_BOX)}


@pytest.fixture
def imagenet_metadata():
    create_files(*(f"photos/{image_id}" for image_id in IMAGENET_ENTRIES))
    return write_metadata(Path("m"), IMAGENET_ENTRIES)


@pytest.mark.parametrize("training_name", ["train", "Training"])
@pytest.mark.parametrize("validation_name", ["val", "valid", "Validation"])
def test_validation_split_uses_class_names_of_training_split(training_name, validation_name):
    create_files("dataset/CUB/001.Ani/1.jpg", "dataset/CUB/002.Crow/1.jpg", "dataset/CUB/CUBV2/7.jpg")
    write_metadata(Path("metadata/CUB", training_name), {"001.Ani/1.jpg": (0, RED_BOX), "002.Crow/1.jpg": (1, RED_BOX)})
    write_metadata(Path("metadata/CUB", validation_name), {"CUBV2/7.jpg": (1, RED_BOX)})
    samples = load_dataset("metadata/CUB").load_split(["val"]).samples
    assert samples == [Sample("CUBV2/7.jpg", Path("dataset/CUB/CUBV2/7.jpg").absolute(), ("002.Crow",))]


def test_wordnet_directories_keep_class_indices(imagenet_metadata):
    assert load_labels(imagenet_metadata, images="photos") == {"n01440764/1.jpg": "0", "n01443537/1.jpg": "1"}


def test_metadata_requires_image_directory(imagenet_metadata):
    with pytest.raises(InputError, match="were not found") as error_info:
        load_labels(imagenet_metadata)
    assert error_info.value.parameter == "images"


def test_image_ids_select_samples(imagenet_metadata):
    write_lines(imagenet_metadata / "image_ids.txt", "n01443537\\1.jpg")
    assert load_labels(imagenet_metadata, images="photos") == {"n01443537/1.jpg": "1"}


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["n01440764/1.jpg,0"], "has no class for 'n01443537/1.jpg'"),
        (["a.jpg,0", "a.jpg,1"], "assigns two classes to a.jpg"),
        (["a.jpg,cat"], "line 1, is not of the form id,class"),
        (["a.jpg,0.5"], "line 1, has '0.5': write an integer"),
    ],
)
def test_metadata_rejects_invalid_class_labels(imagenet_metadata, lines, message):
    write_lines(imagenet_metadata / "class_labels.txt", *lines)
    with pytest.raises(InputError, match=message):
        load_labels(imagenet_metadata, images="photos")


@pytest.mark.parametrize("file_name", ["image_ids.txt", "class_labels.txt"])
def test_metadata_skips_title_and_total_rows(file_name, caplog):
    create_files("a/1.jpg", "b/1.jpg")
    path = write_metadata(Path("m"), {"a/1.jpg": (0, RED_BOX), "b/1.jpg": (1, RED_BOX)}).absolute() / file_name
    write_lines(path, "Birds,2024", *path.read_text().splitlines(), "Total,1")
    assert load_labels(path.parent) == {"a/1.jpg": "a", "b/1.jpg": "b"}
    assert f"Skipped {path}, line 4: 'Total' is not the name of an image file." in caplog.messages
