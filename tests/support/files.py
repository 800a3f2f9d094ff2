"""Paths of test data, and writing and reading small files."""

import json
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
DEVELOPMENT_DATA = ROOT.parent / "shared" / "data"

requires_development_data = pytest.mark.skipif(not DEVELOPMENT_DATA.is_dir(), reason="the development data is absent")


def save_image(image, path):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)
    return path


def write_lines(path, *lines):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def write_metadata(directory, entries):
    """Write benchmark metadata. `entries` maps an image ID to its class index and its box."""
    write_lines(directory / "image_ids.txt", *entries)
    write_lines(directory / "class_labels.txt", *(f"{image_id},{index}" for image_id, (index, _) in entries.items()))
    box_lines = (",".join(map(str, (image_id, *box))) for image_id, (_, box) in entries.items())
    write_lines(directory / "localization.txt", *box_lines)
    return directory


def read_results(output_directory):
    return [json.loads(line) for line in Path(output_directory, "results.jsonl").read_text().splitlines()]
