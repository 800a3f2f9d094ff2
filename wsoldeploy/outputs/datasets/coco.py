"""The writer of a COCO dataset."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import cv2
import numpy as np

from wsoldeploy.outputs.datasets.items import join_rings
from wsoldeploy.outputs.ownership import OutputFile
from wsoldeploy.outputs.writers import ResultsReader
from wsoldeploy.vision.results import ResultRecord


def render_coco(results: ResultsReader, output_name: str) -> Iterator[OutputFile]:
    """Write a COCO dataset with a score on each annotation. IDs start at 1."""
    yield OutputFile(output_name, map(str.encode, _iterate_chunks(results)))


def _iterate_chunks(results: ResultsReader) -> Iterator[str]:
    sections: dict[str, Iterable[dict[str, Any]]] = {
        "images": map(_create_image_entry, results.iterate_successes()),
        "categories": ({"name": label} for label in results.labels),
        "annotations": _iterate_annotations(results),
    }
    yield '{"info": {"description": "Boxes predicted by wsoldeploy"}'
    for section_name, entries in sections.items():
        yield f',\n"{section_name}": ['
        for entry_id, entry in enumerate(entries, start=1):
            yield ("\n" if entry_id == 1 else ",\n") + json.dumps({"id": entry_id, **entry})
        yield "]"
    yield "}\n"


def _create_image_entry(record: ResultRecord) -> dict[str, Any]:
    frame_fields = {} if record.frame is None else {"frame": record.frame, "timestamp": record.timestamp}
    return {"file_name": record.image_name, "width": record.width, "height": record.height, **frame_fields}


def _iterate_annotations(results: ResultsReader) -> Iterator[dict[str, Any]]:
    for image_id, record in enumerate(results.iterate_successes(), start=1):
        rings_by_box = results.get_rings(record)
        for box in record.boxes:
            x0, y0, x1, y1 = box.xyxy
            annotation = {
                "image_id": image_id,
                "category_id": results.labels.index(box.label) + 1,
                "bbox": [x0, y0, x1 - x0, y1 - y0],
                "area": (x1 - x0) * (y1 - y0),
                "iscrowd": 0,
                "score": box.score,
            }
            if rings := rings_by_box.get(box.xyxy):
                points = np.array(join_rings(rings))
                annotation["area"] = round(cv2.contourArea(points.astype(np.float32)), 2)
                annotation["segmentation"] = [points.ravel().tolist()]
            yield annotation
