"""Writers of image files for one result."""

import io
from collections.abc import Iterator

import cv2
import numpy as np
from PIL import Image

from wsoldeploy.utils.errors import ImageError
from wsoldeploy.vision.images import compute_fit_size
from wsoldeploy.vision.results import Result
from wsoldeploy.vision.slides import OVERVIEW_SIZE, Slide

_JPEG_QUALITY = 92
_MAX_JPEG_SIDE = 65_500


def render_overlay(result: Result) -> Iterator[tuple[str, bytes]]:
    yield ".jpg", encode_jpeg(result.plot())


def render_map(result: Result) -> Iterator[tuple[str, bytes]]:
    yield ".png", encode_png(cv2.convertScaleAbs(result.map, alpha=255))


def render_mask(result: Result) -> Iterator[tuple[str, bytes]]:
    yield ".png", encode_png(result.mask * np.uint8(255))


def render_crops(result: Result) -> Iterator[tuple[str, bytes]]:
    for rank, box in enumerate(result.boxes, start=1):
        if isinstance(result.decoded_image, Slide):
            x0, y0, x1, y1 = box.xyxy
            crop = result.decoded_image.read_region(box.xyxy, compute_fit_size((x1 - x0, y1 - y0), OVERVIEW_SIZE))
        else:
            crop = result.image.crop(box.xyxy)
        yield f".{rank}.jpg", encode_jpeg(crop)


def encode_jpeg(image: Image.Image, quality: int = _JPEG_QUALITY) -> bytes:
    if max(image.size) > _MAX_JPEG_SIDE:
        raise ImageError(f"overlays and crops are JPEG files, which have at most {_MAX_JPEG_SIDE} pixels per side")
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


def encode_png(pixels: cv2.typing.MatLike) -> bytes:
    """`pixels` is grayscale or BGR."""
    return cv2.imencode(".png", pixels)[1].tobytes()  # several times as fast as Pillow
