"""The steps of training that precede the pseudo labels: loading the splits, and adapting the anomaly preset to them."""

import logging
from dataclasses import replace

import cv2
import numpy as np

from wsoldeploy.data.dataset import Dataset
from wsoldeploy.data.samples import VerifiedSample
from wsoldeploy.evaluation.threshold import MaskTarget
from wsoldeploy.inference.spec import TaskConfig
from wsoldeploy.outputs.directory import OutputDirectory
from wsoldeploy.outputs.images import encode_png
from wsoldeploy.outputs.ownership import OutputFile
from wsoldeploy.pseudo_labels.anomaly.features import dilate_defect_mask
from wsoldeploy.pseudo_labels.anomaly.salience import measure_salience
from wsoldeploy.pseudo_labels.anomaly.views import ViewRenderer, limit_samples, plan_synthetic_views
from wsoldeploy.pseudo_labels.config import SourceConfig
from wsoldeploy.training.config import TrainConfig
from wsoldeploy.training.data_splits import DataSplits, load_labeled_splits, load_unlabeled_splits
from wsoldeploy.training.slides.splits import has_slide_labels, load_slide_splits
from wsoldeploy.training.validation import ValidationSample
from wsoldeploy.utils.class_names import sort_class_names
from wsoldeploy.utils.errors import InputError
from wsoldeploy.utils.files import compute_sha256

logger = logging.getLogger(__name__)

SYNTHETIC_CLASS = "anomaly"  # the foreground class of a model that has seen only negatives

_SYNTHETIC_POSITIVE_COUNT = 40


def prepare_training(dataset: Dataset, config: TrainConfig) -> tuple[TrainConfig, DataSplits]:
    """Return the final configuration, and the verified splits."""
    if has_slide_labels(dataset, config):
        if config.corrections:
            raise InputError("`corrections` applies to images and tiles, but `data` has whole slides.")
        splits, tiling = load_slide_splits(dataset, config)
        task_options = replace(config.task_options, window=tiling.window_size, mpp=tiling.mpp)
        return replace(config, task_options=task_options, has_slides=True, slide_mpp=config.task_options.mpp), splits
    splits = load_splits(dataset, config)
    if config.source.preset != "anomaly":
        return config, splits
    positives, negatives = limit_samples(splits.training, config.task_options.resolve_task(splits.all_samples))
    if config.salient_method and positives and _is_salient(positives, negatives, config.device):
        config = replace(config, methods=[config.salient_method], source=SourceConfig())
        return config, load_splits(dataset, config)
    return config, _limit_splits(splits, {*positives, *negatives}, has_positives=bool(positives))


def load_splits(dataset: Dataset, config: TrainConfig) -> DataSplits:
    if config.requires_labels:
        return load_labeled_splits(
            dataset,
            config.validation_fraction,
            config.max_per_class,
            config.seed,
            use_folds=config.source.target_type == "mask",
            background_class=config.background_class,
            is_anomaly=config.task_options.preset == "anomaly",
            is_multi_label=config.task_options.is_multi_label,
            min_class_count=1 if config.source.preset == "anomaly" or config.task_options.is_multi_label else 2,
        )
    splits = load_unlabeled_splits(dataset, config.validation_fraction, config.seed)
    if (config.cluster_count or 0) > len(splits.training) // 2:
        raise InputError(
            f"`clusters` {config.cluster_count} is over half of the {len(splits.training)} training images."
        )
    return splits


def write_synthetic_positives(
    directory: OutputDirectory, prefix: str, splits: DataSplits, task: TaskConfig
) -> list[ValidationSample]:
    """Draw new defects on validation negatives. They are files, since the checkpoint refers to them."""
    views, samples = plan_synthetic_views(splits.validation, task, _SYNTHETIC_POSITIVE_COUNT, seed=1), []
    renderer, label = ViewRenderer(views), next(name for name in splits.classes if name != task.background_class)
    for index, view in enumerate(views):
        (pixels, mask), name = renderer.render_view(view), f"{prefix}synthetic/{index}.png"
        directory.write_file(
            OutputFile(name, encode_png(np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), np.uint8)))
        )
        path, size = directory.path / name, (len(pixels), len(pixels))
        sample = VerifiedSample(name, path, (label,), size=size, sha256=compute_sha256(path), fold=view.sample.fold)
        samples.append(ValidationSample(sample, MaskTarget(dilate_defect_mask(mask, len(mask) // 2))))
    return samples


def _is_salient(positives: list[VerifiedSample], negatives: list[VerifiedSample], device: str) -> bool:
    salience = measure_salience(positives, negatives, device)
    logger.info(
        "Localizing %s: %.2f of the salient patches of held-out positives reveal their label, at salience %.2f",
        "whole objects (`pseudo` auto)" if salience.indicates_objects else "local defects (`pseudo` anomaly)",
        *salience,
    )
    return salience.indicates_objects


def _limit_splits(splits: DataSplits, used_samples: set[VerifiedSample], *, has_positives: bool) -> DataSplits:
    """Omit the training images beyond the limit on the number of windows."""
    if unused_samples := set(splits.training) - used_samples:
        logger.info("Using %d of the %d training images, to bound the time", len(used_samples), len(splits.training))
    return replace(
        splits,
        classes=splits.classes if has_positives else sort_class_names([*splits.classes, SYNTHETIC_CLASS]),
        training=[sample for sample in splits.training if sample not in unused_samples],
        validation=[sample for sample in splits.validation if sample not in unused_samples],
        unused_samples=list(unused_samples),
    )
