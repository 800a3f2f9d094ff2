"""The annotations of one image."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from wsoldeploy.evaluation.ground_truth.shapes import (
    PolygonShape,
    Shape,
    Transform,
    compute_union_bounds,
    create_rectangle,
)
from wsoldeploy.utils.class_names import find_class_index
from wsoldeploy.utils.errors import ImageError, InputError, UsageError, format_exception, format_validation_error
from wsoldeploy.vision.types import FloatXyxy, Size


class GroundTruthBox(NamedTuple):
    xyxy: FloatXyxy  # pixel edges
    label: str | None
    score: float = 1.0  # used if the file holds predictions
    shapes: Sequence[Shape] = ()  # the object's outline, in the coordinates of the annotation
    is_crowd: bool = False

    @property
    def polygons(self) -> list[PolygonShape]:
        return [shape for shape in self.shapes if isinstance(shape, PolygonShape)]

    def list_shapes(self) -> Sequence[Shape]:
        """Return `shapes`, or else the rectangle `xyxy`."""
        return self.shapes or [create_rectangle(self.xyxy)]


@dataclass
class GroundTruth:
    """An instance without boxes and without mask files states that the image is a negative."""

    boxes: list[GroundTruthBox] = field(default_factory=list)
    image_size: Sequence[float] | None = None  # to which the coordinates refer
    label: str | None = None
    mask_paths: list[Path] | None = None  # an empty list means that the whole image is background
    mask_labels: dict[Path, str] = field(default_factory=dict)
    ignore_mask_path: Path | None = None
    ignored_shapes: list[Shape] = field(default_factory=list)
    is_unlocated: bool = False  # whether the image has a class, but the position of its object is unknown
    is_prediction: bool = False  # whether the format says that a model made it
    is_outline_format: bool = False  # whether the format stores regions, as slide viewers do, instead of objects
    is_scan_relative: bool = False  # whether the coordinates start at the corner of a slide's scanned area

    @property
    def has_mask(self) -> bool:
        return self.mask_paths is not None or self.is_outline_format

    def add_box(self, box: GroundTruthBox) -> None:
        """Raise `ValueError` if `box` is invalid."""
        x0, y0, x1, y1 = box.xyxy
        if not all(map(math.isfinite, (*box.xyxy, box.score))) or x1 < x0 or y1 < y0:
            edges = ", ".join(f"{edge:g}" for edge in box.xyxy)
            raise ValueError(f"the box from x0, y0 to x1, y1 = {edges} has a negative size or a non-finite number")
        self.boxes.append(box._replace(label=" ".join((box.label or "").split()) or None))

    def add_shape(self, shape: Shape, label: str | None, score: float = 1.0) -> None:
        self.add_box(GroundTruthBox(compute_union_bounds([shape]), label, score, [shape]))

    def compute_transform(self, image_size: Size, scan_origin: Sequence[float] = (0, 0)) -> Transform:
        """Return the transform to an image that may have been resized after it was annotated."""
        width, height = self.image_size if self.image_size and all(self.image_size) else image_size
        if not (0 < width < math.inf and 0 < height < math.inf):
            raise ImageError(f"its annotation states an image size of {width:g} x {height:g}")
        if width != height and (height, width) == image_size:
            raise ImageError("its boxes refer to the rotated image, without its EXIF orientation")
        scale = image_size[0] / width, image_size[1] / height
        return Transform(scale, scan_origin if self.is_scan_relative else (0, 0))

    def scale_boxes(
        self, image_size: Size, scan_origin: Sequence[float] = (0, 0), *, is_crowd: bool = False
    ) -> list[GroundTruthBox]:
        """Return the single objects, or else the crowds, with `xyxy` in pixels of the image."""
        transform = self.compute_transform(image_size, scan_origin)
        boxes = (box for box in self.boxes if box.is_crowd == is_crowd)
        return [box._replace(xyxy=transform.convert_points(box.xyxy).ravel().tolist()) for box in boxes]


def select_class_boxes(boxes: Sequence[GroundTruthBox], label: str | None) -> list[FloatXyxy]:
    """Return the boxes of the class `label`, or all if none matches: a species' photo may have a box named "bird"."""
    matches = [box for box in boxes if label and box.label and find_class_index(label, [box.label]) is not None]
    return [box.xyxy for box in matches or boxes]


@contextmanager
def convert_parse_errors(message: str) -> Iterator[None]:
    """Raise `InputError` for invalid content, with the cause in parentheses after `message`."""
    try:
        yield
    except UsageError:
        raise
    except ValidationError as error:
        raise InputError(f"{message} ({format_validation_error(error)}).") from error
    except (ValueError, SyntaxError, OverflowError, RecursionError) as error:  # an XML error is a SyntaxError
        raise InputError(f"{message} ({format_exception(error)}).") from error
