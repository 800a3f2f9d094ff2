"""Reruns in a directory that was copied, or that lacks hidden files. Release 0.1.0 wrote no ledger."""

import os
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.output_directories import (
    ALL_OUTPUTS,
    LEFT_BOX,
    OUTPUT,
    append_bytes,
    list_result_paths,
    read_visible_files,
    write_input,
)
from wsoldeploy.data.files import find_images

pytestmark = pytest.mark.slow

JOURNAL, LEDGER = ".journal.sqlite", ".wsoldeploy.sqlite"
RESULT_FILES = [
    *("asap/a.png.xml", "crops/a.png.1.jpg", "geojson/a.png.geojson"),
    *("maps/a.png.png", "masks/a.png.png", "overlays/a.png.jpg"),
]
each_missing_state = pytest.mark.parametrize("hidden_names", [[JOURNAL], [LEDGER], [JOURNAL, LEDGER]], ids=" ".join)


@pytest.fixture(autouse=True)
def first_files(run_localize):
    write_input("a.png")
    write_input("b.png")
    run_localize(*ALL_OUTPUTS)
    return read_visible_files()


def delete_files(names):
    for name in names:
        (OUTPUT / name).unlink()


@pytest.mark.parametrize("transfer", [shutil.copytree, shutil.move])
def test_transferred_directory_is_updated(run_localize, compute_expected_files, transfer):
    transfer(OUTPUT, "other")
    write_input("a.png", LEFT_BOX)
    result = run_localize(output="other")
    assert result.processed_names == ["a.png"]
    assert result.reported_names == []
    assert read_visible_files("other") == compute_expected_files()


@each_missing_state
def test_missing_state_accepts_added_image(run_localize, first_files, compute_expected_files, hidden_names):
    delete_files(hidden_names)
    write_input("c.png", LEFT_BOX)
    # Without either database, nothing can tell whether the polygons and the splits were edited.
    expected_names = ["coco.json", "yolo/train.txt", "yolo/val.txt"] if len(hidden_names) == 2 else []
    assert run_localize().reported_names == expected_names
    assert read_visible_files() == compute_expected_files() | {name: first_files[name] for name in expected_names}


@each_missing_state
@pytest.mark.parametrize("name", ["index.html", "results.csv", "yolo/labels/a.txt", "masks/a.png.png"])
def test_missing_state_keeps_and_reports_edited_file(run_localize, hidden_names, name):
    content = append_bytes(OUTPUT / name)
    os.utime(OUTPUT / name, (1, 1))  # older than the page
    delete_files(hidden_names)
    for _ in range(2):
        assert run_localize().reported_names == [name]
    assert (OUTPUT / name).read_bytes() == content


@pytest.mark.parametrize(
    ("hidden_names", "expected_names", "expected_status"),
    [
        ([JOURNAL], [], 0),
        ([LEDGER], RESULT_FILES, 0),
        ([JOURNAL, LEDGER], sorted([*RESULT_FILES, "coco.json", "results.jsonl"]), 1),
    ],
)
def test_missing_state_updates_or_reports_outputs_of_replaced_image(
    run_localize, first_files, compute_expected_files, hidden_names, expected_names, expected_status
):
    delete_files(hidden_names)
    write_input("a.png", LEFT_BOX)
    for _ in range(2):
        assert run_localize(expected_status=expected_status).reported_names == expected_names
    assert read_visible_files() == compute_expected_files() | {name: first_files[name] for name in expected_names}


@pytest.mark.parametrize("names", [[], ["masks/a.png.png"], ["index.html", "masks/a.png.png"]], ids=len)
def test_released_directory_verifies_only_possibly_edited_files(run_localize, names):
    delete_files([LEDGER])
    with closing(sqlite3.connect(OUTPUT / JOURNAL)) as database:
        database.execute("PRAGMA user_version = 0")
    edit_time = (OUTPUT / "index.html").stat().st_mtime_ns + 10**9
    for name in names:
        append_bytes(OUTPUT / name)
        os.utime(OUTPUT / name, ns=(edit_time, edit_time))
    result = run_localize()
    assert result.reported_names == names
    assert result.processed_names == ["a.png", "b.png"][: len(names)]


@pytest.mark.parametrize(("kept_line_count", "expected_status"), [(1, 0), (0, 1)])
def test_missing_ledger_and_page_allow_one_missing_line(run_localize, first_files, kept_line_count, expected_status):
    delete_files([LEDGER, "index.html"])
    lines = first_files["results.jsonl"].splitlines(keepends=True)
    (OUTPUT / "results.jsonl").write_bytes(b"".join(lines[:kept_line_count]))
    run_localize(expected_status=expected_status)
    assert list_result_paths() == (["a.png", "b.png"] if kept_line_count else [])


def test_missing_ledger_accepts_line_of_formerly_unreadable_directory(run_localize, first_files, monkeypatch):
    with monkeypatch.context() as patch:
        inputs = replace(find_images([Path("in")]), errors={"sub": "directory not readable: Permission denied"})
        patch.setattr("wsoldeploy.workflows.localize.runner.find_images", lambda *_, **options: inputs)
        run_localize(expected_status=1)
    delete_files([LEDGER])
    assert run_localize().reported_names == []
    assert read_visible_files() == first_files


def test_missing_hidden_files_keep_deleted_line_deleted(run_localize, first_files):
    delete_files([JOURNAL, LEDGER])
    (OUTPUT / "results.jsonl").write_bytes(first_files["results.jsonl"].splitlines(keepends=True)[0])
    assert run_localize(expected_status=1).reported_names == ["results.jsonl"]
    assert list_result_paths() == ["a.png"]


def test_missing_hidden_files_report_outputs_of_deleted_image(run_localize):
    delete_files([JOURNAL, LEDGER])
    os.unlink("in/a.png")
    assert {*RESULT_FILES, "yolo/labels/a.txt"} <= set(run_localize(expected_status=1).reported_names)


@pytest.mark.parametrize("name", [JOURNAL, LEDGER])
def test_corrupt_database_is_named(run_localize, first_files, name):
    (OUTPUT / name).write_bytes(b"not a database" * 100)
    assert f"{OUTPUT / name} is corrupt: delete it" in run_localize(expected_status=2).err
    assert read_visible_files() == first_files


def test_journal_without_marker_is_not_reused(run_localize):
    for path in OUTPUT.glob("[!.]*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert run_localize("--threshold", 0.9).processed_names == ["a.png", "b.png"]


def test_outputs_without_marker_are_not_overwritten(run_localize):
    delete_files(["run.json"])
    assert "already contains 'asap'" in run_localize(expected_status=2).err
