"""The image files of a dataset: a link to the input, or a copy for what other programs would decode differently."""

import os
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags

from wsoldeploy.inference.spec import ModelSpec
from wsoldeploy.outputs.images import encode_jpeg, encode_png
from wsoldeploy.outputs.ownership import OutputFile
from wsoldeploy.utils.files import read_chunks
from wsoldeploy.vision.decoding.pillow import is_16bit_color
from wsoldeploy.vision.images import DecodedImage, decode_image, open_image
from wsoldeploy.vision.slides import open_image_source

_PORTABLE_SUFFIXES = {"JPEG": (".jpg", ".jpeg"), "PNG": (".png",), "BMP": (".bmp",), "WEBP": (".webp",)}
_LOSSY_SUFFIXES = frozenset([".avif", ".heic", ".heif", ".jfif", ".jpe", ".jpeg", ".jpg", ".mpo", ".webp"])
_JPEG_END_MARKER = b"\xff\xd9"
_JPEG_QUALITY = 95


def render_input_image(path: Path, name_stem: str, input_path: str, spec: ModelSpec) -> OutputFile:
    """A slide is represented by its overview. Raise `ImageError` if `path` cannot be decoded."""
    if _is_portable(path):
        return OutputFile(name_stem + path.suffix, read_chunks(path), input_path, path)
    if spec.task.tiling:
        image = open_image_source(path, spec.intensity_range)
    else:
        image = decode_image(path, None, spec.intensity_range)
    if path.suffix.lower() in _LOSSY_SUFFIXES:
        return render_lossy_image(image, name_stem, input_path)
    pixels = cv2.cvtColor(np.asarray(image.image), cv2.COLOR_RGB2BGR)
    return OutputFile(f"{name_stem}.png", encode_png(pixels), input_path)


def render_lossy_image(image: DecodedImage, name_stem: str, input_path: str) -> OutputFile:
    return OutputFile(f"{name_stem}.jpg", encode_jpeg(image.image, _JPEG_QUALITY), input_path)


def _is_portable(path: Path) -> bool:
    """Return whether browsers, OpenCV and Pillow all show the pixels to which the boxes refer."""
    with suppress(Exception), open_image(path) as image, path.open("rb") as file:  # the decoder reports a corrupt file
        file.seek(-len(_JPEG_END_MARKER), os.SEEK_END)
        # `getexif` would decode a PNG file to search after its pixels.
        has_exif = image.format != "PNG" or "exif" in image.info or "xmp" in image.info
        return (
            path.suffix.lower() in _PORTABLE_SUFFIXES.get(image.format or "", ())
            and image.mode in ("RGB", "L")
            and not (image.has_transparency_data or is_16bit_color(image) or getattr(image, "is_animated", False))
            and not (has_exif and image.getexif().get(ExifTags.Base.Orientation, 1) not in (0, 1))
            # Some trainers overwrite a JPEG file with trailing data, which through a link would be the input.
            and (image.format != "JPEG" or file.read() == _JPEG_END_MARKER)
        )
    return False
