"""`train --dry-run`, and the checks that `train` shares with it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.datasets import create_tree
from tests.support.files import write_lines

TABLE_ROWS = ["1,ok,train,p1", "2,ok,train,p2", "3,cut,train,p2", "4,cut;dent,val,p3", "5,,test,p4"]
TABLE_FILES = [
    *(f"i/{index}.jpg" for index in range(1, 7)),
    *("masks/3.png", "notes.txt", ".DS_Store"),
    ("labels.csv", "id,label,split,patient", *TABLE_ROWS),
]
CLASS_FILES = [f"{name}/{index}.jpg" for name in ("good", "crack") for index in range(10)]


@pytest.fixture
def read_summary(run_cli):
    return lambda *options: json.loads(run_cli("train", "d", "--dry-run", "--json", *options, expected_status=0).out)


def create_split_summary(image_count, class_counts, negative_count, unlabeled_count, group_count):
    return locals()


def test_dry_run_prints_json(read_summary):
    create_tree(TABLE_FILES)
    assert read_summary() == {
        "layout": "a label table",
        "preset": "anomaly",
        "classes": ["cut", "ok"],
        "background_class": "ok",
        "multi_label": True,
        "train_count": 3,
        "validation_count": 1,
        "test_count": 1,
        "splits": {
            "train": create_split_summary(3, {"cut": 1, "ok": 2}, 2, 0, 2),
            "val": create_split_summary(1, {"cut": 1, "dent": 1}, 0, 0, 1),
            "test": create_split_summary(1, {}, 0, 1, 1),
        },
        "notes": [
            "labels.csv: images from 'id', labels from 'label', splits from 'split', groups from 'patient'.",
            "5 rows were matched to files by name, as '1' to i/1.jpg.",
        ],
        "ignored": {
            "images in no table or list": ["i/6.jpg"],
            "masks, which are ground truth for evaluate": ["masks/3.png"],
            "not in a supported image format": ["notes.txt"],
            "hidden, system or wsoldeploy's own files": [".DS_Store"],
        },
    }


def test_dry_run_prints_text(run_cli):
    create_tree([*(f"train/{path}" for path in CLASS_FILES), "test/1.jpg", "extra/1.jpg"])
    assert run_cli("train", "d", "--dry-run", expected_status=0).out.splitlines() == [
        "Layout     split directories with class directories",
        "Preset     anomaly, with the background class 'good'",
        "Images     about 16 for training, about 4 for validation, 1 for testing",
        "Classes    2",
        "Counts                    train     test",
        "           crack             10        0",
        "           good              10        0",
        "           (negatives)       10        0",
        "           (unlabeled)        0        1",
        "           (images)          20        1",
        "Notes      extra/ is not a split, so its 1 images are ignored.",
        "Ignored    beside the split directories, but not named as a split (1)",
        "             extra/1.jpg",
    ]


def test_dry_run_imports_no_torch_and_writes_nothing():
    create_tree(CLASS_FILES)
    paths = set(Path().rglob("*"))
    code = "import sys; sys.modules.update(torch=None, scipy=None); from wsoldeploy.cli.main import main; main()"
    process = subprocess.run([sys.executable, "-c", code, "train", "d", "--dry-run", "--out", "o"], capture_output=True)
    assert process.returncode == 0, process.stderr
    assert set(Path().rglob("*")) == paths


@pytest.mark.parametrize(
    ("options", "expected"), [(["--val-share", 0.5], [10, 10]), (["--per-class", 5], [8, 2]), ([], [16, 4])]
)
def test_dry_run_estimates_validation_split(read_summary, options, expected):
    create_tree(CLASS_FILES)
    summary = read_summary(*options)
    assert [summary["train_count"], summary["validation_count"]] == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], ["anomaly", "good"]),
        (["--background", "crack"], ["anomaly", "crack"]),
        (["--method", "anomaly", "--pseudo", "lost"], ["anomaly", "good"]),
        (["--method", "cam"], ["photos", None]),
        (["--pseudo", "lost"], ["photos", None]),
        (["--method", "cam", "--preset", "anomaly"], ["anomaly", "good"]),
        (["--method", "Tissue"], ["histology", None]),
        (["--method", "recipe.toml"], ["histology", None]),
        (["--pseudo", "tissue", "--background", "good"], ["histology", "good"]),
    ],
)
def test_dry_run_resolves_preset(read_summary, options, expected):
    create_tree(CLASS_FILES)
    write_lines("recipe.toml", "format_version = 1", 'method = "tissue"')
    summary = read_summary(*options)
    assert [summary["preset"], summary["background_class"]] == expected


@pytest.mark.parametrize("options", [["--dry-run"], ["--out", "run"]])
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["1,a,train,p1", "2,a,val,P1"], "patient or other group is in both the train and the val split of d: 'p1'"),
        (["1,a,train,7", "2,a,test,7.0"], "patient or other group is in both the train and the test split of d: '7'"),
        (["8.jpg,a,train,p1"], "such as d/8.jpg, were not found: pass their directory as --images"),
    ],
)
def test_train_rejects_invalid_dataset(run_cli, options, rows, message):
    create_tree(["1.jpg", "2.jpg", ("labels.csv", "id,label,split,patient", *rows)])
    assert message in run_cli("train", "d", *options, expected_status=2).err


def test_dry_run_accepts_patients_that_glas_shares_between_splits(read_summary):
    create_tree(["train_1.bmp", ("Grade.csv", "name,patient ID,grade (GlaS)", "train_1,4,benign", "testA_1,4,benign")])
    assert read_summary()["notes"] == [
        "The same patient or other group is in both the train and the test split of d: '4'."
    ]


@pytest.mark.parametrize(("options", "message"), [([], "Pass --out, or --dry-run"), (["--json"], "requires --dry-run")])
def test_train_rejects_missing_option(run_cli, options, message):
    assert message in run_cli("train", "d", *options, expected_status=2).err


@pytest.mark.slow
def test_train_logs_summary_and_rejects_several_labels_for_single_label_method(run_cli):
    create_tree(TABLE_FILES)
    summary = run_cli("train", "d", "--preset", "photos", "--dry-run", expected_status=0).out
    assert run_cli("train", "d", "--preset", "photos", "--out", "run", expected_status=2).err == (
        f"{summary}Error: Every method but multi-label needs one label per image, but DATA is multi-label: "
        "i/4.jpg has 'cut', 'dent'.\n"
    )


def test_annotate_rejects_several_labels_for_single_label_source(run_cli):
    create_tree(TABLE_FILES)
    assert (
        "DATA is multi-label: i/4.jpg has 'cut', 'dent'"
        in run_cli("annotate", "d", "--source", "lost", expected_status=2).err
    )
