"""Reruns after the user edited, created or deleted files in the output directory."""

import random
import shutil
from pathlib import Path

import pytest

from tests.support.files import write_lines
from tests.support.output_directories import (
    ALL_OUTPUTS,
    LEFT_BOX,
    LEFT_LABEL,
    OUTPUT,
    RED_LABEL,
    RIGHT_BOX,
    append_bytes,
    list_per_image_files,
    read_visible_files,
    write_input,
    write_inputs,
)

EDITABLE_NAMES = [
    *(name for name in list_per_image_files("a.png") if name != "yolo/images/a.png"),  # a link to the input
    *("yolo/classes.txt", "yolo/data.yaml", "results.csv", "coco.json", "index.html"),
]
RESULTS_EDITS = {
    "edited line": lambda lines: [lines[0].replace('"red"', '"rod"'), *lines[1:]],
    "deleted first line": lambda lines: lines[1:],
    "deleted error line": lambda lines: lines[:-1],
    "emptied": lambda lines: [],
    "reordered": lambda lines: lines[::-1],
    "appended record": lambda lines: [*lines, lines[0].replace("a.png", "mine.png")],
    "appended edited record": lambda lines: [*lines, lines[0].replace('"red"', '"rod"')],
    "appended text": lambda lines: [*lines, "checked\n"],
    "appended without newline": lambda lines: [*lines, '{"path": "mine.png"}'],
}


@pytest.fixture
def first_files(run_localize):
    write_input("a.png")
    write_input("b.png")
    run_localize(*ALL_OUTPUTS)
    return read_visible_files()


@pytest.mark.parametrize("name", EDITABLE_NAMES)
def test_rerun_keeps_and_reports_edited_file(run_localize, first_files, compute_expected_files, name):
    content = append_bytes(OUTPUT / name)
    assert run_localize(*ALL_OUTPUTS).reported_names == [name]
    for box in (LEFT_BOX, RIGHT_BOX):
        write_input("a.png", box)
        assert run_localize().reported_names == [name]
    assert read_visible_files() == compute_expected_files() | {name: content}


def test_rerun_detects_edit_that_keeps_the_size(run_localize, first_files):
    label_path, content = OUTPUT / "yolo/labels/a.txt", "1" + RED_LABEL[1:]
    label_path.write_text(content)
    assert run_localize().reported_names == ["yolo/labels/a.txt"]
    assert label_path.read_text() == content


def test_rerun_updates_touched_files(run_localize, first_files, compute_expected_files):
    for name in first_files:
        (OUTPUT / name).touch()
    write_input("a.png", LEFT_BOX)
    assert run_localize().reported_names == []
    assert read_visible_files() == compute_expected_files()


def test_rerun_regenerates_edited_files_once_deleted(run_localize, first_files):
    for name in EDITABLE_NAMES:
        append_bytes(OUTPUT / name)
    run_localize()
    for name in EDITABLE_NAMES:
        (OUTPUT / name).unlink()
    assert run_localize(*ALL_OUTPUTS).reported_names == []
    assert read_visible_files() == first_files


@pytest.mark.parametrize("options", [(), ALL_OUTPUTS], ids=["not requested", "requested"])
def test_rerun_keeps_and_reports_created_files(run_localize, options):
    write_input("a.png")
    run_localize()
    names = sorted({*EDITABLE_NAMES, "yolo/images/a.png", "masks/other.png"} - {"index.html"})
    for name in (*names, "notes.txt", "masks/.DS_Store"):
        write_lines(OUTPUT / name, "user data")
    for box in (LEFT_BOX, RIGHT_BOX):
        assert run_localize(*options).reported_names == names
        write_input("a.png", box)
    assert {(OUTPUT / name).read_text() for name in (*names, "notes.txt")} == {"user data\n"}


def test_rerun_adds_nothing_to_unrequested_user_directory(run_localize):
    write_input("a.png")
    run_localize()
    expected = {write_lines(OUTPUT / name, "user data") for name in ("masks/notes.txt", "yolo/notes.txt")}
    write_input("b.png")
    run_localize()
    assert set(OUTPUT.glob("*/*")) == expected


def test_rerun_keeps_link_and_directory_at_output_names(run_localize, first_files):
    names = ["masks/a.png.png", "yolo/labels/a.txt"]
    mask_path, label_path = (OUTPUT / name for name in names)
    mask_path.unlink()
    mask_path.symlink_to("unmounted")
    label_path.unlink()
    label_path.mkdir()
    write_input("a.png", LEFT_BOX)
    assert run_localize().reported_names == names
    assert mask_path.readlink() == Path("unmounted")
    assert label_path.is_dir()


def test_rerun_keeps_edited_crop_of_vanished_box(run_localize):
    write_input("a.png", LEFT_BOX, RIGHT_BOX)
    run_localize("--save", "crops")
    content = append_bytes(OUTPUT / "crops/a.png.2.jpg")
    for boxes in ([LEFT_BOX], [RIGHT_BOX], [LEFT_BOX, RIGHT_BOX]):
        write_input("a.png", *boxes)
        assert run_localize().reported_names == ["crops/a.png.2.jpg"]
    assert (OUTPUT / "crops/a.png.2.jpg").read_bytes() == content


