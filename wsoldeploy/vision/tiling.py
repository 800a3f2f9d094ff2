"""Overlapping sliding windows: their scale, their positions, and the blending of their score maps."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from wsoldeploy.utils.constants import PARAMETER_RANGES
from wsoldeploy.utils.errors import ImageError
from wsoldeploy.vision.images import DecodedImage
from wsoldeploy.vision.slides import Slide
from wsoldeploy.vision.types import FloatArray, FloatXyxy, Mask, Pixels, Size

WindowIndex = tuple[int, int]  # row, column

DEFAULT_OVERLAP = 0.25

_MAX_MAP_AREA = 32_000_000  # elements of the blended map, which bounds the memory for any slide
_MIN_WINDOW_MAP_SIZE = 4
_MAP_DOWNSAMPLE = 2  # from the model's input to the blended map, if memory allows
_MPP_TOLERANCE = 0.02  # relative; a smaller difference from the metadata needs no remark
_MAX_UPSAMPLE = 2.5  # beyond this, the result has a remark
_MAX_TILE_SIDE_IN_WINDOWS = 6  # a larger image without a pixel size has a remark


@dataclass(frozen=True)
class TilingConfig:
    """The geometry of a model that processes an image in sliding windows.

    Attributes:
        window_size: Side of a window, in pixels of the training images.
        mpp: Microns per pixel of the training images, if known.
        min_region_fraction: A region must contain a square with this fraction of a window's side.
        seed_margin: That square must exceed the threshold by this many logits. The rest of the region need not.
        overlap: The minimum fraction of a window's side that it shares with the next.
        max_stretch: The factor by which a window may grow if that saves a row or a column of windows.
    """

    window_size: int
    mpp: float | None = None
    min_region_fraction: float = 1 / 14
    seed_margin: float = 0
    overlap: float = DEFAULT_OVERLAP
    max_stretch: float = 1

    def stretch_window(self, window_size: float, image_size: Size) -> float:
        lengths, stride = np.divide(image_size, window_size), 1 - self.overlap
        stretches = lengths / (1 + stride * ((lengths - 1) // stride).clip(min=0))
        return window_size * float(stretches[stretches <= self.max_stretch].max(initial=1))

    def compute_seed_threshold(self, threshold: float) -> float:
        odds_ratio = math.exp(self.seed_margin)
        return threshold * odds_ratio / (1 + threshold * (odds_ratio - 1))


def resolve_window_size(image: DecodedImage, config: TilingConfig, mpp: float | None) -> tuple[float, str | None]:
    """Return the window side in pixels of `image`, and a remark if the user should check the scale.

    `mpp` overrides the pixel size in the image's metadata.
    """
    is_large = isinstance(image, Slide) or max(image.size) > _MAX_TILE_SIDE_IN_WINDOWS * config.window_size
    if config.mpp is None:
        return config.window_size, "it is not rescaled, since the model records no pixel size" if is_large else None
    min_mpp, max_mpp = PARAMETER_RANGES["mpp"]
    problem = f"its pixel size of {image.mpp:.4g} microns is implausible" if image.mpp else "it has no pixel size"
    if image.mpp and min_mpp <= image.mpp <= (max_mpp or math.inf):
        mpp = mpp or image.mpp
        is_overridden = not math.isclose(mpp, image.mpp, rel_tol=_MPP_TOLERANCE)
        remarks = [f"`mpp` {mpp:g} overrides its own pixel size of {image.mpp:.4g} microns"] if is_overridden else []
    elif mpp:
        remarks = [f"{problem}, so `mpp` {mpp:g} is used"]
    elif isinstance(image, Slide):
        raise ImageError(f"{problem}: set its microns per pixel with `mpp`")
    else:
        mpp = config.mpp
        remarks = [f"{problem}, so the model's {mpp:g} is assumed: check `mpp`"] if is_large else []
    if mpp > _MAX_UPSAMPLE * config.mpp:
        remarks.append(f"at {mpp:.4g} microns per pixel it lacks the detail of the training images at {config.mpp:g}")
    return config.window_size * config.mpp / mpp, "; ".join(remarks) or None


class WindowGrid:
    """The windows on one image. Each covers `window_size` pixels, and is resized to a square of `input_size`."""

    def __init__(
        self,
        image_size: Size,
        window_size: float | tuple[float, float],
        input_size: int,
        min_region_fraction: float,
        overlap: float = DEFAULT_OVERLAP,
    ) -> None:
        width, height = np.divide(image_size, window_size).tolist()  # in windows
        self.image_size, self.input_size = image_size, input_size
        self.window_map_size = min(input_size // _MAP_DOWNSAMPLE, int(math.sqrt(_MAX_MAP_AREA / (width * height))))
        if self.window_map_size < _MIN_WINDOW_MAP_SIZE:
            raise ImageError(
                f"it covers over {_MAX_MAP_AREA // _MIN_WINDOW_MAP_SIZE**2:,} windows: check its pixel size"
            )
        self.map_shape = (max(1, round(height * self.window_map_size)), max(1, round(width * self.window_map_size)))
        self.min_region_size = max(1, round(min_region_fraction * self.window_map_size))  # in map elements
        self.rows, self.columns = (_WindowAxis(length, self.window_map_size, overlap) for length in self.map_shape)
        self.shape = (len(self.rows.starts), len(self.columns.starts))

    def list_windows(self, content_mask: Mask | None = None) -> list[WindowIndex]:
        """Return the windows in row-major order. With `content_mask`, at any resolution, only those that overlap it."""
        has_content = np.ones(self.shape, bool)
        if content_mask is not None:
            integral = cv2.integral(content_mask.view(np.uint8))
            top, bottom = self.rows.scale_bounds(content_mask.shape[0])
            left, right = self.columns.scale_bounds(content_mask.shape[1])
            row_sums = integral[bottom] - integral[top]
            has_content = row_sums[:, right] > row_sums[:, left]
        return [(row, column) for row, column in np.argwhere(has_content).tolist()]

    def read_window(self, image: DecodedImage, window: WindowIndex) -> Pixels:
        """Return the model input for `window`. An image that is smaller than a window is padded by reflection."""
        rows, columns = self._get_slices(window)
        x0, x1 = (edge * self.image_size[0] / self.map_shape[1] for edge in (columns.start, columns.stop))
        y0, y1 = (edge * self.image_size[1] / self.map_shape[0] for edge in (rows.start, rows.stop))
        width, height = (
            round((bounds.stop - bounds.start) * self.input_size / self.window_map_size) for bounds in (columns, rows)
        )
        pixels = np.asarray(image.read_region((x0, y0, x1, y1), (width, height)))
        return np.pad(pixels, ((0, self.input_size - height), (0, self.input_size - width), (0, 0)), "symmetric")

    def get_normalized_box(self, window: WindowIndex) -> FloatXyxy:
        (rows, columns), (height, width) = self._get_slices(window), self.map_shape
        return columns.start / width, rows.start / height, columns.stop / width, rows.stop / height

    def blend_maps(self, window_maps: Iterable[tuple[WindowIndex, FloatArray]]) -> FloatArray:
        """Return the weighted sum of the windows' score maps. An omitted window contributes zeros."""
        blended = np.zeros(self.map_shape, np.float32)
        for (row, column), score_map in window_maps:
            weights = np.outer(self.rows.weights[row], self.columns.weights[column])
            resized = cv2.resize(score_map, (self.window_map_size,) * 2, interpolation=cv2.INTER_AREA)
            blended[self._get_slices((row, column))] += weights * resized[: weights.shape[0], : weights.shape[1]]
        return blended.clip(0, 1, out=blended)

    def _get_slices(self, window: WindowIndex) -> tuple[slice, slice]:
        return self.rows.slices[window[0]], self.columns.slices[window[1]]


