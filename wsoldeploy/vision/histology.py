"""Image operations that are specific to stained tissue on glass slides."""

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from wsoldeploy.vision.images import downscale_image
from wsoldeploy.vision.slides import OVERVIEW_SIZE
from wsoldeploy.vision.types import Mask, Pixels

# Tissue detection, in 8-bit levels.
_MIN_STAIN_CHROMA = 15  # between a pixel's brightest and darkest channel
_MIN_CONTRAST_TO_GLASS = 10
_MIN_GLASS_BRIGHTNESS = 200
_MAX_UNSCANNED_BRIGHTNESS = 20  # some scanners fill unscanned areas with black

# Optical densities of hematoxylin, eosin and DAB (Ruifrok and Johnston, 2001).
_STAIN_MATRIX = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]], np.float32)
_DENSITY_BY_LEVEL = -np.log(np.arange(1, 257, dtype=np.float32) / 256)
_HUE_STD, _CONCENTRATION_STD, _INTENSITY_STD, _OFFSET_STD = 0.2, 0.25, 0.2, 0.02
_MIN_BLUR_SIGMA, _MAX_BLUR_SIGMA = 0.4, 1.5  # pixels


def compute_tissue_mask(image: Image.Image) -> Mask:
    """Separate tissue from glass, at overview size. Ambiguous pixels count as tissue, which only costs time."""
    red, green, blue = cv2.split(np.asarray(downscale_image(image, OVERVIEW_SIZE)))
    min_channel, max_channel = np.minimum(np.minimum(red, green), blue), np.maximum(np.maximum(red, green), blue)
    is_stained = max_channel - min_channel > _MIN_STAIN_CHROMA
    # The most frequent light gray is the glass.
    histogram = np.bincount(min_channel[~is_stained], minlength=256)[_MIN_GLASS_BRIGHTNESS:]
    is_darker_than_glass = min_channel < _MIN_GLASS_BRIGHTNESS + int(histogram.argmax()) - _MIN_CONTRAST_TO_GLASS
    return np.asarray((is_stained | is_darker_than_glass) & (max_channel > _MAX_UNSCANNED_BRIGHTNESS))


def jitter_stain(pixels: Pixels, rng: np.random.Generator) -> Pixels:
    """Randomize each stain's concentration and hue (after Tellez et al., 2018), and the focus."""
    concentrations = np.exp(rng.normal(0, _CONCENTRATION_STD, 3) + rng.normal(0, _INTENSITY_STD))
    stain_matrix = _STAIN_MATRIX * np.exp(rng.normal(0, _HUE_STD, (3, 3)))
    transform = (np.linalg.inv(_STAIN_MATRIX) * concentrations @ stain_matrix).astype(np.float32)
    densities = _DENSITY_BY_LEVEL[pixels] @ transform + rng.normal(0, _OFFSET_STD, 3).astype(np.float32)
    jittered = (256 * np.exp(-densities) - 1).clip(0, 255).astype(np.uint8)
    sigma = rng.uniform(0, _MAX_BLUR_SIGMA)
    return np.asarray(cv2.GaussianBlur(jittered, (0, 0), sigma) if sigma > _MIN_BLUR_SIGMA else jittered, np.uint8)


def generate_glass(shape: tuple[int, ...], rng: np.random.Generator) -> NDArray[np.floating]:
    """Return a random image of empty glass."""
    return np.asarray(rng.uniform(222, 255) + rng.normal(0, 2, 3) + rng.normal(0, 1, shape)).clip(0, 255)
