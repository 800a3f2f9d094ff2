"""The TIFF files of scientific instruments: any sample type, planar channels, OME and ImageJ metadata, pyramids."""

import logging
import math
from collections.abc import Sequence
from typing import IO, Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffFrame, TiffPage, TiffPageSeries

from wsoldeploy.utils.constants import StrPath
from wsoldeploy.vision.bit_depth import convert_to_uint8
from wsoldeploy.vision.decoding.raster import Raster, join_remarks
from wsoldeploy.vision.decoding.sources import validate_image_size

Page = TiffPage | TiffFrame

_MAX_CHANNEL_COUNT = 4  # more channels count as additional pixels toward the size limit
_MICRONS_PER_RESOLUTION_UNIT = {2: 25_400, 3: 10_000, 4: 1000, 5: 1}
_MICRONS_PER_NAMED_UNIT = {
    **dict.fromkeys(["\N{MICRO SIGN}m", "\N{GREEK SMALL LETTER MU}m", r"\u00B5m", "um", "micron", "microns"], 1),
    **{"nm": 0.001, "mm": 1000, "cm": 10_000, "m": 1e6, "in": 25_400, "inch": 25_400},
}
_GRAY_SPACES = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.PALETTE)
_ALPHA_SAMPLES = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # its warnings do not name the file


def open_tiff(file: StrPath | IO[bytes]) -> TiffFile:
    return TiffFile(file, offset=0, _multifile=False)  # OME metadata must not open other files


