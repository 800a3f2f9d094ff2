"""A first run of `localize`: its files, its summary and its arguments."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.files import EXAMPLES, read_results, save_image, write_lines
from tests.support.images import RED_BOX
from tests.support.output_directories import OUTPUT, list_result_paths, read_visible_files, write_input
from wsoldeploy.cli.localize import insert_default_ray_address


@pytest.fixture
def run_localize(run_cli, color_model):
    def run_command(*options, expected_status=0):
        arguments = ("in", "--model", color_model, "--device", "cpu", *options)
        return run_cli("localize", *arguments, expected_status=expected_status)

    write_input("a/red.png")
    save_image(Image.new("RGB", (20, 10)), "in/blank.png")
    return run_command


def test_localize_writes_results(run_localize):
    run_localize("--out", OUTPUT)
    red, blank = read_results(OUTPUT)
    assert red.pop("boxes") == [{"xyxy": list(RED_BOX), "label": "red", "score": pytest.approx(1, abs=0.05)}]
    assert red == {"path": "a/red.png", "width": 128, "height": 64, "label": "red", "score": 1, "error": None}
    assert blank["boxes"] == []
    assert blank["error"] is None


def test_localize_writes_marker_and_contact_sheet(run_localize, color_model):
    run_localize("--out", OUTPUT)
    marker = json.loads((OUTPUT / "run.json").read_text())
    assert marker["checksum"] == hashlib.sha256(color_model.read_bytes()).hexdigest()
    assert marker.items() >= {"model": "colors", "threshold": 0.5, "device": "cpu", "precision": "float"}.items()
    page = (OUTPUT / "index.html").read_text(encoding="utf-8")
    assert page.count("<figure>") == 2
    assert page.count("base64,/9j/") == 2  # the signature of a JPEG file


def test_localize_prints_summary_and_progress(run_localize):
    write_lines("in/notes.txt")
    result = run_localize("--out", OUTPUT)
    *counts, speed, location = result.out.splitlines()
    assert counts == [
        "Images   2 done, 0 failed",
        "Skipped  1 file that is not an image",
        "Boxes    1, none in 1 of the images",
    ]
    assert speed.endswith(" images/s on cpu (float)")
    assert location == "Results  out (open index.html to see them)"
    assert "2/2" in result.err


def test_localize_exits_1_for_corrupt_image(run_localize):
    write_lines("in/a/corrupt.jpg", "not an image")
    result = run_localize("--out", OUTPUT, expected_status=1)
    assert "2 done, 1 failed\n         'a/corrupt.jpg': not an image" in result.out
    assert [bool(record["error"]) for record in read_results(OUTPUT)] == [True, False, False]


def test_localize_writes_each_requested_output(run_localize):
    run_localize("--out", OUTPUT, "--save", "overlays,maps", "--save", "masks, crops", "--format", "csv,COCO,yolo,voc")
    assert sorted(read_visible_files()) == [
        *("coco.json", "crops/a/red.png.1.jpg", "index.html", "maps/a/red.png.png", "maps/blank.png.png"),
        *("masks/a/red.png.png", "masks/blank.png.png", "overlays/a/red.png.jpg", "overlays/blank.png.jpg"),
        *("results.csv", "results.jsonl", "run.json", "voc/a/red.xml", "voc/blank.xml", "yolo/classes.txt"),
        *("yolo/data.yaml", "yolo/images/a/red.png", "yolo/images/blank.png", "yolo/labels/a/red.txt"),
        *("yolo/labels/blank.txt", "yolo/train.txt", "yolo/val.txt"),
    ]
    assert np.asarray(Image.open(OUTPUT / "masks/a/red.png.png")).sum() == 64 * 32 * 255


def test_localize_skips_output_directory_inside_input(run_localize):
    for _ in range(2):
        run_localize("--out", "in/out", "--save", "overlays")
    assert list_result_paths("in/out") == ["a/red.png", "blank.png"]


@pytest.mark.parametrize(
    ("options", "setting"), [(("--threshold", 0.9), "threshold"), (("--class", "blue"), "class_name")]
)
def test_localize_rejects_directory_of_other_settings(run_localize, options, setting):
    run_localize("--out", OUTPUT)
    expected = read_visible_files()
    error = run_localize("--out", OUTPUT, *options, expected_status=2).err
    assert f"differs in {setting}: choose another --out" in error
    assert read_visible_files() == expected


def test_localize_numbers_default_directory_for_other_settings(run_localize):
    for options in ([], [], ["--threshold", "0.9"]):
        run_localize(*options)
    assert sorted(path.name for path in Path("wsoldeploy-results").iterdir()) == ["in", "in-2"]


@pytest.mark.parametrize("name", ["index.html", "run.json", "masks/a.png"])
def test_localize_rejects_directory_with_user_file(run_localize, name):
    write_lines(OUTPUT / name, "user data")
    run_localize("--out", OUTPUT, expected_status=2)
    assert read_visible_files() == {name: b"user data\n"}
    assert not list(OUTPUT.glob(".*"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing"], "missing does not exist"),
        (["."], "There are no images in ."),
        ([EXAMPLES, "--model", EXAMPLES / "cat.jpg"], "not a wsoldeploy model"),
        ([EXAMPLES, "--model", "object"], "--model 'object' does not exist"),
        ([EXAMPLES, "--class", "cat"], "has no classes"),
        ([EXAMPLES, "--save", "boxes"], "overlays, maps, masks, crops"),
        ([EXAMPLES, "--format", "xlsx"], "csv, coco, yolo, voc, label-studio, geojson, asap"),
        ([EXAMPLES, "--threshold", "40"], "--threshold must be a number from 0 to 1"),
    ],
)
def test_localize_rejects_invalid_argument_before_any_write(run_cli, arguments, message):
    (line,) = run_cli("localize", *arguments, expected_status=2).err.splitlines()
    assert message in line
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("photos --ray", "photos --ray=local"),
        ("--ray photos --out o", "--ray=local photos --out o"),
        ("--ray auto photos", "--ray auto photos"),
        ("photos --ray head:6379", "photos --ray head:6379"),
    ],
)
def test_insert_default_ray_address_completes_bare_option(arguments, expected):
    assert insert_default_ray_address(arguments.split()) == expected.split()
