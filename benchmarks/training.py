"""`wsoldeploy train` with an empty cache: its time and memory, and its model's metrics on the test split.

Usage: python benchmarks/training.py DATASET [options for train]
"""

import os
import random
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean

from command import measure_command, print_header, print_row, run_evaluate
from PIL import Image

from wsoldeploy import Localizer
from wsoldeploy.data.dataset import EVALUATION_SPLITS, load_dataset
from wsoldeploy.data.samples import Sample
from wsoldeploy.vision.images import decode_image

_METRIC_NAMES = ("gt_known", "mean_iou", "top1_loc", "top5_loc", "corloc", "corloc_mean_iou")
_PAIR_HEIGHT = 400
_MIN_INSIDE_FRACTION = 0.8  # of a box's width, for the box to be on one photo of a pair


def check_pair(localizer: Localizer, left: Sample, right: Sample) -> list[bool]:
    """Put two photos side by side, and return for each whether the first box of its class is on it."""
    photos = [decode_image(sample.path).image for sample in (left, right)]
    photos = [photo.resize((photo.width * _PAIR_HEIGHT // photo.height, _PAIR_HEIGHT)) for photo in photos]
    boundary = photos[0].width
    pair = Image.new("RGB", (boundary + photos[1].width, _PAIR_HEIGHT))
    pair.paste(photos[0])
    pair.paste(photos[1], (boundary, 0))
    matches = []
    for sample, start, end in ((left, 0, boundary), (right, boundary, pair.width)):
        x_ranges = [box.xyxy[::2] for box in localizer(pair, sample.label).boxes[:1]]
        matches.append(any(min(x1, end) - max(x0, start) >= _MIN_INSIDE_FRACTION * (x1 - x0) for x0, x1 in x_ranges))
    return matches


def measure_training(dataset_path: Path, *options: str) -> None:
    with tempfile.TemporaryDirectory() as work_directory:
        os.environ["WSOLDEPLOY_CACHE"], model_path = work_directory, Path(work_directory, "run", "model.onnx")
        usage = measure_command("train", dataset_path, "--out", model_path.parent, *options)
        metrics, localizer = run_evaluate(dataset_path, "--model", model_path), Localizer(model_path)
    print_header("Metric", "Value")
    print_row("Seconds, peak MB", f"{usage.seconds:.0f}, {usage.peak_megabytes:.0f}")
    print_row("Threshold, precision", f"{localizer.threshold}, {localizer.precision}")
    for name in _METRIC_NAMES:
        print_row(name, metrics[name])

    samples, rng = load_dataset(dataset_path).load_split(EVALUATION_SPLITS).samples, random.Random(0)
    start_time = time.perf_counter()
    image_count = sum(1 for _ in localizer.stream(sample.path for sample in samples))
    print_row("Images/s", image_count / (time.perf_counter() - start_time))

    pairs = [(sample, rng.choice([other for other in samples if other.label != sample.label])) for sample in samples]
    matches = [is_match for pair in pairs for is_match in check_pair(localizer, *pair)]
    print_row("Pairs: first box on the named class", 100.0 * mean(matches))
    has_no_box = [not localizer(sample.path, other.label).boxes for sample, other in pairs]
    print_row("Absent class: no box", 100.0 * mean(has_no_box))


if __name__ == "__main__":
    measure_training(Path(sys.argv[1]), *sys.argv[2:]) if sys.argv[1:] else sys.exit(__doc__)