class TiffImage:
    """The first plane of the first image in a TIFF file, and the interpretation of its channels."""

    def __init__(self, tiff: TiffFile) -> None:
        self.tiff, self.series = tiff, tiff.series[0]
        self.page = self.series.keyframe
        axis_sizes = dict(zip(self.series.axes, self.series.shape, strict=True))
        self._plane_channel_count = axis_sizes.get("C", 1) if self.page.samplesperpixel == 1 else 1
        self._ome_pixels = _parse_ome_pixels(tiff)

    @property
    def is_pillow_compatible(self) -> bool:
        """Pillow handles the color spaces of ordinary 8-bit files, but reads only one of several channel planes."""
        return self.page.dtype in (np.uint8, np.bool_) and self._plane_channel_count == 1

    @property
    def pixel_count(self) -> int:
        sample_count = max(self.page.size, math.prod(self.page.chunks))
        return max(self.page.imagewidth * self.page.imagelength, sample_count // _MAX_CHANNEL_COUNT)

    @property
    def mpp(self) -> float | None:
        """OME and ImageJ metadata take precedence over the resolution tags."""
        if size := self._ome_pixels.get("PhysicalSizeX"):
            return float(size) * _MICRONS_PER_NAMED_UNIT.get(self._ome_pixels.get("PhysicalSizeXUnit", "um"), 0) or None
        named_unit = (self.tiff.imagej_metadata or {}).get("unit", "")
        unit_size = _MICRONS_PER_NAMED_UNIT.get(named_unit) or _MICRONS_PER_RESOLUTION_UNIT.get(
            self.page.resolutionunit
        )
        pixel_count, unit_count = self.page.tags.valueof("XResolution", (0, 0))
        is_unset = not named_unit and pixel_count == unit_count
        return unit_size * unit_count / pixel_count if unit_size and pixel_count and not is_unset else None

    def list_planes(self, level: TiffPageSeries) -> list[Page]:
        """Return the pages that hold the used channels of `level`."""
        pages = [level[0]]
        if self._plane_channel_count == 3:
            stride = math.prod(level.shape[level.axes.index("C") + 1 :]) // level.keyframe.size
            pages += [level[stride], level[2 * stride]]
        planes = [page for page in pages if page is not None]
        if len(planes) < len(pages):
            raise ValueError("its channels are stored in other files: export them as one OME-TIFF")
        for page in planes:
            if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > self.tiff.filehandle.size:
                raise ValueError("the file is truncated")
        return planes

    def read_raster(self) -> Raster:
        validate_image_size(self.pixel_count, 1)
        height, width = self.page.imagelength, self.page.imagewidth
        if self.series.axes == "QYX" and width <= _MAX_CHANNEL_COUNT < min(height, self.series.shape[0]):
            validate_image_size(self.series.shape[0], height)  # an array with channels last, saved as one page per row
            return self.create_raster([self.series.asarray()], is_single_frame=True)
        planes = [page.asarray(maxworkers=1).reshape(self.page.shaped) for page in self.list_planes(self.series)]
        return self.create_raster([channels for plane in planes for channels in plane[:, 0]])

    def create_raster(self, planes: Sequence[NDArray[Any]], *, is_single_frame: bool = False) -> Raster:
        """`planes` are arrays of height x width x samples."""
        pixels, channel_remark = self._select_channels(planes[0] if len(planes) == 1 else np.dstack(planes))
        if self.page.photometric == PHOTOMETRIC.PALETTE and self.page.colormap is not None:
            pixels = convert_to_uint8(self.page.colormap.T[None])[0][pixels[..., 0].astype(np.uint16)]
        elif "GDAL_NODATA" in self.page.tags and self.page.nodata and pixels.dtype != np.uint8:
            pixels = np.where(pixels == self.page.nodata, np.float32("nan"), pixels)
        frame_count = self.series.size // (self.page.size * self._plane_channel_count) * self.page.imagedepth
        has_frames = not is_single_frame and (frame_count > 1 or self._has_other_images())
        bit_depth = int(self._ome_pixels.get("SignificantBits", np.max(self.page.bitspersample)))
        return Raster(
            pixels,
            self.mpp,
            join_remarks("its first frame is used" if has_frames else None, channel_remark),
            bit_depth if bit_depth < 8 * planes[0].itemsize else None,
            self.page.photometric == PHOTOMETRIC.MINISWHITE,
            int(self.page.tags.valueof(ExifTags.Base.Orientation, 1)),
        )

    def _has_other_images(self) -> bool:
        """A smaller image is a thumbnail or a slide's label."""
        return any(series.keyframe.size >= self.page.size for series in self.tiff.series[1:])

    def _select_channels(self, pixels: NDArray[Any]) -> tuple[NDArray[Any], str | None]:
        photometric, channel_count = self.page.photometric, max(pixels.shape[2], self._plane_channel_count)
        if photometric == PHOTOMETRIC.YCBCR and self.page.compression == COMPRESSION.JPEG:
            photometric = PHOTOMETRIC.RGB  # the codec converts it
        if photometric not in (PHOTOMETRIC.RGB, *_GRAY_SPACES):
            raise ValueError(
                f"its color space {getattr(photometric, 'name', photometric)} is not supported: save it as RGB"
            )
        color_count = 3 if photometric == PHOTOMETRIC.RGB else 1
        has_alpha = len(self.page.extrasamples) == 1 and self.page.extrasamples[0] in _ALPHA_SAMPLES
        if channel_count == color_count + has_alpha:
            is_premultiplied = has_alpha and self.page.extrasamples[0] == EXTRASAMPLE.ASSOCALPHA
            return _divide_by_alpha(pixels) if is_premultiplied else pixels, None
        if color_count == 3 or channel_count == 3:
            return pixels[..., :3], f"channels 1 to 3 of its {channel_count} are read as red, green and blue"
        return pixels[..., :1], f"the first of its {channel_count} channels is used"


def _divide_by_alpha(pixels: NDArray[Any]) -> NDArray[Any]:
    max_value = np.iinfo(pixels.dtype).max if pixels.dtype.kind in "iu" else None
    opacity = pixels[..., -1:] / np.float64(max_value or 1)
    colors = (pixels[..., :-1] / np.where(opacity > 0, opacity, 1)).clip(max=max_value)
    return np.dstack([colors.astype(pixels.dtype), pixels[..., -1]])


def _parse_ome_pixels(tiff: TiffFile) -> dict[str, str]:
    """Return the attributes of the first image's `Pixels` element."""
    try:
        element = ElementTree.fromstring(tiff.ome_metadata or "<OME/>").find(".//{*}Pixels")
    except ElementTree.ParseError:
        return {}
    return {} if element is None else element.attrib
