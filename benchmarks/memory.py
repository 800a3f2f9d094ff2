"""Peak memory of `localize` on many images, and on very large ones.

Usage: python benchmarks/memory.py PHOTO [MODEL]
"""

import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from command import measure_localize, print_header, print_row
from PIL import Image

_ALL_OUTPUTS = ("--save", "overlays,maps,masks,crops", "--format", "csv,coco,yolo,voc")
_LINKS_PER_FILE = 1000  # a file system limits the number of hard links
# The image count, the image size, the suffix and the options.
CASES = [
    *((count, (160, 120), ".jpg", ("--format", "csv,coco,yolo")) for count in (1000, 100_000)),
    *((6, (8660, 5774), suffix, options) for suffix in (".jpg", ".png") for options in ((), _ALL_OUTPUTS)),
]


def write_input_images(directory: Path, photo_path: Path, size: tuple[int, int], suffix: str, count: int) -> Path:
    for index in range(count):
        path = directory / str(index // _LINKS_PER_FILE) / f"{index}{suffix}"
        if index % _LINKS_PER_FILE == 0:
            path.parent.mkdir(parents=True)
            # In a separate process, since a child's peak memory starts at its parent's.
            with ProcessPoolExecutor(1) as executor:
                executor.submit(_save_resized_image, photo_path, size, link_target := path).result()
        else:
            os.link(link_target, path)
    return directory


def _save_resized_image(source_path: Path, size: tuple[int, int], output_path: Path) -> None:
    Image.open(source_path).resize(size).save(output_path, compress_level=1)


def measure_memory(work_directory: Path, photo_path: Path, model: str = "objects") -> None:
    measure_localize(photo_path, work_directory / "warmup", "--model", model)
    print_header("Input", "Options", "Peak MB")
    for index, (count, size, suffix, options) in enumerate(CASES):
        input_directory = write_input_images(work_directory / f"input-{index}", photo_path, size, suffix, count)
        usage = measure_localize(input_directory, work_directory / f"output-{index}", "--model", model, *options)
        print_row(f"{count:,} {suffix} files of {size[0]} x {size[1]}", " ".join(options), round(usage.peak_megabytes))


if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as directory:
        measure_memory(Path(directory), Path(sys.argv[1]), *sys.argv[2:])
