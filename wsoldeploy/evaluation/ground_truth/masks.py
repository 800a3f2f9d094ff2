"""Reading mask files, and rasterizing any ground truth."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageOps, ImageSequence

from wsoldeploy.evaluation.ground_truth.shapes import Transform
from wsoldeploy.evaluation.ground_truth.types import GroundTruth, GroundTruthBox
from wsoldeploy.evaluation.pixel_metrics import MAX_GRID_PIXELS, compute_grid_size, resize_mask
from wsoldeploy.evaluation.wsol_benchmark import BENCHMARK_SIZE, resize_mask_for_benchmark
from wsoldeploy.utils.constants import MAX_IMAGE_PIXELS
from wsoldeploy.utils.errors import ImageError, format_exception
from wsoldeploy.vision.decoding.file_types import is_tiff, read_file_header
from wsoldeploy.vision.images import open_image
from wsoldeploy.vision.types import Mask, Size

_ASPECT_TOLERANCE = 0.02  # in addition to one pixel of rounding
_VOC_VOID_INDEX, _VOC_VOID_COLOR = 255, [224, 224, 192]
_MIN_JPEG_FOREGROUND = 32  # above the compression noise in a black image


class MaskPair(NamedTuple):
    foreground: Mask
    ignored: Mask  # these pixels are not scored unless they are foreground


class RasterizedTruth(NamedTuple):
    grid: MaskPair  # at the image's resolution, within the limit of `compute_grid_size`
    benchmark: MaskPair  # at 224 x 224 pixels


def rasterize_ground_truth(
    truth: GroundTruth, image_size: Size, scan_origin: Sequence[float] = (0, 0)
) -> RasterizedTruth:
    """Unite the mask files, or else the shapes. A box without a shape is filled."""
    grid_size = compute_grid_size(image_size)
    grid, benchmark = _create_empty_pair(grid_size), _create_empty_pair((BENCHMARK_SIZE, BENCHMARK_SIZE))
    for layer in _iterate_layers(truth, image_size, scan_origin):
        for mask, grid_mask, benchmark_mask in zip(layer, grid, benchmark, strict=True):
            if mask.any():
                grid_mask |= resize_mask(mask, grid_size)
                benchmark_mask |= resize_mask_for_benchmark(mask)
    return RasterizedTruth(grid, benchmark)


def derive_boxes(mask: Mask, image_size: Size, label: str | None) -> list[GroundTruthBox]:
    """Return the box of each 8-connected region in pixels of the image, from the largest to the smallest."""
    statistics = np.asarray(cv2.connectedComponentsWithStats(mask.view(np.uint8), connectivity=8)[2])[1:]
    statistics = statistics[np.argsort(-statistics[:, cv2.CC_STAT_AREA], kind="stable")]
    edges = np.hstack([statistics[:, :2], statistics[:, :2] + statistics[:, 2:4]])
    return [GroundTruthBox(xyxy, label) for xyxy in (edges * (image_size * 2) / (mask.shape[::-1] * 2)).tolist()]


def read_mask(path: Path) -> MaskPair:
    """The foreground is the nonzero, non-transparent pixels. The pages of a TIFF file are united."""
    try:
        if is_tiff(read_file_header(path)) and (foreground := _read_pyramid_mask(path)) is not None:
            return MaskPair(foreground, np.zeros_like(foreground))
        with open_image(path) as image:
            pair = _convert_frame(image)
            for frame in ImageSequence.Iterator(image) if image.format == "TIFF" else ():
                if frame.tell():
                    np.logical_or(pair.foreground, _convert_frame(frame).foreground, out=pair.foreground)
            return pair
    except (OSError, ValueError, SyntaxError, RuntimeError, Image.DecompressionBombError) as error:
        raise ImageError(f"its mask {path} cannot be read ({format_exception(error)})") from error


def _create_empty_pair(size: Size) -> MaskPair:
    return MaskPair(np.zeros(size[::-1], bool), np.zeros(size[::-1], bool))


def _iterate_layers(truth: GroundTruth, image_size: Size, scan_origin: Sequence[float]) -> Iterator[MaskPair]:
    """Yield one at a time, since an image may have a file for each of hundreds of objects."""

    def read_aligned_mask(path: Path) -> MaskPair:
        pair = read_mask(path)
        height, width = pair.foreground.shape
        if not any(size and _has_aspect_ratio((width, height), size) for size in (image_size, truth.image_size)):
            raise ImageError(
                f"its mask {path} is {width} x {height} pixels, which is not the aspect ratio of its "
                f"{image_size[0]} x {image_size[1]} pixels"
            )
        return pair

    if truth.ignore_mask_path:
        ignored = read_aligned_mask(truth.ignore_mask_path).foreground
        yield MaskPair(np.zeros_like(ignored), ignored)
    if truth.mask_paths is not None:
        yield from map(read_aligned_mask, truth.mask_paths)
        return
    grid_size, (scale, offset) = compute_grid_size(image_size), truth.compute_transform(image_size, scan_origin)
    pair = _create_empty_pair(grid_size)
    transform = Transform((np.multiply(scale, grid_size) / image_size).tolist(), offset)
    for box in truth.boxes:
        for shape in box.list_shapes():
            shape.paint_mask(pair.ignored if box.is_crowd and not box.shapes else pair.foreground, transform)
    for shape in truth.ignored_shapes:
        shape.paint_mask(pair.ignored, transform)
    yield pair


def _has_aspect_ratio(size: Size, reference_size: Sequence[float]) -> bool:
    if not all(reference_size):
        return False
    x_scale, y_scale = size[0] / reference_size[0], size[1] / reference_size[1]
    return math.isclose(x_scale, y_scale, rel_tol=_ASPECT_TOLERANCE, abs_tol=1 / min(reference_size))


def _read_pyramid_mask(path: Path) -> Mask | None:
    """Read the largest level that the grid can hold, or return None if the file has a single level."""
    import tifffile  # slow to import

    with tifffile.TiffFile(path) as file:
        levels = file.series[0].levels if file.series else []
        if len(levels) < 2:
            return None
        level = next((level for level in levels if level.size <= MAX_GRID_PIXELS), levels[-1])
        if level.size > MAX_IMAGE_PIXELS:
            raise ValueError(f"its smallest level has more than {MAX_IMAGE_PIXELS // 10**6} megapixels")
        other_axes = tuple(index for index, axis in enumerate(level.axes) if axis not in "YX")
        return np.asarray((level.asarray() != 0).any(axis=other_axes))


def _convert_frame(frame: Image.Image) -> MaskPair:
    """Values may be instance IDs, so palette indices are not converted to colors unless the background has another."""
    image = ImageOps.exif_transpose(frame)
    values, pair = np.atleast_3d(np.asarray(image)), _create_empty_pair(image.size)
    if image.mode == "P":
        colors = np.reshape(image.getpalette() or [], (-1, 3))
        if colors[_VOC_VOID_INDEX:].tolist() == [_VOC_VOID_COLOR]:
            pair.ignored[:] = values[..., 0] == _VOC_VOID_INDEX
        elif colors[:1].any() or image.has_transparency_data:
            rgba = np.asarray(image.convert("RGBA"))
            if (~rgba[..., :3].any(axis=2) | (rgba[..., 3] == 0)).any():
                image, values = image.convert("RGBA"), rgba
    if frame.format == "JPEG":  # lossy compression surrounds each edge with small values
        brightness = values.max(axis=2)
        pair.foreground[:] = brightness > max(int(brightness.max()) // 2, _MIN_JPEG_FOREGROUND)
    elif "A" in image.getbands():
        is_colored, is_opaque = values[..., :-1].any(axis=2), values[..., -1] != 0
        is_alpha_only = not is_opaque.all() and not (is_colored & is_opaque).any()  # painted in black
        pair.foreground[:] = is_opaque if is_alpha_only else is_colored & is_opaque
    else:
        pair.foreground[:] = values.any(axis=2) & ~pair.ignored
    return pair
