"""Class-agnostic candidate objects for the `auto` source.

On everyday photos, the built-in objects models are more accurate and much faster than TokenCut, which they were
distilled from. They fail on other domains, such as drawings, so TokenCut is used for a dataset that is out of
distribution.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from wsoldeploy.data.samples import VerifiedSample
from wsoldeploy.inference.localizer import Localizer
from wsoldeploy.nn.dino import DinoKeyExtractor
from wsoldeploy.pseudo_labels.consensus import MASK_SIZE, is_background_mask, refine_with_grabcut
from wsoldeploy.pseudo_labels.discovery import compute_normalized_cut
from wsoldeploy.utils.constants import Device
from wsoldeploy.utils.sampling import subsample_evenly
from wsoldeploy.vision.images import resize_to_square
from wsoldeploy.vision.regions import find_regions
from wsoldeploy.vision.types import FloatArray, Pixels

DOMAIN_MODEL = "objects"  # its confidence separates photos from other images best
CANDIDATE_MODEL = "objects-large"  # it keeps more thin parts
MAX_CANDIDATE_COUNT = 5

_PROBE_SAMPLE_COUNT = 48
_CONFIDENT_SCORE, _MIN_CONFIDENT_FRACTION = 0.95, 0.9
_STABILITY_THRESHOLDS = 0.1, 0.9
_MIN_MEAN_STABILITY = 0.35  # measured: 0.47 to 0.57 on sets of photos, 0.10 to 0.26 on sets of drawn shapes
_MAX_COLOR_DISTANCE = 10  # 8-bit levels
_TOKENCUT_INPUT_SIZE = 288
_TOKENCUT_THRESHOLD = 0.7  # its patches extend past object edges, so GrabCut must agree


class CandidateGenerator:
    def __init__(self, samples: Sequence[VerifiedSample], device: str) -> None:
        localizer_device: Device = "cpu" if device == "cpu" else "auto"
        results = Localizer(DOMAIN_MODEL, device=localizer_device).stream(
            sample.image_source for sample in subsample_evenly(samples, _PROBE_SAMPLE_COUNT)
        )
        scores, stabilities = np.transpose([(result.score, measure_stability(result.model_map)) for result in results])
        # A score is the map's peak, which is also high when the map covers only a fragment of the object.
        is_confident = np.mean(scores >= _CONFIDENT_SCORE) >= _MIN_CONFIDENT_FRACTION
        is_in_distribution = is_confident and stabilities.mean() >= _MIN_MEAN_STABILITY
        self._model = (
            Localizer(CANDIDATE_MODEL, device=localizer_device) if is_in_distribution else DinoKeyExtractor(device)
        )

    def find_candidates(self, image: Image.Image) -> tuple[NDArray[np.uint8], FloatArray]:
        """Return a square instance map with IDs from 1, and the scores in descending order, padded with zeros."""
        if isinstance(self._model, Localizer):
            score_map, threshold = self._model(image).model_map, self._model.threshold
        else:
            score_map, threshold = _compute_tokencut_map(self._model, image), _TOKENCUT_THRESHOLD
        instance_map, scores = np.zeros(score_map.shape, np.uint8), np.zeros(MAX_CANDIDATE_COUNT, np.float32)
        for index, region in enumerate(
            find_regions(score_map, score_map >= threshold, image.size)[:MAX_CANDIDATE_COUNT]
        ):
            instance_map[region.slices][region.mask], scores[index] = index + 1, region.score
        return instance_map, scores


def measure_stability(score_map: FloatArray) -> float:
    """Return the IoU of the masks at the two `_STABILITY_THRESHOLDS`, or 0 if both are empty."""
    outer_area, inner_area = (int(np.count_nonzero(score_map >= threshold)) for threshold in _STABILITY_THRESHOLDS)
    return inner_area / max(outer_area, 1)


def _compute_tokencut_map(extractor: DinoKeyExtractor, image: Image.Image) -> FloatArray:
    patches = extractor.extract_keys(image.resize((_TOKENCUT_INPUT_SIZE,) * 2, Image.Resampling.BICUBIC))
    partition = compute_normalized_cut(patches)[1].view(patches.grid_shape).numpy()
    soft_mask = cv2.resize((partition ^ is_background_mask(partition)).astype(np.float32), (MASK_SIZE, MASK_SIZE))
    refined_mask = refine_with_grabcut(image, np.asarray(soft_mask, np.float32))
    return _remove_uniform_background(resize_to_square(image, MASK_SIZE), refined_mask)


def _remove_uniform_background(pixels: Pixels, score_map: FloatArray) -> FloatArray:
    """On a uniform background, distant patches also encode the object, and the cut includes them."""
    is_outside = score_map < _TOKENCUT_THRESHOLD
    if is_outside.all() or not is_outside.any():
        return score_map
    has_background_color = np.abs(pixels - np.median(pixels[is_outside], axis=0)).max(axis=2) < _MAX_COLOR_DISTANCE
    is_uniform = has_background_color[is_outside].mean() > 0.8 and has_background_color[~is_outside].mean() < 0.95
    return np.where(has_background_color, np.float32(0), score_map) if is_uniform else score_map
