"""`report.html`: how the epoch and the threshold were selected, and the predictions on the validation images."""

from collections.abc import Sequence

from PIL import Image

from wsoldeploy.evaluation.multi_label import ClassBoxTarget
from wsoldeploy.evaluation.threshold import PSEUDO_MASK_THRESHOLD, BoxTarget, MaskTarget
from wsoldeploy.inference.manifest import Manifest
from wsoldeploy.inference.predictions import MapPrediction, RawPrediction
from wsoldeploy.outputs.charts import plot_epoch_selection, plot_threshold_selection
from wsoldeploy.outputs.html import encode_thumbnail, render_page
from wsoldeploy.training.checkpoint import Checkpoint
from wsoldeploy.training.data_splits import DataSplits
from wsoldeploy.training.reporting.class_table import Example, create_class_table
from wsoldeploy.training.search import Trial, select_best_trial
from wsoldeploy.training.validation import ValidationResult, ValidationSample
from wsoldeploy.utils.class_names import sort_class_names
from wsoldeploy.vision.boxes import Box
from wsoldeploy.vision.drawing import PRIMARY_COLOR, SECONDARY_COLOR, draw_polygons, overlay_heatmap
from wsoldeploy.vision.images import load_model_input
from wsoldeploy.vision.polygons import extract_polygon
from wsoldeploy.vision.regions import find_regions_with_min_size

REPORT_FILE = "report.html"

_BEST_EXAMPLE_COUNT, _WORST_EXAMPLE_COUNT = 6, 12
_THUMBNAIL_SIZE = 256


def render_report(
    manifest: Manifest,
    checkpoint: Checkpoint,
    validation_samples: Sequence[ValidationSample],
    validation: ValidationResult,
    splits: DataSplits,
    warnings: Sequence[str],
    trials: Sequence[Trial],
) -> bytes:
    threshold = manifest.threshold.value
    examples = [
        _create_example(sample, prediction, class_index, threshold)
        for sample, prediction, class_index in zip(
            validation_samples, validation.predictions, validation.predicted_indices, strict=True
        )
    ]
    # A negative without a region agrees perfectly, and shows nothing.
    negative_labels = [(), (manifest.task.background_class,)]
    ranked = [example for example in examples if example.iou < 1 or example.sample.labels not in negative_labels]
    ranked.sort(key=lambda example: example.iou)
    best_count = min(_BEST_EXAMPLE_COUNT, len(ranked) // 2)
    worst_count = min(_WORST_EXAMPLE_COUNT, len(ranked) - best_count)
    accuracies = [metrics.accuracy for metrics in checkpoint.metadata.history if metrics.accuracy is not None]
    return render_page(
        REPORT_FILE,
        title=manifest.name,
        manifest=manifest,
        warnings=warnings,
        epoch_chart=plot_epoch_selection(manifest, accuracies),
        threshold_chart=plot_threshold_selection(manifest),
        trials=trials,
        selected_trial=select_best_trial(trials),
        class_table=create_class_table(manifest, splits.training, examples) if splits.classes else None,
        best_examples=[(example, _render_thumbnail(example, threshold)) for example in ranked[::-1][:best_count]],
        worst_examples=[(example, _render_thumbnail(example, threshold)) for example in ranked[:worst_count]],
        failures={str(sample.path): message for sample, message in splits.failures.items()},
    )


def _create_example(
    validation_sample: ValidationSample, prediction: RawPrediction, class_index: int, threshold: float
) -> Example:
    sample, target = validation_sample
    if isinstance(target, ClassBoxTarget):
        boxes = prediction.apply_threshold(threshold).boxes
        pseudo_boxes = [box for class_boxes in target.boxes_by_class.values() for box in class_boxes]
        iou = target.compute_ious(prediction, [threshold])[0] if pseudo_boxes else float(not boxes)
        predicted_label = "; ".join(sort_class_names(box.label for box in boxes)) or "no label"
        return Example(sample, target, prediction, pseudo_boxes, boxes, iou, predicted_label)
    pseudo_boxes, label = [target.box] if isinstance(target, BoxTarget) else [], prediction.spec.labels[class_index]
    boxes = [
        Box(region.xyxy, label, region.score) for region in prediction.find_regions(threshold)[: len(pseudo_boxes)]
    ]
    return Example(
        sample, target, prediction, pseudo_boxes, boxes, target.compute_ious(prediction, [threshold])[0], label
    )


def _render_thumbnail(example: Example, threshold: float) -> str:
    image, prediction = (
        Image.fromarray(load_model_input(example.sample.image_source, _THUMBNAIL_SIZE)),
        example.prediction,
    )
    if not isinstance(example.target, MaskTarget):
        return encode_thumbnail(
            overlay_heatmap(image, prediction.score_map) if isinstance(prediction, MapPrediction) else image
        )
    pseudo_mask = example.target.resize_like(prediction)
    pseudo_regions = find_regions_with_min_size(pseudo_mask, PSEUDO_MASK_THRESHOLD, 2, example.sample.size)
    for regions, color in ((pseudo_regions, SECONDARY_COLOR), (prediction.find_regions(threshold), PRIMARY_COLOR)):
        polygons = [extract_polygon(region, prediction.score_map.shape, example.sample.size) for region in regions]
        draw_polygons(image, polygons, [color] * len(polygons), example.sample.size)
    return encode_thumbnail(image)
