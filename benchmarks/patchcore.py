"""anomalib's PatchCore, for `anomaly.py`. It runs in an environment that has anomalib and not wsoldeploy.

Usage: python benchmarks/patchcore.py NEGATIVES_DIRECTORY TEST_DIRECTORY MAPS_DIRECTORY

It saves a map per test image, and then prints its images per second for each line on its standard input.
"""

import itertools
import sys
import time
from pathlib import Path

import numpy as np
import torch
from anomalib.models import Patchcore
from PIL import Image
from torchvision.transforms.v2.functional import to_dtype, to_image

_BACKBONE, _NEGATIVE_COUNT, _CORESET_FRACTION = "wide_resnet50_2.tv_in1k", 100, 0.01
_BATCH_SIZES, _TIMED_IMAGE_COUNT = (1, 8), 24


@torch.inference_mode()
def run_patchcore(negatives_directory: Path, test_directory: Path, maps_directory: Path) -> None:
    torch.manual_seed(0)
    module = Patchcore(backbone=_BACKBONE)
    model, transform = module.model, module.pre_processor.transform

    def load_batch(paths: tuple[Path, ...]) -> torch.Tensor:
        images = (to_dtype(to_image(Image.open(path).convert("RGB")), scale=True) for path in paths)
        return torch.stack([transform(image) for image in images])

    model.train().feature_extractor.eval()
    for paths in itertools.batched(sorted(negatives_directory.iterdir())[:_NEGATIVE_COUNT], 8, strict=False):
        model(load_batch(paths))
    model.subsample_embedding(sampling_ratio=_CORESET_FRACTION)
    model.eval().to(memory_format=torch.channels_last)

    test_paths = sorted(path for path in test_directory.rglob("*") if path.is_file())
    for paths in itertools.batched(test_paths, 8, strict=False):
        for path, anomaly_map in zip(paths, model(load_batch(paths)).anomaly_map, strict=True):
            map_path = maps_directory / f"{path.relative_to(test_directory)}.npy"
            map_path.parent.mkdir(parents=True, exist_ok=True)
            np.save(map_path, anomaly_map[0].numpy())
    print("ready", flush=True)

    def measure_rate(batch_size: int) -> float:
        start_time = time.perf_counter()
        for paths in itertools.batched(test_paths[:_TIMED_IMAGE_COUNT], batch_size, strict=False):
            model(load_batch(paths))
        return len(test_paths[:_TIMED_IMAGE_COUNT]) / (time.perf_counter() - start_time)

    for _ in sys.stdin:
        print(max(map(measure_rate, _BATCH_SIZES)), flush=True)


if __name__ == "__main__":
    run_patchcore(*map(Path, sys.argv[1:])) if len(sys.argv) == 4 else sys.exit(__doc__)
