"""The results of a study, as CSV tables and an HTML page."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from wsoldeploy.evaluation.metrics import compute_mean_iou, compute_top_box_iou
from wsoldeploy.outputs.charts import BLUE, GREEN, ORANGE, Chart, Line, create_epoch_chart
from wsoldeploy.outputs.html import render_page
from wsoldeploy.outputs.ownership import OutputFile
from wsoldeploy.outputs.tables import render_table
from wsoldeploy.workflows.study.box_table import BoxesPerImage
from wsoldeploy.workflows.study.selection import NOISE_LEVELS, NOISE_REPETITION_COUNT, EpochRow, NoiseRow, SelectionRow

REPORT_FILES = REPORT_FILE, _RULES_FILE, _EPOCHS_FILE, _NOISE_FILE = (
    "report.html",
    "rules.csv",
    "epochs.csv",
    "noise.csv",
)


class MethodResults(NamedTuple):
    settings: Mapping[str, Any]
    metrics_by_rule: Mapping[str, SelectionRow]
    epoch_rows: Sequence[EpochRow]
    noise_rows: Sequence[NoiseRow]


class StudyResult(NamedTuple):
    name: str
    report_path: Path
    class_count: int
    training_count: int
    validation_count: int
    test_count: int
    pseudo_boxes_by_source: Mapping[str, BoxesPerImage]
    ground_truth_boxes: BoxesPerImage  # of the validation images
    methods: dict[str, MethodResults]

    def compute_means(self) -> dict[str, tuple[float, float]]:
        """Return each rule's GT-known and mean IoU, averaged over the methods."""
        runs = [results.metrics_by_rule for results in self.methods.values()]
        means = np.mean([[(row.gt_known, row.mean_iou) for row in run.values()] for run in runs], axis=0)
        return {
            rule: (float(gt_known), float(mean_iou)) for rule, (gt_known, mean_iou) in zip(runs[0], means, strict=True)
        }


def render_study_files(study: StudyResult) -> Iterator[OutputFile]:
    methods = study.methods.items()
    rule_rows = [(name, rule, *row) for name, results in methods for rule, row in results.metrics_by_rule.items()]
    epoch_rows = [
        (name, epoch, *row) for name, results in methods for epoch, row in enumerate(results.epoch_rows, start=1)
    ]
    noise_rows = [(name, *row) for name, results in methods for row in results.noise_rows]
    yield _render_table_file(_RULES_FILE, ("rule", *SelectionRow._fields), rule_rows)
    yield _render_table_file(_EPOCHS_FILE, ("epoch", *EpochRow._fields), epoch_rows)
    yield _render_table_file(_NOISE_FILE, NoiseRow._fields, noise_rows)
    noise_means = np.mean([results.noise_rows for _, results in methods], axis=0)
    mean_noise_rows = list(map(NoiseRow._make, noise_means.tolist()))
    noise_lines = [
        Line("GT-known", [(row.level, row.gt_known) for row in mean_noise_rows], BLUE),
        Line("Mean IoU", [(row.level, row.mean_iou) for row in mean_noise_rows], GREEN),
    ]
    page = render_page(
        "study.html",
        title=f"{study.name}: model selection without ground-truth boxes",
        study=study,
        source_ious={
            source: compute_mean_iou(list(map(compute_top_box_iou, boxes, study.ground_truth_boxes, strict=True)))
            for source, boxes in study.pseudo_boxes_by_source.items()
        },
        epoch_charts={name: _plot_epochs(results.epoch_rows) for name, results in methods},
        noise_rows=mean_noise_rows,
        repetition_count=NOISE_REPETITION_COUNT,
        noise_chart=Chart("Noise level", range(0, NOISE_LEVELS[-1] + 1, 10), noise_lines, {}),
    )
    yield OutputFile(REPORT_FILE, page)


def _render_table_file(name: str, columns: Sequence[str], rows: Sequence[Sequence[object]]) -> OutputFile:
    rounded_rows = ([round(cell, 2) if isinstance(cell, float) else cell for cell in row] for row in rows)
    return OutputFile(name, render_table(("method", *columns), rounded_rows))


def _plot_epochs(rows: Sequence[EpochRow]) -> Chart:
    accuracies, mean_ious = [row.test_top1_cls for row in rows], [row.test_swept_mean_iou for row in rows]
    lines = [
        Line("Classification accuracy", list(enumerate(accuracies, start=1)), ORANGE, "6 4"),
        Line("Mean IoU (oracle)", list(enumerate(mean_ious, start=1)), GREEN),
    ]
    return create_epoch_chart(
        lines, {"Best accuracy": 1 + int(np.argmax(accuracies)), "Best IoU": 1 + int(np.argmax(mean_ious))}
    )
