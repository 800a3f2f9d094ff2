from pathlib import Path

import pytest

from wsoldeploy import InputError
from wsoldeploy.data.samples import Sample
from wsoldeploy.evaluation.ground_truth.matching import match_annotations_to_samples


def match_keys(keys, *sample_ids):
    samples = [Sample(sample_id, Path("data/test", sample_id)) for sample_id in sample_ids]
    return match_annotations_to_samples({key: key for key in keys}, samples, Path("truth"))


def test_match_annotations_prefers_longest_key():
    expected = {"a/1.png": "test/a/1.png", "b/1.png": "b/1"}
    assert match_keys(["1", "test/a/1.png", "b/1"], "a/1.png", "b/1.png") == expected


@pytest.mark.parametrize(
    "key",
    [
        "../media/upload/4/my caf\u00e9.jpg",
        "C:/Users/me/MY CAF\u00c9.JPG",
        "my cafe\u0301.png",
        "/data/upload/4/8a3f9c21-my caf\u00e9.jpg",
        "/data/local-files/?d=photos%5Cmy%20caf%C3%A9.jpg",
        "s3://bucket/my%20caf%C3%A9.jpg?signature=a/b",
    ],
)
def test_match_annotations_accepts_path_of_other_machine(key):
    assert match_keys([key, "/x/other.jpg"], "my caf\u00e9.jpg") == {"my caf\u00e9.jpg": key}


def test_match_annotations_separates_foreign_paths_by_directory():
    keys = ["/x/train/a/1.jpg", "/x/test/a/1.jpg", "/x/b/1.jpg"]
    assert match_keys(keys, "a/1.jpg", "b/1.jpg", "c/1.jpg") == {"a/1.jpg": keys[1], "b/1.jpg": keys[2]}


@pytest.mark.parametrize("key", ["/x/train/good/1.jpg", "/x/crack/1.jpg", "20240131-1.jpg", "1.5", "11.jpg"])
def test_match_annotations_rejects_other_split_class_or_name(key):
    assert match_keys([key], "good/1.jpg", "crack/2.jpg") == {}


@pytest.mark.parametrize(
    ("keys", "sample_ids", "message"),
    [
        (["/4/1.jpg", "/5/1.jpg"], ["1.jpg"], "'/4/1.jpg' and '/5/1.jpg' in truth both match 1.jpg"),
        (["/x/1.jpg"], ["a/1.jpg", "b/1.jpg"], "matches a/1.jpg and b/1.jpg"),
    ],
)
def test_match_annotations_rejects_ambiguous_foreign_path(keys, sample_ids, message):
    with pytest.raises(InputError, match=message):
        match_keys(keys, *sample_ids)
