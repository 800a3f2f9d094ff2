"""Output directories that release 0.1.0 wrote."""

import json
import shutil
from pathlib import Path

import pytest

from wsoldeploy import Localizer

pytestmark = [pytest.mark.slow, pytest.mark.network]

LOCALIZE = ("localize", "shapes/test", "--model", "models/frozen-vit.onnx", "--device", "cpu", "--precision", "float")
ALL_OUTPUTS = ("--save", "overlays,maps,masks,crops", "--format", "csv,coco,yolo,voc,geojson,asap")
TINY_OPTIONS = ("--pseudo", "tokencut", "--epochs", 2, "--backbone", "local-dir:backbones/resnet18")
SEARCH = ("train", "shapes", "--method", "cam,recipes/has.toml", "--trials", 2, *TINY_OPTIONS)


def read_files(directory):
    """Return the content of each visible file, except the pages, whose wording may change."""
    files = (file for file in Path(directory).rglob("[!.]*") if file.is_file() and file.suffix != ".html")
    return {file.relative_to(directory).as_posix(): file.read_bytes() for file in files}


def read_boxes(directory):
    records = map(json.loads, Path(directory, "results.jsonl").read_text().splitlines())
    return {record["path"]: [box["xyxy"] for box in record["boxes"]] for record in records}


def test_finished_localize_directory_is_reused_unchanged(run_cli):
    expected = read_files("localize-finished")
    result = run_cli(*LOCALIZE, *ALL_OUTPUTS, "--out", "localize-finished")
    assert result.status == 0, result.err
    assert "10 of them from an earlier run" in result.out
    actual = read_files("localize-finished")
    assert json.loads(actual.pop("run.json")).keys() == json.loads(expected.pop("run.json")).keys()
    coco = json.loads(actual.pop("coco.json"))
    for annotation in coco["annotations"]:  # the masks were requested, so it gains polygons
        assert annotation.pop("segmentation")
        annotation["area"] = annotation["bbox"][2] * annotation["bbox"][3]
    assert coco == json.loads(expected.pop("coco.json"))
    assert {name: actual[name] for name in expected} == expected
    assert len(actual["yolo/train.txt"].split() + actual["yolo/val.txt"].split()) == 10


def test_interrupted_localize_directory_resumes_to_the_same_boxes(run_cli):
    result = run_cli(*LOCALIZE, *ALL_OUTPUTS, "--out", "localize-interrupted")
    assert result.status == 0, result.err
    assert "3 of them from an earlier run" in result.out
    assert read_boxes("localize-interrupted") == read_boxes("localize-finished")
    assert read_files("localize-interrupted").keys() >= read_files("localize-finished").keys()


@pytest.mark.parametrize("directory", ["localize-finished", "annotate"])
def test_stored_boxes_are_evaluated(run_cli, directory):
    metrics = json.loads(run_cli("evaluate", "shapes", "--boxes", directory, "--json").out)
    assert (metrics["images"], metrics["failed"]) == (10, 0)
    assert metrics["mean_iou"] > 50


def test_annotate_directory_is_reused_and_takes_a_removed_image(run_cli):
    command = ("annotate", "shapes", "--split", "test", "--source", "tokencut", "--out", "annotate")
    expected = read_files("annotate")
    assert run_cli(*command).status == 0
    assert read_files("annotate") | {"wsoldeploy.json": b""} == expected | {"wsoldeploy.json": b""}
    Path("shapes/test/disc/0.png").unlink()
    assert run_cli(*command).status == 1
    assert len(Path("annotate/localization.txt").read_text().splitlines()) == 9


def test_finished_train_directory_exports_without_training(run_cli):
    shutil.copy("train-finished/model.onnx", "released.onnx")
    trials = Path("train-finished/trials.json").read_bytes()
    result = run_cli(*SEARCH, "--out", "train-finished")
    assert result.status == 0, result.err
    assert "Epoch 1/2" not in result.err
    assert Path("train-finished/trials.json").read_bytes() == trials
    released, exported = Localizer("released.onnx"), Localizer("train-finished/model.onnx")
    for image in Path("shapes/test").glob("*/*.png"):
        assert [box.xyxy for box in exported(image).boxes] == [box.xyxy for box in released(image).boxes]


def test_interrupted_search_resumes_within_its_trial(run_cli):
    result = run_cli(*SEARCH, "--out", "train-interrupted")
    assert result.status == 0, result.err
    assert (result.err.count("Epoch 1/2"), result.err.count("Epoch 2/2")) == (1, 2)
    actual, expected = (
        json.loads(Path(f"train-{name}/trials.json").read_text()) for name in ("interrupted", "finished")
    )
    assert actual[:2] == expected[:2]
    assert [trial["settings"] for trial in actual] == [trial["settings"] for trial in expected]
    assert [trial["mean_iou"] for trial in actual] == pytest.approx([trial["mean_iou"] for trial in expected], abs=1)


@pytest.mark.usefixtures("reduce_extractor_setup")
def test_interrupted_histology_training_resumes_at_its_epoch(run_cli, monkeypatch):
    monkeypatch.setattr("wsoldeploy.pseudo_labels.patch._MIN_WINDOW_COUNT", 0)
    monkeypatch.setattr("wsoldeploy.training.datasets.windows._MIN_WINDOW_COUNT", 0)
    result = run_cli(
        "train", "tiles", "--preset", "histology", "--mpp", 0.5, "--epochs", 3, "--out", "train-tissue-interrupted"
    )
    assert result.status == 0, result.err
    assert ("Epoch 2/3" in result.err, "Epoch 3/3" in result.err) == (False, True)
    localizer = Localizer("train-tissue-interrupted/model.onnx")
    for image, boxes in json.loads(Path("models/tissue.json").read_text()).items():
        assert [box.xyxy for box in localizer(image).boxes] == [pytest.approx(box["xyxy"], abs=4) for box in boxes]


def test_study_directory_is_reused_without_training(run_cli):
    expected = read_files("study")
    result = run_cli("study", "shapes", "--method", "cam", *TINY_OPTIONS, "--out", "study")
    assert result.status == 0, result.err
    assert "Epoch" not in result.err
    assert read_files("study") == expected
