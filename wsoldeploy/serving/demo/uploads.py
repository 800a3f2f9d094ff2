"""The directory of uploads and downloads: its isolation, its cleanup, and the validation of what clients send."""

import os
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from wsoldeploy.serving.demo.errors import ExpiredUploadError
from wsoldeploy.serving.limits import validate_pixel_count
from wsoldeploy.utils.errors import ImageError
from wsoldeploy.vision.decoding.file_types import is_tiff, read_file_header
from wsoldeploy.vision.slides import is_slide

RETENTION_SECONDS = 1800

_DIRECTORY_VARIABLE = "GRADIO_TEMP_DIR"


@contextmanager
def create_upload_directory() -> Iterator[Path]:
    """Gradio serves every file in its directory, which all apps on a machine share by default."""
    if parent := os.environ.get(_DIRECTORY_VARIABLE):
        os.makedirs(parent, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="wsoldeploy-demo-", dir=parent) as directory:
        os.environ[_DIRECTORY_VARIABLE] = directory
        yield Path(directory)


def start_upload_cleanup(directory: Path, retention_seconds: float) -> None:
    """Delete each new file after `retention_seconds`. The files that already exist belong to the page."""
    static_paths = set(directory.rglob("*"))

    def delete_expired_files() -> None:
        while True:
            time.sleep(retention_seconds / 30)
            for path in sorted(set(directory.rglob("*")) - static_paths, reverse=True):
                with suppress(OSError):
                    if path.is_file() and time.time() - path.stat().st_mtime > retention_seconds:
                        path.unlink()
                        path.parent.rmdir()

    threading.Thread(target=delete_expired_files, daemon=True).start()


def find_upload(path: str | Path | None) -> Path:
    """A path outside of the upload directory is treated as expired, since it is usually from an earlier server."""
    with suppress(OSError, ValueError):
        resolved_path = Path(path or "").resolve()
        if resolved_path.is_relative_to(_get_upload_directory()) and resolved_path.is_file():
            return resolved_path
    raise ExpiredUploadError


def validate_image_file(path: Path) -> None:
    validate_pixel_count(path)
    # The header of another format has no pixel count, and may name further files, which OpenSlide would read.
    if not is_tiff(read_file_header(path)) and is_slide(path):
        raise ImageError("the demo reads only slides in a TIFF format, such as .svs: use wsoldeploy localize for it")


def create_download_path(name: str) -> Path:
    """Return an unguessable path, from which a file is served until it expires."""
    path = _get_upload_directory() / uuid.uuid4().hex / name
    path.parent.mkdir()
    return path


def _get_upload_directory() -> Path:
    return Path(os.environ[_DIRECTORY_VARIABLE]).resolve()
