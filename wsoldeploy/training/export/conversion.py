"""Exporting an already trained network: a checkpoint, or a timm classifier."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from wsoldeploy.data.dataset import reject_multi_label
from wsoldeploy.data.samples import Sample
from wsoldeploy.data.splits import Split
from wsoldeploy.data.text_files import read_lines
from wsoldeploy.data.verification import check_intensity_range, set_intensity_range, verify_samples
from wsoldeploy.inference.graph.serialization import SerializedModel
from wsoldeploy.nn.devices import resolve_torch_device
from wsoldeploy.pseudo_labels.base import create_source
from wsoldeploy.pseudo_labels.cache import check_pseudo_labels, generate_pseudo_labels
from wsoldeploy.pseudo_labels.config import SourceConfig
from wsoldeploy.pseudo_labels.registry import ANOMALY_SOURCE, DEFAULT_SOURCE, MULTI_LABEL_SOURCE
from wsoldeploy.training.checkpoint import Checkpoint
from wsoldeploy.training.data_splits import MAX_VALIDATION_COUNT
from wsoldeploy.training.export.model import ModelMetadata, export_model
from wsoldeploy.training.methods.network import LocalizationNetwork
from wsoldeploy.training.methods.timm_cam import load_timm_cam
from wsoldeploy.training.validation import Validator, create_validation_samples
from wsoldeploy.utils.class_names import match_labels_to_classes
from wsoldeploy.utils.errors import InputError, format_truncated_list
from wsoldeploy.utils.sampling import subsample_evenly

logger = logging.getLogger(__name__)


class Calibration(NamedTuple):
    """The images on whose pseudo labels a threshold is selected."""

    samples: Sequence[Sample]
    source: SourceConfig


def export_checkpoint(path: Path, calibration: Calibration | None) -> SerializedModel:
    checkpoint = Checkpoint.load(path)
    network = checkpoint.network
    if calibration is None:
        checkpoint.verify_images()
        return export_model(Validator(network, checkpoint.validation_samples), checkpoint.metadata)[0]
    if network.task.target_type == "mask" and calibration.source.name in (DEFAULT_SOURCE, network.default_source):
        source = replace(calibration.source, name=network.default_source, backbone=network.options.backbone)
        calibration = calibration._replace(source=source)
    if network.task.is_multi_label and calibration.source.name == DEFAULT_SOURCE:
        calibration = calibration._replace(source=replace(calibration.source, name=MULTI_LABEL_SOURCE))
    return calibrate_and_export(network, calibration, checkpoint.metadata)


def export_timm_classifier(
    timm_name: str, model_name: str, weights_path: Path | None, classes_path: Path | None, calibration: Calibration
) -> SerializedModel:
    classes = read_lines(classes_path) if classes_path else None
    infers_classes = weights_path and not classes_path
    if infers_classes:  # sorted as by torchvision's ImageFolder
        classes = sorted({label for sample in calibration.samples for label in sample.labels or ()})
    network = load_timm_cam(timm_name, weights_path, classes)
    if infers_classes:
        logger.info(
            "Using the dataset's classes in name order, starting with %r. To override, pass `classes`.",
            network.classes[0],
        )
    license_name = None if weights_path else network.pretrained_config.get("license")
    description = f"The class activation map of {timm_name}, for {len(network.classes)} classes."
    return calibrate_and_export(
        network, calibration, ModelMetadata(model_name, description, license_name or "That of its weights.")
    )


def calibrate_and_export(
    network: LocalizationNetwork,
    calibration: Calibration,
    metadata: ModelMetadata,
    hub_repositories: Sequence[str] = (),
) -> SerializedModel:
    if calibration.source.target_type != network.task.target_type or (
        calibration.source.name == ANOMALY_SOURCE
    ) != bool(network.task.multiscale):
        raise InputError(
            f"`pseudo` {calibration.source.name} does not generate {network.task.target_name}, as this model needs."
        )
    if network.task.is_multi_label != (calibration.source.name == MULTI_LABEL_SOURCE):
        raise InputError(f"Only a multi-label model takes `pseudo` {MULTI_LABEL_SOURCE}, and it takes no other.")
    if network.task.is_multi_label:
        calibration = calibration._replace(samples=_select_known_labels(calibration.samples, network.classes))
    else:
        reject_multi_label(Split(list(calibration.samples)), "Selecting the threshold of a single-label model")
    samples, _ = verify_samples(subsample_evenly(calibration.samples, MAX_VALIDATION_COUNT))
    samples = set_intensity_range(samples, network.intensity_range)
    background_class = network.task.background_class
    if background_class and all(sample.label != background_class for sample in samples):
        raise InputError(f"`calibrate` has no image of the model's background class {background_class!r}.")
    source = create_source(calibration.source, samples, network.task, resolve_torch_device("auto"))
    labels = generate_pseudo_labels(source, samples)
    for warning in [*check_intensity_range(samples), *check_pseudo_labels(labels, source)]:
        logger.warning("%s", warning)
    logger.info("Selecting the threshold, exporting and checking the model")
    validator = Validator(network, create_validation_samples(labels, network.task))
    return export_model(
        validator,
        metadata._replace(threshold_source=source.description, has_synthetic_positives=False),
        hub_repositories,
    )[0]


def _select_known_labels(samples: Sequence[Sample], classes: Sequence[str]) -> list[Sample]:
    """Return the labeled samples, with their labels spelled as in `classes` and without the others."""
    indices = match_labels_to_classes({name for sample in samples for name in sample.labels or ()}, classes)
    if not indices:
        raise InputError(f"`calibrate` has no image of the model's classes, {format_truncated_list(classes)}.")
    return [
        replace(
            sample, labels=tuple(dict.fromkeys(classes[indices[name]] for name in sample.labels if name in indices))
        )
        for sample in samples
        if sample.labels is not None
    ]
