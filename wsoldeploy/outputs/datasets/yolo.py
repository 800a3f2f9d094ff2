"""The writer of a dataset for Ultralytics: label files, a list of images per split, and `data.yaml`."""

import io
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import yaml

from wsoldeploy.outputs.datasets.items import IMAGE_DIRECTORY, assign_stems
from wsoldeploy.outputs.ownership import OutputFile
from wsoldeploy.outputs.writers import ResultsReader
from wsoldeploy.utils.files import encode_text
from wsoldeploy.vision.results import ResultRecord

_UNLISTABLE_PATTERN = re.compile("[\n-\r\x1c-\x1e\x85\u2028\u2029\ud800-\udfff]")  # in a line of a UTF-8 file


def render_yolo(results: ResultsReader, output_name: str) -> Iterator[OutputFile]:
    """The splits are lists, so that each label file keeps the path of its input."""
    class_indices = {label: index for index, label in reversed(list(enumerate(results.dataset_labels)))}
    class_names = [encode_text(" ".join(label.split())).decode() for label in results.dataset_labels]
    yield OutputFile(f"{output_name}/classes.txt", "".join(f"{name}\n" for name in class_names).encode())
    lists_by_split = defaultdict[str, io.BytesIO](io.BytesIO)
    for stem, record in assign_stems(results):
        item, label_name = results.get_item(record, output_name), f"{output_name}/labels/{stem}.txt"
        content = _render_labels(item.record, class_indices)
        yield OutputFile(label_name, content, record.image_name)
        # Ultralytics replaces the last `images` in a path, which may be a directory of the input.
        parent, separator, rest = f"/{stem}".rpartition(f"/{IMAGE_DIRECTORY}/")
        if separator:
            name = f"{output_name}/{IMAGE_DIRECTORY}{parent}/labels/{rest}.txt"
            target = Path(posixpath.relpath(label_name, posixpath.dirname(name)))
            yield OutputFile(name, content, record.image_name, target)
        if item.split and item.image_file and not _UNLISTABLE_PATTERN.search(item.image_file):
            lists_by_split[item.split].write(f"./{item.image_file}\n".encode())
    contents = {split: lists_by_split[split].getvalue() for split in ("train", "val", "test")}
    contents["val"] = contents["val"] or contents["train"]  # a single image cannot be split
    file_names = {split: f"{split}.txt" for split, content in contents.items() if content or split != "test"}
    for split, file_name in file_names.items():
        yield OutputFile(f"{output_name}/{file_name}", contents[split])
    config = {**file_names, "names": dict(enumerate(class_names))}
    yield OutputFile(f"{output_name}/data.yaml", yaml.safe_dump(config, sort_keys=False, allow_unicode=True).encode())


def _render_labels(record: ResultRecord, class_indices: dict[str, int]) -> bytes:
    """Write the class index and the normalized center and size. Trainers reject a sixth column for the score."""
    lines = []
    for box in record.boxes:
        x0, y0, x1, y1 = np.divide(box.xyxy, np.array([record.width, record.height] * 2)).tolist()
        columns = " ".join(f"{value:.6f}" for value in ((x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0))
        lines.append(f"{class_indices[box.label]} {columns}\n")
    return "".join(lines).encode()
