"""The image decoder and the resize that training and inference share."""

import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from wsoldeploy.utils.constants import StrPath
from wsoldeploy.vision.bit_depth import IntensityRange, IntensityStatistics, describe_scaling, estimate_intensity_range
from wsoldeploy.vision.decoding.file_types import HEADER_SIZE, is_dicom, is_headerless_dicom, is_tiff
from wsoldeploy.vision.decoding.pillow import get_pixel_size, is_16bit_color, read_deep_raster, read_header
from wsoldeploy.vision.decoding.raster import Raster
from wsoldeploy.vision.decoding.raster import join_remarks as join_remarks
from wsoldeploy.vision.decoding.sources import MAX_FILE_BYTES as MAX_FILE_BYTES
from wsoldeploy.vision.decoding.sources import EncodedSource, convert_decoder_errors, open_encoded_source
from wsoldeploy.vision.types import FloatXyxy, Pixels, Size

_DRAFT_FACTOR = 2  # a JPEG that is decoded at twice the target size or more looks the same after the resize
_MAX_SNAPSHOT_BYTES = 64_000_000
_TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)


@dataclass(frozen=True)
class DecodedImage:
    """An upright 8-bit RGB image that is independent of its source.

    `size` is the size at full resolution. `image` is smaller if a JPEG was decoded at reduced scale.
    """

    image: Image.Image
    size: Size
    mpp: float | None = None  # microns per pixel, from the file's metadata
    origin: tuple[int, int] = (0, 0)  # of a slide's scanned area
    remark: str | None = None
    encoded: bytes | None = field(default=None, repr=False)  # the file's content, if `image` is reduced
    intensity_statistics: IntensityStatistics | None = None  # of a deep image, before it was scaled

    @property
    def display_size(self) -> Size:
        """The size of the image that `load_full_resolution` returns."""
        return self.size if self.encoded else self.image.size

    def load_full_resolution(self) -> Image.Image:
        """Return the largest available version of the whole image."""
        return decode_image(self.encoded).image if self.encoded else self.image

    def read_region(self, box: FloatXyxy, size: Size) -> Image.Image:
        """Return the pixels in `box`, resized to `size`."""
        x0, y0, x1, y1 = box
        return self.load_full_resolution().resize(size, Image.Resampling.BILINEAR, (x0, y0, x1, y1))

    def replace_pixels(self, thumbnail: Image.Image) -> DecodedImage:
        """Return a copy that has the same metadata and holds only `thumbnail`, to save memory."""
        return DecodedImage(thumbnail, self.size, self.mpp, self.origin, self.remark)


@dataclass(frozen=True)
class ScaledImageFile:
    """A file, and the intensity range with which it is decoded if it is a deep image."""

    path: Path
    intensity_range: IntensityRange | None


ImageSource = EncodedSource | Image.Image | NDArray[Any] | DecodedImage | ScaledImageFile


def decode_image(
    source: ImageSource, target_size: int | None = None, intensity_range: IntensityRange | None = None
) -> DecodedImage:
    """Decode `source`. A JPEG that is much larger than `target_size` pixels per side is decoded at reduced scale.

    A deep image is scaled from `intensity_range`, or else from a range that is estimated from its own pixels.

    Raises:
        ImageError: `source` is unreadable, corrupt, or exceeds a limit.
    """
    with convert_decoder_errors():
        if isinstance(source, DecodedImage):
            return source
        if isinstance(source, ScaledImageFile):
            return decode_image(source.path, target_size, intensity_range or source.intensity_range)
        if isinstance(source, np.ndarray):
            return _convert_raster(Raster.from_array(source), intensity_range)
        if isinstance(source, Image.Image):
            filename = getattr(source, "filename", "") if is_16bit_color(source) else ""
            with open(filename, "rb") if filename else nullcontext() as file:
                raster = read_deep_raster(source, file)
            if raster:
                return _convert_raster(raster, intensity_range)
            return _normalize_image(ImageOps.exif_transpose(source))
        with open_encoded_source(source) as file:
            return _decode_file(file, target_size, intensity_range)


def snapshot_image_source(source: ImageSource, intensity_range: IntensityRange | None = None) -> ImageSource | None:
    """Return an equivalent source that is unaffected if the caller then reuses its buffer, image or file.

    Return None for the path of a file that is too large to queue in memory.
    """
    with convert_decoder_errors():
        if isinstance(source, np.ndarray):
            return source.copy()
        if isinstance(source, Image.Image | DecodedImage):
            return decode_image(source, None, intensity_range)
        if isinstance(source, ScaledImageFile):  # a verified sample, which does not change
            return source
        if isinstance(source, str | os.PathLike) and os.path.getsize(source) > _MAX_SNAPSHOT_BYTES:
            return None
        with open_encoded_source(source) as file:
            return file.read()


def count_decoded_pixels(source: EncodedSource, target_size: int | None = None) -> float:
    """Return the number of pixels that `decode_image` would allocate, from the header. It is 0 for an invalid file."""
    with suppress(Exception):
        try:
            with open_encoded_source(source) as file:
                return _count_pixels(file, target_size)
        except Image.DecompressionBombError:
            return math.inf
    return 0


def read_image_size(source: ImageSource) -> Size:
    """Return the upright size."""
    return probe_image(source).size


def probe_image(source: ImageSource) -> DecodedImage:
    """Decode at the smallest scale, which is enough for the metadata, and for a corrupt file to fail."""
    return decode_image(source, 32)


