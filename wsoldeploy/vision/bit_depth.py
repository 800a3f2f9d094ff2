"""Scaling of deep images, whose samples are not 8-bit unsigned integers, to 8 bits."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_OUTLIER_FRACTION = 0.001  # of the values, at each end
_OUTLIER_IMAGE_FRACTION = 0.05  # of a dataset, at each end
_MAX_UNDERSHOOT_FRACTION = 0.03  # background subtraction leaves slightly negative values
# Floats that peak between these values are on a scale from 0 to 1. Resampling can overshoot it.
_MIN_UNIT_PEAK, _MAX_UNIT_PEAK = 1 / 16, 1.1
_MIN_SPAN_FRACTION = 0.1  # of the full scale; a narrower grayscale image has an offset, as a thermogram has
_MIN_STRETCHED_LEVEL_COUNT = 128
_MAX_UNUSED_BIT_COUNT = 2  # of a declared bit depth
_RANGE_STEP_COUNT = 64


class IntensityRange(NamedTuple):
    """The values that become 0 and 255."""

    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}"


class IntensityStatistics(NamedTuple):
    """`low` and `high` exclude the outliers. `minimum` and `maximum` exclude only one pixel, which may be defective."""

    minimum: float
    low: float
    high: float
    maximum: float
    is_integer: bool
    is_color: bool
    bit_depth: int | None = None  # as declared by the file, if it is less than that of the data type


def measure_intensities(array: NDArray[Any], bit_depth: int | None = None) -> IntensityStatistics:
    """Measure the finite values of the color channels."""
    is_color = array.ndim == 3 and array.shape[2] >= 3
    colors = array if array.ndim == 2 else array[..., : 3 if is_color else 1]
    values = colors[np.isfinite(colors)] if array.dtype.kind == "f" else colors.flatten()
    if not values.size:
        raise ValueError("it has no finite pixel values" if array.size else "the image has no pixels")
    pixel_rank = min(3 if is_color else 1, (values.size - 1) // 2)
    outlier_rank = max(pixel_rank, int(_OUTLIER_FRACTION * values.size))
    ranks = [pixel_rank, outlier_rank, values.size - 1 - outlier_rank, values.size - 1 - pixel_rank]
    values.partition(ranks)
    minimum, low, high, maximum = map(float, values[ranks])
    inliers = values[ranks[1] : ranks[2] + 1]
    is_integer = array.dtype.kind != "f" or bool((inliers == inliers.round()).all())
    return IntensityStatistics(minimum, low, high, maximum, is_integer, is_color, bit_depth)


def merge_statistics(statistics: Sequence[IntensityStatistics]) -> IntensityStatistics:
    """Combine the images of a dataset, so that a few overexposed or corrupt ones do not determine its range."""
    minimums, lows, highs, maximums, integer_flags, color_flags, bit_depths = zip(*statistics, strict=True)
    rank = int(_OUTLIER_IMAGE_FRACTION * len(statistics))
    bit_depth = bit_depths[0] if len(set(bit_depths)) == 1 else None
    low, high = sorted(lows)[rank], sorted(highs)[-1 - rank]
    return IntensityStatistics(min(minimums), low, high, max(maximums), all(integer_flags), any(color_flags), bit_depth)


def estimate_intensity_range(statistics: IntensityStatistics) -> IntensityRange:
    """Return the range from 0 to the data's full scale, or for signed and offset data, the range that it occupies."""
    minimum, low, high, maximum, is_integer, is_color, _ = statistics
    span = high - low
    # On a flat background the outliers are the content, and clipping would merge them with it.
    is_flat = span <= abs(high) / 2
    margin = span or math.inf
    occupied = (max(minimum, low - margin), min(maximum, high + margin)) if is_flat else (low, high)
    if not is_integer and max(-low, high) <= _MIN_UNIT_PEAK < maximum <= _MAX_UNIT_PEAK:  # a few bright pixels
        return IntensityRange(0.0, 1.0)
    if low < -_MAX_UNDERSHOOT_FRACTION * max(high, 0):
        min_high = occupied[0] + 255 * is_integer  # noise of a few levels is not amplified
        return _round_outward(occupied[0], max(occupied[1], min_high))
    full_scale = _estimate_full_scale(min(maximum, 2 * high or math.inf) if is_flat else high, statistics)
    has_enough_levels = occupied[1] - occupied[0] >= _MIN_STRETCHED_LEVEL_COUNT if is_integer else full_scale > 1
    if is_flat and not is_color and has_enough_levels and 0 < occupied[1] - occupied[0] < _MIN_SPAN_FRACTION * high:
        return _round_outward(*occupied)
    return IntensityRange(0.0, full_scale)


