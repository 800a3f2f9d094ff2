"""The training protocol of Murtaza et al. (WACV 2025): pseudo labels, trials, selection, export and report."""

import logging
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from wsoldeploy.data.preset_selection import find_negative_class
from wsoldeploy.data.samples import get_fingerprints
from wsoldeploy.data.verification import check_intensity_range
from wsoldeploy.inference.graph.external_data import iterate_data_chunks
from wsoldeploy.inference.hub import DATA_SUFFIX, MODEL_FILENAME
from wsoldeploy.inference.manifest import AnomalyEntry, TissueEntry
from wsoldeploy.inference.spec import TaskConfig
from wsoldeploy.outputs.directory import OutputDirectory
from wsoldeploy.outputs.markers import CommandMarker
from wsoldeploy.outputs.ownership import OutputFile
from wsoldeploy.pseudo_labels.base import PseudoLabelSource, create_source
from wsoldeploy.pseudo_labels.cache import PseudoLabel, check_pseudo_labels, generate_pseudo_labels
from wsoldeploy.pseudo_labels.config import SourceConfig
from wsoldeploy.pseudo_labels.corrections import compute_corrections_key
from wsoldeploy.pseudo_labels.writer import write_pseudo_labels
from wsoldeploy.training.checkpoint import CHECKPOINT_FILE
from wsoldeploy.training.config import MethodConfig, TrainConfig
from wsoldeploy.training.corrected_labels import apply_corrections, summarize_corrections
from wsoldeploy.training.data_splits import DataSplits
from wsoldeploy.training.datasets.base import TrainingContext
from wsoldeploy.training.export.model import ModelMetadata, export_model
from wsoldeploy.training.methods.base import Method
from wsoldeploy.training.methods.registry import PATCH_METHOD
from wsoldeploy.training.preparation import write_synthetic_positives
from wsoldeploy.training.reporting.page import REPORT_FILE, render_report
from wsoldeploy.training.results import TrainResult
from wsoldeploy.training.search import TRIALS_FILE, TrialRunner
from wsoldeploy.training.slides.tiles import cut_labeled_tiles
from wsoldeploy.training.trainer import EpochCallback
from wsoldeploy.training.validation import ValidationSample, create_validation_samples, select_anomaly_samples
from wsoldeploy.utils.cache import compute_cache_key
from wsoldeploy.utils.constants import PresetName
from wsoldeploy.utils.errors import format_truncated_list
from wsoldeploy.utils.files import write_file

logger = logging.getLogger(__name__)

_PSEUDO_LABEL_DIRECTORY, _WORK_DIRECTORY = "pseudo", ".work"
_VERSION_FILE = "version"  # in the work directory
_LICENSE = "Not stated: it follows the terms of the training images and of the pretrained models."


