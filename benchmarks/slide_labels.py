"""`wsoldeploy train` on slide-level labels, with mosaics of labeled tiles as the slides.

Usage: python benchmarks/slide_labels.py DATA/ocdc OUTPUT_DIRECTORY

Half of the 24 mosaics have three tumor tiles among their 36. The model is scored on the test tiles.
"""

import random
import sys
from pathlib import Path

import numpy as np
import tifffile
from command import measure_command, print_header, print_row, run_evaluate
from PIL import Image

_SLIDE_COUNT, _GRID_SIZE, _TUMOR_TILE_COUNT = 24, 6, 3
_TILE_SIZE, _MPP = 448, 0.71
_METRIC_NAMES = ("pixel_ap", "pixel_dice", "false_positive_rate", "image_auroc")


def write_mosaics(tile_directory: Path, output_directory: Path) -> None:
    rng = random.Random(0)
    normal_paths, tumor_paths = (sorted((tile_directory / name).iterdir()) for name in ("normal", "tumor"))
    rng.shuffle(tumor_paths)
    for index in range(_SLIDE_COUNT):
        paths = [tumor_paths.pop() for _ in range(index % 2 * _TUMOR_TILE_COUNT)]
        paths += rng.sample(normal_paths, _GRID_SIZE**2 - len(paths))
        rng.shuffle(paths)
        mosaic = Image.new("RGB", (_GRID_SIZE * _TILE_SIZE,) * 2)
        for tile_index, path in enumerate(paths):
            mosaic.paste(Image.open(path), [_TILE_SIZE * position for position in divmod(tile_index, _GRID_SIZE)])
        slide_path = output_directory / ("tumor" if index % 2 else "normal") / f"{index}.tif"
        slide_path.parent.mkdir(parents=True, exist_ok=True)
        with tifffile.TiffWriter(slide_path) as slide:
            for level in range(2):
                options = {"resolution": (1e4 / _MPP / 4**level,) * 2, "resolutionunit": "CENTIMETER"}
                slide.write(np.asarray(mosaic.reduce(4**level)), tile=(256, 256), subfiletype=level, **options)


def measure_slide_training(dataset_path: Path, output_directory: Path) -> None:
    write_mosaics(dataset_path / "train", output_directory / "slides")
    usage = measure_command("train", output_directory / "slides", "--out", output_directory / "run")
    metrics = run_evaluate(dataset_path, "--model", output_directory / "run/model.onnx")
    print_header("Metric", "Value")
    print_row("Seconds, peak MB", f"{usage.seconds:.0f}, {usage.peak_megabytes:.0f}")
    for name in _METRIC_NAMES:
        print_row(name, metrics[name])


if __name__ == "__main__":
    measure_slide_training(*map(Path, sys.argv[1:])) if len(sys.argv) == 3 else sys.exit(__doc__)
