"""Recognition of image and video files by their names and their first bytes. This module imports no decoder."""

import os
from pathlib import Path

from wsoldeploy.utils.constants import StrPath

DICOM_SUFFIXES = frozenset([".dcm", ".dicom", ".ima"])
TIFF_SUFFIXES = frozenset([".tif", ".tiff", ".btf", ".tf2", ".tf8"])
_OTHER_SUFFIXES = ".jpg .jpeg .jpe .jfif .mpo .png .webp .avif .heic .heif .bmp .gif .jp2 .pbm .pgm .ppm"
IMAGE_SUFFIXES = DICOM_SUFFIXES | TIFF_SUFFIXES | frozenset(_OTHER_SUFFIXES.split())
_VIDEO_SUFFIXES = frozenset(
    [
        ".3gp",
        ".264",
        ".265",
        ".asf",
        ".avi",
        ".flv",
        ".h264",
        ".h265",
        ".hevc",
        ".m2ts",
        ".m4v",
        ".mkv",
        ".mov",
        ".mp4",
        ".mpeg",
        ".mpg",
        ".mxf",
        ".ogv",
        ".webm",
        ".wmv",
    ]
)
_TRANSPORT_STREAM_SUFFIXES = (".mts", ".ts")  # TypeScript has them too

HEADER_SIZE = 512

_WHOLE_SLIDE_SOP_CLASS = b"1.2.840.10008.5.1.4.1.1.77.1.6"
_DICOMDIR_SOP_CLASS = b"1.2.840.10008.1.3.10"


def is_image_file(path: Path) -> bool:
    """Return whether a directory search should treat `path` as one image.

    Scanners name DICOM files by a counter or a UID, without a suffix. The files of a DICOM whole-slide series are
    excluded, since each of them opens the same slide.
    """
    suffix = path.suffix.lower()
    if suffix in DICOM_SUFFIXES:
        return not is_dicom_slide(read_file_header(path))
    if suffix and not suffix[1:].isdigit():
        return suffix in IMAGE_SUFFIXES
    header = read_file_header(path)
    return is_dicom(header) and not is_dicom_slide(header) and _DICOMDIR_SOP_CLASS not in header


def has_video_suffix(name: str) -> bool:
    suffix = name[name.rfind(".") :].lower()
    return suffix in _VIDEO_SUFFIXES or suffix in _TRANSPORT_STREAM_SUFFIXES


def is_video_file(directory: Path, name: str) -> bool:
    if name.lower().endswith(_TRANSPORT_STREAM_SUFFIXES):
        header = read_file_header(directory / name)
        return b"GGG" in (header[0::188], header[4::192])  # the synchronization byte of each packet
    return has_video_suffix(name)


def read_file_header(path: StrPath) -> bytes:
    """Return the first bytes of a readable regular file, and otherwise no bytes."""
    if not os.path.isfile(path):
        return b""
    try:
        with open(path, "rb") as file:
            return file.read(HEADER_SIZE)
    except OSError:
        return b""


def is_dicom(header: bytes) -> bool:
    return header[128:132] == b"DICM"


def is_headerless_dicom(header: bytes) -> bool:
    """Old devices omit the preamble, and start with an element of group 2 or 8."""
    return header[:2] in (b"\2\0", b"\x08\0") and b"1.2.840.10008." in header


def is_dicom_slide(header: bytes) -> bool:
    return is_dicom(header) and _WHOLE_SLIDE_SOP_CLASS in header


def is_tiff(header: bytes) -> bool:
    return header[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