def run_training(
    name: str,
    splits: DataSplits,
    config: TrainConfig,
    output_directory: Path,
    on_epoch_end: EpochCallback | None = None,
) -> TrainResult:
    """Train a model called `name`. A repeated call resumes."""
    task = config.task_options.resolve_task(splits.all_samples, config.source.target_type)
    source = _create_source(splits, config, task)  # validates the arguments before the directory is created
    source_directory = output_directory / _WORK_DIRECTORY / "source"
    with OutputDirectory.acquire(output_directory, _create_marker(splits, config)) as directory:
        _adopt_search_state(directory)
        is_released_run = _detect_released_run(output_directory / _WORK_DIRECTORY)
        if config.has_slides:
            splits = cut_labeled_tiles(splits, config, task, directory, f"{_PSEUDO_LABEL_DIRECTORY}/tiles/")
            source = _create_source(splits, config, task)
        _log_data_summary(splits, source)
        mask_source = _select_mask_source(source, splits)
        labels = _generate_validation_labels(source, mask_source, splits, config, source_directory)
        write_pseudo_labels(directory, f"{_PSEUDO_LABEL_DIRECTORY}/", labels, source, f"{name}, validation images")
        source_warnings = check_pseudo_labels(labels, source)
        labels = apply_corrections(labels, config.corrections, task)
        corrections_entry, correction_warnings = summarize_corrections(splits, config)
        has_synthetic_positives = task.is_anomaly and all(
            label.sample.label == task.background_class for label in labels
        )
        if has_synthetic_positives:
            validation_samples = select_anomaly_samples(labels, task)
            validation_samples += write_synthetic_positives(directory, f"{_PSEUDO_LABEL_DIRECTORY}/", splits, task)
        else:
            validation_samples = create_validation_samples(labels, task)
        critical_warnings = [*splits.check_unreadable_fractions(), *splits.critical_warnings]
        warnings = [
            *critical_warnings,
            *splits.warnings,
            *check_intensity_range(splits.all_samples),
            *source_warnings,
            *correction_warnings,
            *_check_class_coverage(validation_samples, splits.classes),
        ]
        for warning in warnings:
            logger.warning("%s", warning)

        context = TrainingContext(
            splits.training,
            lambda: apply_corrections(
                generate_pseudo_labels(mask_source, splits.training, source_directory), config.corrections, task
            ),
            output_directory / _WORK_DIRECTORY,
            config.seed,
            config.device,
            source_directory,
            config.corrections,
        )
        corrected_count = sum(sample.is_corrected for sample, _ in validation_samples)
        metadata = ModelMetadata(
            name,
            _describe_model(splits, config),
            _LICENSE,
            source.description + (f", and {corrected_count} corrections" if corrected_count else ""),
            negative_class=find_negative_class(splits.classes, config.task_options.background)
            if config.task_options.preset == "photos" and not task.is_multi_label
            else None,
            has_synthetic_positives=has_synthetic_positives,
            corrections=corrections_entry,
        )
        runner = TrialRunner(
            lambda method_config: _build_method(method_config, splits, config, source, is_released_run=is_released_run),
            context,
            validation_samples,
            metadata,
            directory,
            on_epoch_end,
        )
        checkpoint, validator, trials = runner.run_trials(config.methods, config.trial_count)
        shutil.rmtree(context.work_directory, ignore_errors=True)

        logger.info("Exporting and checking the model")
        model, validation = export_model(validator, checkpoint.metadata)
        if data := model.manifest.external_data:
            directory.write_file(OutputFile(data.filename, iterate_data_chunks(model.external_weights)))
        directory.write_file(OutputFile(MODEL_FILENAME, model.content))
        problems = model.manifest.evidence.problems if model.manifest.evidence else []
        warnings, critical_warnings = [*problems, *warnings], [*problems, *critical_warnings]
        report = render_report(model.manifest, checkpoint, validation_samples, validation, splits, warnings, trials)
        directory.write_file(OutputFile(REPORT_FILE, report))
        warnings += directory.report_mismatches({sample.id for sample in splits.validation}.__contains__)
    return TrainResult(
        model_path=output_directory / MODEL_FILENAME,
        report_path=output_directory / REPORT_FILE,
        manifest=model.manifest,
        warnings=warnings,
        critical_warnings=critical_warnings,
        skipped_paths=[sample.path for sample in splits.failures],
    )


def find_resumed_methods(output_directory: Path, preset: PresetName, pseudo: str | None) -> list[str]:
    """A run with the method `tissue` resumes with it, since release 0.1.0 selected it with a background class too."""
    marker = CommandMarker.read_file(output_directory) if preset == "histology" and not pseudo else None
    return [PATCH_METHOD] if marker and marker.settings.get("method") == [PATCH_METHOD] else []


def _create_source(splits: DataSplits, config: TrainConfig, task: TaskConfig) -> PseudoLabelSource:
    """Some sources learn from labels, which must not reach the model if they belong to a validation split."""
    samples = splits.training if task.multiscale or task.is_multi_label else splits.all_samples
    source = create_source(config.source, samples, task, config.device)
    source.corrections = config.corrections
    return source


def _create_marker(splits: DataSplits, config: TrainConfig) -> CommandMarker:
    """The keys are part of format 1."""
    corrections_key = compute_corrections_key(config.corrections, splits.all_samples)
    resume_settings = {
        "method": [method.name for method in config.methods],
        "epochs or other settings": compute_cache_key([method.get_settings() for method in config.methods]),
        "seed": config.seed,
        "clusters": config.cluster_count,
        "trials": config.trial_count,
        "images or their split": compute_cache_key(
            get_fingerprints(splits.training),
            get_fingerprints(splits.validation),
            *filter(None, [corrections_key]),  # so that a marker without the next key differs too
        ),
        **({"corrections": corrections_key} if corrections_key else {}),
        **config.source.get_marker_settings(config.task_options),
        **({"slide_mpp": config.slide_mpp} if config.has_slides else {}),
    }
    results = [MODEL_FILENAME, MODEL_FILENAME + DATA_SUFFIX, CHECKPOINT_FILE, REPORT_FILE, TRIALS_FILE]
    return CommandMarker(
        command="train", settings=resume_settings, results=results, scratch=[_PSEUDO_LABEL_DIRECTORY, _WORK_DIRECTORY]
    )