class _WindowAxis:
    """The window positions along one axis of the blended map. Their Hann weights sum to 1 at each coordinate."""

    def __init__(self, length: int, window_map_size: int, overlap: float) -> None:
        self.length, self.window_length = length, min(length, window_map_size)
        step_count = math.ceil((length - self.window_length) / int((1 - overlap) * window_map_size))
        self.starts = np.linspace(0, length - self.window_length, step_count + 1).round().astype(int)
        self.slices = [slice(start, start + self.window_length) for start in self.starts.tolist()]
        taper = np.sin(np.pi * (np.arange(self.window_length) + 0.5) / self.window_length) ** 2
        weight_sums = np.zeros(length)
        for window_slice in self.slices:
            weight_sums[window_slice] += taper
        self.weights = [(taper / weight_sums[window_slice]).astype(np.float32) for window_slice in self.slices]

    def scale_bounds(self, length: int) -> tuple[NDArray[np.int_], NDArray[np.int_]]:
        """Return the start and end of each window on an axis of `length` elements, rounded outward."""
        return self.starts * length // self.length, -(-(self.starts + self.window_length) * length // self.length)

    def find_nearest_windows(self, coordinates: NDArray[np.int_]) -> NDArray[np.int_]:
        """Return the index of the window whose center is closest to each coordinate."""
        return np.searchsorted((self.starts[1:] + self.starts[:-1] + self.window_length) / 2, coordinates)
