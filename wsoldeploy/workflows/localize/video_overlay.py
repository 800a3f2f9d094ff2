"""Drawing a frame of the overlay video from what the journal stores, so that a resumed run needs no inference."""

from collections.abc import Mapping

import av
import cv2
import numpy as np

from wsoldeploy.inference.spec import ModelSpec
from wsoldeploy.outputs.video import MAX_VIDEO_SIDE, convert_to_video_frame
from wsoldeploy.vision.drawing import overlay_heatmap
from wsoldeploy.vision.images import DecodedImage, downscale_image
from wsoldeploy.vision.polygons import Polygon
from wsoldeploy.vision.results import draw_regions
from wsoldeploy.workflows.localize.details import DETAILS_KIND, MAP_KIND, ResultDetails


def render_overlay_frame(image: DecodedImage, details: Mapping[str, bytes], spec: ModelSpec) -> av.VideoFrame:
    """`details` has the kinds `DETAILS_KIND` and `MAP_KIND`."""
    boxes, ring_lists, _ = ResultDetails.deserialize(details[DETAILS_KIND])
    score_map = np.asarray(cv2.imdecode(np.frombuffer(details[MAP_KIND], np.uint8), cv2.IMREAD_GRAYSCALE), np.float32)
    background = downscale_image(image.image, MAX_VIDEO_SIDE) if max(image.size) > MAX_VIDEO_SIDE else image.image
    overlay = overlay_heatmap(background, score_map / 255)
    polygons = [Polygon(np.array(shell), list(map(np.array, holes))) for shell, *holes in ring_lists]
    has_polygons = spec.task.target_type == "mask"
    draw_regions(
        overlay, image.size, boxes, polygons if has_polygons else None, spec.labels, draws_boxes=not spec.task.tiling
    )
    return convert_to_video_frame(overlay)
