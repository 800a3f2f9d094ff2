"""Reruns after inputs were added, replaced, deleted or unavailable."""

import errno
import os
import shutil
from pathlib import Path

import pytest
from PIL import Image

from tests.support.files import read_results, save_image
from tests.support.output_directories import (
    ALL_OUTPUTS,
    LEFT_BOX,
    LEFT_LABEL,
    OUTPUT,
    RED_LABEL,
    RIGHT_BOX,
    list_per_image_files,
    list_result_paths,
    read_visible_files,
    write_input,
)


@pytest.fixture
def first_files(run_localize):
    write_input("a.png")
    write_input("sub/b.png")
    write_input("z.png")
    run_localize(*ALL_OUTPUTS)
    return read_visible_files()


def copy_back(path):
    shutil.copyfile(path, "backup")
    Path("backup").replace(path)


def read_labels():
    return {path.name: path.read_text() for path in (OUTPUT / "yolo/labels").glob("*.txt")}


def test_rerun_reuses_unchanged_images(run_localize, first_files):
    result = run_localize(*ALL_OUTPUTS)
    assert result.processed_names == []
    assert "Reused   3 of them" in result.out
    assert "Warning" not in result.err
    assert read_visible_files() == first_files


@pytest.mark.parametrize("options", [(), ALL_OUTPUTS], ids=["no options", "same options"])
@pytest.mark.parametrize("change_metadata", [lambda path: path.chmod(0o600), Path.touch, copy_back])
def test_rerun_keeps_outputs_after_metadata_change(run_localize, first_files, change_metadata, options):
    change_metadata(Path("in/a.png"))
    assert run_localize(*options).reported_names == []
    assert read_visible_files() == first_files


def test_rerun_updates_earlier_outputs_without_options(run_localize, first_files, compute_expected_files):
    write_input("a.png", LEFT_BOX)
    write_input("new.png", RIGHT_BOX)
    result = run_localize()
    assert result.processed_names == ["a.png", "new.png"]
    assert result.reported_names == []
    assert read_labels()["a.txt"] == LEFT_LABEL
    assert Image.open(OUTPUT / "masks/a.png.png").getbbox() == LEFT_BOX
    assert read_visible_files() == compute_expected_files()


def test_rerun_detects_replacement_with_same_size_and_mtime(run_localize):
    file_stat = write_input("a.bmp").stat()
    run_localize()
    os.utime(write_input("a.bmp", LEFT_BOX), ns=(file_stat.st_atime_ns, file_stat.st_mtime_ns))
    run_localize()
    assert read_results(OUTPUT)[0]["boxes"][0]["xyxy"] == list(LEFT_BOX)


def test_rerun_reports_outputs_of_corrupt_replacement(run_localize, first_files):
    Path("in/a.png").write_text("not an image")
    for _ in range(2):
        assert run_localize(expected_status=1).reported_names == list_per_image_files("a.png")
    assert read_results(OUTPUT)[0]["error"] == "not an image, or its header is corrupt"
    names = set(list_per_image_files("a.png")) - {"yolo/images/a.png"}  # a link to the input
    assert all((OUTPUT / name).read_bytes() == first_files[name] for name in names)


def test_rerun_updates_outputs_of_repaired_image(run_localize, first_files, compute_expected_files):
    Path("in/a.png").write_text("not an image")
    run_localize(expected_status=1)
    write_input("a.png", LEFT_BOX)
    assert run_localize().reported_names == []
    assert read_visible_files() == compute_expected_files()


def test_rerun_keeps_and_reports_outputs_of_deleted_image(run_localize, first_files):
    Path("in/a.png").unlink()
    result = run_localize()
    assert "Missing  1 " in result.out
    assert result.reported_names == list_per_image_files("a.png")
    assert list_result_paths() == ["sub/b.png", "z.png"]
    assert all(os.path.lexists(OUTPUT / name) for name in first_files)
    assert read_visible_files().keys() <= first_files.keys()


def test_rerun_reuses_results_of_remounted_directory(run_localize, first_files):
    Path("in/sub").rename("unmounted")
    Path("in/sub").mkdir()
    assert run_localize().reported_names == list_per_image_files("sub/b.png")
    Path("unmounted").replace("in/sub")
    result = run_localize()
    assert result.processed_names == []
    assert result.reported_names == []
    assert read_visible_files() == first_files


@pytest.mark.parametrize(("link", "target"), [("in/b.png", "../drive/b.png"), ("in/drive", "../drive")])
def test_rerun_keeps_results_behind_dangling_link(run_localize, link, target):
    write_input("../drive/b.png")
    write_input("z.png")
    Path(link).symlink_to(target)
    run_localize(*ALL_OUTPUTS)
    expected = read_visible_files()
    Path("drive").rename("unmounted")
    assert "b.png': No such file or directory; its earlier result is kept" in run_localize(expected_status=1).out
    assert read_visible_files() == {name: expected[name] for name in expected if not name.endswith("/b.png")}
    Path("unmounted").rename("drive")
    assert run_localize().processed_names == []
    assert read_visible_files() == expected


