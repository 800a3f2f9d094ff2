"""Atomic writes, paths, the cache directory and directory locks."""

import hashlib
import os
from pathlib import Path

import pytest

from tests.support.files import write_lines
from wsoldeploy import InputError
from wsoldeploy.utils.cache import compute_cache_key, get_cached_file
from wsoldeploy.utils.files import format_path, sanitize_relative_path, write_atomically
from wsoldeploy.utils.locks import lock_directory


def test_write_atomically_keeps_previous_content_after_exception():
    path = write_lines("output/a.txt", "previous")

    def write_partially():
        with write_atomically(path) as temporary_path:
            temporary_path.write_text("partial")
            raise KeyError

    with pytest.raises(KeyError):
        write_partially()
    assert path.read_text() == "previous\n"
    assert os.listdir("output") == ["a.txt"]


@pytest.mark.parametrize(("path", "expected"), [("a/b.jpg", "a/b.jpg"), ("/a/b.jpg", "a/b.jpg"), ("../../b", "_/_/b")])
def test_sanitize_relative_path_stays_in_parent(path, expected):
    assert sanitize_relative_path(path) == expected


def test_format_path_escapes_invalid_bytes():
    assert format_path(os.fsdecode(b"b\xe4r")) == "b\\xe4r"


def test_compute_cache_key_hashes_json():
    assert compute_cache_key("a", {"b": Path("c")}) == hashlib.sha256(b'["a", {"b": "c"}]').hexdigest()[:16]


def test_get_cached_file_reuses_valid_file(monkeypatch):
    monkeypatch.setenv("WSOLDEPLOY_CACHE", "cache")
    get_cached_file("models/a.bin", lambda: b"first")
    assert get_cached_file("models/a.bin", lambda: b"second").read_bytes() == b"first"


@pytest.mark.parametrize(
    ("name", "content"), [("a.bin", b"firsT"), ("a.bin", b""), ("a.bin.crc32", b""), ("a.bin.crc32", b"1")]
)
def test_get_cached_file_regenerates_corrupt_file(monkeypatch, name, content):
    monkeypatch.setenv("WSOLDEPLOY_CACHE", "cache")
    get_cached_file("a.bin", lambda: b"first")
    Path("cache", name).write_bytes(content)
    assert get_cached_file("a.bin", lambda: b"second").read_bytes() == b"second"


def test_lock_directory_rejects_second_owner():
    directory = Path("output")
    with lock_directory(directory), pytest.raises(InputError, match="Another run"), lock_directory(directory):
        pass


def test_lock_directory_deletes_temporary_files_of_killed_owner():
    for name in (".wsoldeploy.busy", ".unfinished-1", "masks/a/.unfinished-2", "other/.unfinished-3"):
        write_lines(Path("output", name))
    with lock_directory(Path("output"), ["masks"]):
        assert list(Path("output").rglob(".unfinished-*")) == [Path("output/other/.unfinished-3")]
