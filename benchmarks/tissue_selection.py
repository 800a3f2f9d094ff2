"""One histology training run, with its epoch and threshold selected in three ways, each scored on the test split.

Usage: python benchmarks/tissue_selection.py DATASET

The training split needs ground-truth masks. Only the row that is labeled as an oracle uses them.
"""

import copy
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from command import print_header, print_row

from wsoldeploy import Localizer, train
from wsoldeploy.data.dataset import EVALUATION_SPLITS, TRAINING_SPLITS, load_dataset
from wsoldeploy.data.samples import Sample
from wsoldeploy.evaluation.ground_truth.loader import load_ground_truth
from wsoldeploy.evaluation.ground_truth.masks import read_mask
from wsoldeploy.evaluation.measurements import EvaluationInput
from wsoldeploy.evaluation.threshold import MaskTarget
from wsoldeploy.training.checkpoint import CHECKPOINT_FILE, Checkpoint
from wsoldeploy.training.export.model import export_model
from wsoldeploy.training.validation import ValidationSample, Validator
from wsoldeploy.vision.regions import compute_otsu_mask
from wsoldeploy.workflows.evaluate import evaluate_samples
from wsoldeploy.workflows.prediction_sources import ModelSource


class OtsuSource(ModelSource):
    def predict(self, sample: Sample, class_name: str | None) -> EvaluationInput:
        prediction = super().predict(sample, class_name)
        return replace(prediction, mask=compute_otsu_mask(prediction.score_map))


def load_oracle_samples(checkpoint: Checkpoint, annotations_path: Path) -> list[ValidationSample]:
    """Return the checkpoint's validation samples, with ground-truth masks as their targets."""
    samples = [sample for sample, _ in checkpoint.validation_samples]
    ground_truth, oracle_samples = load_ground_truth(annotations_path, samples), []
    for sample in samples:
        mask_paths = ground_truth[sample.id].mask_paths
        mask = read_mask(mask_paths[0]).foreground if mask_paths else np.zeros((1, 1))
        oracle_samples.append(ValidationSample(sample, MaskTarget(mask.astype(np.float32))))
    return oracle_samples


def compare_selection_rules(dataset_path: Path, output_directory: Path) -> None:
    heads_by_epoch = {}
    result = train(
        dataset_path,
        output_directory,
        preset="histology",
        on_epoch_end=lambda event: heads_by_epoch.update({event.epoch: copy.deepcopy(event.network.head).cpu()}),
    )
    dataset, checkpoint = load_dataset(dataset_path), Checkpoint.load(output_directory / CHECKPOINT_FILE)
    network, test_split = checkpoint.network, dataset.load_split(EVALUATION_SPLITS)
    test_ground_truth = load_ground_truth(test_split.annotations_path, test_split.samples)
    oracle_samples = load_oracle_samples(checkpoint, dataset.load_split(TRAINING_SPLITS).annotations_path)
    oracle_validator = Validator(network, oracle_samples)

    def compute_oracle_iou(epoch: int) -> float:
        network.head = heads_by_epoch[epoch]
        return oracle_validator.validate().estimate.mean_iou

    def export_epoch(epoch: int, validator: Validator, file_name: str) -> Localizer:
        network.head = heads_by_epoch[epoch]
        (output_directory / file_name).write_bytes(export_model(validator, checkpoint.metadata)[0].content)
        return Localizer(output_directory / file_name)

    def print_metrics(rule: str, epoch: int, localizer: Localizer, *, use_otsu: bool = False) -> None:
        source = OtsuSource(localizer) if use_otsu else ModelSource(localizer)
        metrics = evaluate_samples(test_split.samples, test_ground_truth, source)
        threshold = "Otsu" if use_otsu else f"{localizer.threshold:g}"
        print_row(rule, epoch, threshold, metrics["pxap"], metrics["dice"], metrics["top1_cls"])

    print_header("Selected by", "Epoch", "Threshold", "PxAP", "Dice", "Accuracy")
    print_metrics("Pseudo masks (the default)", result.manifest.epoch, Localizer(result.model_path))

    best_epoch = max(heads_by_epoch, key=compute_oracle_iou)
    print_metrics("Ground-truth masks (oracle)", best_epoch, export_epoch(best_epoch, oracle_validator, "oracle.onnx"))

    best_epoch = max(heads_by_epoch, key=lambda epoch: checkpoint.metadata.history[epoch - 1].accuracy)
    localizer = export_epoch(best_epoch, Validator(network, checkpoint.validation_samples), "labels.onnx")
    print_metrics("Class labels, and Otsu per tile", best_epoch, localizer, use_otsu=True)


if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as directory:
        compare_selection_rules(Path(sys.argv[1]), Path(directory))
