"""Leave-one-slide-out cross-validation of `wsoldeploy train`, with the metrics of the held-out tiles pooled.

Usage: python benchmarks/held_out_slides.py TILES.csv [options for train]

The table needs the columns path, label, mask and slide, and one class must be background.
"""

import csv
import sys
import tempfile
from pathlib import Path

from command import measure_command, print_header, print_row

from wsoldeploy import Localizer
from wsoldeploy.data.dataset import EVALUATION_SPLITS, load_dataset
from wsoldeploy.data.samples import Sample
from wsoldeploy.evaluation.ground_truth.loader import load_ground_truth
from wsoldeploy.evaluation.measurements import EvaluationInput
from wsoldeploy.workflows.evaluate import evaluate_samples
from wsoldeploy.workflows.prediction_sources import ModelSource, PredictionSource

_METRIC_TITLES = {
    "images": "Tiles",
    "auc": "Tile AUC",
    "background_clear": "Normal tiles with no region",
    "top1_cls": "Accuracy",
    "pxap": "PxAP",
    "dice": "Dice",
}


class OutOfFoldSource(PredictionSource):
    """Predicts each sample with the model that was trained without its slide."""

    def __init__(self, sources_by_slide: dict[str, ModelSource]) -> None:
        self._sources_by_slide, first_source = sources_by_slide, next(iter(sources_by_slide.values()))
        self.classes, self.task = first_source.classes, first_source.task

    def predict(self, sample: Sample, class_name: str | None) -> EvaluationInput:
        return self._sources_by_slide[sample.group].predict(sample, class_name)


def cross_validate_slides(table_path: Path, options: list[str], work_directory: Path) -> None:
    samples = load_dataset(table_path, group="slide").load_split(EVALUATION_SPLITS).samples
    ground_truth, sources_by_slide = load_ground_truth(table_path, samples), {}

    def print_metrics(name: str, tiles: list[Sample]) -> None:
        metrics = evaluate_samples(tiles, ground_truth, OutOfFoldSource(sources_by_slide))
        print_row(name, *(metrics.get(key, "") for key in _METRIC_TITLES))

    print_header("Held out", *_METRIC_TITLES.values())
    for index, slide in enumerate(sorted({sample.group for sample in samples})):
        training_table_path, output_directory = work_directory / f"{index}.csv", work_directory / str(index)
        with training_table_path.open("w", newline="") as file:
            rows = ([sample.id, sample.label, sample.group] for sample in samples if sample.group != slide)
            csv.writer(file).writerows([["path", "label", "slide"], *rows])
        path_options = ("--images", table_path.parent, "--out", output_directory)
        measure_command("train", training_table_path, *path_options, "--preset", "histology", *options)
        sources_by_slide[slide] = ModelSource(Localizer(output_directory / "model.onnx"))
        print_metrics(slide, [sample for sample in samples if sample.group == slide])
    print_metrics("Pooled", samples)


if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as directory:
        cross_validate_slides(Path(sys.argv[1]), sys.argv[2:], Path(directory))
