"""Loading and checking a dataset that has one label per whole slide."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from statistics import median_low

from wsoldeploy.data.dataset import TRAINING_SPLITS, Dataset
from wsoldeploy.data.samples import Sample, VerifiedSample
from wsoldeploy.data.task_options import MAX_DEFAULT_WINDOW_SIZE, TaskOptions
from wsoldeploy.data.verification import Failures, map_samples
from wsoldeploy.training import data_splits, splitting
from wsoldeploy.training.config import TrainConfig
from wsoldeploy.utils.constants import PARAMETER_RANGES
from wsoldeploy.utils.errors import ImageError
from wsoldeploy.utils.files import compute_sha256
from wsoldeploy.utils.sampling import subsample_evenly
from wsoldeploy.vision.images import count_decoded_pixels
from wsoldeploy.vision.slides import is_slide, open_image_source
from wsoldeploy.vision.tiling import TilingConfig

logger = logging.getLogger(__name__)

MIN_SLIDES_PER_CLASS = 2

_MIN_SLIDE_AREA = 36  # in default windows; the label of a plain image of this size says little about each window
_MIN_MPP = 0.5  # a 40x scan is halved, which quarters its windows
_PROBED_SAMPLE_COUNT = 15


def has_slide_labels(dataset: Dataset, config: TrainConfig) -> bool:
    """Return whether most samples are whole slides, or plain images that are as large as a small one."""
    if config.source.preset != "histology":
        return False
    samples = subsample_evenly(dataset.load_split(TRAINING_SPLITS).samples, _PROBED_SAMPLE_COUNT)
    min_pixel_count = _MIN_SLIDE_AREA * max(config.task_options.window or 0, MAX_DEFAULT_WINDOW_SIZE) ** 2
    # Without a background class, all of a plain image is relevant, however large it is.
    flags = [
        is_slide(sample.path) or (config.background_class and count_decoded_pixels(sample.path) >= min_pixel_count)
        for sample in samples
    ]
    return 2 * sum(map(bool, flags)) > len(samples)


def load_slide_splits(dataset: Dataset, config: TrainConfig) -> tuple[data_splits.DataSplits, TilingConfig]:
    """Return the slides, each with a group, and the windows' geometry. The splits have no folds yet."""
    split = data_splits.load_training_split(dataset, TRAINING_SPLITS, config.background_class)
    classes, validation_samples = data_splits.validate_labels(split), []
    if "val" in dataset.split_loaders:
        validation_samples = data_splits.load_training_split(dataset, ["val"], config.background_class).samples
    data_splits.validate_known_classes(validation_samples, classes)
    training_samples = splitting.limit_samples_per_class(split.samples, config.max_per_class, config.seed)
    training, mpps, failures = _verify_slides(training_samples)
    validation, _, validation_failures = _verify_slides(validation_samples)
    data_splits.validate_class_sizes(training, classes, MIN_SLIDES_PER_CLASS)
    warnings = data_splits.check_duplicates(training, validation)
    splits = data_splits.DataSplits(classes, training, validation, failures | validation_failures, warnings)
    return splits, _select_tiling(config.task_options, mpps)


def _verify_slides(samples: Sequence[Sample]) -> tuple[list[VerifiedSample], list[float], Failures]:
    """Also return the plausible pixel sizes. One slide is open at a time."""
    slides, mpps = list[VerifiedSample](), list[float]()
    min_mpp, max_mpp = PARAMETER_RANGES["mpp"]

    def verify_slide(sample: Sample) -> VerifiedSample:
        image = open_image_source(sample.path)
        if image.mpp and max_mpp and min_mpp <= image.mpp <= max_mpp:
            mpps.append(image.mpp)
        try:
            checksum = compute_sha256(sample.path)
        except OSError as error:
            raise ImageError(error.strerror or "it cannot be read") from error
        slide = VerifiedSample(sample.id, sample.path, sample.labels, sample.group, size=image.size, sha256=checksum)
        return replace(slide, group=splitting.infer_slide_group(slide).group or checksum)

    return slides, mpps, map_samples(samples, verify_slide, slides.append, "Reading slides", map) if samples else {}


def _select_tiling(options: TaskOptions, mpps: Sequence[float]) -> TilingConfig:
    mpp = options.mpp or (median_low(mpps) if mpps else None)
    if mpp is None:
        logger.info("No slide states its pixel size, so the model will not rescale its input. To set it, pass `mpp`.")
    return TilingConfig(options.window or MAX_DEFAULT_WINDOW_SIZE, mpp and round(max(mpp, _MIN_MPP), 4))
