"""The gain from `train --corrections`. The corrections are simulated from a part of a dataset's test split.

Usage: python benchmarks/corrections.py DATASET WORK_DIRECTORY [SEED]

DATASET has class directories in train/ and test/, and test.json. Twenty random test images that have a box are moved to
train/. One model is trained with their boxes as corrections, and one without. Both are scored on the other test images.
"""

import json
import random
import shutil
import sys
from pathlib import Path

from command import measure_command, print_header, print_row, run_evaluate

_CORRECTION_COUNT = 20
_METRIC_NAMES = ("corloc", "corloc_30", "pixel_ap", "false_positive_rate")


def write_dataset(source: Path, target: Path, corrections_path: Path, seed: int) -> None:
    coco = json.loads((source / "test.json").read_text())
    positive_ids = {annotation["image_id"] for annotation in coco["annotations"]}
    positives = sorted((image["file_name"], image["id"]) for image in coco["images"] if image["id"] in positive_ids)
    corrected_ids = {image_id for _, image_id in random.Random(seed).sample(positives, _CORRECTION_COUNT)}
    for name in ("train", "masks"):
        if (source / name).is_dir():
            shutil.copytree(source / name, target / name, dirs_exist_ok=True)
    for image in coco["images"]:
        path = target / ("train" if image["id"] in corrected_ids else "test") / image["file_name"]
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / "test" / image["file_name"], path)
    for path, is_corrected in ((target / "test.json", False), (corrections_path, True)):
        images = [image for image in coco["images"] if (image["id"] in corrected_ids) == is_corrected]
        annotations = [item for item in coco["annotations"] if (item["image_id"] in corrected_ids) == is_corrected]
        path.write_text(json.dumps(coco | {"images": images, "annotations": annotations}))


def compare_runs(source: Path, work_directory: Path, seed: int) -> None:
    dataset, corrections_path = work_directory / source.name, work_directory / f"{source.name}-corrections.json"
    write_dataset(source, dataset, corrections_path, seed)
    print_header(source.name, *_METRIC_NAMES, "Training, s")
    for name, options in (("plain", ()), ("corrected", ("--corrections", corrections_path))):
        output_directory = work_directory / f"{source.name}-{name}"
        cache_directory = str(work_directory / f"cache-{name}")
        usage = measure_command("train", dataset, "--out", output_directory, *options, WSOLDEPLOY_CACHE=cache_directory)
        metrics = run_evaluate(dataset, "--model", output_directory / "model.onnx")
        print_row(name, *(metrics[key] for key in _METRIC_NAMES), f"{usage.seconds:.0f}")


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    compare_runs(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else 0)
