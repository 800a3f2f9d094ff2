"""`evaluate`: scoring predictions against ground-truth boxes or masks."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NotRequired, TypedDict, cast

from wsoldeploy.data.dataset import EVALUATION_SPLITS, load_dataset
from wsoldeploy.data.samples import Sample
from wsoldeploy.data.verification import map_samples
from wsoldeploy.evaluation.accumulator import MetricAccumulator, round_metric
from wsoldeploy.evaluation.ground_truth.discovery import add_dataset_masks, find_ground_truth
from wsoldeploy.evaluation.ground_truth.loader import load_ground_truth
from wsoldeploy.evaluation.ground_truth.types import GroundTruth
from wsoldeploy.evaluation.metrics import ImageDetections, match_clusters_to_classes
from wsoldeploy.evaluation.scoring import ImageMeasurements, ImageScorer, get_image_labels
from wsoldeploy.evaluation.slides import metrics as slide_metrics
from wsoldeploy.evaluation.slides.metrics import SlideMeasurements
from wsoldeploy.evaluation.truth_selection import TruthSelection, select_ground_truth
from wsoldeploy.inference.localizer import Localizer
from wsoldeploy.inference.model_file import load_model_file
from wsoldeploy.utils.arguments import reject_arguments, to_optional_path, validate_ranges
from wsoldeploy.utils.constants import Device, Precision, StrPath
from wsoldeploy.utils.errors import InputError, format_truncated_list
from wsoldeploy.utils.progress import ProgressCallback, report_progress_to
from wsoldeploy.workflows.prediction_sources import ModelSource, PredictionSource, StoredBoxSource, StoredMapSource

logger = logging.getLogger(__name__)


class OracleMetrics(TypedDict, total=False):
    """Metrics for which the ground truth also selects the threshold or the cluster names."""

    max_box_acc: float
    max_box_acc_v2: float
    max_mean_iou: float
    largest_contour: dict[str, float]
    all_contours: dict[str, float]
    mean_ap50: float
    cluster_names: dict[str, str]


class ClassMetrics(TypedDict):
    """The metrics of the images of one class."""

    image_count: int
    gt_known: NotRequired[float]
    mean_iou: NotRequired[float]
    top1_cls: NotRequired[float]
    corloc: NotRequired[float]
    class_corloc: NotRequired[float]
    false_positive_rate: NotRequired[float]
    pixel_ap: NotRequired[float]
    pixel_dice: NotRequired[float]
    ap50: NotRequired[float]


class Metrics(TypedDict):
    """The dictionary that `wsoldeploy evaluate --json` prints: counts, and the percentages that apply."""

    images: int
    failed: int
    without_truth: int
    negative_count: int
    gt_known: NotRequired[float]
    mean_iou: NotRequired[float]
    top1_loc: NotRequired[float]
    top5_loc: NotRequired[float]
    top1_cls: NotRequired[float]
    corloc: NotRequired[float]
    corloc_30: NotRequired[float]
    class_corloc: NotRequired[float]
    corloc_mean_iou: NotRequired[float]
    pointing_game: NotRequired[float]
    background_clear: NotRequired[float]
    pxap: NotRequired[float]
    dice: NotRequired[float]
    auc: NotRequired[float]
    false_positive_rate: NotRequired[float]
    image_auroc: NotRequired[float]
    pixel_ap: NotRequired[float]
    pixel_dice: NotRequired[float]
    ap50: NotRequired[float]
    map50: NotRequired[float]
    slide_count: NotRequired[int]
    lesion_count: NotRequired[int]
    slide_auroc: NotRequired[float]
    froc: NotRequired[float]
    froc_sensitivities: NotRequired[dict[str, float]]
    per_class: NotRequired[dict[str, ClassMetrics]]
    oracle: NotRequired[OracleMetrics]


def evaluate(
    data: StrPath,
    *,
    model: StrPath | None = None,
    maps: StrPath | None = None,
    boxes: StrPath | None = None,
    truth: StrPath | None = None,
    split: str | None = None,
    images: StrPath | None = None,
    threshold: float | None = None,
    device: Device = "auto",
    precision: Precision = "auto",
    mpp: float | None = None,
    on_progress: ProgressCallback | None = None,
) -> Metrics:
    """Score exactly one of `model`, `maps` and `boxes` against the ground truth.

    Images that fail or have no ground truth are counted, and excluded from the metrics. Negatives are scored.
    Whole slides also get the slide AUROC, which needs only their labels, and the FROC of Camelyon16.

    Args:
        data: The dataset.
        model: A built-in name, the path of an `.onnx` file, or `hf:owner/repo[@revision]`.
        maps: A directory with a score map `<image id>.npy` or `<image id>.png` for each image.
        boxes: An output directory of `annotate` or `localize`, or predictions in any format that `truth` accepts.
        truth: An annotation file, or a directory of annotations or masks. None uses the dataset's own annotations.
        split: The split to score. None uses the test split, or else the validation split.
        images: The directory to which the paths in a table or in metadata are relative.
        threshold: As for `Localizer`.
        device: As for `Localizer`.
        precision: As for `Localizer`.
        mpp: As for `Localizer`. For whole slides, also the pixel size with which FROC measures lesions.
        on_progress: Called with each `Progress` event.
    """
    if sum(argument is not None for argument in (model, maps, boxes)) != 1:
        raise InputError("Pass exactly one of `model`, `maps` and `boxes`.")
    if model is None:
        reject_arguments("requires `model`", threshold=threshold)
    validate_ranges(mpp=mpp)
    data_path, image_directory = Path(data), to_optional_path(images)
    data_split = load_dataset(data, images, include_slides=True).load_split(EVALUATION_SPLITS, split)
    samples = data_split.samples
    has_slides = slide_metrics.contains_slides(samples)
    if model is None and not has_slides:
        reject_arguments("requires `model`, or a dataset of whole slides", mpp=mpp)
    if truth is None:
        ground_truth = find_ground_truth(data_path, data_split, image_directory, has_slides=has_slides)
    else:
        ground_truth = load_ground_truth(Path(truth), samples, image_directory)
    has_masks = any(entry.has_mask for entry in ground_truth.values())
    source: PredictionSource
    if maps is not None:
        source = StoredMapSource(Path(maps), samples, has_slides=has_slides)
    elif boxes is not None:
        source = StoredBoxSource(Path(boxes), samples, needs_pixels=has_masks, has_slides=has_slides)
    else:
        model_file = load_model_file(model or "")
        tiling = model_file.manifest.task.tiling
        model_mpp = None if has_slides and not (tiling and tiling.mpp) else mpp  # FROC needs it even without rescaling
        localizer = Localizer(model_file, threshold=threshold, device=device, precision=precision, mpp=model_mpp)
        source = ModelSource(localizer, has_slides=has_slides)
    if source.task.target_type == "mask" and not has_masks:
        add_dataset_masks(ground_truth, data_path, samples)
    with report_progress_to(on_progress):
        return evaluate_samples(samples, ground_truth, source, mpp or source.mpp)


def evaluate_samples(
    samples: Sequence[Sample],
    ground_truth: Mapping[str, GroundTruth],
    source: PredictionSource,
    mpp: float | None = None,
) -> Metrics:
    """`mpp` overrides the pixel size of whole slides in FROC."""
    classes = source.classes or (source.box_labels if source.has_slides else ())
    selection = select_ground_truth(samples, ground_truth, classes, source.task)
    entries = selection.entries
    # The label of a slide suffices for the slide AUROC.
    scored_samples = [sample for sample in samples if sample.id in entries or (source.has_slides and sample.labels)]
    scorer = _create_scorer(scored_samples, selection, source)
    accumulator, detections = MetricAccumulator(), list[ImageDetections]()
    slides = list[SlideMeasurements]()

    def measure_sample(sample: Sample) -> tuple[ImageMeasurements, SlideMeasurements | None]:
        prediction, truth = source.predict(sample, None), entries.get(sample.id)
        output = scorer.measure_image(sample, truth, prediction) if truth else scorer.measure_labels(sample, prediction)
        if not source.has_slides:
            return output, None
        is_negative = output.is_negative if sample.labels is None else selection.background_labels >= set(sample.labels)
        return output, slide_metrics.measure_slide(sample.id, prediction, truth, mpp, is_positive=not is_negative)

    def accumulate_sample(outputs: tuple[ImageMeasurements, SlideMeasurements | None]) -> None:
        output, slide = outputs
        if slide:
            slides.append(slide)
        accumulator.add_measurements(output.overall)
        for class_name, measurements in output.by_class.items():
            accumulator.add_class_measurements(class_name, measurements)
        if source.clusters:
            detections.append(output.detections)

    failures = map_samples(scored_samples, measure_sample, accumulate_sample, "Scoring", source.map_in_order)
    if accumulator.is_all_foreground:
        logger.warning("Every pixel of the ground-truth masks is foreground. Their background must have the value 0.")
    image_count = len(entries.keys() - {sample.id for sample in failures})
    metrics = {
        "images": image_count,
        "failed": len(failures),
        "without_truth": len(samples) - image_count - len(failures),
        "negative_count": accumulator.count_negatives(),
        **accumulator.compute_metrics(),
    }
    if slides:
        metrics = {key: value for key, value in metrics.items() if key not in slide_metrics.NON_SLIDE_METRICS}
        metrics |= slide_metrics.compute_slide_metrics(slides)
    if any(image.ground_truth for image in detections):
        mean_ap, cluster_names = match_clusters_to_classes(detections, source.clusters)
        metrics["oracle"] = {"mean_ap50": round_metric(mean_ap), "cluster_names": cluster_names}
    return cast(Metrics, metrics)


def _create_scorer(samples: Sequence[Sample], selection: TruthSelection, source: PredictionSource) -> ImageScorer:
    entries = selection.entries
    image_labels = {
        label for sample in samples for label in get_image_labels(sample, entries.get(sample.id, GroundTruth()))
    }
    box_labels = {box.label for entry in entries.values() for box in entry.boxes if box.label}
    class_names = source.match_labels(image_labels, box_labels)
    if background_class := source.task.background_class:
        class_names |= dict.fromkeys(selection.background_labels, background_class)
    if source.classes and (unknown_labels := sorted(image_labels - set(class_names) - selection.background_labels)):
        names = format_truncated_list(unknown_labels)
        logger.warning("The model has no class for %s, so these count only in class-agnostic metrics.", names)
    has_box_classes = bool(source.classes) and source.task.target_type == "box"
    return ImageScorer(
        source.predict,
        source.task,
        class_names,
        is_conditional=has_box_classes and not image_labels.isdisjoint(class_names),
        has_masks=any(entry.has_mask for entry in entries.values()),
    )
