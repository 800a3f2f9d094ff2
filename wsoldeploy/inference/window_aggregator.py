"""Aggregation of per-window outputs into one score map and class scores for the whole image."""

from collections.abc import Iterable, Iterator

import cv2
import numpy as np

from wsoldeploy.inference.engine import MapOutput
from wsoldeploy.inference.spec import ModelSpec
from wsoldeploy.vision.regions import Region, erode_score_map
from wsoldeploy.vision.tiling import WindowGrid, WindowIndex
from wsoldeploy.vision.types import FloatArray

_CONTEXT_SIZE = 5  # windows per side that vote on a region's class
_SAMPLES_PER_AXIS = 32  # of a region, when its votes are summed
_EPSILON = 1e-6


def rescale_probability(probability: float, threshold: float) -> np.float64:
    """Divide the odds of `probability` by those of `threshold`, which therefore maps to 0.5."""
    probability, threshold = np.clip([probability, threshold], _EPSILON, 1 - _EPSILON)
    odds = probability * (1 - threshold), (1 - probability) * threshold
    rescaled: np.float64 = np.float64(odds[0] / sum(odds))
    return rescaled


class WindowAggregator:
    """Blends the windows' maps. Each window votes for the classes with a weight equal to its foreground fraction."""

    def __init__(self, grid: WindowGrid, outputs: Iterable[tuple[WindowIndex, MapOutput]], spec: ModelSpec) -> None:
        self.grid, self._background_index = grid, spec.background_index
        self._is_foreground_class = np.arange(len(spec.labels)) != spec.background_index
        self._votes = np.zeros((*grid.shape, len(spec.labels)), np.float32)
        self.score_map = grid.blend_maps(self._record_votes(outputs))

    def compute_scores(self, threshold: float) -> FloatArray:
        """Return the class scores. A background class scores above 0.5 if and only if there is no region."""
        scores = self._add_prior(self._votes.sum(axis=(0, 1)))
        scores /= scores.sum()
        if self._background_index is not None:
            peak = erode_score_map(self.score_map, self.grid.min_region_size).max()
            foreground_probability = rescale_probability(peak, threshold)
            scores *= foreground_probability
            scores[self._background_index] = 1 - foreground_probability
        return scores

    def predict_class_index(self, threshold: float) -> int:
        scores = self.compute_scores(threshold)
        if self._background_index is not None and scores[self._background_index] <= 0.5:
            scores[self._background_index] = 0
        return int(scores.argmax())

    def classify_regions(self, regions: Iterable[Region]) -> list[int]:
        """Return the class index of each region, from the votes of the windows around it."""
        kernel_size, class_indices = (_CONTEXT_SIZE, _CONTEXT_SIZE), []
        planes = self._votes.transpose(2, 0, 1)
        votes = np.dstack([cv2.blur(plane, kernel_size, borderType=cv2.BORDER_CONSTANT) for plane in planes])
        for region in regions:
            rows, columns = np.nonzero(region.mask)
            stride = max(1, len(rows) // _SAMPLES_PER_AXIS**2)
            rows = self.grid.rows.find_nearest_windows(rows[::stride] + region.slices[0].start)
            columns = self.grid.columns.find_nearest_windows(columns[::stride] + region.slices[1].start)
            class_indices.append(int(self._add_prior(votes[rows, columns].sum(axis=0)).argmax()))
        return class_indices

    def _record_votes(
        self, outputs: Iterable[tuple[WindowIndex, MapOutput]]
    ) -> Iterator[tuple[WindowIndex, FloatArray]]:
        """Pass the maps through one at a time, so that memory does not grow with the number of windows."""
        for window, output in outputs:
            scores = output.scores * self._is_foreground_class
            self._votes[window] += scores / (scores.sum() + _EPSILON) * output.score_map.mean()
            yield window, output.score_map

    def _add_prior(self, vote_sums: FloatArray) -> FloatArray:
        """Add the prior once, after the sum, so that its weight does not grow with the image."""
        return np.asarray(vote_sums + _EPSILON * self._is_foreground_class, np.float32)