def convert_to_uint8(array: NDArray[Any], intensity_range: IntensityRange | None = None) -> NDArray[np.uint8]:
    """Scale a deep array linearly, and clip it. Without `intensity_range`, the range is estimated from `array`."""
    if array.dtype == np.uint8:
        return array
    if array.shape[2:] in ((2,), (4,)):  # alpha may use all 16 bits while the color channels use 12
        alpha = array[..., -1]
        alpha_range = IntensityRange(0, _round_up_to_bit_depth(round(float(np.nan_to_num(alpha).max()))))
        return np.dstack([convert_to_uint8(array[..., :-1], intensity_range), convert_to_uint8(alpha, alpha_range)])
    low, high = intensity_range or estimate_intensity_range(measure_intensities(array))
    scaled = array.astype(np.result_type(array.dtype, np.float32))
    scaled.clip(low, high, out=scaled)
    scaled -= low
    scaled *= 255 / (high - low)
    return np.asarray(np.nan_to_num(scaled.round(out=scaled), copy=False), np.uint8)


def describe_scaling(statistics: IntensityStatistics, model_range: IntensityRange | None) -> str | None:
    """Return a remark if the scale is not evident from the values, or if they do not fit `model_range`."""
    low, high = intensity_range = model_range or estimate_intensity_range(statistics)
    if model_range is None:
        is_evident = low == 0 and (high == 1 or (high >= 255 and statistics.is_integer))
        return None if is_evident else f"its values from {intensity_range} are scaled to 8 bits"
    level_size = (high - low) / 255
    is_black = statistics.maximum <= low + level_size and statistics.minimum < statistics.maximum
    if is_black or statistics.high - statistics.low > 2 * (high - low) or statistics.low > high:
        values = IntensityRange(statistics.low, statistics.high)
        return f"its values from {values} do not fit the training images' intensity range of {model_range}"
    return None


def _estimate_full_scale(high: float, statistics: IntensityStatistics) -> float:
    """Round up to a power of two, so that images from one device usually get the same scale."""
    if statistics.is_integer:
        full_scale, declared_scale = _round_up_to_bit_depth(math.ceil(high)), 2.0 ** (statistics.bit_depth or 0) - 1
        is_plausible = full_scale <= declared_scale < (full_scale + 1) * 2**_MAX_UNUSED_BIT_COUNT
        return declared_scale if is_plausible else full_scale
    if high <= 0 or _MIN_UNIT_PEAK < high <= _MAX_UNIT_PEAK:
        return 1.0
    exponent = math.ceil(math.log2(high))
    return 2.0**exponent - (exponent >= 8)


def _round_up_to_bit_depth(high: int) -> float:
    """Return the largest value of the bit depth that `high` needs: 1 for a binary image, and otherwise 255 or more."""
    return 1.0 if high <= 1 else 2.0 ** max(8, high.bit_length()) - 1


def _round_outward(low: float, high: float) -> IntensityRange:
    """Round coarsely, so that a change of one rank in the statistics rarely changes the range."""
    if low == high:
        return IntensityRange(low, low + max(1, abs(low)))
    step = 2.0 ** math.floor(math.log2((high - low) / _RANGE_STEP_COUNT))
    return IntensityRange(math.floor(low / step) * step, math.ceil(high / step) * step)
