"""The anomaly preset beside anomalib's PatchCore: accuracy on a dataset's test split, and images per second.

Usage: python benchmarks/anomaly.py DATASET ANOMALIB_PYTHON [MODEL]

DATASET has class directories in train/ and test/, and ground truth. Without MODEL, it is trained with an empty cache.
ANOMALIB_PYTHON is the interpreter of an environment that has anomalib.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from command import measure_command, print_header, print_row, run_evaluate

from wsoldeploy import Localizer

_METRIC_NAMES = ("pixel_ap", "corloc_30", "corloc", "false_positive_rate", "image_auroc", "top1_cls")
_ROUND_COUNT, _TIMED_IMAGE_COUNT = 3, 48


def measure_rate(localizer: Localizer, paths: list[Path]) -> float:
    start_time = time.perf_counter()
    return sum(1 for _ in localizer.stream(paths)) / (time.perf_counter() - start_time)


def compare_with_patchcore(dataset: Path, anomalib_python: Path, model_path: Path | None = None) -> None:
    print_header("Metric", "wsoldeploy", "PatchCore")
    with tempfile.TemporaryDirectory() as work_directory:
        if model_path is None:
            model_path = Path(work_directory, "run", "model.onnx")
            usage = measure_command("train", dataset, "--out", model_path.parent, WSOLDEPLOY_CACHE=work_directory)
            print_row("Training: seconds, peak MB", f"{usage.seconds:.0f}, {usage.peak_megabytes:.0f}", "")
        metrics, localizer = run_evaluate(dataset, "--model", model_path), Localizer(model_path, device="cpu")
        negatives, maps = dataset / "train" / localizer.spec.task.background_class, Path(work_directory, "maps")
        command = [anomalib_python, Path(__file__).with_name("patchcore.py"), negatives, dataset / "test", maps]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:
            if "ready\n" not in peer.stdout:
                sys.exit("PatchCore failed.")
            paths, rates = sorted(dataset.glob("test/*/*"))[:_TIMED_IMAGE_COUNT], []
            for _ in range(_ROUND_COUNT):  # alternating, so that both see the same load
                rate = measure_rate(localizer, paths)
                print(file=peer.stdin, flush=True)
                rates.append((rate, float(peer.stdout.readline())))
        peer_metrics = run_evaluate(dataset, "--maps", maps)
    for name in _METRIC_NAMES:
        print_row(name, metrics.get(name, ""), peer_metrics.get(name, "") if name == "pixel_ap" else "")
    print_row(f"Images/s ({localizer.precision})", *(f"{median(column):.2f}" for column in zip(*rates, strict=True)))


if __name__ == "__main__":
    compare_with_patchcore(*map(Path, sys.argv[1:])) if len(sys.argv) in (3, 4) else sys.exit(__doc__)
