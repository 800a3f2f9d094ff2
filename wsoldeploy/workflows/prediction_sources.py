"""What `evaluate` can score: a model, a directory of score maps, or stored boxes and masks."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wsoldeploy.data.benchmark import LOCALIZATION_FILE
from wsoldeploy.data.preset_selection import find_background_class
from wsoldeploy.data.samples import Sample
from wsoldeploy.evaluation.ground_truth.loader import index_files, read_annotations
from wsoldeploy.evaluation.ground_truth.masks import derive_boxes, rasterize_ground_truth
from wsoldeploy.evaluation.ground_truth.matching import match_annotations_to_samples
from wsoldeploy.evaluation.ground_truth.types import GroundTruth
from wsoldeploy.evaluation.measurements import EvaluationInput
from wsoldeploy.evaluation.pixel_metrics import compute_grid_size, resize_score_map
from wsoldeploy.evaluation.slides.detections import SlidePrediction, SlideScore, locate_regions, locate_stored_regions
from wsoldeploy.inference.localizer import Localizer
from wsoldeploy.inference.predictions import RawPrediction
from wsoldeploy.inference.spec import TaskConfig
from wsoldeploy.outputs.markers import RESULTS_FILE, LocalizeMarker
from wsoldeploy.outputs.results_file import read_results_file
from wsoldeploy.outputs.writers import WRITERS
from wsoldeploy.utils.class_names import find_class_index, match_labels_to_classes
from wsoldeploy.utils.errors import ImageError, InputError, format_exception
from wsoldeploy.utils.parallel import map_in_order
from wsoldeploy.vision.images import DecodedImage, open_image, probe_image
from wsoldeploy.vision.results import Result, ResultRecord
from wsoldeploy.vision.slides import is_slide, open_image_source

_MAPS_DIRECTORY, _GEOJSON_DIRECTORY = WRITERS["maps"].output_name, WRITERS["geojson"].output_name


class PredictionSource(ABC):
    classes: Sequence[str] = ()  # on which a prediction can be conditioned
    clusters: Sequence[str] = ()  # a detector's unnamed classes
    box_labels: Sequence[str] = ()  # the classes that stored boxes have
    task: TaskConfig = TaskConfig()
    has_slides: bool = False  # whether each prediction has the field `slide`
    mpp: float | None = None  # the pixel size with which stored results were computed, if it was overridden

    @abstractmethod
    def predict(self, sample: Sample, class_name: str | None) -> EvaluationInput:
        """Raise `ImageError` if there is no prediction for `sample`."""

    def match_labels(self, image_labels: Collection[str], box_labels: Collection[str]) -> dict[str, str]:
        """Return the source's class for each of the dataset's labels that it can predict."""
        indices = match_labels_to_classes({*image_labels, *box_labels}, self.classes)
        return {label: self.classes[index] for label, index in indices.items()}

    def map_in_order[Item, Output](self, function: Callable[[Item], Output], items: Iterable[Item]) -> Iterator[Output]:
        """Map a `function` that calls `predict`, in parallel."""
        return map_in_order(function, items)


class ModelSource(PredictionSource):
    def __init__(self, localizer: Localizer, *, has_slides: bool = False) -> None:
        self.has_slides = has_slides
        self._localizer, self._spec, self.task = localizer, localizer.spec, localizer.spec.task
        if self._spec.kind == "detector":
            self.clusters = localizer.classes
        else:
            self.classes = localizer.classes

    def predict(self, sample: Sample, class_name: str | None) -> EvaluationInput:
        raw_prediction = self._localizer.predict_raw(sample.path, class_name)
        result = raw_prediction.apply_threshold(self._localizer.threshold)
        prediction = EvaluationInput(
            (result.width, result.height),
            [box.xyxy for box in result.boxes],
            box_labels=[box.label for box in result.boxes],
            box_scores=[box.score for box in result.boxes],
            scan_origin=result.decoded_image.origin,
            slide=_create_slide_prediction(raw_prediction, result) if self.has_slides else None,
        )
        if self._spec.kind == "detector":
            return replace(prediction, cluster_boxes=result.boxes)
        ranked_labels, background_class = list(result.top_classes), self.task.background_class
        if self.task.target_type == "mask":  # the label depends on the regions, and may not have the highest score
            ranked_labels = list(dict.fromkeys([result.label, *ranked_labels]))
        return replace(
            prediction,
            score_map=result.model_map,
            mask=result.model_mask,
            is_calibrated=self._spec.map_scale == "probability",
            ranked_labels=ranked_labels,
            foreground_score=1 - estimate_class_score(result.top_classes, background_class)
            if background_class
            else None,
        )

    def map_in_order[Item, Output](self, function: Callable[[Item], Output], items: Iterable[Item]) -> Iterator[Output]:
        return self._localizer.engine.map_in_order(function, items)


class StoredMapSource(PredictionSource):
    """Reads `<directory>/<sample ID>.npy`, or the `.png` maps of `localize`."""

    def __init__(self, directory: Path, samples: Sequence[Sample], *, has_slides: bool = False) -> None:
        self.has_slides = has_slides
        if not directory.is_dir():
            raise InputError(f"`maps` must be a directory, not {directory}.")
        self._directory = directory / _MAPS_DIRECTORY if (directory / RESULTS_FILE).is_file() else directory
        files = index_files(self._directory if self._directory.is_dir() else directory)
        image_paths = {os.path.abspath(sample.path) for sample in samples}
        png_files = {key: path for key, path in files[".png"].items() if os.path.abspath(path) not in image_paths}
        self._paths_by_id = match_annotations_to_samples(files[".npy"] or png_files, samples, directory)

    def predict(self, sample: Sample, class_name: str | None) -> EvaluationInput:
        image = _probe_sample(sample)
        prediction = self.add_score_map(EvaluationInput(image.size, scan_origin=image.origin), sample)
        if not self.has_slides:
            return prediction
        assert prediction.score_map is not None
        scores = np.nan_to_num(prediction.score_map.astype(np.float32), nan=-np.inf)
        score = SlideScore(float(scores.max()), float((scores == scores.max()).mean()) * math.prod(image.size))
        return replace(prediction, slide=SlidePrediction(score, None, image.mpp))

    def add_score_map(self, prediction: EvaluationInput, sample: Sample) -> EvaluationInput:
        if not (path := self._paths_by_id.get(sample.id)):
            raise ImageError(f"{self._directory / sample.id}.npy or .png does not exist")
        is_png = path.suffix.lower() == ".png"
        try:
            score_map = _read_png_map(path) if is_png else np.load(path)
        except (OSError, ValueError, EOFError, SyntaxError) as error:
            raise ImageError(f"{path} is not a score map ({format_exception(error)})") from error
        score_map = score_map[0] if np.ndim(score_map) == 3 and len(score_map) == 1 else score_map
        if np.ndim(score_map) != 2 or not score_map.size or score_map.dtype.kind not in "biuf":
            raise ImageError(f"{path} is not a numeric array of height x width")
        return replace(prediction, score_map=score_map, is_normalized=is_png)


class StoredBoxSource(PredictionSource):
    """Reads the output directory of `annotate` or `localize`, or predictions in any format of the ground truth."""

    def __init__(self, path: Path, samples: Sequence[Sample], *, needs_pixels: bool, has_slides: bool = False) -> None:
        self.has_slides = has_slides
        self._path, self._entries = path, read_annotations(path, samples)
        if not self._entries:
            raise InputError(
                f"`boxes` {path} has neither the {LOCALIZATION_FILE} of annotate, the {RESULTS_FILE} of localize, nor "
                "annotation files."
            )
        results_path = path / RESULTS_FILE if path.is_dir() else path
        has_results = results_path.name == RESULTS_FILE and results_path.is_file()
        if has_results and any(record.foreground is not None for record in read_results_file(results_path)):
            self.task = TaskConfig(target_type="mask")
        self._needs_pixels = needs_pixels or self.task.target_type == "mask"
        self._has_masks = any(entry.has_mask for entry in self._entries.values())
        has_maps = self._needs_pixels and has_results and (results_path.parent / _MAPS_DIRECTORY).is_dir()
        self._map_source = StoredMapSource(results_path.parent, samples) if has_maps else None
        self.box_labels = sorted({box.label for entry in self._entries.values() for box in entry.boxes if box.label})
        self._slide_scores, self._outlines = dict[str, SlideScore](), dict[str, GroundTruth]()
        if has_slides and has_results:
            self._read_slide_results(results_path, samples)

    def match_labels(self, image_labels: Collection[str], box_labels: Collection[str]) -> dict[str, str]:
        """If any label was predicted, the boxes have classes, and an image label that never was counts as missed."""
        predicted = self.box_labels
        indices = {label: find_class_index(label, predicted) for label in {*image_labels, *box_labels}}
        class_names = {label: predicted[index] for label, index in indices.items() if index is not None}
        return class_names and {label: label for label in image_labels} | class_names

    def predict(self, sample: Sample, class_name: str | None) -> EvaluationInput:
        if (entry := self._entries.get(sample.id)) is None:
            raise ImageError(f"{self._path} has no result for it")
        image, mask = _probe_sample(sample), None
        boxes = sorted(entry.scale_boxes(image.size, image.origin), key=lambda box: -box.score)
        is_mask_only = entry.has_mask and not entry.image_size and not entry.is_outline_format
        if is_mask_only or (self._needs_pixels and self._has_masks):
            if not entry.has_mask:
                raise ImageError(f"{self._path} has no mask for it")
            mask = rasterize_ground_truth(entry, image.size, image.origin).grid.foreground
            boxes = boxes or (derive_boxes(mask, image.size, None) if is_mask_only else [])
        prediction = EvaluationInput(
            image.size,
            [box.xyxy for box in boxes],
            mask=mask,
            is_calibrated=self.task.target_type == "mask",
            box_labels=[box.label or "" for box in boxes],
            box_scores=[box.score for box in boxes],
            scan_origin=image.origin,
        )
        prediction = self._map_source.add_score_map(prediction, sample) if self._map_source else prediction
        if not self.has_slides:
            return prediction
        area = sum((x1 - x0) * (y1 - y0) for x0, y0, x1, y1 in prediction.boxes or ())
        score = self._slide_scores.get(sample.id, SlideScore(max(prediction.box_scores, default=0), area))
        regions = self._outlines.get(sample.id, entry)
        detections = locate_stored_regions(regions, prediction.score_map, image.size, image.origin)
        return replace(prediction, slide=SlidePrediction(score, None if is_mask_only else detections, image.mpp))

    def _read_slide_results(self, results_path: Path, samples: Sequence[Sample]) -> None:
        """Read what `localize` stores in addition to the boxes: the slide scores, the polygons and its `mpp`."""
        records = {record.path: record for record in read_results_file(results_path)}
        for sample_id, record in match_annotations_to_samples(records, samples, results_path).items():
            self._slide_scores[sample_id] = _get_stored_slide_score(record, is_binary=len(self.box_labels) <= 1)
        if (geojson_directory := results_path.parent / _GEOJSON_DIRECTORY).is_dir():
            self._outlines = read_annotations(geojson_directory, samples)
        if marker := LocalizeMarker.read_file(results_path.parent):
            self.mpp = marker.mpp


def estimate_class_score(top_classes: Mapping[str, float], class_name: str) -> float:
    """A class that is not among the top classes has at most the remaining probability, and the lowest listed score."""
    scores = top_classes.values()
    return top_classes.get(class_name, round(min(*scores, max(0, 1 - sum(scores))), 4))


def _create_slide_prediction(raw_prediction: RawPrediction, result: Result) -> SlidePrediction:
    """The scores of `result` are rounded. Those of `raw_prediction` can only saturate, unlike the map's integral."""
    image, score_map = result.decoded_image, result.model_map
    if raw_prediction.spec.background_index is None:
        value = max((region.score for region in result.regions), default=0)
    else:
        value = raw_prediction.foreground_score
    score = SlideScore(value, float(score_map.mean(dtype=np.float64)) * math.prod(image.size))
    return SlidePrediction(score, locate_regions(result.regions, score_map, image.size), image.mpp)


def _get_stored_slide_score(record: ResultRecord, *, is_binary: bool) -> SlideScore:
    """A slide with regions ranks above each slide without. With several foreground classes, `score` is only a part."""
    area = (record.foreground or 0) * (record.width or 0) * (record.height or 0)
    if record.boxes:
        score = record.score if is_binary and record.score else max(box.score for box in record.boxes)
        return SlideScore(1 + score, area)
    is_background = find_background_class([record.label or ""], None, is_histology=False)
    return SlideScore(1 - record.score if is_background and record.score else 0)


def _probe_sample(sample: Sample) -> DecodedImage:
    return open_image_source(sample.path) if is_slide(sample.path) else probe_image(sample.path)


def _read_png_map(path: Path) -> NDArray[Any]:
    with open_image(path) as image:
        if image.mode not in ("L", "I;16"):
            raise ValueError(f"its mode is {image.mode}, not grayscale")
        levels = np.asarray(image)
    return resize_score_map(levels, compute_grid_size(image.size)) / np.iinfo(levels.dtype).max
