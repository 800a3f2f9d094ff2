"""Training one method, and recording its `BoxTable` after each epoch."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from itertools import batched
from typing import Any

import numpy as np
import torch

from wsoldeploy.data.samples import VerifiedSample
from wsoldeploy.evaluation.threshold import EpochMetrics
from wsoldeploy.nn.devices import enable_autocast
from wsoldeploy.training.config import MethodConfig
from wsoldeploy.training.datasets.base import TrainingContext
from wsoldeploy.training.methods.base import Method
from wsoldeploy.training.trainer import Trainer
from wsoldeploy.utils.array_cache import ArrayCache, ArrayRecord
from wsoldeploy.utils.parallel import map_in_order
from wsoldeploy.utils.progress import track_progress
from wsoldeploy.vision.images import load_model_input
from wsoldeploy.workflows.study.box_table import BoxesPerImage, BoxTable, find_top_boxes

_BATCH_SIZE = 16


def record_training_run(
    config: MethodConfig,
    classes: list[str],
    context: TrainingContext,
    evaluation_samples: Sequence[VerifiedSample],
    pseudo_boxes: BoxesPerImage,
) -> BoxTable:
    """`pseudo_boxes` belong to the first `evaluation_samples`. The table is cached in the context's directory."""
    table_path, work_directory = context.work_directory / "table.npz", context.work_directory / "work"
    if not table_path.is_file():
        torch.manual_seed(context.seed)
        network = config.build_method(classes)
        trainer = Trainer(network, config.schedule, replace(context, work_directory=work_directory))
        class_indices = np.array([classes.index(sample.label or "") for sample in evaluation_samples])

        def compute_record(index: int) -> ArrayRecord:
            pixels = load_model_input(evaluation_samples[index].image_source, network.input_size)
            return {"pixels": pixels, "class_index": class_indices[[index]]}

        images = ArrayCache(work_directory / "evaluation", len(evaluation_samples), compute_record, "Resizing images")

        def record_epoch(epoch: int) -> EpochMetrics:
            table = _compute_box_table(network, images, evaluation_samples, context.device)
            table.save(work_directory / f"epoch-{epoch - 1}.npz")
            validation_table = table.select_images(slice(len(pseudo_boxes)))
            (accuracy,) = validation_table.compute_accuracies(class_indices[: len(pseudo_boxes)])
            return EpochMetrics(validation_table.estimate_thresholds(pseudo_boxes)[0].mean_iou, float(accuracy))

        epoch_count = len(trainer.fit(record_epoch, work_directory / "state.pt"))
        tables = [BoxTable.load(work_directory / f"epoch-{index}.npz") for index in range(epoch_count)]
        BoxTable(*map(np.concatenate, zip(*tables, strict=True))).save(table_path)
    shutil.rmtree(work_directory, ignore_errors=True)
    return BoxTable.load(table_path)


def _compute_box_table(
    network: Method[Any], images: ArrayCache, samples: Sequence[VerifiedSample], device: str
) -> BoxTable:
    network.eval()
    boxes, predicted_indices = [], []
    with track_progress("Recording boxes", len(images)) as add_steps:
        for indices in batched(range(len(images)), _BATCH_SIZE, strict=False):
            pixels, class_indices = (torch.tensor(array, device=device) for array in images.load_batch(indices))
            with torch.no_grad(), enable_autocast(device):
                scores, _, maps, masks = network(pixels, torch.zeros((), device=device), class_indices)
            predicted_indices += scores.argmax(dim=1).tolist()
            score_maps, is_present = maps[:, 0].float().cpu().numpy(), masks[:, 0].flatten(1).any(dim=1).tolist()
            arguments = [
                (score_maps[row] if is_present[row] else None, samples[index].size) for row, index in enumerate(indices)
            ]
            boxes += list(map_in_order(lambda pair: find_top_boxes(*pair, network.ranking), arguments))
            add_steps(len(indices))
    return BoxTable(np.array([boxes]), np.array([predicted_indices], np.int64))
