import os
from pathlib import Path

import pytest

from tests.support.datasets import create_files
from wsoldeploy import InputError
from wsoldeploy.data.directories import list_subdirectories
from wsoldeploy.data.files import find_images
from wsoldeploy.outputs.directory import OutputDirectory
from wsoldeploy.outputs.markers import CommandMarker


def test_find_images_sorts_paths_and_skips_hidden_files():
    create_files("in/b.JPG", "in/a [1]/é.png", "in/notes.txt", "in/._b.JPG", "in/.ipynb_checkpoints/c.png")
    inputs = find_images([Path("in")])
    assert inputs.paths == ["a [1]/é.png", "b.JPG"]
    assert inputs.skipped_count == 1


def test_find_images_deduplicates_sources_relative_to_common_parent():
    create_files("in/a/1.jpg", "in/b/1.jpg", "in/b/scan.dat")
    assert find_images([Path("in/a"), Path("in/b/scan.dat"), Path("in/a/1.jpg")]).paths == ["a/1.jpg", "b/scan.dat"]


def test_find_images_follows_links_except_cycles():
    create_files("in/1.jpg", "other/2.jpg")
    Path("in/cycle").symlink_to(".")
    Path("in/link").symlink_to("../other")
    assert find_images([Path("in")]).paths == ["1.jpg", "link/2.jpg"]


def test_find_images_keeps_broken_link_and_skips_pipe():
    Path("broken.jpg").symlink_to("missing")
    os.mkfifo("pipe.jpg")
    inputs = find_images([Path()])
    assert inputs.paths == ["broken.jpg"]
    assert inputs.skipped_count == 1


def test_find_images_skips_system_and_output_directories():
    create_files("in/a/1.jpg", "in/__MACOSX/a/1.jpg", "in/a/@eaDir/1.jpg/thumb.jpg", "in/a/Thumbs.db")
    with OutputDirectory.acquire(
        Path("in"), CommandMarker(command="train", settings={}, results=[], scratch=["pseudo"])
    ):
        create_files("in/pseudo/masks/1.png")
    inputs = find_images([Path("in")])
    assert inputs.paths == ["a/1.jpg"]
    assert inputs.skipped_count == 0
    assert list_subdirectories(Path("in")) == [Path("in/a")]


@pytest.mark.parametrize("sources", [["in"], ["in/train_1.bmp", "in/train_1_anno.bmp"]])
def test_find_images_skips_glas_masks(sources):
    create_files("in/train_1.bmp", "in/train_1_anno.bmp")
    inputs = find_images(list(map(Path, sources)))
    assert inputs.paths == ["train_1.bmp"]
    assert inputs.mask_count == 1


@pytest.mark.parametrize(("include_slides", "expected"), [(False, ["a.png"]), (True, ["a.png", "b.svs"])])
def test_find_images_includes_slides_on_request(include_slides, expected):
    create_files("a.png", "b.svs")
    assert find_images([Path()], include_slides=include_slides).paths == expected


@pytest.mark.parametrize(
    ("source", "message"), [("missing", "missing does not exist"), ("in", "no images in in; 1 files of other types")]
)
def test_find_images_rejects_source_without_images(source, message):
    create_files("in/notes.txt")
    with pytest.raises(InputError, match=message):
        find_images([Path(source)])
