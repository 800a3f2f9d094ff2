"""The per-user cache directory."""

import hashlib
import json
import mmap
import os
import zlib
from collections.abc import Callable
from pathlib import Path

from platformdirs import user_cache_path

from wsoldeploy.utils.files import write_file
from wsoldeploy.utils.locks import lock_directory


def get_cache_directory() -> Path:
    return Path(os.environ.get("WSOLDEPLOY_CACHE") or user_cache_path("wsoldeploy", appauthor=False))


def compute_cache_key(*values: object) -> str:
    """Return a short hash of the JSON form of `values`. Output directories store these keys, so it must not change."""
    return hashlib.sha256(json.dumps(values, default=str).encode()).hexdigest()[:16]


def get_cached_file(name: str, create_content: Callable[[], bytes]) -> Path:
    """Return the path of the cache file `name`. It is written first if it is missing or corrupt."""
    path = get_cache_directory() / name
    checksum_path = path.with_name(f"{path.name}.crc32")
    if not _verify_checksum(path, checksum_path):
        with lock_directory(path.parent, blocking=True):
            if not _verify_checksum(path, checksum_path):
                content = create_content()
                write_file(path, content)
                write_file(checksum_path, b"%d" % zlib.crc32(content))
    return path


def _verify_checksum(path: Path, checksum_path: Path) -> bool:
    """Use CRC-32, since this runs on a model graph at each start."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return zlib.crc32(content) == int(checksum_path.read_bytes())
    except OSError, ValueError:
        return False
