"""The preprocessing and augmentation that depend on the image domain."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from wsoldeploy.vision.histology import compute_tissue_mask, generate_glass, jitter_stain
from wsoldeploy.vision.types import Mask, Pixels

ColorMode = Literal["rgb", "grayscale"]


@dataclass(frozen=True)
class Preset:
    """Domain-specific processing of sliding windows.

    Attributes:
        content_name: What an image contains, for messages.
        content_filter: Returns a mask of the areas to process. Windows outside of it are skipped.
        color_mode: What the default window encoder receives. "grayscale" is also contrast-normalized.
        jitter_color: Color augmentation of training windows.
        generate_blank: Returns an image without content, which is composited onto some training windows.
    """

    content_name: str = "content"
    content_filter: Callable[[Image.Image], Mask | None] = lambda image: None
    color_mode: ColorMode = "rgb"
    jitter_color: Callable[[Pixels, np.random.Generator], Pixels] = lambda pixels, rng: pixels
    generate_blank: Callable[[tuple[int, ...], np.random.Generator], NDArray[np.floating]] | None = None


PHOTOS = Preset()
# The default encoder was trained on photos, and its features vary too much with the stain unless color is removed.
HISTOLOGY = Preset("tissue", compute_tissue_mask, "grayscale", jitter_stain, generate_glass)
