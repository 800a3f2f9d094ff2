"""Regions of the TIFF pyramids that OpenSlide does not read: deep ones, and those of OME-TIFF."""

import itertools
import math
import weakref
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from wsoldeploy.utils.constants import StrPath
from wsoldeploy.utils.sampling import subsample_evenly
from wsoldeploy.vision.bit_depth import IntensityRange, describe_scaling, estimate_intensity_range
from wsoldeploy.vision.decoding.raster import Raster, join_remarks
from wsoldeploy.vision.decoding.sources import convert_decoder_errors, validate_image_size
from wsoldeploy.vision.decoding.tiff import TiffImage, open_tiff
from wsoldeploy.vision.types import Size

_MAX_CACHE_BYTES = 64_000_000  # of decoded tiles, which overlapping windows share
_SAMPLED_PIXEL_COUNT = 2**22  # for the intensity range


def open_tiff_slide(path: StrPath, intensity_range: IntensityRange | None) -> TiffSlideReader:
    with convert_decoder_errors():
        return TiffSlideReader(path, intensity_range)


class TiffSlideReader:
    """Has the interface of `openslide.OpenSlide`. All regions get the same scaling."""

    def __init__(self, path: StrPath, intensity_range: IntensityRange | None) -> None:
        tiff = open_tiff(path)
        weakref.finalize(self, tiff.close)
        tiff.filehandle.set_lock(True)
        image = TiffImage(tiff)
        self._levels = [_Level(image, index) for index in range(len(image.series.levels))]
        self.properties = {"openslide.mpp-x": str(image.mpp or 0)}
        self.level_dimensions = tuple(level.size for level in self._levels)
        self.dimensions = self.level_dimensions[0]
        self.level_downsamples = tuple(float(np.divide(self.dimensions, size).mean()) for size in self.level_dimensions)
        sample = self._levels[-1].sample_tiles()
        statistics = sample.measure_intensities()
        self.remark = join_remarks(sample.remark, statistics and describe_scaling(statistics, intensity_range))
        self._intensity_range = intensity_range or (statistics and estimate_intensity_range(statistics))

    def get_best_level_for_downsample(self, downsample: float) -> int:
        return max((index for index, factor in enumerate(self.level_downsamples) if factor <= downsample), default=0)

    def read_region(self, location: tuple[int, int], level: int, size: Size) -> Image.Image:
        """`location` is in pixels of level 0. The result is transparent where the file has no pixels."""
        x, y = (round(coordinate / self.level_downsamples[level]) for coordinate in location)
        with convert_decoder_errors():
            raster, is_stored = self._levels[level].read_region(x, y, *size)
            rgba = np.array(raster.convert_to_image(self._intensity_range).convert("RGBA"))
        rgba[..., 3] *= is_stored
        return Image.fromarray(rgba)


class _Level:
    """One resolution. A strip counts as a tile of the full width."""

    def __init__(self, image: TiffImage, index: int) -> None:
        series = image.series.levels[index]
        self._image, self._pages, page = image, image.list_planes(series), series.keyframe
        self._keyframe = page
        self._sample_plane_count, _, height, width, self._sample_count = page.shaped
        self._tile_height, self._tile_width = page.tilelength or min(page.rowsperstrip, height), page.tilewidth or width
        validate_image_size(self._tile_width * self._sample_count, self._tile_height)
        self.size, self._dtype = (width, height), series.dtype
        self._row_count, self._column_count = math.ceil(height / self._tile_height), math.ceil(width / self._tile_width)
        tile_bytes = math.prod(page.chunks) * series.dtype.itemsize * self._sample_plane_count * len(self._pages)
        self._get_tile = lru_cache(max(1, _MAX_CACHE_BYTES // tile_bytes))(self._decode_tile)

    def read_region(self, x: int, y: int, width: int, height: int) -> tuple[Raster, NDArray[np.bool_]]:
        """Return the region, and the mask of its pixels that the file stores."""
        channel_count = len(self._pages) * self._sample_plane_count * self._sample_count
        pixels, is_stored = np.zeros((height, width, channel_count), self._dtype), np.zeros((height, width), bool)
        rows = range(y // self._tile_height, min(self._row_count, math.ceil((y + height) / self._tile_height)))
        columns = range(x // self._tile_width, min(self._column_count, math.ceil((x + width) / self._tile_width)))
        for row, column in itertools.product(rows, columns):
            if (tile := self._get_tile(row, column)) is not None:
                top, left = row * self._tile_height - y, column * self._tile_width - x
                tile = tile[max(0, -top) : height - top, max(0, -left) : width - left]
                top, left = max(0, top), max(0, left)
                slices = np.s_[top : top + tile.shape[0], left : left + tile.shape[1]]
                pixels[slices], is_stored[slices] = tile, True
        return self._image.create_raster([pixels]), is_stored

    def sample_tiles(self) -> Raster:
        """Return the pixels of evenly spaced tiles, as one row."""
        byte_counts = self._pages[0].databytecounts[: self._row_count * self._column_count]
        max_count = max(1, _SAMPLED_PIXEL_COUNT // (self._tile_height * self._tile_width))
        indices = subsample_evenly(np.flatnonzero(byte_counts).tolist(), max_count)
        tiles = [tile for index in indices if (tile := self._get_tile(*divmod(index, self._column_count))) is not None]
        if not tiles:
            raise ValueError("its smallest level has no pixel data")
        return self._image.create_raster([np.hstack([tile.reshape(1, -1, tile.shape[2]) for tile in tiles])])

    def _decode_tile(self, row: int, column: int) -> NDArray[Any] | None:
        """Return all channels of a tile without its padding, or None if the file omits it."""
        planes, handle = [], self._image.tiff.filehandle
        for page, plane_index in itertools.product(self._pages, range(self._sample_plane_count)):
            index = (plane_index * self._row_count + row) * self._column_count + column
            with handle.lock:
                handle.seek(page.dataoffsets[index])
                content = handle.read(page.databytecounts[index])
            segment = self._keyframe.decode(content or None, index, jpegtables=page.jpegtables)[0]
            if segment is None:
                return None
            planes.append(segment[0])
        return np.dstack(planes)[: self.size[1] - row * self._tile_height, : self.size[0] - column * self._tile_width]