def test_rerun_keeps_edited_label_through_name_clash(run_localize, first_files):
    content = append_bytes(OUTPUT / "yolo/labels/a.txt")
    write_input("a.bmp", LEFT_BOX)
    assert run_localize().reported_names == ["yolo/labels/a.txt"]
    assert (OUTPUT / "yolo/labels/a.bmp.txt").read_text() == LEFT_LABEL
    Path("in/a.bmp").unlink()
    assert {"yolo/labels/a.txt", "yolo/labels/a.png.txt"} <= set(run_localize().reported_names)
    assert (OUTPUT / "yolo/labels/a.txt").read_bytes() == content
    assert (OUTPUT / "yolo/labels/a.png.txt").read_text() == RED_LABEL  # nothing replaced it


def test_rerun_lists_over_twenty_edited_files_in_a_file(run_localize):
    write_inputs(23)
    run_localize("--format", "yolo")
    names = sorted(path.relative_to(OUTPUT).as_posix() for path in OUTPUT.glob("yolo/labels/*/*"))
    for name in names:
        append_bytes(OUTPUT / name)
    result, list_path = run_localize(), OUTPUT / ".wsoldeploy-mismatches.txt"
    assert result.reported_names == names[:20]
    assert f"and 3 more, listed in {list_path}" in result.err
    assert list_path.read_text().splitlines()[1:] == names
    for name in names[20:]:
        (OUTPUT / name).unlink()
    assert run_localize().reported_names == names[:20]
    assert not list_path.exists()


@pytest.mark.slow
@pytest.mark.parametrize("has_ledger", [True, False], ids=["ledger", "no ledger"])
@pytest.mark.parametrize("edit", RESULTS_EDITS)
def test_rerun_keeps_edited_results_file(run_localize, compute_expected_files, edit, has_ledger):
    write_input("a.png")
    write_input("b.png")
    Path("in/corrupt.png").write_text("not an image")
    run_localize(*ALL_OUTPUTS, expected_status=1)
    path = OUTPUT / "results.jsonl"
    content = "".join(RESULTS_EDITS[edit](path.read_text().splitlines(keepends=True)))
    path.write_text(content)
    if not has_ledger:
        (OUTPUT / ".wsoldeploy.sqlite").unlink()
    assert "results.jsonl" in run_localize(expected_status=1).reported_names
    write_input("corrupt.png")
    assert "Conflict results.jsonl" in run_localize(expected_status=1).out
    assert path.read_text() == content
    path.unlink()
    run_localize()
    assert path.read_bytes() == compute_expected_files()["results.jsonl"]


@pytest.mark.parametrize("name", ["masks", "yolo"])
def test_rerun_restores_deleted_subdirectory_only_on_request(run_localize, first_files, name):
    shutil.rmtree(OUTPUT / name)
    assert run_localize().processed_names == []
    assert not (OUTPUT / name).exists()
    run_localize(*ALL_OUTPUTS)
    assert read_visible_files() == first_files


def test_rerun_does_not_report_deleted_files_of_deleted_image(run_localize, first_files):
    for path in (Path("in/a.png"), *(OUTPUT / name for name in list_per_image_files("a.png"))):
        path.unlink()
    assert run_localize().reported_names == []


def test_rerun_reports_stale_subdirectory_that_was_moved_back(run_localize, first_files):
    (OUTPUT / "masks").rename("masks")
    write_input("a.png", LEFT_BOX)
    run_localize()
    Path("masks").rename(OUTPUT / "masks")
    assert "masks/a.png.png" in run_localize().reported_names


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_random_changes_lose_no_edit_and_hide_no_mismatch(run_localize, first_files, compute_expected_files, seed):
    rng, user_files = random.Random(seed), {}
    for step in range(20):
        for _ in range(rng.randint(1, 3)):
            input_name = rng.choice(["a.png", "a.bmp", "b.png"])
            names = {*first_files, *read_visible_files()} - {"run.json"}
            output_name = rng.choice(sorted(name for name in names if "/images/" not in name))  # those are the inputs
            match rng.choice(["replace", "replace", "corrupt", "remove", "edit", "delete", "delete state"]):
                case "replace":
                    write_input(input_name, *rng.sample([LEFT_BOX, RIGHT_BOX], rng.randint(0, 2)))
                case "corrupt":
                    Path("in", input_name).write_text("not an image")
                case "remove" if input_name != "b.png":
                    Path("in", input_name).unlink(missing_ok=True)
                case "edit":
                    user_files[output_name] = append_bytes(OUTPUT / output_name, f"edit {step}\n".encode())
                case "delete":
                    (OUTPUT / output_name).unlink(missing_ok=True)
                    user_files.pop(output_name, None)
                case "delete state":
                    for name in rng.sample([".journal.sqlite", ".wsoldeploy.sqlite"], rng.randint(1, 2)):
                        (OUTPUT / name).unlink(missing_ok=True)
        result = run_localize(*rng.choice([(), ALL_OUTPUTS]), expected_status=None)
        assert "Error" not in result.err
        actual, expected, list_path = (
            read_visible_files(),
            compute_expected_files(),
            OUTPUT / ".wsoldeploy-mismatches.txt",
        )
        reported_names = list_path.read_text().splitlines() if list_path.exists() else result.reported_names
        assert {name: actual.get(name) for name in user_files} == user_files
        assert {name for name in actual if actual[name] != expected.get(name)} <= set(reported_names)
