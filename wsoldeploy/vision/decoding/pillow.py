"""The formats that Pillow reads, and their deep variants."""

import re
from typing import IO

import cv2
import numpy as np
from pi_heif import register_heif_opener
from PIL import ExifTags, Image

from wsoldeploy.vision.decoding.raster import Raster
from wsoldeploy.vision.decoding.sources import validate_image_size

# Matched against the content, not the suffix. Some of Pillow's other formats, such as EPS, run an external program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF", "HEIF", "JPEG2000")
_DEEP_MODES = ("I", "F", "I;16", "I;16B", "I;16L", "I;16N")
_MICRONS_PER_INCH = 25_400
_JPEG2000_16BIT_PATTERN = re.compile(rb"\xff\x4f\xff\x51.{38}\x0f", re.DOTALL)  # the first depth in the SIZ segment
_JPEG2000_HEADER_SIZE = 2**16

register_heif_opener()


def read_header(file: IO[bytes]) -> Image.Image:
    image = Image.open(file, formats=_FORMATS)
    validate_image_size(*image.size)
    return image


def get_pixel_size(image: Image.Image) -> float | None:
    dpi = float(image.info.get("dpi", (0,))[0])
    return _MICRONS_PER_INCH / dpi if dpi > 1 else None


def is_16bit_color(image: Image.Image) -> bool:
    """Return whether `image` is a 16-bit RGB or RGBA file. Loading the image discards this information."""
    if image.mode not in ("RGB", "RGBA") or not (tiles := getattr(image, "tile", ())):
        return False
    if image.format == "JPEG2000" and (file := getattr(image, "fp", None)):
        file.seek(0)
        return _JPEG2000_16BIT_PATTERN.search(file.read(_JPEG2000_HEADER_SIZE)) is not None
    return tiles[0].args[-1] == 2**16 - 1 if image.format == "PPM" else ";16" in str(tiles[0].args)


def read_deep_raster(image: Image.Image, file: IO[bytes] | None) -> Raster | None:
    """Return None for an 8-bit image. Pillow keeps only the high bytes of color, so OpenCV decodes `file` again."""
    if image.mode in _DEEP_MODES:
        pixels = np.asarray(image)
    elif file and is_16bit_color(image):
        image.load()  # for a TIFF, this resets the orientation, which OpenCV applies too
        file.seek(0)
        content, frame_index = np.frombuffer(file.read(), np.uint8), image.tell()
        _, frames = cv2.imdecodemulti(content, cv2.IMREAD_UNCHANGED, range=(frame_index, frame_index + 1))
        if not frames or frames[0].shape != (image.height, image.width, len(image.mode)):
            return None
        pixels = frames[0][..., [2, 1, 0, 3][: len(image.mode)]]
    else:
        return None
    return Raster(pixels, get_pixel_size(image), orientation=image.getexif().get(ExifTags.Base.Orientation, 1))
