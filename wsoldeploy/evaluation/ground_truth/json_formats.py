"""Detection of a JSON annotation's format, and the readers of Label Studio and LabelMe."""

import json
import logging
import math
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter

from wsoldeploy.data.text_files import normalize_image_id, read_text
from wsoldeploy.evaluation.ground_truth import shapes
from wsoldeploy.evaluation.ground_truth.brush import decode_brush
from wsoldeploy.evaluation.ground_truth.coco import parse_coco
from wsoldeploy.evaluation.ground_truth.outlines import parse_geojson
from wsoldeploy.evaluation.ground_truth.types import GroundTruth, GroundTruthBox, convert_parse_errors
from wsoldeploy.outputs.datasets.label_studio import INPUT_PATH_KEY

logger = logging.getLogger(__name__)

_GEOMETRY_KEYS = frozenset(["x", "points", "rle", "vertices", "imageDataURL"])  # a choice or a text has none


class _StudioResult(BaseModel):
    type: str
    id: str | None = None
    original_width: float = 100  # coordinates are percentages
    original_height: float = 100
    score: float | None = None
    value: dict[str, Any] = {}


class _StudioAnnotation(BaseModel):
    result: list[_StudioResult] = []
    was_cancelled: bool = False
    ground_truth: bool = False


class _StudioTask(BaseModel):
    data: dict[str, Any]
    annotations: list[_StudioAnnotation] = []
    predictions: list[_StudioAnnotation | int] = []  # an export lists only their IDs


class _StudioValue(BaseModel):
    x: float = math.nan
    y: float = math.nan
    width: float = math.nan
    height: float = math.nan
    radiusX: float = math.nan  # noqa: N815
    radiusY: float = math.nan  # noqa: N815
    rotation: float = 0
    points: list[tuple[float, float]] = []
    rle: list[int] = []


class _LabelMeShape(BaseModel):
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None


class _LabelMeFile(BaseModel):
    shapes: list[_LabelMeShape]
    imageWidth: float | None = None  # noqa: N815
    imageHeight: float | None = None  # noqa: N815


def read_json_file(path: Path) -> GroundTruth | dict[str, GroundTruth]:
    """Return the annotation of one image, or for COCO and Label Studio the annotations by image name."""
    with convert_parse_errors(f"{path} is not valid JSON"):
        document = json.loads(read_text(path))
    first_item = document[0] if isinstance(document, list) and document else document
    keys = first_item.keys() if isinstance(first_item, dict) else set()
    if "images" not in keys and ("type" in keys or document == []):
        with convert_parse_errors(f"{path} is not valid GeoJSON"):
            return parse_geojson(document, path)
    if "data" in keys:
        with convert_parse_errors(f"{path} is not a valid Label Studio export"):
            return _parse_label_studio(document if isinstance(document, list) else [document], path)
    if "shapes" in keys:
        with convert_parse_errors(f"{path} is not a valid LabelMe annotation"):
            return _parse_labelme(_LabelMeFile.model_validate(document))
    with convert_parse_errors(f"{path} is not a COCO dataset, Label Studio, LabelMe or GeoJSON file"):
        if not isinstance(document, dict):
            raise ValueError("COCO result lists, CreateML and JSON-MIN are not read: export it as COCO")
    return parse_coco(document, path)


def _parse_label_studio(document: list[Any], path: Path) -> dict[str, GroundTruth]:
    """Predictions are read only from a file without annotations. A task without either is omitted."""
    tasks = TypeAdapter(list[_StudioTask]).validate_python(document)
    has_annotations, entries, ambiguous_count = any(task.annotations for task in tasks), {}, 0
    for task in tasks:
        items = task.annotations if has_annotations else task.predictions
        candidates = [item for item in items if isinstance(item, _StudioAnnotation) and not item.was_cancelled]
        if candidates := [item for item in candidates if item.ground_truth] or candidates:
            ambiguous_count += len(candidates) > 1
            name = task.data.get(INPUT_PATH_KEY) or task.data.get("image") or next(iter(task.data.values()), "")
            entry = entries[normalize_image_id(str(name))] = _parse_studio_results(candidates[-1].result)
            entry.is_prediction = not has_annotations
    if ambiguous_count:
        message = "%s has %d tasks with several annotations, none marked as ground truth. The last of each is used."
        logger.warning(message, path, ambiguous_count)
    return entries


def _parse_studio_results(results: list[_StudioResult]) -> GroundTruth:
    entry = GroundTruth()
    # A <Rectangle> beside <Labels> writes a second result with the same ID.
    labels_by_id = {result.id: result.value.get("labels") for result in results if result.type == "labels"}
    for result in results:
        if result.type == "labels" or _GEOMETRY_KEYS.isdisjoint(result.value):
            continue
        if (shape_type := result.type.removesuffix("labels")) not in ("rectangle", "polygon", "ellipse", "brush"):
            raise ValueError(f"'{result.type}' results are not read: use rectangles, polygons, ellipses or the brush")
        labels = TypeAdapter(list[str]).validate_python(
            result.value.get(result.type) or labels_by_id.get(result.id) or []
        )
        label, score = next(iter(labels), None), 1.0 if result.score is None else result.score
        value, entry.image_size = _StudioValue(**result.value), (result.original_width, result.original_height)
        transform = shapes.Transform([side / 100 for side in entry.image_size])
        numbers = [value.x, value.y, value.width, value.height, value.radiusX, value.radiusY]
        (x, y), (width, height), radii = transform.convert_points(numbers).tolist()
        if shape_type == "polygon":
            entry.add_shape(shapes.create_polygon(transform.convert_points(value.points)), label, score)
        elif shape_type == "brush":
            entry.add_shape(decode_brush(bytes(value.rle), *map(round, entry.image_size)), label, score)
        elif shape_type == "ellipse":
            entry.add_shape(shapes.create_ellipse((x, y), radii, value.rotation), label, score)
        elif value.rotation:
            entry.add_shape(
                shapes.create_rectangle((x, y, x + width, y + height), value.rotation, (x, y)), label, score
            )
        else:
            entry.add_box(GroundTruthBox((x, y, x + width, y + height), label, score))
    return entry


def _parse_labelme(file: _LabelMeFile) -> GroundTruth:
    entry = GroundTruth(image_size=(file.imageWidth or 0, file.imageHeight or 0))
    for shape in file.shapes:
        match shape.shape_type, shape.points:
            case "rectangle", points:  # its corners are in the order of drawing
                entry.add_box(GroundTruthBox(shapes.create_polygon(points).compute_bounds(), shape.label))
            case "circle", [center, edge]:
                entry.add_shape(shapes.create_ellipse(center, [math.dist(center, edge)] * 2), shape.label)
            case "polygon" | None, points:
                entry.add_shape(shapes.create_polygon(points), shape.label)
            case shape_type, _:
                raise ValueError(f"'{shape_type}' shapes are not read: use rectangles, polygons or circles")
    return entry
