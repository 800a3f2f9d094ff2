"""`train`: from images, with class labels or without, to a model file."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from wsoldeploy.data.dataset import Dataset, load_training_dataset
from wsoldeploy.pseudo_labels.corrections import Corrections
from wsoldeploy.training.presets import resolve_preset
from wsoldeploy.training.results import EpochResult, TrainResult
from wsoldeploy.utils.arguments import parse_names, validate_ranges
from wsoldeploy.utils.constants import DEFAULT_VALIDATION_FRACTION, Device, PresetName, StrPath
from wsoldeploy.utils.extras import require_extra
from wsoldeploy.utils.progress import ProgressCallback, report_progress_to
from wsoldeploy.workflows.data_summary import summarize_dataset

logger = logging.getLogger(__name__)


def train(
    data: StrPath,
    output_directory: StrPath,
    *,
    preset: PresetName | None = None,
    method: StrPath | Iterable[StrPath] | None = None,
    pseudo: str | None = None,
    epochs: int | None = None,
    trials: int = 1,
    clusters: int | None = None,
    val_share: float = DEFAULT_VALIDATION_FRACTION,
    group: str | None = None,
    per_class: int | None = None,
    seed: int = 0,
    images: StrPath | None = None,
    corrections: StrPath | None = None,
    prompts: StrPath | None = None,
    rpn_weights: StrPath | None = None,
    mpp: float | None = None,
    backbone: str | None = None,
    background: str | None = None,
    window: int | None = None,
    device: Device = "auto",
    on_progress: ProgressCallback | None = None,
    on_epoch_end: Callable[[EpochResult], None] | None = None,
) -> TrainResult:
    """Train a localizer from class labels, or a detector from unlabeled images. Requires the train extra.

    Pseudo labels select the epoch and the threshold. After an interruption, the same call resumes.
    `manifest.evidence` of the result says whether the model has learned to localize.

    Args:
        data: The dataset.
        output_directory: Receives `model.onnx`, `report.html` and the checkpoint.
        preset: None selects "histology" for slides, GlaS, fold files and tables with a slide column, "anomaly" if a
            class has a name such as ok, good or normal, and otherwise "photos". `method` or `pseudo` may imply one.
        method: One or more methods or recipe paths, of which the best is exported. None selects one for `data`.
        pseudo: The source of the validation pseudo labels. None uses the default of the preset and the method.
        epochs: None uses each method's default.
        trials: The number of settings to try per method. The first trial uses the method's defaults.
        clusters: For unlabeled images, the number of classes into which the objects are clustered.
        val_share: The fraction of the images for validation, if `data` has no validation split.
        group: The header of a table's column whose groups are not divided between splits.
        per_class: The maximum number of training images per class.
        seed: The same seed gives the same model on the same CPU.
        images: The directory to which the paths in a table or in metadata are relative.
        corrections: A file or a directory with the boxes or masks of some training images, such as an export of Label
            Studio, COCO, YOLO or VOC. They replace those images' pseudo labels. Test images are refused.
        prompts: For the sources `clip` and `multi-label`, a table with the columns `label` and `prompt`.
        rpn_weights: For the source `rpn`, a file of Faster R-CNN weights.
        mpp: For tiles, their microns per pixel, which a model needs to rescale slides. For slides, it overrides theirs.
        backbone: A timm name. For tiles, it may also be `hf:owner/repo` or a directory.
        background: The class whose images have no foreground, or "none". None infers it from the class names.
        window: For tiles and defects, the side of a window in pixels. None selects it from the image sizes.
        device: "auto" uses CUDA if torch finds a GPU.
        on_progress: Called with each `Progress` event.
        on_epoch_end: Called with an `EpochResult` after each epoch has been validated and saved.
    """
    dataset = load_training_dataset(data, images, group)
    method = parse_names(method)  # an iterator could be read only once
    validate_ranges(val_share=val_share, per_class=per_class)
    selection = resolve_preset(dataset, preset=preset, method=method, pseudo=pseudo, background=background)
    logger.info("%s", summarize_dataset(dataset, selection, val_share, per_class).format_text())
    dataset, loaded_corrections = load_optional_corrections(corrections, dataset, selection.background_class)
    require_extra("train")
    from wsoldeploy.training.config import TrainConfig
    from wsoldeploy.training.pipeline import find_resumed_methods, run_training
    from wsoldeploy.training.preparation import prepare_training

    config = TrainConfig.resolve(
        dataset,
        preset=preset,
        method=method or find_resumed_methods(Path(output_directory), selection.preset, pseudo),
        pseudo=pseudo,
        epochs=epochs,
        trials=trials,
        clusters=clusters,
        val_share=val_share,
        per_class=per_class,
        seed=seed,
        prompts=prompts,
        rpn_weights=rpn_weights,
        mpp=mpp,
        backbone=backbone,
        background=background,
        window=window,
        device=device,
    )
    with report_progress_to(on_progress):
        config, splits = prepare_training(dataset, replace(config, corrections=loaded_corrections))
        return run_training(dataset.name, splits, config, Path(output_directory), on_epoch_end)


def load_optional_corrections(
    path: StrPath | None, dataset: Dataset, background_class: str | None
) -> tuple[Dataset, Corrections]:
    """Without `path`, no reader of annotations is imported."""
    if path is None:
        return dataset, {}
    from wsoldeploy.workflows.corrections import load_corrections

    dataset, corrections = load_corrections(Path(path), dataset, background_class)
    object_count = sum(len(correction.objects) for correction in corrections.values())
    logger.info("Corrected  %d images, with %d objects", len(corrections), object_count)
    return dataset, corrections
