"""The prediction for one image before thresholding. Any threshold converts it to a `Result` without inference."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wsoldeploy.inference.spec import ModelSpec
from wsoldeploy.inference.window_aggregator import WindowAggregator, rescale_probability
from wsoldeploy.vision import regions as region_ops
from wsoldeploy.vision.boxes import Box
from wsoldeploy.vision.images import DecodedImage
from wsoldeploy.vision.regions import Region
from wsoldeploy.vision.results import Result
from wsoldeploy.vision.types import FloatArray, Mask, Pixels

_SCORE_DIGITS = 4
_TOP_CLASS_COUNT = 5


@dataclass(frozen=True, eq=False)
class RawPrediction(ABC):
    spec: ModelSpec
    image: DecodedImage
    score_map: FloatArray

    @property
    @abstractmethod
    def class_scores(self) -> FloatArray:
        """The score of each class at a threshold of 0.5."""

    @property
    def foreground_score(self) -> float:
        """The score of all classes other than the background class."""
        background_index = self.spec.background_index
        return 1 if background_index is None else 1 - float(self.class_scores[background_index])

    @abstractmethod
    def find_regions(self, threshold: float) -> list[Region]:
        """Return the regions at `threshold`, best first. Only an anomaly model omits them if the image scores low."""

    @abstractmethod
    def predict_class_index(self, threshold: float) -> int:
        """Return the top-1 class, regardless of the requested class."""

    @abstractmethod
    def apply_threshold(self, threshold: float) -> Result: ...

    def _create_result(
        self,
        scores: FloatArray,
        class_index: int,
        regions: list[Region],
        region_classes: Sequence[int],
        mask: Mask | None = None,
    ) -> Result:
        """Without `mask`, the union of `regions` is used."""
        labels = self.spec.labels
        top_indices = np.argsort(-scores, kind="stable")[:_TOP_CLASS_COUNT]
        return Result(
            label=labels[class_index],
            score=_round_score(scores[class_index]),
            boxes=[
                Box(region.xyxy, labels[index], _round_score(region.score))
                for region, index in zip(regions, region_classes, strict=True)
            ],
            top_classes={labels[index]: _round_score(scores[index]) for index in top_indices},
            decoded_image=self.image,
            model_map=self.score_map,
            model_mask=region_ops.merge_region_masks(regions, self.score_map.shape) if mask is None else mask,
            regions=regions,
            model_labels=labels,
            target_type=self.spec.task.target_type,
        )


@dataclass(frozen=True, eq=False)
class WholeImagePrediction(RawPrediction):
    """A prediction from a single input: the whole image, resized."""

    model_input: Pixels
    scores: FloatArray
    class_index: int

    @property
    def class_scores(self) -> FloatArray:
        return self.scores

    def predict_class_index(self, threshold: float) -> int:
        return int(self.scores.argmax())


@dataclass(frozen=True, eq=False)
class MapPrediction(WholeImagePrediction):
    is_present: bool

    def find_regions(self, threshold: float) -> list[Region]:
        mask = self.score_map >= np.float32(threshold)
        return region_ops.find_regions(self.score_map, mask, self.image.size, self.spec.ranking)

    def apply_threshold(self, threshold: float) -> Result:
        regions = self.find_regions(threshold) if self.is_present else []
        mask = (self.score_map >= np.float32(threshold)) & self.is_present
        return self._create_result(self.scores, self.class_index, regions, [self.class_index] * len(regions), mask)


@dataclass(frozen=True, eq=False)
class MapPredictionWithBackground(MapPrediction):
    """A prediction of salient objects by a model that also knows images without them."""

    def find_regions(self, threshold: float) -> list[Region]:
        return super().find_regions(threshold) if self.foreground_score >= threshold else []

    def predict_class_index(self, threshold: float) -> int:
        return resolve_background(self.scores, self.spec, threshold, has_regions=bool(self.find_regions(threshold)))[1]

    def apply_threshold(self, threshold: float) -> Result:
        regions = self.find_regions(threshold)
        scores, top_index = resolve_background(self.scores, self.spec, threshold, has_regions=bool(regions))
        class_index = self.class_index if regions else top_index
        return self._create_result(scores, class_index, regions, [class_index] * len(regions))


@dataclass(frozen=True, eq=False)
class DetectorPrediction(WholeImagePrediction):
    """`score_map` is a rasterization of `detections`, for display."""

    detections: FloatArray

    def find_regions(self, threshold: float) -> list[Region]:
        map_size = len(self.score_map)
        return region_ops.convert_detections_to_regions(self.detections, threshold, map_size, self.image.size)

    def apply_threshold(self, threshold: float) -> Result:
        regions = self.find_regions(threshold)
        region_classes = self.detections[: len(regions), region_ops.CLASS_COLUMN].astype(int).tolist()
        return self._create_result(self.scores, self.class_index, regions, region_classes)


@dataclass(frozen=True, eq=False)
class TiledPrediction(RawPrediction):
    aggregator: WindowAggregator
    requested_class_index: int | None

    @property
    def class_scores(self) -> FloatArray:
        return self.aggregator.compute_scores(0.5)

    def find_regions(self, threshold: float) -> list[Region]:
        min_size, seed_threshold = self.aggregator.grid.min_region_size, self._get_seed_threshold(threshold)
        return region_ops.find_regions_with_min_size(
            self.score_map, threshold, min_size, self.image.size, seed_threshold
        )

    def predict_class_index(self, threshold: float) -> int:
        return self.aggregator.predict_class_index(self._get_seed_threshold(threshold))

    def apply_threshold(self, threshold: float) -> Result:
        regions, class_index = self.find_regions(threshold), self.requested_class_index
        if class_index is None:
            class_index, region_classes = self.predict_class_index(threshold), self.aggregator.classify_regions(regions)
        else:
            region_classes = [class_index] * len(regions)
        scores = self.aggregator.compute_scores(self._get_seed_threshold(threshold))
        return self._create_result(scores, class_index, regions, region_classes)

    def _get_seed_threshold(self, threshold: float) -> float:
        assert self.spec.task.tiling
        return self.spec.task.tiling.compute_seed_threshold(threshold)


def resolve_background(
    scores: FloatArray, spec: ModelSpec, threshold: float, *, has_regions: bool
) -> tuple[FloatArray, int]:
    """Return the scores and the top class. The background class scores 0.5 or more if there are no regions."""
    assert spec.background_index is not None
    foreground_scores = np.where(np.arange(len(scores)) == spec.background_index, 0, scores.astype(np.float64) + 1e-30)
    probability = rescale_probability(1 - scores[spec.background_index], threshold)
    probability = probability if has_regions else np.minimum(probability, 0.5)
    resolved = (probability * foreground_scores / foreground_scores.sum()).astype(np.float32)
    resolved[spec.background_index] = 1 - probability
    return resolved, int(foreground_scores.argmax()) if has_regions else spec.background_index


def _round_score(score: float) -> float:
    return round(float(score), _SCORE_DIGITS)
