"""The result for one image, in memory and as a line of `results.jsonl`."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property

import cv2
import numpy as np
from PIL import Image

from wsoldeploy.vision.boxes import Box
from wsoldeploy.vision.drawing import draw_boxes, draw_polygons, get_class_color, overlay_heatmap
from wsoldeploy.vision.images import DecodedImage
from wsoldeploy.vision.polygons import Polygon, extract_polygon
from wsoldeploy.vision.regions import Region
from wsoldeploy.vision.types import FloatArray, Mask, Size, TargetType

_KEYS_OMITTED_IF_NONE = ("foreground", "remark", "frame", "timestamp")


def format_frame_name(video_path: str, frame_index: int) -> str:
    return f"{video_path}/{frame_index:06d}.jpg"


@dataclass(frozen=True)
class ResultRecord:
    """One line of `results.jsonl`. The field names are stored keys. A failed image has only `path` and `error`."""

    path: str
    width: int | None = None
    height: int | None = None
    label: str | None = None
    score: float | None = None
    boxes: list[Box] = field(default_factory=list)
    error: str | None = None
    foreground: float | None = None  # the fraction of the image that the mask covers, for a model with mask targets
    remark: str | None = None
    frame: int | None = None  # the index in the video `path`
    timestamp: float | None = None  # seconds since its first frame

    @property
    def image_name(self) -> str:
        """`path`, or for a frame the name under which it is exported."""
        return self.path if self.frame is None else format_frame_name(self.path, self.frame)

    def to_json(self) -> str:
        fields = asdict(self).items()
        stored_fields = {key: value for key, value in fields if value is not None or key not in _KEYS_OMITTED_IF_NONE}
        return json.dumps(stored_fields, allow_nan=False)

    @classmethod
    def from_json(cls, line: str | bytes) -> ResultRecord:
        """Parse `line`, or raise `ValueError`."""
        try:
            fields = json.loads(line)
            boxes = [Box(**{**box, "xyxy": tuple(box["xyxy"])}) for box in fields.pop("boxes")]
            return cls(**fields, boxes=boxes)
        except (AttributeError, KeyError, TypeError) as error:
            raise ValueError(f"not a result record: {error!r}") from error


@dataclass(frozen=True, eq=False)
class Result:
    """The boxes in one image, with the score map and the mask from which they were extracted.

    Attributes:
        label: The class of the image.
        score: The score of that class, from 0 to 1.
        boxes: Sorted by descending score. An empty list means that no object was found.
        top_classes: The five highest-scoring classes and their scores, in descending order.
    """

    label: str
    score: float
    boxes: list[Box]
    top_classes: dict[str, float]
    decoded_image: DecodedImage = field(repr=False)
    model_map: FloatArray = field(repr=False)  # at the model's resolution
    model_mask: Mask = field(repr=False)
    regions: list[Region] = field(repr=False)
    model_labels: Sequence[str] = field(repr=False)
    target_type: TargetType = field(repr=False)
    draws_boxes: bool = field(default=False, repr=False)  # in addition to the polygons of a model with mask targets

    @property
    def width(self) -> int:
        """The width of the upright image, in pixels."""
        return self.decoded_image.size[0]

    @property
    def height(self) -> int:
        """The height of the upright image, in pixels."""
        return self.decoded_image.size[1]

    @property
    def remark(self) -> str | None:
        """A notice about how the image was read, such as the frame or the pixel size that was used."""
        return self.decoded_image.remark

    @cached_property
    def image(self) -> Image.Image:
        """The upright RGB image to which the boxes refer. For a whole slide, it is an overview."""
        return self.decoded_image.load_full_resolution()

    @property
    def map(self) -> FloatArray:
        """The score map before thresholding, from 0 to 1, at the size of `image`."""
        size = self.decoded_image.display_size
        interpolation = cv2.INTER_AREA if size[0] < self.model_map.shape[1] else cv2.INTER_LINEAR
        return np.asarray(cv2.resize(self.model_map, size, interpolation=interpolation), dtype=np.float32)

    @property
    def mask(self) -> Mask:
        """The thresholded map, at the size of `image`."""
        size = self.decoded_image.display_size
        return np.asarray(Image.fromarray(self.model_mask).resize(size, Image.Resampling.NEAREST))

    @property
    def foreground(self) -> float:
        """The fraction of the image that the mask covers."""
        return float(np.count_nonzero(self.model_mask) / self.model_mask.size)

    @cached_property
    def outlines(self) -> list[Polygon]:
        """The polygon of each box: its `shell` and `holes` are closed rings of x and y."""
        return [extract_polygon(region, self.model_map.shape, self.decoded_image.size) for region in self.regions]

    def plot(self) -> Image.Image:
        """Return a new image with the heatmap, and the boxes or polygons."""
        return self.draw_regions(overlay_heatmap(self.image, self.model_map))

    def draw_regions(self, image: Image.Image) -> Image.Image:
        """Draw the boxes or polygons in place on `image`, which shows the input at any size."""
        polygons, size = self.outlines if self.target_type == "mask" else None, self.decoded_image.size
        return draw_regions(image, size, self.boxes, polygons, self.model_labels, draws_boxes=self.draws_boxes)

    def get_label_color(self, label: str) -> str:
        return get_class_color(self.model_labels.index(label))

    def to_record(self, path: str) -> ResultRecord:
        foreground = round(self.foreground, 6) if self.target_type == "mask" else None
        return ResultRecord(
            path, self.width, self.height, self.label, self.score, self.boxes, None, foreground, self.remark
        )


def draw_regions(
    image: Image.Image,
    original_size: Size,
    boxes: Sequence[Box],
    polygons: Sequence[Polygon] | None,
    model_labels: Sequence[str],
    *,
    draws_boxes: bool,
) -> Image.Image:
    """Draw in place: the `polygons` of the boxes if there are any, and otherwise or with `draws_boxes` the boxes."""
    if polygons is not None:
        draw_polygons(image, polygons, [get_class_color(model_labels.index(box.label)) for box in boxes], original_size)
    if polygons is None or draws_boxes:
        draw_boxes(image, boxes, original_size)
    return image
