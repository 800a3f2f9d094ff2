"""The threshold sweeps, beside a naive search at each threshold, on the score maps of the built-in `imagenet`.

Usage: python benchmarks/sweeps.py DATA/imagenet800
"""

import sys
import time
from pathlib import Path

import cv2
import numpy as np
from command import print_header, print_row

from wsoldeploy import Localizer
from wsoldeploy.data.dataset import EVALUATION_SPLITS, load_dataset
from wsoldeploy.evaluation.ground_truth.loader import load_ground_truth
from wsoldeploy.evaluation.threshold import THRESHOLDS, BoxTarget, estimate_threshold
from wsoldeploy.evaluation.wsol_benchmark import BENCHMARK_SIZE, compute_ious_per_threshold, resize_map_for_benchmark
from wsoldeploy.utils.parallel import map_in_order

_MAX_IMAGE_COUNT = 100
_INCLUSIVE_OFFSET = np.array([0, 0, 1, 1])


def compute_iou(first, second):
    width, height = (max(0, min(first[axis + 2], second[axis + 2]) - max(first[axis], second[axis])) for axis in (0, 1))
    union = sum((box[2] - box[0]) * (box[3] - box[1]) for box in (first, second)) - width * height
    return width * height / union if union else 0


def sweep_benchmark_naively(score_map, boxes, image_size):
    """Follow the WSOL benchmark's definition step by step."""
    targets = (np.array(boxes) * BENCHMARK_SIZE / (image_size * 2)).astype(int) + _INCLUSIVE_OFFSET
    quantized = (255 * score_map).astype(np.uint8)
    ious, max_level = [], quantized.max()
    for threshold in np.arange(0, 1, 0.001):
        mask = cv2.threshold(quantized, int(threshold * max_level), 255, cv2.THRESH_BINARY)[1]
        contours = cv2.findContours(mask, cv2.RETR_TREE, cv2.CHAIN_APPROX_SIMPLE)[0]
        contour_boxes = np.array([cv2.boundingRect(contour) for contour in contours] or [(0, 0, 0, 0)])
        contour_boxes[:, 2:] = np.minimum(contour_boxes[:, :2] + contour_boxes[:, 2:], BENCHMARK_SIZE - 1)
        contour_ious = [
            max(compute_iou(box, target) for target in targets) for box in contour_boxes + _INCLUSIVE_OFFSET
        ]
        largest_index = np.argmax([cv2.contourArea(contour) for contour in contours] or [0])
        ious.append((contour_ious[largest_index], max(contour_ious)))
    return np.transpose(ious)


def sweep_validation_naively(prediction, target):
    """Find the first box as validation does, but measure every region of the whole map."""
    score_map, ious = prediction.score_map, []
    for threshold in THRESHOLDS:
        mask = (score_map >= threshold).view(np.uint8)
        label_count, labels, statistics, _ = cv2.connectedComponentsWithStats(mask, connectivity=4)
        areas = statistics[:, cv2.CC_STAT_AREA]
        max_area = areas[1:].max(initial=0)
        scores = {
            label: score_map[labels == label].mean() * (areas[label] / max_area) ** 0.25
            for label in range(1, label_count)
            if areas[label] >= max(0.001 * score_map.size, 0.05 * max_area)
        }
        left, top, width, height, _ = statistics[max(scores, key=scores.get, default=0)]
        box = np.array([left, top, left + width, top + height]) * (prediction.image.size * 2) / len(score_map)
        ious.append(compute_iou(np.ceil(box - 0.5), target.box) if scores else 0)
    return ious


def time_function(function):
    """Return its result as an array, and the elapsed milliseconds."""
    start_time = time.perf_counter()
    return np.array(function()), 1000 * (time.perf_counter() - start_time)


def measure_sweeps(dataset_path: Path) -> None:
    split, localizer = load_dataset(dataset_path).load_split(EVALUATION_SPLITS), Localizer("imagenet")
    ground_truth, samples = load_ground_truth(split.annotations_path, split.samples), split.samples[:_MAX_IMAGE_COUNT]
    predictions = list(map_in_order(localizer.predict_raw, [sample.path for sample in samples]))
    cases, targets = [], []
    for sample, prediction in zip(samples, predictions, strict=True):
        boxes = [box.xyxy for box in ground_truth[sample.id].scale_boxes(prediction.image.size)]
        cases.append((resize_map_for_benchmark(prediction.score_map, normalize=True), boxes, prediction.image.size))
        targets.append(BoxTarget(boxes[0]))

    implementations = {
        "`evaluate`: 1,000 thresholds": (
            lambda: [sweep_benchmark_naively(*case) for case in cases],
            lambda: list(map_in_order(lambda case: compute_ious_per_threshold(*case), cases)),
        ),
        "Validation: 49 thresholds": (
            lambda: 100 * np.mean(list(map(sweep_validation_naively, predictions, targets, strict=True)), axis=0),
            lambda: [mean_iou for _, mean_iou in estimate_threshold(predictions, targets).curve],
        ),
    }
    print_header("Sweep", "Plain loop, ms per image", "wsoldeploy", "Ratio", "Same metrics")
    for name, functions in implementations.items():
        (expected, naive_time), (actual, optimized_time) = map(time_function, functions)
        verdict = "yes" if np.allclose(actual, expected, rtol=0, atol=1e-9) else "NO"
        print_row(
            name,
            naive_time / len(samples),
            optimized_time / len(samples),
            f"{naive_time / optimized_time:.1f}x",
            verdict,
        )


if __name__ == "__main__":
    measure_sweeps(Path(sys.argv[1])) if sys.argv[1:] else sys.exit(__doc__)
