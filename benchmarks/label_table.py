"""Measure the time and the memory of `train --dry-run` on large label tables.

Usage: python benchmarks/label_table.py [ROW_COUNT ...]. It creates an empty file per row in a temporary directory.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from command import measure_command, print_header, print_row

_FILES_PER_DIRECTORY = 10_000


def get_image_path(index: int) -> str:
    return f"images/{index // _FILES_PER_DIRECTORY:03}/scan_{index:07}.jpg"


def generate_path_rows(row_count: int) -> Iterator[str]:
    yield "path,labels,split,patient"
    for index in range(row_count):
        split = "test" if index // 4 % 10 == 0 else "train"
        yield f"{get_image_path(index)},class{index % 50};class{index % 7},{split},p{index // 4}"


def generate_one_hot_rows(row_count: int) -> Iterator[str]:
    yield ",".join(["id", *(f"class{column}" for column in range(10))])
    for index in range(row_count):
        yield ",".join([f"scan_{index:07}", *("01"[column == index % 10] for column in range(10))])


def main() -> None:
    tables = {
        "Paths, labels, splits and patients": generate_path_rows,
        "IDs and 10 one-hot columns": generate_one_hot_rows,
    }
    print_header("Table", "Rows", "Seconds", "Peak MB")
    with tempfile.TemporaryDirectory() as directory:
        root, file_count = Path(directory), 0
        for row_count in sorted(map(int, sys.argv[1:] or [250_000, 500_000, 1_000_000])):
            for index in range(file_count, row_count):
                path = root / get_image_path(index)
                if index % _FILES_PER_DIRECTORY == 0:
                    path.parent.mkdir(parents=True)
                path.touch()
            file_count = row_count
            for name, generate_rows in tables.items():
                with (root / "labels.csv").open("w") as file:
                    file.writelines(f"{row}\n" for row in generate_rows(row_count))
                usage = measure_command("train", root, "--dry-run")
                print_row(name, f"{row_count:,}", usage.seconds, round(usage.peak_megabytes))


if __name__ == "__main__":
    main()
