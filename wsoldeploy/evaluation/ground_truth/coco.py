"""Reader of COCO dataset files: boxes, polygons, run-length masks and crowds."""

import logging
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator

from wsoldeploy.data.text_files import normalize_image_id
from wsoldeploy.evaluation.ground_truth import shapes
from wsoldeploy.evaluation.ground_truth.types import GroundTruth, GroundTruthBox, convert_parse_errors
from wsoldeploy.utils.errors import InputError

logger = logging.getLogger(__name__)

_MIN_POLYGON_COORDINATE_COUNT = 6


def _wrap_flat_polygon(value: Any) -> Any:
    return [value] if isinstance(value, list) and value and not isinstance(value[0], list) else value


class _Image(BaseModel):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None


class _Category(BaseModel):
    id: int | str
    name: Annotated[str | int, AfterValidator(str)]


class _RunLengths(BaseModel):
    size: tuple[int, int]  # height, width
    counts: list[int] | str


class _Annotation(BaseModel):
    image_id: int | str
    category_id: int | str | None = None
    bbox: Annotated[tuple[float, float, float, float] | None, BeforeValidator(lambda value: value or None)] = None
    segmentation: Annotated[list[list[float]] | _RunLengths | None, BeforeValidator(_wrap_flat_polygon)] = None
    iscrowd: bool | None = None
    score: float | None = None
    attributes: Any = None


class _Dataset(BaseModel):
    images: list[_Image]
    annotations: list[Any]  # validated one at a time, which halves the peak memory
    categories: list[_Category] = []


def parse_coco(document: Any, path: Path) -> dict[str, GroundTruth]:
    with convert_parse_errors(f"{path} is not a COCO dataset file"):
        dataset = _Dataset.model_validate(document)
    class_names = {str(category.id): str(category.name) for category in dataset.categories}
    entries_by_name: dict[str, GroundTruth] = {}  # a merged dataset may list one file under several IDs
    entries = {
        str(image.id): entries_by_name.setdefault(
            normalize_image_id(image.file_name.strip()), GroundTruth(image_size=(image.width or 0, image.height or 0))
        )
        for image in dataset.images
    }
    if len(entries) < len(dataset.images):
        raise InputError(f"{path} has two images with the same id.")
    for index, fields in enumerate(dataset.annotations):
        with convert_parse_errors(f"{path} has an invalid entry at annotations[{index}]"):
            annotation = _Annotation.model_validate(fields)
            if (entry := entries.get(str(annotation.image_id))) is None:
                raise ValueError(f"image_id {annotation.image_id} has no entry under 'images'")
            label = class_names.get(str(annotation.category_id))
            if label is None and class_names and annotation.category_id is not None:
                raise ValueError(f"category_id {annotation.category_id} has no entry under 'categories'")
            entry.add_box(_create_box(annotation, label, entry))
    boxes = [box for entry in entries_by_name.values() for box in entry.boxes]
    if len(boxes) > 1 and all(_is_normalized(entry) for entry in entries_by_name.values() if entry.boxes):
        raise InputError(f"{path} has no coordinate above 1: COCO coordinates are pixels, not fractions of the image.")
    if boxes and all(box.is_crowd and box.shapes for box in boxes):
        logger.warning("%s marks all masks as crowds, as CVAT does. They are scored as single objects.", path)
        for entry in entries_by_name.values():
            entry.boxes = [box._replace(is_crowd=False) for box in entry.boxes]
    return entries_by_name


def _is_normalized(entry: GroundTruth) -> bool:
    edges = [edge for box in entry.boxes for edge in box.xyxy]
    return max(edges) <= 1 and not all(float(edge).is_integer() for edge in edges)


def _create_box(annotation: _Annotation, label: str | None, entry: GroundTruth) -> GroundTruthBox:
    outline = _create_shapes(annotation, entry)
    degrees = annotation.attributes.get("rotation") if isinstance(annotation.attributes, dict) else None
    if annotation.bbox:
        x, y, width, height = annotation.bbox
        xyxy: Any = (x, y, x + width, y + height)
        if isinstance(degrees, int | float) and degrees and not outline:  # CVAT stores the box before its rotation
            outline = [shapes.create_rectangle(xyxy, degrees)]
            xyxy = shapes.compute_union_bounds(outline)
    elif outline:
        xyxy = shapes.compute_union_bounds(outline)
    else:
        raise ValueError("it has neither a bbox nor a segmentation")
    score = 1.0 if annotation.score is None else annotation.score
    return GroundTruthBox(xyxy, label, score, outline, bool(annotation.iscrowd))


def _create_shapes(annotation: _Annotation, entry: GroundTruth) -> list[shapes.Shape]:
    segmentation = annotation.segmentation
    if not isinstance(segmentation, _RunLengths):
        rings = segmentation or []
        return [shapes.create_polygon(ring) for ring in rings if len(ring) >= _MIN_POLYGON_COORDINATE_COUNT]
    (height, width), counts = segmentation.size, segmentation.counts
    if entry.image_size and all(entry.image_size) and entry.image_size != (width, height):
        raise ValueError(f"its mask has the size {width} x {height}, and its image has another")
    entry.image_size = (width, height)
    run_lengths = _decompress_run_lengths(counts) if isinstance(counts, str) else counts
    return [shapes.create_run_length_shape(run_lengths, (0, 0, width, height), "F")]


def _decompress_run_lengths(text: str) -> list[int]:
    """Each character has five bits and a continuation flag. From the fourth, a run is relative to the second last."""
    run_lengths: list[int] = []
    value = shift = 0
    for character in text:
        code = ord(character) - ord("0")
        value, shift = value | (code & 0x1F) << shift, shift + 5
        if not code & 0x20:
            value -= (1 << shift) if code & 0x10 else 0
            run_lengths.append(value + (run_lengths[-2] if len(run_lengths) > 2 else 0))
            value = shift = 0
    return run_lengths