def test_rerun_keeps_results_below_unreadable_directory(run_localize, first_files, monkeypatch):
    list_directory = os.scandir

    def deny_subdirectory(path):
        if Path(path).name == "sub":
            raise PermissionError(errno.EACCES, "Permission denied")
        return list_directory(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", deny_subdirectory)  # a mode of 0 does not restrict root
        assert "'sub': directory not readable" in run_localize(expected_status=1).out
    assert list_result_paths() == ["a.png", "sub/b.png", "z.png", "sub"]
    run_localize()
    assert read_visible_files() == first_files


@pytest.mark.parametrize(("boxes", "expected"), [([RIGHT_BOX], ["a.png.1.jpg"]), ([(0, 0, 0, 0)], [])])
def test_rerun_deletes_crops_of_vanished_boxes(run_localize, boxes, expected):
    write_input("a.png", LEFT_BOX, RIGHT_BOX)
    run_localize("--save", "crops")
    assert sorted(os.listdir(OUTPUT / "crops")) == ["a.png.1.jpg", "a.png.2.jpg"]
    write_input("a.png", *boxes)
    assert run_localize().reported_names == []
    assert os.listdir(OUTPUT / "crops") == expected


def test_rerun_keeps_crops_of_image_whose_name_extends_another(run_localize):
    write_input("a.png")
    write_input("a.png.png")
    run_localize("--save", "crops")
    write_input("a.png", LEFT_BOX)
    run_localize()
    assert sorted(os.listdir(OUTPUT / "crops")) == ["a.png.1.jpg", "a.png.png.1.jpg"]


def test_rerun_renames_labels_when_name_clash_appears_and_vanishes(run_localize):
    write_input("a.png")
    run_localize("--format", "yolo")
    write_input("a.bmp", LEFT_BOX)
    assert run_localize().reported_names == []
    assert read_labels() == {"a.png.txt": RED_LABEL, "a.bmp.txt": LEFT_LABEL}
    Path("in/a.png").unlink()
    assert run_localize().reported_names == ["yolo/images/a.png.png", "yolo/labels/a.png.txt"]
    assert read_labels() == {"a.png.txt": RED_LABEL, "a.txt": LEFT_LABEL}


def test_rerun_keeps_label_of_failed_image_through_name_clash(run_localize):
    write_input("a.png")
    run_localize("--format", "yolo")
    Path("in/a.png").write_text("not an image")
    write_input("a.bmp", LEFT_BOX)
    assert run_localize(expected_status=1).reported_names == ["yolo/images/a.png", "yolo/labels/a.txt"]
    assert read_labels() == {"a.txt": RED_LABEL, "a.bmp.txt": LEFT_LABEL}


def test_rerun_keeps_result_of_image_without_read_permission(run_localize, first_files, monkeypatch):
    def deny_access(source):
        raise PermissionError(errno.EACCES, "Permission denied")

    Path("in/a.png").chmod(0o200)
    monkeypatch.setattr("wsoldeploy.vision.images.open_encoded_source", deny_access)  # the mode does not restrict root
    assert "'a.png': Permission denied; its earlier result is kept" in run_localize(expected_status=1).out
    assert read_visible_files() == first_files


def test_rerun_adds_thumbnail_of_image_that_enters_contact_sheet(run_localize, monkeypatch):
    for module in ("scheduler", "contact_sheet"):
        monkeypatch.setattr(f"wsoldeploy.workflows.localize.{module}.MAX_CONTACT_SHEET_ITEMS", 1)
    write_input("a.png")
    write_input("b.png")
    run_localize()
    Path("in/a.png").unlink()
    assert run_localize().processed_names == ["b.png"]
    assert (OUTPUT / "index.html").read_text(encoding="utf-8").count("base64,/9j/") == 1


def test_rerun_rejects_sources_with_another_root(run_localize, first_files):
    other_path = write_input("../other/a.png")
    assert "differs in inputs" in run_localize(sources=["in", other_path.resolve()], expected_status=2).err


def test_rerun_retries_failed_images_and_missing_outputs(run_localize, first_files):
    Path("in/bad.png").touch()
    (OUTPUT / "masks/a.png.png").unlink()
    assert run_localize(expected_status=1).processed_names == ["a.png", "bad.png"]
    assert run_localize(expected_status=1).processed_names == ["bad.png"]
    assert (OUTPUT / "masks/a.png.png").read_bytes() == first_files["masks/a.png.png"]
    assert list_result_paths() == ["a.png", "bad.png", "sub/b.png", "z.png"]


def test_rerun_adds_newly_requested_output(run_localize):
    write_input("a.png")
    run_localize("--save", "masks")
    assert run_localize("--save", "maps").processed_names == ["a.png"]
    assert {"masks/a.png.png", "maps/a.png.png"} <= read_visible_files().keys()


def test_rerun_accepts_more_sources_but_not_fewer(run_localize):
    first, second = (save_image(Image.new("RGB", (8, 8)), f"in/{name}") for name in ("1.png", "2.png"))
    run_localize(sources=[first])
    assert run_localize(sources=[first, second]).processed_names == ["2.png"]
    assert "differs in inputs" in run_localize(sources=[first], expected_status=2).err
