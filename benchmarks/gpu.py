"""The GPU pipeline: its agreement with the CPU, and its speed beside batched half-precision torch-cam.

Usage: python benchmarks/gpu.py DIRECTORY [MODEL]

DIRECTORY holds JPEGs. Both tools decode them on all cores, and start-up is excluded. The exit status is 1 if a target
is missed.
"""

import sys
import time
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory

import cv2
import torch
from baselines import create_torch_cam, load_resnet
from command import print_header, print_row
from joblib import cpu_count
from throughput import copy_images, create_localize_timer
from torch.utils.data import DataLoader

from wsoldeploy import Localizer, Result
from wsoldeploy.vision.boxes import compute_iou_matrix

_MIN_SPEED_RATIO, _MIN_MEAN_IOU = 2, 0.98
_IMAGE_COUNT, _PARITY_IMAGE_COUNT, _ROUND_COUNT = 4096, 200, 3
_PEER_BATCH_SIZE = 64


def compute_first_box_iou(result: Result, other_result: Result) -> float:
    if not (result.boxes and other_result.boxes):
        return float(not (result.boxes or other_result.boxes))
    return compute_iou_matrix(result.boxes[0].xyxy, other_result.boxes[0].xyxy).item()


def decode_batch(paths: list[Path]) -> torch.Tensor:
    images = (cv2.resize(cv2.imread(str(path), cv2.IMREAD_COLOR_RGB), (224, 224)) for path in paths)
    return torch.stack(list(map(torch.from_numpy, images)))


def create_peer_runner(paths: list[Path], device: str) -> Callable[[], object]:
    """torch-cam at its best: decoding processes, pinned batches, channels last, and float16 weights."""
    model, pixel_mean, pixel_std = (value.to(device, torch.float16) for value in load_resnet())
    compute_cams = create_torch_cam(model)
    loader = DataLoader(
        paths,
        _PEER_BATCH_SIZE,
        num_workers=cpu_count(),
        collate_fn=decode_batch,
        pin_memory=device == "cuda",
        persistent_workers=True,
    )

    def process_images() -> None:
        for batch in loader:
            inputs = (batch.to(device, non_blocking=True) - pixel_mean) / pixel_std
            compute_cams(inputs.permute(0, 3, 1, 2))[0].cpu()

    return process_images


def measure_rate(process_images: Callable[[], object], image_count: int) -> float:
    start_time = time.perf_counter()
    process_images()
    return image_count / (time.perf_counter() - start_time)


def measure_gpu(directory: Path, model: str = "objects") -> bool:
    """Print two tables, and return whether both targets are met."""
    localizer, distinct_paths = Localizer(model, device="cuda"), sorted(directory.glob("*.jp*g"))
    results = list(localizer.stream(distinct_paths[:_PARITY_IMAGE_COUNT]))
    print_header(f"GPU in {localizer.precision}, against the CPU in", "Mean IoU of the first box")
    mean_ious = {}
    for precision in ("float", "auto"):
        cpu_localizer = Localizer(model, device="cpu", precision=precision)
        expected = cpu_localizer.stream(distinct_paths[:_PARITY_IMAGE_COUNT])
        mean_ious[precision] = mean(map(compute_first_box_iou, results, expected, strict=True))
        print_row(cpu_localizer.precision, f"{mean_ious[precision]:.3f}")

    paths = list(islice(cycle(distinct_paths), _IMAGE_COUNT))
    run_peer, time_localize = (
        create_peer_runner(paths, "cuda"),
        create_localize_timer("--model", model, "--device=cuda"),
    )
    run_peer()
    with TemporaryDirectory() as work_directory:
        copies = copy_images(paths, Path(work_directory, "photos"))
        timers = {
            "torch-cam, ResNet-50": lambda: measure_rate(run_peer, len(paths)),
            "`Localizer.stream`": lambda: measure_rate(lambda: sum(1 for _ in localizer.stream(paths)), len(paths)),
            "`localize`": lambda: time_localize(copies).images_per_second,
        }
        rounds = [[timer() for timer in timers.values()] for _ in range(_ROUND_COUNT)]
    rates = list(map(median, zip(*rounds, strict=True)))
    print()
    print_header(f"{torch.cuda.get_device_name()}, {cpu_count()} cores", "Images/s", "Ratio")
    for name, rate in zip(timers, rates, strict=True):
        print_row(name, rate, f"{rate / rates[0]:.2f}x")
    return mean_ious["float"] >= _MIN_MEAN_IOU and rates[-1] >= _MIN_SPEED_RATIO * rates[0]


if __name__ == "__main__":
    sys.exit(not measure_gpu(Path(sys.argv[1]), *sys.argv[2:]) if sys.argv[1:] else __doc__)