@contextmanager
def open_image(path: StrPath) -> Iterator[Image.Image]:
    """Open an image file within the limits, without decoding or converting it."""
    with open_encoded_source(path) as file:
        yield read_header(file)


def resize_to_square(image: Image.Image, size: int) -> Pixels:
    """Resize to a model's input size, without preserving the aspect ratio."""
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))


def crop_to_square(image: Image.Image, normalized_box: FloatXyxy, size: int) -> Pixels:
    """Like `resize_to_square`, for the part of `image` in `normalized_box`."""
    x0, y0, x1, y1 = (edge * side for edge, side in zip(normalized_box, image.size * 2, strict=True))
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR, (x0, y0, x1, y1)))


def load_model_input(source: ImageSource, size: int) -> Pixels:
    return resize_to_square(decode_image(source, size).image, size)


def compute_fit_size(size: Size, max_side: int) -> Size:
    """Scale `size` down to at most `max_side` pixels per side, preserving the aspect ratio."""
    scale = min(1, max_side / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def downscale_image(image: Image.Image, max_side: int) -> Image.Image:
    return image.resize(compute_fit_size(image.size, max_side), Image.Resampling.BILINEAR)


def _request_reduced_scale(image: Image.Image, target_size: int | None) -> None:
    if target_size:
        image.draft("RGB", (_DRAFT_FACTOR * target_size,) * 2)


def _count_pixels(file: IO[bytes], target_size: int | None) -> int:
    header = file.read(HEADER_SIZE)
    if is_dicom(header) or is_headerless_dicom(header):
        from wsoldeploy.vision.decoding.dicom import count_dicom_pixels

        return count_dicom_pixels(file)
    if is_tiff(header):
        from wsoldeploy.vision.decoding.tiff import TiffImage, open_tiff

        with suppress(Exception), open_tiff(file) as tiff:  # as in `_decode_tiff`, Pillow is the fallback
            return TiffImage(tiff).pixel_count
    image = read_header(file)
    _request_reduced_scale(image, target_size)
    return image.width * image.height


def _decode_file(file: IO[bytes], target_size: int | None, intensity_range: IntensityRange | None) -> DecodedImage:
    """pydicom and tifffile are slow to import, and photos need neither."""
    header = file.read(HEADER_SIZE)
    if is_dicom(header) or is_headerless_dicom(header):
        from wsoldeploy.vision.decoding.dicom import read_dicom_raster

        return _convert_raster(read_dicom_raster(file), intensity_range)
    if is_tiff(header):
        return _decode_tiff(file, intensity_range)
    return _decode_with_pillow(file, target_size, intensity_range)


def _decode_tiff(file: IO[bytes], intensity_range: IntensityRange | None) -> DecodedImage:
    """Each of the two libraries reads files that the other rejects."""
    from wsoldeploy.vision.decoding.tiff import TiffImage, open_tiff

    with ExitStack() as stack:
        try:
            image = TiffImage(stack.enter_context(open_tiff(file)))
        except Exception:  # tifffile raises many exception types for invalid metadata
            return _decode_with_pillow(file, None, intensity_range)
        if image.is_pillow_compatible:
            with suppress(OSError, ValueError):
                return replace(_decode_with_pillow(file, None, intensity_range), mpp=image.mpp)
        return _convert_raster(image.read_raster(), intensity_range)


def _decode_with_pillow(
    file: IO[bytes], target_size: int | None, intensity_range: IntensityRange | None
) -> DecodedImage:
    image = read_header(file)
    width, height = full_size = image.size
    # An MPO photo stores a depth map or a preview as its second frame, which needs no remark.
    has_frames = getattr(image, "is_animated", False) and image.format != "MPO"
    remark = f"its {'primary' if image.format == 'HEIF' else 'first'} frame is used" if has_frames else None
    _request_reduced_scale(image, target_size)
    if image.size == full_size:
        if raster := read_deep_raster(image, file):
            return _convert_raster(replace(raster, remark=remark), intensity_range)
        return replace(_normalize_image(image), remark=remark)
    is_transposed = image.getexif().get(ExifTags.Base.Orientation) in _TRANSPOSING_ORIENTATIONS
    reduced_image = _normalize_image(image)
    file.seek(0)
    return replace(reduced_image, size=(height, width) if is_transposed else full_size, encoded=file.read())


def _convert_raster(raster: Raster, intensity_range: IntensityRange | None) -> DecodedImage:
    statistics = raster.measure_intensities()
    image = raster.convert_to_image(intensity_range or (statistics and estimate_intensity_range(statistics)))
    image.getexif()[ExifTags.Base.Orientation] = raster.orientation
    remark = join_remarks(raster.remark, statistics and describe_scaling(statistics, intensity_range))
    return replace(_normalize_image(image), mpp=raster.mpp, remark=remark, intensity_statistics=statistics)


def _normalize_image(image: Image.Image) -> DecodedImage:
    """Apply the EXIF orientation in place, composite transparency on white, and convert to RGB."""
    if not image.width or not image.height:
        raise ValueError("the image has no pixels")
    mpp = get_pixel_size(image)
    ImageOps.exif_transpose(image, in_place=True)
    if image.has_transparency_data:
        rgba = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(rgba, mask=rgba)
    image = image if image.mode == "RGB" else image.convert("RGB")
    return DecodedImage(image, image.size, mpp)
