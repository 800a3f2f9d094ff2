"""The predictor of anomaly models."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from wsoldeploy.inference.engine import MapOutput, NetworkOutput
from wsoldeploy.inference.predictions import RawPrediction, resolve_background
from wsoldeploy.inference.predictors.base import LazyInputs, Predictor, PreparedImage, validate_window_count
from wsoldeploy.inference.spec import ModelSpec
from wsoldeploy.vision.images import ImageSource, crop_to_square, decode_image
from wsoldeploy.vision.multiscale import MultiscaleConfig, MultiscaleGrid
from wsoldeploy.vision.regions import Region, find_regions_with_min_size, weight_scores_by_area
from wsoldeploy.vision.results import Result
from wsoldeploy.vision.types import FloatArray

_MIN_REGION_SIZE = 2  # map elements per side


@dataclass(frozen=True, eq=False)
class AnomalyPrediction(RawPrediction):
    """The image has regions only if the foreground score of one of its windows reaches the threshold."""

    window_boxes: FloatArray  # normalized
    window_scores: FloatArray  # window, class
    requested_class_index: int | None

    @property
    def class_scores(self) -> FloatArray:
        return np.asarray(self.window_scores[self.window_scores[:, self.spec.background_index].argmin()])

    def find_regions(self, threshold: float) -> list[Region]:
        if self.foreground_score < threshold:
            return []
        regions = find_regions_with_min_size(self.score_map, threshold, _MIN_REGION_SIZE, self.image.size)
        return weight_scores_by_area(regions)

    def predict_class_index(self, threshold: float) -> int:
        return self._classify_image(threshold, self.find_regions(threshold))[1]

    def apply_threshold(self, threshold: float) -> Result:
        regions, requested_index = self.find_regions(threshold), self.requested_class_index
        scores, class_index = self._classify_image(threshold, regions)
        if requested_index is None:
            result = self._create_result(scores, class_index, regions, list(map(self._classify_region, regions)))
        else:
            result = self._create_result(scores, requested_index, regions, [requested_index] * len(regions))
        return replace(result, draws_boxes=True)

    def _classify_image(self, threshold: float, regions: list[Region]) -> tuple[FloatArray, int]:
        return resolve_background(self.class_scores, self.spec, threshold, has_regions=bool(regions))

    def _classify_region(self, region: Region) -> int:
        """Sum the scores of the windows that contain the center of `region`."""
        center = np.divide(region.xyxy, self.image.size * 2).reshape(2, 2).mean(axis=0)
        contains_center = ((self.window_boxes[:, :2] <= center) & (center <= self.window_boxes[:, 2:])).all(axis=1)
        votes = self.window_scores[contains_center].sum(axis=0)
        votes[self.spec.background_index] = -1
        return int(votes.argmax())


@dataclass(frozen=True, eq=False)
class _PreparedScales(PreparedImage):
    grid: MultiscaleGrid


class AnomalyPredictor(Predictor):
    def __init__(self, spec: ModelSpec, config: MultiscaleConfig, max_window_count: int | None) -> None:
        super().__init__(spec)
        self._config, self._max_window_count = config, max_window_count

    def preprocess(self, source: ImageSource) -> PreparedImage:
        image, size = decode_image(source, self.spec.decode_size, self.spec.intensity_range), self.spec.input_size
        grid = MultiscaleGrid(image.size, self._config, size)
        validate_window_count(len(grid.boxes), self._max_window_count)
        return _PreparedScales(image, LazyInputs(grid.boxes, lambda box: crop_to_square(image.image, box, size)), grid)

    def postprocess(
        self, prepared: PreparedImage, outputs: Iterable[NetworkOutput], class_index: int | None
    ) -> AnomalyPrediction:
        assert isinstance(prepared, _PreparedScales)
        window_scores = []

        def record_scores() -> Iterator[FloatArray]:
            for output in cast(Iterable[MapOutput], outputs):
                window_scores.append(output.scores)
                yield output.score_map

        score_map, boxes = prepared.grid.blend_maps(record_scores()), np.array(prepared.grid.boxes, np.float32)
        return AnomalyPrediction(self.spec, prepared.image, score_map, boxes, np.array(window_scores), class_index)
