"""The self-training of the source `tumor` on one image, in which a model's mask replaces the dataset's labels."""

import math
from functools import cache

import cv2
import numpy as np
import torch

from wsoldeploy.inference.spec import TaskConfig
from wsoldeploy.nn import patch_probe
from wsoldeploy.nn.encoders import WindowEncoder
from wsoldeploy.nn.features import create_torch_feature_extractor
from wsoldeploy.utils.errors import InputError
from wsoldeploy.vision.images import DecodedImage
from wsoldeploy.vision.tiling import WindowGrid
from wsoldeploy.vision.types import FloatArray, Mask

_MIN_WINDOW_AREA_FRACTION = 1 / 12  # bounds the time for a large image
_MAX_WINDOW_AREA_FRACTION = 1 / 3
_MIN_WINDOW_SIDE_FRACTION = 1 / 16  # the windows of a thinner image are stretched
_MIN_SEED_COVERAGE = 0.25  # a patch with less is known background


def fit_seeded_probe(image: DecodedImage, seed_mask: Mask, window_size: float = math.inf) -> Mask:
    """Return the patches that a probe separates from those that are clearly outside of `seed_mask`.

    `seed_mask` and the result cover `image` at any resolution. `window_size` is the preferred one, in pixels.
    """
    if not seed_mask.any():
        return seed_mask
    encoder, area = _load_encoder(), math.prod(image.size)
    side = math.sqrt(area * np.clip(window_size**2 / area, _MIN_WINDOW_AREA_FRACTION, _MAX_WINDOW_AREA_FRACTION))
    width, height = (float(np.clip(side, _MIN_WINDOW_SIDE_FRACTION * length, length)) for length in image.size)
    grid, patch_shape = WindowGrid(image.size, (width, height), encoder.input_size, 0), (encoder.grid_size,) * 2
    windows, soft_seeds = grid.list_windows(), cv2.resize(seed_mask.astype(np.float32), grid.map_shape[::-1])

    def find_candidates(row: int, column: int) -> Mask:
        seeds = soft_seeds[grid.rows.slices[row], grid.columns.slices[column]]
        return cv2.resize(seeds, patch_shape, interpolation=cv2.INTER_AREA).flatten() >= _MIN_SEED_COVERAGE

    candidate_mask = torch.from_numpy(np.stack([find_candidates(*window) for window in windows]))
    if not (candidate_mask.any(dim=1) & ~candidate_mask.all(dim=1)).any():
        raise InputError("The model's regions are smaller than a patch, or leave no patch of background.")
    extract_features = create_torch_feature_extractor(encoder, "cpu")
    tokens = torch.from_numpy(np.stack([extract_features(grid.read_window(image, window)) for window in windows]))
    probe = patch_probe.fit_probe_with_background(tokens, candidate_mask, encoder.compute_affinity(tokens))
    grids: FloatArray = patch_probe.reshape_to_grids(probe(tokens))[:, 0].sigmoid().numpy()
    window_maps = (np.asarray(cv2.resize(values, (grid.window_map_size,) * 2), np.float32) for values in grids)
    return grid.blend_maps(zip(windows, window_maps, strict=True)) > 0.5


@cache
def _load_encoder() -> WindowEncoder:
    return WindowEncoder(None, TaskConfig(), is_stain_normalized=True).eval()