def _adopt_search_state(directory: OutputDirectory) -> None:
    """Release 0.1.0 recorded no checksums, and an interrupted search must replace these two files."""
    if directory.has_no_records and (directory.path / _WORK_DIRECTORY).is_dir():
        for name in (CHECKPOINT_FILE, TRIALS_FILE):
            if (directory.path / name).is_file():
                directory.adopt_file(name)


def _detect_released_run(work_directory: Path) -> bool:
    """Return whether release 0.1.0 started this run. Its cached features and weights need that release's backbone."""
    if not work_directory.exists():
        write_file(work_directory / _VERSION_FILE, b"2")
    return not (work_directory / _VERSION_FILE).exists()


def _log_data_summary(splits: DataSplits, source: PseudoLabelSource) -> None:
    fold_count = len({sample.fold for sample in splits.validation} - {None})
    validation = (
        f" images, cross-validated in {fold_count} folds"
        if fold_count
        else f" and {len(splits.validation)} validation images"
    )
    logger.info(
        "%s: %d training%s",
        f"{len(splits.classes)} classes" if splits.classes else "No labels",
        len(splits.training),
        validation,
    )
    if splits.intensity_range:
        logger.info("Intensity range of the images of over 8 bits: %s", str(splits.intensity_range))
    if source.task.tiling:
        background_class = source.task.background_class
        logger.info(
            "%s", f"Background class: {background_class!r}" if background_class else "Every class has foreground"
        )


def _select_mask_source(source: PseudoLabelSource, splits: DataSplits) -> PseudoLabelSource:
    """Return the source of the training masks. For labeled photos it is the default source, whatever validates."""
    if source.task.target_type == "mask" or source.task.is_multi_label or not splits.classes:
        return source
    return create_source(SourceConfig(), source.samples, source.task, source.device)


def _generate_validation_labels(
    source: PseudoLabelSource,
    mask_source: PseudoLabelSource,
    splits: DataSplits,
    config: TrainConfig,
    source_directory: Path,
) -> list[PseudoLabel]:
    # A source is fitted once per call, so the training masks are cached in the same call if they come from it too.
    needs_masks = any(method.method_class.requires_pseudo_masks for method in config.methods)
    samples = splits.all_samples if needs_masks and source.config == mask_source.config else splits.validation
    validation_samples = set(splits.validation)
    return [
        label
        for label in generate_pseudo_labels(source, samples, source_directory)
        if label.sample in validation_samples
    ]


def _check_class_coverage(validation_samples: Sequence[ValidationSample], classes: Sequence[str]) -> list[str]:
    missing_classes = sorted(set(classes) - {name for sample, _ in validation_samples for name in sample.labels or ()})
    return [f"There is no validation image of {format_truncated_list(missing_classes)}."] if missing_classes else []


def _build_method(
    method_config: MethodConfig,
    splits: DataSplits,
    config: TrainConfig,
    source: PseudoLabelSource,
    *,
    is_released_run: bool,
) -> Method[Any]:
    classes = splits.classes or [f"cluster-{index + 1}" for index in range(config.cluster_count or 0)]
    head_count = 1 + max(sample.fold or 0 for sample in splits.validation)
    derived_values = {
        "backbone": config.source.backbone,
        "tissue": TissueEntry.from_task(source.task),
        "anomaly": AnomalyEntry.from_task(source.task),
        "heads": head_count,
        "negative_class": config.background_class,
        "separates_instances": True,
        "is_shallow": not (source.task.background_class or config.source.backbone or is_released_run),
    }
    network = method_config.build_method(classes, derived_values)
    network.intensity_range = splits.intensity_range
    network.set_token_merging(config.merges_tokens and not is_released_run)
    return network


def _describe_model(splits: DataSplits, config: TrainConfig) -> str:
    if config.task_options.preset == "anomaly":
        return (
            f"Localizes what differs from the class {config.background_class!r}, learned from the labels of "
            f"{len(splits.training)} images."
        )
    if splits.classes:
        data = f"{len(splits.slides)} slides" if splits.slides else f"{len(splits.training)} images"
        return f"Localizes {len(splits.classes)} classes, learned from the labels of {data}."
    objects = f"objects in {config.cluster_count} clusters" if config.cluster_count else "objects of any kind"
    return f"Detects {objects}, learned from {len(splits.training)} images without labels."
