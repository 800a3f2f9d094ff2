"""The accuracy of each source's pseudo boxes on a dataset's test split, and the time to generate them.

Usage: python benchmarks/pseudo_boxes.py DATASET [SOURCE...]
"""

import sys
import tempfile
from pathlib import Path

from command import measure_command, print_header, print_row, run_evaluate

DEFAULT_SOURCES = ("auto", "detr", "clip", "selective-search", "tokencut", "lost", "dino-seg")


def measure_sources(dataset_path: Path, *sources: str) -> None:
    print_header("Source", "CorLoc", "Mean IoU", "Seconds")
    for source in sources or DEFAULT_SOURCES:
        with tempfile.TemporaryDirectory() as work_directory:
            output_directory = Path(work_directory, "output")
            options = ("--split", "test", "--source", source, "--out", output_directory)
            usage = measure_command("annotate", dataset_path, *options, WSOLDEPLOY_CACHE=work_directory)
            metrics = run_evaluate(dataset_path, "--boxes", output_directory)
        print_row(f"`{source}`", metrics["corloc"], metrics["mean_iou"], round(usage.seconds))


if __name__ == "__main__":
    measure_sources(Path(sys.argv[1]), *sys.argv[2:]) if sys.argv[1:] else sys.exit(__doc__)
