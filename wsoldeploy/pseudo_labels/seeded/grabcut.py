"""GrabCut (Rother et al., 2004), seeded by a mask. This module does not import torch."""

import cv2
import numpy as np
from PIL import Image

from wsoldeploy.vision.types import Mask

_BAND_WIDTH = 13  # mask pixels around an edge that GrabCut may relabel


def run_grabcut(image: Image.Image, seed_mask: Mask) -> Mask:
    """Move the edges of `seed_mask` to where the colors change. The result has the shape of `seed_mask`."""
    if seed_mask.all() or not seed_mask.any():
        return seed_mask
    binary_mask = seed_mask.astype(np.uint8)
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (_BAND_WIDTH, _BAND_WIDTH))
    labels = np.full_like(binary_mask, cv2.GC_BGD)
    labels[cv2.dilate(binary_mask, kernel) > 0] = cv2.GC_PR_BGD
    labels[seed_mask] = cv2.GC_PR_FGD
    labels[cv2.erode(binary_mask, kernel) > 0] = cv2.GC_FGD
    pixels = np.asarray(image.resize(seed_mask.shape[::-1], Image.Resampling.BILINEAR))
    cv2.setRNGSeed(0)
    cv2.grabCut(pixels, labels, (0, 0, 0, 0), np.zeros((1, 65)), np.zeros((1, 65)), 2, cv2.GC_INIT_WITH_MASK)
    return np.isin(labels, (cv2.GC_FGD, cv2.GC_PR_FGD))
