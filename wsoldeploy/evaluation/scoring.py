"""The comparison of one image's prediction with its ground truth."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from wsoldeploy.data.samples import Sample
from wsoldeploy.evaluation import measurements
from wsoldeploy.evaluation.ground_truth.masks import RasterizedTruth, derive_boxes, rasterize_ground_truth
from wsoldeploy.evaluation.ground_truth.types import GroundTruth, GroundTruthBox, select_class_boxes
from wsoldeploy.evaluation.measurements import EvaluationInput, Measurement
from wsoldeploy.evaluation.metrics import MATCH_IOU, ImageDetections, compute_top_box_iou
from wsoldeploy.inference.spec import TaskConfig
from wsoldeploy.utils.class_names import find_class_index
from wsoldeploy.utils.errors import ImageError


@dataclass
class ImageMeasurements:
    detections: ImageDetections
    is_negative: bool = False
    overall: list[Measurement] = field(default_factory=list)
    by_class: dict[str, list[Measurement]] = field(default_factory=lambda: defaultdict(list))

    def add_measurements(self, new_items: Iterable[Measurement], class_names: Iterable[str]) -> None:
        """Count `new_items` once overall, and once in the row of each class."""
        items = list(new_items)
        self.overall += items
        for class_name in class_names:
            self.by_class[class_name] += items


@dataclass(frozen=True)
class ImageScorer:
    """Measures the images of one dataset.

    Attributes:
        predict: Returns the prediction for a sample, optionally conditioned on a class.
        class_names: The source's class for each of the dataset's labels that it has.
        is_conditional: Whether the source is given each of an image's classes in turn.
        has_masks: Whether any image of the dataset has a mask, so that the negatives count in the pixel metrics.
    """

    predict: Callable[[Sample, str | None], EvaluationInput]
    task: TaskConfig
    class_names: Mapping[str, str]
    is_conditional: bool
    has_masks: bool

    def measure_image(self, sample: Sample, truth: GroundTruth, prediction: EvaluationInput) -> ImageMeasurements:
        """`prediction` is the one that is not conditioned on a class."""
        labels = get_image_labels(sample, truth)
        needs_pixels = self.task.target_type == "mask" or truth.has_mask or (self.has_masks and not truth.boxes)
        geometry = prediction.image_size, prediction.scan_origin
        pixels = rasterize_ground_truth(truth, *geometry) if needs_pixels else None
        boxes = self._get_target_boxes(truth, labels, prediction, pixels)
        crowds = truth.scale_boxes(*geometry, is_crowd=True)
        named_boxes = [(box.xyxy, box.label) for box in boxes if box.label]
        is_negative, background_class = not boxes and not crowds, self.task.background_class
        output = ImageMeasurements(ImageDetections(prediction.cluster_boxes, named_boxes), is_negative)
        row_names = list(dict.fromkeys(self.class_names.get(label, label) for label in labels))
        if is_negative and not labels and background_class:
            row_names = [background_class]
        output.add_measurements(measurements.compute_presence_metrics(prediction, is_negative), row_names)
        if self.task.target_type == "mask" and prediction.ranked_labels:
            classes = [name for name in row_names if name == background_class or name in self.class_names.values()]
            if truth.mask_paths == [] and set(classes) - {background_class}:
                raise ImageError(f"it is labeled '{labels[0]}', but has no mask")
            if classes:
                items = measurements.compute_classification_metrics(prediction, classes, background_class)
                output.add_measurements(items, classes)
        self._measure_top1_boxes(output, prediction, labels, boxes, crowds)
        for label, conditioned in self._iterate_conditions(sample, prediction, labels, is_negative):
            class_name = None if label is None else self.class_names[label]
            names = row_names if class_name is None else [class_name]
            if boxes:
                targets = select_class_boxes(boxes, label)
                output.add_measurements(measurements.compute_gt_known_metrics(conditioned, targets, class_name), names)
            if pixels:
                class_truth = _select_class_masks(truth, label)
                grid, benchmark = pixels if class_truth is truth else rasterize_ground_truth(class_truth, *geometry)
                output.add_measurements(measurements.compute_pixel_metrics(conditioned, *benchmark), names)
                output.add_measurements(measurements.compute_grid_metrics(conditioned, *grid), names)
        return output

    def measure_labels(self, sample: Sample, prediction: EvaluationInput) -> ImageMeasurements:
        """Score the classification of a positive image without an annotation."""
        output = ImageMeasurements(ImageDetections((), ()))
        classes = [self.class_names[label] for label in sample.labels or () if label in self.class_names]
        if classes and prediction.ranked_labels:
            output.overall += measurements.compute_classification_metrics(
                prediction, classes, self.task.background_class
            )
        return output

    def _iterate_conditions(
        self, sample: Sample, prediction: EvaluationInput, labels: Sequence[str], is_negative: bool
    ) -> Iterator[tuple[str | None, EvaluationInput]]:
        """Yield the prediction for each known label, or with None the one prediction that stands for all classes."""
        known_labels = [label for label in labels if label in self.class_names]
        if not self.is_conditional or (is_negative and not known_labels):
            yield None, prediction
            return
        for label in known_labels:
            is_top1 = self.class_names[label] == prediction.ranked_labels[0]
            yield label, prediction if is_top1 else self.predict(sample, self.class_names[label])

    def _get_target_boxes(
        self, truth: GroundTruth, labels: Sequence[str], prediction: EvaluationInput, pixels: RasterizedTruth | None
    ) -> list[GroundTruthBox]:
        """Return the annotated boxes, or else those of the masks. A box without a class takes the image's."""
        size, only_label = prediction.image_size, labels[0] if len(labels) == 1 else None
        boxes = truth.scale_boxes(size, prediction.scan_origin)
        if boxes and all(box.xyxy[0] >= size[0] or box.xyxy[1] >= size[1] for box in boxes):
            raise ImageError(f"all its ground-truth boxes are outside its {size[0]} x {size[1]} pixels")
        if not truth.boxes and pixels:
            mask_labels = set(truth.mask_labels.values())
            if len(mask_labels) > 1 and mask_labels <= set(labels):
                for label in sorted(mask_labels):
                    foreground = rasterize_ground_truth(_select_class_masks(truth, label), size).grid.foreground
                    boxes += derive_boxes(foreground, size, label)
            else:
                boxes = derive_boxes(pixels.grid.foreground, size, None)
        return [box._replace(label=box.label or only_label) for box in boxes]

    def _measure_top1_boxes(
        self,
        output: ImageMeasurements,
        prediction: EvaluationInput,
        labels: Sequence[str],
        boxes: Sequence[GroundTruthBox],
        crowds: Sequence[GroundTruthBox],
    ) -> None:
        """Score the prediction that is not given a class: first against all boxes, and then class by class."""
        if prediction.boxes is None:
            return
        targets, crowd_targets = ([box.xyxy for box in group] for group in (boxes, crowds))
        output.overall += measurements.compute_detection_metrics(prediction, targets, crowd_targets)
        if boxes:
            output.overall += measurements.compute_corloc_metrics(prediction, targets)
            for label in labels:
                items = measurements.compute_corloc_metrics(prediction, select_class_boxes(boxes, label))
                output.by_class[self.class_names.get(label, label)] += items
        box_classes = [self._get_box_class(box, labels, boxes) for box in (*boxes, *crowds)]
        if not self.class_names or not all(box.label for box in boxes):
            return
        for class_name in dict.fromkeys([*filter(None, box_classes), *prediction.box_labels]):
            class_boxes = [box for box, name in zip((*boxes, *crowds), box_classes, strict=True) if name == class_name]
            targets, crowd_targets = ([b.xyxy for b in class_boxes if b.is_crowd == flag] for flag in (False, True))
            selected = prediction.select_boxes(class_name)
            output.by_class[class_name] += measurements.compute_detection_metrics(selected, targets, crowd_targets)
            if targets:
                is_match = compute_top_box_iou(selected.boxes or [], targets) >= MATCH_IOU
                output.add_measurements([("class_corloc", is_match)], [class_name])

    def _get_box_class(self, box: GroundTruthBox, labels: Sequence[str], boxes: Sequence[GroundTruthBox]) -> str | None:
        """A box named "bird" in the photo of a species has that species' class."""
        if box.label and box.label in self.class_names:
            return self.class_names[box.label]
        box_labels = list({other.label for other in boxes if other.label}) if len(labels) == 1 else []
        is_generic = len(box_labels) == 1 and find_class_index(labels[0], box_labels) is None
        return self.class_names.get(labels[0]) if is_generic else None


def get_image_labels(sample: Sample, truth: GroundTruth) -> Sequence[str]:
    """Return the image-level labels, or else the classes of the image's boxes."""
    box_labels = {box.label for box in truth.boxes if box.label and not box.is_crowd}
    return sample.labels or ([truth.label] if truth.label else sorted(box_labels))


def _select_class_masks(truth: GroundTruth, label: str | None) -> GroundTruth:
    """Return `truth` itself unless it has masks of `label` and of another class."""
    mask_paths = [path for path, mask_label in truth.mask_labels.items() if mask_label == label]
    return replace(truth, mask_paths=mask_paths) if 0 < len(mask_paths) < len(truth.mask_labels) else truth
