"""Time and memory of `localize` on generated 50,000 x 50,000 pyramidal slides with increasing amounts of tissue.

Usage: python benchmarks/slides.py TILE [MODEL]

TILE is an image of tissue, which is repeated to fill a square on empty glass.
"""

import sys
import tempfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tifffile
from command import measure_localize, print_header, print_row
from PIL import Image

_SLIDE_SIZE, _TILE_SIZE, _MPP = 50_000, 512, 0.25
_DOWNSAMPLES = (1, 4, 16)
_TISSUE_TILE_COUNTS = (0, 24, 48, 96)  # per side of the square


def write_slide(path: Path, texture: Image.Image, tissue_tile_count: int) -> None:
    with tifffile.TiffWriter(path, bigtiff=True) as slide:
        for downsample in _DOWNSAMPLES:
            level_size, tile_size = _SLIDE_SIZE // downsample, _TILE_SIZE // downsample
            # There are only two distinct tiles, so each is compressed once.
            glass, tissue = (
                zlib.compress(np.asarray(image.resize((tile_size, tile_size))).tobytes())
                for image in (Image.new("RGB", (1, 1), (243, 243, 243)), texture)
            )
            indices = range(-(-level_size // tile_size))
            slide.write(
                (tissue if max(row, column) < tissue_tile_count else glass for row in indices for column in indices),
                shape=(level_size, level_size, 3),
                dtype=np.uint8,
                tile=(tile_size, tile_size),
                compression="zlib",
                subfiletype=int(downsample > 1),
                resolution=(1e4 / _MPP / downsample,) * 2,
                resolutionunit="CENTIMETER",
            )


def measure_slides(
    work_directory: Path,
    tile_path: Path,
    model: str = "glas",
    tile_counts: Sequence[int] = _TISSUE_TILE_COUNTS,
    **environment: str,
) -> None:
    measure_localize(tile_path, work_directory / "warmup", "--model", model, **environment)
    texture, slide_path = Image.open(tile_path).convert("RGB").crop((0, 0, 256, 256)), work_directory / "slide.tif"
    print_header("Tissue, % of the slide", "Seconds", "Peak MB")
    for tile_count in tile_counts:
        write_slide(slide_path, texture, tile_count)
        usage = measure_localize(slide_path, work_directory / str(tile_count), "--model", model, **environment)
        print_row(100 * (tile_count * _TILE_SIZE / _SLIDE_SIZE) ** 2, usage.seconds, round(usage.peak_megabytes))


if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as directory:
        measure_slides(Path(directory), Path(sys.argv[1]), *sys.argv[2:])
