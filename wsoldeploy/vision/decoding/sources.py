"""Opening an encoded image within the limits, and reporting the decoders' errors."""

import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from PIL import Image, UnidentifiedImageError

from wsoldeploy.utils.constants import MAX_IMAGE_PIXELS, StrPath
from wsoldeploy.utils.errors import ImageError, convert_memory_errors, format_exception

MAX_FILE_BYTES = 2_000_000_000

EncodedSource = StrPath | bytes | bytearray | memoryview | IO[bytes]


def validate_image_size(width: int, height: int) -> None:
    if width * height > MAX_IMAGE_PIXELS:
        raise Image.DecompressionBombError(f"more than {MAX_IMAGE_PIXELS} pixels")


@contextmanager
def convert_decoder_errors() -> Iterator[None]:
    try:
        with convert_memory_errors():
            yield
    except ImageError:
        raise
    except UnidentifiedImageError as error:
        raise ImageError("not an image, or its header is corrupt") from error
    except Image.DecompressionBombError as error:
        pillow_limit = 2 * (Image.MAX_IMAGE_PIXELS or MAX_IMAGE_PIXELS)  # Pillow only warns up to twice its setting
        hint = " (PIL.Image.MAX_IMAGE_PIXELS sets this limit)" if pillow_limit < MAX_IMAGE_PIXELS else ""
        raise ImageError(f"it has more than {min(pillow_limit, MAX_IMAGE_PIXELS) // 10**6} megapixels{hint}") from error
    except Exception as error:  # decoders raise many exception types for corrupt files
        raise ImageError(getattr(error, "strerror", None) or format_exception(error)) from error


def open_encoded_source(source: EncodedSource) -> IO[bytes]:
    """Return a new seekable file. As in Pillow, a file object is rewound if it is seekable, and stays open."""
    if isinstance(source, str | os.PathLike):
        file_stat = os.stat(source)
        if not stat.S_ISREG(file_stat.st_mode):
            raise ValueError("it is not a regular file")
        _validate_file_size(file_stat.st_size)
        return Path(source).open("rb")
    if not isinstance(source, bytes | bytearray | memoryview):
        if not hasattr(source, "read") or isinstance(source, io.TextIOBase):
            raise TypeError(f"expected a path, bytes, binary file, PIL image or array, not {type(source).__name__}")
        with suppress(AttributeError, OSError):
            source.seek(0)
        chunks, byte_count = [], 0
        while byte_count <= MAX_FILE_BYTES and (chunk := source.read(2**24)):
            chunks.append(chunk)
            byte_count += len(chunk)
        source = b"".join(chunks)
    _validate_file_size(memoryview(source).nbytes)
    return io.BytesIO(source)


def _validate_file_size(byte_count: int) -> None:
    if not 0 < byte_count <= MAX_FILE_BYTES:
        raise ValueError(f"the file is larger than {MAX_FILE_BYTES // 10**9} GB" if byte_count else "the file is empty")
