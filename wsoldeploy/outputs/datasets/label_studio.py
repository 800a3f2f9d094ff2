"""The writer of Label Studio's tasks and labeling configuration."""

import json
import os
import posixpath
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from wsoldeploy.outputs.datasets.items import DatasetItem, join_rings
from wsoldeploy.outputs.ownership import OutputFile
from wsoldeploy.outputs.writers import ResultsReader
from wsoldeploy.outputs.xml_encoding import serialize_xml
from wsoldeploy.utils.files import format_path

TASKS_FILE = "tasks.json"
INPUT_PATH_KEY = "input_path"  # in a task's data

_TOOL_NAMES = {"RectangleLabels": "box", "PolygonLabels": "outline"}
_MAX_UNFILTERED_LABEL_COUNT = 20
_PERCENTAGE_DIGITS = 4


def render_label_studio(results: ResultsReader, output_name: str) -> Iterator[OutputFile]:
    """The least certain image is the first task."""
    items = (results.get_item(record, output_name) for record in results.iterate_successes())
    tasks = sorted(
        (item.certainty, json.dumps(_create_task(item, results.root_name))) for item in items if item.image_file
    )
    yield OutputFile(f"{output_name}/{TASKS_FILE}", ("[\n" + ",\n".join(task for _, task in tasks) + "\n]\n").encode())
    yield OutputFile(f"{output_name}/config.xml", _render_config(results.foreground_labels, results.has_rings))


def _create_task(item: DatasetItem, root_name: str) -> dict[str, Any]:
    record, regions = item.record, []
    scale = 100 / np.array([record.width, record.height])

    def convert_to_percentages(points: object) -> Any:
        return (np.array(points) * scale).round(_PERCENTAGE_DIGITS).tolist()

    for rank, box in enumerate(record.boxes, start=1):
        if rings := item.rings_by_box.get(box.xyxy):
            tool, value = "PolygonLabels", {"points": convert_to_percentages(join_rings(rings)), "closed": True}
        else:
            x0, y0, x1, y1 = box.xyxy
            (x, y), (width, height) = convert_to_percentages([(x0, y0), (x1 - x0, y1 - y0)])
            tool, value = "RectangleLabels", {"x": x, "y": y, "width": width, "height": height, "rotation": 0}
        regions.append(
            {
                "id": f"region-{rank}",
                "type": tool.lower(),
                "from_name": _TOOL_NAMES[tool],
                "to_name": "image",
                "original_width": record.width,
                "original_height": record.height,
                "image_rotation": 0,
                "score": box.score,
                "value": {**value, tool.lower(): [box.label]},
            }
        )
    url = f"/data/local-files/?d={quote(os.fsencode(item.image_file or ''))}"
    return {
        "data": {"image": url, INPUT_PATH_KEY: format_path(posixpath.join(root_name, record.image_name))},
        "predictions": [{"model_version": "wsoldeploy", "score": item.certainty, "result": regions}],
    }


def _render_config(labels: list[str], has_polygons: bool) -> bytes:
    root = Element("View")
    SubElement(root, "Header", value=f"${INPUT_PATH_KEY}", size="5")
    for tool, name in list(_TOOL_NAMES.items())[: 1 + has_polygons]:
        if has_polygons:
            SubElement(root, "Text", name=f"{name}-caption", value=f"Draw as {name}:")
        if len(labels) > _MAX_UNFILTERED_LABEL_COUNT:
            SubElement(root, "Filter", name=f"{name}-filter", toName=name, minlength="1")
        view = SubElement(root, "View", style="max-height: 8em; overflow: auto")
        element = SubElement(view, tool, name=name, toName="image")
        for label in dict.fromkeys(labels):
            SubElement(element, "Label", value=label)
    SubElement(root, "Image", name="image", value="$image", zoom="true", zoomControl="true")
    return serialize_xml(root)
