"""The cost of writing a training set, and whether Label Studio's order puts the wrong boxes first.

Usage: python benchmarks/training_sets.py DATA

DATA has cub12 and voc100.
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from command import measure_localize, print_header, print_row
from throughput import compare_throughput, copy_images, create_localize_timer

from wsoldeploy.data.dataset import EVALUATION_SPLITS, load_dataset
from wsoldeploy.evaluation.ground_truth.discovery import find_ground_truth
from wsoldeploy.outputs.results_file import read_results_file
from wsoldeploy.vision.boxes import compute_iou_matrix

_OPTIONS = ((), ("--format", "yolo"), ("--format", "label-studio"), ("--format", "coco", "--save", "masks"))
_IMAGE_COUNT, _GROUP_COUNT = 200, 4


def measure_review_order(dataset: Path, output_directory: Path) -> None:
    split = load_dataset(dataset).load_split(EVALUATION_SPLITS)
    ground_truth = find_ground_truth(dataset, split)
    entries = {sample.path.name: ground_truth[sample.id] for sample in split.samples}
    measure_localize(split.samples[0].path.parent, output_directory, "--format", "label-studio")
    records = {record.path: record for record in read_results_file(output_directory / "results.jsonl")}
    is_correct = []
    for task in json.loads((output_directory / "label-studio/tasks.json").read_text()):
        record = records[Path(task["data"]["input_path"]).name]
        expected = [box.xyxy for box in entries[record.path].scale_boxes((record.width, record.height))]
        is_correct.append(bool(record.boxes) and compute_iou_matrix(record.boxes[0].xyxy, expected).max() >= 0.5)
    print()
    print_header("Quarter of the tasks", *map(str, range(1, _GROUP_COUNT + 1)))
    print_row("CorLoc", *(100 * float(group.mean()) for group in np.array_split(is_correct, _GROUP_COUNT)))


def measure_training_sets(data: Path) -> None:
    with TemporaryDirectory() as directory:
        photos = copy_images(sorted(data.glob("cub12/test/*/*"))[:_IMAGE_COUNT], Path(directory, "photos"))
        timers = {" ".join(["localize", *options]): create_localize_timer(*options) for options in _OPTIONS}
        compare_throughput("photos", photos, timers, round_count=3)
        measure_review_order(data / "voc100", Path(directory, "review"))


if __name__ == "__main__":
    measure_training_sets(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
