"""Whole-slide images, which are read one region at a time through OpenSlide or tifffile."""

import itertools
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from PIL import Image

from wsoldeploy.utils.constants import StrPath
from wsoldeploy.utils.errors import ImageError, format_exception
from wsoldeploy.vision.bit_depth import IntensityRange
from wsoldeploy.vision.decoding.file_types import is_dicom_slide, is_tiff, read_file_header
from wsoldeploy.vision.images import DecodedImage, ImageSource, compute_fit_size, count_decoded_pixels, decode_image
from wsoldeploy.vision.types import FloatXyxy, Size

if TYPE_CHECKING:
    from openslide import OpenSlide

    from wsoldeploy.vision.decoding.tiff_slide import TiffSlideReader

SLIDE_SUFFIXES = frozenset([".avs", ".bif", ".czi", ".mrxs", ".ndpi", ".scn", ".svs", ".svslide", ".vms", ".vmu"])
OVERVIEW_SIZE = 2048

_MAX_READ_SIZE = 2048  # pixels per side in one OpenSlide call
_MAX_TILE_SIZE = 4096  # a single-level tiled TIFF up to this size is an ordinary image
_MAX_OVERVIEW_SOURCE_PIXELS = 5 * 10**9
_DOWNSAMPLE_TOLERANCE = (
    1.1  # a level that is slightly too coarse is enlarged, since the next has up to 16 times the pixels
)


@dataclass(frozen=True, kw_only=True)
class Slide(DecodedImage):
    """`size` is the size of level 0, and `image` is an overview."""

    reader: OpenSlide | TiffSlideReader

    def read_region(self, box: FloatXyxy, size: Size) -> Image.Image:
        return _read_region(self.reader, box, size)


def is_slide(source: ImageSource) -> bool:
    return isinstance(source, str | os.PathLike) and _select_reader(source) is not None


def is_slide_sized(path: Path) -> bool:
    """Return whether `path` is a slide, or an ordinary image that is as large as a small slide."""
    return is_slide(path) or count_decoded_pixels(path) > _MAX_TILE_SIZE**2


def open_image_source(source: ImageSource, intensity_range: IntensityRange | None = None) -> DecodedImage:
    """Open a slide, or decode any other image at full resolution."""
    if not (isinstance(source, str | os.PathLike) and (library := _select_reader(source))):
        return decode_image(source, None, intensity_range)
    import openslide

    from wsoldeploy.vision.decoding.tiff_slide import open_tiff_slide

    with _convert_openslide_errors():
        reader = openslide.OpenSlide(source) if library == "openslide" else open_tiff_slide(source, intensity_range)
        properties, size = reader.properties, reader.dimensions
        mpp = float(properties.get("openslide.mpp-x", 0)) or None
        origin = (int(properties.get("openslide.bounds-x", 0)), int(properties.get("openslide.bounds-y", 0)))
    if math.prod(reader.level_dimensions[-1]) > _MAX_OVERVIEW_SOURCE_PIXELS:
        raise ImageError(
            f"its smallest level has over {_MAX_OVERVIEW_SOURCE_PIXELS // 10**9} gigapixels: save it as a pyramid"
        )
    overview = _read_region(reader, (0, 0, *size), compute_fit_size(size, OVERVIEW_SIZE))
    return Slide(overview, size, mpp, origin, getattr(reader, "remark", None), reader=reader)


def _select_reader(path: StrPath) -> Literal["openslide", "tifffile"] | None:
    """Return the library that reads `path` as a slide, or None for an ordinary image."""
    suffix, header = Path(path).suffix.lower(), read_file_header(path)
    if suffix in SLIDE_SUFFIXES or is_dicom_slide(header):
        return "openslide"
    if not is_tiff(header):
        return None
    import openslide  # these are slow to import, and not needed for photos

    from wsoldeploy.vision.decoding.tiff import TiffImage, open_tiff

    is_tifffile_slide = False
    with suppress(Exception), open_tiff(path) as tiff:  # the decoder reports a corrupt file
        image = TiffImage(tiff)
        is_large = image.page.is_tiled and max(image.page.imagewidth, image.page.imagelength) > _MAX_TILE_SIZE
        is_tifffile_slide = is_large or image.series.is_pyramidal
        # OpenSlide drops the low byte of deep samples, and ignores sub-IFDs and OME metadata.
        if not image.is_pillow_compatible or image.page.subifds or tiff.is_ome:
            return "tifffile" if is_tifffile_slide else None
    with suppress(openslide.OpenSlideError), openslide.OpenSlide(path) as reader:
        if reader.level_count > 1 or max(reader.dimensions) > _MAX_TILE_SIZE:
            return "openslide"
    return "tifffile" if is_tifffile_slide else None


def _read_region(reader: OpenSlide | TiffSlideReader, box: FloatXyxy, size: Size) -> Image.Image:
    """Read from the coarsest sufficient level. Chunks bound the memory, since a slide may have no coarse level."""
    x_step, y_step = (box[2] - box[0]) / size[0], (box[3] - box[1]) / size[1]
    with _convert_openslide_errors():
        level = reader.get_best_level_for_downsample(min(x_step, y_step) * _DOWNSAMPLE_TOLERANCE)
        downsample = reader.level_downsamples[level]
        background_color = "#" + reader.properties.get("openslide.background-color", "ffffff")
        region, chunk_size = Image.new("RGB", size), max(1, int(_MAX_READ_SIZE * downsample / max(x_step, y_step)))
        for top, left in itertools.product(range(0, size[1], chunk_size), range(0, size[0], chunk_size)):
            width, height = min(chunk_size, size[0] - left), min(chunk_size, size[1] - top)
            (x, x_offset), (y, y_offset) = divmod(box[0] + left * x_step, 1), divmod(box[1] + top * y_step, 1)
            edges = x_offset, y_offset, x_offset + width * x_step, y_offset + height * y_step
            x0, y0, x1, y1 = (edge / downsample for edge in edges)
            rgba = reader.read_region((int(x), int(y)), level, (math.ceil(x1), math.ceil(y1)))
            chunk = Image.new("RGB", rgba.size, background_color)  # unscanned areas are transparent
            chunk.paste(rgba, mask=rgba)
            chunk = chunk.resize((width, height), Image.Resampling.BILINEAR, (x0, y0, x1, y1), reducing_gap=2)
            region.paste(chunk, (left, top))
    return region


@contextmanager
def _convert_openslide_errors() -> Iterator[None]:
    import openslide

    try:
        yield
    except openslide.OpenSlideError as error:
        raise ImageError(
            f"not a slide that OpenSlide supports, or it is corrupt ({format_exception(error)})"
        ) from error
