"""Pixel values as a decoder returns them, before they are scaled to 8 bits."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from wsoldeploy.vision.bit_depth import IntensityRange, IntensityStatistics, convert_to_uint8, measure_intensities


@dataclass(frozen=True, eq=False)
class Raster:
    pixels: NDArray[Any]  # height x width, with 1 to 4 channels last; the second of 2 and the fourth are alpha
    mpp: float | None = None
    remark: str | None = None
    bit_depth: int | None = None  # as declared, if it is less than that of the data type
    is_inverted: bool = False  # the lowest value is white
    orientation: int = 1  # as in EXIF

    @classmethod
    def from_array(cls, array: NDArray[Any]) -> Raster:
        if array.ndim != 2 and array.shape[2:] not in ((1,), (3,), (4,)):
            raise ValueError(f"an array must be height x width, with 1, 3 or 4 channels last, not {array.shape}")
        return cls(array)

    def __post_init__(self) -> None:
        if self.pixels.dtype.kind not in "biuf":
            raise ValueError(f"its pixels have the type {self.pixels.dtype}, and must be integers or floats")

    def measure_intensities(self) -> IntensityStatistics | None:
        """Return None for 8-bit and binary pixels, whose scale is fixed."""
        return None if self.pixels.dtype in (np.uint8, np.bool_) else measure_intensities(self.pixels, self.bit_depth)

    def convert_to_image(self, intensity_range: IntensityRange | None) -> Image.Image:
        """The orientation is not applied."""
        pixels = convert_to_uint8(
            self.pixels, IntensityRange(0, 1) if self.pixels.dtype == np.bool_ else intensity_range
        )
        if self.is_inverted:
            pixels = np.dstack([255 - np.atleast_3d(pixels)[..., 0], np.atleast_3d(pixels)[..., 1:]])  # except alpha
        return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def join_remarks(*remarks: str | None) -> str | None:
    return "; ".join(filter(None, remarks)) or None
