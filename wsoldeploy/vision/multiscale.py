"""The windows of an anomaly model. Unlike those of a slide, they may be oblong, and are stretched to a square."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from wsoldeploy.vision.tiling import WindowGrid
from wsoldeploy.vision.types import FloatArray, FloatXyxy, Size

_MAX_ASPECT_RATIO = 3  # of a window
_SIZE_TOLERANCE = 1.25  # a side of up to this many windows is not divided


@dataclass(frozen=True)
class MultiscaleConfig:
    """`window_size` is the side of a window in pixels. With None, only long and thin images are divided."""

    window_size: int | None = None


class MultiscaleGrid:
    """Covers an image as a whole, and also with smaller windows if it exceeds `config.window_size`.

    The whole image shows the extent of a large defect, and the small windows resolve a thin one.
    """

    def __init__(self, image_size: Size, config: MultiscaleConfig, input_size: int) -> None:
        coarse_size = max(input_size, _MAX_ASPECT_RATIO * min(image_size))
        window_sizes = dict.fromkeys(
            tuple(side if side <= _SIZE_TOLERANCE * limit else limit for side in image_size)
            for limit in (min(config.window_size or math.inf, coarse_size), coarse_size)
        )
        self._grids = [WindowGrid(image_size, (width, height), input_size, 0) for width, height in window_sizes]
        self.map_shape = self._grids[0].map_shape
        self.boxes: list[FloatXyxy] = [  # normalized
            grid.get_normalized_box(window) for grid in self._grids for window in grid.list_windows()
        ]

    def blend_maps(self, window_maps: Iterable[FloatArray]) -> FloatArray:
        """Return the maximum over the scales. `window_maps` is in the order of `boxes`."""
        maps, blended = iter(window_maps), np.zeros(self.map_shape, np.float32)
        for grid in self._grids:
            scale_map = grid.blend_maps((window, next(maps)) for window in grid.list_windows())
            np.maximum(blended, cv2.resize(scale_map, self.map_shape[::-1]), out=blended)
        return blended


def select_window_size(image_sizes: Sequence[Size], input_size: int) -> int | None:
    """Return a window that is downscaled by 2, at which a scratch of 3 pixels stays visible, or None if none is needed.

    On a very large image, the window grows so that about 20 of them cover it.
    """
    side = float(np.median([math.sqrt(width * height) for width, height in image_sizes]))
    return max(2 * input_size, round(side / 3)) if side > _SIZE_TOLERANCE * 2 * input_size else None
