"""The predictor of multi-label models, which boxes every class that reaches its own threshold."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from wsoldeploy.inference.engine import MultiLabelOutput, NetworkOutput
from wsoldeploy.inference.predictions import WholeImagePrediction
from wsoldeploy.inference.predictors.base import Predictor, PreparedImage
from wsoldeploy.vision.regions import Region, find_regions, split_at_necks
from wsoldeploy.vision.results import Result
from wsoldeploy.vision.types import FloatArray

_MIN_RELATIVE_PEAK = 0.6  # a region without such a peak is a faint response to another object


@dataclass(frozen=True, eq=False)
class MultiLabelPrediction(WholeImagePrediction):
    """`score_map` is the maximum of the maps of `present_indices`, or without any the map of `class_index`."""

    map_indices: list[int]  # the class of each of `class_maps`
    class_maps: FloatArray
    present_indices: list[int]
    is_requested: bool

    def find_class_regions(self, class_index: int, threshold: float) -> list[Region]:
        """Return the regions of a class even if it is absent. The best region has the class's score."""
        if class_index not in self.map_indices:
            return []
        score_map = self.class_maps[self.map_indices.index(class_index)]
        regions = find_regions(score_map, split_at_necks(score_map >= np.float32(threshold)), self.image.size)
        min_peak, class_score = _MIN_RELATIVE_PEAK * score_map.max(), float(self.scores[class_index])
        regions = [region for region in regions if score_map[region.slices][region.mask].max() >= min_peak]
        return [region._replace(score=class_score * region.score / (regions[0].score or 1)) for region in regions]

    def find_labeled_regions(self, threshold: float) -> list[tuple[Region, int]]:
        """Return the regions of all present classes with their class indices, best first."""
        pairs = [
            (region, index) for index in self.present_indices for region in self.find_class_regions(index, threshold)
        ]
        return sorted(pairs, key=lambda pair: -pair[0].score)

    def find_regions(self, threshold: float) -> list[Region]:
        return [region for region, _ in self.find_labeled_regions(threshold)]

    def apply_threshold(self, threshold: float) -> Result:
        pairs = self.find_labeled_regions(threshold)
        regions, region_classes = [region for region, _ in pairs], [index for _, index in pairs]
        result = self._create_result(self.scores, self.class_index, regions, region_classes)
        if self.spec.task.negative_class and not (regions or self.is_requested):
            return replace(result, label=self.spec.task.negative_class, score=round(1 - result.score, 4))
        return result


class MultiLabelPredictor(Predictor):
    def postprocess(
        self, prepared: PreparedImage, outputs: Iterable[NetworkOutput], class_index: int | None
    ) -> MultiLabelPrediction:
        ((scores, map_indices, class_maps, is_present),) = cast(Iterable[MultiLabelOutput], outputs)
        is_selected = is_present if class_index is None else is_present & (map_indices == class_index)
        present_indices = map_indices[is_selected].tolist()
        return MultiLabelPrediction(
            self.spec,
            prepared.image,
            class_maps[is_selected].max(axis=0) if present_indices else class_maps[0],
            prepared.inputs[0],
            scores,
            present_indices[0] if present_indices else int(map_indices[0]),
            map_indices.tolist(),
            class_maps,
            present_indices,
            is_requested=class_index is not None,
        )
