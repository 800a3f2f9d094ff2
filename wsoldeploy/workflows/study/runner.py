"""`study`: each method is trained once, and every selection rule is evaluated on that run."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from wsoldeploy.data.dataset import CALIBRATION_SPLITS, load_dataset
from wsoldeploy.data.samples import VerifiedSample, get_fingerprints
from wsoldeploy.data.splits import Split
from wsoldeploy.data.verification import set_intensity_range, verify_samples
from wsoldeploy.evaluation.ground_truth.loader import load_ground_truth
from wsoldeploy.evaluation.ground_truth.types import select_class_boxes
from wsoldeploy.inference.spec import TaskConfig
from wsoldeploy.nn.devices import resolve_torch_device
from wsoldeploy.outputs.directory import OutputDirectory
from wsoldeploy.outputs.markers import CommandMarker
from wsoldeploy.pseudo_labels.base import PseudoLabelSource, create_source
from wsoldeploy.pseudo_labels.cache import generate_pseudo_labels
from wsoldeploy.pseudo_labels.config import SourceConfig, parse_source_configs
from wsoldeploy.pseudo_labels.registry import STUDY_SOURCE_NAMES
from wsoldeploy.training.config import load_method_configs
from wsoldeploy.training.data_splits import load_labeled_splits
from wsoldeploy.training.datasets.base import TrainingContext
from wsoldeploy.training.methods.registry import STUDY_METHOD_NAMES
from wsoldeploy.utils.arguments import parse_names, validate_ranges
from wsoldeploy.utils.cache import compute_cache_key
from wsoldeploy.utils.constants import Device
from wsoldeploy.utils.errors import ImageError, InputError, format_truncated_list
from wsoldeploy.workflows.study.box_table import BoxesPerImage
from wsoldeploy.workflows.study.recording import record_training_run
from wsoldeploy.workflows.study.report import REPORT_FILE, REPORT_FILES, MethodResults, StudyResult, render_study_files
from wsoldeploy.workflows.study.selection import SelectionEvaluator, SplitGroundTruth

logger = logging.getLogger(__name__)

_RUNS_DIRECTORY = "runs"


def run_study(
    data: Path,
    output_directory: Path,
    *,
    method: Sequence[str] | None,
    pseudo: Sequence[str] | None,
    epochs: int | None,
    backbone: str | None,
    val_share: float,
    per_class: int | None,
    seed: int,
    images: Path | None,
    prompts: Path | None,
    rpn_weights: Path | None,
    device: Device,
) -> StudyResult:
    """Run `wsoldeploy study`, whose options these are. A repeated call trains only the methods that are new."""
    validate_ranges(epochs=epochs, val_share=val_share, per_class=per_class, seed=seed)
    dataset, torch_device = load_dataset(data, images), resolve_torch_device(device)
    source_configs = parse_source_configs("pseudo", parse_names(pseudo) or STUDY_SOURCE_NAMES, prompts, rpn_weights)
    method_configs = load_method_configs(parse_names(method) or STUDY_METHOD_NAMES)
    unsupported_names = [config.name for config in source_configs if config.target_type != "box"]
    unsupported_names += [
        config.name for config in method_configs if config.method_class.method_name not in STUDY_METHOD_NAMES
    ]
    if unsupported_names:
        raise InputError(f"The study compares class maps on photos, so it does not support {unsupported_names[0]}.")
    method_configs = [config.apply_overrides({"epochs": epochs, "backbone": backbone}) for config in method_configs]

    test_split = dataset.load_split(["test"])
    splits = load_labeled_splits(dataset, val_share, per_class, seed)
    for warning in splits.warnings:
        logger.warning("%s", warning)
    if unknown_class_ids := [sample.id for sample in test_split.samples if sample.label not in splits.classes]:
        raise InputError(
            f"These test images are in none of the training classes: {format_truncated_list(unknown_class_ids)}."
        )
    test_samples = set_intensity_range(verify_samples(test_split.samples)[0], splits.intensity_range)
    validation = _load_split_ground_truth(
        splits.validation, dataset.load_split(CALIBRATION_SPLITS), splits.classes, "validation"
    )
    test = _load_split_ground_truth(test_samples, test_split, splits.classes, "test")
    mask_source, *sources = (
        create_source(config, splits.all_samples, TaskConfig(), torch_device)
        for config in (SourceConfig(), *source_configs)
    )

    all_splits = splits.training, splits.validation, test_samples
    settings: dict[str, Any] = {
        "images or their split": compute_cache_key(*map(get_fingerprints, all_splits)),
        "seed": seed,
    }
    marker = CommandMarker(command="study", settings=settings, results=[*REPORT_FILES, _RUNS_DIRECTORY])
    with OutputDirectory.acquire(output_directory, marker) as directory:
        pseudo_boxes = {source.config.name: _generate_pseudo_boxes(source, splits.validation) for source in sources}
        primary_boxes = pseudo_boxes[sources[0].config.name]  # for the curves per epoch
        counts = len(splits.classes), len(splits.training), len(splits.validation), len(test_samples)
        study = StudyResult(dataset.name, output_directory / REPORT_FILE, *counts, pseudo_boxes, validation.boxes, {})
        for index, config in enumerate(method_configs):
            logger.info("Method %d of %d: %s", index + 1, len(method_configs), config.name)
            run_name = f"{config.method_class.method_name}-{compute_cache_key(config.get_settings())}"
            context = TrainingContext(
                splits.training,
                lambda: generate_pseudo_labels(mask_source, splits.training),
                output_directory / _RUNS_DIRECTORY / run_name,
                seed,
                torch_device,
            )
            table = record_training_run(
                config, splits.classes, context, [*splits.validation, *test_samples], primary_boxes
            )
            evaluator = SelectionEvaluator(table, validation, test)
            study.methods[config.name] = MethodResults(
                config.get_settings(),
                evaluator.evaluate_rules(pseudo_boxes),
                evaluator.evaluate_epochs(primary_boxes),
                evaluator.evaluate_box_noise([sample.size for sample in splits.validation], seed),
            )
            for file in render_study_files(study):
                directory.write_file(file)
        directory.report_mismatches()
    return study


def _generate_pseudo_boxes(source: PseudoLabelSource, samples: Sequence[VerifiedSample]) -> BoxesPerImage:
    labels = generate_pseudo_labels(source, samples)
    if not any(label.box for label in labels):
        raise InputError(f"Remove {source.config.name} from `pseudo`: it found no box in any validation image.")
    return [[label.box] if label.box else [] for label in labels]


def _load_split_ground_truth(
    samples: Sequence[VerifiedSample], split: Split, classes: list[str], split_name: str
) -> SplitGroundTruth:
    if not split.annotations_path:
        raise InputError(f"`data` must have ground-truth boxes for its {split_name} images, as benchmark metadata.")
    ground_truth, boxes_per_image = load_ground_truth(split.annotations_path, samples), []
    for sample in samples:
        try:
            boxes = ground_truth[sample.id].scale_boxes(sample.size) if sample.id in ground_truth else []
        except ImageError as error:
            raise InputError(f"{sample.path} cannot be scored: {error}.") from error
        boxes_per_image.append(select_class_boxes(boxes, sample.label))
    if missing_ids := [sample.id for sample, boxes in zip(samples, boxes_per_image, strict=True) if not boxes]:
        raise InputError(f"These {split_name} images have no ground-truth box: {format_truncated_list(missing_ids)}.")
    return SplitGroundTruth(np.array([classes.index(sample.label or "") for sample in samples]), boxes_per_image)
