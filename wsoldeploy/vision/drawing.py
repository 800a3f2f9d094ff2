"""Drawing score maps, boxes and polygons on an image."""

from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from wsoldeploy.vision.boxes import Box, compute_iou_matrix
from wsoldeploy.vision.polygons import Polygon
from wsoldeploy.vision.types import FloatArray, FloatXyxy, Mask, Size

# Yellow and sky blue are distinguishable with every common color vision deficiency.
PRIMARY_COLOR = "#ffd500"
SECONDARY_COLOR = "#56c4f5"

_CLASS_COLORS = (SECONDARY_COLOR, PRIMARY_COLOR, "#00b386", "#ff7a1a", "#ffffff", "#0060c0")
_HEATMAP_ALPHA = 0.4
_ROWS_PER_CHUNK = 512
_MIN_CAPTIONED_BOX_HEIGHT = 4  # in captions; a caption within a smaller box would hide its object
_BACKGROUND_BRIGHTNESS = 105  # of 255


def get_class_color(class_index: int) -> str:
    return _CLASS_COLORS[class_index % len(_CLASS_COLORS)]


def overlay_heatmap(image: Image.Image, score_map: FloatArray) -> Image.Image:
    """Return a copy of `image` blended with a heatmap of `score_map`, whose values are in [0, 1]."""
    if score_map.shape[1] > 2 * image.width:
        score_map = np.asarray(cv2.resize(score_map, image.size, interpolation=cv2.INTER_AREA), np.float32)
    heatmap = cv2.applyColorMap((score_map * 255).astype(np.uint8), cv2.COLORMAP_INFERNO)
    overlay = cv2.resize(cv2.cvtColor(heatmap, cv2.COLOR_BGR2RGB), image.size)
    for top in range(0, image.height, _ROWS_PER_CHUNK):  # avoids a second copy of a large image
        chunk = overlay[top : top + _ROWS_PER_CHUNK]
        pixels = np.asarray(image.crop((0, top, image.width, top + len(chunk))))
        cv2.addWeighted(pixels, 1 - _HEATMAP_ALPHA, chunk, _HEATMAP_ALPHA, 0, dst=chunk)
    return Image.fromarray(overlay)


def dim_background(image: Image.Image, mask: Mask) -> Image.Image:
    """Return a copy of `image` that is darker outside of `mask`."""
    gain = cv2.resize(np.where(mask, np.uint8(255), np.uint8(_BACKGROUND_BRIGHTNESS)), image.size)
    return Image.fromarray(cv2.multiply(np.asarray(image), cv2.merge([gain] * 3), scale=1 / 255))


def draw_boxes(
    image: Image.Image, boxes: Sequence[Box], original_size: Size, colors: Sequence[str] | None = None
) -> Image.Image:
    """Draw in place, with the first box on top. The coordinates refer to an image of `original_size`."""
    line_width, scale = max(2, round(max(image.size) / 250)), np.divide(image.size, original_size)
    font, canvas = ImageFont.load_default(6 * line_width + 2), ImageDraw.Draw(image)
    colors = colors or [SECONDARY_COLOR if rank else PRIMARY_COLOR for rank in range(len(boxes))]
    scaled_boxes = [(np.tile(scale, 2) * box.xyxy).round().tolist() for box in boxes]
    for (x0, y0, x1, y1), color in reversed(list(zip(scaled_boxes, colors, strict=True))):
        canvas.rectangle((x0, y0, max(x0, x1 - 1), max(y0, y1 - 1)), outline=color, width=line_width)
    caption_boxes: list[FloatXyxy] = []
    for box, xyxy, color in zip(boxes, scaled_boxes, colors, strict=True):
        caption = f"{box.label} {box.score:.2f}"
        width, height = (side + 2 * line_width for side in font.getbbox(caption)[2:])
        if caption_box := _position_caption(xyxy, width, height, image.size, caption_boxes):
            caption_boxes.append(caption_box)
            canvas.rectangle(tuple(caption_box), fill=color)
            canvas.text((caption_box[0] + line_width, caption_box[1] + line_width / 2), caption, "black", font)
    return image


def draw_polygons(
    image: Image.Image, polygons: Sequence[Polygon], colors: Sequence[str], original_size: Size
) -> Image.Image:
    """Draw in place. A dark border keeps each line visible on any background."""
    pixels, scale = np.array(image), np.divide(image.size, original_size)
    line_width = max(2, round(max(image.size) / 900))
    for polygon, color in zip(polygons, colors, strict=True):
        rings = [(ring * scale - 0.5).round().astype(np.int32) for ring in (polygon.shell, *polygon.holes)]
        cv2.polylines(pixels, rings, True, (20, 20, 20), line_width + 2, cv2.LINE_AA)
        cv2.polylines(pixels, rings, True, ImageColor.getrgb(color), line_width, cv2.LINE_AA)
    image.paste(Image.fromarray(pixels))
    return image


def _position_caption(
    box: FloatXyxy, width: float, height: float, image_size: Size, occupied_boxes: Sequence[FloatXyxy]
) -> FloatXyxy | None:
    """Return the first position at the left edge of `box` that overlaps no other caption, or None."""
    left = max(0, min(box[0], image_size[0] - width))
    tops, max_top = [box[1] - height, box[1], box[3] - height, box[3]], max(0, image_size[1] - height)
    if box[1] < height and box[3] <= max_top and box[3] - box[1] < _MIN_CAPTIONED_BOX_HEIGHT * height:
        tops.reverse()
    for top in np.clip(tops, 0, max_top).tolist():
        if not compute_iou_matrix(candidate := (left, top, left + width, top + height), occupied_boxes).any():
            return candidate
    return None
