"""The table of the report that has a row per class."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from wsoldeploy.data.samples import VerifiedSample
from wsoldeploy.evaluation.coco_ap import compute_coco_ap, match_detections
from wsoldeploy.evaluation.metrics import compute_corloc, compute_mean_iou
from wsoldeploy.evaluation.multi_label import ClassBoxTarget
from wsoldeploy.evaluation.threshold import Target
from wsoldeploy.inference.manifest import Manifest
from wsoldeploy.inference.predictions import RawPrediction
from wsoldeploy.vision.boxes import Box
from wsoldeploy.vision.types import Xyxy

_TOTAL_ROW = "All"


class Example(NamedTuple):
    """A validation image. A mask target has no boxes, since its polygons are drawn into the thumbnail."""

    sample: VerifiedSample
    target: Target
    prediction: RawPrediction
    pseudo_boxes: list[Xyxy]
    boxes: list[Box]
    iou: float
    predicted_label: str  # for a multi-label model, all that have a box


class ClassRow(NamedTuple):
    name: str
    training_count: int
    validation_count: int
    metrics: Sequence[float | None]


class ClassTable(NamedTuple):
    headings: Sequence[str]  # of the metrics
    rows: list[ClassRow]


def create_class_table(
    manifest: Manifest, training: Sequence[VerifiedSample], examples: Sequence[Example]
) -> ClassTable:
    counts, rows = Counter(name for sample in training for name in sample.labels or ()), []
    for index, name in enumerate(manifest.classes):
        members = [example for example in examples if name in (example.sample.labels or ())]
        if manifest.multi_label:
            threshold = 100 * manifest.multi_label.class_thresholds[index]
            metrics = [threshold, *_measure_multi_label_class(name, examples, manifest.threshold.value)]
        else:
            metrics = _measure_single_label_class(members)
        rows.append(ClassRow(name, counts[name], len(members), metrics))
    if not manifest.multi_label:
        total_row = ClassRow(_TOTAL_ROW, len(training), len(examples), _measure_single_label_class(examples))
        return ClassTable(["Accuracy, %", "Agreement", "Agreement of 50 or more, %"], [*rows, total_row])
    columns = (
        [value for value in column if value is not None] for column in zip(*(row.metrics for row in rows), strict=True)
    )
    means = [float(np.mean(values)) if values else None for values in columns]
    headings = ["Score threshold, %", "Label precision, %", "Label recall, %", "Agreement", "AP50 on the pseudo boxes"]
    return ClassTable(headings, [*rows, ClassRow("Mean", len(training), len(examples), means)])


def _measure_single_label_class(examples: Sequence[Example]) -> list[float | None]:
    if not examples:
        return [None] * 3
    ious = [example.iou for example in examples]
    accuracy = 100 * sum(example.predicted_label == example.sample.label for example in examples) / len(examples)
    return [accuracy, compute_mean_iou(ious), compute_corloc(ious)]


def _measure_multi_label_class(name: str, examples: Sequence[Example], threshold: float) -> list[float | None]:
    matches, ious, target_count, outcomes = [], [], 0, Counter[tuple[bool, bool]]()
    for example in examples:
        target = cast(ClassBoxTarget, example.target)
        detections = [(box.xyxy, box.score) for box in example.boxes if box.label == name]
        pseudo_boxes = target.boxes_by_class.get(name, ())
        matches += match_detections(detections, pseudo_boxes, ())
        target_count += len(pseudo_boxes)
        outcomes[name in (example.sample.labels or ()), bool(detections)] += 1
        if pseudo_boxes:
            ious.append(target.compute_class_iou(example.prediction, name, threshold))
    hit_count = outcomes[True, True]
    totals = hit_count + outcomes[False, True], hit_count + outcomes[True, False]
    return [
        *(100 * hit_count / total if total else None for total in totals),
        compute_mean_iou(ious) if ious else None,
        compute_coco_ap(np.reshape(np.array(matches, float), (-1, 2)), target_count) if target_count else None,
    ]
