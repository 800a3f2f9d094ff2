"""CorLoc and mean IoU of the first box from `wsoldeploy localize`, on the four evaluation sets.

Usage: python benchmarks/accuracy.py DATA [options for localize]
"""

import sys
import tempfile
from pathlib import Path
from statistics import mean

from command import measure_localize, print_header, print_row, run_evaluate

EVALUATION_SETS = ("voc100/JPEGImages", "coco128/images", "cub12/test", "imagenet800/images")


def measure_accuracy(data_directory: Path, *options: str) -> float:
    """Print a table, and return the mean CorLoc."""
    print_header("Set", "Images", "CorLoc", "Mean IoU")
    rows = []
    for name in EVALUATION_SETS:
        with tempfile.TemporaryDirectory() as output_directory:
            measure_localize(data_directory / name, Path(output_directory), *options)
            metrics = run_evaluate(data_directory / name, "--boxes", output_directory)
        rows.append((metrics["corloc"], metrics["corloc_mean_iou"]))
        print_row(name, metrics["images"], *rows[-1])
    print_row("Mean", "", *map(mean, zip(*rows, strict=True)))
    return mean(corloc for corloc, _ in rows)


if __name__ == "__main__":
    measure_accuracy(Path(sys.argv[1]), *sys.argv[2:]) if sys.argv[1:] else sys.exit(__doc__)
