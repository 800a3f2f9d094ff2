"""Atomic writes, checksums and path handling."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath

PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
RESOURCE_NAMES = ("models", "examples", "export/space")
TEMPORARY_FILE_PATTERN = ".unfinished-*"


@contextmanager
def create_temporary_path(path: Path) -> Iterator[Path]:
    """Yield an unused path in the directory of `path`, and delete the file there on exit."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(TEMPORARY_FILE_PATTERN.replace("*", uuid.uuid4().hex + path.suffix))
    try:
        yield temporary_path
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that is renamed to `path` if the block succeeds."""
    with create_temporary_path(path) as temporary_path:
        yield temporary_path
        temporary_path.replace(path)


def write_file(path: Path, content: bytes | memoryview) -> None:
    """Write `content` atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def read_chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            yield chunk


def encode_text(text: str) -> bytes:
    """Encode as UTF-8, and escape the surrogates of file names that are not valid Unicode."""
    return text.encode(errors="backslashreplace")


def compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def get_file_signature(path: Path) -> str:
    """Return the size, mtime and ctime, or "" if `path` is inaccessible. ctime detects a copy that preserves mtime."""
    try:
        file_stat = path.stat()
    except OSError:
        return ""
    return f"{file_stat.st_size} {file_stat.st_mtime_ns} {file_stat.st_ctime_ns}"


def format_path(path: Path | str) -> str:
    """Return `path` as valid Unicode."""
    return os.fsencode(path).decode(errors="backslashreplace")


def sanitize_relative_path(path: str) -> str:
    """Remove the anchor and replace `..` components, so that the result cannot escape a parent directory."""
    components = PurePath(path).parts[bool(PurePath(path).anchor) :]
    return "/".join("_" if component == ".." else component for component in components)


def get_resource_path(name: str) -> Path:
    """Return the path of one of `RESOURCE_NAMES`: inside the package if it is installed, or else in the checkout."""
    installed_path = PACKAGE_DIRECTORY / "bundled" / name
    return installed_path if installed_path.is_dir() else PACKAGE_DIRECTORY.parent / name
