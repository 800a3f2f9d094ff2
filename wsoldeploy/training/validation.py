"""Validation against pseudo labels, through the same predictors as inference."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, compress
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from wsoldeploy.data.samples import VerifiedSample
from wsoldeploy.evaluation.evidence import HeldOutImage, collect_evidence, collect_multi_label_evidence
from wsoldeploy.evaluation.multi_label import ClassBoxTarget, estimate_class_thresholds
from wsoldeploy.evaluation.threshold import (
    BoxTarget,
    EpochMetrics,
    MaskTarget,
    Target,
    ThresholdEstimate,
    estimate_presence_offset,
    estimate_seed_margin,
    estimate_threshold,
)
from wsoldeploy.inference.engine import Engine
from wsoldeploy.inference.evidence import Evidence
from wsoldeploy.inference.predictions import RawPrediction
from wsoldeploy.inference.predictors.base import PreparedImage
from wsoldeploy.inference.predictors.factory import create_predictor
from wsoldeploy.inference.spec import TaskConfig
from wsoldeploy.pseudo_labels.anomaly.views import limit_samples
from wsoldeploy.pseudo_labels.cache import PseudoLabel
from wsoldeploy.training.methods.network import LocalizationNetwork
from wsoldeploy.training.torch_engine import TorchEngine
from wsoldeploy.utils.class_names import match_labels_to_classes
from wsoldeploy.utils.errors import InputError
from wsoldeploy.utils.parallel import map_in_order
from wsoldeploy.utils.sampling import subsample_evenly
from wsoldeploy.vision.types import FloatArray, Mask

_MAX_TOTAL_WINDOW_AREA = 400  # of the validation tiles; their windows are about twice as many
_MIN_TILE_COUNT = 8
_MAX_ANOMALY_WINDOW_COUNTS = {"mask": (50, 100), "box": (500, 500)}  # of the positives, and of the negatives
_MIN_ANOMALY_IMAGE_COUNT = 16  # of each, however many windows they have
_DISABLING_PRESENCE_OFFSET = -100  # every image then has a foreground score of 1


class ValidationSample(NamedTuple):
    sample: VerifiedSample
    target: Target


class ValidationResult(NamedTuple):
    predictions: list[RawPrediction]
    predicted_indices: list[int]  # the top-1 class of each sample
    accuracy: float | None  # in percent; None without labels
    estimate: ThresholdEstimate

    @property
    def metrics(self) -> EpochMetrics:
        return EpochMetrics(self.estimate.mean_iou, self.accuracy)


def create_validation_samples(labels: Sequence[PseudoLabel], task: TaskConfig) -> list[ValidationSample]:
    """Omit the images in which the source found nothing, except those that calibrate false alarms."""
    if not any(label.box for label in labels):
        raise InputError("No validation image has a pseudo box, so no threshold can be selected: try another `pseudo`.")
    if task.is_anomaly:
        return select_anomaly_samples(labels, task)
    if task.is_multi_label:
        return [ValidationSample(label.sample, ClassBoxTarget(label.find_class_boxes())) for label in labels]
    if task.target_type == "box":
        return [ValidationSample(label.sample, BoxTarget(label.box)) for label in labels if label.box]
    usable_labels = [label for label in labels if label.box or label.sample.label == task.background_class]
    if task.tiling:  # bounds the memory of the cached features
        mean_area = np.mean([math.prod(label.sample.size) for label in usable_labels]) / task.tiling.window_size**2
        sorted_labels = sorted(usable_labels, key=lambda label: label.sample.label or "")
        max_area = _MAX_TOTAL_WINDOW_AREA // (2 if task.background_class else 1)
        usable_labels = subsample_evenly(sorted_labels, max(_MIN_TILE_COUNT, int(max_area / mean_area)))
    return [ValidationSample(label.sample, MaskTarget(label.load_mask())) for label in usable_labels]


def select_anomaly_samples(labels: Sequence[PseudoLabel], task: TaskConfig) -> list[ValidationSample]:
    """Return a subset that has many negatives, since they calibrate the false-positive rate."""
    labels_by_sample = {
        label.sample: label for label in labels if label.box or label.sample.label == task.background_class
    }
    positives, negatives = limit_samples(
        list(labels_by_sample), task, *_MAX_ANOMALY_WINDOW_COUNTS[task.target_type], _MIN_ANOMALY_IMAGE_COUNT
    )

    def create_target(label: PseudoLabel) -> Target:
        return BoxTarget(label.box) if label.box and task.target_type == "box" else MaskTarget(label.load_mask())

    empty_target = MaskTarget(np.zeros((1, 1), np.float32))
    return [
        *(ValidationSample(sample, create_target(labels_by_sample[sample])) for sample in positives),
        *(ValidationSample(sample, empty_target) for sample in negatives),
    ]


class Validator:
    """A pseudo box is compared with the map of the image's class, or of the top-1 class if the network lacks it."""

    def __init__(self, network: LocalizationNetwork, samples: Sequence[ValidationSample]) -> None:
        self.network, self.samples, self.targets = network, samples, [target for _, target in samples]
        spec, task = network.spec, network.task
        if task.tiling:  # validation tiles have the training scale, whatever their metadata says
            spec = replace(spec, task=replace(task, tiling=replace(task.tiling, mpp=None)))
        self._predictor, self.engine = create_predictor(spec), TorchEngine(network)
        self.prepared_images = list(map_in_order(self._prepare_image, (sample for sample, _ in samples)))
        label_sets = [sample.labels or () for sample, _ in samples]
        indices_by_label = match_labels_to_classes(chain.from_iterable(label_sets), network.classes)
        self._label_indices = [
            [indices_by_label[name] for name in names if name in indices_by_label] for names in label_sets
        ]
        self._class_indices = [indices[0] if indices else None for indices in self._label_indices]

    def validate(self) -> ValidationResult:
        """Predict each sample with the head that was not trained on its fold, and estimate the threshold."""
        self.engine.cache_features(prepared.inputs for prepared in self.prepared_images)
        estimate = None
        if self.network.task.is_multi_label:
            self._calibrate_class_thresholds()
        elif self.network.task.is_anomaly:
            estimate = self._calibrate_anomaly_model()
        elif self.network.has_seed_margin:
            estimate = self._calibrate_seed_margin()
        predictions = self._predict_out_of_fold()
        estimate = estimate or estimate_threshold(predictions, self.targets)
        predicted_indices = [prediction.predict_class_index(estimate.threshold) for prediction in predictions]
        pairs = zip(predicted_indices, self._label_indices, strict=True)
        is_correct = [predicted in expected for predicted, expected in pairs if expected]
        accuracy = 100 * sum(is_correct) / len(is_correct) if is_correct else None
        return ValidationResult(predictions, predicted_indices, accuracy, estimate)

    def predict_sample(self, engine: Engine, index: int) -> RawPrediction:
        return self._predict_prepared(engine, index, self.prepared_images[index])

    def collect_evidence(self, validation: ValidationResult, engine: Engine, negative_class: str | None) -> Evidence:
        """`engine` predicts the images from which a region is removed."""
        if self.network.task.is_multi_label:
            return collect_multi_label_evidence(
                validation.predictions, self._get_label_matrix(), validation.estimate.threshold
            )
        samples, input_counts = (
            [sample for sample, _ in self.samples],
            [len(image.inputs) for image in self.prepared_images],
        )
        columns = samples, self._class_indices, validation.predictions, validation.predicted_indices, input_counts
        return collect_evidence(
            [HeldOutImage(*row) for row in zip(*columns, strict=True)],
            validation.estimate.threshold,
            self.network.task.background_class or negative_class,
            lambda index, image: self._predict_prepared(engine, index, self._predictor.preprocess(image)),
        )

    def _predict_out_of_fold(self) -> list[RawPrediction]:
        engines = (replace(self.engine, fold=sample.fold) for sample, _ in self.samples)
        return [self.predict_sample(engine, index) for index, engine in enumerate(engines)]

    def _calibrate_anomaly_model(self) -> ThresholdEstimate:
        """The positives select the threshold, which sets the extent. The negatives then calibrate the image score."""
        offset = self.network.get_presence_offset().zero_()
        scores = np.array([prediction.foreground_score for prediction in self._predict_out_of_fold()])
        is_positive = np.array([sample.label != self.network.task.background_class for sample, _ in self.samples])
        offset.fill_(_DISABLING_PRESENCE_OFFSET)
        predictions = list(compress(self._predict_out_of_fold(), is_positive))
        estimate = estimate_threshold(predictions, list(compress(self.targets, is_positive)))
        offset.fill_(estimate_presence_offset(scores[~is_positive], scores[is_positive], estimate.threshold))
        return estimate

    def _calibrate_seed_margin(self) -> ThresholdEstimate:
        """As for an anomaly model, but the negatives calibrate the score that a region must reach somewhere."""
        self.network.set_seed_margin(0)
        predictions = self._predict_out_of_fold()
        is_positive = np.array([sample.label != self.network.task.background_class for sample, _ in self.samples])
        estimate = estimate_threshold(
            list(compress(predictions, is_positive)), list(compress(self.targets, is_positive))
        )
        peaks: FloatArray = np.array([prediction.foreground_score for prediction in predictions], np.float32)
        self.network.set_seed_margin(estimate_seed_margin(peaks[~is_positive], peaks[is_positive], estimate.threshold))
        return estimate

    def _calibrate_class_thresholds(self) -> None:
        scores = np.array([prediction.class_scores for prediction in self._predict_out_of_fold()])
        thresholds = estimate_class_thresholds(scores, self._get_label_matrix())
        self.network.get_class_thresholds().copy_(torch.from_numpy(thresholds))

    def _get_label_matrix(self) -> Mask:
        return np.array([np.isin(range(len(self.network.classes)), indices) for indices in self._label_indices])

    def _predict_prepared(self, engine: Engine, index: int, prepared: PreparedImage) -> RawPrediction:
        # A pseudo mask covers the foreground of all classes.
        class_index = self._class_indices[index] if isinstance(self.targets[index], BoxTarget) else None
        prediction = self._predictor.postprocess(prepared, engine.run_batch(prepared.inputs, class_index), class_index)
        return replace(prediction, spec=self.network.spec)  # with the current calibration

    def _prepare_image(self, sample: VerifiedSample) -> PreparedImage:
        """Keep only the network inputs and the image's size in memory."""
        prepared = self._predictor.preprocess(sample.image_source)
        return replace(
            prepared, image=prepared.image.replace_pixels(Image.new("RGB", (1, 1))), inputs=list(prepared.inputs)
        )
