"""Inputs for `localize`, and inspection of its output directory."""

import re
from pathlib import Path

from tests.support.files import read_results, save_image
from tests.support.images import create_color_image

OUTPUT = Path("out")
ALL_OUTPUTS = ("--save", "overlays,maps,masks,crops", "--format", "csv,coco,yolo,voc,geojson,asap")
LEFT_BOX, RIGHT_BOX = (0, 16, 32, 48), (64, 0, 128, 64)
# The YOLO labels of `RED_BOX` and `LEFT_BOX`.
RED_LABEL, LEFT_LABEL = "0 0.500000 0.500000 0.500000 0.500000\n", "0 0.125000 0.500000 0.250000 0.500000\n"


def write_input(name, *boxes):
    """Write `in/<name>` with these red boxes, or with `RED_BOX`."""
    return save_image(create_color_image(*(("red", box) for box in boxes)), Path("in", name))


def write_inputs(count):
    for index in range(count):
        write_input(f"{index % 3}/{index}.png", (index % 60, 8, 70 + index % 50, 40))


def read_visible_files(directory=OUTPUT):
    files = (path for path in Path(directory).rglob("[!.]*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in files}


def list_result_paths(directory=OUTPUT):
    return [record["path"] for record in read_results(directory)]


def list_reported_files(stderr, directory=OUTPUT):
    """Return the sorted names of the files that the warnings list."""
    return sorted(re.findall(rf"^  '{directory}/(.*)'$", stderr, re.MULTILINE))


def list_per_image_files(name):
    """Return the sorted names of the files that `ALL_OUTPUTS` writes for an input with one box."""
    stem = name.rpartition(".")[0]
    return [
        *(f"asap/{name}.xml", f"crops/{name}.1.jpg", f"geojson/{name}.geojson", f"maps/{name}.png"),
        *(f"masks/{name}.png", f"overlays/{name}.jpg", f"voc/{stem}.xml"),
        *(f"yolo/images/{name}", f"yolo/labels/{stem}.txt"),
    ]


def append_bytes(path, content=b"edited\n"):
    """Return the new content of `path`."""
    with Path(path).open("ab") as file:
        file.write(content)
    return Path(path).read_bytes()
